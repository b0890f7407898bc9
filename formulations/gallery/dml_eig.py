# %% [markdown]
# # DML-eig: a maximin problem is an eigenvalue problem
#
# [MMC](../02_mmc.md) spreads the dissimilar pairs on average, so a few far pairs can pay for many
# close ones. DML-eig (Ying and Li, 2012) keeps MMC's budget and attends to the closest pair alone.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import eigh

import um2l_cvx as um

rng = np.random.default_rng(1)
X = rng.normal(size=(24, 2)) * [0.7, 0.3] + np.tile([[0, 0], [5, 0], [2.5, 2]], (8, 1))
similar = np.array([(i, i + 3) for i in range(21)])
dissimilar = np.array([(i, i + 1) for i in range(23)])
near, far = (X[pairs[:, 0]] - X[pairs[:, 1]] for pairs in (similar, dissimilar))
S = near.T @ near

# %% [markdown]
# ## The primal
#
# A minimum of linear functions is concave, and one more variable turns it into constraints:
#
# $$
# \max_{M \succeq 0,\ t} \ t \quad \text{subject to} \quad
# z_p^\top M z_p \ge t \ \text{ for each dissimilar } p, \qquad \langle S, M \rangle \le 1 ,
# $$
#
# where $S$ sums $z z^\top$ over the similar pairs' differences.

# %%
M, t = cp.Variable((2, 2), PSD=True), cp.Variable()
apart = cp.sum(cp.multiply(far @ M, far), axis=1) >= t
primal = cp.Problem(cp.Maximize(t), [apart, cp.trace(S @ M) <= 1])
print(f"optimum {primal.solve(solver='CLARABEL'):.6f}")

# %% [markdown]
# ## The dual
#
# A minimum is at most any average. So for weights $u \ge 0$ that sum to 1, the objective is at most
# $\langle H, M \rangle$ with $H = \sum_p u_p z_p z_p^\top$. A unit of budget adds most to that when
# all of it goes to the top eigenvector of $H$ against $S$. Hence the method's name:
#
# $$
# \min_{u \ge 0,\ \sum u = 1} \ \lambda_{\max}(H, S) .
# $$
#
# By complementary slackness the best weights lie on the closest pairs only, and they tie the top
# eigenvalues. That tie is why the metric can have a higher rank than one.

# %%
u = apart.dual_value
values = eigh((far.T * u) @ far, S, eigvals_only=True)
print(f"{np.sum(u > 1e-6)} of {len(u)} pairs have weight; eigenvalues {values.round(5)}")

assert np.allclose(values, primal.value, rtol=1e-4)

# %% alt="The ellipse of the closest distance touches the pairs that have weight."
angles = np.linspace(0, 2 * np.pi, 200)
root = np.linalg.cholesky(M.value / t.value)
_, ax = plt.subplots(figsize=(5, 2.6), layout="constrained")
ax.plot(*np.linalg.solve(root.T, [np.cos(angles), np.sin(angles)]), "C0", linewidth=1)
for chosen, fill in (u > 1e-6, "full"), (u <= 1e-6, "none"):
    ax.plot(*np.vstack([far[chosen], -far[chosen]]).T, "C1s", fillstyle=fill, markersize=4)
ax.set(title="Dissimilar differences, filled where u > 0", aspect="equal")
plt.show()

# %% [markdown]
# ## Check against the library

# %%
problem = um.DMLEigProblem(X, similar, dissimilar)

assert um.verify(problem, M.value).status == "optimal"
assert np.isclose(problem.dual_bound({"weights": u}), primal.value)

# %% [markdown]
# ## Exercise
#
# Mislabel one similar pair as dissimilar too. What is left of the optimum?
#
# **Answer.** That pair is part of the budget, and far closer than any other, so it alone decides
# the metric. The optimum is $z^\top S^{-1} z$, at rank one.

# %%
spoiled = um.solve(problem.replace(dissimilar=np.vstack([dissimilar, similar[0]])))
print(f"optimum {spoiled.objective:.6f}")

assert np.isclose(spoiled.objective, near[0] @ np.linalg.solve(S, near[0]))
