"""What it takes to put a built tokenizer where a model or another tokenizer already is."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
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
    blaming,
    dump_json,
    list_foreign_templates,
    read_added_tokens,
    read_file,
    read_json,
    read_stop_ids,
    read_templates,
)
from ..runtime.chat_format import ChatFormat
from ..runtime.tokenization_pulpie import EOS
from .embeddings import check_embedding_table
from .repo_files import BUILD_RECORD, CARD, REFERENCES, RUNTIME, list_tokenizer_files

# The files of the destination that `plan_replacement` reads.
READ_PATTERNS = (*SOURCE_PATTERNS, BUILD_RECORD, "vocab.json", "vocab.txt")
_MODEL_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".gguf", ".onnx", ".ckpt")
_ID_KEYS = ("bos_token_id", "eos_token_id", "pad_token_id")
_FEATURES = {
    "tool calls": "tool",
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
    try:
        ours = "tokenizer_family" in read_json(old / CONFIG)
        changed_ids = _describe_changed_ids(old, built)
        harms = _describe_lost_templates(old, built)
        if ours and not (rebuilding or changed_ids):
            harms += _describe_changed_format(old, built)
    except ValueError as error:
        ours, harms = BUILD_RECORD in old_names, []
        changed_ids = f"It would replace a tokenizer that cannot be read ({error})."
    if changed_ids and not rebuilding:
        harms.insert(0, changed_ids)
    if not ours and (code := [n for n in write if n.endswith(".py") and n in old_names]):
        harms.append(f"It would overwrite {', '.join(code)}.")
    notes = check_embedding_table(built, old / MODEL_CONFIG)
    if harms and not force:
        raise ValueError(f"{' '.join(harms)} Nothing was changed; pass --force if you mean it.")
    notes += [f"Forced: {harm}" for harm in harms]
    if changed_ids and rebuilding:
        notes.append("The new vocabulary's ids differ from those of the build that was here.")
    write[GENERATION_CONFIG] = _merge_generation_config(built, old, not (changed_ids or rebuilding))
    if _has_tokenizer_card(built) and not holds_model(old_names):
        card = (built / CARD).read_bytes()
        if CARD not in old_names or _is_generated_card(old):
            write[CARD] = card
        elif (old / CARD).read_bytes() != card:
            notes.append(f"The {CARD} that is there was written or edited by hand, so it stays.")
    stale = [*TEMPLATE_PATTERNS, *LEGACY_FILES, TOKENIZER_JSON, BUILD_RECORD, REFERENCES]
    if TOKENIZER_JSON not in write or changed_ids:  # Loading would fall back on these.
        stale += [*SENTENCEPIECE_FILES, "vocab.json", "merges.txt", "vocab.txt"]
    if ours:
        stale += [file.name for file in RUNTIME.glob("[!_]*.py")]
    delete = [n for n in old_names if n not in write and any(fnmatchcase(n, p) for p in stale)]
    return Replacement(write, sorted(delete), notes)


def holds_model(names: Collection[str]) -> bool:
    return any(name == MODEL_CONFIG or name.endswith(_MODEL_SUFFIXES) for name in names)


def _read_token_ids(folder: Path) -> dict[str, int]:
    models = [folder / name for name in SENTENCEPIECE_FILES if (folder / name).is_file()]
    if content := read_json(folder / TOKENIZER_JSON):
        with blaming(folder / TOKENIZER_JSON):
            pieces = content["model"]["vocab"]
            if isinstance(pieces, list):  # Unigram lists pieces with their scores.
                pieces = {piece[0]: token_id for token_id, piece in enumerate(pieces)}
            ids = pieces | {t["content"]: t["id"] for t in content.get("added_tokens", ())}
    elif models:
        ids = {p.piece: i for i, p in enumerate(parse_model(read_file(models[0])).pieces)}
    elif (listing := folder / "vocab.txt").is_file():
        with listing.open(encoding="utf-8-sig") as lines:
            ids = {line.removesuffix("\n"): i for i, line in enumerate(lines)}
    else:
        ids = read_json(folder / "vocab.json")
    return ids | {token["content"]: i for i, token in read_added_tokens(folder).items()}


def _describe_changed_ids(old: Path, built: Path) -> str | None:
    before = _read_token_ids(old)
    after = _read_token_ids(built) if before else {}
    changed = [token for token, token_id in before.items() if after.get(token) != token_id]
    if not changed:
        return None
    token = changed[0]
    return (
        f"It would change the ids of {len(changed):,} existing tokens, such as {token!r} from "
        f"{before[token]} to {after.get(token, 'none')}, so a model trained on them would break."
    )


def _describe_changed_format(old: Path, built: Path) -> list[str]:
    before, after = (read_json(folder / CONFIG).get("chat_format") or {} for folder in (old, built))
    changes = [
        f"{name} from {value!r:.60} to {after.get(name)!r:.60}"
        for name, value in before.items()
        if value != after.get(name) and name not in ("version", "stop_tokens")
    ]
    harm = f"It would change the chat format that the model knows: {', '.join(changes)}."
    return [harm] if changes else []


def _describe_lost_templates(old: Path, built: Path) -> list[str]:
    kept, losses = read_templates(built).values(), []
    for place, template in list_foreign_templates(old).items():
        if template not in kept:
            found = [name for name, pattern in _FEATURES.items() if re.search(pattern, template)]
            what = f"its handling of {', '.join(found)}" if found else "any rule of its own"
            if "Generated by hf-tokenizers" in template:  # It names features only to refuse them.
                what = "the edits made to it since the build"
            losses.append(
                f"It would replace the chat template in {place}, which hf-tokenizers did not "
                f"generate; {what} would be lost."
            )
    return losses


def _merge_generation_config(built: Path, old: Path, ids_hold: bool) -> bytes:
    """Sampling settings stay. The old token ids do too, unless they now mean something else."""
    new, existing = read_json(built / GENERATION_CONFIG), read_json(old / GENERATION_CONFIG)
    if not (existing or (old / MODEL_CONFIG).is_file()):
        existing, ids_hold = {key: new[key] for key in new if key not in _ID_KEYS}, False
    merged = {key: value for key, value in existing.items() if ids_hold or key not in _ID_KEYS}
    merged |= {key: new[key] for key in _ID_KEYS if key in new and merged.get(key) is None}
    stop_ids = [*(read_stop_ids(old) if ids_hold else ()), *_list_stop_ids(built)]
    merged["eos_token_id"] = list(dict.fromkeys(stop_ids))
    # Without this flag cleared, transformers may rebuild the file's values from config.json.
    merged.pop("_from_model_config", None)
    return (old / GENERATION_CONFIG).read_bytes() if merged == existing else dump_json(merged)


def _list_stop_ids(built: Path) -> list[int]:
    """A copy from `save_pretrained` has no generation config, or a model's that lacks some."""
    stored = read_json(built / CONFIG).get("chat_format")
    tokens = ChatFormat.from_dict(stored).all_stop_tokens if stored else (EOS,)
    ids = {token["content"]: token_id for token_id, token in read_added_tokens(built).items()}
    return [*(ids[token] for token in tokens), *read_stop_ids(built)]


def _has_tokenizer_card(folder: Path) -> bool:
    """A checkpoint's README is about its model, and may not be meant for others."""
    if not (folder / CARD).is_file():
        return False
    return _is_generated_card(folder) or not holds_model([file.name for file in folder.iterdir()])


def _is_generated_card(folder: Path) -> bool:
    recorded = read_json(folder / BUILD_RECORD).get("card_sha256")
    card = (folder / CARD).read_bytes().replace(b"\r\n", b"\n")  # Git may have changed them.
    return sha256(card).hexdigest() == recorded
