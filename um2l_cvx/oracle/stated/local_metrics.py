"""Models that learn several metrics."""

from collections.abc import Sequence

import cvxpy as cp
import numpy as np

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle.stated import Function, Loss, d, symmetric


def um2l(
    near: Array,
    far: Array,
    *,
    kappa_near: Function,
    kappa_far: Function,
    w: Array,
    margin: Array,
    loss: Loss,
    penalties: Sequence[Function],
) -> Program:
    """UM²L (Ye, Zhan, Si, Jiang and Zhou, 2016), with a metric for each of the ``penalties``.

    Each kappa makes one distance of a pair's K distances, a column of its argument. The program is
    convex if ``kappa_near`` is convex and ``kappa_far`` concave, as a maximum and a minimum are, or
    sums with fixed weights. The multiplier of ``margin`` is w alpha / sum w.
    """
    M = {f"M_{k}": symmetric(f"M_{k}", near.shape[1]) for k in range(len(penalties))}
    xi = cp.Variable(len(near), nonneg=loss.vanishes)

    def distances(V: Array) -> cp.Expression:
        return cp.vstack([d(M_k, V) for M_k in M.values()])

    lead = kappa_far(distances(far)) - kappa_near(distances(near))
    omega = sum(penalty(M_k) for penalty, M_k in zip(penalties, M.values(), strict=True))
    cones = {f"psd_{k}": M_k >> 0 for k, M_k in enumerate(M.values())}
    return Program(
        cp.Minimize(w / w.sum() @ loss(xi) + omega),
        {**M, "xi": xi},
        {"margin": lead >= margin - xi, **cones},
        slacks={"xi": margin - lead},
    )


def plml_weights(
    X: Array, U: Array, links: IntArray, s: Array, *, lambda_1: float, lambda_2: float
) -> Program:
    """PLML's first problem (Wang, Woznica and Kalousis, 2012): each row as a convex combination of
    the anchors U, which changes little along the links.

    The last term is lambda_2 tr(W' L W), for the Laplacian L of the similarities s.
    """
    G = np.sum((X[:, None] - U) ** 2, axis=2)
    W, root = cp.Variable(G.shape), np.sqrt(lambda_2 * s)[:, None]
    cost = cp.sum_squares(X - W @ U) + lambda_1 * cp.sum(cp.multiply(G, W))
    if root.any():
        cost += cp.sum_squares(cp.multiply(root, W[links[:, 0]] - W[links[:, 1]]))
    constraints = {"nonnegative": W >= 0, "sum": cp.sum(W, axis=1) == 1}
    return Program(cp.Minimize(cost), {"W": W}, constraints)


def plml(
    near: Array, far: Array, W: Array, targets: IntArray, *, alpha_1: float, alpha_2: float
) -> Program:
    """PLML's second problem: LMNN in which triplet t measures with sum_k W_tk M_k.

    ``targets`` has one triplet of each target pair. The multiplier of ``margin`` is alpha.
    """
    M = {f"M_{k}": symmetric(f"M_{k}", near.shape[1]) for k in range(W.shape[1])}
    xi = cp.Variable(len(near), nonneg=True)

    def d_W(V: Array) -> cp.Expression:
        return sum(cp.multiply(W[:, k], d(M_k, V)) for k, M_k in enumerate(M.values()))

    lead, pull = d_W(far) - d_W(near), cp.sum(d_W(near)[targets])
    cones = {f"psd_{k}": M_k >> 0 for k, M_k in enumerate(M.values())}
    return Program(
        cp.Minimize(alpha_1 * sum(map(cp.sum_squares, M.values())) + cp.sum(xi) + alpha_2 * pull),
        {**M, "xi": xi},
        {"margin": lead >= 1 - xi, **cones},
        slacks={"xi": 1 - lead},
    )
