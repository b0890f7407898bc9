"""The commands, gathered."""

import io
import sys
from importlib.metadata import version
from typing import Any

import typer
from typer.core import TyperCommand

from um2l_cvx.cli._apply import neighbors, predict, transform
from um2l_cvx.cli._check import crosscheck, demo, export, prove, verify
from um2l_cvx.cli._check_solver import check_solver
from um2l_cvx.cli._fit import evaluate, fit, models
from um2l_cvx.cli._report import as_command


class _Grouped(TyperCommand):
    """Lists options under their titles, which Typer does only in its marked-up help."""

    def format_options(self, ctx: Any, formatter: Any) -> None:
        panels: dict[str, list[Any]] = {"Arguments": [], "Options": []}
        for each in self.get_params(ctx):
            plain = "Arguments" if each.param_type_name == "argument" else "Options"
            title = getattr(each, "rich_help_panel", None)
            if record := each.get_help_record(ctx):
                panels.setdefault(title if isinstance(title, str) else plain, []).append(record)
        for title, records in panels.items():
            if records:
                with formatter.section(title):
                    formatter.write_dl(records)


# Plain help and errors: usage errors quote what the user typed, which must not pass for markup.
app = typer.Typer(add_completion=False, no_args_is_help=True, rich_markup_mode=None)
_LEARNING = demo, models, fit, evaluate, predict, neighbors, transform
for _command in *_LEARNING, crosscheck, verify, prove, export, check_solver:
    app.command(cls=_Grouped)(as_command(_command))


@app.callback(invoke_without_command=True, context_settings={"help_option_names": ["-h", "--help"]})
def _root(asked: bool = typer.Option(False, "--version", help="Show the version.")) -> None:
    """Metric and kernel learning that proves how good its answers are.

    \b
    Examples:
      um2l-cvx demo
      um2l-cvx evaluate lmnn iris.csv --label species --report iris.html
      um2l-cvx fit lmnn iris.csv --label species --out iris.um2l
      um2l-cvx predict iris.um2l new.csv
      um2l-cvx verify lmnn iris.csv M.mat --label species

    Exit status: 0 success, 1 a check failed, 2 bad input, 130 interrupted.
    """
    if asked:
        print(f"um2l-cvx {version('um2l-cvx')}")
        raise typer.Exit


def main() -> None:
    """Run ``um2l-cvx``."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="replace")
    app(prog_name="um2l-cvx")
