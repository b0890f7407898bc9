# %% [markdown]
# # Kappa, majorisation, and where the paper misleads
#
# [Lesson 8](../08_um2l.md) took the least of a pair's $K$ distances. UM²L allows other operators
# $\kappa$. Which of them give a convex problem, and what can an algorithm promise for the others?
#
# ## The primal, and when it is convex
#
# With $n_t$ and $f_t$ the near and far differences of triplet $t$, and a convex penalty $\Omega$,
#
# $$
# F(M) = \frac{1}{T} \sum_t \ell \Big( \kappa_{\text{far}} \big( d_{M_k}(f_t) \big)
# - \kappa_{\text{near}} \big( d_{M_k}(n_t) \big) \Big) + \lambda \sum_k \Omega_k(M_k) .
# $$
#
# The loss is convex and decreasing, so $F$ is convex if the far side is concave and the near side
# convex. A minimum of linear functions is concave, a maximum is convex, and a sum is both.
#
# | `kappa` | Near | Far | Asks that | Convex? |
# |---|---|---|---|---|
# | `ads` | min | min | one metric has the near pair closer than all have the far pair | no |
# | `ovs` | min | max | one metric has the near pair close, and one the far pair distant | no |
# | `rgs` | max | min | all metrics have the near pair closer than all have the far pair | yes |
# | `acs` | sum | sum | the near pair is closer on average | yes |
#
# The paper applies $\kappa$ to similarities, which are negated distances, so its max is our min.
# CVXPY's DCP rules reach the same verdicts, here on 60 iris flowers.

# %%
import warnings

import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import load_iris

import um2l_cvx as um

X, y = load_iris(return_X_y=True)
rows = np.random.default_rng(3).choice(len(X), 60, replace=False)
X, y = X[rows], y[rows]
triplets = um.make_triplets(X, y, n_neighbors=2, n_impostors=3)
near, far = (X[triplets[:, 0]] - X[triplets[:, side]] for side in (1, 2))
T, K, lam = len(triplets), 2, 0.002
M = [cp.Variable((4, 4), PSD=True) for _ in range(K)]


def model(kappa_near, kappa_far):
    d_near, d_far = (
        cp.vstack([cp.sum(cp.multiply(Z @ metric, Z), axis=1) for metric in M]) for Z in (near, far)
    )
    margins = kappa_far(d_far, axis=0) - kappa_near(d_near, axis=0)
    loss = cp.sum(cp.huber(cp.pos(1 - margins))) / (2 * T)
    return cp.Problem(cp.Minimize(loss + lam * sum(cp.trace(metric) for metric in M)))


def library(kappa, n_metrics=K, lam=lam):
    return um.UM2LProblem(X, triplets, n_metrics=n_metrics, kappa=kappa, penalty="trace", lam=lam)


models = {
    "ads": model(cp.min, cp.min),
    "ovs": model(cp.min, cp.max),
    "rgs": model(cp.max, cp.min),
    "acs": model(cp.sum, cp.sum),
}
print("convex:", [kappa for kappa in models if models[kappa].is_dcp()])

assert all(models[kappa].is_dcp() == library(kappa).is_convex for kappa in models)

# %% [markdown]
# ## RGS and ACS need only one metric
#
# If all metrics share one penalty, renumbering them does not change $F$. Average an optimum over
# all renumberings: by convexity the result is no worse, and its $K$ metrics are equal. So RGS is
# the single-metric problem with the penalty paid $K$ times. Under the trace, ACS sees only
# $\sum_k M_k$, and is the single-metric problem itself. Distinct metrics pay only if something
# breaks the symmetry: distinct penalties, or an operator that weights the metrics by class or by
# place, as the convex `ClassKappa` and `LocalKappa` do.
#
# **The dual says the same.** In RGS, the multiplier $\alpha_t$ of a triplet is shared among the
# metrics that attain its maximum and its minimum. Equal metrics all do, so share it equally. With
# $C_t = f_t f_t^\top - n_t n_t^\top$, the $K$ constraints become one, and the bound is
#
# $$
# \max_{0 \le \alpha \le 1} \ \frac{1}{T} \sum_t \Big( \alpha_t - \frac{\alpha_t^2}{2} \Big)
# \quad \text{subject to} \quad \frac{1}{T} \sum_t \frac{\alpha_t}{K} C_t \preceq \lambda I .
# $$

# %%
for kappa, weight in ("rgs", K * lam), ("acs", lam):
    value = models[kappa].solve(solver="SCS", eps=1e-8)
    single, check = um.solve(library(kappa, 1, weight)), um.crosscheck(library(kappa))
    print(f"{kappa}: {value:.6f}; one metric at lam = {weight}: {single.objective:.6f}")
    assert check.agree
    assert np.allclose([single.objective, check.fast.objective, check.oracle.objective], value)

alpha = cp.Variable(T, bounds=[0, 1])
push = far.T @ cp.multiply(alpha[:, None], far) - near.T @ cp.multiply(alpha[:, None], near)
gain = (cp.sum(alpha) - cp.sum_squares(alpha) / 2) / T
dual = cp.Problem(cp.Maximize(gain), [push / (T * K) << lam * np.eye(4)])
print(f"dual of rgs: {dual.solve(solver='CLARABEL'):.6f}")

assert np.isclose(dual.value, models["rgs"].value)

# %% [markdown]
# ## Majorisation: fix only what is not convex
#
# At the current point $M$, fix the metric that measures each *near* pair of ADS. A chosen distance
# is at least the minimum, so margins can only shrink. The convex subproblem $Q$ therefore lies
# above $F$, and touches it at $M$: it *majorises* $F$. Its minimiser $M'$ satisfies
#
# $$
# F(M') \le Q(M') \le Q(M) = F(M) .
# $$
#
# Section 2.2 of the paper fixes the *far* side as well, and says that the objective must fall
# because each subproblem is convex. But fixing a far minimum makes margins *grow*, and the first
# inequality is lost. The subproblem pushes a far pair away under one metric, while another metric
# is free to draw it in. The same goes for both sides of RGS. For OVS, both sides have to be fixed,
# and the paper's scheme is sound.

# %%
ads = library("ads")
factors = np.random.default_rng(1).normal(size=(K, 4, 4))
start = factors @ factors.transpose(0, 2, 1) / 4
schemes = {
    "near side fixed": lambda x: ads.fix(near=ads.assign(x)[0]),
    "both sides fixed": lambda x: ads.fix(*ads.assign(x)),
}
paths, values = {}, {}
for name, subproblem in schemes.items():
    paths[name] = [start]
    for _ in range(7):
        paths[name].append(um.solve(subproblem(paths[name][-1])).x)
    values[name] = np.array([ads.objective(x) for x in paths[name]])
    print(f"{name:17}", values[name].round(3))

assert np.diff(values["near side fixed"]).max() < 1e-6
assert np.diff(values["both sides fixed"]).max() > 1e-2

# %% [markdown]
# On the left is the line along which the paper's scheme takes its worst step. Its own subproblem
# falls there, while $F$ ends higher than it began. The majoriser at the same point stays above $F$.

# %% alt="The paper's subproblem dips below F, and its rounds go up and down; ours descend."
worst = np.diff(values["both sides fixed"]).argmax()
here, there = paths["both sides fixed"][worst : worst + 2]
shares = np.linspace(0, 1, 40)
line = [(1 - share) * here + share * there for share in shares]

_, (cut, rounds) = plt.subplots(1, 2, figsize=(7.6, 3), layout="constrained")
cut.plot(shares, [ads.objective(x) for x in line], "k", label="F")
for (name, subproblem), style in zip(schemes.items(), ["C0--", "C1:"], strict=True):
    cut.plot(shares, list(map(subproblem(here).objective, line)), style, label=name)
    rounds.plot(values[name], style, marker="o", markersize=4)
cut.set(xlabel="share of the step", title="One step of the paper's scheme")
cut.legend()
rounds.set(xlabel="round", title="F, round by round")
plt.show()

# %% [markdown]
# `solve` majorises by default, and `crosscheck` gives each of its subproblems to both solvers. With
# `alternation="paper"`, `solve` reports the rises and returns the best point that it met. Here is
# that scheme on RGS, a convex problem that needs no alternation at all.

# %%
check = um.crosscheck(ads, init=start, max_iter=2)
with warnings.catch_warnings(action="ignore", category=um.ConvergenceWarning):
    paper = um.solve(library("rgs"), init=start, alternation="paper", max_iter=6)
print(check)
print(f"rgs: {paper.status} at {paper.objective:.3f}, against {models['rgs'].value:.3f}")
print(*paper.notes)

assert check.agree
assert np.diff([step.objective for step in paper.history]).max() > 1e-2

# %% [markdown]
# ## Two traps in the paper's proximal step
#
# Under the $\ell_{2,1}$ penalty, the paper solves the subproblem with gradient steps on the loss.
# After each, its equation 4 handles the penalty by a *proximal step* from the point $V$ that was
# reached:
#
# $$
# \min_{M = M^\top} \ \tfrac{1}{2} \lVert M - V \rVert_F^2 + \lambda \lVert M \rVert_{2,1} .
# $$
#
# **The weight is off, twice.** After a gradient step of size $\gamma$, the weight here has to be
# $\gamma \lambda$; otherwise the method settles at the optimum for $\lambda / \gamma$. And with
# $\rho_i$ the length of row $i$, the minimiser satisfies
#
# $$
# M_{ij} = V_{ij} \Big/
# \Big( 1 + \frac{\lambda}{2} \Big( \frac{1}{\rho_i} + \frac{1}{\rho_j} \Big) \Big) .
# $$
#
# Lemma 1 iterates this equation, but as printed its factor comes to $\lambda / 4$. It solves
# equation 4 for half the weight.

# %%
V = np.random.default_rng(0).normal(size=(6, 6))
V, weight = V + V.T, 1.5
P = cp.Variable((6, 6), symmetric=True)


def proximal(weight, *constraints):
    cost = cp.sum_squares(P - V) / 2 + weight * cp.sum(cp.norm(P, 2, axis=1))
    cp.Problem(cp.Minimize(cost), constraints).solve(solver="CLARABEL")
    return P.value


lemma = V
for _ in range(200):
    D = 1 / (2 * np.linalg.norm(lemma, axis=1))
    lemma = V / (1 + weight / 2 * (D[:, None] + D))
whole, half = (np.linalg.norm(lemma - proximal(w)) for w in (weight, weight / 2))
print(f"Lemma 1 is {whole:.3f} from the answer, and {half:.3f} from that for half the weight")

assert half < 1e-3 < 1 < whole

# %% [markdown]
# **A projection afterwards is not enough.** The paper restores $M \succeq 0$ by setting negative
# eigenvalues to zero. The result is feasible, but it is not the best PSD matrix for the same cost,
# so the guarantees of proximal gradient methods do not apply to it.

# %%
values, vectors = np.linalg.eigh(proximal(weight))
projected, joint = (
    np.sum((A - V) ** 2) / 2 + weight * np.linalg.norm(A, axis=1).sum()
    for A in (vectors * values.clip(0) @ vectors.T, proximal(weight, P >> 0))
)
print(f"step, then projection: {projected:.3f}; both at once: {joint:.3f}")

assert projected > joint + 0.05

# %% [markdown]
# The library's `solver="fista"` is the paper's method with these faults mended.
#
# ## Theorem 1 needs convexity
#
# Descent is not arrival. The paper's Theorem 1 says more of its stochastic solver: that for any
# piecewise linear $\kappa$, the *regret* after $S$ steps, which is the summed excess over the
# optimum, is at most $2GD + (D^2/2 + 8G^2) \sqrt{S}$. Here $G$ bounds the subgradients and $D$ the
# distance to the optimum. Such bounds rest on a function lying above its tangents, which fails for
# ADS and OVS.
#
# Take OVS with the hinge and one triplet on a line: the points $0$, $1$ and $-1$. The metrics are
# two numbers, and we penalise the second four times as much as the first:
#
# $$
# F(m_1, m_2) = \big[ 1 - \lvert m_1 - m_2 \rvert \big]_+ + 0.2 \, (m_1 + 4 m_2) .
# $$
#
# There is a valley at $(1, 0)$, and a worse one at $(0, 1)$. With one triplet nothing is left to
# chance, and projected subgradient steps that start in the worse valley stay there. The theorem
# names neither a start nor step sizes; we take the usual $1/\sqrt{s}$.

# %%
costs = np.array([1.0, 4.0])
penalties = [um.WeightedTrace([[cost]]) for cost in costs]
toy = um.UM2LProblem(
    [[0], [1], [-1]], [(0, 1, 2)], kappa="ovs", loss="hinge", penalty=penalties, lam=0.2
)
with warnings.catch_warnings(action="ignore", category=um.DataWarning):  # a metric is zero
    best = um.solve_global(toy)


def F(m1, m2):
    return np.maximum(1 - abs(m1 - m2), 0) + 0.2 * (m1 + 4 * m2)


S, path = 100_000, [(0.0, 1.0)]
for s in range(1, S):
    m1, m2 = path[-1]
    slope = 0 if abs(m1 - m2) >= 1 else 1 if m1 < m2 else -1  # of the hinge, in m1
    path.append((max(m1 - (0.2 + slope) / s**0.5, 0), max(m2 - (0.8 - slope) / s**0.5, 0)))
path = np.array(path)
regret = np.sum(F(*path.T) - best.objective)
G, D = 4, abs(path - best.x.ravel()).max()  # the paper's constant for the hinge, and our penalty's
promised = 2 * G * D + (D**2 / 2 + 8 * G**2) * np.sqrt(S)
print(f"global optimum {best.objective:.3f}, last iterate {F(*path[-1]):.3f}")
print(f"regret after {S:,} steps: {regret:,.0f}, promised at most {promised:,.0f}")

assert best.status == "optimal"
assert np.isclose(F(*path[-1]), toy.objective(path[-1].reshape(2, 1, 1)))
assert regret > promised

# %% alt="Contours of an objective with two valleys; the iterates end in the worse one."
grid = np.meshgrid(*[np.linspace(0, 1.6, 161)] * 2)
figure, ax = plt.subplots(figsize=(4.4, 3.2), layout="constrained")
figure.colorbar(ax.contourf(*grid, F(*grid), 12, cmap="Blues"), label="F")
ax.plot(*best.x.ravel(), "C1*", markersize=13, clip_on=False, zorder=3, label="global optimum")
ax.plot(*path[-1], "ko", clip_on=False, zorder=3, label="last iterate")
ax.set(xlabel="m1", ylabel="m2", aspect="equal")
ax.legend()
plt.show()

# %% [markdown]
# This is why `solve` says only `stationary` for ADS and OVS. `solve_global` searches the
# assignments by branch and bound, which is practical only for tiny problems.
#
# ## Table 1 needs a baseline
#
# The paper's Table 1 scores the circles of friends found in six Facebook networks by a *balanced
# error rate*. For a true circle $C$ and the found circle $P$ matched with it, one form of that rate
# is
#
# $$
# \frac{1}{2} \Big( \frac{\lvert P \setminus C \rvert}{\lvert P \rvert}
# + \frac{\lvert C \setminus P \rvert}{\lvert C \rvert} \Big) .
# $$
#
# Put all $n$ friends in every circle, and it is $(1 - \lvert C \rvert / n)/2$, which is always
# below one half. To score that guess we need only the sizes of the circles with five members or
# more, counted in McAuley and Leskovec's [ego-Facebook data](../../validation/data.md#facebook).

# %%
from um2l_cvx.discovery import balanced_error_rate

egos = {  # the number of friends, the sizes of the circles, and UM²L's score in Table 1
    348: (227, [5, 9, 9, 12, 13, 18, 20, 21, 25, 41, 72, 117, 201], 0.405),
    414: (159, [7, 8, 9, 13, 26, 57, 58], 0.420),
    686: (170, [5, 10, 13, 14, 17, 21, 27, 31, 37, 49, 72, 84, 101], 0.391),
    698: (66, [6, 7, 8, 11, 13, 13, 16], 0.420),
    1684: (792, [9, 10, 10, 11, 12, 18, 20, 21, 29, 70, 83, 98, 153, 225], 0.465),
    3980: (59, [5, 6, 22], 0.402),
}
matches = 0
print(" ego  Table 1  everyone  everyone, usual rate")
for ego, (n, sizes, published) in egos.items():
    circles = np.arange(n) < np.c_[sizes]
    everyone = np.ones_like(circles)
    rate, usual = (balanced_error_rate(circles, everyone, form=f) for f in ("paper", "usual"))
    matches += round(rate, 3) == published
    print(f"{ego:4}  {published:7.3f}  {rate:8.3f}  {usual:8.3f}")

assert matches == 5

# %% [markdown]
# On five networks of six, the published score equals that of the guess to three digits. The paper
# does not print its formula, so this does not show what its method did; it shows that the table
# cannot tell the method from the guess. Always report the guess as well, and the usual rate, the
# mean of the miss and false-alarm rates, on which it scores one half.
#
# The [index](../README.md#where-the-sources-mislead) lists the other traps, and the lessons that
# show them.
#
# ## Exercises
#
# 1. `um.Kappa(near=..., far=...)` allows nine pairings of min, max and sum. For each, say which
#    sides a majorisation has to fix, and check the convex ones with `is_convex`.
# 2. Solve RGS and ACS with `penalty=["trace", "frobenius"]`. Which step of the averaging argument
#    fails? Under which operator do the two metrics now differ, and why does the other resist?

# %% [markdown]
# ## Answers
#
# **1.** Fix the near side if it is a minimum, and the far side if it is a maximum. That leaves four
# convex pairings: a near maximum or sum, with a far minimum or sum.

# %%
for near_operator in "min", "max", "sum":
    for far_operator in "min", "max", "sum":
        pairing = library(um.Kappa(near=near_operator, far=far_operator))
        assert pairing.is_convex == (near_operator != "min" and far_operator != "max")

# %% [markdown]
# **2.** Renumbering the metrics now changes $F$, so the average may be worse. ACS sees only a sum,
# and splits it in whichever way is cheapest. Under RGS, any disagreement raises a near maximum or
# lowers a far minimum at once, which here costs more than it saves in penalty.

# %%
apart = {}
for kappa in "rgs", "acs":
    one, other = um.solve(library(kappa).replace(penalty=["trace", "frobenius"])).x
    apart[kappa] = np.linalg.norm(one - other) / np.linalg.norm(one + other)
    print(f"{kappa}: the metrics differ by {apart[kappa]:.3f} of their sum")

assert apart["rgs"] < 1e-2 < 0.1 < apart["acs"]
