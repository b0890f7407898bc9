"""Pictures of metrics and of solvers at work. A caller's text stays plain text in them."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from um2l_cvx._base.checks import as_count, as_floats, as_labels
from um2l_cvx._base.errors import InputError, require_library
from um2l_cvx._base.solution import Solution, Step
from um2l_cvx._base.types import Array, ArrayLike, IntArray
from um2l_cvx.checking import Track
from um2l_cvx.checking._track import excess_of
from um2l_cvx.discovery._links import Circles, linked_pairs
from um2l_cvx.discovery._metrics import Metrics, as_groups, as_metrics, project_views

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: For any text that a caller wrote: "$" and "\\" mean themselves.
_PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
_BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small"}
_MOST_TICKS = 25
_PLACES = 20_000  # tried for each word, along a spiral
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
_WIDE = 1.5  # the cloud's width over its height
_SPACE = 0.1  # around a word, as a share of its size
_MARKERS = "oX^sPDv*<>"
_MOST_COLORS = 20
#: An eigenvalue counts towards the rank above this share of its matrix's largest.
_NEGLIGIBLE = 1e-4
#: Where the optimum is 0, a solver leaves a remnant that grows with its gap. So a matrix is 0 if it
#: is negligible beside the largest on the path, and its share of that is below this many gaps.
_GAPS = 100
_MOST_NAMED = 10  # as many as matplotlib has colours
_WIDE_RANGE = 20  # values that span this factor get a logarithmic axis
_optional = partial(require_library, extra="plot", by="This plot", kind=ImportError)


def _panels(count: int, size: tuple[float, float], ax: Any) -> "tuple[Figure, list[Axes]]":
    """The caller's axes, or else a new figure with panels of ``size`` inches in even rows."""
    if ax is None:
        rows = math.ceil(count / 3)
        columns = math.ceil(count / rows)
        figure = _optional("matplotlib.pyplot").figure(
            figsize=(size[0] * columns, size[1] * rows), layout="compressed"
        )
        return figure, [figure.add_subplot(rows, columns, k + 1) for k in range(count)]
    axes, kind = list(np.ravel(ax)), _optional("matplotlib.axes").Axes
    if len(axes) not in (1, count) or not all(isinstance(each, kind) for each in axes):
        raise InputError(f"ax must be one Axes, or one for each of the plot's {count} panels.")
    if len(axes) < count:
        axes[0].set_axis_off()
        axes = [axes[0].inset_axes((k / count, 0, 0.75 / count, 1)) for k in range(count)]
    return axes[0].figure, axes


def _legend(ax: "Axes", handles: list[Any], names: Sequence[object], **options: Any) -> None:
    """The names are set afterwards, since matplotlib would drop one that begins with "_"."""
    texts = ax.legend(handles, [" "] * len(handles), **options).get_texts()
    for text, name in zip(texts, names, strict=True):
        text.set(text=_one_line(name), **_PLAIN)


def _as_names(names: Any, count: int, name: str = "feature_names") -> list[str]:
    """One line of text for each feature; by default its number."""
    if isinstance(names, str):
        raise InputError(f"{name} must be a list with one entry for each feature, not one string.")
    listed = [_one_line(each) for each in (range(count) if names is None else names)]
    if len(listed) != count:
        raise InputError(f"{name} has {len(listed)} entries, but there are {count} features.")
    return listed


def _one_line(value: object) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in str(value))


def _shortened(text: str, width: int = 28) -> str:
    """Without its middle if it is long, since names tend to differ at their ends."""
    return text if len(text) <= width else f"{text[: width // 2 - 1]}…{text[-(width // 2) :]}"


def plot_metric(
    metrics: Metrics, *, feature_names: ArrayLike | None = None, ax: Any = None
) -> "Figure":
    """A heat map of each metric, on one colour scale that is white at zero.

    ``metrics`` is a matrix, a stack of them, a ``Solution`` or a fitted estimator. Beyond 25
    features, only some are named.
    """
    stack = as_metrics(metrics)
    names = _as_names(feature_names, stack.shape[1])
    ticks = range(0, len(names), -(-len(names) // _MOST_TICKS))
    labels = [_shortened(names[i]) for i in ticks]
    side = 3.2 + 0.055 * max(map(len, labels))
    figure, axes = _panels(len(stack), (side + 0.8 / min(len(stack), 3), side), ax)
    reach = float(np.abs(stack).max()) or 1.0
    for k, (ax, M) in enumerate(zip(axes, stack, strict=True)):
        image = ax.imshow(M, cmap="RdBu_r", vmin=-reach, vmax=reach)
        ax.set_xticks(ticks, labels, rotation=90, fontsize=7, **_PLAIN)
        ax.set_yticks(ticks, labels, fontsize=7, **_PLAIN)
        ax.set_title(f"metric {k}")
    figure.colorbar(image, ax=axes, shrink=0.7)
    return figure


def plot_feature_weights(
    weights: ArrayLike, *, feature_names: ArrayLike | None = None, top: int = 15, ax: Any = None
) -> "Figure":
    """Bars for the ``top`` features of each metric, on one scale. ``weights`` is (K, d)."""
    table, count = _as_weights(weights), as_count(top, "top")
    names = _as_names(feature_names, table.shape[1])
    low, high = np.sort(table)[:, -count:].min(initial=0), table.max(initial=0)
    figure, axes = _panels(len(table), (3.8, 1.0 + 0.2 * min(count, len(names))), ax)
    for k, (ax, row) in enumerate(zip(axes, table, strict=True)):
        order = np.argsort(-row, kind="stable")[:count]
        ax.barh(range(len(order)), row[order])
        ax.set_yticks(range(len(order)), [_shortened(names[i]) for i in order], **_PLAIN)
        ax.set(title=f"metric {k}", xlabel="weight", ylim=(len(order) - 0.4, -0.6))
        ax.set_xlim(1.05 * low, 1.05 * high if high > 0 or low < 0 else 1.0)
    return figure


def plot_word_clouds(
    weights: ArrayLike, words: ArrayLike, *, top: int = 40, ax: Any = None
) -> "Figure":
    """A cloud of each metric's ``top`` words, in sizes proportional to their weights.

    Each cloud fills its panel, so an idle metric's rounding errors would look like a topic: words
    are left out unless their weight exceeds a thousandth of the largest in any metric. Under the
    identity penalty every weight starts at 1, so pass ``feature_weights(...) - 1``.
    """
    table, count = _as_weights(weights), as_count(top, "top")
    names = _as_names(words, table.shape[1], "words")
    least = 1e-3 * table.max(initial=0)
    figure, axes = _panels(len(table), (3.8, 2.8), ax)
    for k, (ax, row) in enumerate(zip(axes, table, strict=True)):
        # In rising order, so that a word which is listed twice keeps its larger weight.
        sizes = {_shortened(names[i]): row[i] for i in np.argsort(row) if row[i] > least}
        ranked = sorted(filter(str.strip, sizes), key=sizes.__getitem__, reverse=True)
        if ranked:
            _draw_cloud(ax, {word: sizes[word] for word in ranked[:count]})
        else:
            ax.text(0.5, 0.5, "no word stands out", ha="center", va="center")
        ax.set(title=f"metric {k}", xticks=[], yticks=[])
    return figure


def _as_weights(weights: ArrayLike) -> Array:
    table = np.atleast_2d(as_floats(weights, "weights"))
    if table.ndim != 2 or table.size == 0:
        raise InputError(
            f"weights must have a row for each metric, but its shape is {table.shape}. "
            "For metrics, pass feature_weights(metrics)."
        )
    return table


def _draw_cloud(ax: "Axes", weights: Mapping[str, float]) -> None:
    """Draw the words in their order, each as a patch that has the word as its label.

    No word shrinks to find room: the cloud grows, and the panel then takes in all of it.
    """
    text, patches, transforms = (
        _optional(f"matplotlib.{name}") for name in ("textpath", "patches", "transforms")
    )
    font, largest = _optional("matplotlib.font_manager").FontProperties(), max(weights.values())
    colours = _optional("matplotlib").colormaps["Dark2"].colors
    centres, halves = np.zeros((2, 0, 2))
    for place, (word, weight) in enumerate(weights.items()):
        vertices, codes = text.text_to_path.get_text_path(font, word, ismath=False)
        if len(vertices) == 0:  # its letters leave no ink
            continue
        size = weight / largest
        outline = _optional("matplotlib.path").Path(vertices, codes)
        box = outline.get_extents()
        half = size * (box.size / 2 + _SPACE * text.text_to_path.FONT_SCALE)
        centre = _free_place(half, centres, halves)
        centres, halves = np.vstack([centres, centre]), np.vstack([halves, half])
        move = transforms.Affine2D().translate(*-(box.p0 + box.p1) / 2).scale(size)
        outline = outline.transformed(move.translate(*centre))
        colour = colours[place % len(colours)]
        ax.add_artist(patches.PathPatch(outline, facecolor=colour, linewidth=0, label=word))
    low = (centres - halves).min(axis=0, initial=-1)
    high = (centres + halves).max(axis=0, initial=1)
    reach = 0.51 * np.array([_WIDE, 1]) * np.max((high - low) / [_WIDE, 1])
    across, up = np.transpose([(low + high) / 2 - reach, (low + high) / 2 + reach])
    ax.set(xlim=across, ylim=up, aspect="equal")


def _free_place(half: Array, centres: Array, halves: Array) -> Array:
    """The first point of a spiral at which a box meets none of the others.

    The spiral ends on an ellipse that is clear of them all, so there is one.
    """
    clear = np.max(np.abs(centres) + halves, axis=0, initial=0) + half
    steps = np.arange(_PLACES)
    radii = 1.01 * np.hypot(clear[0] / _WIDE, clear[1]) * np.sqrt(steps / steps[-1])
    x, y = _WIDE * radii * np.cos(_GOLDEN_ANGLE * steps), radii * np.sin(_GOLDEN_ANGLE * steps)
    for centre, apart in zip(centres, halves + half, strict=True):
        free = (np.abs(x - centre[0]) >= apart[0]) | (np.abs(y - centre[1]) >= apart[1])
        x, y = x[free], y[free]
    return np.array([x[0], y[0]])


def plot_views(
    X: ArrayLike,
    metrics: Metrics,
    *,
    color: ArrayLike | None = None,
    marker: ArrayLike | None = None,
    ax: Any = None,
) -> "Figure":
    """A scatter plot of ``project_views`` for each metric, with both axes on one scale.

    ``color`` and ``marker`` have an entry for each row. Up to 20 labels get a colour each, and
    fractional or more numerous numbers a colour bar. Up to 10 labels get a marker each.
    """
    views = project_views(X, metrics)
    n = views.shape[1]
    hues, hue = as_labels(np.zeros(n, int) if color is None else color, n, "color")
    shapes, shape = as_labels(np.zeros(n, int) if marker is None else marker, n, "marker")
    graded = hues.dtype.kind in "iuf" and (len(hues) > _MOST_COLORS or bool((hues % 1).any()))
    if len(shapes) > len(_MARKERS) or (len(hues) > _MOST_COLORS and not graded):
        raise InputError(
            f"color has {len(hues)} labels and marker has {len(shapes)}, but at most "
            f"{_MOST_COLORS} and {len(_MARKERS)} can be told apart. Merge the rare ones."
        )
    figure, axes = _panels(len(views), (3.6 + 1.2 / min(len(views), 3), 3.6), ax)
    palette = np.array(_optional("matplotlib").colormaps["tab20"].colors)[np.r_[0:20:2, 1:20:2]]
    for k, (ax, view) in enumerate(zip(axes, views, strict=True)):
        for code in range(len(shapes)):
            rows = shape == code
            paint: dict[str, Any] = (
                {"c": hues[hue[rows]], "vmin": hues[0], "vmax": hues[-1]}
                if graded
                else {"color": palette[hue[rows]]}
            )
            x, y = view[rows].T
            dots = ax.scatter(x, y, s=26, marker=_MARKERS[code], linewidths=0, **paint)
        ax.set_title(f"metric {k}")
        ax.set_aspect("equal", adjustable="datalim")
    if graded:
        figure.colorbar(dots, ax=axes, shrink=0.8)
    keys = []
    if color is not None and not graded:
        keys += [(label, "s", palette[code]) for code, label in enumerate(hues)]
    if marker is not None:
        keys += [(label, _MARKERS[code], "grey") for code, label in enumerate(shapes)]
    if keys:
        line = _optional("matplotlib.lines").Line2D
        handles = [line([], [], linestyle="", marker=m, color=c) for _, m, c in keys]
        names = [_shortened(_one_line(label)) for label, _, _ in keys]
        _legend(axes[-1], handles, names, ncols=-(-len(keys) // 14), **_BESIDE)
    return figure


def plot_circles(circles: "Circles | ArrayLike", links: ArrayLike, *, ax: Any = None) -> "Figure":
    """The adjacency matrix with the friends sorted by circle, beside a bar for each circle.

    ``circles`` is what ``find_circles`` returned, or a boolean (K, n) table of members.
    """
    members = circles.members if isinstance(circles, Circles) else as_groups(circles, "circles")
    K, n = members.shape
    order = np.lexsort(~members[np.argsort(members.sum(axis=1), kind="stable")])
    i, j = np.argsort(order)[linked_pairs(links, n)].T
    figure, (ax,) = _panels(1, (6.0 + 0.1 * K, 5.0), ax)
    ax.plot(np.r_[i, j], np.r_[j, i], "s", color="0.2", markersize=max(250 / n, 0.4), mew=0)
    ax.set(xlim=(-0.5, n - 0.5), ylim=(n - 0.5, -0.5), aspect="equal", title="links")
    ax.set(xlabel="friends, sorted by circle", xticks=[], yticks=[])
    bars = ax.inset_axes((1.03, 0, 0.1 + 0.025 * K, 1))
    shown = np.where(members[:, order].T, np.arange(K) % 10, np.nan)
    bars.imshow(shown, cmap="tab10", vmin=-0.5, vmax=9.5, aspect="auto", interpolation="nearest")
    bars.set(title="circles", xticks=range(0, K, 1 + K // 10), yticks=[])
    return figure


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

    figure, (bounds, gaps) = _panels(2, (4.4, 3.3), ax)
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
    bounds.set_title(f"{solution.solver}: {solution.status} at {solution.objective:.6g}", **_PLAIN)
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
    names = _as_names(feature_names, weights.shape[1])

    figure, axes = _panels(3, (3.9, 3.3), ax)
    _draw_objective(axes[0], at, path)
    ranks = _ranks(spectra, path)
    lines = axes[1].plot(at, ranks, ".-", drawstyle="steps-mid")
    if len(lines) > 1:
        _legend(axes[1], lines, [f"metric {k}" for k in range(len(lines))])
    axes[1].set(ylabel="weights in use" if x.ndim == 2 else "rank")
    axes[1].set_ylim(-0.3, max(ranks.max(), 1) + 0.3)
    axes[1].locator_params(axis="y", integer=True)
    named, others = np.split(np.argsort(-weights.sum(axis=0), kind="stable"), [_MOST_NAMED])
    lines = axes[2].plot(at, weights[:, named], ".-")
    axes[2].plot(at, weights[:, others], color="0.8", linewidth=0.8, zorder=1)
    axes[2].set_ylabel("weight")
    _legend(axes[2], lines, [_shortened(names[j]) for j in named], **_BESIDE)
    for ax in axes:
        ax.set_xscale(_scale(at))
        ax.set_xlabel(_one_line(name), **_PLAIN)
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
        (name, np.arange(len(each)) if each.times is None else each.times, each.objective)
        for name, each in named.items()
    ]
    if ours and (steps := first.solution.history):
        at = np.array([step.iteration if first.times is None else step.elapsed for step in steps])
        curves.append(("um2l-cvx", at, np.array([step.objective for step in steps])))

    figure, (ax,) = _panels(1, (5.5, 3.8), ax)
    known = first.certificate
    relative = known is not None and known.lower * known.upper > 0
    for _, at, objective in curves:
        excess = np.maximum(excess_of(first.problem, objective, known), np.finfo(float).eps)
        shown = excess if relative else objective
        ax.plot(at, shown, ".-", markevery=None if len(at) < 60 else 0.1)
    _legend(ax, list(ax.lines), [name for name, *_ in curves])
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
    figure, (ax,) = _panels(1, (5.5, 3.8), ax)
    lines = ax.step(ratios, np.vstack([shares, shares.tail(1)]), where="post")
    for k, line in enumerate(lines):  # so that lines which coincide stay visible
        line.set(linestyle=("-", "--", ":", "-.")[k % 4], linewidth=2)
    _legend(ax, lines, list(shares.columns), loc="lower right")
    ax.set(xscale="log", xlabel="time, as a multiple of the quickest solver's", ylim=(-0.03, 1.03))
    ax.set_ylabel(f"share of the problems solved to {results.tol:g}")
    return figure
