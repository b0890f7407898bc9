"""Bounds that hold in spite of rounding."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from um2l_cvx._base.checks import frozen
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.solution import ZERO_TOL, Certificate, Solution
from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx._run import Request
from um2l_cvx._solve import one_blas_thread, solve_quietly
from um2l_cvx.checking._candidates import read_candidate
from um2l_cvx.problems import Problem
from um2l_cvx.problems.problem import require_problem

if TYPE_CHECKING:
    from um2l_cvx.checking._proving._model import ExactModel

_MULTIPLIER_TOL = 1e-7  # for a candidate that brings no multipliers
_NARROW = 5e-6  # a relative gap this small needs no explaining


class CertificateWarning(UserWarning):
    """Exact arithmetic contradicts a floating-point certificate. The proof is the one to trust."""


@dataclass(frozen=True, eq=False, kw_only=True)
class Proof:
    """``lower <= optimum <= upper`` as real numbers, with the problem's floats taken as exact.

    Making or loading a ``Proof`` does not test it. Call ``check()`` on one that you did not get
    from ``prove``.

    Attributes:
        factor: A (K, d, r) array. The feasible point is M_k = L_k L_k', multiplied out exactly, and
            then scaled to unit trace, centred, put on the budget or on the constraints, as the
            problem asks. For ITML it is M itself, and for GMKL the weights.
        multipliers: An exactly feasible dual point. For MMC, ``weights`` and a ``ratio`` that is at
            least lambda_max(H, S). For ITML, ``alpha``. For GMKL, ``beta`` times ``scale``; also
            the SVM's ``coefficients``, and a ``shift`` of the diagonal that makes the combined
            kernel PSD. Otherwise ``alpha``, its ``index``, a ``U`` for each penalty of each metric,
            and ``nu`` for any constraints, which together lie above each S_k. All count ``scale``
            times.
    """

    problem: Problem = field(repr=False)
    lower: float
    upper: float
    factor: Array = field(repr=False)
    multipliers: Multipliers = field(repr=False)

    @property
    def zero(self) -> bool:
        """Whether the optimum is shown to be 0, and the enclosure is negligibly wide."""
        near = -ZERO_TOL * self.problem.zero_scale <= self.lower <= 0
        return near and self.problem.bracket(self.upper, 0.0, {}).zero

    @property
    def relative_gap(self) -> float:
        """The width of the enclosure, as a fraction of the objective. Like a certificate's, it
        counts as 0 at an optimum of zero, which ``zero`` records."""
        width = 0.0 if self.zero else self.upper - self.lower
        objective = self.lower if self.problem.maximize else self.upper
        return width if math.isinf(width) else width / self.problem.gap_scale(objective)

    def check(self) -> "Proof":
        """Derive both bounds again from the evidence, with no solver, and return this proof.

        Raises:
            InputError: If the evidence is not feasible, or proves less than is claimed.
        """
        exact = _exact_form(self.problem)
        numbers = isinstance(self.lower, float) and isinstance(self.upper, float)
        if not numbers or not isinstance(self.multipliers, Mapping):
            raise InputError("The proof does not hold: it needs two floats and named multipliers.")
        with one_blas_thread():
            lower, upper = _enclosure(self.problem, exact, self.factor, self.multipliers)
        if not (self.lower <= lower and upper <= self.upper):
            raise InputError(
                f"The proof does not hold: it claims [{self.lower!r}, {self.upper!r}], but its "
                f"evidence shows only [{lower!r}, {upper!r}]. Make a new one with prove."
            )
        return self


def prove(problem: Problem, solution: Any) -> Proof:
    """Enclose the optimum in exact arithmetic. This needs python-flint, the extra ``prove``.

    Nothing in the solution is trusted: a poor one gives a wide enclosure, never a wrong one. A
    floating-point certificate that the enclosure contradicts gives a ``CertificateWarning``.

    Args:
        problem: A problem of convex UM²L, LMNN, GNMDS, MMC, ITML or GMKL. With ``rank``, the lower
            bound is that of the convex problem, and the upper one is at a point of that rank.
        solution: A ``Solution`` of it. Any candidate that ``verify`` takes will do too; the problem
            is then solved for the multipliers.
    """
    exact = _exact_form(problem)
    candidate = read_candidate(problem, solution)
    given = candidate.multipliers
    if given is None:
        convex = problem if problem.is_convex else problem.replace(rank=None)
        certificate = solve_quietly(convex, "fast", Request(tol=_MULTIPLIER_TOL)).certificate
        assert certificate is not None
        given = certificate.multipliers
    with one_blas_thread():
        x = problem.make_feasible(candidate.x)
        bound, repaired = problem.bound(given)
        rounded = problem.bracket(problem.score(x, repaired).value, bound, repaired)
        factor = frozen(exact.find_factor(x))
        multipliers = {name: frozen(a) for name, a in exact.find_multipliers(x, repaired).items()}
        lower, upper = _enclosure(problem, exact, factor, multipliers)
    proof = Proof(problem=problem, lower=lower, upper=upper, factor=factor, multipliers=multipliers)
    _compare(
        proof, exact, rounded, solution.certificate if isinstance(solution, Solution) else None
    )
    return proof


def _exact_form(problem: Problem) -> "ExactModel":
    if not require_problem(problem).has_bound:
        problem.require_convex("A proof")
    if find_spec("flint") is None:
        raise ImportError(
            "Proofs need python-flint, for exact arithmetic. Install it with: "
            "pip install 'um2l-cvx[prove]'"
        )
    from um2l_cvx.checking._proving import exact_model

    return exact_model(problem)


def _enclosure(
    problem: Problem, exact: "ExactModel", factor: Array, multipliers: Multipliers
) -> tuple[float, float]:
    """The bounds that the evidence proves, rounded outwards. Raises if it is not feasible."""
    from um2l_cvx.checking._proving import round_down, round_up

    dual, primal = exact.dual(multipliers), exact.primal(factor, multipliers)
    if problem.maximize:
        return round_down(primal), round_up(dual)
    return round_down(dual), round_up(primal)


def _compare(
    proof: Proof, exact: "ExactModel", rounded: Certificate, carried: Certificate | None
) -> None:
    """Warn if the floating-point bounds are wrong, or if the proof cannot come close to them."""
    enclosure = f"[{proof.lower!r}, {proof.upper!r}]"
    for certificate, whose, condition in (
        (rounded, "the floating-point certificate", "This"),
        (carried, "the solution's certificate", "If solve gave it for this very problem, this"),
    ):
        if certificate is not None and _contradicts(certificate, proof, exact):
            warn(
                f"The proof holds: the optimum lies in {enclosure}. But {whose} claims "
                f"[{certificate.lower!r}, {certificate.upper!r}], which is wrong. {condition} is a "
                "bug in um2l_cvx, and no fault of your data. Please report it, with the proof.",
                CertificateWarning,
            )
            return
    wide = proof.relative_gap > 2 * max(rounded.relative_gap, _NARROW)
    if wide and not rounded.zero and (obstacle := exact.obstacle(proof.multipliers)):
        warn(
            f"The proof holds, but it is {proof.relative_gap:.1e} wide where the solution's gap is "
            f"{rounded.relative_gap:.1e}. {obstacle}"
        )


def _contradicts(certificate: Certificate, proof: Proof, exact: "ExactModel") -> bool:
    too_high, too_low = certificate.lower > proof.upper, certificate.upper < proof.lower
    dual, primal = (too_low, too_high) if proof.problem.maximize else (too_high, too_low)
    # A dual bound that leaves out rounding noise, and says so, is not for points that use it.
    return primal or (dual and not (proof.problem.caveats and exact.obstacle(proof.multipliers)))
