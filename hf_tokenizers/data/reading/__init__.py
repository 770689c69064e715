"""The one reader of datasets, behind every command that takes them. It needs no tokenizer.

sources -> files (`sources`) -> records (`pieces`) -> rows (`columns`, `shapes`, `turns`)
"""

from .columns import parse_map
from .files import expand_home
from .rows import read_row, read_rows, read_texts
from .shapes import Row

__all__ = ["Row", "expand_home", "parse_map", "read_row", "read_rows", "read_texts"]
