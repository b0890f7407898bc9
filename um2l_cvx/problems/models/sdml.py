"""SDML: a sparse metric near a prior, by an l1-penalised log determinant (Qi et al., 2009)."""

import math

import numpy as np

from um2l_cvx._base.checks import as_floats, as_number, as_pairs, as_points, shared
from um2l_cvx._base.errors import InputError, UnboundedError
from um2l_cvx._base.types import Array, ArrayLike
from um2l_cvx._numerics.linalg import symmetrize
from um2l_cvx._numerics.logdet import definite_point
from um2l_cvx.problems.composite import CompositeProblem, Terms
from um2l_cvx.problems.cone import DefiniteCone
from um2l_cvx.problems.fits import AbsoluteValues
from um2l_cvx.problems.measures import Entries
from um2l_cvx.problems.penalties.logdet import TiltedLogDet, as_prior
from um2l_cvx.problems.rounding import Ball

#: A condition number, after scaling the diagonal to 1, that is named as an obstacle.
_ILL_CONDITIONED = 1e6


class SDMLProblem(CompositeProblem):
    """Minimise tr(M P⁻¹) - log det(M P⁻¹) - d + eta (sum_S d_M - sum_D d_M) + lam sum |M_ij|,
    where the last sum is over the entries off the diagonal.

    The objective may be negative, and a singular M scores infinity. If eta is so large that the
    dissimilar pairs outweigh the prior, there is no optimum, and ``UnboundedError`` says so.

    Args:
        X: One point a row.
        similar: Pairs of row numbers. Either this list or the next may be empty.
        dissimilar: Pairs of row numbers.
        eta: The weight of each pair.
        lam: The price of an entry: one number >= 0, or a symmetric matrix of them.
        prior: The positive definite P; the identity by default.

    ``dual_bound`` takes ``{"U": U}``: symmetric, with a zero diagonal and |U_ij| <= lam. With
    S = P⁻¹ + eta (sum_S zz' - sum_D zz') over the pairs' differences z, the dual value is
    log det(S + U) + log det P.

    Solvers may use ``S`` and ``prices``, which is lam as a matrix with a zero diagonal.
    """

    def __init__(
        self,
        X: ArrayLike,
        similar: ArrayLike,
        dissimilar: ArrayLike,
        *,
        eta: float,
        lam: float | ArrayLike = 0.01,
        prior: ArrayLike | None = None,
    ) -> None:
        self.X = as_points(X)
        n, d = self.X.shape
        self.similar = as_pairs(similar, "similar", size=n)
        self.dissimilar = as_pairs(dissimilar, "dissimilar", size=n)
        pairs = np.vstack([self.similar, self.dissimilar])
        if not len(pairs):
            raise InputError("There are no similar and no dissimilar pairs. SDML needs some.")
        self.eta, self.lam = as_number(eta, "eta", high=1e150), _as_prices(lam, d)
        self.prices = self.lam * (1 - np.eye(d))
        self.prior = as_prior(prior, d)
        weights = np.repeat([self.eta, -self.eta], [len(self.similar), len(self.dissimilar)])
        penalty = TiltedLogDet(self.prior, self.X, pairs, weights)
        self.S = symmetrize(penalty.tilt.mid)
        self._inside = self._find_inside(penalty)
        cone = DefiniteCone(self.X[np.bincount(pairs.ravel(), minlength=n) > 0], unit=1e-100)
        terms = Terms(
            Entries(), AbsoluteValues(self.prices, self._inside), penalty, cone, -math.inf
        )
        super().__init__(terms, np.diag(1 / self.S.diagonal()))  # the best diagonal matrix

    def _find_inside(self, penalty: TiltedLogDet) -> Array:
        """Multipliers with a finite bound. Without any, the objective has no floor."""
        if self.S.diagonal().min() > 0:
            root = np.sqrt(self.S.diagonal())
            units = np.outer(root, root)
            if (U := definite_point(self.S / units, self.prices / units)) is not None:
                U = symmetrize(np.clip(U * units, -self.prices, self.prices))
                if penalty.conjugate(Ball(-U)).cost < math.inf:
                    return U
        least = float(np.linalg.eigvalsh(penalty.factor.L.T @ self.S @ penalty.factor.L)[0])
        remedy = "Rescale the columns, or drop those that nearly repeat others."
        if least < 0.5:
            remedy = f"Any eta below {0.99 * self.eta / (1 - least):.3g} has an optimum."
        raise UnboundedError(
            f"SDML is unbounded with eta={self.eta:g}, or too nearly so to tell: along some "
            f"direction the dissimilar pairs gain more than the rest costs. {remedy}"
        )

    def obstacles(self) -> tuple[str, ...]:
        root = np.sqrt(self.S.diagonal())
        if np.linalg.cond((self.S + self._inside) / np.outer(root, root)) > _ILL_CONDITIONED:
            return (
                "The optimum is nearly singular, even with a unit diagonal. Look for columns that "
                "nearly repeat others, or for an eta that is near the largest with an optimum.",
            )
        if abs(self.value(self.start())) < 1 / _ILL_CONDITIONED**0.5:
            return (
                "The objective is near zero, where the rounding of its terms leaves no relative "
                "gap. If eta is tiny, the prior is as good as any answer.",
            )
        return ()


def _as_prices(lam: ArrayLike, d: int) -> float | Array:
    if np.asarray(lam).ndim == 0:
        return as_number(lam, "lam", closed=True, high=1e150)
    prices = as_floats(lam, "lam", ndim=2)
    if prices.shape != (d, d) or prices.min() < 0 or not np.array_equal(prices, prices.T):
        raise InputError(f"lam must be a number >= 0, or a symmetric {d} x {d} matrix of them.")
    return shared(lam, prices)
