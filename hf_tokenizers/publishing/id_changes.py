"""Whether one folder's tokenizer gives other ids than another's, which would break its model."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import Any

from sentencepiece import SentencePieceProcessor

from ..assembly.families import ADOPTED
from ..assembly.ordinary_chats import ORDINARY_TEXTS
from ..assembly.sentencepiece_model import parse_model
from ..assembly.source_vocabulary import list_named_tokens, open_backend, read_settings
from ..assembly.tokenizer_files import (
    CONFIG,
    SENTENCEPIECE_FILES,
    TOKENIZER_JSON,
    blaming,
    read_added_tokens,
    read_file,
    read_json,
)
from ..runtime.engines import without_mark_steps

# The other files from which a vocabulary's ids are read.
PLAIN_VOCABULARY_FILES = ("vocab.json", "merges.txt", "vocab.txt")
_WITHOUT_EFFECT_ON_IDS = ("trim_offsets", "dropout", "vocab", "merges")


@dataclass
class _Vocabulary:
    ids: dict[str, int]
    special: set[str] = field(default_factory=set)
    added: dict[str, dict[str, Any]] = field(default_factory=dict)  # Each with its flags.
    steps: dict[str, object] = field(default_factory=dict)  # Whatever else decides a text's ids.
    encode_samples: Callable[[], list[list[int]]] | None = None


@dataclass(frozen=True)
class IdChange:
    description: str
    moves_tokens: bool = False  # Otherwise each id means what it did, but text is split otherwise.


def find_id_change(old: Path, new: Path) -> IdChange | None:
    """How text would get other ids from `new` than from `old`. New special tokens are no change,
    since text never becomes one."""
    before = _read_vocabulary(old)
    if not before.ids:
        return None
    after = _read_vocabulary(new)
    if moved := [token for token, known in before.ids.items() if after.ids.get(token) != known]:
        return IdChange(
            f"It would change the ids of {len(moved):,} existing tokens, such as {moved[0]!r} from "
            f"{before.ids[moved[0]]} to {after.ids.get(moved[0], 'none')}.",
            moves_tokens=True,
        )
    if demoted := sorted(before.special - after.special):
        return IdChange(f"It would make the special token {demoted[0]!r} an ordinary one.")
    if gained := sorted(after.added.keys() - after.special - before.ids.keys()):
        return IdChange(
            f"It would add the token {gained[0]!r}, and so change the ids of that text."
        )
    # A built-in format sets its own tokens' flags, and its chats are compared instead.
    is_adopted = read_json(new / CONFIG).get("tokenizer_family") == ADOPTED.name
    if is_adopted and (flag := _find_changed_flag(before, after)):
        return IdChange(f"It would change {flag}, and so the ids of the text beside that token.")
    shared = before.steps.keys() & after.steps.keys()
    changed = " and ".join(sorted(s for s in shared if before.steps[s] != after.steps[s]))
    if shared and not changed:
        return None
    example = _find_example(before, after)
    if not (changed or example):
        return None
    how = f"It would change the {changed or 'way that text is split'}, and so the ids of text"
    return IdChange(f"{how} such as {example!r}." if example else f"{how}.")


def describe_changed_format(old: Path, new: Path) -> str | None:
    """How the `chat_format` would change, where both folders have one."""
    before, after = (read_json(folder / CONFIG).get("chat_format") for folder in (old, new))
    if not (isinstance(before, dict) and after):
        return None
    changes = [
        f"{name} from {value!r:.60} to {after.get(name)!r:.60}"
        for name, value in before.items()
        if value != after.get(name) and name not in ("version", "stop_tokens")
    ]
    return f"It would change the chat format: {', '.join(changes)}." if changes else None


def digest_pieces(folder: Path) -> str | None:
    """A digest of the pieces and merges, which saving a tokenizer or adding tokens leaves alone."""
    if not (file := folder / TOKENIZER_JSON).is_file():
        return None
    with blaming(file):
        model = read_json(file)["model"]
        pieces, merges = _read_model(model)
    merges = merges if "merges" in model else []  # Saving can change a score's last digit.
    return sha256(json.dumps([pieces, merges], sort_keys=True).encode()).hexdigest()


def _find_changed_flag(before: _Vocabulary, after: _Vocabulary) -> str | None:
    # `normalized` matters where the normaliser puts a space before each run of text.
    prepends = "Prepend" in str(after.steps.get("normaliser"))
    for token, old in before.added.items():
        new = after.added.get(token, {})
        for flag in ("lstrip", "rstrip", "single_word", *["normalized"] * prepends):
            if flag in old and flag in new and old[flag] != new[flag]:
                return f"`{flag}` of {token!r} from {old[flag]} to {new[flag]}"
    return None


def _find_example(before: _Vocabulary, after: _Vocabulary) -> str | None:
    if not (before.encode_samples and after.encode_samples):
        return None
    rows = zip(ORDINARY_TEXTS, before.encode_samples(), after.encode_samples(), strict=True)
    return next((text for text, old, new in rows if old != new), None)


def _read_vocabulary(folder: Path) -> _Vocabulary:
    models = [folder / name for name in SENTENCEPIECE_FILES if (folder / name).is_file()]
    if (folder / TOKENIZER_JSON).is_file():
        with blaming(folder / TOKENIZER_JSON):
            vocabulary = _read_tokenizer_json(folder / TOKENIZER_JSON)
    elif models:
        model = read_file(models[0])
        vocabulary = _Vocabulary({p.piece: i for i, p in enumerate(parse_model(model).pieces)})
        processor = SentencePieceProcessor(model_proto=model)
        vocabulary.encode_samples = partial(processor.encode, list(ORDINARY_TEXTS))
    elif (folder / "vocab.txt").is_file():
        vocabulary = _Vocabulary({t: i for i, t in enumerate(_read_lines(folder / "vocab.txt"))})
    else:
        vocabulary = _Vocabulary(read_json(folder / "vocab.json"))
        if (folder / "merges.txt").is_file():
            lines = _read_lines(folder / "merges.txt")
            vocabulary.steps["merges"] = [m for m in lines if m and not m.startswith("#version")]
    added = read_added_tokens(folder)
    vocabulary.ids |= {token["content"]: token_id for token_id, token in added.items()}
    for token in added.values():  # The config's flags override those in `tokenizer.json`.
        vocabulary.added[token["content"]] = vocabulary.added.get(token["content"], {}) | token
    vocabulary.special |= {token["content"] for token in added.values() if token.get("special")}
    vocabulary.special |= vocabulary.ids.keys() & list_named_tokens(read_settings(folder))
    return vocabulary


def _read_lines(file: Path) -> list[str]:
    with file.open(encoding="utf-8-sig") as lines:
        return [line.removesuffix("\n") for line in lines]


def _read_tokenizer_json(file: Path) -> _Vocabulary:
    content = read_json(file)
    model, added = content["model"], content.get("added_tokens", ())
    pieces, merges = _read_model(model)
    steps = {
        "normaliser": _list_steps(without_mark_steps(content.get("normalizer"))),
        "pre-tokenizer": _list_steps(without_mark_steps(content.get("pre_tokenizer"))),
        "model's settings": _list_steps({"type": "BPE", **model}),
        "merges": merges,
    }

    def encode_samples() -> list[list[int]]:
        backend = open_backend(file)
        return [backend.encode(text, add_special_tokens=False).ids for text in ORDINARY_TEXTS]

    ids = pieces | {token["content"]: token["id"] for token in added}
    special = {token["content"] for token in added if token.get("special")}
    flags = {token["content"]: token for token in added}
    return _Vocabulary(ids, special, flags, dict(steps), encode_samples)


def _read_model(model: dict[str, Any]) -> tuple[dict[str, int], list[str]]:
    """The pieces and the merges, in a form that does not depend on which version saved them."""
    pieces, merges = model["vocab"], model.get("merges", ())
    if isinstance(pieces, list):  # Unigram lists pieces with scores, which take the merges' part.
        pieces, merges = {piece[0]: token_id for token_id, piece in enumerate(pieces)}, pieces
    return pieces, [m if isinstance(m, str) else f"{m[0]} {m[1]}" for m in merges]


def _list_steps(step: dict[str, Any] | None) -> list[dict[str, Any]]:
    """A part of the pipeline, in a form that does not depend on which version of it was saved."""
    if step is None:
        return []
    if step["type"] == "Sequence":
        inner = step.get("normalizers") or step.get("pretokenizers") or ()
        return [flat for each in inner for flat in _list_steps(each)]
    defaults = {"use_regex": True} if step["type"] == "ByteLevel" else {}
    return [{k: v for k, v in (defaults | step).items() if v and k not in _WITHOUT_EFFECT_ON_IDS}]
