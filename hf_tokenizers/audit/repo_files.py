"""What a repo's files say, read without transformers."""

import re
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from tokenizers import Tokenizer

from ..assembly.tokenizer_files import (
    CONFIG,
    MODEL_CONFIG,
    TOKENIZER_JSON,
    read_json,
    read_stop_ids,
    read_templates,
)
from ..runtime.tokenization_template import TemplateTokenizerFast


@dataclass(frozen=True)
class RepoFiles:
    tokenizer: Tokenizer | None  # tokenizer.json as it stands, less any truncation and padding.
    saved_truncation: int | None
    stop_ids: list[int]
    embedding_rows: int | None
    is_adopted: bool  # It has this package's code beside a vendor's template.
    # For each template that is stored more than once, its files and their texts.
    template_copies: list[list[tuple[str, str]]]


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
    for place, template in read_templates(folder).items():
        named = re.search(r"/(.*)\.jinja$|\((.*)\)$", place)
        copies[named[1] or named[2] if named else "default"].append((place, template))
    repeated = [places for places in copies.values() if len(places) > 1]
    stop_ids, rows = read_stop_ids(folder), _read_rows(folder)
    is_adopted = read_json(folder / CONFIG).get("tokenizer_family") == TemplateTokenizerFast.family
    return RepoFiles(tokenizer, truncation, stop_ids, rows, is_adopted, repeated)


def _read_rows(folder: Path) -> int | None:
    model = read_json(folder / MODEL_CONFIG)
    text_model = model.get("text_config")
    rows = (text_model if isinstance(text_model, dict) else {}).get("vocab_size")
    return rows if isinstance(rows := rows or model.get("vocab_size"), int) else None
