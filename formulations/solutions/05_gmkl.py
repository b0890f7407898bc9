# %%
# Runs the lesson, whose variables the solutions use.
# ruff: noqa: F821
from pathlib import Path

exec((Path(__file__).parents[1] / "05_gmkl.py").read_text(encoding="utf-8"))

# %% [markdown]
# **Solution 1.** Its saving $q_k$ grows tenfold at the same cost, so its constraint binds first,
# and it takes over. Being large is not being useful: scale the kernels first, for example to the
# same trace.

# %%
affordable = cp.multiply(boost, q) <= lam
cp.Problem(dual.objective, [affordable, cp.sum(beta) == 0, *box]).solve(solver="CLARABEL")
answer = affordable.dual_value
assert np.flatnonzero(answer > 1e-3).tolist() == [1]

grade(problem.replace(kernels=kernels * boost[:, None, None]), answer)

# %% [markdown]
# **Solution 2.** The terms in $w_k$ are now $\lambda w_k^2 / 2 - q_k w_k$. They are least at
# $w_k = q_k / \lambda$, where they come to $-q_k^2 / (2 \lambda)$. A kernel is dropped only if it
# saves nothing at all, so all four stay. The dual follows the DCP rules because $q$ is convex and
# not negative, and a square increases there.

# %%
gain = y @ beta - cp.sum_squares(q) / (2 * lam)
cp.Problem(cp.Maximize(gain), [cp.sum(beta) == 0, *box]).solve(solver="CLARABEL")
answer = q.value / lam
assert answer.min() > 0

grade(problem.replace(penalty="squared_l2"), answer)

# %% [markdown]
# **Solution 3.** Replace $w$ by $w / 4$, and keep $v$ and $b$. Each of the primal's three terms is
# then four times what it was, so that is the new optimum, with the same classifier. Only
# $C^2 / \lambda$ matters, and one parameter is enough.

# %%
answer = w.value / 4

grade(problem.replace(C=4 * C, lam=16 * lam), answer)
