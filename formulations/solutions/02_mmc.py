# %%
# Runs the lesson, whose variables the solutions use.
# ruff: noqa: F821
from pathlib import Path

exec((Path(__file__).parents[1] / "02_mmc.py").read_text(encoding="utf-8"))

# %% [markdown]
# **Solution 1.** A diagonal $M$ sees only the diagonals of $H$ and $S$, so the constraint becomes
# $H_{ii} \le \nu S_{ii}$ for each feature. Stationarity gives $d_M(z) = 1/h_z^2$ for every
# dissimilar pair, which are linear equations in the diagonal. Scaling onto the budget removes the
# solver's small error.

# %%
cp.Problem(dual.objective, [h @ far**2 <= nu * np.diag(S)]).solve(solver="CLARABEL")
diagonal = np.linalg.lstsq(far**2, 1 / h.value**2)[0].clip(0)
answer = np.diag(diagonal) / (diagonal @ np.diag(S))

grade(problem.replace(diagonal=True), answer)

# %% [markdown]
# **Solution 2.** Complementary slackness says $\nu SM = h zz^\top M$, so every column of $M$ is a
# multiple of $v = S^{-1} z$, and the rank is 1. The budget binds, so $M = vv^\top / (v^\top S v)$.

# %%
v = np.linalg.solve(S, far[0])
answer = np.outer(v, v) / (v @ S @ v)

grade(problem.replace(dissimilar=pairs[~same][:1]), answer)

# %% [markdown]
# **Solution 3.** A difference becomes $A^\top z$, so $A^{-1} M A^{-\top}$ gives the new points the
# old distances. Objective and budget see nothing else. So MMC learns the same distances after any
# invertible linear map, and standardising is one.

# %%
inverse = np.linalg.inv(A)
answer = inverse @ M.value @ inverse.T

grade(problem.replace(X=X @ A), answer)
