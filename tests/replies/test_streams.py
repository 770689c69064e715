"""Replies read a token at a time."""

import numpy as np
import pytest

from tests.replies.sampling import QUESTION, call, list_messages, reply, sample, stream


def test_a_stream_gives_the_whole_message(tokenizer):
    for message in list_messages(tokenizer).values():
        if each := sample(tokenizer, message):
            parsed = tokenizer.parse_response(each.ids, prefix=each.prompt, tools=each.tools)
            streamed, events = stream(tokenizer, np.array(each.ids), each.prompt, each.tools)
            assert streamed == parsed
            for field in ("content", "reasoning_content"):
                chunks = (e.get("text", "") for e in events if e["field"] == field)
                assert "".join(chunks) == message.get(field, "")
            calls = [e["value"] for e in events if e["field"] == "tool_calls" and "value" in e]
            assert calls == parsed.get("tool_calls", [])


def test_text_and_calls_arrive_before_the_reply_ends(notation):
    tokenizer = notation("json")
    parser = tokenizer.get_response_parser(prefix="", token_ids=True)
    assert parser.feed(tokenizer.encode("Wait.")) == [
        {"type": "region_open", "field": "content"},
        {"type": "region_chunk", "field": "content", "text": "Wait.", "dirty": False},
    ]
    events = parser.feed(tokenizer.encode('<tool_call>{"name": "f"}</tool_call><tool_call>{'))
    assert {"type": "region_close", "field": "tool_calls", "value": call("f", {})} in events
    assert parser.finish_reason is None
    invalid = {"type": "region_close", "field": "invalid_tool_calls", "value": "<tool_call>{"}
    assert parser.finalize()[1][-1] == invalid
    assert parser.finish_reason == "length"


@pytest.mark.parametrize("name", ["json", "pairs", "channels"])
def test_the_text_of_a_reply_is_its_answer(notation, name):
    tokenizer = notation(name)
    each = sample(tokenizer, reply(content="At 6 \U0001f98a", reasoning="Hm."))
    whole = tokenizer.decode_response(each.prompt + each.ids, prompt_length=len(each.prompt))
    answer = tokenizer.stream_response(prefix=each.prompt)
    assert "".join(map(answer.feed, each.ids)) == whole == "At 6 \U0001f98a"
    assert (answer.finish(), answer.finish_reason) == ("", "stop")


def test_without_the_prompt_its_reasoning_stays_apart_from_the_answer(notation):
    tokenizer = notation("pairs")
    each = sample(tokenizer, reply(content="Six.", reasoning="Hm."))
    assert tokenizer.decode_response(each.ids) == "Hm.\n</think>\n\nSix."


def test_a_continued_reply(notation):
    tokenizer = notation("json")
    chat = [QUESTION, reply(content="It is")]
    prompt = tokenizer.build_chatml_ids(chat, False, continue_final_message=True)
    ids = tokenizer.encode(" six.<|im_end|>")
    assert tokenizer.parse_response(ids, prefix=prompt) == reply(content="It is six.")
    assert tokenizer.decode_response(prompt + ids, prompt_length=len(prompt)) == " six."


@pytest.mark.parametrize(
    ("stop", "text", "reason"),
    [
        ("\nUser:", "One. Us\nUse two.", "stop"),
        (["One. Use", "Us\n"], "One. ", "stop"),
        (["Us\nUse", "\n"], "One. Us", "stop"),
        ("moreover", "One. Us\nUse two.\nUser: more", "length"),
    ],
)
def test_stop_strings(notation, demo_tokenizer, stop, text, reason):
    for tokenizer in (demo_tokenizer("llama3"), notation("json")):
        ids = tokenizer.encode("One. Us\nUse two.\nUser: more", add_special_tokens=False)
        answer = tokenizer.stream_response(stop=stop)
        assert "".join(map(answer.feed, ids)) + answer.finish() == text
        assert answer.finish_reason == reason
        for pieces in (ids, [ids]):
            assert stream(tokenizer, pieces, "", stop=stop)[0] == reply(content=text)


def test_stop_strings_end_the_content_and_all_that_follows_it(notation):
    tokenizer = notation("json")
    ids = tokenizer.encode('<think>\nA.B\n</think>\n\nC.D<tool_call>{"name": "f"}</tool_call>')
    assert stream(tokenizer, [ids], "", stop=".")[0] == reply(content="C", reasoning="A.B")
    with pytest.raises(ValueError, match="non-empty"):
        tokenizer.stream_response(stop=[""])
