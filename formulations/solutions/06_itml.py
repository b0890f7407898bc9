# %%
# Runs the lesson, whose variables the solutions use.
# ruff: noqa: F821
from pathlib import Path

exec((Path(__file__).parents[1] / "06_itml.py").read_text(encoding="utf-8"))

# %% [markdown]
# **Solution 1.** Factor $P = RR^\top$ and write $M = RNR^\top$. The divergence is then that of $N$
# from $I$, and $d_M(z) = d_N(R^\top z)$. So solve with the prior $I$ for the points `X @ R`.

# %%
R = np.linalg.cholesky(P)
answer = R @ um.solve(problem.replace(X=X @ R)).x @ R.T

grade(problem.replace(prior=P), answer)

# %% [markdown]
# **Solution 2.** Guess that the second pair has no multiplier, and let $z$ be the first, with
# $r = z^\top z$. Stationarity gives $M^{-1} = I + \alpha zz^\top$, so
# $z^\top M z = r / (1 + \alpha r)$. By complementary slackness that equals the slack
# $1 / (1 - \alpha / \gamma)$, so $\alpha = \gamma (1 - 1/r) / (1 + \gamma)$. The guess is right if
# $\alpha \gt 0$ and the second pair still meets its bound.

# %%
z = Z[0]
price = gamma * (1 - 1 / (z @ z)) / (1 + gamma)
answer = np.linalg.inv(np.eye(2) + price * np.outer(z, z))
assert price > 0
assert Z[13] @ answer @ Z[13] > 1

grade(problem.replace(similar=similar[:1], dissimilar=dissimilar[3:4]), answer)

# %% [markdown]
# **Solution 3.** Let $r = z_p^\top M z_p$, and add $\delta$ to $\sigma_p \alpha_p$. By the lemma
# the log determinant grows by $\log(1 + \delta r)$, and the dual is greatest at
#
# $$
# \delta = \frac{\gamma - \sigma_p \alpha_p - \gamma / r}{1 + \gamma} .
# $$
#
# Clip the step so that $\alpha_p \ge 0$. The new $M$ is a rank-one update of the old.

# %%
answer, prices, g = np.eye(2), np.zeros(len(Z)), strict.gamma
while strict.certify(answer, {"alpha": prices}).relative_gap > 1e-6:
    for p, z in enumerate(Z):
        r = z @ answer @ z
        step = max(sign[p] * (g - sign[p] * prices[p] - g / r) / (1 + g), -prices[p])
        prices[p] += step
        answer -= np.outer(answer @ z, answer @ z) * sign[p] * step / (1 + sign[p] * step * r)

grade(strict, answer)
