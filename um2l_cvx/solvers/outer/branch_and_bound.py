"""Branch and bound over kappa's assignments, for tiny non-convex UM²L problems."""

import heapq
import itertools
import math
from dataclasses import dataclass, replace

import numpy as np

from um2l_cvx._base.solution import Certificate, Solution, Status, Step
from um2l_cvx._base.types import Array, IntArray, Multipliers
from um2l_cvx._run import InnerSolver, Ledger, Request
from um2l_cvx.problems.margins.comparisons import Listed, Side
from um2l_cvx.problems.margins.problem import MarginProblem
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.solvers.outer.starts import descend

_STARTS = 3
_ROUGH = 0.3  # the relative gap at which a node that cannot be closed is split
OPEN = -1


@dataclass(frozen=True, eq=False)
class _Node:
    choice: IntArray
    bound: float  # on every completion of the choice
    x: Array  # where its parent's relaxation was left
    multipliers: Multipliers | None = None


def branch_and_bound(problem: UM2LProblem, inner: InnerSolver, request: Request) -> Solution:
    """The best point found, with a certificate that is global however early the search stops."""
    return _Tree(problem, inner, request).search()


class _Tree(Ledger):
    """Always takes the node of least bound, so that the global bound rises as fast as it can."""

    def __init__(self, problem: UM2LProblem, inner: InnerSolver, request: Request) -> None:
        super().__init__(problem, request)
        self.inner = inner
        self.quiet = replace(request, max_iter=None, callback=None)
        self.relaxations = Relaxations(problem)
        self.x = problem.start() if request.init is None else request.init
        self.objective = problem.value(self.x)
        self.queue: list[tuple[float, int, _Node]] = []
        self.order = itertools.count()
        self.closed = math.inf  # the least bound of a node that has left the queue for good
        self.solver, self.n_nodes = "", 0

    @property
    def certificate(self) -> Certificate:
        waiting = self.queue[0][0] if self.queue else math.inf
        return self.problem.bracket(self.objective, min(self.closed, waiting), {}, self.x)

    @property
    def cutoff(self) -> float:
        """A node with this bound holds nothing worth finding."""
        return self.objective - 0.9 * self.request.tol * self.problem.gap_scale(self.objective)

    def search(self) -> Solution:
        rng = np.random.default_rng(self.request.seed)
        for start in range(_STARTS):
            if not self.request.expired():
                self._descend(None if start else self.request.init, int(rng.integers(2**63)))
        self._branch(_Node(np.full(self.relaxations.size, OPEN), 0.0, self.x))
        self.record(self.n_nodes, self.objective, self.certificate)
        while not self.certificate.within(self.request.tol) and self._stop() is None:
            self.n_nodes += 1
            self._visit(heapq.heappop(self.queue)[-1])
            self.record(self.n_nodes, self.objective, self.certificate)
        certificate = self.certificate
        status = Status.OPTIMAL if certificate.within(self.request.tol) else self._stop()
        self.notes.append(
            f"Visited {self.n_nodes} nodes over {self.relaxations.size} pairs to assign."
        )
        return self.close(
            self.x,
            self.objective,
            status or Status.INACCURATE,
            certificate,
            solver=self.solver,
            n_iter=self.n_nodes,
        )

    def _stop(self) -> Status | None:
        return self.limit(self.n_nodes) or (None if self.queue else Status.INACCURATE)

    def _offer(self, x: Array) -> None:
        if (objective := self.problem.value(x)) < self.objective:
            self.x, self.objective = x, objective

    def _descend(self, init: Array | None, seed: int) -> None:
        asked = replace(self.quiet, init=init, seed=seed, tol=self.request.tol / 2)
        found = descend(self.problem, self.inner, asked, "majorize")
        self.solver = found.solver
        self._offer(found.x)

    def _visit(self, node: _Node) -> None:
        if node.bound < self.cutoff:
            node = self._bounded(node)
        if node.bound < self.cutoff and (node.choice == OPEN).any():
            self._branch(node)
        else:
            self.closed = min(self.closed, node.bound)

    def _bounded(self, node: _Node) -> _Node:
        """The node after its relaxation is solved just far enough to close it or to split it."""
        leaf = (node.choice != OPEN).all()

        def settled(step: Step) -> bool:
            assert step.certificate is not None
            stays_open = not leaf and step.objective < self.cutoff
            rough = step.certificate.gap < _ROUGH * self.objective
            return bool(step.certificate.lower >= self.cutoff or (stays_open and rough))

        asked = replace(
            self.quiet,
            tol=self.request.tol / 4,
            init=node.x,
            multipliers=node.multipliers,
            callback=settled,
        )
        found = self.inner(self.relaxations.relaxed(node.choice), asked)
        assert found.certificate is not None
        cutoff = self.cutoff
        self._offer(found.x)
        if self.objective < cutoff:
            self._descend(self.x, self.request.seed)
        bound = max(node.bound, found.certificate.lower)
        return _Node(node.choice, bound, found.x, found.certificate.multipliers)

    def _branch(self, node: _Node) -> None:
        slot = self.relaxations.next_slot(node.choice, node.x)
        for k in self.relaxations.options(node.choice):
            choice = node.choice.copy()
            choice[slot] = k
            heapq.heappush(self.queue, (node.bound, next(self.order), replace(node, choice=choice)))


class Relaxations:
    """A *slot* is a distinct pair on a non-convex side, and a *choice* gives each slot a metric.

    The problem's optimum is the least of its subproblems' over all choices. A slot that is still
    ``OPEN`` counts 0 on the near side and the sum over the metrics on the far side, which is at
    least as favourable as any metric it may be given.
    """

    def __init__(self, problem: UM2LProblem) -> None:
        self.problem = problem
        self._slots: dict[str, IntArray] = {}  # each triplet's slot, by side
        self.size = 0
        for name in problem.non_convex_sides:
            pairs, position = np.unique(problem.sides[name].pair, return_inverse=True)
            self._slots[name] = self.size + position
            self.size += len(pairs)

    def relaxed(self, choice: IntArray) -> MarginProblem:
        problem, sides = self.problem, self.problem.sides
        K = problem.n_metrics
        for name, slots in self._slots.items():
            table = np.vstack([np.eye(K), np.full(K, float(name == "far"))])
            sides[name] = Side(sides[name].pair, weights=table[choice[slots]])
        listed = Listed(problem.listed.pairs, sides["near"], sides["far"], K)
        return MarginProblem(replace(problem.margins, comparisons=listed), problem.cone)

    def options(self, choice: IntArray) -> list[int]:
        """The metrics worth giving the next slot: unused ones with equal penalties are alike."""
        used, penalties = set(choice.tolist()), self.problem.penalty_choices
        unused = [k for k in range(len(penalties)) if k not in used]
        first = {penalties[k]: k for k in reversed(unused)}
        return sorted(used - {OPEN} | set(first.values()))

    def next_slot(self, choice: IntArray, x: Array) -> int:
        """The open slot whose triplets the relaxation flatters most at x."""
        problem = self.problem
        distances, fit = problem.pair_distances(x), problem.margins.fit
        true = {name: side.values(distances) for name, side in problem.sides.items()}
        eased = dict(true)
        for name, slots in self._slots.items():
            pairs = problem.sides[name].pair
            best = distances[:, pairs].sum(axis=0) if name == "far" else 0.0
            eased[name] = np.where(choice[slots] == OPEN, best, true[name])

        def losses(sides: dict[str, Array]) -> Array:
            return fit.weigh(fit.loss.value(fit.margin + sides["near"] - sides["far"]))

        hidden, counted = np.zeros(self.size), losses(eased)
        jointly = losses(true) - counted  # under OVS, one open side can hide the other's loss
        for name, slots in self._slots.items():
            alone = losses(eased | {name: true[name]}) - counted
            hidden += np.bincount(slots, alone + jointly / 2, self.size)
        if (choice == OPEN).all():  # solvers take their scale from the near pairs, so fix one first
            return int(hidden[: next(iter(self._slots.values())).max() + 1].argmax())
        return int(np.where(choice == OPEN, hidden, -np.inf).argmax())
