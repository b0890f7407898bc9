"""Data, caching and tables for the validation scripts."""

import argparse
import csv
import gzip
import json
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn import datasets

CACHE = Path(__file__).parent / ".cache"
BUNDLED = ("iris", "wine", "breast_cancer", "digits")


def experiment_parser(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--data", type=Path, help="the data folder described in validation/data.md")
    parser.add_argument("--quick", action="store_true", help="a short run, to try the script")
    parser.add_argument("--jobs", type=int, default=1, help="joblib workers")
    return parser


def read_rows(folder: Path | None, name: str) -> tuple[list[str], NDArray[Any]]:
    """The header and the text cells of ``name``.csv or .csv.gz, in any subfolder of the data."""
    if folder is None:
        raise SystemExit(
            f"This needs the {name} data: pass --data FOLDER (see validation/data.md)."
        )
    path = next(iter(sorted(Path(folder).rglob(f"{name}.csv*"))), None)
    if path is None:
        raise SystemExit(f"There is no {name}.csv under {folder} (see validation/data.md).")
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", newline="", encoding="utf-8") as file:
        header, *rows = csv.reader(file)
    return header, np.array(rows, dtype=object)


def load_table(folder: Path | None, name: str) -> tuple[NDArray[np.float64], NDArray[np.int64]]:
    """Features and class numbers of a set that ships with scikit-learn, or of one in the folder."""
    if name in BUNDLED:
        return getattr(datasets, f"load_{name}")(return_X_y=True)
    header, cells = read_rows(folder, name)
    label = header.index("label")
    classes = np.unique(cells[:, label], return_inverse=True)[1]
    return np.delete(cells, label, axis=1).astype(float), classes


def zscore(X: NDArray[np.float64], like: NDArray[np.float64] | None = None) -> NDArray[np.float64]:
    """X, scaled by the means and population deviations of ``like`` (by default, its own)."""
    like = X if like is None else like
    return (X - like.mean(axis=0)) / np.where(np.ptp(like, axis=0) > 0, like.std(axis=0), 1.0)


def cached(key: str, compute: Callable[[], Any]) -> Any:
    """``compute()``, kept as JSON so that a stopped run resumes. Delete .cache to start over."""
    path = CACHE / f"{key}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        partial = path.with_suffix(".part")
        partial.write_text(json.dumps(compute(), default=lambda value: value.tolist()))
        partial.replace(path)
    return json.loads(path.read_text())


def markdown_table(header: Sequence[object], rows: Iterable[Sequence[object]]) -> str:
    lines = [header, ["---"] * len(header), *rows]
    return "\n".join("| " + " | ".join(map(str, line)) + " |" for line in lines)
