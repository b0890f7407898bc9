"""Branch and bound over kappa's assignments, for non-convex UM²L problems."""

import heapq
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from um2l_cvx._base.errors import DataWarning, muted
from um2l_cvx._base.solution import Solution, Status, Step
from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx._run import InnerSolver, Ledger, Request
from um2l_cvx.problems.models.um2l import UM2LProblem, select
from um2l_cvx.problems.rounding import Ball
from um2l_cvx.solvers.outer.branch_and_bound_nodes import OPEN, Newton, Relaxations, suits_newton
from um2l_cvx.solvers.outer.starts import descend

_ROUGH = 0.3  # the relative gap at which a node that cannot be closed is split
_BATCH = 2**17  # distances in one batch of nodes
_FIRST_GROUP, _GROWTH = 10, 1.5  # slots in the first groups, and how each round enlarges them
_GROUP_TOL = 0.05
_FAVOUR = 8  # the search with the higher bound gets this many times the nodes of the other


def branch_and_bound(
    problem: UM2LProblem, inner: InnerSolver, request: Request, start: Solution
) -> Solution:
    """The best point found, with a certificate that is global however early the search stops."""
    ledger, quiet = Ledger(problem, request), replace(request, max_iter=None, callback=None)
    tree = _Tree(problem, inner, quiet, start.x)
    by_groups, n_nodes, credit = 0.0, 0, 0.0

    def advance(searched: _Tree) -> None:
        nonlocal n_nodes, credit
        n_nodes += (visited := searched.advance((request.max_iter or math.inf) - n_nodes))
        share = _FAVOUR if by_groups > tree.lower else 1 / _FAVOUR
        credit += visited * (share if searched is tree else -1)

    groups = _group_bounds(tree, advance)
    while True:
        certificate = problem.bracket(tree.objective, max(tree.lower, by_groups), {}, tree.x)
        ledger.record(n_nodes, tree.objective, certificate)
        status = Status.OPTIMAL if certificate.within(request.tol) else ledger.limit(n_nodes)
        if status or not tree.queue:
            break
        if credit > 0 and (bound := next(groups, None)) is not None:
            by_groups = max(by_groups, bound)
        else:
            advance(tree)
    ledger.notes.append(f"Visited {n_nodes} nodes over {tree.nodes.size} pairs to assign.")
    status = status or Status.INACCURATE
    return ledger.close(
        tree.x, tree.objective, status, certificate, solver=start.solver, n_iter=n_nodes
    )


def _group_bounds(whole: "_Tree", advance: Callable[["_Tree"], object]) -> Iterator[float]:
    """A bound from groups of slots, after each time that one group's search is advanced.

    The objective is the weighted mean of those of any groups into which its triplets are parted. So
    the same mean of their own bounds is a bound. Once they are solved, larger ones are taken. The
    slots are dealt out by their metric and loss at the best point, so that each group is typical.
    """
    problem, (name, slots) = whole.problem, next(iter(whole.nodes.slots.items()))
    fit = problem.margins.fit
    weights, distances = fit.weigh(np.ones(len(slots))), problem.pair_distances(whole.x)
    near, far = (side.values(distances) for side in problem.sides.values())
    counted = np.flatnonzero(weights)
    _, first, slots = np.unique(slots[counted], return_index=True, return_inverse=True)
    losses = np.bincount(slots, (weights * fit.loss.value(fit.margin + near - far))[counted])
    metrics = np.asarray(select(problem.sides[name], distances))[counted][first]
    places = np.argsort(np.lexsort((-losses, metrics)))[slots]
    request = replace(whole.request, tol=_GROUP_TOL)
    count = min(whole.nodes.size // _FIRST_GROUP, len(first))
    while count > 1:
        group = places % count
        shares = Ball(weights[counted]).sum_by(group, count) / Ball(weights).sum()
        trees: dict[int, _Tree] = {}
        bounds, waiting = np.zeros(count), list(range(count))
        while waiting:
            for g in waiting:
                if g not in trees:
                    part = _restricted(problem, counted[group == g])
                    trees[g] = _Tree(part, whole.inner, request, whole.x)
                advance(trees[g])
                bounds[g] = trees[g].lower
                yield float((shares @ bounds).low)
            waiting = [g for g in waiting if trees[g].queue and bounds[g] < trees[g].cutoff]
        count = int(count / _GROWTH)


def _restricted(problem: UM2LProblem, rows: IntArray) -> UM2LProblem:
    each = {name: getattr(problem, name) for name in ("triplets", "weights", "margin")}
    with muted(DataWarning):
        return problem.replace(**{name: v[rows] for name, v in each.items() if np.ndim(v)})


class _Node(NamedTuple):
    bound: float  # on every completion of the choice
    number: int
    choice: IntArray
    x: Array  # where its parent's relaxation was left
    multipliers: Multipliers | None = None


class _Tree:
    """Always takes the nodes of least bound, so that the global bound rises as fast as it can."""

    def __init__(
        self, problem: UM2LProblem, inner: InnerSolver, request: Request, x: Array
    ) -> None:
        self.problem, self.inner, self.request = problem, inner, request
        self.x, self.objective = x, problem.value(x)
        self.nodes = Relaxations(problem)
        self.newton = Newton(self.nodes) if suits_newton(problem) else None
        self.batch = _BATCH // (problem.n_metrics**2 * problem.listed.count) if self.newton else 0
        self.queue: list[_Node] = []
        self.numbers, self.visited = itertools.count(), 0
        self.closed = math.inf  # the least bound of a node that has left the queue for good
        root = np.full((1, self.nodes.size), OPEN, dtype=np.min_scalar_type(-problem.n_metrics))
        self._branch(_Node(0.0, 0, root[0], x), self.nodes.overlooked(root, x[None])[1][0])

    @property
    def lower(self) -> float:
        return min(self.closed, self.queue[0].bound if self.queue else math.inf)

    @property
    def cutoff(self) -> float:
        """A node with this bound holds nothing worth finding."""
        return self.objective * (1 - 0.9 * self.request.tol)

    def advance(self, most: float) -> int:
        """Visit a batch of nodes, and say how many. Early ones are small, to find good points."""
        count = max(int(min(most, self.batch, 1 + self.visited)), 1)
        nodes = [heapq.heappop(self.queue) for _ in range(min(count, len(self.queue)))]
        self.visited += len(nodes)
        choices, x = np.array([each.choice for each in nodes]), np.array([each.x for each in nodes])
        lower, values, cutoff = np.zeros(len(nodes)), np.full(len(nodes), np.inf), self.cutoff
        if self.newton is not None:
            lower, x, values = self.newton.solve(choices, x, cutoff)
        hidden, slots = self.nodes.overlooked(choices, x)
        if (values + hidden).min() < cutoff:
            self._offer(x[(values + hidden).argmin()])
        for node, bound, point, value, slot in zip(nodes, lower, x, values, slots, strict=True):
            node = node._replace(bound=max(node.bound, min(float(bound), cutoff)), x=point)
            is_leaf = node.choice[slot] != OPEN
            if node.bound < self.cutoff <= value < cutoff:  # the better point may now close it
                heapq.heappush(self.queue, node)
                continue
            if node.bound < self.cutoff and (is_leaf or not value < self.cutoff):
                node = self._bounded(node, is_leaf)
                slot = self.nodes.overlooked(node.choice[None], node.x[None])[1][0]
            if node.bound < self.cutoff and not is_leaf:
                self._branch(node, slot)
            else:
                self.closed = min(self.closed, node.bound)
        return len(nodes)

    def _offer(self, x: Array) -> None:
        """A point that gains enough is also the start of a descent."""
        x = self.problem.make_feasible(x)
        if (objective := self.problem.value(x)) < self.cutoff and not self.request.expired():
            asked = replace(self.request, init=x, multipliers=None, tol=self.request.tol / 2)
            found = descend(self.problem, self.inner, asked, "majorize")
            if found.objective < objective:
                x, objective = found.x, found.objective
        if objective < self.objective:
            self.x, self.objective = x, objective

    def _bounded(self, node: _Node, is_leaf: bool) -> _Node:
        """The node after its relaxation is solved alone, far enough to close or to split it."""
        if self.request.expired():
            return node

        def settled(step: Step) -> bool:
            assert step.certificate is not None
            stays_open = not is_leaf and step.objective < self.cutoff
            rough = step.certificate.gap < _ROUGH * self.objective
            return bool(step.certificate.lower >= self.cutoff or (stays_open and rough))

        init, tol = self.problem.make_feasible(node.x), self.request.tol / 4
        asked = replace(
            self.request, tol=tol, init=init, multipliers=node.multipliers, callback=settled
        )
        found = self.inner(self.nodes.relaxed(node.choice), asked)
        assert found.certificate is not None
        self._offer(found.x)
        bound = max(node.bound, found.certificate.lower)
        return node._replace(bound=bound, x=found.x, multipliers=found.certificate.multipliers)

    def _branch(self, node: _Node, slot: int) -> None:
        for k in self.nodes.options(node.choice):
            choice = node.choice.copy()
            choice[slot] = k
            heapq.heappush(self.queue, node._replace(number=next(self.numbers), choice=choice))
