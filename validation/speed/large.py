"""Large problems, each to a certified 1e-3 on one thread, beside yardsticks of the same run."""

import argparse
import json
import math
import os
import pickle
import pkgutil
import subprocess
import sys
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path

from validation._common import CACHE, markdown_table
from validation.speed._large_case import Case, Prepare, Setting
from validation.speed._large_peers import peer_rows
from validation.speed._timing import ONE_THREAD

HERE = Path(__file__).resolve().parent
CASES: dict[str, Case] = {
    case.name: case
    for module in pkgutil.iter_modules([str(HERE)])
    if module.name.startswith("large_")
    for case in import_module(f"validation.speed.{module.name}").CASES
}


@dataclass(frozen=True)
class Measured:
    seconds: float
    reached: bool = True  # if not, the time to the tolerance is longer than this
    status: str = ""
    objective: float = math.nan
    gap: float = math.nan
    peak: float = math.nan  # GB

    @property
    def time(self) -> str:
        return f"{'' if self.reached else '> '}{self.seconds:.3g}"


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--cases",
        nargs="+",
        choices=CASES,
        default=[name for name, case in CASES.items() if case.by_default],
        help="of the large section",
    )
    parser.add_argument(
        "--large-peers",
        type=float,
        metavar="SECONDS",
        help="also run other libraries on the large tables, each for at most this long",
    )


@cache
def measure(prepare: Prepare, setting: Setting, cap: float) -> Measured:
    """In a fresh process, so that the peak memory is its own and an overrun can be stopped."""
    command = [sys.executable, "-m", "validation.speed._large_worker"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command, env=os.environ | ONE_THREAD, bufsize=0, **pipes) as worker:
        try:
            worker.stdin.write(pickle.dumps((prepare, setting)))
            worker.stdout.readline()  # the data are ready
            output = worker.communicate(timeout=cap)[0]
        except subprocess.TimeoutExpired:
            return Measured(cap, reached=False, status="stopped")
        finally:
            worker.kill()
    if worker.returncode:
        raise SystemExit(f"{prepare} failed.")
    return Measured(**json.loads(output.splitlines()[-1]))


def _ratio(ours: Measured, theirs: Measured) -> str:
    if not ours.reached:
        return "-"
    ratio, at_least = ours.seconds / theirs.seconds, "" if theirs.reached else "> "
    return (
        f"{at_least}{1 / ratio:.1f}x sooner" if ratio < 1 or at_least else f"{ratio:.1f}x its time"
    )


def run(args: argparse.Namespace) -> None:
    setting = Setting(args.data, args.quick)
    print("\n## Large problems\n")
    print(markdown_table(["Case", "Status", "Objective", "Gap", "s", "Peak GB", "Beside"], []))
    for case in map(CASES.__getitem__, args.cases):
        ours, beside = measure(case.prepare, setting, case.cap), []
        for other in case.against:
            theirs = measure(other.prepare, setting, other.cap)
            ended = "" if theirs.reached else f", {theirs.status}"
            beside.append(f"{other.title} ({theirs.time} s{ended}): {_ratio(ours, theirs)}")
        figures = f"{ours.objective:.6g}", f"{ours.gap:.0e}", ours.time, f"{ours.peak:.2f}"
        cells = [case.name, ours.status, *figures, "; ".join(beside)]
        print("| " + " | ".join(cells) + " |", flush=True)
    if args.large_peers:
        _run_peers(args, setting)


def _run_peers(args: argparse.Namespace, setting: Setting) -> None:
    header = ["Case", "Peer", "Its s", "Its time / ours", "Its objective / ours"]
    print("\n" + markdown_table(header, []))
    folder = args.peers or CACHE / "peers"
    for case in (CASES[name] for name in args.cases if CASES[name].labelled):
        ours, (X, y) = measure(case.prepare, setting, case.cap), case.labelled(setting)
        for cells in peer_rows(folder, X, y, args.large_peers, ours.seconds, ours.objective):
            print("| " + " | ".join([case.name, *cells]) + " |", flush=True)
