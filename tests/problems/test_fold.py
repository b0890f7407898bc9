"""A fold is the same dual point as its rows would be, and its allowance covers its rounding."""

from fractions import Fraction

import numpy as np
import pytest
from scipy.linalg import hadamard

import um2l_cvx as um
from tests.problems.test_impostors import classes, small_cells  # noqa: F401
from um2l_cvx.problems.twin import Twin
from um2l_cvx.solvers.first_order import impostor_stages

pytestmark = pytest.mark.usefixtures("small_cells")
NO_KEYS = np.zeros(0, dtype=np.int64)
VARIANTS = {
    "hinge": {},
    "squared": {"loss": "squared_hinge"},
    "weights": {"loss": "smooth_hinge", "weights": np.arange(86) % 3, "margin": 0.5},
    "penalty": {"penalty": "l21", "lam": 3.0},
    "diagonal": {"diagonal": True},
    "free": {},
}


def pose(name, offset=0.0):
    X, y = classes(7)
    X, half = X + 1.5 * np.random.default_rng(0).normal(size=X.shape), np.arange(len(y)) % 2
    X = (
        np.column_stack([X, 100 * half * (y == 0)])
        if name == "free"
        else X + offset * half[:, None]
    )
    return um.LMNNProblem.from_labels(X, y, **VARIANTS[name])


@pytest.fixture
def always_folds(monkeypatch):
    for name, value in {"_SAMPLE": 250, "_EACH_UNKNOWN": 0, "_FOLDS": 0, "_DEAR_ROWS": 0}.items():
        monkeypatch.setattr(impostor_stages, name, value)
    monkeypatch.setattr(impostor_stages, "_MOST_LISTED", 0)
    monkeypatch.setattr("um2l_cvx.problems.points._MANY_PAIRS", 0)


def listed(problem, multipliers):
    keys, alpha, _ = problem.margins.unpack(multipliers)
    return problem.margins.pack(keys, alpha, problem.margins.witnesses(multipliers))


@pytest.mark.parametrize("name", VARIANTS)
def test_a_folded_solve_has_the_bound_of_its_rows(request, name):
    problem = pose(name)
    optimum = um.solve(problem, tol=1e-8).objective
    request.getfixturevalue("always_folds")
    solution = um.solve(problem, tol=1e-5)
    found, lower = solution.certificate.multipliers, solution.certificate.lower
    assert solution.status == "optimal"
    assert len(found["index"]) < len(listed(problem, found)["index"]) / 2
    assert pose(name).dual_bound(found) == pytest.approx(lower, rel=1e-8)
    assert lower * (1 - 1e-8) <= problem.dual_bound(listed(problem, found)) <= optimum
    assert um.solve(problem, tol=1e-5, init=solution).n_iter == 0

    rng = np.random.default_rng(0)
    for size in 1e-9, 1e-4, 1e-2, 1.0:
        shaken = {n: A * (1 + size * rng.normal(size=A.shape)) for n, A in found.items()}
        for part in slice(None), slice(None, None, 2):
            rows = {"index": found["index"][part], "alpha": shaken["alpha"][part]}
            assert problem.dual_bound(shaken | rows) <= optimum


def test_few_enough_multipliers_are_listed(always_folds, monkeypatch):
    monkeypatch.setattr(impostor_stages, "_MOST_LISTED", 10**6)
    solution = um.solve(problem := pose("hinge"), tol=1e-4)
    found = solution.certificate.multipliers
    assert found.keys() == {"alpha", "index"}
    assert problem.dual_bound(found) == pytest.approx(solution.certificate.lower, rel=1e-8)


@pytest.mark.parametrize("offset", [0.0, 1e7])
@pytest.mark.parametrize("name", ["weights", "penalty"])
def test_the_sums_enclose_the_exact_ones(name, offset):
    problem, exact = pose(name, offset), np.vectorize(Fraction, otypes=[object])
    margins = problem.margins
    fold = margins.scan(0.3 * np.eye(3)[None], 0.1, 10**6, NO_KEYS)[1]
    assert fold.complete
    assert (fold.chances == 1).all()
    target, impostor = np.divmod(fold.keys, len(problem.X))
    (i, j), fit, basis = (
        problem.targets[target].T,
        margins.fit_of(fold.keys),
        margins.basis(0),
    )
    X = exact(problem.X) if basis is None else exact(problem.X) @ exact(basis)
    near, far, slopes = X[i] - X[j], X[i] - X[impostor], exact(fold.slopes)
    weights = exact(fit.weights + np.zeros(len(i)))
    S = (far.T * (weights * slopes)) @ far - (near.T * (weights * slopes)) @ near
    error = (S - exact(fold.S)).astype(float) / np.sqrt(np.outer(fold.allowance, fold.allowance))
    assert 0 < np.linalg.norm(error, 2) <= 1
    gain = weights @ (slopes * Fraction(fit.margin) - Fraction(fit.loss.q) / 2 * slopes**2)
    assert gain * (1 - Fraction(1, 10**11)) < fold.gain <= gain


def test_a_sample_stands_for_all_the_rows():
    margins, M = pose("hinge").margins, 0.3 * np.eye(3)[None]
    every, some = (margins.scan(M, 0.1, limit, NO_KEYS)[1] for limit in (10**6, 400))
    assert len(some.keys) == 400 < len(every.keys) / 3
    assert np.array_equal(some.S, every.S)
    sizes = [np.sum(1 / margins.scan(M, 0.1, n, NO_KEYS)[1].chances) for n in (200, 400, 800, 1600)]
    assert np.mean(sizes) == pytest.approx(len(every.keys), rel=0.15)


@pytest.mark.parametrize("change", [{"rest": [1, 1]}, {"at": np.eye(2)}])
def test_a_malformed_fold_is_refused(change):
    problem = pose("hinge")
    keys = problem.margins.scan(np.eye(3)[None], 0.0, 5)[1].keys
    given = {"index": keys, "alpha": np.ones(5), "at": np.eye(3), "rest": 1.0}
    with pytest.raises(um.InputError, match=r"at (needs|must)"):
        problem.dual_bound(given | change)


@pytest.mark.parametrize("tilt", [0.0, 0.02])
def test_a_folded_bound_carries_over_to_wide_rows(request, tilt):
    """The wide rows are an exact rotation of the narrow ones, whose optimum is proved. Tilted axes
    shrink the twin's rows, which raises its optimum, and the allowance must take that back."""
    narrow, turn = pose("hinge"), hadamard(256)[:6] / 16
    X, terms = np.round(64 * narrow.X) / 64, {"penalty": "frobenius", "lam": 3e4}
    narrow, wide = (um.LMNNProblem.from_labels(A, narrow.y, **terms) for A in (X, X @ turn[:3]))
    proof = um.prove(narrow, um.solve(narrow, tol=1e-8))
    request.getfixturevalue("always_folds")
    axes = np.cos(tilt) * turn[:3].T + np.sin(tilt) * turn[3:].T
    twin = Twin.of(wide.margins.points, axes, spare=False)
    found = um.solve(smaller := wide.replace(X=twin.rows), tol=1e-5)
    assert "at" in found.certificate.multipliers
    assert (found.certificate.lower > proof.upper) == bool(tilt)
    carried = twin.lift(wide, smaller, found.x, found.certificate)[1]
    assert carried.lower <= proof.upper
    assert proof.lower <= carried.upper
    assert carried.within(2e-5) != bool(tilt)
