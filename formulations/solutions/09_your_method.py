# %%
# Runs the lesson, whose variables the solutions use.
# ruff: noqa: F821
from pathlib import Path

exec((Path(__file__).parents[1] / "09_your_method.py").read_text(encoding="utf-8"))

# %% [markdown]
# **Solution 1.** For a PSD matrix the constraint means $M \mathbf 1 = 0$, so no feasible $M$ is
# positive definite. Let the columns of $V$ span the vectors that sum to 0. The feasible matrices
# are then $VWV^\top$ for any PSD $W$, and $W = I$ is strictly feasible. This is *facial reduction*,
# which `verify` also does before it can give a bound.

# %%
V = np.linalg.svd(np.ones((1, d)))[2][1:].T
W = cp.Variable((d - 1, d - 1), PSD=True)
d_near, d_far = (
    cp.sum(cp.multiply(Z @ V @ W, Z @ V), axis=1) for Z in (anchor - near, anchor - far)
)
fit = cp.mean(cp.huber(cp.pos(1 + d_near - d_far))) / 2
cp.Problem(cp.Minimize(fit + lam / 2 * cp.sum_squares(R @ V @ W @ V.T @ R.T))).solve("CLARABEL")
answer = V @ psd_part(W.value) @ V.T

grade(blind, answer)

# %% [markdown]
# **Solution 2.** The slope is $2 [r]_+$, with no upper limit. The loss's second derivative is at
# most 2 where it was at most 1, so its part of the curvature doubles.

# %%
R_inv = np.linalg.inv(R)
u, v = (anchor - far) @ R_inv, (anchor - near) @ R_inv
C = (u[:, :, None] * u[:, None] - v[:, :, None] * v[:, None]).reshape(len(u), -1)
curvature = 2 * np.linalg.norm(C, 2) ** 2 / len(C) + lam
root = np.sqrt(lam / curvature)
N = ahead = np.zeros((d, d))
for _ in range(500):
    slopes = 2 * np.maximum(1 - C @ ahead.ravel(), 0)
    gradient = lam * ahead - (slopes @ C).reshape(d, d) / len(C)
    N, last = psd_part(ahead - gradient / curvature), N
    ahead = N + (1 - root) / (1 + root) * (N - last)
answer = R_inv @ N @ R_inv.T

grade(squared, answer)

# %% [markdown]
# **Solution 3.** In the variable $N = R M R^\top$ the maximum is that of
# $\langle R^{-\top} Z R^{-1}, N \rangle - \frac12 \lVert N \rVert_F^2$, so
# $g^*(Z) = \frac12 \lVert R^{-\top} Z R^{-1} \rVert_F^2$. The dual bound subtracts the conjugate.
# If that is too high, the gap stays open and nothing false is claimed. If it is too low, the bound
# can pass the optimum, and certify a wrong matrix.

# %%
from um2l_cvx.testing import check_penalty


class Smooth(um.Penalty):
    def value(self, M):
        return np.sum((R @ M @ R.T) ** 2) / 2

    def conjugate(self, Z):
        R_inv = np.linalg.inv(R)
        return np.sum((R_inv.T @ Z @ R_inv) ** 2) / 2

    def gradient(self, M):
        return R.T @ R @ M @ R.T @ R

    def expression(self, M):
        return cp.sum_squares(R @ M @ R.T) / 2


assert check_penalty(Smooth(), d)
answer = um.solve(plain.replace(penalty=Smooth(), lam=1)).x[0]

grade(heavier, answer)
