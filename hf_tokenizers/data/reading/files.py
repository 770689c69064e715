"""The types of file that hold rows, and opening one whether or not it is compressed."""

import gzip
import io
import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path, PurePath
from typing import BinaryIO, NamedTuple, cast

ROW_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet", ".arrow", ".csv", ".tsv")
TEXT_SUFFIXES = (".txt", ".md")
# `datasets`, pyarrow and Spark all pass over a folder whose name starts with two underscores.
JOB_FOLDER = "__job__"
MANIFEST_FILE = Path(JOB_FOLDER, "manifest.json")
NOT_UTF8 = "is not UTF-8. Save the file as UTF-8."


class Opened[Stream](NamedTuple):
    stream: Stream
    on_disk: BinaryIO  # Its position tells the progress through a compressed file.


def expand_home(path: str | Path) -> Path:
    """Not `Path.expanduser`, which raises for a name such as `~draft`."""
    return Path(os.path.expanduser(path))


def get_suffix(path: PurePath) -> str:
    """The suffix that names the format: `.jsonl` for `Chats.JSONL.gz`."""
    return (path.with_suffix("") if is_compressed(path) else path).suffix.lower()


def is_compressed(path: PurePath) -> bool:
    return path.suffix.lower() in _DECOMPRESSORS


@contextmanager
def open_bytes(path: Path) -> Iterator[Opened[BinaryIO]]:
    try:
        with path.open("rb") as on_disk:
            decompress = _DECOMPRESSORS.get(path.suffix.lower())
            yield Opened(cast(BinaryIO, decompress(on_disk)) if decompress else on_disk, on_disk)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[Opened[io.TextIOWrapper]]:
    with open_bytes(path) as (stream, on_disk):
        try:
            yield Opened(io.TextIOWrapper(stream, encoding="utf-8-sig", errors=errors), on_disk)
        except UnicodeDecodeError:
            raise ValueError(f"{path} {NOT_UTF8}") from None


def _open_zstd(stream: BinaryIO) -> io.BufferedIOBase:
    import pyarrow as pa

    return io.BufferedReader(pa.CompressedInputStream(stream, "zstd"))


_DECOMPRESSORS: dict[str, Callable[[BinaryIO], io.BufferedIOBase]] = {
    ".gz": gzip.open,
    ".zst": _open_zstd,
    ".zstd": _open_zstd,
}
