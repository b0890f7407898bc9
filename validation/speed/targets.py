"""Awkward tables, PyLMNN on real ones, the classifier, prediction and a cluster."""

import pickle
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from statistics import geometric_mean
from time import perf_counter
from typing import Any
from unittest.mock import patch

import numpy as np
from joblib import Parallel, parallel_config
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import um2l_cvx as um
from validation._common import CACHE, load_table, markdown_table, zscore
from validation.speed._large_case import TOL, Setting
from validation.speed._timing import median_run, timed
from validation.speed.large_rows import many_rows, mapped_classes, scene
from validation.speed.peers import fit_peer

REAL = [
    "wine",
    "breast_cancer",
    "german",
    "segment",
    "digits",
    "satimage",
    "pendigits",
    "letter",
    "scene",
    "mfeat",
]


def show(*cells: object) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(title: str, header: str) -> None:
    print(f"\n## {title}\n\n{markdown_table(header.split('|'), [])}")


def awkward_tables(n: int) -> Iterator[tuple[str, Any, Any]]:
    for seed in range(4):
        rng = np.random.default_rng(seed)
        y = rng.choice(5, n, p=[0.9, 0.06, 0.02, 0.01, 0.01])
        Z = (1.2 * rng.normal(size=(5, 4)))[y] + rng.normal(size=(n, 4))
        X = np.exp(Z @ rng.normal(size=(4, 10)) / 1.5 + 0.2 * rng.normal(size=(n, 10)))
        yield f"skewed {seed}", X, y
    y = 1 * (rng.random(n) < 0.03)
    yield "imbalanced", rng.normal(size=(n, 12)) + 0.6 * y[:, None], y
    y = rng.integers(3, size=n)
    yield "counts", rng.poisson(rng.gamma(2, 0.5, size=(3, 10))[y]).clip(0, 3), y
    yield "binary", rng.random((n, 16)) < rng.beta(1, 2, size=(3, 16))[y], y
    level = np.where(rng.random(n) < 0.5, y, rng.integers(3, size=n))
    yield "one-hot", np.c_[rng.normal(size=(n, 5)) + 0.5 * y[:, None], np.eye(3)[level]], y
    yield "separable", rng.normal(size=(n, 10)) + 6 * y[:, None], y
    yield "overlapping", *mapped_classes(n, 20, 2, 0.25)
    yield "overlapping, wide", *mapped_classes(n, 64, 10, 0.5)


def all_pairs(X: Any, other: Any) -> None:
    for start in range(0, len(X), 500):
        X[start : start + 500] @ other


def cliffs(setting: Setting) -> None:
    header = "Table|Size|Status|s|All-pairs products|fast / first_order|Products, squared hinge"
    heading("Awkward tables", header)
    for name, table, y in awkward_tables(400 if setting.quick else 5000):
        X = zscore(table.astype(float))
        product = median_run(partial(all_pairs, X, X.T.copy()))[0]
        build = partial(um.LMNNProblem.from_labels, X, y)
        fast, plain = (timed(build, solver, TOL) for solver in ("fast", "first_order"))
        squared = timed(partial(build, loss="squared_hinge"), "fast", TOL)
        status = " and ".join({str(each.solution.status) for each in (fast, squared)})
        cells = f"{fast.seconds / product:.0f}", f"{fast.seconds / plain.seconds:.2f}"
        size, more = "{:,} × {}".format(*X.shape), f"{squared.seconds / product:.0f}"
        show(name, size, status, f"{fast.seconds:.2f}", *cells, more)


def pylmnn(setting: Setting, peers: Path) -> None:
    heading("Against PyLMNN", "Data|Size|Its s|Its excess|Our s|Sooner by")
    ratios = []
    for name in REAL[:1] if setting.quick else REAL:
        X, y = scene(setting) if name == "scene" else load_table(setting.data, name)
        build = partial(um.LMNNProblem.from_labels, X := zscore(X), y, loss="squared_hinge")
        (M, seconds), ours = fit_peer(peers, "pylmnn LMNN", X=X, y=y), timed(build, "fast", TOL)
        excess = build().objective(M) / ours.solution.certificate.lower - 1
        ratios.append(seconds / ours.seconds if ours.solution.converged else np.nan)
        times = f"{seconds:.2f}", f"{excess:.1%}", f"{ours.seconds:.2f}", f"{ratios[-1]:.1f}x"
        show(name, "{:,} × {}".format(*X.shape), *times)
    show("Geometric mean", *[""] * 4, f"{geometric_mean(ratios):.1f}x")


def classifier(setting: Setting) -> None:
    heading("The classifier on segment", "Estimator|Rows|s|LMNN solves to 1e-3|To 1e-6")
    X, y = load_table(setting.data, "segment")
    order = np.random.default_rng(0).permutation(len(X))
    cases = [(um.UM2LClassifier, 10), (um.UM2LClassifier, 1), (um.UM2LClassifierCV, 10)]
    for kind, step in [(um.UM2LClassifier, 30)] if setting.quick else cases:
        rows = zscore(X[order[::step]]), y[order[::step]]
        build = partial(um.LMNNProblem.from_labels, *rows)
        seconds = median_run(partial(kind().fit, *rows))[0]
        solves = (seconds / timed(build, "fast", tol).seconds for tol in (TOL, 1e-6))
        show(kind.__name__, len(rows[1]), f"{seconds:.2f}", *(f"{each:.0f}" for each in solves))


def prediction(setting: Setting) -> None:
    heading("Prediction", "Training rows|New rows|Our ms|Ours / scikit-learn's brute search")
    sizes = [(500, 200, 13), (5000, 2000, 100), (20_000, 5000, 16), (100_000, 5000, 10)]
    for n, new, d in sizes[:1] if setting.quick else sizes:
        X, y = mapped_classes(n + new, d, 5, 1.0)
        model = um.RCA().fit(X[:n], y[:n])
        brute = KNeighborsClassifier(3, algorithm="brute").fit(model.transform(X[:n]), y[:n])
        peer = make_pipeline(FunctionTransformer(model.transform), brute)
        ours, theirs = (median_run(partial(each.predict, X[n:]))[0] for each in (model, peer))
        show(f"{n:,} × {d}", f"{new:,}", f"{1e3 * ours:.1f}", f"{ours / theirs:.2f}")


def cluster(setting: Setting) -> None:
    """Two Dask workers on this machine. A message's size is that of its pickle."""
    from distributed import Client, LocalCluster

    heading("On a cluster", "Call|MB sent|MB returned|s")
    problem, calls = um.LMNNProblem.from_labels(*many_rows(setting)), []

    class Watched(Parallel):
        def __call__(self, jobs: Any) -> Any:
            jobs, started = list(jobs), perf_counter()
            results = super().__call__(jobs)
            calls.extend([(jobs, results, perf_counter() - started)] * bool(jobs))
            return results

    options = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None}
    with (
        LocalCluster(host="127.0.0.1", **options) as local,
        Client(local) as client,
        parallel_config(backend="dask"),
        patch("um2l_cvx._base.workers.Parallel", Watched),
    ):
        client.run(um.make_triplets, np.eye(8), np.arange(8) % 2)  # so that imports are not timed
        found = um.solve(problem, tol=TOL, n_jobs=2)
    for count, (jobs, results, seconds) in enumerate(calls, 1):
        sizes = (sum(len(pickle.dumps(each)) for each in way) / 1e6 for way in (jobs, results))
        show(count, *(f"{size:.1f}" for size in sizes), f"{seconds:.2f}")
    serial = 1 - sum(seconds for *_, seconds in calls) / found.elapsed
    print(f"\n{found.status} after {found.elapsed:.1f} s, {serial:.0%} of it in the caller.")


def run(setting: Setting, peers: Path | None) -> None:
    cliffs(setting)
    pylmnn(setting, peers or CACHE / "peers")
    classifier(setting)
    prediction(setting)
    cluster(setting)
