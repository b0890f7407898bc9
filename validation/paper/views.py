"""Section 4.4: separate the hidden views of colour and shape in objects_xo."""

import argparse
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform

import um2l_cvx as um
from um2l_cvx import discovery
from validation._common import markdown_table, read_rows, zscore
from validation.paper._shared import mean_of, parse, run_jobs, save, statuses

NEIGHBOURS, LAM = 10, 1e-3
SCORES = ("weight on colour", "colour R²", "shape accuracy")


def load(args: argparse.Namespace) -> tuple[Any, Any, Any, Any]:
    """The features, which of them describe colour, and the two targets."""
    header, cells = read_rows(args.data, "objects_xo")
    table, names = cells.astype(float), np.array(header)
    is_color, is_shape = (np.char.startswith(names, view) for view in ("color_", "shape_"))
    color, shape = (table[:, header.index(target)] for target in ("target_color", "label"))
    used = is_color | is_shape
    return zscore(table[:, used]), is_color[used], color, np.where(shape == 1, "cross", "circle")


def nearest(points: Any, count: int) -> Any:
    distances = squareform(pdist(points)) + np.diag(np.full(len(points), np.inf))
    return np.argsort(distances, axis=1, kind="stable")[:, :count]


def job(args: argparse.Namespace, kappa: str, seed: int) -> dict[str, Any]:
    X, is_color, color, shape = load(args)
    alike = np.hstack([nearest(X[:, view], NEIGHBOURS) for view in (is_color, ~is_color)])
    links = np.column_stack([np.arange(len(X)).repeat(alike.shape[1]), alike.ravel()])
    triplets = discovery.sample_triplets(X, links, random_state=seed)
    problem = um.UM2LProblem(X, triplets, n_metrics=2, kappa=kappa, penalty="trace", lam=LAM)
    found = um.solve(problem, tol=1e-3, random_state=seed)
    squares = discovery.feature_weights(found) ** 2
    on_color = squares[:, is_color].sum(axis=1) / squares.sum(axis=1)
    order, scores = np.argsort(-on_color), []
    for k in order:
        others = nearest(discovery.project_views(X, found)[k], 3)
        fit = 1 - np.mean((color[others].mean(axis=1) - color) ** 2) / color.var()
        right = np.mean((shape[others] == shape[:, None]).sum(axis=1) >= 2)
        scores.append(dict(zip(SCORES, (on_color[k], fit, right), strict=True)))
    return {"scores": scores, "metrics": found.x[order], "status": found.status}


def main() -> None:
    args = parse(__doc__)
    seeds = range(1 if args.quick else 10)
    results = run_jobs("views", job, [(k, seed) for k in ("ads", "rgs") for seed in seeds], args)
    rows = []
    for kappa in ("ads", "rgs"):
        for k in range(2):
            runs = [results[kappa, seed]["scores"][k] for seed in seeds]
            rows.append([kappa.upper(), k, *(mean_of(runs, score) for score in SCORES)])
    print(markdown_table(["kappa", "metric", *SCORES], rows))
    shares = [[each[SCORES[0]] for each in results["ads", seed]["scores"]] for seed in seeds]
    apart = sum(first > 0.95 and second < 0.05 for first, second in shares)
    print(f"\nADS put over 95% of each metric on its own view in {apart} of {len(seeds)} runs.")
    print(statuses(results.values()))
    X, _, color, shape = load(args)
    metrics = [*results["ads", 0]["metrics"], results["rgs", 0]["metrics"][0]]
    figure = discovery.plot_views(X, metrics, color=color, marker=shape)
    for ax, title in zip(figure.axes, ("ADS, metric 0", "ADS, metric 1", "RGS"), strict=False):
        ax.set_title(title)
    save(figure, "views", args)


if __name__ == "__main__":
    main()
