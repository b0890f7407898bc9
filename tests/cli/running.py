"""Run a command or a reader in this process."""

import json
import shlex
from dataclasses import fields

from typer.testing import CliRunner

from um2l_cvx.cli._app import app
from um2l_cvx.cli._options import SourceOptions, TableOptions
from um2l_cvx.cli.tables import comparisons, dataset


def printed(line, *more, code=0):
    result = CliRunner().invoke(app, [*shlex.split(line), *more], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result.stdout


def run(line, *more, code=0):
    return json.loads(printed(line, *more, "--json", code=code))


def refusal(line):
    return run(line, code=2)["error"]


def _with_options(reader):
    """A reader that takes the fields of the command line's options as keywords."""

    def read(path, **given):
        table, source = (
            kind(**{each.name: given.pop(each.name) for each in fields(kind) if each.name in given})
            for kind in (TableOptions, SourceOptions)
        )
        return reader(path, table, source, **given)

    return read


read_dataset = _with_options(dataset.read_dataset)
read_comparisons = _with_options(comparisons.read_comparisons)
