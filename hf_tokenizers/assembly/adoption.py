"""A repo whose format is a Jinja template: the source's own, or one that a recipe gives it."""

import re
from codecs import BOM_UTF8
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import AutoTokenizer

from ..runtime.engines import describe
from .assemble import Assembly, describe_pipeline, write_code_and_load, write_configs
from .families import ADOPTED
from .source_vocabulary import SourceVocabulary, read_bare_sentencepiece, read_tokenizer_json
from .sources import Source, find_source
from .tokenizer_files import (
    CONFIG,
    MODEL_CONFIG,
    SENTENCEPIECE_FILES,
    SOURCE_PATTERNS,
    TEMPLATE_PATTERNS,
    TOKENIZER_JSON,
    TOKENIZER_MODEL,
    VOCABULARY_FILES,
    read_added_tokens,
    read_chat_template,
    read_file,
    read_generation_config,
    read_json,
    read_stop_ids,
)

# Keys of a source's config that are about one load, another class or one version of transformers.
LEFT_BEHIND = {
    *("backend", "is_local", "local_files_only", "name_or_path", "init_inputs"),
    *("fast_tokenizer_files", "add_prefix_space", "chat_format", "generated_template_sha256"),
    *("additional_special_tokens", "extra_special_tokens", "model_specific_special_tokens"),
}
_CONVERTIBLE_FILES = ("vocab.json", "merges.txt", "tekken.json")
_TOKEN_LIKE = re.compile(r"<\|[\w:.-]+\|>")


def adopt(folder: Path, source: Source) -> Assembly:
    """Copy the source's `tokenizer.json` and templates unchanged, and add our code."""
    template = require_template(source)
    vocabulary = _write_vocabulary(folder, source)
    stored = read_json(source.folder / CONFIG)
    config = {k: v for k, v in stored.items() if k not in LEFT_BEHIND and not k.endswith("_file")}
    if stored.get("fix_mistral_regex") and has_tokenizer_json(source):
        _require_unpatched(vocabulary.backend, source)
        config["fix_mistral_regex"] = False  # transformers 4 would obey it for other models too.
    for file in (file for pattern in TEMPLATE_PATTERNS for file in source.folder.glob(pattern)):
        if file.is_file():
            _copy(file, folder / file.relative_to(source.folder))
    if not (config.get("chat_template") or any(folder.rglob("*.jinja"))):
        config["chat_template"] = template  # Only the processor had it.
    if stored.get("auto_map") and "tokenizer_family" not in stored:
        vocabulary.notes.append(
            f"The source has tokenizer code of its own, which this repo does not run. Its ids are "
            f"those of the source's {TOKENIZER_JSON} and chat template."
        )
    if (model := source.folder / TOKENIZER_MODEL).is_file() and not source.file:
        vocabulary.sentencepiece_model = read_file(model)
    for name in vocabulary.config.get("borrowed_pieces", ()):
        config.pop(name, None)
    return _finish(folder, source, vocabulary, config | vocabulary.config)


def apply_template(
    folder: Path,
    source: Source,
    template: str,
    options: Mapping[str, Any],
    default_tokens: Mapping[str, str],
) -> Assembly:
    """Give the source's vocabulary a template of the user's. `options` are config keys, and
    `default_tokens` name the special tokens that neither they nor the source do."""
    vocabulary = _write_vocabulary(folder, source)
    backend: Tokenizer = vocabulary.backend
    named = [token for name, token in options.items() if name.endswith("_token")]
    for token in (*named, *options.get("stop_tokens", ()), *_TOKEN_LIKE.findall(template)):
        if backend.token_to_id(token) is None:
            raise ValueError(
                f"the vocabulary has no token {token!r}, so any text could imitate it; check its "
                "spelling, or add it with `hf-tokenizers train --special-token`"
            )
    present = {k: t for k, t in default_tokens.items() if backend.token_to_id(t) is not None}
    config = {**present, **vocabulary.config, **options, "chat_template": template}
    return _finish(folder, source, vocabulary, config)


def require_template(source: Source) -> str | dict[str, str]:
    if template := read_chat_template(source.folder):
        return template
    name = source.hub_id or source.file or source.folder
    if not any((source.folder / file).is_file() for file in (CONFIG, *VOCABULARY_FILES)):
        raise ValueError(
            f"{name} is not a model's folder: there is no {CONFIG} or {TOKENIZER_JSON}"
        )
    raise ValueError(
        f"{name} has no chat template, as is usual for a base model. Use its chat model, give it a "
        "template in a recipe, or name a built-in family"
    )


def has_tokenizer_json(source: Source) -> bool:
    if source.file:
        return source.file.suffix.lower() == ".json"
    return (source.folder / TOKENIZER_JSON).is_file()


def _require_unpatched(backend: Tokenizer, source: Source) -> None:
    """transformers obeys that setting only beside some models' configs, so a copy of the files
    would split text in another way than the source does."""
    loaded = ADOPTED.tokenizer_class.from_pretrained(source.folder).backend_tokenizer
    if describe(loaded.pre_tokenizer) != describe(backend.pre_tokenizer):
        raise ValueError(
            f"{source.hub_id or source.folder} sets fix_mistral_regex, by which transformers "
            f"splits text otherwise than its {TOKENIZER_JSON} says. To put that change into the "
            "file, run `hf_tokenizers.load(SOURCE).save_pretrained(FOLDER)`, and build from FOLDER"
        )


def _finish(
    folder: Path, source: Source, vocabulary: SourceVocabulary, config: dict[str, Any]
) -> Assembly:
    backend: Tokenizer = vocabulary.backend
    config |= describe_pipeline(backend)
    # transformers lets the config's flags override those in `tokenizer.json`.
    added = {i: token.__getstate__() for i, token in backend.get_added_tokens_decoder().items()}
    added |= {i: added[i] | token for i, token in read_added_tokens(source.folder).items()}
    config["added_tokens_decoder"] = {str(token_id): token for token_id, token in added.items()}
    config["stop_tokens"] = [*(config.get("stop_tokens") or ()), *read_stop_ids(source.folder)]
    tokenizer = write_code_and_load(folder, source, ADOPTED, config)
    config["stop_tokens"] = tokenizer.convert_ids_to_tokens(tokenizer.stop_token_ids)
    write_configs(folder, tokenizer, config, read_generation_config(source.folder))
    return Assembly(tokenizer, vocabulary)


def _write_vocabulary(folder: Path, source: Source) -> SourceVocabulary:
    target = folder / TOKENIZER_JSON
    if has_tokenizer_json(source):
        vocabulary = read_tokenizer_json(source)
        _copy(source.file or source.folder / TOKENIZER_JSON, target)
        return vocabulary
    configs = (read_json(source.folder / name) for name in (CONFIG, MODEL_CONFIG))
    is_bare = not any(
        config.get("tokenizer_class") or config.get("model_type") for config in configs
    )
    has_model = source.file or any((source.folder / name).is_file() for name in SENTENCEPIECE_FILES)
    converted, model = (
        read_bare_sentencepiece(source) if is_bare and has_model else (_convert(source), None)
    )
    target.write_bytes(converted.to_str().encode())
    vocabulary = read_tokenizer_json(replace(source, file=target))
    vocabulary.sentencepiece_model = model
    if not model:
        vocabulary.notes.append(
            f"The source has no {TOKENIZER_JSON}, so transformers made this one."
        )
    return vocabulary


def _convert(source: Source) -> Tokenizer:
    """The vocabulary as stock transformers reads it from the files of its older formats."""
    name = source.hub_id or source.folder
    if read_json(source.folder / CONFIG).get("auto_map"):
        raise ValueError(f"{name} has no {TOKENIZER_JSON}, and only its own code can read it")
    if source.hub_id:
        patterns = (*SOURCE_PATTERNS, *_CONVERTIBLE_FILES)
        source = find_source(source.hub_id, source.revision, patterns=patterns)
    if not any((source.folder / n).is_file() for n in (*SENTENCEPIECE_FILES, *_CONVERTIBLE_FILES)):
        raise ValueError(f"{name} has no {TOKENIZER_JSON} or other vocabulary file")
    try:
        stock = AutoTokenizer.from_pretrained(source.folder, trust_remote_code=False)
        return stock.backend_tokenizer
    except Exception as error:  # Each converter fails in its own way.
        raise ValueError(
            f"{name} has no {TOKENIZER_JSON}, and transformers cannot make one: {error}"
        ) from None


def _copy(file: Path, target: Path) -> None:
    """Byte for byte, but for a byte order mark, which transformers would refuse or take as text."""
    target.parent.mkdir(exist_ok=True)
    target.write_bytes(read_file(file).removeprefix(BOM_UTF8))
