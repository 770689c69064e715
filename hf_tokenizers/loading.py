"""Loading a tokenizer as the installed class, without running any code from its repo."""

from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .assembly.assemble import assemble
from .assembly.families import FAMILIES, Family, get_family
from .assembly.source_template import compare_with_source
from .assembly.sources import find_source
from .assembly.tokenizer_files import (
    CONFIG,
    GENERATION_CONFIG,
    TOKENIZER_JSON,
    VOCABULARY_FILES,
    read_json,
    read_stop_ids,
)
from .runtime.tokenization_gpt import MODEL_FILE, GPTTokenizer
from .runtime.tokenization_template import TemplateTokenizerFast


def load(
    source: str | Path,
    family: str | None = None,
    *,
    revision: str | None = None,
    local_dir: str | Path | None = None,
    allow_different_ids: bool = False,
) -> Any:
    """The tokenizer of a built repo, or of a stock one given its `family`.

    `source` is a folder, a vocabulary file or a Hub id. A Hub id is looked for in `local_dir`, or
    else in the cache, before it is downloaded there. With a `revision`, `local_dir` is brought to
    that revision first.
    """
    found = find_source(source, revision, prefer_cache=True, local_dir=local_dir)
    built_as = None
    if found.file is None or found.file.name in VOCABULARY_FILES:
        built_as = read_json(found.folder / CONFIG).get("tokenizer_family")
    if built_as is None and family is None:
        stop_ids = read_stop_ids(found.folder)
        return TemplateTokenizerFast.from_pretrained(found.folder, stop_tokens=stop_ids)
    chosen = get_family(family or built_as)
    if built_as == chosen.name:
        tokenizer = _load_built(source, found.folder, chosen)
    else:
        lacks_stop_ids = not (found.folder / GENERATION_CONFIG).is_file()
        if chosen.adapts_to_source and lacks_stop_ids and found.hub_id and local_dir is None:
            with suppress(ValueError):  # AutoTokenizer leaves that file out of the cache.
                found = find_source(source, revision)
        with TemporaryDirectory() as folder:
            assembly = assemble(Path(folder), found, chosen)
        if chosen.follows_source_template and built_as is None:
            compare_with_source(assembly, found.folder, allow_different_ids)
        tokenizer = assembly.tokenizer
    tokenizer.name_or_path = str(source)
    return tokenizer


def _load_built(source: str | Path, folder: Path, family: Family) -> Any:
    is_fast = (folder / TOKENIZER_JSON).is_file()
    if not is_fast and not (family.name == "gpt" and (folder / MODEL_FILE).is_file()):
        raise ValueError(f"{source} has no {TOKENIZER_JSON}; build or download it again")
    try:
        return (family.tokenizer_class if is_fast else GPTTokenizer).from_pretrained(folder)
    except Exception as error:  # `tokenizers` raises nothing narrower.
        read_json(folder / TOKENIZER_JSON)  # Says what the file holds, if that is the cause.
        raise ValueError(f"{source} does not load: {error}") from error
