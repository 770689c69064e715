"""The rows that make prompts and read replies, each beside its peers."""

import operator
from collections.abc import Iterator
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tokenizers.decoders import DecodeStream
from transformers import TextIteratorStreamer

from .peers import FAST_STOCK, RELEASE, STOCK, list_prompt_peers, open_fast_stock
from .renderers_peer import list_renderers
from .subjects import Bench
from .text import Chat, Message, Tool
from .timing import Peer, Race
from .tool_rows import accept_losses, adapt_tool_chat


class Step(NamedTuple):
    """A prompt, the reply that a model sampled for it, and what follows that."""

    prompt: list[int]
    reply: list[int]
    results: Chat
    history: Chat  # The messages that the prompt and the reply stand for.


def _race_beside_release(bench: Bench, work: str, prompts: list[Chat]) -> Race:
    peers = list_prompt_peers(bench)
    release = Peer(RELEASE, bench.release.build_chatml_ids, operator.eq)
    ours = bench.ours.build_chatml_ids
    return Race(work, prompts, ours, [*peers, release], reference=peers[-1].work)


def race_short_prompts(bench: Bench) -> Iterator[Race]:
    def write() -> Chat:
        return [{"role": role, "content": bench.writer.write_sentence()} for role in roles]

    # The minimal Gemma template cannot fold a system message.
    roles = ["user"] if bench.subject.name == "gemma3-built" else ["system", "user"]
    yield _race_beside_release(bench, "One short prompt", bench.repeat(3000, write))


def race_long_prompts(bench: Bench) -> Iterator[Race]:
    def write() -> Chat:
        text = "\n\n".join(bench.writer.write_reply() for _ in range(150))
        return [{"role": "user", "content": text}]

    prompts = bench.repeat(12, write)
    yield Race(
        "One prompt of 100 kB", prompts, bench.ours.build_chatml_ids, list_prompt_peers(bench)
    )


def race_growing_chats(bench: Bench) -> Iterator[Race]:
    chats = bench.repeat(10, lambda: bench.writer.write_chat(exchanges=20))
    prompts = [chat[:count] for chat in chats for count in range(1, 41)]
    yield _race_beside_release(bench, "A plain chat, growing to 40 messages", prompts)


def _sample(bench: Bench, history: Chat, reply: Message, tools: list[Tool]) -> Step:
    """What the model would sample for this reply, by the stock tokenizer."""
    *history, reply = adapt_tool_chat(bench, [*history, reply])
    prompt = bench.apply(history, tools=tools, add_generation_prompt=True)
    ids = bench.apply([*history, reply], tools=tools)[len(prompt) :]
    end = next(at for at, each in enumerate(ids) if each in bench.ours.stop_token_ids)
    return Step(prompt, ids[: end + 1], [bench.writer.write_result()], [*history, reply])


def race_extending(bench: Bench) -> Iterator[Race]:
    def write(calls: int) -> Step:
        *history, call, _, _ = writer.write_tool_chat(tools, calls)
        return _sample(bench, history, call, tools)

    def ours(step: Step) -> list[int]:
        return extend(step.prompt + step.reply, step.results)

    def bridge(renderer: Any, step: Step) -> list[int]:
        ids = renderer.bridge_to_next_turn(step.prompt, step.reply, step.results, tools=tools)
        return ids.token_ids

    def rebuild(step: Step) -> list[int]:
        return fast_stock(step.history + step.results, tools=tools, add_generation_prompt=True)

    def race(work: str, steps: list[Step]) -> Race:
        peers = [Peer(FAST_STOCK, rebuild)]
        for name, renderer in list_renderers(bench):
            peers.append(Peer(name, partial(bridge, renderer)))
        return Race(f"`extend_chat` {work}", steps, ours, peers)

    def remember(step: Step) -> Step:
        """The other sides are given the old ids, so fast stock has that text in its cache."""
        fast_stock(step.history, tools=tools)
        return step

    writer = bench.writer
    tools = writer.write_tools(4)
    extend = partial(bench.ours.extend_chat, tools=tools, **accept_losses(bench))
    fast_stock = open_fast_stock(bench, segment_cache=True)
    yield race("with a tool result", bench.repeat(200, lambda: remember(write(1))))
    long = remember(write(100))
    steps = bench.repeat(100, lambda: long._replace(results=[writer.write_result()]))
    yield race("after 200 messages", steps)


def race_parsing(bench: Bench) -> Iterator[Race]:
    from trl.chat_template_utils import add_response_schema  # Slow to import.

    def write_call() -> Step:
        return _sample(bench, writer.write_chat(1)[:1], writer.write_call(tools), tools)

    def write_answer(replies: int) -> Step:
        question, answer = writer.write_chat(1)
        answer["content"] += "".join(f"\n\n{writer.write_reply()}" for _ in range(replies - 1))
        return _sample(bench, [question], answer, tools)

    def parse(tokenizer: Any, step: Step) -> Message:
        return tokenizer.parse_response(step.reply, prefix=step.prompt, tools=tools)

    def agree(theirs: Message, ours: Message) -> bool:
        return describe(theirs) == describe(ours)

    def describe(message: Message) -> Any:
        calls = [call["function"] for call in message.get("tool_calls") or ()]
        return (message.get("content") or "").strip(), calls

    writer = bench.writer
    tools = writer.write_tools(4)
    peers = [Peer("TRL's description", partial(parse, add_response_schema(copy(bench.stock))))]
    ours = partial(parse, bench.ours)
    for kind, steps in (
        ("a tool call", bench.repeat(100, write_call)),
        ("an answer", bench.repeat(100, partial(write_answer, 1))),
        ("an answer of 20 kB", bench.repeat(10, partial(write_answer, 30))),
    ):
        yield Race(f"`parse_response`, {kind}", steps, ours, peers, agree)


def race_decoding(bench: Bench) -> Iterator[Race]:
    def write_replies(count: int) -> list[list[int]]:
        texts = bench.repeat(count, bench.writer.write_reply)
        return stock(texts, add_special_tokens=False)["input_ids"]

    def decode_stream(ids: list[int]) -> str:
        step, backend = DecodeStream().step, stock.backend_tokenizer
        return "".join([step(backend, each) or "" for each in ids])

    def streamer(ids: list[int]) -> str:
        pieces = TextIteratorStreamer(stock, clean_up_tokenization_spaces=False)
        for step in np.array(ids)[:, None]:
            pieces.put(step)
        pieces.end()
        return "".join(pieces)

    def our_stream(ids: list[int]) -> str:
        stream = ours.stream_response()
        return "".join(map(stream.feed, ids)) + stream.finish()

    stock = bench.stock
    ours = bench.ours
    peers = [
        Peer("`DecodeStream`", decode_stream, operator.eq),
        Peer("`TextIteratorStreamer`", streamer),
    ]
    yield Race("`stream_response`", write_replies(100), our_stream, peers)
    decode = partial(stock.batch_decode, clean_up_tokenization_spaces=False)
    batches = [write_replies(500) for _ in range(2)]
    peers = [Peer(STOCK, decode)]
    yield Race("`decode_response`, batches of 500", batches, ours.decode_response, peers)
