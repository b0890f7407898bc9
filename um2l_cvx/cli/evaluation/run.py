"""Run the folds, and say what their scores show."""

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
from um2l_cvx.cli._fitted import outcome
from um2l_cvx.cli._task import Task
from um2l_cvx.cli.evaluation.trials import Trial, trial_for
from um2l_cvx.estimators._folds import Split

MEASURES = {"accuracy": "accuracy", "r2": "R²", "auc": "area under the ROC curve"}


@dataclass(frozen=True)
class Evaluation:
    """The fields are those of ``evaluate --json``."""

    measure: str
    items: str
    baseline_name: str
    score: float
    score_std: float
    baseline: float
    baseline_std: float
    gain: float
    gain_interval: list[float]
    folds: list[dict[str, Any]]

    @property
    def measure_name(self) -> str:
        return MEASURES[self.measure]

    @property
    def verdict(self) -> str:
        low, high = self.gain_interval
        if low > 0:
            return "The model beats the baseline."
        if high < 0:
            return "The baseline beats the model."
        return "The folds do not tell the model and the baseline apart."


def cross_validate(task: Task, count: int, seed: int, n_jobs: int | None) -> Evaluation:
    if n_jobs == 0:
        raise InputError("--n-jobs cannot be 0. Give a number of cores, or -1 for all.")
    trial, seed = trial_for(task), int(as_generator(seed).integers(2**32))
    folds = trial.folds(count, np.random.default_rng(seed))
    runs = Parallel(n_jobs, return_as="generator")(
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
    scores, baselines = (np.array([fold[key] for fold in found]) for key in ("score", "baseline"))
    gains = scores - baselines
    # Folds share training data, which the second term allows for (Nadeau and Bengio, 2003).
    reach = stdtrit(count - 1, 0.975) * gains.std(ddof=1) * np.sqrt(1 / count + 1 / (count - 1))
    return Evaluation(
        **trial.describe(),
        score=float(scores.mean()),
        score_std=float(scores.std(ddof=1)),
        baseline=float(baselines.mean()),
        baseline_std=float(baselines.std(ddof=1)),
        gain=float(gains.mean()),
        gain_interval=[float(gains.mean() - reach), float(gains.mean() + reach)],
        folds=list(found),
    )


def _fold(
    trial: Trial, split: Split, number: int, seed: int, caller: int
) -> tuple[dict[str, Any], list[str]]:
    die_with_parent(caller)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        try:
            model, score, baseline = trial.run(*split, seed + number)
        except InputError as error:
            raise type(error)(f"In fold {number}: {error}") from error
    ended = outcome(model)
    fields = {"score": score, "baseline": baseline, "n_held_out": int(split[1].sum())}
    fields |= {key: ended[key] for key in ("status", "relative_gap")}
    fields |= {"chosen": model.best_params_} if hasattr(model, "best_params_") else {}
    return fields, [str(each.message) for each in caught]
