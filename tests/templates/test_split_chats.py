"""A long chat whose history is rewritten takes work in proportion to the rows that come out."""

import pytest

from hf_tokenizers import ChatError
from hf_tokenizers.runtime.chat_template import ChatTemplate
from tests.templates.chats import call, calling, reply, result, user
from tests.templates.reference import list_trained


def make_thoughts(count):
    exchanges = ((user(f"Q{n}?"), reply(f"A{n}.", reasoning_content=f"T{n}")) for n in range(count))
    return [message for exchange in exchanges for message in exchange]


@pytest.fixture
def rendered(monkeypatch):
    """The number of messages in each render."""
    sizes, render = [], ChatTemplate.render

    def count(template, variables, *arguments):
        sizes.append(len(variables["messages"]))
        return render(template, variables, *arguments)

    monkeypatch.setattr(ChatTemplate, "render", count)
    return sizes


def test_only_the_rows_that_fit_are_made(own, rendered):
    ours, stock = own("agent")
    messages = make_thoughts(1000)
    rows = ours.encode_turns(messages, max_length=500, return_details=True)
    expected = [stock.encode(messages[:end]) for end in range(2, 100, 2)]
    assert rows["input_ids"] == [ids for ids in expected if len(ids) <= 500]
    assert rows["dropped_tokens"][-1] > len(stock.encode(messages))
    assert sum(rendered) < 8 * len(messages)


def test_too_many_rows_are_refused_before_they_are_made(own, rendered):
    messages = make_thoughts(1000)
    with pytest.raises(ChatError, match=r"max_length.*limit of 250,000 messages"):
        own("agent")[0].encode_turns(messages)
    assert sum(rendered) < 3 * len(messages)


def test_each_long_exchange_is_one_row(own, rendered):
    ours, stock = own("agent")
    steps = [
        (calling(call(n, hour=n), reasoning_content="Hm."), result("2m", n)) for n in range(150)
    ]
    exchange = [user("Go."), *(message for step in steps for message in step), reply("Done.")]
    rows = ours.encode_turns(exchange * 3)
    assert rows["input_ids"] == [stock.encode(exchange * count) for count in (1, 2, 3)]
    counts = [len(list_trained(stock, {"labels": labels})) for labels in rows["labels"]]
    assert sum(counts) == 3 * 151
    assert sum(rendered) < 20 * len(exchange * 3)
