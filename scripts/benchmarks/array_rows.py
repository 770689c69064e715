"""The dataset job's way to ids, which makes no lists and so has no public method."""

import operator
import re
from collections.abc import Iterator
from datetime import date
from typing import Any

from jinja2 import Environment

from .peers import FAST_STOCK
from .subjects import Bench
from .text import Chat
from .timing import Peer, Race, Work
from .training_rows import cut

BARE = "bare Jinja"


def race_arrays(bench: Bench) -> Iterator[Race]:
    def fast_stock(chats: list[Chat]) -> bytes:
        return engine.encode_batch_flat(bench.apply(chats, tokenize=False))[0]

    def agree(expected: bytes, ids: Any) -> bool:
        return expected == ids.tobytes()

    batches = cut(bench.write_chats(3000), 500)
    engine = bench.fast_engine
    engine.enable_segment_cache(0)
    peers = [Peer(FAST_STOCK, fast_stock, operator.eq), Peer(BARE, _open_bare_jinja(bench))]
    yield Race("As arrays, in the dataset job", batches, _open_ours(bench), peers, agree)


def _open_ours(bench: Bench) -> Work:
    # These are private, so a change to them should break this row alone.
    from hf_tokenizers.runtime.chat_methods import make_request
    from hf_tokenizers.runtime.chat_rows import join_rows

    def encode(chats: list[Chat]) -> Any:
        request = make_request("closed", "assistant")
        return join_rows(encoder.encode([encoder.plan(chat, request) for chat in chats])).ids

    encoder = bench.ours.chat_encoder
    return encode


def _open_bare_jinja(bench: Bench) -> Work:
    """It has no sandbox, no checks and no labels: it is the least that could work."""

    def encode(chats: list[Chat]) -> bytes:
        texts = [template.render(names, messages=chat) for chat in chats]
        return engine.encode_batch_flat(texts)[0]

    engine = bench.spare_engine
    source = re.sub("{% (end)?generation %}", "", bench.stock.chat_template)
    template = Environment(trim_blocks=True, lstrip_blocks=True).from_string(source)
    names = bench.stock.special_tokens_map | {"strftime_now": date.today().strftime}
    return encode
