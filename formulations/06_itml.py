# %% [markdown]
# # 6. ITML: staying close to a metric you trust
#
# You have a reasonable metric already, the *prior*, and a handful of judgements: these pairs should
# be within a squared distance $u$, and those at least $l$ apart. What is the smallest change that
# respects them?
#
# Our prior is the Euclidean metric, $I$. We draw a few pairs from two flat classes.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import um2l_cvx as um

rng = np.random.default_rng(3)
X = rng.normal(size=(20, 2)) * [1.2, 0.25] + np.repeat([[0, 0], [0, 1.4]], 10, axis=0)
X = X @ [[0.9, 0.4], [-0.4, 0.9]]
similar = np.array([(i, i + 1) for i in range(0, 20, 2)])
dissimilar = np.array([(i, i + 10) for i in range(10)])
upper, lower = 1.0, 4.0

pairs = np.vstack([similar, dissimilar])
sign = np.repeat([1, -1], 10)
differences = X[pairs[:, 0]] - X[pairs[:, 1]]
Z = differences / np.sqrt(np.where(sign > 0, upper, lower))[:, None]

# %% [markdown]
# ## The primal
#
# ITML (Davis et al., 2007; [Heim's slides](README.md#sources) give the idea) measures change by the
# *LogDet divergence*. Let $\phi(s) = s - \log s - 1$, which is 0 at $s = 1$ and positive elsewhere.
# The divergence of $M$ from $I$ is the sum of $\phi$ over the eigenvalues of $M$, or
# $\mathrm{tr}(M) - \log\det M - d$ in $d$ dimensions.
#
# Divide each pair's difference by the root of its bound, to get $z_p$. A slack $s_p$ lets that
# bound stretch, at a price measured by the same $\phi$:
#
# $$
# \begin{aligned}
# \min_{M \succ 0,\ s \gt 0} \quad & \mathrm{tr}(M) - \log\det M - d + \gamma \sum_p \phi(s_p) \\
# \text{subject to} \quad & \sigma_p (z_p^\top M z_p - s_p) \le 0 ,
# \end{aligned}
# $$
#
# with the sign $\sigma_p = 1$ for a similar pair and $\sigma_p = -1$ for a dissimilar one.
#
# **Why it is convex.** Along a line $M + tV$, the second derivative of $-\log\det$ is
# $\lVert M^{-1/2} V M^{-1/2} \rVert_F^2$, which is positive. So the objective is strictly convex,
# the constraints are linear, and there is just one optimum. The objective also grows without limit
# as an eigenvalue nears 0, so unlike [MMC](02_mmc.md), ITML never discards a direction. The slacks
# can meet any constraint strictly, so Slater's condition holds.

# %%
gamma = 1.0
M = cp.Variable((2, 2), PSD=True)
s = cp.Variable(len(pairs))

ratios = cp.sum(cp.multiply(Z @ M, Z), axis=1)
divergence = cp.trace(M) - cp.log_det(M) - 2
stretch = cp.sum(s - cp.log(s) - 1)
primal = cp.Problem(cp.Minimize(divergence + gamma * stretch), [cp.multiply(sign, ratios - s) <= 0])
print(f"optimum {primal.solve(solver='CLARABEL'):.6f}")

# %% [markdown]
# ## The dual
#
# Add each constraint to the objective with a multiplier $\alpha_p \ge 0$. At a feasible point that
# can only lower the value, so the minimum of this *Lagrangian* over all $M$ and $s$ is a lower
# bound. Setting its gradient to zero, which is the *stationarity* of the [KKT
# conditions](02_mmc.md#the-kkt-conditions), gives
#
# $$
# M^{-1} = I + \sum_p \sigma_p \alpha_p z_p z_p^\top , \qquad
# s_p = \frac{1}{1 - \sigma_p \alpha_p / \gamma} ,
# $$
#
# and putting those back in leaves
#
# $$
# \max_{\alpha \ge 0} \ \log\det \Big( I + \sum_p \sigma_p \alpha_p z_p z_p^\top \Big)
# + \gamma \sum_p \log \Big( 1 - \frac{\sigma_p \alpha_p}{\gamma} \Big) .
# $$
#
# **What the multipliers mean.** Read $M^{-1}$ as a covariance. A similar pair adds $\alpha_p$ of
# variance along its own direction, so that a difference there counts for less, and a dissimilar
# pair takes variance away. By complementary slackness, a pair that meets its bound has
# $\alpha_p = 0$. The multipliers determine $M$, so a solver can work on them alone and never
# project onto the PSD cone.

# %%
alpha = cp.Variable(len(pairs), nonneg=True)
signed = cp.multiply(sign, alpha)
covariance = np.eye(2) + Z.T @ cp.multiply(signed[:, None], Z)
dual = cp.Problem(cp.Maximize(cp.log_det(covariance) + gamma * cp.sum(cp.log(1 - signed / gamma))))
print(f"dual optimum {dual.solve(solver='CLARABEL'):.6f}")
active = alpha.value > 1e-4
print(f"{active.sum()} of {len(pairs)} pairs shape the metric")

assert np.isclose(dual.value, primal.value)
assert np.allclose(np.linalg.inv(covariance.value), M.value, atol=1e-3)
assert np.allclose(1 / (1 - signed.value / gamma), s.value, rtol=1e-3)
assert np.array_equal(active, sign * (ratios.value - 1) > 0)

# %% [markdown]
# The picture shows the pairs' differences, each as $\pm z$. Similar ones belong inside the solid
# curve, where $d_M = u$, and dissimilar ones outside the dashed curve, where $d_M = l$. On the
# right, the filled markers have $\alpha_p \gt 0$: they are the pairs that still miss their bound.

# %% alt="The prior's circles become ellipses that stretch along the similar differences."
circle = np.exp(1j * np.linspace(0, 2 * np.pi, 200))
_, axes = plt.subplots(1, 2, figsize=(7, 3.1), sharex=True, sharey=True, layout="constrained")
for ax, title, metric in zip(axes, ["The prior", "ITML"], [np.eye(2), M.value], strict=True):
    ellipse = np.linalg.solve(np.linalg.cholesky(metric).T, [circle.real, circle.imag])
    missed = sign * (np.sum(Z @ metric * Z, axis=1) - 1) > 0
    for kind, bound, curve, marker in (1, upper, "C0-", "C0o"), (-1, lower, "C1--", "C1s"):
        ax.plot(*np.sqrt(bound) * ellipse, curve, linewidth=1)
        for fill, chosen in ("full", missed), ("none", ~missed):
            shown = differences[(sign == kind) & chosen]
            ax.plot(*np.vstack([shown, -shown]).T, marker, fillstyle=fill, markersize=4)
    ax.set(title=title, aspect="equal")
plt.show()

# %% [markdown]
# ## Check against the library
#
# `ITMLProblem` has no slack variables. Given $M$, the best slack is 1 if the pair meets its bound,
# and $z_p^\top M z_p$ if not.

# %%
problem = um.ITMLProblem(X, similar, dissimilar, bounds=(upper, lower), gamma=gamma)
check = um.crosscheck(problem)
print(check)

assert check.agree
assert np.allclose([check.fast.objective, check.oracle.objective], primal.value)
assert np.isclose(problem.dual_bound({"alpha": alpha.value}), primal.value)
assert um.verify(problem, M.value).status == "optimal"

# %% [markdown]
# ## On real data
#
# Do two handwritten images show the same digit? We reduce the images to 20 principal components,
# learn from pairs in one half of them, and rank pairs from the other half by distance. The score,
# the *AUC*, is the chance that a similar pair is closer than a dissimilar one. The bounds are the
# median squared distances of the two kinds of training pair.

# %%
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

images, digits = load_digits(return_X_y=True)
points = PCA(20).fit(images[::2]).transform(images)


def draw(rows, count):
    """As many similar as dissimilar pairs among these rows."""
    drawn = rng.choice(rows, size=(20 * count, 2))
    drawn = drawn[drawn[:, 0] != drawn[:, 1]]
    alike = digits[drawn[:, 0]] == digits[drawn[:, 1]]
    return drawn[alike][:count], drawn[~alike][:count]


def distances(pairs, metric):
    V = points[pairs[:, 0]] - points[pairs[:, 1]]
    return np.sum(V @ metric * V, axis=1)


def auc(metric):
    return roc_auc_score(np.repeat([0, 1], 2000), distances(unseen, metric))


unseen, prior = np.vstack(draw(np.arange(1, len(images), 2), 2000)), np.eye(20)
print("pairs  prior   ITML    MMC")
for count in 25, 100, 400:
    judged = draw(np.arange(0, len(images), 2), count)
    medians = [np.median(distances(kind, prior)) for kind in judged]
    itml = um.solve(um.ITMLProblem(points, *judged, bounds=medians), tol=1e-4).x
    mmc = um.solve(um.MMCProblem(points, *judged), tol=1e-4).x
    print(f"{2 * count:5} {auc(prior):6.3f} {auc(itml):6.3f} {auc(mmc):6.3f}")
    assert auc(itml) > max(auc(mmc), auc(prior) - 0.01)

assert auc(itml) > auc(prior) + 0.04

# %% [markdown]
# With few pairs ITML stays near the prior, and with more it gains steadily. MMC, which has no
# prior, is far worse with few. Each row is one draw of pairs.
#
# ## Exercises
#
# Put your result in `answer`, and run the cell to have it verified.


# %%
def grade(problem, answer):
    print("Not answered yet." if answer is None else um.verify(problem, answer, tol=1e-4))


# %% [markdown]
# **1.** For a prior $P$ the divergence is that of $P^{-1/2} M P^{-1/2}$ from $I$. Reduce this case
# to ours by transforming the data, and solve it without the option `prior`.

# %%
P = np.array([[2.0, 0.5], [0.5, 1.0]])

# %% tags=["exercise"]
answer = None

grade(problem.replace(prior=P), answer)

# %% [markdown]
# **2.** Keep only the pair `similar[0]`, which misses its bound, and the pair `dissimilar[3]`,
# which meets it amply. Solve the KKT conditions by hand.

# %% tags=["exercise"]
answer = None

grade(problem.replace(similar=similar[:1], dissimilar=dissimilar[3:4]), answer)

# %% [markdown]
# **3.** Write a solver in NumPy, for $\gamma = 5$. Maximise the dual over one $\alpha_p$ with the
# others fixed; the matrix determinant lemma gives a closed form. Cycle through the pairs, and stop
# when `strict.certify(M, {"alpha": alpha})` has a `relative_gap` below $10^{-6}$.

# %%
strict = problem.replace(gamma=5)

# %% tags=["exercise"]
answer = None

grade(strict, answer)
