"""How far branch and bound gets, and how often the alternating loop finds the global optimum.

Run `python -m validation.global_search` on a quiet machine. It prints Markdown.
"""

import argparse
import itertools
import statistics
import warnings

import numpy as np

import um2l_cvx as um
from validation._common import markdown_table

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


def reach(sizes: dict[str, tuple[int, ...]], seeds: int, seconds: float) -> str:
    rows = []
    for kappa, kind in itertools.product(sizes, KINDS):
        for n_pairs in sizes[kappa]:
            problems = [tiny_problem(kappa, kind, n_pairs, seed) for seed in range(seeds)]
            found = [um.solve_global(problem, max_time=seconds) for problem in problems]
            times = [each.elapsed for each in found]
            rows.append(
                [
                    kappa.upper(),
                    kind,
                    n_pairs,
                    f"{sum(each.status == 'optimal' for each in found)} of {seeds}",
                    statistics.median_low(each.n_iter for each in found),
                    f"{statistics.median(times):.1f}",
                    f"{max(times):.1f}",
                    f"{max(each.certificate.relative_gap for each in found):.0e}",
                ]
            )
    header = "kappa|Data|Similar pairs|Certified|Median nodes|Median s|Most s|Widest gap"
    return markdown_table(header.split("|"), rows)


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
    parser.add_argument("--only", choices=("reach", "hits"), help="make one of the two tables")
    args = parser.parse_args()
    seconds = 5 if args.quick else 60
    warnings.simplefilter("ignore", um.ConvergenceWarning)  # the tables count the shortfalls
    if args.only != "hits":
        sizes = {"ads": (8,), "ovs": (4,)} if args.quick else {"ads": (16, 20), "ovs": (8,)}
        print(f"## Branch and bound with K = 2, for at most {seconds} s\n")
        print(reach(sizes, 1 if args.quick else 3, seconds), flush=True)
    if args.only != "reach":
        print(f"\n## The alternating loop against the global optimum, to within {SAME:g}\n")
        print(hit_rates({"ads": 8, "ovs": 5}, 2 if args.quick else 25, seconds))


if __name__ == "__main__":
    main()
