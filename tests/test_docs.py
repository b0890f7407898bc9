"""The manual's samples and commands run, and its links lead somewhere."""

import argparse
import json
import re
import runpy
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest import mock

import pytest
from typer.testing import CliRunner

import um2l_cvx as um
from um2l_cvx import check_proof
from um2l_cvx.cli._app import app

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
PAGES += [ROOT / "examples/README.md", ROOT / "formulations/README.md"]
PAGES += sorted([*ROOT.glob("validation/*.md"), *ROOT.glob("validation/[!.]*/*.md")])
CI = [line.strip() for line in (ROOT / ".ci/run").read_text("utf-8").splitlines()]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text("utf-8"), flags=re.S | re.M)


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text("utf-8"), flags=re.S | re.M)


class Parsed(BaseException):
    """A script has accepted its arguments."""


def parse_experiment(module, arguments):
    """An experiment takes minutes and needs data, so it runs only as far as its arguments."""
    parse = argparse.ArgumentParser.parse_args

    def stop(parser, given=None):
        parse(parser, arguments)
        raise Parsed

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(argparse.ArgumentParser, "parse_args", stop)
        with pytest.raises(Parsed):
            runpy.run_module(module, run_name="__main__")


def run_command(line):
    match shlex.split(line, comments=True):
        case [setting, *rest] if re.fullmatch(r"\w+_NUM_THREADS=\d+", setting):
            run_command(shlex.join(rest))
        case ["um2l-cvx", *arguments]:
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, f"{line}\n{result.output}"
            print(result.stdout)
        case ["python", "-m", module, *arguments] if module.startswith("validation."):
            parse_experiment(module, arguments)
        case ["python", "check_proof.py", *arguments]:
            shutil.copy(check_proof.__file__, ".")
            subprocess.run([sys.executable, "-I", "check_proof.py", *arguments], check=True)
        case ["python", script, *arguments] if script.startswith("formulations/"):
            shutil.copytree(ROOT / "formulations", "formulations", dirs_exist_ok=True)
            with mock.patch("sys.argv", [script, *arguments]):
                runpy.run_path(script, run_name="__main__")
        case ["jupyter", "lab", folder]:  # a server, which only a person can use
            assert list(Path(folder).glob("*.ipynb"))
        case ["pip", "install", "-e", project]:  # this needs a network
            assert set(re.findall(r"\w+", project)) <= set(PROJECT["optional-dependencies"])
        case ["csdp", *_] as words:
            if not shutil.which("csdp"):
                pytest.skip("CSDP is not installed")
            subprocess.run(words, check=True)
        case ["python3", "-m", "venv", ".venv"] | [".", ".venv/bin/activate"]:
            pass  # .ci/run makes an environment of its own
        case _:
            assert line in CI, "Neither this test nor .ci/run runs this command."


@pytest.mark.filterwarnings("ignore:.* found in sys.modules")  # one experiment imports another
@each_page
def test_samples_run_in_order_and_print_what_is_shown(page, tmp_path, monkeypatch, capsys):
    shutil.copytree(ROOT / "examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    variables = {}
    for language, text in blocks(page):
        match language:
            case "python":
                exec(compile(text, page.name, "exec"), variables)
            case "sh":
                for line in re.split(r"\n| && ", text.replace("\\\n", "").strip()):
                    run_command(line)
            case "text":
                assert text in capsys.readouterr().out
            case "json":
                if "problem" in json.loads(text):
                    Path("sample.json").write_text(text, "utf-8")
                    assert um.solve(um.read_problem("sample.json")).status == "optimal"
            case _:  # tests/cli runs the Octave solver and its command
                assert language in ("matlab", "console", "csv", "")


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", prose(page)):
        path = page.parent / target if target else page
        assert path.is_file(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", prose(path).lower(), flags=re.M)
            assert anchor in [re.sub(r"[^\w -]", "", h).replace(" ", "-") for h in headings]


@each_page
def test_the_source_files_that_a_page_names_exist(page):
    folders = "um2l_cvx", "tests", "validation", "examples", "formulations"
    files = [path.as_posix() for folder in folders for path in (ROOT / folder).rglob("*.py")]
    named = re.findall(r"`([\w/]+\.py|[\w/]+/)`", prose(page)) if page.stem != "data" else []
    assert [name for name in named if not any(f"/{name}" in path for path in files)] == []


def test_one_page_lists_every_problem():
    page = (ROOT / "docs/models.md").read_text("utf-8")
    problems = {name for name in um.__all__ if name.endswith("Problem")}
    assert problems - set(re.findall(r"(?m)^\| \[?`(\w+)`", page)) == {"Problem", "ConicProblem"}


def test_the_sceptic_is_told_of_all_that_the_core_may_rest_on():
    contract = (ROOT / "pyproject.toml").read_text().partition("the sceptic's list")[2]
    trusted = re.findall(r"\*\* -> um2l_cvx\.([\w.]+)", contract.partition("#")[0])
    page = (ROOT / "docs" / "audit.md").read_text()
    assert "_numerics.linalg" in trusted
    assert [name for name in trusted if f"`{name.replace('.', '/')}.py`" not in page] == []
