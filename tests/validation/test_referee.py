"""The exact referee passes a slice of its sweep, and catches the lies planted here."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

import um2l_cvx as um
from um2l_cvx.problems.margins import problem as margin_problem
from validation._seeds import seeds_of
from validation.referee import _trial
from validation.referee.__main__ import main
from validation.referee._cases import FURTHER, ROTA, draw_case
from validation.referee._exact import exact, nearest, number, product, rounded
from validation.referee._report import passed
from validation.referee._tables import KINDS
from validation.referee._trial import Outcome, find_faults, gather_evidence, try_case
from validation.referee.models import MODELS
from validation.referee.models._region import Limit, Region, draw_region

pytestmark = pytest.mark.filterwarnings("ignore::um2l_cvx.DataWarning")

TOL = 1e-4


def case_of(model, kind="plain", turn=0):
    first = ROTA.index(model) if model in ROTA else seeds_of(model, 0, 1)[0]
    case = draw_case(first + turn * len(ROTA), kind, varied=False)
    return replace(case, solver="fast", tol=TOL, as_if_large=False)


@cache
def solved(model):
    case = case_of(model)
    solution = um.solve(case.statement.problem, tol=2e-7)
    return case, solution, gather_evidence(case, solution)


def names(faults):
    return {fault.split(":")[0] for fault in faults}


def moved(certificate, **factors):
    """A factor above 1 raises an end, whatever its sign."""
    ends = {end: getattr(certificate, end) for end in factors}
    return replace(certificate, **{e: x * factors[e] ** np.sign(x) for e, x in ends.items()})


def worsened(case, x, excess):
    """A point that is worse than x by this share."""
    problem = case.statement.problem
    cost = (-1 if problem.maximize else 1) * problem.objective(x)
    return _trial.point_costing(problem, x, cost + excess * abs(cost), 0.02 * excess * abs(cost))


def test_a_slice_of_the_sweep_passes(capsys):
    code, printed = main(["--count", "36"]), capsys.readouterr().out
    assert code == 0, printed
    assert f"{36 + len(FURTHER)} problems" in printed


VARIED = [(model, name) for model in MODELS for name in MODELS[model].variants]


def varied_case(model, *variants):
    case = case_of(model, turn=1)
    statement = case.statement.varied(np.random.default_rng(0), variants)
    return replace(case, statement=statement, variants=variants)


def test_the_seeds_draw_every_variant_alone_and_combined():
    cases = [draw_case(seed, "plain") for seed in range(450)]
    for name in MODELS["um2l"].variants:
        assert {len(case.variants) > 1 for case in cases if name in case.variants} == {False, True}
    assert any(case.as_if_large for case in cases)


@pytest.mark.filterwarnings("ignore::um2l_cvx.ConvergenceWarning")  # a twin has few iterations
@pytest.mark.parametrize(("model", "name"), [each for each in VARIED if each[1] != "rank"])
def test_a_library_that_ignores_a_variant_is_caught(model, name):
    case = varied_case(model, name)
    solution = um.solve(case.statement.problem, tol=TOL)
    referee = gather_evidence(case, solution)
    assert not list(find_faults(case, solution, referee))
    plain = um.solve(case_of(model, turn=1).statement.problem, tol=TOL)
    wrong = {"wrong dual bound", "wrong primal bound"}
    if not referee.confirms(solution.certificate):  # no proof covers a term of the caller's
        wrong.add("wrong score")
    assert names(referee.solution_faults(plain, TOL)) & wrong


@pytest.mark.parametrize("name", ["rank", "diagonal", "constraints"])
def test_a_point_outside_the_limits_is_caught(name):
    statement = varied_case("lmnn", name).statement
    x = um.solve(statement.problem, tol=TOL).x
    assert not list(statement.misses(x))
    L = np.random.default_rng(0).normal(size=x.shape)
    assert list(statement.misses(x + 100 * L @ L.T))


@pytest.mark.parametrize("seed", range(12))
def test_a_region_s_points_are_exactly_feasible(seed):
    rng, unit_trace = np.random.default_rng(seed), seed % 2 == 0
    X = rng.normal(size=(9, 4)) * [1e-3, 1, 1, 1e3]
    region = draw_region(rng, X, diagonal=seed % 3 == 0, constrained=True, unit_trace=unit_trace)
    M = region.feasible(np.cov(X.T), unit_trace=unit_trace)
    assert M.trace() == 1 or not unit_trace
    for A, lower, upper in *region.faces, *region.limits:
        assert number(lower) <= (exact(A) * M).sum() <= number(upper)


def test_the_twin_refutes_a_bound_on_too_small_a_face(monkeypatch):
    case = case_of("lmnn")
    eye = np.eye(case.statement.table.X.shape[1])
    region = Region(eye[:, 1:], np.ones(len(eye) - 1), (Limit(np.diag(eye[0]), upper=0),))
    case = replace(case, statement=case.statement.tamed(region=region))
    honest = margin_problem.find_support

    def careless(constraints, d, diagonal):
        support = honest(constraints, d, diagonal)
        return support.without(np.arange(d) == d - 1) if constraints else support

    monkeypatch.setattr(margin_problem, "find_support", careless)
    assert any("the twin's solution" in fault for fault in try_case(case).faults)


def test_a_bound_that_trusts_its_multipliers_is_caught(monkeypatch):
    case, solution, referee = solved("lmnn")
    alpha, lower = solution.certificate.multipliers["alpha"], solution.certificate.lower
    monkeypatch.setattr(_trial, "JITTERS", (1e-3, 0.3))
    monkeypatch.setattr(
        um.LMNNProblem, "dual_bound", lambda _, m: lower * m["alpha"].max() / alpha.max()
    )
    assert any("jittered" in fault for fault in find_faults(case, solution, referee))


def test_a_small_problem_can_take_the_code_for_a_large_one():
    X, y = KINDS["plain"].draw(np.random.default_rng(0)).X[:, :3], np.arange(24) % 2
    triplets = um.make_triplets(X, y[: len(X)], n_neighbors=2, n_impostors=2)
    arguments = {"X": X, "triplets": triplets, "n_metrics": 2, "kappa": "rgs", "loss": "hinge"}
    arguments |= {"lam": 0.1, "penalty": ["trace"] * 2, "near": np.arange(len(triplets)) % 2}
    case = case_of("um2l")
    table = replace(case.statement.table, X=X, y=y[: len(X)])
    case = replace(case, statement=MODELS["um2l"](table, arguments))
    for large in True, False:
        said = []
        assert not try_case(replace(case, as_if_large=large), said.append).faults
        assert ("shares" in said[1]) == large


def test_a_replay_shows_the_evidence(capsys):
    assert main(["--replay", "2", "--kind", "plain"]) == 0
    assert "the proof's dual bound is" in capsys.readouterr().out


@pytest.mark.parametrize("model", MODELS)
def test_exact_and_float_scores_agree_on_benign_data(model):
    case, solution, referee = solved(model)
    for end in *case.statement.score(exact(solution.x)), referee.sign * referee.floor:
        assert nearest(end) == pytest.approx(solution.objective, rel=1e-6)


@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(("end", "factor"), [("lower", 1 + 1e-6), ("upper", 1 - 1e-6)])
def test_a_moved_bound_is_caught(model, end, factor):
    case, solution, referee = solved(model)
    lie = moved(solution.certificate, **{end: factor})
    is_dual = (end == "lower") != case.statement.problem.maximize
    found = names(referee.solution_faults(replace(solution, certificate=lie), TOL))
    assert found >= ({"wrong dual bound"} if is_dual else {"wrong primal bound", "wrong score"})
    in_history = replace(solution, history=(um.Step(0, solution.objective, lie, 0.0),))
    assert any("in the history" in fault for fault in referee.solution_faults(in_history, TOL))


@pytest.mark.parametrize("model", MODELS)
def test_a_false_status_is_caught(model):
    case, solution, referee = solved(model)
    for excess, false in (0.9 * TOL, False), (1.1 * TOL, True):
        claim = replace(solution, x=worsened(case, solution.x, excess))
        assert ("false optimal" in names(referee.solution_faults(claim, TOL))) == false


@pytest.mark.parametrize("model", MODELS)
def test_a_wrong_verdict_is_caught(model):
    case, solution, referee = solved(model)
    for excess, right in (0.9 * TOL, "optimal"), (1.1 * TOL, "suboptimal"):
        x = worsened(case, solution.x, excess)
        objective = case.statement.problem.objective(x)
        facts = {"x": x, "tol": TOL, "certificate": solution.certificate, "better": solution.x}
        for status in "optimal", "suboptimal", "infeasible":
            verdict = um.Verdict(status=um.Status(status), objective=objective, **facts)
            found = names(referee.verdict_faults(x, verdict, "it"))
            assert ("wrong verdict" in found) == (status != right)


def test_a_claim_of_zero_must_be_true_and_stated():
    _, solution, referee = solved("lmnn")
    zero = replace(solution.certificate, lower=0.0, zero=True)
    found = names(referee.solution_faults(replace(solution, certificate=zero), TOL))
    assert found >= {"false optimal", "false zero", "missing note"}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("kind", ["nearly dependent", "rounded combination"])
def test_the_twin_refutes_a_bound_that_drops_a_direction(kind):
    case = case_of("lmnn", kind)
    arguments = case.statement.arguments
    without = case.statement.tamed(X=arguments["X"][:, :-1])
    found = um.solve(without.problem)
    lie = replace(found, x=np.pad(found.x, (0, 1)))
    excused = replace(lie, notes=("The last column was left out as rounding noise.",))
    for solution, wrong in (lie, True), (excused, kind == "nearly dependent"):
        referee = gather_evidence(case, solution)
        faults = list(referee.bound_faults(solution.certificate, "it"))
        assert any("the twin's solution" in fault for fault in faults) == wrong


def test_the_sweep_asks_verify_about_a_point_outside_tol(monkeypatch):
    case, solution, referee = solved("lmnn")
    honest = um.verify
    monkeypatch.setattr(
        um, "verify", lambda *a, **k: replace(honest(*a, **k), status=um.Status.OPTIMAL)
    )
    assert any("just outside tol" in fault for fault in find_faults(case, solution, referee))


@pytest.mark.parametrize(
    ("change", "fault"),
    [
        (lambda found: replace(found, status=um.Status.INACCURATE), "other status"),
        (
            lambda found: replace(found, certificate=moved(found.certificate, lower=1.1)),
            "wrong bound",
        ),
    ],
)
def test_units_that_matter_are_caught(change, fault, monkeypatch):
    case, honest = case_of("mmc"), um.solve
    size = np.abs(case.statement.problem.X).max()

    def solve(problem, *given, **options):
        found = honest(problem, *given, **options)
        return found if 0.1 < np.abs(problem.X).max() / size < 10 else change(found)

    monkeypatch.setattr(um, "solve", solve)
    assert names(try_case(case).faults) == {fault}


def test_a_restart_that_loses_its_bound_is_caught(monkeypatch):
    case, honest = case_of("um2l"), um.solve
    monkeypatch.setattr(um, "solve", lambda *given, init=None, **options: honest(*given, **options))
    assert names(try_case(case).faults) == {"lost bound"}


def test_a_crash_is_a_fault(monkeypatch):
    monkeypatch.setattr(um, "solve", None)
    assert names(try_case(case_of("mmc")).faults) == {"crash"}


def test_a_lift_undoes_the_mixing_exactly():
    table = KINDS["mixed columns"].draw(np.random.default_rng(0))
    plain = KINDS["plain"].draw(np.random.default_rng(0))
    undone = rounded(product(exact(table.X), exact(table.lift)))
    assert np.array_equal(undone, np.round(256 * plain.X) / 256)


def test_the_sweep_fails_on_a_fault_or_on_too_few_certificates():
    good = Outcome(0, "lmnn", "plain", "fast", 1e-6, ordinary=True, status="optimal")
    short = replace(good, status="inaccurate")
    assert passed([good] * 99 + [short, replace(short, ordinary=False)])
    assert not passed([good] * 98 + [short])
    assert not passed([good] * 99 + [replace(good, ordinary=False, faults=("wrong score",))])
