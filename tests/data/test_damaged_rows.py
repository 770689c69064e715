"""Whatever a row holds, it gives a result or an error that says where it is."""

import json
import random
from pathlib import Path

import pytest

from hf_tokenizers.data.job import encode_dataset
from hf_tokenizers.data.reading import read_rows, read_texts
from tests.data.foreign_rows import EXCHANGES, PAIRS, TOOL_CHATS
from tests.data.samples import chat, read_output, write_jsonl
from tests.data.test_public_shapes import READ

PARTS = [{"type": "text", "text": "A"}, {"type": "codes", "codes": [[1]] * 10}]
ROWS = [
    *EXCHANGES,
    *TOOL_CHATS * 3,
    *PAIRS,
    *(row for row, _ in READ.values()),
    *[{"messages": chat("Q", PARTS)}, {"blocks": ["a", "b"], "labels": [0, 1]}] * 2,
    {"prompt": chat("q", "a", "Q"), "completion": "A", "label": 0},
    {"instruction": "Q", "input": "x", "output": "A", "history": [["q", "a"]]},
    {"text": "T"},
]
SCRAPS = [None, True, 0, -1, 1.5, 2**70, float("nan"), "", "user", "tool", "function_call"]
SCRAPS += ["reasoning", "function_call_output", "\n\nHuman: Q\n\nAssistant:"]
SCRAPS += ["<think>", "\ud800", "[]", "{}", '[{"role": 1}]', [], [[]], [None], ["a"], {}, [{}]]
KEYS = (
    "system tools history role from weight modality thinking type labels label chosen rejected "
    "messages content parts text function tool_calls name documents chat_template_kwargs json "
    "functionCall toolSpec input completion context loss_mask choices "
    "reasoning answers prompt question instructions enable_thinking mask summary output"
)


def make_damaged_rows(count, seed=0):
    random_, keys = random.Random(seed), KEYS.split()

    def damage(value):
        if random_.random() < 0.03:
            return random_.choice(SCRAPS if random_.random() < 0.8 else ROWS)
        if isinstance(value, dict):
            extra = {random_.choice(keys): random_.choice(SCRAPS)} if random_.random() < 0.1 else {}
            return {k: damage(each) for k, each in value.items() if random_.random() > 0.02} | extra
        return list(map(damage, value)) if isinstance(value, list) else value

    return [{"text": "T"}, *(damage(random_.choice(ROWS)) for _ in range(count - 1))]


@pytest.mark.parametrize(
    "options", [{}, {"column": "chosen"}, {"column": "messages"}, {"columns": {"user": "prompt"}}]
)
def test_every_row_is_read_or_named(tmp_path, options):
    path, errors = write_jsonl(tmp_path / "a.jsonl", make_damaged_rows(1200)), []
    rows = list(read_rows([path], on_error=errors.append, **options))
    assert rows and errors and len(rows) + len(errors) == 1200
    assert all(str(error).startswith(f"{path}, line ") for error in errors)
    assert all(type(text) is str for text in read_texts([path], on_error=errors.append, **options))


@pytest.mark.parametrize(
    ("family", "kind"), [("gemma3", "chat"), ("fish", "chat"), ("gpt", "text"), ("pulpie", None)]
)
def test_every_row_is_written_or_rejected(tmp_path, demo_repo, family, kind):
    path, out = write_jsonl(tmp_path / "a.jsonl", make_damaged_rows(1200)), tmp_path / "out"
    report = encode_dataset(str(demo_repo(family)), [path], out=out, kind=kind, on_error="skip")
    rejects = list(map(json.loads, Path(report.rejects_file).read_bytes().splitlines()))
    assert report.rows_written + len(rejects) == report.rows_read == 1200
    assert 10 < report.rows_written <= len(read_output(out))
