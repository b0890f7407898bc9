# %% [markdown]
# # SDML: a metric with few entries
#
# SDML (Qi et al., 2009) keeps [ITML's divergence](../06_itml.md) from the identity. It pays $\eta$
# for each similar pair's squared distance, earns as much for each dissimilar pair's, and pays
# $\lambda$ for the size of each entry off the diagonal.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import um2l_cvx as um

y, d, eta, lam = np.arange(24) % 2, 5, 7e-4, 0.06
X = np.random.default_rng(0).normal(size=(24, d)) + np.outer(y, [1.5, 1.5, 0, 0, 0])
pairs = np.column_stack(np.triu_indices(24, 1))
alike, Z = y[pairs[:, 0]] == y[pairs[:, 1]], X[pairs[:, 0]] - X[pairs[:, 1]]
S = np.eye(d) + eta * (Z[alike].T @ Z[alike] - Z[~alike].T @ Z[~alike])

# %% [markdown]
# ## The primal
#
# The trace and the pairs are both linear in $M$, and together they are $\langle S, M \rangle$. What
# is left is the graphical lasso, with $S$ in the place of a covariance:
#
# $$
# \min_M \ \langle S, M \rangle - \log\det M - d + \lambda \sum_{i \ne j} |M_{ij}| .
# $$

# %%
M, off = cp.Variable((d, d), symmetric=True), 1 - np.eye(d)
cost = cp.trace(S @ M) - cp.log_det(M) - d + lam * cp.sum(cp.multiply(off, cp.abs(M)))
primal = cp.Problem(cp.Minimize(cost))
print(f"optimum {primal.solve(solver='CLARABEL'):.5f}")

# %% [markdown]
# ## The dual
#
# The penalty is the greatest $\langle U, M \rangle$ over the $U$ with a zero diagonal and
# $|U_{ij}| \le \lambda$. For one such $U$ the minimum is at $M^{-1} = S + U$, which gives the bound
#
# $$
# \log\det (S + U) .
# $$
#
# Wherever the best $U_{ij}$ is strictly inside its limits, $M_{ij}$ is exactly zero: that is
# complementary slackness.

# %% alt="The metric has entries off the diagonal only where U is at a limit."
U = cp.Variable((d, d), symmetric=True)
dual = cp.Problem(cp.Maximize(cp.log_det(S + cp.multiply(off, U))), [cp.abs(U) <= lam])

assert np.isclose(dual.solve(solver="CLARABEL"), primal.value)

_, axes = plt.subplots(1, 2, figsize=(5, 2.6), layout="constrained")
axes[0].matshow(np.abs(M.value * off) > 1e-4, cmap="Blues")
axes[1].matshow(np.abs(U.value * off) / lam, cmap="Blues")
axes[0].set_title("Where M is not zero")
axes[1].set_title("|U|")
plt.show()

# %% [markdown]
# ## Check against the library

# %%
problem = um.SDMLProblem(X, pairs[alike], pairs[~alike], eta=eta, lam=lam)
solution = um.solve(problem)

assert problem.certify(M.value, {"U": U.value}).within(1e-6)
assert np.array_equal(solution.x == 0, np.abs(M.value) < 1e-4)

# %% [markdown]
# ## Exercise
#
# A covariance is PSD, but $S$ need not be. What happens as $\eta$ grows?
#
# **Answer.** Once no $U$ makes $S + U$ definite, there is no bound, and the objective falls for
# ever along some direction. The library looks for such a $U$ when the problem is built.

# %%
try:
    problem.replace(eta=10 * eta)
except um.UnboundedError as error:
    print(str(error).rpartition(". ")[2])
