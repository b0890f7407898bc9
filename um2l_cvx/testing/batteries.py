"""Small seeded problems, each named after what makes it hard."""

from functools import partial
from inspect import Parameter, signature
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_flag
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, IntArray
from um2l_cvx._catalogue import Cases
from um2l_cvx.problems import (
    GMKLProblem,
    GNMDSProblem,
    ITMLProblem,
    LMNNProblem,
    MMCProblem,
    PairProblem,
    ProductGMKLProblem,
    UM2LProblem,
    feature_distances,
    linear_kernel,
    rbf_kernel,
)
from um2l_cvx.problems.losses import as_loss
from um2l_cvx.testing.tables import (
    HIDDEN,
    LEAKED,
    SENTINEL,
    TIMESTAMP,
    UNUSED,
    WIDE,
    hard_tables,
    links_of,
    triplets_of,
    without,
)


def um2l(rng: np.random.Generator) -> Cases:
    tables = hard_tables(rng).items()
    return {name: partial(UM2LProblem, X, triplets_of(X, y)) for name, (X, y) in tables}


def _lmnn(X: Array, y: IntArray, *, listed: bool = False, **options: Any) -> LMNNProblem:
    """With every impostor, unless triplets are asked for or the options need them."""
    needed = np.ndim(options.get("margin", 1)) or not as_loss(options.get("loss", "hinge")).vanishes
    if not (as_flag(listed, "listed") or needed):
        return LMNNProblem.from_labels(X, y, **options)
    if options.pop("targets", None) is not None:
        raise InputError("targets does not apply where the triplets are listed.")
    return LMNNProblem(X, triplets_of(X, y, options.pop("n_neighbors", 3)), **options)


# The battery checks the caller's options against this signature.
_FROM_LABELS = signature(LMNNProblem.from_labels)
vars(_lmnn)["__signature__"] = _FROM_LABELS.replace(
    parameters=[
        *_FROM_LABELS.parameters.values(),
        Parameter("listed", Parameter.KEYWORD_ONLY, default=False),
    ]
)


def lmnn(rng: np.random.Generator) -> Cases:
    tables = without(hard_tables(rng), UNUSED)  # labels use every row
    tables["zero optimum"] = tables.pop(LEAKED)
    return {name: partial(_lmnn, *table) for name, table in tables.items()}


def mmc(rng: np.random.Generator) -> Cases:
    tables = without(hard_tables(rng), WIDE, LEAKED, HIDDEN)  # these are unbounded
    return {name: partial(MMCProblem, X, *links_of(X, y)) for name, (X, y) in tables.items()}


def itml(rng: np.random.Generator) -> Cases:
    cases: Cases = {}
    tables = hard_tables(rng)
    for name, (X, y) in tables.items():
        typical = 2 * X[: len(y)].var(axis=0).sum()
        cases[name] = partial(ITMLProblem, X, *links_of(X, y), bounds=(typical / 4, typical))
    X, y = tables["easy"]
    cases["zero optimum"] = partial(ITMLProblem, X, *links_of(X, y), bounds=(1e3, 1e-6))
    return cases


def gnmds(rng: np.random.Generator) -> Cases:
    points = rng.normal(size=(10, 2))
    distances = feature_distances(points).sum(axis=0)
    a, b, c, d = np.argsort(rng.random((10, 80)), axis=0)[:4]
    triplets = np.where(distances[a, b] < distances[a, c], [a, b, c], [a, c, b]).T
    quadruplets = np.where(distances[a, b] < distances[c, d], [a, b, c, d], [c, d, a, b]).T
    opposite = triplets[:, [0, 2, 1]]
    lists = {
        "easy": triplets,
        "quadruplets": quadruplets,
        "random answers": np.column_stack([a, b, c]),
        "one comparison": np.array([[0, 1, 2]]),
        "repeated comparisons": np.vstack([triplets, *[triplets[:3]] * 20]),
        "contradictions": np.vstack([triplets, opposite[:20]]),
        "zero solution": np.vstack([triplets, opposite]),
        "repeated objects": np.vstack([triplets, [[0, 1, 1], [2, 2, 5], [3, 4, 3]]]),
        "separate groups": np.vstack([triplets[:40], triplets[40:] + 10]),
        "an object in no comparison": triplets + 1,
    }
    cases: Cases = {name: partial(GNMDSProblem, rows) for name, rows in lists.items()}
    cases["tiny lam"] = partial(GNMDSProblem, triplets, lam=1e-3)
    return cases


def gmkl(rng: np.random.Generator) -> Cases:
    # A linear kernel squares the raw values, so large ones leave none of the others' digits.
    tables = without(hard_tables(rng), UNUSED, TIMESTAMP, SENTINEL)
    return {
        name: partial(GMKLProblem, [linear_kernel(X[:, :1]), linear_kernel(X), rbf_kernel(X)], y)
        for name, (X, y) in tables.items()
    }


def product_gmkl(rng: np.random.Generator) -> Cases:
    tables = without(hard_tables(rng), UNUSED).items()
    return {name: partial(ProductGMKLProblem, feature_distances(X), y) for name, (X, y) in tables}


def pairs(rng: np.random.Generator) -> Cases:
    cases: Cases = {}
    for name, (X, y) in hard_tables(rng).items():
        similar, dissimilar = links_of(X, y)
        signs = np.repeat([1, -1], [len(similar), len(dissimilar)])
        cases[name] = partial(PairProblem, X, np.vstack([similar, dissimilar]), signs)
    return cases
