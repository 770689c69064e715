"""JSON files: telling a row a line from an array of rows, and cutting the former."""

import codecs
import io
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from . import records
from .columns import RowParser
from .files import get_suffix, is_compressed, open_bytes, open_text
from .json_values import cut_values, is_wrapper
from .records import DECODER, OVERSIZED, Piece, Record, Records, decode_json
from .turns import is_message

_HEAD_CHARACTERS = 1 << 20


@dataclass(frozen=True)
class Lines(Piece):
    """Whole lines of JSON: their bytes, or the absolute path at which a worker can read them."""

    first_line: int
    data: bytes | Path

    def __iter__(self) -> Iterator[Record]:
        data = self.data
        if isinstance(data, Path):
            with open_bytes(data) as (stream, _):
                stream.seek(self.position - self.size)
                data = stream.read(self.size)
            if zlib.crc32(data, self.first_line) != self.checksum:
                raise ValueError(f"{self.path} changed while it was read. Run the command again.")
        # `BytesIO` finds line ends several times faster than `split` does.
        for number, line in enumerate(io.BytesIO(data), self.first_line):
            line = line.removeprefix(codecs.BOM_UTF8).removesuffix(b"\n")
            if line and not line.isspace():
                yield Record(self.path, number, None, line)


def cut_json(path: Path, parser: RowParser) -> Iterator[Piece]:
    """Many a `.json` file holds a row a line, so the start of a file decides, not its name."""
    with open_text(path, errors="replace") as (stream, _):
        head = stream.read(_HEAD_CHARACTERS).lstrip()
    first_line, _newline, rest = head.partition("\n")
    first_line, second_line = first_line.strip(), rest.lstrip("\n").partition("\n")[0]
    first_item = _peek(head[1:]) if head.startswith("[") else None
    in_array = head.startswith("[") and not _starts_chat(first_item, parser)
    if is_wrapper(head, parser):
        return cut_values(path, parser, "wrapper")
    if first_line in ("{", "[") or (in_array and first_item is not None):
        return cut_values(path, parser, "array" if in_array else "values")
    spans_lines = first_line.startswith(("{", "[")) and _peek(first_line) is None
    # The second line tells a first row that is bad from one that goes on.
    if _is_whole_row(second_line, parser) and not (spans_lines and _peek(head)):
        return _cut_lines(path)
    if in_array or (spans_lines and get_suffix(path) == ".json"):
        return cut_values(path, parser, "array" if in_array else "values")
    return _cut_lines(path)


def _peek(text: str) -> Any:
    try:
        return DECODER.raw_decode(text.lstrip())[0]
    except ValueError, RecursionError:
        return None


def _starts_chat(value: Any, parser: RowParser) -> bool:
    """Tells an array that is one chat from an array of rows."""
    return is_message(value) and not parser.recognises(value.keys() - {"text"})


def _is_whole_row(line: str, parser: RowParser) -> bool:
    value = decode_json(line)
    if line.startswith("["):
        return isinstance(value, list) and bool(value) and _starts_chat(value[0], parser)
    return line.startswith("{") and isinstance(value, dict) and parser.recognises(value)


def _cut_lines(path: Path) -> Iterator[Piece]:
    line = 1
    with open_bytes(path) as (stream, on_disk):
        while data := stream.read(records.PIECE_BYTES):
            last_line_start = data.rfind(b"\n") + 1
            data += stream.readline(records.MAX_ROW_BYTES)
            position = on_disk.tell()
            too_large = len(data) - last_line_start > records.MAX_ROW_BYTES + data.endswith(b"\n")
            if too_large:
                rest, data = data, data[:last_line_start]
                position = max(0, position + len(data) - len(rest))
                while rest and not rest.endswith(b"\n"):
                    rest = stream.readline(records.PIECE_BYTES)
            source = data if is_compressed(path) else path.absolute()
            yield Lines(path, len(data), position, zlib.crc32(data, line), line, source)
            line += data.count(b"\n")
            if too_large:
                oversized = Record(path, line, None, None, OVERSIZED)
                yield Records(path, 0, on_disk.tell(), line, [oversized])
                line += 1
