"""A kernel's principal components, in which any metric learner becomes its kernel form.

Learning M on these coordinates is learning it in the kernel's feature space, among the directions
that the landmarks span (Chatpatanasiri et al., 2010). Up to 200 rows, each is a landmark.
"""

import math
from collections.abc import Mapping
from typing import Any, TypeAlias

import numpy as np
from sklearn.kernel_approximation import Nystroem
from sklearn.metrics.pairwise import pairwise_kernels

from um2l_cvx._base.checks import as_choice, as_count, as_flag, as_generator, as_number
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, Seed
from um2l_cvx._numerics.linalg import blocks
from um2l_cvx.estimators._base import column_scales, require_room

#: A name, or a mapping such as ``{"kernel": "rbf", "sigma": 2, "n_landmarks": 500}``.
KernelChoice: TypeAlias = str | Mapping[str, Any] | None
#: Plain data, so that it can be saved. ``apply_map`` shows what each entry is for.
KernelMap: TypeAlias = dict[str, Any]
_PARAMETERS = {"linear": (), "polynomial": ("degree",), "rbf": ("sigma",)}
_LANDMARKS = 200
#: A curved kernel's component is dropped below this share of the first one's variance. Such
#: components come by the dozen, and slow the solvers. A linear kernel's may be a column of X.
_FAINTEST = 1e-7
#: Nystroem raises the kernel's eigenvalues to 1e-12, so a smaller variance is its own doing.
_NO_VARIANCE = 1e-12


def read_kernel(kernel: object, *further: str) -> tuple[str, dict[str, Any]]:
    """A kernel's name, and its options, among which may be these further ones."""
    given = dict(kernel) if isinstance(kernel, Mapping) else {"kernel": kernel}
    also = "a mapping such as {'kernel': 'rbf', 'sigma': 2}"
    kind = as_choice(given.get("kernel"), "kernel", _PARAMETERS, also=also)
    for key in given:
        as_choice(key, f"option of the {kind} kernel", ("kernel", *further, *_PARAMETERS[kind]))
    return kind, given


def fit_map(kernel: KernelChoice, X: Array, *, standardize: bool, seed: Seed) -> KernelMap:
    """The map for the rows X. ``standardize`` applies unless the kernel's own options say."""
    kind, given = read_kernel(kernel, "n_landmarks", "standardize")
    count = min(as_count(given.get("n_landmarks", _LANDMARKS), "n_landmarks"), len(X))
    require_room(len(X) * count, f"{count:,} landmarks for {len(X):,} rows", "Lower n_landmarks.")
    scaled = as_flag(given.get("standardize", standardize), "standardize")
    mean, scale = X.mean(axis=0), column_scales(X) if scaled else np.ones(X.shape[1])
    radius = math.sqrt((X / scale).var(axis=0).sum()) or 1.0
    options: dict[str, Any] = {}
    if kind == "rbf":
        ratio = radius / as_number(given.get("sigma", radius), "sigma")
        options = {"gamma": as_number(ratio * ratio / 2, "(the rows' radius / sigma)² / 2")}
    if kind == "polynomial":
        options = {"gamma": 1.0, "coef0": 1.0, "degree": as_count(given.get("degree", 2), "degree")}
    state = int(as_generator(seed).integers(2**31))
    sampler = Nystroem(kind, kernel_params=options, n_components=count, random_state=state)
    try:
        with np.errstate(over="raise"):
            sampler.fit((X - mean) / (scale * radius))
    except FloatingPointError:
        raise InputError(f"The {kind} kernel overflows on these rows. Lower its degree.") from None
    found = {
        "kernel": kind,
        "options": options,
        "mean": mean,
        "scale": scale * radius,
        "landmarks": sampler.components_,
        "projection": sampler.normalization_.T,
        "centre": np.zeros(count),
    }
    features = apply_map(found, X)
    centre = features.mean(axis=0)
    unit, faintest = (radius, 0.0) if kind == "linear" else (1.0, _FAINTEST)
    axes = unit * _principal_axes(features - centre, faintest)
    return found | {"projection": found["projection"] @ axes, "centre": centre @ axes}


def _principal_axes(centred: Array, faintest: float) -> Array:
    _, singular, rows = np.linalg.svd(np.linalg.qr(centred, mode="r"), full_matrices=False)
    variances = singular**2 / len(centred)
    kept = variances > max(faintest * variances[0], _NO_VARIANCE)
    if not kept.any():
        raise InputError(
            f"The kernel tells none of the rows apart (n_samples = {len(centred)}). They are all "
            "equal, or sigma is far too large."
        )
    return rows[kept].T


def apply_map(found: KernelMap, X: Array) -> Array:
    """The coordinates of the points along the last axis of X."""
    rows = (X.reshape(-1, X.shape[-1]) - found["mean"]) / found["scale"]
    landmarks, projection = found["landmarks"], found["projection"]
    features = np.empty((len(rows), projection.shape[1]))
    with np.errstate(over="ignore", invalid="ignore"):
        for part in blocks(len(rows), len(landmarks), entries=2**21):
            K = pairwise_kernels(rows[part], landmarks, found["kernel"], **found["options"])
            features[part] = K @ projection - found["centre"]
    if not np.isfinite(features).all():
        raise InputError(f"The {found['kernel']} kernel overflows on these rows. Lower its degree.")
    return features.reshape(*X.shape[:-1], -1)
