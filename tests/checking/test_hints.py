"""Each hint finds its planted mistake, and is silent without it."""

import re
from types import SimpleNamespace

import numpy as np
import pytest
from helpers import blobs
from scipy.spatial.distance import cdist

import um2l_cvx as um

X, y = blobs(0, n=45)
X = X @ (np.eye(4) + np.triu(np.ones((4, 4)), 1)) * [1, 5, 0.2, 1]
T = um.make_triplets(X, y, n_neighbors=2, n_impostors=4)
PROBLEMS = {
    "lmnn": um.LMNNProblem.from_labels(X, y),
    "smooth": um.LMNNProblem.from_labels(X, y, loss="squared_hinge", weights=1 + y, margin=2),
    "um2l": um.UM2LProblem(X, T, lam=0.01),
    "gnmds": um.GNMDSProblem(np.random.default_rng(0).random((80, 10)).argsort()[:, :3]),
    "mmc": um.MMCProblem(X, T[:, :2], T[:, ::2]),
    "itml": um.ITMLProblem(X, T[::8, :2], T[::8, ::2], (5, 50)),
    "gmkl": um.GMKLProblem([um.linear_kernel(X / 9), um.rbf_kernel(X)], y == 0, penalty="l2"),
}
OPTIMA = {}


def optimum(name):
    if name not in OPTIMA:
        OPTIMA[name] = um.solve(PROBLEMS[name], tol=1e-8).x
    return OPTIMA[name]


def factor(M):
    values, vectors = np.linalg.eigh(np.squeeze(M))
    return (vectors * np.sqrt(values.clip(0))).T[::-1]


def hint(problem, x=None, **options):
    verdict = um.verify(problem, x, **options)
    assert verdict.status == "suboptimal"
    (found,) = verdict.hints or ("",)
    assert found in str(verdict)
    return found


@pytest.mark.parametrize("name", PROBLEMS)
def test_a_multiple_of_the_optimum(name):
    assert "after scaling by 4. " in hint(PROBLEMS[name], optimum(name) / 4)


def test_another_margin():
    problem = PROBLEMS["lmnn"]
    found = hint(problem, um.solve(problem.replace(margin=7), tol=1e-8))
    c = float(re.search(r"scaling by (\S+)\. ", found)[1])
    assert c == pytest.approx(1 / 7, rel=1e-3)
    assert um.verify(problem, 7 * c * optimum("lmnn"))


@pytest.mark.parametrize("name", ["lmnn", "um2l", "itml"])
def test_a_transposed_factor(name):
    L = factor(optimum(name))
    assert "as L L' rather than L'L" in hint(PROBLEMS[name], components=L.T)
    assert "as L L' rather than L'L" in hint(PROBLEMS[name], SimpleNamespace(components_=L.T))


def test_a_transposed_factor_that_is_infeasible_or_rescaled():
    problem, L = PROBLEMS["gnmds"], factor(optimum("gnmds"))
    verdict = um.verify(problem, components=L.T)
    assert verdict.status == "infeasible"
    assert "as L L' rather than L'L" in verdict.hints[0]
    assert um.verify(problem, components=1.5 * L.T).hints == ()
    L = 3 * factor(optimum("mmc"))
    assert "Up to scale" in hint(PROBLEMS["mmc"], components=L.T, rescale=True)


def test_a_matrix_given_as_a_factor():
    assert "Pass it as M" in hint(PROBLEMS["lmnn"], components=optimum("lmnn"))


@pytest.mark.parametrize("name", ["lmnn", "smooth", "um2l", "gnmds"])
def test_too_low_a_rank(name):
    problem = PROBLEMS[name]
    stuck = um.solve(problem.replace(rank=1), tol=1e-4).x
    found = hint(problem, stuck)
    assert "too low a rank: 1," in found
    t, promised, v = re.search(r"Adding (\S+) v v'.* to (\S+), for v = \[(.*)\]", found).groups()
    v = np.array(v.split(","), dtype=float)
    reached = problem.objective(problem.repair(stuck + float(t) * np.outer(v, v)))
    assert reached == pytest.approx(float(promised), rel=1e-4)
    assert reached < problem.objective(stuck)
    assert not um.verify(problem.replace(rank=1), 1.5 * stuck, tol=1e-4).hints


@pytest.mark.parametrize(("name", "k"), [("lmnn", 3), ("lmnn", 10), ("smooth", 5)])
def test_only_the_nearest_impostors(name, k):
    problem, triplets = PROBLEMS[name], um.make_triplets(X, y, n_impostors=k)
    weights = None if problem.weights is None else problem.weights[triplets[:, 0]]
    short = um.LMNNProblem(X, triplets, loss=problem.loss, margin=problem.margin, weights=weights)
    assert f"each row's {k} nearest impostors" in hint(problem, um.solve(short, tol=1e-8).x)


def test_only_the_impostors_among_the_nearest_rows():
    triplets = um.make_triplets(X, y, n_impostors=None)
    places = cdist(X, X).argsort(axis=1).argsort(axis=1)
    short = um.LMNNProblem(X, triplets, weights=places[triplets[:, 0], triplets[:, 2]] <= 8)
    assert "among each row's 8 nearest rows" in hint(PROBLEMS["lmnn"], um.solve(short, tol=1e-8).x)


@pytest.mark.parametrize("name", PROBLEMS)
def test_silence_without_a_mistake(name):
    problem, best = PROBLEMS[name], optimum(name)
    assert um.verify(problem, best).hints == ()
    noise = np.random.default_rng(0).normal(size=best.shape[-1:] * 2)
    if best.ndim == 1:
        assert hint(problem, best * [2, 1] + 0.1) == ""
        return
    L = factor(best) @ (np.eye(len(noise)) + 0.05 * noise)  # the rank stays
    L = L - L.mean(axis=1, keepdims=True) if name == "gnmds" else L
    assert hint(problem, components=L, rescale=name == "mmc") == ""
    shrunk = hint(problem, components=L / 2, rescale=name == "mmc")
    assert shrunk == "" or re.match(r"It is within \S+ of optimal after scaling by [34]", shrunk)


def test_another_mu_is_no_ignored_impostor():
    problem = PROBLEMS["lmnn"]
    assert hint(problem, um.solve(problem.replace(mu=0.1)).x) == ""


def test_hints_are_saved_and_escaped(tmp_path):
    verdict = um.verify(PROBLEMS["mmc"], components=factor(optimum("mmc")).T)
    um.save(verdict, tmp_path / "v.um2l")
    assert um.load(tmp_path / "v.um2l").hints == verdict.hints != ()
    assert "Hint: It is optimal as L L&#x27;" in verdict._repr_html_()


def test_a_mistake_is_named_in_an_answer_that_is_only_roughly_right():
    problem = PROBLEMS["lmnn"]
    L = factor(optimum("lmnn")) @ np.diag([1.003, 1, 0.998, 1])
    assert not um.verify(problem, components=L)
    assert re.match(r"It is within \S+ of optimal as L L'", hint(problem, components=L.T))
    assert re.match(
        r"It is within \S+ of optimal after scaling by 4\. ", hint(problem, L.T @ L / 4)
    )
    assert "pass components=L" in um.verify(problem, L).notes[0]
    with pytest.raises(um.InputError, match="comes first"):
        um.verify(L, problem)
