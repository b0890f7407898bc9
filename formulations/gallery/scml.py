# %% [markdown]
# # SCML: a semidefinite program becomes a linear one
#
# Every PSD matrix is a sum of terms $w\, v v^\top$ with $w \ge 0$. SCML (Shi, Bellet and Sha, 2014)
# fixes a list of directions $v_b$ beforehand, and learns only their weights. The cone is then gone.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import um2l_cvx as um

rng = np.random.default_rng(0)
y = np.arange(30) % 3
X = rng.normal(size=(30, 2)) @ [[1.0, 0.7], [0, 0.4]] + np.array([[0, 0], [0, 2], [3, 1]])[y]
triplets, lam = um.make_triplets(X, y, n_neighbors=2, n_impostors=3), 0.02
anchor, near, far = X[triplets.T]


def directions(angles):
    return np.column_stack([np.cos(angles), np.sin(angles)])


def leads(V):
    """What a unit of weight on each direction adds to each triplet's far less near distance."""
    return ((anchor - far) @ V.T) ** 2 - ((anchor - near) @ V.T) ** 2


angles = np.linspace(0, np.pi, 12, endpoint=False)
V = directions(angles)

# %% [markdown]
# ## The primal
#
# Let $A_{tb}$ be what a unit of weight on direction $b$ adds to the margin of triplet $t$:
#
# $$
# \min_{w \ge 0} \ \frac{1}{T} \sum_t [1 - (A w)_t]_+ + \lambda \sum_b w_b .
# $$

# %%
w, xi = cp.Variable(len(V), nonneg=True), cp.Variable(len(triplets), nonneg=True)
margin = leads(V) @ w >= 1 - xi
primal = cp.Problem(cp.Minimize(cp.mean(xi) + lam * cp.sum(w)), [margin])
print(f"optimum {primal.solve(solver='CLARABEL'):.6f}, with {np.sum(w.value > 1e-6)} directions")

# %% [markdown]
# ## The dual
#
# A hinge is at least $\alpha_t (1 - (A w)_t)$ for any $\alpha_t$ in $[0, 1]$. The objective is then
# at least the mean of $\alpha$, plus $\sum_b w_b (\lambda - g_b)$, where $g = A^\top \alpha / T$ is
# each direction's *gain*. So the mean of $\alpha$ is a lower bound whenever no direction gains more
# than its price $\lambda$. By complementary slackness, only those that gain exactly $\lambda$ get
# weight: the answer is sparse.

# %%
alpha = len(triplets) * margin.dual_value
gains = alpha @ leads(V) / len(triplets)

assert np.isclose(alpha.mean(), primal.value)
assert np.array_equal(w.value > 1e-6, gains > lam * (1 - 1e-5))

# %% alt="The gain is below the price at every listed direction, and meets it at those in use."
every = np.linspace(0, np.pi, 200)
_, ax = plt.subplots(figsize=(5, 2.6), layout="constrained")
ax.plot(np.degrees(every), alpha @ leads(directions(every)) / len(triplets), linewidth=1)
ax.plot(np.degrees(angles), gains, "C0o", markersize=4)
ax.axhline(lam, color="C1", linestyle="--", linewidth=1)
ax.set(xlabel="Direction, in degrees", ylabel="Gain")
plt.show()

# %% [markdown]
# ## Check against the library

# %%
problem = um.SCMLProblem(X, triplets, V, lam)

assert um.verify(problem, w.value).status == "optimal"
assert np.isclose(problem.dual_bound({"alpha": alpha}), primal.value)

# %% [markdown]
# ## Exercise
#
# Between the listed directions the gain passes the price. Keep adding the direction that gains
# most. Which problem does that solve in the end?
#
# **Answer.** The gain of $v$ is $v^\top G v$ for a matrix $G$, so the best direction is its top
# eigenvector. For directions of length 1 the weights sum to the trace of $M$. So this *column
# generation* solves the semidefinite program with a trace penalty.

# %%
for _ in range(12):
    solution = um.solve(problem)
    slopes = solution.certificate.multipliers["alpha"]
    G = sum(sign * (Z.T * slopes) @ Z for sign, Z in [(1, anchor - far), (-1, anchor - near)])
    problem = problem.replace(basis=np.vstack([problem.basis, np.linalg.eigh(G)[1][:, -1]]))
full = um.solve(um.UM2LProblem(X, triplets, n_metrics=1, loss="hinge", penalty="trace", lam=lam))
print(f"generated {solution.objective:.5f}, semidefinite {full.objective:.5f}")

assert np.isclose(solution.objective, full.objective, rtol=1e-4)
