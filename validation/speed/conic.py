"""Seconds to 1e-6: the fast solvers against the tuned oracle and the literal program."""

import argparse
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np
from sklearn.cluster import KMeans

import um2l_cvx as um
from validation._common import load_table, markdown_table, zscore
from validation.speed._process import Time, Worker
from validation.speed._timing import CAP

TOL = 1e-6
SETS = ("wine", "heart_statlog", "ionosphere", "breast_cancer", "sonar")
SINGLE_METRIC_SETS = ("wine", "ionosphere")
MANY_TRIPLETS = 10_000
COLUMNS = ("fast", "first_order", "exact", "literal")
RATIOS = (
    ("exact", "fast"),
    ("literal", "fast"),
    ("exact", "first_order"),
    ("literal", "first_order"),
    ("first_order", "fast"),
    ("literal", "exact"),
)

Case = tuple[str, dict[str, Any], tuple[Any, ...]]  # as the worker takes it
Row = dict[str, Time]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("the conic section").add_argument
    add("--columns", nargs="+", choices=COLUMNS, default=COLUMNS, help="what to time")
    add("--sets", nargs="+", choices=(*SETS, "kernels"), help="which data to use")
    add("--cap", type=float, default=CAP, help="the most seconds for one solve")
    add("--literal-cap", type=float, help="the same, for each back end on a literal program")
    add(
        "--literal-from",
        type=int,
        default=0,
        metavar="TRIPLETS",
        help="skip smaller literal programs",
    )


def margin_cases(folder: Path | None, name: str) -> Iterator[tuple[str, Case]]:
    X, y = load_table(folder, name)
    X = zscore(X)
    triplets = um.make_triplets(X, y)
    cluster = KMeans(3, n_init=3, random_state=0).fit_predict(X)
    data, fixed = {"X": X, "triplets": triplets}, (cluster[triplets[:, 1]], cluster[triplets[:, 2]])
    for penalty in ("trace", "l21"):
        if name in SINGLE_METRIC_SETS:
            yield f"{penalty}, K=1", ("UM2LProblem", data | {"penalty": penalty}, ())
        yield f"{penalty}, K=3", ("UM2LProblem", data | {"penalty": penalty, "n_metrics": 3}, fixed)
    yield "LMNN", ("LMNNProblem", data, ())


def kernel_cases(n: int, m: int) -> Iterator[tuple[str, Case]]:
    """RBF kernels on random triples of breast-cancer features."""
    rng = np.random.default_rng(0)
    X, y = load_table(None, "breast_cancer")
    rows = rng.permutation(len(X))[:n]
    X, y = zscore(X[rows]), y[rows]
    kernels = [um.rbf_kernel(X[:, rng.choice(30, 3, replace=False)], sigma=2.0) for _ in range(m)]
    yield f"GMKL, n={n}, m={m}", ("GMKLProblem", {"kernels": kernels, "y": y}, ())


def literal_time(worker: Worker, case: Case, cap: float) -> Time:
    """The quicker back end's. The second need only run for as long as the first took."""
    first = worker.time("literal", case, "CLARABEL", TOL, cap)
    second = worker.time("literal", case, "SCS", TOL, first.seconds if first.reached else cap)
    return min(first, second, key=lambda time: (not time.reached, time.seconds))


def ratio(rows: list[Row], slower: str, quicker: str) -> str:
    """The geometric mean. A time that is only a lower bound makes it a bound too."""
    if not all(slower in row and quicker in row for row in rows):
        return "-"
    mean = geometric_mean(row[slower].seconds / row[quicker].seconds for row in rows)
    more, less = (not all(row[column].reached for row in rows) for column in (slower, quicker))
    return "unknown" if more and less else f"{'> ' * more}{'< ' * less}{mean:.3g}"


def run(args: argparse.Namespace) -> None:
    columns = args.columns
    ratios = [pair for pair in RATIOS if set(pair) <= set(columns)]
    titles = [" / ".join(pair) for pair in ratios]
    print("\n## Against the conic solvers\n")
    print(markdown_table(["Data", "Problem", *(f"{name} s" for name in columns), *titles], []))
    groups: dict[str, list[Row]] = {}
    with closing(Worker()) as worker:

        def time(column: str, case: Case) -> Time:
            if column == "literal":
                return literal_time(worker, case, args.literal_cap or args.cap)
            return worker.time("tuned", case, column, TOL, args.cap)

        for name in args.sets or (*(SETS[:1] if args.quick else SETS), "kernels"):
            size = (60, 10) if args.quick else (300, 50)
            for label, case in (
                margin_cases(args.data, name) if name in SETS else kernel_cases(*size)
            ):
                skipped = ["literal"] * (n_triplets(case) < args.literal_from)
                row = {column: time(column, case) for column in columns if column not in skipped}
                times = (row.get(column, "-") for column in columns)
                cells = name, label, *times, *(ratio([row], *pair) for pair in ratios)
                print("| " + " | ".join(map(str, cells)) + " |", flush=True)
                for group in groups_of(case):
                    groups.setdefault(group, []).append(row)
    print("\nA time with > is a lower bound: that solve was capped, or ended short.\n")
    means = [
        [title, len(rows), *(ratio(rows, *pair) for pair in ratios)]
        for title, rows in groups.items()
    ]
    print(markdown_table(["Geometric mean over", "Cases", *titles], means))


def n_triplets(case: Case) -> int:
    return len(case[1].get("triplets", ()))


def groups_of(case: Case) -> list[str]:
    count = n_triplets(case)
    large = [f"{MANY_TRIPLETS:,} triplets or more"] * (count >= MANY_TRIPLETS)
    return ["all", *["UM2L and LMNN"] * (count > 0), *large]
