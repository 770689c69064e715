"""The peers that most rows share: fast stock, stock and the last release."""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from last_release import VERSION

from .subjects import Bench
from .timing import Peer

FAST_STOCK = "fast stock"
STOCK = "stock"
MASKS = "stock with masks"
RELEASE = VERSION
_SEGMENT_CACHE_BYTES = 256 << 20  # More than any row fills.


def same_ids(expected: Any, encoding: Any) -> bool:
    return expected == encoding["input_ids"]


def open_fast_encoder(bench: Bench, segment_cache: bool = False) -> Callable[[Any], Any]:
    """From a rendered text, or a list of them, to lists of ids."""
    engine = bench.fast_engine
    engine.enable_segment_cache(_SEGMENT_CACHE_BYTES if segment_cache else 0)

    def encode(rendered: str | list[str]) -> Any:
        if isinstance(rendered, str):
            return engine.encode(rendered).ids
        return [encoding.ids for encoding in engine.encode_batch(rendered)]

    return encode


def open_fast_stock(bench: Bench, segment_cache: bool = False) -> Callable[..., Any]:
    """As `Bench.apply`, but encoded by fastokens."""
    encode = open_fast_encoder(bench, segment_cache)
    render = bench.stock.apply_chat_template
    return lambda chats, **options: encode(render(chats, tokenize=False, **options))


def list_training_peers(bench: Bench, **options: Any) -> list[Peer]:
    """For a chat or a batch. Stock's masks need another template, whose ids may differ."""
    return [
        Peer(FAST_STOCK, partial(open_fast_stock(bench), **options), operator.eq),
        Peer(MASKS, partial(bench.apply_with_masks, **options)),
    ]


def list_prompt_peers(bench: Bench, **options: Any) -> list[Peer]:
    options["add_generation_prompt"] = True
    fast_stock = open_fast_stock(bench, segment_cache=True)
    return [
        Peer(FAST_STOCK, partial(fast_stock, **options), operator.eq),
        Peer(STOCK, partial(bench.apply, **options), operator.eq),
    ]
