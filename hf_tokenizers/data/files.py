"""From the files, folders and globs that a user names to open files."""

import glob
import gzip
import io
import os
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, NamedTuple, cast

ROW_SUFFIXES = (".jsonl", ".ndjson", ".json", ".parquet")
TEXT_SUFFIXES = (".txt", ".md")
# `datasets`, pyarrow and Spark all pass over a folder whose name starts with two underscores.
JOB_FOLDER = "__job__"
MANIFEST_FILE = Path(JOB_FOLDER, "manifest.json")
_LFS_POINTER = b"version https://git-lfs."


class Inputs(NamedTuple):
    files: list[Path]
    others: list[Path]  # Of other types, in the same folders and globs.
    repeated: list[Path]  # Named again after their place in `files`.


def expand_home(path: str | Path) -> Path:
    """Not `Path.expanduser`, which raises for a name such as `~draft`."""
    return Path(os.path.expanduser(path))


def find_files(sources: Sequence[str | Path], suffixes: Sequence[str] = ROW_SUFFIXES) -> list[Path]:
    """List each file once, in the order given. Those of a folder or glob are sorted by path."""
    return sort_out_files(sources, suffixes).files


def sort_out_files(sources: Sequence[str | Path], suffixes: Sequence[str] = ROW_SUFFIXES) -> Inputs:
    if isinstance(sources, str | Path):
        raise TypeError(f"Give a list of files, folders or globs, such as [{str(sources)!r}].")
    if not sources:
        raise ValueError("Give at least one file, folder or glob.")
    inputs, seen = Inputs([], [], []), set()
    for source in sources:
        path = expand_home(source)
        if path.is_file() and get_suffix(path) not in suffixes:
            raise ValueError(f"{path}: the file's name must end in one of {', '.join(suffixes)}.")
        if path.exists() and not (path.is_file() or path.is_dir()):
            raise ValueError(f"{path} is not a regular file. Save its rows to one first.")
        matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))
        # A set, since `data/**` matches both a folder and the files in it.
        found = sorted({file for match in matches for file in _list_files(match, set())})
        found = _leave_out_outputs(found, path)
        if not any(get_suffix(file) in suffixes for file in found):
            exists = found or path.exists()
            problem = f"holds no {', '.join(suffixes)} file" if exists else "matches no file"
            raise ValueError(f"{source} {problem}. Check the path.")
        for file in found:
            if get_suffix(file) not in suffixes:
                inputs.others.append(file)
            elif (real_path := os.path.realpath(file)) in seen:
                inputs.repeated.append(file)
            else:
                _refuse_lfs_pointer(file)
                seen.add(real_path)
                inputs.files.append(file)
    return inputs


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


def _leave_out_outputs(files: list[Path], source: Path) -> list[Path]:
    """What `encode` wrote is no input, unless `source` names its folder."""
    folders = {folder for file in files for folder in file.parents} - {source, *source.parents}
    outputs = {folder for folder in folders if (folder / MANIFEST_FILE).exists()}
    return [file for file in files if outputs.isdisjoint(file.parents)]


def _refuse_lfs_pointer(path: Path) -> None:
    with suppress(OSError):  # The reader says why a file cannot be read.
        if 0 < path.stat().st_size < 1024 and path.read_bytes().startswith(_LFS_POINTER):
            raise ValueError(f"{path} is a Git LFS pointer, not the data. Run `git lfs pull`.")


def _list_files(path: Path, visited: set[Path]) -> Iterator[Path]:
    """Not `rglob`, which passes over linked and unreadable folders without a word."""
    if not path.is_dir():
        yield path
    elif path.resolve() not in visited:
        visited.add(path.resolve())
        for child in sorted(path.iterdir()):
            if not child.name.startswith((".", "__")):
                yield from _list_files(child, visited)
