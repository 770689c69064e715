"""The reference ids, through built repos that run their own code."""

import json
import re
from itertools import pairwise
from pathlib import Path

import pytest
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from hf_tokenizers.publishing.samples import ORDINARY_CHATS, ORDINARY_PROMPTS, chat
from scripts.fetch_test_vocabularies import fetch

VECTORS = json.loads((Path(__file__).parents[1] / "reference" / "vectors.json").read_bytes())
# For the vectors that give no mask: a reply's header, and the token that ends a turn.
TURNS = {
    "gemma3-raw": ("<start_of_turn>(model|assistant)\n", "<end_of_turn>"),
    "chatml": (r"<\|im_start\|>assistant\n", "<|im_end|>"),
    "llama3": (r"<\|start_header_id\|>assistant<\|end_header_id\|>\n\n", "<|eot_id|>"),
}


def mark_replies(ids, plain, header, end):
    """1 for each token of a finished reply that reaches past its header, from the ids alone."""
    ends = [at for at, each in enumerate(ids) if each == plain.convert_tokens_to_ids(end)]
    mask = [0] * len(ids)
    for previous, last in pairwise([-1, *ends]):
        for at in range(previous + 1, last + 1):
            turn_so_far = plain.decode(ids[previous + 1 : at + 1])
            mask[at] = int(bool(re.search(f"(?s){header}.", turn_so_far)))
    return mask


def check_rows(repo, name):
    tokenizer = AutoTokenizer.from_pretrained(repo, trust_remote_code=True)
    plain = AutoTokenizer.from_pretrained(repo, trust_remote_code=False)
    assert type(tokenizer).__module__.startswith("transformers_modules.")
    labelled = 0
    for row in VECTORS[name]:
        messages, ids = row["messages"], row["ids"]
        trained = row.get("trained") or mark_replies(ids, plain, *TURNS[name])
        assert any(trained) == any(m["role"] in ("assistant", "model") for m in messages)
        options = {key: row[key] for key in ("add_generation_prompt", "add_thinking") if key in row}
        assert tokenizer.build_chatml_ids(messages, **options) == ids
        for each in (tokenizer, plain):
            result = each.apply_chat_template(
                messages, return_assistant_tokens_mask=True, **options
            )
            assert (result["input_ids"], result["assistant_masks"]) == (ids, trained)
        if any(trained):
            labelled += 1
            labels = tokenizer.encode_chat(messages)["labels"]
            expected = [i if t else -100 for i, t in zip(ids, trained, strict=True)]
            # A generation prompt, which `encode_chat` never writes, has no labels.
            assert labels + [-100] * (len(ids) - len(labels)) == expected
    assert labelled


@pytest.mark.parametrize("name", ["velqora", "gpt"])
def test_small_vocabularies(name, demo_repo):
    check_rows(demo_repo(name), name)


@pytest.mark.integration
@pytest.mark.parametrize("name", ["gemma3", "gemma3-raw", "fish", "chatml", "llama3"])
def test_real_vocabularies(name, real_repo):
    check_rows(real_repo("smollm2" if name == "chatml" else name), name)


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
    prose = [messages for messages in prose if not any(t in str(messages) for t in control)]
    assert len(prose) > 10
    for messages in (*ORDINARY_PROMPTS, *ORDINARY_CHATS, *prose):
        expected = google.apply_chat_template(messages, add_generation_prompt=True)
        assert ours.build_chatml_ids(messages) == expected["input_ids"]
