# %% [markdown]
# # 9. Your own method
#
# Here we invent an objective, state it in CVXPY, write a fast solver for it, and prove that solver
# right. We derive no dual.
#
# The data are noisy curves, measured at 16 positions. The two classes differ by a broad bump, so
# the metric should treat neighbouring positions alike. No penalty in the library knows which
# columns are neighbours.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import um2l_cvx as um

d, rng = 16, np.random.default_rng(0)
bump = np.exp(-(((np.arange(d) - 5) / 3) ** 2))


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
# $R^\top R = I + \gamma D^\top D$. Then $\lVert R v \rVert$ is large for a rough $v$. With the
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
R = np.linalg.cholesky(np.eye(d) + 10 * D.T @ D).T

M, lam = cp.Variable((d, d), PSD=True), cp.Parameter(nonneg=True, value=0.1)


def d_M(V):
    return cp.sum(cp.multiply(V @ M, V), axis=1)


shortfall = 1 + d_M(anchor - near) - d_M(anchor - far)
loss = cp.mean(cp.huber(cp.pos(shortfall))) / 2
program = cp.Problem(cp.Minimize(loss + lam / 2 * cp.sum_squares(R @ M @ R.T)))

problem = um.from_cvxpy(program)  # compiled once, at the present value of lam
solution = um.solve(problem)
print(f"{solution.certificate.lower:.9f} <= optimum <= {solution.certificate.upper:.9f}")

assert solution.status == "optimal"

# %% [markdown]
# CVXPY alone would give a number and a solver's word for it. These are bounds. CVXPY compiles the
# program to the form: minimise $c^\top v$, with $b - A v$ in a cone $K$. As in
# [lesson 7](7_duality.md), any $z$ in the dual cone with $A^\top z + c = 0$ gives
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


def my_solver(lam, steps=300):
    """Yields every tenth iterate."""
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
right, wrong = list(my_solver(0.1)), list(my_solver(2 * 0.1))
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
    run = um.track(problem, iterates[:12], solution=solution)
    ax.semilogy(10 * np.arange(1, len(run) + 1), run.excess, label=name)
ax.set(xlabel="steps", ylabel="excess over the optimum")
ax.legend()
plt.show()

# %% [markdown]
# A certificate says that we solved our problem, not that it was worth solving. For that, compare it
# with the plain Frobenius penalty on new curves, giving each the best of five weights.

# %% alt="The smooth metric's leading direction follows the bump; the Frobenius one is ragged."
X_new, y_new = curves(2000)
a, b, c = rng.integers(1000, size=(3, 5000))
same, other = X_new[2 * a] - X_new[2 * b], X_new[2 * a] - X_new[2 * c + 1]


def satisfied(metric):
    return np.mean(np.sum(same @ metric * same, axis=1) < np.sum(other @ metric * other, axis=1))


weights = np.geomspace(10, 1e-3, 5)
plain = um.UM2LProblem(X, triplets, loss="smooth_hinge", penalty="frobenius")
metrics = {
    "Frobenius": [each.x[0] for each in um.solve_path(plain, lam=weights, tol=1e-4)],
    "smooth": [list(my_solver(weight))[-1] for weight in weights],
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
# ## Exercises
#
# 1. For which $\lambda$ is the wrong solver's answer optimal? Let `verify` confirm it.
# 2. Make the metric blind to a curve's level, so that adding a constant changes no distance. Why is
#    that constraint hard for a certificate?

# %% [markdown]
# ## Answers
#
# **1.** For twice the weight. Given the program itself, `verify` compiles it at the parameter's new
# value.

# %%
lam.value = 0.2
print(um.verify(program, wrong[-1]).status)

assert um.verify(problem, wrong[-1]).status == "suboptimal"  # this one keeps the old value

# %% [markdown]
# **2.** Ask for $\mathbf 1^\top M \mathbf 1 = 0$. Every feasible $M$ is then singular, so none lies
# inside the cone, and rounding could never be allowed for. But for a PSD matrix the constraint
# means $M \mathbf 1 = 0$. The library finds that face of the cone, and works on it exactly.

# %%
blind = um.solve(cp.Problem(program.objective, [cp.sum(M) == 0]))
print(f"{blind.status} at {blind.objective:.5f}")

assert blind.status == "optimal"
assert np.allclose(blind.x @ np.ones(d), 0)
