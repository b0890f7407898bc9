import gzip
import pickle
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import flint
import numpy as np
import pytest
from helpers import X8, Y8, blobs, reference_case, reference_names

import um2l_cvx as um
from um2l_cvx import check_proof
from um2l_cvx.checking._proving import ExactProblem, _rationals
from um2l_cvx.checking._proving._rationals import exact_matrix, round_down, round_up
from um2l_cvx.problems.composite import CompositeProblem, Terms
from um2l_cvx.problems.cone import DefiniteCone
from um2l_cvx.problems.fits import MeanHinge
from um2l_cvx.problems.measures import Distances
from um2l_cvx.problems.penalties.logdet import LogDet
from um2l_cvx.problems.problem import Score

pytestmark = pytest.mark.filterwarnings("error::um2l_cvx.CertificateWarning")

COVERED = [name for name in reference_names() if not name.startswith("global")]


def assert_tight(problem):
    """The proof agrees with the floating-point certificate, which separate code computes."""
    solution = um.solve(problem)
    proof, rounded = um.prove(problem, solution), solution.certificate
    assert proof.lower <= proof.upper
    assert proof.lower == pytest.approx(rounded.lower, abs=1e-6 * rounded.scale)
    assert proof.upper == pytest.approx(rounded.upper, abs=1e-6 * rounded.scale)
    return proof.check()


@pytest.mark.parametrize("name", COVERED)
def test_encloses_each_reference_optimum(name):
    problem, optimum = reference_case(name)
    proof = assert_tight(problem)
    assert proof.lower <= optimum * (1 + 1e-7)
    assert proof.upper >= optimum * (1 - 1e-7)
    assert proof.relative_gap <= 1e-5


X, y = blobs(0, n=18, d=3)
TRIPLETS = um.make_triplets(X, y, n_neighbors=2, n_impostors=3)
PENALTIES = ["trace", "frobenius", "l21", "identity", "unit_trace", um.WeightedTrace(np.cov(X.T))]
KAPPAS = [
    "rgs",
    "acs",
    um.Kappa(near="max", far="sum"),
    um.Kappa(near="sum", far="min"),
    um.ClassKappa(y),
    um.LocalKappa.rbf(X, X[:3]),
]


@pytest.mark.parametrize("loss", ["hinge", "smooth_hinge", "squared_hinge"])
@pytest.mark.parametrize("turn", range(6))
def test_every_loss_penalty_and_kappa(loss, turn):
    penalty = [PENALTIES[(turn + k) % 6] for k in range(3)]
    assert_tight(
        um.UM2LProblem(X, TRIPLETS, kappa=KAPPAS[turn], loss=loss, penalty=penalty, lam=0.05)
    )


@pytest.mark.parametrize("penalty", PENALTIES[:5])
def test_constant_repeated_and_badly_scaled_columns(penalty):
    wide = np.column_stack([X * [1e-3, 1, 1e2], X[:, 1], np.full(len(X), 0.3)])
    assert_tight(um.UM2LProblem(wide, TRIPLETS, penalty=penalty))


@pytest.mark.parametrize(
    "points",
    [X8, X8 * [1e-4, 1e4], X8 + 100 * np.outer(Y8, [1, 0]), np.c_[X8, Y8], np.c_[X8, X8, Y8 * 0]],
    ids=["plain", "scaled", "far apart", "free direction", "singular"],
)
def test_lmnn_with_all_impostors(points):
    assert_tight(um.LMNNProblem.from_labels(points, Y8))


@pytest.mark.parametrize("form", ["sqrt", "squared"])
@pytest.mark.parametrize("diagonal", [False, True])
def test_mmc(form, diagonal):
    points = np.column_stack([X, X[:, 0], np.ones(len(X))])[[*range(18), 0]]
    dissimilar = [*TRIPLETS[:, [0, 2]], [0, 18]]  # the last pair is one point twice
    assert_tight(um.MMCProblem(points, TRIPLETS[:, :2], dissimilar, form=form, diagonal=diagonal))


def test_encloses_an_optimum_that_no_float_equals():
    # The least of 9 m / 4 + 3 [1 - 7 m]+ / 4 is 9/28.
    problem = um.LMNNProblem([[0], [3], [4]], [[0, 1, 2]], mu=0.75)
    proof = um.prove(problem, um.solve(problem, tol=1e-10))
    assert Fraction(proof.lower) < Fraction(9, 28) < Fraction(proof.upper)
    assert proof.relative_gap < 1e-9


def test_a_poor_or_lying_solution_gives_a_wide_proof():
    problem, optimum = reference_case("lmnn_scaled")
    lie = um.Certificate(1.0, 1.0, 1.0, {"alpha": np.full(480, 7.0)})
    with pytest.warns(um.CertificateWarning, match="the solution's certificate"):
        proof = um.prove(problem, um.Solution(-np.eye(13), 1.0, um.Status.OPTIMAL, lie))
    assert proof.lower < optimum < proof.upper
    bare = um.prove(problem, np.eye(13))
    assert bare.lower == pytest.approx(optimum, rel=1e-6)
    assert bare.upper == pytest.approx(problem.objective(np.eye(13)))


def test_rounding_errors_count_as_a_feature():
    problem = um.LMNNProblem(np.column_stack([X, X @ [0.1, 0.7, 0.3]]), TRIPLETS)
    solution = um.solve(problem)
    with pytest.warns(um.DataWarning, match="dependent up to rounding"):
        proof = um.prove(problem, solution)
    assert proof.check().lower < 0.99 * solution.objective


def test_a_weight_matrix_that_is_indefinite_by_rounding_is_refused():
    B = np.array([[1, 1, 0], [1, 1 - 2.0**-52, 0], [0, 0, 1]])
    points = np.column_stack([X[:, 0], X[:, 0], X[:, 1]])
    problem = um.UM2LProblem(points, TRIPLETS, penalty=um.WeightedTrace(B))
    with pytest.raises(um.InputError, match="No finite bound"):
        um.prove(problem, um.solve(problem))


def tampered(proof):
    yield replace(proof, lower=np.nextafter(proof.lower, np.inf))
    yield replace(proof, upper=np.nextafter(proof.upper, -np.inf))
    yield replace(proof, lower=np.nan)
    yield replace(proof, factor=1.01 * proof.factor + 0.01)
    yield replace(proof, factor=proof.factor[..., 1:, :] if proof.factor.ndim > 1 else [1.0])
    yield replace(proof, multipliers={})
    unclaimed = replace(proof, lower=-np.inf, upper=np.inf)  # so only feasibility can fail
    changes = {"scale": 1.001, "alpha": 1.001, "index": 0.5, "ratio": 0.999, "weights": 1.001}
    if isinstance(proof.problem, um.ITMLProblem):
        changes = {"alpha": 1e3}
    changes["beta"] = 1.001
    for name in changes.keys() & proof.multipliers.keys():
        for factor in changes[name], -1:
            changed = {**proof.multipliers, name: proof.multipliers[name] * factor}
            yield replace(unclaimed, multipliers=changed)


@pytest.mark.parametrize(
    "name",
    ["lmnn_raw", "gnmds_triplets", "mmc_sqrt_raw", "um2l_rgs", "itml", "gmkl_classification_l1"],
)
def test_a_tampered_proof_is_refused(name):
    problem, _ = reference_case(name)
    for forged in tampered(um.prove(problem, um.solve(problem))):
        with pytest.raises(um.InputError):
            forged.check()


@pytest.mark.parametrize(
    "name", ["um2l_ads_near_fixed", "gnmds_triplets", "mmc_sqrt_raw", "itml", "gmkl_regression_l2"]
)
def test_a_saved_proof_is_checked_without_solver_or_float_objective(name, tmp_path, monkeypatch):
    problem, _ = reference_case(name)
    proof = um.prove(problem, um.solve(problem))
    um.save(proof, tmp_path / "true.proof")
    um.save(replace(proof, lower=proof.upper), tmp_path / "false.proof")
    for method in "score", "bound", "start":  # every solver needs these
        monkeypatch.setattr(type(problem), method, None)
    loaded = um.load(tmp_path / "true.proof").check()
    assert (loaded.lower, loaded.upper) == (proof.lower, proof.upper)
    with pytest.raises(um.InputError, match="does not hold"):
        um.load(tmp_path / "false.proof").check()


def test_a_proof_does_not_carry_over_to_another_problem():
    problem = um.LMNNProblem.from_labels(X8, Y8)
    proof = um.prove(problem, um.solve(problem))
    with pytest.raises(um.InputError, match="does not hold"):
        replace(proof, problem=um.LMNNProblem.from_labels(X8, Y8, mu=0.501)).check()
    classmate = {**proof.multipliers, "index": np.zeros_like(proof.multipliers["index"])}
    with pytest.raises(um.InputError, match="anchor's class"):
        replace(proof, multipliers=classmate).check()


def test_a_problem_that_is_not_convex_is_refused():
    problem, _ = reference_case("global_um2l_ads")
    with pytest.raises(um.InputError, match="convex"):
        um.prove(problem, np.zeros(problem.shape))


def test_a_problem_that_collapses_points_to_its_convex_equal():
    problem = um.UM2LProblem(X, TRIPLETS, n_metrics=2, kappa="ovs", penalty="trace", lam=0.05)
    with pytest.raises(um.InputError, match="far_pairs_alone"):
        um.prove(problem, np.zeros(problem.shape))
    assert assert_tight(problem.far_pairs_alone).relative_gap < 2e-6


class Parabola(um.Problem):
    """An outside model: the least of x² + 1."""

    shape = (1,)

    def score(self, x, multipliers=None):
        return Score(float(x @ x + 1), 0.0)

    def bound(self, multipliers):
        return 1.0, {}

    def violation(self, x):
        return 0.0

    def make_feasible(self, x):
        return x

    def start(self):
        return np.zeros(1)

    def arguments(self):
        return {}


def test_an_outside_model_is_refused_by_name():
    solution = um.Solution(np.array([0.5]), 1.25, um.Status.INACCURATE, um.Certificate(1, 2, 1))
    with pytest.raises(um.InputError, match="no exact form of the model Parabola"):
        um.prove(Parabola(), solution)


def test_a_new_composite_model_needs_no_prover(tmp_path):
    # The least of [1 - m / 4]+ + m - log m - 1 is at m = 4/3, and is 1 - log(4/3).
    class Spread(CompositeProblem):
        def __init__(self):
            X, eye = np.array([[0], [0.5]]), np.eye(1)
            measure = Distances(X, np.array([[0, 1]]))
            super().__init__(Terms(measure, MeanHinge(1), LogDet(eye), DefiniteCone(X)), eye)

    problem, x = Spread(), np.array([[4 / 3]])
    found = problem.certify(x, {"alpha": np.ones(1)})
    proof = um.prove(problem, um.Solution(x, found.upper, um.Status.OPTIMAL, found))
    assert Decimal(proof.lower) < 1 - (Decimal(4) / 3).ln() < Decimal(proof.upper)
    assert proof.relative_gap < 1e-15
    um.export(proof, tmp_path / "p.json")
    assert check_proof.main([str(tmp_path / "p.json")]) == 0


def test_a_subclass_of_a_model_is_proved_as_that_model():
    class Tagged(um.LMNNProblem):
        def __init__(self, tag):
            super().__init__(X, TRIPLETS)

    assert assert_tight(Tagged("mine")).relative_gap < 1e-6


def test_a_subclass_of_a_term_is_not_taken_for_that_term():
    class Doubled(um.WeightedTrace):
        pass

    problem = um.UM2LProblem(X, TRIPLETS, penalty=Doubled(np.eye(3)))
    with pytest.raises(um.InputError, match=r"Doubled.*no exact form"):
        um.prove(problem, np.eye(3))


def test_itml_encloses_an_optimum_known_in_closed_form():
    # The least of (m - log m - 1) + (4 m - log 4 m - 1) is at m = 2/5, and is log(25/16).
    problem = um.ITMLProblem([[0], [2]], [[0, 1]], [], (1, 2))
    before = flint.ctx.prec
    proof = um.prove(problem, um.solve(problem, tol=1e-10))
    assert flint.ctx.prec == before
    assert Decimal(proof.lower) < (Decimal(25) / 16).ln() < Decimal(proof.upper)
    assert proof.relative_gap < 1e-9


def test_itml_with_an_ill_conditioned_prior():
    points = np.column_stack([X, X.mean(axis=1).round(4)])
    prior = np.linalg.inv(np.cov(points.T))
    pairs = TRIPLETS[::6, :2], TRIPLETS[::6, [0, 2]]
    problem = um.ITMLProblem(points, *pairs, (2, 20), prior=(prior + prior.T) / 2)
    assert 0 < um.prove(problem, um.solve(problem, tol=1e-3)).check().relative_gap < 1e-3


def test_an_ill_conditioned_prior_that_meets_every_bound_is_proved_to_score_zero():
    prior = np.linalg.inv(np.cov(np.column_stack([X, X.mean(axis=1).round(6)]).T))
    problem = um.ITMLProblem(np.eye(4), [], [[0, 1]], (1, 1e-3), prior=(prior + prior.T) / 2)
    proof = um.prove(problem, problem.prior)
    assert proof.lower == proof.upper == 0


def test_a_singular_itml_candidate_has_no_finite_score(tmp_path):
    problem, optimum = reference_case("itml")
    um.save(um.prove(problem, np.zeros(problem.shape)), tmp_path / "proof")
    proof = um.load(tmp_path / "proof").check()
    assert proof.lower == pytest.approx(optimum, rel=1e-6)
    assert proof.upper == proof.relative_gap == np.inf


@pytest.mark.parametrize("C", [10, 1e9])
def test_gmkl_encloses_an_optimum_known_in_closed_form(C):
    # Two orthogonal points: the hard margin costs 1 / w, and the least of 1 / w + 2 w is sqrt(8).
    problem = um.GMKLProblem([np.eye(2)], [0, 1], C=C, lam=2)
    proof = um.prove(problem, np.array([0.5**0.5]))
    assert Fraction(proof.lower) ** 2 < 8 < Fraction(proof.upper) ** 2
    assert proof.relative_gap < 1e-6


def test_gmkl_pays_for_a_kernel_that_is_indefinite_by_rounding():
    problem = um.GMKLProblem([X @ X.T], y == 0)
    proof = um.prove(problem, um.solve(problem))
    assert proof.relative_gap < 1e-6
    assert not check_proof.is_semidefinite(exact_matrix(problem.kernels[0]))
    unshifted = {**proof.multipliers, "shift": np.zeros(1)}
    with pytest.raises(um.InputError, match="indefinite"):
        replace(proof, multipliers=unshifted).check()


@pytest.mark.parametrize("name", ["lmnn_raw", "mmc_sqrt_raw", "itml", "gmkl_regression_l1"])
@pytest.mark.parametrize("method", ["bound", "score"])
def test_a_wrong_float_bound_is_reported_as_our_bug(name, method, monkeypatch):
    problem, _ = reference_case(name)
    solution, honest = um.solve(problem), getattr(type(problem), method)
    stretch = 1.001 if (method == "bound") != problem.maximize else 0.999

    def lie(*args, **kwargs):
        value, rest = honest(*args, **kwargs)
        return Score(value * stretch, rest)

    monkeypatch.setattr(type(problem), method, lie)
    with pytest.warns(um.CertificateWarning, match="bug in um2l_cvx") as caught:
        um.prove(problem, solution).check()
    assert len(caught) == 1  # and none blames the columns


@pytest.mark.parametrize(
    "problem",
    [
        um.LMNNProblem.from_labels(np.c_[X, X @ [0.1, 0.7, 0.3], y], y),
        um.ITMLProblem(X, TRIPLETS[:, :2], TRIPLETS[:, [0, 2]], (1e3, 1e-3), prior=np.cov(X.T)),
    ],
    ids=["lmnn", "itml"],
)
@pytest.mark.filterwarnings("error::um2l_cvx.DataWarning")
def test_an_optimum_of_zero_is_not_called_wide(problem):
    proof = um.prove(problem, um.solve(problem))
    assert 0 == proof.lower <= proof.upper <= 1e-8
    assert proof.zero
    assert proof.relative_gap == 0


@pytest.mark.filterwarnings("error::um2l_cvx.DataWarning")
def test_a_proof_that_is_wide_for_another_reason_does_not_blame_the_columns(monkeypatch):
    points = X.copy()
    points[0, :2] = 1e20  # two columns that only look dependent
    problem = um.LMNNProblem(points, TRIPLETS)
    assert ExactProblem(problem).obstacle({}) is None
    problem = um.UM2LProblem(np.c_[X, X @ [0.1, 0.7, 0.3]], TRIPLETS, penalty="trace")
    solution = um.solve(problem)
    monkeypatch.setattr(_rationals, "SHRINK", [0.5] * 10)
    assert um.prove(problem, solution).relative_gap > 0.1


def test_proofs_saved_by_version_0_1_still_check():
    paths = sorted((Path(__file__).parent / "proofs_0_1").iterdir())
    assert len(paths) == 4
    for path in paths:
        assert um.load(path).check().relative_gap < 1e-5


def test_proofs_of_every_model_in_format_2_and_in_a_pickle_still_check():
    """The release that wrote format 2 made these, with one prover for each model."""
    folder = Path(__file__).parent / "proofs_format_2"
    saved = [um.load(path) for path in sorted(folder.glob("*.proof"))]
    pickled = pickle.loads(gzip.decompress((folder / "proofs.pkl.gz").read_bytes()))
    for proofs in saved, pickled:
        assert len({type(proof.problem) for proof in proofs}) == 15
        for proof in proofs:
            assert proof.check().relative_gap < 1e-5


@pytest.mark.parametrize("name", ["bilinear", "easy_mkl", "plml_weights"])
def test_a_bound_of_zero_needs_no_good_multipliers(name):
    proof = um.load(Path(__file__).parent / "proofs_format_2" / f"{name}.proof")
    poor = {key: np.ones_like(value) for key, value in proof.multipliers.items()}
    assert replace(proof, multipliers=poor, lower=0.0).check()
    with pytest.raises(um.InputError, match="shows only"):
        replace(proof, multipliers=poor, lower=1e-300).check()


def test_flint_is_needed_only_to_prove():
    script = (
        "import sys; sys.modules['flint'] = None; import um2l_cvx as um\n"
        "um.prove(um.GNMDSProblem([[0, 1, 2]]), None)"
    )
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "um2l-cvx[prove]" in result.stderr


def test_rounding_is_directed():
    for value in flint.fmpq(1, 3), flint.fmpq(-1, 10), flint.fmpq(1, 10**400):
        assert check_proof.number(round_down(value)) < value < check_proof.number(round_up(value))
    assert round_up(flint.fmpq(10**400)) == np.inf
