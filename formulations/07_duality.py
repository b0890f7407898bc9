# %% [markdown]
# # 7. Duality, and how to verify your own solver
#
# You wrote a solver. Its objective falls and levels off, and its steps become tiny. Is it right?
#
# A solver with a wrong gradient does all of that too. This lesson builds a test that it cannot
# pass, for the margins of [LMNN](03_lmnn.md) under a smooth loss and a Frobenius penalty.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import um2l_cvx as um

rng = np.random.default_rng(0)
y = np.arange(40) % 2
X = rng.normal(size=(40, 2)) * [0.5, 1] + np.outer(y, [1.5, 0.5])
triplets = um.make_triplets(X, y, n_neighbors=3, n_impostors=5)
problem = um.UM2LProblem(X, triplets, n_metrics=1, penalty="frobenius", lam=0.02)


def margin_matrices(problem):
    """The matrices C_t, for which the margin of triplet t is <C_t, M>."""
    anchor, near, far = problem.X[problem.triplets.T]
    n, f = anchor - near, anchor - far
    return f[:, :, None] * f[:, None] - n[:, :, None] * n[:, None]


C, T, lam = margin_matrices(problem), len(triplets), problem.lam

# %% [markdown]
# ## The primal
#
# $$
# \min_{M \succeq 0} \ P(M) =
# \frac{1}{T} \sum_t \ell(\langle C_t, M \rangle) + \lambda \lVert M \rVert_F^2 .
# $$
#
# The loss $\ell(a)$ is the *smooth hinge*: with $r = [1 - a]_+$, it is $r^2/2$ up to $r = 1$ and
# $r - 1/2$ beyond.
#
# **Why it is convex.** The loss is a maximum of linear functions of the margin, which is linear in
# $M$:
#
# $$
# \ell(a) = \max_{0 \le \alpha \le 1} \ \alpha (1 - a) - \frac{\alpha^2}{2} .
# $$

# %%
M = cp.Variable((2, 2), PSD=True)
margins = C.reshape(T, 4) @ cp.vec(M, order="C")
loss = cp.sum(cp.huber(cp.pos(1 - margins))) / (2 * T)
optimum = cp.Problem(cp.Minimize(loss + lam * cp.sum_squares(M))).solve(solver="CLARABEL")
print(f"optimum {optimum:.7f}")

# %% [markdown]
# ## The dual
#
# Here are the three moves of [lesson 2](02_mmc.md#how-to-find-a-dual) once more.
#
# **Choose the multipliers.** Any $\alpha \in [0, 1]^T$ gives a function that lies below $P$
# everywhere, the *Lagrangian*. With $S = \frac{1}{T} \sum_t \alpha_t C_t$, it is
#
# $$
# L(M, \alpha) = \frac{1}{T} \sum_t \Big( \alpha_t - \frac{\alpha_t^2}{2} \Big)
# - \langle S, M \rangle + \lambda \lVert M \rVert_F^2 .
# $$
#
# **Minimise that exactly.** Let $S_+$ be $S$ with its negative eigenvalues set to zero. The best
# PSD matrix is $S_+ / (2 \lambda)$, and its value is
#
# $$
# D(\alpha) = \frac{1}{T} \sum_t \Big( \alpha_t - \frac{\alpha_t^2}{2} \Big)
# - \frac{\lVert S_+ \rVert_F^2}{4 \lambda} .
# $$
#
# **Compare.** For every feasible $M$ and $\alpha$, however they were found,
#
# $$
# D(\alpha) \le \text{optimum} \le P(M) .
# $$
#
# This is *weak duality*, and the pair is a *certificate*: $M$ is within the *gap*
# $P(M) - D(\alpha)$ of the optimum. Because the problem is convex and $M = I$ meets Slater's
# condition, some pair has no gap at all. That is *strong duality*. A certificate's validity never
# depends on it.
#
# **What the multipliers mean.** The best $\alpha_t$ is $-\ell'(a_t)$ at the optimal margin $a_t$.
# The loss falls as the margin grows, so $\alpha_t$ is never negative: it is how hard triplet $t$
# pushes. A solver that has only $M$ can guess $\alpha$ from these downhill slopes at $M$. The KKT
# conditions are just these two: $\alpha$ holds the slopes at $M$, and $M = S_+ / (2 \lambda)$. The
# gap says how far a pair is from meeting them, in the objective's own units.


# %%
def positive_part(A):
    values, vectors = np.linalg.eigh(A)
    return vectors * values.clip(0) @ vectors.T


def slopes(C, M):
    return np.clip(1 - np.tensordot(C, M), 0, 1)


def lagrangian(M, alpha):
    return np.mean(alpha * (1 - np.tensordot(C, M)) - alpha**2 / 2) + lam * np.sum(M**2)


def bounds(M):
    alpha = slopes(C, M)
    S = np.tensordot(alpha, C, 1) / T
    lower = np.mean(alpha - alpha**2 / 2) - np.sum(positive_part(S) ** 2) / (4 * lam)
    return lower, lagrangian(M, alpha)


print("at the identity: {:.7f} <= optimum <= {:.7f}".format(*bounds(np.eye(2))))
print("at CVXPY's M:    {:.7f} <= optimum <= {:.7f}".format(*bounds(M.value)))

assert np.allclose(bounds(M.value), optimum)

# %% [markdown]
# ## A solver, and the same solver with a bug
#
# Projected gradient descent takes a few lines. The gradient of the penalty is $2 \lambda M$; our
# second solver forgets the 2.


# %%
def descend(problem, steps=400, two=2):
    C = margin_matrices(problem)
    curvature = np.linalg.norm(C.reshape(len(C), -1), 2) ** 2 / len(C) + 2 * problem.lam
    path = [np.zeros(C.shape[1:])]
    for _ in range(steps):
        M = path[-1]
        gradient = two * problem.lam * M - np.tensordot(slopes(C, M), C, 1) / len(C)
        path.append(positive_part(M - gradient / curvature))
    return np.array(path)


paths = {"right": descend(problem, 1000), "buggy": descend(problem, 1000, two=1)}
gaps = {name: np.diff([bounds(M) for M in path]).ravel() for name, path in paths.items()}
for name, path in paths.items():
    print(f"{name}: last step {np.linalg.norm(path[-1] - path[-2]):.0e}, gap {gaps[name][-1]:.0e}")

assert abs(gaps["right"][-1]) < 1e-9 < 1e-3 < gaps["buggy"][-1]

# %% [markdown]
# Both have stopped moving, and only the gap tells them apart. On the left, along the multiples of
# the optimal $M$, each Lagrangian touches $P$ at the point that supplied its slopes. The one from
# the optimum has its own minimum there.

# %% alt="Lagrangians lie below the objective, and only the right solver's gap falls to zero."
scales = np.linspace(0, 2.5, 100)
_, (cut, race) = plt.subplots(1, 2, figsize=(7.6, 3), layout="constrained")
cut.plot(scales, [bounds(s * M.value)[1] for s in scales], "k", label="P")
for at, style in (0.5, "C2:"), (1, "C0--"):
    alpha = slopes(C, at * M.value)
    below = [lagrangian(s * M.value, alpha) for s in scales]
    cut.plot(scales, below, style, label=f"L, with the slopes at {at}")
    cut.plot(at, lagrangian(at * M.value, alpha), "ko", markersize=4)
cut.set(xlabel="multiple of the optimal M", title="Lower bounds")
cut.legend()
for (name, gap), style in zip(gaps.items(), ["-", "--"], strict=True):
    race.semilogy(gap.clip(1e-12), style, label=name)
race.set(xlabel="iteration", title="The gap")
race.legend()
plt.show()

# %% [markdown]
# ## Let the library do it
#
# `verify` needs only your matrix. It says `optimal` only with a lower bound in hand, and
# `suboptimal` only with a better matrix. If you have multipliers too, `certify` gives their bounds
# without solving anything.

# %%
right, buggy = paths["right"][-1], paths["buggy"][-1]
verdict, check = um.verify(problem, buggy), um.crosscheck(problem)
certificate = problem.certify(buggy, {"alpha": slopes(C, buggy)})
print(verdict)
print(check)

assert verdict.status == "suboptimal"
assert problem.objective(verdict.better) < problem.objective(buggy)
assert np.allclose([certificate.lower, certificate.upper], bounds(buggy))
assert um.verify(problem, right).status == "optimal"
assert check.agree
assert np.allclose([check.fast.objective, check.oracle.objective], optimum)

# %% [markdown]
# **Compare objectives, not matrices.** Near its minimum the objective is flat, so a small gap
# leaves far more room in $M$. `extent` bounds a linear function of every matrix that is within a
# tolerance of the optimum. Here it is the first entry, at a gap of a hundredth of a percent.

# %%
low, high = um.extent(problem, np.diag([1, 0])[None], tol=1e-4)
print(f"the first entry is {right[0, 0]:.3f}, and stays between {low:.3f} and {high:.3f}")

assert low < right[0, 0] < high
assert high - low > 100 * 1e-4 * right[0, 0]

# %% [markdown]
# **Feasibility comes first**, since $P(M)$ is an upper bound only for a PSD matrix. How negative an
# eigenvalue may be depends on the data's units, so `verify` measures it after whitening the data.

# %%
nearly = np.diag([1, -1e-9])
for units in [1, 1], [1e-3, 1e3]:
    scaled = um.UM2LProblem(X * units, triplets, penalty="frobenius", lam=lam)
    print(f"columns times {units}: {um.verify(scaled, nearly).status}")

assert um.verify(scaled, nearly).status == "infeasible"

# %% [markdown]
# **One problem is not a test.** `check_solver` runs a solver over a battery of awkward ones, of
# which we take four. Ours has the right gradient, but a fixed number of steps is not a stopping
# rule:

# %%
from um2l_cvx.testing import check_solver

options = {"penalty": "frobenius", "lam": lam}
cases = ["easy", "constant column", "separated classes", "mixed units"]
report = check_solver(lambda p: descend(p)[-1], "um2l", options=options, cases=cases, tol=1e-4)
print(report)

assert 0 < len(report.failures) < len(report.outcomes)

# %% [markdown]
# **Rounding remains.** Our bounds were computed in floating point. `prove` makes both points
# exactly feasible and scores them in rational arithmetic.

# %%
proof = um.prove(problem, um.solve(problem, tol=1e-9))
print(f"{proof.lower:.10f} <= optimum <= {proof.upper:.10f}")

assert proof.lower <= problem.objective(right) <= proof.upper + 1e-9

# %% [markdown]
# [Verify a solver](../docs/verifying.md) is the reference for these tools.

# %% [markdown]
# ## On real data
#
# How small a gap is worth having? We run our solver on half of the standardised wine data, and
# classify the other half by three nearest neighbours as it goes.

# %%
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier


def progress(table, labels, seed):
    """The error of Euclidean distance, and the relative gap and the error after some steps."""
    train, test, known, truth = train_test_split(table, labels, test_size=0.5, random_state=seed)
    train, test = train / train.std(axis=0), test / train.std(axis=0)
    model = problem.replace(X=train, triplets=um.make_triplets(train, known, n_impostors=3))

    def error(metric):
        values, vectors = np.linalg.eigh(metric)
        L = vectors * np.sqrt(values.clip(0))
        return 1 - KNeighborsClassifier(3).fit(train @ L, known).score(test @ L, truth)

    def gap(metric):
        return model.certify(metric, {"alpha": slopes(margin_matrices(model), metric)}).relative_gap

    path = descend(model, stops[-1])[stops]
    return error(np.eye(13)), [(gap(metric), error(metric)) for metric in path]


stops = [10, 100, 1000]
euclidean, runs = zip(*(progress(*load_wine(return_X_y=True), s) for s in range(5)), strict=True)
rows = np.mean(runs, axis=0)
print(f"mean of 5 splits\n Euclidean:            error {np.mean(euclidean):.1%}")
for steps, (gap, error) in zip(stops, rows, strict=True):
    print(f"{steps:4} steps: gap {gap:.0e}, error {error:.1%}")

assert rows[:, 1].max() < np.mean(euclidean)
assert np.ptp(rows[:, 1]) < 0.015

# %% [markdown]
# The metric beats Euclidean distance long before the gap is small, and solving further does not
# lower the error. So a good test error is no evidence that a solver is right. And a small gap says
# that you solved your problem, not that it was the one to solve.
#
# ## Exercises
#
# Put your result in `answer`, and run the cell to have it verified.


# %%
def grade(problem, answer):
    print("Not answered yet." if answer is None else um.verify(problem, answer, tol=1e-4))


# %% [markdown]
# **1.** In the units below, `descend` is still far from the optimum after 2,000 steps. Give it
# Nesterov's momentum, and stop when the gap is below $10^{-5} P(M)$. What decides the number of
# steps, with momentum and without?

# %%
stiff = problem.replace(X=X * [1, 6])

# %% tags=["exercise"]
answer = None

grade(stiff, answer)

# %% [markdown]
# **2.** With the penalty $\lambda \mathrm{tr}(M)$, the minimum of the Lagrangian is $-\infty$
# unless $S \preceq \lambda I$. Find the least number by which to divide $\alpha$ so that this
# holds. Write a solver that stops on your own bound.

# %% tags=["exercise"]
answer = None

grade(problem.replace(penalty="trace"), answer)

# %% [markdown]
# **3.** The solver below is meant for the squared hinge $[1 - a]_+^2$ and the penalty
# $\lambda \lVert M - I \rVert_F^2$. It converges, and it has two bugs. Give its result to `grade`,
# find them, and answer with the mended solver's.


# %%
def suspect():
    M = np.eye(2)
    for _ in range(2000):
        shortfalls = 1 - np.tensordot(C, M)
        gradient = 2 * lam * M - 2 * np.tensordot(shortfalls, C, 1) / T
        M = positive_part(M - 0.05 * gradient)
    return M


# %% tags=["exercise"]
answer = None

grade(problem.replace(loss="squared_hinge", penalty="identity"), answer)
