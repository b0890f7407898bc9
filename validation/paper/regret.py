"""Theorem 1: the stochastic method's regret against the oracle's optimum, on a convex problem."""

import argparse
from typing import Any

import matplotlib.pyplot as plt
import numpy as np

import um2l_cvx as um
from um2l_cvx import discovery
from um2l_cvx.solvers.first_order.stochastic import MetricStream
from validation._common import load_table, markdown_table, zscore
from validation.paper._shared import parse, run_jobs, save

LAM = 1e-3


def make_problem(X: Any, y: Any, triplets: Any) -> um.UM2LProblem:
    kappa = um.ClassKappa(y)
    return um.UM2LProblem(X, triplets, kappa=kappa, loss="hinge", penalty="trace", lam=LAM)


def wine() -> tuple[Any, Any, Any]:
    """Wine inside the unit ball, as the theorem assumes, with its triplets."""
    X, y = load_table(None, "wine")
    X = zscore(X) / np.linalg.norm(zscore(X), axis=1).max()
    return X, y, um.make_triplets(X, y)


def oracle(args: argparse.Namespace, solver: str) -> Any:
    best = um.solve(make_problem(*wine()), solver=solver)
    if best.status != "optimal":
        raise SystemExit(f"The oracle ended with status {best.status}.")
    return best.x


def job(args: argparse.Namespace, steps: int, seed: int) -> dict[str, Any]:
    (X, y, triplets), rng = wine(), np.random.default_rng(seed)
    best = np.array(run_jobs("regret", oracle, [("exact",)], args)["exact",])
    problem = make_problem(X, y, triplets)
    margins, drawn = problem.margins, rng.integers(len(triplets), size=steps)
    anchor, near, far = triplets[drawn].T
    lengths = [
        np.einsum("ti,tij,tj->t", X[anchor] - X[other], best[y[other]], X[anchor] - X[other])
        for other in (near, far)
    ]
    optimal = np.maximum(1 + lengths[0] - lengths[1], 0) + margins.penalty(best)
    stream, paid, distance = MetricStream.start(problem, rng), [], 0.0
    for t in drawn:
        distance = max(distance, np.linalg.norm(stream.metrics - best, axis=(1, 2)).max())
        rows = triplets[t]
        batch = um.UM2LProblem(
            X[rows],
            [[0, 1, 2]],
            kappa=um.LocalKappa(np.eye(len(best))[y[rows]]),
            loss="hinge",
            penalty="trace",
            lam=LAM,
        )
        paid.append(stream.update(batch))
    excess = problem.objective(stream.average) / problem.objective(best) - 1
    return {"regret": np.cumsum(paid - optimal), "D": distance, "excess": excess}


def main() -> None:
    args = parse(__doc__)
    steps, seeds = (1000, range(1)) if args.quick else (30_000, range(3))
    run_jobs("regret", oracle, [("exact",)], args)  # once, before the workers need it
    results = run_jobs("regret", job, [(steps, seed) for seed in seeds], args).values()
    regret = np.mean([result["regret"] for result in results], axis=0)
    S = np.arange(1, steps + 1)
    D = max(result["D"] for result in results)
    G = 4.0  # the paper's C for the hinge; the trace's gradient, sqrt(13), is smaller
    bound = 2 * G * D + (D**2 / 2 + 8 * G**2) * np.sqrt(S)
    rows = [
        [s, f"{regret[s - 1]:.1f}", f"{regret[s - 1] / np.sqrt(s):.2f}", f"{bound[s - 1]:.0f}"]
        for s in (100, 300, 1000, 3000, 10_000, 30_000)
        if s <= steps
    ]
    print(markdown_table(["steps S", "regret", "regret / √S", "Theorem 1's bound"], rows))
    late = np.geomspace(steps / 30, steps, 30).astype(int)
    slope = np.polyfit(np.log(late), np.log(regret[late - 1]), 1)[0]
    print(f"\nD = {D:.1f}. From step {late[0]} on, regret grows as S^{slope:.2f}.")
    print(f"The average ends {np.mean([r['excess'] for r in results]):.1%} above the optimum.")

    figure, ax = plt.subplots(figsize=(5, 3.4), layout="constrained")
    ax.loglog(S[9:], bound[9:], label="Theorem 1's bound")
    ax.loglog(S[9:], regret[9:], label="regret")
    ax.loglog(S[9:], regret[-1] * np.sqrt(S[9:] / steps), "k:", label="square-root growth")
    ax.set_xlabel("steps, of one triplet each")
    ax.legend()
    save(figure, "regret", args)
    fista = um.solve(make_problem(*wine()), solver="fista", tol=1e-2 if args.quick else 1e-6)
    save(discovery.plot_convergence(fista), "convergence", args)


if __name__ == "__main__":
    main()
