# %% [markdown]
# # 9. Your own method
#
# Here we invent an objective, state it in CVXPY, write a fast solver for it, and prove that solver
# right. We derive no dual.
#
# The data are noisy curves, measured at 8 positions. The two classes differ by a broad bump, so
# the metric should treat neighbouring positions alike. No penalty in the library knows which
# columns are neighbours.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import um2l_cvx as um

d, rng = 8, np.random.default_rng(0)
bump = np.exp(-(((np.arange(d) - 2.5) / 2) ** 2))


def curves(count):
    labels = np.arange(count) % 2
    return rng.normal(size=(count, d)) + 1.3 * np.outer(labels, bump), labels


X, y = curves(40)
triplets = um.make_triplets(X, y, n_neighbors=3, n_impostors=3)
anchor, near, far = X[triplets.T]

# %% [markdown]
# ## State it
#
# Let $D$ take the differences of neighbouring positions, and choose $R$ with
# $R^\top R = I + 3 D^\top D$. Then $\lVert R v \rVert$ is large for a rough $v$. With the
# shortfall $r_t = 1 + d_M(i, j) - d_M(i, l)$, our method is
#
# $$
# \min_{M \succeq 0} \ \frac1T \sum_t \ell(r_t) + \frac\lambda2 \lVert R M R^\top \rVert_F^2 ,
# $$
#
# where the smooth hinge $\ell$ is half of Huber's function of $\max(r, 0)$. The CVXPY program
# says just that, and `solve` takes it as it stands.

# %%
D = np.diff(np.eye(d), axis=0)
R = np.linalg.cholesky(np.eye(d) + 3 * D.T @ D).T

M, lam = cp.Variable((d, d), PSD=True), 0.1


def d_M(V):
    return cp.sum(cp.multiply(V @ M, V), axis=1)


shortfall = 1 + d_M(anchor - near) - d_M(anchor - far)
loss = cp.mean(cp.huber(cp.pos(shortfall))) / 2
roughness = cp.sum_squares(R @ M @ R.T) / 2
program = cp.Problem(cp.Minimize(loss + lam * roughness))

problem = um.from_cvxpy(program)  # compiled once, for all the calls below
solution = um.solve(problem)
print(f"{solution.certificate.lower:.9f} <= optimum <= {solution.certificate.upper:.9f}")

assert solution.status == "optimal"

# %% [markdown]
# CVXPY alone would give a number and a solver's word for it. These are bounds. CVXPY compiles the
# program to the form: minimise $c^\top v$, with $b - A v$ in a cone $K$. As in [lesson
# 7](07_duality.md), weak duality gives the bound: any $z$ in the dual cone with $A^\top z + c = 0$
# gives
#
# $$
# c^\top v = z^\top (b - A v) - b^\top z \ \ge \ -b^\top z
# $$
#
# for every feasible $v$. The library gets $v$ and $z$ from a solver, and then checks, with every
# rounding allowed for, that feasible points lie beside both.
#
# ## Solve it faster
#
# A conic solver's work grows with the sixth power of $d$, which is why people write their own. In
# the variable $N = R M R^\top$, with the differences multiplied by $R^{-1}$, our objective is
# smooth and $\lambda$-strongly convex. So take projected gradient steps, with Nesterov's constant
# momentum.


# %%
def psd_part(A):
    values, vectors = np.linalg.eigh(A)
    return vectors * np.maximum(values, 0) @ vectors.T


def my_solver(X, triplets, lam, steps=300):
    """Yields every tenth iterate."""
    anchor, near, far = X[triplets.T]
    R_inv = np.linalg.inv(R)
    u, v = (anchor - far) @ R_inv, (anchor - near) @ R_inv
    C = (u[:, :, None] * u[:, None] - v[:, :, None] * v[:, None]).reshape(len(u), -1)
    curvature = np.linalg.norm(C, 2) ** 2 / len(C) + lam
    root = np.sqrt(lam / curvature)
    momentum = (1 - root) / (1 + root)

    N = ahead = np.zeros((d, d))
    for step in range(1, steps + 1):
        slopes = np.clip(1 - C @ ahead.ravel(), 0, 1)
        gradient = lam * ahead - (slopes @ C).reshape(d, d) / len(C)
        N, last = psd_part(ahead - gradient / curvature), N
        ahead = N + momentum * (N - last)
        if step % 10 == 0:
            yield R_inv @ N @ R_inv.T


# %% [markdown]
# ## Check it
#
# `verify` takes only our matrix, and finds the best values of the slacks that CVXPY added. The
# commonest slip in such a solver is a factor of two: here, the gradient of
# $\lambda \lVert N \rVert_F^2$ for that of $\frac\lambda2 \lVert N \rVert_F^2$. That solver
# converges just as well, to the wrong matrix.

# %%
right, wrong = list(my_solver(X, triplets, lam)), list(my_solver(X, triplets, 2 * lam))
good, bad = um.verify(problem, right[-1]), um.verify(problem, wrong[-1])
print(good.status)
print(f"{bad.status}, by {bad.excess[0]:.1%}")

assert good.status == "optimal"
assert bad.status == "suboptimal"

# %% [markdown]
# `track` scores every iterate against one bound, so it also tells how many steps are enough.

# %% alt="The right solver's excess falls to the width of the bounds; the wrong one's levels off."
_, ax = plt.subplots(figsize=(4.5, 2.5), layout="constrained")
for name, iterates in {"right": right, "a factor of two": wrong}.items():
    run = um.track(problem, iterates[:8], solution=solution)
    ax.semilogy(10 * np.arange(1, len(run) + 1), run.excess, label=name)
ax.set(xlabel="steps", ylabel="excess over the optimum")
ax.legend()
plt.show()

# %% [markdown]
# A certificate says that we solved our problem, not that it was worth solving. For that, compare it
# with the plain Frobenius penalty on new curves, giving each the best of five weights.

# %% alt="The smooth metric and its leading direction vary gently; the Frobenius one is ragged."
X_new, y_new = curves(2000)
a, b, c = rng.integers(1000, size=(3, 5000))
same, other = X_new[2 * a] - X_new[2 * b], X_new[2 * a] - X_new[2 * c + 1]


def satisfied(metric):
    return np.mean(np.sum(same @ metric * same, axis=1) < np.sum(other @ metric * other, axis=1))


weights = np.geomspace(10, 1e-3, 5)
plain = um.UM2LProblem(X, triplets, loss="smooth_hinge", penalty="frobenius")
metrics = {
    "Frobenius": [each.x[0] for each in um.solve_path(plain, lam=weights, tol=1e-4)],
    "smooth": [list(my_solver(X, triplets, weight))[-1] for weight in weights],
}
_, axes = plt.subplots(1, 3, figsize=(7.5, 2.5), layout="constrained")
axes[2].plot(bump / np.linalg.norm(bump), color="0.7", linewidth=4, label="the bump")
for ax, name in zip(axes, metrics, strict=False):
    best = max(metrics[name], key=satisfied)
    leading = np.linalg.eigh(best)[1][:, -1]
    ax.imshow(best, cmap="RdBu_r", vmin=-best.max(), vmax=best.max())
    ax.set_title(f"{name}: {satisfied(best):.0%} of new triplets")
    axes[2].plot(leading * np.sign(leading @ bump), label=name)
axes[2].set_title("Leading direction")
axes[2].legend(fontsize=7)
plt.show()

assert max(map(satisfied, metrics["smooth"])) > max(map(satisfied, metrics["Frobenius"]))

# %% [markdown]
# ## On real data
#
# The ink in each of the 8 rows of a handwritten digit makes a curve too. We learn from 60 digits,
# and score random triplets among 900 others. Each penalty again gets the best of its five weights,
# which flatters both a little.

# %%
from sklearn.datasets import load_digits

images, digits = load_digits(return_X_y=True)
ink = images.reshape(-1, 8, 8).sum(axis=2)
ink /= ink[:60].std()
a, b, c = rng.integers(897, len(ink), size=(3, 50_000))
keep = (digits[a] == digits[b]) & (digits[a] != digits[c]) & (a != b)
same, other = (ink[a] - ink[b])[keep], (ink[a] - ink[c])[keep]

known = ink[:60], um.make_triplets(ink[:60], digits[:60], n_neighbors=3, n_impostors=3)
path = um.solve_path(plain.replace(X=known[0], triplets=known[1]), lam=weights, tol=1e-4)
euclidean, frobenius = satisfied(np.eye(d)), max(satisfied(each.x[0]) for each in path)
smooth = max(satisfied(list(my_solver(*known, weight))[-1]) for weight in weights)
print(f"Euclidean {euclidean:.1%}, Frobenius {frobenius:.1%}, smooth {smooth:.1%}")

assert smooth < frobenius

# %% [markdown]
# Here our method gains nothing, and the plain penalty does better. Smoothing discounts the
# differences between neighbouring rows, which in so coarse an image need not be noise. A penalty is
# an assumption about the data, which no certificate can check.
#
# ## Exercises
#
# Put your result in `answer`, and run the cell to have it verified.


# %%
def grade(problem, answer):
    print("Not answered yet." if answer is None else um.verify(problem, answer, tol=1e-4))


# %% [markdown]
# **1.** Make the metric blind to a curve's level, so that adding a constant changes no distance.
# That is the constraint $\mathbf 1^\top M \mathbf 1 = 0$. Show that Slater's condition then fails.
# Change variables so that it holds again, and solve in CVXPY with no equality.

# %%
blind = cp.Problem(program.objective, [cp.sum(M) == 0])

# %% tags=["exercise"]
answer = None

grade(blind, answer)

# %% [markdown]
# **2.** Change `my_solver` to the squared hinge $[r]_+^2$. What becomes of the slopes, and of the
# curvature?

# %%
squared = cp.Problem(cp.Minimize(cp.mean(cp.pos(shortfall) ** 2) + lam * roughness))

# %% tags=["exercise"]
answer = None

grade(squared, answer)

# %% [markdown]
# **3.** The library's fast solver can take our penalty
# $g(M) = \frac12 \lVert R M R^\top \rVert_F^2$ too, if it is told the *conjugate*
# $g^*(Z) = \max_M \langle Z, M \rangle - g(M)$. Derive that. Write a subclass of `um.Penalty` with
# the methods `value`, `conjugate`, `gradient` and, for CVXPY, `expression`. Test it with
# `um2l_cvx.testing.check_penalty`, and solve `plain` with it at $\lambda = 1$. Why is a conjugate
# that is too low worse than one that is too high?

# %%
heavier = cp.Problem(cp.Minimize(loss + roughness))

# %% tags=["exercise"]
answer = None

grade(heavier, answer)
