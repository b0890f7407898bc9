# %% [markdown]
# # EasyMKL: the distance between two hulls
#
# EasyMKL (Aiolli and Donini, 2015) weighs kernels at the cost of one SVM. It finds the nearest
# points of the two classes' convex hulls under the plain sum of the kernels. Each kernel's weight
# is then its share of the squared distance between them.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import um2l_cvx as um

y, lam = np.repeat([1, -1], 10), 0.1
X = np.random.default_rng(1).normal(size=(20, 2)) + np.outer(y, [2.5, 0.5])
kernels = np.array([um.linear_kernel(X[:, [0]]), um.linear_kernel(X[:, [1]])])

# %% [markdown]
# ## The primal
#
# Let $\gamma \ge 0$ sum to 1 within each class, so that it picks a point of each hull, and let
# $\beta_i = y_i \gamma_i$. Their squared distance is $\beta^\top K \beta$. A ridge draws both
# towards the centroids, so we minimise $\beta^\top Q \beta$ with
#
# $$
# Q = (1 - \lambda) \sum_k K_k + \lambda I .
# $$

# %% alt="Two classes, and the segment between a point of each hull."
gamma = cp.Variable(20, nonneg=True)
cost = (1 - lam) * cp.sum_squares(X.T @ cp.multiply(y, gamma)) + lam * cp.sum_squares(gamma)
primal = cp.Problem(cp.Minimize(cost), [cp.sum(gamma[:10]) == 1, cp.sum(gamma[10:]) == 1])
primal.solve(solver="CLARABEL")
beta = y * gamma.value
shares = kernels @ beta @ beta
print(f"optimum {primal.value:.5f}, weights {(shares / shares.sum()).round(2)}")

_, ax = plt.subplots(figsize=(5, 2.6), layout="constrained")
ax.scatter(*X.T, s=12 + 120 * gamma.value, c=np.where(y > 0, "C0", "C1"))
ax.plot(*np.array([gamma.value[:10] @ X[:10], gamma.value[10:] @ X[10:]]).T, "k-")
ax.set(aspect="equal", xlabel="First kernel's column", ylabel="Second's")
plt.show()

# %% [markdown]
# ## The dual
#
# Take any vector $u$, and let $m$ be the margin by which $Q u$ separates the classes: its least
# entry in the first, less its greatest in the second. Every feasible $\beta$ averages those
# entries, so $\beta^\top Q u \ge m$. If $m > 0$, the Cauchy-Schwarz inequality gives
#
# $$
# \beta^\top Q \beta \ge \frac{m^2}{u^\top Q u} .
# $$
#
# The optimal $\beta$ is its own best $u$.

# %%
f = (1 - lam) * kernels.sum(axis=0) @ beta + lam * beta

assert np.isclose((f[:10].min() - f[10:].max()) ** 2 / (beta @ f), primal.value)

# %% [markdown]
# ## Check against the library

# %%
problem = um.EasyMKLProblem(kernels, y, lam=lam)
solution = um.solve(problem)

assert problem.certify(gamma.value, {"beta": beta}).within(1e-6)
assert np.allclose(problem.weights(solution.x), shares / shares.sum(), atol=1e-5)

# %% [markdown]
# ## Exercise
#
# What are the weights at $\lambda = 1$?
#
# **Answer.** The kernels drop out, and $\gamma$ is uniform. Each weight is then proportional to the
# squared distance between the centroids under that kernel. Unlike [GMKL](../05_gmkl.md)'s with an
# l1 penalty, the weights are seldom zero.

# %%
uniform = problem.replace(lam=1)
apart = (X[:10].mean(axis=0) - X[10:].mean(axis=0)) ** 2

assert np.allclose(uniform.weights(um.solve(uniform).x), apart / apart.sum())
