"""Branch and bound: its reach, its agreement with enumeration, and how often solve needs none.

Run `python -m validation.global_search --data DIR`. It prints Markdown.
"""

import argparse
import itertools
import statistics
import warnings
from pathlib import Path
from time import process_time
from unittest.mock import patch

import numpy as np

import um2l_cvx as um
from um2l_cvx._solve import inner_solver, make_request
from um2l_cvx.solvers.outer.branch_and_bound import _group_bounds, _Tree
from um2l_cvx.solvers.outer.branch_and_bound_nodes import Newton, Relaxations, suits_newton
from validation._common import BUNDLED, load_table, markdown_table, zscore

TABLES = ("iris", "wine", "glass", "liver_disorders")
KINDS = ("two views", "no structure")
PENALTY = {"ads": "trace", "ovs": "identity"}
SAME = 1e-5  # objectives this close, relatively, count as the same optimum


def tiny_problem(kappa: str, kind: str, n_pairs: int, seed: int) -> um.UM2LProblem:
    """Disjoint similar pairs of Gaussian points in three dimensions, for two metrics.

    With two views, each pair is close in one of the first two columns. A pair has six impostors
    under ADS, and two under OVS, which must assign the far pairs as well.
    """
    rng = np.random.default_rng([seed, n_pairs])
    X, triplets = rng.normal(size=(2 * n_pairs, 3)), []
    for pair in range(n_pairs):
        i, j = 2 * pair, 2 * pair + 1
        if kind == "two views":
            X[j, pair % 2] = X[i, pair % 2] + 0.3 * rng.normal()
        others = np.setdiff1d(np.arange(len(X)), [i, j])
        impostors = rng.choice(others, 6 if kappa == "ads" else 2, replace=False)
        triplets += [(i, j, far) for far in impostors]
    return um.UM2LProblem(X, triplets, n_metrics=2, kappa=kappa, penalty=PENALTY[kappa], lam=0.01)


def real_problem(
    folder: Path | None, name: str, kappa: str, n_pairs: int, seed: int
) -> um.UM2LProblem:
    """Random rows on four standardised columns, as many as give at most so many near pairs. Each
    row has two neighbours and five impostors, and the problem's other options are the defaults."""
    X, y = load_table(folder, name)
    order = np.random.default_rng(seed).permutation(len(y))
    X, y = zscore(X[:, :4])[order], y[order]
    for rows in range(n_pairs + 10, 0, -1):
        triplets = um.make_triplets(X[:rows], y[:rows], n_neighbors=2, n_impostors=5)
        if len(np.unique(np.sort(triplets[:, :2]), axis=0)) <= n_pairs:
            break
    return um.UM2LProblem(X[:rows], triplets, n_metrics=2, kappa=kappa)


def reach(folder: Path | None, sizes: list[tuple[str, int, int]], seconds: float) -> str:
    rows, names = [], [name for name in TABLES if folder or name in BUNDLED]
    for (kappa, n_pairs, seeds), name in itertools.product(sizes, names):
        found, times = [], []
        for seed in range(seeds):
            problem, end = (
                real_problem(folder, name, kappa, n_pairs, seed),
                process_time() + seconds,
            )
            late = lambda step, end=end: process_time() > end  # noqa: E731
            found.append(um.solve_global(problem, tol=1e-3, max_time=None, callback=late))
            times.append(process_time() - end + seconds)
        rows.append(
            [
                kappa.upper(),
                name,
                n_pairs,
                f"{sum(each.status == 'optimal' for each in found)} of {seeds}",
                statistics.median_low(each.n_iter for each in found),
                f"{statistics.median(times):.1f}",
                f"{max(times):.1f}",
                f"{1 - max(each.certificate.relative_gap for each in found):.3f}",
            ]
        )
    header = "kappa|Data|Near pairs|Certified|Median nodes|Median s|Most s|Least bound / best point"
    return markdown_table(header.split("|"), rows)


def random_problem(seed: int) -> um.UM2LProblem:
    """Five pairs to assign, under random options and in random units."""
    rng = np.random.default_rng(seed)
    kappa, d = ["ads", "ads", "ovs"][seed % 3], rng.integers(2, 4)
    if kappa == "ads":
        triplets = [(i, i + 1, far) for i in range(0, 10, 2) for far in range(10, 14)]
        penalties = [
            "l21",
            "trace",
            "frobenius",
            "identity",
            "unit_trace",
            {"l21": 1, "identity": 0.3},
        ]
    else:
        triplets = [(0, near, far) for near in (1, 2) for far in (3, 4, 5)]
        penalties = ["unit_trace", "identity", "frobenius"]
    return um.UM2LProblem(
        rng.normal(size=(14, d)) * 10 ** rng.uniform(-0.7, 0.7, d),
        triplets,
        n_metrics=2,
        kappa=kappa,
        loss=["smooth_hinge", "smooth_hinge", "squared_hinge", "hinge"][rng.integers(4)],
        penalty=penalties[rng.integers(len(penalties))],
        lam=10 ** rng.uniform(-3, -1),
        weights=rng.uniform(0.2, 2, len(triplets)) if rng.random() < 0.3 else None,
        margin=rng.uniform(0.5, 3, len(triplets)) if rng.random() < 0.3 else 1.0,
    )


def bounds_of_groups(problem: um.UM2LProblem, x: np.ndarray) -> list[float]:
    """As a large problem would get them, but from groups of two pairs."""
    tree = _Tree(problem, inner_solver("fast"), make_request(problem, tol=1e-6), x)
    with patch("um2l_cvx.solvers.outer.branch_and_bound._FIRST_GROUP", 2):
        return list(_group_bounds(tree, lambda group: group.advance(100)))


def faults_against_enumeration(problem: um.UM2LProblem) -> list[str]:
    """Every assignment is solved alone, and its point is scored in exact arithmetic. No bound, of
    the search, of a batch or of groups, may pass those scores."""
    nodes = Relaxations(problem)
    choices = np.array([(0, *rest) for rest in itertools.product((0, 1), repeat=nodes.size - 1)])
    fixed = (
        problem.fix(**{name: each[at] for name, at in nodes.slots.items()}) for each in choices
    )
    proofs = [um.prove(each, um.solve(each, tol=1e-7)) for each in fixed]
    values, least = np.array([each.upper for each in proofs]), min(each.lower for each in proofs)
    found, best = um.solve_global(problem), values.min()
    faults = {
        "not certified": found.status != "optimal",
        "bound too high": found.certificate.lower > best,
        "point too high": found.objective > least * (1 + 2e-6) and not found.certificate.zero,
        "point too low": found.objective < least,
        "groups too high": max(bounds_of_groups(problem, found.x)) > best,
    }
    if suits_newton(problem) and best > 0:
        starts = np.broadcast_to(found.x, (len(choices), *problem.shape))
        for cutoff in np.quantile(values, [0, 0.5, 1]) * 1.00001:
            lower = np.minimum(Newton(nodes).solve(choices, starts, cutoff)[0], cutoff)
            faults[f"batch too high at {cutoff:g}"] = bool((lower > values).any())
    return [name for name, is_found in faults.items() if is_found]


def hit_rates(sizes: dict[str, int], seeds: int, seconds: float) -> str:
    rows = []
    for kappa, kind in itertools.product(sizes, KINDS):
        excess = []
        for seed in range(seeds):
            problem = tiny_problem(kappa, kind, sizes[kappa], seed)
            best = um.solve_global(problem, max_time=seconds)
            if best.status == "optimal":
                local = [um.solve(problem, n_init=starts).objective for starts in (1, 5)]
                excess.append((np.array(local) - best.objective) / best.certificate.scale)
        one, five = np.reshape(excess, (-1, 2)).T
        rows.append(
            [
                kappa.upper(),
                kind,
                sizes[kappa],
                f"{len(one)} of {seeds}",
                (one <= SAME).sum(),
                (five <= SAME).sum(),
                f"{one.max(initial=0):.1%}",
                f"{five.max(initial=0):.1%}",
            ]
        )
    header = (
        "kappa|Data|Similar pairs|Optimum known|Found by 1 start|Found by 5 starts|"
        "Worst excess, 1 start|Worst excess, 5 starts"
    )
    return markdown_table(header.split("|"), rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a short run, to try the script")
    parser.add_argument("--data", type=Path, help="the folder of glass and liver_disorders")
    parser.add_argument("--only", choices=("reach", "bounds", "enumeration", "hits"))
    args = parser.parse_args()
    seconds = 3 if args.quick else 60
    warnings.simplefilter("ignore")  # the tables count the shortfalls
    for part, sizes in (
        ("reach", [("ads", 12, 1)] if args.quick else [("ads", 35, 10), ("ovs", 12, 10)]),
        ("bounds", [("ads", 30 if args.quick else 100, 1)]),
    ):
        if args.only in (None, part):
            print(f"## K = 2 and tol = 1e-3, for at most {seconds} s of CPU time\n")
            print(reach(args.data, sizes, seconds), end="\n\n", flush=True)
    if args.only in (None, "enumeration"):
        seeds = range(3 if args.quick else 100)
        faults = {
            seed: f for seed in seeds if (f := faults_against_enumeration(random_problem(seed)))
        }
        print(f"{len(seeds) - len(faults)} of {len(seeds)} agree with enumeration.", faults or "")
    if args.only in (None, "hits"):
        print(f"\n## The alternating loop against the global optimum, to within {SAME:g}\n")
        print(hit_rates({"ads": 8, "ovs": 5}, 2 if args.quick else 25, seconds))


if __name__ == "__main__":
    main()
