"""From the files, folders and globs that a user names to open files."""

import glob
import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, cast

ROW_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")
TEXT_SUFFIXES = (".txt", ".md")


def find_files(sources: Sequence[str | Path], suffixes: Sequence[str] = ROW_SUFFIXES) -> list[Path]:
    """List the files in the order given. The files of a folder or glob are sorted by path."""
    return sort_out_files(sources, suffixes)[0]


def sort_out_files(
    sources: Sequence[str | Path], suffixes: Sequence[str] = ROW_SUFFIXES
) -> tuple[list[Path], list[Path]]:
    """The files of `find_files`, and those of other types in the same folders and globs."""
    if isinstance(sources, str | Path):
        raise TypeError(f"Give a list of files, folders or globs, such as [{str(sources)!r}].")
    if not sources:
        raise ValueError("Give at least one file, folder or glob.")
    files, others = [], []
    for source in sources:
        path = Path(source).expanduser()
        if path.is_file() and get_suffix(path) not in suffixes:
            raise ValueError(f"{path}: the file's name must end in one of {', '.join(suffixes)}.")
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise ValueError(f"{path} is not a regular file. Save its rows to one first.")
        matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))
        # A set, since `data/**` matches both a folder and the files in it.
        found = sorted({file for match in matches for file in _list_files(match, set())})
        readable = [file for file in found if get_suffix(file) in suffixes]
        if not readable:
            exists = found or path.exists()
            problem = f"holds no {', '.join(suffixes)} file" if exists else "matches no file"
            raise ValueError(f"{source} {problem}. Check the path.")
        files += readable
        others += [file for file in found if get_suffix(file) not in suffixes]
    return files, others


def get_suffix(path: Path) -> str:
    """The suffix that names the format: `.jsonl` for `Chats.JSONL.gz`."""
    return Path(path.name.lower().removesuffix(".gz")).suffix


def is_gzip(path: Path) -> bool:
    return path.suffix.lower() == ".gz"


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    try:
        with gzip.open(path) if is_gzip(path) else path.open("rb") as stream:
            yield cast(BinaryIO, stream)
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path} cannot be read: {error}") from None


@contextmanager
def open_text(path: Path, errors: str = "strict") -> Iterator[io.TextIOWrapper]:
    with open_bytes(path) as stream:
        try:
            yield io.TextIOWrapper(stream, encoding="utf-8-sig", errors=errors)
        except UnicodeDecodeError:
            raise ValueError(f"{path} is not UTF-8. Save it as UTF-8.") from None


def _list_files(path: Path, visited: set[Path]) -> Iterator[Path]:
    """Not `rglob`, which passes over linked and unreadable folders without a word."""
    if not path.is_dir():
        yield path
    elif path.resolve() not in visited:
        visited.add(path.resolve())
        for child in sorted(path.iterdir()):
            if not child.name.startswith((".", "__")):
                yield from _list_files(child, visited)
