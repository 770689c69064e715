"""Records, which are rows as a file holds them, and pieces, which are small runs of records.

One process cuts a file into pieces. Any process can then turn a piece into records.
"""

import json
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from ...runtime.plain_text import ChatError
from .files import NOT_UTF8

MAX_ROW_BYTES = 64 << 20
PIECE_BYTES = 256 << 10  # Small enough for its rows and ids to stay in the processor's cache.
DECODER = json.JSONDecoder()
TOO_LARGE = "the row is over 64 MiB. Split it or leave it out."
TOO_DEEP = "the row is nested too deep to be read."


class Fault(NamedTuple):
    """Why a file's reader could make no row of some text."""

    cause: str
    problem: str


OVERSIZED = Fault("row over 64 MiB", TOO_LARGE)


class Passage(NamedTuple):
    """Part of a text file. A long document comes in several."""

    text: str
    opens_document: bool
    closes_document: bool


class Record(NamedTuple):
    """One row. Rows have no line in Parquet, and no number in JSON lines."""

    path: Path
    line: int | None
    number: int | None
    data: bytes | dict[str, Any] | Passage | None  # JSON, cells or text, unless too large to keep.
    fault: Fault | None = None

    @property
    def location(self) -> str:
        line = f", line {self.line}" if self.line else ""
        row = f", row {self.number}" if self.number else ""
        return f"{self.path}{line}{row}"

    def load(self) -> Any:
        if self.fault:
            raise ChatError(self.fault.problem, self.fault.cause)
        if not isinstance(self.data, bytes):
            return self.data
        try:
            return DECODER.decode(self.data.decode())
        except UnicodeDecodeError:
            raise ChatError(f"the text {NOT_UTF8}", "not UTF-8") from None
        except RecursionError:
            raise ChatError(TOO_DEEP, "nested too deep") from None
        except json.JSONDecodeError as error:
            hint = " End each row with LF or CRLF." if error.msg == "Extra data" else ""
            problem = f"{error.msg.removesuffix(' at')} at column {error.colno}.{hint}"
        except ValueError as error:
            problem = str(error)
        raise ChatError(f"broken JSON: {problem}", "broken JSON")


@dataclass(frozen=True)
class Piece:
    path: Path
    size: int
    position: int  # How far into the file on disk the piece ends.
    checksum: int  # Of what was read, which ties a shard to the bytes that it was made from.
    unread_columns: tuple[str, ...] = field(default=(), kw_only=True)

    def __iter__(self) -> Iterator[Record]:
        raise NotImplementedError


@dataclass(frozen=True)
class Records(Piece):
    """Rows of a file that has to be read from its start."""

    records: list[Record]

    def __iter__(self) -> Iterator[Record]:
        return iter(self.records)


def gather_records(
    path: Path, records: Iterable[tuple[Record, bytes]], on_disk: BinaryIO
) -> Iterator[Records]:
    """Group records into pieces. Each comes with the bytes that it was read from."""
    group: list[Record] = []
    size = checksum = 0
    for record, source in records:
        group.append(record)
        size += len(source)
        checksum = zlib.crc32(source, zlib.crc32(b"%d" % (record.line or 0), checksum))
        if size >= PIECE_BYTES:
            yield Records(path, size, on_disk.tell(), checksum, group)
            group, size, checksum = [], 0, 0
    if group:
        yield Records(path, size, on_disk.tell(), checksum, group)


def decode_json(cell: Any) -> Any:
    """The value of a cell that holds JSON as text. Any other cell is returned as it is."""
    try:
        return DECODER.decode(cell) if isinstance(cell, str) else cell
    except ValueError, RecursionError:
        return cell
