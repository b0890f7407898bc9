"""UM²L on many columns and with many metrics, and data that are far wider than they are long."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

import um2l_cvx as um
from validation._common import load_table, read_rows, zscore
from validation.speed._large_case import TOL, Case, Setting
from validation.speed.large_rows import mfeat

Table = Callable[[Setting], tuple[Any, Any]]


def genes(setting: Setting) -> tuple[Any, Any]:
    """Three classes that differ in one column of fifty."""
    rng, y, d = np.random.default_rng(0), np.arange(60) % 3, 1200 if setting.quick else 10_000
    return rng.normal(size=(60, d)) + (rng.normal(size=(3, d)) * (rng.random(d) < 0.02))[y], y


def letter(setting: Setting) -> tuple[Any, Any]:
    X, y = (each[: 1500 if setting.quick else None] for each in load_table(setting.data, "letter"))
    return zscore(X), y


def abstracts(setting: Setting) -> tuple[Any, Any]:
    header, cells = read_rows(setting.data, "aaai14_abstracts")
    title, abstract, groups = (
        cells[: 80 if setting.quick else None, header.index(name)]
        for name in ("title", "abstract", "groups")
    )
    words = TfidfVectorizer(max_features=1600, stop_words="english")
    return words.fit_transform(title + " " + abstract), [each.split("|")[0] for each in groups]


def um2l(table: Table, setting: Setting, **options: Any) -> Callable[[], um.Solution]:
    X, y = table(setting)
    return lambda: um.solve(um.UM2LProblem(X, um.make_triplets(X, y), **options), tol=TOL)


def fit(name: str, setting: Setting) -> Callable[[], um.Solution]:
    X, y = genes(setting)
    model = getattr(um, name)(tol=TOL)
    return lambda: model.fit(X, y).solution_


def zappos(setting: Setting) -> Callable[[], um.Solution]:
    X = read_rows(setting.data, "zappos_features")[1].astype(float)
    triplets = read_rows(setting.data, "zappos_triplets")[1].astype(int)
    model = um.UM2L(n_metrics=1, tol=TOL)
    return lambda: model.fit(X, triplets=triplets[:: 100 if setting.quick else 1]).solution_


CASES = (
    Case("um2l-mfeat", partial(um2l, mfeat, penalty="frobenius", lam=100)),
    Case("ads-letter", partial(um2l, letter, n_metrics=26)),
    Case("ads-abstracts", partial(um2l, abstracts, n_metrics=6, penalty="trace")),
    Case("lmnn-genes", partial(fit, "LMNN")),
    Case("classifier-genes", partial(fit, "UM2LClassifier")),
    Case("um2l-zappos", zappos),
)
