"""Learning the kernel matrix of labelled and unlabelled rows (Lanckriet et al., 2004)."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from um2l_cvx._base.checks import as_flag, as_floats, as_number, as_vector, frozen
from um2l_cvx._base.errors import InfeasibleError, InputError
from um2l_cvx._base.types import Array, ArrayLike, Multipliers
from um2l_cvx._numerics.linalg import is_psd
from um2l_cvx.problems.kernels import products
from um2l_cvx.problems.kernels.basis import Basis, basis_of, frobenius_norms
from um2l_cvx.problems.kernels.stack import StackProblem, as_kernels
from um2l_cvx.problems.kernels.svm_value import Machine, as_svm_loss, fit_svm
from um2l_cvx.problems.problem import FEASIBILITY_TOL, Score
from um2l_cvx.problems.rounding import Ball, gamma

# None of these can make a bound wrong for the problem with its ``ridge``.
#: The default ridge is this many times the rounding allowance of weights that cancel a little.
_RIDGE, _CANCELLATION = 8, 16
#: A repair finds the share of the start that it needs between 2**-60 and 1, in so many tests.
_HALVINGS = 12
#: Weights that cancel by this factor are named as an obstacle.
_CANCELLING = 1e4


class TransductiveMKLProblem(StackProblem):
    """Minimise the SVM's optimal value on the labelled rows over the kernels K = sum_k w_k K_k
    that are PSD on all rows and have tr K = ``trace``.

    Args:
        kernels: m PSD matrices on the n rows, labelled or not.
        y: +1 or -1 for a labelled row, and 0 for the others.
        C: The weight of the summed hinge loss, as in libsvm.
        trace: The trace of K; n by default.
        nonnegative: Require w >= 0. The unlabelled rows then matter only through the traces.
        ridge: With weights of any sign, K + ridge I takes the place of K in the SVM and in the
            cone. By default it is 0. But if all the kernels are singular in one direction, as with
            repeated rows, rounding alone decides whether K is PSD. It is then about
            1e-15 (n + 16 m) ``trace``, and the solution's notes say so.

    ``dual_bound`` takes ``{"beta": beta, "root": F}``: the SVM's signed coefficients on the
    labelled rows, and any n x r matrix, with F F' the multiplier of the cone. Let A be
    beta beta' / 2 + F F'. The dual value is y.beta - nu trace - ridge tr A, where tr(A K_k) equals
    nu tr K_k for each k. With ``nonnegative`` there is no F, and it may be less.

    Solvers may use ``labelled``, ``svm_loss``, ``traces``, ``basis``, ``margin`` and ``fit``.
    """

    def __init__(
        self,
        kernels: ArrayLike,
        y: ArrayLike,
        C: float = 1.0,
        trace: float | None = None,
        *,
        nonnegative: bool = False,
        ridge: float | None = None,
    ) -> None:
        self.stack = as_kernels(kernels)
        self.kernels = self.stack.matrices
        self._scratch = 5 * len(self.kernels) + 12
        self.y = _as_signs(y, self.kernels.shape[1])
        self.labelled = rows = np.flatnonzero(self.y)
        self.svm_loss = as_svm_loss(self.y[rows], len(rows), task="classification", C=C, epsilon=0)
        self.C, self.nonnegative = self.svm_loss.C, as_flag(nonnegative, "nonnegative")
        given = len(self.y) if trace is None else trace
        self.trace = as_number(given, "trace", low=1e-60, high=1e60)
        self.traces = np.array([math.fsum(np.diag(K).tolist()) for K in self.kernels])
        if not self.traces.any():
            raise InfeasibleError("Every kernel is zero, so no weights give a positive trace.")
        self._norms = frobenius_norms(self.kernels)
        known = self.kernels if self.y.all() else self.kernels[:, rows[:, None], rows].copy()
        self._known = products.Kernels.of(known, self.stack.ridge)
        self._given_ridge = None if ridge is None else as_number(ridge, "ridge", closed=True)
        self.ridge = self._choose_ridge()

    def _choose_ridge(self) -> float:
        given, start, (m, n, _) = self._given_ridge, self.start(), self.kernels.shape
        if self.nonnegative:
            if given:
                raise InputError("ridge is for weights of any sign. Add it to a kernel instead.")
            return 0.0
        ridge = _RIDGE * gamma(n + _CANCELLATION * m) * self.trace
        if given is None:
            if self._exceeds(start, 4 * ridge):
                return 0.0
            while not self._exceeds(start, -ridge / 2):
                ridge *= 2
            return ridge
        if not self._exceeds(start, self.margin(start, given) - given):
            raise InputError(
                f"With ridge={given:g} no combination of these kernels is definite beyond "
                "rounding. Leave ridge to its default, or pass nonnegative=True."
            )
        return given

    @property
    def feasible_set(self) -> str:  # type: ignore[override]
        kind = "that are not negative" if self.nonnegative else "whose kernel is semidefinite"
        return f"weights {kind}, and that give the trace {self.trace:g}"

    @cached_property
    def basis(self) -> Basis:
        return basis_of(self.kernels)

    def kernel(self, w: ArrayLike) -> Array:
        """The combined kernel of all the rows, without the ridge."""
        return np.tensordot(self._accepted(w), self.kernels, 1)

    def svm(self, w: ArrayLike) -> tuple[Array, float]:
        """The SVM at the weights w: a signed coefficient for each row, 0 if it has no label, and
        the intercept. ``problem.kernel(w) @ coefficients + intercept`` predicts."""
        machine, coefficients = self.fit(self._accepted(w), None), np.zeros(len(self.y))
        coefficients[self.labelled] = machine.beta
        return coefficients, machine.intercept

    # The feasible set

    def start(self) -> Array:
        """Each kernel has an equal share of the trace."""
        share = self.trace / np.count_nonzero(self.traces)
        return self._on_trace(share / np.where(self.traces > 0, self.traces, np.inf))

    def _trace_of(self, w: Array) -> tuple[float, float]:
        """tr K(w), and a bound on its error: each trace, product and sum is rounded once."""
        terms = w * self.traces
        return math.fsum(terms.tolist()), gamma(3) * float(np.abs(terms).sum())

    def _on_trace(self, w: Array) -> Array:
        found, doubt = self._trace_of(w)
        if not found * FEASIBILITY_TOL > 8 * doubt:  # it is negative, or lost in rounding
            return self.start()
        return w if abs(found - self.trace) <= 4 * doubt else w * (self.trace / found)

    def _stretch(self, w: Array) -> float:
        """Some multiple of w within this fraction of it has exactly the right trace."""
        found, doubt = self._trace_of(w)
        covered = max(self.stack.ridge, products.ridge(len(self.y)))
        miss = abs(found - self.trace) + doubt + covered * self.trace
        return 1.01 * miss / (self.trace - miss) if miss < self.trace else math.inf

    def margin(self, w: Array, ridge: float) -> float:
        """If Cholesky's method completes on K(w) + (ridge - margin) I, then K + ridge I is PSD for
        w and for that multiple. It covers the norm of the method's backward error, which is at
        most gamma(n + 2) times the trace, that of the sum, and the ridge's share of the stretch."""
        m, n, _ = self.kernels.shape
        summed = gamma(m + 4) * float(np.abs(w) @ self._norms)
        return gamma(n + 4) * (1.01 * self.trace + n * ridge) + summed + self._stretch(w) * ridge

    def _exceeds(self, w: Array, level: float) -> bool:
        """Whether Cholesky's method completes on K(w) - level I."""
        K = np.tensordot(w, self.kernels, 1)
        K.flat[:: len(K) + 1] -= level
        return bool(np.diag(K).min() > 0) and is_psd(K)

    def _towards_start(self, w: Array, side: float) -> tuple[float, Array]:
        """Nearly the least share of the start that makes a w of the right trace surely feasible
        (side = 1) or possibly so (-1), and that mixture."""

        def holds(point: Array) -> bool:
            return self._exceeds(point, side * self.margin(point, self.ridge) - self.ridge)

        if holds(w):
            return 0.0, w
        best = start = self.start()
        low, high = -60.0, 0.0
        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            if holds(mixed := self._on_trace(w + 2**middle * (start - w))):
                best, high = mixed, middle
            else:
                low = middle
        return 2**high, best

    def violation(self, x: Array) -> float:
        """The trace's relative error, or the share of the start that a repair needs."""
        miss = abs(self._trace_of(x)[0] / self.trace - 1)
        if self.nonnegative:
            sizes = np.where(self.traces > 0, self.traces / self.trace, 1.0)
            return max(miss, float(np.max(-x * sizes)))
        return max(miss, self._towards_start(self._on_trace(x), -1)[0])

    def make_feasible(self, x: Array) -> Array:
        if self.nonnegative:
            return self._on_trace(np.maximum(x, 0))
        return self._towards_start(self._on_trace(x), 1)[1]

    # The two bounds

    def score(self, x: Array, multipliers: Multipliers | None = None) -> Score:
        """The SVM's primal value. The error reaches down to its dual value."""
        machine = self.fit(x, multipliers["beta"] if multipliers else None)
        return Score.between(machine.lower, machine.upper)

    def fit(self, w: Array, start: Array | None) -> Machine:
        """The SVM of feasible weights, between bounds that also hold for their exact multiple."""
        K = np.tensordot(w, self._known.matrices, 1)
        ridged = K + self.ridge * np.eye(len(K)) if self.ridge else K
        multiple = Ball(1.0, self._stretch(w))

        def product(beta: Array, sharp: bool) -> Ball:
            return self._known.product(w, K, beta, sharp) * multiple + Ball(beta) * self.ridge

        return fit_svm(ridged, self.svm_loss, product, start)

    def bound(self, multipliers: Multipliers) -> tuple[float, Multipliers]:
        """The multipliers may also be scaled by any t <= 1, for t gain - t² cost."""
        repaired = {"beta": (beta := self.svm_loss.beta_of(multipliers))}
        if not self.nonnegative:
            repaired["root"] = frozen(self._root(multipliers))
        if (gain := float(self.svm_loss.gain(beta).low)) <= 0:
            return 0.0, repaired
        with np.errstate(over="ignore", invalid="ignore"):
            cost = self._most_on_simplex(beta) if self.nonnegative else self._most(**repaired)
        if not 0 <= cost < math.inf:
            return 0.0, repaired
        t = 1.0 if 2 * cost <= gain else gain / (2 * cost)
        return max(((gain - Ball(cost) * t) * t).low, 0.0), repaired

    def _root(self, multipliers: Multipliers) -> Array:
        n = len(self.y)
        root = as_floats(multipliers.get("root", np.zeros((n, 1))), "The multiplier 'root'", ndim=2)
        if len(root) != n:
            raise InputError(f"The multiplier 'root' needs {n} rows, but has shape {root.shape}.")
        return root

    def _most_on_simplex(self, beta: Array) -> float:
        """The most that beta' K beta / 2 can be: the whole trace goes to one kernel."""
        live = np.flatnonzero(self.traces)
        least, most = (q[live] for q in products.half_form(beta, self._known.quick(beta)))
        scale = self.trace / self.traces[live]
        doubtful = most * scale > (1 + products.NEGLIGIBLE) * np.max(least * scale)
        most[doubtful] = products.half_form(beta, self._known.sharp(beta, live[doubtful]))[1]
        return Ball.rounded(float(np.max(most * scale)), 3).high

    def _most(self, beta: Array, root: Array) -> float:
        """The most that tr(A (K + ridge I)) can be, where A = G G' and G holds both multipliers.

        For any nu, tr(A K) is nu trace + tr((A - nu I) K). The last term is at most the length of
        the vector tr((A - nu I) B_j), times ``reach`` and the norm of K. That norm is at most
        trace + 2 n ridge, since a PSD matrix's is at most its trace. An entry of the vector errs by
        that of G G', of a sum by rows and of B_j, each relative to tr A + |nu| sqrt(n).
        """
        basis, n = self.basis, len(root)
        G = np.column_stack([root, np.zeros(n)])
        G[self.labelled, -1] = beta * math.sqrt(0.5)
        A, traces = G @ G.T, np.trace(basis.matrices, axis1=1, axis2=2)
        size = float(np.trace(A)) * (1 + gamma(sum(G.shape) + 4))
        nu = float(np.tensordot(basis.matrices, A, 2) @ traces / (traces @ traces))
        A.flat[:: n + 1] -= nu
        miss = np.abs(np.einsum("kij,ij->ki", basis.matrices, A).sum(axis=1))
        slip = 1.01 * gamma(2 * n + G.shape[1] + 16) + basis.errors
        miss += slip * (size + abs(nu) * math.sqrt(n))
        rest = float(np.linalg.norm(miss)) * basis.reach * (self.trace + 2 * n * self.ridge)
        terms = nu * self.trace, rest, self.ridge * size
        return math.fsum(terms) + gamma(len(miss) + 10) * sum(map(abs, terms))

    @property
    def caveats(self) -> tuple[str, ...]:
        notes = list(self.stack.caveats)
        if self.ridge and self._given_ridge is None:
            notes.append(
                "The kernels are singular together, up to rounding, so the bounds are for "
                f"K + {self.ridge:.1e} I in the place of K (problem.ridge)."
            )
        if not self.nonnegative and self.basis.left_out.size and self.basis.reach < math.inf:
            notes.append(
                f"Kernels {self.basis.left_out.tolist()} differ from combinations of the others by "
                "rounding noise at most, and the bound takes them to be those."
            )
        return tuple(notes)

    def obstacles(self) -> tuple[str, ...]:
        notes = list(self.svm_loss.obstacles(self.C * self.trace / len(self.y)))
        if self.nonnegative:
            return tuple(notes)
        if self.basis.reach == math.inf or self.basis.errors.max() > _CANCELLING * gamma(8):
            notes.append("Some kernel is nearly a combination of the others. Leave it out.")
        typical = self.trace / len(self.y)
        if not self._exceeds(self.start(), FEASIBILITY_TOL * typical - self.ridge):
            notes.append(
                "Whether negative weights keep K semidefinite may depend on eigenvalues near "
                f"rounding error. Pass ridge={1e-4 * typical:.0e}, or nonnegative=True."
            )
        return tuple(notes)

    def arguments(self) -> dict[str, Any]:
        return super().arguments() | {"ridge": self._given_ridge}


def _as_signs(y: ArrayLike, n: int) -> Array:
    signs = as_vector(y, "y", n, "rows of the kernels, with 0 for a row without a label")
    values = np.unique(signs).tolist()
    if values not in ([-1, 1], [-1, 0, 1]):
        raise InputError(
            f"y must hold both +1 and -1, and 0 for a row without a label, but it holds "
            f"{values[:6]}."
        )
    return signs
