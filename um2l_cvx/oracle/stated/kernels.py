"""Models that learn a kernel matrix, and the SVM that most of them are built on."""

from dataclasses import dataclass

import cvxpy as cp
import numpy as np

from um2l_cvx._base.types import Array, IntArray
from um2l_cvx.oracle._program import Program
from um2l_cvx.oracle.stated import Loss, symmetric

REGULARIZERS = {"l1": cp.sum, "l2": cp.norm2, "squared_l2": lambda w: cp.sum_squares(w) / 2}


def gnmds(
    quadruplets: IntArray, n: int, *, lam: float, w: Array, margin: Array, loss: Loss
) -> Program:
    """GNMDS as an SDP in the Gram matrix G of n objects (Agarwal et al., 2007).

    A row (a, b, c, d) says that a and b are nearer than c and d. The multiplier of
    ``margin`` is w alpha.
    """
    G, xi = symmetric("G", n), cp.Variable(len(quadruplets), nonneg=loss.vanishes)

    def d_G(i: IntArray, j: IntArray) -> cp.Expression:
        return G[i, i] - 2 * G[i, j] + G[j, j]

    a, b, c, d = quadruplets.T
    lead = d_G(c, d) - d_G(a, b)
    cost = w @ loss(xi) + lam * cp.trace(G)
    constraints = {"margin": lead >= margin - xi, "centred": cp.sum(G) == 0, "psd": G >> 0}
    return Program(cp.Minimize(cost), {"G": G, "xi": xi}, constraints, slacks={"xi": margin - lead})


@dataclass(frozen=True, eq=False)
class Supervision:
    """What the predictions f must meet, and the price C of falling short."""

    y: Array
    task: str
    C: float
    epsilon: float = 0.0

    def margins(self, f: cp.Expression, xi: cp.Variable) -> dict[str, cp.Constraint]:
        if self.task == "classification":
            return {"margin": cp.multiply(self.y, f) >= 1 - xi}
        return {"below": self.y - f <= self.epsilon + xi, "above": f - self.y <= self.epsilon + xi}

    def shortfall(self, f: cp.Expression) -> cp.Expression:
        if self.task == "classification":
            return 1 - cp.multiply(self.y, f)
        return cp.abs(self.y - f) - self.epsilon


def svm(L: Array, labels: Supervision) -> Program:
    """The primal SVM for the kernel L L'. Its coefficients beta multiply the margins."""
    v, b, xi = cp.Variable(L.shape[1]), cp.Variable(), cp.Variable(len(L), nonneg=True)
    return Program(
        cp.Minimize(cp.sum_squares(v) / 2 + labels.C * cp.sum(xi)),
        {"v": v, "b": b, "xi": xi},
        labels.margins(L @ v + b, xi),
        slacks={"xi": labels.shortfall(L @ v + b)},
    )


def _weighted_svm(factors: list[Array], labels: Supervision) -> Program:
    """The SVM for the kernel sum_k w_k L_k L_k', which is jointly convex in it and in w >= 0."""
    w, b = cp.Variable(len(factors), nonneg=True), cp.Variable()
    xi, v = cp.Variable(len(labels.y), nonneg=True), [cp.Variable(L.shape[1]) for L in factors]
    norms = cp.sum([cp.quad_over_lin(v_k, w[k]) for k, v_k in enumerate(v)])
    return Program(
        cp.Minimize(norms / 2 + labels.C * cp.sum(xi)),
        {"w": w, "b": b, "xi": xi} | {f"v{k}": v_k for k, v_k in enumerate(v)},
        labels.margins(np.hstack(factors) @ cp.hstack(v) + b, xi),
    )


def gmkl(factors: list[Array], labels: Supervision, *, penalty: str, lam: float) -> Program:
    """GMKL (Varma and Babu, 2009), for a sum of the kernels L_k L_k'."""
    machine = _weighted_svm(factors, labels)
    cost = machine.objective.expr + lam * REGULARIZERS[penalty](machine.variables["w"])
    return Program(cp.Minimize(cost), machine.variables, machine.constraints)


def transductive_mkl(
    kernels: Array, known: IntArray, labels: Supervision, *, trace: float, ridge: float
) -> Program:
    """The SDP of Lanckriet et al. (2004), with weights of any sign and labels on the known rows.

    The SVM's predictions are f + b, and its squared norm is f' K⁻¹ f. By Schur's complement, one
    cone says both that t is at least that, and that K is PSD on all the rows.
    """
    m, n, _ = kernels.shape
    w, f, t, b = cp.Variable(m), cp.Variable((n, 1)), cp.Variable((1, 1)), cp.Variable()
    xi = cp.Variable(len(known), nonneg=True)
    K = cp.reshape(w @ kernels.reshape(m, -1), (n, n), order="C") + ridge * np.eye(n)
    constraints = {
        **labels.margins(f[known, 0] + b, xi),
        "psd": cp.bmat([[K, f], [f.T, t]]) >> 0,
        "trace": np.trace(kernels, 0, 1, 2) @ w == trace,
    }
    cost = t[0, 0] / 2 + labels.C * cp.sum(xi)
    return Program(cp.Minimize(cost), {"w": w, "f": f, "t": t, "b": b, "xi": xi}, constraints)


def nonnegative_mkl(
    factors: list[Array], traces: Array, labels: Supervision, *, trace: float
) -> Program:
    """The same for w >= 0, which needs no matrix cone. K_k is L_k L_k' on the labelled rows."""
    machine = _weighted_svm(factors, labels)
    constraints = {**machine.constraints, "trace": traces @ machine.variables["w"] == trace}
    return Program(machine.objective, machine.variables, constraints)


def easy_mkl(L: Array, y: Array, *, lam: float) -> Program:
    """EasyMKL (Aiolli and Donini, 2015), for kernels that sum to L L'."""
    gamma = cp.Variable(len(y))
    cost = (1 - lam) * cp.sum_squares(L.T * y @ gamma) + lam * cp.sum_squares(gamma)
    constraints = {
        "sign": gamma >= 0,
        "positive": cp.sum(gamma[y > 0]) == 1,
        "negative": cp.sum(gamma[y < 0]) == 1,
    }
    return Program(cp.Minimize(cost), {"gamma": gamma}, constraints)
