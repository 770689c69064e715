"""Layouts are reused only where they hold, also in copies and on unusual vocabularies."""

import copy
import gc
import json
import pickle
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer

from hf_tokenizers import load
from hf_tokenizers.runtime import chat_cache
from hf_tokenizers.runtime.chat_methods import make_request
from hf_tokenizers.runtime.chat_template import ChatTemplate
from tests.templates.chats import (
    PLAIN,
    TIDE,
    TOOLS,
    WITH_TOOLS,
    call,
    calling,
    make_chats,
    reply,
    result,
    user,
)
from tests.templates.corpus import SIMPLE, read_own, write_stand_in
from tests.templates.reference import Stock

SPLIT_CALL = "call.function.name + call.function.arguments | tojson(indent=1)"


def test_a_layout_is_not_kept_past_its_date(load_template):
    ours, stock = load_template("{{ strftime_now('%d %b') }}" + SIMPLE)
    request, encoder = make_request("prompt"), ours.chat_encoder
    for day in (1, 1, 1, 2, 2, 1):
        request.now = datetime(2030, 5, day)
        (row,) = encoder.encode([encoder.plan([user("Hi")], request)])
        assert stock.decode(row.list_ids()).startswith(f"0{day} May")


@pytest.fixture
def renders(monkeypatch):
    """A list that grows by one whenever our code runs a template."""
    calls, render = [], ChatTemplate.render
    monkeypatch.setattr(ChatTemplate, "render", lambda *a: calls.append(1) or render(*a))
    return calls


@pytest.mark.parametrize("call_code", ["call.function | tojson", SPLIT_CALL])
def test_a_shape_that_keeps_coming_runs_no_jinja(load_template, renders, call_code):
    ours, stock = load_template(read_own("agent").replace("call.function | tojson", call_code))
    for _ in range(3):
        ours.encode_chat(TIDE, tools=TOOLS)
    asked = calling(call(7, name="get_time", zones=[1, {"<think>": None}], port='"Oban"'))
    other = [user("Low?"), asked, result("1m", 7), reply("One.")]
    renders.clear()
    ids = ours.encode_chat(other, tools=TOOLS)["input_ids"]
    assert not renders
    assert stock.decode(ids) == stock.render(other, tools=TOOLS)
    assert stock.backend.token_to_id("<think>") not in ids


def test_a_new_shape_takes_one_render(load_template, renders):
    ours, stock = load_template(read_own("agent"))
    ours.encode_chat(
        [*TIDE, *TIDE[:3], *TIDE[1:]], tools=TOOLS
    )  # It has now seen each kind of reply.
    renders.clear()
    messages = [*TIDE[:3], *TIDE[1:], *TIDE]
    assert ours.encode_chat(messages, tools=TOOLS)["input_ids"] == stock.encode(
        messages, tools=TOOLS
    )
    assert len(renders) == 1


def test_a_template_that_only_sometimes_looks_into_a_call(load_template):
    look = "(call.function.arguments.port if loop.index > 1 else '') ~ "
    ours, stock = load_template(
        read_own("agent").replace("call.function | tojson", f"({look}{SPLIT_CALL})")
    )
    for messages in WITH_TOOLS * 3:
        assert ours.encode_chat(messages)["input_ids"] == stock.encode(messages)


@pytest.mark.parametrize(
    "expression",
    [
        *("text is upper", "text | length", "text | length > 0", "text | lower == 'hi'"),
        *("text in 'Hi there'", "'i' in text", "text in ['hi']", "{'hi': 1}[text]", "text > 'h'"),
        *("text == messages[-1].content", "messages[0] == messages[-1]", "text[0]", "text[1:]"),
        *("text.startswith(('h', '<'))", "text.split(' ') | length", "text.count('o')"),
        *("text | trim == text", "text.strip('hi')", "text | int", "text | first", "text * 2"),
        *("text.replace('o', '<|im_end|>')", "text | truncate(4, true, '', 0)", "text | tojson"),
        *("(text ~ '!').endswith('i!')", "'%s?' % text", "'{:>4}'.format(text)", "text | e"),
        *(
            "[text, 'hi'] | unique | list | length",
            "[text, 'hi'] | sort | first",
            "[text] | string",
        ),
        *("'hi ho'.replace(text, '')", "'hi ho'.split(text) | length", "'hi'.startswith(text)"),
        *("text is in 'hi'", "text | list | length", "text | wordcount", "text.encode() | length"),
        *("text | indent('<|im_end|>')", "'hi'.strip(text)", "'a' <= text in 'hi'"),
    ],
)
def test_a_kept_layout_serves_only_the_chats_that_it_fits(load_template, expression):
    ours, stock = load_template(
        f"{{% set text = messages[0].content %}}{{{{ {expression} }}}}" + SIMPLE
    )
    texts = ["hi", "HI", "ho", "Hi", " hi ", "7", '<b>\n"o"', "", " ", "hi ho hum"]
    for first in (*texts, *texts):
        for last in ("hi", "ho"):
            messages = [user(first), reply("Yes"), user(last)]
            if (expected := stock.encode(messages, True)) is not None:
                assert ours.build_chatml_ids(messages) == expected, messages


def test_all_that_is_kept_has_one_bound(load_template, monkeypatch):
    monkeypatch.setattr(chat_cache, "CACHE_BYTES", 200_000)
    ours, stock = load_template(read_own("agent"))
    chats = [
        {
            "messages": [user(f"{number} " * 200), *TIDE[1:] * (1 + number % 9)],
            "tools": [{"name": f"tool_{number}", "description": f"{number} " * 200}],
        }
        for number in range(150)
    ]
    ours.encode_chat(chats[:2] * 3)
    tracemalloc.start()
    for chat in chats:
        for _ in range(3):
            ids = ours.encode_chat(chat)["input_ids"]
    gc.collect()
    kept, _ = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert kept < 300_000  # With no bound, it is several megabytes.
    assert ids == stock.encode(chat["messages"], tools=chat["tools"])


def test_it_all_holds_for_copies_and_under_threads(load_template, tmp_path):
    ours, stock = load_template(read_own("agent"))
    chats = [
        {"messages": m[:-1], "tools": t} for m, t in make_chats(30, 1, ("a", " ", "</think>\n"))
    ]
    chats = [
        c
        for c in chats
        if not any("</think>" in m["content"] and m["role"] != "assistant" for m in c["messages"])
    ]
    chats = [c for c in chats if not c["tools"]] + [{"messages": TIDE, "tools": TOOLS}]
    expected = [stock.encode(c["messages"], True, tools=c["tools"]) for c in chats]
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(list, map(ours.build_chatml_ids, chats)) for _ in range(4)]
    assert [run.result() for run in runs] == [expected] * 4
    ours("a b c d e f", truncation=True, max_length=3)
    ours.save_pretrained(tmp_path)
    assert json.loads((tmp_path / "tokenizer.json").read_bytes())["truncation"] is None
    saved = AutoTokenizer.from_pretrained(tmp_path, trust_remote_code=True)
    for each in (saved, copy.deepcopy(ours), pickle.loads(pickle.dumps(ours))):
        assert list(map(each.build_chatml_ids, chats)) == expected


def test_a_special_token_that_is_set_later_reaches_the_template(load_template):
    ours, stock = load_template("{{ bos_token }}" + SIMPLE)
    ours.build_chatml_ids([user("Hi")])
    ours.bos_token = stock.tokenizer.bos_token = "<|pad|>"
    assert ours.build_chatml_ids([user("Hi")]) == stock.encode([user("Hi")], True)


@pytest.mark.parametrize(
    "template", [SIMPLE, "Chat: " + SIMPLE.replace("<|im_end|>", " <|im_end|>\n")]
)
@pytest.mark.parametrize("flags", [{}, {"rstrip": True}, {"lstrip": True}])
def test_tokens_that_strip_and_a_prefix_for_the_first_text(tmp_path, template, flags):
    pieces = ["<unk>", "\u2581", *sorted(set("".join(map(str, PLAIN)) + "Chat:\n") - {" "})]
    backend = Tokenizer(
        models.BPE({piece: i for i, piece in enumerate(pieces)}, [], unk_token="<unk>")
    )
    backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    backend.decoder = decoders.Metaspace()
    tokens = [
        AddedToken(token, normalized=False, **flags) for token in ("<|im_start|>", "<|im_end|>")
    ]
    backend.add_special_tokens(tokens)
    backend.save(str(write_stand_in(template, tmp_path) / "tokenizer.json"))
    for messages in PLAIN:
        assert load(tmp_path).encode_chat(messages)["input_ids"] == Stock(tmp_path).encode(messages)
