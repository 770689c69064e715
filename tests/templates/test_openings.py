"""Tools that are encoded once give the same ids, whatever follows them."""

import json

from hf_tokenizers.runtime.chat_cache import Cache
from hf_tokenizers.runtime.chat_openings import Openings
from hf_tokenizers.runtime.text_encoder import TextEncoder, pack
from tests.templates.chats import PIECES, TOOLS, reply, user
from tests.templates.corpus import SIMPLE
from tests.templates.reference import list_trained

TOOLS_BEFORE_THE_QUESTION = SIMPLE.replace(
    "{{ m.content }}", "{% if loop.first %}{{ tools | tojson }}{% endif %}{{ m.content }}"
)


def test_any_text_may_follow_shared_tools(load_template):
    ours, stock = load_template(TOOLS_BEFORE_THE_QUESTION)
    for piece in PIECES:
        messages = [user(f"{piece}{piece}?"), reply("Yes.")]
        row = ours.encode_chat(messages, tools=TOOLS)
        assert row["input_ids"] == stock.encode(messages, tools=TOOLS)
        assert list_trained(stock, row) == ["Yes.<|im_end|>"]
        prompt = ours.build_chatml_ids(messages[:1], tools=TOOLS)
        assert prompt == stock.encode(messages[:1], True, tools=TOOLS)
        prompt.clear()  # It is the caller's own.


def test_shared_tools_do_not_reach_the_engine_again(load_template, monkeypatch):
    ours, _ = load_template(TOOLS_BEFORE_THE_QUESTION)
    for _ in range(3):
        ours.encode_chat([user("When?"), reply("Now.")], tools=TOOLS)
    given = []
    encoder = ours.vocabulary.text_encoder
    encode = encoder.encode
    monkeypatch.setattr(encoder, "encode", lambda texts: encode(given.extend(texts) or texts))
    ours.encode_chat([user("Where?"), reply("Here.")], tools=TOOLS)
    assert "Where?" in "".join(given)
    assert "get_tide" not in "".join(given)


def test_a_text_that_reaches_back_to_the_opening_is_encoded_whole(load_template, monkeypatch):
    ours, stock = load_template(TOOLS_BEFORE_THE_QUESTION)
    cut = Openings._cut
    monkeypatch.setattr(
        Openings, "_cut", lambda *given: cut(*given)._replace(packed=b"", following=pack([-1]))
    )
    for _ in range(4):
        prompt = ours.build_chatml_ids([user("When?")], tools=TOOLS)
        assert prompt == stock.encode([user("When?")], True, tools=TOOLS)


def test_no_opening_is_kept_where_a_cut_changes_the_ids():
    def encode_with_prefix(texts):
        return [pack(map(ord, f" {text}")) for text in texts]

    openings = Openings(TextEncoder(encode_with_prefix), Cache())
    assert [openings.find(json.dumps(TOOLS)) for _ in range(3)] == [None] * 3
