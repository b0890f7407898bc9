"""The programs that ``formulate`` returns."""

import json
from itertools import product
from pathlib import Path

import numpy as np
import pytest
from helpers import X8, Y8

import um2l_cvx as um
from um2l_cvx.oracle import program_value

RELEASED = Path(__file__).with_name("released_names.json")
LOSSES = "hinge", "squared_hinge", "smooth_hinge"
TRIPLETS = np.array([(i, j, far) for i, j in [(0, 1), (1, 2), (2, 3), (3, 0)] for far in (4, 5, 7)])
SIMILAR, DISSIMILAR = [(0, 1), (2, 3), (4, 6), (0, 3)], [(0, 4), (1, 5), (3, 7)]


def um2l_problems():
    def um2l(**options):
        return um.UM2LProblem(X8, TRIPLETS, lam=0.05, **options)

    named = {name: name for name in ("trace", "frobenius", "l21", "identity", "unit_trace")}
    penalties = named | {"weighted": um.WeightedTrace(np.array([[2.0, 1], [1, 1]]))}
    for loss, name in product(LOSSES, penalties):
        yield f"um2l {loss} {name}", um2l(loss=loss, penalty=penalties[name])
    yield "um2l mixed", um2l(kappa="rgs", penalty=["unit_trace", "l21", "trace"])
    for near, far in product(("max", "sum"), ("min", "sum")):
        yield f"um2l {near} {far}", um2l(n_metrics=2, kappa=um.Kappa(near=near, far=far))
    yield "um2l class", um2l(kappa=um.ClassKappa(Y8))
    yield "um2l local", um2l(kappa=um.LocalKappa.rbf(X8, X8[[0, 5]]))
    turns = np.arange(len(TRIPLETS)) % 2
    yield "um2l acs", um2l(n_metrics=3, kappa="acs")
    yield "um2l ads near", um2l(n_metrics=2).fix(turns)
    yield (
        "um2l ovs idle metric",
        um2l(n_metrics=3, kappa="ovs", penalty="l21").fix(turns, 1 - turns),
    )


def other_problems():
    for loss in LOSSES:
        yield f"lmnn {loss}", um.LMNNProblem(X8, TRIPLETS, loss=loss)
        yield f"lmnn labels {loss}", um.LMNNProblem.from_labels(X8, Y8, loss=loss)
    yield "gnmds triplets", um.GNMDSProblem(TRIPLETS.clip(max=6))
    yield "gnmds quadruplets", um.GNMDSProblem([[0, 1, 2, 3], [1, 2, 0, 3]])
    for form, diagonal in product(("sqrt", "squared"), (False, True)):
        mmc = um.MMCProblem(X8, SIMILAR, DISSIMILAR, form=form, diagonal=diagonal)
        yield f"mmc {form} {diagonal}", mmc
    yield "itml", um.ITMLProblem(X8, SIMILAR, DISSIMILAR, bounds=(1, 9))
    kernels = [um.rbf_kernel(X8), um.linear_kernel(X8)]
    for task in "classification", "regression":
        for penalty in "l1", "l2", "squared_l2":
            yield f"gmkl {task} {penalty}", um.GMKLProblem(kernels, Y8, task=task, penalty=penalty)
        yield (
            f"svm {task}",
            um.ProductGMKLProblem(um.feature_distances(X8), Y8, task=task).fix([1, 1]),
        )


PROBLEMS = dict([*um2l_problems(), *other_problems()])


def layout(problem):
    """The program's text, which has each name and shape, and the shapes of its multipliers."""
    program = um.formulate(problem)
    value = program.to_cvxpy().solve(solver="CLARABEL")
    multipliers = {name: list(each.shape) for name, each in program.read_multipliers().items()}
    return {"text": str(program), "multipliers": multipliers, "optimum": value}, program


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_program_has_the_released_names_shapes_and_optimum(name):
    problem, released = PROBLEMS[name], json.loads(RELEASED.read_text())[name]
    found, program = layout(problem)
    assert found == released | {"optimum": pytest.approx(released["optimum"], rel=1e-6, abs=1e-8)}
    x = problem.repair(program.read_x())
    assert program_value(problem, x) == pytest.approx(problem.objective(x), rel=1e-7, abs=1e-12)
    bound = problem.dual_bound(program.read_multipliers())
    assert bound == pytest.approx(released["optimum"], rel=1e-3, abs=1e-7)
