"""Time and memory of reading a 74 MB table, as ratios to ``pandas.read_csv``.

    python -m validation.reading

Each reading runs in a new process, and is measured from the end of its imports. It needs a Unix.
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil

from um2l_cvx.cli._options import SourceOptions, TableOptions
from um2l_cvx.cli.tables.dataset import read_dataset

#: For each kind of file: its share of gaps, pandas' options, and ours.
CASES: dict[str, tuple[float, dict[str, Any], dict[str, Any]]] = {
    "plain": (0, {}, {}),
    "decimal commas": (0, {"sep": ";", "decimal": ","}, {}),
    "with gaps": (0.001, {}, {"missing": "drop"}),
}


def write(case: str, path: Path, rows: int) -> None:
    rng, (gaps, options, _) = np.random.default_rng(0), CASES[case]
    X = rng.normal(size=(rows, 100)).round(4)
    X[rng.random(X.shape) < gaps] = np.nan
    frame = pd.DataFrame(X).add_prefix("f").assign(label=rng.integers(10, size=rows))
    frame.to_csv(path, index=False, na_rep="NA", **options)


def measure(case: str, path: Path, ours: bool) -> tuple[float, float]:
    """Processor seconds, and the megabytes by which the process grew at its peak."""
    warnings.simplefilter("ignore")
    held, start = psutil.Process().memory_info().rss, time.process_time()
    if ours:
        read_dataset(path, TableOptions(label="label", **CASES[case][2]), SourceOptions())
    else:
        pd.read_csv(path, **CASES[case][1])
    unit = 1 if sys.platform == "darwin" else 1024
    peak = unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return time.process_time() - start, (peak - held) / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--case", choices=CASES, action="append")
    asked = parser.parse_args()
    pool = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    print("| File | MB | pandas | um2l-cvx | Time ratio | Memory ratio |\n" + "|---" * 6 + "|")
    with pool, tempfile.TemporaryDirectory() as folder:
        for case in asked.case or CASES:
            path = Path(folder, "table.csv")
            pool.submit(write, case, path, asked.rows).result()
            runs = [
                [pool.submit(measure, case, path, ours).result() for ours in (False, True)]
                for _ in range(asked.repeats)
            ]
            theirs, ours = np.median(runs, axis=0)
            cells = [f"{seconds:.2f} s, {size:.0f} MB" for seconds, size in (theirs, ours)]
            cells += [f"{ratio:.1f}" for ratio in ours / theirs]
            print(f"| {case} | {path.stat().st_size / 1e6:.0f} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
