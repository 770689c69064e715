"""The settings that belong to a destination, and stay when its tokenizer is replaced."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase

from ..assembly.families import ADOPTED
from ..assembly.source_vocabulary import PLAIN_SETTINGS, SPECIAL_NAMES, read_settings
from ..assembly.tokenizer_files import (
    GENERATION_CONFIG,
    MODEL_CONFIG,
    dump_json,
    read_json,
    read_stop_ids,
)
from .build_record import read_edited_settings

_ID_KEYS = ("bos_token_id", "eos_token_id", "pad_token_id")
_NO_LIMIT = 10**20  # transformers writes a missing `model_max_length` as a huge number.


def choose_kept_settings(old: Path, built: Path, has_model: bool, ids_hold: bool) -> dict[str, Any]:
    """A model keeps all of its settings. Without one, edits made since a build stay, unless the
    new tokenizer was edited there too. Named tokens stay only while they mean the same."""
    if has_model:
        kept = read_settings(old)
    else:
        newer = read_edited_settings(built)
        kept = {key: value for key, value in read_edited_settings(old).items() if key not in newer}
    if kept.get("model_max_length", 0) >= _NO_LIMIT:
        del kept["model_max_length"]
    return {key: value for key, value in kept.items() if ids_hold or key in PLAIN_SETTINGS}


def apply_settings(config: Mapping[str, Any], kept: Mapping[str, Any]) -> dict[str, Any]:
    """`config`, a built `tokenizer_config.json`, with the `kept` settings in place of its own."""
    merged = {**config, **kept}
    # A named token stands either under its name or, as an ordinary piece, among the borrowed ones.
    borrowed = {k: v for k, v in config.get("borrowed_pieces", {}).items() if k not in kept}
    merged["borrowed_pieces"] = borrowed = borrowed | kept.get("borrowed_pieces", {})
    tables = (config, kept)
    merged["extra_special_tokens"] = {
        name: token
        for each in tables
        for name, token in each.get("extra_special_tokens", {}).items()
    }
    listed = (token for each in tables for token in each.get("additional_special_tokens", ()))
    merged["additional_special_tokens"] = list(dict.fromkeys(listed))
    empty = [key for key, value in merged.items() if value in ([], {}) and key not in config]
    return {key: value for key, value in merged.items() if key not in (*borrowed, *empty)}


def describe_kept_settings(built: Path, kept: Mapping[str, Any]) -> list[str]:
    """A note on the settings for which the new tokenizer had another value."""
    new = read_settings(built)
    conflicts = [
        f"{key} {kept[key]!r} (not {new[key]!r})"
        for key in (*PLAIN_SETTINGS, *SPECIAL_NAMES)
        if key in kept and new.get(key, kept[key]) != kept[key]
    ]
    return [f"The settings that were there stay: {', '.join(conflicts)}."] if conflicts else []


def merge_generation_config(
    built: Path,
    old: Path,
    tokenizer: PreTrainedTokenizerBase,
    kept: Mapping[str, Any],
    ids_hold: bool,
) -> bytes:
    """Sampling settings stay. The old token ids do too, unless they now mean something else."""
    new, existing = read_json(built / GENERATION_CONFIG), read_json(old / GENERATION_CONFIG)
    for name in kept.keys() & {"bos_token", "pad_token"}:
        new[f"{name}_id"] = tokenizer.convert_tokens_to_ids(kept[name])
    base = existing
    if not (existing or (old / MODEL_CONFIG).is_file()):
        base, ids_hold = new, False
    merged = {key: value for key, value in base.items() if ids_hold or key not in _ID_KEYS}
    merged |= {key: new[key] for key in _ID_KEYS if key in new and merged.get(key) is None}
    # A copy from `save_pretrained` has no generation config, or a model's that lacks some.
    stop_ids = [*tokenizer.stop_token_ids, *read_stop_ids(built)]
    if tokenizer.family == ADOPTED.name and "eos_token" in kept:  # That class stops there too.
        stop_ids.append(tokenizer.convert_tokens_to_ids(kept["eos_token"]))
    merged["eos_token_id"] = list(
        dict.fromkeys([*(read_stop_ids(old) if ids_hold else ()), *stop_ids])
    )
    # Without this flag cleared, transformers may rebuild the file's values from config.json.
    merged.pop("_from_model_config", None)
    return (old / GENERATION_CONFIG).read_bytes() if merged == existing else dump_json(merged)
