"""The formats that declare their columns: Parquet, ARFF and svmlight."""

import io
import re
from collections.abc import Iterator
from dataclasses import replace
from typing import BinaryIO

import arff
import numpy as np
import pandas as pd

from um2l_cvx._base.errors import InputError
from um2l_cvx._base.tables.table import Table, require_size
from um2l_cvx.cli.tables.containers import Sought, reading, require_library
from um2l_cvx.files import disk

RELATION = re.compile(r"\s*+(?:%[^\n]*+\s*+)*+@relation\s", re.IGNORECASE)
_ATTRIBUTE = re.compile(r"""@attribute\s+('(?:\\.|[^'\\])*'|"[^"]*"|[^\s{]+)\s*(.*)""", re.I)
_ARFF_KINDS = {"date": "string", "integer": "real", "real": "real"}
_JAVA_DATES = {"yyyy": "%Y", "yy": "%y", "MMM": "%b", "MM": "%m", "dd": "%d", "HH": "%H"}
_JAVA_DATES |= {"mm": "%M", "ss": "%S", "SSS": "%f", "Z": "%z"}
_SVMLIGHT_ROW = re.compile(r"[-+\d.,eE]+([ \t]+(?:qid|\d+):[-+\d.eE]+)*")


def read_parquet(file: BinaryIO, path: str) -> Table:
    arrow = require_library("pyarrow", "parquet", path)
    parquet = require_library("pyarrow.parquet", "parquet", path)
    with reading(path, "Parquet file"):
        metadata = parquet.read_metadata(file)
        groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
        chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
        if metadata.num_rows == 0:
            raise InputError(f"{path} has no rows of data.")
        cells = sum(chunk.num_values for chunk in chunks)
        require_size(path, metadata.num_rows, cells // metadata.num_rows)
        size = sum(c.total_uncompressed_size for c in chunks if "BYTE_ARRAY" in c.physical_type)
        disk.refuse_above(size, disk.MAX_TEXT_BYTES, path)
        # As a dictionary, a text that is repeated in every row can be measured before it is.
        source = parquet.ParquetFile(file, read_dictionary=[c.path for c in metadata.schema])
        frame = source.read(use_threads=False).to_pandas(integer_object_nulls=True)
    coded = frame.select_dtypes("category")
    counts = (each for name in coded for each in coded[name].value_counts().items())
    disk.refuse_above(sum(len(str(word)) * n for word, n in counts), disk.MAX_TEXT_BYTES, path)
    schema = metadata.schema.to_arrow_schema()
    described = (schema.pandas_metadata or {}).get("columns", ())
    nominal = {field.name for field in schema if arrow.types.is_dictionary(field.type)}
    nominal |= {each["name"] for each in described if each["pandas_type"] == "categorical"}
    kinds = dict.fromkeys(coded, "object") | {n: "category" for n in frame if str(n) in nominal}
    return Table.of_frame(frame.astype(kinds), path)


def read_arff(data: bytes, path: str) -> Table:
    """The label is the attribute named class, or else the last if it is nominal."""
    line, kinds, lines, rows = 0, [], [], []

    def stream() -> Iterator[str]:
        """The library refuses dates, truncates integers, and is strict about spaces."""
        nonlocal line
        for content in map(str.strip, io.TextIOWrapper(io.BytesIO(data), "utf-8")):
            line += 1
            if declared := _ATTRIBUTE.fullmatch(content):
                kinds.append(declared[2])
                kind = _ARFF_KINDS.get(re.split(r"\W", declared[2])[0].lower(), declared[2])
                content = f"@attribute {declared[1]} {kind}"
            yield "@relation table" if RELATION.match(content) else content

    with reading(path, "ARFF file", "Correct it."):
        try:
            parsed = arff.load(stream(), return_type=arff.DENSE_GEN)
            require_size(path, data.count(b"\n") - data.count(b"\n%") - line, len(kinds))
            for row in parsed["data"]:
                lines.append(line)
                rows.append(row)
        except arff.ArffException as error:
            raise InputError(
                f"{path}, line {line}: not valid ARFF ({type(error).__name__}). A row has one "
                "value for each attribute, as declared, and quotes any with spaces or commas."
            ) from None
    if not rows:
        raise InputError(f"{path} has no rows of data.")
    frame = pd.DataFrame(rows, columns=[name for name, _ in parsed["attributes"]])
    for name, kind in zip(frame, kinds, strict=True):
        if kind.startswith("{"):
            frame[name] = frame[name].astype("category")
        elif stated := re.fullmatch(r"""(?i)date\s+["']?(.*?)["']?""", kind):
            layout = re.sub("|".join(_JAVA_DATES), lambda m: _JAVA_DATES[m[0]], stated[1])
            layout = re.sub(r"['\\]", "", layout)
            dates = pd.to_datetime(frame[name], format=layout, utc=True, errors="coerce")
            frame[name] = dates if dates.count() == frame[name].count() else frame[name]
    table = Table.of_frame(frame, path)
    table.frame.index = lines
    last = len(kinds) - 1 if kinds[-1].startswith("{") else None
    return replace(table, unit="line", label=next(iter(table.matches("class")), last))


def is_svmlight(head: str) -> bool:
    """It has no ending of its own, but no other table has rows of ``label index:value ...``."""
    rows = filter(None, (line.partition("#")[0].strip() for line in head.split("\n", 1000)[:1000]))
    found = [_SVMLIGHT_ROW.match(row) for row in list(rows)[:5]]
    return all(found) and any(m and m[1] and m.end() == len(m.string) for m in found)


def read_svmlight(data: bytes, path: str, sought: Sought) -> Table:
    """Columns are named by their index, as in ``7:``, so that two files always line up.

    A file ends at the last column that it uses. It is made to fit a model's ``features``.
    """
    from sklearn.datasets import load_svmlight_file

    features, base = sought.features, sought.options.index_base
    require_size(path, data.count(b"\n"), 0)
    with reading(path, "svmlight file", "A row is one label, then index:value in rising order."):
        X, y = load_svmlight_file(io.BytesIO(data), zero_based=True)
    end, by_index = X.shape[1], isinstance(features, list) and features[0].endswith(":")
    if said := re.search(rb"(?m)^# Column indices are (zero|one)-based", data[:4096]):
        base = int(said[1] == b"one") if base is None else base
    if (X.indices == 0).any():
        if base:
            raise InputError(f"{path} has a column 0, so it does not count from 1.")
        base = 0
    if isinstance(features, list) and by_index:
        base, end = 0, max(end, *(int(name.partition(":")[0]) + 1 for name in features))
    elif features is not None:
        count = features if isinstance(features, int) else len(features)
        if base is None and end <= count:
            raise InputError(
                f"{path} uses neither column 0 nor column {count}, so it may count from 0, as "
                "scikit-learn does, or from 1, as LIBSVM does. Pass --index-base 0 or 1."
            )
        end = max(end, count + (base != 0))
    first = int(base != 0)
    require_size(path, len(y), end)
    X.resize(len(y), end)
    frame = pd.DataFrame(np.column_stack([y, X[:, first:].toarray()]), range(1, len(y) + 1))
    names = ["label", *(f"{index}:" for index in range(first, end))]
    keys = ("label", "y", "class", "first", "last", "1")
    named = features is None or by_index
    return Table(path, names if named else None, frame, "row", label=0, label_keys=keys)
