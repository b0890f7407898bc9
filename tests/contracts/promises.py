"""What every model promises. Each function takes a ``Case``, and ``PROMISES`` lists them."""

import copy
import dataclasses
import pickle
import tempfile
import warnings
from collections.abc import Mapping
from contextlib import nullcontext
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import um2l_cvx as um

SOLVERS = ("fast", "first_order", "exact")
TOL = 1e-6  # the default of solve
PROMISES = {}
#: The names of those that solve a problem afresh, and so run on the thorough cases only.
COSTLY = set()


def promise(*, solvers=(), costly=False):
    """List a check; once for each solver, if it takes one."""

    def keep(check):
        listed = {f"{check.__name__}-{name}": partial(check, solver=name) for name in solvers}
        listed = listed or {check.__name__: check}
        PROMISES.update(listed)
        COSTLY.update(listed if costly else ())
        return check

    return keep


def plain(value):
    """An argument, in types that ``assert_equal`` compares by content."""
    if isinstance(value, um.Problem):
        return type(value).__name__, plain(value.arguments())
    if dataclasses.is_dataclass(value):
        return type(value).__name__, plain(vars(value))
    if isinstance(value, Mapping):
        return {key: plain(each) for key, each in value.items()}
    return [plain(each) for each in value] if isinstance(value, list | tuple) else value


def arrays_of(arguments):
    return {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}


def sign_of(problem):
    return -1 if problem.maximize else 1


def bound_of(problem, certificate):
    return certificate.upper if problem.maximize else certificate.lower


def shaken(x, size, rng):
    return x + size * (np.abs(x).max(initial=0) or 1) * rng.normal(size=x.shape)


def assert_honest(case, solution):
    """The objective is that of x, and no bound is on the wrong side of what is known."""
    problem = case.problem
    assert solution.objective == pytest.approx(problem.objective(solution.x), rel=1e-7)
    if problem.is_convex:
        found, best = solution.certificate, case.solved().certificate
        assert max(found.lower, best.lower) <= min(found.upper, best.upper)
        if case.optimum is not None and not solution.converged:
            assert found.lower <= case.optimum <= found.upper


# Solving


@promise(solvers=SOLVERS)
def is_solved_with_evidence(case, solver):
    problem, solution = case.problem, case.solved(solver)
    assert solution.status == ("optimal" if problem.is_convex else "stationary")
    assert solution.x.shape == problem.shape
    assert_honest(case, solution)
    if not problem.is_convex:
        assert solution.history[-1].certificate.within(TOL)
        return
    found = solution.certificate
    assert solution.objective == (found.lower if problem.maximize else found.upper)
    assert 0 <= found.gap <= TOL * abs(solution.objective)
    assert problem.dual_bound(found.multipliers) == pytest.approx(bound_of(problem, found), 1e-9)


@promise(solvers=SOLVERS)
def what_solve_returns_verify_accepts(case, solver):
    problem, solution = case.problem, case.solved(solver)
    np.testing.assert_array_equal(problem.make_feasible(solution.x.copy()), solution.x)
    verdict = um.verify(problem, solution)
    assert verdict.status == solution.status, verdict
    np.testing.assert_array_equal(verdict.x, solution.x)


@promise()
def a_repair_is_feasible_and_final(case):
    problem, rng = case.problem, np.random.default_rng(0)
    for size in 1e-9, 1e-3, 10:
        x = problem.repair(shaken(case.solved().x, size, rng))
        assert problem.infeasibility(x) < 1e-9
        np.testing.assert_array_equal(problem.repair(x), x)


@promise(solvers=["fast", "first_order", "clarabel", "scs"])
def a_limit_returns_the_best_point_and_its_true_gap(case, solver):
    for limit, status in ({"max_iter": 2}, "iteration_limit"), ({"max_time": 0}, "time_limit"):
        with warnings.catch_warnings(record=True, action="always") as caught:
            solution = um.solve(case.problem, solver, **limit)
        assert_honest(case, solution)
        assert solution.n_iter <= 2
        if solution.converged:  # two rounds of an outer loop may do, and so may a closed form
            assert case.solved().n_iter <= 2 or ("max_iter" in limit and not case.problem.is_convex)
        else:
            assert solution.status == status
            ours = [str(w.message) for w in caught if w.category is um.ConvergenceWarning]
            assert [status in message for message in ours] == [True]
        assert {w.category for w in caught} <= {um.ConvergenceWarning}


@promise(costly=True)
def the_callback_sees_every_step_and_may_stop_the_solve(case):
    steps = []
    solution = um.solve(case.problem, callback=steps.append)
    assert [step.elapsed for step in steps] == [step.elapsed for step in solution.history] != []
    assert steps[-1].objective == pytest.approx(solution.objective, rel=1e-9)
    np.testing.assert_array_equal(solution.x, case.solved().x)
    early = len(steps) > 1
    with pytest.warns(um.ConvergenceWarning, match="callback stopped") if early else nullcontext():
        stopped = um.solve(case.problem, callback=lambda step: True)
    assert len(stopped.history) == 1
    assert_honest(case, stopped)


@promise()
def a_warm_start_loses_nothing(case):
    first = case.solved()
    again = um.solve(case.problem, init=first)
    assert again.converged
    lost = sign_of(case.problem) * (again.objective - first.objective)
    assert lost <= 1e-9 * abs(first.objective)


# Bounds


@promise()
def any_multipliers_give_a_true_bound(case):
    problem, solution, rng = case.problem, case.solved(), np.random.default_rng(0)
    if not problem.has_bound:
        with pytest.raises(um.InputError, match="needs a convex problem"):
            problem.dual_bound({})
        return
    found = dict(solution.certificate.multipliers)
    real = [name for name, value in found.items() if value.dtype.kind == "f"]  # and no indices
    trials = [{}, *(found | {n: by * found[n] for n in real} for by in (-1, 0, 1.001, 2))]
    for size in np.logspace(-8, 4, 13):
        trials.append(found | {n: shaken(found[n], size, rng) for n in real})
        trials.append(found | {n: found[n] * rng.normal(1, size, found[n].shape) for n in real})
    for multipliers in trials:
        assert sign_of(problem) * (solution.objective - problem.dual_bound(multipliers)) >= 0


@promise(costly=True)
def the_gap_is_relative_to_the_objective(case):
    problem = case.problem
    for objective in 1e-30, 1e-7, 1.0, 1e30:
        bracket = problem.bracket(objective, objective * (1 - sign_of(problem) * 1e-3), {})
        assert bracket.relative_gap == pytest.approx(1e-3)
        assert (bracket.within(1.1e-3), bracket.within(0.9e-3)) == (True, False)
    assert not problem.bracket(2e-8 * problem.zero_scale, 0.0, {}).within(0.5)
    assert not problem.bracket(1e-9 * problem.zero_scale, 0.0, {}).within(0.5)
    if problem.is_convex:
        rough = um.solve(problem, tol=1e-2)
        assert rough.certificate.scale == abs(rough.objective)
        assert rough.certificate.gap <= 1e-2 * abs(rough.objective)
        assert_honest(case, rough)


# The problem as a value

COPIES = {
    "itself": lambda problem: problem,
    "pickled": lambda problem: pickle.loads(pickle.dumps(problem)),
    "copied": copy.deepcopy,
    "replaced": lambda problem: problem.replace(),
}


@promise()
def is_frozen(case):
    x = case.solved().x
    for problem in (make(case.problem) for make in COPIES.values()):
        np.testing.assert_equal(plain(problem), plain(case.problem))
        for name in *problem.arguments(), "novel":
            with pytest.raises(dataclasses.FrozenInstanceError, match="replace"):
                setattr(problem, name, 1.0)
            with pytest.raises(dataclasses.FrozenInstanceError):
                delattr(problem, name)
        public = {name: value for name, value in vars(problem).items() if name[0] != "_"}
        for array in arrays_of(public | problem.arguments()).values():
            with pytest.raises(ValueError, match="read-only"):
                array[...] = 0
        assert problem.objective(x) == case.problem.objective(x)


@promise(costly=True)
def a_pickled_problem_is_solved_alike(case):
    assert um.solve(COPIES["pickled"](case.problem)).objective == case.solved().objective


#: Another value, for the arguments whose type suggests none. Any other is replaced by itself.
OTHER = {
    "signs": lambda problem: -problem.signs,
    "constraints": lambda p: [um.LinearConstraint(np.eye(p.shape[-1]), upper=1.0)],
    "form": lambda p: "squared",
    "kappa": lambda p: "acs",
    "loss": lambda p: "squared_hinge",
    "penalty": lambda p: "l2" if hasattr(p, "task") else "trace",
    "rank": lambda p: 1,
    "task": lambda p: "regression",
    "y": lambda p: p.y.max() + p.y.min() - p.y,
}

#: Small arrays that a constructor recodes or checks afresh, so that variants need not share them.
REBUILT = {"y", "targets", "bounds", "prior"}


def another(problem, name):
    value = problem.arguments()[name]
    if name in OTHER:
        return OTHER[name](problem)
    if isinstance(value, bool):
        return not value
    if isinstance(value, int):
        return value + 1
    if isinstance(value, float) or (isinstance(value, np.ndarray) and value.dtype.kind == "f"):
        return value / 2
    if isinstance(value, np.ndarray) and name != "targets":  # which are kept in sorted order
        return np.concatenate([value[1:], value[-1:]])
    return value


@promise()
def replace_changes_one_argument_and_shares_the_rest(case):
    problem = case.problem
    arguments = problem.arguments()
    before = copy.deepcopy(plain(problem))
    for name in arguments:
        value = another(problem, name)
        also = {"y": arguments["y"]} if name == "task" else {}  # or the first labels would return
        with warnings.catch_warnings(action="ignore", category=um.DataWarning):
            variant = problem.replace(**{name: value}, **also)
            fresh = type(problem).from_arguments(copy.deepcopy(arguments | {name: value}))
        np.testing.assert_equal(plain(variant), plain(fresh), err_msg=name)
        # A dict of arrays is replaced by itself.
        if not isinstance(value, dict) and not np.array_equal(plain(value), plain(arguments[name])):
            with pytest.raises(AssertionError):
                np.testing.assert_equal(plain(variant), before)
        x = fresh.repair(shaken(fresh.start(), 1, np.random.default_rng(0)))
        assert variant.objective(x) == fresh.objective(x), name
        for kept, array in arrays_of(arguments).items():
            if kept != name and kept not in REBUILT:
                assert variant.arguments()[kept] is array, f"{kept} is copied when {name} changes"
    np.testing.assert_equal(plain(problem), before)
    with pytest.raises(um.InputError, match=f"novel.*Allowed.*{next(iter(arguments))}"):
        problem.replace(novel=1)


@promise()
def is_saved_and_loaded_whole(case):
    with tempfile.TemporaryDirectory() as folder:
        um.save([case.problem, case.solved()], Path(folder) / "saved.um2l")
        problem, solution = um.load(Path(folder) / "saved.um2l")
    assert type(problem) is type(case.problem)
    np.testing.assert_equal(plain(problem), plain(case.problem))
    np.testing.assert_equal(plain(solution), plain(case.solved()))
    assert problem.objective(solution.x) == case.problem.objective(solution.x)
    if problem.is_convex:
        assert problem.certify(solution.x, solution.certificate.multipliers).within(TOL)


@promise(costly=True)
def the_callers_data_is_neither_changed_nor_kept(case):
    solution = case.solved()
    arguments = case.problem.arguments()
    arguments |= {name: array.copy() for name, array in arrays_of(arguments).items()}
    x = shaken(solution.x, 1e-12, np.random.default_rng(0))  # so that it needs a repair
    found = solution.certificate.multipliers if solution.certificate else {}
    multipliers = {name: v.copy() if v.dtype.kind != "f" else 2 * v for name, v in found.items()}
    given = [x, *arrays_of(arguments).values(), *multipliers.values()]
    before = copy.deepcopy(given)

    problem = type(case.problem).from_arguments(arguments)
    objective, started = problem.objective(x), um.solve(problem, init=x, tol=1e-2)
    results = [started.x, problem.repair(x), um.verify(problem, x, tol=1e-2).x]
    if problem.has_bound:
        results += problem.certify(x, multipliers).multipliers.values()
    np.testing.assert_equal(given, before)

    kept = copy.deepcopy(results)
    for array in given:
        array[...] = 0  # which fails if it was made read-only
    np.testing.assert_equal(results, kept)
    assert problem.objective(before[0]) == objective
