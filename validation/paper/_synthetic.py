"""Made-up data with known groups, on which the methods' settings were chosen."""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.distance import pdist, squareform

from validation._common import zscore

Table = NDArray[np.float64]
Flags = NDArray[np.bool_]


def made_up_ego(seed: int, n: int = 120, n_circles: int = 4) -> tuple[Table, Flags, Flags]:
    """Features, links and overlapping circles. Members tend to link, and to share four features."""
    rng = np.random.default_rng(seed)
    circles = rng.random((n_circles, n)) < rng.uniform(0.1, 0.3, size=(n_circles, 1))
    telling = np.repeat(np.where(circles, 0.8, 0.1), 4, axis=0).T
    X = rng.random((n, 4 * n_circles + 10)) < np.column_stack([telling, np.full((n, 10), 0.2)])
    links = np.triu(rng.random((n, n)) < np.where(circles.T @ circles, 0.4, 0.01), 1)
    return X.astype(float), links | links.T, circles


def mixed_views(rng: np.random.Generator, n: int, widths: list[int]) -> list[Table]:
    """Views whose columns are uniform, beta, binomial, gamma and normal in turn."""
    draws = [
        lambda a, b: rng.uniform(-a, b, n),
        lambda a, b: rng.beta(a, b, n),
        lambda a, b: rng.binomial(20, a / (a + b), n).astype(float),
        lambda a, b: rng.gamma(a, b, n),
        lambda a, b: rng.normal(a, b, n),
    ]
    columns = [draws[j % len(draws)](*rng.uniform(1, 5, 2)) for j in range(sum(widths))]
    return np.split(np.column_stack(columns), np.cumsum(widths)[:-1], axis=1)


def link_views(views: list[Table], rng: np.random.Generator) -> tuple[Table, Flags, Flags]:
    """The views side by side, the "or" of their links, and which columns each view holds.

    Each view links its closest pairs: a share of them drawn between 2% and 6%.
    """
    distances = [pdist(zscore(view)) for view in views]
    close = [each <= np.quantile(each, rng.uniform(0.02, 0.06)) for each in distances]
    owner = np.repeat(np.arange(len(views)), [view.shape[1] for view in views])
    return (
        np.hstack(views),
        squareform(np.any(close, axis=0)),
        np.eye(len(views), dtype=bool)[owner].T,
    )
