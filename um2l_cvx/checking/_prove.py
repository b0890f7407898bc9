"""Bounds that hold in spite of rounding."""

import math
from dataclasses import dataclass, field
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

from um2l_cvx._base.checks import frozen
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.solution import ZERO_TOL, Certificate, Solution
from um2l_cvx._base.types import Array, Multipliers
from um2l_cvx._conic import as_problem
from um2l_cvx._run import Request
from um2l_cvx._solve import one_blas_thread, solve_quietly
from um2l_cvx.checking._candidates import read_candidate
from um2l_cvx.problems import Problem
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.problem import require_problem

if TYPE_CHECKING:
    from um2l_cvx.checking._proving import ExactProblem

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
        factor: The primal evidence: the solution itself, or for a PSD matrix without a log
            determinant a (K, d, r) array, which stands for M_k = L_k L_k'.
        multipliers: The dual evidence. Both are completed to exactly feasible points, say by
            centring or scaling them in rationals, and ``export`` writes those points.
    """

    problem: Problem = field(repr=False)
    lower: float
    upper: float
    factor: Array = field(repr=False)
    multipliers: Multipliers = field(repr=False)

    @property
    def zero(self) -> bool:
        """Whether the optimum is shown to be 0, and the enclosure is negligibly wide."""
        if not self.lower <= 0 <= self.upper or self.lower == self.upper:
            return self.lower == 0 == self.upper
        near = max(-self.lower, self.upper) <= ZERO_TOL * self.problem.zero_scale
        return near and self.problem.bracket(self.upper, 0.0, {}, self._point()).zero

    @property
    def relative_gap(self) -> float:
        """The width of the enclosure, as a fraction of the objective. Like a certificate's, it
        counts as 0 at an optimum of zero, which ``zero`` records."""
        width = 0.0 if self.zero else self.upper - self.lower
        objective = self.lower if self.problem.maximize else self.upper
        return width if math.isinf(width) else width / self.problem.gap_scale(objective)

    def check(self) -> "Proof":
        """Have ``check_proof`` test both bounds, with no solver, and return this proof.

        Raises:
            InputError: If the evidence is not feasible, or proves less than is claimed.
        """
        _exact_form(self.problem).checked(self.lower, self.upper, self.factor, self.multipliers)
        return self

    def _point(self) -> Array | None:
        """The candidate that the factor stands for, in floats."""
        L, shape = self.factor, self.problem.shape
        if isinstance(self.problem, MarginProblem):
            L = (L @ L.swapaxes(1, 2)).reshape(shape)
        return self.problem.make_feasible(L) if (L.shape, L.dtype) == (shape, float) else None


def proof_text(proof: Proof) -> str:
    """The JSON that ``check_proof.py`` reads. A proof that does not hold is refused."""
    exact = _exact_form(proof.problem)
    return exact.text(exact.checked(proof.lower, proof.upper, proof.factor, proof.multipliers))


def prove(problem: Problem, solution: Any) -> Proof:
    """Enclose the optimum in exact arithmetic. This needs python-flint, the extra ``prove``.

    Nothing in the solution is trusted: a poor one gives a wide enclosure, never a wrong one. A
    floating-point certificate that the enclosure contradicts gives a ``CertificateWarning``.

    Args:
        problem: A convex problem of the catalogue, or a CVXPY program. With ``rank``, the lower
            bound is that of the convex problem, and the upper one is at a point of that rank.
        solution: A ``Solution`` of it. Any candidate that ``verify`` takes will do too; the problem
            is then solved for the multipliers.
    """
    exact = _exact_form(problem := as_problem(problem))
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
        rounded = problem.bracket(problem.score(x, repaired).value, bound, repaired, x)
        factor, found = exact.find(x, repaired)
    factor, multipliers = frozen(factor), {name: frozen(each) for name, each in found.items()}
    lower, upper = exact.enclosure(factor, multipliers)
    proof = Proof(problem=problem, lower=lower, upper=upper, factor=factor, multipliers=multipliers)
    carried = solution.certificate if isinstance(solution, Solution) else None
    _compare(proof, exact, rounded, carried)
    return proof


def _exact_form(problem: Problem) -> "ExactProblem":
    if not require_problem(problem).has_bound:
        problem.require_convex("A proof")
    if getattr(problem, "non_convex_sides", None):
        raise InputError(
            "A proof needs a convex problem, and this UM2LProblem is not. Prove "
            "problem.far_pairs_alone, which is convex and has the same optimum."
        )
    if find_spec("flint") is None:
        raise ImportError(
            "Proofs need python-flint, for exact arithmetic. Install it with: "
            "pip install 'um2l-cvx[prove]'"
        )
    from um2l_cvx.checking._proving import ExactProblem

    return ExactProblem(problem)


def _compare(
    proof: Proof, exact: "ExactProblem", rounded: Certificate, carried: Certificate | None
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


def _contradicts(certificate: Certificate, proof: Proof, exact: "ExactProblem") -> bool:
    too_high, too_low = certificate.lower > proof.upper, certificate.upper < proof.lower
    dual, primal = (too_low, too_high) if proof.problem.maximize else (too_high, too_low)
    # A dual bound that leaves out rounding noise, and says so, is not for points that use it.
    return primal or (dual and not (proof.problem.caveats and exact.obstacle(proof.multipliers)))
