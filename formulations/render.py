"""Run the lessons and write their pages: ``python formulations/render.py [LESSON.py ...]``."""

import argparse
import io
import re
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any
from unittest.mock import patch

import jupytext
import matplotlib.pyplot as plt
from PIL import Image

FOLDER = Path(__file__).resolve().parent
CORE = sorted(FOLDER.glob("[0-9]*.py"))
LESSONS = CORE + sorted(FOLDER.glob("gallery/*.py"))
STYLE = {"font.size": 9, "axes.titlesize": 10, "savefig.dpi": 100}

Cell = Any  # a notebook cell: its cell_type, source and metadata


def portable_math(prose: str) -> str:
    """Each formula on one line, without the characters that GitHub would read as Markdown."""

    def respell(formula: re.Match[str]) -> str:
        tex = formula[0].replace("\\\\", r"\cr").replace(r"\,", r"\thinspace ")
        tex = re.sub(r"(?<=[])}])_", " _ ", tex)  # after a bracket it would start an emphasis
        tex = " ".join(tex.replace("*", r"{\ast}").split())
        return f"$$\n{tex[3:-3]}\n$$" if tex.startswith("$$") else tex

    return re.sub(r"\$\$[^$]+\$\$|\$[^$]+\$", respell, prose)


def page(lesson: Path, run: Callable[[Cell], list[str]]) -> str:
    """The lesson as Markdown, with the blocks that ``run`` returns after each code cell."""
    blocks = [f"<!-- Written by render.py. Edit {lesson.name} instead. -->"]
    for cell in jupytext.read(lesson, fmt="py:percent").cells:
        if cell.cell_type == "markdown":
            blocks.append(portable_math(cell.source))
        else:
            blocks += [f"```python\n{cell.source}\n```", *run(cell)]
    index = "README.md" if lesson.parent.name != "gallery" else "../README.md"
    blocks.append(f"[All lessons]({index}) · [Run this one]({lesson.name})")
    return "\n\n".join(blocks) + "\n"


def save_figure(path: Path) -> None:
    """Write the current figure with a palette, which makes a smaller file."""
    full = io.BytesIO()
    plt.savefig(full, format="png")
    plt.close()
    path.parent.mkdir(exist_ok=True)
    small = Image.open(full).convert("RGB").quantize(128, Image.Quantize.MAXCOVERAGE)
    small.save(path, optimize=True)


def render(lesson: Path, folder: Path) -> Path:
    """Run a lesson, and write its page and figures under ``folder``.

    A cell that draws one figure describes it in its header: ``# %% alt="What it shows."``.
    """
    namespace: dict[str, Any] = {"__name__": "__main__"}
    figures: list[str] = []

    def run(cell: Cell) -> list[str]:
        code = compile(cell.source, f"<a cell of {lesson.name}>", "exec")
        with redirect_stdout(io.StringIO()) as printed:
            exec(code, namespace)
        shown = printed.getvalue() and "exercise" not in cell.metadata.get("tags", [])
        blocks = [f"```text\n{printed.getvalue().rstrip()}\n```"] if shown else []
        if plt.get_fignums():
            figures.append(f"figures/{lesson.stem}_{len(figures) + 1}.png")
            save_figure(folder / figures[-1])
            blocks.append(f"![{cell.metadata['alt']}]({figures[-1]})")
        return blocks

    plt.switch_backend("agg")
    plt.close("all")
    with plt.rc_context(STYLE), patch.object(plt, "show"):
        text = page(lesson, run)
    target = folder / f"{lesson.stem}.md"
    target.write_text(text, encoding="utf-8")
    return target


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Run lessons and write their Markdown pages.")
    parser.add_argument("lessons", nargs="*", type=Path, default=LESSONS, help="all by default")
    for chosen in parser.parse_args().lessons:
        print(render(chosen, chosen.parent))
