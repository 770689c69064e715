"""Layouts are reused only where they hold, also in copies and on unusual vocabularies."""

import copy
import json
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers
from transformers import AutoTokenizer

from hf_tokenizers import load
from hf_tokenizers.runtime import chat_compiler
from hf_tokenizers.runtime.chat_methods import make_request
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
    for day in (1, 2, 1):
        request.now = datetime(2030, 5, day)
        (row,) = encoder.encode([encoder.plan([user("Hi")], request)])
        assert stock.decode(row.list_ids()).startswith(f"0{day} May")


def test_a_chat_of_a_known_shape_runs_no_jinja(load_template, monkeypatch):
    ours, stock = load_template(read_own("agent"))
    ours.encode_chat(TIDE, tools=TOOLS)
    monkeypatch.setattr("jinja2.Template.render", None)
    other = [user("Low?"), calling(call(7, port='"Oban"', hour=-3)), result("1m", 7), reply("One.")]
    ids = ours.encode_chat(other, tools=TOOLS)["input_ids"]
    monkeypatch.undo()
    assert ids == stock.encode(other, tools=TOOLS)


def test_calls_and_tools_that_are_only_written_share_a_shape(load_template, monkeypatch):
    ours, stock = load_template(read_own("agent").replace("call.function | tojson", SPLIT_CALL))
    ours.encode_chat(TIDE, tools=TOOLS[:1])
    monkeypatch.setattr("jinja2.Template.render", None)
    other = [TIDE[0], calling(call(name="get_time", zones=[1, {"<think>": None}])), *TIDE[2:]]
    ids = ours.encode_chat(other, tools=TOOLS[1:])["input_ids"]
    monkeypatch.undo()
    assert stock.decode(ids) == stock.render(other, tools=TOOLS[1:])
    assert stock.backend.token_to_id("<think>") not in ids
    for _ in range(2 * chat_compiler.FREQUENT_USES):  # From some point on, they are not hidden.
        assert ours.encode_chat(TIDE, tools=TOOLS)["input_ids"] == stock.encode(TIDE, tools=TOOLS)


def test_a_template_that_only_sometimes_looks_into_a_call(load_template):
    look = "(call.function.arguments.port if loop.index > 1 else '') ~ "
    ours, stock = load_template(
        read_own("agent").replace("call.function | tojson", f"({look}{SPLIT_CALL})")
    )
    for messages in WITH_TOOLS:
        assert ours.encode_chat(messages)["input_ids"] == stock.encode(messages)


def test_a_layout_that_depends_on_its_texts_is_checked_for_each_chat(load_template):
    ours, stock = load_template("{{ 'Loud' if messages[0].content is upper }}" + SIMPLE)
    for text in ("hi", "HI", "ho", "HO"):
        assert ours.build_chatml_ids([user(text)]) == stock.encode([user(text)], True)


def test_kept_layouts_are_bounded(load_template, monkeypatch):
    monkeypatch.setattr(chat_compiler, "CACHE_BYTES", 100_000)
    ours, stock = load_template(SIMPLE)
    for number in range(300):
        messages = [{"role": f"speaker {number}", "content": "Hi"}]
        assert ours.build_chatml_ids(messages) == stock.encode(messages, True)
    (cache,) = ours.chat_encoder.get_compiler()._caches.values()
    assert 0 < len(cache.programs) < 100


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
