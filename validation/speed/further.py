"""Each further model's fast solver against its oracle, and against a peer that has the method.

A model joins with a row of ``CASES``.
"""

import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import um2l_cvx as um
from validation._common import CACHE, load_table, markdown_table, zscore
from validation.speed._timing import Build, timed, warm_up
from validation.speed.peers import peer_python

TOL = 1e-6
#: The oracle is stopped at so many times the fast solver's seconds, within these limits.
PATIENCE, FEWEST_SECONDS, MOST_SECONDS = 15, 3.0, 60.0
_QUICK_ROWS, _QUICK_COLUMNS = 80, 8

Array = Any


@dataclass(frozen=True)
class Peer:
    """``method`` is a key of ``METHODS`` in _further_worker.py, and begins with one of ``PINS``."""

    method: str
    data: Callable[[Any], dict[str, Array]]  # from our problem, for that function


@dataclass(frozen=True)
class Case:
    title: str
    pose: Callable[[Array, Array], um.Problem]  # from z-scored rows and their classes
    peer: Peer | None = None


def _lsml(X: Array, y: Array) -> um.Problem:
    """With weights that sum to 1, as metric-learn's do."""
    problem = um.LSML.textbook(prior="identity").pose(X, y)
    return problem.replace(weights=problem.counts / len(problem.counts))


def _plml_weights(X: Array, y: Array) -> um.Problem:
    model = um.PLML()
    model.pose(X, y)
    return model.weights_problem_


def _labelled_pairs(problem: Any) -> dict[str, Array]:
    pairs = np.vstack([problem.similar, problem.dissimilar])
    signs = np.where(np.arange(len(pairs)) < len(problem.similar), 1, -1)
    return {"X": problem.X[pairs], "y": signs, "eta": problem.eta, "lam": problem.lam}


def _transductive(**options: Any) -> Callable[[Array, Array], um.Problem]:
    """Every fourth row has no label."""
    model = um.TransductiveMKLClassifier(unlabeled=-1, **options)
    return lambda X, y: model.pose(X, np.where(np.arange(len(y)) % 4, y == y[0], -1))[0]


CASES = [
    Case("DML-eig", um.DMLEig().pose),
    Case(
        "SCML",
        um.SCML().pose,
        Peer("metric-learn SCML", lambda p: {"X": p.X[p.triplets], "basis": p.basis, "lam": p.lam}),
    ),
    Case("Bilinear", um.Bilinear(lam=0.1, normalize=False).pose),
    Case("Cosine", um.Bilinear().pose),
    Case("PLML, weights", _plml_weights),
    Case("PLML, metrics", um.PLML().pose),
    Case("LSML", _lsml, Peer("metric-learn LSML", lambda p: {"X": p.X[p.quadruplets]})),
    Case(
        "SDML",
        um.SDML(prior="identity", standardize=False).pose,
        Peer("metric-learn-sdml SDML", _labelled_pairs),
    ),
    Case(
        "EasyMKL",
        lambda X, y: um.EasyMKLClassifier().pose(X, y)[0],
        Peer("MKLpy EasyMKL", lambda p: p.arguments()),
    ),
    Case("Transductive MKL", _transductive()),
    Case("Transductive MKL, nonnegative", _transductive(nonnegative=True)),
]


def fit_peer(folder: Path, method: str, data: dict[str, Array]) -> tuple[Array, float]:
    """The peer's candidate for our problem, and its seconds."""
    python = peer_python(folder, method.split()[0])
    with tempfile.TemporaryDirectory() as scratch:
        files = Path(scratch, "in.npz"), Path(scratch, "out.npz")
        np.savez(files[0], **data)
        worker = Path(__file__).with_name("_further_worker.py")
        subprocess.run([python, "-I", worker, method, *files], check=True)
        with np.load(files[1]) as answer:
            return answer["x"], float(answer["seconds"])


def _race(build: Build) -> tuple[um.Solution, list[str]]:
    ours = timed(build, "fast", TOL)
    limit = min(max(PATIENCE * ours.seconds, FEWEST_SECONDS), MOST_SECONDS)
    oracle = timed(build, "exact", TOL, limit)
    mine, its = ("" if each.solution.converged else "> " for each in (ours, oracle))
    ratio = "" if mine else f"{its}{oracle.seconds / ours.seconds:.0f}x"
    return ours.solution, [f"{mine}{ours.seconds:.3g}", f"{its}{oracle.seconds:.3g}", ratio]


def _beside(peer: Peer, problem: um.Problem, bounds: um.Certificate, folder: Path) -> list[str]:
    x, seconds = fit_peer(folder, peer.method, peer.data(problem))
    bound = bounds.upper if problem.maximize else bounds.lower
    excess = abs(problem.objective(problem.repair(x)) - bound) / abs(bound)
    return [peer.method.split()[0], f"{seconds:.3g}", f"{100 * excess:.3g}%"]


def run(data: Path | None, folder: Path | None, quick: bool) -> None:
    X, y = load_table(data, "ionosphere")
    X, y = (X[:_QUICK_ROWS, :_QUICK_COLUMNS], y[:_QUICK_ROWS]) if quick else (X, y)
    warm_up()
    print(f"\n## Further models, on ionosphere, to a gap of {TOL:g}\n")
    header = "Model|Fast, s|Oracle, s|Sooner by|Peer|Its s|Its excess over our bound"
    print(markdown_table(header.split("|"), []))
    for case in CASES:
        problem = case.pose(zscore(X), y)
        solution, cells = _race(problem.replace)  # which builds it afresh
        theirs = [""] * 3
        if case.peer is not None:
            theirs = _beside(case.peer, problem, solution.certificate, folder or CACHE / "peers")
        print("| " + " | ".join([case.title, *cells, *theirs]) + " |", flush=True)
