"""CVXPY programs to certify: objectives of metric learning, SDPLIB's files, and random ones."""

from collections.abc import Callable
from pathlib import Path

import cvxpy as cp
import numpy as np
from scipy.linalg import sqrtm
from scipy.spatial.distance import cdist

import um2l_cvx as um

KINDS = ("plain", "badly scaled", "nearly infeasible", "on a face", "infeasible", "unbounded")


def objectives(
    X: np.ndarray, y: np.ndarray, judged: np.ndarray, X_kernel: np.ndarray, y_kernel: np.ndarray
) -> tuple[dict[str, Callable[[], cp.Problem]], dict[str, Callable[[float], np.ndarray]]]:
    """Twelve objectives in the manner of published methods, and NumPy solvers for two of them.

    None was checked against its paper. ``judged`` holds triplets of 20 objects, and ``y_kernel`` is
    1 or -1. A solver takes a factor for one term, which is right at 1.
    """
    (n, d), task = X.shape, np.arange(len(X)) % 2
    pairs = np.random.default_rng(0).integers(n, size=(600, 2))
    pairs = pairs[pairs[:, 0] != pairs[:, 1]]
    signs, Z = np.where(y[pairs[:, 0]] == y[pairs[:, 1]], 1, -1), X[pairs[:, 0]] - X[pairs[:, 1]]
    groups = [*np.split(X_kernel, [4, 8], axis=1), X_kernel]
    kernels = np.array([np.exp(-cdist(group, group, "sqeuclidean") / 6) for group in groups])

    S, D = (V.T @ V / len(V) for V in (Z[signs > 0], Z[signs < 0]))
    H, labels = np.eye(len(y_kernel)) - 1 / len(y_kernel), np.outer(y_kernel, y_kernel).ravel()
    centred = (H @ kernels @ H).reshape(4, -1).T

    def triplets_of(rows: np.ndarray) -> np.ndarray:
        return rows[um.make_triplets(X[rows], y[rows], n_neighbors=2, n_impostors=3)]

    triplets, tasks = (
        triplets_of(np.arange(n)),
        [triplets_of(np.flatnonzero(task == t)) for t in (0, 1)],
    )

    def outer(V: np.ndarray) -> np.ndarray:
        return np.einsum("ti,tj->tij", V, V).reshape(len(V), -1)

    def d_M(M: cp.Expression, V: np.ndarray) -> cp.Expression:
        return outer(V) @ cp.vec(M, order="C")

    def leads(points: np.ndarray, t: np.ndarray) -> np.ndarray:
        anchor, near, far = points[t.T]
        return outer(anchor - far) - outer(anchor - near)

    def margins(M: cp.Expression, t: np.ndarray, points: np.ndarray = X) -> cp.Expression:
        return leads(points, t) @ cp.vec(M, order="C")

    def lmnn(M: cp.Expression, t: np.ndarray, pull: float) -> cp.Expression:
        V = np.subtract(*X[np.unique(t[:, :2], axis=0).T])
        return pull * cp.trace(V.T @ V @ M) + cp.sum(cp.pos(1 - margins(M, t)))

    def psd(name: str = "M", side: int = d) -> cp.Variable:
        return cp.Variable((side, side), PSD=True, name=name)

    def minimise(cost: cp.Expression, *constraints: cp.Constraint) -> cp.Problem:
        return cp.Problem(cp.Minimize(cost), list(constraints))

    def diagonal_hinge() -> cp.Problem:
        w = cp.Variable(d, nonneg=True, name="w")
        hinges = cp.pos(1 - leads(X, triplets)[:, :: d + 1] @ w)
        return minimise(cp.sum_squares(w) / 2 + cp.sum(hinges))

    def multi_task() -> cp.Problem:
        shared, own = psd("M0"), [psd("M1"), psd("M2")]
        fits = [
            5 * cp.sum_squares(M) + lmnn(shared + M, t, 1) for M, t in zip(own, tasks, strict=True)
        ]
        return minimise(10 * cp.sum_squares(shared - np.eye(d)) + sum(fits))

    def logistic_pairs() -> cp.Problem:
        excess = d_M(psd(), Z) - cp.Variable(name="b")
        return minimise(cp.mean(cp.logistic(cp.multiply(signs, excess))))

    def hinge_pairs() -> cp.Problem:
        hinges = cp.pos(0.5 - cp.multiply(signs, 1 - d_M(M := psd(), Z)))
        return minimise(cp.mean(hinges) + 0.01 * cp.sum_squares(M))

    def logistic_embedding() -> cp.Problem:
        G = psd("G", 20)
        return minimise(cp.mean(cp.logistic(-margins(G, judged, np.eye(20)))), cp.trace(G) <= 20)

    def boosting() -> cp.Problem:
        return minimise(cp.log_sum_exp(-margins(M := psd(), triplets)) + 0.01 * cp.trace(M))

    def collapsing_classes() -> cp.Problem:
        M, terms = psd(), []
        for i in range(40):
            others = np.delete(np.arange(40), i)
            distances, same = d_M(M, X[i] - X[others]), y[others] == y[i]
            if same.any():
                terms.append(same / same.sum() @ distances + cp.log_sum_exp(-distances))
        return minimise(sum(terms))

    def coupled_tasks() -> cp.Problem:
        A, B = psd("M1"), psd("M2")
        return minimise(5 * cp.sum_squares(A - B) + lmnn(A, tasks[0], 0.1) + lmnn(B, tasks[1], 0.1))

    def unfolding() -> cp.Problem:
        G, lengths = psd("G", 25), cdist(X[:25], X[:25], "sqeuclidean")
        nearest = [sorted((i, j)) for i in range(25) for j in np.argsort(lengths[i])[1:5]]
        i, j = np.unique(nearest, axis=0).T
        kept = d_M(G, np.eye(25)[i] - np.eye(25)[j]) <= lengths[i, j]
        return cp.Problem(cp.Maximize(cp.trace(G) - 2 * cp.sum(G)), [kept])

    def geometric_mean() -> cp.Problem:
        return minimise(cp.trace(S @ (M := psd())) + cp.matrix_frac(np.linalg.cholesky(D), M))

    def lp_kernels() -> cp.Problem:
        alpha = cp.Variable(len(y_kernel), nonneg=True, name="alpha")
        roots = np.linalg.cholesky(kernels + 1e-8 * np.eye(len(y_kernel)))
        norms = cp.hstack([cp.sum_squares(L.T @ cp.multiply(alpha, y_kernel)) for L in roots])
        return cp.Problem(cp.Maximize(cp.sum(alpha) - cp.pnorm(norms, 4) / 2), [alpha <= 1])

    def alignment() -> cp.Problem:
        return minimise(cp.sum_squares(centred @ cp.Variable(4, nonneg=True, name="v") - labels))

    def riccati(factor: float) -> np.ndarray:
        """The M with M S M = D."""
        root = sqrtm(S)
        return np.linalg.solve(root, np.linalg.solve(root, sqrtm(factor * root @ D @ root)).T)

    def coordinate_descent(factor: float) -> np.ndarray:
        Q, q, v = factor * centred.T @ centred, centred.T @ labels, np.zeros(4)
        for k in np.tile(np.arange(4), 2000):
            v[k] = max(v[k] + (q[k] - Q[k] @ v) / Q[k, k], 0)
        return v

    builders = [diagonal_hinge, multi_task, logistic_pairs, hinge_pairs, logistic_embedding]
    builders += [boosting, collapsing_classes, coupled_tasks, unfolding, geometric_mean]
    builders += [lp_kernels, alignment]
    by_hand = {"geometric mean": riccati, "alignment": coordinate_descent}
    return {build.__name__.replace("_", " "): build for build in builders}, by_hand


def read_sdpa(path: Path) -> cp.Problem:
    """Minimise c'x with sum_i x_i F_i - F_0 PSD, from SDPA's sparse format."""
    lines = [line.split() for line in path.read_text().splitlines() if line[:1] not in '"*']
    sides, c = [int(side) for side in lines[2]], np.array(lines[3], dtype=float)
    blocks = [np.zeros((abs(side), abs(side), len(c) + 1)) for side in sides]
    for *place, value in filter(None, lines[4:]):
        matrix, block, i, j = map(int, place)
        blocks[block - 1][i - 1, j - 1, matrix] = blocks[block - 1][j - 1, i - 1, matrix] = value
    x = cp.Variable(len(c), name="x")
    sums = [F[..., 1:].reshape(-1, len(c)) @ x - F[..., 0].ravel() for F in blocks]
    cones = [cp.reshape(S, F.shape[:2], order="C") >> 0 for S, F in zip(sums, blocks, strict=True)]
    return cp.Problem(cp.Minimize(c @ x), cones)


def random_program(seed: int) -> tuple[str, cp.Problem]:
    """One of ``KINDS``, and a program of that kind in a vector x and a PSD matrix M.

    A known point meets every constraint, with room that is tiny for a nearly infeasible program.
    """
    rng = np.random.default_rng(seed)
    kind = KINDS[(0, 1, 2, 1, 3, 2, 0, 1, 4, 5)[seed % 10]]
    n, d = rng.integers(2, 9), rng.integers(2, 6)
    spread = 4 if kind == "badly scaled" else 0

    def scales(*shape: int) -> np.ndarray:
        return 10 ** rng.uniform(-spread, spread, shape)

    own_x, own_M = cp.Variable(n, name="x"), cp.Variable((d, d), PSD=True, name="M")
    x_units, M_units = scales(n), np.sqrt(scales(d))
    x, M = cp.multiply(1 / x_units, own_x), cp.multiply(1 / np.outer(M_units, M_units), own_M)
    L = rng.normal(size=(d, d + 2))
    L -= L.mean(axis=0) * (kind == "on a face")
    own_x.value, own_M.value = x_units * rng.normal(size=n), np.outer(M_units, M_units) * (L @ L.T)

    def affine(rows: int) -> cp.Expression:
        of_M = rng.normal(size=(rows, d * d)) / d @ cp.vec(M, order="C")
        return rng.normal(size=(rows, n)) @ x + of_M + rng.normal(size=rows)

    def convex() -> cp.Expression:
        z = affine(rng.integers(2, 7))
        positive = z - z.value + rng.uniform(1, 3, z.size)
        return rng.choice(
            [
                lambda: cp.sum(cp.pos(z)),
                lambda: cp.norm(z, "inf"),
                lambda: cp.norm(z),
                lambda: cp.sum_squares(z),
                lambda: cp.sum(cp.huber(z)),
                lambda: cp.sum(cp.logistic(z)),
                lambda: cp.log_sum_exp(z),
                lambda: -cp.sum(cp.entr(positive)),
                lambda: cp.sum(cp.power(positive, rng.uniform(1.1, 3), approx=False)),
                lambda: -cp.geo_mean(positive),
                lambda: cp.lambda_max(M) + z[0],
                lambda: -cp.log_det(M + np.eye(d)) + z[0],
            ]
        )()

    def room() -> float:
        return 10 ** rng.uniform(-9, -4) if kind == "nearly infeasible" else rng.uniform(0.1, 2)

    constraints = [cp.norm(x, 1) + cp.trace(M) <= 100]
    for _ in range(rng.integers(1, 4)):
        term, unit = convex(), scales()
        constraints.append(unit * term <= unit * (term.value + room()))
    if equalities := rng.integers(min(n, 4)):
        z = cp.multiply(scales(equalities), affine(equalities))
        constraints.append(z == z.value)
    z = affine(1)
    if kind == "nearly infeasible":
        constraints += [z <= z.value + room(), z >= z.value - room()]
    if kind == "infeasible":
        constraints.append(cp.norm(cp.hstack([z, x])) <= cp.sum(z) - 10 ** rng.uniform(-5, 0))
    if kind == "on a face":
        constraints.append(rng.choice([cp.sum(M) == 0, cp.mean(M) <= 0, cp.sum(M, axis=0) == 0]))
    cost = scales() * (convex() + rng.uniform() * convex() + cp.sum(affine(1)))
    if kind == "unbounded":
        free = cp.Variable(name="t")
        cost, constraints = cost - 10 ** rng.uniform(-4, 0) * free, [*constraints, free >= z]
    return kind, cp.Problem(
        cp.Maximize(-cost) if rng.integers(2) else cp.Minimize(cost), constraints
    )
