# %% [markdown]
# # PLML: a metric that changes from place to place
#
# In one region the first feature decides the class, and in another the second does. No single
# metric suits both, and a free metric for each point would overfit. Parametric local metric
# learning (Wang, Woznica and Kalousis, 2012) gives point $i$ the metric $\sum_k W_{ik} M_k$, a
# mixture of a few *basis metrics*.
#
# That is a product of unknowns, so it is not convex in both. PLML solves for $W$ without the
# labels, and then for the $M_k$. Each step is convex and has a certificate; the pair has none.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import um2l_cvx as um

rng = np.random.default_rng(0)
X = rng.uniform([-2, -0.7], [2, 0.7], size=(40, 2))
y = np.where(X[:, 0] < 0, X[:, 1] > 0, X[:, 0] > 1).astype(int)
U = np.array([[-1.5, 0.0], [1.5, 0.0]])  # the anchors
nearest = np.argsort(np.sum((X[:, None] - X) ** 2, axis=2), axis=1)[:, 1:3]
links = np.column_stack([np.arange(40).repeat(2), nearest.ravel()])

# %% [markdown]
# ## The weights
#
# Each row of $W$ is a convex combination of the anchors $u_k$. It should rebuild its point, prefer
# near anchors, and differ little from the rows that it is linked to:
#
# $$
# \min_{W \ge 0,\ W 1 = 1} \ \lVert X - WU \rVert_F^2 + \lambda_1 \sum_{ik} W_{ik} G_{ik}
# + \lambda_2 \lVert DW \rVert_F^2 ,
# $$
#
# where $G_{ik} = \lVert x_i - u_k \rVert^2$, and $DW$ has a row $W_i - W_j$ for each link. We take
# both $\lambda$ to be 1.

# %%
G = np.sum((X[:, None] - U) ** 2, axis=2)
D = np.eye(40)[links[:, 0]] - np.eye(40)[links[:, 1]]
W = cp.Variable((40, 2), nonneg=True)
cost = cp.sum_squares(X - W @ U) + cp.sum(cp.multiply(G, W)) + cp.sum_squares(D @ W)
first = cp.Problem(cp.Minimize(cost), [cp.sum(W, axis=1) == 1])
print(f"optimum {first.solve(solver='CLARABEL'):.5f}")

# %% [markdown]
# **The bound.** A square lies above its tangents: for any $R$,
# $\lVert r \rVert^2 \ge 2 R^\top r - \lVert R \rVert^2$.
# Use $R$ for the residuals and $Q$ for the differences. What is left is
# linear in $W$, and a linear function on a simplex is least at a corner. So each row just picks its
# cheapest anchor:
#
# $$
# \sum_i \min_k \big( G - 2 R U^\top + 2 D^\top Q \big)_{ik} + 2 \langle R, X \rangle
# - \lVert R \rVert_F^2 - \lVert Q \rVert_F^2 .
# $$
#
# The best tangents are those at the optimum.

# %%
R, Q = X - W.value @ U, D @ W.value
slopes = G - 2 * R @ U.T + 2 * D.T @ Q
bound = slopes.min(axis=1).sum() + 2 * np.sum(R * X) - np.sum(R**2) - np.sum(Q**2)
weights = um.PLMLWeightsProblem(X, U, links)

assert np.isclose(bound, first.value)
assert np.isclose(weights.dual_bound({"residuals": R, "differences": Q}), bound)
assert um.verify(weights, W.value).status == "optimal"

# %% [markdown]
# ## The metrics
#
# With $W$ fixed, $d_i(i, j) = \sum_k W_{ik} d_{M_k}(i, j)$ is linear in the $M_k$. The rest is
# [LMNN](../03_lmnn.md) with a squared norm. The first sum is over the triplets, and the second over
# their distinct near pairs:
#
# $$
# \min_{M_k \succeq 0} \ \sum_{ijl} [1 + d_i(i, j) - d_i(i, l)]_+ + \alpha_2 \sum_{ij} d_i(i, j)
# + \alpha_1 \sum_k \lVert M_k \rVert_F^2 .
# $$

# %%
mixture, lam = weights.repair(W.value), 0.01  # alpha_1 is lam, and alpha_2 is 1
i, j, far = um.make_triplets(X, y, n_neighbors=1, n_impostors=3).T
M = [cp.Variable((2, 2), PSD=True) for _ in U]


def local(rows, others):
    V = X[rows] - X[others]
    each = cp.vstack([cp.sum(cp.multiply(V @ M_k, V), axis=1) for M_k in M])
    return cp.sum(cp.multiply(mixture[rows].T, each), axis=0)


xi = cp.Variable(len(i), nonneg=True)
margin = local(i, far) - local(i, j) >= 1 - xi
targets = np.unique(np.column_stack([i, j]), axis=0).T
cost = cp.sum(xi) + cp.sum(local(*targets)) + lam * sum(map(cp.sum_squares, M))
second = cp.Problem(cp.Minimize(cost), [margin])
print(f"optimum {second.solve(solver='CLARABEL'):.5f}")

# %% [markdown]
# **The bound.** Give each triplet a multiplier $\gamma \in [0, 1]$, and collect the terms in $M_k$
# as $-\langle S_k, M_k \rangle$. The best PSD matrix is then $M_k = (S_k)_+ / 2 \alpha_1$, where
# $(S)_+$ keeps the positive eigenvalues. That leaves
#
# $$
# \sum \gamma - \frac{1}{4 \alpha_1} \sum_k \lVert (S_k)_+ \rVert_F^2 .
# $$
#
# Unlike LMNN's, this dual has no matrix constraint: every $\gamma$ in the box gives a bound.


# %%
def scatter(rows, others, amounts):
    V = X[rows] - X[others]
    return np.einsum("t,tk,ta,tb->kab", amounts, mixture[rows], V, V)


gamma = margin.dual_value
S = scatter(i, far, gamma) - scatter(i, j, gamma) - scatter(*targets, np.ones(len(targets.T)))
bound = gamma.sum() - np.sum(np.maximum(np.linalg.eigvalsh(S), 0) ** 2) / (4 * lam)
metrics = um.PLMLProblem(X, np.column_stack([i, j, far]), mixture, lam=lam)
check = um.crosscheck(metrics)
print(check)

assert check.agree
assert np.allclose([bound, check.fast.objective], second.value)

# %% [markdown]
# Each ellipse holds the points at one fixed distance from its centre, under that centre's metric
# plus $I / 2$, which keeps it finite. They are narrow across the boundary between the classes.

# %% alt="Ellipses lie flat on the left, where classes are stacked, and stand up on the right."
circle = np.exp(1j * np.linspace(0, 2 * np.pi, 100))
circle = np.column_stack([circle.real, circle.imag])
_, ax = plt.subplots(figsize=(7, 3), layout="constrained")
for x, own, label in zip(X, np.tensordot(mixture, check.fast.x, 1), y, strict=True):
    radii = 0.2 / np.sqrt(np.sum(circle @ own * circle, axis=1) + 0.5)
    ax.plot(*(x + radii[:, None] * circle).T, f"C{label}", linewidth=0.7)
    ax.plot(*x, f"C{label}" + "os"[label], markersize=3)
ax.set(aspect="equal")
plt.show()

# %% [markdown]
# ## Exercises
#
# 1. What happens to the weights as $\lambda_2$ grows, if the links connect all the points?
# 2. If every weight is $1 / K$, which model is the second problem?
#
# ## Answers
#
# **1.** Any difference along a link becomes too dear, so all the rows become equal, and PLML learns
# one global metric.

# %%
chain = np.column_stack([np.arange(39), np.arange(1, 40)])
stiff = um.solve(um.PLMLWeightsProblem(X, U, chain, smoothness=1e6)).x

assert np.ptp(stiff, axis=0).max() < 1e-3

# %% [markdown]
# **2.** The loss sees only the mean of the $M_k$, and for a given mean the norms are least when all
# are equal. That is LMNN with the penalty $K \alpha_1 \lVert M \rVert_F^2$. `LMNNProblem` halves
# the loss and the pull, so halve the penalty too.

# %%
equal = um.solve(metrics.replace(local_weights=np.full((40, 2), 0.5)))
lmnn = um.solve(um.LMNNProblem(X, metrics.triplets, penalty="frobenius", lam=lam))

assert np.isclose(equal.objective, 2 * lmnn.objective)
