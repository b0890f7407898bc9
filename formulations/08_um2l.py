# %% [markdown]
# # 8. UM²L: several reasons to be similar
#
# Two people may be friends through work or through music, and need not share both. A single metric
# has to average the reasons. Can we learn one metric for each, when nobody says which link has
# which?
#
# Below, two points are linked if they are close in the first feature *or* in the second. A triplet
# is a point, a linked point (the *near* pair) and an unlinked one (the *far* pair).

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import um2l_cvx as um

rng = np.random.default_rng(0)
X = rng.uniform(-2, 2, size=(60, 2))
closeness = abs(X[:, None] - X).min(axis=2)
linked, unlinked = (closeness < 0.2) & (closeness > 0), closeness > 0.6
anchors = np.arange(120) % len(X)
ends = [[rng.choice(np.flatnonzero(side[i])) for i in anchors] for side in (linked, unlinked)]
triplets = np.column_stack([anchors, *ends])
near, far = (X[anchors] - X[end] for end in ends)
T, K, lam = len(triplets), 2, 0.01

# %% [markdown]
# ## The primal
#
# UM²L ([Ye et al., 2016](README.md#sources)) learns $K$ metrics, and an operator $\kappa$ turns a
# pair's $K$ distances into one. For links with several reasons the paper proposes *ADS*, which
# takes the least distance: a pair is close if any metric says so. With $n_t$ and $f_t$ the near and
# far differences,
#
# $$
# \min_{M_k \succeq 0} \ \frac{1}{T} \sum_t
# \ell \Big( \min_k d_{M_k}(f_t) - \min_k d_{M_k}(n_t) \Big)
# + \lambda \sum_k \lVert M_k \rVert_{2,1} .
# $$
#
# The loss $\ell$ is the smooth hinge of [lesson 7](07_duality.md). The penalty
# $\lVert M \rVert_{2,1}$ adds up the lengths of the rows of $M$. It favours rows of zeros, and a
# row of zeros is a feature that the metric ignores.
#
# **What is convex, and what is not.** The loss is convex and decreasing, so we need a concave
# margin. A minimum of linear functions is concave, and the far side is fine. But the near side is
# *subtracted*, so the problem is not convex, and the DCP rules refuse it. It becomes convex once we
# fix the metric $k_t$ that measures each near pair. Here is that subproblem.


# %%
def d_M(M, Z):
    return cp.sum(cp.multiply(Z @ M, Z), axis=1)


def subproblem(chosen):
    M = [cp.Variable((2, 2), PSD=True) for _ in range(K)]
    near_side = sum(cp.multiply(chosen == k, d_M(M[k], near)) for k in range(K))
    far_side = cp.min(cp.vstack([d_M(M[k], far) for k in range(K)]), axis=0)
    loss = cp.sum(cp.huber(cp.pos(1 - far_side + near_side))) / (2 * T)
    penalty = sum(cp.sum(cp.norm(M[k], 2, axis=1)) for k in range(K))
    value = cp.Problem(cp.Minimize(loss + lam * penalty)).solve(solver="CLARABEL")
    return value, np.array([metric.value for metric in M])


# %% [markdown]
# Now alternate: give each near pair to the metric that finds it closest, and solve again. A chosen
# distance is at least the minimum, so the subproblem lies above the objective, and it touches it at
# the current metrics. So no round goes uphill: this is *majorisation-minimisation*. [The page on
# kappa](gallery/kappa.md) shows why the far side must be left free.


# %%
def nearest_metric(metrics):
    return np.einsum("ti,kij,tj->kt", near, metrics, near).argmin(axis=0)


start = np.array([[[1, 0.5], [0.5, 0.6]], [[0.6, -0.1], [-0.1, 1]]])
chosen = nearest_metric(start)
for _ in range(20):
    value, metrics = subproblem(chosen)
    moved = np.sum(nearest_metric(metrics) != chosen)
    print(f"subproblem {value:.6f}, then {moved} near pairs change metric")
    if not moved:
        break
    chosen = nearest_metric(metrics)
print("diagonals of the two metrics:", *np.diagonal(metrics, axis1=1, axis2=2).round(2))

# %% [markdown]
# Each metric has found one feature. The picture shows every pair's difference, and shades the
# differences that are within a squared distance of 1. Two metrics can shade a cross; one metric can
# shade only an ellipse.

# %% alt="One metric shades a disc with many far pairs in it; two metrics shade a cross."
single = um.solve(um.UM2LProblem(X, triplets, n_metrics=1, lam=lam))
grid = np.stack(np.meshgrid(*[np.linspace(-4, 4, 201)] * 2))
panels = {
    f"One metric: objective {single.objective:.3f}": single.x,
    f"Two metrics: objective {value:.3f}": metrics,
}
_, axes = plt.subplots(1, 2, figsize=(7.4, 3.4), layout="constrained")
for ax, (title, stack) in zip(axes, panels.items(), strict=True):
    for metric in stack:
        distance = np.einsum("iab,ij,jab->ab", grid, metric, grid)
        ax.contourf(*grid, distance, [-1, 1], colors="C0", alpha=0.2)
    ax.plot(*near.T, "o", markersize=3, label="near")
    ax.plot(*far.T, "x", markersize=4, label="far")
    ax.set(title=title, aspect="equal")
axes[1].legend(loc="upper left", bbox_to_anchor=(1, 1))
plt.show()

# %% [markdown]
# ## The dual of the subproblem
#
# Each of three maxima or minima gets its multipliers.
#
# - The smooth hinge is the largest of $\alpha (1 - a) - \alpha^2/2$ over $\alpha \in [0, 1]$.
# - A minimum is at most any average. So $\alpha_t$ splits into shares $\beta_{tk} \ge 0$ over the
#   metrics.
# - The penalty $\lambda \lVert M \rVert_{2,1}$ is the largest $\langle U, M \rangle$ over matrices
#   $U$ whose rows are no longer than $\lambda$.
#
# Collect the terms in $M_k$, and ask as in [LMNN](03_lmnn.md) that they never be negative:
#
# $$
# \begin{aligned}
# \max_{\beta \ge 0,\ U} \quad & \frac{1}{T} \sum_t \Big( \alpha_t - \frac{\alpha_t^2}{2} \Big) ,
# \qquad \alpha_t = \sum_k \beta_{tk} \le 1 , \\
# \text{subject to} \quad & \frac{1}{T} \Big( \sum_t \beta_{tk} f_t f_t^\top
# - \sum_{t : k_t = k} \alpha_t n_t n_t^\top \Big) \preceq \frac{U_k + U_k^\top}{2} , \\
# & \text{every row of } U_k \text{ has length at most } \lambda .
# \end{aligned}
# $$
#
# **What the multipliers mean.** At the optimum $\alpha_t$ is the triplet's shortfall $1 - a_t$,
# clipped to $[0, 1]$. By complementary slackness, its shares go only to the metrics under which the
# far pair is closest: those that have to push it away. And a row of $U_k$ that is shorter than
# $\lambda$ marks a feature that metric $k$ ignores.

# %%
beta = cp.Variable((T, K), nonneg=True)
U = [cp.Variable((2, 2)) for _ in range(K)]
alpha = cp.sum(beta, axis=1)
constraints = [alpha <= 1]
for k in range(K):
    push = far.T @ cp.multiply(beta[:, [k]], far)
    pull = near.T @ cp.multiply(cp.multiply(chosen == k, alpha)[:, None], near)
    constraints += [(push - pull) / T << (U[k] + U[k].T) / 2, cp.norm(U[k], 2, axis=1) <= lam]
dual = cp.Problem(cp.Maximize((cp.sum(alpha) - cp.sum_squares(alpha) / 2) / T), constraints)
print(f"dual optimum {dual.solve(solver='CLARABEL'):.6f}")

d_near, d_far = (np.einsum("ti,kij,tj->tk", Z, metrics, Z) for Z in (near, far))
shortfall = 1 - d_far.min(axis=1) + d_near.min(axis=1)
assert np.isclose(dual.value, value)
assert np.allclose(alpha.value, shortfall.clip(0, 1), atol=1e-2)
assert np.allclose(beta.value[d_far > d_far.min(axis=1, keepdims=True) + 1e-2], 0, atol=1e-3)

# %% [markdown]
# ## Check against the library
#
# The bound holds for this subproblem only; another assignment might do better. So the library calls
# our answer `optimal` for the subproblem, but only `stationary` for ADS itself: without convexity,
# the KKT conditions no longer prove a point optimal.

# %%
problem = um.UM2LProblem(X, triplets, n_metrics=K, kappa="ads", penalty="l21", lam=lam)
fixed = problem.fix(near=chosen)
check, solution = um.crosscheck(fixed), um.solve(problem)
print(check)
print(f"from its own start, solve ends {solution.status} at {solution.objective:.6f}")

assert check.agree
assert np.allclose([check.fast.objective, check.oracle.objective, solution.objective], value)
assert np.isclose(fixed.dual_bound({"alpha": beta.value, "U": [u.value for u in U]}), value)
assert um.verify(fixed, metrics).status == "optimal"
assert um.verify(problem, metrics).status == "stationary"

# %% [markdown]
# ## On real data
#
# We lay real handwritten digits, 0 to 3, side by side on cards, with five principal components for
# each image. Two cards are linked if their left digits agree *or* their right digits do. The
# learner is told neither which, nor which features belong to which side. We score the share of
# triplets in the right order, on cards made of other images.

# %%
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA

images, digits = load_digits(n_class=4, return_X_y=True)
components = PCA(5, whiten=True).fit(images[::2]).transform(images)


def cards(rows, count):
    sides = rng.choice(rows, size=(count, 2))
    first, one, other = rng.integers(count, size=(3, 8 * count))
    to_one, to_other = (
        (digits[sides[first]] == digits[sides[j]]).any(axis=1) for j in (one, other)
    )
    keep = to_one & ~to_other & (first != one)
    return components[sides].reshape(count, 10), np.column_stack([first, one, other])[keep]


def in_order(metrics):
    first, *others = new_cards[new_triplets.T]
    close, distant = (np.sum((first - V) @ metrics * (first - V), axis=2) for V in others)
    return np.mean(close.min(axis=0) < distant.min(axis=0))


training = cards(np.arange(0, len(images), 2), 400)
new_cards, new_triplets = cards(np.arange(1, len(images), 2), 2000)
fits = [um.solve(um.UM2LProblem(*training, n_metrics=k, lam=lam), tol=1e-3).x for k in (1, 2, 3)]
print(f"Euclidean: {in_order(np.eye(10)[None]):.1%}")
for fit in fits:
    left = np.trace(fit[:, :5, :5].T) / np.trace(fit.T)
    print(
        f"    K = {len(fit)}: {in_order(fit):.1%}, share of each trace on the left {left.round(2)}"
    )

assert in_order(fits[1]) > max(in_order(fits[0]) + 0.03, in_order(fits[2]) - 0.01)

# %% [markdown]
# One metric gains on Euclidean distance. Two share out the sides between them, and gain almost as
# much again; a third adds nothing. But we built these links to have two reasons. Where there is
# only one, expect no such gain.
#
# ## Exercises
#
# Put your result in `answer`, and run the cell to have it verified.


# %%
def grade(problem, answer):
    print("Not answered yet." if answer is None else um.verify(problem, answer, tol=1e-4))


# %% [markdown]
# **1.** Add a third feature of pure noise, and keep the assignment `chosen`. Solve the subproblem
# in CVXPY with the penalty $0.1 \sum_k \lVert M_k \rVert_F^2$, and answer with both metrics.
# How long is the noise's row in each? Compare with the $\ell_{2,1}$ penalty.

# %%
noisy = np.c_[X, np.random.default_rng(1).uniform(-2, 2, len(X))]
wider = problem.replace(X=noisy, penalty="frobenius", lam=0.1)

# %% tags=["exercise"]
answer = None

grade(wider.fix(near=chosen), answer)

# %% [markdown]
# **2.** The operator *RGS* takes the *largest* distance of a near pair, and the least of a far
# pair. Show that the problem is then convex, and that it has an optimum whose two metrics are
# equal. Find it by solving for one metric.

# %% tags=["exercise"]
answer = None

grade(problem.replace(kappa="rgs"), answer)

# %% [markdown]
# **3.** Alternate on `simpler`, whose penalty is the trace, starting from two equal metrics. Where
# do the near pairs go, and where does it end? Then try random starts, and answer with the best end.
# The verdict to reach is `stationary`. Does it show that you have found the optimum?

# %%
simpler = problem.replace(penalty="trace", lam=0.03)

# %% tags=["exercise"]
answer = None

grade(simpler, answer)
