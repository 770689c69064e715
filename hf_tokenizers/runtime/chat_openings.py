"""Tools come again in chat after chat, and are often half of its tokens. So they are encoded once.

A user's text may follow them in the same segment, and could change their last tokens. So only an
*opening* is kept, which stops some words short of their end. Those words are encoded again with the
rest of the segment. If they start with the same ids as before, the rest did not reach the opening.
"""

from __future__ import annotations

from typing import NamedTuple

from .chat_cache import Cache, Table
from .text_encoder import ID_SIZE, TextEncoder, unpack

_OVERLAP = 100  # The fewest characters that are encoded again.
_CHARACTERS_PER_ID = 22  # What an id weighs in the cache, as an integer in a list.


class Opening(NamedTuple):
    """The start of a segment, encoded."""

    size: int  # In characters.
    packed: bytes
    ids: list[int]  # Copying these is far quicker than making them again.
    following: bytes  # The ids with which the rest of the segment must start.


class Openings:
    """The openings that one vocabulary has met."""

    def __init__(self, encoder: TextEncoder, cache: Cache) -> None:
        self._encoder = encoder
        self._cache = cache
        self._known: Table[str, Opening | None] = cache.make_table()

    def find(self, text: str) -> Opening | None:
        """For segments that start with `text`. None the first time, or if it cannot be cut."""
        opening = self._known.get(text)
        if opening or text in self._known or not self._cache.has_seen(text):
            return opening
        opening = self._cut(text)
        count = len(opening.ids) if opening else 0
        self._known.keep(text, opening, 2 * len(text) + _CHARACTERS_PER_ID * count)
        return opening

    def _cut(self, text: str) -> Opening | None:
        """Tools are full of colons, and hardly a token goes on from one into a space."""
        size = text.rfind(": ", 0, -_OVERLAP) + 1
        if not size:
            return None
        whole, start, rest = self._encoder.encode([text, text[:size], text[size:]])
        half = len(rest) // ID_SIZE // 2 * ID_SIZE
        if start + rest != whole or not half:
            return None
        return Opening(size, start, unpack(start), rest[:half])
