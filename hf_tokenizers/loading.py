"""Loading a tokenizer as the installed class, without running any code from its repo."""

from codecs import BOM_UTF8
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from transformers import PreTrainedTokenizerBase

from .assembly.adoption import adopt, has_tokenizer_json, require_template
from .assembly.assemble import assemble
from .assembly.families import ADOPTED, Family, get_family
from .assembly.source_template import compare_with_source
from .assembly.source_vocabulary import read_settings, require_configured_ids
from .assembly.sources import Source, fetch_model_configs, find_source
from .assembly.tokenizer_files import (
    CONFIG,
    LEGACY_FILES,
    TOKENIZER_JSON,
    VOCABULARY_FILES,
    list_foreign_templates,
    read_json,
    read_output_size,
    read_stop_ids,
)


def load(
    source: str | Path,
    family: str | None = None,
    *,
    revision: str | None = None,
    local_dir: str | Path | None = None,
    allow_different_ids: bool = False,
) -> PreTrainedTokenizerBase:
    """Any chat model's tokenizer, or a built repo's, as this package's class. No code of the repo's
    runs, so a stranger's repo needs no trust.

    `source` is a folder, a vocabulary file or a Hub id. A Hub id is looked for in `local_dir`, or
    else in the cache, before it is downloaded there. With a `revision`, `local_dir` is brought to
    that revision first.

    A `family` puts its built-in format on the source's vocabulary. If the source's own template
    gives other ids, that needs `allow_different_ids`.

    >>> tokenizer = load("HuggingFaceTB/SmolLM2-135M-Instruct")
    >>> tokenizer.build_chatml_ids([{"role": "user", "content": "Hi"}])[-4:]
    [1, 520, 9531, 198]
    """
    found = find_source(source, revision, prefer_cache=True, local_dir=local_dir)
    built_as = None
    if found.file is None or found.file.name in VOCABULARY_FILES:
        built_as = read_json(found.folder / CONFIG).get("tokenizer_family")
    chosen = get_family(family or built_as or ADOPTED.name)
    if built_as == chosen.name:
        tokenizer = _load_in_place(source, Source(found.folder), chosen)
    else:
        if local_dir is None:
            fetch_model_configs(found)
        tokenizer = _load_stock(source, found, chosen, allow_different_ids)
    tokenizer.name_or_path = str(source)
    return tokenizer


def _load_stock(
    name: str | Path, source: Source, family: Family, allow_different_ids: bool
) -> PreTrainedTokenizerBase:
    if family is ADOPTED and _loads_as_it_is(source):
        tokenizer = _load_in_place(name, source, family, chat_template=require_template(source))
        require_configured_ids(tokenizer.backend_tokenizer.token_to_id, source.folder)
        return tokenizer
    with TemporaryDirectory() as folder:  # For the files that have to be converted.
        if family is ADOPTED:
            return adopt(Path(folder), source).tokenizer
        assembly = assemble(Path(folder), source, family)
    if family.follows_source_template and list_foreign_templates(source.folder):
        compare_with_source(assembly, source.folder, allow_different_ids)
    return assembly.tokenizer


def _loads_as_it_is(source: Source) -> bool:
    if not has_tokenizer_json(source) or _find_byte_order_mark(source):
        return False
    return "borrowed_pieces" not in read_settings(source.folder)


def _load_in_place(
    name: str | Path, source: Source, family: Family, **settings: Any
) -> PreTrainedTokenizerBase:
    folder, file = source.folder, source.file or source.folder / TOKENIZER_JSON
    has_model = any((folder / each).is_file() for each in VOCABULARY_FILES)
    if not (file.is_file() or (family.slow_class and has_model)):
        raise ValueError(f"{name} has no {TOKENIZER_JSON}; build or download it again")
    if file.is_file():  # The config could name another file, which no build would copy.
        settings["tokenizer_file"] = str(file)
    if rows := read_output_size(folder):
        settings["output_size"] = rows
    try:
        if family is ADOPTED:
            stored = read_json(folder / CONFIG).get("stop_tokens") or ()
            settings["stop_tokens"] = list(dict.fromkeys([*stored, *read_stop_ids(folder)]))
        tokenizer_class = family.tokenizer_class if file.is_file() else family.slow_class
        return tokenizer_class.from_pretrained(folder, **settings)
    except Exception as error:  # `tokenizers` raises nothing narrower.
        read_json(file)  # Says what the file holds, if that is the cause.
        if marked := _find_byte_order_mark(source):
            raise ValueError(
                f"{marked} starts with a byte order mark, which transformers cannot read; save "
                "it as UTF-8 without one, or run `hf-tokenizers build` on its folder"
            ) from None
        raise ValueError(f"{name} does not load: {error}") from error


def _find_byte_order_mark(source: Source) -> Path | None:
    configs = (source.folder / name for name in (CONFIG, *LEGACY_FILES))
    for file in filter(Path.is_file, (source.file or source.folder / TOKENIZER_JSON, *configs)):
        with file.open("rb") as content:
            if content.read(len(BOM_UTF8)) == BOM_UTF8:
                return file
    return None
