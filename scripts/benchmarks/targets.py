"""The ratio that each result should reach. A miss is reported, and fails nothing."""

import re
from typing import NamedTuple

from .timing import Result


class Target(NamedTuple):
    work: str  # A pattern, as is the peer.
    peer: str
    engine: str
    ratio: float
    # For Gemma 3 and gpt, on which the engine is several times slower and so sets the pace.
    sentencepiece_ratio: float = 0


_TARGETS = (
    Target("`encode_chat`, batches", "stock", "fastokens", 20, 6),
    Target("As arrays", "bare Jinja", "fastokens", 2.5, 1.2),
    Target("Tool chats that share", "stock", "fastokens", 15),
    Target("Tool chats, each", "stock", "fastokens", 5),
    Target("An agent chat", "stock", "fastokens", 8),
    Target("An agent chat", "ours", "fastokens", 0.8),
    Target("One chat with labels", "`renderers`", "reference", 1.5),
    Target("One short prompt", "stock", "fastokens", 12),
    Target("A chat growing", "stock", "fastokens", 60),
    Target("`extend_chat`", "`renderers`", "fastokens", 2),
    Target("`parse_response`", "TRL", "fastokens", 1),
    Target("A chat that cannot be traced", "stock", "fastokens", 2),
    Target("`load`", "`AutoTokenizer`", "auto", 1 / 1.2, 1 / 1.2),
    Target("`encode`.*aside", "`datasets.map`", "auto", 20),
    Target("", "stock", "auto", 1, 1),  # By default, nothing may be slower than stock.
)
_SENTENCEPIECE = ("gemma3", "gemma3-built", "gpt")


def find_target(result: Result, model: str, engine: str) -> float:
    """0 where there is none."""
    for target in _TARGETS:
        is_same_race = re.match(target.work, result.work) and re.match(target.peer, result.peer)
        if is_same_race and engine == target.engine:
            return target.sentencepiece_ratio if model in _SENTENCEPIECE else target.ratio
    return 0
