"""A Parquet file."""

from collections.abc import Sequence
from typing import Any

from um2l_cvx._base.errors import InputError
from um2l_cvx.cli.tables.containers import reading
from um2l_cvx.cli.tables.numbers import NumberColumn, as_cell
from um2l_cvx.cli.tables.table import Dialect, Table, require_size, tidy_text
from um2l_cvx.cli.tables.write import require_library
from um2l_cvx.files import disk


def read_parquet(path: str, dialect: Dialect) -> Table:
    """A column of equally long lists, such as embeddings, gives a column for each position."""
    arrow = require_library("pyarrow", "parquet", path)
    parquet = require_library("pyarrow.parquet", "parquet", path)
    names: list[str] = []
    columns: list[Sequence[str]] = []
    with reading(path, "Parquet file"), open(path, "rb") as file:
        metadata = parquet.read_metadata(file)
        _require_room(metadata, path)
        # As a dictionary, a long text that is repeated in every row takes its room only once.
        leaves = [column.path for column in metadata.schema]
        data = parquet.ParquetFile(file, read_dictionary=leaves).read(use_threads=False)
        if data.num_rows == 0:
            raise InputError(f"{path} has no rows of data.")
        for name, column in zip(data.column_names, data.columns, strict=True):
            if name.startswith("__index_level_"):  # a data frame's unnamed index
                continue
            parts = _positions(column.combine_chunks(), arrow)
            names += [name] if len(parts) == 1 else [f"{name}{at}" for at in range(len(parts))]
            columns += [_cells(part, arrow) for part in parts]
    spelt = (cells for cells in columns if not isinstance(cells, NumberColumn))
    disk.refuse_above(sum(sum(map(len, cells)) for cells in spelt), disk.MAX_TEXT_BYTES, path)
    lines = range(1, data.num_rows + 1)
    return Table(path, list(map(tidy_text, names)), columns, lines, dialect.decimal, unit="row")


def _require_room(metadata: Any, path: str) -> None:
    groups = [metadata.row_group(at) for at in range(metadata.num_row_groups)]
    chunks = [group.column(at) for group in groups for at in range(group.num_columns)]
    cells = sum(chunk.num_values for chunk in chunks)
    require_size(path, metadata.num_rows, cells // max(metadata.num_rows, 1))
    texts = [chunk for chunk in chunks if "BYTE_ARRAY" in chunk.physical_type]
    disk.refuse_above(
        sum(each.total_uncompressed_size for each in texts), disk.MAX_TEXT_BYTES, path
    )


def _positions(column: Any, arrow: Any) -> list[Any]:
    if isinstance(column, arrow.ListArray | arrow.LargeListArray | arrow.FixedSizeListArray):
        lengths = column.value_lengths().unique().to_pylist()
        if len(lengths) == 1 and (length := lengths[0]):
            flat = column.flatten()
            return [flat[at::length] for at in range(length)]
    return [column]


def _cells(column: Any, arrow: Any) -> Sequence[str]:
    kind = column.type
    if arrow.types.is_floating(kind) or (arrow.types.is_integer(kind) and not column.null_count):
        return NumberColumn(column.to_numpy(zero_copy_only=False))
    if arrow.types.is_decimal(kind):
        return NumberColumn(column.cast("float64").to_numpy(zero_copy_only=False))
    if arrow.types.is_dictionary(kind):
        words = _cells(column.dictionary, arrow)
        return ["" if code is None else words[code] for code in column.indices.to_pylist()]
    if arrow.types.is_nested(kind):
        return [f"<{kind}>"] * len(column)  # of no use as a feature, but --drop can name it
    if arrow.types.is_temporal(kind):
        column = column.cast("string")
    return list(map(as_cell, column.to_pylist()))
