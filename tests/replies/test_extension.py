"""`extend_chat` gives the ids that transformers gives the whole chat, or asks for `history`."""

import os
from itertools import pairwise
from pathlib import Path

import pytest

from hf_tokenizers import ChatError, load
from tests.templates.chats import TOOLS, call, calling, reply, result, system, user
from tests.templates.corpus import list_templates, read_own, write_stand_in
from tests.templates.reference import Stock, with_parts

PLAIN = [
    user("Tides?"),
    reply("Yes."),
    user("Where?"),
    reply("Brest."),
    user("When?"),
    reply("Now."),
]
AGENT = [
    user("Tides?"),
    *(calling(call(1, port="Brest"), call(2, port="Oban")), result("Five"), result("Three", 2)),
    *(calling(call(3, port="Cork")), result("Two", 3)),
    reply("High."),
    user("And Hull?"),
    *(calling(call(4, port="Hull")), result("One", 4)),
    reply("Low."),
]
PROMPT = "{{ '<|assistant|>' if add_generation_prompt }}"
CALLS = "{% for c in m.tool_calls or [] %}{{ c.function | tojson }}{% endfor %}"


def write_turns(result_text):
    """`ns.calls` and `ns.results` count what has come so far."""
    return (
        "{% set ns = namespace(calls=0, results=0) %}{{ tools | tojson if tools }}"
        "{% for m in messages %}{{ '<|' + m.role + '|>' }}"
        f"{{% if m.role == 'tool' %}}{result_text}"
        f"{{% set ns.results = ns.results + 1 %}}{{% endif %}}"
        f"{{{{ m.content }}}}{CALLS}{{% set ns.calls = ns.calls + (1 if m.tool_calls else 0) %}}"
        f"<|end|>{{% endfor %}}{PROMPT}"
    )


# Results stand inside the reply's turn, after the token that stops a call.
ONE_TURN = (
    "{{ tools | tojson if tools }}{% for m in messages %}"
    "{% if m.role == 'user' %}<|user|>{{ m.content }}<|asked|><|assistant|>"
    "{% elif m.role == 'tool' %}({{ m.content }})"
    f"{{% elif m.tool_calls %}}{CALLS}<|wait|>"
    "{% else %}{{ m.content }}<|end|>{% endif %}{% endfor %}"
)
MOVES_SYSTEM = (
    "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[INST]"
    "{{ messages[0].content + '\\n\\n' if loop.last and messages[0].role == 'system' }}"
    "{{ m.content }}[/INST]{% else %}{{ m.content }}</s>{% endif %}{% endfor %}"
)


@pytest.fixture
def load_both(tmp_path):
    def load_template(template):
        folder = write_stand_in(template, tmp_path)
        return load(folder), Stock(folder)

    return load_template


def replay(ours, stock, messages, tools=None):
    """Extend the chat from each reply to the next. Gives the replies that needed `history`."""
    asked = []
    replies = [at for at, each in enumerate(messages) if each["role"] == "assistant"]
    for at, following in pairwise(replies):
        history, new = messages[: at + 1], messages[at + 1 : following]
        whole = stock.encode(messages[:following], True, tools=tools)
        labels = ours.encode_chat(history, tools=tools)["labels"]
        sampled = whole[: max(n for n, label in enumerate(labels, 1) if label != -100)]
        assert ours.extend_chat(sampled, new, history=history, tools=tools) == whole
        try:
            assert ours.extend_chat(sampled, new, tools=tools) == whole
        except ChatError as error:
            assert "`history`" in str(error)
            asked.append(at)
    return asked


@pytest.mark.parametrize(
    ("template", "asked"),
    [
        (write_turns("{{ ns.results }}: "), []),
        (write_turns("after {{ ns.calls }} replies: "), [4, 8]),
        (ONE_TURN, []),
    ],
    ids=["a token counts the results", "no token counts them", "results inside the reply"],
)
def test_later_rounds_of_calls(load_both, template, asked):
    assert replay(*load_both(template), AGENT, TOOLS) == asked


def test_numbered_turns_need_the_history(load_both):
    ours, stock = load_both(read_own("transcript"))
    ids = stock.encode(PLAIN[:4])
    with pytest.raises(ChatError, match="`history`"):
        ours.extend_chat(ids, PLAIN[4:5])
    cut_off = stock.backend.encode(stock.render(PLAIN[:4]).rstrip()).ids
    for given in (ids, cut_off):
        extended = ours.extend_chat(given, PLAIN[4:5], history=PLAIN[:4])
        assert extended[: len(given)] == given
        assert stock.decode(extended) == stock.render(PLAIN[:5], True)


def test_a_separator_that_shares_a_token_with_the_next_turn(load_both):
    turn = "{{ 'the user: ' + m.content + ' A:' if m.role == 'user' else m.content + '</s> ' }}"
    ours, stock = load_both("{% for m in messages %}" + turn + "{% endfor %}")
    closed, whole = stock.encode(PLAIN[:2]), stock.encode(PLAIN[:3])
    assert whole[: len(closed)] != closed
    assert ours.extend_chat(closed[:-1], PLAIN[2:3]) == whole
    extended = ours.extend_chat(closed, PLAIN[2:3])
    assert extended[: len(closed)] == closed and stock.decode(extended) == stock.decode(whole)


def write_switched(text="m.content"):
    """A switch in the first message, or the option, closes the reasoning in each prompt."""
    return (
        "{% for m in messages %}{{ '<|' + m.role + '|>' + " + text + " }}<|end|>{% endfor %}"
        "{% if add_generation_prompt %}<|assistant|>"
        "{{ '<think></think>' if '/Quick' in messages[0].content or quick }}{% endif %}"
    )


def check_switch(ours, stock, opening, needs_history, **options):
    chat = [*opening, reply("Yes."), user("Where?")]
    end = ours.stop_token_ids[0]
    ids = stock.encode(opening, True, **options) + stock.backend.encode("Yes.").ids + [end]
    whole = stock.encode(chat, True, **options)
    added = ours.extend_chat(ids, chat[-1:], history=chat[:-1], **options)[len(ids) :]
    assert whole[-len(added) - 1 :] == [end, *added]
    if needs_history:
        with pytest.raises(ChatError, match="`history`"):
            ours.extend_chat(ids, chat[-1:], **options)
    else:
        assert ours.extend_chat(ids, chat[-1:], **options) == ids + added


def test_an_earlier_switch_needs_the_history_where_it_would_matter(load_both):
    ours, stock = load_both(write_switched())
    check_switch(ours, stock, [user("Tides? /Quick")], True)
    check_switch(ours, stock, [system("/Quick"), user("Tides?")], True)
    check_switch(ours, stock, [user("Tides?")], False)
    check_switch(ours, stock, [user("Tides? /Quick")], False, quick=True)


def test_a_switch_that_leaves_no_trace_always_needs_the_history(load_both):
    ours, stock = load_both(write_switched("m.content.replace('/Quick', '')"))
    check_switch(ours, stock, [user("Tides? /Quick")], True)
    check_switch(ours, stock, [user("Tides?")], True)


@pytest.mark.integration
def test_no_think_on_smollm3(load_both):
    ours, stock = load_both(list_templates()["smollm3"])
    check_switch(ours, stock, [system("Be brief. /no_think"), user("Tides?")], True)
    check_switch(ours, stock, [system("/think"), user("Tides?")], True, enable_thinking=False)
    check_switch(ours, stock, [user("Tides?")], False)
    check_switch(ours, stock, [user("Tides?")], False, enable_thinking=False)


def check_moved_system_text(ours, stock, tools=None):
    chat = [system("Be brief."), *PLAIN[:3]]
    answer = stock.backend.encode("Yes.").ids + ours.stop_token_ids[:1]
    ids = stock.encode(chat[:2], True, tools=tools) + answer
    with pytest.raises(ChatError, match="`history`"):
        ours.extend_chat(ids, chat[3:], tools=tools)
    whole = stock.encode(chat, True, tools=tools)
    extended = ours.extend_chat(ids, chat[3:], history=chat[:3], tools=tools)
    assert extended == ids + whole[whole.index(answer[-1]) + 1 :]


def test_system_text_that_moves_to_the_latest_question(load_both):
    ours, stock = load_both(MOVES_SYSTEM)
    check_moved_system_text(ours, stock)
    assert replay(ours, stock, PLAIN) == []


@pytest.mark.integration
@pytest.mark.parametrize("tools", [None, TOOLS])
@pytest.mark.parametrize("name", ["mistral_7b_v0_3", "mistral_nemo"])
def test_mistral_with_system_text(load_both, name, tools):
    check_moved_system_text(*load_both(list_templates()[name]), tools)


@pytest.mark.integration
def test_llava_where_no_token_opens_a_turn(load_both):
    ours, stock = load_both(list_templates()["llava_next"].replace("INST]", "inst]"))
    closed = stock.encode(with_parts(PLAIN[:2]))
    for ids in (closed, closed[:-1], closed[:-2]):
        extended = ours.extend_chat(ids, PLAIN[2:3])
        assert stock.decode(extended) == stock.render(with_parts(PLAIN[:3]), True)


@pytest.mark.integration
@pytest.mark.parametrize(
    ("pattern", "messages", "asked"),
    [
        ("Apertus-8B*", AGENT, []),
        ("*command-r7b*", AGENT, [4, 8]),
        ("Reka-Edge*", PLAIN, []),
        ("*Solar-Open*", AGENT, []),
    ],
)
def test_further_vendors(load_both, pattern, messages, asked):
    templates = Path(os.environ["LLAMA_CPP_CONVERTER"]).parent / "models" / "templates"
    (file,) = templates.glob(pattern)
    tools = TOOLS if messages is AGENT else None
    assert replay(*load_both(file.read_text("utf-8")), messages, tools) == asked
