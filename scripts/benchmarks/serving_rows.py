"""The rows that make prompts and read replies, each beside its peer."""

from collections.abc import Iterator
from copy import copy
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from tokenizers.decoders import DecodeStream
from transformers import TextIteratorStreamer

from .renderers_peer import list_renderers
from .subjects import Bench
from .text import Chat, Message, Tool
from .timing import Race
from .training_rows import accept_losses, adapt_tool_chat


class Step(NamedTuple):
    """A prompt, the reply that a model sampled for it, and what follows that."""

    prompt: list[int]
    reply: list[int]
    results: Chat


def race_prompts(bench: Bench) -> Iterator[Race]:
    def write_short() -> Chat:
        chat = [{"role": role, "content": writer.write_sentence()} for role in ("system", "user")]
        # The minimal Gemma template cannot fold a system message.
        return chat[1:] if bench.subject.name == "gemma3-built" else chat

    def write_long() -> Chat:
        return [{"role": "user", "content": "\n\n".join(writer.write_reply() for _ in range(150))}]

    writer, stock = bench.writer, partial(bench.apply, add_generation_prompt=True)
    ours = bench.ours.build_chatml_ids
    yield Race("One short prompt", "stock", bench.repeat(2000, write_short), stock, ours)
    yield Race("One prompt of 100 kB", "stock", bench.repeat(4, write_long), stock, ours)


def race_growing_chats(bench: Bench) -> Iterator[Race]:
    chats = bench.repeat(10, lambda: bench.writer.write_chat(exchanges=20))
    prompts = [chat[:count] for chat in chats for count in range(1, 41)]
    stock = partial(bench.apply, add_generation_prompt=True)
    ours = bench.ours.build_chatml_ids
    yield Race("A chat growing to 40 messages", "stock", prompts, stock, ours)


def _sample(bench: Bench, history: Chat, reply: Message, tools: list[Tool]) -> Step:
    """What the model would sample for this reply, by the stock tokenizer."""
    *history, reply = adapt_tool_chat(bench, [*history, reply])
    prompt = bench.apply(history, tools=tools, add_generation_prompt=True)
    ids = bench.apply([*history, reply], tools=tools)[len(prompt) :]
    end = next(at for at, each in enumerate(ids) if each in bench.ours.stop_token_ids)
    return Step(prompt, ids[: end + 1], [bench.writer.write_result()])


def race_extending(bench: Bench) -> Iterator[Race]:
    def write(calls: int) -> Step:
        *history, call, _, _ = writer.write_tool_chat(tools, calls)
        return _sample(bench, history, call, tools)

    def ours(step: Step) -> list[int]:
        return extend(step.prompt + step.reply, step.results)

    def bridge(renderer: Any, step: Step) -> list[int]:
        return renderer.bridge_to_next_turn(*step, tools=tools).token_ids

    writer = bench.writer
    tools = writer.write_tools(4)
    extend = partial(bench.ours.extend_chat, tools=tools, **accept_losses(bench))
    for peer, renderer in list_renderers(bench):
        theirs = partial(bridge, renderer)
        steps = bench.repeat(200, partial(write, 1))
        yield Race("`extend_chat` with a tool result", peer, steps, theirs, ours)
        long = write(100)
        steps = bench.repeat(200, lambda: Step(*long[:2], [writer.write_result()]))  # noqa: B023
        yield Race("`extend_chat` after 200 messages", peer, steps, theirs, ours)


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
    theirs, ours = (
        partial(parse, add_response_schema(copy(bench.stock))),
        partial(parse, bench.ours),
    )
    for kind, steps in (
        ("a tool call", bench.repeat(100, write_call)),
        ("an answer", bench.repeat(100, partial(write_answer, 1))),
        ("an answer of 20 kB", bench.repeat(10, partial(write_answer, 30))),
    ):
        yield Race(f"`parse_response`, {kind}", "TRL's description", steps, theirs, ours, agree)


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

    stock, ours, work = bench.stock, bench.ours, "`stream_response`"
    yield Race(work, "`DecodeStream`", write_replies(400), decode_stream, our_stream)
    yield Race(work, "`TextIteratorStreamer`", write_replies(40), streamer, our_stream)
    decode = partial(stock.batch_decode, clean_up_tokenization_spaces=False)
    batches = [write_replies(500) for _ in range(2)]
    yield Race("`decode_response`, batches of 500", "stock", batches, decode, ours.decode_response)
