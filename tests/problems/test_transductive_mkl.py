from dataclasses import replace

import cvxpy as cp
import numpy as np
import pytest
from helpers import blobs

import um2l_cvx as um

X, CLASSES = blobs(0, n=18, classes=2, spread=0.4)
Y = np.where(np.arange(18) < 13, 2 * CLASSES - 1, 0)
KERNELS = np.array([um.linear_kernel(X), um.rbf_kernel(X, sigma=0.8), um.rbf_kernel(X, sigma=2)])


def test_signs_and_unlabelled_rows_both_matter():
    signed = um.TransductiveMKLProblem(KERNELS, Y, 2.0, 18.0)
    found = um.solve(signed)
    assert found.x.min() < -0.01
    assert um.solve(signed.replace(nonnegative=True)).certificate.lower > found.objective
    known = KERNELS[:, :13, :13]  # the same trace, but PSD on the labelled rows alone
    alone = um.TransductiveMKLProblem(known, Y[:13], 2.0, float(np.trace(known, 0, 1, 2) @ found.x))
    assert um.solve(alone).objective < found.certificate.lower


@pytest.mark.parametrize("nonnegative", [False, True])
def test_the_stated_program_and_a_proof_agree(nonnegative):
    problem = um.TransductiveMKLProblem(KERNELS, Y, 2.0, nonnegative=nonnegative)
    found, program = um.solve(problem), um.formulate(problem)
    assert program.to_cvxpy().solve(cp.CLARABEL) == pytest.approx(found.objective, rel=2e-6)
    assert problem.certify(program.read_x(), program.read_multipliers()).within(1e-4)
    proof = um.prove(problem, found).check()
    assert found.certificate.lower <= proof.lower <= proof.upper <= found.objective * (1 + 1e-12)
    with pytest.raises(um.InputError, match=r"its kernel is indefinite|a negative weight"):
        replace(proof, factor=np.array([1.0, -1, 0])).check()


def test_a_dependent_kernel_changes_no_optimum():
    plain = um.solve(um.TransductiveMKLProblem(KERNELS, Y))
    more = um.solve(um.TransductiveMKLProblem([*KERNELS, KERNELS[0] / 3 + KERNELS[2]], Y))
    assert more.objective == pytest.approx(plain.objective, rel=2e-6)
    assert "rounding noise" in more.notes[0]


def test_a_faint_real_kernel_is_not_taken_for_noise():
    faint = KERNELS[1] + 1e-13 * KERNELS[0]  # their difference is the linear kernel
    without = um.solve(um.TransductiveMKLProblem(KERNELS[1:], Y))
    problem = um.TransductiveMKLProblem([*KERNELS[1:], faint], Y)
    assert problem.dual_bound(without.certificate.multipliers) < 0.9 * without.objective


def test_repeated_rows_get_a_ridge_that_is_named():
    rows = np.r_[:18, 0]
    problem = um.TransductiveMKLProblem(KERNELS[:, rows[:, None], rows], Y[rows])
    assert 0 < problem.ridge < 1e-11
    assert "problem.ridge" in um.solve(problem).notes[0]
    with pytest.raises(um.InputError, match="Leave ridge to its default"):
        problem.replace(ridge=0.0)


def test_weights_that_are_semidefinite_on_the_labelled_rows_alone_are_infeasible():
    known = KERNELS[:, :13, :13]
    w = um.solve(um.TransductiveMKLProblem(known, Y[:13], 2.0)).x
    problem = um.TransductiveMKLProblem(KERNELS, Y, 2.0, float(np.trace(KERNELS, 0, 1, 2) @ w))
    assert um.verify(problem, w).status == "infeasible"
    assert um.verify(problem, problem.start()).status == "suboptimal"


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"y": CLASSES}, r"both \+1 and -1"),
        ({"y": Y[:13]}, "with 0 for a row"),
        ({"trace": 0}, "trace must be"),
        ({"kernels": 0 * KERNELS}, "Every kernel is zero"),
        ({"nonnegative": True, "ridge": 1e-3}, "ridge is for weights of any sign"),
    ],
)
def test_bad_input(changes, message):
    with pytest.raises(um.InputError, match=message):
        um.TransductiveMKLProblem(**{"kernels": KERNELS, "y": Y} | changes)
