# %% [markdown]
# # 2. MMC: a metric from pairs
#
# You are told that some pairs of points are similar and that others are not. Which way of measuring
# distance agrees with that?
#
# [Lesson 1](01_cvxpy.md) gave each feature a weight. From now on, a metric is a positive
# semidefinite (PSD) matrix $M$, written $M \succeq 0$. It gives two points that differ by $z$ the
# *squared* distance
#
# $$
# d_M(z) = z^\top M z = \langle M, zz^\top \rangle ,
# $$
#
# where $\langle A, B \rangle = \mathrm{tr}(A^\top B)$. Two facts carry the whole subject. If
# $M = L^\top L$, then $d_M$ is the squared Euclidean distance after the map $x \mapsto Lx$. And
# although $d_M$ is quadratic in the data, it is *linear* in $M$.
#
# Here are three slanted groups. Pairs within a group are similar, and all others dissimilar.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from scipy.linalg import eigh, sqrtm

import um2l_cvx as um

rng = np.random.default_rng(1)
y = np.arange(24) % 3
centres = np.array([[0, 0], [5, 0], [2.5, 4.3]])
X = (centres[y] + 0.5 * rng.normal(size=(24, 2))) @ np.array([[1.0, 0.5], [0.6, 0.6]])

pairs = np.transpose(np.triu_indices(len(X), 1))
same = y[pairs[:, 0]] == y[pairs[:, 1]]
differences = X[pairs[:, 0]] - X[pairs[:, 1]]
near, far = differences[same], differences[~same]

# %% [markdown]
# ## The primal
#
# MMC (Xing et al., 2003, as presented in [Heim's slides](README.md#sources), but with a root)
# spreads the dissimilar pairs $\mathcal{D}$ as far as it can, under a budget on the similar pairs
# $\mathcal{S}$:
#
# $$
# \max_{M \succeq 0} \sum_{z \in \mathcal{D}} \sqrt{d_M(z)}
# \quad \text{subject to} \quad \sum_{z \in \mathcal{S}} d_M(z) \le 1 .
# $$
#
# **Why it is convex.** The root of a linear function is concave, and we maximise a sum of such
# roots. The budget is the linear constraint $\langle S, M \rangle \le 1$, where the *scatter* of
# the similar pairs is $S = \sum_{z \in \mathcal{S}} zz^\top$. The PSD matrices form a convex cone.
# In DCP terms, `cp.sqrt` is a concave atom of an affine expression.

# %%
M = cp.Variable((2, 2), PSD=True)


def d_M(Z):
    return cp.sum(cp.multiply(Z @ M, Z), axis=1)


budget = cp.sum(d_M(near)) <= 1
primal = cp.Problem(cp.Maximize(cp.sum(cp.sqrt(d_M(far)))), [budget])
primal.solve(solver="CLARABEL")
print(f"optimum {primal.value:.5f}, eigenvalues of M {np.linalg.eigvalsh(M.value).round(4)}")

# %% [markdown]
# ## How to find a dual
#
# Any feasible $M$ shows that the optimum is *at least* its objective. To know that we are done, we
# need a reason why it is *at most* something. The dual is the search for the best such reason, and
# every dual in these lessons comes from the same three moves.
#
# 1. **Replace what is hard by something linear that errs on the hopeful side.** A curved or kinked
#    term gives way to one of its tangents. A constraint is added to the objective at a price, with
#    the sign that favours feasible points. The slopes and prices are the *multipliers*, and the new
#    objective is the *Lagrangian*.
# 2. **Optimise the Lagrangian over $M$, exactly.** The result, the *dual function*, bounds the
#    optimum whichever multipliers were chosen. That is *weak duality*. One fact usually does the
#    work: over PSD matrices, $\langle A, M \rangle$ has the minimum 0 if $A \succeq 0$, and no
#    minimum otherwise. The conditions that keep the bound finite become the dual's constraints.
# 3. **Choose the multipliers that give the tightest bound.** That is the *dual problem*.
#
# *Strong duality* says that the tightest bound is the optimum itself. For a convex problem with a
# finite optimum it follows from *Slater's condition*: some feasible point lies inside the
# objective's domain, and strictly meets every constraint that is not affine. Here a small multiple
# of $I$ is such a point, since it is positive definite and within the budget.
#
# MMC is a maximum, so its dual bounds it from above. The later models are minima, bounded from
# below.
#
# ## The dual
#
# A root lies below each of its tangents: $\sqrt{d} \le (hd + 1/h)/2$ for every $h \gt 0$. Choose
# one $h_z$ for each dissimilar pair and add up. With $H = \sum_{z \in \mathcal{D}} h_z zz^\top$,
# the objective is at most $(\langle H, M \rangle + \sum_z 1/h_z)/2$. If also $H \preceq \nu S$,
# then $\langle H, M \rangle \le \nu$ for every feasible $M$, because two PSD matrices never have a
# negative inner product. No $M$ is left in the bound, and the least such bound is
#
# $$
# \min_{h \gt 0,\ \nu \ge 0} \ \frac{1}{2} \Big( \nu + \sum_{z \in \mathcal{D}} \frac{1}{h_z} \Big)
# \quad \text{subject to} \quad \sum_{z \in \mathcal{D}} h_z zz^\top \preceq \nu S .
# $$
#
# **What the multipliers mean.** The tangent touches at $h_z = 1/\sqrt{d_M(z)}$, so the pairs that
# are still close weigh most. And $\nu/2$ is the price of the budget: the rate at which the optimum
# grows with it. A budget of $b$ multiplies the optimum by $\sqrt{b}$, so that price is half the
# optimum.

# %%
S = near.T @ near
h, nu = cp.Variable(len(far)), cp.Variable(nonneg=True)
H = far.T @ cp.multiply(h[:, None], far)
dual = cp.Problem(cp.Minimize((nu + cp.sum(cp.inv_pos(h))) / 2), [H << nu * S])
dual.solve(solver="CLARABEL")
print(f"dual optimum {dual.value:.5f}, price of the budget {budget.dual_value:.3f}")

assert np.isclose(dual.value, primal.value)
assert np.allclose(h.value, 1 / np.sqrt(d_M(far).value), rtol=1e-2)
assert np.allclose([nu.value / 2, budget.dual_value], primal.value / 2, rtol=1e-3)

# %% [markdown]
# ## The KKT conditions
#
# The two optima meet only if every inequality on the way to the bound is an equality. Spelled out,
# that gives the *Karush-Kuhn-Tucker (KKT) conditions*:
#
# | Condition | In MMC |
# |---|---|
# | Primal feasibility | $M \succeq 0$ and $\langle S, M \rangle \le 1$ |
# | Dual feasibility | $\nu \ge 0$ and $\nu S - H \succeq 0$ |
# | Stationarity: each tangent touches | $h_z = 1/\sqrt{d_M(z)}$ |
# | Complementary slackness | $\nu (1 - \langle S, M \rangle) = 0$ and $(\nu S - H) M = 0$ |
#
# *Complementary slackness* says that only a constraint that binds has a price. In a convex problem,
# any point and multipliers that meet all four are optimal. Under Slater's condition, every optimal
# point has such multipliers. Here $M$ has full rank, so the last equation forces $H = \nu S$.

# %%
assert np.isclose(np.vdot(S, M.value), 1)
assert np.allclose(H.value, nu.value * S, rtol=1e-4)

# %% [markdown]
# **When there is no optimum.** Take one similar difference, $(1, 0)$, and one dissimilar
# difference, $(0, 1)$. Then $M = \mathrm{diag}(0, t)$ spends nothing and scores $\sqrt{t}$. By weak
# duality, an unbounded primal has an infeasible dual: no $h \gt 0$ gives
# $\mathrm{diag}(0, h) \preceq \mathrm{diag}(\nu, 0)$. `MMCProblem` refuses such pairs with an
# `UnboundedError`.

# %% [markdown]
# ## Why the root matters
#
# The slides present MMC without the root. The objective is then linear, $\langle D, M \rangle$ with
# the scatter $D$ of the dissimilar pairs, and its dual asks for the least $\nu$ with
# $D \preceq \nu S$. That is the largest eigenvalue in $Dv = \nu Sv$. The whole budget goes to the
# one best direction, $M = vv^\top$, and the data collapse onto a line. The root has diminishing
# returns, so it pays to part the pairs which that line leaves close. It does not guarantee full
# rank, but here both dimensions survive.

# %%
values, vectors = eigh(far.T @ far, S)  # scaled so that v'Sv = 1
rank_one = np.outer(vectors[:, -1], vectors[:, -1])
rootless = um.solve(um.MMCProblem(X, pairs[same], pairs[~same], form="squared"))
print(f"largest eigenvalue {values[-1]:.4f}, optimum without the root {rootless.objective:.4f}")

assert np.isclose(rootless.objective, values[-1])
assert np.allclose(rootless.x, rank_one, atol=1e-6)
assert np.linalg.matrix_rank(M.value, tol=1e-3) == 2

# %% alt="Three slanted groups part under MMC, and fall on a line without the root."
views = {
    "The data": X,
    "MMC": X @ sqrtm(M.value).real,
    "Without the root": np.c_[X @ vectors[:, -1], np.zeros(len(X))],
}
_, axes = plt.subplots(1, 3, figsize=(8, 2.7), layout="constrained")
for ax, (title, points) in zip(axes, views.items(), strict=True):
    for group, marker in enumerate("os^"):
        ax.plot(*points[y == group].T, marker, markersize=4, alpha=0.8)
    ax.set_title(title)
    ax.axis("equal")
plt.show()

# %% [markdown]
# ## Check against the library
#
# `crosscheck` runs the library's two solvers: the *oracle*, which is CVXPY, and the *fast* one,
# which is NumPy. `verify` judges our own $M$, and `dual_bound` our own multipliers.

# %%
problem = um.MMCProblem(X, pairs[same], pairs[~same])
check = um.crosscheck(problem)
print(check)

assert check.agree
assert np.allclose([check.fast.objective, check.oracle.objective], primal.value)
assert np.isclose(problem.dual_bound({"weights": h.value}), primal.value, rtol=1e-4)
assert um.verify(problem, M.value).status == "optimal"

# %% [markdown]
# ## On real data
#
# MMC was made for clustering. For three real tables we learn a metric from 200 pairs among 75
# standardised rows, and run k-means on the other rows. The *adjusted Rand index* compares the
# clusters with the true classes: 1 is a perfect match, and 0 is chance.

# %%
from sklearn.cluster import KMeans
from sklearn.datasets import load_breast_cancer, load_iris, load_wine
from sklearn.metrics import adjusted_rand_score
from sklearn.model_selection import train_test_split


def rand_indices(table, labels, seed):
    train, test, known, truth = train_test_split(table, labels, train_size=75, random_state=seed)
    train, test = train / train.std(axis=0), test / train.std(axis=0)
    drawn = rng.permutation(np.transpose(np.triu_indices(75, 1)))[:200]
    alike = known[drawn[:, 0]] == known[drawn[:, 1]]
    values, vectors = np.linalg.eigh(um.solve(um.MMCProblem(train, drawn[alike], drawn[~alike])).x)
    kmeans = KMeans(len(set(labels)), n_init=3, random_state=seed)
    views = test, test @ vectors * np.sqrt(values.clip(0))
    return [adjusted_rand_score(truth, kmeans.fit_predict(view)) for view in views]


gains = {}
print("mean of 5 splits  features  Euclidean   MMC")
for name, load in ("iris", load_iris), ("wine", load_wine), ("breast cancer", load_breast_cancer):
    table, labels = load(return_X_y=True)
    plain, learned = np.mean([rand_indices(table, labels, seed) for seed in range(5)], axis=0)
    gains[name] = learned - plain
    print(f"{name:16} {table.shape[1]:9} {plain:10.2f} {learned:5.2f}")

assert gains["iris"] > 0.15 > 0 > max(gains["wine"], gains["breast cancer"])

# %% [markdown]
# MMC gains much on iris, and loses on the two wider tables. Nothing in its objective keeps it from
# staking everything on a few directions that suit the pairs at hand. An exact optimum need not be a
# useful metric. [ITML](06_itml.md) adds the missing restraint.
#
# ## Exercises
#
# Put your result in `answer`, and run the cell to have it verified.


# %%
def grade(problem, answer):
    print("Not answered yet." if answer is None else um.verify(problem, answer, tol=1e-4))


# %% [markdown]
# **1.** Restrict $M$ to be diagonal. What becomes of the constraint $H \preceq \nu S$? Solve your
# new dual, and not the primal. Then recover $M$ from $h$ alone, by stationarity.

# %% tags=["exercise"]
answer = None

grade(problem.replace(diagonal=True), answer)

# %% [markdown]
# **2.** Keep only the first dissimilar pair, whose difference is `far[0]`. Solve the KKT conditions
# by hand, and give $M$ without calling a solver. What is its rank?

# %% tags=["exercise"]
answer = None

grade(problem.replace(dissimilar=pairs[~same][:1]), answer)

# %% [markdown]
# **3.** Someone records the same points in other coordinates, as `X @ A`. Turn the lesson's $M$
# into the optimum for their data, without calling a solver. Does standardising the features change
# what MMC learns?

# %%
A = np.array([[3.0, 1.0], [0.0, 0.5]])

# %% tags=["exercise"]
answer = None

grade(problem.replace(X=X @ A), answer)
