"""The fast solver against the oracle, on seeded random problems of every model.

Exits non-zero on crossed bounds, on a false ``optimal``, or if a solver certifies under 99%.
"""

import sys
import warnings
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from joblib import Parallel, delayed

import um2l_cvx as um
from validation._common import experiment_parser, markdown_table
from validation._seeds import EVERY, seeds_of
from validation.referee._cases import FURTHER, ROTA, Case, draw_case, family, model_of
from validation.referee._tables import KINDS, pick

TOL = 1e-6
ROUNDING = 1e-8  # how far bounds may cross, relative to the objective, before it is a fault
DATA = ("plain", "separable", "whole numbers", "repeated rows", "constant column", "wide")
DATA += ("dependent columns", "units", "scaled", "scaled", "scaled")


@dataclass(frozen=True)
class Outcome:
    seed: int
    model: str
    label: str
    refused: bool = False  # recognised as unbounded before solving
    fast_gap: float = 0.0
    oracle_gap: float = 0.0
    faults: tuple[str, ...] = ()


def _as_posed(case: Case, rng: np.random.Generator) -> um.Problem:
    """The referee's problem with no limit on the rank, or now and then a non-convex relative."""
    statement, given = case.statement, case.statement.arguments
    dropped = {"rank", *(("near", "far") if rng.random() < 0.25 else ())}
    kept = {name: value for name, value in given.items() if name not in dropped}
    if case.model == "gmkl" and rng.random() < 0.4:
        distances = um.feature_distances(statement.table.used[: len(kept.pop("kernels")[0])])
        return um.ProductGMKLProblem(distances, **kept)
    return type(statement)(statement.table, kept).problem


def check(seed: int) -> Outcome:
    rng, model = np.random.default_rng([seed, 1]), model_of(seed)
    kind = pick(rng, [name for name in DATA if family(model) in KINDS[name].models])
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", um.DataWarning)
        warnings.simplefilter("ignore", um.ConvergenceWarning)
        case = draw_case(seed, kind)
        label = " ".join([model, *case.variants, f"on {kind}"])
        try:
            problem = _as_posed(case, rng)
            report = um.crosscheck(problem, tol=TOL, max_iter=None if problem.is_convex else 3)
        except um.UnboundedError:
            return Outcome(seed, model, label, refused=True)
    faults, gaps = [], []
    for step in report.steps:
        both = step.fast.certificate, step.oracle.certificate
        lower, upper = max(c.lower for c in both), min(c.upper for c in both)
        scale = max(c.scale for c in both)
        if lower - upper > ROUNDING * scale:
            faults.append(f"crossed bounds, by {(lower - upper) / scale:.1e}")
        best = lower if problem.maximize else upper
        for solution in (step.fast, step.oracle):
            allowed = 1e-8 * problem.zero_scale if solution.certificate.zero else 1.01 * TOL * scale
            if solution.status == "optimal" and abs(solution.objective - best) > allowed:
                faults.append(f"false optimal from {solution.solver}")
        if all(c.within(TOL) for c in both):
            faults.extend(step.faults)
        gaps.append([abs(c.relative_gap) for c in both])
    fast_gap, oracle_gap = (max(column) for column in zip(*gaps, strict=True))
    return Outcome(seed, model, label, False, fast_gap, oracle_gap, tuple(faults))


def sweep(seeds: Iterable[int], n_jobs: int = 1) -> list[Outcome]:
    return Parallel(n_jobs=n_jobs)(delayed(check)(seed) for seed in seeds)


def tally(outcomes: list[Outcome]) -> tuple[int, int, int, int, int]:
    """Counts: solved, refused, certified by the fast solver, certified by the oracle, faulty."""
    solved = [each for each in outcomes if not each.refused]
    fast = sum(each.fast_gap <= TOL for each in solved)
    oracle = sum(each.oracle_gap <= TOL for each in solved)
    faulty = sum(bool(each.faults) for each in solved)
    return len(solved), len(outcomes) - len(solved), fast, oracle, faulty


def main() -> int:
    parser = experiment_parser(__doc__)
    parser.add_argument("--count", type=int, default=1200)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--model", choices=FURTHER, help="take only this further model's seeds")
    args = parser.parse_args()
    first, count = args.first, 40 if args.quick else args.count
    further = (seed for name in FURTHER for seed in seeds_of(name, first, count // EVERY))
    every = [*range(first, first + count), *further]
    outcomes = sweep(seeds_of(args.model, first, count) if args.model else every, args.jobs)
    names = [args.model] if args.model else dict.fromkeys([*ROTA, *FURTHER])
    rows = [[name, *tally([o for o in outcomes if o.model == name])] for name in names]
    header = ["Model", "Solved", "Unbounded", "Fast certified", "Oracle certified", "Faults"]
    print(markdown_table(header, [*rows, ["all", *tally(outcomes)]]), end="\n\n")
    rest = [
        [o.seed, o.label, f"{o.fast_gap:.0e}", f"{o.oracle_gap:.0e}", "; ".join(o.faults)]
        for o in outcomes
        if o.faults or max(o.fast_gap, o.oracle_gap) > TOL
    ]
    print(markdown_table(["Seed", "Problem", "Fast gap", "Oracle gap", "Fault"], rest))
    solved, _, fast, oracle, faulty = tally(outcomes)
    return int(faulty > 0 or min(fast, oracle) < 0.99 * solved)


if __name__ == "__main__":
    sys.exit(main())
