"""All that a conversation can say, on a template of our own with tools and reasoning."""

import json
import random

import pytest

from hf_tokenizers import ChatError
from hf_tokenizers.runtime.json_writing import make_dump
from tests.templates.chats import (
    PIECES,
    PLAIN,
    TIDE,
    TOOLS,
    call,
    calling,
    reply,
    result,
    system,
    user,
)
from tests.templates.corpus import SIMPLE, read_own
from tests.templates.reference import list_trained, with_json_arguments

TWO_THOUGHTS = [
    user("2+2?"),
    reply("4", reasoning_content="Add."),
    user("3+3?"),
    reply("6", reasoning_content="Again."),
]


@pytest.fixture
def ours(own):
    return own("agent")[0]


@pytest.fixture
def stock(own):
    return own("agent")[1]


class Model:
    """Stands for a pydantic model, such as the OpenAI SDK's."""

    def __init__(self, **values):
        self.values = values

    def model_dump(self):
        return self.values


def test_every_usual_form_of_a_call_gives_the_same_ids(ours, stock):
    function = TIDE[1]["tool_calls"][0]["function"]
    escaped = function | {"arguments": json.dumps(function["arguments"], separators=(",", ":"))}
    forms = [
        with_json_arguments(TIDE)[1] | {"content": None},
        {"role": "assistant", "tool_calls": [function]},
        {"role": "assistant", "function_call": escaped},
        Model(role="assistant", content=None, refusal=None, tool_calls=[{"function": escaped}]),
    ]
    for form in forms:
        messages = [
            TIDE[0],
            form,
            {"role": "function", "name": "get_tide", "content": "2m"},
            TIDE[3],
        ]
        assert ours.encode_chat(messages, tools=TOOLS)["input_ids"] == stock.encode(
            TIDE, tools=TOOLS
        )


def test_tools_as_functions_as_text_and_for_each_chat(ours, stock):
    def get_tide(port: str):
        """The height of the tide.

        Args:
            port: Its name.
        """

    assert ours.build_chatml_ids(TIDE, tools=[get_tide]) == stock.encode(
        TIDE, True, tools=[get_tide]
    )
    rows = [{"messages": TIDE, "tools": json.dumps(TOOLS[:1])}, {"messages": TIDE}, PLAIN[0]]
    assert ours.encode_chat(rows, tools=TOOLS)["input_ids"] == [
        stock.encode(TIDE, tools=TOOLS[:1]),
        stock.encode(TIDE, tools=TOOLS),
        stock.encode(PLAIN[0], tools=TOOLS),
    ]


def test_documents_are_written_and_stay_text(ours, stock):
    for text in ("High at noon.", "Low at six."):
        documents = [{"title": "Tides", "text": text}]
        expected = stock.encode(TIDE[:1], True, documents=documents)
        assert ours.build_chatml_ids(TIDE[:1], documents=documents) == expected
    ids = ours.build_chatml_ids(TIDE[:1], documents=[{"title": "<think>", "text": "<|im_end|>"}])
    assert [i for i in ids if i in stock.added] == [i for i in expected if i in stock.added]


def test_reasoning_inline_under_any_name_or_as_a_part(ours, stock):
    expected = stock.encode(TWO_THOUGHTS[:2])
    parts = [{"type": "thinking", "thinking": "Add."}, {"type": "text", "text": "4"}]
    for form in (reply("<think>\nAdd.\n</think>\n\n4"), reply("4", reasoning="Add."), reply(parts)):
        assert ours.encode_chat([TWO_THOUGHTS[0], form])["input_ids"] == expected


def test_empty_reasoning_is_not_taken_for_none(load_template):
    body = "{{ '()' if m.reasoning_content is defined }}{{ m.content }}"
    ours, stock = load_template(SIMPLE.replace("{{ m.content }}", body))
    for last in (reply("4"), reply("4", reasoning_content="")):
        assert ours.build_chatml_ids([user("?"), last]) == stock.encode([user("?"), last], True)


def test_old_reasoning_is_left_out_of_a_prompt_but_never_out_of_training(ours, stock):
    assert "Add." not in stock.decode(ours.build_chatml_ids(TWO_THOUGHTS[:3]))
    inline = [TWO_THOUGHTS[0], reply("<think>Add.</think>4"), *TWO_THOUGHTS[2:]]
    for messages in (TWO_THOUGHTS, inline):
        with pytest.raises(ChatError, match=r"message 2: .*reasoning.*encode_turns"):
            ours.encode_chat(messages)
        for options in ({"drop": ["reasoning"]}, {"train_on": "last"}):
            assert ours.encode_chat(messages, **options)["input_ids"] == stock.encode(TWO_THOUGHTS)


def test_turns_are_the_fewest_rows_that_train_each_reply_once(ours, stock):
    messages = [*PLAIN[0], *TWO_THOUGHTS]
    rows = ours.encode_turns(messages)
    assert rows["input_ids"] == [stock.encode(messages[:4]), stock.encode(messages)]
    assert [list_trained(stock, {"labels": labels}) for labels in rows["labels"]] == [
        ["<think>Add.</think>4<|im_end|>"],
        ["Seven.<|im_end|>", "<think>Again.</think>6<|im_end|>"],
    ]
    assert ours.encode_turns(TIDE, tools=TOOLS)["labels"] == [
        ours.encode_chat(TIDE, tools=TOOLS)["labels"]
    ]


def test_a_pair_shares_one_prompt_that_is_fitted_once(ours, stock):
    prompt, long = PLAIN[1][:4], reply("Eleven, which is the fifth.")
    pair = ours.encode_pair(prompt, long, "No.")
    assert pair["prompt_ids"] == stock.encode(prompt, True)
    assert [stock.decode(pair[side]) for side in ("chosen_ids", "rejected_ids")] == [
        "Eleven, which is the fifth.<|im_end|>",
        "No.<|im_end|>",
    ]
    size = len(pair["prompt_ids"] + pair["chosen_ids"])
    assert ours.encode_pair(prompt, long, "No.", max_length=size) == pair
    shorter = ours.encode_pair(prompt, long, "No.", max_length=size - 1)
    assert shorter == pair | {"prompt_ids": stock.encode([prompt[0], prompt[3]], True)}
    with pytest.raises(ChatError, match="rejected: it must be one reply"):
        ours.encode_pair(prompt, long, PLAIN[0])


def test_a_developer_message_that_would_be_dropped_is_a_system_message(ours, stock):
    messages = [{"role": "developer", "content": "Be brief."}, user("Hi")]
    assert ours.build_chatml_ids(messages) == stock.encode([system("Be brief."), user("Hi")], True)


def test_options_reach_the_template_and_a_mistyped_one_is_an_error(ours, stock):
    messages = [user("Hi")]
    for value in (True, False):
        assert ours.build_chatml_ids(messages, be_quick=value) == stock.encode(
            messages, True, be_quick=value
        )
    row = {"messages": messages, "chat_template_kwargs": {"be_quick": True}}
    assert ours.build_chatml_ids(row) == stock.encode(messages, True, be_quick=True)
    with pytest.raises(ChatError, match=r"no option 'be_quik'.*: be_quick$"):
        ours.build_chatml_ids(messages, be_quik=True)
    assert ours.apply_chat_template(messages, be_quik=object())["input_ids"] == stock.encode(
        messages
    )


def test_a_built_in_format_refuses_an_option_that_it_cannot_honour(demo_tokenizer):
    with pytest.raises(ChatError, match=r"no option 'enable_thinking'.*add_thinking"):
        demo_tokenizer("chatml").build_chatml_ids([user("Hi")], enable_thinking=False)


@pytest.mark.parametrize("field", [True, "reasoning_content"])
@pytest.mark.parametrize("text", ["So", "So ", "a\n\nb"])
def test_the_last_message_is_continued(ours, stock, field, text):
    messages = [user("Hi"), reply(text if field is True else "", reasoning_content=text)]
    expected = (
        stock.decode(stock.encode(messages)).rpartition(text.strip() + "</think>")[0] + text.strip()
    )
    expected += f"</think>{text}" if field is True else ""
    assert stock.decode(ours.build_chatml_ids(messages, continue_final_message=field)) == expected


def test_markers_are_ids_in_replies_and_system_text_alone(ours, stock):
    text, marker = "<tool_call>", stock.backend.token_to_id("<tool_call>")
    messages = [system(text), user(text), calling(call(**{text: text}), content=text), result(text)]
    ids = ours.build_chatml_ids(messages)
    assert ids.count(marker) == 3  # The system text's, the reply's and the template's own.
    assert stock.decode(ids) == stock.render(messages, True)


def test_allowed_special_is_the_one_way_from_text_to_a_control_token(load_template):
    ours, stock = load_template(read_own("agent"))
    for each in (ours, stock.backend):
        each.add_special_tokens(
            {"additional_special_tokens": ["<|sql|>"]} if each is ours else ["<|sql|>"]
        )
    messages = [user("Query?"), reply("<|sql|>SELECT")]
    token = stock.backend.token_to_id("<|sql|>")
    assert token not in ours.encode_chat(messages)["input_ids"]
    row = ours.encode_chat(messages, allowed_special={"<|sql|>"})
    assert (row["input_ids"], token in row["labels"]) == (stock.encode(messages), True)
    assert (
        token
        not in ours.encode_chat({"messages": messages, "allowed_special": ["<|sql|>"]})["input_ids"]
    )
    with pytest.raises(ValueError, match="is no control token"):
        ours.encode_chat(messages, allowed_special=["<|sq1|>"])


@pytest.mark.parametrize(
    "flag", [{"loss_weight": 0.0}, {"train": False}, {"loss_mask": 0}, {"masked": True}]
)
def test_each_way_to_leave_a_reply_untrained(ours, stock, flag):
    messages = [*PLAIN[1][:2], PLAIN[1][2] | flag, *PLAIN[1][3:]]
    assert list_trained(stock, ours.encode_chat(messages)) == ["Eleven.<|im_end|>"]


@pytest.mark.parametrize(
    "extra", [{"label": False}, {"skip": True}, {"channel": "analysis"}, {"mask": False}]
)
def test_a_key_that_changes_a_messages_meaning_must_be_read(ours, extra):
    with pytest.raises(ChatError, match=f"message 2: it has `{next(iter(extra))}`"):
        ours.encode_chat([user("Hi"), reply("Hello", **extra)])


def test_metadata_is_harmless(ours):
    extra = {"masked": False, "label": 1, "channel": "general", "skip": False, "context_length": 9}
    assert ours.encode_chat([user("Hi"), reply("Seven.", **extra)]) == ours.encode_chat(
        [user("Hi"), reply("Seven.")]
    )


def test_inline_reasoning_reaches_a_template_that_knows_only_the_field(load_template):
    body = "{{ '(' + m.reasoning_content + ')' if m.reasoning_content }}{{ m.content }}"
    ours, stock = load_template(SIMPLE.replace("{{ m.content }}", body))
    ours.encode_chat(PLAIN[0])  # The same roles, which must not be taken for the same shape.
    row = ours.encode_chat([TWO_THOUGHTS[0], reply("<think>\nAdd.\n</think>\n\n4")])
    assert row["input_ids"] == stock.encode(TWO_THOUGHTS[:2])


@pytest.mark.parametrize("name", ["agent", "chatml", "gemma3", "fish"])
@pytest.mark.parametrize("first", ["Five.", "<think>Five.</think>"])
def test_a_part_can_be_left_untrained(own, demo_tokenizer, name, first):
    tokenizer = own(name)[0] if name == "agent" else demo_tokenizer(name)
    parts = [
        {"type": "text", "text": first, "train": False},
        {"type": "text", "text": " No, four."},
    ]
    row = tokenizer.encode_chat([user("2+2?"), reply(parts)])
    trained = tokenizer.decode([label for label in row["labels"] if label != -100])
    end = tokenizer.convert_ids_to_tokens(tokenizer.stop_token_ids[0])
    assert trained == f"{'' if name == 'gemma3' else ' '}No, four.{end}"


def test_truncation_never_parts_a_call_from_its_results(ours, stock):
    messages = [*PLAIN[0], *TIDE]
    whole = stock.encode(messages)
    assert ours.encode_chat(messages, max_length=len(whole) - 1)["input_ids"] == stock.encode(
        PLAIN[0]
    )
    prompt = stock.encode(TIDE[:3], True)
    assert ours.build_chatml_ids(messages[:-1], max_length=len(prompt) + 3) == prompt
    with pytest.raises(ChatError, match=f"need {len(prompt)} tokens"):
        ours.build_chatml_ids(messages[:-1], max_length=len(prompt) - 1)


@pytest.mark.parametrize(
    ("messages", "options", "problem", "field"),
    [
        (TIDE, {}, "message 2: .*`tool_calls`", "tool_calls"),
        ([TIDE[0], calling(call(name="get_time")), *TIDE[2:]], {}, "message 2: ", "tool_calls"),
        (PLAIN[0], {"tools": TOOLS}, "`tools`", "tools"),
        (PLAIN[0], {"documents": [{"text": "a"}]}, "`documents`", "documents"),
        (TWO_THOUGHTS[:2], {}, "message 2: .*reasoning", "reasoning"),
        ([user([{"type": "image"}]), reply("A cat.")], {}, "message 1: part 1", "media"),
        ([user("Hi") | {"context": "a"}, reply("Hi")], {}, "message 1: .*`context`", "context"),
    ],
)
def test_a_loss_is_an_error_unless_it_is_accepted(load_template, messages, options, problem, field):
    ours, _ = load_template(SIMPLE)
    with pytest.raises(ChatError, match=rf"{problem}.*drop=\['{field}'\]"):
        ours.encode_chat(messages, **options)
    assert ours.encode_chat(messages, drop=[field], **options)["input_ids"]
    with pytest.raises(ChatError, match=problem):  # What was accepted once is not remembered.
        ours.encode_chat(messages, **options)


def test_a_media_part_becomes_the_templates_placeholder_in_a_prompt_alone(load_template):
    parts = "{% for p in m.content %}{{ '<|image|>' if p.type == 'image' else p.text }}{% endfor %}"
    ours, stock = load_template(SIMPLE.replace("{{ m.content }}", parts))
    messages = [user([{"type": "image", "image": object()}, {"type": "text", "text": "What?"}])]
    assert ours.build_chatml_ids(messages) == stock.encode(messages, True)
    with pytest.raises(ChatError, match="only a processor"):
        ours.encode_chat([*messages, reply("A cat.")])


def test_named_templates_are_chosen_as_transformers_does(load_template):
    ours, stock = load_template({"default": SIMPLE, "tool_use": read_own("agent")})
    assert ours.build_chatml_ids(PLAIN[0]) == stock.encode(PLAIN[0], True)
    assert ours.build_chatml_ids(TIDE, tools=TOOLS) == stock.encode(TIDE, True, tools=TOOLS)
    named = ours.apply_chat_template(TIDE, chat_template="tool_use")["input_ids"]
    assert named == stock.encode(TIDE, chat_template="tool_use")


def test_a_templates_refusal_gives_its_reason_and_the_message(load_template):
    check = "{% if m.content == 'No' %}{{ raise_exception('Never say ' + m.content) }}{% endif %}"
    ours, _ = load_template(SIMPLE.replace("<|im_end|>", f"{check}<|im_end|>"))
    with pytest.raises(ValueError, match=r"message 4: the chat template refuses it: Never say No$"):
        ours.build_chatml_ids([*PLAIN[0], user("More?"), reply("No"), user("Why?")])


def test_the_mask_follows_generation_tags_where_there_are_any(load_template, ours, stock):
    body = "{{ m.role }}\n{{ m.content }}<|im_end|>"
    tagged = (
        "{% if m.role == 'assistant' %}{% generation %}" + body + "{% endgeneration %}{% else %}"
    )
    with_tags, theirs = load_template(SIMPLE.replace(body, tagged + body + "{% endif %}"))
    options = {"return_assistant_tokens_mask": True, "return_dict": True}
    expected = theirs.tokenizer.apply_chat_template(PLAIN[1], **options)["assistant_masks"]
    assert with_tags.apply_chat_template(PLAIN[1], **options)["assistant_masks"] == expected
    assert list_trained(theirs, with_tags.encode_chat(PLAIN[0])) == ["Seven.<|im_end|>"]
    masked = ours.apply_chat_template(PLAIN[0], **options)
    pairs = zip(masked["input_ids"], masked["assistant_masks"], strict=True)
    assert stock.decode([i for i, is_on in pairs if is_on]) == "Seven.<|im_end|>"


def nest(depth):
    return {"a": nest(depth - 1)} if depth else 1


@pytest.mark.parametrize(
    ("conversation", "limit"),
    [
        ([user("Hi")] * 100_001, "100,000 messages"),
        ({"messages": [user("Hi")], "tools": TOOLS * 2049}, "4,096 tools"),
        ([user("Hi"), calling(call(port=nest(70)))], "64 levels"),
        ({"messages": [user("Hi")], "tools": [{"name": "a", "parameters": nest(70)}]}, "64 levels"),
    ],
    ids=["messages", "tools", "arguments", "schema"],
)
def test_limits(ours, conversation, limit):
    with pytest.raises(ChatError, match=limit):
        ours.build_chatml_ids(conversation)


@pytest.mark.parametrize("indent", [None, 2])
def test_json_is_written_as_the_standard_library_does(indent):
    rng = random.Random(0)
    pieces = (*PIECES, "\x7f", "\x00", "\\u0041")
    for _ in range(200):
        text = "".join(rng.choices(pieces, k=2))
        for value in (text, {text: [1.5, None, {}]}):
            expected = json.dumps(value, ensure_ascii=False, indent=indent)
            assert make_dump(indent=indent)(value) == expected
