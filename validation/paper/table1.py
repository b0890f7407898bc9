"""Table 1: circles in six Facebook ego networks, under both forms of the balanced error rate."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform
from sklearn.cluster import KMeans, SpectralClustering

from um2l_cvx import discovery
from um2l_cvx._numerics.linalg import gram_factor
from um2l_cvx.discovery._links import grow_circles, linked_pairs
from validation._common import markdown_table
from validation.paper._ego import fit_ego
from validation.paper._mac import fit_mac
from validation.paper._sca import sca_circles
from validation.paper._shared import mean_of, one_hot, parse, run_jobs, save, statuses

#: The columns of the paper's Table 1. Its spectral clustering scores as its k-means does.
PRINTED = ("k-means", "MAC", "SCA", "EGO", "UM²L")
PAPER = {
    348: (0.669, 0.730, 0.847, 0.426, 0.405),
    414: (0.721, 0.699, 0.870, 0.449, 0.420),
    686: (0.637, 0.681, 0.772, 0.446, 0.391),
    698: (0.661, 0.640, 0.729, 0.392, 0.420),
    1684: (0.807, 0.767, 0.844, 0.491, 0.465),
    3980: (0.708, 0.541, 0.667, 0.538, 0.402),
}
METHODS = ("everyone", "k-means", "spectral", "MAC", "SCA", "EGO")
METHODS += ("threshold only", "links only", "find_circles")
FEATURES, TRIPLETS, TOL, ROUNDS = 40, 3000, 1e-2, 3


def load_ego(folder: Path | None, ego: int) -> tuple[Any, Any, Any]:
    """The friends' differences from the ego, their links, and the circles of five or more."""
    if folder is None or not (stem := folder / "facebook" / str(ego)).with_suffix(".feat").exists():
        raise SystemExit(
            f"This needs facebook/{ego}.feat under --data FOLDER (see validation/data.md)."
        )
    table = np.loadtxt(stem.with_suffix(".feat"), dtype=int)
    ids, X = table[:, 0], np.abs(table[:, 1:] - np.loadtxt(stem.with_suffix(".egofeat")))
    row = {friend: i for i, friend in enumerate(ids)}
    links = np.vectorize(row.__getitem__)(np.loadtxt(stem.with_suffix(".edges"), dtype=int))
    lines = stem.with_suffix(".circles").read_text().splitlines()
    circles = np.array([np.isin(ids, list(map(int, line.split()[1:]))) for line in lines])
    return X, links, circles[circles.sum(axis=1) >= 5]


def job(args: argparse.Namespace, ego: int, seed: int) -> dict[str, Any]:
    X, links, true = load_ego(args.data, ego)
    n, K = len(X), len(true)
    common = X[:, np.argsort(-X.var(axis=0), kind="stable")[:FEATURES]]
    rounds = 1 if args.quick else ROUNDS
    found = discovery.find_circles(
        common, links, K, n_triplets=TRIPLETS, tol=TOL, max_iter=rounds, random_state=seed
    )
    close = [
        pdist(common @ gram_factor(M), "sqeuclidean") <= found.threshold for M in found.metrics
    ]
    pairs = linked_pairs(links, n)
    spectral = SpectralClustering(K, gamma=1 / (2 * X.var(axis=0).sum()), random_state=seed)
    members = {
        "everyone": np.ones((K, n)),
        "k-means": one_hot(KMeans(K, n_init=10, random_state=seed).fit_predict(X)),
        "spectral": one_hot(spectral.fit_predict(X)),
        "MAC": fit_mac(X, K, seed),
        "SCA": sca_circles(common, links, K, seed),
        "EGO": fit_ego(X, links, K, seed).members,
        "threshold only": [squareform(each).any(axis=0) for each in close],
        "links only": grow_circles(pairs, np.ones((K, len(pairs)), dtype=bool), n),
        "find_circles": found.members,
    }
    scores = {
        f"{form} {method}": discovery.balanced_error_rate(true, groups, form=form)
        for method, groups in members.items()
        for form in ("usual", "paper")
    }
    return scores | {"K": K, "members": found.members, "status": found.solution.status}


def main() -> None:
    args = parse(__doc__)
    egos, seeds = ([698, 3980], range(1)) if args.quick else (list(PAPER), range(3))
    results = run_jobs("table1", job, [(ego, seed) for ego in egos for seed in seeds], args)
    for form in ("usual", "paper"):
        rows = []
        for ego in [*egos, "mean"]:
            runs = [result for case, result in results.items() if ego in (case[0], "mean")]
            row = [ego, runs[0]["K"] if ego in PAPER else ""]
            row += [mean_of(runs, f"{form} {method}") for method in METHODS]
            printed = PAPER.get(ego) or np.mean([PAPER[each] for each in egos], axis=0)
            rows.append(row + [f"{value:.3f}" for value in printed if form == "paper"])
        theirs = [f"paper's {name}" for name in PRINTED if form == "paper"]
        print(f"\nBER, {form} form\n\n{markdown_table(['ego', 'K', *METHODS, *theirs], rows)}\n")
    same = [e for e in egos if round(results[e, 0]["paper everyone"], 3) == PAPER[e][-1]]
    print(
        f"The paper's UM²L equals 'everyone' to three digits on {len(same)} of {len(egos)}: {same}"
    )
    print(statuses(results.values()))
    shown = egos[1]
    links = load_ego(args.data, shown)[1]
    save(discovery.plot_circles(results[shown, 0]["members"], links), "circles", args)


if __name__ == "__main__":
    main()
