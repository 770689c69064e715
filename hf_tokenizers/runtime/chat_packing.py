"""Step 5: a layout and its texts become segments, and positions become token positions.

A *segment* is all the text between two tokens: the template's and the messages' together, as a
stock tokenizer would split it. Ids travel as packed bytes, so offsets among them count bytes.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from functools import cached_property
from itertools import accumulate, chain, pairwise

from .chat_gaps import GapCompiler
from .chat_layout import Layout
from .chat_spelling import CHAT_EDGE, Token
from .text_encoder import ID_SIZE, pack, unpack

_NEVER = pack([-1])  # No ids start with this.


# A position of the skeleton among the ids. A row has two for each reply, so it is a plain tuple:
# - which of the row's pieces it is in, and how many bytes into that;
# - the ids that the piece must start with for that to hold. If not, it depends on the texts;
# - the position itself;
# - whether it rounds up: a token that lies across it then counts as standing before it.
Place = tuple[int, int, bytes, int, bool]


def get_position(place: Place) -> int:
    return place[3]


class Packing:
    """A layout as `pieces` of packed ids. Each odd piece is filled by one segment."""

    def __init__(self, layout: Layout, compiler: GapCompiler, has_codes: bool) -> None:
        self._layout = layout
        self._compiler = compiler
        self.vocabulary = compiler.vocabulary
        # With an edge on either side, the chat starts and ends with fixed ids.
        self._gap_texts = layout.gaps.copy()
        self._gap_texts[0] = CHAT_EDGE + self._gap_texts[0]
        self._gap_texts[-1] += CHAT_EDGE
        self._gaps = gaps = compiler.compile_all(self._gap_texts)

        # The gaps that end one segment and start the next.
        self._breaks = [number for number, gap in enumerate(gaps) if gap.ids is not None]
        self.pieces: list[bytes] = [b""] * (2 * len(self._breaks) - 1)
        self.pieces[::2] = [gap.ids for gap in gaps if gap.ids is not None]
        # For each slot, the text before it in its segment, and the text after it.
        self._befores = [gap.tail for gap in gaps[:-1]]
        self._afters = [gap.head for gap in gaps[1:]]
        # The pieces that audio codes fill, each with its slot. A format writes them between cuts.
        self.codes: list[tuple[int, int]] = []
        for slot, origin in enumerate(layout.origins if has_codes else ()):
            if origin.field == "codes":
                self.codes.append((2 * bisect_left(self._breaks, slot) + 1, slot))

    @cached_property
    def last_tools(self) -> dict[int, int]:
        """For each segment that holds tools, the slot of the last."""
        slots = [at for at, origin in enumerate(self._layout.origins) if origin.field == "tools"]
        return {bisect_right(self._breaks, slot) - 1: slot for slot in slots}

    def _join_segments(self, texts: Sequence[str]) -> list[str]:
        if len(self._breaks) > len(texts):  # Each segment has one slot.
            return ["".join(each) for each in zip(self._befores, texts, self._afters)]  # noqa: B905
        strings = [""] * (3 * len(texts))
        strings[::3] = self._befores
        strings[1::3] = texts
        strings[2::3] = self._afters
        return ["".join(strings[3 * start : 3 * end]) for start, end in pairwise(self._breaks)]

    def list_segments(self, texts: Sequence[str]) -> list[str]:
        """What the engine is given for these texts. It holds no claimed token."""
        segments = self._join_segments(texts)
        if self.vocabulary.adjusts_segments:
            segments = [self._adjust(text, number, True) for number, text in enumerate(segments)]
        for piece, _ in self.codes:
            segments[piece // 2] = ""
        return segments

    def _adjust(self, text: str, segment: int, is_whole: bool) -> str:
        after = self._gaps[self._breaks[segment]].tokens[-1].name
        before = self._gaps[self._breaks[segment + 1]].tokens[0].name
        return self._compiler.adjust(text, after, before if is_whole else None)

    def write(self, texts: Sequence[str]) -> str:
        """The chat as text, with an escape in each control string that is to stay text."""
        written = [""] * len(self.pieces)
        written[::2] = [self._gaps[number].middle for number in self._breaks]
        written[1::2] = map(self._compiler.escape, self._join_segments(texts))
        return "".join(written)

    def list_tokens(self) -> list[Token]:
        """The tokens and cuts, at their positions in the skeleton."""
        tokens = []
        for number in self._breaks:
            start = self._find_gap_start(number)
            for name, first, end in self._gaps[number].tokens:
                if name != CHAT_EDGE:
                    tokens.append(Token(name, start + first, start + end))
        return tokens

    def _find_gap_start(self, number: int) -> int:
        return self._layout.slots[number - 1] + 1 if number else -len(CHAT_EDGE)

    def place(self, position: int, rounds_up: bool = False) -> Place:
        slots = self._layout.slots
        number = bisect_left(slots, position)
        gap = self._gaps[number]
        piece = 2 * bisect_left(self._breaks, number)
        key = (slots[number] - position, rounds_up)
        spot = gap.spots.get(key)
        if spot is None:
            offset = position - self._find_gap_start(number)
            follows_slot = gap.ids is None or offset < gap.tokens[0].start
            if follows_slot:
                return piece - 1, 0, _NEVER, position, rounds_up
            spot = self._compiler.find_spot(gap, self._gap_texts[number], offset, rounds_up)
            gap.spots[key] = spot
        step, offset, prefix = spot
        return piece + step, offset, prefix, position, rounds_up

    def locate(
        self, places: Sequence[Place], pieces: list[bytes], texts: Sequence[str]
    ) -> list[int]:
        """The position of each place among the tokens of a row."""
        starts = [0, *accumulate(map(len, pieces))]
        positions = []
        alignments: dict[int, _Alignment] = {}
        for piece, offset, prefix, position, rounds_up in places:
            if pieces[piece].startswith(prefix):
                pass
            elif prefix is not _NEVER:
                offset = self.vocabulary.measure(pieces[piece], prefix, rounds_up)
            else:
                if piece not in alignments:
                    alignments[piece] = _Alignment(self, piece // 2, pieces[piece], texts)
                offset = alignments[piece].find(position, rounds_up)
            positions.append((starts[piece] + offset) // ID_SIZE)
        return positions


class _Alignment:
    """Finds places inside one segment, where they depend on the texts before them."""

    def __init__(self, packing: Packing, segment: int, ids: bytes, texts: Sequence[str]) -> None:
        self._packing = packing
        self._vocabulary = packing.vocabulary
        self._segment = segment
        self._ids = ids
        self._first_slot = packing._breaks[segment]
        slots = slice(self._first_slot, packing._breaks[segment + 1])
        framed = zip(packing._befores[slots], texts[slots], packing._afters[slots], strict=True)
        self._strings = list(chain.from_iterable(framed))
        written = [string.encode() for string in self._strings]
        spelled = list(map(self._vocabulary.spell, unpack(ids)))
        added = sum(map(len, spelled)) - sum(map(len, written))  # A space may be put in front.
        self._is_intact = b"".join(spelled) == b" " * added + b"".join(written)
        self._string_starts = list(accumulate(map(len, written), initial=added))
        self._token_starts = [0, *accumulate(map(len, spelled))]

    def find(self, position: int, rounds_up: bool) -> int:
        packing = self._packing
        gap = bisect_left(packing._layout.slots, position)
        count = 3 * (gap - self._first_slot) - 1  # The strings through the slot before that gap.
        rest = packing._gap_texts[gap][: position - packing._find_gap_start(gap)]
        rest = packing._compiler.clean(rest)
        if not self._is_intact:  # The normaliser changed the text, so sizes tell nothing.
            before = packing._adjust("".join([*self._strings[:count], rest]), self._segment, False)
            (prefix,) = self._vocabulary.text_encoder.encode([before])
            return self._vocabulary.measure(self._ids, prefix, rounds_up)
        size = self._string_starts[count] + len(rest.encode())
        if rounds_up:
            return ID_SIZE * bisect_left(self._token_starts, size)
        return ID_SIZE * (bisect_right(self._token_starts, size) - 1)
