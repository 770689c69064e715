"""From the files, folders, globs and Hub datasets that a user names to a list of files."""

import glob
import json
import os
from collections.abc import Container, Iterator, Sequence
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from .files import MANIFEST_FILE, ROW_SUFFIXES, TEXT_SUFFIXES, expand_home, get_suffix
from .hub import HUB_PREFIX, HubDataset
from .splits import CARD, Choice, Declared, choose_files, find_unwanted, read_card

_LFS_POINTER = b"version https://git-lfs."
# What `datasets` writes beside the rows.
_SIDE_FILES = ("dataset_info.json", "dataset_infos.json", "dataset_dict.json")


class Inputs(NamedTuple):
    files: list[Path]
    others: list[str]  # Names of the files that were not read, in the same folders and globs.
    repeated: list[str]  # Of those named again after their place in `files`.


def find_files(
    sources: Sequence[str | Path],
    split: str | None = None,
    config: str | None = None,
    *,
    with_text_files: bool = False,
) -> Inputs:
    """List each file once, in the order given. Those of a folder or glob are sorted by path.

    Text files that lie beside files of rows are usually notes, and count only `with_text_files`.
    """
    if isinstance(sources, str | Path):
        raise TypeError(f"Give a list of files, folders or globs, such as [{str(sources)!r}].")
    if not sources:
        raise ValueError("Give at least one file, folder or glob.")
    inputs, seen = Inputs([], [], []), set()
    choice = Choice(split, config, with_text_files)
    unwanted = find_unwanted(list(filter(os.path.isfile, map(expand_home, sources))), split)
    for source in sources:
        if expand_home(source) in unwanted:
            continue
        find = _find_on_hub if str(source).startswith(HUB_PREFIX) else _find_on_disk
        files, others = find(str(source), choice)
        inputs.others.extend(other.name for other in others)
        for file in files:
            if (real_path := os.path.realpath(file)) in seen:
                inputs.repeated.append(file.name)
            else:
                _refuse_lfs_pointer(file)
                seen.add(real_path)
                inputs.files.append(file)
    return inputs


def _find_on_hub(source: str, choice: Choice) -> tuple[list[Path], list[PurePosixPath]]:
    dataset = HubDataset(source)
    declared = read_card(dataset.download(CARD)) if dataset.has_card else {}
    names = [
        name
        for name in dataset.names
        if not any(map(_is_hidden, name.parts)) and not _is_side_file(name, dataset.names)
    ]
    chosen, others = choose_files(source, names, declared, choice)
    return [dataset.download(str(name)) for name in chosen], others


def _find_on_disk(source: str, choice: Choice) -> tuple[list[Path], list[PurePosixPath]]:
    path = expand_home(source)
    if path.is_file():
        if get_suffix(path) not in (suffixes := ROW_SUFFIXES + TEXT_SUFFIXES):
            raise ValueError(f"{path}: the file's name must end in one of {', '.join(suffixes)}.")
        return [path], []
    if path.exists() and not path.is_dir():
        raise ValueError(f"{path} is not a regular file. Save its rows to one first.")
    matches = [path] if path.exists() else map(Path, glob.glob(str(path), recursive=True))
    # A set, since `data/**` matches both a folder and the files in it.
    found = sorted({file for match in matches for file in _list_files(match, set())})
    found = _leave_out_outputs(found, path)
    if not found and not path.exists():
        raise ValueError(f"{source} matches no file. Check the path.")
    root = next(folder for folder in (path, *path.parents) if folder.is_dir())
    files = {PurePosixPath(file.relative_to(root).as_posix()): file for file in found}
    names = [name for name in files if not _is_side_file(name, files)]
    chosen, others = choose_files(source, names, _read_declared(path), choice)
    return [files[name] for name in chosen], others


def _read_declared(folder: Path) -> Declared:
    """The splits that a folder names for itself, as `save_to_disk` or a dataset's card does."""
    if (listing := folder / "dataset_dict.json").is_file():
        with suppress(ValueError, TypeError, KeyError):
            splits = json.loads(listing.read_bytes())["splits"]
            return {"default": {split: [f"{split}/*"] for split in splits}}
    return read_card(folder / CARD) if (folder / CARD).is_file() else {}


def _is_side_file(name: PurePosixPath, names: Container[PurePosixPath]) -> bool:
    """`Dataset.map` leaves its caches, which hold the same rows again, beside a saved dataset."""
    may_be_saved = name.name == "state.json" or name.match("cache-*.arrow")
    return name.name in _SIDE_FILES or (may_be_saved and name.with_name(_SIDE_FILES[0]) in names)


def _is_hidden(name: str) -> bool:
    return name.startswith((".", "__"))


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
            if not _is_hidden(child.name):
                yield from _list_files(child, visited)
