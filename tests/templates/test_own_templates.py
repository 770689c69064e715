"""Templates in styles that no vendor uses: each works exactly, or is refused with its reason."""

import pytest

from hf_tokenizers import ChatError
from tests.templates import laws
from tests.templates.chats import (
    PLAIN,
    REASONED,
    TOOLS,
    WITH_TOOLS,
    call,
    calling,
    make_chats,
    reply,
    user,
)
from tests.templates.reference import list_trained

CHATS = [*((chat, None) for chat in PLAIN), *((chat, TOOLS) for chat in WITH_TOOLS + REASONED)]


@pytest.mark.parametrize(
    ("name", "least"),
    [
        ("agent", 90),
        ("transcript", 50),
        ("counted", 50),
        ("quoted", 50),
        ("records", 60),
        ("censored", 50),
    ],
)
def test_ids_and_labels(own, name, least):
    counts = laws.check_ids_and_labels(*own(name), [*CHATS, *make_chats(50, seed=name)])
    assert counts["equal"] >= least
    assert counts["labelled"] >= least // 3
    assert counts["mended"] == 0


@pytest.mark.parametrize(
    "name", ["agent", "transcript", "counted", "quoted", "records", "censored"]
)
def test_text_stays_text(own, name):
    assert laws.check_text_stays_text(*own(name), TOOLS) >= 1


@pytest.mark.parametrize("name", ["agent", "counted", "quoted", "records", "censored"])
def test_extending_equals_encoding_the_whole(own, name):
    chats = [(PLAIN[2], None), *((chat, TOOLS) for chat in WITH_TOOLS)]
    assert sum(laws.check_extension(*own(name), *chat) for chat in chats) >= 2


@pytest.mark.parametrize(
    ("name", "trained"),
    [
        ("transcript", " Seven.\n\n"),
        ("counted", "Seven.<|done|>"),
        ("quoted", "Seven.[SIGNED][SENT]"),
        ("records", 'Seven."}<|stop|>'),
    ],
)
def test_what_is_trained(own, name, trained):
    ours, stock = own(name)
    assert list_trained(stock, ours.encode_chat(PLAIN[0] * 2)) == [trained] * 2


@pytest.mark.parametrize(
    ("name", "text", "token"),
    [("counted", "<|done|>", "<|DONE|>"), ("censored", "<|edarnnd|>", "<|end|>")],
)
def test_a_template_cannot_turn_text_into_a_control_token(own, name, text, token):
    ours, stock = own(name)
    token_id = stock.backend.token_to_id(token)
    assert stock.encode([user(text)]).count(token_id) == 2
    for direct in (False, True):
        result = laws.encode(ours, [user(text.replace("done", "Done"))], None, True, direct)
        assert isinstance(result, ChatError) or result[0].count(token_id) == 1


def test_a_key_cannot_complete_a_token(own):
    ours, stock = own("records")
    messages = [user("Hi"), calling(call(**{"|stop|": 5, "tool_call": 6}))]
    ids = ours.build_chatml_ids(messages, False)
    assert stock.decode(ids) == stock.render(messages)
    assert [stock.added[i] for i in ids if i in stock.added] == [
        *("<|record|>", "<|stop|>", "<|record|>", "<tool_call>", "</tool_call>", "<|stop|>")
    ]


def test_a_template_that_clips_is_refused_where_it_would_lose_text(own):
    ours, stock = own("clipped")
    assert ours.encode_chat(PLAIN[0])["input_ids"] == stock.encode(PLAIN[0])
    with pytest.raises(ChatError, match=r"message 2: .*leaves out the text"):
        ours.encode_chat([user("Hi"), reply("word " * 20)])
    with pytest.raises(ChatError, match=r"message 1: .*leaves out the text"):
        ours.encode_chat(PLAIN[0] * 3)


@pytest.mark.parametrize(
    "expression",
    [
        "''.__class__.__mro__[1].__subclasses__()",
        "messages[0].content.__class__.__name__.upper()",
        "messages[0].get.__self__.clear()",
        "messages.append(1)",
        "messages[0].update(role='system')",
        "cycler.__init__.__globals__.keys()",
        "strftime_now.__globals__.keys()",
        "raise_exception.__globals__.keys()",
        "(messages | attr('__class__')).mro()",
        "'{0.__class__.__mro__}'.format(messages)",
        "('{0.__class__.__mro__}' | attr('format'))(messages)",
        "self._TemplateReference__context.environment.filters.keys()",
        "namespace.__init__.__globals__.keys()",
        "range(10 ** 9) | list",
    ],
)
def test_a_template_cannot_reach_pythons_internals(own, expression):
    template = f"{{{{ messages[0].content }}}}{{{{ {expression} }}}}"
    with pytest.raises(ChatError, match="the chat template fails on it"):
        own("agent")[0].apply_chat_template([user("Hi")], chat_template=template)


def test_a_template_sees_plain_data_alone(own):
    class Rich(str):
        def delete_files(self):
            raise AssertionError("the template reached a method of the caller's")

    template = (
        "{{ messages[0].content }}{{ messages[0].name.delete_files() }}{{ x.delete_files() }}"
    )
    with pytest.raises(ChatError, match="has no attribute 'delete_files'"):
        own("agent")[0].apply_chat_template(
            [user(Rich("Hi")) | {"name": Rich("Ada")}], chat_template=template, x=Rich("a")
        )


def test_a_template_that_does_not_compile_says_where(own):
    with pytest.raises(ValueError, match="does not compile at line 2"):
        own("agent")[0].apply_chat_template([user("Hi")], chat_template="a\n{% if %}")
