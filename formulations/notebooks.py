"""Write the lessons as Jupyter notebooks: ``python formulations/notebooks.py FOLDER``."""

import argparse
import re
from pathlib import Path

import jupytext
from nbformat import NotebookNode

SOURCE = Path(__file__).resolve().parent
KERNEL = {"name": "python3", "display_name": "Python 3", "language": "python"}


def relink(link: re.Match[str]) -> str:
    """A link to a lesson leads to its notebook. Other pages are not there, and lose their links."""
    text, page = link.groups()
    return text if re.search("README|docs/|validation/", page) else f"[{text}]({page}.ipynb)"


def notebook(lesson: Path, *, solved: bool = False) -> NotebookNode:
    """A lesson, or with ``solved`` the lesson with its solutions in place of the empty answers."""
    book = jupytext.read(lesson, fmt="py:percent")
    solutions = SOURCE / "solutions" / lesson.name
    if solved and solutions.exists():
        # After the cell that runs the lesson, each solution has one of prose and one of code.
        answers = iter(jupytext.read(solutions, fmt="py:percent").cells[1:])
        cells = []
        for cell in book.cells:
            empty = "exercise" in cell.metadata.get("tags", [])
            cells += [next(answers), next(answers)] if empty else [cell]
        book.cells = cells
    for cell in book.cells:
        if cell.cell_type == "markdown":
            cell.source = re.sub(r"\[([^][]+)\]\(([^)#]+)\.md[^)]*\)", relink, cell.source)
    book.metadata = {"kernelspec": KERNEL, "language_info": {"name": "python"}}
    return book


def write_notebooks(folder: Path, *, solved: bool = False) -> None:
    """A notebook that exists is kept, since it may hold somebody's homework."""
    for lesson in sorted([*SOURCE.glob("[0-9]*.py"), *SOURCE.glob("gallery/*.py")]):
        target = folder / lesson.relative_to(SOURCE).with_suffix(".ipynb")
        if target.exists():
            print(f"kept  {target}, which exists already")
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        jupytext.write(notebook(lesson, solved=solved), target)
        print(f"wrote {target}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Write the lessons as Jupyter notebooks.")
    parser.add_argument("folder", type=Path, help="where to write; existing notebooks are kept")
    parser.add_argument("--solutions", action="store_true", help="fill in the exercises")
    arguments = parser.parse_args()
    try:
        write_notebooks(arguments.folder, solved=arguments.solutions)
    except OSError as error:
        parser.error(str(error))
