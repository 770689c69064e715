"""Verifying an adopted repo against stock transformers."""

import json
import os
import re

import pytest

from hf_tokenizers.assembly.ordinary_chats import CALL, TOOL, chat
from hf_tokenizers.publishing.verification import verify_repo
from scripts.fetch_test_vocabularies import write_stock_repo
from tests.publishing.folders import (
    CALLING,
    build,
    write_folder,
)
from tests.templates.corpus import list_templates, write_stand_in


def test_an_adopted_repo_verifies_on_the_users_chats(vendor, tmp_path):
    as_text = CALL | {"function": CALL["function"] | {"arguments": '{"port":"Busan"}'}}
    rows = [
        {
            "messages": [
                CALLING[0],
                {"role": "assistant", "content": None, "tool_calls": [as_text]},
            ],
            "tools": [TOOL],
        },
        {"messages": chat("Hi", "Hello"), "chat_template_kwargs": {"brief": True}},
        {"messages": chat("Hi", "Hello"), "chat_template_kwargs": {"verbose": True}},
    ]
    write_folder(tmp_path, {"chats.jsonl": "\n".join(map(json.dumps, rows))})
    out = build(vendor, tmp_path / "out").folder

    verification = verify_repo(out, chats=[tmp_path / "chats.jsonl"], random_cases=10)

    details = {check.name: check.detail for check in verification.checks if check.status == "ok"}
    assert verification.failures == [] and verification.refused_user_chats == 1
    assert int(re.search(r"equal on (\d+)", details["template without code"])[1]) > 50
    assert "forges" in details["template without code"] and "traced against direct" in details


@pytest.mark.integration
@pytest.mark.parametrize(
    ("check", "condition"),
    [
        ("template without code", "'zebra' in str(chat.conversation.messages)"),
        ("traced against direct", "chat.request.direct"),
        ("text stays text", "'<|im_end|>' in str(chat.conversation.messages)"),
    ],
)
def test_verification_finds_code_that_gives_other_ids(vendor, tmp_path, check, condition):
    out = build(vendor, tmp_path / "out").folder
    with (out / "chat_rows.py").open("a", encoding="utf-8") as code:
        code.write(
            "\ndef list_ids(self):\n    chat, ids = self.chat, unpack(self.packed)\n"
            f"    return ids + ids[:1] * ({condition})\nRow.list_ids = list_ids\n"
        )
    write_folder(tmp_path, {"chats.jsonl": {"messages": chat("A zebra", "Yes")}})

    verification = verify_repo(
        out, chats=[tmp_path / "chats.jsonl"], random_cases=0, trust_remote_code=True
    )

    assert check in [failure.name for failure in verification.failures]


@pytest.mark.integration
@pytest.mark.parametrize("name", ["gemma3", "gptoss"])
def test_a_real_model_is_adopted_and_verifies(tmp_path, name):
    source = write_stock_repo(name, tmp_path / name)

    out = build(source, tmp_path / "out").folder

    assert (out / "tokenizer.json").read_bytes() == (source / "tokenizer.json").read_bytes()
    assert verify_repo(out, random_cases=20).failures == []


@pytest.mark.integration
def test_an_adopted_repo_verifies_on_transformers_4(tmp_path):
    out = build(write_stock_repo("qwen3", tmp_path / "qwen3"), tmp_path / "out").folder

    verification = verify_repo(out, random_cases=20, python=os.environ["TRANSFORMERS4_PYTHON"])

    assert verification.failures == []
    assert sum(check.status == "ok" for check in verification.checks) >= 8


@pytest.mark.integration
@pytest.mark.parametrize("name", ["mistral_nemo", "deepseekv3_v3", "muse_spark"])
def test_where_our_code_rightly_differs_from_the_template_is_no_failure(tmp_path, name):
    """The first two lose system text and calls. The third rewrites control strings itself."""
    out = build(write_stand_in(list_templates()[name], tmp_path / name), tmp_path / "out").folder

    verification = verify_repo(out, random_cases=0)

    assert verification.failures == []
    assert any("equal on" in check.detail for check in verification.checks)
