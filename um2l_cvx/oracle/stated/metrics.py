"""Models that learn metrics, or a similarity."""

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


def lmnn(
    pull: Array,
    near: Array,
    far: Array,
    *,
    mu: float,
    w: Array,
    margin: Array,
    loss: Loss,
    penalty: Function,
) -> Program:
    """LMNN as an SDP (Weinberger and Saul, 2009).

    ``pull`` has a row for each target pair, and ``near`` and ``far`` one for each triplet. The
    multiplier of ``margin`` is mu w alpha; it is zero beyond the margin.
    """
    M, xi = symmetric("M", pull.shape[1]), cp.Variable(len(near), nonneg=loss.vanishes)
    lead = d(M, far) - d(M, near)
    cost = (1 - mu) * cp.sum(d(M, pull)) + mu * w @ loss(xi) + penalty(M)
    constraints = {"margin": lead >= margin - xi, "psd": M >> 0}
    return Program(cp.Minimize(cost), {"M": M, "xi": xi}, constraints, slacks={"xi": margin - lead})


def pairs(
    Z: Array,
    s: Array,
    *,
    threshold: float | None,
    w: Array,
    margin: Array,
    loss: Loss,
    penalty: Function,
) -> Program:
    """A metric and a threshold b that tell similar pairs, with s = 1, from others, with s = -1.

    With the logistic loss and no margin it is LDML (Guillaumin, Verbeek and Schmid, 2009). b is a
    variable unless it is given. The multiplier of ``margin`` is w alpha / sum w.
    """
    M, xi = symmetric("M", Z.shape[1]), cp.Variable(len(Z), nonneg=loss.vanishes)
    b = cp.Variable() if threshold is None else threshold
    lead = cp.multiply(s, b - d(M, Z))
    return Program(
        cp.Minimize(w / w.sum() @ loss(xi) + penalty(M)),
        {"M": M, "b": b, "xi": xi} if threshold is None else {"M": M, "xi": xi},
        {"margin": lead >= margin - xi, "psd": M >> 0},
        slacks={"xi": margin - lead},
    )


def scml(near: Array, far: Array, basis: Array, *, lam: float) -> Program:
    """SCML-Global (Shi, Bellet and Sha, 2014): M = sum_b w_b v_b v_b' over the rows of ``basis``.

    The multiplier of ``margin`` is alpha / T.
    """
    w, xi = cp.Variable(len(basis)), cp.Variable(len(near), nonneg=True)
    lead = ((far @ basis.T) ** 2 - (near @ basis.T) ** 2) @ w
    cost = cp.mean(xi) + lam * cp.sum(w)
    constraints = {"margin": lead >= 1 - xi, "nonnegative": w >= 0}
    return Program(cp.Minimize(cost), {"w": w, "xi": xi}, constraints, slacks={"xi": 1 - lead})


def bilinear(X: Array, triplets: IntArray, *, lam: float) -> Program:
    """The loss of OASIS (Chechik et al., 2009) for s(i, j) = x_i' W x_j, over all triplets at once
    and with W held near I. For the cosine form the rows of X have length 1.

    A variable Y = X W keeps the program sparse. The multiplier of ``margin`` is alpha / T.
    """
    (anchor, near, far), identity = triplets.T, np.eye(X.shape[1])
    W, Y = cp.Variable(identity.shape), cp.Variable(X.shape)
    xi = cp.Variable(len(triplets), nonneg=True)
    lead = cp.sum(cp.multiply(Y[anchor], X[near] - X[far]), axis=1)
    return Program(
        cp.Minimize(cp.mean(xi) + lam * cp.sum_squares(W - identity)),
        {"W": W, "Y": Y, "xi": xi},
        {"mapped": Y == X @ W, "margin": lead >= 1 - xi},
        slacks={"Y": X @ W, "xi": 1 - lead},
    )


def mmc(S: Array, D: Array, *, form: str, diagonal: bool) -> Program:
    """MMC (Xing et al., 2003), for the similar pairs S and the dissimilar pairs D.

    The multiplier of ``distance`` is 1 / (2 sqrt(d_M)).
    """
    if diagonal:
        w = cp.Variable(S.shape[1])
        variables, cone, spent, d_M = {"w": w}, {"nonnegative": w >= 0}, S**2 @ w, D**2 @ w
    else:
        M = symmetric("M", S.shape[1])
        variables, cone, spent, d_M = {"M": M}, {"psd": M >> 0}, d(M, S), d(M, D)
    constraints = {"budget": cp.sum(spent) <= 1, **cone}
    if form == "squared":
        return Program(cp.Maximize(cp.sum(d_M)), variables, constraints)
    variables["squared"] = squared = cp.Variable(len(D))
    constraints["distance"] = squared <= d_M
    gain = cp.sum(cp.sqrt(squared))
    return Program(cp.Maximize(gain), variables, constraints, slacks={"squared": cp.pos(d_M)})


def dml_eig(S: Array, D: Array) -> Program:
    """DML-eig (Ying and Li, 2012), for the similar pairs S and the dissimilar pairs D.

    The multipliers of ``distance`` are the paper's u, a point of the simplex.
    """
    M, t = symmetric("M", S.shape[1]), cp.Variable()
    constraints = {"distance": d(M, D) >= t, "budget": cp.sum(d(M, S)) <= 1, "psd": M >> 0}
    return Program(cp.Maximize(t), {"M": M, "t": t}, constraints, slacks={"t": cp.min(d(M, D))})


def log_det_divergence(M: cp.Expression, R: Array) -> cp.Expression:
    """From M to the prior (R'R)⁻¹."""
    return cp.sum(d(M, R)) - cp.log_det(M) - 2 * np.linalg.slogdet(R)[1] - len(R)


def itml(R: Array, Z: Array, *, delta: Array, gamma: float) -> Program:
    """ITML (Davis et al., 2007), for the prior (R'R)⁻¹.

    A row of Z is a pair's difference over the root of its bound, and delta is +1 if the pair is
    similar and -1 if not. The slack ``s`` is the bound that the pair meets, over the one it was
    given. The multiplier of ``bounds`` is alpha.
    """
    M, s = symmetric("M", len(R)), cp.Variable(len(Z))
    cost = log_det_divergence(M, R) + gamma * cp.sum(s - cp.log(s) - 1)
    constraints = {"bounds": cp.multiply(delta, d(M, Z)) <= cp.multiply(delta, s)}
    best = cp.multiply(delta, cp.maximum(cp.multiply(delta, d(M, Z)), delta))
    return Program(cp.Minimize(cost), {"M": M, "s": s}, constraints, slacks={"s": best})


def lsml(R: Array, near: Array, far: Array, *, w: Array, lam: float) -> Program:
    """LSML (Liu et al., 2012), for the prior (R'R)⁻¹.

    With the squared distances a and b, a loss is at most e exactly when sqrt a <= sqrt b + sqrt e.
    Squared, that is a <= b + e + 2 g for some g with g² <= b e, which is a second-order cone. The
    multiplier of ``residual`` is w alpha / (1 + alpha).
    """
    M, (b, e, g) = symmetric("M", len(R)), (cp.Variable(len(w)) for _ in "beg")
    apart = 1.0 * far.any(axis=1)  # elsewhere b is a dummy, since 0 leaves the cone no interior
    constraints = {
        "far": b == d(M, far) + (1 - apart),
        "residual": d(M, near) <= e + cp.multiply(apart, b + 2 * g),
        "mean": cp.SOC(b + e, cp.vstack([2 * g, b - e]), axis=0),
    }
    loss = cp.pos(cp.sqrt(cp.pos(d(M, near))) - cp.sqrt(cp.multiply(apart, b))) ** 2
    slacks = {"b": cp.pos(d(M, far)) + (1 - apart), "e": loss, "g": cp.sqrt(cp.multiply(b, e))}
    cost = w @ e + lam * log_det_divergence(M, R)
    return Program(cp.Minimize(cost), {"M": M, "b": b, "e": e, "g": g}, constraints, slacks=slacks)


def sdml(R: Array, S: Array, D: Array, *, eta: float, lam: Array) -> Program:
    """SDML (Qi et al., 2009), for the prior (R'R)⁻¹ and the similar and dissimilar pairs S and D.

    Above the diagonal, 2 U is the difference of the multipliers of ``above`` and ``below``.
    """
    M, upper = symmetric("M", len(R)), np.triu_indices(len(R), 1)
    entries, size = M[upper], cp.Variable(len(upper[0]))
    pairs = cp.sum(cp.multiply(S.T @ S - D.T @ D, M))
    return Program(
        cp.Minimize(log_det_divergence(M, R) + eta * pairs + 2 * lam[upper] @ size),
        {"M": M, "size": size},
        {"above": size >= entries, "below": size >= -entries},
        slacks={"size": cp.abs(entries)},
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
