"""Section 4.3: train on one label an item, and rank the labels that were hidden."""

import argparse
from typing import Any

import numpy as np
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score

import um2l_cvx as um
from um2l_cvx import discovery
from validation._common import markdown_table, read_rows, zscore
from validation.paper._shared import mean_of, parse, run_jobs, statuses

METHODS = ("most frequent", "Euclidean", "Euclidean, components", "one metric", "OVS")
COMPONENTS, ROUNDS, LAM = 30, 10, 1e-2


def job(args: argparse.Namespace, name: str, seed: int) -> dict[str, Any]:
    header, cells = read_rows(args.data, name)
    is_label = np.char.startswith(header, "label_")
    X, labels = zscore(cells[:, ~is_label].astype(float)), cells[:, is_label].astype(float) > 0
    given = (np.random.default_rng(seed).random(labels.shape) * labels).argmax(axis=1)
    unknown = given[:, None] != np.arange(labels.shape[1])
    hidden = labels & unknown
    Z = PCA(COMPONENTS, svd_solver="full").fit_transform(X)
    Z /= np.sqrt(Z.var(axis=0).mean())  # one scale for all, which keeps the Euclidean ranking
    triplets = um.make_triplets(Z, given)

    def pose(K: int) -> um.UM2LProblem:
        return um.UM2LProblem(Z, triplets, n_metrics=K, kappa="ovs", penalty="identity", lam=LAM)

    def rank(points: Any, metrics: Any) -> Any:
        return discovery.complete_labels(points, given, metrics).distances

    K = labels.shape[1]
    ovs = um.solve(pose(K), tol=1e-3, max_iter=1 if args.quick else ROUNDS, random_state=seed)
    distances = {
        "most frequent": np.broadcast_to(-np.bincount(given), labels.shape),
        "Euclidean": rank(X, np.eye(X.shape[1])),
        "Euclidean, components": rank(Z, np.eye(COMPONENTS)),
        "one metric": rank(Z, um.solve(pose(1), tol=1e-3)),
        "OVS": rank(Z, ovs),
    }
    rows = np.flatnonzero(hidden.any(axis=1))
    result: dict[str, Any] = {"items": len(rows), "status": ovs.status}
    for side, chosen in zip(("near", "far"), pose(K).assign(ovs.x), strict=True):
        result[side] = np.bincount(chosen).max() / len(chosen)
    for method, table in distances.items():
        first = np.where(unknown, table, np.inf).argmin(axis=1)
        result[f"hit {method}"] = hidden[rows, first[rows]].mean()
        relative = table - table.mean(axis=1, keepdims=True)  # an outlier is far from every label
        areas = [
            roc_auc_score(truth[open_], -scores[open_])
            for truth, scores, open_ in zip(hidden.T, relative.T, unknown.T, strict=True)
            if truth.any()
        ]
        result[f"AUC {method}"] = np.mean(areas)
    return result


def main() -> None:
    args = parse(__doc__)
    names, seeds = (["emotions"], range(1)) if args.quick else (["emotions", "scene"], range(5))
    results = run_jobs("weak_labels", job, [(name, seed) for name in names for seed in seeds], args)
    rows = []
    for name in names:
        runs = [results[name, seed] for seed in seeds]
        for score in ("hit", "AUC"):
            cells = [mean_of(runs, f"{score} {method}") for method in METHODS]
            rows.append([name, runs[0]["items"], score, *cells])
    print(markdown_table(["set", "items with a hidden label", "score", *METHODS], rows))
    near, far = (mean_of(results.values(), side) for side in ("near", "far"))
    print(f"\nOVS's busiest metrics measure {near} of the near pairs and {far} of the far ones.")
    print(statuses(results.values()))


if __name__ == "__main__":
    main()
