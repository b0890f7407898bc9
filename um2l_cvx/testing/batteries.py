"""Each model's generator of test problems, and its battery of cases that are hard in named ways."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from inspect import signature
from typing import Any, TypeAlias

import numpy as np
from numpy.random import Generator

from um2l_cvx import problems
from um2l_cvx._base.checks import as_choice, as_flag, as_generator
from um2l_cvx._base.errors import DataWarning, InputError, muted
from um2l_cvx._base.triplets import make_triplets
from um2l_cvx._base.types import Array, IntArray, Seed
from um2l_cvx._catalogue import Cases, models, resolve
from um2l_cvx.problems import (
    LinearConstraint,
    Loss,
    Penalty,
    Problem,
    feature_distances,
    linear_kernel,
    polynomial_kernel,
    rbf_kernel,
)
from um2l_cvx.problems.loss import as_loss

Tables: TypeAlias = dict[str, tuple[Array, IntArray]]

WIDE = "more columns than rows"
LEAKED, HIDDEN = "label in a column", "label in a difference of columns"
TIMESTAMP, SENTINEL, UNUSED = "timestamps", "missing-value codes", "huge unused rows"
#: From rows, the labels of the first of them and a generator, to a problem that waits for options.
Pose: TypeAlias = Callable[[Array, IntArray, Generator], partial[Any]]

_UNBOUNDED = WIDE, LEAKED, HIDDEN  # under a budget
_SQUARED_AWAY = UNUSED, TIMESTAMP, SENTINEL  # whose squares leave none of the others' digits
#: Each may be a function, which takes the case's problem and returns the option's value.
_SIZED = ("weights", "margin", "constraints", "kappa", "penalty", "prior", "bounds")


def hard_tables(rng: np.random.Generator) -> Tables:
    y = np.arange(24) % 2
    noise = rng.normal(size=(24, 4))
    X = noise + np.outer(y, [1.5, 1, 0, 0])
    repeated, clashing = np.r_[:24, :4], np.r_[y, 1 - y[:2]]
    tables = {
        "easy": (X, y),
        "random labels": (noise, y),
        "separated classes": (noise + np.outer(y, [30, 0, 0, 0]), y),
        "one column": (X[:, :1], y),
        "tiny units": (1e-4 * X, y),
        "huge units": (1e4 * X, y),
        "mixed units": (X * [1e-3, 1e3, 1, 1e-2], y),
        "far from the origin": (X + 1e4, y),
        "constant column": (np.column_stack([X, np.full(24, 3.0)]), y),
        "repeated column": (X[:, [0, 1, 2, 3, 0]], y),
        "rank deficient": (X[:, :2] @ rng.normal(size=(2, 5)), y),
        "duplicate rows": (X[repeated], y[repeated]),
        "one point in two classes": (X[np.r_[:24, :2]], clashing),
        WIDE: (rng.normal(size=(8, 10)), y[:8]),
    }
    # What real tables hold besides measurements. Labels belong to the first len(y) rows.
    n, coded = len(X), X.copy()
    coded[rng.permutation(n)[:3], 0] = -999
    clock, amount = rng.integers(300, size=n), rng.integers(100, size=n)
    recorded = {
        "whole numbers": np.round(X),
        "single precision": (X + 100).astype(np.float32).astype(float),
        "one-hot columns": np.column_stack([X[:, :2], np.eye(3)[rng.permutation(n) % 3]]),
        "rounded sum of columns": np.column_stack([X, X @ rng.uniform(0.1, 1, X.shape[1])]),
        TIMESTAMP: np.column_stack([X[:, :3], 1.7e9 + clock]),
        SENTINEL: coded,
        LEAKED: np.column_stack([X, y]),
        HIDDEN: np.column_stack([clock, amount, amount + y]).astype(float),
        UNUSED: np.vstack([X, np.full((2, X.shape[1]), 1e13)]),
    }
    return tables | {name: (rows, y) for name, rows in recorded.items()}


def spread_of(X: Array) -> Array:
    return np.where(np.ptp(X, axis=0) > 0, X.std(axis=0), 1.0)


def comparisons_of(X: Array, rng: np.random.Generator) -> tuple[IntArray, IntArray, IntArray]:
    """Triplets and quadruplets of the rows that are true, and triplets that are guesses."""
    distances = feature_distances(X).sum(axis=0)
    a, b, c, d = np.argsort(rng.random((len(X), 80)), axis=0)[:4]
    triplets = np.where(distances[a, b] < distances[a, c], [a, b, c], [a, c, b]).T
    quadruplets = np.where(distances[a, b] < distances[c, d], [a, b, c, d], [c, d, a, b]).T
    return triplets, quadruplets, np.column_stack([a, b, c])


def triplets_of(X: Array, y: IntArray, n_neighbors: int = 2) -> IntArray:
    return make_triplets(X[: len(y)], y, n_neighbors=n_neighbors, n_impostors=3)


def links_of(X: Array, y: IntArray) -> tuple[IntArray, IntArray]:
    """Similar and dissimilar pairs, without any of two identical points among the latter."""
    i, j = np.triu_indices(len(y), 1)
    pairs, close = np.column_stack([i, j]), j - i <= 4
    return pairs[close & (y[i] == y[j])], pairs[close & (y[i] != y[j]) & (X[i] != X[j]).any(axis=1)]


@dataclass(frozen=True)
class Battery:
    """``pose`` on each of the hard tables, and any ``more`` cases."""

    pose: Pose
    without: tuple[str, ...] = ()
    renamed: Mapping[str, str] = field(default_factory=dict)
    more: Callable[[Tables, Generator], Cases] = lambda tables, rng: {}

    def __call__(self, rng: Generator) -> Cases:
        tables = hard_tables(rng)
        cases: Cases = {n: self.pose(*t, rng) for n, t in tables.items() if n not in self.without}
        for old, new in self.renamed.items():
            cases[new] = cases.pop(old)
        return cases | self.more(tables, rng)


# Comparisons of distances


def _um2l(X: Array, triplets: IntArray, *, quadruplets: bool = False, **options: Any) -> Any:
    if as_flag(quadruplets, "quadruplets"):  # each near pair against another anchor's far one
        triplets = np.column_stack([triplets[:, :2], np.roll(triplets[:, [0, 2]], 7, axis=0)])
    return problems.UM2LProblem(X, triplets, **options)


def _lmnn(
    X: Array, y: IntArray, *, listed: bool = False, n_neighbors: int = 3, **options: Any
) -> Any:
    """With every impostor, unless triplets are asked for or the options need them."""
    needed = np.ndim(options.get("margin", 1)) or not as_loss(options.get("loss", "hinge")).vanishes
    if not (as_flag(listed, "listed") or needed):
        return problems.LMNNProblem.from_labels(X, y, n_neighbors=n_neighbors, **options)
    if options.pop("targets", None) is not None:
        raise InputError("targets does not apply where the triplets are listed.")
    return problems.LMNNProblem(X, triplets_of(X, y, n_neighbors), **options)


def _pairs(X: Array, y: IntArray, rng: Generator) -> Any:
    similar, dissimilar = links_of(X, y)
    signs = np.repeat([1, -1], [len(similar), len(dissimilar)])
    return partial(problems.PairProblem, X, np.vstack([similar, dissimilar]), signs)


def _more_pairs(tables: Tables, rng: Generator) -> Cases:
    X, rows, signs = _pairs(*tables["easy"], rng).args
    few = np.r_[:3, np.flatnonzero(signs < 0)]
    both = np.vstack([rows, rows[::4]]), np.r_[signs, -signs[::4]]
    return {
        "few similar pairs": partial(problems.PairProblem, X, rows[few], signs[few]),
        "contradictions": partial(problems.PairProblem, X, *both),
        "a given threshold": partial(problems.PairProblem, X, rows, signs, threshold=4.0),
    }


def gnmds(rng: Generator) -> Cases:
    triplets, quadruplets, guesses = comparisons_of(rng.normal(size=(10, 2)), rng)
    opposite = triplets[:, [0, 2, 1]]
    lists = {
        "easy": triplets,
        "quadruplets": quadruplets,
        "random answers": guesses,
        "one comparison": np.array([[0, 1, 2]]),
        "repeated comparisons": np.vstack([triplets, *[triplets[:3]] * 20]),
        "contradictions": np.vstack([triplets, opposite[:20]]),
        "zero solution": np.vstack([triplets, opposite]),
        "repeated objects": np.vstack([triplets, [[0, 1, 1], [2, 2, 5], [3, 4, 3]]]),
        "separate groups": np.vstack([triplets[:40], triplets[40:] + 10]),
        "an object in no comparison": triplets + 1,
    }
    cases: Cases = {name: partial(problems.GNMDSProblem, rows) for name, rows in lists.items()}
    return cases | {"tiny lam": partial(problems.GNMDSProblem, triplets, lam=1e-3)}


def _scml(X: Array, y: IntArray, rng: Generator) -> Any:
    """The directions are the columns and some random ones, each in the columns' own units."""
    spread, d = X[: len(y)].std(axis=0), X.shape[1]
    mixed = rng.normal(size=(8, d)) / np.where(spread > 0, spread, 1)
    basis = np.vstack([np.eye(d), mixed / np.linalg.norm(mixed, axis=1, keepdims=True)])
    return partial(problems.SCMLProblem, X, triplets_of(X, y), basis, lam=0.01)


def _more_scml(tables: Tables, rng: Generator) -> Cases:
    easy = partial(problems.SCMLProblem, tables["easy"][0], triplets_of(*tables["easy"]), lam=0.01)
    return {
        "repeated and zero directions": partial(easy, np.eye(5, 4)[[0, 1, 1, 4, 2, 0]]),
        "one direction": partial(easy, np.ones((1, 4))),
    }


def _bilinear(X: Array, y: IntArray, rng: Generator) -> Any:
    rows = X + ~X.any(axis=1, keepdims=True)  # a row of zeros has no cosine
    return partial(problems.BilinearProblem, rows, triplets_of(rows, y), lam=0.01)


def _more_bilinear(tables: Tables, rng: Generator) -> Cases:
    X, y = tables["easy"]
    return {"zero optimum": _bilinear(X + 30 * np.eye(X.shape[1])[y], y, rng)}


# Local metrics


def _plml(X: Array, y: IntArray, rng: Generator) -> Any:
    return partial(problems.PLMLProblem, X, triplets_of(X, y), rng.dirichlet(np.ones(2), len(X)))


def _more_plml(tables: Tables, rng: Generator) -> Cases:
    X, y = tables["easy"]
    return {"an idle metric": partial(problems.PLMLProblem, X, triplets_of(X, y), np.eye(3)[y])}


def _plml_weights(X: Array, y: IntArray, rng: Generator) -> Any:
    return partial(problems.PLMLWeightsProblem, X, (X[:4] + X[4:8]) / 2, links_of(X, y)[0])


def _more_plml_weights(tables: Tables, rng: Generator) -> Cases:
    X, y = tables["easy"]
    links = links_of(X, y)[0]
    given = {
        "no links": (X, X[:4], links[:0]),
        "one anchor": (X, X[:1], links),
        "repeated anchors": (X, X[[0, 1, 2, 0]], links),
        "zero optimum": (X[y], X[:3], links),
    }
    return {name: partial(problems.PLMLWeightsProblem, *each) for name, each in given.items()}


# Budgets


def _dml_eig(X: Array, y: IntArray, rng: Generator) -> Any:
    return partial(problems.DMLEigProblem, X, *links_of(X, y))


def _more_dml_eig(tables: Tables, rng: Generator) -> Cases:
    X = tables["easy"][0]
    y = np.arange(len(X)) % 3
    return {"a column that tells one class": _dml_eig(np.column_stack([X, y == 0]), y, rng)}


# Metrics near a prior


def _itml(X: Array, y: IntArray, rng: Generator) -> Any:
    typical = 2 * X[: len(y)].var(axis=0).sum()
    return partial(problems.ITMLProblem, X, *links_of(X, y), bounds=(typical / 4, typical))


def _more_itml(tables: Tables, rng: Generator) -> Cases:
    return {"zero optimum": partial(_itml(*tables["easy"], rng), bounds=(1e3, 1e-6))}


def _lsml(X: Array, y: IntArray, rng: Generator) -> Any:
    similar, dissimilar = links_of(X, y)
    rows = np.hstack([similar, np.resize(dissimilar[::-1], similar.shape)])
    return partial(problems.LSMLProblem, X, rows)


def _more_lsml(tables: Tables, rng: Generator) -> Cases:
    X, rows = _lsml(*tables["easy"], rng).args
    added = {"contradictions": rows[:9, [2, 3, 0, 1]], "a far pair of equal points": [0, 1, 2, 2]}
    return {n: partial(problems.LSMLProblem, X, np.vstack([rows, a])) for n, a in added.items()}


def safe_eta(X: Array, similar: IntArray, dissimilar: IntArray, share: float) -> float:
    """A share of the largest eta at which SDML, from the identity, has an optimum for every lam."""
    near, far = (X[each[:, 0]] - X[each[:, 1]] for each in (similar, dissimilar))
    return float(share / np.abs(np.linalg.eigvalsh(near.T @ near - far.T @ far)).max())


def _sdml(X: Array, y: IntArray, rng: Generator) -> Any:
    links = links_of(X, y)
    return partial(problems.SDMLProblem, X, *links, eta=safe_eta(X, *links, 0.9), lam=0.05)


def _more_sdml(tables: Tables, rng: Generator) -> Cases:
    X, y = rng.normal(size=(24, 1)) + 0.1 * rng.normal(size=(24, 6)), np.arange(24) % 2
    apart = links_of(X, y)[1]
    eta = 1.5 / np.sum((X[apart[:, 0]] - X[apart[:, 1]]) ** 2)
    case = partial(problems.SDMLProblem, X, [], apart, eta=eta, lam=0.15)
    return {"bounded by the penalty alone": case}


# Kernels


def _gmkl(X: Array, y: IntArray, rng: Generator) -> Any:
    kernels = [linear_kernel(X[:, :1]), linear_kernel(X), rbf_kernel(X)]
    return partial(problems.GMKLProblem, kernels, y)


def _product_gmkl(X: Array, y: IntArray, rng: Generator) -> Any:
    return partial(problems.ProductGMKLProblem, feature_distances(X), y)


def _easy_mkl(X: Array, y: IntArray, rng: Generator) -> Any:
    return partial(problems.EasyMKLProblem, [linear_kernel(X), rbf_kernel(X)], y)


def _more_easy_mkl(tables: Tables, rng: Generator) -> Cases:
    chosen = {"hard margin": tables["separated classes"], "zero optimum": tables["random labels"]}
    return {
        name: partial(problems.EasyMKLProblem, [linear_kernel(X)], y, lam=0.0)
        for name, (X, y) in chosen.items()
    }


def _transductive_mkl(X: Array, y: IntArray, rng: Generator) -> Any:
    """The kernels are on z-scores, which is how the trace gets a meaning."""
    Z = (X - X.mean(axis=0)) / spread_of(X)
    signs = np.where(np.arange(len(y)) % 5 == 4, 0, 2 * y - 1)
    kernels = [linear_kernel(Z), rbf_kernel(Z, sigma=0.7), rbf_kernel(Z, sigma=2)]
    return partial(problems.TransductiveMKLProblem, kernels, signs)


def _more_transductive_mkl(tables: Tables, rng: Generator) -> Cases:
    X, (kernels, signs) = tables["easy"][0], _transductive_mkl(*tables["easy"], rng).args
    banks = {
        "kernels of low rank": [linear_kernel(X), linear_kernel(X[:, :1]), polynomial_kernel(X)],
        "a sum of other kernels": [*kernels, kernels[0] / 3 + kernels[1]],
        "a kernel of zeros": [0 * kernels[0], *kernels],
        "kernels of mixed sizes": [1e-8 * kernels[0], kernels[1], 1e8 * kernels[2]],
        "one kernel": kernels[1:2],
    }
    return {name: partial(problems.TransductiveMKLProblem, K, signs) for name, K in banks.items()}


um2l = Battery(lambda X, y, rng: partial(_um2l, X, triplets_of(X, y)))
lmnn = Battery(lambda X, y, rng: partial(_lmnn, X, y), (UNUSED,), {LEAKED: "zero optimum"})
pairs = Battery(_pairs, more=_more_pairs)
scml = Battery(_scml, more=_more_scml)
bilinear = Battery(_bilinear, (TIMESTAMP,), more=_more_bilinear)
plml = Battery(_plml, more=_more_plml)
plml_weights = Battery(_plml_weights, (UNUSED,), more=_more_plml_weights)
mmc = Battery(lambda X, y, rng: partial(problems.MMCProblem, X, *links_of(X, y)), _UNBOUNDED)
dml_eig = Battery(_dml_eig, _UNBOUNDED, more=_more_dml_eig)
itml = Battery(_itml, more=_more_itml)
lsml = Battery(_lsml, renamed={"separated classes": "zero optimum"}, more=_more_lsml)
sdml = Battery(_sdml, more=_more_sdml)
gmkl = Battery(_gmkl, _SQUARED_AWAY)
product_gmkl = Battery(_product_gmkl, (UNUSED,))
easy_mkl = Battery(
    _easy_mkl, (*_SQUARED_AWAY, "far from the origin", "huge units"), more=_more_easy_mkl
)
# Smooth kernels of one column are singular to rounding, which leaves the cone undecided.
transductive_mkl = Battery(_transductive_mkl, (UNUSED, "one column"), more=_more_transductive_mkl)


def _count(problem: Any) -> int:
    """Of the comparisons; or of the rows, where a problem does not list its comparisons."""
    listed = _listed(problem)
    return len(problem.X if listed is None else listed)


def _listed(problem: Any) -> Any:
    names = (name for name in ("comparisons", "triplets", "pairs") if hasattr(problem, name))
    return getattr(problem, next(names, ""), None)


def _weights(problem: Any, rng: np.random.Generator) -> Array:
    """From 0.25 to 4, but about a tenth of them zero."""
    count = _count(problem)
    counted = (rng.random(count) > 0.1) | (np.arange(count) == 0)
    return counted * 4.0 ** rng.uniform(-1, 1, count)


def _margins(problem: Any, rng: np.random.Generator) -> Array:
    return rng.uniform(0.25, 2, _count(problem))


def _constraints(problem: Any, rng: np.random.Generator) -> list[LinearConstraint]:
    """A limit on the total variance, and a range for a random combination of the entries. They are
    in the columns' own units, and placed around a feasible metric, so that they leave room."""
    d, listed = problem.shape[-1], _listed(problem)
    spread = np.ones(d)
    if hasattr(problem, "X"):
        spread = spread_of(problem.X if listed is None else problem.X[np.unique(listed)])
    inside = problem.repair(np.broadcast_to(np.diag(1 / spread**2) / d, problem.shape))
    M = inside.reshape(-1, d, d)[0]
    total = float(spread**2 @ M.diagonal())
    mixed = rng.normal(size=(d, d)) * np.outer(spread, spread)
    middle = float(np.sum(mixed * M))
    return [
        LinearConstraint(np.diag(spread**2), upper=2 * total),
        LinearConstraint(mixed, lower=middle - total / 4, upper=middle + total / 4),
    ]


#: What the value "random" stands for.
_DRAWS = {"weights": _weights, "margin": _margins, "constraints": _constraints}


def _is_sized(name: str, value: object) -> bool:
    if isinstance(value, str):
        return value == "random" and name in _DRAWS
    return name in _SIZED and callable(value) and not isinstance(value, Loss | Penalty)


def battery(
    model: str | type[Problem],
    options: Mapping[str, Any],
    random_state: Seed,
    names: Iterable[str] | None = None,
) -> dict[str, Problem]:
    """A case is the same whether or not ``names`` leaves out others."""
    rows = {row.name or row.saved_name: row for row in models() if row.battery}
    named = next((name for name, row in rows.items() if row.problem is model), model)
    make = resolve(rows[as_choice(named, "model", rows, also="or a problem's class")].battery)
    if not isinstance(options, Mapping):
        raise InputError(f"options must be a dictionary of keywords, but it is {options!r}.")
    with muted(DataWarning):  # the oddities are deliberate
        cases = make(rng := as_generator(random_state))
        listed = cases if names is None else [names] if isinstance(names, str) else names
        chosen = [as_choice(name, "case", cases) for name in listed]
        if not chosen:
            raise InputError(f"The battery of {named} has no cases, so it would check nothing.")
        seeds = dict(zip(cases, rng.integers(2**63, size=len(cases)), strict=True))
        return {name: _posed(name, cases[name], options, seeds[name]) for name in chosen}


def _posed(
    name: str, case: Callable[..., Problem], options: Mapping[str, Any], seed: int
) -> Problem:
    """An option that must fit the case is computed from the case as it is without such options."""
    sized = {key: value for key, value in options.items() if _is_sized(key, value)}
    plain = {key: value for key, value in options.items() if key not in sized}
    if "margin" in sized and "listed" in signature(case).parameters:
        plain["listed"] = True  # a margin for each triplet needs a list of them
    try:
        # A lam of 0 may need the constraints that are yet to be drawn.
        first = {key: v for key, v in plain.items() if not (sized and key == "lam" and v == 0)}
        problem, rng = case(**first), np.random.default_rng(seed)
        for key, value in sorted(sized.items()):
            plain[key] = value(problem) if callable(value) else _DRAWS[key](problem, rng)
        return case(**plain) if sized else problem
    except TypeError:
        for option in options:
            allowed = dict.fromkeys([*case().arguments(), *signature(case).parameters])
            as_choice(option, "option", allowed)
        raise
    except InputError as error:
        fixed = [key for key in _DRAWS if key not in sized and np.ndim(options.get(key, 1))]
        if not fixed:
            raise
        raise type(error)(
            f'In the case "{name}": {error} The cases differ in size, so give {fixed[0]} as '
            '"random", or as a function of the problem.'
        ) from error
