"""Bytes to text on the way in; whole files or nothing on the way out."""

import bz2
import gzip
import io
import lzma
import os
import re
import secrets
import signal
import threading
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

from um2l_cvx._base.errors import InputError, TooLargeError

PathLike: TypeAlias = str | os.PathLike[str]

MAX_TEXT_BYTES = 2**28  # after decompression
MAX_ARRAY_BYTES = 2**33  # of the arrays in one file

_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("cp932", "gb18030", "cp949", "big5hkscs", *(f"cp{page}" for page in range(1250, 1257))),
)
_OTHERWISE = "It may be damaged, or in a format that is not read. Save the table as CSV or .xlsx."
_COMPRESSED: dict[str, Any] = {".bz2": bz2.open, ".xz": lzma.open}


def refuse_above(size: int, limit: int, path: PathLike) -> None:
    if size > limit:
        raise TooLargeError(
            f"{path} holds more than {limit / 2**20:,.0f} MiB, the limit for this kind of file. "
            "Use a part of it, or pass arrays from Python."
        )


def read_text(path: PathLike, encoding: str | None = None) -> str:
    """The text of a plain or compressed file."""
    return decode(read_bytes(path), path, encoding)


def read_bytes(path: PathLike) -> bytes:
    with open(path, "rb") as file:
        refuse_above(os.fstat(file.fileno()).st_size, MAX_TEXT_BYTES, path)
        gzipped = file.peek(2).startswith(b"\x1f\x8b")  # a pipe has no name to go by
        unpack = gzip.open if gzipped else _COMPRESSED.get(Path(path).suffix.lower())
        try:
            data = (unpack(file) if unpack else file).read(MAX_TEXT_BYTES + 1)
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            kind = "gzip" if gzipped else Path(path).suffix
            raise InputError(
                f"{path} is a damaged {kind} file ({error}). Copy it again."
            ) from error
    refuse_above(len(data), MAX_TEXT_BYTES, path)
    return data


def encoding_of(data: bytes) -> str:
    """Unicode, or a Windows code page.

    chardet judges prose, so it is shown each unusual word of a table once, and no numbers. Accents
    that all stand alone are too little for it, and are taken for Western ones.
    """
    sample = data[:4096]
    if 0 not in sample and not sample.startswith((b"\xff\xfe", b"\xfe\xff")):
        if data.isascii():
            return "utf-8"
        lines = islice((line for line in io.BytesIO(data) if not line.isascii()), 10_000)
        words = dict.fromkeys(re.findall(rb'[^\s,;"]+', b"".join(lines)))
        sample = b" ".join(word for word in words if not word.isascii())
        if not re.search(rb"[\x80-\xff]{2}", sample):
            return "cp1252"
    from chardet import detect

    return detect(sample, include_encodings=_ENCODINGS, compat_names=False)["encoding"] or "utf-8"


def decode(data: bytes, path: PathLike, encoding: str | None = None) -> str:
    encoding = encoding or encoding_of(data)
    try:
        text = data.decode(encoding)
    except LookupError:
        raise InputError(f"Unknown encoding {encoding!r}. Try utf-8 or cp1252.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise InputError(
            f"{path}, line {line}: this is not valid {encoding}. If the file is text, save it as "
            f"UTF-8, or name its encoding with --encoding. {_OTHERWISE}"
        ) from None
    if "\0" in text:
        raise InputError(f"{path} holds a zero byte, which text does not. {_OTHERWISE}")
    return text.replace("\ufeff", "").rstrip("\x1a")  # marks survive inside concatenated files


def require_writable(path: PathLike) -> None:
    """Refuse a destination now, rather than after the work that would fill it."""
    target = Path(path)
    if target.is_dir():
        raise InputError(f"Cannot write {path}: it is a folder. Name a file.")
    if not target.parent.is_dir():
        raise InputError(f"Cannot write {path}: there is no folder {target.parent}. Create it.")
    if not os.access(target if target.exists() else target.parent, os.W_OK):
        raise InputError(f"Cannot write {path}: permission denied. Choose another place.")


@contextmanager
def replacing(path: PathLike) -> Iterator[BinaryIO]:
    """A file that takes the place of ``path`` once it is complete, and vanishes otherwise."""
    require_writable(path)
    if os.path.exists(path) and not os.path.isfile(path):  # a pipe or a device must stay one
        with open(path, "wb") as stream:
            yield stream
        return
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{secrets.token_hex(8)}.part")
    with _removed_at_the_end(draft):
        with open(draft, "xb") as file:
            if target.exists():
                draft.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(target)


@contextmanager
def _removed_at_the_end(draft: Path) -> Iterator[None]:
    """SIGTERM ends a process without running ``finally``, so it needs a handler of its own.

    The process still dies of the signal. A handler of the caller's is left in charge.
    """

    def terminate(*_: object) -> None:
        draft.unlink(missing_ok=True)
        signal.signal(signal.SIGTERM, signal.SIG_DFL)
        signal.raise_signal(signal.SIGTERM)

    may_handle = threading.current_thread() is threading.main_thread()
    handles = may_handle and signal.getsignal(signal.SIGTERM) == signal.SIG_DFL
    try:
        if handles:
            signal.signal(signal.SIGTERM, terminate)
        yield
    finally:
        draft.unlink(missing_ok=True)
        if handles:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)
