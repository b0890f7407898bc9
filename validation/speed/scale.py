"""Large problems, each in a fresh process so that its peak memory is its own."""

import resource
import sys
import tracemalloc
import warnings
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from time import perf_counter

import numpy as np
from sklearn.feature_extraction.text import TfidfVectorizer

import um2l_cvx as um
from validation._common import load_table, markdown_table, read_rows, zscore
from validation.speed._timing import timed

CASES = ("letter, LMNN", "letter, ADS", "letter, ADS, lam / K", "abstracts, OVS", "abstracts, ADS")


def _build(case: str, folder: Path | None, quick: bool) -> tuple[um.Problem, float]:
    """The problem, and the moment at which its data had been read."""
    if case.startswith("letter"):
        X, y = (each[: 1500 if quick else None] for each in load_table(folder, "letter"))
        X, start = zscore(X), perf_counter()
        if case.endswith("LMNN"):
            return um.LMNNProblem.from_labels(X, y), start
        lam = 1e-3 / 26 if case.endswith("lam / K") else 1e-3
        return um.UM2LProblem(X, um.make_triplets(X, y), n_metrics=26, lam=lam), start
    header, cells = read_rows(folder, "aaai14_abstracts")
    title, abstract, groups = (
        cells[: 80 if quick else None, header.index(name)]
        for name in ("title", "abstract", "groups")
    )
    X = TfidfVectorizer(max_features=1600, stop_words="english").fit_transform(
        title + " " + abstract
    )
    start = perf_counter()
    triplets = um.make_triplets(X, [each.split("|")[0] for each in groups])
    kappa, penalty = ("ovs", "identity") if case.endswith("OVS") else ("ads", "trace")
    return um.UM2LProblem(X, triplets, n_metrics=6, kappa=kappa, penalty=penalty), start


def _solve(case: str, folder: Path | None, quick: bool) -> list[object]:
    warnings.simplefilter("ignore")
    problem, start = _build(case, folder, quick)
    solution = um.solve(problem, tol=1e-3, max_time=180)
    seconds = perf_counter() - start
    unit = 1 if sys.platform == "darwin" else 1024
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9
    gap = solution.history[-1].certificate.relative_gap
    figures = f"{solution.objective:.6g}", f"{gap:.0e}", f"{seconds:.0f}", f"{peak:.2f}"
    return [f"`{problem}`", solution.status, *figures]


def large_problems(folder: Path | None, quick: bool) -> None:
    print("\n## Scale\n")
    print(markdown_table(["Case", "Problem", "Status", "Objective", "Gap", "s", "Peak GB"], []))
    for case in CASES:
        with ProcessPoolExecutor(1, mp_context=get_context("spawn")) as pool:
            cells = [case, *pool.submit(_solve, case, folder, quick).result()]
        print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def scaling_curve(folder: Path | None, quick: bool) -> list[tuple[int, float, float]]:
    """Triplets, milliseconds an iteration and megabytes, for one metric on ever more of letter."""
    points, labels = load_table(folder, "letter")
    curve = []
    for n in (200, 630) if quick else (200, 630, 2000, 6300, 20000):
        X = zscore(points[:n])
        triplets = um.make_triplets(X, labels[:n])

        def build(X: np.ndarray = X, triplets: np.ndarray = triplets) -> um.Problem:
            return um.UM2LProblem(X, triplets, penalty="trace")

        run = timed(build, "fast", 1e-4)
        tracemalloc.start()
        um.solve(build(), tol=1e-4)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        curve.append((len(triplets), 1e3 * run.seconds / run.solution.n_iter, peak / 1e6))
    rows = [[f"{count:,}", f"{ms:.2f}", f"{mb:.1f}"] for count, ms, mb in curve]
    print("\n" + markdown_table(["Triplets", "ms an iteration", "Peak MB"], rows), flush=True)
    return curve
