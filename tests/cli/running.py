"""Run a command in this process, and give its JSON."""

import json
import shlex

from typer.testing import CliRunner

from um2l_cvx.cli._app import app


def run(line, *more, code=0):
    result = CliRunner().invoke(app, [*shlex.split(line), *more, "--json"], catch_exceptions=False)
    assert result.exit_code == code, result.output
    return json.loads(result.stdout)


def refusal(line):
    return run(line, code=2)["error"]
