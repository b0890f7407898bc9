"""How the oracle runs its back ends."""

import time

import numpy as np
import pytest
from helpers import X8, Y8, reference_case

import um2l_cvx as um
from um2l_cvx.oracle.conic import backends
from um2l_cvx.oracle.conic.backends import call_in_child
from um2l_cvx.oracle.terms.losses import LossForm

MODELS = ["um2l_rgs", "um2l_ads_near_fixed", "lmnn_raw", "gnmds_triplets", "mmc_sqrt_raw", "itml"]


def test_crosscheck_catches_a_formulation_of_another_objective(monkeypatch):
    problem, _ = reference_case("um2l_fixed_hinge_trace")
    right = LossForm.__call__
    monkeypatch.setattr(LossForm, "__call__", lambda *given, **named: right(*given, **named) + 1)
    (step,) = um.crosscheck(problem).steps
    assert step.oracle.status == "optimal"
    assert "CVXPY scores the solution" in step.faults[0]


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("name", MODELS)
def test_the_literal_program_has_the_optimum(name):
    problem, optimum = reference_case(name.replace("lmnn_raw", "lmnn_scaled"))
    program = um.formulate(problem)
    assert program.to_cvxpy().solve(solver="CLARABEL") == pytest.approx(optimum, rel=1e-4)
    assert problem.certify(problem.repair(program.read_x()), program.read_multipliers()).within(
        1e-2
    )


def test_a_program_can_be_extended():
    problem = um.LMNNProblem.from_labels(X8, Y8)
    program = um.formulate(problem)
    diagonal = program.to_cvxpy(program.variables["M"][0, 1] == 0).solve(solver="CLARABEL")
    assert diagonal == pytest.approx(problem.objective(program.read_x()), rel=1e-6)
    assert diagonal > um.solve(problem).objective * 1.001


def test_exact_falls_back_on_the_other_back_end(monkeypatch):
    monkeypatch.setattr(backends, "_clarabel", lambda job: ("it broke", 0 * job[3], 0 * job[2], 0))
    solution = um.solve(um.LMNNProblem.from_labels(X8, Y8), "exact")
    assert (solution.status, solution.solver) == ("optimal", "scs")


def test_a_long_conic_solve_runs_in_a_child_that_can_be_stopped(monkeypatch):
    monkeypatch.setattr(backends, "_CHILD_SECONDS", 0)
    assert um.solve(um.LMNNProblem.from_labels(X8, Y8), "exact").status == "optimal"
    with pytest.raises(TimeoutError):
        call_in_child(time.sleep, 3600, timeout=0.1)


def test_a_program_too_large_for_memory_is_refused():
    X = np.random.default_rng(0).normal(size=(2000, 1500))
    problem = um.UM2LProblem(X, np.arange(1998).reshape(-1, 3))
    for attempt in (lambda: um.solve(problem, "exact"), lambda: um.formulate(problem)):
        with pytest.raises(um.TooLargeError, match=r"estimated [\d,.]+ GB.*fast solver"):
            attempt()


def test_a_miss_that_gains_nothing_is_no_disagreement():
    """On tiny data every metric scores alike, and a conic solver is careless of the trace."""
    for seed in range(4):
        X = 1e-4 * np.random.default_rng(seed).normal(size=(8, 2))
        problem = um.UM2LProblem(X, um.make_triplets(X, Y8), penalty="unit_trace")
        assert um.crosscheck(problem)


def test_sdml_is_solved_in_few_steps_whatever_the_units():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(40, 12)) * 10.0 ** rng.integers(-3, 4, 12), np.arange(40) % 2
    solution = um.solve(um.SDML(standardize=False).pose(X, y), "scs")
    assert solution.status == "optimal"
    assert solution.n_iter < 500
