# %%
# Runs the lesson, whose variables the solutions use.
# ruff: noqa: F821
from pathlib import Path

exec((Path(__file__).parents[1] / "07_duality.py").read_text(encoding="utf-8"))

# %% [markdown]
# **Solution 1.** The *condition number* $c$ is the largest curvature over the least, which is
# $2 \lambda$. Plain descent needs steps in proportion to $c$. With the momentum
# $(\sqrt{c} - 1) / (\sqrt{c} + 1)$ they grow only like $\sqrt{c}$. Features that are large for
# $\lambda$ make $c$ huge.

# %%
C_stiff = margin_matrices(stiff)
curvature = np.linalg.norm(C_stiff.reshape(T, -1), 2) ** 2 / T + 2 * lam
root = np.sqrt(curvature / (2 * lam))
answer = ahead = np.zeros((2, 2))
while not stiff.certify(answer, {"alpha": slopes(C_stiff, answer)}).within(1e-5):
    for _ in range(100):
        gradient = 2 * lam * ahead - np.tensordot(slopes(C_stiff, ahead), C_stiff, 1) / T
        answer, last = positive_part(ahead - gradient / curvature), answer
        ahead = answer + (root - 1) / (root + 1) * (answer - last)
assert stiff.objective(descend(stiff, 2000)[-1]) > 1.01 * stiff.objective(answer)

grade(stiff, answer)

# %% [markdown]
# **Solution 2.** Dividing $\alpha$ divides $S$, so divide by the largest eigenvalue of
# $S / \lambda$, if it is above 1. The terms in $M$ then have the minimum 0, and only the sum over
# $\alpha$ is left.

# %%
curvature = np.linalg.norm(C.reshape(T, -1), 2) ** 2 / T
answer, lower, upper = np.zeros((2, 2)), 0, 1
while upper - lower > 1e-5 * upper:
    alpha = slopes(C, answer)
    S = np.tensordot(alpha, C, 1) / T
    upper = np.mean(alpha * (1 - np.tensordot(C, answer)) - alpha**2 / 2) + lam * np.trace(answer)
    shrunk = alpha / max(np.linalg.eigvalsh(S)[-1] / lam, 1)
    lower = np.mean(shrunk - shrunk**2 / 2)
    answer = positive_part(answer - (lam * np.eye(2) - S) / curvature)

grade(problem.replace(penalty="trace"), answer)

# %% [markdown]
# **Solution 3.** The shortfalls are not clipped at 0, so triplets beyond the margin are pulled back
# to it. And the penalty's gradient is $2 \lambda (M - I)$, not $2 \lambda M$. Either bug alone
# still converges, to the optimum of another problem.

# %%
answer = np.eye(2)
for _ in range(2000):
    shortfalls = np.maximum(1 - np.tensordot(C, answer), 0)
    gradient = 2 * lam * (answer - np.eye(2)) - 2 * np.tensordot(shortfalls, C, 1) / T
    answer = positive_part(answer - 0.05 * gradient)

grade(problem.replace(loss="squared_hinge", penalty="identity"), answer)
