"""Weights, margins, further terms, diagonal metrics and linear constraints, in both programs."""

import cvxpy as cp
import numpy as np
import pytest
from helpers import assert_solves, blobs, hard_problem, reference_case, reference_names

import um2l_cvx as um
from um2l_cvx.oracle import program_value
from um2l_cvx.oracle._driver import formulation_of
from um2l_cvx.oracle.conditioning.margins import MarginFormulation
from um2l_cvx.oracle.conditioning.measures import face_of
from um2l_cvx.oracle.terms.metric import Limits


class SquaredHinge(um.Loss):
    vanishes = True

    def value(self, r):
        return np.maximum(r, 0) ** 2

    def conjugate(self, alpha):
        return alpha**2 / 4

    def expression(self, r):
        return cp.square(cp.pos(r))


class Frobenius(um.Penalty):
    def value(self, M):
        return float(np.sum(M**2))

    def conjugate(self, Z):
        return float(np.sum(Z**2)) / 4

    def expression(self, M):
        return cp.sum_squares(M)

    def gradient(self, M):
        return 2 * M


X, Y = blobs(3, n=18, d=3)
TRIPLETS = um.make_triplets(X, Y, n_neighbors=2, n_impostors=2)
WEIGHTS = np.arange(len(TRIPLETS)) % 3
MARGINS = np.arange(len(TRIPLETS)) % 4 / 2
FIRST, SLANT = np.diag([1.0, 0, 0]), np.outer([1.0, 2, -1], [1.0, 2, -1])
LIMITS = [
    um.LinearConstraint(np.eye(3), upper=0.5),
    um.LinearConstraint(FIRST, lower=0.3, upper=9),
    um.LinearConstraint(np.diag([0, 1.0, -2]), 0, 0),
]
OPTIONS = {
    "weights and margins": {"weights": WEIGHTS, "margin": MARGINS, "loss": "hinge"},
    "logistic": {"loss": "logistic", "weights": WEIGHTS, "margin": 0},
    "every witness": {"penalty": {"l1": 1, "l21": 2, Frobenius(): 3, "trace": 0}},
    "a spread trace": {"penalty": {"unit_trace": 1, "frobenius": 5}},
    "limits": {"penalty": "frobenius", "constraints": LIMITS},
    "diagonal": {"penalty": {"l1": 1, Frobenius(): 1}, "diagonal": True, "constraints": LIMITS},
    "own terms": {"loss": SquaredHinge(), "penalty": Frobenius(), "weights": WEIGHTS},
}
MODELS = {
    "lmnn": lambda **options: um.LMNNProblem(X, TRIPLETS, **options),
    "rgs": lambda **options: um.UM2LProblem(
        X, TRIPLETS, kappa="rgs", n_metrics=2, lam=0.02, **options
    ),
}


def optimum(problem):
    solution = um.solve(problem, "exact")
    assert solution.status == "optimal"
    return pytest.approx(solution.objective, rel=2e-6)


@pytest.mark.parametrize("name", reference_names("variants/*"))
def test_a_reference_variant_is_certified(name):
    problem, known = reference_case(f"variants/{name}")
    solution = assert_solves(problem, known, "exact")
    assert program_value(problem, solution.x) == pytest.approx(solution.objective, rel=1e-9)


@pytest.mark.filterwarnings("ignore:Solution may be inaccurate")
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize("name", OPTIONS)
def test_the_stated_program_has_the_optimum_and_its_multipliers(model, name):
    problem = MODELS[model](**OPTIONS[name])
    program = um.formulate(problem)
    value = program.to_cvxpy().solve(solver="CLARABEL")
    assert value == optimum(problem)
    multipliers = program.read_multipliers()
    assert problem.dual_bound(multipliers) == pytest.approx(value, rel=1e-4)
    if "weights" in OPTIONS[name]:
        assert not multipliers["alpha"][WEIGHTS == 0].any()


@pytest.mark.parametrize("model", MODELS)
def test_own_terms_equal_the_built_in_ones(model):
    own = MODELS[model](loss=SquaredHinge(), penalty=Frobenius())
    built_in = MODELS[model](loss="squared_hinge", penalty="frobenius")
    assert um.solve(built_in).objective == optimum(own)


@pytest.mark.parametrize(("kind", "base"), [("loss", SquaredHinge), ("penalty", Frobenius)])
def test_an_own_term_needs_a_convex_expression_of_the_right_shape(kind, base):
    def solve_with(expression):
        term = type("Mine", (base,), {"expression": expression})()
        um.solve(MODELS["lmnn"](**{kind: term}), "exact")

    with pytest.raises(um.InputError, match=f"The {kind} Mine has no expression method"):
        solve_with(base.__base__.expression)
    with pytest.raises(um.InputError, match=f"cannot tell that .* {kind} Mine is convex"):
        solve_with(lambda self, x: -base.expression(self, x))
    with pytest.raises(um.InputError, match=r"must be a CVXPY expression .* the shape \(1, 2\)"):
        solve_with(lambda self, x: cp.Constant(np.ones((1, 2))))


@pytest.mark.parametrize("margin", [1e-6, 1e6])
def test_a_margin_in_any_unit_scales_the_optimum(margin):
    plain = um.solve(um.LMNNProblem.from_labels(X, Y)).objective
    assert margin * plain == optimum(um.LMNNProblem.from_labels(X, Y, margin=margin))


@pytest.mark.parametrize("penalty", [None, "trace", "identity", "l1", "l21", Frobenius()], ids=str)
@pytest.mark.parametrize("A", [FIRST, SLANT], ids=["column", "slanted"])
def test_a_face_is_removed_and_the_problem_certified(A, penalty):
    problem = MODELS["lmnn"](penalty=penalty, constraints=[{"A": -A, "lower": 0}, LIMITS[0]])
    space = formulation_of(problem).measures[0].space
    assert (space.basis.shape, space.live.tolist()) == ((3, 2), [1])
    assert um.solve(problem, "exact").status == "optimal"


def test_one_face_exposes_the_next():
    indefinite = np.array([[-5.0, 1, 0], [1, 1, 0], [0, 0, 0]])
    both = [um.LinearConstraint(A, upper=0) for A in (indefinite, FIRST)]
    assert face_of(Limits.of(both[:1], 3), diagonal=False)[0].shape == (3, 3)
    assert face_of(Limits.of(both, 3), diagonal=False)[0].tolist() == [[0], [0], [1]]


@pytest.mark.parametrize(
    "options",
    [
        {"diagonal": True},
        {"penalty": "identity"},
        {"penalty": {"trace": 1, "identity": 1}},
        {"penalty": {"unit_trace": 1, "frobenius": 1}},
        {"penalty": {um.WeightedTrace(np.eye(6) + 1): 1, "l1": 0.1}},
        {"constraints": [{"A": np.eye(6), "upper": 0.3}]},
        {"constraints": [{"A": np.diag([0, 0, 1.0, 1, 0, 0]), "lower": 2}]},
        {"constraints": [{"A": np.diag([0, 0, 0, 0, 0, 1.0]), "upper": 50}]},
        {"constraints": [{"A": np.diag([1.0, 0, 0, 1, 0, 0]), "lower": 2, "upper": 2}]},
    ],
    ids=lambda options: next(iter(options)),
)
def test_constant_dependent_and_free_columns_keep_their_part(options):
    wide = np.column_stack([X, np.full(len(X), 0.7), X[:, 0] - X[:, 1], Y == 0])
    problem = um.LMNNProblem(wide, TRIPLETS, **options)
    stated = um.formulate(problem).to_cvxpy().solve(solver="SCS", eps=1e-8)
    assert stated == optimum(problem)


@pytest.mark.parametrize("trace", [None, 30, 300])
def test_a_dependent_column_meets_no_constraint_by_its_rounding(trace):
    wide = np.column_stack([X, X[:, 0] + X[:, 1]])
    pair = {"A": np.outer(*[wide[0] - wide[1]] * 2), "lower": 5}
    limits = [pair] if trace is None else [pair, {"A": np.eye(4), "lower": trace}]
    problem = um.LMNNProblem(wide, TRIPLETS, constraints=limits)
    assert um.solve(problem).objective == optimum(problem)


MANY_X, MANY_Y = blobs(0, n=60, d=3, spread=2.0)
MANY = um.make_triplets(MANY_X, MANY_Y, n_neighbors=3, n_impostors=8)


@pytest.mark.parametrize(
    "options",
    [
        {"weights": np.arange(len(MANY)) % 5, "margin": np.arange(len(MANY)) % 3 * 100.0},
        {"penalty": "unit_trace"},
        {"penalty": {"l1": 1, "identity": 1}, "diagonal": True},
        {"constraints": [{"A": np.eye(3), "lower": 2}]},
        {"loss": SquaredHinge(), "penalty": Frobenius(), "mu": 0.95},
    ],
    ids=lambda options: next(iter(options)),
)
def test_a_variant_has_a_small_working_set(options, monkeypatch):
    shares, conditioned = [], MarginFormulation.conditioned

    def spy(self, *given):
        shares.append(len(self.working.counts) / self.count)
        return conditioned(self, *given)

    monkeypatch.setattr(MarginFormulation, "conditioned", spy)
    assert um.solve(um.LMNNProblem(MANY_X, MANY, **options), "exact").status == "optimal"
    assert max(shares) < 0.6


def test_a_gram_matrix_is_scaled_to_a_large_margin():
    plain = um.solve(um.GNMDSProblem(TRIPLETS, lam=1e-3)).objective
    assert 1e5 * plain == optimum(um.GNMDSProblem(TRIPLETS, lam=1e-3, margin=1e5))


def test_a_tiny_logistic_loss_is_certified():
    apart = X + 20 * np.eye(3)[Y]
    problem = um.UM2LProblem(apart, TRIPLETS, loss="logistic", penalty="frobenius", lam=1e-6)
    certificate = um.solve(problem, "exact").certificate
    assert 0 < certificate.upper - certificate.lower < 1e-6 * certificate.lower < 1e-12


@pytest.mark.parametrize("name", ["hidden_by_a_penalty", "stalled_cones"])
def test_a_hard_logistic_problem_is_certified(name):
    assert um.solve(hard_problem(f"logistic_{name}"), "clarabel").status == "optimal"
