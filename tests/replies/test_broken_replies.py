"""Nothing that a model can sample raises, and no damaged call passes for a whole one."""

import json
import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.replies.notations import WITHOUT_CALLS
from tests.replies.sampling import QUESTION, call, essence, list_messages, reply, sample, stream

PADDING_ID = 2090  # Past the vocabulary, and inside the output layer.
TOO_DEEP = "[" * 70 + "]" * 70


def test_an_id_in_the_output_layer_s_padding_is_a_replacement_character(notation):
    tokenizer = notation("json")
    assert len(tokenizer) < PADDING_ID < tokenizer.output_size
    prompt = tokenizer.build_chatml_ids([QUESTION])
    ids = [*tokenizer.encode("a"), PADDING_ID, *tokenizer.encode("b<|im_end|>")]
    assert tokenizer.decode_response(ids) == "a\ufffdb"
    assert "".join(map(tokenizer.stream_response().feed, ids)) == "a\ufffdb"
    assert tokenizer.parse_response(ids, prefix=prompt) == reply(content="a\ufffdb")
    longer = tokenizer.extend_chat(prompt + ids, [QUESTION])
    assert longer == prompt + ids + tokenizer.encode("\n") + prompt
    assert tokenizer.parse_response(ids, prefix=longer) == reply(content="a\ufffdb")
    with pytest.raises(ValueError, match="id 2100 at position 1 "):
        tokenizer.parse_response([9, tokenizer.output_size], prefix=prompt)
    with pytest.raises(ValueError, match=f"id 2100 at position {len(prompt)} "):
        tokenizer.decode_response([*prompt, 2100], prompt_length=len(prompt))


def test_a_repo_that_does_not_say_how_large_the_output_layer_is(adopt):
    tokenizer = adopt(WITHOUT_CALLS)
    assert tokenizer.parse_response([PADDING_ID], prefix="") == reply(content="\ufffd")
    with pytest.raises(ValueError, match="belong together"):
        tokenizer.parse_response([151900], prefix="")


@pytest.mark.parametrize(
    ("name", "raw"),
    [
        ("json", '<tool_call>\n{"name": "f", "arguments": {"zip": 75001,}}\n</tool_call>'),
        ("json", '<tool_call>\n{"name": "f", "arguments": {"zip": "750'),
        ("json", '<tool_call>\n{"name": "f", "arguments": {}}'),
        ("json", "<tool_call>"),
        ("json", '<tool_call>{"name": "f", "parameters": {"a": 1}}</tool_call>'),
        ("json", '<tool_call>{"name": 7, "arguments": {}}</tool_call>'),
        ("json", '<tool_call>{"name": "f", "arguments": [1]}</tool_call>'),
        ("json", '<tool_call>{"name": "f", "arguments": {"a": 1, "a": 2}}</tool_call>'),
        ("json", '<tool_call>{"name": "f", "arguments": {"a": NaN}}</tool_call>'),
        ("json", '<tool_call>{"name": "f", "arguments": {"a": ' + TOO_DEEP + "}}</tool_call>"),
        ("json", '<tool_call>{"name": "f", "arguments": {"a": "\\ud800"}}</tool_call>'),
        ("json", '<tool_call>{"name": "f", "arguments": {"a": "\\ud83d"}}</tool_call>'),
        ("pairs", "<tool_call>\n<use f>\n<set a>\n1\n<set b>\n2\n</set>\n</use>\n</tool_call>"),
        ("pairs", "<tool_call>\n<use f>\nnoise<set a>\n1\n</set>\n</use>\n</tool_call>"),
        ("python", "<|calls|>[f(1)]<|done|>"),
        ("python", "<|calls|>[f(a=open('x'))]<|done|>"),
        ("python", "<|calls|>[f(a='\\N{nothing}')]<|done|>"),
    ],
)
def test_a_broken_call_comes_back_raw(notation, name, raw):
    tokenizer = notation(name)
    parsed = tokenizer.parse_response(tokenizer.encode(f"Wait.{raw}"), prefix="")
    assert parsed == reply(content="Wait.") | {"invalid_tool_calls": [raw]}


def test_whole_calls_beside_a_broken_one_are_kept(notation):
    whole, broken = '<tool_call>{"name": "f"}</tool_call>', '<tool_call>{"name": "g'
    parsed = notation("json").parse_response(whole + broken + whole, prefix="")
    assert parsed == reply(call("f", {}), call("f", {})) | {"invalid_tool_calls": [broken]}


def test_a_sampled_marker_inside_an_argument_stays_there(notation):
    tokenizer = notation("json")
    ids = tokenizer.encode(
        '<tool_call>{"name": "f", "arguments": {"a": "<tool_call>"}}</tool_call>'
    )
    assert tokenizer.parse_response(ids, prefix="") == reply(call("f", {"a": "<tool_call>"}))


def check_cut_calls(tokenizer):
    """Wherever a reply is cut off, each call is right or is not there."""
    messages = list_messages(tokenizer)
    for message in (messages["parallel calls"], messages["newlines"]):
        if each := sample(tokenizer, message):
            whole = [c["function"] for c in message["tool_calls"]]
            for end in range(len(each.ids)):
                parsed = tokenizer.parse_response(
                    each.ids[:end], prefix=each.prompt, tools=each.tools
                )
                calls = [c["function"] for c in parsed.get("tool_calls", ())]
                assert calls == whole[: len(calls)], tokenizer.decode(each.ids[:end])
                assert "Brest" not in parsed["content"] and "return" not in parsed["content"]


def check_damaged_replies(tokenizer, count):
    """Replies with ids dropped, repeated and swapped give one message, whole or streamed."""
    rng = random.Random(0)
    samples = [*filter(None, (sample(tokenizer, m) for m in list_messages(tokenizer).values()))]
    added = [i for i in tokenizer.added_tokens_decoder if i not in tokenizer.stop_token_ids]
    for _ in range(count):
        each = rng.choice(samples)
        ids = each.ids.copy()
        for _ in range(rng.randint(1, 4)):
            other = rng.choice(samples).ids[:-1]
            start, at = rng.randrange(len(other)), rng.randint(0, len(ids))
            ids[at : at + rng.randint(0, 3)] = rng.choice(
                [
                    [],
                    [rng.choice(added)],
                    [rng.randrange(len(tokenizer))],
                    other[start : start + 20],
                ]
            )
        parsed = tokenizer.parse_response(ids, prefix=each.prompt, tools=each.tools)
        json.dumps(parsed, allow_nan=False, ensure_ascii=False).encode()
        assert stream(tokenizer, ids, each.prompt, each.tools)[0] == parsed, tokenizer.decode(ids)
        text = tokenizer.decode_response(each.prompt + ids, prompt_length=len(each.prompt))
        answer = tokenizer.stream_response(prefix=each.prompt)
        assert "".join(map(answer.feed, ids)) + answer.finish() == text == parsed["content"]


def test_a_cut_off_call_is_never_taken_for_a_whole_one(tokenizer):
    check_cut_calls(tokenizer)


def test_damaged_replies(tokenizer):
    check_damaged_replies(tokenizer, 60)


@pytest.mark.integration
def test_cut_and_damaged_replies_of_the_vendors_templates(vendors):
    seen = set()
    for tokenizer in vendors.values():
        form = json.dumps([tokenizer.reply_format[key] for key in ("regions", "calls")])
        if form not in seen:
            seen.add(form)
            check_cut_calls(tokenizer)
            check_damaged_replies(tokenizer, 30)
    assert len(seen) > 30


@pytest.mark.parametrize("filler", ["[", "{", '"', "'", "\\", " ", "\n", "9", "a=", "<", ", "])
def test_a_model_that_repeats_itself_is_parsed(tokenizer, filler):
    """A pattern that backtracks would never finish these."""
    message = reply(call("f", {"a": ["Zz"], "b": "Zz"}))
    text = tokenizer.decode(sample(tokenizer, message).ids)
    for quoted in ('"Zz"', "'Zz'", "Zz", "f"):
        parsed = tokenizer.parse_response(text.replace(quoted, filler * 5000), prefix="")
        assert quoted not in text or essence(parsed) != essence(message)


KEYWORDS = ["type", "enum", "const", "anyOf", "oneOf", "allOf", "$ref", "nullable", "properties"]
ANY_SCHEMA = st.recursive(
    st.sampled_from([None, True, 5, 1.5, "", "integer", "string", "#", "#/properties/a"]),
    lambda inner: st.lists(inner) | st.dictionaries(st.sampled_from([*KEYWORDS, "a"]), inner),
    max_leaves=8,
)
CALLS_WITH_A_SEVEN = {
    "pairs": "<tool_call>\n<use f>\n<set a>\n7\n</set>\n</use>\n</tool_call>",
    "json": '<tool_call>{"name": "f", "arguments": {"a": "7"}}</tool_call>',
}


@pytest.mark.parametrize("keyword", ["type", "enum", "anyOf", "oneOf", "allOf", "$ref"])
@pytest.mark.parametrize("value", [5, True, {"string": 1}])
def test_a_malformed_keyword_says_nothing_about_a_type(notation, keyword, value):
    tools = [{"name": "f", "parameters": {"properties": {"a": {keyword: value}}}}]
    for name, argument in (("pairs", 7), ("json", "7")):
        parsed = notation(name).parse_response(CALLS_WITH_A_SEVEN[name], prefix="", tools=tools)
        assert parsed == reply(call("f", {"a": argument}))


@settings(max_examples=300)
@given(schema=ANY_SCHEMA)
def test_no_schema_makes_a_whole_call_fail(notation, schema):
    for parameters in (schema, {"properties": schema}, {"properties": {"a": schema}}):
        tools = [{"name": "f", "parameters": parameters}]
        for name, text in CALLS_WITH_A_SEVEN.items():
            parsed = notation(name).parse_response(text, prefix="", tools=tools)
            assert parsed in (reply(call("f", {"a": 7})), reply(call("f", {"a": "7"})))


def test_a_response_that_repeats_its_prompt_is_read_from_the_prompt_s_end(tokenizer):
    each = sample(tokenizer, reply(content="Six."))
    output = each.prompt + each.ids
    assert tokenizer.parse_response(output, prefix=each.prompt) == reply(content="Six.")
    assert tokenizer.parse_response(each.prompt, prefix=each.prompt) == reply()
    text, prompt = tokenizer.decode(output), tokenizer.decode(each.prompt)
    assert tokenizer.parse_response([text, text], prefix=prompt) == [reply(content="Six.")] * 2
    # With no prompt to compare with, the user's words could not be told from the reply.
    with pytest.raises(ValueError, match="prompt_length"):
        tokenizer.decode_response(output)


def test_a_response_that_repeats_a_prefix_with_no_turn_in_it_is_whole(notation):
    assert notation("json").parse_response("Apple", prefix="A")["content"].endswith("Apple")
