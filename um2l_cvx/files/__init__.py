"""Saved models, and readers for the files that the command line takes."""

from um2l_cvx.files._archive import load, save

__all__ = ["load", "save"]
