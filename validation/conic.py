"""Certificates of CVXPY programs, against exact arithmetic, published optima and our own models.

Exits non-zero on a wrong bound or error, or if a program that should be certified is not. Times are
CPU times, so set RAYON_NUM_THREADS=1 to keep Clarabel's idle threads out of them.
"""

import math
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from time import process_time

import cvxpy as cp
import numpy as np
from joblib import Parallel, delayed

import um2l_cvx as um
from um2l_cvx._catalogue import models
from um2l_cvx.testing.batteries import battery
from validation._common import experiment_parser, load_table, markdown_table, read_rows, zscore
from validation._programs import KINDS, objectives, random_program, read_sdpa

#: Each optimum, half a unit of its last published digit, and whether the problem is well posed.
SDPLIB = {
    "control1": (17.78463, 5e-6, True),
    "theta1": (23.0, 5e-6, True),
    "truss1": (-8.999996, 5e-7, True),
    "qap5": (-436.0, 5e-2, True),
    "hinf1": (2.0326, 5e-5, False),
}
HEADERS = {
    "objectives": ["Objective", "Gap", "Time over Clarabel's", "By hand, and with a factor of two"],
    "sdplib": ["Problem", "Status", "Bounds"],
    "models": ["Model", "Cases", "Optimal", "Not optimal"],
    "random": ["Kind", "Optimal", "Raised", "Inaccurate"],
}
ERRORS = {"infeasible": um.InfeasibleError, "unbounded": um.UnboundedError}
ROUNDING = 1e-9  # by which CVXPY's compiler may move an optimum, as a share of it

Rows = Iterator[list[object]]  # the last cell of each names a fault, or is empty


def quietly(function: Callable[..., object], *arguments: object, **options: object) -> object:
    with warnings.catch_warnings(action="ignore"):
        return function(*arguments, **options)


def seconds(function: Callable[[cp.Problem], object], build: Callable[[], cp.Problem]) -> float:
    """The least of three times, each with its compilation."""
    times = []
    for program in build(), build(), build():
        started = process_time()
        quietly(function, program)
        times.append(process_time() - started)
    return min(times)


def twelve_objectives(folder: Path | None) -> Rows:
    def sample(name: str, count: int) -> tuple[np.ndarray, np.ndarray]:
        X, y = load_table(folder, name)
        rows = np.random.default_rng(0).permutation(len(X))[:count]
        return zscore(X[rows]), y[rows]

    judged = read_rows(folder, "zappos_triplets")[1].astype(int)
    judged, (X, y) = judged[(judged < 20).all(axis=1)][:800], sample("heart_statlog", 40)
    builders, by_hand = quietly(objectives, *sample("glass", 120), judged, X, 2.0 * y - 1)
    for name, build in builders.items():
        solution = quietly(um.solve, program := build())
        plain = seconds(lambda program: program.solve(solver="CLARABEL"), build)
        verdicts = [um.verify(program, by_hand[name](k)).status for k in (1, 2) if name in by_hand]
        is_right = solution.converged and verdicts in ([], ["optimal", "suboptimal"])
        gap, ratio = solution.certificate.relative_gap, seconds(um.solve, build) / plain
        yield [name, f"{gap:.0e}", f"{ratio:.1f}", ", ".join(verdicts), "" if is_right else "wrong"]


def sdplib(folder: Path) -> Rows:
    def program(name: str) -> cp.Problem:
        return read_sdpa(next(folder.rglob(f"{name}.dat-s")))

    for name, (optimum, digit, is_well_posed) in SDPLIB.items():
        solution = quietly(um.solve, program(name))
        lower, upper = solution.certificate.lower, solution.certificate.upper
        encloses = lower <= optimum + digit and upper >= optimum - digit
        is_right = encloses and (solution.converged or not is_well_posed)
        yield [name, solution.status, f"{lower:.9g} to {upper:.9g}", "" if is_right else "wrong"]
    for name, error in ("infp1", um.InfeasibleError), ("infd1", um.UnboundedError):
        try:
            yield [name, quietly(um.solve, program(name)).status, "", "no error"]
        except error:
            yield [name, error.__name__, "", ""]


def stated_program(problem: um.Problem) -> tuple[bool, bool]:
    """Whether the model's stated program is certified, and whether the two enclosures cross."""
    ours = quietly(um.solve, problem).certificate
    theirs = quietly(um.solve, quietly(um.formulate, problem).to_cvxpy(), max_time=30)
    other = theirs.certificate
    overlap = min(ours.upper, other.upper) - max(ours.lower, other.lower)
    return theirs.converged, overlap < -ROUNDING * ours.scale


def stated_programs(most: int | None) -> Rows:
    for row in (row for row in models() if row.battery):
        convex = [(name, p) for name, p in battery(row.problem, {}, 0).items() if p.is_convex]
        found = {name: stated_program(problem) for name, problem in convex[:most]}
        short = [name for name, (is_optimal, _) in found.items() if not is_optimal]
        faults = [f"{name} crosses" for name, (_, crosses) in found.items() if crosses]
        faults += ["none is certified"] * (0 < len(found) == len(short))
        yield [row.name, len(found), len(found) - len(short), ", ".join(short), ", ".join(faults)]


def check_random(seed: int) -> tuple[str, str, str]:
    """The kind of program, how its solve ended, and any fault."""
    kind, program = random_program(seed)
    problem = um.from_cvxpy(program)
    try:
        solution = quietly(um.solve, problem)
    except (um.InfeasibleError, um.UnboundedError) as error:
        return kind, "raised", "" if type(error) is ERRORS.get(kind) else f"a false {error!r}"
    ours, proof = solution.certificate, um.prove(problem, solution).check()
    faults = ["a false optimal"] * (kind in ERRORS and solution.converged)
    if not (ours.lower <= proof.lower and proof.upper <= ours.upper):
        faults.append(f"the checker shows only [{proof.lower!r}, {proof.upper!r}]")

    sign, rng = -1 if problem.maximize else 1, np.random.default_rng(seed)
    best = proof.lower if problem.maximize else proof.upper
    for noise in (1e-12, 1e-9, 1e-6, 1e-3, 1) if "y" in ours.multipliers else ():
        y = ours.multipliers["y"] * rng.normal(1, noise, len(ours.multipliers["y"]))
        if sign * problem.dual_bound({**ours.multipliers, "y": y}) > sign * best:
            faults.append(f"a false bound from multipliers that are off by {noise:g}")

    if math.isfinite(solution.objective):  # CVXPY's own evaluation referees the compilation
        for variable in program.variables():
            variable.project_and_assign(solution.x[variable.name()])
        excess = sign * (solution.objective - program.objective.value) / ours.scale
        if not -ROUNDING <= excess <= ours.relative_gap + ROUNDING:
            faults.append(f"CVXPY's objective at x differs by {excess:.1e}")
    return kind, str(solution.status), "; ".join(faults)


def random_programs(seeds: range, n_jobs: int = 1) -> Rows:
    found = Parallel(n_jobs=n_jobs)(map(delayed(check_random), seeds))
    counts = Counter((kind, ending) for kind, ending, _ in found)
    for kind in KINDS:
        faults = (
            f"{seed}: {o[2]}" for seed, o in zip(seeds, found, strict=True) if o[0] == kind and o[2]
        )
        endings = (counts[kind, ending] for ending in ("optimal", "raised", "inaccurate"))
        yield [kind, *endings, "; ".join(faults)]


def main() -> int:
    parser = experiment_parser(__doc__)
    parser.add_argument("--only", nargs="+", choices=HEADERS, default=list(HEADERS))
    parser.add_argument("--seeds", nargs=2, type=int, help="of random programs: from, and below")
    args = parser.parse_args()
    if args.data is None and {"objectives", "sdplib"} & set(args.only):
        parser.error("The objectives and sdplib need --data FOLDER (see validation/data.md).")
    tables = {
        "objectives": twelve_objectives(args.data),
        "sdplib": sdplib(args.data),
        "models": stated_programs(1 if args.quick else None),
        "random": random_programs(range(*args.seeds or [40 if args.quick else 2000]), args.jobs),
    }
    has_fault = False
    for part in args.only:
        listed = list(tables[part])
        print(markdown_table([*HEADERS[part], "Fault"], listed), end="\n\n", flush=True)
        has_fault |= any(row[-1] for row in listed)
    return int(has_fault)


if __name__ == "__main__":
    sys.exit(main())
