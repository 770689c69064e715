"""The conversations that a repo stores with their ids, to test it and any port against."""

import json
from typing import Any

from transformers import PreTrainedTokenizerBase

from ..assembly.families import ADOPTED
from ..runtime.tokenization_pulpie import SEP
from .build_record import RECORD_VERSION
from .checker.cases import REFUSED
from .checker.checks import encode_by_steps
from .checker.format_checks import build
from .samples import list_feature_cases, list_reference_cases

DATE = "2025-01-01"  # What a template's clock shows, so that its ids stay the same.


def write_references(tokenizer: PreTrainedTokenizerBase) -> bytes:
    is_adopted = tokenizer.family == ADOPTED.name
    rows = _encode_for_template(tokenizer) if is_adopted else _encode_for_format(tokenizer)
    lines = ",\n".join(map(json.dumps, rows))
    return f'{{"version": {RECORD_VERSION}, "conversations": [\n{lines}\n]}}\n'.encode()


def _encode_for_format(tokenizer: PreTrainedTokenizerBase) -> list[dict[str, Any]]:
    chat_format, rows = tokenizer.chat_format, []
    for case in list_reference_cases(chat_format.emitted_tokens if chat_format else [SEP]):
        tokenizer.build_chatml_ids(**case)  # Says why, if the format refuses it.
        ids, trained = build(tokenizer, case)
        rows.append({**case, "ids": ids} | ({"trained": trained} if chat_format else {}))
    return rows


def _encode_for_template(tokenizer: PreTrainedTokenizerBase) -> list[dict[str, Any]]:
    stops = tokenizer.convert_ids_to_tokens(tokenizer.stop_token_ids) or ["<|end|>"]
    cases, rows = list_reference_cases(stops) + list_feature_cases(), []
    for case in ({**case, "date": DATE} for case in cases):
        if (outcome := encode_by_steps(tokenizer, case)) != REFUSED:  # No template takes all.
            ids, trained = outcome
            rows.append({**case, "ids": ids} | ({"trained": trained} if trained else {}))
    if not rows:
        tokenizer.build_chatml_ids(**cases[0])  # Says why.
    return rows
