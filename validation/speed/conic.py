"""Seconds to a certified 1e-6: the fast solver against the better of Clarabel and SCS."""

from pathlib import Path
from statistics import geometric_mean

import numpy as np
from sklearn.cluster import KMeans

import um2l_cvx as um
from validation._common import load_table, markdown_table, zscore
from validation.speed._timing import CAP, Build, timed, warm_up

SETS = ("wine", "heart_statlog", "ionosphere", "breast_cancer", "sonar")
SINGLE_METRIC_SETS = ("wine", "ionosphere")


def cases(folder: Path | None, name: str) -> dict[str, Build]:
    X, y = load_table(folder, name)
    X = zscore(X)
    triplets = um.make_triplets(X, y)
    cluster = KMeans(3, n_init=3, random_state=0).fit_predict(X)
    near, far = cluster[triplets[:, 1]], cluster[triplets[:, 2]]
    builds: dict[str, Build] = {}
    for penalty in ("trace", "l21"):
        if name in SINGLE_METRIC_SETS:
            builds[f"{penalty}, K=1"] = lambda g=penalty: um.UM2LProblem(X, triplets, penalty=g)
        builds[f"{penalty}, K=3"] = lambda g=penalty: um.UM2LProblem(
            X, triplets, n_metrics=3, penalty=g
        ).fix(near, far)
    builds["LMNN"] = lambda: um.LMNNProblem(X, triplets)
    return builds


def best_conic(build: Build, tol: float, first: str = "scs") -> tuple[str, float]:
    """The quicker back end and its time. The second need only run for as long as the first did."""
    winner, best = "cap", CAP
    for solver in (first, "clarabel" if first == "scs" else "scs"):
        warm_up()
        run = timed(build, solver, tol, max_time=best)
        if run.solution.status == "optimal" and run.seconds < best:
            winner, best = solver, run.seconds
    return winner, best


def run(folder: Path | None, quick: bool) -> None:
    print("\n## Against the conic solvers\n")
    print(markdown_table(["Data", "Problem", "Fast s", "Conic s", "Back end", "Ratio"], []))
    ratios = {}
    for name in SETS[:1] if quick else SETS:
        for label, build in cases(folder, name).items():
            winner, seconds = best_conic(build, 1e-6)
            fast = timed(build, "fast", 1e-6)
            ratio = ratios[name, label] = seconds / (
                fast.seconds if fast.solution.converged else CAP
            )
            cells = name, label, f"{fast.seconds:.3f}", f"{seconds:.1f}", winner, f"{ratio:.0f}"
            print("| " + " | ".join(cells) + " |", flush=True)
    groups = {
        "K=3 and LMNN, all sets": [r for (_, label), r in ratios.items() if "K=1" not in label],
        "UM2L on wine and ionosphere": [
            r
            for (name, label), r in ratios.items()
            if name in SINGLE_METRIC_SETS and label != "LMNN"
        ],
    }
    for title, values in groups.items():
        print(f"\nGeometric mean, {title}: {geometric_mean(values):.0f}")
    gmkl(60 if quick else 300, 10 if quick else 50)


def gmkl(n: int, m: int) -> None:
    """RBF kernels on random triples of breast-cancer features."""
    rng = np.random.default_rng(0)
    X, y = load_table(None, "breast_cancer")
    rows = rng.permutation(len(X))[:n]
    X, y = zscore(X[rows]), y[rows]
    kernels = [um.rbf_kernel(X[:, rng.choice(30, 3, replace=False)], sigma=2.0) for _ in range(m)]

    def build() -> um.Problem:
        return um.GMKLProblem(kernels, y)

    winner, seconds = best_conic(build, 1e-6, first="clarabel")
    fast = timed(build, "fast", 1e-6)
    print(
        f"\nGMKL, n={n}, m={m}: fast {fast.seconds:.2f} s ({fast.solution.status}), "
        f"{winner} {seconds:.1f} s, ratio {seconds / fast.seconds:.0f}"
    )
