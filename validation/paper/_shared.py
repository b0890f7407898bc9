"""Options, cached jobs and saved pictures for the paper's experiments."""

import argparse
import warnings
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from PIL import Image
from threadpoolctl import threadpool_limits

import um2l_cvx as um
from validation._common import CACHE, cached, experiment_parser


def parse(description: str | None) -> argparse.Namespace:
    parser = experiment_parser(description)
    parser.add_argument("--figures", type=Path, default=CACHE / "figures", help="for the pictures")
    return parser.parse_args()


def run_jobs(
    name: str, job: Callable[..., Any], cases: Iterable[tuple[Any, ...]], args: argparse.Namespace
) -> dict[tuple[Any, ...], Any]:
    """``job(args, *case)`` for each case, unless an earlier run has cached it."""
    cases = list(cases)
    found = Parallel(n_jobs=args.jobs)(delayed(_run_one)(name, job, case, args) for case in cases)
    return dict(zip(cases, found, strict=True))


def _run_one(
    name: str, job: Callable[..., Any], case: tuple[Any, ...], args: argparse.Namespace
) -> Any:
    key = f"paper/{name}{'_quick' * args.quick}/{'_'.join(map(str, case))}"
    with threadpool_limits(1), warnings.catch_warnings():
        warnings.simplefilter("ignore", um.ConvergenceWarning)  # each script prints its statuses
        return cached(key, lambda: job(args, *case))


def save(figure: Any, name: str, args: argparse.Namespace) -> None:
    args.figures.mkdir(parents=True, exist_ok=True)
    path = args.figures / f"{name}{'_quick' * args.quick}.png"
    figure.savefig(path, dpi=80)
    Image.open(path).convert("RGB").quantize(128).save(path, optimize=True)  # a third of the size
    print(f"Wrote {path}")


def mean_of(results: Iterable[dict[str, Any]], key: str) -> str:
    return f"{np.mean([result[key] for result in results]):.3f}"


def statuses(results: Iterable[dict[str, Any]]) -> str:
    counts = Counter(result["status"] for result in results)
    return "Solves: " + ", ".join(f"{count} {status}" for status, count in sorted(counts.items()))


def one_hot(labels: Any) -> Any:
    """A partition as a table of groups."""
    return np.unique(labels)[:, None] == labels
