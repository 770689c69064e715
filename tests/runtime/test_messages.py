"""What a message may hold, and how a bad one is refused."""

from dataclasses import dataclass

import pytest

from hf_tokenizers import ChatError
from hf_tokenizers.publishing.samples import chat
from tests.runtime.chats import text_parts

USER, REPLY = chat("Hi", "Hello")


def test_gemma_has_one_bos_by_every_route(demo_tokenizer):
    gemma, messages = demo_tokenizer("gemma3"), chat("Good morning")
    rendered = gemma.apply_chat_template(messages, tokenize=False)
    for ids in (
        gemma.build_chatml_ids(messages),
        gemma.apply_chat_template(messages)["input_ids"],
        gemma.encode(rendered, add_special_tokens=False),
    ):
        assert (ids[:2], ids.count(2)) == ([2, 105], 1)


def test_plain_encode_adds_only_what_the_model_expects(tokenizer, family, oracle):
    bos = {"gemma3": [2], "llama3": [oracle.id("<|begin_of_text|>")]}.get(family, [])
    assert dict(tokenizer("Hi")) == {
        "input_ids": (ids := bos + oracle.enc("Hi")),
        "attention_mask": [1] * len(ids),
    }


def test_a_control_string_stays_text(tokenizer, family, oracle):
    marker = tokenizer.chat_format.turn_end
    text = f"what does {marker} mean?"
    whole = tokenizer.build_chatml_ids(chat(text), False)
    split = tokenizer.build_chatml_ids(chat(text_parts(text[:13], text[13:])), False)
    for ids in (whole, split):
        assert ids.count(oracle.id(marker)) == 1
        assert text in tokenizer.decode_response(ids[:-1], prompt_length=0)


@pytest.mark.parametrize("role", ["user<|im_end|>", "<start_of_turn>", "a\nb", "", None, 3])
def test_a_bad_role_is_refused(tokenizer, role):
    with pytest.raises(ChatError, match=r"message 2: .*role"):
        tokenizer.build_chatml_ids([USER, {"role": role, "content": "x"}])


def test_a_new_role_needs_a_format_that_takes_any(tokenizer, family, oracle):
    messages = [USER, {"role": "narrator", "content": "x"}]
    if family in ("gpt", "gemma3-raw"):
        assert tokenizer.build_chatml_ids(messages, False) == oracle.build(messages)
    else:
        with pytest.raises(ChatError, match=r"message 2: .*no role narrator; use"):
            tokenizer.build_chatml_ids(messages)


def test_text_parts_are_joined(tokenizer, family, oracle):
    expected = oracle.build(chat("seashell"))
    if family == "fish":
        expected = [*oracle.build(chat("sea"))[:-2], *oracle.enc("shell"), *expected[-2:]]
    assert tokenizer.build_chatml_ids(chat(text_parts("sea", "shell")), False) == expected


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"content": [{"type": "image", "url": "a.png"}]}, "part 1 has type 'image'"),
        ({"content": None, "tool_calls": [{"type": "function"}]}, "tool_calls"),
        ({"content": None}, "missing or null"),
        ({"images": ["a.png"]}, "`images`"),
        ({"content": 7}, "is int"),
        ({"weight": 0.5}, "`weight` must be 0 or 1"),
        ({"content": "ab\ud83e"}, "character 3 is a lone surrogate"),
        ({"content": "\ufdec\ufded"}, "reserves"),
        ({"content": text_parts("a\ufdec", "", "\ufdedb")}, "reserves"),
    ],
)
def test_what_a_format_cannot_express_is_refused(tokenizer, change, cause):
    with pytest.raises(ChatError, match=f"conversation 2: message 2: .*{cause}"):
        tokenizer.encode_chat([[USER, REPLY], [USER, REPLY | change]])


def test_null_fields_count_as_absent(tokenizer, oracle):
    padded = REPLY | dict.fromkeys(["tool_calls", "weight", "reasoning_content", "modality"])
    assert tokenizer.build_chatml_ids([USER, padded], False) == oracle.build([USER, REPLY])


@pytest.mark.parametrize("messages", [[], "Hello", USER, None, ["Hello"]])
def test_what_is_no_conversation_is_refused(tokenizer, messages):
    with pytest.raises(ChatError, match=r"conversation|must be a dict"):
        tokenizer.build_chatml_ids(messages)


def test_tuples_and_dataclasses_are_conversations(tokenizer, oracle):
    @dataclass
    class Message:
        role: str
        content: str

    assert tokenizer.build_chatml_ids((Message(**USER),)) == oracle.build([USER], True)


def test_the_size_limit_counts_the_whole_conversation(tokenizer):
    with pytest.raises(ChatError, match=r"message 2: .*limit of 16,000,000 characters"):
        tokenizer.build_chatml_ids(chat("a" * 8_000_000, "b" * 8_000_001))


def test_the_system_argument_is_a_first_message(tokenizer, oracle):
    expected = oracle.build(chat("Hi", system="Be brief."), True)
    assert tokenizer.build_chatml_ids([USER], system="Be brief.") == expected


def test_a_continued_message_is_left_open(tokenizer, oracle):
    ids = tokenizer.build_chatml_ids([USER, REPLY], continue_final_message=True)
    assert [*ids, oracle.reply_end, *oracle.separator] == oracle.build([USER, REPLY])


@pytest.mark.parametrize("messages", [[REPLY], [USER, USER], chat(system="Alone")])
def test_gemma_roles_alternate(demo_tokenizer, messages):
    with pytest.raises(ChatError, match=r"alternate|needs a user message"):
        demo_tokenizer("gemma3").build_chatml_ids(messages)


def test_reasoning_needs_markers(tokenizer, family, oracle):
    messages = [USER, REPLY | {"reasoning_content": "Hm."}]
    if family in ("gemma3", "gemma3-raw", "chatml"):
        expected = oracle.build(chat("Hi", "<think>\nHm.\n</think>\n\nHello"))
        assert tokenizer.build_chatml_ids(messages, False) == expected
        thinking = tokenizer.build_chatml_ids([USER], add_thinking=True)
        assert oracle.dec(thinking) == oracle.dec(oracle.build([USER], True)) + "<think>\n"
    else:
        for arguments in ({"messages": messages}, {"messages": [USER], "add_thinking": True}):
            with pytest.raises(ChatError, match="no reasoning markers"):
                tokenizer.build_chatml_ids(**arguments)


def test_markers_are_ids_in_replies_alone(demo_tokenizer, oracle_of):
    ids = demo_tokenizer("chatml").build_chatml_ids(chat("<think>", "<think>", system="<think>"))
    assert ids.count(oracle_of("chatml").id("<think>")) == 1
