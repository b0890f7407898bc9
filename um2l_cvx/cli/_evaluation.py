"""Cross-validation of any model, beside a baseline that learns no metric."""

import os
import re
import sys
import warnings
from dataclasses import dataclass
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from rich.console import Console
from rich.progress import track
from scipy.special import stdtrit

from um2l_cvx._base.checks import as_generator
from um2l_cvx._base.errors import InputError, warn
from um2l_cvx._base.processes import die_with_parent
from um2l_cvx._base.types import Array
from um2l_cvx._base.workers import as_jobs
from um2l_cvx.cli._fitted import outcome
from um2l_cvx.cli._task import Task
from um2l_cvx.cli._trials import Trial, trial_for
from um2l_cvx.estimators._folds import Split

_MEASURES = {"r2": "R²", "auc": "area under the ROC curve", "map_at_r": "MAP@R"}
_ABOUT_A_FOLD = ("status", "relative_gap", "n_held_out", "chosen")  # its other fields are scores


@dataclass(frozen=True)
class Evaluation:
    trial: Trial
    folds: list[dict[str, Any]]

    def scores(self, key: str) -> Array:
        return np.array([fold[key] for fold in self.folds])

    def spread(self, key: str) -> str:
        return f"{self.scores(key).mean():.3f} ± {self.scores(key).std(ddof=1):.3f}"

    def gain(self, over: str = "baseline") -> list[float]:
        """The mean gain, and the ends of its 95% interval."""
        gains, count = self.scores("score") - self.scores(over), len(self.folds)
        # Folds share training data, which the second term allows for (Nadeau and Bengio, 2003).
        reach = stdtrit(count - 1, 0.975) * gains.std(ddof=1) * np.sqrt(1 / count + 1 / (count - 1))
        return (gains.mean() + reach * np.array([0, -1, 1])).tolist()

    @property
    def verdict(self) -> str:
        _, low, high = self.gain()
        words = "The folds do not tell the model and the baseline apart."
        if low > 0 or high < 0:
            words = "The model beats the baseline." if low > 0 else "The baseline beats the model."
        if "floor" in self.folds[0] and self.gain("floor")[1] <= 0:
            words += " Its accuracy is not shown to beat always answering the commonest class."
        return words

    @property
    def fields(self) -> dict[str, Any]:
        """For ``--json``."""
        gain, *interval = self.gain()
        keys = [key for key in self.folds[0] if key not in _ABOUT_A_FOLD]
        return (
            {key: getattr(self.trial, key) for key in ("measure", "items", "baseline_name")}
            | {key: self.scores(key).mean() for key in keys}
            | {f"{key}_std": self.scores(key).std(ddof=1) for key in ("score", "baseline")}
            | {"gain": gain, "gain_interval": interval, "verdict": self.verdict}
            | {"folds": self.folds}
        )

    @property
    def lines(self) -> dict[str, str]:
        """For a person."""
        trial, means = self.trial, self.fields
        measure = _MEASURES.get(trial.measure, trial.measure)
        lines = {
            "measure": f"{measure} on held-out {trial.items}, in {len(self.folds)} folds",
            "score": self.spread("score"),
            "baseline": f"{self.spread('baseline')}  {trial.baseline_name}",
        }
        if "floor" in means:
            lines["floor"] = f"{self.spread('floor')}  always the commonest class"
        lines["gain"] = "{:+.3f}, with a 95% interval from {:+.3f} to {:+.3f}".format(*self.gain())
        for key in means.keys() & {"balanced_accuracy", "precision_at_1"}:
            both = f"{means[key]:.3f}, against the baseline's {means['baseline_' + key]:.3f}"
            lines["also"] = f"{key.replace('_', ' ')} {both}"
        return lines


def cross_validate(
    task: Task, retrieval: bool | None, count: int, seed: int, n_jobs: int | None
) -> Evaluation:
    trial, seed = trial_for(task, retrieval), int(as_generator(seed).integers(2**32))
    folds = trial.folds(count, np.random.default_rng(seed))
    runs = Parallel(as_jobs(n_jobs), return_as="generator")(
        delayed(_fold)(trial, split, number, seed, os.getpid())
        for number, split in enumerate(folds, start=1)
    )
    console, piped = Console(stderr=True), not sys.stderr.isatty()
    shown = track(runs, "folds", count, console=console, transient=True, disable=piped)
    found, heard = zip(*shown, strict=True)
    kinds: dict[str, str] = {}  # warnings that differ only in their numbers are given once
    for number, messages in enumerate(heard, start=1):
        for message in messages:
            kinds.setdefault(re.sub(r"[\d.,e+ -]+", "", message), f"In fold {number}: {message}")
    for message in kinds.values():
        warn(message)
    return Evaluation(trial, list(found))


def _fold(
    trial: Trial, split: Split, number: int, seed: int, caller: int
) -> tuple[dict[str, Any], list[str]]:
    die_with_parent(caller)
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        try:
            model, fields = trial.run(*split, seed + number)
        except InputError as error:
            raise type(error)(f"In fold {number}: {error}") from error
    fields |= {key: value for key, value in outcome(model).items() if key in _ABOUT_A_FOLD}
    fields["n_held_out"] = int(split[1].sum())
    fields |= {"chosen": model.best_params_} if hasattr(model, "best_params_") else {}
    return fields, [str(each.message) for each in caught]
