"""DML-eig, SCML, the bilinear similarity and LSML: known optima, bad input, and exact proofs."""

from dataclasses import replace

import numpy as np
import pytest
from helpers import X8, assert_solves, blobs, reference_case

import um2l_cvx as um
from um2l_cvx.solvers.special import scml
from um2l_cvx.testing import check_solver

pytestmark = pytest.mark.filterwarnings("ignore::um2l_cvx.DataWarning")

LINE = np.array([[0.0], [1], [3]])
PLANE = np.array([[0.0, 0], [1, 0], [0, 1], [3, 0], [0, 2]])
KNOWN = {
    "dml_eig": (lambda: um.DMLEigProblem(PLANE, [[0, 1], [0, 2]], [[0, 3], [0, 4]]), 36 / 13),
    "dml_eig, a free pair": (lambda: um.DMLEigProblem(PLANE, [[0, 1]], [[0, 3], [0, 4]]), 9),
    "scml": (lambda: um.SCMLProblem(LINE, [[0, 1, 2]], [[1], [2]], 0.5), 0.5 / 32),
    "scml, too dear": (lambda: um.SCMLProblem(LINE, [[0, 1, 2]], [[1]], 9), 1),
    "bilinear": (lambda: um.BilinearProblem(LINE, [[1, 0, 2]], 0.1), 0.1 * (4 / 3) ** 2),
    "cosine": (lambda: um.BilinearProblem(PLANE, [[1, 4, 3]], 0.1, normalize=True), 0.2),
    "lsml": (lambda: um.LSMLProblem(LINE, [[0, 2, 0, 1]], lam=2, weights=[3]), 2 * np.log(7)),
    "lsml, no far distance": (lambda: um.LSMLProblem(LINE, [[0, 2, 1, 1]]), np.log(10)),
}


@pytest.mark.parametrize("solver", ["fast", "first_order", "exact"])
@pytest.mark.parametrize("name", KNOWN)
def test_optima_that_are_known_in_closed_form(name, solver):
    make, optimum = KNOWN[name]
    assert_solves(make(), optimum, solver, known_to=1e-15)


@pytest.mark.parametrize("name", KNOWN)
def test_a_proof_encloses_the_optimum_and_no_less(name):
    make, optimum = KNOWN[name]
    proof = um.prove(problem := make(), um.solve(problem))
    assert proof.lower <= optimum * (1 + 1e-15)
    assert proof.upper >= optimum * (1 - 1e-15)
    assert proof.check().relative_gap < 2e-6
    with pytest.raises(um.InputError, match="does not hold"):
        replace(proof, multipliers={k: -v - 1 for k, v in proof.multipliers.items()}).check()


@pytest.mark.parametrize("name", ["dml_eig", "scml", "bilinear_cosine", "lsml"])
def test_the_stated_program_and_the_exported_problem_agree(name, tmp_path):
    problem, optimum = reference_case(f"further/{name}")
    program = um.formulate(problem)
    assert program.to_cvxpy().solve("CLARABEL") == pytest.approx(optimum, rel=1e-5)
    assert problem.dual_bound(program.read_multipliers()) == pytest.approx(optimum, rel=1e-3)
    for suffix in "json", "mat":
        um.export(problem, tmp_path / f"p.{suffix}")
        again = um.read_problem(tmp_path / f"p.{suffix}")
        np.testing.assert_equal(again.arguments(), problem.arguments())


@pytest.mark.parametrize("model", ["dml_eig", "scml", "bilinear", "lsml"])
def test_the_fast_solver_passes_the_battery(model):
    report = check_solver(um.solve, model)
    assert report, report


def test_scml_finds_its_few_directions_among_many(monkeypatch):
    problem, optimum = reference_case("further/scml")
    monkeypatch.setattr(scml, "_BATCH", 3)
    for solver in "fast", "first_order":
        assert np.count_nonzero(assert_solves(problem, optimum, solver).x) == 9


@pytest.mark.parametrize("normalize", [False, True])
def test_a_wide_similarity_is_solved_in_the_span_of_its_rows(normalize):
    X, y = blobs(0, n=6, d=9, classes=2, spread=0)
    triplets = um.make_triplets(X, y, n_neighbors=2)
    assert um.crosscheck(um.BilinearProblem(X, triplets, 0.01, normalize=normalize)).agree


def test_a_similarity_that_stays_near_the_identity_in_large_units():
    X, y = blobs(0, n=8, d=10, classes=2, spread=0.3)
    problem = um.BilinearProblem(1e4 * X, um.make_triplets(X, y, n_neighbors=2), 0.01)
    assert um.solve(problem, "clarabel").status == "optimal"


def test_equal_points_in_a_dissimilar_pair_leave_zero():
    solution = um.solve(um.DMLEigProblem(PLANE, [[0, 1], [0, 2]], [[0, 3], [4, 4]]))
    assert (solution.status, solution.certificate.upper) == ("optimal", 0)


def test_a_direction_is_not_free_where_its_signal_is_other_rows_noise():
    """Rows 2 and 3 are similar, and differ along (-1, 1) by just what parts rows 0 and 3."""
    X = np.array([[1, 1], [300, 300], [400, 400], [2, 2 + 2.0**-39], [450, 450]])
    problem = um.DMLEigProblem(X, [[0, 1], [2, 3]], [[0, 3], [2, 4]])
    exact = um.DMLEigProblem(
        np.column_stack([X[:, 0], X[:, 1] > X[:, 0]]), problem.similar, problem.dissimilar
    )
    assert problem.dual_bound({}) >= um.solve(exact).objective


def test_dml_eig_is_judged_up_to_scale():
    problem = KNOWN["dml_eig"][0]()
    M = 5 * um.solve(problem).x
    assert um.verify(problem, M).status == "infeasible"
    assert um.verify(problem, M, rescale=True).status == "optimal"


def test_whole_weights_equal_repeated_quadruplets():
    problem = reference_case("further/lsml")[0]
    counts = np.arange(len(problem.quadruplets)) % 3
    repeated = problem.replace(quadruplets=np.repeat(problem.quadruplets, counts, axis=0))
    assert um.verify(repeated, um.solve(problem.replace(weights=counts)).x).status == "optimal"


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (
            lambda: um.DMLEigProblem(PLANE, [[0, 1]], [[0, 2], [3, 4]]),
            "DML-eig problem is unbounded",
        ),
        (lambda: um.DMLEigProblem(PLANE, [[0, 1]], []), "no dissimilar pairs, but DML-eig"),
        (lambda: um.SCMLProblem(X8, [[0, 1, 2]], np.ones((2, 3)), 1), "the 2 columns of X"),
        (lambda: um.SCMLProblem(1e40 * X8, [[0, 1, 2]], [[1e40, 0]], 1), r"Along basis\[0\]"),
        (lambda: um.SCMLProblem(X8, [[0, 1, 2]], np.eye(2), 0), "lam must be a positive"),
        (lambda: um.BilinearProblem(X8, [[0, 1, 2]], 1, normalize=True), "Row 0 of X is all zeros"),
        (lambda: um.LSMLProblem(X8, [[0, 1, 2]]), "must have 4 columns"),
        (lambda: um.LSMLProblem(X8, [[0, 1, 2, 3]], prior=np.ones((2, 2))), "prior is singular"),
        (lambda: um.LSMLProblem(X8, [[0, 1, 2, 3]], weights=[1, 2]), "weights"),
    ],
)
def test_bad_input_is_named(make, message):
    with pytest.raises(um.InputError, match=message):
        make()
