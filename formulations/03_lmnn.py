# %% [markdown]
# # 3. LMNN: a metric for nearest neighbours
#
# A nearest-neighbour classifier does not need whole classes to be compact. It needs each point's
# few nearest neighbours to be of the right class. Which metric arranges that?
#
# Give each point $i$ a few *targets* $j$: its nearest classmates, chosen once, before learning. A
# *triplet* $t = (i, j, l)$ adds an *impostor* $l$, a point of another class, which should be
# farther from $i$ than $j$ is. Below, the classes differ along one diagonal, and the other diagonal
# is noise.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import sqrtm

import um2l_cvx as um

rng = np.random.default_rng(1)
y = np.arange(30) % 2
X = np.c_[y + 0.22 * rng.normal(size=30), 2 * rng.normal(size=30)] @ [[0.8, -0.6], [0.6, 0.8]]

triplets = um.make_triplets(X, y, n_neighbors=2, n_impostors=None)
targets = np.unique(triplets[:, :2], axis=0)
pull = X[targets[:, 0]] - X[targets[:, 1]]
near, far = (X[triplets[:, 0]] - X[triplets[:, side]] for side in (1, 2))

# %% [markdown]
# ## The primal
#
# The *margin* of a triplet is $a_t = d_M(i, l) - d_M(i, j)$, where $d_M$ is the squared distance of
# [lesson 2](02_mmc.md). LMNN (Weinberger and Saul, as presented in
# [Heim's slides](README.md#sources)) pulls the targets in, and charges for each margin below 1 with
# the hinge $[r]_+ = \max(r, 0)$:
#
# $$
# \min_{M \succeq 0} \ (1 - \mu) \sum_{(i, j)} d_M(i, j) + \mu \sum_t [1 - a_t]_+ .
# $$
#
# **Why it is convex.** The pull is linear in $M$: it is $\langle B, M \rangle$, with $B$ the
# scatter of the target pairs. So is a margin: $a_t = \langle C_t, M \rangle$, where
# $C_t = z_{il} z_{il}^\top - z_{ij} z_{ij}^\top$ and $z_{ij} = x_i - x_j$. A hinge is the larger of
# two linear functions. Giving each hinge a slack variable $\xi_t$, its epigraph form, makes a
# semidefinite program.

# %%
mu = 0.5
M = cp.Variable((2, 2), PSD=True)
xi = cp.Variable(len(triplets), nonneg=True)


def d_M(Z):
    return cp.sum(cp.multiply(Z @ M, Z), axis=1)


margins = d_M(far) - d_M(near)
cost = (1 - mu) * cp.sum(d_M(pull)) + mu * cp.sum(xi)
primal = cp.Problem(cp.Minimize(cost), [margins >= 1 - xi])
print(f"optimum {primal.solve(solver='CLARABEL'):.6f}")

# %% [markdown]
# ## The dual
#
# For any $\alpha_t \in [0, 1]$ we have $[r]_+ \ge \alpha_t r$. So the objective is at least
#
# $$
# \mu \sum_t \alpha_t + \Big\langle (1 - \mu) B - \mu \sum_t \alpha_t C_t ,\ M \Big\rangle .
# $$
#
# If the matrix on the left is PSD, the second term is never negative, and the first is a lower
# bound on the optimum. The best such bound is
#
# $$
# \max_{0 \le \alpha \le 1} \ \mu \sum_t \alpha_t
# \quad \text{subject to} \quad \mu \sum_t \alpha_t C_t \preceq (1 - \mu) B .
# $$
#
# **What the multipliers mean.** Think of $\alpha_t$ as the force with which triplet $t$ pushes. The
# constraint says that in no direction may the pushes exceed the pull. Slater's condition holds,
# with $M = I$ and large slacks, so the bound is tight. *Complementary slackness* then says that
# $\alpha_t = 0$ where $a_t \gt 1$, and $\alpha_t = 1$ where $a_t \lt 1$. Only a triplet that sits
# exactly on the margin takes a value in between.

# %%
alpha = cp.Variable(len(triplets), bounds=[0, 1])
push = far.T @ cp.multiply(alpha[:, None], far) - near.T @ cp.multiply(alpha[:, None], near)
B = pull.T @ pull
dual = cp.Problem(cp.Maximize(mu * cp.sum(alpha)), [mu * push << (1 - mu) * B])
print(f"dual optimum {dual.solve(solver='CLARABEL'):.6f}")
support = alpha.value > 1e-4
print(f"{support.sum()} of {len(triplets)} triplets push")

assert np.isclose(dual.value, primal.value)
assert np.allclose(alpha.value[margins.value > 1.001], 0, atol=1e-4)
assert np.allclose(alpha.value[margins.value < 0.999], 1, atol=1e-4)

# %% [markdown]
# These few are the *support* triplets. Dropping all others from the push would leave the optimum
# where it is, which is why a solver can work on a small set of triplets, provided that it checks
# the rest at the end.

# %% alt="Two classes before and after LMNN, and each multiplier against its margin."
_, (before, after, forces) = plt.subplots(1, 3, figsize=(8.4, 2.9), layout="constrained")
for ax, points in (before, X), (after, X @ sqrtm(M.value).real):
    ax.plot(*points[triplets[support][:, [0, 2]]].T, color="0.7", linewidth=0.6)
    ax.plot(*points[y == 0].T, "o", *points[y == 1].T, "s", markersize=4)
    ax.axis("equal")
before.set_title("The data; grey pairs are pushed")
after.set_title("After LMNN")
forces.plot(margins.value, alpha.value, "k.")
forces.set(xlim=(-1.5, 3.5), xlabel="margin", ylabel="alpha", title="Only short margins push")
plt.show()

# %% [markdown]
# ## Why the hinge matters
#
# The slides print the push as $\sum_t [1 - a_t]$, without the $+$. Read literally, that rewards a
# margin without limit. It is the lower bound above with every $\alpha_t = 1$: a linear function on
# a cone, so either $M = 0$ is optimal or nothing is. Here the slope has a negative eigenvalue, and
# the objective falls for ever along its eigenvector.

# %%
slope = (1 - mu) * B - mu * (far.T @ far - near.T @ near)
values, vectors = np.linalg.eigh(slope)
print(f"least eigenvalue of the slope {values[0]:.1f}")
for size in 1, 10, 100:
    ray = size * np.outer(vectors[:, 0], vectors[:, 0])
    print(f"at trace {size:3}, the objective is {mu * len(triplets) + np.vdot(slope, ray):.0f}")

assert values[0] < 0

# %% [markdown]
# ## Check against the library
#
# `from_labels` states the same problem without listing the triplets, whose number grows with the
# square of the number of points.

# %%
problem = um.LMNNProblem(X, triplets, mu=mu)
check = um.crosscheck(problem)
unlisted = um.solve(um.LMNNProblem.from_labels(X, y, n_neighbors=2, mu=mu))
print(check)

assert check.agree
assert np.allclose([check.fast.objective, check.oracle.objective, unlisted.objective], primal.value)
assert np.isclose(problem.dual_bound({"alpha": alpha.value}), primal.value)
assert um.verify(problem, M.value).status == "optimal"

# %% [markdown]
# **Sensitivity.** Multipliers are also prices. Raise the margin from 1, and the optimum grows at
# the rate $\mu \sum_t \alpha_t$. `explain` gives such derivatives, with the support triplets and
# the force that each row anchors. A row with a wrong label tends to anchor the most.

# %%
report = um.explain(problem)
print(f"a unit of margin costs {report.derivatives['margin']:.4f}")

found = 0
for row in range(10):
    flipped = um.LMNNProblem.from_labels(X, y ^ (np.arange(len(y)) == row), n_neighbors=2)
    found += um.explain(flipped).row_scores.argmax() == row
print(f"a row whose label is flipped anchors the most force in {found} of 10 trials")

assert np.isclose(report.derivatives["margin"], mu * alpha.value.sum(), rtol=1e-4)
assert found > 5

# %% [markdown]
# ## On real data
#
# We train on 75 standardised rows of each table, and classify the others by their three nearest
# neighbours. The last column adds the penalty $10 \lVert M - I \rVert_F^2$, which draws the metric
# towards Euclidean distance.

# %%
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier


def knn_errors(table, labels, seed):
    train, test, known, truth = train_test_split(table, labels, train_size=75, random_state=seed)
    train, test = train / train.std(axis=0), test / train.std(axis=0)
    plain = um.LMNNProblem.from_labels(train, known)
    maps = [np.eye(table.shape[1])]
    for model in plain, plain.replace(penalty="identity", lam=10):
        values, vectors = np.linalg.eigh(um.solve(model, tol=1e-3).x)
        maps.append(vectors * np.sqrt(values.clip(0)))
    return [1 - KNeighborsClassifier(3).fit(train @ L, known).score(test @ L, truth) for L in maps]


errors = {}
print("mean of 5 splits  Euclidean   LMNN  penalised")
for name, load in ("iris", load_iris), ("wine", load_wine), ("breast cancer", load_breast_cancer):
    errors[name] = np.mean([knn_errors(*load(return_X_y=True), seed) for seed in range(5)], axis=0)
    print("{:16} {:10.1%} {:6.1%} {:10.1%}".format(name, *errors[name]))

assert errors["wine"][1] < errors["wine"][0]
assert errors["breast cancer"][1] > errors["breast cancer"][[0, 2]].max()

# %% [markdown]
# LMNN about halves the error on wine, and gains nothing on iris. On the 30 features of the third
# table it fits 465 numbers to 75 rows, and does harm, of which the penalty undoes only a part.
# Differences below one point are within the noise of five splits.
#
# ## Exercises
#
# Put your result in `answer`, and run the cell to have it verified.


# %%
def grade(problem, answer):
    print("Not answered yet." if answer is None else um.verify(problem, answer, tol=1e-4))


# %% [markdown]
# **1.** Ask for a margin of 3 in place of 1. Give the new $M$ without calling a solver. What does
# that say about tuning the margin?

# %% tags=["exercise"]
answer = None

grade(problem.replace(margin=3), answer)

# %% [markdown]
# **2.** Square each hinge. Use $[r]_+^2 = \max_{\alpha \ge 0} (\alpha r - \alpha^2 / 4)$ to derive
# the dual, and solve only that. The dual of the dual is the primal: read $M$ from the `dual_value`
# of your matrix constraint.

# %% tags=["exercise"]
answer = None

grade(problem.replace(loss="squared_hinge"), answer)

# %% [markdown]
# **3.** Solve the problem for $\mu = 0.1$ with a *working set*. Keep the whole pull, but start with
# the hinges of the first 20 triplets. After each solve, add the 20 others whose margins fall
# furthest below 1. Stop when none is left, and explain by the KKT conditions why you may. How many
# triplets did you use?

# %% tags=["exercise"]
answer = None

grade(problem.replace(mu=0.1), answer)
