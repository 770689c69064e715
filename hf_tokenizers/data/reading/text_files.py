"""Plain text files, as documents for pretraining."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO

from .files import open_text
from .records import Passage, Piece, Record, gather_records

TEXT_UNITS = ("file", "paragraph", "line")
# An engine needs a hundred times a text's size in memory, so a longer document is cut up.
PASSAGE_CHARACTERS = 1 << 20


def cut_text(path: Path, unit: str) -> Iterator[Piece]:
    with open_text(path) as (stream, on_disk):
        records = (
            (Record(path, line, None, passage), passage.text.encode() + bytes(passage[1:]))
            for line, passage in _read_passages(stream, unit)
        )
        yield from gather_records(path, records, on_disk)


def _read_passages(stream: TextIO, unit: str) -> Iterator[tuple[int, Passage]]:
    lines: list[str] = []
    size, number, first_line, opens = 0, 1, 1, True
    for line in chain(iter(lambda: stream.readline(PASSAGE_CHARACTERS), ""), [""]):
        if lines:
            at_line_start = lines[-1].endswith("\n")
            separates = at_line_start and (unit == "line" or (unit != "file" and line.isspace()))
            closes = not line or separates
            # Tokens seldom reach over the start of an unindented line, so cutting there is free.
            is_clean_cut = at_line_start and not line[:1].isspace()
            if closes or size >= PASSAGE_CHARACTERS * (1 if is_clean_cut else 2):
                text = "".join(lines)
                if closes and unit != "file":
                    text = text.removesuffix("\n")
                if not (opens and closes and text.isspace()):
                    yield first_line, Passage(text, opens, closes)
                lines, size, opens = [], 0, closes
        if lines or not (opens and unit != "file" and line.isspace()):
            first_line = first_line if lines else number
            lines.append(line)
            size += len(line)
        number += line.endswith("\n")
