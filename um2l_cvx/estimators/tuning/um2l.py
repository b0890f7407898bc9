"""UM²L with its options chosen on held-out data, and a classifier that pools the best fits."""

import math
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from um2l_cvx._base.checks import as_choice, as_count, as_flag, as_number
from um2l_cvx._base.errors import (
    ConvergenceWarning,
    DataWarning,
    InputError,
    TiedMetricsWarning,
    muted,
)
from um2l_cvx._base.solution import Solution
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx._solve import make_request, solve
from um2l_cvx.estimators._base import options
from um2l_cvx.estimators._comparisons import squared_distances
from um2l_cvx.estimators._limits import interrupted
from um2l_cvx.estimators.metric.supervision import Supervision
from um2l_cvx.estimators.metric.um2l import MultiMetricLearner, class_kappa
from um2l_cvx.estimators.metric.um2l_classifier import UM2LClassifier, target_count
from um2l_cvx.estimators.tuning.base import MetricFold, TunedMetric, votes_right
from um2l_cvx.estimators.tuning.folds import (
    ROTATABLE,
    SOFT_VOTE,
    TARGETS,
    Ruler,
    Span,
    Task,
    exams_of,
    never_zero,
)
from um2l_cvx.estimators.tuning.search import FOLD_TOL, Deadline, Search, Setting, Trial, as_grid
from um2l_cvx.problems.loss import Loss
from um2l_cvx.problems.margins.kappa import NAMED_KAPPAS, ClassKappa, Kappa
from um2l_cvx.problems.models.um2l import UM2LProblem
from um2l_cvx.problems.penalties import PenaltyChoice, penalty_terms
from um2l_cvx.solvers.outer.annealing import anneal
from um2l_cvx.solvers.presolve.reductions import WIDE

#: For one metric, where the mean squared Euclidean distance to an impostor is 2.
_LAMS = 3e-2, 3e-3, 3e-4, 3e-5
_VIEW_LAM = 1e-4
_MOST_METRICS = 12  # unless the caller lists more
#: Further metrics must raise the score by this much, and by this share of what all of them gain.
_WORTH, _WORTH_SHARE = 1e-3, 0.04
_SEVERAL_TOL, _ROUNDS = 5e-2, 1  # of a rough fit of several metrics
#: What a voter counts, as a share of the one before it. Of equals, the first wins.
_DECAYS = 0.8, 0.7, 0.9, 0.5, 0.99


@dataclass(frozen=True, eq=False)
class UM2LFits:
    kappa: str | Kappa | ClassKappa
    loss: str | Loss
    n_impostors: int
    seed: int

    @property
    def sides(self) -> Kappa:
        """How a pair's distances combine. A ruler leaves a class's pairs only their own metric."""
        if isinstance(self.kappa, ClassKappa):
            return NAMED_KAPPAS["ads"]
        return NAMED_KAPPAS[self.kappa] if isinstance(self.kappa, str) else self.kappa

    def pose(self, task: Task, setting: Setting, ruler: Ruler | str) -> UM2LProblem:
        listed = task.triplets(setting.get("n_neighbors", 0), self.n_impostors, ruler)
        one = isinstance(self.kappa, ClassKappa) and setting["n_metrics"] == 1
        return UM2LProblem(
            task.Z,
            listed.rows,
            weights=listed.weights,
            kappa="ads" if one else self.kappa,
            loss=self.loss,
            **{name: setting[name] for name in ("n_metrics", "penalty", "lam", "diagonal")},
        )

    def prepare(
        self, task: Task, setting: Setting, earlier: Sequence[Solution], deadline: Deadline
    ) -> tuple[UM2LProblem, Solution | Array | None]:
        """The setting's problem, and where its solve starts, given any ``earlier`` fits."""
        targets = setting.get("targets", "euclidean")
        problem = self.pose(task, setting, "euclidean" if targets == "learned" else targets)
        with muted(ConvergenceWarning, DataWarning):  # the solve that follows speaks for itself
            start = self._start(problem, task, earlier, deadline.share(0.4))
            if targets != "learned":
                return problem, start
            if problem.is_convex:
                start = self._roughly(problem, start, deadline.share(0.4))
        x = start.x if isinstance(start, Solution) else start
        assert x is not None
        return self.pose(task, setting, self.ruler(task, never_zero(x))), x

    def rough_fit(self, task: Task, setting: Setting, start: Any, deadline: Deadline) -> Solution:
        problem, init = self.prepare(task, setting, [start] if start else [], deadline)
        return self._roughly(problem, init, deadline)

    def ruler(self, task: Task, x: Array) -> Ruler:
        if isinstance(self.kappa, ClassKappa) and len(x) > 1:
            return Ruler.of(task.Z, x, self.kappa.weights.T > 0)
        return Ruler.of(task.Z, x)

    def _roughly(self, problem: UM2LProblem, init: Any, deadline: Deadline) -> Solution:
        return solve(
            problem,
            init=init,
            tol=FOLD_TOL if problem.n_metrics == 1 else _SEVERAL_TOL,
            max_iter=None if problem.is_convex else _ROUNDS,
            max_time=deadline.left,
            random_state=self.seed,
        )

    def _start(
        self, problem: UM2LProblem, task: Task, earlier: Sequence[Solution], deadline: Deadline
    ) -> Solution | Array | None:
        K = problem.n_metrics
        if fitting := [each for each in earlier if len(each.x) == K]:
            if len(fitting) == 1 and len(earlier) == 1:
                return fitting[0]
            return min((each.x for each in fitting), key=problem.objective)
        one = np.repeat(earlier[0].x, K, axis=0) if earlier and len(earlier[0].x) == 1 else None
        if problem.is_convex:
            return one
        anchors = task.codes[problem.triplets[:, 0]]
        by_class = task.has_classes and task.codes.max() + 1 == K and anchors.min() >= 0
        if by_class and self.sides == NAMED_KAPPAS["ads"]:
            return self._roughly(problem.fix(near=anchors), one, deadline).x
        request = make_request(problem, tol=_SEVERAL_TOL, max_time=deadline.left)
        return anneal(problem, np.random.default_rng(self.seed), request)


@options
class TunedUM2L(TunedMetric, MultiMetricLearner):
    """The search that ``UM2LCV`` and ``UM2LClassifierCV`` share."""

    n_metrics: int | Sequence[int] | None = None
    kappa: str | Kappa = "ads"
    loss: str | Loss = "smooth_hinge"
    penalty: PenaltyChoice | Sequence[PenaltyChoice] | None = None
    diagonal: bool | Sequence[bool] | None = None
    n_impostors: int = 10
    tol: float = 1e-4

    def _learner(self, task: Task) -> tuple[UM2LFits, Span]:
        """How every fit is made, and the task in the unit that the lams assume."""
        kappa: Any = self.kappa
        if not isinstance(kappa, Kappa):
            as_choice(kappa, "kappa", [*NAMED_KAPPAS, "class"], also="Kappa(near=..., far=...)")
        if kappa == "class":
            labels = task.data.labels if task.has_classes else None
            kappa = class_kappa(labels, task.listed.rows if task.listed else None, len(task.Z))
        impostors = as_count(self.n_impostors, "n_impostors")
        far = task.triplets(1, impostors).rows[:, [0, 2]]
        learner = UM2LFits(kappa, self.loss, impostors, task.seed)
        names = all(isinstance(p, str) and p in ROTATABLE for p in self._penalties(learner, task))
        task = self._rescaled(task, math.sqrt((squared_distances(task.Z, far).mean() or 1.0) / 2))
        return learner, Span.of(task, allowed=names and not any(self._shapes()))

    def _may_redraw_impostors(self) -> bool:
        return True

    def _shapes(self) -> list[bool]:
        default = [False, True] if self.n_features_in_ < WIDE else [False]
        return as_grid(self.diagonal, "diagonal", default, as_flag)

    def _explore(self, search: Search, learner: UM2LFits, task: Task) -> Trial:
        """Choose the other options with the fewest metrics, then K, and return the choice."""
        counts = self._metric_counts(learner, task)
        self._require_room(max(counts) if self.n_metrics is not None else 1, len(task.Z))
        penalties = self._penalties(learner, task)
        recipes = self._recipes(task)
        first = 1 if isinstance(learner.kappa, ClassKappa) else counts[0]
        base = {"n_metrics": first, "penalty": penalties[0]}
        for recipe in recipes:
            for diagonal in self._shapes():
                self._walk_lams(search, base | {"diagonal": diagonal} | recipe)
        for penalty in penalties[1:]:
            self._walk_lams(search, search.best().setting | {"penalty": penalty})
        best = search.best()
        if self.targets is None and task.mines and best.setting["targets"] == "euclidean":
            search.attempt(best.setting | {"targets": "learned"}, best)
        return self._choose_count(search, counts, task)

    def _walk_lams(self, search: Search, setting: Setting, start: Trial | None = None) -> None:
        default = [lam / setting["n_metrics"] for lam in _LAMS]
        lams = sorted(as_grid(self.lam, "lam", default, as_number), reverse=True)
        path = [setting | {"lam": lam} for lam in lams]
        search.walk(path, start, patience=1 if self.lam is None else math.inf)

    def _choose_count(self, search: Search, counts: list[int], task: Task) -> Trial:
        """Climb through the counts while they help. A metric for each class is always tried."""
        base = search.best()
        ladder = [base] if base.setting["n_metrics"] in counts else []
        by_class, idle = len(self.classes_) if task.has_classes and task.mines else 0, 0
        setting = base.setting if by_class else self._for_views(search)
        for K in counts[len(ladder) :]:
            if self.n_metrics is None and by_class != K and idle >= (1 if by_class else 2):
                continue
            share = setting["n_metrics"] / K if by_class and self.lam is None else 1
            step = setting | {"n_metrics": K, "lam": setting["lam"] * share}
            if trial := search.attempt(step, base, needed=not ladder):
                ladder.append(trial)
                idle = 0 if _fewest(search, ladder) is trial else idle + 1
        chosen = _fewest(search, ladder)
        if chosen is base or (by_class and base in ladder):
            return chosen
        self._walk_lams(search, chosen.setting, chosen)
        K = chosen.setting["n_metrics"]
        return search.best(trial for trial in search.trials if trial.setting["n_metrics"] == K)

    def _for_views(self, search: Search) -> Setting:
        """Where one metric cannot explain the links or triplets, its best options say little about
        those of several. Views are found by full metrics of low rank, from many random triplets."""
        setting = dict(search.best().setting)
        tried = {name: [each.setting[name] for each in search.trials] for name in setting}
        for name, wanted in ("diagonal", False), ("penalty", "trace"), ("targets", "random"):
            if wanted in tried.get(name, ()):
                setting[name] = wanted
        if "n_neighbors" in setting:
            setting["n_neighbors"] = max(tried["n_neighbors"])
        return setting | ({"lam": _VIEW_LAM} if self.lam is None else {})

    def _metric_counts(self, learner: UM2LFits, task: Task) -> list[int]:
        if isinstance(learner.kappa, ClassKappa):
            if self.n_metrics not in (None, len(self.classes_)):
                raise InputError("kappa='class' has a metric for each class. Leave n_metrics out.")
            return [len(self.classes_)]
        convex = learner.sides.near != "min" and learner.sides.far != "max"
        most = 1 if convex else _MOST_METRICS  # where K equal metrics are optimal
        return sorted(set(as_grid(self.n_metrics, "n_metrics", range(1, most + 1), as_count)))

    def _penalties(self, learner: UM2LFits, task: Task) -> list[PenaltyChoice]:
        def checked(choice: Any, name: str) -> Any:
            penalty_terms(choice, 1.0, task.Z.shape[1])
            return choice

        # Under OVS the others let a metric fall to zero, where it calls every pair similar.
        default = ["identity"] if learner.sides == NAMED_KAPPAS["ovs"] else ["frobenius", "trace"]
        return as_grid(self.penalty, "penalty", default, checked)

    def _recipes(self, task: Task) -> list[Setting]:
        """The ways to pick triplets that get a path of their own."""
        few = [3, target_count(len(task.rows))]
        counts = list(dict.fromkeys(as_grid(self.n_neighbors, "n_neighbors", few, as_count)))
        default = ["euclidean", "random"]
        kinds = as_grid(self.targets, "targets", default, partial(as_choice, allowed=TARGETS))
        if not task.mines:
            return [{}]
        return [
            {"n_neighbors": count, "targets": kind}
            for kind in kinds
            for count in (counts[:1] if kind == "random" and self.n_neighbors is None else counts)
        ]

    def _refit(
        self, learner: UM2LFits, span: Span, trial: Trial, deadline: Deadline
    ) -> tuple[UM2LProblem, Solution]:
        problem, init = learner.prepare(span.task, trial.setting, trial.fits, deadline)
        problem, init = span.widen(problem, init, self.tol, deadline)
        solution = self._solve(problem, init, max_time=deadline.left, random_state=learner.seed)
        return problem, solution


def _fewest(search: Search, ladder: list[Trial]) -> Trial:
    gain = search.mean(search.best(ladder)) - search.mean(ladder[0])
    return search.first_good(ladder, _WORTH + _WORTH_SHARE * gain)


class UM2LCV(TunedUM2L):
    """``UM2L`` that chooses its own options by cross-validation, and among them K, ``n_metrics_``.

    With one metric it walks lam down for each way to pick triplets, for full and for diagonal
    metrics, and for each penalty. Then it adds metrics while they help, and takes the smallest K
    that is about as good as the best. ``cv_results_`` has every setting tried, and ``best_params_``
    the one that was fitted again on all the data. Units are as in ``UM2L``.

    Args:
        n_metrics: A list to try, or one value. By default from 1 up, to at most 12.
        penalty: Likewise; by default ``"frobenius"`` and ``"trace"``, and ``"identity"`` under OVS.
        lam: Likewise, for the columns ``X / scale_``; by default a path.
        diagonal: Likewise; by default both, and from 1,000 columns only full metrics.
        n_neighbors: Likewise, the targets of each row; by default 3, and up to 10 on few rows.
        targets: Likewise, how targets and impostors are picked: by ``"euclidean"`` distance, by the
            ``"learned"`` distance of a first fit, or at ``"random"``. By default all three.
        kappa: A name or a ``Kappa``, as in ``UM2L``.
        loss, n_impostors, unlabeled, n_components: As in ``UM2L``.
        n_votes, standardize, cv, solver, tol, max_time, n_jobs, verbose: As in ``LMNNCV``.
        random_state: Seeds the folds, the random targets and the starts.
    """

    def _learn(self, data: Supervision, earlier: dict[str, Any]) -> None:
        deadline, rng = self._start()
        learner, span = self._learner(self._task(data, rng, both=False))
        voters = max(self._vote_counts())
        parts = exams_of(span.task, self.cv, rng, kappa=learner.sides, n_voters=voters)
        search = self._search([MetricFold(learner, *each) for each in parts], deadline)
        chosen = self._explore(search, learner, span.task)
        self._choose_votes(search, chosen)
        problem, solution = self._refit(learner, span, chosen, deadline)
        self._keep(data, problem, solution, *search.record(self, chosen))


@options
class UM2LClassifierCV(TunedUM2L):
    """A vote of nearest neighbours, under metrics whose options are chosen as in ``UM2LCV``.

    The best few settings are each fitted again on all rows, and their votes are pooled. Those fits
    are ``members_``: each is a ``UM2LClassifier`` with its own problem and evidence. The first is
    that of ``best_params_``, and ``problem_``, ``solution_``, ``transform`` and distances are its,
    and so are those of ``kneighbors``.

    Args:
        n_members: The most fits to pool. They differ in more than lam.
        n_votes: The number of rows that vote under each fit, or a list of numbers to try. By
            default fifteen vote, each counting a share of the one before, and that share is chosen.
            ``vote_weights_`` is the result.

    The other arguments are those of ``UM2LCV``.
    """

    saved_attributes = (*TunedUM2L.saved_attributes, "members_", "vote_weights_")
    _takes_label_sets = False

    n_members: int = 4
    tol: float = 1e-3

    def fit(  # type: ignore[override]
        self,
        X: ArrayLike,
        y: ArrayLike,
        *,
        triplets: ArrayLike | None = None,
        sample_weight: ArrayLike | None = None,
        groups: ArrayLike | None = None,
    ) -> Self:
        """Learn from the labels, or from ``triplets`` of row numbers, as ``UM2LClassifier.fit``.
        ``groups`` are as in ``LMNNCV.fit``."""
        return self._fit(X, y, triplets=triplets, sample_weight=sample_weight, groups=groups)

    def _learn(self, data: Supervision, earlier: dict[str, Any]) -> None:
        deadline, rng = self._start()
        self._require_target(data.labels)
        size = as_count(self.n_members, "n_members")
        decaying = [decay ** np.arange(len(SOFT_VOTE)) for decay in _DECAYS]
        ballots = as_grid(
            self.n_votes, "n_votes", decaying, lambda *given: np.ones(as_count(*given))
        )
        learner, span = self._learner(self._task(data, rng, both=False))
        parts = exams_of(span.task, self.cv, rng, n_voters=max(map(len, ballots)), by_row=True)
        search = self._search([MetricFold(learner, *each) for each in parts], deadline)
        chosen = self._explore(search, learner, span.task)
        trials, pool, members = self._pool(search, chosen)[:size], [], list[UM2LClassifier]()
        for place, trial in enumerate(trials):
            if members and (deadline.left == 0 or interrupted()):
                search.cut_short = True
                break
            share = deadline.share(max(1 / (len(trials) - place), 0.5))
            with muted(TiedMetricsWarning):  # a tie does no harm to the vote
                fit = self._refit(learner, span, trial, share)
            with suppress(InputError) if members else nullcontext():  # a metric of 0 has no vote
                members.append(self._member(data, trial, *fit))
                pool.append(trial)
        self.members_ = members
        self.vote_weights_ = max(
            ballots, key=lambda w: votes_right(search, pool, w) @ search.weights
        )
        self._keep(data, members[0].problem_, members[0].solution_, *search.record(self, chosen))

    @property
    def _ballot(self) -> Array:
        return vars(self).get("vote_weights_", SOFT_VOTE)

    def _voters(self, X: ArrayLike) -> list[IntArray]:
        points, count = self._points(X), len(self._ballot)
        found = [member.kneighbors(points, count)[1] for member in self.members_]
        return [self.train_classes_[self._training_numbers().searchsorted(rows)] for rows in found]

    def _pool(self, search: Search, chosen: Trial) -> list[Trial]:
        """The chosen trial, and then the best of each other path, in order of merit."""
        allowed = {chosen.setting["n_metrics"]} if self.kappa == "class" else None
        pool = [chosen]
        for trial in sorted(search.trials, key=lambda trial: -round(search.mean(trial), 9)):
            lam = {"lam": trial.setting["lam"]}
            new = all(trial.setting != each.setting | lam for each in pool)
            if new and (allowed is None or trial.setting["n_metrics"] in allowed):
                pool.append(trial)
        return pool

    def _member(
        self, data: Supervision, trial: Trial, problem: UM2LProblem, solution: Solution
    ) -> UM2LClassifier:
        """One fit as a classifier of its own, which takes plain arrays."""
        fitted = copy(self)
        fitted._keep(data, problem, solution)  # noqa: SLF001
        chosen = {name: value for name, value in trial.setting.items() if name != "targets"}
        shared = self._params("kappa", "loss", "n_impostors", "unlabeled", "n_components", "tol")
        member = UM2LClassifier(**chosen, **shared)
        names = (set(member.saved_attributes) & set(vars(fitted))) - {"feature_names_in_"}
        member.__dict__.update({name: vars(fitted)[name] for name in names})
        return member
