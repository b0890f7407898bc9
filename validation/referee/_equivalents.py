"""Problems that are the case itself in another form, and so must end as it does."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

import um2l_cvx as um
from validation.referee.models._terms import DEGREES, terms_of

_SINGLE = np.float32(0.7)  # a factor whose products are not exact


class Equivalent(NamedTuple):
    name: str
    problem: um.Problem
    factor: float | None  # of the objective; None if only the status carries over


def equivalents(problem: um.Problem, octaves: int) -> Iterator[Equivalent]:
    if found := _in_other_units(problem, a := 2.0**octaves):
        yield Equivalent(f"units of {a:.0e}", problem.replace(**found[0]), found[1])
    given = getattr(problem, "constraints", ())
    is_alone = sum(0 in (each.lower, each.upper) for each in given) == 1  # not stated twice
    if is_alone and any(rounded := [_in_single_precision(each) for each in given]):
        constraints = [new or old for new, old in zip(rounded, given, strict=True)]
        yield Equivalent("float32 faces", problem.replace(constraints=constraints), None)


def _in_single_precision(constraint: um.LinearConstraint) -> um.LinearConstraint | None:
    """A constraint that excludes one slanted direction, with its vv' formed in single precision."""
    A = constraint.A
    v = A[np.abs(A.diagonal()).argmax()]
    is_outer = np.array_equal(np.outer(v, v), A * A.diagonal().max())
    if not (is_outer and constraint.upper == 0 and np.count_nonzero(v) > 1):
        return None
    v = _SINGLE * v.astype(np.float32)
    return um.LinearConstraint(np.outer(v, v), upper=0)


def _in_other_units(p: Any, a: float) -> tuple[dict[str, Any], float] | None:
    """The arguments that change when lengths grow by the factor a, and the objective's factor."""
    match p:
        case um.UM2LProblem() | um.LMNNProblem() | um.PairProblem():
            return _with_smaller_metrics(p, a) or _with_wider_margins(p, a)
        case um.GNMDSProblem():
            weights = np.ones(len(p.comparisons)) if p.weights is None else p.weights
            return {"weights": a * a * weights, "lam": a * a * p.lam}, a * a
        case um.MMCProblem() | um.DMLEigProblem():
            return {"X": a * p.X}, 1.0
        case um.ITMLProblem():
            return {"X": a * p.X, "bounds": a * a * p.bounds}, 1.0
        case um.LSMLProblem():
            return {"X": a * p.X, "lam": a * a * p.lam}, a * a
        case um.SDMLProblem():
            return {"X": a * p.X, "eta": p.eta / a**2}, 1.0
        case um.SCMLProblem():
            return {"X": a * p.X, "lam": a * a * p.lam}, 1.0
        case um.BilinearProblem(normalize=True):
            return {"X": a * p.X}, 1.0
        case um.PLMLProblem():
            return {"X": a * p.X, "lam": a**4 * p.lam}, 1.0
        case um.PLMLWeightsProblem():
            return {
                "X": a * p.X,
                "anchors": a * p.anchors,
                "smoothness": a * a * p.smoothness,
            }, a * a
        case um.GMKLProblem():
            lam = p.lam * a ** (4 if p.penalty == "squared_l2" else 2)
            return {"kernels": a * a * p.kernels, "lam": lam}, 1.0
        case um.EasyMKLProblem(lam=0):
            return {"kernels": a * a * p.kernels}, a * a
    return None


def _with_smaller_metrics(p: Any, a: float) -> tuple[dict[str, Any], float] | None:
    """Every distance stays, which needs penalties that are homogeneous."""
    choices = p.penalty if isinstance(p.penalty, tuple) else (p.penalty,)
    if any(str(term) in ("identity", "unit_trace") for c in choices for term in terms_of(c)):
        return None
    sums = [
        {t: w * a ** (2 * DEGREES.get(str(t), 1)) for t, w in terms_of(c).items()} or None
        for c in choices
    ]
    limits = [um.LinearConstraint(c.A, c.lower / a**2, c.upper / a**2) for c in p.constraints]
    penalty = sums if isinstance(p.penalty, tuple) else sums[0]
    return {"X": a * p.X, "penalty": penalty, "constraints": limits}, 1.0


def _with_wider_margins(p: Any, a: float) -> tuple[dict[str, Any], float] | None:
    """Every metric stays, which needs a loss that is homogeneous, and as much so as any pull."""
    if p.loss != "hinge" and (p.loss != "squared_hinge" or isinstance(p, um.LMNNProblem)):
        return None
    factor = a ** (2 if p.loss == "hinge" else 4)
    changes = {"X": a * p.X, "margin": a * a * p.margin, "lam": factor * p.lam}
    if getattr(p, "threshold", None) is not None:
        changes["threshold"] = a * a * p.threshold
    return changes, factor
