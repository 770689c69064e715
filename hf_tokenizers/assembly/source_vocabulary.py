"""A source's vocabulary and special tokens, as stock transformers would load them."""

import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from string import punctuation
from typing import Any

from tokenizers import AddedToken, Tokenizer

from .sentencepiece_comparison import find_difference
from .sentencepiece_conversion import InexactConversionError, convert_sentencepiece
from .sentencepiece_model import Piece, describe_losses, parse_model
from .sources import Source
from .tokenizer_files import (
    CONFIG,
    SENTENCEPIECE_FILES,
    TOKENIZER_JSON,
    blaming,
    read_added_tokens,
    read_file,
    read_json,
)

SPECIAL_NAMES = [f"{name}_token" for name in ("bos", "eos", "unk", "sep", "pad", "cls", "mask")]
PLAIN_SETTINGS: dict[str, Callable[[Any], bool]] = {  # Each with the values that it takes.
    "model_max_length": lambda value: type(value) in (int, float) and 0 < value < math.inf,
    "padding_side": lambda value: value in ("left", "right"),
    "truncation_side": lambda value: value in ("left", "right"),
    "processor_class": lambda value: isinstance(value, str),
}
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


@dataclass
class SourceVocabulary:
    backend: Tokenizer | None  # None where a SentencePiece model has no exact conversion.
    config: dict[str, Any]
    sha256: str
    sentencepiece_model: bytes | None = None
    notes: list[str] = field(default_factory=list)


def read_tokenizer_json(source: Source) -> SourceVocabulary:
    file = _find_file(source, (TOKENIZER_JSON,))
    backend, config = open_backend(file), read_settings(source.folder)
    with blaming(source.folder / CONFIG):
        _add_config_tokens(backend, source.folder, config)
    return SourceVocabulary(backend, config, sha256(file.read_bytes()).hexdigest())


def open_backend(file: Path) -> Tokenizer:
    """A `tokenizer.json`, without any truncation or padding that was saved in it."""
    content = read_file(file)
    try:
        backend = Tokenizer.from_str(content.decode("utf-8-sig"))
    except Exception as error:  # `tokenizers` raises nothing narrower.
        raise ValueError(f"{file} is not a {TOKENIZER_JSON}: {error}") from None
    backend.no_truncation()
    backend.no_padding()
    return backend


def read_sentencepiece(
    source: Source, markers: dict[str, str | int], others: tuple[str, ...], headers: list[str]
) -> SourceVocabulary:
    """`markers` gives `im_start_id` and `im_end_id`, each as an id or as a piece to look up."""
    file, model, pieces = _read_model(source)
    ids = {piece.piece: token_id for token_id, piece in enumerate(pieces)}
    stored = read_json(source.folder / CONFIG)
    config = read_settings(source.folder)
    added = [token["content"] for token in read_added_tokens(source.folder).values()]
    for token in (*added, *list_named_tokens(config)):
        if token not in ids:
            raise ValueError(
                f"the config files in {source.folder} add {token!r}, which {file.name} lacks; a "
                "gpt vocabulary must hold all of its tokens"
            )
    for name, marker in markers.items():
        found: Any = stored.get(name, ids.get(marker)) if isinstance(marker, str) else marker
        is_id = type(found) is int and 0 <= found < len(pieces)
        if not is_id or pieces[found].type in (Piece.NORMAL, Piece.BYTE):
            raise ValueError(
                f"{file} has no control or user-defined symbol {marker!r}; give the marker's id as "
                f"`{name}` under [options] in a recipe"
            )
        config[name] = found
    control = [pieces[config[name]].piece for name in markers] + [t for t in others if t in ids]
    vocabulary = SourceVocabulary(None, config, sha256(model).hexdigest(), model)
    vocabulary.notes = describe_losses(model)
    try:
        vocabulary.backend = _convert_exactly(model, control, headers)
    except InexactConversionError as obstacle:
        vocabulary.notes.append(
            "This repo has the slow class alone and no chat template, since no tokenizer.json "
            f"gives exactly this model's ids. {obstacle}"
        )
    return vocabulary


def read_bare_sentencepiece(source: Source) -> tuple[Tokenizer, bytes]:
    """A SentencePiece model that no config describes, converted exactly, and its own bytes."""
    file, model, _ = _read_model(source)
    try:
        return _convert_exactly(model, [], []), model
    except InexactConversionError as obstacle:
        raise ValueError(
            f"a chat template needs a tokenizer.json, and none gives exactly the ids of {file}. "
            f"{obstacle}"
        ) from None


def _read_model(source: Source) -> tuple[Path, bytes, Sequence[Any]]:
    model = read_file(file := _find_file(source, SENTENCEPIECE_FILES))
    try:
        return file, model, parse_model(model).pieces
    except ValueError as error:
        raise ValueError(f"{file}: {error}") from None


def _convert_exactly(model: bytes, control: list[str], headers: list[str]) -> Tokenizer:
    converted = convert_sentencepiece(model, control)
    if difference := find_difference(model, control, converted, headers):
        raise InexactConversionError(difference)
    return Tokenizer.from_str(json.dumps(converted))


def _find_file(source: Source, names: tuple[str, ...]) -> Path:
    found = [source.file] if source.file else [source.folder / name for name in names]
    for file in found:
        if file.is_file():
            return file
    raise ValueError(
        f"{source.hub_id or source.folder} has no {' or '.join(names)}, which this family needs; "
        "name the vocabulary file itself as the source, or check the family"
    )


def read_settings(folder: Path) -> dict[str, Any]:
    """The settings that carry over to a built repo, with each token as a plain string."""
    with blaming(folder / CONFIG):
        return _read_settings(folder)


def _read_settings(folder: Path) -> dict[str, Any]:
    stored = read_json(folder / CONFIG)
    if "added_tokens_decoder" not in stored:  # Only then does transformers read the older file.
        stored |= read_json(folder / "special_tokens_map.json")
    config = {name: stored[name] for name in PLAIN_SETTINGS if stored.get(name) is not None}
    for name, value in config.items():
        if not PLAIN_SETTINGS[name](value):
            raise TypeError(f"{name} cannot be {value!r:.60}")
    if "model_max_length" in config:
        config["model_max_length"] = int(config["model_max_length"])
    config |= {name: _spell(stored[name]) for name in SPECIAL_NAMES if stored.get(name)}
    if borrowed := stored.get("borrowed_pieces"):
        config["borrowed_pieces"] = {name: _spell(piece) for name, piece in borrowed.items()}
    # Padding with "!" is a common trick. As a special token it would change the ids of text.
    if config.get("pad_token") in set(punctuation):
        config.setdefault("borrowed_pieces", {})["pad_token"] = config.pop("pad_token")
    extra = stored.get("extra_special_tokens") or stored.get("model_specific_special_tokens") or {}
    listed = stored.get("additional_special_tokens") or []
    if not isinstance(listed, list):
        raise TypeError("additional_special_tokens must be a list")
    if isinstance(extra, list):
        listed, extra = extra + listed, {}
    # transformers 5 also takes any other key of that ending, such as `image_token`, for a token.
    others = {k: v for k, v in stored.items() if k.endswith("_token") and k not in SPECIAL_NAMES}
    if extra := {name: token for name, token in others.items() if isinstance(token, str)} | extra:
        config["extra_special_tokens"] = {name: _spell(token) for name, token in extra.items()}
    if listed:
        config["additional_special_tokens"] = list(dict.fromkeys(map(_spell, listed)))
    return config


def _spell(token: Any) -> str:
    spelling = token["content"] if isinstance(token, dict) else token
    if not (spelling and isinstance(spelling, str)):
        raise TypeError(f"{token!r:.60} is not a token")
    return spelling


def list_named_tokens(config: dict[str, Any]) -> list[str]:
    named = [config[name] for name in SPECIAL_NAMES if name in config]
    named += config.get("extra_special_tokens", {}).values()
    return named + config.get("additional_special_tokens", [])


def require_configured_ids(find_id: Callable[[str], int | None], folder: Path) -> None:
    """transformers gives an added token the next free id, whichever id the config files state."""
    for token_id, token in read_added_tokens(folder).items():
        if (found := find_id(token["content"])) != token_id:
            raise ValueError(
                f"the config files in {folder} give {token['content']!r} the id {token_id}, but "
                f"the vocabulary gives it {found}; mend one of them"
            )


def _add_config_tokens(backend: Tokenizer, folder: Path, config: dict[str, Any]) -> None:
    """Add the tokens that only the config files know of."""
    present = {token.content for token in backend.get_added_tokens_decoder().values()}
    for token in read_added_tokens(folder).values():
        if token["content"] not in present:
            flags = {flag: token[flag] for flag in _FLAGS if flag in token}
            backend.add_tokens([AddedToken(token["content"], **flags)])
    require_configured_ids(backend.token_to_id, folder)
    special = {
        token.content for token in backend.get_added_tokens_decoder().values() if token.special
    }
    backend.add_special_tokens([t for t in list_named_tokens(config) if t not in special])
