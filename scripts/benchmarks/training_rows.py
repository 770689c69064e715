"""The rows that make training data from plain chats and pages, each beside its peers."""

import operator
from collections.abc import Iterator
from functools import partial
from itertools import chain
from typing import Any

from renderers.base import build_training_sample

from .peers import FAST_STOCK, MASKS, RELEASE, STOCK, list_training_peers, open_fast_stock, same_ids
from .renderers_peer import list_renderers
from .subjects import Bench
from .text import Chat, Writer
from .timing import Peer, Race, Result, Side

Pair = tuple[Chat, Chat, Chat]  # A prompt, the chosen reply and the rejected one.

# No layout can stand for a template that looks at a slice of a text.
_SLICE = "{%- if messages[-1].content[2:7] == 'never' %}{%- endif %}"


def cut(chats: list[Any], size: int) -> list[list[Any]]:
    return [chats[start : start + size] for start in range(0, len(chats), size)]


def race_batches(bench: Bench) -> Iterator[Race]:
    batches = cut(bench.write_chats(6000), 500)
    peers = [*list_training_peers(bench), Peer(RELEASE, bench.release.encode_chat, same_ids)]
    ours = bench.ours.encode_chat
    yield Race("Batches of 500 plain chats", batches, ours, peers, same_ids, bench.apply)


def race_other_batches(bench: Bench) -> Iterator[Race]:
    def race(work: str, batches: list[list[Chat]], ours: Any) -> Race:
        return Race(work, batches, ours, list_training_peers(bench), same_ids, bench.apply)

    batches = cut(bench.write_chats(400), 8)
    yield race("Batches of 8 plain chats", batches, bench.ours.encode_chat)
    batches = cut(bench.write_chats(500), 125)
    apply = partial(bench.ours.apply_chat_template, return_assistant_tokens_mask=True)
    yield race("`apply_chat_template` with masks, batches of 125", batches, apply)


def race_single_chats(bench: Bench) -> Iterator[Race]:
    chats = bench.write_chats(300)
    peers = list_training_peers(bench)
    for name, renderer in list_renderers(bench):
        peers.append(Peer(name, partial(build_training_sample, renderer)))
    yield Race("One chat with labels", chats, bench.ours.encode_chat, peers, same_ids, bench.apply)


def race_unkept_layouts(bench: Bench) -> Iterator[Race]:
    chats = bench.write_chats(300)
    fast_stock = partial(open_fast_stock(bench), chat_template=_SLICE + bench.stock.chat_template)
    stock = partial(
        bench.apply_with_masks, chat_template=f"{_SLICE}{bench.subject.tagged_template}"
    )
    peers = [Peer(FAST_STOCK, fast_stock, operator.eq), Peer(MASKS, stock)]
    for peer in peers:  # They compile these templates too before their clocks start.
        peer.work(bench.writer.write_chat(1))
    usual = bench.ours
    bench.ours = bench.subject.open_ours(bench.engine, _SLICE)
    work = "A chat whose layout cannot be kept"
    try:
        yield Race(work, chats, bench.ours.encode_chat, peers, same_ids, bench.apply)
    finally:
        bench.ours = usual


def race_pairs(bench: Bench) -> Iterator[Race]:
    def write() -> Pair:
        *prompt, chosen = bench.writer.write_chat()
        return prompt, [chosen], bench.writer.write_chat(1)[1:]

    def in_three_calls(apply: Any, pair: Pair) -> list[int]:
        """As TRL's preference trainers do it."""
        prompt, *replies = pair
        ids = apply(prompt, add_generation_prompt=True)
        _, rejected = (apply(prompt + reply)[len(ids) :] for reply in replies)
        return ids + rejected

    def agree(expected: list[int], found: Any) -> bool:
        ids = found["prompt_ids"] + found["rejected_ids"]
        return expected[: len(ids)] == ids and len(expected) - len(ids) <= 1  # A last newline.

    encode_pair = bench.ours.encode_pair
    fast_stock = open_fast_stock(bench, segment_cache=True)
    peers = [
        Peer(FAST_STOCK, partial(in_three_calls, fast_stock), operator.eq),
        Peer(STOCK, partial(in_three_calls, bench.apply)),
    ]
    pairs = bench.repeat(150, write)
    yield Race("`encode_pair`", pairs, lambda pair: encode_pair(*pair), peers, agree)


def race_turns(bench: Bench) -> Iterator[Race]:
    def for_each_reply(apply: Any, chat: Chat) -> Any:
        return apply([chat[:end] for end in range(2, len(chat) + 1, 2)])

    def same_last_row(expected: list[int], rows: Any) -> bool:
        return expected == rows["input_ids"][-1]

    chats = bench.write_chats(100)
    peers = [
        Peer(FAST_STOCK, partial(for_each_reply, open_fast_stock(bench, segment_cache=True))),
        Peer(MASKS, partial(for_each_reply, bench.apply_with_masks)),
    ]
    yield Race("`encode_turns`", chats, bench.ours.encode_turns, peers, same_last_row, bench.apply)


def time_engine_switch(bench: Bench) -> Iterator[Result]:
    """The default setting at its worst: the work ends just as fastokens has been started."""
    bench.start_over(Writer(bench.writer.seed + 1))  # It needs most of the text.
    encoder = bench.ours.vocabulary.text_encoder
    batches = cut([bench.writer.write_chat() for _ in range(8000)], 100)
    ours = Side(bench.ours.encode_chat, batches)
    peers = {peer.name: Side(peer.work, batches) for peer in list_training_peers(bench)}
    bench.wake_engines()
    for at in range(len(batches)):
        for side in (ours, *peers.values()):
            side.run(slice(at, at + 1))
        if encoder.engine_name == "fastokens":
            break
    times = {name: side.time for name, side in peers.items()}
    yield Result("Batches, ending just as fastokens starts", ours.time, times)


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
        yield Race(
            f"`pack_blocks`, pages of {size} blocks", pages, ours, [Peer("one batch call", stock)]
        )
