"""Writing a tokenizer's files into a folder, from a source, a family and its overrides."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from ..runtime.chat_format import ChatFormat
from ..runtime.tokenization_gpt import MODEL_FILE, GPTTokenizer
from .families import Family
from .response_template import write_response_template
from .source_vocabulary import SourceVocabulary, read_sentencepiece, read_tokenizer_json
from .sources import Source
from .tokenizer_files import CONFIG, GENERATION_CONFIG, TOKENIZER_JSON, dump_json, read_stop_ids
from .tokenizer_json import prepare_tokenizer_json


@dataclass(frozen=True)
class Assembly:
    tokenizer: Any  # The installed class, loaded from the new files.
    vocabulary: SourceVocabulary


def assemble(
    folder: Path,
    source: Source,
    family: Family,
    overrides: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    marks: bool = True,
) -> Assembly:
    overrides, options = overrides or {}, options or {}
    chat_format = family.chat_format and replace(family.chat_format, **overrides)
    vocabulary = _read_vocabulary(source, family, chat_format, options)
    config = {
        **options,
        **vocabulary.config,
        "tokenizer_family": family.name,
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
    }
    if chat_format:
        chat_format = _adapt_format(chat_format, family, source, vocabulary, overrides)
        config["chat_format"] = chat_format.to_dict()
    if vocabulary.sentencepiece_model:
        (folder / MODEL_FILE).write_bytes(vocabulary.sentencepiece_model)
    if vocabulary.backend:
        config |= _write_fast_files(folder, vocabulary, family, chat_format, marks)
    tokenizer_class = family.tokenizer_class if vocabulary.backend else GPTTokenizer
    keys, code = tokenizer_class.describe_code(vocabulary.backend is not None)
    for file in code:
        shutil.copyfile(file, folder / file.name)
    (folder / CONFIG).write_bytes(dump_json(config | keys))
    tokenizer = tokenizer_class.from_pretrained(folder)
    # Loading settles the family's default tokens.
    defaults = tokenizer.default_special_tokens.keys() - config.get("borrowed_pieces", {}).keys()
    config |= {name: getattr(tokenizer, name) for name in defaults}
    config["added_tokens_decoder"] = tokenizer.describe_added_tokens()
    if chat_format and vocabulary.backend:
        config["chat_template"] = tokenizer.generate_chat_template()
        config["generated_template_sha256"] = tokenizer.generated_template_sha256
    (folder / CONFIG).write_bytes(dump_json(config | keys))
    generation = {
        "eos_token_id": tokenizer.stop_token_ids,
        "bos_token_id": tokenizer.bos_token_id,
        "pad_token_id": tokenizer.pad_token_id,
    }
    known = {name: value for name, value in generation.items() if value is not None}
    (folder / GENERATION_CONFIG).write_bytes(dump_json(known))
    return Assembly(tokenizer, vocabulary)


def _read_vocabulary(
    source: Source, family: Family, chat_format: ChatFormat | None, options: Mapping[str, Any]
) -> SourceVocabulary:
    if family.name != "gpt" or chat_format is None:
        return read_tokenizer_json(source)
    markers = {"im_start_id": chat_format.turn_start, "im_end_id": chat_format.turn_end, **options}
    roles = ("system", "user", *chat_format.reply_roles)
    headers = [role + chat_format.role_suffix for role in roles]
    others = (*chat_format.stop_tokens, *chat_format.control_tokens)
    return read_sentencepiece(source, markers, others, headers)


def _adapt_format(
    chat_format: ChatFormat,
    family: Family,
    source: Source,
    vocabulary: SourceVocabulary,
    overrides: Mapping[str, Any],
) -> ChatFormat:
    backend, config = vocabulary.backend, vocabulary.config
    if backend and family.name == "gpt":
        start, end = (backend.id_to_token(config[name]) for name in family.options)
        return replace(chat_format, turn_start=start, turn_end=end)
    if not (backend and family.adapts_to_source):
        return chat_format
    added = backend.get_added_tokens_decoder()
    stops = [added[i].content for i in read_stop_ids(source.folder) if i in added]
    stops += [config["eos_token"]] if "eos_token" in config else []
    special = {token.content for token in added.values() if token.special}
    usable = special - {chat_format.turn_start, chat_format.bos, *chat_format.all_stop_tokens}
    stops = [*chat_format.stop_tokens, *(stop for stop in dict.fromkeys(stops) if stop in usable)]
    spellings = {token.content for token in added.values()}
    has_markers = spellings.issuperset(chat_format.reasoning or ())
    changes = {"stop_tokens": stops, "reasoning": chat_format.reasoning if has_markers else None}
    return replace(chat_format, **{**changes, **overrides})


def _write_fast_files(
    folder: Path,
    vocabulary: SourceVocabulary,
    family: Family,
    chat_format: ChatFormat | None,
    marks: bool,
) -> dict[str, Any]:
    """Write `tokenizer.json`, and return the config keys that go with it."""
    backend: Any = vocabulary.backend
    config: dict[str, Any] = {}
    if chat_format:
        if response_template := write_response_template(chat_format):
            config["response_template"] = response_template
    content = prepare_tokenizer_json(backend, family, chat_format, marks)
    compact = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
    (folder / TOKENIZER_JSON).write_bytes(compact.encode())
    if (content["pre_tokenizer"] or {}).get("add_prefix_space"):
        config["add_prefix_space"] = True  # transformers 4 would otherwise switch it off.
    # With these at hand, loading does not parse the whole vocabulary a second time.
    config["added_tokens_decoder"] = {str(t.pop("id")): t for t in content["added_tokens"]}
    return config
