"""``save`` and ``load``: a zip archive of one JSON manifest and NumPy arrays, without pickle."""

import json
import math
import zipfile
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray

from um2l_cvx._base.errors import DataWarning, InputError, TooLargeError, muted, warn
from um2l_cvx.files._codec import Decoder, Encoder, Refused
from um2l_cvx.files.disk import MAX_ARRAY_BYTES, PathLike, refuse_above, replacing

FORMAT, FORMAT_VERSION = "um2l-cvx", 3

_MANIFEST = "manifest.json"
_OTHER_FORMATS = (".json", ".mat", ".npy", ".npz", ".csv", ".xlsx", ".pkl", ".dat-s", ".cbf")


def save(thing: object, path: PathLike) -> None:
    """Write an estimator, a problem, a solution or a proof; or a list or dict of them.

    The file appears only once it is complete. A fitted estimator includes its training data.
    """
    encoder = Encoder()
    manifest = {
        "format": FORMAT,
        "version": FORMAT_VERSION,
        "written_by": version("um2l-cvx"),
        "content": encoder.encode(thing),
    }
    text = json.dumps(manifest, allow_nan=False)
    size = len(text) + sum(array.nbytes + 256 for array in encoder.arrays)
    refuse_above(size, MAX_ARRAY_BYTES, f"What is to be saved as {path}")
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(_MANIFEST), text, zipfile.ZIP_DEFLATED)
        for at, array in enumerate(encoder.arrays):
            with archive.open(zipfile.ZipInfo(f"arrays/{at}.npy"), "w", force_zip64=True) as member:
                np.lib.format.write_array(member, array, allow_pickle=False)
    if (suffix := Path(path).suffix.lower()) in _OTHER_FORMATS:
        warn(
            f"{path} is not a {suffix} file: save writes um2l-cvx's own archive under any name, "
            "and um2l_cvx.load opens it. The usual ending is .um2l. um2l_cvx.export writes a "
            "problem in the formats of other programs."
        )


def load(path: PathLike) -> Any:
    """Read what ``save`` wrote, in this release or an earlier one. No code in the file is run."""
    with open(path, "rb") as file:
        try:
            return _read(file, path)
        except (TooLargeError, MemoryError, ImportError):
            raise
        except Refused as error:
            raise InputError(f"{path} {error}") from None
        except Exception as error:  # damage shows as anything from a bad checksum to a missing key
            raise InputError(
                f"{path} is damaged, or was not written by um2l_cvx.save "
                f"({type(error).__name__}: {error}). Copy or save it again."
            ) from error


def _read(file: BinaryIO, path: PathLike) -> Any:
    with zipfile.ZipFile(file) as archive:
        refuse_above(sum(entry.file_size for entry in archive.infolist()), MAX_ARRAY_BYTES, path)
        manifest = json.loads(archive.read(_MANIFEST))
        if manifest["format"] != FORMAT or manifest["version"] < 1:
            raise ValueError("it names another format")
        if manifest["version"] > FORMAT_VERSION:
            raise Refused(
                f"is in the newer format version {manifest['version']}, and this release "
                f"reads up to version {FORMAT_VERSION}. Upgrade um2l-cvx to open it."
            )
        with muted(DataWarning):  # given when the problem was first built
            decoder = Decoder(lambda at: _array(archive, f"arrays/{at}.npy"))
            return decoder.decode(manifest["content"])


def _array(archive: zipfile.ZipFile, name: str) -> NDArray[Any]:
    npy = np.lib.format
    with archive.open(name) as member:
        first = npy.read_magic(member) == (1, 0)
        read_header = npy.read_array_header_1_0 if first else npy.read_array_header_2_0
        shape, _, dtype = read_header(member)
        if member.tell() + math.prod(shape) * dtype.itemsize != archive.getinfo(name).file_size:
            raise ValueError(f"{name} has the wrong size")
        member.seek(0)
        return npy.read_array(member, allow_pickle=False)  # reading to the end checks the CRC
