"""Tables, and small charts in SVG, since the plotting library is an optional extra.

They are trees of elements, so that text can never pass for markup: the serialiser escapes it.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import zip_longest
from xml.etree.ElementTree import Element

import numpy as np

from um2l_cvx._base.types import Array
from um2l_cvx.cli._report import printable

Child = Element | str

#: Paul Tol's muted scheme, which colour-blind readers can tell apart.
COLORS = "#332288 #cc6677 #117733 #88ccee #882255 #ddcc77 #44aa99 #999933 #aa4499".split()  # noqa: SIM905
GREY = "#aaaaaa"
_WIDTH, _HEIGHT, _SIDE = 420, 240, 420
_MOST_LABELLED = 40
_LEFT, _RIGHT, _TOP, _BOTTOM = 56, 408, 10, 200


def tag(name: str, /, *children: Child, **attributes: object) -> Element:
    """It holds text or elements. ``class_`` spells class, and ``text_anchor`` text-anchor."""
    node = Element(name)
    node.text = printable("".join(child for child in children if isinstance(child, str)))
    node.extend(child for child in children if isinstance(child, Element))
    for key, value in attributes.items():
        spelt = f"{value:.1f}" if isinstance(value, float) else str(value)
        node.set(key.rstrip("_").replace("_", "-"), spelt)
    return node


def table(header: Sequence[str], rows: Iterable[Sequence[Child]], **attributes: str) -> Element:
    lines = [tag("tr", *(tag("td", cell) for cell in row)) for row in rows]
    head = [tag("tr", *(tag("th", title) for title in header))] if header else []
    return tag("table", *head, *lines, **attributes)


def shortened(text: str, length: int) -> str:
    return text if len(text) <= length else text[: length - 1] + "…"


def figure(caption: str, *parts: Element) -> Element:
    return tag("figure", tag("figcaption", caption), *parts)


def legend(colors: Mapping[str, str]) -> Element:
    keys = (
        tag("span", tag("i", style=f"background:{color}"), tag("bdi", shortened(name, 40)))
        for name, color in colors.items()
    )
    return tag("p", *keys, class_="legend")


def curve(caption: str, across: str, x: Array, y: Array, *, log: bool) -> Element:
    """x holds whole numbers. Values that the scale has no place for are left out."""
    drawn = np.isfinite(y) & (y > 0 if log else True)
    shown = np.log10(y[drawn]) if log else y[drawn]
    x_ticks, to_x = _axis(x, _LEFT, _RIGHT, whole=True)
    y_ticks, to_y = _axis(shown, _BOTTOM, _TOP, whole=log)
    label = partial(tag, "text", text_anchor="middle")
    parts = [label(across, x=(_LEFT + _RIGHT) / 2, y=_HEIGHT - 4)]
    for value in y_ticks:
        at, text = to_y(value), f"1e{value:.0f}" if log else f"{value:.4g}"
        parts.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=at, y2=at, stroke="#e4e4e4"))
        parts.append(label(text, x=_LEFT - 8, y=at + 4, text_anchor="end"))
    parts += [label(f"{value:.0f}", x=to_x(value), y=_BOTTOM + 18) for value in x_ticks]
    points = [(to_x(a), to_y(b)) for a, b in zip(x[drawn], shown, strict=True)]
    path = " ".join(f"{a:.1f},{b:.1f}" for a, b in points)
    parts.append(tag("polyline", points=path, fill="none", stroke=COLORS[0], stroke_width=2))
    parts.append(tag("circle", cx=points[-1][0], cy=points[-1][1], r=3, fill=COLORS[0]))
    drawing = tag("svg", *parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=caption)
    return figure(caption, drawing)


def _axis(
    values: Array, start: int, end: int, *, whole: bool
) -> tuple[Array, Callable[[float], float]]:
    """A few round numbers that enclose the values, and where a value is drawn."""
    low, high = float(values.min()), float(values.max())
    span = max(high - low, 0.01 * abs(high), 1e-300) if high or low else 1.0
    power = 10.0 ** math.floor(math.log10(span / 5))
    step = max(next(k * power for k in (1, 2, 5, 10, 20) if span <= 5 * k * power), float(whole))
    first = math.floor(low / step)
    ticks = step * np.arange(first, max(math.ceil(high / step), first + 1) + 1, dtype=np.float64)
    return ticks, lambda value: float(np.interp(value, ticks[[0, -1]], [start, end]))


def scatter(caption: str, points: Array, colors: Sequence[str], names: Sequence[str]) -> Element:
    """Both axes have one scale. A name shows under the pointer, and if there are few always."""
    middle, reach = (points.max(axis=0) + points.min(axis=0)) / 2, np.ptp(points, axis=0).max()
    places = _SIDE / 2 + (points - middle) * [1, -1] * (_SIDE - 36) / (reach or 1.0)
    radius, parts = 4.0 if len(points) <= 300 else 2.5, []
    for (x, y), color, name in zip_longest(places.tolist(), colors, names):
        tip = [tag("title", shortened(name, 120))] if name else []
        parts.append(tag("circle", *tip, cx=x, cy=y, r=radius, fill=color, fill_opacity="0.75"))
        if name and len(points) <= _MOST_LABELLED:
            side, shift = ("start", 6) if x < _SIDE / 2 else ("end", -6)
            parts.append(tag("text", shortened(name, 18), x=x + shift, y=y + 4, text_anchor=side))
    box = {"viewBox": f"0 0 {_SIDE} {_SIDE}", "class_": "view"}
    return figure(caption, tag("svg", *parts, **box, role="img", aria_label=caption))


def bars(caption: str, names: Sequence[str], weights: Array, most: int = 12) -> Element:
    """The largest weights, each as a share of the sum of their sizes."""
    if not weights.any():
        return figure(caption, tag("p", "Every weight is zero."))
    shares = weights / np.abs(weights).sum()
    order = np.argsort(-np.abs(shares), kind="stable")
    most += len(order) == most + 1  # a single other might as well be named
    rows: list[list[Child]] = []
    for j in order[:most]:
        bar = tag("div", class_="bar", style=f"width:{abs(shares[j] / shares[order[0]]):.1%}")
        rows.append([tag("bdi", shortened(names[j], 60)), bar, f"{shares[j]:.1%}"])
    if len(rest := order[most:]):
        share = f"{np.abs(shares[rest]).sum():.1%}"
        rows.append([tag("em", f"{len(rest):,} others"), "", share])
    return figure(caption, table([], rows, class_="bars"))
