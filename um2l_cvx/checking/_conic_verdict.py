"""What ``verify`` adds for a conic problem, whose candidate a solver had to complete."""

import math
from dataclasses import replace
from typing import Any

from um2l_cvx._base.solution import Status
from um2l_cvx._conic import ConicProblem
from um2l_cvx.checking._verdict import Verdict

_UNSETTLED = (
    "A better point was found, but other values of the variables that the candidate leaves out, or "
    "that CVXPY added, could not be shown to be worse than it."
)
_UNPROVED = (
    "No point near the candidate could be proved feasible: the constraints lack an interior."
)


def conic_verdict(problem: ConicProblem, given: Any, verdict: Verdict) -> Verdict:
    """The verdict with its points by name. It stays ``suboptimal`` only if the better point beats
    every completion of the candidate, and not just the one that was scored."""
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
