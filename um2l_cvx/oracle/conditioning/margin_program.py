"""The one program that is solved for every model that charges a loss on margins."""

import cvxpy as cp
import numpy as np
from scipy import sparse

from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx.oracle._program import Program, Term
from um2l_cvx.oracle.conditioning import selection
from um2l_cvx.oracle.conditioning.comparisons import Batch, Objective, WorkingSet
from um2l_cvx.oracle.terms.metric import kappa, shared_out, stacked


class MarginProgram:
    """For a ``batch`` that holds the members of the working set, in their order.

    Each pair's distance is written once, however many comparisons share it.
    """

    def __init__(self, objective: Objective, batch: Batch, working: WorkingSet) -> None:
        self.objective, self.batch, self.working = objective, batch, working
        self.measures = measures = objective.measures
        self.N, cones = zip(*(measure.variable() for measure in measures), strict=True)
        self.constraints = {f"cone_{k}": cone for k, cone in enumerate(cones)}
        self.penalties = [measure.penalty(N) for measure, N in zip(measures, self.N, strict=True)]
        self.sides: dict[str, Term] = {}  # kappa, if it takes an extreme
        self.w = objective.weight * np.bincount(working.row, batch.w)

    def program(self) -> Program:
        """It reads a stack of metrics, and an alpha for each member."""
        cost = sum(each.value for each in self.penalties)
        if len(self.batch):
            cost += self.w @ self._losses()
        variables = {f"N_{k}": N for k, N in enumerate(self.N)}
        parts = variables, self.constraints, self._read_x, self._read_multipliers
        terms = {f"_{k}": each for k, each in enumerate(self.penalties)} | self.sides
        return Program(cp.Minimize(cost), *parts).with_terms(terms)

    def _read_x(self) -> Array:
        return np.stack([each.metric(self.N[k].value) for k, each in enumerate(self.measures)])

    def _read_multipliers(self) -> Multipliers:
        alpha = np.zeros(0)
        if len(self.batch):
            alpha = (self.constraints["margin"].dual_value / self.w)[self.working.row]
        if self.sides:
            alpha = shared_out(alpha, *self.sides.values())
        return {"alpha": alpha, **stacked(self.penalties)}

    def _losses(self) -> cp.Expression:
        batch, working, loss = self.batch, self.working, self.objective.loss
        wanted = working.means(batch.margin + batch.offset, batch.w)
        leads = self._linear_leads() if batch.is_linear else self._extreme_leads()
        if self.objective.free_threshold:
            leads += working.means(batch.signs, batch.w) * cp.Variable()
        xi = cp.Variable(len(wanted), nonneg=loss.vanishes)
        xi, losses = loss.split(len(wanted)) if loss.split else (xi, loss(xi))
        self.constraints["margin"] = leads >= wanted - xi
        return losses

    def _mixed(self, k: int, mix: sparse.csr_array) -> cp.Expression:
        """mix @ (the pairs' distances under metric k)."""
        measure = self.measures[k]
        return measure.rows(mix, self.batch.distinct[0]) @ measure.entries(self.N[k])

    def _distances(self, k: int, needed: IntArray) -> cp.Expression:
        """Every pair's distance, with a variable for each that is needed, and zero for the rest."""
        pick = selection(needed, len(self.batch.distinct[0]))
        if len(needed) == 0:
            return cp.Constant(np.zeros(pick.shape[1]))
        distances = cp.Variable(len(needed))
        self.constraints[f"distance_{k}"] = distances == self._mixed(k, pick)
        return pick.T @ distances

    def _extreme_leads(self) -> cp.Expression:
        """far - near for each comparison, where either is an extreme over the metrics."""
        batch, (_, near, far) = self.batch, self.batch.distinct
        table = cp.vstack([self._distances(k, batch.measured(k)) for k in range(len(self.N))])
        self.sides["_near"] = kappa("near", batch.near_weights, table, near)
        self.sides["_far"] = kappa("far", batch.far_weights, table, far)
        return self.sides["_far"].value - self.sides["_near"].value

    def _linear_leads(self) -> cp.Expression:
        """far - near for each row: a comparison's own, or the mean of a pool's."""
        batch, row, singles = self.batch, self.working.row, len(self.working.singles)
        assert batch.near_weights is not None
        assert batch.far_weights is not None
        (pairs, near, far), count = batch.distinct, len(self.working.counts)
        mean = selection(row, count, batch.w / np.bincount(row, batch.w)[row]).T
        leads = cp.Constant(np.zeros(count))
        for k, measure in enumerate(self.measures):
            gained = selection(far, len(pairs), batch.far_weights[:, k])
            mix = (mean @ (gained - selection(near, len(pairs), batch.near_weights[:, k]))).tocsr()
            alone, touched = mix[:singles], np.flatnonzero(np.diff(mix.indptr))
            shared = np.unique(alone.indices)
            if measure.dense and len(shared) < np.sum(touched < singles):  # fewer dense rows so
                leads += sparse.eye_array(count, singles) @ alone @ self._distances(k, shared)
                touched = touched[touched >= singles]
            if len(touched):
                leads += selection(touched, count).T @ self._mixed(k, mix[touched])
        return leads
