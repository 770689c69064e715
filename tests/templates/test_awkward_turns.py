"""Chats and templates in which a reply's start or end is hard to find, or a token hard to spot."""

import pytest
from tokenizers import AddedToken

from hf_tokenizers import ChatError
from hf_tokenizers.runtime.chat_template import ChatTemplate
from tests.templates.chats import PLAIN, TIDE, TOOLS, call, calling, reply, result, system, user
from tests.templates.corpus import read_own
from tests.templates.reference import list_trained

CALLS = "{% for c in m.tool_calls or [] %}<tool_call>{{ c.function | tojson }}{% endfor %}"
PROMPT = "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"


def chatml(body="{{ m.content }}", end="<|im_end|>", start=""):
    turn = "<|im_start|>{{ m.role }}\n" + body + CALLS + end
    return start + "{% for m in messages %}" + turn + "{% endfor %}" + PROMPT


@pytest.mark.parametrize("data", [{"ok": True}, {"v": 3}, {}, [{"a": 1}], [1, 2], 22.5])
def test_a_result_given_as_data_is_written_as_data_and_is_not_trained(load_template, data):
    ours, stock = load_template(
        chatml("{{ m.content | tojson if m.role == 'tool' else m.content }}")
    )
    messages = [*TIDE[:2], result(data), calling(call(hour=6)), result(data), reply("Done")]
    for _ in range(4):  # A shape that keeps coming is handled in another way.
        row = ours.encode_chat(messages)
        assert row["input_ids"] == stock.encode(messages)
    first, second, last = list_trained(stock, row)
    assert first.startswith("<tool_call>") and second.endswith('{"hour": 6}}<|im_end|>')
    assert (second[:11], last) == ("<tool_call>", "Done<|im_end|>")


def test_data_that_looks_like_parts_is_kept_whole(own):
    ours, stock = own("agent")
    data = [{"type": "text", "text": "hit", "score": 9}, {"type": "text/plain"}]
    assert '"score": 9}, {"type": "text/plain"}]' in stock.decode(
        ours.build_chatml_ids([*TIDE[:2], result(data)])
    )


def test_a_turn_that_is_written_differently_once_it_is_history(load_template):
    ours, stock = load_template(chatml(end="{{ '\n' if not loop.last }}<|im_end|>"))
    assert list_trained(stock, ours.encode_chat(PLAIN[0])) == ["Seven.<|im_end|>"]


def test_tools_that_are_written_just_before_the_reply(load_template):
    tools = "<|im_start|>tools\n{{ tools | map(attribute='function') | list | tojson }}<|im_end|>"
    turn = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>"
    ours, stock = load_template(
        "{% for m in messages %}" + turn + "{% if tools and m.role == 'user' %}" + tools
        + "{% endif %}{% endfor %}" + PROMPT
    )  # fmt: skip
    for tool in TOOLS:
        assert list_trained(stock, ours.encode_chat(PLAIN[0], tools=[tool])) == ["Seven.<|im_end|>"]


def test_an_empty_reply_with_no_end_token_trains_nothing_else(load_template):
    template = "{% for m in messages %}{{ '\n' + m.role + ':' + m.content }}{% endfor %}"
    ours, stock = load_template(template + "{{ '\nassistant:' if add_generation_prompt }}")
    messages = [user("Hi"), reply(""), user("Well?"), reply(" Yes")]
    assert list_trained(stock, ours.encode_chat(messages)) == [" Yes"]


def test_a_long_chat_with_no_tokens_is_labelled_as_a_short_one_is(own):
    ours, stock = own("transcript")
    row = ours.encode_chat([user("釜山?"), reply("🦊 Yes")] * 100)
    assert list_trained(stock, row) == [" 🦊 Yes\n\n"] * 100


@pytest.mark.parametrize("data", ["noon", "", {"ok": True}])
def test_a_call_whose_only_text_is_old_reasoning(own, data):
    ours, stock = own("agent")
    asked = calling(call(name="get_time"), reasoning_content="Ask.")
    row = ours.encode_chat([TIDE[0], asked, result(data), TIDE[3], *PLAIN[0]], drop="reasoning")
    called, *answers = list_trained(stock, row)
    assert called.startswith("<tool_call>") and called.count("<|im_end|>") == 1
    assert answers == ["Two metres.<|im_end|>", "Seven.<|im_end|>"]


def test_a_list_is_not_given_to_a_template_that_would_take_it_for_parts(load_template):
    parts = "{% for p in m.content %}{{ p if p is string else p.text }}{% endfor %}"
    ours, stock = load_template(
        chatml("{% if m.content is string %}{{ m.content }}{% else %}" + parts + "{% endif %}")
    )
    ids = ours.build_chatml_ids([*TIDE[:2], result([{"temp": 21}, "a"])])
    assert '[{"temp": 21}, "a"]' in stock.decode(ids)


def test_labels_do_not_depend_on_earlier_chats(load_template):
    prefill = "{{ 'Action:' if tools }}{{ 'Short:' if ns.short }}"
    start = "{% set ns = namespace(short=false) %}{{ tools | tojson if tools }}"
    start += "{{ 'Sources' if documents is not none }}"
    body = "{% if '/short' in m.content %}{% set ns.short = true %}{% endif %}"
    body += "{% if m.role == 'assistant' %}" + prefill + "{% endif %}{{ m.content }}"
    template = chatml(body, start=start).replace(
        "assistant\n{% endif", f"assistant\n{prefill}{{% endif"
    )
    ours, stock = load_template(template)
    switched = [*PLAIN[0], user("/short"), PLAIN[0][1], *PLAIN[0]]
    for options in ({"documents": []}, {}, {"tools": []}, {"tools": TOOLS}):
        row = ours.encode_chat(switched, **options)
        assert row["input_ids"] == stock.encode(switched, **options)
        assert list_trained(stock, row) == ["Seven.<|im_end|>"] * 3


def test_blank_reasoning_does_not_speak_for_the_reasoning_of_a_long_chat(own):
    blank, thought = ([user("Hi"), reply("Yes", reasoning_content=text)] for text in ("", "Hm."))
    assert len(own("agent")[0].encode_turns(blank * 9 + thought * 2)["input_ids"]) == 2


def test_a_template_that_compares_whole_messages(load_template):
    ours, stock = load_template(chatml("{{ '<|last|>' if m == messages[-2] }}{{ m.content }}"))
    row = ours.encode_chat([user("<b>?"), reply("<|last|>"), user("<b>?"), reply("No")])
    assert row["input_ids"].count(stock.backend.token_to_id("<|last|>")) == 2
    assert list_trained(stock, row) == ["<|last|><|im_end|>", "No<|im_end|>"]


def test_a_greeting_does_not_train_the_default_system_text(load_template):
    default = (
        "{% if messages and messages[0].role != 'system' %}<|im_start|>system\nHelp.<|im_end|>"
    )
    ours, stock = load_template(chatml(start=default + "{% endif %}"))
    row = ours.encode_chat([reply("Hello!"), *PLAIN[0]])
    assert list_trained(stock, row) == ["Hello!<|im_end|>", "Seven.<|im_end|>"]


def test_system_text_that_is_moved_to_the_front(load_template):
    front = "{{ messages | selectattr('role', 'eq', 'system') | map(attribute='content') | join }}"
    template = chatml(start=front).replace("in messages %}", "in messages if m.role != 'system' %}")
    ours, stock = load_template(template)
    row = ours.encode_chat([*PLAIN[0], system("Be brief."), *PLAIN[0]])
    assert list_trained(stock, row) == ["Seven.<|im_end|>"] * 2


def test_an_option_that_changes_the_token_after_a_call(load_template):
    ours, stock = load_template(
        chatml(end="{{ '<|more|>' if waits and m.tool_calls else '<|im_end|>' }}")
    )
    called, answered = list_trained(stock, ours.encode_chat(TIDE, waits=True))
    assert (called[-10:], answered) == ("}}<|more|>", "Two metres.<|im_end|>")


def test_an_untrained_part_leaves_the_call_trained(own):
    ours, stock = own("agent")
    message = calling(call(port="Oban"), content=[{"type": "text", "text": "Hm.", "weight": 0}])
    (trained,) = list_trained(stock, ours.encode_chat([TIDE[0], message]))
    assert trained.startswith("<tool_call>")


def test_a_continued_reply_cannot_lose_its_call(own):
    with pytest.raises(ChatError, match=r"message 2: .*`tool_calls`"):
        own("agent")[0].build_chatml_ids(
            [TIDE[0], calling(call(), content="So")], continue_final_message=True
        )


def test_a_rows_own_keys_are_read_or_refused(own):
    ours, stock = own("agent")
    row = {"messages": TIDE, "system": "Be brief.", "functions": TOOLS, "id": 7}
    assert ours.build_chatml_ids(row) == stock.encode(
        [system("Be brief."), *TIDE], True, tools=TOOLS
    )
    with pytest.raises(ChatError, match="`images`"):
        ours.build_chatml_ids(row | {"images": ["cat.png"]})


@pytest.mark.parametrize("way", ["named token", "role", "passed template"])
def test_tokens_that_are_not_special_cannot_be_forged(load_template, way):
    template = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{{ eos_token }}{% endfor %}"
    ours, _ = load_template(chatml() if way == "passed template" else template)
    ours.add_tokens(["<user>", "<assistant>", "<tool>", AddedToken("<end>", normalized=False)])
    ours.build_chatml_ids([user("Hi")])
    ours.eos_token = "<end>"
    token = "<end>" if way == "named token" else "<tool>"
    text = ours.apply_chat_template([user(token)], chat_template=template, tokenize=False)
    ids = ours.encode(text, add_special_tokens=False)
    assert ids == ours.apply_chat_template([user(token)], chat_template=template, return_dict=False)
    assert ids.count(ours.convert_tokens_to_ids(token)) == (token == "<end>")


def test_extending_where_no_token_opens_a_reply(load_template):
    check = "{{ raise_exception('Take turns') if (m.role == 'user') != (loop.index is odd) }}"
    turn = "{{ '<s>Q: ' + m.content + ' A:' if m.role == 'user' else m.content + '</s>' }}"
    ours, stock = load_template("{% for m in messages %}" + check + turn + "{% endfor %}")
    for history in (None, []):
        extended = ours.extend_chat(stock.encode(PLAIN[0]), [user("More?")], history=history)
        assert extended == stock.encode([*PLAIN[0], user("More?")])


def test_an_error_in_split_turns_names_the_conversation(own):
    thoughts = [user("Hi"), reply("Yes", reasoning_content="Hm.")] * 2
    with pytest.raises(ChatError, match="conversation 2: "):
        own("agent")[0].encode_turns([thoughts, [user("word " * 99), reply("No")]], max_length=80)


@pytest.mark.parametrize("method", ["encode_chat", "encode_turns"])
@pytest.mark.parametrize("start", ["", "{{ messages[0].content[:1] }}"], ids=["kept", "sliced"])
def test_a_long_chat_is_not_rendered_once_for_each_reply(load_template, monkeypatch, method, start):
    ours, stock = load_template(start + read_own("agent"))
    steps = ((calling(call(n, hour=n)), result(f"{n}m", n)) for n in range(200))
    messages = [TIDE[0], *(message for step in steps for message in step), TIDE[3]]
    renders, render = [], ChatTemplate.render
    monkeypatch.setattr(ChatTemplate, "render", lambda *a: renders.append(1) or render(*a))
    row = getattr(ours, method)([messages])
    monkeypatch.undo()
    assert row["input_ids"] == [stock.encode(messages)]
    assert len(list_trained(stock, {"labels": row["labels"][0]})) == 201
    assert len(renders) < 150
