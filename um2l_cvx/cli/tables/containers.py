"""What the readers share: what is sought, choosing a part of a file, and why a library failed."""

import os
import zipfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.tables.cells import listed, quoted
from um2l_cvx.cli._options import TableOptions
from um2l_cvx.files.disk import PathLike, refuse_above

#: The usual names of the array or sheet of features.
FEATURES = ("X", "data", "features", "fea")


class Sought(NamedTuple):
    options: TableOptions
    expected: Sequence[str] = ()  # names of columns, which help to find the header
    parts: Sequence[str] = FEATURES  # where to look, among several sheets, arrays or members
    features: list[str] | int | None = None  # a model's, which a sparse file is made to fit


def first_bytes(path: PathLike) -> bytes:
    """None of a pipe, which can be read only once."""
    if not os.path.isfile(path):
        return b""
    with open(path, "rb") as file:
        return file.read(4096)


def is_binary(head: bytes) -> bool:
    """Programs also write plain text under endings such as .mat and .xls. UTF-16 is text."""
    return 0 in head and not head.startswith((b"\xff\xfe", b"\xfe\xff"))


@contextmanager
def reading(path: PathLike, kind: str, remedy: str = "Save or copy it again.") -> Iterator[None]:
    """A library meets damage as anything from a bad checksum to a missing key."""
    try:
        yield
    except (InputError, MemoryError, FileNotFoundError, PermissionError, Warning):
        raise
    except Exception as error:
        raise InputError(
            f"{path} is damaged, or is no {kind} that can be read "
            f"({type(error).__name__}: {error}). {remedy}"
        ) from error


def open_zip(file: Any, path: str, limit: int) -> zipfile.ZipFile:
    """zipfile never gives more of a member than its declared size, so this bounds the work."""
    archive = zipfile.ZipFile(file)
    refuse_above(sum(entry.file_size for entry in archive.infolist()), limit, path)
    return archive


def choose_part(path: PathLike, kind: str, names: list[str], asked: str | None, usual: Any) -> str:
    """The part asked for, by name or number from 1; else one of a usual name, or the only one."""
    if not names:
        raise InputError(f"{path} holds no {kind} with data.")
    for wanted in usual if asked is None else [asked]:
        alike = [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
        if wanted in names or len(alike) == 1:
            return wanted if wanted in names else alike[0]
    if asked is None and len(names) == 1:
        return names[0]
    if asked is not None and asked in map(str, range(1, len(names) + 1)):
        return names[int(asked) - 1]
    lacks = "" if asked is None else f", but not {quoted(asked)}"
    option = "--array" if kind == "arrays" else "--sheet"
    raise InputError(
        f"{path} holds the {kind} {listed(names)}{lacks}. Choose one with {option}; or, for a file "
        "given to an option such as --triplets, name it after that option."
    )
