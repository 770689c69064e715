"""The reference ids, through built repos that run their own code."""

import json
from pathlib import Path

import pytest
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from hf_tokenizers.publishing.samples import ORDINARY_CHATS, ORDINARY_PROMPTS, chat
from scripts.fetch_test_vocabularies import fetch

VECTORS = json.loads((Path(__file__).parents[1] / "reference" / "vectors.json").read_bytes())


def check_rows(repo, rows):
    tokenizer = AutoTokenizer.from_pretrained(repo, trust_remote_code=True)
    plain = AutoTokenizer.from_pretrained(repo, trust_remote_code=False)
    assert type(tokenizer).__module__.startswith("transformers_modules.")
    for row in rows:
        options = {key: row[key] for key in ("add_generation_prompt", "add_thinking") if key in row}
        assert tokenizer.build_chatml_ids(row["messages"], **options) == row["ids"]
        for each in (tokenizer, plain):
            result = each.apply_chat_template(
                row["messages"], return_assistant_tokens_mask=True, **options
            )
            assert result["input_ids"] == row["ids"]
            assert result["assistant_masks"] == row.get("trained", result["assistant_masks"])
        if any(row.get("trained", ())):
            labels = tokenizer.encode_chat(row["messages"])["labels"]
            expected = [i if t else -100 for i, t in zip(row["ids"], row["trained"], strict=True)]
            assert labels == expected[: len(labels)]


@pytest.mark.parametrize("name", ["velqora", "gpt"])
def test_small_vocabularies(name, demo_repo):
    check_rows(demo_repo(name), VECTORS[name])


@pytest.mark.integration
@pytest.mark.parametrize("name", ["gemma3", "gemma3-raw", "fish", "chatml", "llama3"])
def test_real_vocabularies(name, real_repo):
    check_rows(real_repo("smollm2" if name == "chatml" else name), VECTORS[name])


@pytest.mark.integration
def test_real_pulpie(real_repo):
    tokenizer = AutoTokenizer.from_pretrained(real_repo("pulpie"), trust_remote_code=True)
    for row in VECTORS["pulpie"]:
        chunks = tokenizer.pack_blocks(row["blocks"], row["max_length"])
        found = [{"input_ids": c.input_ids, "block_indices": c.block_indices} for c in chunks]
        assert found == row["chunks"]


@pytest.mark.integration
def test_gemma3_equals_googles_template(real_repo):
    ours = AutoTokenizer.from_pretrained(real_repo("gemma3"), trust_remote_code=True)
    google = PreTrainedTokenizerFast.from_pretrained(fetch("gemma3"))
    readme = (Path(__file__).parents[2] / "docs" / "formats.md").read_text("utf-8").split("\n\n")
    prose = [chat(*readme[at : at + 3], system=readme[at - 1]) for at in range(1, len(readme))]
    special = google.added_tokens_decoder.values()
    control = [token.content for token in special if token.special]
    for messages in (*ORDINARY_PROMPTS, *ORDINARY_CHATS, *prose):
        if not any(token in str(messages) for token in control):
            expected = google.apply_chat_template(messages, add_generation_prompt=True)
            assert ours.build_chatml_ids(messages) == expected["input_ids"]
