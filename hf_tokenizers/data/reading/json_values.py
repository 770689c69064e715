"""Finding the rows of a JSON array in a stream, with the standard library's decoder.

The streaming parsers that exist, such as ijson, give no line numbers, cannot go on after a broken
row, and turn a lone surrogate into `?` without a word.
"""

import io
import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple, TextIO

from . import records
from .columns import RowParser
from .files import open_text
from .records import DECODER, OVERSIZED, TOO_DEEP, TOO_LARGE, Fault, Piece, Record, gather_records
from .turns import is_message

# Rows stand one after another, in an array, or in an array under one key of an object.
Layout = Literal["values", "array", "wrapper"]

_WRAPPER_KEYS = {"data", "rows", "examples", "instances", "items", "records", "samples", "dataset"}
_WRAPPER_KEYS |= {"train", "validation", "test"}
_SPACE = re.compile(r"[ \t\r\n\ufeff]*")
_OPENING = re.compile(r'(\[\s*)?\{\s*"[^"\\]{0,100}"')  # A row, up to the end of its first key.
_MAX_FALSE_STARTS = 1000


class _Found(NamedTuple):
    line: int
    text: str
    fault: Fault | None = None


class _BrokenError(Exception):
    """Text that is not JSON."""


class _LostError(Exception):
    """Damage after which the next row cannot be found."""


def is_wrapper(head: str, parser: RowParser) -> bool:
    """Whether a file that starts so is an object around its rows, such as `{"data": [...]}`."""
    try:
        return _Scanner(io.StringIO(head), parser).enter_wrapper()
    except _BrokenError, _LostError:
        return False


def cut_values(path: Path, parser: RowParser, layout: Layout) -> Iterator[Piece]:
    def read_records() -> Iterator[tuple[Record, bytes]]:
        for number, (line, text, fault) in enumerate(scanner.split(layout), 1):
            data = text.encode(errors="surrogateescape")
            if len(data) > records.MAX_ROW_BYTES:
                yield Record(path, line, number, None, OVERSIZED), b""
            else:
                yield Record(path, line, number, data, fault), data

    # Bytes that are not UTF-8 pass through, to be refused with their own row.
    with open_text(path, errors="surrogateescape") as (stream, on_disk):
        scanner = _Scanner(stream, parser)
        try:
            for piece in gather_records(path, read_records(), on_disk):
                yield replace(piece, unread_columns=tuple(scanner.wrapper_keys))
        except (_BrokenError, _LostError) as error:
            raise ValueError(f"{path}, line {scanner.line}: {error}") from None


class _Scanner:
    """Slides a window over a stream. Offsets count from `start`, the first character not taken."""

    def __init__(self, stream: TextIO, parser: RowParser) -> None:
        self.stream, self.text, self.start, self.line = stream, "", 0, 1
        self.parser = parser
        self.wrapper_keys: list[str] = []  # Those beside the rows.
        self._openings: set[str] = set()  # How the rows so far began.

    def split(self, layout: Layout) -> Iterator[_Found]:
        while self._skip_space():
            if layout == "values":
                yield self._take_row(in_array=False)
            elif layout == "array":
                yield from self._split_array(closers=("", "["))
            elif self.enter_wrapper():
                yield from self._split_array(closers=(",", "}"))
                self._leave_wrapper()
            else:
                raise _LostError("this is not another object that holds rows.")

    def enter_wrapper(self) -> bool:
        """Move to the array of rows. An object with a column of its own is a row, not a wrapper."""
        self._expect("{")
        while not self._holds_rows(key := self._take_key()):
            if self.parser.reads(key):
                return False
            self._skip_value(key)
            self._expect(",")
        return True

    def _leave_wrapper(self) -> None:
        while self._skip_space() == ",":
            self._expect(",")
            if self._holds_rows(key := self._take_key()) or self.parser.reads(key):
                raise _LostError(
                    f"{key!r} stands beside the list of rows, and would be merged with it or lost. "
                    "Save the rows that you want in a file of their own."
                )
            self._skip_value(key)
        self._expect("}")

    def _holds_rows(self, key: str) -> bool:
        if self._skip_space() != "[":
            return False
        try:
            first, end = self._decode(self._find_next(1)[1])
        except _BrokenError:  # A first row that is broken, or longer than the file's head.
            return key.lower() in _WRAPPER_KEYS and not self.parser.reads(key)
        if key.lower() in _WRAPPER_KEYS and not self.parser.reads(key):
            return isinstance(first, dict | list) and not is_message(first)
        is_chat = isinstance(first, dict) and "messages" in first
        return is_chat and self.parser.reads(key) and self._find_next(end)[0] in (",", "]")

    def _take_key(self) -> str:
        self._skip_space()
        key, end = self._decode(0)
        self._take(end)
        self._expect(":")
        return str(key)

    def _skip_value(self, key: str) -> None:
        self._take(self._decode(0)[1])
        if len(self.wrapper_keys) < 50:
            self.wrapper_keys.append(key.lower())

    def _split_array(self, closers: tuple[str, ...]) -> Iterator[_Found]:
        """`closers` may follow the array. A `]` before anything else is a stray one."""
        self._expect("[")
        while character := self._skip_space():
            if character == "]" and self._find_next(1)[0] in closers:
                self._take(1)
                return
            yield (found := self._take_row(in_array=True))
            if found.fault and not self._skip_space():
                return
            if self._skip_space() == ",":
                self._take(1)
        problem = "broken JSON: the file ends inside its array, so it may have been cut short."
        yield _Found(self.line, "", Fault("broken JSON", problem))

    def _take_row(self, in_array: bool) -> _Found:
        """The next row, or all the text up to the row after it."""
        line = self.line
        try:
            end = self._decode(0)[1]
            self._note_opening()
            if in_array:
                self._check_end_of_row(end)
            return _Found(line, self._take(end))
        except _BrokenError as error:
            self._note_opening()
            text = self._take(self._find_next_row(error))
            extent = f" It reaches to line {line + text.rstrip().count(chr(10))}."
            return _Found(line, text, Fault("broken JSON", f"{error}{extent}"))

    def _check_end_of_row(self, end: int) -> None:
        """A stray bracket leaves the first part of a row valid, with the rest of it behind."""
        separator, offset = self._find_next(end)
        if separator not in (",", "]", ""):
            raise self._describe(f"expected ',' or ']', found {separator!r}", offset)
        character, offset = self._find_next(offset + 1) if separator == "," else ("", offset)
        is_stray = character == '"'
        if character == "{" and self._get_opening(offset) not in self._openings:
            with suppress(_BrokenError):
                value = self._decode(offset)[0]
                is_stray = is_message(value) and not self.parser.recognises(value)
        if is_stray:
            raise self._describe("the row is closed before its end", end)

    def _get_opening(self, offset: int) -> str:
        match = _OPENING.match(self.text, self.start + offset)
        return "".join(match[0].split()) if match else ""

    def _note_opening(self) -> None:
        if len(self._openings) < 16 and (opening := self._get_opening(0)):
            self._openings.add(opening)

    def _find_next_row(self, error: _BrokenError) -> int:
        """The offset of the next value that is a row and begins as others did, or of the end."""
        offset, false_starts = 1, 0
        while false_starts < _MAX_FALSE_STARTS:
            if not (match := _OPENING.search(self.text, self.start + offset)):
                offset = max(offset, len(self.text) - self.start - 1024)
                if not self._grow():
                    return len(self.text) - self.start
                continue
            offset = match.start() - self.start
            if not self._openings or self._get_opening(offset) in self._openings:
                try:
                    if self._is_row(self._decode(offset)[0]):
                        return offset
                except _BrokenError:
                    false_starts += 1
            offset += 1
        raise _LostError(f"{error} The rows after it cannot be found.")

    def _is_row(self, value: Any) -> bool:
        if isinstance(value, list):
            is_bare_chat = any(opening.startswith("[") for opening in self._openings)
            return is_bare_chat and is_message(value[0])
        return self.parser.recognises(value) and not is_message(value)

    def _decode(self, offset: int) -> tuple[Any, int]:
        """The value at an offset, and the offset of its end."""
        while True:
            try:
                value, end = DECODER.raw_decode(self.text, self.start + offset)
                if end < len(self.text) or not self._grow():
                    return value, end - self.start
            except json.JSONDecodeError as error:
                # The window's edge looks like an error: in a string, or in a word such as `false`.
                at_edge = error.msg.startswith("Unterminated") or len(self.text) - error.pos < 16
                if not (at_edge and self._grow()):
                    problem = error.msg.removesuffix(" at")
                    raise self._describe(problem, error.pos - self.start) from None
            except RecursionError:
                raise _BrokenError(TOO_DEEP) from None
            except ValueError as error:
                raise self._describe(str(error), offset) from None

    def _describe(self, problem: str, offset: int) -> _BrokenError:
        line = self.line + self.text.count("\n", self.start, self.start + offset)
        return _BrokenError(f"broken JSON at line {line}: {problem}.")

    def _expect(self, character: str) -> None:
        if (found := self._skip_space()) != character:
            shown = repr(found) if found else "the file's end"
            raise self._describe(f"expected {character!r}, found {shown}", 0)
        self._take(1)

    def _skip_space(self) -> str:
        character, offset = self._find_next(0)
        if offset:
            self._take(offset)
        return character

    def _find_next(self, offset: int) -> tuple[str, int]:
        """The first character from an offset on that is no space, and its own offset."""
        while True:
            end = _SPACE.match(self.text, self.start + offset).end()  # type: ignore[union-attr]
            if end < len(self.text) or not self._grow():
                return self.text[end : end + 1], end - self.start

    def _take(self, count: int) -> str:
        taken = self.text[self.start : self.start + count]
        self.start += count
        self.line += taken.count("\n")
        return taken

    def _grow(self) -> bool:
        pending = len(self.text) - self.start
        if pending > records.MAX_ROW_BYTES:
            raise _LostError(f"{TOO_LARGE} The rows after it cannot be found.")
        # Doubling keeps the time spent on a long row linear.
        wanted = max(records.PIECE_BYTES, min(pending, records.MAX_ROW_BYTES - pending))
        if more := self.stream.read(wanted):
            self.text, self.start = self.text[self.start :] + more, 0
        return bool(more)
