"""Record how the solvers do on fixed problems, or compare two records.

It uses only public names, so it also runs on another checkout of the library:

    PYTHONPATH=OTHER python validation/speed/record.py run before.json
    python validation/speed/record.py run after.json
    python validation/speed/record.py compare before.json after.json

The comparison fails if a certificate is lost, two certificates contradict each other, or a group of
cases takes over 1.2 times as long. Iteration counts repeat exactly; times need a quiet machine.
"""

import argparse
import json
import re
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import process_time
from typing import Any

import numpy as np
from sklearn import datasets
from sklearn.preprocessing import scale

import um2l_cvx as um
from um2l_cvx.testing import check_solver

REFERENCE = Path(__file__).parents[2] / "tests" / "reference"
SLOWEST, CERTIFIED = 1.2, ("optimal", "stationary")
MAX_ITER = 20_000
#: Each model's battery is solved plain, and with each of these options.
BATTERIES: dict[str, list[dict[str, Any]]] = {
    "um2l": [{"loss": "hinge", "penalty": "trace"}, {"constraints": "random"}],
    "lmnn": [],
    "gnmds": [],
    "mmc": [],
    "dml_eig": [],
    "itml": [{"gamma": 1e3}],
    "lsml": [],
    "sdml": [],
    "scml": [],
    "bilinear": [],
    "plml": [],
    "plml_weights": [{"smoothness": 1e4}],
    "gmkl": [{"penalty": "l2"}, {"task": "regression", "C": 100.0}],
    "easy_mkl": [],
    "transductive_mkl": [{"nonnegative": True}],
}

Cases = Iterator[tuple[str, Callable[[], um.Problem]]]  # a name is "group: case"
Record = dict[str, dict[str, Any]]


def reference_cases() -> Cases:
    for path in sorted(REFERENCE.rglob("*.json")):
        yield f"reference: {path.stem}", partial(um.read_problem, path)


def battery_cases(pattern: str) -> Cases:
    for model, variants in BATTERIES.items():
        for options in [{}, *variants]:
            group = " ".join([f"battery {model}", *(f"{k}={v}" for k, v in options.items())])
            if re.search(pattern.partition(":")[0], group):
                for case in check_solver(lambda _: None, model, options=options).outcomes:
                    yield f"{group}: {case.name}", partial(lambda problem: problem, case.problem)


def medium_cases(name: str, rows: int) -> Cases:
    X, y = getattr(datasets, f"load_{name}")(return_X_y=True)
    rng = np.random.default_rng(0)
    chosen = rng.permutation(len(X))[:rows]
    used = np.mean(X != 0, axis=0) > 0.1  # a pixel that is seldom set leaves MMC unbounded
    X, y = scale(X[chosen][:, used]), y[chosen]
    (n, d), signs, triplets = X.shape, np.where(y % 2, 1, -1), um.make_triplets(X, y)
    pairs = rng.permutation(np.column_stack(np.triu_indices(n, 1)))[: 3 * n]
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    links, few = (X, pairs[same], pairs[~same]), triplets[:: len(triplets) // 1500]
    basis = rng.normal(size=(10 * d, d)) / np.sqrt(d)
    kernels = [um.rbf_kernel(X[:, rng.choice(d, 5, replace=False)], sigma=2.0) for _ in range(8)]
    known = np.where(np.arange(n) % 4, signs, 0)[:150]
    transductive = partial(um.TransductiveMKLProblem, [K[:150, :150] for K in kernels[:4]], known)
    objects = np.array([rng.choice(n // 3, 3, replace=False) for _ in range(6 * n)])
    near, far = (np.linalg.norm(X[objects[:, 0]] - X[objects[:, k]], axis=1) for k in (1, 2))
    objects[near > far] = objects[near > far][:, [0, 2, 1]]
    models = {
        "um2l": partial(um.UM2LProblem, X, triplets),
        "ads": partial(um.UM2LProblem, X[:, :12], few, n_metrics=2),
        "lmnn": partial(um.LMNNProblem.from_labels, X, y),
        "gnmds": partial(um.GNMDSProblem, objects),
        "mmc": partial(um.MMCProblem, *links),
        "dml_eig": partial(um.DMLEigProblem, *links),
        "itml": partial(um.ITMLProblem, *links, (d / 2, 2 * d)),
        "lsml": partial(um.LSMLProblem, X, few[:, [0, 1, 0, 2]]),
        "sdml": partial(um.SDMLProblem, *links, eta=1e-5),
        "scml": partial(um.SCMLProblem, X, few, basis, 1e-3),
        "bilinear": partial(um.BilinearProblem, X, few, 1e-2),
        "plml": partial(um.PLMLProblem, X[:, :12], few, rng.dirichlet(np.ones(3), n)),
        "plml_weights": partial(um.PLMLWeightsProblem, X, X[:10], pairs[same], smoothness=100.0),
        "gmkl": partial(um.GMKLProblem, kernels, signs),
        "easy_mkl": partial(um.EasyMKLProblem, kernels, signs),
        "transductive_mkl": transductive,
    }
    yield from ((f"medium {model}: {name}", pose) for model, pose in models.items())


def measure(problem: um.Problem, solver: str, tol: float) -> dict[str, Any]:
    started = process_time()
    try:
        found = um.solve(problem, solver, tol=tol, max_iter=MAX_ITER)
    except um.InputError as error:
        return {"status": type(error).__name__, "n_iter": 0, "seconds": process_time() - started}
    row = {"status": found.status, "objective": found.objective, "n_iter": found.n_iter}
    if bounds := found.certificate:
        row |= {"lower": bounds.lower, "upper": bounds.upper, "gap": bounds.relative_gap}
    return row | {"seconds": process_time() - started}


def run(file: Path, solvers: list[str], only: str, tol: float) -> None:
    warnings.simplefilter("ignore")  # the record holds every shortfall
    for solver in solvers:  # so that no case pays for an import
        um.solve(um.GMKLProblem([np.eye(2)], [0, 1]), solver)
    cases = [*reference_cases(), *battery_cases(only)]
    for name, rows in ("wine", 178), ("breast_cancer", 569), ("digits", 630):
        cases += medium_cases(name, rows)
    record: Record = {}
    for name, pose in cases:
        for solver in solvers if re.search(only, name) else ():
            record[f"{solver}, {name}"] = measure(pose(), solver, tol)
    file.write_text(json.dumps(record, indent=0))


def compare(before: Record, after: Record) -> list[str]:
    """Print each group's totals over the cases that both records hold, and return the faults."""
    groups: dict[str, list[list[float]]] = {}
    faults = []
    for name in (name for name in before if name in after):
        old, new = both = before[name], after[name]
        if old["status"] in CERTIFIED and new["status"] != old["status"]:
            faults.append(f"{name} was {old['status']}, and is {new['status']}")
        if any(a.get("lower", -np.inf) > b.get("upper", np.inf) for a, b in (both, both[::-1])):
            faults.append(f"{name} has certificates that contradict each other")
        figures = [(row["status"] in CERTIFIED, row["n_iter"], row["seconds"]) for row in both]
        groups.setdefault(name.partition(":")[0], []).append([1, *np.ravel(figures, "F")])
    print("| Group | Cases | Certified | Iterations | CPU seconds |", "|---" * 5 + "|", sep="\n")
    for group, rows in sorted(groups.items()):
        totals = np.sum(rows, axis=0)
        line = "| {} | {:.0f} | {:.0f} → {:.0f} | {:.0f} → {:.0f} | {:.2f} → {:.2f} |"
        print(line.format(group, *totals))
        if totals[-1] > SLOWEST * totals[-2]:
            faults.append(f"{group} takes {totals[-1] / totals[-2]:.2f} times as long")
    return faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    commands = parser.add_subparsers(dest="command", required=True)
    running = commands.add_parser("run")
    running.add_argument("file", type=Path)
    running.add_argument("--solvers", nargs="+", default=["fast", "first_order"])
    running.add_argument("--only", default="", help='a regular expression for "group: case"')
    running.add_argument("--tol", type=float, default=1e-6)
    commands.add_parser("compare").add_argument("files", type=Path, nargs=2)
    args = parser.parse_args()
    if args.command == "run":
        run(args.file, args.solvers, args.only, args.tol)
    elif faults := compare(*(json.loads(file.read_text()) for file in args.files)):
        raise SystemExit("\n".join(faults))


if __name__ == "__main__":
    main()
