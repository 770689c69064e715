"""The names of a tokenizer's files, and reading them with errors that say what is wrong."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ..runtime.tokenization_chat import template_digest

CONFIG = "tokenizer_config.json"
TOKENIZER_JSON = "tokenizer.json"
GENERATION_CONFIG = "generation_config.json"
MODEL_CONFIG = "config.json"
TOKENIZER_MODEL = "tokenizer.model"
SENTENCEPIECE_FILES = ("sentencepiece.model", TOKENIZER_MODEL, "spiece.model")
VOCABULARY_FILES = (TOKENIZER_JSON, *SENTENCEPIECE_FILES)
TEMPLATE_FILES = ("chat_template.jinja", "chat_template.json")
TEMPLATE_PATTERNS = (*TEMPLATE_FILES, "additional_chat_templates/*.jinja")
LEGACY_FILES = ("special_tokens_map.json", "added_tokens.json")
SOURCE_PATTERNS = (
    *(CONFIG, GENERATION_CONFIG, MODEL_CONFIG, "README.md"),  # The README states the licence.
    *(*VOCABULARY_FILES, *TEMPLATE_PATTERNS, *LEGACY_FILES),
)
GENERATION_ID_KEYS = ("bos_token_id", "eos_token_id", "pad_token_id")
_SAMPLING_KEYS = (
    *("do_sample", "temperature", "top_k", "top_p", "repetition_penalty"),
    *("num_beams", "no_repeat_ngram_size", "max_new_tokens", "max_length"),
)
MAX_FILE_BYTES = 512 << 20
# Stands in the config's place while a build moves files. It is not JSON, so that nothing loads.
INTERRUPTED_BUILD = b"A build was interrupted here. Run `hf-tokenizers build` again.\n"


def read_file(path: Path) -> bytes:
    """The file's bytes, unless it is one of the things that a failed download leaves behind."""
    if path.stat().st_size > MAX_FILE_BYTES:
        raise ValueError(f"{path} is over {MAX_FILE_BYTES >> 20} MiB, the limit for such a file")
    content = path.read_bytes()
    start = content[:200].removeprefix(b"\xef\xbb\xbf").lstrip().lower()
    if start.startswith(b"version https://git-lfs"):
        raise ValueError(f"{path} holds a Git LFS pointer, not the file; run `git lfs pull`")
    if start.startswith((b"<!doctype", b"<html", b"<head", b"<body")):
        raise ValueError(f"{path} holds an HTML page, not the file; download the raw file")
    if start.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise ValueError(f"{path} is UTF-16 text; save it as UTF-8")
    if content == INTERRUPTED_BUILD:
        raise ValueError(f"a build was interrupted in {path.parent}; run that build again")
    if not content:
        raise ValueError(f"{path} is empty; download or copy it again")
    return content


def read_json(path: Path) -> dict[str, Any]:
    """A JSON object, or an empty one if there is no such file."""
    if not path.is_file():
        return {}
    content = read_file(path)
    try:
        value = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise ValueError(f"{path} must hold a JSON object, not a {type(value).__name__}")
    return value


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    """For code that takes a file's JSON apart: an entry of the wrong shape is the file's fault."""
    try:
        yield
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError(
            f"{path} has a malformed entry ({type(error).__name__}: {error}); mend it, or get the "
            "file again"
        ) from None


def read_added_tokens(folder: Path) -> dict[int, dict[str, Any]]:
    """The tokens that the config files add, each with its `content` and any flags, by id."""
    file, entries = folder / CONFIG, read_json(folder / CONFIG).get("added_tokens_decoder")
    if not entries:
        file = folder / "added_tokens.json"
        entries = {str(i): {"content": token} for token, i in read_json(file).items()}
    with blaming(file):
        for token_id, token in entries.items():
            if not (token_id.isdecimal() and isinstance(token["content"], str)):
                raise TypeError(f"{token_id!r:.40} with {token!r:.80} is not an id with its token")
    return {int(token_id): entries[token_id] for token_id in sorted(entries, key=int)}


def dump_json(value: Any) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False, sort_keys=True) + "\n").encode()


def read_templates(folder: Path) -> dict[str, str]:
    """Every chat template in the folder, by where it is."""
    return {
        place if len(templates) == 1 else f"{place} ({name})": text
        for place, templates in _list_templates(folder)
        for name, text in templates.items()
    }


def read_chat_template(folder: Path) -> str | dict[str, str] | None:
    """The template that transformers uses, or its named ones. Failing those, a processor's."""
    found = list(_list_templates(folder))
    files = {k: v for place, each in found if place.endswith(".jinja") for k, v in each.items()}
    named = files or (found[0][1] if found else None)
    return named["default"] if named and named.keys() == {"default"} else named


def _list_templates(folder: Path) -> Iterator[tuple[str, dict[str, str]]]:
    """Each file that holds templates, with their texts by name."""
    for file in (path for pattern in TEMPLATE_PATTERNS for path in sorted(folder.glob(pattern))):
        if file.suffix == ".jinja":
            name = "default" if file.parent == folder else file.stem
            yield file.relative_to(folder).as_posix(), {name: read_template_file(file)}
    for place in (CONFIG, "chat_template.json"):
        inline = read_json(folder / place).get("chat_template")
        with blaming(folder / place):
            if isinstance(inline, list):
                inline = {entry["name"]: entry["template"] for entry in inline}
            named: Any = inline if isinstance(inline, dict) else {"default": inline}
            if inline and not all(isinstance(text, str) for text in named.values()):
                raise TypeError("chat_template must be text, or a list of named templates")
        if inline:
            yield place, named


def read_template_file(file: Path) -> str:
    try:
        return read_file(file).decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeDecodeError:
        raise ValueError(f"{file} is not UTF-8 text; save it as UTF-8") from None


def list_foreign_templates(folder: Path) -> dict[str, str]:
    """The folder's templates, but for one that a build generated and nobody has changed."""
    ours = read_json(folder / CONFIG).get("generated_template_sha256")
    return {
        at: text for at, text in read_templates(folder).items() if template_digest(text) != ours
    }


def read_generation_config(folder: Path) -> dict[str, Any]:
    """What `generate` uses for the model in the folder: the file, or else the model's config."""
    if (folder / GENERATION_CONFIG).is_file():
        return read_json(folder / GENERATION_CONFIG)
    model = read_json(folder / MODEL_CONFIG)
    return {
        key: config[key]
        for config in (_get_text_config(model), model)
        for key in (*GENERATION_ID_KEYS, *_SAMPLING_KEYS)
        if config.get(key) not in (None, -1)  # Both stand for "not set".
    }


def read_stop_ids(folder: Path) -> list[int]:
    """The ids at which `generate` stops for the model in the folder."""
    file = folder / GENERATION_CONFIG
    file = file if file.is_file() else folder / MODEL_CONFIG
    stop_ids = read_generation_config(folder).get("eos_token_id")
    stop_ids = [stop_ids] if isinstance(stop_ids, int) else stop_ids or []
    if not isinstance(stop_ids, list) or not all(type(i) is int and i >= 0 for i in stop_ids):
        raise ValueError(f"{file}: eos_token_id must be an id or a list of ids, not {stop_ids!r}")
    return stop_ids


def read_output_size(folder: Path) -> int | None:
    """The rows of the embedding table and output layer of the folder's model, if it has one."""
    model = read_json(folder / MODEL_CONFIG)
    rows = _get_text_config(model).get("vocab_size") or model.get("vocab_size")
    return rows if type(rows) is int and rows > 0 else None


def _get_text_config(model: dict[str, Any]) -> dict[str, Any]:
    """The part of a multimodal model's config that is about its language model."""
    return config if isinstance(config := model.get("text_config"), dict) else {}
