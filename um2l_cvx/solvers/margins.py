"""The fast solver for UM²L, LMNN and GNMDS: an augmented Lagrangian on factors M = L L'.

Each stage minimises a smoothed objective over the rows that matter, moves the multipliers, and then
judges the result on every row. When the last digits come slowly and the matrices are small, Newton
steps finish the job.
"""

import math
from collections import deque
from dataclasses import replace
from functools import partial

import numpy as np

from um2l_cvx._run import Run
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.problem import FEASIBILITY_TOL
from um2l_cvx.solvers.first_order.factor_descent import Iterate
from um2l_cvx.solvers.first_order.impostor_stages import ImpostorStages
from um2l_cvx.solvers.first_order.soft_minimum import is_crowded, solve_crowded
from um2l_cvx.solvers.first_order.stages import Stages
from um2l_cvx.solvers.first_order.working_set import gauss_newton_work
from um2l_cvx.solvers.interior.finish import can_finish, finish, finish_work
from um2l_cvx.solvers.registry import solve_fast, solve_first_order
from um2l_cvx.solvers.rounds import Progress

_MAX_FINISHES = 3
_NEARLY_THERE = 30  # a gap within this many tolerances is likely to close without a finish
_FAR_PATIENCE, _NEAR_PATIENCE = 0.7, 3.0  # the stages' work before a finish, in finishes
_RETRY_PATIENCE, _RETRY_DEPTH = 8, 30.0  # each later finish waits longer, and starts further inside
_SLOW = 10  # steps in a stage, from which a Gauss-Newton preconditioner is considered
_WORTH = 1.5  # it is used if it costs less than this many such stages, since it also gains more
_PATIENCE, _PATIENCE_ALONE = 40, 150  # stages without progress, with a finish to take over or none
_WINDOW = 5  # stages whose objectives must agree
_PATIENCE_UNBOUNDED = 30  # stages without a better point, if they never agree
_AGREEMENT = 0.2  # as a share of tol


def solve_margins(problem: MarginProblem, run: Run, *, newton: bool = True) -> None:
    _solve_as_given(problem, run, newton)
    if problem.is_convex and not run.done and problem.margins.relaxations:
        _meet_for_free(problem, run, newton)


def _solve_as_given(problem: MarginProblem, run: Run, newton: bool) -> None:
    if run.request.init is not None:
        run.offer(run.request.init)
    if run.done:
        return
    if problem.is_convex and is_crowded(problem.margins, run.request.tol):
        solve_crowded(Iterate(problem, run))
        if run.done or is_crowded(problem.margins, 0.0):
            return
    stages = (Stages if problem.margins.comparisons.listed else ImpostorStages)(problem, run)
    if run.done:
        return
    if not problem.is_convex or any(frame.is_partial for frame in stages.frames):
        settle(stages)
    else:
        _close_gap(stages, newton)
    stages.close()


def _meet_for_free(problem: MarginProblem, run: Run, newton: bool) -> None:
    """Weight that no row sees can meet a constraint at no cost, and the stages drift that way until
    rounding stops them. So solve without such constraints, and then add just enough of it."""
    bare, blind = problem.margins.relaxations
    view, fewer = bare.whitened.get(0), MarginProblem(blind, problem.cone)
    if view is None:
        return
    inner = Run(fewer, replace(run.request, init=None, multipliers=None, callback=None), run.solver)
    _solve_as_given(fewer, inner, newton)
    V = view.subspace.redundant.directions(problem.shape[-1])
    trials = (inner.x.reshape(problem.shape) + c * V @ V.T for c in 2.0 ** np.arange(-40, 40))
    met = next((x for x in trials if problem.violation(x) <= FEASIBILITY_TOL**2), None)
    run.offer(met, inner.multipliers)


def _close_gap(stages: Stages, newton: bool) -> None:
    run, work, finishes = stages.run, 0.0, 0
    may_finish, curved, needed = newton and can_finish(stages), False, 0
    progress = Progress(_PATIENCE if may_finish else _PATIENCE_ALONE)
    for count in progress.rounds(run):
        if count and stages.is_lost_in_rounding:  # a start says little of that
            break
        cost = _hessian_work(stages) if newton else math.inf
        needed = needed if curved else stages.method.taken  # by the last without a Hessian
        curved = cost < _WORTH * needed * stages.step_work and needed >= _SLOW
        work += stages.stage(curved) + cost if curved else stages.stage()
        if may_finish and finishes < _MAX_FINISHES:
            # Switch once the stages have cost about as much as a finish would, or have stalled.
            # Work is counted, not timed, so that a run repeats exactly.
            is_far = run.gap > _NEARLY_THERE * run.request.tol
            patience = _FAR_PATIENCE if is_far else _NEAR_PATIENCE
            due = work >= patience * _RETRY_PATIENCE**finishes * finish_work(stages)
            if due or progress.idle == progress.patience:
                finish(stages, depth=_RETRY_DEPTH**finishes)
                finishes += 1


def _hessian_work(stages: Stages) -> float:
    if stages.diagonal:
        return math.inf
    bending = (stages.beta > 0) & (stages.beta < stages.margins.fit.loss.cap)
    coordinates = stages.working.matrix.shape[1] * max(map(len, stages.factors))
    return gauss_newton_work(sum(L.size for L in stages.factors), int(bending.sum()), coordinates)


def settle(stages: Stages) -> None:
    """Where no bound can be expected to close, as under a limit on the rank, run stages until their
    objectives agree."""
    run, recent = stages.run, deque[float](maxlen=_WINDOW)
    close = _AGREEMENT * run.request.tol
    progress = Progress(_PATIENCE_UNBOUNDED, 1 - close)
    while not run.done and progress.continues(run.objective):
        stages.stage()
        recent.append(stages.objective)
        stages.unsettled = (max(recent) - min(recent)) / run.certificate.scale
        if len(recent) == _WINDOW and stages.unsettled <= close:
            return


solve_fast.register(MarginProblem)(solve_margins)
solve_first_order.register(MarginProblem)(partial(solve_margins, newton=False))
