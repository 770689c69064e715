"""Cutting a file into pieces that any process can turn into records."""

import codecs
import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, TextIO

from .files import get_suffix, is_gzip, open_bytes, open_text
from .rows import TOO_DEEP, RowError, is_known_column, is_side_column

MAX_ROW_BYTES = 64 << 20
PIECE_BYTES = 256 << 10  # Small enough for its rows and ids to stay in the processor's cache.
_HEAD_CHARACTERS = 1 << 20
_PARQUET_BATCH_ROWS = 256
_TOO_LARGE = "the row is over 64 MiB. Split it or leave it out."
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_DECODER = json.JSONDecoder()


class Record(NamedTuple):
    """One row as the file holds it. Rows have no line in Parquet, and no number in JSON lines."""

    path: Path
    line: int | None
    number: int | None
    data: bytes | dict[str, Any] | None  # None stands for a row that was too large to keep.

    @property
    def location(self) -> str:
        line = f", line {self.line}" if self.line else ""
        row = f", row {self.number}" if self.number else ""
        return f"{self.path}{line}{row}"

    def load(self) -> Any:
        if self.data is None:
            raise RowError("row over 64 MiB", _TOO_LARGE)
        if isinstance(self.data, dict):
            return self.data
        try:
            return _DECODER.decode(self.data.decode())
        except UnicodeDecodeError:
            raise RowError("not UTF-8", "the text is not UTF-8. Save the file as UTF-8.") from None
        except RecursionError:
            raise RowError(*TOO_DEEP) from None
        except ValueError as error:
            raise RowError("broken JSON", _describe_json_error(error)) from None


@dataclass(frozen=True)
class Lines:
    """Whole lines of JSON: their bytes, or the absolute path at which a worker can read them."""

    path: Path
    size: int
    position: int  # How far into the file on disk the piece ends.
    first_line: int
    data: bytes | Path

    def __iter__(self) -> Iterator[Record]:
        data = self.data
        if isinstance(data, Path):
            with open_bytes(data) as stream:
                stream.seek(self.position - self.size)
                data = stream.read(self.size)
        for number, line in enumerate(data.split(b"\n"), self.first_line):
            line = line.removeprefix(codecs.BOM_UTF8)
            if line and not line.isspace():
                yield Record(self.path, number, None, line)


@dataclass(frozen=True)
class Records:
    """Rows of a file that has to be read from its start."""

    path: Path
    size: int
    position: int
    records: list[Record]

    def __iter__(self) -> Iterator[Record]:
        return iter(self.records)


@dataclass(frozen=True)
class Table:
    """An Arrow batch from a Parquet file."""

    path: Path
    size: int
    position: int
    first_row: int
    batch: Any
    unread_columns: list[str]

    def __iter__(self) -> Iterator[Record]:
        for index, values in enumerate(self.batch.to_pylist()):
            too_large = self.size > MAX_ROW_BYTES and self.batch[index:][:1].nbytes > MAX_ROW_BYTES
            yield Record(self.path, None, self.first_row + index, None if too_large else values)


Piece = Lines | Records | Table


def read_pieces(path: Path, column: str | None = None) -> Iterator[Piece]:
    """Stream a file as small pieces. Raises ValueError if it cannot be cut up."""
    if get_suffix(path) == ".parquet":
        return _cut_parquet(path, column)
    with open_text(path, errors="replace") as stream:
        head = stream.read(_HEAD_CHARACTERS).lstrip()
    first_line, _, rest = head.partition("\n")
    first_line, second_line = first_line.strip(), rest.lstrip("\n").partition("\n")[0]
    first_item = _peek(head[1:]) if head.startswith("[") else None
    in_array = head.startswith("[") and not _is_message(first_item)
    if first_line in ("{", "[") or (in_array and first_item is not None):
        return _cut_values(path, in_array=in_array)
    spans_lines = first_line.startswith(("{", "[")) and _peek(first_line) is None
    # The second line tells a first row that is bad from one that goes on.
    if _is_whole_row(second_line) and not (spans_lines and _peek(head)):
        return _cut_lines(path)
    if in_array or (spans_lines and get_suffix(path) == ".json"):
        return _cut_values(path, in_array=in_array)
    return _cut_lines(path)


def _peek(text: str) -> Any:
    try:
        return _DECODER.raw_decode(text.lstrip())[0]
    except (ValueError, RecursionError):
        return None


def _is_message(value: Any) -> bool:
    """Tells an array that is one chat from an array of rows."""
    return (
        isinstance(value, dict)
        and ("role" in value or "from" in value)
        and ("content" in value or "value" in value)
        and not any(map(is_known_column, value))
    )


def _is_whole_row(line: str) -> bool:
    try:
        value = _DECODER.decode(line)
    except (ValueError, RecursionError):
        return False
    if line.startswith("["):
        return bool(value) and _is_message(value[0])
    return line.startswith("{") and any(map(is_known_column, value))


def _describe_json_error(error: ValueError) -> str:
    if isinstance(error, json.JSONDecodeError):
        hint = " End each row with LF or CRLF." if error.msg == "Extra data" else ""
        return f"broken JSON: {error.msg.removesuffix(' at')} at column {error.colno}.{hint}"
    return f"broken JSON: {error}"


def _tell_on_disk(stream: BinaryIO | TextIO) -> int:
    return os.lseek(stream.fileno(), 0, os.SEEK_CUR)


def _cut_lines(path: Path) -> Iterator[Piece]:
    line = 1
    with open_bytes(path) as stream:
        while data := stream.read(PIECE_BYTES):
            last_line_start = data.rfind(b"\n") + 1
            data += stream.readline(MAX_ROW_BYTES)
            position = stream.tell()
            too_large = len(data) - last_line_start > MAX_ROW_BYTES + data.endswith(b"\n")
            if too_large:
                rest, data = data, data[:last_line_start]
                position += len(data) - len(rest)
                while rest and not rest.endswith(b"\n"):
                    rest = stream.readline(PIECE_BYTES)
            if is_gzip(path):
                yield Lines(path, len(data), _tell_on_disk(stream), line, data)
            else:
                yield Lines(path, len(data), position, line, path.absolute())
            line += data.count(b"\n")
            if too_large:
                yield Records(path, 0, _tell_on_disk(stream), [Record(path, line, None, None)])
                line += 1


def _cut_values(path: Path, *, in_array: bool) -> Iterator[Piece]:
    records: list[Record] = []
    size = 0
    # Bytes that are not UTF-8 pass through, to be refused with their own row.
    with open_text(path, errors="surrogateescape") as stream:
        try:
            for number, (line, text) in enumerate(_Window(stream).split(in_array), 1):
                data = text.encode(errors="surrogateescape")
                too_large = len(data) > MAX_ROW_BYTES
                records.append(Record(path, line, number, None if too_large else data))
                size += len(data)
                if size >= PIECE_BYTES:
                    yield Records(path, size, _tell_on_disk(stream), records)
                    records, size = [], 0
        except RowError as error:
            raise ValueError(f"{path}, {error} The rows after it cannot be found.") from None
        yield Records(path, size, _tell_on_disk(stream), records)


class _Window:
    """Slides the standard JSON decoder over a stream, to find each value's text and line."""

    def __init__(self, stream: TextIO) -> None:
        self.stream, self.text, self.start, self.line = stream, "", 0, 1

    def split(self, in_array: bool) -> Iterator[tuple[int, str]]:
        while self._next_character():
            if not in_array:
                yield self.line, self._take_value()
                continue
            self._expect("[")
            while self._next_character() != "]":
                yield self.line, self._take_value()
                if self._next_character() != "]":
                    self._expect(",")
            self._expect("]")

    def _take_value(self) -> str:
        while True:
            try:
                end = _DECODER.raw_decode(self.text, self.start)[1]
                if end < len(self.text) or not self._grow():
                    return self._take(end)
            except json.JSONDecodeError as error:
                # The window's edge looks like an error: in a string, or in a word such as `false`.
                at_edge = error.msg.startswith("Unterminated") or len(self.text) - error.pos < 16
                if not (at_edge and self._grow()):
                    self._take(error.pos)
                    raise self._error(f"broken JSON: {error.msg.removesuffix(' at')}.") from None
            except RecursionError:
                raise self._error(TOO_DEEP[1]) from None
            except RowError:
                raise
            except ValueError as error:
                raise self._error(_describe_json_error(error)) from None

    def _expect(self, character: str) -> None:
        if self._next_character() != character:
            found = repr(self.text[self.start]) if self.start < len(self.text) else "the file's end"
            raise self._error(f"broken JSON: expected {character!r}, found {found}.")
        self.start += 1

    def _next_character(self) -> str:
        while True:
            self._take(_SPACE.match(self.text, self.start).end())  # type: ignore[union-attr]
            if self.start < len(self.text) or not self._grow():
                return self.text[self.start : self.start + 1]

    def _take(self, end: int) -> str:
        taken, self.start = self.text[self.start : end], end
        self.line += taken.count("\n")
        return taken

    def _grow(self) -> bool:
        pending = len(self.text) - self.start
        if pending > MAX_ROW_BYTES:
            raise self._error(_TOO_LARGE)
        # Doubling keeps the time spent on a long row linear.
        more = self.stream.read(max(PIECE_BYTES, min(pending, MAX_ROW_BYTES - pending)))
        if more:
            self.text, self.start = self.text[self.start :] + more, 0
        return bool(more)

    def _error(self, problem: str) -> RowError:
        return RowError("broken JSON", f"line {self.line}: {problem}")


def _cut_parquet(path: Path, column: str | None) -> Iterator[Piece]:
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        with pq.ParquetFile(path, buffer_size=PIECE_BYTES, pre_buffer=False) as file:
            names = file.schema_arrow.names
            named = [name for name in names if column and name.lower() == column.lower()]
            if not (named if column else any(map(is_known_column, names))):
                raise ValueError(f"{path} has the columns {names}. Name one with --column.")
            columns = [n for n in names if n in named or is_known_column(n) or is_side_column(n)]
            unread = [name.lower() for name in names if name not in columns]
            rows, file_size = 0, path.stat().st_size
            for batch in file.iter_batches(_PARQUET_BATCH_ROWS, columns=columns, use_threads=False):
                batch.validate(full=True)
                position = file_size * (rows + len(batch)) // file.metadata.num_rows
                yield Table(path, batch.nbytes, position, rows + 1, batch, unread)
                rows += len(batch)
    except (pa.ArrowException, OSError, UnicodeDecodeError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None
