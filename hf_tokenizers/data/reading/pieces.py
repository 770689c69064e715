"""Cutting a file of any type into pieces."""

from collections.abc import Iterator
from pathlib import Path

from .arrow_files import cut_arrow, cut_parquet
from .columns import RowParser
from .csv_files import cut_csv
from .files import TEXT_SUFFIXES, get_suffix
from .json_files import cut_json
from .records import Piece, Record
from .text_files import cut_text

_CUTTERS = {".parquet": cut_parquet, ".arrow": cut_arrow, ".csv": cut_csv, ".tsv": cut_csv}


def read_pieces(path: Path, parser: RowParser) -> Iterator[Piece]:
    """Stream a file as small pieces. Raises ValueError if it cannot be cut up."""
    if get_suffix(path) in TEXT_SUFFIXES:
        return cut_text(path, parser.options.text_unit)
    return _CUTTERS.get(get_suffix(path), cut_json)(path, parser)


def read_records(files: list[Path], parser: RowParser) -> Iterator[Record]:
    for path in files:
        for piece in read_pieces(path, parser):
            yield from piece
