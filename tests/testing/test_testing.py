import numpy as np
import pytest
from helpers import X8, Y8

import um2l_cvx as um
from um2l_cvx.testing import assert_optimal, check_solver
from um2l_cvx.testing.batteries import battery


def test_assert_optimal():
    problem = um.LMNNProblem.from_labels(X8, Y8)
    assert assert_optimal(problem, um.solve(problem).x).status == "optimal"
    with pytest.raises(AssertionError, match=r"suboptimal: .*% worse"):
        assert_optimal(problem, components=np.eye(2))


@pytest.mark.parametrize("model", ["um2l", "lmnn", "mmc", "itml", "gnmds", "gmkl", "product_gmkl"])
def test_our_solver_passes_every_battery(model):
    report = check_solver(um.solve, model)
    assert report, report
    assert len(report.outcomes) > 10


def test_shortfalls_are_reported_by_name():
    def flawed(problem):
        if problem.shape == (1, 1):
            raise RuntimeError("<one> column")
        if problem.X.max() < 1e-2:
            return np.full(problem.shape, np.nan)
        return np.eye(4) if problem.X.min() > 1e3 else 5 * um.solve(problem).x

    report = check_solver(flawed, um.MMCProblem, rescale=True)
    failures = {outcome.name: outcome for outcome in report.failures}
    assert not report
    assert set(failures) == {"one column", "tiny units", "far from the origin"}
    assert isinstance(failures["one column"].error, RuntimeError)
    assert failures["far from the origin"].verdict.status == "suboptimal"
    assert "17 of 20 cases passed" in str(report)
    assert "NaN" in str(report)
    assert "&lt;one&gt;" in report._repr_html_()


def test_the_battery_is_seeded_and_takes_options():
    def problems(seed):
        report = check_solver(lambda _: None, "lmnn", options={"mu": 0.3}, random_state=seed)
        assert "returned None" in str(report)
        return [outcome.problem for outcome in report.outcomes]

    first, again, other = problems(1), problems(1), problems(2)
    assert {problem.mu for problem in first} == {0.3}
    assert np.array_equal(first[0].X, again[0].X)
    assert not np.array_equal(first[0].X, other[0].X)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"model": "nca"}, "Allowed: 'um2l'"),
        ({"fn": None}, "function"),
        ({"options": {"gamma": 1}}, "Unknown option 'gamma'"),
        ({"options": {"weights": [1.0] * 24}}, 'case "duplicate rows".*function of the problem'),
        ({"cases": ["hard"]}, "Allowed: 'easy'"),
        ({"model": "gmkl", "factor": True}, "no factor"),
        ({"rescale": True}, "MMC"),
    ],
)
def test_misuse_is_raised_rather_than_reported(arguments, message):
    with pytest.raises(um.InputError, match=message):
        check_solver(**{"fn": um.solve, "model": "lmnn", **arguments})


RANDOM = {"weights": "random", "margin": "random"}


@pytest.mark.parametrize(
    ("model", "options"),
    [
        ("um2l", RANDOM | {"constraints": "random", "loss": "hinge", "penalty": "trace"}),
        ("um2l", {"constraints": "random", "penalty": "unit_trace"}),
        ("lmnn", {"weights": "random", "constraints": "random", "diagonal": True}),
        ("lmnn", RANDOM | {"loss": "logistic"}),
        ("gnmds", RANDOM),
    ],
)
def test_random_options_fit_every_case(model, options):
    problems, again = (battery(model, options, 0, names) for names in (None, ["easy"]))
    for name in options.keys() & RANDOM:
        assert all(np.ptp(getattr(each, name)) > 0 for each in list(problems.values())[:3])
        assert np.array_equal(getattr(problems["easy"], name), getattr(again["easy"], name))
    if "constraints" in options:
        assert {len(problem.constraints) for problem in problems.values()} == {2}
    report = check_solver(um.solve, model, options=options, cases=list(problems)[:7:6])
    assert report, report


def test_an_option_may_be_a_function_of_the_case():
    options = {
        "margin": lambda problem: 1.0 + problem.triplets[:, 0],
        "penalty": lambda problem: um.WeightedTrace(np.eye(problem.X.shape[1])),
    }
    for problem in battery("lmnn", options, 0).values():
        assert np.array_equal(problem.margin, 1 + problem.triplets[:, 0])
        assert problem.penalty.B.shape == problem.shape


def test_lmnn_lists_its_triplets_only_when_needed():
    def is_listed(**options):
        return battery("lmnn", options, 0, ["easy"])["easy"].triplets is not None

    assert not is_listed(weights="random", margin=2)
    assert is_listed(listed=True, n_neighbors=1)
    assert is_listed(loss="logistic")


def test_a_factor_is_judged_and_its_hint_shown():
    def doubled(problem):
        values, vectors = np.linalg.eigh(um.solve(problem, tol=1e-9).x)
        return 2 * (vectors * np.sqrt(values.clip(0))).T

    report = check_solver(doubled, "lmnn", cases=["easy"], factor=True)
    assert [outcome.verdict.status for outcome in report.outcomes] == ["suboptimal"]
    assert "scaling by 0.25" in str(report)
