# %% [markdown]
# # Metrics with a kernel
#
# A metric $M$ is a linear map, and no linear map parts two rings. A kernel $k$ stands for a curved
# map $\phi$, with $k(x, y) = \phi(x)^\top \phi(y)$. We can learn $M$ on $\phi(x)$ with the programs
# that we already have.

# %%
import matplotlib.pyplot as plt
import numpy as np
from sklearn.datasets import make_circles

import um2l_cvx as um

X, y = make_circles(30, noise=0.08, factor=0.4, random_state=0)
triplets, sigma = um.make_triplets(X, y, n_neighbors=3, n_impostors=3), 0.5

# %% [markdown]
# ## Finitely many coordinates are enough
#
# The loss sees $M$ only on the span of the $n$ rows' images, and a trace penalty charges for any
# weight outside it. So the optimum lies in that span. Any $\Phi$ with $\Phi \Phi^\top = K$ holds
# the rows' coordinates in an orthonormal basis of it, and two such differ by a rotation, which
# changes neither the loss nor the trace.

# %%
K = um.rbf_kernel(X, sigma=sigma)
values, vectors = np.linalg.eigh(K)
options = {"penalty": "trace", "lam": 0.01}
by_eigenvectors, by_cholesky = (
    um.solve(um.UM2LProblem(Phi, triplets, **options)).objective
    for Phi in (vectors * np.sqrt(values), np.linalg.cholesky(K))
)

assert np.isclose(by_eigenvectors, by_cholesky)

# %% [markdown]
# ## New rows
#
# If $K = V \Lambda V^\top$, a new row $x$ has the coordinates $\Lambda^{-1/2} V^\top k_x$, where
# $k_x$ holds its kernel values with the $n$ rows. The option `kernel` does all of this. For a large
# set it spans only some of the rows, the landmarks, which is Nyström's method.

# %% alt="The learned coordinate's level curves follow the two rings."
kernel = {"kernel": "rbf", "sigma": sigma}
model = um.UM2L(kernel=kernel, standardize=False, n_metrics=1, tol=1e-6, **options)
model.fit(X, triplets=triplets)

assert np.isclose(model.solution_.objective, by_cholesky)

grid = np.dstack(np.meshgrid(*2 * [np.linspace(-1.3, 1.3, 60)]))
first = model.transform(grid.reshape(-1, 2))[:, 0].reshape(60, 60)
_, ax = plt.subplots(figsize=(3.2, 3), layout="constrained")
ax.contour(grid[..., 0], grid[..., 1], first, colors="0.7", linewidths=0.7)
ax.scatter(*X.T, s=14, c=np.where(y, "C0", "C1"), zorder=2)
ax.set(aspect="equal")
plt.show()

# %% [markdown]
# ## Exercise
#
# Why does the penalty matter more with a kernel?
#
# **Answer.** With as many coordinates as rows, some $M$ sends each class to a point. Without a
# penalty, LMNN's optimum is then zero for any labels, even random ones.

# %%
shuffled = np.random.default_rng(0).permutation(y)

assert um.LMNN.textbook(kernel=kernel).fit(X, shuffled).certificate_.zero
