"""Every lesson runs with its own assertions, and its page is the current one."""

import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

from formulations import render

FOLDER = Path(render.__file__).parent
FIGURE = r"!\[[^\n]+\]\((figures/[^)]+)\)"
each_lesson = pytest.mark.parametrize("lesson", render.LESSONS, ids=lambda lesson: lesson.stem)


def page_of(lesson):
    return lesson.with_suffix(".md").read_text(encoding="utf-8")


@each_lesson
@pytest.mark.filterwarnings("error::UserWarning")  # such as CVXPY's about an inaccurate solution
def test_lesson_runs_and_draws_the_figures_of_its_page(lesson, tmp_path, monkeypatch):
    shown = []

    def show():
        shown.append(plt.gcf())
        plt.close()

    plt.switch_backend("agg")
    monkeypatch.setattr(plt, "show", show)
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(lesson), run_name="__main__")
    assert len(shown) == len(re.findall(FIGURE, page_of(lesson))) > 0
    assert not list(tmp_path.iterdir())


@each_lesson
def test_page_holds_the_current_prose_and_code(lesson):
    output = rf"```text\n.*?\n```\n\n|{FIGURE}\n\n"
    written = re.sub(output, "", page_of(lesson), flags=re.S)
    assert written == render.page(lesson, lambda cell: []), "Run python formulations/render.py"


@each_lesson
def test_mathematics_is_in_the_forms_that_github_renders(lesson):
    page = page_of(lesson)
    assert "$" not in re.sub(r"(?<![^\s(])\$`[^`\n]+`\$(?!\w)", "", page)
    assert "\\operatorname" not in page


def test_links_lead_somewhere_and_reach_every_lesson_and_figure():
    reached = set()
    for page in FOLDER.glob("*.md"):
        prose = re.sub(r"```.*?```", "", page.read_text(encoding="utf-8"), flags=re.S)
        for name, anchor in re.findall(r"\]\(([^)#]+)#?([^)]*)\)", prose):
            assert (FOLDER / name).is_file(), f"{page.name} links to {name}"
            reached.add(FOLDER / name)
            if anchor:
                text = (FOLDER / name).read_text(encoding="utf-8").lower()
                headings = re.findall(r"^#+ (.+)", text, flags=re.M)
                assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]
    assert len(render.LESSONS) >= 8
    assert {*render.LESSONS, *FOLDER.glob("*.md"), *FOLDER.glob("figures/*")} <= reached


def test_render_writes_mathematics_output_and_figures(tmp_path):
    lesson = tmp_path / "toy.py"
    lesson.write_text(
        "# %% [markdown]\n# Take $a_1$.\n#\n# $$\n# b_2\n# $$\n\n"
        "# %%\nimport matplotlib.pyplot as plt\nx = 6\n\n"
        '# %% alt="A line."\nprint(7 * x)\nplt.plot([0, x])\nplt.show()\n'
    )
    page = render.render(lesson, tmp_path).read_text(encoding="utf-8")
    assert "Take $`a_1`$.\n\n```math\nb_2\n```" in page
    assert "```text\n42\n```\n\n![A line.](figures/toy_1.png)" in page
    assert page.count("```text") == 1
    assert plt.imread(tmp_path / "figures/toy_1.png").std() > 0
