"""Writing a tokenizer's files into a folder, from a source, a family and its overrides."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerBase

from ..runtime.tokenization_base import write_files
from ..runtime.tokenization_gpt import MODEL_FILE
from .families import Family
from .ordinary_chats import ORDINARY_PROMPTS
from .source_vocabulary import SourceVocabulary
from .sources import Source
from .template_comparison import list_written_tokens
from .tokenizer_files import (
    CONFIG,
    GENERATION_CONFIG,
    TOKENIZER_JSON,
    blaming,
    dump_json,
    read_output_size,
)
from .tokenizer_json import prepare_tokenizer_json

# How replies are parsed: by our code, and by transformers without it.
REPLY_KEYS = ("reply_format", "response_template")


@dataclass(frozen=True)
class Assembly:
    tokenizer: PreTrainedTokenizerBase  # The installed class, loaded from the new files.
    vocabulary: SourceVocabulary


def assemble(
    folder: Path,
    source: Source,
    family: Family,
    overrides: Mapping[str, Any] | None = None,
    options: Mapping[str, Any] | None = None,
    marks: bool = True,
) -> Assembly:
    """Put a built-in family's format on the source's vocabulary."""
    overrides, options = overrides or {}, options or {}
    chat_format = family.chat_format and replace(family.chat_format, **overrides)
    vocabulary = family.read_vocabulary(source, chat_format, options)
    backend, config = vocabulary.backend, {**options, **vocabulary.config}
    if chat_format:
        chat_format = family.adapt_format(chat_format, source, vocabulary, overrides)
        config["chat_format"] = chat_format.to_dict()
    if vocabulary.sentencepiece_model:
        (folder / MODEL_FILE).write_bytes(vocabulary.sentencepiece_model)
    if backend:
        markers = []
        if chat_format and family.follows_source_template:
            # The model knows them as markup, even if this format never writes them.
            own = (*chat_format.named_tokens, *(chat_format.reasoning or ()))
            markers = [t for t in list_written_tokens(source.folder, backend) if t not in own]
        config |= {"marker_tokens": markers} if markers else {}
        content = prepare_tokenizer_json(backend, family, chat_format, marks, markers)
        compact = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
        (folder / TOKENIZER_JSON).write_bytes(compact.encode())
        config |= describe_pipeline(backend)
        # With these at hand, loading does not parse the whole vocabulary a second time.
        config["added_tokens_decoder"] = {str(t.pop("id")): t for t in content["added_tokens"]}
    tokenizer = write_code_and_load(folder, source, family, config)
    if backend and chat_format:
        config["chat_template"] = tokenizer.generate_chat_template()
        config["generated_template_sha256"] = tokenizer.generated_template_sha256
    # Loading settles the family's default tokens.
    defaults = tokenizer.default_special_tokens.keys() - config.get("borrowed_pieces", {}).keys()
    write_configs(folder, tokenizer, config | {name: getattr(tokenizer, name) for name in defaults})
    return Assembly(tokenizer, vocabulary)


def describe_pipeline(backend: Tokenizer) -> dict[str, bool]:
    """The config keys without which transformers 4 would change the pipeline while loading."""
    adds_space = getattr(backend.pre_tokenizer, "add_prefix_space", False)  # Only some kinds can.
    return {"add_prefix_space": True} if adds_space else {}


def write_code_and_load(
    folder: Path, source: Source, family: Family, config: dict[str, Any]
) -> PreTrainedTokenizerBase:
    """Add the family's code to a folder that holds the vocabulary, and its keys to `config`."""
    is_fast = (folder / TOKENIZER_JSON).is_file()
    tokenizer_class = family.tokenizer_class if is_fast else family.slow_class
    keys, code = tokenizer_class.describe_code(is_fast)
    write_files(folder, code)
    config |= keys | {
        "tokenizer_family": family.name,
        "model_input_names": ["input_ids", "attention_mask"],
        "clean_up_tokenization_spaces": False,
    }
    if rows := read_output_size(source.folder):
        config["output_size"] = rows
    (folder / CONFIG).write_bytes(dump_json(config))
    with blaming(source.folder / CONFIG):
        return tokenizer_class.from_pretrained(folder)


def write_configs(
    folder: Path,
    tokenizer: PreTrainedTokenizerBase,
    config: Mapping[str, Any],
    sampling: Mapping[str, Any] | None = None,
) -> None:
    """Write the tokenizer's config and the generation config, with what loading has settled."""
    settled = {**config, "added_tokens_decoder": tokenizer.describe_added_tokens()}
    settled = {key: settled[key] for key in settled if key not in REPLY_KEYS}
    settled |= {key: value for key in REPLY_KEYS if (value := getattr(tokenizer, key, None))}
    if tokenizer.is_fast and not _always_starts_with_bos(tokenizer):
        settled.setdefault("add_bos_token", False)
    (folder / CONFIG).write_bytes(dump_json(settled))
    ids = {"bos_token_id": tokenizer.bos_token_id, "pad_token_id": tokenizer.pad_token_id}
    generation = {name: value for name, value in ids.items() if value is not None}
    generation |= {**(sampling or {}), "eos_token_id": tokenizer.stop_token_ids}
    (folder / GENERATION_CONFIG).write_bytes(dump_json(generation))


def _always_starts_with_bos(tokenizer: PreTrainedTokenizerBase) -> bool:
    """Unless the config says otherwise, llama.cpp puts one BOS before every text and chat."""
    samples = [tokenizer.encode("")]
    if tokenizer.chat_template and samples[0]:
        samples.append(tokenizer.build_chatml_ids(ORDINARY_PROMPTS[0]))
    return all(ids[:1] == [tokenizer.bos_token_id] for ids in samples)
