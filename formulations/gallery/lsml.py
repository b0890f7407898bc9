# %% [markdown]
# # LSML: a loss that is convex in disguise
#
# LSML (Liu et al., 2012) is told that one pair should be no further apart than another. If their
# squared distances are $a$ and $b$, it pays $[\sqrt a - \sqrt b]_+^2$. There is no margin, so
# $M = 0$ would pay nothing, and [ITML's divergence](../06_itml.md) keeps $M$ near the identity.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import um2l_cvx as um

rng = np.random.default_rng(0)
X, lam = rng.normal(size=(20, 2)), 1.0
rows = np.argsort(rng.random((30, 20)), axis=1)[:, :4]
gaps = np.abs(X[rows[:, ::2], 1] - X[rows[:, 1::2], 1])  # the judge sees the second column only
rows = np.where(gaps[:, :1] < gaps[:, 1:], rows, rows[:, [2, 3, 0, 1]])
near, far = X[rows[:, 0]] - X[rows[:, 1]], X[rows[:, 2]] - X[rows[:, 3]]

# %% [markdown]
# ## Why it is convex
#
# Both $a$ and $b$ are linear in $M$, and the loss is a maximum of linear functions of them:
#
# $$
# [\sqrt a - \sqrt b]_+^2 = \max_{s \ge 0} \ \frac{s}{1 + s}\, a - s\, b .
# $$
#
# The maximum is at $s = \sqrt{a / b} - 1$, or at 0 if that is negative.

# %% alt="The loss is the upper envelope of straight lines."
a = np.linspace(0, 9, 200)
_, ax = plt.subplots(figsize=(5, 2.6), layout="constrained")
for s in 0, 0.5, 1, 1.5:
    ax.plot(a, s / (1 + s) * a - s, "C1", linewidth=0.6)
ax.plot(a, np.maximum(np.sqrt(a) - 1, 0) ** 2)
ax.set(xlabel="a, with b = 1", ylabel="Loss")
plt.show()

# %% [markdown]
# ## The primal
#
# The DCP rules cannot see that, so we rewrite. The loss is at most $e$ when
# $\sqrt a \le \sqrt b + \sqrt e$, that is, when $a \le b + e + 2 g$ for some $g$ with
# $g^2 \le b e$. The last condition is a second-order cone.

# %%
M, e, g = cp.Variable((2, 2), symmetric=True), cp.Variable(len(rows)), cp.Variable(len(rows))
a, b = (cp.sum(cp.multiply(Z @ M, Z), axis=1) for Z in (near, far))
constraints = [a <= b + e + 2 * g, cp.SOC(b + e, cp.vstack([2 * g, b - e]), axis=0)]
primal = cp.Problem(cp.Minimize(cp.sum(e) + lam * (cp.trace(M) - cp.log_det(M) - 2)), constraints)
print(f"optimum {primal.solve(solver='CLARABEL'):.5f}\n{M.value.round(2)}")

# %% [markdown]
# ## The dual
#
# Fix one $s$ for each comparison. The losses are then at least $\langle A, M \rangle$, where $A$
# sums $\frac{s}{1 + s} z z^\top$ over the near differences and $-s\, z z^\top$ over the far ones.
# Adding the divergence and minimising gives $M^{-1} = I + A / \lambda$, and the bound
#
# $$
# \lambda \log\det (I + A / \lambda) .
# $$
#
# Any $M$ suggests its own $s$, so a point near the optimum certifies itself.

# %%
s = np.maximum(np.sqrt(a.value / b.value) - 1, 0)
A = (near.T * s / (1 + s)) @ near - (far.T * s) @ far

assert np.isclose(lam * np.linalg.slogdet(np.eye(2) + A / lam)[1], primal.value)

# %% [markdown]
# ## Check against the library

# %%
problem = um.LSMLProblem(X, rows, lam=lam)

assert problem.certify(M.value, {"alpha": s}).within(1e-6)
assert np.isclose(um.solve(problem).objective, primal.value)

# %% [markdown]
# ## Exercise
#
# Multiply the data by 10. Which $\lambda$ gives the same metric?
#
# **Answer.** The loss grows a hundredfold, and the divergence does not change. So LSML depends on
# the data's units, unless $\lambda$ or the prior makes up for them.

# %%
assert um.verify(problem.replace(X=10 * X, lam=100 * lam), M.value).status == "optimal"
