"""Random templates give transformers' text, keep only layouts that hold, and make no token of text.

`TEMPLATE_SEEDS=1000:9000` tries other seeds.
"""

import os
import random

import pytest

from hf_tokenizers.runtime.chat_methods import make_request
from tests.templates.chats import PIECES, TOOLS, call, calling, reply, result, system, user
from tests.templates.corpus import SIMPLE
from tests.templates.engines import agree, render_ours, render_stock
from tests.templates.random_templates import MARKERS, TOKENS, complete, make_body

SEEDS = range(*map(int, os.environ.get("TEMPLATE_SEEDS", "0:320").split(":")))
SECRET = "<|secret|>"  # A control token that no random template names.
HOSTILE = (SECRET, "secret|>", "|secret|>", "secret", "<|", "<", "<|SECRET|>", ">|terces|<", " ")
DROP = ("tools", "tool_calls", "tool_results", "reasoning")


def make_chat(rng, pieces=PIECES, markers=()):
    """Every such chat has one shape."""

    def text(pieces=pieces):
        return "".join(rng.choices(pieces, k=rng.choice((1, 1, 2, 3, 5))))

    arguments = {"port": text(), text(): rng.choice((1, None, [text(), 2.5], {"a": text()}))}
    return [
        system(text()),
        user(text()),
        calling(call(**arguments), reasoning_content=text()),
        result(text()),
        reply(text((*pieces, *markers * 4))),
    ]


def test_the_same_text_as_transformers_or_both_refuse():
    """We alone refuse a filter whose result would hold a token, but changes with the claim."""
    faults = []
    rendered = 0
    for seed in SEEDS:
        rng = random.Random(seed)
        body = make_body(seed)
        for prompt in (True, False):
            given = (complete(body), make_chat(rng, markers=MARKERS), TOOLS)
            options = {"add_generation_prompt": prompt, "mode": rng.choice(PIECES)}
            ours, stock = render_ours(*given, **options), render_stock(*given, **options)
            rendered += isinstance(stock, str)
            if not agree(ours, stock) and "apart from text" not in repr(ours):
                faults.append((seed, body, ours, stock))
    assert not faults, describe(faults)
    assert rendered > 1.5 * len(SEEDS)


def describe(faults):
    shortest = sorted(faults, key=lambda fault: len(fault[1]))[:25]
    lines = [f"{seed} {body}\n  {a!r:.300}\n  {b!r:.300}" for seed, body, a, b in shortest]
    return "\n".join([f"{len(faults)} faults", *lines])


@pytest.fixture(scope="module")
def tokenizer(load_template):
    return load_template(f"{{# {' '.join([*TOKENS, *MARKERS, SECRET])} #}}{SIMPLE}")[0]


def list_public_templates(tokenizer):
    """Give the tokenizer each template in turn. The probes' chats have no `mode`, so they pass."""
    for seed in SEEDS[::8]:
        body = make_body(seed)
        tokenizer.chat_template = f"{{% if mode %}}{complete(body)}{{% endif %}}{SIMPLE}"
        yield seed, body, random.Random(seed)


def encode(tokenizer, messages, tools=TOOLS, mode="quick"):
    try:
        return tokenizer.build_chatml_ids(messages, tools=tools, mode=mode, drop=DROP)
    except ValueError as error:
        return error


def test_a_kept_layout_equals_a_new_render(tokenizer):
    faults = []
    encoded = 0
    for seed, body, rng in list_public_templates(tokenizer):
        chats = [make_chat(rng) for _ in range(6)]
        kept = [encode(tokenizer, chat) for chat in chats]
        new = [render_anew(tokenizer, chat) for chat in chats]
        encoded += isinstance(new[-1], list)
        faults += [(seed, body, a, b) for a, b in zip(kept, new, strict=True) if not agree(a, b)]
    assert not faults, describe(faults)
    assert encoded > len(SEEDS) / 16


def render_anew(tokenizer, messages):
    request = make_request("prompt", tools=TOOLS, mode="quick", drop=DROP)
    request.direct = True
    try:
        encoder = tokenizer.chat_encoder
        (row,) = encoder.encode([encoder.plan(messages, request)])
    except ValueError as error:
        return error
    return row.list_ids()


def test_nothing_that_a_caller_gives_becomes_a_token(tokenizer):
    secret = tokenizer.convert_tokens_to_ids(SECRET)
    faults = []
    for seed, body, rng in list_public_templates(tokenizer):
        word, other, mode = rng.choices(HOSTILE[:-1], k=3)
        schema = {"type": "object", "properties": {word: {"description": other}}}
        function = {"name": word, "description": other, "parameters": schema}
        tools = [{"type": "function", "function": function}]
        for last in (*[reply(word)] * 3, {"role": "secret", "content": other, "name": word}):
            chat = make_chat(rng, HOSTILE)
            chat[2]["tool_calls"][0]["function"]["name"] = other
            ids = encode(tokenizer, [*chat, last], tools, mode)
            if isinstance(ids, list) and secret in ids:
                faults.append((seed, body, [word, other, mode], tokenizer.decode(ids)))
    assert not faults, describe(faults)
