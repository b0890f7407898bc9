"""Pictures of metrics: their entries, their features' weights, and the points under each."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from um2l_cvx._base.checks import as_count, as_floats, as_labels
from um2l_cvx._base.errors import InputError
from um2l_cvx._base.types import Array, ArrayLike
from um2l_cvx.discovery._canvas import (
    BESIDE,
    PLAIN,
    as_names,
    legend,
    one_line,
    optional,
    panels,
    shortened,
)
from um2l_cvx.discovery._links import Circles, linked_pairs
from um2l_cvx.discovery._metrics import Metrics, as_groups, as_metrics, project_views

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MOST_TICKS = 25
_PLACES = 20_000  # tried for each word, along a spiral
_GOLDEN_ANGLE = np.pi * (3 - np.sqrt(5))
_WIDE = 1.5  # the cloud's width over its height
_SPACE = 0.1  # around a word, as a share of its size
_MARKERS = "oX^sPDv*<>"
_MOST_COLORS = 20


def plot_metric(
    metrics: Metrics, *, feature_names: ArrayLike | None = None, ax: Any = None
) -> "Figure":
    """A heat map of each metric, on one colour scale that is white at zero.

    ``metrics`` is a matrix, a stack of them, a ``Solution`` or a fitted estimator. Beyond 25
    features, only some are named.
    """
    stack = as_metrics(metrics)
    names = as_names(feature_names, stack.shape[1])
    ticks = range(0, len(names), -(-len(names) // _MOST_TICKS))
    labels = [shortened(names[i]) for i in ticks]
    side = 3.2 + 0.055 * max(map(len, labels))
    figure, axes = panels(len(stack), (side + 0.8 / min(len(stack), 3), side), ax)
    reach = float(np.abs(stack).max()) or 1.0
    for k, (ax, M) in enumerate(zip(axes, stack, strict=True)):
        image = ax.imshow(M, cmap="RdBu_r", vmin=-reach, vmax=reach)
        ax.set_xticks(ticks, labels, rotation=90, fontsize=7, **PLAIN)
        ax.set_yticks(ticks, labels, fontsize=7, **PLAIN)
        ax.set_title(f"metric {k}")
    figure.colorbar(image, ax=axes, shrink=0.7)
    return figure


def plot_feature_weights(
    weights: ArrayLike, *, feature_names: ArrayLike | None = None, top: int = 15, ax: Any = None
) -> "Figure":
    """Bars for the ``top`` features of each metric, on one scale. ``weights`` is (K, d)."""
    table, count = _as_weights(weights), as_count(top, "top")
    names = as_names(feature_names, table.shape[1])
    low, high = np.sort(table)[:, -count:].min(initial=0), table.max(initial=0)
    figure, axes = panels(len(table), (3.8, 1.0 + 0.2 * min(count, len(names))), ax)
    for k, (ax, row) in enumerate(zip(axes, table, strict=True)):
        order = np.argsort(-row, kind="stable")[:count]
        ax.barh(range(len(order)), row[order])
        ax.set_yticks(range(len(order)), [shortened(names[i]) for i in order], **PLAIN)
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
    names = as_names(words, table.shape[1], "words")
    least = 1e-3 * table.max(initial=0)
    figure, axes = panels(len(table), (3.8, 2.8), ax)
    for k, (ax, row) in enumerate(zip(axes, table, strict=True)):
        # In rising order, so that a word which is listed twice keeps its larger weight.
        sizes = {shortened(names[i]): row[i] for i in np.argsort(row) if row[i] > least}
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
        optional(f"matplotlib.{name}") for name in ("textpath", "patches", "transforms")
    )
    font, largest = optional("matplotlib.font_manager").FontProperties(), max(weights.values())
    colours = optional("matplotlib").colormaps["Dark2"].colors
    centres, halves = np.zeros((2, 0, 2))
    for place, (word, weight) in enumerate(weights.items()):
        vertices, codes = text.text_to_path.get_text_path(font, word, ismath=False)
        if len(vertices) == 0:  # its letters leave no ink
            continue
        size = weight / largest
        outline = optional("matplotlib.path").Path(vertices, codes)
        box = outline.get_extents()
        half = size * (box.size / 2 + _SPACE * text.text_to_path.FONT_SCALE)
        centre = _free_place(half, centres, halves)
        centres, halves = np.vstack([centres, centre]), np.vstack([halves, half])
        move = transforms.Affine2D().translate(*-(box.p0 + box.p1) / 2).scale(size)
        outline = outline.transformed(move.translate(*centre))
        colour = colours[place % len(colours)]
        ax.add_artist(patches.PathPatch(outline, facecolor=colour, linewidth=0, label=word))
    low, high = (
        (centres - halves).min(axis=0, initial=-1),
        (centres + halves).max(axis=0, initial=1),
    )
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
    figure, axes = panels(len(views), (3.6 + 1.2 / min(len(views), 3), 3.6), ax)
    palette = np.array(optional("matplotlib").colormaps["tab20"].colors)[np.r_[0:20:2, 1:20:2]]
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
        line = optional("matplotlib.lines").Line2D
        handles = [line([], [], linestyle="", marker=m, color=c) for _, m, c in keys]
        names = [shortened(one_line(label)) for label, _, _ in keys]
        legend(axes[-1], handles, names, ncols=-(-len(keys) // 14), **BESIDE)
    return figure


def plot_circles(circles: "Circles | ArrayLike", links: ArrayLike, *, ax: Any = None) -> "Figure":
    """The adjacency matrix with the friends sorted by circle, beside a bar for each circle.

    ``circles`` is what ``find_circles`` returned, or a boolean (K, n) table of members.
    """
    members = circles.members if isinstance(circles, Circles) else as_groups(circles, "circles")
    K, n = members.shape
    order = np.lexsort(~members[np.argsort(members.sum(axis=1), kind="stable")])
    i, j = np.argsort(order)[linked_pairs(links, n)].T
    figure, (ax,) = panels(1, (6.0 + 0.1 * K, 5.0), ax)
    ax.plot(np.r_[i, j], np.r_[j, i], "s", color="0.2", markersize=max(250 / n, 0.4), mew=0)
    ax.set(xlim=(-0.5, n - 0.5), ylim=(n - 0.5, -0.5), aspect="equal", title="links")
    ax.set(xlabel="friends, sorted by circle", xticks=[], yticks=[])
    bars = ax.inset_axes((1.03, 0, 0.1 + 0.025 * K, 1))
    shown = np.where(members[:, order].T, np.arange(K) % 10, np.nan)
    bars.imshow(shown, cmap="tab10", vmin=-0.5, vmax=9.5, aspect="auto", interpolation="nearest")
    bars.set(title="circles", xticks=range(0, K, 1 + K // 10), yticks=[])
    return figure
