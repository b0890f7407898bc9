"""What the plots share: the optional imports, a grid of panels, and names that stay plain text."""

import math
from importlib import import_module
from typing import TYPE_CHECKING, Any

import numpy as np

from um2l_cvx._base.errors import InputError

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

#: For any text that a caller wrote: "$" and "\\" mean themselves.
PLAIN: dict[str, Any] = {"parse_math": False, "usetex": False}
BESIDE: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "fontsize": "small"}


def optional(module: str) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise ImportError(
            f"This plot needs {module.partition('.')[0]}, which could not be imported. "
            "Install it with: pip install 'um2l-cvx[plot]'"
        ) from error


def panels(count: int, size: tuple[float, float], ax: Any) -> "tuple[Figure, list[Axes]]":
    """The caller's axes, or else a new figure with panels of ``size`` inches in even rows."""
    if ax is None:
        rows = math.ceil(count / 3)
        columns = math.ceil(count / rows)
        figure = optional("matplotlib.pyplot").figure(
            figsize=(size[0] * columns, size[1] * rows), layout="compressed"
        )
        return figure, [figure.add_subplot(rows, columns, k + 1) for k in range(count)]
    axes, kind = list(np.ravel(ax)), optional("matplotlib.axes").Axes
    if len(axes) not in (1, count) or not all(isinstance(each, kind) for each in axes):
        raise InputError(f"ax must be one Axes, or one for each of the plot's {count} panels.")
    if len(axes) < count:
        axes[0].set_axis_off()
        axes = [axes[0].inset_axes((k / count, 0, 0.75 / count, 1)) for k in range(count)]
    return axes[0].figure, axes


def legend(ax: "Axes", handles: list[Any], names: list[str], **options: Any) -> None:
    """The names are set afterwards, since matplotlib would drop one that begins with "_"."""
    texts = ax.legend(handles, [" "] * len(handles), **options).get_texts()
    for text, name in zip(texts, names, strict=True):
        text.set(text=name, **PLAIN)


def as_names(names: Any, count: int, name: str = "feature_names") -> list[str]:
    """One line of text for each feature; by default its number."""
    if isinstance(names, str):
        raise InputError(f"{name} must be a list with one entry for each feature, not one string.")
    listed = [one_line(each) for each in (range(count) if names is None else names)]
    if len(listed) != count:
        raise InputError(f"{name} has {len(listed)} entries, but there are {count} features.")
    return listed


def one_line(value: object) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in str(value))


def shortened(text: str, width: int = 28) -> str:
    """Without its middle if it is long, since names tend to differ at their ends."""
    return text if len(text) <= width else f"{text[: width // 2 - 1]}…{text[-(width // 2) :]}"
