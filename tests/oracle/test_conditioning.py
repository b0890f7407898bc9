"""The programs that the oracle really solves: independent, small, and well scaled."""

from itertools import permutations
from types import SimpleNamespace

import cvxpy as cp
import numpy as np
import pytest
from helpers import X8, Y8, blobs

import um2l_cvx as um
from um2l_cvx.oracle import program_value
from um2l_cvx.oracle._driver import formulation_of
from um2l_cvx.oracle.conditioning.margins import Descent, MarginFormulation
from um2l_cvx.oracle.conic.backends import Effort
from um2l_cvx.oracle.conic.compiling import Solver

X, Y = blobs(0, n=60, d=3, spread=2.0)
TRIPLETS = um.make_triplets(X, Y, n_neighbors=3, n_impostors=8)
EVERY_PAIR = np.transpose(np.triu_indices(len(X), 1))
SIGNS = np.where(Y[EVERY_PAIR[:, 0]] == Y[EVERY_PAIR[:, 1]], 1, -1)


def ranked(points):
    """Every triplet, answered by the points' distances."""
    rows = np.array(list(permutations(range(len(points)), 3)))
    near, far = (np.linalg.norm(points[rows[:, 0]] - points[rows[:, k]], axis=1) for k in (1, 2))
    return rows[near < far]


MANY = {
    "lmnn": lambda: um.LMNNProblem(X, TRIPLETS),
    "every impostor": lambda: um.LMNNProblem.from_labels(X, Y, loss="squared_hinge"),
    "l21": lambda: um.UM2LProblem(X, TRIPLETS, kappa=um.ClassKappa(Y)),
    "rgs": lambda: um.UM2LProblem(X, TRIPLETS, kappa="rgs", penalty=["identity", "frobenius"]),
    "gnmds": lambda: um.GNMDSProblem(ranked(X[:15])),
    "pairs": lambda: um.PairProblem(X, EVERY_PAIR, SIGNS, loss="hinge"),
    "threshold": lambda: um.PairProblem(X, EVERY_PAIR, SIGNS, loss="smooth_hinge", threshold=3.0),
    "scml": lambda: um.SCMLProblem(X, TRIPLETS, np.random.default_rng(0).normal(size=(9, 3)), 0.01),
}


@pytest.mark.parametrize("name", MANY)
def test_a_working_set_is_small_and_certifies_the_whole_problem(name, monkeypatch):
    shares, conditioned = [], MarginFormulation.conditioned

    def spy(self, *given):
        shares.append(len(self.working.counts) / self.count)
        return conditioned(self, *given)

    monkeypatch.setattr(MarginFormulation, "conditioned", spy)
    assert um.solve(MANY[name](), "exact").status == "optimal"
    assert max(shares) < 0.6


@pytest.mark.parametrize("size", [0.0, 30.0])
@pytest.mark.parametrize("name", ["lmnn", "every impostor", "l21", "pairs"])
def test_a_wrong_first_guess_is_mended(name, size, monkeypatch):
    """At zero everything is pooled, and at a large metric too much is left out."""
    problem = MANY[name]()
    guess = np.broadcast_to(size * np.diag([1.0, 0, 0]), problem.shape).reshape(-1, 3, 3)
    monkeypatch.setattr(Descent, "advance", lambda *given: guess)
    assert um.solve(problem, "exact").status == "optimal"


@pytest.mark.parametrize("name", [name for name in MANY if name != "scml"])  # whose is projected
def test_the_descent_has_the_gradient_of_its_cost(name, monkeypatch):
    errors = []

    def check(cost, start, given, *_, **__):
        rng = np.random.default_rng(0)
        point, step = start + 0.1 * rng.normal(size=len(start)), 1e-7 * rng.normal(size=len(start))
        change = (cost(point + step, *given)[0] - cost(point - step, *given)[0]) / 2
        errors.append(abs(change / (cost(point, *given)[1] @ step) - 1))
        raise StopIteration

    monkeypatch.setattr("um2l_cvx.oracle.conditioning.margins.minimize", check)
    with pytest.raises(StopIteration):
        formulation_of(MANY[name]()).prepare()
    assert errors[0] < 1e-4


def bare(problem):
    """A problem of the same class that holds nothing but the caller's arguments."""
    empty = object.__new__(type(problem))
    names = {"triplets", "y", "targets", *problem.arguments()}
    vars(empty).update({name: getattr(problem, name) for name in names if hasattr(problem, name)})
    if isinstance(problem, um.GMKLProblem):  # which keeps its kernels behind a property
        vars(empty)["stack"] = SimpleNamespace(matrices=problem.kernels)
    return empty


PAIRS = [(0, 1), (2, 3), (4, 6), (0, 3)], [(0, 4), (1, 5), (3, 7)]
FEW = um.make_triplets(X8, Y8, n_neighbors=1, n_impostors=2)


@pytest.mark.parametrize(
    "problem",
    [
        um.LMNNProblem(X8, FEW),
        um.LMNNProblem.from_labels(X8, Y8),
        um.UM2LProblem(X8, FEW, penalty=["l21", um.WeightedTrace(np.eye(2))]).fix(FEW[:, 0] % 2),
        um.GNMDSProblem(FEW),
        um.GNMDSProblem(FEW, lam=0, constraints={"A": np.eye(8), "upper": 0.1}),
        um.PairProblem(X8, PAIRS[0] + PAIRS[1], [1] * 4 + [-1] * 3, lam=0.1),
        um.LSMLProblem(X8, [[0, 7, 1, 2], [4, 5, 0, 6]]),
        um.MMCProblem(X8, *PAIRS),
        um.ITMLProblem(X8, *PAIRS, bounds=(1, 9)),
        um.GMKLProblem([um.rbf_kernel(X8), um.linear_kernel(X8)], Y8),
    ],
    ids=lambda problem: type(problem).__name__,
)
def test_the_oracle_needs_only_the_callers_arguments(problem):
    optimum, formulation = um.solve(problem, "exact").objective, formulation_of(bare(problem))
    formulation.prepare()
    revised = True
    while revised:
        program = formulation.conditioned(None)
        program.to_cvxpy().solve(solver="CLARABEL")
        revised = formulation.revise(program.read_x())
    assert formulation.evaluate(program.read_x()) == pytest.approx(optimum, rel=1e-5)


@pytest.mark.parametrize("offset", [0.0, 1.7e9])
@pytest.mark.parametrize("listed", [True, False])
def test_a_direction_that_the_pull_does_not_see_is_free(listed, offset):
    """The last column parts class 0 from the others at no cost, so the dual has no interior."""
    points, y = blobs(1, n=24, d=2)
    wide = np.column_stack([points, points[:, 0] - points[:, 1], offset + (y == 0)])
    triplets = um.make_triplets(points, y, n_neighbors=2, n_impostors=None)
    targets = np.unique(triplets[:, :2], axis=0)
    problem = (
        um.LMNNProblem(wide, triplets)
        if listed
        else um.LMNNProblem.from_labels(wide, y, targets=targets)
    )
    solution = um.solve(problem, "exact")
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(um.solve(problem).objective, rel=2e-6)


def tiny_problems():
    points, y = blobs(2, n=24, d=3, classes=2)
    points[:, 0] += 12 * y
    triplets = um.make_triplets(points, y, n_neighbors=2, n_impostors=3)
    for loss in "hinge", "smooth_hinge":
        for penalty in "trace", "l21", "frobenius":
            yield um.UM2LProblem(points, triplets, loss=loss, penalty=penalty, lam=1e-9)
    yield um.LMNNProblem.from_labels(points + np.outer(y, [1e4, 0, 0]), y)
    yield um.GNMDSProblem(um.make_triplets(points[:10], y[:10], n_neighbors=2), lam=1e-9)
    for penalty in "l1", "squared_l2":
        yield um.GMKLProblem(
            [um.rbf_kernel(points), um.linear_kernel(points)], y, C=1e8, penalty=penalty
        )


@pytest.mark.parametrize(
    "problem", list(tiny_problems()), ids=lambda problem: type(problem).__name__
)
def test_an_objective_far_below_its_value_at_zero_is_certified(problem):
    solution = um.solve(problem, "exact")
    assert solution.status == "optimal"
    assert solution.certificate.relative_gap <= 1e-6
    assert solution.certificate.lower > 0
    assert program_value(problem, solution.x) == pytest.approx(solution.objective, rel=1e-6, abs=0)


def test_the_descent_stops_at_the_time_limit(monkeypatch):
    calls, cost = [], Descent._cost
    monkeypatch.setattr(Descent, "_cost", lambda *given: calls.append(1) or cost(*given))
    with pytest.warns(um.ConvergenceWarning, match="time_limit"):
        um.solve(MANY["every impostor"](), "exact", max_time=0)
    assert 0 < len(calls) < 25  # one line search


def test_a_hopeless_program_is_refused_before_any_search(monkeypatch):
    monkeypatch.setattr("um2l_cvx.oracle.conic.backends.memory_limit", lambda: 1e5)
    monkeypatch.setattr(Descent, "advance", lambda *given: pytest.fail("The descent set out."))
    with pytest.raises(um.TooLargeError):
        um.solve(MANY["every impostor"](), "exact")


def test_a_scaled_program_has_the_point_and_the_multipliers_of_the_original():
    """At the optimum s = size x, and x = 2."""
    size = np.array([1e-12, 1.0, 1e12])
    x, s = cp.Variable(3), cp.Variable(3)
    gain = cp.sum(cp.log(s / size)) + cp.sum(cp.sqrt(s / size)) - (1 + 2**-0.5) / 2 * cp.sum(x)
    reach = s <= cp.multiply(size, x)
    Solver(cp.Problem(cp.Maximize(1e-6 * gain), [reach])).solve(Effort(accuracy=1e-12))
    assert x.value == pytest.approx(2, rel=1e-4)
    assert s.value / size == pytest.approx(2, rel=1e-4)
    assert reach.dual_value * size == pytest.approx(1e-6 * (1 + 2**-0.5) / 2, rel=1e-4)


IN_UNITS = {
    "frobenius": lambda a: um.UM2LProblem(a * X8, FEW, penalty="frobenius", lam=a**4),
    "no margin": lambda a: um.UM2LProblem(
        a * X, TRIPLETS[::9], penalty="unit_trace", margin=0, loss="squared_hinge"
    ),
    "a floor": lambda a: um.UM2LProblem(
        X8, FEW, margin=0, constraints={"A": np.eye(2), "lower": a}, loss="hinge"
    ),
    "mmc": lambda a: um.MMCProblem(a * X8, *PAIRS),
    "lsml": lambda a: um.LSMLProblem(a * X8, [[0, 7, 1, 2], [4, 5, 0, 6]], lam=a**2),
}


@pytest.mark.parametrize("name", IN_UNITS)
def test_other_units_take_the_same_iterations(name):
    found = [um.solve(IN_UNITS[name](a), "exact") for a in (1.0, 2.0**-20, 2.0**20)]
    assert {(each.status, each.n_iter) for each in found} == {("optimal", found[0].n_iter)}
    assert found[0].n_iter > 0
