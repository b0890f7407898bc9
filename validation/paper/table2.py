"""Table 2's protocol: find the features behind each kind of link, on synthetic views and mfeat."""

import argparse
from typing import Any

import numpy as np
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.decomposition import PCA

from um2l_cvx import discovery
from validation._common import load_table, markdown_table, read_rows, zscore
from validation.paper._ego import fit_ego
from validation.paper._sca import fit_to_links
from validation.paper._shared import mean_of, one_hot, parse, run_jobs, save, statuses
from validation.paper._synthetic import link_views, mixed_views

WIDTHS = {"syn1": [4, 3, 5, 4], "syn2": [3, 4, 5, 6, 7, 8]}
METHODS = ("everything", "k-means", "spectral", "SCA", "EGO", "find_feature_patterns")
ROWS, COMPONENTS, ROUNDS = 300, 5, 10


def views_of(args: argparse.Namespace, name: str, rng: np.random.Generator) -> list[Any]:
    if name in WIDTHS:
        return mixed_views(rng, ROWS, WIDTHS[name])
    X = load_table(args.data, name)[0]
    owner = np.array([column[:3] for column in read_rows(args.data, name)[0] if column != "label"])
    X = zscore(X[rng.choice(len(X), ROWS, replace=False)])
    reduce = PCA(COMPONENTS, svd_solver="full").fit_transform
    return [reduce(X[:, owner == view]) for view in dict.fromkeys(owner)]


def job(args: argparse.Namespace, name: str, seed: int) -> dict[str, Any]:
    rng = np.random.default_rng(seed)
    X, links, true = link_views(views_of(args, name, rng), rng)
    K, columns = len(true), zscore(X).T
    rounds = 1 if args.quick else ROUNDS
    found = discovery.find_feature_patterns(X, links, K, max_iter=rounds, random_state=seed)
    spectral = SpectralClustering(K, affinity="precomputed", random_state=seed)
    sizes = np.abs(fit_ego(columns.T, links, K, seed).theta)
    F = fit_to_links(columns.T, links, K, seed).factors
    rows = np.linalg.norm(F @ F.swapaxes(1, 2), axis=2)
    groups = {
        "everything": np.ones_like(true),
        "k-means": one_hot(KMeans(K, n_init=10, random_state=seed).fit_predict(columns)),
        "spectral": one_hot(spectral.fit_predict(np.abs(np.corrcoef(columns)))),
        "SCA": rows > 0.1 * rows.max(axis=1, keepdims=True),
        "EGO": sizes > 0.1 * sizes.max(axis=1, keepdims=True),  # the rule for a metric's rows
        "find_feature_patterns": found.features,
    }
    scores = {
        f"{form} {method}": discovery.balanced_error_rate(true, features, form=form)
        for method, features in groups.items()
        for form in ("usual", "paper")
    }
    return scores | {"metrics": found.solution.x, "status": found.solution.status}


def main() -> None:
    args = parse(__doc__)
    names, seeds = (["syn1"], range(1)) if args.quick else ([*WIDTHS, "mfeat"], range(5))
    results = run_jobs("table2", job, [(name, seed) for name in names for seed in seeds], args)
    rows = []
    for name in names:
        runs = [results[name, seed] for seed in seeds]
        both = ([mean_of(runs, f"{form} {m}") for form in ("usual", "paper")] for m in METHODS)
        rows.append([name, *map(" / ".join, both)])
    print(f"BER, usual form / paper's form\n\n{markdown_table(['set', *METHODS], rows)}\n")
    print(statuses(results.values()))
    save(discovery.plot_metric(results[names[-1], 0]["metrics"]), "feature_patterns", args)


if __name__ == "__main__":
    main()
