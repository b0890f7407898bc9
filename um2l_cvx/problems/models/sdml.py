"""SDML: a sparse metric near a prior, by an l1-penalised log determinant (Qi et al., 2009)."""

import math
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_floats, as_number, as_points, frozen, is_frozen
from um2l_cvx._base.errors import InputError, UnboundedError
from um2l_cvx._base.types import Array, ArrayLike, IntArray, Multipliers
from um2l_cvx._numerics.linalg import blocks, symmetrize
from um2l_cvx._numerics.logdet import definite_point
from um2l_cvx.problems.cone import MetricCone
from um2l_cvx.problems.definite import Factor, definite_factor, is_surely_singular
from um2l_cvx.problems.divergence import Divergence
from um2l_cvx.problems.dual_input import named_multiplier
from um2l_cvx.problems.links import as_pairs
from um2l_cvx.problems.problem import Problem, Score
from um2l_cvx.problems.rounding import gamma

# None of these can affect validity.
#: Multipliers that are not dual feasible are tried with these shares of some that are.
_SHARES = 0.0, 1e-6, 1e-2, 0.5, 1.0
#: Pairs are summed in blocks of this many, which keeps the allowance small.
_BLOCK = 512
#: A condition number, after scaling the diagonal to 1, that is named as an obstacle.
_ILL_CONDITIONED = 1e6


def _log_det(factor: Factor) -> tuple[float, float]:
    """The logarithm of a determinant, and its error: 4 units in the last place of each logarithm,
    and the factor's spread in each eigenvalue."""
    logs = 2 * np.log(np.abs(factor.L.diagonal()))
    spread = 1.01 * len(logs) * factor.spread / (1 - factor.spread)
    return math.fsum(logs.tolist()), gamma(10) * float(np.abs(logs).sum()) + spread


class SDMLProblem(Problem):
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
        self.prior = Divergence(prior, d).prior
        factor = definite_factor(self.prior)
        assert factor is not None
        self._prior_log_det = _log_det(factor)
        self.S, self._doubt = self._linear_part(pairs, factor)
        self._inside = self._find_inside(factor)
        self.cone = MetricCone(self.X[np.bincount(pairs.ravel(), minlength=n) > 0], unit=1e-100)

    def _linear_part(self, pairs: IntArray, prior: Factor) -> tuple[Array, Array]:
        """S, and an e for which entry (i, j) errs by at most e_i e_j.

        By Cauchy-Schwarz a sum of products errs relative to the roots of its two sums of squares.
        And if -k A <= B <= k A, then |B_ij| <= k sqrt(A_ii A_jj), which covers V'V against P⁻¹.
        """
        d, parts = self.X.shape[1], list(blocks(len(pairs), 1, entries=_BLOCK))
        signs = np.repeat([1.0, -1.0], [len(self.similar), len(self.dissimilar)])
        scatter, squares = np.zeros((d, d)), np.zeros(d)
        for part in parts:
            Z = self.X.take(pairs[part, 0], axis=0) - self.X.take(pairs[part, 1], axis=0)
            scatter += (Z.T * signs[part]) @ Z
            squares += np.einsum("ij,ij->j", Z, Z)
        inverse, spread = prior.V.T @ prior.V, prior.spread + 2 * prior.skew
        doubt = (spread / (1 - spread) + gamma(d + 4)) * inverse.diagonal()
        doubt += gamma(min(_BLOCK, len(pairs)) + len(parts) + 6) * self.eta * squares
        return symmetrize(inverse + self.eta * scatter), np.sqrt(1.01 * doubt)

    def _find_inside(self, prior: Factor) -> Array:
        """Multipliers with a finite bound. Without any, the objective has no floor."""
        if self.S.diagonal().min() > 0:
            root = np.sqrt(self.S.diagonal())
            units = np.outer(root, root)
            U = definite_point(self.S / units, self.prices / units)
            if U is not None and math.isfinite(self._dual_value(U := self._clipped(U * units))):
                return U
        least = float(np.linalg.eigvalsh(prior.L.T @ self.S @ prior.L)[0])
        remedy = "Rescale the columns, or drop those that nearly repeat others."
        if least < 0.5:
            remedy = f"Any eta below {0.99 * self.eta / (1 - least):.3g} has an optimum."
        raise UnboundedError(
            f"SDML is unbounded with eta={self.eta:g}, or too nearly so to tell: along some "
            f"direction the dissimilar pairs gain more than the rest costs. {remedy}"
        )

    @property
    def shape(self) -> tuple[int, ...]:
        return self.prior.shape

    def start(self) -> Array:
        """The best diagonal matrix."""
        return np.diag(1 / self.S.diagonal())

    def violation(self, x: Array) -> float:
        return self.cone.infeasibility(x)

    def make_feasible(self, x: Array) -> Array:
        return self.cone.repair(x)

    def score(self, x: Array, multipliers: Multipliers | None = None) -> Score:
        """Sums run along the rows first, so each has the error of 2 d terms."""
        x = symmetrize(x)
        factor = definite_factor(x)
        if factor is None:
            return Score(math.inf, 0.0 if is_surely_singular(x) else math.inf)
        d, sizes = len(x), np.abs(x)
        (own, own_error), (prior, prior_error) = _log_det(factor), self._prior_log_det
        linear = float((self.S * x + self.prices * sizes).sum(axis=1).sum())
        error = gamma(2 * d + 4) * float(np.vdot(np.abs(self.S) + self.prices, sizes))
        error += float(self._doubt @ sizes @ self._doubt) + own_error + prior_error
        value = math.fsum((linear, -own, prior, -d))
        error = 1.01 * error + gamma(3) * abs(value)
        return Score(value + error, 2.01 * error)

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        given = self._inside
        if multipliers:
            given = self._clipped(named_multiplier(multipliers, "U", self.shape))
        for share in _SHARES:
            U = self._clipped((1 - share) * given + share * self._inside)
            if math.isfinite(value := self._dual_value(U)):
                break
        return value, {"U": frozen(U)}

    def _clipped(self, U: Array) -> Array:
        return symmetrize(np.clip(U, -self.prices, self.prices))

    def _dual_value(self, U: Array) -> float:
        """A matrix whose entries are at most e_i e_j lies below d diag(e²). So once the diagonal
        is lowered by that, for the errors of S and of this sum, the determinant is no greater than
        the exact one."""
        W, d = self.S + U, len(U)
        W.flat[:: d + 1] -= d * (self._doubt**2 + gamma(3) * self.S.diagonal())
        factor = definite_factor(W) if W.diagonal().min() > 0 else None
        if factor is None:
            return -math.inf
        (own, own_error), (prior, prior_error) = _log_det(factor), self._prior_log_det
        return own + prior - 1.01 * (own_error + prior_error) - gamma(3) * abs(own + prior)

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

    def arguments(self) -> dict[str, Any]:
        names = "X", "similar", "dissimilar", "eta", "lam", "prior"
        return {name: getattr(self, name) for name in names}


def _as_prices(lam: ArrayLike, d: int) -> float | Array:
    if np.ndim(lam) == 0:
        return as_number(lam, "lam", closed=True, high=1e150)
    prices = as_floats(lam, "lam", ndim=2)
    if prices.shape != (d, d) or prices.min() < 0 or not np.array_equal(prices, prices.T):
        raise InputError(f"lam must be a number >= 0, or a symmetric {d} x {d} matrix of them.")
    return lam if is_frozen(lam) else prices
