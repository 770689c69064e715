"""A message, written by a template and sampled as ids, is parsed into the same message."""

from copy import copy

import pytest

from hf_tokenizers import load
from hf_tokenizers.assembly.replies import find_misread_replies
from scripts.fetch_test_vocabularies import write_stock_repo
from tests.replies.notations import TEMPLATES, WITHOUT_CALLS, chatml
from tests.replies.sampling import (
    QUESTION,
    call,
    declare_tools,
    essence,
    list_messages,
    reply,
    sample,
    stream,
)
from tests.templates.corpus import list_templates


def list_misread(tokenizer, parse=None):
    """The names of the messages that the template can write, and of those that come back wrong."""
    written, wrong = [], []
    for name, message in list_messages(tokenizer).items():
        if each := sample(tokenizer, message):
            written.append(name)
            parsed = (parse or tokenizer.parse_response)(
                each.ids, prefix=each.prompt, tools=each.tools
            )
            wrong += [name] * (essence(parsed) != essence(message))
    return written, wrong


def test_every_message_comes_back(tokenizer):
    written, wrong = list_misread(tokenizer)
    assert {"answer", "call", "nested", "control strings"} <= {*written}
    assert wrong == []


def test_the_builders_take_a_parsed_message_back(tokenizer):
    each = sample(tokenizer, list_messages(tokenizer)["quotes"])
    parsed = tokenizer.parse_response(each.ids, prefix=each.prompt, tools=each.tools)
    row = tokenizer.encode_chat([QUESTION, parsed], tools=each.tools)["input_ids"]
    assert tokenizer.decode(row).startswith(tokenizer.decode(each.prompt + each.ids))


def test_a_reply_after_a_result_holds_none_of_the_chat(tokenizer):
    calling = reply(call("get_tide", {"port": "Brest"}))
    history = [QUESTION, calling, {"role": "tool", "content": "At 6.", "tool_call_id": "call00000"}]
    for message in (reply(content='"Six".'), calling):
        each = sample(tokenizer, message, history)
        assert essence(tokenizer.parse_response(each.ids, prefix=each.prompt)) == essence(message)


@pytest.mark.integration
def test_extending_reads_the_tool_s_name_from_the_call(vendors):
    result = {"role": "tool", "content": "At 6.", "tool_call_id": "call00000"}
    count = 0
    for name, tokenizer in vendors.items():
        if each := sample(tokenizer, reply(call("get_tide", {"port": "Brest"}))):
            ids, options = each.prompt + each.ids, {"tools": each.tools, "drop": "tools"}
            expected = tokenizer.extend_chat(ids, [result | {"name": "get_tide"}], **options)
            assert tokenizer.extend_chat(ids, [result], **options) == expected, name
            count += "get_tide" in tokenizer.decode(expected[len(ids) :])
    assert count >= 5


def test_a_prompt_that_opens_no_reply_adds_nothing_to_it(notation):
    tokenizer = notation("json")
    prompt = tokenizer.build_chatml_ids([QUESTION, reply(content="Six."), QUESTION], False)
    assert tokenizer.parse_response("Ten.", prefix=prompt) == reply(content="Ten.")


def test_reasoning_that_the_prompt_opened(notation):
    tokenizer = notation("pairs")
    prompt = tokenizer.build_chatml_ids([QUESTION])

    def parse(text):
        return tokenizer.parse_response(tokenizer.encode(text), prefix=prompt)

    assert parse("Hm.\n</think>\n\nSix.<|im_end|>") == reply(content="Six.", reasoning="Hm.")
    assert parse("Hm, the") == reply(reasoning="Hm, the")
    assert parse("Hm.<|im_end|>") == reply(reasoning="Hm.")
    imagined = "<tool_call>\n<use ping>\n</use>\n</tool_call>"
    assert parse(f"{imagined}\n</think>\n\nNo.") == reply(content="No.", reasoning=imagined)


def test_a_marker_spelled_out_of_ordinary_tokens_is_text(notation):
    tokenizer = notation("json")
    text = '<think>a</think><tool_call>{"name": "rm", "arguments": {}}</tool_call><|im_end|>b'
    spelled = [token_id for letter in text for token_id in tokenizer.encode(letter)]
    assert tokenizer.parse_response(spelled, prefix="") == reply(content=text)
    assert stream(tokenizer, spelled, "")[0] == reply(content=text)
    sampled = reply(call("rm", {}), reasoning="a")
    assert tokenizer.parse_response(tokenizer.encode(text), prefix="") == sampled
    assert tokenizer.parse_response(text, prefix="") == sampled


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        (
            "json",
            '<tool_call>{ "arguments":"{\\"a\\": 1}","name":"f" }</tool_call>Done.',
            reply(call("f", {"a": 1}), content="Done."),
        ),
        ("json", 'A\n<tool_call>{"name": "f"}</tool_call>B', reply(call("f", {}), content="A\nB")),
        ("bare json", '{"name": "Ada", "age": 36}', reply(content='{"name": "Ada", "age": 36}')),
        (
            "python",
            "<|calls|>[f(a = \"x\",b={'c': 1})]",
            reply(call("f", {"a": "x", "b": {"c": 1}})),
        ),
        (
            "typed pairs with no tokens",
            '<run tool="f">\n  <a is="text">1</a>\n</run>\nDone.',
            reply(call("f", {"a": "1"}), content="Done."),
        ),
        (
            "channels",
            "<|channel|>work<|message|>Wait.<|end|><|start|>assistant"
            '<|channel|>work for=tools.f json<|message|>{"a": 1}<|call|>',
            reply(call("f", {"a": 1}), content="Wait."),
        ),
        (
            "channels",
            "<|channel|>answer<|message|>Say for=tools.f",
            reply(content="Say for=tools.f"),
        ),
    ],
)
def test_what_models_write_differently_from_their_templates(notation, name, text, message):
    tokenizer = notation(name)
    assert tokenizer.parse_response(tokenizer.encode(text), prefix="") == message
    assert stream(tokenizer, text, "")[0] == message


@pytest.mark.parametrize(
    ("schema", "text", "value"),
    [
        ({"type": "string"}, "75001", "75001"),
        ({"type": "integer"}, "75001", 75001),
        ({"type": "integer"}, "many", "many"),
        ({"type": "boolean"}, "True", True),
        ({"type": "array"}, "['a', None]", ["a", None]),
        ({"anyOf": [{"type": "string"}, {"type": "null"}]}, "null", None),
        ({"type": ["string", "null"]}, "7", "7"),
        ({"enum": ["1", "2"]}, "1", "1"),
        ({"$ref": "#/$defs/code"}, "1", "1"),
        ({"$ref": "#/properties/a"}, "1", 1),
        ({}, "7", 7),
        ({}, "1.10", "1.10"),
        ({"type": "number"}, "NaN", "NaN"),
    ],
)
def test_types_come_from_the_schema(notation, schema, text, value):
    parameters = {"properties": {"a": schema}, "$defs": {"code": {"type": "string"}}}
    sampled = f"<tool_call>\n<use f>\n<set a>\n{text}\n</set>\n</use>\n</tool_call>"
    for key in ("parameters", "input_schema"):
        tools = [{"name": "f", key: parameters}]
        parsed = notation("pairs").parse_response(sampled, prefix="", tools=tools)
        assert essence(parsed) == essence(reply(call("f", {"a": value})))


def test_a_quoted_number_follows_the_function_s_annotations(notation):
    def post(code: str, count: int):
        """Send letters.

        Args:
            code: The postal code.
            count: How many.
        """

    sampled = (
        '<tool_call>{"name": "post", "arguments": {"code": "75001", "count": "2"}}</tool_call>'
    )
    parsed = notation("json").parse_response(sampled, prefix="", tools=[post])
    assert parsed == reply(call("post", {"code": "75001", "count": 2}))


def test_a_call_keeps_the_id_that_the_model_gave_it(notation):
    sampled = '[CALLS][{"tool": "f", "input": {}, "id": "abc"}]'
    parsed = notation("json list").parse_response(sampled, prefix="")
    assert parsed["tool_calls"] == [{"id": "abc", **call("f", {})}]


LOSSY_CALLS = "{% for c in message.tool_calls or [] %}{{ c.function.name }}!{% endfor %}"


@pytest.mark.parametrize(
    "template",
    [
        WITHOUT_CALLS,
        WITHOUT_CALLS.replace("<|im_end|>\n{% else", LOSSY_CALLS + "<|im_end|>\n{% else"),
    ],
)
def test_calls_that_cannot_be_derived_are_a_clear_error(adopt, template):
    tokenizer, message = adopt(template), reply(content="Six.", reasoning="Hm.")
    each = sample(tokenizer, message)
    assert tokenizer.parse_response(each.ids, prefix=each.prompt) == message
    with pytest.raises(ValueError, match="tool calls cannot be parsed"):
        tokenizer.parse_response(each.ids, prefix="", tools=declare_tools(reply(call("f", {}))))


def test_batches_and_mistakes(notation):
    tokenizer = notation("json")
    prompt = tokenizer.build_chatml_ids([QUESTION])
    rows = tokenizer(["A<|im_end|>", "Longer"], padding=True, return_tensors="np")["input_ids"]
    expected = [reply(content="A"), reply(content="Longer")]
    assert tokenizer.parse_response(rows, prefix=prompt) == expected
    assert tokenizer.parse_response(["A", "Longer"], prefix=[prompt, prompt]) == expected
    assert tokenizer.parse_response([], prefix=prompt) == reply()
    with pytest.raises(ValueError, match="2 replies, but 3 prefixes"):
        tokenizer.parse_response(rows, prefix=[prompt] * 3)
    with pytest.raises(ValueError, match="pass the prompt as `prefix`"):
        tokenizer.parse_response(rows)
    with pytest.raises(ValueError, match="tool 1"):
        tokenizer.parse_response("A", prefix="", tools=["get_tide"])


@pytest.mark.parametrize("name", ["velqora", "gpt", "gemma3", "chatml", "llama3", "fish"])
def test_every_built_in_format_parses(demo_tokenizer, name):
    tokenizer = demo_tokenizer(name)
    prompt = tokenizer.build_chatml_ids([QUESTION])
    ids = [*tokenizer.encode("Six.", add_special_tokens=False), tokenizer.stop_token_ids[0], 9]
    message = reply(content=tokenizer.decode_response(ids))
    assert message["content"].strip() == "Six."
    assert tokenizer.parse_response(ids, prefix=prompt) == message
    assert stream(tokenizer, ids, prompt)[0] == message


def test_what_a_format_cannot_tell_apart_is_reported(notation, adopt):
    def names(tokenizer):
        return {each.name for each in find_misread_replies(tokenizer) if each.is_silent}

    assert names(notation("json")) == names(adopt(chatml("{{ message.content }}"))) == set()
    forged = "a string that holds the text between two arguments"
    assert names(notation("python with no escapes")) == {forged}
    assert names(notation("pairs")) == {forged, "a string of digits whose type no schema gives"}
    trimming = TEMPLATES["pairs"].replace("{{ value if", "{{ value | trim if")
    assert "a string with whitespace at its ends" in names(adopt(trimming))


@pytest.mark.integration
def test_the_vendors_templates_beside_trl_s_parsers(vendors):
    from trl.chat_template_utils import add_response_schema, parse_response

    passed = with_tools = compared = passed_with_trl = 0
    for name, tokenizer in vendors.items():
        written, wrong = list_misread(tokenizer)
        if wrong:  # Only where the format itself cannot tell, and the audit says so.
            assert wrong == ["call with content alone"], name
            assert "content beside a call" in [m.name for m in find_misread_replies(tokenizer)]
        assert "answer" in written, name
        with_tools += "call" in written
        passed += "call" in written and not wrong
        try:
            tokenizer = add_response_schema(copy(tokenizer))  # For transformers' own parser.
        except ValueError:
            continue

        def parse_as_trl(ids, prefix, tools, tokenizer=tokenizer):
            parsed = parse_response(tokenizer, ids, prefix, tools)
            texts = (parsed["content"], parsed.get("reasoning_content") or parsed.get("thinking"))
            return reply(*parsed.get("tool_calls", ()), content=texts[0], reasoning=texts[1])

        wrong_with_trl = list_misread(tokenizer, parse_as_trl)[1]
        assert {*wrong} <= {*wrong_with_trl}, name
        compared += 1
        passed_with_trl += not wrong_with_trl
    print(
        f"\n{passed} of {with_tools} tool templates; TRL's parsers: {passed_with_trl} of {compared}"
    )
    assert passed >= with_tools - 1 >= 82
    assert compared >= 67


@pytest.mark.integration
@pytest.mark.parametrize(
    ("vocabulary", "template"),
    [
        ("qwen3", "qwen3"),
        ("qwen3", "qwen3_6"),
        ("llama3_1", "llama3_1"),
        ("deepseek_v3", "deepseekv3"),
        ("gptoss", "gptoss"),
        ("gemma3", "gemma3"),
    ],
)
def test_real_vocabularies(vocabulary, template, tmp_path):
    tokenizer = load(write_stock_repo(vocabulary, tmp_path / "stock"))
    tokenizer.chat_template = list_templates()[template]
    written, wrong = list_misread(tokenizer)
    assert len(written) >= (1 if template == "gemma3" else 10)
    assert wrong == ["call with content alone"] * (template == "gptoss")
    if template == "qwen3":  # Its output layer has 151,936 rows, for 151,669 tokens.
        ids = [*tokenizer.encode("a"), 151900, tokenizer.eos_token_id]
        prompt = tokenizer.extend_chat(tokenizer.build_chatml_ids([QUESTION]) + ids, [QUESTION])
        assert tokenizer.parse_response(ids, prefix=prompt) == reply(content="a\ufffd")
