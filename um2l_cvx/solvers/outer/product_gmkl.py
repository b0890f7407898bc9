"""The product kernel's outer loop: solve an SVM, then step along the gradient in the weights.

The steps are L-BFGS-B's. The loop ends when neither a fresh run of it nor a probe of each weight
lowers the objective; the probes matter where the SVM's solution is not unique, as at w = 0, since
the gradient is then only one of many.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Certificate, Solution, Status
from um2l_cvx._base.types import Array
from um2l_cvx._numerics.svm import is_late
from um2l_cvx._run import InnerSolver, Ledger, Request
from um2l_cvx.problems.models.product_gmkl import ProductGMKLProblem
from um2l_cvx.problems.models.svm import SVMProblem
from um2l_cvx.solvers.outer.starts import descend
from um2l_cvx.solvers.special.gmkl import dual_form

_ROUNDS = 2000
#: Each SVM is solved to this fraction of tol.
_INNER = 0.01
#: The penalty on typical weights is at most this fraction of the loss of a constant.
_BUDGET = 0.1
#: The lengths of a probe, and of a leap from w = 0, in typical weights.
_PROBES, _LEAPS = (0.1, 1e-2, 1e-3, 1e-4), (1.0, 0.1, 10.0)
_TINY = 1e-50  # at w = 0 a penalty may have a kink, and its slope is taken this far along the pull
_QUASI_NEWTON = {"maxls": 12, "maxcor": 20, "maxiter": 50}


class _Stop(Exception):
    """A limit was reached, or the callback asked for the end."""

    def __init__(self, status: Status) -> None:
        self.status = status


@dataclass(frozen=True, eq=False)
class _Point:
    w: Array
    objective: float
    gradient: Array
    svm: Solution

    @property
    def certificate(self) -> Certificate:
        assert self.svm.certificate is not None
        return self.svm.certificate


class _Descent(Ledger):
    """A round is an SVM that lowers the objective. Trials that do not are left out of history."""

    problem: ProductGMKLProblem

    def __init__(self, problem: ProductGMKLProblem, inner: InnerSolver, request: Request) -> None:
        super().__init__(problem, request)
        self.inner, self.penalty = inner, dual_form(problem.weight_penalty)
        # A typical weight lets its distances matter without making the penalty large.
        loss, sizes, m = problem.svm_loss, problem.stack.sizes, len(problem.distances)
        budget = _BUDGET * (loss.at_zero or loss.C * loss.unit)
        once, twice = (self.penalty.value(np.eye(m)[0] * size) for size in (1, 2))
        affordable = (budget / m / once) ** (1 / math.log2(twice / once))  # it is a power of w
        self.units = 1 / np.maximum(m * sizes, 1 / affordable)
        start = request.init
        if start is None:
            start = self.units * np.random.default_rng(request.seed).lognormal(0, 0.5, m)
            start[sizes == 0] = 0
        self.best = self._solve_at(start, problem.combine(start, problem.distances), None)

    def _solve_at(self, w: Array, K: Array, warm: Array | None) -> _Point:
        problem, request = self.problem, self.request
        asked = replace(request, tol=_INNER * request.tol, max_iter=None, callback=None)
        asked = replace(asked, init=warm, multipliers=None)
        svm = self.inner(SVMProblem(K, problem.svm_loss), asked)
        beta = svm.x[:-1]
        pull = np.tensordot(problem.distances, np.outer(beta, beta) * K, 2) / -2
        objective = svm.objective + problem.weight_penalty.value(w)
        way = w if w.any() else _TINY * (np.maximum(pull, 0) if pull.max() > 0 else 1 + w)
        return _Point(w, objective, self.penalty.derivatives(way)[0] - pull, svm)

    def _record(self) -> None:
        bounds = replace(self.best.certificate, multipliers={})
        self.record(len(self.history) + 1, self.best.objective, bounds)
        if self.cancelled:
            raise _Stop(Status.INACCURATE)

    def _visit(self, w: Array) -> _Point | None:
        """The SVM at w, kept if it is the best; None if the kernel overflows there."""
        if np.allclose(w, self.best.w, rtol=1e-14, atol=0):
            return self.best
        if limit := self.limit(len(self.history), _ROUNDS):
            raise _Stop(limit)
        try:
            K = self.problem.combine(w, self.problem.distances)
        except InputError:
            return None
        point = self._solve_at(w, K, self.best.svm.x)
        if point.objective < self.best.objective:
            self.best = point
            self._record()
        return point

    def _quasi_newton(self) -> None:
        from scipy.optimize import minimize  # slow to import, and needed nowhere else

        units = np.maximum(self.best.w, self.units)
        scale = self.problem.gap_scale(self.best.objective)

        def function(z: Array) -> tuple[float, Array]:
            point = self._visit(np.maximum(z, 0) * units)
            if point is None:
                return 10.0, np.zeros(len(z))
            return point.objective / scale, point.gradient * units / scale

        tol = self.request.tol
        options = {"ftol": _INNER * tol, "gtol": tol, **_QUASI_NEWTON}
        bounds = [(0, None)] * len(units)
        start = self.best.w / units
        minimize(function, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)

    def _probes(self, worthwhile: float) -> Iterator[Array]:
        """Moves of all weights, then of each, that promise a worthwhile fall to first order.

        With any of the SVM's solutions in the gradient, the true slope is no steeper than that.
        """
        w, gradient = self.best.w, self.best.gradient
        units = np.maximum(w, self.units)
        if not w.any():  # often a local minimum, and never a useful one
            yield from (length * units * (self.problem.stack.sizes > 0) for length in _LEAPS)
        steepest = np.where((w > 0) | (gradient < 0), -gradient * units, 0)
        ways = [steepest, np.where(w > 0, 0, np.sign(steepest)), *np.diag(steepest)]
        for way in ways[: 1 if len(w) == 1 else None]:
            for length in _PROBES:
                trial = np.maximum(w + length * units * way / (np.abs(way).max() or 1.0), 0)
                if gradient @ (w - trial) > worthwhile:
                    yield trial

    def _falls(self) -> bool:
        """Whether a fresh run, or else one of the probes, makes a worthwhile gain."""
        before = self.best.objective
        worthwhile = self.request.tol * self.problem.gap_scale(before) / 2
        self._quasi_newton()
        for trial in self._probes(worthwhile):
            if before - self.best.objective > worthwhile:
                break
            self._visit(trial)
        return before - self.best.objective > worthwhile

    def run(self) -> Status:
        try:
            self._record()
            while self._falls():
                pass
        except _Stop as stop:
            return stop.status
        if self.request.expired():
            return Status.TIME_LIMIT
        certified = self.best.certificate.within(self.request.tol)
        return Status.STATIONARY if certified else Status.INACCURATE


@descend.register(ProductGMKLProblem)
def _descend_product(
    problem: ProductGMKLProblem, inner: InnerSolver, request: Request, scheme: str
) -> Solution:
    if request.expired() and request.init is None and is_late(len(problem.y)):
        ledger, w = Ledger(problem, request), problem.start()
        ledger.notes.append("No time was left for an SVM, so every weight is zero.")
        value, error = problem.score(w)
        ledger.record(0, value, problem.bracket(value, value - error, {}))
        return ledger.close(w, value, Status.TIME_LIMIT, None, solver="none", n_iter=0)
    descent = _Descent(problem, inner, request)
    status = descent.run()
    best = descent.best
    if not best.w.any():
        descent.notes.append("Every weight is zero, so the SVM is constant. Lower lam or raise C.")
    with request.in_time():
        objective = problem.score(best.w, best.certificate.multipliers).value
    rounds = len(descent.history)
    return descent.close(best.w, objective, status, None, solver=best.svm.solver, n_iter=rounds)
