"""GNMDS on real similarity judgements of music artists: the certified gap and held-out error."""

import warnings

import numpy as np

import um2l_cvx as um
from validation._common import experiment_parser, markdown_table, read_rows

DIMENSIONS = (2, 10, None)


def error_rate(embedding: np.ndarray, triplets: np.ndarray) -> float:
    """The share of triplets that the embedding reverses; a tie counts as half."""
    anchor, near, far = embedding[triplets.T]
    margin = ((anchor - far) ** 2).sum(axis=1) - ((anchor - near) ** 2).sum(axis=1)
    return float(np.mean((1 - np.sign(margin)) / 2))


def main() -> None:
    args = experiment_parser(__doc__).parse_args()
    warnings.simplefilter("ignore", um.DataWarning)  # 17 triplets repeat an artist; 12 are absent
    triplets = read_rows(args.data, "music_triplets")[1].astype(int)
    n, tol = int(triplets.max()) + 1, 1e-1 if args.quick else 1e-3
    whole = um.solve(um.GNMDSProblem(triplets), tol=tol)
    gap = whole.certificate.relative_gap
    print(f"All {len(triplets)} triplets: {whole.status}, {whole.objective:.2f}, gap {gap:.1e}\n")
    shuffled = np.random.default_rng(0).permutation(triplets)
    held_out, training = np.split(shuffled, [len(triplets) // 10])
    rows = []
    for lam in (1.0,) if args.quick else (0.3, 1.0, 3.0):
        problem = um.GNMDSProblem(training, n_objects=n, lam=lam)
        solution = um.solve(problem, tol=tol)
        errors = [error_rate(problem.embedding(solution.x, d), held_out) for d in DIMENSIONS]
        rows.append([lam, solution.status, *(f"{error:.3f}" for error in errors)])
    print(
        markdown_table(["lam", "Status", "2 dimensions", "10 dimensions", "All dimensions"], rows)
    )


if __name__ == "__main__":
    main()
