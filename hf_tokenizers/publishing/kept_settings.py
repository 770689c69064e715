"""The settings that belong to a destination, and stay when its tokenizer is replaced."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase

from ..assembly.adoption import LEFT_BEHIND
from ..assembly.assemble import REPLY_KEYS
from ..assembly.families import ADOPTED, FAMILIES
from ..assembly.source_vocabulary import PLAIN_SETTINGS, SPECIAL_NAMES, read_settings
from ..assembly.tokenizer_files import (
    CONFIG,
    GENERATION_CONFIG,
    GENERATION_ID_KEYS,
    MODEL_CONFIG,
    dump_json,
    read_generation_config,
    read_json,
    read_stop_ids,
)
from .build_record import list_built_keys, read_built_generation, read_edited_settings

# Keys of a config that describe the tokenizer being replaced, and would mislead about the new one.
_REPLACED_KEYS = {
    *(*LEFT_BEHIND, *REPLY_KEYS, *PLAIN_SETTINGS, "auto_map", "chat_template", "borrowed_pieces"),
    *("marker_tokens", "stop_tokens", "output_size"),
    *("legacy", "split_special_tokens", "fix_mistral_regex"),
    *(option for family in FAMILIES.values() for option in family.options),
}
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


def read_other_keys(old: Path, has_model: bool) -> dict[str, Any]:
    """The keys of the destination's config that mean nothing to us, but may to other tools.
    Without a model, those that the last build brought with it go."""
    replaced = {*_REPLACED_KEYS, *(() if has_model else list_built_keys(old))}
    return {
        key: value
        for key, value in read_json(old / CONFIG).items()
        if key not in replaced and not key.endswith(("_token", "_file"))
    }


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


def choose_kept_generation(old: Path, ids_hold: bool, rebuilding: bool) -> dict[str, Any]:
    """The destination's generation config, less the token ids that now mean something else, or
    that an earlier build chose for what may have been another format."""
    kept = read_generation_config(old)
    if not ids_hold:
        return {key: value for key, value in kept.items() if key not in GENERATION_ID_KEYS}
    built = read_built_generation(old) if rebuilding else {}
    built_stops = built.get("eos_token_id")
    built_stops = built_stops if isinstance(built_stops, list) else [built_stops]
    stops = [token_id for token_id in read_stop_ids(old) if token_id not in built_stops]
    unedited = [key for key in GENERATION_ID_KEYS if kept.get(key) == built.get(key)]
    return {key: kept[key] for key in kept if key not in unedited} | {"eos_token_id": stops}


def merge_generation_config(
    built: Path,
    old: Path,
    tokenizer: PreTrainedTokenizerBase,
    kept: Mapping[str, Any],
    kept_generation: Mapping[str, Any],
) -> bytes:
    """The destination's settings stay, but with no model there, edits made since the build win."""
    new, existing = read_json(built / GENERATION_CONFIG), read_json(old / GENERATION_CONFIG)
    edits = {}
    if not (has_model := (old / MODEL_CONFIG).is_file()):
        as_built = read_built_generation(built)
        edits = {key: value for key, value in new.items() if as_built.get(key) != value}
    for name in kept.keys() & {"bos_token", "pad_token"}:
        new[f"{name}_id"] = tokenizer.convert_tokens_to_ids(kept[name])
    merged = {**kept_generation, **edits} if existing or has_model else dict(new)
    merged |= {k: new[k] for k in GENERATION_ID_KEYS if k in new and merged.get(k) is None}
    # A copy from `save_pretrained` has no generation config, or a model's that lacks some.
    stop_ids = [*kept_generation.get("eos_token_id", ()), *tokenizer.stop_token_ids]
    stop_ids += read_stop_ids(built)
    if tokenizer.family == ADOPTED.name and "eos_token" in kept:  # That class stops there too.
        stop_ids.append(tokenizer.convert_tokens_to_ids(kept["eos_token"]))
    merged["eos_token_id"] = list(dict.fromkeys(stop_ids))
    # Without this flag cleared, transformers may rebuild the file's values from config.json.
    merged.pop("_from_model_config", None)
    return (old / GENERATION_CONFIG).read_bytes() if merged == existing else dump_json(merged)
