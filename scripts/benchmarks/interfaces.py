"""The tokenizer's methods, each beside its peer."""

import re
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import fastokens
import numpy as np
from jinja2 import Template
from renderers.base import build_training_sample, create_renderer
from renderers.configs import Qwen3Instruct2507RendererConfig
from tokenizers import Tokenizer
from transformers import AutoTokenizer, TextIteratorStreamer

from .subjects import Subject
from .text import Chat, Writer
from .timing import Result, race


class Interfaces:
    def __init__(self, subject: Subject, engine: str, seed: int) -> None:
        self.subject, self.engine, self.writer = subject, engine, Writer(seed)
        self.ours, self.stock = subject.load_ours(engine), subject.load_stock()

    def list_parts(self) -> dict[str, Callable[[], Iterator[Result]]]:
        if self.subject.name == "pulpie":
            return {"blocks": self.time_blocks}
        return {
            "batch": self.time_batches,
            "single": self.time_single_chats,
            "step": self.time_encoding_step,
            "prompt": self.time_prompts,
            "response": self.time_responses,
        }

    def _chats(self, count: int) -> Callable[[], list[Chat]]:
        return lambda: [self.writer.write_chat() for _ in range(count)]

    def time_batches(self) -> Iterator[Result]:
        def apply(tokenizer: Any) -> Callable[[Any], Any]:
            return lambda c: tokenizer.apply_chat_template(c, return_assistant_tokens_mask=True)

        def agree(theirs: Any, ours: Any) -> bool:
            masks = [[int(label != -100) for label in row] for row in ours["labels"]]
            return (theirs["input_ids"], theirs["assistant_masks"]) == (ours["input_ids"], masks)

        chats, stock = self._chats(500), apply(self.stock)
        yield race("encode_chat, 500 chats", "stock", chats, stock, self.ours.encode_chat, agree)
        yield race("apply_chat_template, 500 chats", "stock", chats, stock, apply(self.ours))
        if self.engine == "reference":
            plain = apply(AutoTokenizer.from_pretrained(self.subject.repo, trust_remote_code=False))
            yield race("the template without code, 500 chats", "stock", chats, stock, plain)

    def time_single_chats(self) -> Iterator[Result]:
        def ours(chats: list[Chat]) -> list[Any]:
            return [self.ours.encode_chat(chat)["input_ids"] for chat in chats]

        def apply(tokenizer: Any) -> Callable[[list[Chat]], list[Any]]:
            return lambda chats: [
                tokenizer.apply_chat_template(chat, return_assistant_tokens_mask=True)["input_ids"]
                for chat in chats
            ]

        chats, stock = self._chats(100), apply(self.stock)
        yield race("encode_chat, one at a time", "stock", chats, stock, ours)
        yield race("apply_chat_template, one at a time", "stock", chats, stock, apply(self.ours))
        if self.subject.name in ("qwen3", "fish"):
            renderer = create_renderer(self.stock, Qwen3Instruct2507RendererConfig())

            def render(chats: list[Any]) -> list[Any]:
                return [build_training_sample(renderer, chat).token_ids for chat in chats]

            yield race("encode_chat, one at a time", "renderers", chats, render, ours)

    def time_encoding_step(self) -> Iterator[Result]:
        encoder, file = self.ours.chat_encoder, str(self.subject.stock_folder / "tokenizer.json")

        def ours(chats: list[Chat]) -> Any:
            encoded = encoder.encode([encoder.plan(chat, "assistant") for chat in chats])
            return encoded.ids, encoded.labels

        def alone(chats: list[Chat]) -> Any:
            return encode([message["content"] for chat in chats for message in chat])

        def open_engine() -> Callable[[list[str]], Any]:
            if self.engine == "fastokens":
                return fastokens.Tokenizer.from_file(file).encode_batch_flat
            engine = Tokenizer.from_file(file)
            return lambda texts: [
                each.ids for each in engine.encode_batch_fast(texts, False, False)
            ]

        # Two engines take turns here, and only on much text does each run at its steady rate.
        chats = self._chats(3000 if self.engine == "fastokens" else 300)
        name, encode = "the dataset job's encoding step", open_engine()
        yield race(name, "the engine alone", chats, alone, ours, lambda *_: True)
        if self.engine == "fastokens":
            encode = open_engine()
            bare = Template(re.sub("{% (end)?generation %}", "", self.stock.chat_template))
            peers = {
                "stock render, then fastokens": lambda chats: encode(
                    self.stock.apply_chat_template(chats, tokenize=False)
                ),
                "bare Jinja, then fastokens": lambda chats: encode(
                    [bare.render(messages=chat) for chat in chats]
                ),
            }
            for peer, theirs in peers.items():
                yield race(name, peer, chats, theirs, ours, lambda a, b: a[0] == b[0].tobytes())

    def time_prompts(self) -> Iterator[Result]:
        def stock(prompts: list[Chat]) -> list[Any]:
            apply = self.stock.apply_chat_template
            return [apply(p, add_generation_prompt=True, return_dict=False) for p in prompts]

        def ours(prompts: list[Chat]) -> list[Any]:
            return list(map(self.ours.build_chatml_ids, prompts))

        def write_short() -> list[Chat]:
            chats = [self.writer.write_short_chat() for _ in range(500)]
            # The minimal Gemma template cannot fold a system message.
            return [chat[1:] for chat in chats] if self.subject.name == "gemma3" else chats

        def write_growing() -> list[Chat]:
            chats = [self.writer.write_chat(exchanges=20) for _ in range(2)]
            return [chat[:count] for chat in chats for count in range(1, 41)]

        yield race("build_chatml_ids, a short chat", "stock", write_short, stock, ours)
        yield race("build_chatml_ids, growing to 40", "stock", write_growing, stock, ours)

    def time_responses(self) -> Iterator[Result]:
        def encode(texts: list[str]) -> list[list[int]]:
            return self.stock(texts, add_special_tokens=False)["input_ids"]

        def write_replies() -> list[list[int]]:
            return encode([self.writer.write_reply() for _ in range(500)])

        def stream_stock(replies: list[tuple[list[int], list[Any]]]) -> list[str]:
            texts = []
            for _, steps in replies:
                streamer = TextIteratorStreamer(self.stock)
                for step in steps:
                    streamer.put(step)
                streamer.end()
                texts.append("".join(streamer))
            return texts

        def stream_ours(replies: list[tuple[list[int], list[Any]]]) -> list[str]:
            streams = ((self.ours.stream_response(), ids) for ids, _ in replies)
            return ["".join(map(stream.feed, ids)) + stream.finish() for stream, ids in streams]

        def with_steps(replies: list[list[int]]) -> list[Any]:
            return [(ids, list(np.array(ids)[:, None])) for ids in replies]

        yield race(
            "stream_response, replies",
            "TextIteratorStreamer",
            lambda: with_steps(write_replies()[:40]),
            stream_stock,
            stream_ours,
        )
        yield race(
            "stream_response, one long line",
            "TextIteratorStreamer",
            lambda: with_steps(encode([self.writer.write_line(600)])),
            stream_stock,
            stream_ours,
        )
        stock, ours = self.stock.batch_decode, self.ours.decode_response
        yield race("decode_response, 500 replies", "stock", write_replies, stock, ours)

    def time_blocks(self) -> Iterator[Result]:
        names = ["<|begin_of_text|>", "<|sep|>", "<|end_of_text|>"]
        bos, sep, eos = self.stock.convert_tokens_to_ids(names)

        def stock(blocks: list[str]) -> list[list[int]]:
            chunks = [[bos]]
            for block in blocks:
                ids = self.stock.encode(block, add_special_tokens=False)
                if len(chunks[-1]) + len(ids) + 2 > 8192:
                    chunks.append([bos])
                chunks[-1] += chain(ids, [sep])
            return [[*chunk, eos] for chunk in chunks]

        for count, pages in ((500, 10), (10, 200)):
            yield race(
                f"pack_blocks, {count} blocks",
                "one encode a block",
                lambda: [self.writer.write_page(count) for _ in range(pages)],  # noqa: B023
                lambda pages: list(map(stock, pages)),
                lambda pages: [[c.input_ids for c in self.ours.pack_blocks(p)] for p in pages],
            )
