"""Proximal maps of the penalties, cone included, for the paper's own solvers."""

from abc import ABC, abstractmethod

import numpy as np

from um2l_cvx._base.forms import Forms
from um2l_cvx._base.types import Array, Witness
from um2l_cvx._numerics.linalg import project_psd, project_rows, symmetrize
from um2l_cvx.problems.penalties.base import PenaltyTerm
from um2l_cvx.problems.penalties.constraints import UnitTrace
from um2l_cvx.problems.penalties.data_terms import WeightedTraceTerm
from um2l_cvx.problems.penalties.norms import L21, Frobenius, Trace

_REWEIGHTINGS = 10  # in one sweep; the paper reports 5 to 10


class Prox(ABC):
    """argmin ‖M - V‖²/2 + step g(M) over PSD M, for one metric's penalty g."""

    convexity = 0.0  # the modulus, if g is strongly convex

    def __init__(self, penalty: PenaltyTerm, d: int) -> None:
        self.witness: Witness = {}  # for the certificate, at the last result

    @abstractmethod
    def __call__(self, V: Array, step: float, *, accuracy: float, sweeps: int) -> Array:
        """A map without a closed form stops after ``sweeps``, or at that relative accuracy."""

    def forget(self) -> None:  # noqa: B027
        """Start the next call afresh: its first sweep is then the paper's update."""


#: (penalty, d) -> its proximal map.
prox_of: Forms[Prox] = Forms("proximal map")


@prox_of.register(Trace)
@prox_of.register(WeightedTraceTerm)
class _LinearProx(Prox):
    def __init__(self, penalty: PenaltyTerm, d: int) -> None:
        super().__init__(penalty, d)
        self._slope = penalty.gradient(np.zeros((d, d)))

    def __call__(self, V: Array, step: float, *, accuracy: float, sweeps: int) -> Array:
        return project_psd(V - step * self._slope) / (1 + step * self.convexity)


@prox_of.register(Frobenius)
class _FrobeniusProx(_LinearProx):
    def __init__(self, penalty: Frobenius, d: int) -> None:
        super().__init__(penalty, d)
        self.convexity = 2 * penalty.lam


@prox_of.register(UnitTrace)
class _UnitTraceProx(Prox):
    def __call__(self, V: Array, step: float, *, accuracy: float, sweeps: int) -> Array:
        """Project the eigenvalues on the simplex."""
        values, vectors = np.linalg.eigh(symmetrize(V))
        L = vectors * np.sqrt(project_rows(values[None]))
        return L @ L.T


def reweight(V: Array, t: float, norms: Array) -> tuple[Array, Array]:
    """One update of Lemma 1 towards argmin ‖M - V‖²/2 + t ‖M‖_{2,1} over symmetric M.

    With the last row norms n, M_ij = V_ij / (1 + t/2 (1/n_i + 1/n_j)). The lemma prints t/4 for
    t/2, and so solves the problem for half the weight. Also returns W = M_ij / n_i, for which
    V - M = t sym(W); at the fixed point its rows have norm at most 1.
    """
    half = t / 2 / norms
    M = V / (1 + np.add.outer(half, half))
    return M, M / norms[:, None]


@prox_of.register(L21)
class _L21Prox(Prox):
    """Lemma 1 followed by a projection is not the prox of the sum; Dykstra's method alternates the
    two until it is. Each call starts from the last one's row norms and multiplier, so that a few
    sweeps are enough inside a solver."""

    def __init__(self, penalty: L21, d: int) -> None:
        self.lam, self.witness = penalty.lam, {"U": np.zeros((d, d))}
        self._cone_multiplier = np.zeros((d, d))
        self._norms: Array | None = None

    def forget(self) -> None:
        self._norms, self._cone_multiplier = None, np.zeros_like(self._cone_multiplier)

    def __call__(self, V: Array, step: float, *, accuracy: float, sweeps: int) -> Array:
        t = step * self.lam
        floor = accuracy * t  # a norm of exactly zero could never grow again
        norms = np.linalg.norm(V, axis=1) if self._norms is None else self._norms
        Z = step * self._cone_multiplier
        for _ in range(sweeps):
            for _ in range(_REWEIGHTINGS):
                before = np.maximum(norms, floor)
                sparse, W = reweight(V + Z, t, before)
                norms = np.sqrt(np.einsum("ij,ij->i", sparse, sparse))
                settled = (np.abs(np.maximum(norms, floor) - before) <= accuracy * before).all()
                if settled:
                    break
            M = project_psd(sparse - Z)
            Z = Z + M - sparse
            if settled and np.linalg.norm(M - sparse) <= floor:
                break
        self._norms, self._cone_multiplier = norms, symmetrize(Z) / step
        self.witness = {"U": self.lam * W}
        kept = (norms > floor) | (np.diag(M) > floor)
        return M * np.outer(kept, kept)
