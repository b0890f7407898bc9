# %% [markdown]
# # Transductive MKL: weights of any sign
#
# [GMKL](../05_gmkl.md) keeps $K = \sum_k w_k K_k$ a kernel by asking that $w \ge 0$. That is more
# than is needed. Lanckriet et al. (2004) ask only that $K$ be PSD on the rows that we care about,
# which are the labelled ones and those to be classified. A fixed trace takes the place of the
# penalty.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import um2l_cvx as um

n, known, C = 16, 12, 2.0
X = np.random.default_rng(0).normal(size=(n, 3))
y = np.sign(X[:known, 0] * X[:known, 1])
kernels = np.array([um.rbf_kernel(X, sigma=sigma) for sigma in (0.5, 1, 3)])

# %% [markdown]
# ## The primal
#
# An SVM whose predictions are $f + b$ has the squared norm $f^\top K^{-1} f$. By Schur's
# complement, $K$ is PSD and that norm is at most $t$ exactly when
#
# $$
# \begin{pmatrix} K & f \\ f^\top & t \end{pmatrix} \succeq 0 .
# $$
#
# The matrix is linear in $w$, $f$ and $t$, so this is a semidefinite program.

# %%
w, f, t, b = cp.Variable(3), cp.Variable((n, 1)), cp.Variable((1, 1)), cp.Variable()
xi, K = cp.Variable(known, nonneg=True), sum(w[k] * kernels[k] for k in range(3))
margin, cone = cp.multiply(y, f[:known, 0] + b) >= 1 - xi, cp.bmat([[K, f], [f.T, t]]) >> 0
primal = cp.Problem(cp.Minimize(t[0, 0] / 2 + C * cp.sum(xi)), [margin, cone, cp.trace(K) == n])
print(f"optimum {primal.solve(solver='CLARABEL'):.5f} at w = {w.value.round(2)}")

# %% [markdown]
# The wide kernels are largely constant, and the intercept gives a constant for free. Subtracting
# them frees trace for the narrow one. Each kernel here has the trace $n$, so the weights sum
# to 1, and two of them show the whole feasible set.

# %% alt="The feasible weights form a rounded region around the triangle of those without a sign."
u, v = np.meshgrid(np.linspace(-0.6, 2, 70), np.linspace(-0.8, 1.2, 60))
least = np.linalg.eigvalsh(np.tensordot(np.dstack([u, 1 - u - v, v]), kernels, 1))[..., 0]
_, ax = plt.subplots(figsize=(4.5, 3), layout="constrained")
ax.contourf(u, v, least, [0, np.inf], colors=["C0"], alpha=0.3)
ax.fill([0, 1, 0], [0, 0, 1], "C0", label="w >= 0")
ax.plot(*w.value[[0, 2]], "C1o", label="optimum")
ax.set(xlabel="Weight of the narrowest kernel", ylabel="Weight of the widest")
ax.legend()
plt.show()

# %% [markdown]
# ## The dual
#
# Let $\beta$ be the SVM's signed multipliers, 0 for an unlabelled row, and let $Z \succeq 0$ be the
# multiplier of $K \succeq 0$. With $A = \beta\beta^\top / 2 + Z$, the objective is at least
# $y^\top \beta - \langle A, K \rangle$. As $w$ is free, that is bounded only if one number $\nu$
# has $\langle A, K_k \rangle = \nu \, \mathrm{tr}(K_k)$ for every $k$. The bound is then
#
# $$
# y^\top \beta - \nu n .
# $$
#
# The upper left block of the cone's multiplier is this $A$.

# %%
beta, A = np.pad(y * margin.dual_value, (0, n - known)), cone.dual_value[:n, :n]
nu = np.tensordot(kernels, A, 2) / n

assert np.allclose(nu, nu[0])
assert np.isclose(y @ beta[:known] - nu[0] * n, primal.value)

# %% [markdown]
# ## Check against the library
#
# Floats never meet those equations exactly, so the library's bound pays for what they miss. It
# takes $Z$ as a factor, which no rounding can make indefinite.

# %%
problem = um.TransductiveMKLProblem(kernels, np.pad(y, (0, n - known)), C, n)
values, vectors = np.linalg.eigh(A - np.outer(beta, beta) / 2)
multipliers = {"beta": beta[:known], "root": vectors * np.sqrt(np.maximum(values, 0))}

assert problem.certify(w.value, multipliers).within(1e-4)
assert np.isclose(um.solve(problem).objective, primal.value)

# %% [markdown]
# ## Exercise
#
# What is left of the dual if $w \ge 0$?
#
# **Answer.** There is no $Z$, and each equation becomes an inequality, so $\nu$ is the largest
# $\beta^\top K_k \beta / (2\, \mathrm{tr}(K_k))$. The unlabelled rows enter through the traces
# alone. The optimum can only rise.

# %%
plain = um.solve(problem.replace(nonnegative=True))
beta = plain.certificate.multipliers["beta"]

assert np.isclose(y @ beta - np.max(kernels[:, :known, :known] @ beta @ beta) / 2, plain.objective)
assert plain.objective > 1.01 * primal.value
