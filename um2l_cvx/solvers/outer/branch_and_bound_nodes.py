"""The convex relaxations at a search's nodes. Each array has a first axis for the nodes."""

from dataclasses import replace
from typing import Any

import numpy as np

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._numerics.pairs import pair_differences
from um2l_cvx.problems.loss import Hinge
from um2l_cvx.problems.margins.comparisons import Listed, Side
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.problems.penalties.constraints import UnitTrace
from um2l_cvx.problems.penalties.norms import L21, Frobenius, Trace
from um2l_cvx.problems.rounding import gamma

OPEN = -1
_MOST_TERMS = 2**23  # in the Hessian of one node, over all its triplets
_STEPS, _CUTS = 40, 10  # of Newton's method, and of each step's length
_BARRIER, _ROUGH = (
    0.02,
    0.1,
)  # shares of the cutoff: the first barrier's cost, and a gap to split at
_PATIENCE = 8  # steps after which a node that must be split is left with the bound that it has
_SMOOTH = 0.3  # what a tie between metrics may cost, as a share of the barrier's weight
_INWARDS = 0.003  # the share of a parent's point that is replaced by a definite one


class Relaxations:
    """A *slot* is a distinct pair on a non-convex side, and a *choice* gives each slot a metric.

    The problem's optimum is the least of its subproblems' over all choices. A slot that is still
    ``OPEN`` counts 0 on the near side and the sum over the metrics on the far side, which is at
    least as favourable as any metric it may be given.
    """

    def __init__(self, problem: UM2LProblem) -> None:
        self.problem, self.size = problem, 0
        self.slots: dict[str, IntArray] = {}  # each triplet's slot, by side
        for name in problem.non_convex_sides:
            pairs, position = np.unique(problem.sides[name].pair, return_inverse=True)
            self.slots[name] = self.size + position
            self.size += len(pairs)
        differences = pair_differences(problem.X, problem.listed.pairs)
        self.z = {name: differences[side.pair] for name, side in problem.sides.items()}

    def weights(self, name: str, choices: IntArray) -> Any:
        """(nodes, K, T): how much each metric counts on a side; None where kappa still chooses."""
        K, given = self.problem.n_metrics, self.problem.sides[name].weights
        if name not in self.slots:
            return None if given is None else np.tile(given.T, (len(choices), 1, 1))
        chosen = choices[:, None, self.slots[name]]
        return 1.0 * ((chosen == np.arange(K)[:, None]) | ((chosen == OPEN) & (name == "far")))

    def relaxed(self, choice: IntArray) -> MarginProblem:
        problem, sides = self.problem, self.problem.sides
        for name in self.slots:
            sides[name] = Side(sides[name].pair, weights=self.weights(name, choice[None])[0].T)
        listed = Listed(problem.listed.pairs, sides["near"], sides["far"], problem.n_metrics)
        return MarginProblem(replace(problem.margins, comparisons=listed), problem.cone)

    def options(self, choice: IntArray) -> list[int]:
        """The metrics worth giving the next slot: unused ones with equal penalties are alike."""
        used, penalties = set(choice.tolist()), self.problem.penalty_choices
        unused = [k for k in range(len(penalties)) if k not in used]
        first = {penalties[k]: k for k in reversed(unused)}
        return sorted(used - {OPEN} | set(first.values()))

    def overlooked(self, choices: IntArray, x: Array) -> tuple[Array, IntArray]:
        """The loss that each relaxation leaves out at its x, and the open slot to choose next. That
        is the one whose children would add most to the loss there, by their geometric mean."""
        each, true, eased, fit = {}, {}, {}, self.problem.margins.fit
        for name, side in self.problem.sides.items():
            D = each[name] = np.einsum("bkti,ti->bkt", self.z[name] @ x, self.z[name])
            weights = self.weights(name, choices)
            weighted = None if weights is None else (weights * D).sum(1, keepdims=True)
            true[name] = getattr(D, side.extreme)(1, keepdims=True) if side.extreme else weighted
            eased[name] = true[name] if weighted is None else weighted

        def losses(sides: dict[str, Any]) -> Array:
            return fit.scale * fit.weigh(fit.loss.value(fit.margin + sides["near"] - sides["far"]))

        counted, rises = losses(eased), np.zeros((*x.shape[:2], self.size))
        hidden = losses(true) - counted
        for name, slots in self.slots.items():  # under OVS, one open side can hide the other's loss
            rise = losses(eased | {name: each[name]}) - counted + hidden * (len(self.slots) - 1)
            places = np.arange(0, rises.size, self.size)[:, None] + slots
            rises += np.bincount(places.ravel(), rise.ravel(), rises.size).reshape(rises.shape)
        merit = np.where(choices == OPEN, np.log(np.maximum(rises, 1e-300)).sum(axis=1), -np.inf)
        # Solvers take their scale from the near pairs, so the first choice is of one of those.
        merit[(choices == OPEN).all(axis=1), next(iter(self.slots.values())).max() + 1 :] = -np.inf
        return hidden.sum(axis=(1, 2)), merit.argmax(axis=1)


def suits_newton(problem: UM2LProblem) -> bool:
    margins, (K, d, _) = problem.margins, problem.shape
    parts: list[Any] = [g for penalty in margins.penalties for g in penalty.parts]
    return (
        isinstance(margins.fit.loss, Hinge)
        and margins.fit.loss.q > 0
        and problem.sides["near"].extreme != "max"
        and margins.support.is_whole
        and all(isinstance(g, Trace | Frobenius | L21 | UnitTrace) and not g.is_nil for g in parts)
        and problem.listed.count * (K * d * (d + 1) // 2) ** 2 <= _MOST_TERMS
    )


def _outer(A: Array, B: Array) -> Array:
    return np.einsum("ti,tj->tij", A, B).reshape(len(A), -1)


def _times(A: Any, B: Array) -> Array:
    """A @ B, as one product rather than one for each node."""
    return (A.reshape(-1, len(B)) @ B).reshape(*A.shape[:-1], -1)


class Newton:
    """Newton's method on many small relaxations in step, each with a barrier of some weight mu.

    A minimum over the metrics is smoothed, at a temperature in proportion to mu. Each step predicts
    multipliers, and only ``_bound`` says what they show.
    """

    def __init__(self, nodes: Relaxations) -> None:
        margins, (K, d, _), T = nodes.problem.margins, nodes.problem.shape, len(nodes.z["near"])
        self.nodes, self.margin = nodes, margins.fit.margin
        self.loss: Any = margins.fit.loss
        self.w = margins.fit.scale * margins.fit.weigh(np.ones(T))
        # Metric k costs trace_k tr M + rows_k ‖M‖_2,1 + ridge_k ‖M‖² + constant_k.
        self.trace, self.rows, self.ridge, self.constant = costs = np.zeros((4, K))
        for k, penalty in enumerate(margins.penalties):
            for g in penalty.parts:
                if isinstance(g, Frobenius):
                    costs[:, k] += g.lam * np.array([-2 * g.centre, 0, 1, d * g.centre**2])
                elif isinstance(g, Trace | L21):
                    costs[int(isinstance(g, L21)), k] += g.lam
        self.unit_trace = np.array([margins.fixes_trace(k) for k in range(K)])
        upper = np.eye(d * d)[np.triu(np.ones((d, d))).ravel() > 0].reshape(-1, d, d)
        self.basis = np.maximum(upper, upper.mT)  # of the symmetric matrices
        self.flat = self.basis.reshape(-1, d * d)
        traces = np.kron(np.eye(K)[self.unit_trace], np.einsum("aii->a", self.basis))
        self.held = traces.T @ traces / d  # projects onto the steps that a unit trace forbids
        self.zz = [_outer(z, z) for z in nodes.z.values()]
        N, F = [zz @ self.flat.T for zz in self.zz]
        self.products = _outer(N, N), _outer(N, F), _outer(F, F)
        squares = np.vstack(self.zz).mean(axis=0)[:: d + 1]
        self.units = np.where(squares > 0, squares, squares.max() or 1.0)

    @np.errstate(all="ignore")
    def solve(self, choices: IntArray, x: Array, cutoff: float) -> tuple[Array, Array, Array]:
        """Bounds, points and their values. A node is left once it is known which side it is on."""
        (B, K, d, _), T = x.shape, len(self.w)
        nears, fars = (self.nodes.weights(name, choices) for name in ("near", "far"))
        size = (np.einsum("bkii->bki", x) @ self.units).mean(axis=1) / d + self.loss.q
        x = x + _INWARDS * size[:, None, None, None] * np.diag(1 / self.units)
        x /= np.where(self.unit_trace, np.einsum("bkii->bk", x), 1)[..., None, None]
        lower, values, live = np.zeros(B), np.full(B, np.inf), np.arange(B)
        mus, free = np.full(B, _BARRIER * cutoff / (K * d)), np.eye(len(self.held)) - self.held
        for number in range(_STEPS):
            M, near, mu = x[live], nears[live], mus[live]
            given = None if fars is None else fars[live]
            (n, F), tau = self._distances(M, near), _SMOOTH * T * mu[:, None, None]
            (loss, alpha, far), (cost, G) = self._fit(n, F, given, tau), self._penalty(M)
            bend = ((alpha > 0) & (alpha < self.loss.cap)) / self.loss.q
            try:
                R = np.linalg.inv(np.linalg.cholesky(M))
                H = self._fit_curvature(near, far, bend, alpha / tau * (given is None))
                H[:, range(K), range(K)] += self._own_curvature(M, R.mT @ R, mu)
                g = self._scatter(alpha, near, far) + G - mu[:, None, None, None] * R.mT @ R
                g = _times(g.reshape(-1, K, d * d), self.flat.T).reshape(len(M), -1, 1)
                H = H.swapaxes(2, 3).reshape(len(M), *free.shape)
                step = -np.linalg.solve(free @ H @ free + self.held, free @ g)
                D = _times(step.reshape(len(M), K, -1), self.flat).reshape(M.shape)
                growth = np.linalg.eigvalsh(R @ D @ R.mT).reshape(len(M), -1)
            except np.linalg.LinAlgError:
                break
            (dn, dF), fall = self._distances(D, near), -(step * g).sum(axis=(1, 2))

            shift = (far * dF).sum(axis=1, keepdims=True)
            alpha = np.clip(alpha + bend * (dn - shift), 0, self.loss.cap * (1 - gamma(4 * K + 8)))
            side = F.min(axis=1) if given is None else (far * F).sum(axis=1)
            if given is None:
                far = far * np.maximum(1 - (dF - shift) / tau, 1e-9)
                far /= far.sum(axis=1, keepdims=True)
            lower[live] = np.fmax(lower[live], self._bound(alpha, near, far, M + D, cutoff))
            values[live] = self.loss.value(self.margin + n[:, 0] - side) @ self.w + cost
            enough = lower + _ROUGH * cutoff if number < _PATIENCE else np.inf
            going = ((lower < cutoff) & (values >= np.minimum(cutoff, enough)))[live]

            t, at = 0.9 / np.maximum(-growth.min(axis=1), 0.9), np.flatnonzero(going)
            for _ in range(_CUTS):
                if at.size:
                    s, held = t[at, None, None], None if given is None else given[at]
                    there = self._fit(n[at] + s * dn[at], F[at] + s * dF[at], held, tau[at])[0]
                    there += self._penalty(M[at] + s[..., None] * D[at])[0]
                    there -= mu[at] * np.log1p(s[:, 0] * growth[at]).sum(axis=1)
                    at = at[~(there <= (loss + cost - 0.05 * t * fall)[at])]
                    t[at] /= 3
            going[at] = False
            mus[live] *= np.select([fall < 3 * mu, (t < 0.15) & (fall > 30 * mu)], [0.25, 3], 1)
            if not (live := live[going]).size:
                break
            x[live] += t[going, None, None, None] * D[going]
        return lower, x, values

    def _distances(self, M: Array, near: Array) -> tuple[Array, Array]:
        """Each triplet's near side, and its far pair under each metric."""
        N, F = (_times(M.reshape(*M.shape[:2], -1), zz.T) for zz in self.zz)
        return np.einsum("bkt,bkt->bt", near, N)[:, None], F

    def _fit(self, n: Array, F: Array, far: Any, tau: Array) -> tuple[Array, Array, Array]:
        """The smoothed loss, its slopes, and the weights of the metrics on the far side."""
        if far is None:
            least = F.min(axis=1, keepdims=True)
            far = np.exp(np.maximum((least - F) / tau, -40))
            total = far.sum(axis=1, keepdims=True)
            far, r = far / total, self.margin + n - least + tau * np.log(total)
        else:
            r = self.margin + n - (far * F).sum(axis=1, keepdims=True)
        alpha = self.loss.gradient(r)
        return (alpha * (r - self.loss.q / 2 * alpha))[:, 0] @ self.w, alpha, far

    def _penalty(self, M: Array) -> tuple[Array, Array]:
        """Its value, and its gradient. Under a norm, that is the witness of its conjugate."""
        norms = np.sqrt(np.einsum("bkij,bkij->bki", M, M))
        value = np.einsum("bkii->bk", M) @ self.trace + norms.sum(axis=2) @ self.rows
        value += (norms**2).sum(axis=2) @ self.ridge + self.constant.sum()
        half = M * (self.rows[:, None] / 2 / norms + self.ridge[:, None])[..., None]
        return value, half + half.mT + self.trace[:, None, None] * np.eye(M.shape[-1])

    def _scatter(self, alpha: Array, near: Array, far: Array) -> Array:
        S = _times(self.w * alpha * near, self.zz[0]) - _times(self.w * alpha * far, self.zz[1])
        return S.reshape(*S.shape[:2], *self.basis.shape[1:])

    def _fit_curvature(self, near: Array, far: Array, bend: Array, tie: Array) -> Array:
        """The loss's Hessian, with a block for each two metrics."""
        (NN, NF, FF), K, m = self.products, near.shape[1], len(self.basis)
        weights = (self.w * (bend - tie) * far)[:, :, None] * far[:, None]
        weights[:, range(K), range(K)] += self.w * tie * far
        bent, shape = (self.w * bend * near)[:, :, None], (-1, K, K, m, m)
        H = (_times(bent * near[:, None], NN) + _times(weights, FF)).reshape(shape)
        cross = _times(bent * far[:, None], NF).reshape(shape)
        return H - cross - cross.transpose(0, 2, 1, 4, 3)

    def _own_curvature(self, M: Array, inverse: Array, mu: Array) -> Array:
        """The Hessian of each metric's barrier and penalty."""
        d, norms = M.shape[-1], np.linalg.norm(M, axis=3, keepdims=True)
        H = np.einsum("bkij,bklm->bkiljm", mu[:, None, None, None] * inverse, inverse)
        across = (np.eye(d) - M[..., None] * (M / norms**2)[..., None, :]) / norms[..., None]
        each_row = np.einsum("bkilim->bkilm", H)  # a view
        each_row += self.rows[:, None, None, None] * across
        each_row += 2 * self.ridge[:, None, None, None] * np.eye(d)
        return self.flat @ H.reshape(*M.shape[:2], d * d, d * d) @ self.flat.T

    def _bound(self, alpha: Array, near: Array, far: Array, Y: Array, cutoff: float) -> Array:
        """No point of a relaxation scores below both this and the cutoff.

        The multipliers give the loss an affine minorant, and the penalty's tangent at Y is another.
        Their sum is a constant plus <Z, M>, which is at least the least eigenvalue of Z times tr M.
        That trace is 1, or is limited by the penalty alone staying below the cutoff.
        """
        (_, K, d, _), pull = Y.shape, (self.w * alpha)[:, 0]
        Z, square = self._penalty(Y)[1] + self._scatter(alpha, near, far), (Y * Y).sum(axis=(2, 3))
        values, V = np.linalg.eigh(np.nan_to_num(Z, posinf=0, neginf=0))
        least = values[..., :1]
        # Whatever V is, Z is least I, plus a semidefinite matrix, plus this error.
        error = Z - least[..., None] * np.eye(d) - (V * (values - least)[..., None, :]) @ V.mT
        slip = gamma(4 * d * (len(self.w) + d * d + K + 16))
        size = (pull @ (self.zz[0] + self.zz[1])[:, :: d + 1]).sum(axis=1, keepdims=True)
        size = size + d * (np.abs(self.trace) + self.rows) + 2 * self.ridge * np.sqrt(square)
        least = least[..., 0] - 1.01 * np.linalg.norm(error, axis=(2, 3)) - slip * size
        by_ridge = d + np.sqrt(d * cutoff / self.ridge)
        most = np.where(self.ridge > 0, by_ridge, cutoff / (self.trace + self.rows))
        linear = np.where(self.unit_trace, least, 1.01 * most * np.minimum(least, 0))
        gains = (pull * self.margin).sum(axis=1) + self.constant.sum()
        costs = (pull * alpha[:, 0]).sum(axis=1) * self.loss.q / 2 + square @ self.ridge
        rounding = slip * (gains + costs + np.abs(linear).sum(axis=1))
        return gains - costs + linear.sum(axis=1) - rounding
