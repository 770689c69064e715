"""The code that a repo carries: its tokenizer's module, and every module that this one needs."""

from __future__ import annotations

import re
from pathlib import Path

from transformers.dynamic_module_utils import get_relative_import_files, get_relative_imports

_LISTING_START = (
    "\n\n# Written with this repo, and never run. From a folder, transformers 4 copies only the\n"
    "# modules that this file names, so these lines name the rest.\n"
    "if False:\n"
)
_LISTING_LINE = "    from .{} import __name__\n"


def collect_code(entry: Path) -> dict[str, bytes]:
    """The content of each file, by name, for a repo whose tokenizer class is in `entry`.

    A repo's own entry module names every module already, so saving it again changes nothing.
    """
    files = sorted({entry, *map(Path, get_relative_import_files(entry))})
    # Git may have given the files Windows' line ends.
    code = {file.name: file.read_bytes().replace(b"\r\n", b"\n") for file in files}
    named = {entry.stem, *get_relative_imports(entry)}
    if unnamed := [file.stem for file in files if file.stem not in named]:
        listing = _LISTING_START + "".join(map(_LISTING_LINE.format, unnamed))
        code[entry.name] += listing.encode()
    return code


def without_listing(code: bytes) -> bytes:
    """A module as it was before `collect_code` added to it."""
    line = _LISTING_LINE.replace(".{}", r"\.\w+")
    listing = rf"{re.escape(_LISTING_START)}(?:{line})+\Z"
    return re.sub(listing.encode(), b"", code)
