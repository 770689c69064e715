"""Loading a tokenizer as the installed class, without running any code from its repo."""

from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from .assembly.assemble import assemble
from .assembly.families import FAMILIES, get_family
from .assembly.sources import find_source
from .assembly.tokenizer_files import CONFIG, TOKENIZER_JSON, read_json
from .runtime.tokenization_gpt import MODEL_FILE, GPTTokenizer


def load(
    source: str | Path,
    family: str | None = None,
    *,
    revision: str | None = None,
    local_dir: str | Path | None = None,
) -> Any:
    """The tokenizer of a built repo, or of a stock one given its `family`.

    `source` is a folder, a vocabulary file or a Hub id. A Hub id is looked for in `local_dir`, or
    else in the cache, before it is downloaded there.
    """
    found = find_source(source, revision, prefer_cache=True, local_dir=local_dir)
    built_as = read_json(found.folder / CONFIG).get("tokenizer_family")
    if built_as is None and family is None:
        raise ValueError(
            f"{source} was not built by hf-tokenizers; build a repo from it, or load it with its "
            f"family ({', '.join(FAMILIES)})"
        )
    chosen = get_family(family or built_as)
    if built_as != chosen.name:
        with TemporaryDirectory() as folder:
            tokenizer = assemble(Path(folder), found, chosen).tokenizer
        tokenizer.name_or_path = str(source)
        return tokenizer
    is_fast = (found.folder / TOKENIZER_JSON).is_file()
    if not is_fast and not (chosen.name == "gpt" and (found.folder / MODEL_FILE).is_file()):
        raise ValueError(f"{source} has no {TOKENIZER_JSON}; build or download it again")
    try:
        return (chosen.tokenizer_class if is_fast else GPTTokenizer).from_pretrained(found.folder)
    except Exception as error:  # `tokenizers` raises nothing narrower.
        read_json(found.folder / TOKENIZER_JSON)  # Says what the file holds, if that is the cause.
        raise ValueError(f"{source} does not load: {error}") from error
