"""Every lesson and solution runs with its own assertions, and each page is the current one."""

import html
import re
import runpy

import cvxpy as cp
import matplotlib.pyplot as plt
import nbformat
import pytest
from markdown_it import MarkdownIt

import um2l_cvx as um
from formulations import notebooks, render
from formulations.render import CORE, FOLDER, LESSONS

FIGURE = r"!\[[^\n]+\]\((figures/[^)]+)\)"
UNANSWERED = "Not answered yet."
VERDICT = r"^(optimal|stationary|suboptimal|infeasible|undecided):"

pytestmark = pytest.mark.filterwarnings("error::UserWarning")  # such as an inaccurate solution's


def each(lessons):
    return pytest.mark.parametrize("lesson", lessons, ids=lambda lesson: lesson.stem)


def page_of(lesson):
    return lesson.with_suffix(".md").read_text(encoding="utf-8")


def prose_of(page):
    return re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)


def checks_in(book):
    """The line that grades each exercise."""
    last_lines = [cell.source.splitlines()[-1] for cell in book.cells]
    return [line for line in last_lines if line.startswith("grade(")]


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a script, which must draw the figures of a lesson's page and write no file."""
    shown = []

    def show():
        shown.append(plt.gcf())
        plt.close()

    def run(script, lesson):
        variables = runpy.run_path(str(script), run_name="__main__")
        assert len(shown) == len(re.findall(FIGURE, page_of(lesson))) > 0
        assert not list(tmp_path.iterdir())
        return variables

    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", show)
    monkeypatch.chdir(tmp_path)
    return run


@each(CORE)
def test_core_lesson_runs_and_tells_missing_right_and_wrong_answers_apart(
    lesson, run, capsys, monkeypatch
):
    judged, verify = [], um.verify

    def recording(problem, answer, **options):
        judged.append((problem, answer))
        return verify(problem, answer, **options)

    monkeypatch.setattr(um, "verify", recording)
    count = len(checks_in(notebooks.notebook(lesson)))
    grade = run(FOLDER / "solutions" / lesson.name, lesson)["grade"]  # it runs the lesson first
    *unanswered, solved = capsys.readouterr().out.split(UNANSWERED)
    assert len(unanswered) == count >= 3

    answers = judged[-count:]
    convex = [isinstance(problem, cp.Problem) or problem.is_convex for problem, _ in answers]
    right = ["optimal" if is_convex else "stationary" for is_convex in convex]
    assert re.findall(VERDICT, solved, flags=re.M) == right

    for problem, answer in answers:
        grade(problem, 0.8 * answer)
        assert capsys.readouterr().out.startswith(("suboptimal", "infeasible"))


@each([lesson for lesson in LESSONS if lesson not in CORE])
def test_gallery_lesson_runs(lesson, run):
    run(lesson, lesson)


@each(CORE)
def test_solutions_face_the_checks_of_their_lesson(lesson):
    empty, solved = (notebooks.notebook(lesson, solved=solved) for solved in (False, True))
    assert checks_in(solved) == checks_in(empty)
    assert not any("answer = None" in cell.source for cell in solved.cells)
    assert not any("**Solution" in cell.source for cell in empty.cells)


@each(LESSONS)
def test_page_holds_the_current_prose_and_code(lesson):
    output = rf"```text\n.*?\n```\n\n|{FIGURE}\n\n"
    written = re.sub(output, "", page_of(lesson), flags=re.S)
    assert written == render.page(lesson, lambda cell: []), "Run python formulations/render.py"


@each([*LESSONS, FOLDER.parent / "README.md", FOLDER.parent / "docs/models.md"])
def test_mathematics_survives_a_reader_that_parses_markdown_first(lesson):
    prose = prose_of(lesson.with_suffix(".md"))
    parsed = html.unescape(MarkdownIt().render(prose))
    formulas = re.findall(r"\$\$[^$]+\$\$|\$[^$]+\$", prose)
    assert formulas
    assert [formula for formula in formulas if formula not in parsed] == []
    assert "\\operatorname" not in prose  # GitHub refuses it


def test_links_lead_somewhere_and_reach_every_lesson_and_figure():
    reached = set()
    for page in FOLDER.rglob("*.md"):
        for name, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", prose_of(page)):
            target = (page.parent / name).resolve()
            assert target.is_file(), f"{page.name} links to {name}"
            reached.add(target)
            if anchor:
                headings = re.findall(r"^#+ (.+)", prose_of(target).lower(), flags=re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
    assert len(CORE) >= 8
    assert {*LESSONS, *FOLDER.rglob("*.md"), *FOLDER.rglob("*.png")} <= reached


def test_notebooks_name_a_kernel_link_to_each_other_and_spare_homework(tmp_path):
    homework = tmp_path / f"{CORE[0].stem}.ipynb"
    homework.write_text("mine")
    notebooks.write_notebooks(tmp_path)
    assert homework.read_text() == "mine"

    written, links = set(tmp_path.rglob("*.ipynb")), []
    assert len(written) == len(LESSONS)
    for path in written - {homework}:
        book = nbformat.read(path, as_version=4)
        nbformat.validate(book)
        assert book.metadata.kernelspec.name == "python3"
        prose = "\n".join(cell.source for cell in book.cells if cell.cell_type == "markdown")
        links += [(path.parent / name).resolve() for name in re.findall(r"\]\(([^)]+)\)", prose)]
    assert links
    assert all(link.is_file() for link in links)


def test_render_writes_mathematics_output_and_figures(tmp_path):
    lesson = tmp_path / "toy.py"
    lesson.write_text(
        "# %% [markdown]\n# Take $a_1^*$.\n#\n# $$\n# b_2\n# + c\n# $$\n\n"
        "# %%\nimport matplotlib.pyplot as plt\nx = 6\n\n"
        '# %% alt="A line."\nprint(7 * x)\nplt.plot([0, x])\nplt.show()\n'
    )
    page = render.render(lesson, tmp_path).read_text(encoding="utf-8")
    assert "Take $a_1^{\\ast}$.\n\n$$\nb_2 + c\n$$" in page
    assert "```text\n42\n```\n\n![A line.](figures/toy_1.png)" in page
    assert page.count("```text") == 1
    assert plt.imread(tmp_path / "figures/toy_1.png").std() > 0
