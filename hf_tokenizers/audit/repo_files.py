"""What a repo's files say, read without transformers."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

from ..assembly.tokenizer_files import (
    CONFIG,
    GENERATION_CONFIG,
    TOKENIZER_JSON,
    read_json,
    read_output_size,
    read_stop_ids,
    read_templates,
)
from ..runtime.tokenization_template import TemplateTokenizerFast


@dataclass(frozen=True)
class RepoFiles:
    tokenizer: Tokenizer | None  # tokenizer.json as it stands, less any truncation and padding.
    saved_truncation: int | None
    stop_ids: list[int] | None  # None where no config of a model says.
    embedding_rows: int | None
    is_adopted: bool  # It has this package's code beside a vendor's template.
    # For each template that is stored more than once, its files and their texts.
    template_copies: list[list[tuple[str, str]]]
    template_places: list[str]


def read_repo_files(folder: Path) -> RepoFiles:
    tokenizer = truncation = None
    if (folder / TOKENIZER_JSON).is_file():
        try:
            tokenizer = Tokenizer.from_file(str(folder / TOKENIZER_JSON))
        except Exception as error:  # `tokenizers` raises nothing narrower.
            raise ValueError(f"{folder / TOKENIZER_JSON} does not load: {error}") from error
        truncation = tokenizer.truncation and tokenizer.truncation["max_length"]
        tokenizer.no_truncation()
        tokenizer.no_padding()
    copies = defaultdict(list)
    for place, template in (templates := read_templates(folder)).items():
        named = re.search(r"/(.*)\.jinja$|\((.*)\)$", place)
        copies[named[1] or named[2] if named else "default"].append((place, template))
    repeated = [places for places in copies.values() if len(places) > 1]
    stop_ids, rows = read_stop_ids(folder), read_output_size(folder)
    # `generate` takes nothing from elsewhere, even if this file names no stop id.
    known_stop_ids = stop_ids if stop_ids or (folder / GENERATION_CONFIG).is_file() else None
    is_adopted = read_json(folder / CONFIG).get("tokenizer_family") == TemplateTokenizerFast.family
    return RepoFiles(
        tokenizer, truncation, known_stop_ids, rows, is_adopted, repeated, [*templates]
    )
