"""The command line."""

from um2l_cvx.cli._app import main

__all__ = ["main"]
