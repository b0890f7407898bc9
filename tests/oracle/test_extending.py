"""A loss, a penalty and a model from outside the package, each given its CVXPY form."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np
import pytest
from helpers import X8, Y8

import um2l_cvx as um
from um2l_cvx import oracle
from um2l_cvx.oracle._driver import formulation_of
from um2l_cvx.oracle.terms import losses, penalties
from um2l_cvx.problems.problem import Score

TRIPLETS = um.make_triplets(X8, Y8, n_neighbors=2, n_impostors=2)
NEAR, FAR = (X8[TRIPLETS[:, 0]] - X8[TRIPLETS[:, k]] for k in (1, 2))


@pytest.fixture(autouse=True)
def private_tables(monkeypatch):
    for forms in losses.LOSSES, penalties.PENALTIES:
        monkeypatch.setattr(forms, "_forms", dict(forms._forms))


def um2l_with(**terms):
    """The oracle's view of a problem that names these terms."""
    problem = object.__new__(um.UM2LProblem)
    vars(problem).update(um.UM2LProblem(X8, TRIPLETS, lam=0.05).arguments() | terms)
    return problem


@dataclass(frozen=True)
class Softplus:
    sharpness: float


def test_a_registered_loss_and_penalty_reach_both_programs():
    oracle.register_loss(Softplus, lambda loss, r: cp.logistic(loss.sharpness * r))
    oracle.register_penalty("entries", lambda M: cp.sum(cp.abs(M)))
    M = cp.Variable((2, 2), PSD=True)
    r = 1 + cp.diag(NEAR @ M @ NEAR.T) - cp.diag(FAR @ M @ FAR.T)
    cost = cp.mean(cp.logistic(2 * r)) + 0.05 * cp.sum(cp.abs(M))
    optimum = cp.Problem(cp.Minimize(cost)).solve(solver="CLARABEL")

    formulation = formulation_of(um2l_with(loss=Softplus(2.0), penalty="entries"))
    formulation.prepare()
    for program in formulation.stated(), formulation.conditioned(None):
        program.to_cvxpy().solve(solver="CLARABEL")
        assert formulation.evaluate(program.read_x()) == pytest.approx(optimum, rel=1e-6)
        slope = 2 / (1 + np.exp(-2 * r.value))
        assert program.read_multipliers()["alpha"] == pytest.approx(slope, abs=1e-3)


@pytest.mark.parametrize("term", ["novel", Softplus(1.0)])
@pytest.mark.parametrize("kind", ["loss", "penalty"])
def test_an_unknown_term_is_refused_before_anything_is_built(kind, term, monkeypatch):
    problem = um2l_with(**{kind: term})
    monkeypatch.setattr(cp, "Variable", lambda *given: pytest.fail("A program was begun."))
    with pytest.raises(um.InputError, match=f"The {kind} .* no CVXPY form.*register_{kind}"):
        formulation_of(problem)


class Nearest(um.Problem):
    """min |x - a|_1 over x >= 0, whose bound is max -a'y over 0 <= y <= 1."""

    def __init__(self, a):
        self.a = np.array(a, dtype=float)

    shape = property(lambda self: self.a.shape)

    def score(self, x, multipliers=None):
        return Score(float(np.abs(x - self.a).sum()), 0.0)

    def bound(self, multipliers):
        y = np.clip(multipliers.get("y", 0 * self.a), 0, 1)
        return float(-self.a @ y), {"y": y}

    def violation(self, x):
        return max(-x.min(), 0.0)

    def make_feasible(self, x):
        return x.clip(0)

    def start(self):
        return np.zeros(self.shape)

    def arguments(self):
        return {"a": self.a}


@pytest.mark.parametrize("with_slack", [False, True])
def test_a_registered_model_is_solved_and_scored(with_slack):
    class Mine(Nearest):
        pass

    def stated(problem):
        x, t = cp.Variable(problem.shape), cp.Variable(problem.shape)
        variables, constraints, misses = {"x": x}, {"sign": x >= 0}, cp.abs(x - problem.a)
        if with_slack:
            variables["t"], constraints["miss"], misses = t, t >= misses, t
        return oracle.Program(
            cp.Minimize(cp.sum(misses)),
            variables,
            constraints,
            lambda: x.value,
            lambda: {"y": constraints["sign"].dual_value},
        )

    problem = Mine([2, -3, -0.5])
    with pytest.raises(um.InputError, match=r"Mine has no CVXPY formulation.*register_model"):
        um.solve(problem, "exact")
    oracle.register_model(Mine, stated)
    solution = um.solve(problem, "exact")
    assert (solution.status, solution.objective) == ("optimal", pytest.approx(3.5))
    assert oracle.program_value(problem, np.ones(3)) == pytest.approx(6.5)
    assert "sign" in um.formulate(problem).constraints
