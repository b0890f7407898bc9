# %% [markdown]
# # A bilinear similarity is a support vector machine
#
# A distance is symmetric, and every point is nearest to itself. A ranking need be neither.
# [Heim's slides](../README.md#sources) give the alternative $s(x, x') = x^\top W x'$, with no
# condition on $W$. Dividing by the two lengths makes it a generalised cosine.
#
# Here each query should rank an item higher the nearer it lies to a quarter turn ahead.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import um2l_cvx as um

rng = np.random.default_rng(0)
angles = np.sort(rng.uniform(0, 2 * np.pi, 20))
X = np.column_stack([np.cos(angles), np.sin(angles)])
wanted = np.sin(angles - angles[:, None])
a, b, c = np.argsort(rng.random((20, 60)), axis=0)[:3]
triplets = np.where(wanted[a, b] > wanted[a, c], [a, b, c], [a, c, b]).T
(anchor, near, far), lam = X[triplets.T], 0.01

# %% [markdown]
# ## The primal
#
# The lead of the near item over the far one is $\langle W, \Phi_t \rangle$, for the matrix
# $\Phi_t = x_{\text{anchor}} (x_{\text{near}} - x_{\text{far}})^\top$. That is linear in $W$:
#
# $$
# \min_W \ \frac{1}{T} \sum_t [1 - \langle W, \Phi_t \rangle]_+ + \lambda \lVert W - I \rVert_F^2 .
# $$

# %%
W, xi = cp.Variable((2, 2)), cp.Variable(len(triplets), nonneg=True)
margin = cp.sum(cp.multiply(anchor @ W, near - far), axis=1) >= 1 - xi
primal = cp.Problem(cp.Minimize(cp.mean(xi) + lam * cp.sum_squares(W - np.eye(2))), [margin])
print(f"optimum {primal.solve(solver='CLARABEL'):.6f}\n{W.value.round(2)}")

# %% alt="The learned similarities are the cosines, shifted by a quarter turn."
_, axes = plt.subplots(1, 2, figsize=(5.4, 2.8), layout="constrained")
for ax, title, matrix in zip(axes, ["Cosine", "Learned"], [np.eye(2), W.value], strict=True):
    ax.imshow(X @ matrix @ X.T)
    ax.set(title=title, xlabel="Item, by angle", ylabel="Query, by angle", xticks=[], yticks=[])
plt.show()

# %% [markdown]
# ## The dual
#
# Put $\alpha_t (1 - \langle W, \Phi_t \rangle)$ in place of each hinge, with $\alpha_t$ in
# $[0, 1]$, and let $S$ be the mean of $\alpha_t \Phi_t$. What is left is least at
# $W = I + S / (2 \lambda)$, which gives the dual of an SVM without an intercept:
#
# $$
# \max_{0 \le \alpha \le 1} \ \frac{1}{T} \sum_t \alpha_t - \mathrm{tr}(S)
# - \frac{\lVert S \rVert_F^2}{4 \lambda} .
# $$
#
# With no cone there is no eigenvalue to check: every $\alpha$ in the box gives a bound.

# %%
alpha = len(triplets) * margin.dual_value
S = (anchor.T * alpha) @ (near - far) / len(triplets)

assert np.allclose(W.value, np.eye(2) + S / (2 * lam), atol=1e-5)
assert np.isclose(alpha.mean() - np.trace(S) - np.sum(S**2) / (4 * lam), primal.value)

# %% [markdown]
# ## Check against the library

# %%
problem = um.BilinearProblem(X, triplets, lam)

assert um.verify(problem, W.value).status == "optimal"
assert np.isclose(problem.dual_bound({"alpha": alpha}), primal.value)

# %% [markdown]
# ## Exercise
#
# Why is the cosine form still convex? Would it be with $\sqrt{x^\top W x}$ for a row's length?
#
# **Answer.** The plain lengths do not depend on $W$, so they only rescale the rows. With $W$ in the
# denominator, $s$ would be neither convex nor concave in it.

# %%
stretched = X * rng.uniform(0.1, 10, (20, 1))

assert um.verify(problem.replace(X=stretched, normalize=True), W.value).status == "optimal"
