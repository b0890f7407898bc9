"""Problems in log det: ITML's Lagrangian, the graphical lasso's dual, and an analytic centre."""

from collections.abc import Iterator
from itertools import islice

import numpy as np
from scipy.linalg import lapack, solve_triangular

from um2l_cvx._base.types import Array
from um2l_cvx._numerics.linalg import symmetrize

#: An entry within this share of its bound may be held there.
_NEAR = 1e-3
_CG_STEPS, _BACKTRACKS = 100, 40
#: The search for a definite point: its rounds, the steps in each, and the least eigenvalue that
#: is told from zero.
_ROUNDS, _STEPS, _SINGULAR = 60, 4, 1e-12
_CENTRING_STEPS = 200
_CENTRED = 1e-14  # the squared Newton decrement at which to stop
_DIVERGED = 1e13  # multipliers this large show that there is no interior


def inverse_factor(root: Array, Z: Array, a: Array) -> Array | None:
    """A lower triangular L with (L L')⁻¹ = root' root + sum a zz' over the rows z of Z, or None if
    that is not definite.

    The positive terms are factored without being squared, since the data may dwarf the root. The
    columns are reversed meanwhile, which turns QR's upper triangle into a lower one.
    """
    rows = Z[:, ::-1] * np.sqrt(np.abs(a))[:, None]
    R = np.linalg.qr(np.vstack([rows[a > 0], root[::-1, ::-1]]), mode="r")
    U = lapack.dtrtri(R)[0]
    taken = rows[a < 0] @ U
    rest, failed = lapack.dpotrf(np.eye(len(U)) - taken.T @ taken)
    return None if failed else np.ascontiguousarray((U @ lapack.dtrtri(rest)[0])[::-1, ::-1])


def _factored(W: Array) -> tuple[float, Array]:
    """log det W and Cholesky's factor; -inf if W is not definite."""
    L, failed = lapack.dpotrf(W, lower=True)
    return (-np.inf if failed else 2 * float(np.log(L.diagonal()).sum())), L


def ascent(S: Array, box: Array, U: Array) -> Iterator[tuple[Array, Array]]:
    """U and M = (S + U)⁻¹ along projected Newton steps (Bertsekas, 1982), while they gain."""
    value, L = _factored(S + U)
    while value > -np.inf:
        V = lapack.dtrtri(L, lower=True)[0]
        M = V.T @ V
        yield U, M
        pull = M / (1 + np.outer(M.diagonal(), M.diagonal()) + M * M)  # each entry's own step
        room = box - np.sign(M) * U
        held = room <= np.minimum(_NEAR * box, np.abs(pull))
        step = np.where(held, pull, _newton_step(S + U, M, ~held))
        for length in 0.5 ** np.arange(_BACKTRACKS):
            trial = np.clip(U + length * step, -box, box)
            found, factor = _factored(S + trial)
            slope = float(np.vdot(M, trial - U))
            if slope > 0 and found >= value + 1e-4 * slope - 1e-14 * (len(S) + abs(value)):
                break
        else:
            return
        U, value, L = trial, found, factor


def _newton_step(W: Array, M: Array, free: Array) -> Array:
    """Solve M D M = M on the free entries by conjugate gradients. With all of them free, the
    preconditioner W R W would be exact."""
    step, residual = np.zeros(M.shape), M * free
    direction = (W @ residual @ W) * free
    size = first = float(np.vdot(residual, direction))
    for _ in range(_CG_STEPS):
        if size <= max(min(1e-2, first), 1e-12) * first:
            break
        image = (M @ direction @ M) * free
        length = size / np.vdot(direction, image)
        step, residual = step + length * direction, residual - length * image
        scaled = (W @ residual @ W) * free
        size, previous = float(np.vdot(residual, scaled)), size
        direction = scaled + size / previous * direction
    return symmetrize(step)


def definite_point(S: Array, box: Array) -> Array | None:
    """A U in the box for which S + U is definite, or None if there seems to be none.

    If shrinking the entries of S gives none, its diagonal is raised, and then lowered again in
    stages as the ascent makes room. An M along which the primal falls for ever ends the search.
    """
    off = np.abs(S - np.eye(len(S)))
    share = float(np.min(box[off > 0] / off[off > 0], initial=1.0))
    trials = [np.clip(-t * S, -box, box) for t in (1.0, share)]
    U = max(trials, key=lambda trial: _factored(S + trial)[0])
    least = float(np.linalg.eigvalsh(S + U)[0])
    lift = 0.0 if least > _SINGULAR else 1 - least
    for _ in range(_ROUNDS):
        if least > max(_SINGULAR, 0.1 * lift):
            return U
        if least + lift < _SINGULAR:
            break
        *_, (U, M) = islice(ascent(S + lift * np.eye(len(S)), box, U), _STEPS)
        if np.vdot(S, M) + np.vdot(box, np.abs(M)) <= 0:
            break
        least = float(np.linalg.eigvalsh(S + U)[0])
        lift -= 0.7 * (least + lift)
    return None


def analytic_centre(A: Array, b: Array, signs: Array) -> tuple[Array | None, Array]:
    """N > 0 with tr(A_i N) = b_i where signs_i is 0, and tr(A_i N) < b_i where it is 1.

    It minimises tr N - log det N, and the like for each slack. Returns a factor of N, or None,
    and the multipliers nu: without an N, sum nu_i A_i is nearly PSD, and nu'b nearly <= 0.
    """
    nu, eye = np.zeros(len(b)), np.eye(A.shape[1])
    for _ in range(_CENTRING_STEPS):
        try:
            root = np.linalg.cholesky(eye + np.tensordot(nu, A, 1))
        except np.linalg.LinAlgError:
            break
        W, slacks = solve_triangular(root, eye, lower=True), signs / (1 + signs * nu)
        seen = W @ A @ W.T
        flat = seen.reshape(len(b), -1)
        gradient = np.trace(seen, axis1=1, axis2=2) + slacks - b
        H = flat @ flat.T + np.diag(slacks**2)
        size = np.sqrt(H.diagonal()) + 1e-150
        scaled = H / np.outer(size, size) + 1e-15 * np.eye(len(b))
        step = np.linalg.solve(scaled, gradient / size) / size
        if gradient @ step <= _CENTRED:
            return W.T, nu
        # Along the step, the dual is sum log(1 + t rate) - t step'b.
        rates = np.r_[np.linalg.eigvalsh(np.tensordot(step, seen, 1)), step * slacks]
        low, high = 0.0, min(0.999 / max(-rates.min(), 1e-300), 1e3)
        for _ in range(60):
            t = (low + high) / 2
            low, high = (t, high) if np.sum(rates / (1 + t * rates)) > step @ b else (low, t)
        nu = nu + (1.0 if gradient @ step < 1e-4 else high) * step
        if np.abs(nu).max() > _DIVERGED:
            break
    return None, nu
