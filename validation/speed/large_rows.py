"""LMNN with every impostor, on many rows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from joblib import parallel_config

import um2l_cvx as um
from validation._common import load_table, read_rows, zscore
from validation.speed._large_case import TOL, Case, Setting, Yardstick

Table = Callable[[Setting], tuple[Any, Any]]


def mapped_classes(n: int, d: int, classes: int, apart: float, seed: int = 0) -> tuple[Any, Any]:
    """Centres and unit noise in up to 32 dimensions, mapped at random to d noisy columns."""
    rng, latent = np.random.default_rng(seed), min(d, 32)
    y = rng.integers(classes, size=n)
    Z = apart * rng.normal(size=(classes, latent))[y] + rng.normal(size=(n, latent))
    X = Z @ rng.normal(size=(latent, d)) / np.sqrt(latent)
    return X + 0.5 * rng.normal(size=(n, d)), y


def embeddings(setting: Setting) -> tuple[Any, Any]:
    return mapped_classes(*((1000, 64) if setting.quick else (10_000, 384)), 50, 0.8)


def many_rows(setting: Setting) -> tuple[Any, Any]:
    return mapped_classes(3000 if setting.quick else 100_000, 10, 10, 2.0)


def million(setting: Setting) -> tuple[Any, Any]:
    return mapped_classes(10_000 if setting.quick else 1_000_000, 10, 10, 2.0)


def blobs(setting: Setting) -> tuple[Any, Any]:
    """Unit Gaussians in ten columns, with centres about 19 apart."""
    y = np.arange(1500 if setting.quick else 20_000) % 2
    return np.random.default_rng(0).normal(size=(len(y), 10)) + 6 * y[:, None], y


def letter(setting: Setting) -> tuple[Any, Any]:
    X, y = (each[: 1500 if setting.quick else None] for each in load_table(setting.data, "letter"))
    return zscore(X), y


def mfeat(setting: Setting) -> tuple[Any, Any]:
    X, y = load_table(setting.data, "mfeat")
    return (zscore(X[::4, ::8]), y[::4]) if setting.quick else (zscore(X), y)


def scene(setting: Setting) -> tuple[Any, Any]:
    """The images that have one label."""
    cells = read_rows(setting.data, "scene")[1].astype(float)
    X, labels = np.split(cells[cells[:, -6:].sum(axis=1) == 1], [-6], axis=1)
    y = labels.argmax(axis=1)
    return (zscore(X[::5, ::8]), y[::5]) if setting.quick else (zscore(X), y)


def lmnn(table: Table, setting: Setting, **options: Any) -> Callable[[], um.Solution]:
    X, y = table(setting)
    return lambda: um.solve(um.LMNNProblem.from_labels(X, y), tol=TOL, **options)


def on_two_workers(table: Table, setting: Setting) -> Callable[[], um.Solution]:
    def task(solve: Callable[[], um.Solution]) -> um.Solution:
        with parallel_config(n_jobs=2):  # which also reaches the choice of neighbours
            return solve()

    return partial(task, lmnn(table, setting))


def all_pairs(table: Table, setting: Setting) -> Callable[[], Any]:
    X = table(setting)[0]
    other = X.copy()  # or NumPy would compute only a triangle
    out = np.ones((len(X), len(X)))  # filled, so that the time of getting memory is left out
    return lambda: np.matmul(X, other.T, out=out)


_EMBEDDINGS, _MANY_ROWS, _LETTER = (partial(lmnn, each) for each in (embeddings, many_rows, letter))
_PRODUCT = Yardstick("one all-pairs product", partial(all_pairs, embeddings))

CASES = (
    Case("lmnn-embeddings", _EMBEDDINGS, (_PRODUCT,), labelled=embeddings),
    Case("lmnn-many-rows", _MANY_ROWS, labelled=many_rows),
    Case("lmnn-blobs", partial(lmnn, blobs), (Yardstick("letter", _LETTER),), labelled=blobs),
    Case("lmnn-mfeat", partial(lmnn, mfeat), labelled=mfeat),
    Case("lmnn-scene", partial(lmnn, scene), labelled=scene),
    Case(
        "lmnn-embeddings-2",
        partial(on_two_workers, embeddings),
        (Yardstick("one worker", _EMBEDDINGS),),
    ),
    Case(
        "lmnn-many-rows-2",
        partial(on_two_workers, many_rows),
        (Yardstick("one worker", _MANY_ROWS),),
    ),
    Case(
        "lmnn-million",
        partial(lmnn, million, max_time=900),
        (Yardstick("100,000 rows", _MANY_ROWS),),
        cap=1800,
        by_default=False,
    ),
)
