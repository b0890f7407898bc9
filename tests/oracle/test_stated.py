"""The programs that ``formulate`` returns."""

from itertools import product

import cvxpy as cp
import numpy as np
import pytest
from helpers import X8, Y8

import um2l_cvx as um
from um2l_cvx.oracle import program_value
from um2l_cvx.oracle.stated.metrics import um2l
from um2l_cvx.oracle.terms.losses import loss_form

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


def paired_problems():
    pairs, signs = SIMILAR + DISSIMILAR + [(3, 4)], [1] * 4 + [-1] * 3 + [1]
    for loss, threshold in product((*LOSSES, "logistic"), (None, 2.0, -1.0)):
        yield (
            f"pairs {loss} {threshold}",
            um.PairProblem(
                X8, pairs, signs, loss=loss, threshold=threshold, penalty="l21", lam=0.05
            ),
        )
    quadruplets = [[0, 1, 2, 4], [4, 5, 0, 3], [0, 7, 1, 6], [2, 3, 5, 6], [1, 4, 1, 0]]
    yield "um2l quadruplets", um.UM2LProblem(X8, quadruplets, lam=0.05)
    yield "um2l no penalty", um.UM2LProblem(X8, quadruplets, penalty=None)
    limits = [{"A": np.eye(7), "upper": 0.5}, {"A": np.diag(np.arange(7) == 6), "lower": 0.2}]
    for lam in 0, 0.1:
        yield (
            f"gnmds limits {lam}",
            um.GNMDSProblem(TRIPLETS.clip(max=6), lam=lam, constraints=limits),
        )


PROBLEMS = dict([*um2l_problems(), *other_problems(), *paired_problems()])


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_program_has_the_optimum_its_point_and_its_multipliers(name):
    problem = PROBLEMS[name]
    program, optimum = um.formulate(problem), um.solve(problem, "exact", tol=1e-7).objective
    assert program.to_cvxpy().solve(solver="CLARABEL") == pytest.approx(optimum, rel=1e-6, abs=1e-8)
    x = problem.repair(program.read_x())
    assert program_value(problem, x) == pytest.approx(problem.objective(x), rel=1e-7, abs=1e-12)
    bound = problem.dual_bound(program.read_multipliers())
    assert bound == pytest.approx(optimum, rel=1e-3, abs=1e-7)


def test_lmnn_has_the_variables_and_constraints_of_its_paper():
    text = str(um.formulate(PROBLEMS["lmnn hinge"]))
    assert text == "minimize over M (2, 2), xi (12,)\nsubject to margin (12,), psd (2, 2)"


def test_a_stated_program_takes_plain_cvxpy_functions():
    problem = PROBLEMS["um2l max min"]
    program = um2l(
        *(X8[TRIPLETS[:, 0]] - X8[TRIPLETS[:, k]] for k in (1, 2)),
        kappa_near=lambda D: cp.max(D, axis=0),
        kappa_far=lambda D: cp.min(D, axis=0),
        w=np.ones(len(TRIPLETS)),
        margin=1.0,
        loss=loss_form(problem.loss),
        penalties=[lambda M: 0.05 * cp.sum(cp.norm(M, 2, axis=1))] * 2,
    )
    value = program.to_cvxpy().solve(solver="CLARABEL")
    assert value == pytest.approx(um.solve(problem).objective, rel=2e-6)
