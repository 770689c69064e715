"""What it takes to put a built tokenizer where a model or another tokenizer already is."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from fnmatch import fnmatch
from hashlib import sha256
from pathlib import Path

from ..assembly.sentencepiece_model import parse_model
from ..assembly.tokenizer_files import (
    CONFIG,
    GENERATION_CONFIG,
    LEGACY_FILES,
    MODEL_CONFIG,
    SENTENCEPIECE_FILES,
    SOURCE_PATTERNS,
    TEMPLATE_PATTERNS,
    TOKENIZER_JSON,
    dump_json,
    list_foreign_templates,
    read_file,
    read_json,
    read_stop_ids,
    read_templates,
)
from .embeddings import check_embedding_table
from .repo_files import BUILD_RECORD, CARD, RUNTIME, list_tokenizer_files

# The files of the destination that `plan_replacement` reads.
READ_PATTERNS = (*SOURCE_PATTERNS, BUILD_RECORD, "vocab.json", "vocab.txt")
_FEATURES = {
    "tool calls": r"\btools\b|tool_calls\b(?! or message.function_call)",
    "documents": r"\bdocuments\b",
    "images": "image",
    "reasoning": "think",
}


@dataclass
class Replacement:
    write: dict[str, bytes]
    delete: list[str]
    notes: list[str] = field(default_factory=list)


def plan_replacement(
    built: Path, old: Path, old_names: Collection[str], *, force: bool, rebuilding: bool = False
) -> Replacement:
    """The changes that install `built` at a destination, or an error if they would harm it.

    `old` holds the destination's files that match READ_PATTERNS, and `old_names` lists all of its
    files. With `rebuilding`, the destination is only an earlier build, whose ids no model needs.
    """
    write = {name: (built / name).read_bytes() for name in list_tokenizer_files(built)}
    ours = "tokenizer_family" in read_json(old / CONFIG)
    changed_ids = _describe_changed_ids(old, built)
    harms = [] if rebuilding or not changed_ids else [changed_ids]
    harms += _describe_lost_templates(old, built)
    if not ours and (code := [n for n in write if n.endswith(".py") and n in old_names]):
        harms.append(f"It would overwrite {', '.join(code)}.")
    if harms and not force:
        raise ValueError(f"{' '.join(harms)} Nothing was changed; pass --force if you mean it.")
    notes = harms + check_embedding_table(built, old / MODEL_CONFIG)
    if GENERATION_CONFIG in write:
        write[GENERATION_CONFIG] = _merge_generation_config(built, old, not changed_ids)
    if (built / CARD).is_file() and _may_write_card(old, old_names):
        write[CARD] = (built / CARD).read_bytes()
    stale = [*TEMPLATE_PATTERNS, *LEGACY_FILES, TOKENIZER_JSON, BUILD_RECORD]
    if TOKENIZER_JSON not in write or changed_ids:  # Loading would fall back on these.
        stale += [*SENTENCEPIECE_FILES, "vocab.json", "merges.txt", "vocab.txt"]
    if ours:
        stale += [file.name for file in RUNTIME.glob("[!_]*.py")]
    delete = [n for n in old_names if n not in write and any(fnmatch(n, p) for p in stale)]
    return Replacement(write, sorted(delete), notes)


def _read_token_ids(folder: Path) -> dict[str, int]:
    models = [folder / name for name in SENTENCEPIECE_FILES if (folder / name).is_file()]
    ids = read_json(folder / "added_tokens.json")
    if content := read_json(folder / TOKENIZER_JSON):
        pieces = content.get("model", {}).get("vocab", {})
        if isinstance(pieces, list):  # Unigram lists pieces with their scores.
            pieces = {piece: token_id for token_id, (piece, _) in enumerate(pieces)}
        ids |= pieces | {token["content"]: token["id"] for token in content.get("added_tokens", ())}
    elif models:
        ids |= {p.piece: i for i, p in enumerate(parse_model(read_file(models[0])).pieces)}
    elif (listing := folder / "vocab.txt").is_file():
        ids |= {line: i for i, line in enumerate(listing.read_text("utf-8-sig").splitlines())}
    else:
        ids |= read_json(folder / "vocab.json")
    added = read_json(folder / CONFIG).get("added_tokens_decoder", {})
    return ids | {token["content"]: int(token_id) for token_id, token in added.items()}


def _describe_changed_ids(old: Path, built: Path) -> str | None:
    before = _read_token_ids(old)
    after = _read_token_ids(built) if before else {}
    changed = [token for token, token_id in before.items() if after.get(token) != token_id]
    if not changed:
        return None
    token = min(changed, key=before.__getitem__)
    return (
        f"It would change the ids of {len(changed):,} existing tokens, such as {token!r} from "
        f"{before[token]} to {after.get(token, 'none')}, so a model trained on them would break."
    )


def _describe_lost_templates(old: Path, built: Path) -> list[str]:
    kept, losses = read_templates(built).values(), []
    for place, template in list_foreign_templates(old).items():
        if template not in kept:
            found = [name for name, pattern in _FEATURES.items() if re.search(pattern, template)]
            what = f"its handling of {', '.join(found)}" if found else "any rule of its own"
            losses.append(
                f"It would replace the chat template in {place}, which hf-tokenizers did not "
                f"generate; {what} would be lost."
            )
    return losses


def _merge_generation_config(built: Path, old: Path, ids_hold: bool) -> bytes:
    new, existing = read_json(built / GENERATION_CONFIG), read_json(old / GENERATION_CONFIG)
    stop_ids = [*(read_stop_ids(old) if ids_hold else ()), *read_stop_ids(built)]
    token_ids = {key: value for key, value in new.items() if key.endswith("_token_id")}
    merged = token_ids | existing if ids_hold else existing | token_ids
    merged["eos_token_id"] = list(dict.fromkeys(stop_ids))
    # Without this flag cleared, transformers may rebuild the file's values from config.json.
    merged.pop("_from_model_config", None)
    return (old / GENERATION_CONFIG).read_bytes() if merged == existing else dump_json(merged)


def _may_write_card(old: Path, old_names: Collection[str]) -> bool:
    """A model's README, and a card that somebody edited, are left alone."""
    if MODEL_CONFIG in old_names:
        return False
    if CARD not in old_names:
        return True
    recorded = read_json(old / BUILD_RECORD).get("card_sha256")
    return sha256((old / CARD).read_bytes()).hexdigest() == recorded
