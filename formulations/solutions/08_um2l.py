# %%
# Runs the lesson, whose variables the solutions use.
# ruff: noqa: F821
from pathlib import Path

exec((Path(__file__).parents[1] / "08_um2l.py").read_text(encoding="utf-8"))

# %% [markdown]
# **Solution 1.** Under $\ell_{2,1}$ the noise rows are shorter. The Frobenius penalty is flat at
# zero, so it lets any chance correlation in; $\ell_{2,1}$ charges from the start, and keeps only
# what is worth $\lambda$ on this sample.

# %%
M = [cp.Variable((3, 3), PSD=True) for _ in range(K)]
first, one, other = noisy[triplets.T]
near_side = sum(cp.multiply(chosen == k, d_M(M[k], first - one)) for k in range(K))
far_side = cp.minimum(*(d_M(metric, first - other) for metric in M))
loss = cp.sum(cp.huber(cp.pos(1 - far_side + near_side))) / (2 * T)
cp.Problem(cp.Minimize(loss + 0.1 * sum(map(cp.sum_squares, M)))).solve(solver="CLARABEL")
answer = np.array([metric.value for metric in M])

sparse = um.solve(wider.replace(penalty="l21").fix(near=chosen)).x
lengths = np.linalg.norm([answer[:, 2], sparse[:, 2]], axis=2)
print("noise rows: Frobenius {}, l21 {}".format(*lengths.round(4)))
assert (lengths[1] < lengths[0]).all()

grade(wider.fix(near=chosen), answer)

# %% [markdown]
# **Solution 2.** A maximum of linear functions is convex, so the margin is concave, as the loss
# needs. Swapping the metrics does not change the objective, so by convexity the mean of an optimum
# and its swap is optimal too. With equal metrics, the problem is that of one metric with the
# penalty paid twice.

# %%
one = um.solve(problem.replace(n_metrics=1, lam=2 * lam)).x[0]
answer = np.array([one, one])

grade(problem.replace(kappa="rgs"), answer)

# %% [markdown]
# **Solution 3.** Every near pair ties, and goes to the first metric. The second must keep the far
# pairs just as far, so it ends as a copy: the single metric, with its penalty paid twice. A random
# start can end there too, which is why `solve` takes `n_init`. `stationary` says only that the
# subproblem at your point offers nothing better.


# %%
def alternate_from(metrics):
    before = None
    while not np.array_equal(before, now := nearest_metric(metrics)):
        metrics, before = um.solve(simpler.fix(near=now), init=metrics).x, now
    return metrics


copies = um.solve(simpler.fix(near=nearest_metric(np.array([np.eye(2), np.eye(2)])))).x
assert np.allclose(*copies, atol=1e-2)

factors = np.random.default_rng(0).normal(size=(3, K, 2, 2))
reached = [alternate_from(L @ L.mT) for L in factors]
print("equal, then random starts:", np.round([simpler.objective(x) for x in (copies, *reached)], 3))
answer = min(reached, key=simpler.objective)

grade(simpler, answer)
