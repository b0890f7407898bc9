"""The benchmark's two figures."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from validation.speed.peers import Race

COLOURS = {"metric-learn": "C1", "mlpack": "C2", "pylmnn": "C3", "cblearn": "C4", "SCS": "C5"}


def plot_races(races: list[Race], path: Path) -> None:
    figure = Figure(figsize=(10, 7.5), layout="constrained")
    order = sorted(races, key=lambda race: ("LMNN" not in race.title, "squared" in race.title))
    for axes, race in zip(figure.subplots(3, 3).ravel(), order, strict=True):
        seconds, steps = zip(*race.ours.timeline(), strict=True)
        gaps = [max(step.certificate.relative_gap, 1e-8) for step in steps]
        axes.loglog(seconds, gaps, ".-", label="our certified gap")
        for rival in race.rivals:
            axes.loglog(
                rival.seconds, rival.excess, "o", color=COLOURS[rival.name], label=rival.name
            )
        axes.set_title(race.title.replace("_", " "), fontsize=10)
        axes.tick_params(which="minor", labelbottom=False, labelleft=False)
        axes.legend(fontsize=7)
    figure.supxlabel("seconds")
    figure.supylabel("relative distance from the optimum")
    figure.savefig(path, dpi=80)


def plot_scaling(curve: list[tuple[int, float, float]], path: Path) -> None:
    figure = Figure(figsize=(8, 3), layout="constrained")
    counts, *costs = np.transpose(curve)
    labels = "ms an iteration", "peak MB"
    for axes, cost, label in zip(figure.subplots(1, 2), costs, labels, strict=True):
        axes.loglog(counts, cost, "o-", label="measured")
        axes.loglog(counts, cost[-1] * counts / counts[-1], ":", color="grey", label="proportional")
        axes.set(xlabel="triplets", ylabel=label)
        axes.legend()
    figure.savefig(path, dpi=80)
