# %% [markdown]
# # 5. GMKL: learning which kernel to use
#
# A *kernel* is a PSD matrix of similarities between the training points, and a support vector
# machine (SVM) is only as good as its kernel. Given several candidates, can training choose among
# them?
#
# One class below surrounds the other. We offer a linear kernel and three Gaussian ones.

# %%
import cvxpy as cp
import matplotlib.pyplot as plt
import numpy as np

import um2l_cvx as um

n, rng = 40, np.random.default_rng(0)
y = np.resize([-1.0, 1.0], n)
angle, radius = rng.uniform(0, 2 * np.pi, n), 1.3 + 0.6 * y + 0.3 * rng.normal(size=n)
X = radius[:, None] * np.c_[np.cos(angle), np.sin(angle)]
widths = [0.3, 1.0, 4.0]
names = ["linear", *(f"sigma {sigma:g}" for sigma in widths)]


def base_kernels(points):
    gaussians = [um.rbf_kernel(points, X, sigma=sigma) for sigma in widths]
    return np.array([um.linear_kernel(points, X), *gaussians])


kernels = base_kernels(X)

# %% [markdown]
# ## The primal
#
# GMKL (Varma and Babu, 2009, as presented in [Heim's slides](README.md#sources)) trains an SVM on
# the kernel $\sum_k w_k K_k$, and chooses the weights $w \ge 0$ that make the SVM's optimal value,
# plus a penalty, least. Factor each kernel as $K_k = F_k F_k^\top$, so that the rows of $F_k$ are
# features. With the $\ell_1$ penalty, the SVM and its weights are then one problem:
#
# $$
# \min_{w \ge 0,\ v,\ b} \ \sum_k \frac{\lVert v_k \rVert^2}{2 w_k} + C \sum_i [1 - y_i f_i]_+
# + \lambda \sum_k w_k , \qquad f = \sum_k F_k v_k + b .
# $$
#
# A small $w_k$ makes the features of kernel $k$ expensive, and $w_k = 0$ forbids them.
#
# **Why it is convex.** The only doubtful term is $\lVert v \rVert^2 / w$. It is the largest of the
# linear functions $2 u^\top v - w \lVert u \rVert^2$ over all $u$, so it is convex in $v$ and $w$
# together. The DCP rules refuse a quotient of variables, but this one is the atom `quad_over_lin`.

# %%
C, lam = 1.0, 1.0
values, vectors = np.linalg.eigh(kernels)
F = [(V * np.sqrt(abs(e)))[:, e > 1e-10] for e, V in zip(values, vectors, strict=True)]

w, b = cp.Variable(len(F), nonneg=True), cp.Variable()
v = [cp.Variable(factor.shape[1]) for factor in F]
f = sum(F[k] @ v[k] for k in range(len(F))) + b
size = sum(cp.quad_over_lin(v[k], w[k]) for k in range(len(F))) / 2
errors = cp.sum(cp.pos(1 - cp.multiply(y, f)))
primal = cp.Problem(cp.Minimize(size + C * errors + lam * cp.sum(w)))
print(f"optimum {primal.solve(solver='CLARABEL'):.6f}, weights {w.value.round(3)}")

# %% [markdown]
# ## The dual
#
# Bound each hinge from below, as in [LMNN](03_lmnn.md), with a multiplier $y_i \beta_i \in [0, C]$.
# Stationarity in $b$ forces $\sum_i \beta_i = 0$, and in $v_k$ it gives
# $v_k = w_k F_k^\top \beta$. What remains is $y^\top \beta + \sum_k w_k (\lambda - q_k)$, where
# $q_k = \beta^\top K_k \beta / 2$. This is bounded below over $w \ge 0$ only if no $q_k$ exceeds
# $\lambda$:
#
# $$
# \max_\beta \ y^\top \beta \quad \text{subject to} \quad 0 \le y_i \beta_i \le C , \quad
# \sum_i \beta_i = 0 , \quad \tfrac{1}{2} \beta^\top K_k \beta \le \lambda \ \text{ for each } k .
# $$
#
# **What the multipliers mean.** The $\beta_i$ are the SVM's coefficients, and the points with
# $\beta_i \ne 0$ its support vectors. The number $q_k$ is what a unit of kernel $k$ would save, and
# $\lambda$ is what it costs. By complementary slackness, $w_k (\lambda - q_k) = 0$: a kernel that
# saves less gets no weight, which is why $\ell_1$ selects. The weights are in turn the multipliers
# of the dual's last constraints.

# %%
beta = cp.Variable(n)
q = cp.hstack([cp.sum_squares(factor.T @ beta) / 2 for factor in F])
affordable = q <= lam
box = [cp.multiply(y, beta) >= 0, cp.multiply(y, beta) <= C]
dual = cp.Problem(cp.Maximize(y @ beta), [affordable, cp.sum(beta) == 0, *box])
print(f"dual optimum {dual.solve(solver='CLARABEL'):.6f}")
for name, saving, weight in zip(names, q.value, affordable.dual_value, strict=True):
    print(f"{name:10} saves {saving:.3f}, weight {weight:.3f}")

assert np.isclose(dual.value, primal.value)
assert np.allclose(affordable.dual_value, w.value, atol=1e-3)

# %% alt="A closed boundary between the two classes, and each kernel's saving against its cost."
grid = np.stack(np.meshgrid(*[np.linspace(-3, 3, 80)] * 2), axis=-1)
score = np.tensordot(w.value, base_kernels(grid.reshape(-1, 2)), 1) @ beta.value + b.value

_, (plane, bars) = plt.subplots(1, 2, figsize=(7, 3.1), layout="constrained")
plane.contour(grid[..., 0], grid[..., 1], score.reshape(80, 80), [0], colors="k", linewidths=1)
plane.plot(*X[y < 0].T, "o", *X[y > 0].T, "s", markersize=4)
plane.plot(*X[abs(beta.value) > 1e-4].T, "o", color="0.4", fillstyle="none", markersize=9)
plane.set(aspect="equal", title="Boundary and support vectors")
bars.bar_label(bars.bar(names, q.value), [f"w = {weight:.2f}" for weight in w.value], padding=2)
bars.axhline(lam, color="k", linestyle="--", linewidth=1)
bars.set(ylim=(0, 1.2 * lam), ylabel="saving q", title="Only a kernel that saves lam is used")
plt.show()

# %% [markdown]
# ## Check against the library

# %%
problem = um.GMKLProblem(kernels, y, C=C, penalty="l1", lam=lam)
check = um.crosscheck(problem)
print(check)

assert check.agree
assert np.allclose([check.fast.objective, check.oracle.objective], primal.value)
assert np.isclose(problem.dual_bound({"beta": beta.value}), primal.value)
assert um.verify(problem, w.value).status == "optimal"

# %% [markdown]
# ## Products of kernels
#
# The slides also offer the entrywise product $\prod_k w_k K_k$. Read literally, the weights factor
# out as one scalar, so they cannot prefer one kernel to another:

# %%
one, other = (np.prod(kernels[1:].T * weights, axis=-1) for weights in ([6, 1, 1], [1, 2, 3]))
print(f"weights (6, 1, 1) and (1, 2, 3) give kernels that differ by {abs(one - other).max():.0e}")

assert np.allclose(one, other)

# %% [markdown]
# The useful form puts the weights in the exponents: $\prod_k K_k^{w_k} = \exp(-\sum_k w_k D_k)$,
# entry by entry. With $D_k$ the squared differences in feature $k$, that learns a width for each
# feature.
#
# The SVM at fixed weights is still convex, but its value is no longer convex in $w$: below, a
# midpoint lies above its chord. There is then no dual bound, and `solve` claims only `stationary`.
# It still gives little weight to a third feature that is pure noise.

# %%
noisy = np.c_[X, rng.normal(size=n)]
product = um.ProductGMKLProblem(um.feature_distances(noisy), y, C=C, lam=lam)
left, middle, right = (product.objective([t, t, 0]) for t in (2, 10, 18))
solution = um.solve(product)
print(f"midpoint {middle:.3f}, chord {(left + right) / 2:.3f}")
print(f"{solution.status} at weights {solution.x.round(3)}")

assert middle > (left + right) / 2
assert solution.status == "stationary"
assert solution.x[2] < 0.2 * solution.x[:2].min()

# %% [markdown]
# ## On real data
#
# The breast cancer data have 30 measurements of 569 tumours. We offer one Gaussian kernel for each
# standardised measurement, so that choosing kernels is choosing measurements, and train on 100
# rows. The baseline is the same SVM with the same total weight, spread evenly.

# %%
from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split


def svm_errors(table, labels, seed):
    train, test, known, truth = train_test_split(table, labels, train_size=100, random_state=seed)
    train, test = train / train.std(axis=0), test / train.std(axis=0)
    seen, unseen = (
        np.array([um.rbf_kernel(rows[:, [k]], train[:, [k]], sigma=2) for k in range(30)])
        for rows in (train, test)
    )
    model = um.GMKLProblem(seen, known, C=C, penalty="l1", lam=lam)
    learned, errors = um.solve(model, tol=1e-4).x, []
    for weights in np.full(30, learned.mean()), learned:
        coefficients, intercept = model.svm(weights)
        scores = np.tensordot(weights, unseen, 1) @ coefficients + intercept
        errors.append(np.mean(np.sign(scores) != truth))
    return *errors, np.sum(learned > 1e-3)


tumours, benign = load_breast_cancer(return_X_y=True)
even, chosen, kept = np.mean([svm_errors(tumours, 2 * benign - 1, s) for s in range(5)], axis=0)
print(f"mean error over 5 splits: even weights {even:.1%}, GMKL {chosen:.1%}")
print(f"GMKL keeps {kept:.1f} of 30 measurements")

assert abs(chosen - even) < 0.01
assert kept < 10

# %% [markdown]
# The learned weights are about as accurate as even ones. What they gain is a classifier that needs
# about a quarter of the measurements.
#
# ## Exercises
#
# Put your result in `answer`, and run the cell to have it verified.


# %%
def grade(problem, answer):
    print("Not answered yet." if answer is None else um.verify(problem, answer, tol=1e-4))


# %% [markdown]
# **1.** Multiply the narrowest kernel by 10. Use $q_k \le \lambda$ to predict which kernels keep a
# weight. Then solve the dual, and read the weights from its multipliers. What should be done to
# kernels before they are compared?

# %%
boost = np.array([1, 10, 1, 1])

# %% tags=["exercise"]
answer = None

grade(problem.replace(kernels=kernels * boost[:, None, None]), answer)

# %% [markdown]
# **2.** Replace the penalty by $\lambda \lVert w \rVert^2 / 2$. Show that the dual objective
# becomes $y^\top \beta - \lVert q \rVert^2 / (2 \lambda)$. Solve that dual, and recover $w$ by
# stationarity. Is any kernel still dropped?

# %% tags=["exercise"]
answer = None

grade(problem.replace(penalty="squared_l2"), answer)

# %% [markdown]
# **3.** Multiply $C$ by 4 and $\lambda$ by 16. Give the new weights without calling a solver. How
# many of these two parameters need tuning?

# %% tags=["exercise"]
answer = None

grade(problem.replace(C=4 * C, lam=16 * lam), answer)
