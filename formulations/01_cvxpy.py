# %% [markdown]
# # 1. Convex modelling in CVXPY
#
# Some features of a table matter more than others. How much weight should each have in a distance?
#
# With weights $w \ge 0$, two rows that differ by $z$ are at the squared distance
# $\sum_k w_k z_k^2$. We learn $w$ from *triplets*: a row, a *near* row of its own class, and a
# *far* row of another. Row $t$ of the matrix $A$ holds the far difference squared, less the near
# one squared. So $(Aw)_t$ is the *margin* by which triplet $t$ is in the right order.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import um2l_cvx as um


def margin_rows(X, triplets):
    anchor, near, far = X[triplets.T]
    return (anchor - far) ** 2 - (anchor - near) ** 2


rng = np.random.default_rng(0)
y = np.arange(30) % 2
X = rng.normal(size=(30, 2)) + np.outer(y, [2.5, 1])
triplets = um.make_triplets(X, y, n_neighbors=2, n_impostors=3)
A, T, lam = margin_rows(X, triplets), len(triplets), 0.05

# %% [markdown]
# ## A first program
#
# We ask for margins of 1, pay a *slack* $\xi_t$ for each shortfall, and pay $\lambda$ for a unit of
# weight:
#
# $$
# \min_{w \ge 0,\ \xi \ge 0} \ \frac{1}{T} \sum_t \xi_t + \lambda \sum_k w_k
# \quad \text{subject to} \quad Aw \ge 1 - \xi .
# $$
#
# In CVXPY, arithmetic on a `Variable` builds an expression, and a comparison builds a constraint.
# Nothing has a value until `solve` rewrites the problem for a solver and runs it.

# %%
w, xi = cp.Variable(2, nonneg=True, name="w"), cp.Variable(T, nonneg=True)
margin = A @ w >= 1 - xi
program = cp.Problem(cp.Minimize(cp.mean(xi) + lam * cp.sum(w)), [margin])
program.solve(solver="CLARABEL")
weights = w.value
print(f"{program.status}: {program.value:.6f} at w = {weights.round(3)}")

# %% [markdown]
# This is a *convex program*: it minimises a convex function over a convex set. So every local
# minimum is global, and a solver needs no starting point, step size or luck. Since everything in it
# is linear, it is also a *linear program* (LP).

# %% alt="Nested convex level sets of the objective, with the optimum inside the smallest."
grid = np.stack(np.meshgrid(np.linspace(0, 3, 90), np.linspace(0, 2, 60)), axis=-1)
height = np.maximum(1 - grid @ A.T, 0).mean(axis=-1) + lam * grid.sum(axis=-1)
_, ax = plt.subplots(figsize=(4.5, 3), layout="constrained")
ax.contour(grid[..., 0], grid[..., 1], height, program.value * (1 + np.geomspace(0.01, 1, 7)))
ax.plot(*weights, "k*", markersize=10)
ax.set(xlabel="first weight", ylabel="second weight", title="Level sets, at the best slacks")
plt.show()

# %% [markdown]
# ## Disciplined convex programming
#
# Convexity is hard to test in general. So CVXPY accepts only what it can prove by the rules of
# *disciplined convex programming* (DCP). It knows the sign, curvature and monotonicity of each of
# its functions, the *atoms*, and combines them by one rule. An expression $f(g_1, g_2, \dots)$ is
# convex if the atom $f$ is convex and each argument $g_i$ is
#
# - affine, or
# - convex, and $f$ increases in it, or
# - concave, and $f$ decreases in it.
#
# For concave expressions, swap the two words. You may minimise a convex expression or maximise a
# concave one, subject to `convex <= concave` and `affine == affine`.
#
# The best slack is the *hinge* $[1 - (Aw)_t]_+$, where $[r]_+ = \max(r, 0)$. That is a convex atom
# of an affine expression, so we can leave the slacks to CVXPY. It puts them back itself, which is
# called the *epigraph form*.

# %%
hinges = cp.pos(1 - A @ w)
short = cp.Problem(cp.Minimize(cp.mean(hinges) + lam * cp.sum(w)))
print((A @ w).curvature, hinges.curvature, cp.sqrt(w).curvature, short.is_dcp())

assert np.isclose(short.solve(solver="CLARABEL"), program.value)

# %% [markdown]
# ## Errors that you will meet
#
# **`DCPError`, and the model is not convex.** It is natural to learn a scale $s_k$ for each
# feature. But a margin is then a difference of squares of $s$, which has no one curvature. The cure
# is a change of variables, $w = s^2$. Most of this course rests on that one move.

# %%
s = cp.Variable(2)
try:
    cp.Problem(cp.Minimize(cp.mean(cp.pos(1 - A @ s**2)))).solve()
except cp.DCPError as error:
    print(*str(error).splitlines()[:2], sep="\n")

# %% [markdown]
# **`DCPError`, although the model is convex.** The rules are sufficient, not necessary. Each
# expression on the left below is convex, but puts a concave atom around a convex one. Look for an
# atom that does the whole job.

# %%
for refused, accepted in [
    (cp.sqrt(cp.sum_squares(s)), cp.norm(s)),
    (cp.log(cp.sum(cp.exp(s))), cp.log_sum_exp(s)),
]:
    print(refused.is_dcp(), accepted.is_dcp())
    assert accepted.is_convex() > refused.is_convex()

# %% [markdown]
# **Habits from NumPy.** The first three of these raise an error. The last three give you another
# problem, with a warning at most.
#
# | You write | What goes wrong | Write |
# |---|---|---|
# | `np.maximum(r, 0)`, `max(r, 0)` | They need numbers, and `r` has none yet. | `cp.pos(r)` |
# | `w > 0` | An open set need not hold a minimum. | `w >= 0` |
# | `0 <= w <= 1` | Python joins the two with `and`. | `[0 <= w, w <= 1]` |
# | `a * w`, for a vector `a` | It is a matrix product. | `cp.multiply(a, w)` |
# | `M >= 0`, for a semidefinite `M` | It bounds each entry. | `cp.Variable((d, d), PSD=True)` |
# | A column less a vector | They broadcast to a matrix. | Print `.shape` as you go. |

# %%
column = np.ones((T, 1))
print((1 - A @ w).shape, (column - A @ w).shape)

# %% [markdown]
# **No solution, and no exception.** Without slacks, no weights meet every margin: the problem is
# *infeasible*. With slacks that may be negative, the objective falls for ever: it is *unbounded*.
# Either way `solve` returns, and `w.value` is `None`. Always read `status`.

# %%
free = cp.Variable(T)
hard = cp.Problem(cp.Minimize(cp.sum(w)), [A @ w >= 1])
loose = cp.Problem(cp.Minimize(cp.mean(free) + lam * cp.sum(w)), [A @ w >= 1 - free])
for faulty in hard, loose:
    faulty.solve(solver="CLARABEL")
    print(faulty.status, faulty.value, w.value)

assert (hard.status, loose.status) == ("infeasible", "unbounded")

# %% [markdown]
# A variable holds the result of the last solve that used it, which is why we kept `weights`.
#
# **`optimal`, for the wrong problem.** Write `cp.sum` for `cp.mean`, and the solver is just as
# content. To catch that you need a second statement of the model. The library has ours, as
# [SCML](gallery/scml.md) with the axes for its directions, and `um.verify` judges any answer to it.

# %%
problem = um.SCMLProblem(X, triplets, np.eye(2), lam)
slip = cp.Problem(cp.Minimize(cp.sum(hinges) + lam * cp.sum(w)))
slip.solve(solver="CLARABEL")
ours, slipped = um.verify(problem, weights), um.verify(problem, w.value)
print(f"the solver says {slip.status}, and verify says", slipped)

assert (ours.status, slipped.status) == ("optimal", "suboptimal")

# %% [markdown]
# The second statement can also be a CVXPY program of your own. Name the variables that you have,
# and `verify` optimises over the rest, here the slacks. How it can know the optimum without
# trusting a solver is the subject of the [next lesson](02_mmc.md#how-to-find-a-dual).

# %%
assert um.verify(program, {"w": weights}).status == "optimal"

# %% [markdown]
# ## On real data
#
# The wine data have 13 chemical measurements of 178 wines, from three cultivars. We learn weights
# on half of them, ten times over, and give each of the others the majority class of its three
# nearest neighbours. The baseline to beat is not the raw table, whose units differ, but the
# standardised one.

# %%
from sklearn.datasets import load_wine
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier

wines, cultivars = load_wine(return_X_y=True)
errors = []
for seed in range(10):
    train, test, known, truth = train_test_split(wines, cultivars, test_size=0.5, random_state=seed)
    unit = 1 / train.std(axis=0)
    rows = margin_rows(train * unit, um.make_triplets(train * unit, known, n_impostors=3))
    v = cp.Variable(13, nonneg=True)
    cp.Problem(cp.Minimize(cp.mean(cp.pos(1 - rows @ v)) + lam * cp.sum(v))).solve("CLARABEL")
    scales = 1, unit, unit * np.sqrt(v.value)
    fits = [KNeighborsClassifier(3).fit(train * s, known).score(test * s, truth) for s in scales]
    errors.append(1 - np.array(fits))
raw, standardised, learned = np.mean(errors, axis=0)
print(f"mean error: raw {raw:.1%}, standardised {standardised:.1%}, learned {learned:.1%}")

assert raw > 3 * standardised
assert standardised > learned + 0.01

# %% [markdown]
# Nearly all of the gain comes from standardising. The learned weights put about two more wines in a
# hundred right.
#
# ## Exercises
#
# Put your result in `answer`, and run the cell. It is right if the verdict is `optimal`. All three
# problems are cases of the library's `UM2LProblem`, which takes a matrix: pass `np.diag(w.value)`
# for weights.


# %%
def grade(problem, answer):
    print("Not answered yet." if answer is None else um.verify(problem, answer, tol=1e-4))


general = um.UM2LProblem(X, triplets, loss="hinge", penalty="trace", lam=lam, diagonal=True)

# %% [markdown]
# **1.** Replace the hinge by the logistic loss $\log(1 + e^r)$, where $r = 1 - (Aw)_t$. Which step
# of the DCP rule fails for `cp.log(1 + cp.exp(r))`? Show that the loss is convex anyway, find its
# atom, and solve.

# %% tags=["exercise"]
answer = None

grade(general.replace(loss="logistic"), answer)

# %% [markdown]
# **2.** Go back to the hinge. Drop the penalty, and require the weights to sum to 1. Why would
# CVXPY refuse `cp.norm(w) == 1` in its place?

# %% tags=["exercise"]
answer = None

grade(general.replace(penalty="unit_trace"), answer)

# %% [markdown]
# **3.** Replace the weights of the first program by a positive semidefinite matrix $M$, so that a
# squared distance is $z^\top M z$ and the penalty is $\lambda \mathrm{tr}(M)$. This is a
# *semidefinite program* (SDP). Write all $T$ margins as one expression, without a loop. Can the
# optimum be higher than before?

# %% tags=["exercise"]
answer = None

grade(general.replace(diagonal=False), answer)
