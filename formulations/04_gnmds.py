# %% [markdown]
# # 4. GNMDS: a map from comparisons alone
#
# Now the objects have no features. All we have are answers of the form "a and b are more alike than
# c and d". Can we place the objects so that distances agree with the answers?
#
# To have something to compare with, we hide 14 points on a spiral and ask 300 random questions.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np
from scipy.spatial import procrustes

import um2l_cvx as um

n, rng = 14, np.random.default_rng(0)
angle = np.linspace(2, 9, n)
hidden = angle[:, None] * np.c_[np.cos(angle), np.sin(angle)]

asked = np.array([rng.choice(n, size=4, replace=False) for _ in range(300)])
lengths = np.linalg.norm(hidden[asked[:, [0, 2]]] - hidden[asked[:, [1, 3]]], axis=2)
comparisons = np.where(lengths[:, :1] < lengths[:, 1:], asked, asked[:, [2, 3, 0, 1]])
a, b, c, d = comparisons.T

# %% [markdown]
# ## The primal
#
# In the unknown coordinates $p_a$ the problem is not convex. So we learn their inner products
# instead, the *Gram matrix* $G_{ab} = p_a^\top p_b$, in which a squared distance is linear:
# $d_G(a, b) = G_{aa} + G_{bb} - 2 G_{ab}$. Every PSD matrix is the Gram matrix of some points.
# GNMDS (Agarwal et al., 2007, as presented in [Heim's slides](README.md#sources)) is
#
# $$
# \begin{aligned}
# \min_{G \succeq 0,\ \xi \ge 0} \quad & \sum_t \xi_t + \lambda \, \mathrm{tr}(G) \\
# \text{subject to} \quad & d_G(c_t, d_t) - d_G(a_t, b_t) \ge 1 - \xi_t ,
# \qquad \sum_{a, b} G_{ab} = 0 .
# \end{aligned}
# $$
#
# The last constraint puts the mean of the points at the origin.
#
# **Why it is convex.** Everything is linear, apart from the PSD cone. What we gave up is control of
# the dimension, which is the rank of $G$ and is not convex. The trace, the sum of the eigenvalues,
# stands in for the rank, the number of them that are not zero.

# %%
lam = 2.0
G = cp.Variable((n, n), PSD=True)
xi = cp.Variable(len(comparisons), nonneg=True)


def d_G(i, j):
    return G[i, i] + G[j, j] - 2 * G[i, j]


constraints = [d_G(c, d) - d_G(a, b) >= 1 - xi, cp.sum(G) == 0]
primal = cp.Problem(cp.Minimize(cp.sum(xi) + lam * cp.trace(G)), constraints)
print(f"optimum {primal.solve(solver='CLARABEL'):.5f}")

# %% [markdown]
# ## The dual
#
# This is [LMNN](03_lmnn.md) in disguise. Give object $a$ the unit vector $e_a$ as its features, and
# $G$ is a metric on them, with $\lambda I$ in the place of the pull. So with
# $C_t = (e_c - e_d)(e_c - e_d)^\top - (e_a - e_b)(e_a - e_b)^\top$, the same argument gives
#
# $$
# \max_{0 \le \alpha \le 1} \ \sum_t \alpha_t
# \quad \text{subject to} \quad S = \sum_t \alpha_t C_t \preceq \lambda I .
# $$
#
# The centring needs no multiplier. Moving the mean to the origin changes no distance and lowers the
# trace, so the optimum would be centred anyway. That matters for Slater's condition: a centred $G$
# is never positive definite, but without the centring, $G = I$ with large slacks is strictly
# feasible.
#
# **What the multipliers mean.** Comparison $t$ is a pair of springs of strength $\alpha_t$, one
# drawing $a$ and $b$ together and one driving $c$ and $d$ apart. Complementary slackness for the
# cone says $\langle \lambda I - S, G \rangle = 0$, that is $SG = \lambda G$. So the axes of the map
# are eigenvectors of $S$, and there is an axis only where an eigenvalue of $S$ reaches $\lambda$.

# %%
unit = np.eye(n)
near, far = unit[a] - unit[b], unit[c] - unit[d]
alpha = cp.Variable(len(comparisons), bounds=[0, 1])
S = far.T @ cp.multiply(alpha[:, None], far) - near.T @ cp.multiply(alpha[:, None], near)
dual = cp.Problem(cp.Maximize(cp.sum(alpha)), [S << lam * unit])
print(f"dual optimum {dual.solve(solver='CLARABEL'):.5f}")
spectrum, reached = (np.linalg.eigvalsh(matrix.value)[::-1] for matrix in (G, S))
print("leading eigenvalues of G", spectrum[:6].round(2))
print("leading eigenvalues of S", reached[:6].round(2))

assert np.isclose(dual.value, primal.value)
assert np.allclose(S.value @ G.value, lam * G.value, atol=1e-2)

# %% [markdown]
# Comparisons say nothing of position, rotation, reflection or scale, so we align the two leading
# axes with the hidden points before drawing them.

# %% alt="The recovered points follow the hidden spiral, and two eigenvalues of G dominate."
problem = um.GNMDSProblem(comparisons, lam=lam)
truth, found, misfit = procrustes(hidden, problem.embedding(G.value, 2))
assert misfit < 0.05

_, (plane, bars) = plt.subplots(1, 2, figsize=(7, 2.9), layout="constrained")
plane.plot(*truth.T, "o-", color="0.7", label="hidden")
plane.plot(*found.T, "x", label="recovered")
plane.axis("equal")
plane.legend(loc="center", bbox_to_anchor=(0.46, 0.68))
bars.bar(range(1, n + 1), spectrum)
bars.set(title="Eigenvalues of G", xticks=range(1, n + 1))
plane.set_title("The map")
plt.show()

# %% [markdown]
# ## Why the slacks must not be negative
#
# The slides leave out $\xi \ge 0$. Each slack then drops to 1 minus its margin, so a comparison
# that already holds goes on earning. In the dual this forces every $\alpha_t$ to 1. Unless
# $\lambda$ is at least the largest eigenvalue of $\sum_t C_t$, the dual is infeasible and the
# primal unbounded; from there on, $G = 0$ is optimal.

# %%
threshold = np.linalg.eigvalsh(far.T @ far - near.T @ near)[-1]
free = cp.Variable(len(comparisons))
printed = cp.Problem(
    cp.Minimize(cp.sum(free) + lam * cp.trace(G)),
    [d_G(c, d) - d_G(a, b) >= 1 - free, cp.sum(G) == 0],
)
ours = G.value  # the next solve overwrites it
printed.solve(solver="SCS")
print(f"lam = {lam} is below {threshold:.2f}, and the solver says: {printed.status}")

assert lam < threshold
assert printed.status == "unbounded"

# %% [markdown]
# ## Check against the library

# %%
check = um.crosscheck(problem)
print(check)

assert check.agree
assert np.allclose([check.fast.objective, check.oracle.objective], primal.value)
assert np.isclose(problem.dual_bound({"alpha": alpha.value}), primal.value)
assert um.verify(problem, ours).status == "optimal"

# %% [markdown]
# ## On real data
#
# The objects are now the ten digits. For each question we draw one handwritten image of each of
# four digits, and answer by the distances between the pixels. Handwriting varies, so the answers
# contradict each other, as people's do. The learner never sees a pixel. We score it on 5,000 new
# questions, where guessing gets half.

# %%
from sklearn.datasets import load_digits

images, digits = load_digits(return_X_y=True)
examples = np.array([images[digits == digit][:170] for digit in range(10)])


def ask(count):
    four = np.argsort(rng.random((count, 10)), axis=1)[:, :4]
    shown = examples[four, rng.integers(170, size=four.shape)]
    apart = np.linalg.norm(shown[:, ::2] - shown[:, 1::2], axis=2)
    return np.where(apart[:, :1] < apart[:, 1:], four, four[:, [2, 3, 0, 1]])


def predicted(points):
    apart = np.linalg.norm(points[unseen[:, ::2]] - points[unseen[:, 1::2]], axis=2)
    return np.mean(apart[:, 0] < apart[:, 1])


unseen, scores = ask(5000), {}
print(f"the digits' mean images predict {predicted(examples.mean(axis=1)):.0%}")
for count in 100, 1000:
    survey = um.GNMDSProblem(ask(count), n_objects=10, lam=lam)
    gram = um.solve(survey).x
    scores[count] = [predicted(survey.embedding(gram, axes)) for axes in (2, 9)]
    print("{:4} answers: {:.0%} on two axes, {:.0%} on all".format(count, *scores[count]))

assert scores[1000][1] > max(*scores[100], scores[1000][0])
assert scores[1000][1] > predicted(examples.mean(axis=1)) - 0.02

# %% [markdown]
# With a thousand answers, the map predicts about as well as the mean images, which it never saw.
# Most of what both miss is the noise in the answers. Two axes make a picture, but they predict
# less: the digits do not lie in a plane.
#
# ## Exercises
#
# Put your result in `answer`, and run the cell to have it verified.


# %%
def grade(problem, answer):
    print("Not answered yet." if answer is None else um.verify(problem, answer, tol=1e-4))


# %% [markdown]
# **1.** A careless respondent reverses the first 15 answers. Solve the primal for `careless`, and
# read $\alpha$ from the `dual_value` of the margins' constraint. How many of the reversed answers
# have $\alpha_t = 1$, and how many of the others? Could the multipliers find the respondent?

# %%
careless = np.vstack([comparisons[:15, [2, 3, 0, 1]], comparisons[15:]])

# %% tags=["exercise"]
answer = None

grade(problem.replace(comparisons=careless), answer)

# %% [markdown]
# **2.** Solve the dual for $\lambda = 20$. Let the columns of $V$ be the eigenvectors of $S$ whose
# eigenvalues reach $\lambda$. Show that $G = VWV^\top$ for a small PSD matrix $W$, and solve the
# primal in $W$ alone. How many unknowns are left?

# %% tags=["exercise"]
answer = None

grade(problem.replace(lam=20), answer)

# %% [markdown]
# **3.** Suppose that a respondent gives answer $t$ with the probability $1 / (1 + e^{-m_t})$, where
# $m_t = d_G(c_t, d_t) - d_G(a_t, b_t)$. Minimise the negative log-likelihood plus
# $\lambda \mathrm{tr}(G)$. Is any multiplier still zero?

# %% tags=["exercise"]
answer = None

grade(problem.replace(loss="logistic", margin=0), answer)
