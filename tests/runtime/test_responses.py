"""Decoding, streaming, parsing and extending what a model generated."""

import json

import numpy as np
import pytest
from transformers import AutoTokenizer

from hf_tokenizers.publishing.samples import chat


def test_a_reply_ends_at_each_stop_id(tokenizer, oracle):
    yes = oracle.enc("Yes")
    for stop_id in tokenizer.stop_token_ids:
        ids = [*yes, stop_id, *oracle.enc("junk"), 0, 0]
        assert (tokenizer.decode_response(ids), tokenizer.get_finish_reason(ids)) == ("Yes", "stop")
    assert tokenizer.get_finish_reason(yes) == "length"


@pytest.mark.parametrize(
    ("name", "ids"), [("velqora", [6, 5, 3]), ("gpt", [4, 2]), ("gemma3", [106, 1])]
)
def test_the_generation_config_lists_every_stop_id(demo_repo, demo_tokenizer, name, ids):
    config = json.loads((demo_repo(name) / "generation_config.json").read_bytes())
    assert config["eos_token_id"] == demo_tokenizer(name).stop_token_ids == ids


def test_ignored_labels_are_skipped_and_unknown_ids_refused(tokenizer, oracle):
    assert tokenizer.decode_response([-100, *oracle.enc("hi"), -100]) == "hi"
    for unknown in (len(tokenizer), -1, 2**40):
        with pytest.raises(ValueError, match=f"id {unknown} at position 1 "):
            tokenizer.decode_response([-100, unknown])
        with pytest.raises(ValueError, match=f"id {unknown} at position 0 "):
            tokenizer.stream_response().feed(unknown)


@pytest.mark.parametrize("ids", ["hi", None, [1.5], ["hi"], np.ones(2), {"input_ids": [9]}])
def test_what_is_not_ids_is_refused(demo_tokenizer, ids):
    with pytest.raises(TypeError):
        demo_tokenizer("velqora").decode_response(ids)


@pytest.mark.parametrize("system", [None, "Be brief."])
def test_a_prompt_is_never_taken_for_the_reply(tokenizer, oracle, system):
    prompt = [0, 0, *oracle.build(chat("my words", system=system), True)]
    prompt[:2] = [tokenizer.pad_token_id or tokenizer.stop_token_ids[0]] * 2
    output = [*prompt, *oracle.enc("Yes"), oracle.reply_end]
    with pytest.raises(ValueError, match="prompt_length"):
        tokenizer.decode_response(output)
    assert tokenizer.decode_response(output, prompt_length=len(prompt)) == "Yes"
    batch = np.array([output, output])
    assert tokenizer.decode_response(batch, prompt_length=len(prompt)) == ["Yes", "Yes"]


def test_a_stream_holds_back_only_what_may_change(tokenizer, oracle):
    text, stream = "red green \u6771\U0001f98a", tokenizer.stream_response()
    pieces = [stream.feed(token_id) for token_id in oracle.enc(text)]
    assert "".join(pieces) == text
    assert pieces[-1] == "\U0001f98a"
    assert stream.finish_reason is None
    assert stream.feed(oracle.reply_end) + stream.feed(oracle.enc("junk")[-1]) == ""
    assert (stream.finish(), stream.finish_reason) == ("", "stop")


def test_only_broken_bytes_are_replaced(tokenizer, oracle):
    assert tokenizer.decode_response(oracle.enc("\u6771\U0001f98a")[:-1]) == "\u6771\ufffd"


def test_sampled_ids_are_never_encoded_again(tokenizer, oracle):
    spelled = [i for letter in "the" for i in oracle.enc(letter)]
    assert spelled != oracle.enc("the")
    prompt, rest = (
        oracle.build(chat("Hi"), True),
        oracle.turn("user", "Why?") + oracle.generation_prompt(),
    )
    closed = [*prompt, *spelled, oracle.reply_end]
    for ids in (closed, closed[:-1], np.array(closed)):
        assert tokenizer.extend_chat(ids, chat("Why?")) == closed + oracle.separator + rest


def test_a_sampled_turn_start_is_part_of_the_reply(tokenizer, oracle):
    prompt = oracle.build(chat("Hi"), True)
    sampled = [*prompt, *oracle.enc("so"), oracle.generation_prompt()[0], *oracle.enc("user\nx")]
    rest = [
        oracle.reply_end,
        *oracle.separator,
        *oracle.turn("user", "Why?"),
        *oracle.generation_prompt(),
    ]
    assert tokenizer.extend_chat(sampled, chat("Why?")) == sampled + rest
    assert tokenizer.extend_chat(oracle.build([]), chat("Hi")) == prompt


def test_a_prompt_that_opens_with_a_greeting_is_no_reply(demo_tokenizer, oracle_of):
    prompt = oracle_of("chatml").build(chat("", "Welcome", "Hi")[1:], True)
    with pytest.raises(ValueError, match="prompt_length"):
        demo_tokenizer("chatml").decode_response(prompt)


def test_extending_refuses_padding_and_batches(tokenizer, oracle):
    ids = oracle.build(chat("Hi", "Hello"))
    with pytest.raises(ValueError, match="cut off the padding"):
        tokenizer.extend_chat([*ids, 0, 0], chat("Why?"))
    with pytest.raises(TypeError, match="one sequence"):
        tokenizer.extend_chat([ids], chat("Why?"))


@pytest.mark.parametrize("trusted", [True, False])
@pytest.mark.parametrize("name", ["gemma3", "gemma3-raw", "chatml"])
def test_transformers_parses_reasoning(demo_repo, oracle_of, name, trusted):
    tokenizer = AutoTokenizer.from_pretrained(demo_repo(name), trust_remote_code=trusted)
    end = tokenizer.convert_ids_to_tokens(oracle_of(name).reply_end)

    def parse(reply, **options):
        prompt = tokenizer.apply_chat_template(
            chat("Is <think> a tag?"), add_generation_prompt=True, return_dict=False, **options
        )
        ids = tokenizer.encode(reply, add_special_tokens=False)
        return tokenizer.parse_response(ids, prefix=prompt)

    answer = {"role": "assistant", "content": "Yes."}
    reasoned = answer | {"reasoning_content": "Hm."}
    assert parse(f"Yes.{end}junk") == answer
    assert parse(f"<think>\nHm.\n</think>\n\nYes.{end}\njunk{end}") == reasoned
    assert parse(f"Hm.\n</think>\n\nYes.{end}", add_thinking=True) == reasoned
    assert parse(f"Hm.{end}junk", add_thinking=True) == reasoned | {"content": ""}
