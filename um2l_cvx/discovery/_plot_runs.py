"""Pictures of solvers at work: a history, a path, several tracks, a performance profile."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from um2l_cvx._base.checks import as_floats
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.solution import Solution, Step
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx.checking import Track
from um2l_cvx.checking._track import excess_of
from um2l_cvx.discovery._canvas import (
    BESIDE,
    PLAIN,
    as_names,
    legend,
    one_line,
    panels,
    shortened,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: An eigenvalue counts towards the rank above this share of its matrix's largest.
_NEGLIGIBLE = 1e-4
#: Where the optimum is 0, a solver leaves a remnant that grows with its gap. So a matrix is 0 if it
#: is negligible beside the largest on the path, and its share of that is below this many gaps.
_GAPS = 100
_MOST_NAMED = 10  # as many as matplotlib has colours
_WIDE_RANGE = 20  # values that span this factor get a logarithmic axis


def plot_convergence(solution: Solution, *, ax: Any = None) -> "Figure":
    """The two bounds at each step, and their relative gap.

    In an outer loop the bounds are those of each round's convex subproblem, and say nothing about
    the global optimum; the true objective is drawn with them. A fitted estimator will do too.
    """
    solution = getattr(solution, "solution_", solution)
    if not isinstance(solution, Solution):
        raise InputError(f"Expected a Solution, from solve, not {type(solution).__name__}.")
    if not solution.history:
        raise InputError("This solution has no history to plot. Pass one that solve returned.")
    steps = [step.iteration for step in solution.history]
    objective = np.array([step.objective for step in solution.history])
    lower, upper, gap = _bounds(solution.history)
    outer = solution.certificate is None or not ((objective == lower) | (objective == upper)).all()
    whose = "subproblem's " if outer else ""

    figure, (bounds, gaps) = panels(2, (4.4, 3.3), ax)
    bounds.fill_between(steps, lower, upper, color="0.9")
    bounds.plot(steps, upper, ".-", label=f"{whose}upper bound")
    bounds.plot(steps, lower, ".-", label=f"{whose}lower bound")
    if outer:
        bounds.plot(steps, objective, "k.--", label="objective")
    bounds.set_ylabel("objective")
    bounds.legend()
    gaps.semilogy(steps, np.maximum(gap, np.finfo(float).eps), ".-", color="C2")
    gaps.set_ylabel(f"{whose}relative gap")
    for panel in (bounds, gaps):
        panel.set_xlabel("round" if outer else "iteration")
        panel.locator_params(axis="x", integer=True, min_n_ticks=1)
    bounds.set_title(f"{solution.solver}: {solution.status} at {solution.objective:.6g}", **PLAIN)
    return figure


def _bounds(records: Sequence[Step | Solution]) -> Array:
    """Their lower bounds, upper bounds and relative gaps, with NaN for any that is not finite."""
    found = (each.certificate for each in records)
    table = np.array([(c.lower, c.upper, c.relative_gap) if c else [np.nan] * 3 for c in found])
    return np.where(np.isfinite(table), table, np.nan).T


def plot_path(
    solutions: Sequence[Solution],
    values: ArrayLike,
    *,
    name: str = "lam",
    feature_names: ArrayLike | None = None,
    ax: Any = None,
) -> "Figure":
    """The objective with its bounds, the rank, and the features' weights, against ``values``.

    ``solutions`` are those of ``solve_path``, and ``name`` labels the axis. A feature's weight is
    the root of its diagonal entry, summed first over several metrics; the ten heaviest are named.
    For kernel weights, the rank gives way to the number in use.
    """
    path = list(solutions) if np.iterable(solutions) else []
    if not path or not all(isinstance(each, Solution) for each in path):
        raise InputError("solutions must be a list of Solutions, as solve_path returns.")
    at = as_floats(values, "values", ndim=1)
    if len(at) != len(path):
        raise InputError(f"There are {len(path)} solutions, but {len(at)} values.")
    if len({each.x.shape for each in path}) > 1:
        raise InputError("The solutions differ in shape, so they are not of one path.")
    order = np.argsort(at, kind="stable")
    at, path = at[order], [path[i] for i in order]
    x = np.stack([each.x for each in path])
    spectra: NDArray[Any]
    if x.ndim == 2:
        weights, spectra = x, x[:, None]
    else:
        metrics = x.reshape(len(x), -1, *x.shape[-2:])
        weights = np.sqrt(np.maximum(np.einsum("pkii->pi", metrics), 0))
        spectra = np.linalg.eigvalsh(metrics)
    names = as_names(feature_names, weights.shape[1])

    figure, axes = panels(3, (3.9, 3.3), ax)
    _draw_objective(axes[0], at, path)
    _draw_ranks(axes[1], at, _ranks(spectra, path))
    axes[1].set_ylabel("weights in use" if x.ndim == 2 else "rank")
    _draw_weights(axes[2], at, weights, names)
    for ax in axes:
        ax.set_xscale(_scale(at))
        ax.set_xlabel(one_line(name), **PLAIN)
    return figure


def _scale(values: Array) -> str:
    return "log" if 0 < _WIDE_RANGE * values.min() <= values.max() else "linear"


def _draw_objective(ax: "Axes", at: Array, path: list[Solution]) -> None:
    objective = np.array([each.objective for each in path])
    lower, upper, _ = _bounds(path)
    ax.plot(at, objective, "k.-", label="objective")
    if not np.isnan([lower, upper]).all():
        ax.fill_between(at, lower, upper, color="C0", alpha=0.2, linewidth=0)
        ax.plot(np.tile(at, 2), np.r_[lower, upper], "_", color="C0", markersize=10, label="bounds")
    short = [not each.converged for each in path]
    if any(short):
        ax.plot(at[short], objective[short], "x", color="C3", label="not converged")
    ax.set_yscale(_scale(objective))
    ax.set_ylabel("objective")
    ax.legend()


def _ranks(spectra: NDArray[Any], path: list[Solution]) -> IntArray:
    """``spectra`` has the eigenvalues of each metric of each solution."""
    gaps = np.array([each.certificate.relative_gap if each.certificate else 1.0 for each in path])
    largest = spectra.max(axis=2)
    remnant = np.minimum(_GAPS * gaps, _NEGLIGIBLE)[:, None] * largest.max()
    return (spectra > _NEGLIGIBLE * largest[..., None]).sum(axis=2) * (largest > remnant)


def _draw_ranks(ax: "Axes", at: Array, ranks: IntArray) -> None:
    for k, rank in enumerate(ranks.T):
        ax.plot(at, rank, ".-", drawstyle="steps-mid", label=f"metric {k}")
    if ranks.shape[1] > 1:
        ax.legend()
    ax.set_ylim(-0.3, max(ranks.max(), 1) + 0.3)
    ax.locator_params(axis="y", integer=True)


def _draw_weights(ax: "Axes", at: Array, weights: Array, names: list[str]) -> None:
    order = np.argsort(-weights.sum(axis=0), kind="stable")
    named, others = order[:_MOST_NAMED], order[_MOST_NAMED:]
    lines = ax.plot(at, weights[:, named], ".-")
    if others.size:
        ax.plot(at, weights[:, others], color="0.8", linewidth=0.8, zorder=1)
    ax.set_ylabel("weight")
    legend(ax, lines, [shortened(names[j]) for j in named], **BESIDE)


def plot_tracks(
    tracks: Track | Mapping[str, Track], *, ours: bool = True, ax: Any = None
) -> "Figure":
    """The excess of each solver, against time if the tracks have times and else against iterations.

    Without a bound, or if the optimum may be zero, the objective is drawn instead. An infeasible
    iterate leaves a gap.

    Args:
        tracks: What ``track`` returned; or several, of one problem, by their names.
        ours: Also draw the solve that supplied the first track's bound. Its times are seconds.
    """
    named = {"solver": tracks} if isinstance(tracks, Track) else tracks
    listed = list(named.values()) if isinstance(named, Mapping) else []
    if not listed or not all(isinstance(each, Track) for each in listed):
        raise InputError("Expected a Track, from track, or a dictionary of them by their names.")
    first = listed[0]
    for name, each in named.items():
        if not _score_alike(each, first):
            raise InputError(f"The track {name!r} is of another problem than the first.")
        if (each.times is None) != (first.times is None):
            raise InputError("Only some of the tracks have times. Give them to all, or to none.")

    curves = [
        (one_line(name), np.arange(len(each)) if each.times is None else each.times, each.objective)
        for name, each in named.items()
    ]
    if ours and (steps := first.solution.history):
        at = np.array([step.iteration if first.times is None else step.elapsed for step in steps])
        curves.append(("um2l-cvx", at, np.array([step.objective for step in steps])))

    figure, (ax,) = panels(1, (5.5, 3.8), ax)
    known = first.certificate
    relative = known is not None and known.lower * known.upper > 0
    for _, at, objective in curves:
        excess = np.maximum(excess_of(first.problem, objective, known), np.finfo(float).eps)
        ax.plot(
            at, excess if relative else objective, ".-", markevery=None if len(at) < 60 else 0.1
        )
    legend(ax, list(ax.lines), [name for name, *_ in curves])
    if known is not None and relative:
        ax.set_yscale("log")
        if known.relative_gap > 0:
            ax.axhline(known.relative_gap, color="0.6", linestyle=":")
    ax.set_xlabel("iteration" if first.times is None else "time")
    ax.set_ylabel("excess over the optimum, at most" if relative else "objective")
    return figure


def _score_alike(one: Track, other: Track) -> bool:
    if type(one.problem) is not type(other.problem) or one.problem.shape != other.problem.shape:
        return False
    x = other.problem.as_candidate(other.solution.x)
    here, there = (each.problem.value(x) for each in (one, other))
    return math.isclose(here, there, rel_tol=1e-9)


def plot_profile(results: Any, *, ax: Any = None) -> "Figure":
    """The performance profile of what ``benchmark`` returned: see ``Benchmark.profile``."""
    shares = results.profile()
    ratios = np.r_[shares.index, 2 * shares.index[-1]]
    figure, (ax,) = panels(1, (5.5, 3.8), ax)
    lines = ax.step(ratios, np.vstack([shares, shares.tail(1)]), where="post")
    legend(ax, lines, list(map(one_line, shares.columns)), loc="lower right")
    ax.set(xscale="log", xlabel="time, as a multiple of the quickest solver's", ylim=(-0.03, 1.03))
    ax.set_ylabel(f"share of the problems solved to {results.tol:g}")
    return figure
