"""Pairs from labels, and awkward versions of a table."""

import numpy as np

AWKWARD = {
    "tiny": lambda X: 1e-4 * X,
    "huge": lambda X: 1e4 * X,
    "graded": lambda X: X * np.logspace(-3, 3, X.shape[1]),
    "constant and repeated": lambda X: np.c_[X, np.full(len(X), 0.1), X[:, 0]],
    "duplicate rows": lambda X: X[np.arange(len(X)) % (len(X) - 6)],
}


def all_pairs(y):
    """Every similar pair and every dissimilar one."""
    pairs = np.transpose(np.triu_indices(len(y), 1))
    same = y[pairs[:, 0]] == y[pairs[:, 1]]
    return pairs[same], pairs[~same]
