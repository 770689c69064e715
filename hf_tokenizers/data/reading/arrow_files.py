"""Parquet and Arrow files. pyarrow is imported only when one is met."""

import zlib
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from . import records
from .columns import RowParser
from .records import OVERSIZED, Piece, Record, decode_json

if TYPE_CHECKING:
    import pyarrow as pa

# Parquet tells only the average size of rows, and less than that where they repeat.
_MAX_ROWS_AT_ONCE = 32
_Restore = Callable[[Any], Any]


@dataclass(frozen=True)
class Table(Piece):
    first_row: int
    data: bytes  # An Arrow stream.

    def __iter__(self) -> Iterator[Record]:
        import pyarrow as pa

        table = pa.ipc.open_stream(self.data).read_all()
        restore = {field.name: _plan_restoring(field) for field in table.schema}
        columns = {
            name: list(map(restore[name], values)) if restore[name] else values  # type: ignore[arg-type]
            for name, values in table.to_pydict().items()
        }
        limit = records.MAX_ROW_BYTES
        for index, values in enumerate(zip(*columns.values(), strict=True)):
            number = self.first_row + index
            if self.size > limit and table.slice(index, 1).nbytes > limit:
                yield Record(self.path, None, number, None, OVERSIZED)
            else:
                yield Record(self.path, None, number, dict(zip(columns, values, strict=True)))


def cut_parquet(path: Path, parser: RowParser) -> Iterator[Piece]:
    import pyarrow.parquet as pq

    def read_batches() -> Iterator[tuple[pa.RecordBatch, int]]:
        rows = 0
        for index in range(file.num_row_groups):
            group = file.metadata.row_group(index)
            count = min(_count_rows(group.num_rows, group.total_byte_size), _MAX_ROWS_AT_ONCE)
            for batch in file.iter_batches(count, [index], columns, use_threads=False):
                rows += len(batch)
                yield batch, size * rows // total_rows

    with (
        _explain_errors(path, "Parquet"),
        pq.ParquetFile(path, buffer_size=records.PIECE_BYTES, pre_buffer=False) as file,
    ):
        size, total_rows = path.stat().st_size, file.metadata.num_rows or 1
        columns, unread = _sort_columns(path, file.schema_arrow.names, parser)
        yield from _gather_batches(path, read_batches(), unread)


def cut_arrow(path: Path, parser: RowParser) -> Iterator[Piece]:
    """`datasets` writes Arrow's stream format, and Feather is its file format."""
    import pyarrow as pa

    def read_batches() -> Iterator[tuple[pa.RecordBatch, int]]:
        for whole in batches:
            batch = whole.select(columns)
            batch.validate(full=True)  # Slicing trusts the offsets.
            count = _count_rows(len(batch), batch.nbytes)
            for start in range(0, len(batch), count):
                yield batch.slice(start, count), file.tell()

    with _explain_errors(path, "Arrow"), pa.OSFile(str(path)) as file:
        is_feather = file.read(6) == b"ARROW1"
        file.seek(0)
        if is_feather:
            reader = pa.ipc.open_file(file)
            batches = map(reader.get_batch, range(reader.num_record_batches))
        else:
            batches = reader = pa.ipc.open_stream(file)
        columns, unread = _sort_columns(path, reader.schema.names, parser)
        yield from _gather_batches(path, read_batches(), unread)


@contextmanager
def _explain_errors(path: Path, file_type: str) -> Iterator[None]:
    import pyarrow as pa

    try:
        yield
    except (pa.ArrowException, OSError, UnicodeDecodeError, KeyError) as error:
        raise ValueError(f"{path} cannot be read as {file_type}: {error}") from None


def _count_rows(rows: int, size: int) -> int:
    """How many of these rows make a piece."""
    return max(1, records.PIECE_BYTES * rows // max(1, size))


def _sort_columns(
    path: Path, names: list[str], parser: RowParser
) -> tuple[list[str], tuple[str, ...]]:
    parser.check_columns(path, names)
    unread = tuple(name.lower() for name in names if not parser.reads(name))
    return list(filter(parser.reads, names)), unread


def _gather_batches(
    path: Path, batches: Iterable[tuple[pa.RecordBatch, int]], unread: tuple[str, ...]
) -> Iterator[Table]:
    import pyarrow as pa

    def make_piece() -> Table:
        table = pa.Table.from_batches(group).replace_schema_metadata().combine_chunks()
        table.validate(full=True)
        sink = pa.BufferOutputStream()
        with pa.ipc.new_stream(sink, table.schema) as writer:
            writer.write_table(table)
        data = sink.getvalue().to_pybytes()
        return Table(path, size, position, zlib.crc32(data), first_row, data, unread_columns=unread)

    group: list[pa.RecordBatch] = []
    size, first_row = 0, 1
    for batch, position in batches:  # noqa: B007
        group.append(batch)
        size += batch.nbytes
        if size >= records.PIECE_BYTES:
            yield make_piece()
            first_row += sum(map(len, group))
            group, size = [], 0
    if group:
        yield make_piece()


def _plan_restoring(field: pa.Field) -> _Restore | None:
    """A function that gives a cell back as it was before Arrow stored it, if one is needed.

    Arrow gives every object in a column all the keys that any has, with null for the absent ones.
    Left in, they would be trained as part of a call's arguments. Where keys or types differ too
    much for that, `datasets` stores JSON text.
    """
    import pyarrow as pa

    kind = field.type
    if isinstance(kind, pa.JsonType):
        decode = _decode_content if field.name in ("content", "value", "text") else decode_json
        return lambda text: text and decode(text)
    if pa.types.is_map(kind):
        restore = _plan_restoring(kind.item_field) or _keep
        return lambda pairs: pairs and {str(key): restore(value) for key, value in pairs}
    if isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        restore_item = _plan_restoring(kind.value_field)
        return restore_item and (lambda items: items and list(map(restore_item, items)))
    if not pa.types.is_struct(kind):
        return None
    inner = {each.name: plan for each in kind if (plan := _plan_restoring(each))}

    def restore_object(values: dict[str, Any] | None) -> dict[str, Any] | None:
        if values is None or not (inner or None in values.values()):
            return values
        return {k: inner[k](v) if k in inner else v for k, v in values.items() if v is not None}

    return restore_object


def _keep(value: Any) -> Any:
    return value


def _decode_content(text: str) -> Any:
    """`datasets` leaves a string unquoted if it is valid JSON, so `42` here was the text "42"."""
    value = decode_json(text)
    is_parts = isinstance(value, list) and all(type(p) is dict and "type" in p for p in value)
    return value if isinstance(value, str) or (is_parts and value) else text
