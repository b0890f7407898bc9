"""Defaults and tuning: LMNN and LMNNCV against Euclidean distance, and K on planted views.

The ratios of CPU time mean something only on a quiet machine.
"""

import argparse
import warnings
from collections import Counter
from itertools import product
from time import process_time
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform
from scipy.stats import ortho_group
from sklearn.decomposition import TruncatedSVD
from sklearn.feature_extraction.text import TfidfVectorizer

import um2l_cvx as um
from um2l_cvx._base.types import Array, IntArray
from validation._common import experiment_parser, load_table, markdown_table, read_rows
from validation.paper._shared import mean_of, run_jobs
from validation.paper.table3 import SETS as UCI
from validation.paper.table3 import split
from validation.paper.table3_columns import COLUMNS

SETS = (*UCI, "hayes_roth_132", "ionosphere", "letter", "pendigits", "satimage")
WIDE_SETS = "digits", "mfeat", "abstracts", "abstracts_lsa"
MOST_ROWS, LEAST_PAPERS = 600, 8
VIEW_ROWS, VIEW_WIDTH, NOISE_WIDTH, LINKED, TRIPLETS = 200, 2, 2, 0.04, 3000


def load(args: argparse.Namespace, name: str) -> tuple[Array, IntArray]:
    """The abstracts are those with one group, of the larger groups. Their words need no labels."""
    if not name.startswith("abstracts"):
        X, y = load_table(args.data, name)
        kept = np.sort(np.random.default_rng(0).permutation(len(X))[:MOST_ROWS])
        return X[kept], y[kept]
    header, cells = read_rows(args.data, "aaai14_abstracts")
    texts, groups = (cells[:, header.index(column)] for column in ("abstract", "groups"))
    X = TfidfVectorizer(stop_words="english", min_df=3).fit_transform(texts)
    X = TruncatedSVD(100, random_state=0).fit_transform(X) if "lsa" in name else X.toarray()
    sizes = Counter(groups)
    kept = [bool(each) and "|" not in each and sizes[each] >= LEAST_PAPERS for each in groups]
    return X[kept], np.unique(groups[kept], return_inverse=True)[1]


def lmnn(args: argparse.Namespace, seed: int, name: str) -> dict[str, Any]:
    X, y = load(args, name)
    train, test = split(len(X), seed)
    fits = {"Euclidean": COLUMNS["Euclidean"], "LMNN": um.LMNN().fit, "LMNNCV": um.LMNNCV().fit}
    found: dict[str, Any] = {}
    for title, fit in fits.items():
        started = process_time()
        with warnings.catch_warnings(action="ignore", category=um.DataWarning):
            model = fit(X[train], y[train])
        found[f"{title} seconds"] = process_time() - started
        found[title] = 1 - model.score(X[test], y[test])
    found["LMNNCV, its own votes"], model.n_votes_ = found["LMNNCV"], 3
    found["LMNNCV"] = 1 - model.score(X[test], y[test])
    return found | {"shape": X[train].shape, "status": model.solution_.status}


def untuned(args: argparse.Namespace, seed: int, name: str) -> dict[str, float]:
    X, y = load(args, name)
    train, test = split(len(X), seed)
    fits = {"Euclidean": COLUMNS["Euclidean"], "LMNN": um.LMNN().fit}
    with warnings.catch_warnings(action="ignore", category=um.DataWarning):
        return {k: 1 - fit(X[train], y[train]).score(X[test], y[test]) for k, fit in fits.items()}


def planted(kind: str, K: int, seed: int) -> tuple[Array, dict[str, Any]]:
    """Rows are alike if they are close in one of K views. A rotation hides the views' columns."""
    rng, n = np.random.default_rng([K, seed]), VIEW_ROWS
    X = rng.normal(size=(n, K * VIEW_WIDTH + NOISE_WIDTH))
    apart = np.array([pdist(view) for view in np.split(X[:, :-NOISE_WIDTH], K, axis=1)])
    X = X @ ortho_group.rvs(X.shape[1], random_state=rng)
    if kind == "links":
        close = apart < np.quantile(apart, LINKED, axis=1, keepdims=True)
        return X, {"links": squareform(close.any(axis=0))}
    least, rows = squareform(apart.min(axis=0)), rng.random((TRIPLETS, n)).argsort()[:, :3]
    wrong = least[rows[:, 0], rows[:, 1]] > least[rows[:, 0], rows[:, 2]]
    return X, {"triplets": np.where(wrong[:, None], rows[:, [0, 2, 1]], rows)}


def count(args: argparse.Namespace, seed: int, kind: str, K: int) -> int:
    X, given = planted(kind, K, seed)
    return um.UM2LCV(tol=1e-2).fit(X, **given).n_metrics_


def report_untuned(args: argparse.Namespace) -> None:
    sets, seeds = (["wine"], range(1)) if args.quick else (args.sets, range(args.seeds))
    found = run_jobs("tuning_untuned", untuned, list(product(seeds, sets)), args)
    rows = []
    for name in [*sets, "Mean"]:
        runs = [run for (_, own), run in found.items() if name in (own, "Mean")]
        rows.append([name, mean_of(runs, "Euclidean"), mean_of(runs, "LMNN")])
    print(markdown_table(("Set", "Euclidean", "LMNN"), rows), end="\n\n")


def report_lmnn(args: argparse.Namespace) -> None:
    sets, seeds = (["wine"], range(1)) if args.quick else (args.sets, range(args.splits))
    found = run_jobs("tuning_lmnn", lmnn, [(seed, name) for seed in seeds for name in sets], args)
    titles, rows = ("Euclidean", "LMNN", "LMNNCV", "LMNNCV, its own votes"), []
    for name in [*sets, "Mean"]:
        runs = [run for (_, own), run in found.items() if name in (own, "Mean")]
        errors = [mean_of(runs, title) for title in titles]
        plain, tuned = (sum(run[f"{title} seconds"] for run in runs) for title in titles[1:3])
        shape = "{} × {}".format(*runs[0]["shape"]) if name in sets else ""
        rows.append([name, shape, *errors, f"{tuned / plain:.1f}"])
    print(markdown_table(("Set", "Training", *titles, "Cost in plain fits"), rows))
    print("LMNNCV:", dict(Counter(run["status"] for run in found.values())), end="\n\n")


def report_views(args: argparse.Namespace) -> None:
    counts, seeds = ([2], range(1)) if args.quick else (range(1, 6), range(args.seeds))
    cases = [(seed, kind, K) for seed in seeds for kind in args.kinds for K in counts]
    found = run_jobs("tuning_views", count, cases, args)
    rows = [
        [kind, *(" ".join(str(found[seed, kind, K]) for seed in seeds) for K in counts)]
        for kind in args.kinds
    ]
    print(markdown_table(("Found, by seed", *(f"{K} planted" for K in counts)), rows))


def main() -> None:
    parser = experiment_parser(__doc__)
    parts = {"untuned": report_untuned, "lmnn": report_lmnn, "views": report_views}
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=list(parts))
    parser.add_argument("--sets", nargs="+", default=SETS, help=f"also {', '.join(WIDE_SETS)}")
    parser.add_argument("--splits", type=int, default=3, help="for the part lmnn")
    parser.add_argument("--kinds", nargs="+", default=["links", "triplets"])
    parser.add_argument("--seeds", type=int, default=10, help="for the other parts")
    args = parser.parse_args()
    for part in args.parts:
        parts[part](args)


if __name__ == "__main__":
    main()
