"""What ``verify`` found, and how it reads in a terminal and in a notebook."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from html import escape
from typing import Any

from um2l_cvx._base.solution import ZERO_TOL, Certificate, Status
from um2l_cvx._base.types import Array
from um2l_cvx._conic import ConicProblem
from um2l_cvx._run import ZERO

_UNSETTLED = (
    "A better point was found, but other values of the variables that the candidate leaves out, or "
    "that CVXPY added, could not be shown to be worse than it."
)
_UNPROVED = (
    "No point near the candidate could be proved feasible: the constraints lack an interior."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Verdict:
    """A judgement of one candidate. It is true if the status is ``optimal`` or ``stationary``.

    Attributes:
        status: ``optimal``, ``stationary``, ``suboptimal``, ``infeasible`` or ``undecided``.
        objective: The candidate's score after repair; NaN if it is infeasible.
        x: The candidate after repair.
        tol: The relative tolerance of the judgement.
        certificate: The tightest bounds found on the optimum. ``None`` for a non-convex problem
            and for an infeasible candidate.
        improvement: The least and the most by which the optimum beats the candidate. The most is
            infinite where no bound is known.
        excess: The same two numbers as fractions of the optimum.
        better: For ``suboptimal``, a feasible point that is better by ``improvement[0]``.
        infeasibility: How far the candidate was from feasible, in whitened coordinates.
        repair_shift: How far its repair moved the objective, on the scale of the relative gap.
        distance: From our own best point, in the Frobenius norm and as a fraction of that point's.
            ``None`` if the judgement needed no such point.
        notes: The reasons for the status, and what to try next.
        hints: For ``suboptimal``, what was found to be wrong with the candidate. Each rests on a
            bound or on a better feasible point.
    """

    status: Status
    objective: float
    x: Array
    tol: float
    certificate: Certificate | None = None
    improvement: tuple[float, float] = (0.0, math.inf)
    excess: tuple[float, float] = (0.0, math.inf)
    better: Array | None = None
    infeasibility: float = 0.0
    repair_shift: float = 0.0
    distance: float | None = None
    notes: tuple[str, ...] = ()
    hints: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.status in (Status.OPTIMAL, Status.STATIONARY)

    def _headline(self) -> str:
        least, most = map(_share, self.excess)
        if self.status == Status.SUBOPTIMAL and self.certificate and self.certificate.zero:
            return "above the optimum, which is zero"
        if self.status == Status.SUBOPTIMAL:
            return f"{'' if least == most else 'at least '}{least} worse than the optimum"
        if self and ZERO in self.notes:
            return f"zero to within {ZERO_TOL:g} of the problem's scale"
        return {
            Status.OPTIMAL: f"within {self.tol:g} of the optimum",
            Status.STATIONARY: f"within {self.tol:g} of the optimum of its own convex subproblem"
            if self.certificate is None
            else f"no descent from it, and no point of its rank that we found, gains {self.tol:g}",
            Status.INFEASIBLE: "outside the feasible set",
        }.get(self.status, "neither certified nor beaten")

    def _rows(self) -> list[tuple[str, str]]:
        rows = []
        if self.status != Status.INFEASIBLE:
            rows.append(("objective", f"{self.objective:.9g}"))
        if self.certificate is not None:
            rows.append(
                ("optimum", f"{self.certificate.lower:.9g} to {self.certificate.upper:.9g}")
            )
            rows.append(("improvement", "{:.6g} to {:.6g}".format(*self.improvement)))
        elif self.better is not None:
            rows.append(("improvement", f"at least {self.improvement[0]:.6g}"))
        if self.distance is not None:
            rows.append(("distance", f"{_share(self.distance)} from our point"))
        if self.status == Status.INFEASIBLE:
            rows.append(("infeasibility", f"{self.infeasibility:.2g}"))
        elif self.infeasibility or self.repair_shift:
            moved = f"which moved the objective by {self.repair_shift:.2g}"
            rows.append(("repaired", f"by {self.infeasibility:.2g}, {moved} (both relative)"))
        return rows

    def _remarks(self) -> list[str]:
        return [*self.notes, *(f"Hint: {hint}" for hint in self.hints)]

    def __repr__(self) -> str:
        rows = [f"  {name:<14}{value}" for name, value in self._rows()]
        notes = [f"  {note}" for note in self._remarks()]
        return "\n".join([f"{self.status}: {self._headline()}", *rows, *notes])

    def _repr_html_(self) -> str:
        return as_html(f"{self.status}: {self._headline()}", self._rows(), self._remarks())


def as_html(headline: str, rows: Iterable[Iterable[str]], notes: Iterable[str] = ()) -> str:
    cell = '<td style="text-align:left">{}</td>'.format
    table = "".join(f"<tr>{''.join(cell(escape(text)) for text in row)}</tr>" for row in rows)
    after = "".join(f"<p>{escape(note)}</p>" for note in notes)
    return f"<div><p><strong>{escape(headline)}</strong></p><table>{table}</table>{after}</div>"


def _share(fraction: float) -> str:
    if math.isinf(fraction):
        return "infinitely"
    if 10 <= fraction < 1e4:
        return f"{fraction:,.0%}"
    return f"{100 * fraction:.3g}%"


def conic_verdict(problem: ConicProblem, given: Any, verdict: Verdict) -> Verdict:
    """The verdict with its points by name. A solver had to complete the candidate, so it stays
    ``suboptimal`` only if the better point beats every completion, and not just the one scored."""
    if verdict.status == Status.SUBOPTIMAL:
        assert verdict.better is not None
        sign = -1.0 if problem.maximize else 1.0
        gain = sign * (problem.best_case(given) - problem.value(verdict.better))
        (least, most), (low, high) = verdict.improvement, verdict.excess
        gain = min(max(gain, 0.0), least)
        verdict = replace(
            verdict, improvement=(gain, most), excess=(gain and low * gain / least, high)
        )
        if not gain > verdict.tol * problem.gap_scale(verdict.objective):
            notes = (_UNSETTLED, *verdict.notes)
            verdict = replace(verdict, status=Status.UNDECIDED, better=None, notes=notes)
    if math.isinf(verdict.objective):
        verdict = replace(verdict, notes=(_UNPROVED, *problem.caveats))
    better = None if verdict.better is None else problem.named(verdict.better)
    return replace(verdict, x=problem.named(verdict.x), better=better)
