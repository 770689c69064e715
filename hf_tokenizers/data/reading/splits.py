"""Choosing among a folder's files, so that test rows never join training rows unasked."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from ...runtime.sequences import find_shared_start
from .files import ROW_SUFFIXES, TEXT_SUFFIXES, get_suffix

CARD = "README.md"
# The words by which `datasets` knows a split from a path.
_SPLIT_OF_WORD = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("validation", "valid", "dev", "val"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_SHARD = re.compile(r"(.+)-\d{5}-of-\d{5}")

# For each config, the patterns of each split's files. A card's default config is named "default".
Declared = dict[str, dict[str, list[str]]]
Splits = dict[str, list[PurePosixPath]]


class Choice(NamedTuple):
    split: str | None  # Names joined by commas, or "all".
    config: str | None
    with_text_files: bool


def choose_files(
    source: str, names: list[PurePosixPath], declared: Declared, choice: Choice
) -> tuple[list[PurePosixPath], list[PurePosixPath]]:
    """The files to read, and the others, less those of a split or config that was not chosen."""
    rows = [name for name in names if get_suffix(name) in ROW_SUFFIXES]
    texts = [name for name in names if get_suffix(name) in TEXT_SUFFIXES]
    if declared or choice.config:
        readable = [name for name in rows + texts if name.name != CARD]
        splits = {
            split: [name for name in readable if _matches(name, patterns)]
            for split, patterns in _choose_config(source, declared, choice.config).items()
        }
        if list(splits) == [""]:
            splits = _sort_by_split(splits[""])
        chosen = _choose_splits(source, splits, choice.split)
        if chosen:
            return sorted(chosen), []
    elif choice.with_text_files:
        chosen = _choose_splits(source, _sort_by_split(rows), choice.split) + texts
        readable = rows + texts
    else:
        readable = rows or [name for name in texts if name.name != CARD]
        chosen = _choose_splits(source, _sort_by_split(readable), choice.split)
    if not chosen:
        suffixes = ", ".join(ROW_SUFFIXES + TEXT_SUFFIXES)
        wanted = f"file that its {CARD} lists" if declared else f"{suffixes} file"
        raise ValueError(f"{source} holds no {wanted}. Check the path.")
    return sorted(chosen), sorted({*names} - {*readable})


def find_unwanted(files: list[Path], split: str | None) -> set[Path]:
    """A shell turns `data/*` into a list of names, so a list must not merge splits either."""
    if not files:
        return set()
    paths = [file.absolute().parts for file in files]
    shared = len(find_shared_start(paths))
    named = {PurePosixPath(*path[shared:]): file for path, file in zip(paths, files, strict=True)}
    splits = _sort_by_split(list(named))
    # Here a word such as `test` may be chance, unless another name says that it is for training.
    if len(splits) < 2 or not any("train" in str(name).lower() for name in named):
        return set()
    return {*files} - {named[name] for name in _choose_splits("The list of files", splits, split)}


def read_card(path: Path) -> Declared:
    """The `configs` at the head of a dataset's card, if it has any."""
    if not re.match(rb"\s*---.*\nconfigs:", path.read_bytes(), re.DOTALL):
        return {}
    from huggingface_hub import metadata_load

    try:
        declared = {}
        for config in (metadata_load(path) or {}).get("configs") or ():
            splits = declared[str(config["config_name"])] = _read_config(config)
            if config.get("default"):
                declared["default"] = splits
        return declared
    except Exception as error:  # YAML's errors, and any shape that the entries may have.
        raise ValueError(
            f"The `configs` in {path} cannot be read ({type(error).__name__}). "
            "Name the files to read in place of the dataset."
        ) from None


def _read_config(config: dict) -> dict[str, list[str]]:
    """Patterns that are given with no split stand under ""."""
    splits: dict[str, list[str]] = {}
    for entry in _listed(config.get("data_files", "*")):
        split, patterns = ("", entry) if isinstance(entry, str) else (entry["split"], entry["path"])
        paths = [PurePosixPath(config.get("data_dir", ""), each) for each in _listed(patterns)]
        splits.setdefault(str(split), []).extend(map(str, paths))
    return splits


def _listed(value: object) -> list:
    return value if isinstance(value, list) else [value]


def _matches(name: PurePosixPath, patterns: list[str]) -> bool:
    for pattern in patterns:
        if "**" in pattern or pattern.rpartition("/")[2] == "*":
            if fnmatchcase(str(name), pattern.replace("**/", "*")):
                return True
        elif (PurePosixPath("/") / name).match(f"/{pattern}"):
            return True
    return False


def _choose_config(source: str, declared: Declared, config: str | None) -> dict[str, list[str]]:
    if config is None and len(declared) == 1:
        return next(iter(declared.values()))
    if (config or "default") in declared:
        return declared[config or "default"]
    if not declared:
        raise ValueError(f"{source} names no configs. Leave --config out, or name a subfolder.")
    problem = f"has no config {config!r}" if config else "has several configs"
    raise ValueError(f"{source} {problem}. Choose with --config: {_join(declared)}.")


def _sort_by_split(names: list[PurePosixPath]) -> Splits:
    splits: Splits = {}
    for name in names:
        splits.setdefault(_guess_split(name), []).append(name)
    return splits


def _guess_split(name: PurePosixPath) -> str:
    """A file whose path names no split is training data, as it is to `datasets`."""
    shard = _SHARD.match(name.name)
    for part in reversed(name.parts):
        for word in re.split(r"[-._ 0-9]", part.lower()):
            if word in _SPLIT_OF_WORD:
                # Shards spell their split in full, as in `train_sft-00000-of-00003.parquet`.
                return shard[1] if shard and part == name.name else _SPLIT_OF_WORD[word]
    return "train"


def _choose_splits(source: str, splits: Splits, wanted: str | None) -> list[PurePosixPath]:
    if wanted is None and len(splits) > 1:
        examples = (f"{split} ({names[0]})" if names else split for split, names in splits.items())
        raise ValueError(
            f"{source} holds several splits: {_join(examples)}. "
            "Choose with --split NAME, or merge them with --split all."
        )
    chosen = set()
    for split in splits if wanted in (None, "all") or not splits else str(wanted).split(","):
        name = split if split in splits else _SPLIT_OF_WORD.get(split.strip().lower())
        if name not in splits:
            raise ValueError(f"{source} has no split {split!r}, only {_join(splits)}.")
        chosen.update(splits[name])
    return list(chosen)


def _join(names: Iterable[str]) -> str:
    names = sorted(names)
    return ", ".join(names[:20]) + ", ..." * (len(names) > 20)
