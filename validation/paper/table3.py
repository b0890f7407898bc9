"""Table 3 of Ye et al. (2016): the test error of a vote among three neighbours, on ten UCI sets.

A column is a function from raw training rows and their classes to a fitted model with ``score``.
Each module of MODULES has a mapping ``COLUMNS`` of these, and may have ``PAPER``: the published
errors, by column and set. Every cell is cached by itself, so columns can be run apart.
"""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from scipy.stats import ttest_rel
from threadpoolctl import threadpool_limits

import um2l_cvx as um
from um2l_cvx._base.types import Array, IntArray
from validation._common import CACHE, cached, experiment_parser, load_table, markdown_table

MODULES = tuple(f"validation.paper.table3_{name}" for name in ("columns", "further"))
SETS = (
    *("autompg", "clean1", "german", "glass", "hayes_roth_160", "heart_statlog", "house_votes"),
    *("liver_disorders", "segment", "sonar"),
)

Column = Callable[[Array, IntArray], Any]


def split(n_rows: int, seed: int) -> list[IntArray]:
    return np.split(np.random.default_rng(seed).permutation(n_rows), [round(0.7 * n_rows)])


def trial(column: Column, folder: Path, name: str, seed: int) -> dict[str, Any]:
    X, y = load_table(folder, name)
    train, test = split(len(X), seed)
    started = process_time()
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", um.DataWarning)  # glass has a class of nine
        warnings.simplefilter("ignore", um.ConvergenceWarning)  # the statuses are printed
        model = column(X[train], y[train])
        error = 1 - model.score(X[test], y[test])
    return {
        "error": error,
        "status": str(model.solution_.status) if hasattr(model, "solution_") else None,
        "chosen": getattr(model, "best_params_", None),
        "seconds": process_time() - started,
    }


def cell(args: argparse.Namespace, title: str, column: Column, name: str, seed: int) -> Any:
    key = args.cache.resolve() / title / f"{name}_{seed}"
    return cached(str(key), lambda: trial(column, args.data, name, seed))


def win_tie_loss(ours: Array, theirs: Array) -> str:
    """Over the sets, which are the columns, by a paired t-test at the 5% level."""
    signs = [
        np.sign(np.mean(b - a)) if np.ptp(b - a) > 1e-12 and ttest_rel(a, b).pvalue < 0.05 else 0
        for a, b in zip(ours.T, theirs.T, strict=True)
    ]
    return "/".join(str(signs.count(sign)) for sign in (1, 0, -1))


def report(errors: dict[str, Array], sets: list[str], paper: dict[str, dict[str, float]]) -> str:
    """A row for each method, whose errors are by split and set. The paper's are in brackets."""
    rows, first = [], next(iter(errors))
    for title, own in errors.items():
        cells = [f"{mean:.3f}" for mean in (*own.mean(axis=0), own.mean())]
        if title in paper:
            published = [paper[title][name] for name in sets]
            figures = zip(cells, (*published, np.mean(published)), strict=True)
            cells = [f"{ours} ({theirs:.3f})" for ours, theirs in figures]
        more = (own - errors[first]).mean(axis=1)
        if title != first and len(more) > 1:
            cells += [f"{more.mean():+.3f} ± {more.std(ddof=1) / len(more) ** 0.5:.3f}"]
            cells += [win_tie_loss(errors[first], own)]
        rows.append([title, *cells, "", ""][: len(sets) + 4])
    header = ("Method", *sets, "Mean", f"Less {first}'s", f"{first} wins/ties/loses")
    return markdown_table(header, rows).replace("0.", ".")


def main() -> None:
    parser = experiment_parser(__doc__)
    parser.add_argument("--columns", nargs="+", help="by default, all")
    parser.add_argument("--sets", nargs="+", default=list(SETS), choices=SETS)
    parser.add_argument("--splits", type=int, default=30)
    parser.add_argument("--module", nargs="+", default=[], help="further modules with COLUMNS")
    parser.add_argument("--cache", type=Path, default=CACHE / "paper" / "table3_cells")
    args = parser.parse_args()
    sets, splits = (["hayes_roth_160", "sonar"], 2) if args.quick else (args.sets, args.splits)
    known, paper = {}, {}
    for module in map(import_module, (*MODULES, *args.module)):
        known |= module.COLUMNS
        paper |= getattr(module, "PAPER", {})
    titles = args.columns or list(known)
    if unknown := [title for title in titles if title not in known]:
        parser.error(f"There is no column {unknown[0]}. There are: {', '.join(known)}.")
    cases = [(title, name, seed) for seed in range(splits) for name in sets for title in titles]
    found = Parallel(n_jobs=args.jobs)(
        delayed(cell)(args, title, known[title], name, seed) for title, name, seed in cases
    )
    cells = dict(
        zip(titles, np.reshape(found, (splits, len(sets), -1)).transpose(2, 0, 1), strict=True)
    )
    errors = {title: np.vectorize(lambda each: each["error"])(own) for title, own in cells.items()}
    print(report(errors, sets, paper), end="\n\n")
    for title, own in cells.items():
        statuses = dict(Counter(each["status"] for each in own.flat if each["status"]))
        print(f"{title}: {statuses or ''} {sum(each['seconds'] for each in own.flat):.0f} s of CPU")


if __name__ == "__main__":
    main()
