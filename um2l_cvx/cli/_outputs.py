"""The files that a command may write. One that exists gives way only to another of its kind."""

import json
import os
import re
import zipfile
from collections.abc import Callable, Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from um2l_cvx._base.errors import DataWarning, InputError, muted
from um2l_cvx.cli._options import TableOptions
from um2l_cvx.cli._report import FAILURES, explained
from um2l_cvx.files import read_problem
from um2l_cvx.files.disk import read_text, require_writable

#: Endings that promise a format. A name with any other, or with none, promises nothing.
_PROMISING = re.compile(
    r"\.(arff|arrow|bz2|cbf|csv|dat-s|docx|feather|gz|gzip|h5|hdf5|html?|joblib|jsonl?|mat|md|npy"
    r"|npz|ods|onnx|parquet|pdf|pickle|pkl|png|pq|rds|svg|svm|tsv|um2l|xls[bmx]?|xml|xz|zip|zst)"
)
_TABLES = (".csv", ".tsv", ".gz", ".bz2", ".xz", ".xlsx", ".parquet", ".npy")


@dataclass(frozen=True)
class Kind:
    name: str
    endings: Collection[str]
    is_in: Callable[[Path], object]  # it may also raise, on a file of another kind
    any_name: bool = False  # whether --force writes it under an ending of another format


def _is_saved(path: Path) -> bool:
    with zipfile.ZipFile(path) as archive, archive.open("manifest.json") as manifest:
        return b'"um2l-cvx"' in manifest.read(100)


def _is_page(path: Path) -> bool:
    return bool(re.search(r">Written by um2l-cvx [^<]*</p></body></html>\s*$", read_text(path)))


def _is_exported(path: Path) -> bool:
    if path.suffix.lower() == ".json":
        return {"problem", "args"} <= _keys(path) <= {"problem", "args", "fix"}
    if path.suffix.lower() in (".dat-s", ".cbf"):
        return bool(re.match(r"[*#] \w+Problem\n", read_text(path)))
    return bool(read_problem(path))


def _keys(path: Path) -> set[str]:
    return set(json.loads(read_text(path)))


MODEL = Kind("a saved model", (".um2l", ".zip"), _is_saved, any_name=True)
PAGE = Kind("a report", (".html", ".htm"), _is_page, any_name=True)
PROBLEM = Kind("an exported problem", (".json", ".npz", ".mat", ".dat-s", ".cbf"), _is_exported)
PROOF = Kind("a proof", (".json",), lambda path: {"lower", "upper", "multipliers"} <= _keys(path))


def table_kind(names: Sequence[str] | None = None, n_rows: int | None = None) -> Kind:
    """A table with these columns, or an array of this size. Until that is known, any file."""

    def is_in(path: Path) -> bool:
        from um2l_cvx.cli.tables.formats import read_table

        if names is None:
            return True
        found = read_table(path, TableOptions(header=True), expected=names)
        if found.names is None:
            return found.width == len(names) and n_rows in (None, len(found))
        return found.names == list(names)

    return Kind("a table with the same columns", _TABLES, is_in)


def matrix_kind(matrix: Any = None) -> Kind:
    """A matrix of the shape of this one. Until there is one, any matrix."""

    def is_in(path: Path) -> bool:
        from um2l_cvx.cli.tables.matrix import holds_matrix

        return holds_matrix(path, None if matrix is None else matrix.shape)

    return Kind("a matrix of the same shape", (*_TABLES, ".mat"), is_in)


class Outputs:
    """The files of one command. ``inputs`` may hold anything beside its paths."""

    def __init__(self, force: bool, *inputs: object) -> None:
        self.force, self.errors = force, list[str]()
        self._used: dict[object, Path] = {p: p for p in inputs if isinstance(p, Path)}

    def require(self, path: Path | None, kind: Kind) -> None:
        """Refuse a destination before the work, and again once more is known of what it gets.

        Only when a file exists can a disk that ignores case show that two names are one.
        """
        if path is None:
            return
        require_writable(path)
        for key, other in self._used.items():
            if key != kind.name and _same_file(path, other):
                alias = "" if path == other else f", as {other}"
                raise InputError(f"This command already uses {path}{alias}. Write to another file.")
        self._used[kind.name] = path
        exists = path.is_file() and path.stat().st_size > 0
        if exists and not self.force and not _holds(path, kind):
            raise InputError(
                f"{path} exists, and is not {kind.name}. Write to another file, or replace it "
                "with --force."
            )
        ending = path.suffix.lower()
        misnamed = _PROMISING.fullmatch(ending) and ending not in kind.endings
        if misnamed and not (kind.any_name and (self.force or exists)):
            raise InputError(
                f"{path}: this output is not written as {ending}. End the name in "
                f"{', '.join(kind.endings)}{', or insist with --force' * kind.any_name}."
            )

    @contextmanager
    def writing(self, path: Path) -> Iterator[None]:
        """Note why an output failed, and go on: the result and the others must not be lost."""
        try:
            yield
        except FAILURES as error:
            self.errors.append(f"{path} was not written. {explained(error)}")


def _holds(path: Path, kind: Kind) -> bool:
    with suppress(Exception), muted(DataWarning):  # what cannot be read is not ours to replace
        return bool(kind.is_in(path))
    return False


def _same_file(one: Path, other: Path) -> bool:
    """Two names may differ and still be one file: by a link, or on a disk that ignores case."""
    if one.exists() and other.exists():
        return one.samefile(other)
    return os.path.realpath(one) == os.path.realpath(other)
