"""The LogDet divergence from a prior P, tr(M P⁻¹) - log det(M P⁻¹) - d, and its conjugate."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from um2l_cvx._base.checks import as_psd, frozen
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.memory import metric_footprint
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._numerics.linalg import EPS, blocks, is_psd
from um2l_cvx._numerics.logdet import inverse_factor
from um2l_cvx._numerics.pairs import pair_differences
from um2l_cvx.problems.composite import Conjugate, Regulariser
from um2l_cvx.problems.definite import Factor, definite_factor
from um2l_cvx.problems.fits import phi
from um2l_cvx.problems.measures import Scatter
from um2l_cvx.problems.rounding import Ball

#: A condition number, after scaling the diagonal to 1, that is named as an obstacle.
ILL_CONDITIONED = 1e10
_BLOCK = 1024  # pairs in one product, since its radius grows with their number


def as_prior(prior: ArrayLike | None, d: int) -> Array:
    metric_footprint(d).require()  # the prior alone takes a third of that
    return frozen(np.eye(d)) if prior is None else as_psd(prior, "prior", size=d)


@dataclass(frozen=True, eq=False)
class _FromPrior(Regulariser):
    prior: Array

    @cached_property
    def factor(self) -> Factor:
        prior = self.prior
        definite = prior.diagonal().min() > 0 and is_psd(prior, slack=-8 * len(prior) * EPS)
        if not definite or (factor := definite_factor(prior)) is None:
            raise InputError(
                "prior is singular, but it must be positive definite. Add a small multiple of "
                "the identity."
            )
        return factor


@dataclass(frozen=True, eq=False)
class LogDet(_FromPrior):
    """lam times the divergence."""

    lam: float = 1.0

    @property
    def root(self) -> Array:
        """A lower triangular V for which V'V is near P⁻¹. Raises if the prior is singular."""
        return self.factor.V

    def value(self, point: Factor) -> Ball:
        if np.array_equal(point.M, self.prior):
            return Ball(0.0)
        return self._divergence(Ball(self.root) @ point.L, point.spread) * self.lam

    def _divergence(self, T: Ball, spread: float) -> Ball:
        """For T = root L, of any M within ``spread`` of L L'.

        It is the sum of phi(s) = s - 1 - log s over the eigenvalues of M P⁻¹. For those of T T'
        that sum D is phi of each squared diagonal entry of T, plus the other squares. By
        Ostrowski's theorem the two sets differ by factors within k of 1, which moves each phi by at
        most k |s - 1| + k². And |s - 1| is at most 2 phi(s) + sqrt(2 phi(s)).
        """
        d, squares, spread = len(T.mid), T.square(), spread + self.factor.inverse_spread
        D = phi(squares.diagonal()).sum() + squares[np.tri(d, k=-1, dtype=bool)].sum()
        k, most = spread / (1 - spread), D.high
        if not (0 <= k <= 0.5 and most < math.inf):
            return D.widened(math.inf)
        return D.widened(k * (2 * most + math.sqrt(2 * d * most)) + d * k * k)

    def conjugate(self, S: Scatter) -> Conjugate:
        """It is -lam times the least that the divergence plus sum a z'Mz can be, for a = -S / lam.

        Take any L, and let L' (P⁻¹ + sum a zz') L = I + F. If F has norm at most 1/2,
        log det(I + F) is at least tr F - |F|², so that least is at least the value at L L', less
        |F|². This is tight if L L' is the minimiser. Being squared, F needs only a rough bound.
        """
        live = np.flatnonzero(S.weights)
        a, Z = (Ball(-S.weights[live]) / self.lam).low, S.differences[live]
        if not np.isfinite(a).all() or (L := inverse_factor(self.root, Z, a)) is None:
            return Conjugate(math.inf)
        L, spread = np.tril(L), self.factor.inverse_spread
        Y, T = Ball.rounded(Z) @ L, Ball(self.root) @ L
        F = T.gram(np.ones(len(L))) + Y.gram(a) - np.eye(len(L))
        misfit = F.square().sum().sqrt().widened(T.square().sum().high * spread / (1 - spread))
        if not misfit.high <= 0.5:
            return Conjugate(math.inf)
        least = self._divergence(T, 0.0) + (Y.squared_norms() * a).sum() - misfit.square()
        return Conjugate((-least * self.lam).high)

    def obstacles(self) -> list[str]:
        unit = np.linalg.norm(self.root, axis=0)
        if (condition := np.linalg.cond(self.root / unit) ** 2) <= ILL_CONDITIONED:
            return []
        return [
            f"The prior has condition number {condition:.0e} even with a unit diagonal, so a "
            "matrix of floats near it has few digits left. Add to its diagonal, or drop the "
            "nearly dependent columns that it came from."
        ]


@dataclass(frozen=True, eq=False)
class TiltedLogDet(_FromPrior):
    """The divergence plus sum weights d_M over some pairs, which is
    <tilt, M> - log det M + log det P - d for tilt = P⁻¹ + sum weights zz'."""

    X: Array
    pairs: IntArray
    weights: Array

    @cached_property
    def tilt(self) -> Ball:
        """If -k A <= B <= k A, then |B_ij| <= k sqrt(A_ii A_jj), which covers V'V against P⁻¹."""
        V, spread = self.factor.V, self.factor.inverse_spread
        roots = np.linalg.norm(V, axis=0)
        tilt = (Ball(V.T) @ V).widened(spread / (1 - spread) * np.outer(roots, roots))
        for part in blocks(len(self.pairs), 1, entries=_BLOCK):
            Z = pair_differences(self.X, self.pairs[part])
            tilt += Ball.rounded(Z).gram(self.weights[part])
        return tilt

    @cached_property
    def _log_det(self) -> Ball:
        return self.factor.log_det()

    def value(self, point: Factor) -> Ball:
        return (self.tilt * point.M).sum() - point.log_det() + self._log_det - float(len(point.M))

    def conjugate(self, S: Ball) -> Conjugate:
        """-log det(P (tilt - S)), which a lower matrix can only raise."""
        W = (self.tilt - S).below()
        factor = definite_factor(W) if W.diagonal().min() > 0 else None
        return Conjugate(math.inf if factor is None else (-factor.log_det() - self._log_det).high)
