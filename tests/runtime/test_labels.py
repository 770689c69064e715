"""Labels, padding and truncation in `encode_chat`."""

import copy

import numpy as np
import pytest

from hf_tokenizers import ChatError, load
from hf_tokenizers.assembly.assemble import assemble
from hf_tokenizers.assembly.families import get_family
from hf_tokenizers.assembly.sources import Source
from hf_tokenizers.publishing.samples import chat
from tests.runtime.chats import trained_ids

TWO_REPLIES = chat("Hi", "one", "More", "two")


def reply_ids(oracle, text):
    return [*oracle.enc(text), oracle.reply_end]


def test_every_byte_of_a_reply_and_its_end_are_trained(tokenizer, oracle):
    encoding = tokenizer.encode_chat(chat("Hi", "ok \U0001f98a", "Bye"))
    assert trained_ids(encoding) == reply_ids(oracle, "ok \U0001f98a")
    pairs = zip(encoding["input_ids"], encoding["labels"], strict=True)
    assert all(label in (token_id, -100) for token_id, label in pairs)


def test_a_weight_of_zero_changes_labels_alone(tokenizer, oracle):
    messages = [TWO_REPLIES[0], TWO_REPLIES[1] | {"weight": 0}, *TWO_REPLIES[2:]]
    encoding = tokenizer.encode_chat(messages)
    assert encoding["input_ids"] == oracle.build(TWO_REPLIES)
    assert trained_ids(encoding) == reply_ids(oracle, "two")


def test_train_on(tokenizer, oracle):
    last = tokenizer.encode_chat(TWO_REPLIES, train_on="last")
    assert trained_ids(last) == reply_ids(oracle, "two")
    assert tokenizer.encode_chat(TWO_REPLIES, train_on="all")["labels"] == oracle.build(TWO_REPLIES)
    for bad in ("user", None):
        with pytest.raises(ValueError, match="train_on"):
            tokenizer.encode_chat(TWO_REPLIES, train_on=bad)


@pytest.mark.parametrize("messages", [chat("Hi"), [*chat("Hi"), TWO_REPLIES[1] | {"weight": 0}]])
def test_nothing_to_train_is_an_error(tokenizer, messages):
    with pytest.raises(ChatError, match="nothing to train"):
        tokenizer.encode_chat(messages)


def test_each_token_knows_its_message(tokenizer, oracle):
    sizes = [len(oracle.turn(**{"role": m["role"], "text": m["content"]})) for m in TWO_REPLIES]
    expected = [index for index, size in enumerate(sizes) for _ in range(size)]
    indices = tokenizer.encode_chat(TWO_REPLIES, return_details=True)["message_indices"]
    assert indices == [-1] * len(oracle.build([])) + expected


def test_folded_system_text_keeps_its_message(demo_tokenizer, oracle_of):
    messages = chat("Hi", "Hello", system="Be brief.")
    encoding = demo_tokenizer("gemma3").encode_chat(messages, return_details=True)
    pairs = zip(encoding["input_ids"], encoding["message_indices"], strict=True)
    assert oracle_of("gemma3").dec([i for i, index in pairs if index == 0]) == "Be brief.\n\n"


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("kind", [None, "np", pytest.param("pt", marks=pytest.mark.integration)])
def test_padding_is_by_position(demo_repo, oracle_of, side, kind):
    tokenizer, oracle = load(demo_repo("chatml")), oracle_of("chatml")
    tokenizer.pad_token, tokenizer.padding_side = "<|im_end|>", side
    short = tokenizer.encode_chat(TWO_REPLIES[:2])
    batch = tokenizer.encode_chat([TWO_REPLIES[:2], TWO_REPLIES], padding=True, return_tensors=kind)
    gap = len(oracle.build(TWO_REPLIES[2:]))
    for name, filler in {
        "input_ids": oracle.reply_end,
        "labels": -100,
        "attention_mask": 0,
    }.items():
        expected = [filler] * gap + short[name] if side == "left" else short[name] + [filler] * gap
        assert np.asarray(batch[name])[0].tolist() == expected
        assert kind is None or str(batch[name].dtype).endswith("int64")
    assert trained_ids(short) == reply_ids(oracle, "one")


def test_a_collator_can_pad_the_output(tokenizer, oracle):
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.pad_token = tokenizer.chat_format.turn_end
    rows = [tokenizer.encode_chat(messages) for messages in (TWO_REPLIES[:2], TWO_REPLIES)]
    padded = tokenizer.pad([{"input_ids": row["input_ids"]} for row in rows])
    assert list(map(len, padded["input_ids"])) == [len(oracle.build(TWO_REPLIES))] * 2


def test_padding_to_max_length(tokenizer):
    encoding = tokenizer.encode_chat(TWO_REPLIES, padding="max_length", max_length=99)
    assert {len(column) for column in encoding.values()} == {99}
    with pytest.raises(ValueError, match="padding=True"):
        tokenizer.encode_chat([TWO_REPLIES[:2], TWO_REPLIES], return_tensors="np")


def test_a_prompt_drops_its_oldest_exchange(tokenizer, oracle):
    messages = chat("An old question", "An old answer", "Why?", system="Be brief.")
    kept = oracle.build([messages[0], messages[3]], True)
    assert tokenizer.build_chatml_ids(messages, max_length=len(kept) + 2) == kept
    assert tokenizer.get_dropped_messages(messages, len(kept) + 2) == [1, 2]
    with pytest.raises(ChatError, match=f"need {len(kept)} tokens, but max_length is 10"):
        tokenizer.build_chatml_ids(messages, max_length=10)


def test_a_reply_is_cut_only_on_request_and_gets_no_end(tokenizer, oracle):
    messages = chat("Hi", "one", "More", "two three four five six seven")
    whole = oracle.build(messages)
    limit = len(whole) - 4
    assert tokenizer.encode_chat(messages, max_length=limit)["input_ids"] == oracle.build(
        messages[:2]
    )
    cut = tokenizer.encode_chat(messages, max_length=limit, cut_replies=True, return_details=True)
    assert (cut["input_ids"], cut["dropped_tokens"]) == (whole[:limit], 4)
    assert cut["labels"][-1] == whole[limit - 1] != oracle.reply_end


@pytest.mark.parametrize("limit", [0, -1, 2.5, True, "9"])
def test_a_bad_max_length_is_refused(demo_tokenizer, limit):
    with pytest.raises(ValueError, match="positive integer"):
        demo_tokenizer("velqora").encode_chat(TWO_REPLIES, max_length=limit)


@pytest.mark.parametrize("system", [None, "", "Be brief."])
@pytest.mark.parametrize(("family", "default"), [("gemma3", None), ("chatml", "Be kind.")])
def test_an_empty_reply_of_weight_0_is_not_trained(demo_repo, tmp_path, family, default, system):
    """Here turns and messages differ in number, and no text shows which is which."""
    source, overrides = Source(demo_repo(family)), {"default_system": default}
    tokenizer = assemble(tmp_path, source, get_family(family), overrides).tokenizer
    *before, reply = chat("", "", system=system)
    assert trained_ids(tokenizer.encode_chat([*before, reply]))
    with pytest.raises(ChatError, match="nothing to train"):
        tokenizer.encode_chat([*before, reply | {"weight": 0}])
    options = {"add_generation_prompt": True, "return_assistant_tokens_mask": True}
    prompt = tokenizer.apply_chat_template([*before, reply | {"weight": 0}], **options)
    assert not any(prompt["assistant_masks"])
