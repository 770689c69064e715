"""CSV and TSV files, as spreadsheets save them. Every cell is text, so `007` keeps its zeros."""

import csv
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import TextIO

from . import records
from .columns import RowParser
from .files import NOT_UTF8, open_text
from .records import OVERSIZED, Fault, Piece, Record, gather_records


def cut_csv(path: Path, parser: RowParser) -> Iterator[Piece]:
    csv.field_size_limit(max(csv.field_size_limit(), records.MAX_ROW_BYTES))
    with open_text(path) as (stream, on_disk):
        yield from gather_records(path, _read_records(path, stream, parser), on_disk)


def _read_records(path: Path, stream: TextIO, parser: RowParser) -> Iterator[tuple[Record, bytes]]:
    lines = iter(lambda: stream.readline(records.MAX_ROW_BYTES), "")
    header_line, header = next(
        (
            each
            for each in enumerate(lines, 1)
            if each[1].strip(",; \t\n") and not _is_hint(each[1])
        ),
        (0, ""),
    )
    if "\0" in header:
        raise ValueError(f"{path} {NOT_UTF8}")
    if not header:
        return
    # Where decimals are written with a comma, spreadsheets separate cells with a semicolon.
    delimiter = max(",;\t", key=header.count)
    source: list[str] = []  # The lines of the row that is being read.

    def remember(line: str) -> str:
        source.append(line)
        return line

    rows = csv.reader(
        map(remember, chain([header], lines)),
        delimiter=delimiter,
        skipinitialspace=header.count(delimiter) == header.count(f"{delimiter} ") > 0,
        strict=True,  # Or a stray quote would quietly join the rows that follow it into one cell.
    )
    names: list[str] = []
    while True:
        line, cells, fault = header_line + rows.line_num, [], None
        source.clear()
        try:
            cells = next(rows)
        except StopIteration:
            return
        except csv.Error as error:
            problem = f"broken CSV: {error}. Quote the whole cell, and double the quotes inside it."
            if len(source) > 1 or not names:
                raise ValueError(f"{path}, line {line}: {problem}") from None
            fault = Fault("broken CSV", problem)
        if not names:
            names = _check_header(path, [cell.strip() for cell in cells], parser)
            continue
        if any(map(str.strip, cells[len(names) :])):
            problem = f"the row has {len(cells)} cells, and the header {len(names)}. "
            fault = Fault("broken CSV", problem + f"Quote a cell that holds {delimiter!r}.")
        data = "".join(source).encode()
        if len(data) > records.MAX_ROW_BYTES:
            yield Record(path, line, None, None, OVERSIZED), b""
        elif fault:
            yield Record(path, line, None, data, fault), data
        elif any(map(str.strip, cells)):
            row = {name: cell or None for name, cell in zip(names, cells, strict=False)}
            row.pop("", None)
            yield Record(path, line, None, row), header.encode() + data


def _is_hint(line: str) -> bool:
    """Excel's way to name the separator, as in `sep=;`."""
    return len(line) == 6 and line.lower().startswith("sep=")


def _check_header(path: Path, names: list[str], parser: RowParser) -> list[str]:
    try:
        parser.check_columns(path, names)
    except ValueError as error:
        raise ValueError(f"{error} The file's first line must name the columns.") from None
    read = [name.lower() for name in names if parser.reads(name)]
    if repeated := [name for name in read if read.count(name) > 1]:
        raise ValueError(f"{path} has several columns named {repeated[0]!r}. Rename all but one.")
    return names
