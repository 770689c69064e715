"""The rows of chats with tools, from one call to a long run of an agent."""

import json
import operator
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

from .peers import (
    FAST_STOCK,
    MASKS,
    list_prompt_peers,
    list_training_peers,
    open_fast_encoder,
    same_ids,
)
from .subjects import Bench
from .text import Chat, Tool
from .timing import Peer, Race
from .training_rows import cut

LINEAR = "ours on ten of 200"
_AGENT_TOOLS = 8


class LongAndShort(NamedTuple):
    """One chat, and ten that are as long together."""

    long: Chat
    short: list[Chat]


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


def _write_tool_chat(bench: Bench, tools: list[Tool]) -> Chat:
    return adapt_tool_chat(bench, bench.writer.write_tool_chat(tools))


def _write_agent_chat(bench: Bench, tools: list[Tool], length: int) -> Chat:
    return adapt_tool_chat(bench, bench.writer.write_agent_chat(tools, length))


def _race_with_tools(bench: Bench, work: str, inputs: list[Any], tools: list[Tool]) -> Race:
    ours = partial(bench.ours.encode_chat, tools=tools, **accept_losses(bench))
    peers = list_training_peers(bench, tools=tools)
    return Race(work, inputs, ours, peers, same_ids, partial(bench.apply, tools=tools))


def race_shared_tools(bench: Bench) -> Iterator[Race]:
    tools = bench.writer.write_tools(4)
    batches = cut(bench.repeat(750, partial(_write_tool_chat, bench, tools)), 125)
    yield _race_with_tools(bench, "Tool chats that share their tools", batches, tools)


def race_own_tools(bench: Bench) -> Iterator[Race]:
    def write() -> dict[str, Any]:
        tools = bench.writer.write_tools()
        return {"messages": _write_tool_chat(bench, tools), "tools": tools}

    def on_each(apply: Any, rows: list[Any], **options: Any) -> list[Any]:
        """transformers takes one list of tools a call."""
        return [apply(row["messages"], tools=row["tools"], **options) for row in rows]

    def fast_stock(rows: list[Any]) -> Any:
        return encode(on_each(bench.apply, rows, tokenize=False))

    encode = open_fast_encoder(bench)
    batches = cut(bench.repeat(1200, write), 50)
    ours = partial(bench.ours.encode_chat, **accept_losses(bench))
    peers = [
        Peer(FAST_STOCK, fast_stock, operator.eq),
        Peer(MASKS, partial(on_each, bench.apply_with_masks)),
    ]
    reference = partial(on_each, bench.apply)
    yield Race("Tool chats with their own tools", batches, ours, peers, same_ids, reference)


def race_agent_chats(bench: Bench, length: int) -> Iterator[Race]:
    tools = bench.writer.write_tools(_AGENT_TOOLS)
    chats = bench.repeat(9600 // length, partial(_write_agent_chat, bench, tools, length))
    yield _race_with_tools(bench, f"Agent chats of {length} messages", chats, tools)


def race_agent_prompts(bench: Bench) -> Iterator[Race]:
    """The prompt before each reply. The last reply is the 121st message."""
    tools = bench.writer.write_tools(_AGENT_TOOLS)
    chats = bench.repeat(2, partial(_write_agent_chat, bench, tools, 121))
    prompts = [
        chat[:at]
        for chat in chats
        for at, message in enumerate(chat)
        if message["role"] == "assistant"
    ]
    ours = partial(bench.ours.build_chatml_ids, tools=tools, **accept_losses(bench))
    peers = list_prompt_peers(bench, tools=tools)
    yield Race("An agent's prompt, growing to 120 messages", prompts, ours, peers)


def race_long_agent_chats(bench: Bench) -> Iterator[Race]:
    """If our time is linear, ten chats of 200 messages take as long as one of 2,000."""

    def write() -> LongAndShort:
        short = [_write_agent_chat(bench, tools, 200) for _ in range(10)]
        return LongAndShort(_write_agent_chat(bench, tools, 2000), short)

    def on_long(work: Any) -> Any:
        return lambda given: work(given.long)

    tools = bench.writer.write_tools(_AGENT_TOOLS)
    encode = partial(bench.ours.encode_chat, tools=tools, **accept_losses(bench))
    peers = [
        replace(peer, work=on_long(peer.work)) for peer in list_training_peers(bench, tools=tools)
    ]
    peers.append(Peer(LINEAR, lambda given: [encode(chat) for chat in given.short]))
    reference = on_long(partial(bench.apply, tools=tools))
    inputs = bench.repeat(4, write)
    yield Race(
        "An agent chat of 2,000 messages", inputs, on_long(encode), peers, same_ids, reference
    )
