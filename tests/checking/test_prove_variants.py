import json
import math
import warnings
from dataclasses import replace
from decimal import Decimal
from fractions import Fraction

import numpy as np
import pytest
from helpers import REFERENCE, blobs

import um2l_cvx as um

pytestmark = pytest.mark.filterwarnings("error::um2l_cvx.CertificateWarning")

X, y = blobs(0, n=18, d=4)
TRIPLETS = um.make_triplets(X, y, n_neighbors=2, n_impostors=3)
E = np.eye(4)
WEIGHTS = np.arange(len(TRIPLETS)) % 4 / 3
CROSS = np.outer(E[0], E[1])
FACE = {"A": np.outer([1, -2, 0, 3], [1, -2, 0, 3]), "upper": 0}
EXCLUDED = {"A": np.diag(E[2]), "upper": 0}
LIMITS = [{"A": np.diag(E[0]), "upper": 0.01}, {"A": np.diag(E[1]), "lower": 0.3}]
EQUALITIES = [{"A": CROSS, "lower": 0.1, "upper": 0.1}, {"A": E, "lower": 0.7, "upper": 0.7}]
OPTIONS = {
    "weights and margins": {"weights": WEIGHTS, "margin": WEIGHTS[::-1] + 0.1},
    "logistic": {"loss": "logistic", "weights": WEIGHTS, "margin": 0.0},
    "norms": {"penalty": {"l1": 0.3, "l21": 0.7, "trace": 0.1}},
    "squares": {"penalty": {"identity": 0.3, "frobenius": 0.7, "l1": 0.1}},
    "unit trace in a sum": {"penalty": {"unit_trace": 1, "l21": 1}},
    "diagonal": {"penalty": {"l1": 1, "identity": 1}, "diagonal": True},
    "limits": {"constraints": LIMITS},
    "equalities": {"constraints": EQUALITIES},
    "faces": {"constraints": [FACE, EXCLUDED], "penalty": "identity"},
    "nested faces": {"constraints": [{"A": np.diag(E[2] - E[0]), "lower": 0}, EXCLUDED]},
    "unit trace on a face": {"constraints": [FACE, *LIMITS], "penalty": "unit_trace"},
    "diagonal within limits": {"constraints": [*LIMITS, EQUALITIES[1], EXCLUDED], "diagonal": True},
}


def tight_proof(problem):
    solution = um.solve(problem)
    proof = um.prove(problem, solution).check()
    assert proof.lower <= proof.upper
    assert proof.lower == pytest.approx(solution.certificate.lower, rel=1e-7)
    assert proof.upper == pytest.approx(solution.certificate.upper, rel=1e-7)
    return proof


@pytest.mark.parametrize("path", sorted(REFERENCE.glob("variants/*.json")), ids=lambda p: p.stem)
def test_encloses_each_reference_optimum(path):
    case = json.loads(path.read_text())
    problem = getattr(um, case["problem"])(**case["args"])
    proof = tight_proof(problem.fix(**case["fix"]) if "fix" in case else problem)
    assert proof.lower / (1 + 1e-7) <= case["optimum"] <= proof.upper * (1 + 1e-7)
    assert proof.relative_gap <= 2e-6


@pytest.mark.parametrize("name", OPTIONS)
def test_each_option_in_each_model(name):
    options = {"lam": 0.05} | OPTIONS[name]
    tight_proof(um.LMNNProblem(X, TRIPLETS, **options))
    tight_proof(um.UM2LProblem(X, TRIPLETS, n_metrics=2, kappa="rgs", **options))


PAIRS = np.r_[TRIPLETS[::2, :2], TRIPLETS[::2, ::2]]
SIGNS = np.repeat([1, -1], len(PAIRS) // 2)


@pytest.mark.parametrize("name", ["logistic", "norms", "limits", "faces", "diagonal"])
def test_pairs_with_a_given_or_a_free_threshold(name):
    given = um.PairProblem(X, PAIRS, SIGNS, threshold=2.1, lam=0.05, **OPTIONS[name])
    free, proof, solution = given.replace(threshold=None), tight_proof(given), um.solve(given)
    with pytest.raises(um.InputError, match="threshold"):
        replace(proof, problem=free).check()
    # Under a free threshold, these slopes must first be balanced.
    rounded = free.certify(solution.x, solution.certificate.multipliers)
    wider = um.prove(free, replace(solution, certificate=rounded)).check()
    assert (wider.lower, wider.upper) == pytest.approx((rounded.lower, rounded.upper), rel=1e-7)
    assert 0 < wider.lower < wider.upper < proof.lower


QUADRUPLETS = np.c_[TRIPLETS[:, :2], np.roll(TRIPLETS[:, ::2], 7, axis=0)]
CONTRADICTED = np.r_[TRIPLETS, TRIPLETS[::3, [0, 2, 1]]]
BOUNDED = {"A": np.eye(len(X)), "upper": 5}
APART = {"A": np.outer(*[np.eye(len(X))[0] - np.eye(len(X))[1]] * 2), "lower": 1, "upper": 1}


@pytest.mark.parametrize(
    "problem",
    [
        um.UM2LProblem(X, QUADRUPLETS, n_metrics=2, kappa="rgs", lam=0.05),
        um.UM2LProblem(X, QUADRUPLETS, kappa=um.ClassKappa(y), lam=0.05),
        um.UM2LProblem(X, CONTRADICTED, penalty=None),
        um.UM2LProblem(X, CONTRADICTED, kappa="acs", penalty=[None, "l21"], loss="logistic"),
        um.UM2LProblem(X, TRIPLETS, penalty=None, constraints=EQUALITIES),
        um.GNMDSProblem(CONTRADICTED, lam=0, constraints=[BOUNDED]),
        um.GNMDSProblem(CONTRADICTED, lam=0, loss="logistic", constraints=[BOUNDED, APART]),
        um.GNMDSProblem(TRIPLETS, constraints=[APART]),
    ],
    ids=repr,
)
def test_quadruplets_no_penalty_and_constraints_on_a_map(problem):
    solution = um.solve(problem)
    proof, rounded = um.prove(problem, solution).check(), solution.certificate
    assert rounded.lower * (1 - 1e-9) <= proof.lower <= proof.upper <= rounded.upper * (1 + 1e-9)
    assert proof.relative_gap < 2e-6


@pytest.mark.parametrize("margin", [0.01, 30.0])
def test_every_impostor_with_weights_and_a_margin(margin):
    weights = np.arange(len(X)) % 3 / 7
    tight_proof(um.LMNNProblem.from_labels(X, y, weights=weights, margin=margin))


def test_encloses_a_logistic_optimum_known_in_closed_form():
    # The least of (m + log(1 + exp(-3 m))) / 2 is where exp(3 m) = 2.
    problem = um.LMNNProblem([[0], [1], [2]], [[0, 1, 2]], loss="logistic", margin=0)
    proof = um.prove(problem, um.solve(problem, tol=1e-10))
    optimum = (Decimal(2).ln() / 3 + Decimal("1.5").ln()) / 2
    assert Decimal(proof.lower) < optimum < Decimal(proof.upper)
    assert proof.relative_gap < 1e-9


@pytest.mark.parametrize("name", ["limits", "equalities", "faces", "diagonal within limits"])
def test_the_point_meets_the_constraints_exactly(name, tmp_path):
    problem = um.LMNNProblem(X, TRIPLETS, **OPTIONS[name])
    um.export(tight_proof(problem), tmp_path / "p.json")
    (point,) = json.loads((tmp_path / "p.json").read_text())["point"]["x"]
    L, weights = (np.array(point[name], dtype=object) for name in ("factor", "weights"))
    L, weights = np.vectorize(Fraction)(L), np.vectorize(Fraction)(weights)
    M = L * weights @ L.T
    for each in problem.constraints:
        assert each.lower <= (np.vectorize(Fraction)(each.A) * M).sum() <= each.upper


@pytest.mark.parametrize(
    ("options", "fault"),
    [
        ({"constraints": LIMITS}, "does not meet the constraints"),
        ({"diagonal": True}, "diagonal"),
        ({"rank": 1}, "rank"),
    ],
)
def test_a_point_outside_the_domain_is_refused(options, fault):
    free = um.LMNNProblem(X, TRIPLETS)
    proof = tight_proof(free)
    unused = {**proof.multipliers, "nu": np.zeros((1, 2))}
    with pytest.raises(um.InputError, match=fault):
        replace(proof, problem=free.replace(**options), multipliers=unused).check()


@pytest.mark.parametrize("name", OPTIONS)
def test_a_bound_does_not_hold_for_an_easier_problem(name):
    options = {"lam": 0.05} | OPTIONS[name]
    proof = tight_proof(um.LMNNProblem(X, TRIPLETS, **options))
    easier = {"lam": 0.049} if "penalty" in options else {"mu": 0.49}
    if "weights" in options:
        easier = {"weights": 0.99 * WEIGHTS}
    if "constraints" in options:
        easier = {"constraints": [{"A": c["A"], "upper": 9} for c in options["constraints"]]}
    with pytest.raises(um.InputError, match="does not hold"):
        replace(proof, problem=proof.problem.replace(**easier), upper=math.inf).check()


@pytest.mark.parametrize(
    "problem",
    [
        um.LMNNProblem(X, TRIPLETS, rank=1),
        um.LMNNProblem(X, TRIPLETS, rank=2, diagonal=True),
        um.LMNNProblem(X, TRIPLETS, rank=2, constraints=[*LIMITS, EQUALITIES[1]]),
        um.GNMDSProblem(TRIPLETS, rank=1),
    ],
    ids=repr,
)
def test_a_rank_has_the_convex_bound_and_a_point_of_that_rank(problem, tmp_path):
    convex = um.solve(problem.replace(rank=None))
    x = problem.make_feasible(convex.x)
    um.save(um.prove(problem, x), tmp_path / "proof")
    proof = um.load(tmp_path / "proof").check()
    assert proof.lower == pytest.approx(convex.objective, rel=2e-6)
    assert proof.upper == pytest.approx(problem.objective(x), rel=1e-9)
    assert proof.factor.shape[-1] <= problem.rank


@pytest.mark.parametrize("seed", range(6))
def test_a_face_that_is_singular_only_up_to_rounding_is_explained(seed):
    v = np.random.default_rng(seed).normal(size=4)
    problem = um.LMNNProblem(X, TRIPLETS, constraints=[{"A": np.outer(v, v), "upper": 0}])
    solution = um.solve(problem)
    with warnings.catch_warnings():
        warnings.simplefilter("error", um.DataWarning)
        with pytest.raises((um.InputError, um.DataWarning), match="whole numbers"):
            um.prove(problem, solution)


def test_more_equalities_than_the_rank_are_refused():
    problem = um.LMNNProblem(X, TRIPLETS, rank=1, constraints=EQUALITIES)
    x = np.zeros((4, 4))
    x[:2, :2] = [[0.35 + 0.1125**0.5, 0.1], [0.1, 0.35 - 0.1125**0.5]]
    with pytest.raises(um.InputError, match="rank=None"):
        um.prove(problem, x)


def test_a_term_of_the_callers_is_refused_by_name():
    class Ramp(um.Loss):
        cap = 1.0

        def value(self, r):
            return np.maximum(r, 0)

        def conjugate(self, alpha):
            return 0 * alpha

    class Ridge(um.Penalty):
        def value(self, M):
            return (M * M).sum()

        def conjugate(self, Z):
            return (Z * Z).sum() / 4

    solution = um.solve(um.LMNNProblem(X, TRIPLETS, penalty={"frobenius": 1, "trace": 1}))
    for name, options in ("Ramp", {"loss": Ramp()}), ("Ridge", {"penalty": {Ridge(): 1, "l1": 1}}):
        with pytest.raises(um.InputError, match=f"{name}.*no exact form"):
            um.prove(um.LMNNProblem(X, TRIPLETS, **options), solution)
