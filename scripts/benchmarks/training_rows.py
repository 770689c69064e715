"""The rows that make training data, each beside its peer."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from copy import deepcopy
from datetime import date
from functools import partial
from itertools import chain
from typing import Any

from jinja2 import Environment
from renderers.base import build_training_sample

from hf_tokenizers.runtime.chat_methods import make_request
from hf_tokenizers.runtime.chat_packing import join_rows

from .renderers_peer import list_renderers
from .subjects import Bench
from .text import Chat, Tool
from .timing import Race, Result, read_clocks, time_calls

MASKS = "stock with masks"
# Nothing can stand in for a text that a template changes to lower case.
_UNTRACEABLE = "{%- if messages[-1].content | lower == 'never' %}{%- endif %}"


def _cut(chats: list[Chat], size: int) -> list[list[Chat]]:
    return [chats[start : start + size] for start in range(0, len(chats), size)]


def _same_ids(expected: Any, encoding: Any) -> bool:
    return expected == encoding["input_ids"]


def race_batches(bench: Bench) -> Iterator[Race]:
    def race(work: str, batches: list[list[Chat]], ours: Any) -> Race:
        return Race(work, MASKS, batches, bench.apply_with_masks, ours, _same_ids, bench.apply)

    # The first batches also pay for what is done once, such as filling the engine's word cache.
    for size, count, note in ((500, 2500, ""), (500, 2500, ", later on"), (8, 400, "")):
        batches = _cut(bench.write_chats(count), size)
        yield race(f"`encode_chat`, batches of {size}{note}", batches, bench.ours.encode_chat)
    batches = _cut(bench.write_chats(500), 250)
    apply = partial(bench.ours.apply_chat_template, return_assistant_tokens_mask=True)
    yield race("`apply_chat_template` with masks, batches of 250", batches, apply)


def race_arrays(bench: Bench) -> Iterator[Race]:
    """The peer has no sandbox, no checks and no labels: it is the least that could work."""
    engine = bench.peer_engine
    source = re.sub("{% (end)?generation %}", "", bench.stock.chat_template)
    template = Environment(trim_blocks=True, lstrip_blocks=True).from_string(source)
    names = bench.stock.special_tokens_map | {"strftime_now": _format_today}

    def bare(chats: list[Chat]) -> bytes:
        texts = [template.render(names, messages=chat) for chat in chats]
        return engine.encode_batch_flat(texts)[0]

    def through_transformers(chats: list[Chat]) -> bytes:
        return engine.encode_batch_flat(bench.apply(chats, tokenize=False))[0]

    def ours(chats: list[Chat]) -> Any:
        request = make_request("closed", "assistant")
        return join_rows(encoder.encode([encoder.plan(chat, request) for chat in chats]))

    def agree(expected: bytes, found: Any) -> bool:
        return expected == found.ids.tobytes()

    for peer, theirs, count in (
        ("bare Jinja, then fastokens", bare, 4000),
        ("stock render, then fastokens", through_transformers, 1000),
    ):
        batches = _cut(bench.write_chats(count), 500)
        encoder = bench.ours.chat_encoder
        yield Race("As arrays, in the dataset job", peer, batches, theirs, ours, agree)


def _format_today(pattern: str) -> str:
    return date.today().strftime(pattern)


def race_single_chats(bench: Bench) -> Iterator[Race]:
    work = "One chat with labels"
    for peer, renderer in list_renderers(bench):
        chats = bench.write_chats(300)
        render = partial(build_training_sample, renderer)
        yield Race(work, peer, chats, render, bench.ours.encode_chat, _same_ids, bench.apply)
    apply = bench.apply_with_masks
    chats = bench.write_chats(200)
    yield Race(work, MASKS, chats, apply, bench.ours.encode_chat, _same_ids, bench.apply)


def adapt_tool_chat(bench: Bench, chat: Chat) -> Chat:
    """The chat as stock needs it. DeepSeek's template takes arguments only as JSON text."""
    if bench.subject.name == "deepseek_v3":
        chat = deepcopy(chat)
        for call in chain.from_iterable(message.get("tool_calls", ()) for message in chat):
            call["function"]["arguments"] = json.dumps(
                call["function"]["arguments"], ensure_ascii=False
            )
    return chat


def accept_losses(bench: Bench) -> dict[str, Any]:
    """DeepSeek's template never writes the tools."""
    return {"drop": ["tools"]} if bench.subject.name == "deepseek_v3" else {}


def _write_tool_chat(bench: Bench, tools: list[Tool], calls: int | None = None) -> Chat:
    return adapt_tool_chat(bench, bench.writer.write_tool_chat(tools, calls))


def _race_with_tools(bench: Bench, work: str, inputs: list[Any], tools: list[Tool]) -> Race:
    theirs, reference = (partial(f, tools=tools) for f in (bench.apply_with_masks, bench.apply))
    ours = partial(bench.ours.encode_chat, tools=tools, **accept_losses(bench))
    return Race(work, MASKS, inputs, theirs, ours, _same_ids, reference)


def race_shared_tools(bench: Bench) -> Iterator[Race]:
    tools = bench.writer.write_tools(4)
    batches = _cut(bench.repeat(1000, lambda: _write_tool_chat(bench, tools)), 250)
    yield _race_with_tools(bench, "Tool chats that share their tools", batches, tools)


def race_own_tools(bench: Bench) -> Iterator[Race]:
    def write() -> dict[str, Any]:
        tools = bench.writer.write_tools()
        return {"messages": _write_tool_chat(bench, tools), "tools": tools}

    def on_each(apply: Any) -> Any:  # Stock takes one list of tools a call.
        return lambda rows: [apply(row["messages"], tools=row["tools"]) for row in rows]

    work, batches = "Tool chats, each with its own tools", _cut(bench.repeat(450, write), 150)
    ours = partial(bench.ours.encode_chat, **accept_losses(bench))
    theirs = on_each(bench.apply_with_masks)
    yield Race(work, MASKS, batches, theirs, ours, _same_ids, on_each(bench.apply))


def race_agent_chats(bench: Bench) -> Iterator[Race]:
    def write(length: int) -> Chat:
        """Each has a length of its own around this one, so that none is of a shape seen before."""
        written[length] += 1
        offset = written[length] // 2 * (-1) ** written[length]
        return _write_tool_chat(bench, tools, max(1, length // 2 - 1 + offset))

    tools, written = bench.writer.write_tools(8), Counter[int]()
    for length, count in ((200, 20), (2000, 2)):
        chats = bench.repeat(count, partial(write, length))
        yield _race_with_tools(bench, f"An agent chat of {length:,} messages", chats, tools)
    # The same number of messages on each side, so time that is linear gives 1.
    encode = partial(bench.ours.encode_chat, tools=tools, **accept_losses(bench))
    yield Race(
        "An agent chat of 2,000 messages",
        "ours on ten of 200",
        bench.repeat(2, lambda: ([write(200) for _ in range(10)], write(2000))),
        lambda given: [encode(chat) for chat in given[0]],
        lambda given: encode(given[1]),
        _same_ids,
        lambda given: bench.apply(given[1], tools=tools),
    )


def race_untraceable(bench: Bench) -> Iterator[Race]:
    chats, tagged = bench.write_chats(300), f"{_UNTRACEABLE}{bench.subject.tagged_template}"
    theirs = partial(bench.apply_with_masks, chat_template=tagged)
    theirs(bench.writer.write_chat(1))  # Stock compiles this template too before its clock starts.
    usual, bench.ours = bench.ours, bench.subject.open_ours(bench.engine, _UNTRACEABLE)
    work = "A chat that cannot be traced"
    try:
        yield Race(work, MASKS, chats, theirs, bench.ours.encode_chat, _same_ids, bench.apply)
    finally:
        bench.ours = usual


def race_turns_and_pairs(bench: Bench) -> Iterator[Race]:
    def write_pair() -> tuple[Chat, Chat, Chat]:
        *prompt, chosen = bench.writer.write_chat()
        return prompt, [chosen], bench.writer.write_chat(1)[1:]

    def stock_pair(pair: tuple[Chat, Chat, Chat]) -> list[int]:
        """As TRL's preference trainers do it."""
        prompt, *replies = pair
        ids = bench.apply(prompt, add_generation_prompt=True)
        _, rejected = (bench.apply(prompt + reply)[len(ids) :] for reply in replies)
        return ids + rejected

    def same_pair(expected: list[int], found: Any) -> bool:
        ids = found["prompt_ids"] + found["rejected_ids"]
        return expected[: len(ids)] == ids and len(expected) - len(ids) <= 1  # A last newline.

    def our_pair(pair: tuple[Chat, Chat, Chat]) -> Any:
        return bench.ours.encode_pair(*pair)

    pairs = bench.repeat(150, write_pair)
    yield Race("`encode_pair`", "stock, three calls", pairs, stock_pair, our_pair, same_pair)

    def stock_turns(chat: Chat) -> Any:
        return bench.apply_with_masks([chat[:end] for end in range(2, len(chat) + 1, 2)])

    def same_last_row(expected: list[int], rows: Any) -> bool:
        return expected == rows["input_ids"][-1]

    chats, peer = bench.write_chats(100), "stock with masks, a row for each reply"
    ours = bench.ours.encode_turns
    yield Race("`encode_turns`", peer, chats, stock_turns, ours, same_last_row, bench.apply)


def time_engine_switch(bench: Bench) -> Iterator[Result]:
    """The default setting at its worst: the work ends just as fastokens has been started."""
    encoder = bench.ours.vocabulary.text_encoder
    batches = _cut([bench.writer.write_chat() for _ in range(8000)], 100)
    start = read_clocks()
    for count, batch in enumerate(batches, 1):  # noqa: B007
        bench.ours.encode_chat(batch)
        if encoder.engine_name == "fastokens":
            break
    ours = read_clocks() - start
    theirs, _, _ = time_calls(bench.apply_with_masks, batches[:count])
    yield Result("Batches, ending just as fastokens starts", MASKS, theirs, ours, f"{count} calls")


def race_blocks(bench: Bench) -> Iterator[Race]:
    names = ["<|begin_of_text|>", "<|sep|>", "<|end_of_text|>"]
    bos, sep, eos = bench.stock.convert_tokens_to_ids(names)
    backend = bench.stock.backend_tokenizer

    def stock(blocks: list[str]) -> list[list[int]]:
        chunks = [[bos]]
        for encoding in backend.encode_batch_fast(blocks, add_special_tokens=False):
            if len(chunks[-1]) + len(encoding) + 2 > 8192:
                chunks.append([bos])
            chunks[-1] += chain(encoding.ids, [sep])
        return [[*chunk, eos] for chunk in chunks]

    def ours(blocks: list[str]) -> list[list[int]]:
        return [chunk.input_ids for chunk in tokenizer.pack_blocks(blocks)]

    tokenizer = bench.ours
    for size, count in ((500, 40), (10, 1000)):
        pages = bench.repeat(count, partial(bench.writer.write_page, size))
        yield Race(f"`pack_blocks`, pages of {size} blocks", "one batch call", pages, stock, ours)
