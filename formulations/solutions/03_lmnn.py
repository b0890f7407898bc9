# %%
# Runs the lesson, whose variables the solutions use.
# ruff: noqa: F821
from pathlib import Path

exec((Path(__file__).parents[1] / "03_lmnn.py").read_text(encoding="utf-8"))

# %% [markdown]
# **Solution 1.** With the margin 3, the objective at $3M$ is three times the old objective at $M$.
# So the optimum is scaled by 3, and no neighbour changes. Without a penalty there is nothing to
# tune.

# %%
answer = 3 * M.value

grade(problem.replace(margin=3), answer)

# %% [markdown]
# **Solution 2.** The terms in $M$ are as before, and so is the matrix constraint. The objective
# becomes $\mu \sum_t (\alpha_t - \alpha_t^2 / 4)$, and $\alpha$ has no upper limit. Stationarity
# gives $\alpha_t = 2 [1 - a_t]_+$, so a triplet pushes in proportion to its shortfall.

# %%
alpha = cp.Variable(len(triplets), nonneg=True)
push = far.T @ cp.multiply(alpha[:, None], far) - near.T @ cp.multiply(alpha[:, None], near)
balance = mu * push << (1 - mu) * B
gain = mu * (cp.sum(alpha) - cp.sum_squares(alpha) / 4)
cp.Problem(cp.Maximize(gain), [balance]).solve(solver="CLARABEL")
answer = balance.dual_value

grade(problem.replace(loss="squared_hinge"), answer)

# %% [markdown]
# **Solution 3.** Give each triplet outside the set $\alpha_t = 0$. That changes neither the push
# nor the bound, and complementary slackness allows it wherever the margin is at least 1. The KKT
# conditions of the small problem are then those of the whole.

# %%
working, added = [], list(range(20))
while added:
    working += added
    hinges = cp.pos(1 - d_M(far[working]) + d_M(near[working]))
    cp.Problem(cp.Minimize(0.9 * cp.sum(d_M(pull)) + 0.1 * cp.sum(hinges))).solve("CLARABEL")
    now = margins.value
    added = [t for t in np.argsort(now) if now[t] < 1 and t not in working][:20]
print(f"{len(working)} of {len(triplets)} triplets")
answer = M.value

grade(problem.replace(mu=0.1), answer)
