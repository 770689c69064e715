"""What strings, lists and tuples have in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeVar

Items = TypeVar("Items", str, list[Any], tuple[Any, ...])


def find_shared_start(sequences: Sequence[Items]) -> Items:
    """The longest start that they all have. The first and the last in order differ soonest."""
    first = min(sequences)
    last = max(sequences)
    for at, item in enumerate(first):
        if item != last[at]:
            return first[:at]
    return first
