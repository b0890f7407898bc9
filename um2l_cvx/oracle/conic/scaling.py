"""The units in which a solver should see a conic program: the one scaling of every model.

A solver scales rows and columns by their coefficients alone. It cannot know how large a variable
will be, and it cannot scale the parts of one cone apart.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import cg

from um2l_cvx._base.types import Array
from um2l_cvx.problems.conic.cones import Cones
from um2l_cvx.problems.conic.program import ConicProgram

_PASSES = 4  # of the least squares that finds units
_LAG = 3.0  # an entry whose logarithm lies this far below zero keeps half of its weight
_LARGEST_TURNED = 64  # side of a PSD cone; turning it makes its rows dense


def natural_units(program: ConicProgram, P: sparse.csr_array | None = None) -> Array:
    """A power of two near each variable's size, which follows the units of rows and columns.

    The logarithms of the scaled entries of [A b; c' 0] are brought near zero by least squares, as
    Curtis and Reid do. Entries that stay far below the others then lose their weight, and those far
    above gain some: a term can be negligible, but none can dwarf its row.
    For a quadratic cost v'P v / 2, the roots of P's diagonal are one more row.
    """
    costs = np.array([program.c, 0 * program.c if P is None else np.sqrt(P.diagonal())])
    entries = sparse.block_array([[program.A, program.b[:, None]], [costs, None]]).tocoo()
    entries.eliminate_zeros()
    (m, n), row, column, logs = entries.shape, entries.row, entries.col, np.log(abs(entries.data))
    (tails, cone), counts = program.cones.tails, np.ones(m)
    counts[tails] = np.bincount(cone)[cone]
    logs += np.log(counts[row]) / 2  # it is the norm of the rows w that p and q must match
    # A root's term is the geometric mean of a cost's and the constant's.
    squared = sparse.csr_array(([0.5, -1, 0.5], ([1, 1, 1], [0, 1, n + 1])), (n + 2, n + 2))
    ties = sparse.block_diag([_ties(program.cones), sparse.eye_array(n + 2) + squared], "csr")
    weights, scales = np.ones(len(logs)), np.zeros(m + n)  # of the rows, and then of the columns
    for _ in range(_PASSES):
        W = sparse.csr_array((weights, (row, m + column)), (m + n, m + n))
        totals = np.r_[np.bincount(row, weights, m), np.bincount(column, weights, n)] + 1e-9
        pulls = np.r_[np.bincount(row, weights * logs, m), -np.bincount(column, weights * logs, n)]
        normal = ties.T @ (sparse.diags_array(totals) - W - W.T) @ ties
        jacobi = sparse.diags_array(1 / np.maximum(normal.diagonal(), 1e-9))
        scales = cg(normal, ties.T @ pulls, scales, rtol=0, atol=0.01, maxiter=100, M=jacobi)[0]
        tied = ties @ scales
        lag = tied[row] - tied[m + column] - logs
        weights = (1 + (lag.clip(None, 0) / _LAG) ** 2) / (1 + (lag.clip(0) / _LAG) ** 4)
        if weights.clip(0, 1).mean() > 0.8 and lag.min() > -3 * _LAG:
            break
    return 2 ** np.rint(np.clip(scales[m:-1] - scales[-1], -100, 100) / np.log(2))


def _ties(cones: Cones) -> sparse.csr_array:
    """From any logarithms of the rows' sizes to ones by which the cones keep their shape."""
    (p, a), (tails, cone), u = cones.heads, cones.tails, cones.starts["exp"]
    m = len(cones.owners)
    first, second, share = np.arange(m), np.arange(m), np.full(m, 0.5)
    first[tails], second[tails], share[tails] = p[cone], p[cone] + 1, a[cone]
    first[u] = second[u] = first[u + 2] = second[u + 2] = u + 1
    for rows in cones.matrices():
        first[rows], second[rows] = rows.diagonal()[:, None], rows.diagonal()
    places = np.tile(np.arange(m), 2), np.r_[first, second]
    return sparse.csr_array((np.r_[share, 1 - share], places), (m, m))


def row_sizes(program: ConicProgram, units: Array) -> Array:
    """The mean size of each row's terms, as nearly as powers of two and the cones allow."""
    sizes = program.term_sizes(units) / (np.diff(program.A.indptr) + (program.b != 0)).clip(1)
    logs, w = np.rint(np.log2(np.where(sizes > 0, sizes, 1.0))), program.cones.starts["exp"] + 2
    tied = _ties(program.cones) @ logs
    tied[w] = logs[w]  # which a shear of the cone allows
    return np.exp2(tied)


def eigenbases(cones: Cones, s: Array) -> sparse.csr_array:
    """The map that turns each PSD cone to the eigenvectors of its part of s.

    Near the optimum, Clarabel's Hessian of such a cone has a condition of 1e16 or more. Cholesky's
    method survives that only if the matrix is nearly diagonal, so unturned it stalls near 1e-6.
    """
    blocks, at = [], 0
    for rows in (rows for rows in cones.matrices() if len(rows) <= _LARGEST_TURNED):
        V, (i, j) = np.linalg.eigh(s[rows])[1].T, np.tril_indices(len(rows))
        turn = (V[i][:, i] * V[j][:, j] + V[i][:, j] * V[j][:, i]) / (1 + (i == j))
        blocks += [sparse.eye_array(rows[0, 0] - at), turn]
        at = rows[-1, -1] + 1
    return sparse.block_diag([*blocks, sparse.eye_array(len(s) - at)], format="csr")
