"""Step 5: a layout and its texts become ids and labels.

This is the hot loop. A layout is compiled to a compact form, ids travel as packed bytes, and only
inside this file do positions count bytes.
"""

from __future__ import annotations

import json
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import accumulate, pairwise, takewhile
from operator import methodcaller
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .chat_layout import Layout, Part
from .chat_messages import NO_MESSAGE, Conversation, Request
from .chat_placeholders import Edit, Slot
from .text_encoder import ID_SIZE, Engine, pack, unpack
from .vocabulary import IGNORED, Vocabulary

MANY_PLACES = 64
_NEVER = pack([-1])  # No ids start with this.
_WHITESPACE = "".join(
    c for c in map(chr, range(0x3001)) if c.isspace() and c not in "\x1c\x1d\x1e\x1f"
)


class Call(NamedTuple):
    """The text of one tokenizer call: `before + edit(texts[key]) + after`."""

    before: str
    key: Any  # An index, or None where `edit` takes all the texts.
    edit: Callable[[Any], str] | None
    after: str


class Place(NamedTuple):
    """Where a part starts: `offset` bytes into a piece, if that starts with the ids `prefix`."""

    piece: int
    offset: int
    prefix: bytes
    part: int
    rounds_up: bool  # A token that lies across this place counts as standing before it.


class Selection(NamedTuple):
    """Which of a layout's parts are trained."""

    train_on: str = "assistant"
    muted: frozenset[int] = frozenset()  # The positions of the messages that are left out.


class Program:
    """A layout as `pieces` of packed ids. Each odd piece is filled by one of the `calls`."""

    def __init__(self, layout: Layout, vocabulary: Vocabulary) -> None:
        self.layout, self._vocabulary = layout, vocabulary
        self.calls: list[Call] = []
        self.codes: list[tuple[int, int]] = []  # A call that stands for audio codes, and its text.
        # For each part: its piece, the offset there, and the first part of its tokenizer call.
        self._homes: list[tuple[int, int, int]] = []
        self._edges: dict[Selection, list[Place]] = {}
        held, parts, runs = bytearray(), layout.parts, list(self._list_runs())
        is_slot = [part.slot is not None for part in parts]
        fixed = {r: self._join(r, ()) for r in runs if r and True not in is_slot[r.start : r.stop]}
        encoded = iter(vocabulary.text_encoder.encode_cached(list(fixed.values())))
        self.pieces: list[bytes] = []
        for run in runs:
            if run in fixed:
                self._homes += [(len(self.pieces), len(held), run.start)] * len(run)
                held += next(encoded)
            elif run:
                self.pieces += (bytes(held), b"")
                self._homes += [(len(self.pieces) - 1, 0, run.start)] * len(run)
                self.calls.append(self._compile_call(run))
                held = bytearray()
            self._homes.append((len(self.pieces), len(held), run.stop))
            if run.stop < len(parts) and parts[run.stop].kind == "token":
                held += vocabulary.packed_tokens[parts[run.stop].text]
        self.pieces.append(bytes(held))

    def _list_runs(self) -> Iterator[range]:
        """The parts between two tokens or cuts, which share one tokenizer call."""
        parts = self.layout.parts
        ends = [at for at, part in enumerate(parts) if part.kind in ("token", "cut")]
        return (range(start + 1, stop) for start, stop in pairwise([-1, *ends, len(parts)]))

    def _compile_call(self, run: range) -> Call:
        parts = self.layout.parts[run.start : run.stop]
        slots: list[Slot] = []
        literals = [""]  # The template's text before, between and after the slots.
        for part in parts:
            if part.slot is None:
                literals[-1] += part.text
            elif part.text == "codes":
                self.codes.append((len(self.calls), part.slot.text))
                return Call("", part.slot.text, lambda _: "", "")
            else:
                slots.append(part.slot)
                literals.append("")
        if self._vocabulary.adjusts_calls:
            return Call("", None, partial(self._join, run), "")
        if len(slots) == 1:
            return Call(literals[0], slots[0].text, _compile_edits(slots[0].edits), literals[1])
        calls = [
            Call("", slot.text, _compile_edits(slot.edits), after)
            for slot, after in zip(slots, literals[1:], strict=True)
        ]
        return Call(literals[0], None, partial(_fill_several, calls), "")

    def _join(self, run: range, texts: Sequence[Any]) -> str:
        parts, vocabulary = self.layout.parts, self._vocabulary
        text = "".join([fill(part, texts) for part in parts[run.start : run.stop]])
        if vocabulary.adjusts_calls:  # As it would be if the whole chat were encoded in one call.
            if run.start and parts[run.start - 1].text in vocabulary.strips_right:
                text = text.lstrip(_WHITESPACE)
            if run.stop < len(parts) and parts[run.stop].text in vocabulary.strips_left:
                text = text.rstrip(_WHITESPACE) if parts[run.stop].kind == "token" else text
            if not run.start and text and not text.startswith((" ", "\u2581")):
                text = vocabulary.first_prefix + text
        return text

    def list_edges(self, selection: Selection) -> list[Place]:
        """Where training starts and stops, in turn."""
        if (edges := self._edges.get(selection)) is None:
            train_on, muted = selection
            if train_on == "last":
                muted = muted | set(self.layout.replies[:-1])
            flags = [
                (part.sampled or train_on == "all") and not part.muted and part.message not in muted
                for part in self.layout.parts
            ]
            turns = enumerate(pairwise([False, *flags, False]))
            edges = [
                self.place(at, before or self._follows_other_text(at))
                for at, (before, now) in turns
                if before != now
            ]
            self._edges = (
                {selection: edges} if len(self._edges) > 16 else self._edges | {selection: edges}
            )
        return edges

    def _follows_other_text(self, at: int) -> bool:
        """Then a token that holds the end of that text and the start of this is not trained."""
        earlier, part = self.layout.parts[max(0, at - 1)], self.layout.parts[at]
        return earlier.slot is not None and earlier.message != part.message

    def place(self, part: int, rounds_up: bool = False) -> Place:
        piece, offset, first = self._homes[part]
        parts = self.layout.parts
        if part == first or part == len(parts) or parts[part].kind in ("token", "cut"):
            return Place(piece, offset, b"", part, rounds_up)
        if any(each.slot for each in parts[first:part]):
            return Place(piece, offset, _NEVER, part, rounds_up)
        (prefix,) = self._vocabulary.text_encoder.encode_cached(
            [self._join(range(first, part), ())]
        )
        if piece % 2:
            return Place(piece, len(prefix), prefix, part, rounds_up)
        size = self._measure(self.pieces[piece][offset:], prefix, rounds_up)
        return Place(piece, offset + size, b"", part, rounds_up)

    def locate(self, places: list[Place], pieces: list[bytes], texts: Sequence[Any]) -> list[int]:
        """The position of each place among the tokens."""
        starts = [0, *accumulate(map(len, pieces))]
        find = self._find if len(places) < MANY_PLACES else partial(self._find_by_size, {})
        return [
            (starts[piece] + offset) // ID_SIZE
            if pieces[piece].startswith(prefix)
            else (starts[piece] + find(pieces[piece], part, rounds_up, texts)) // ID_SIZE
            for piece, offset, prefix, part, rounds_up in places
        ]

    def _find(self, ids: bytes, part: int, rounds_up: bool, texts: Sequence[Any]) -> int:
        prefix = self._join(range(self._homes[part][2], part), texts)
        return self._measure(ids, self._vocabulary.text_encoder.encode([prefix])[0], rounds_up)

    def _find_by_size(
        self, known: dict[int, Any], ids: bytes, part: int, rounds_up: bool, texts: Sequence[Any]
    ) -> int:
        """The same as `_find`, without encoding a long text again for each place in it."""
        if (first := self._homes[part][2]) not in known:
            run = takewhile(lambda p: p.kind in ("text", "slot"), self.layout.parts[first:])
            written = [fill(each, texts).encode() for each in run]
            spelled = list(map(self._vocabulary.spell, unpack(ids)))
            added = sum(map(len, spelled)) - sum(map(len, written))  # A space may be put in front.
            is_intact = b"".join(spelled) == b" " * added + b"".join(written)
            part_starts = list(accumulate(map(len, written), initial=added))
            known[first] = is_intact and (part_starts, [0, *accumulate(map(len, spelled))])
        if not known[first]:  # The normaliser changed the text.
            return self._find(ids, part, rounds_up, texts)
        part_starts, token_starts = known[first]
        size = part_starts[part - first]
        return ID_SIZE * (
            bisect_left(token_starts, size) if rounds_up else bisect_right(token_starts, size) - 1
        )

    def _measure(self, ids: bytes, prefix: bytes, rounds_up: bool) -> int:
        """The size of the start of `ids` that spells what `prefix` spells."""
        if ids.startswith(prefix):
            return len(prefix)
        table, ours, theirs = self._vocabulary.token_bytes, unpack(ids), unpack(prefix)
        count = next(
            (n for n, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), len(ours)
        )
        room = sum(len(table[token_id]) for token_id in theirs[count:])
        while count < len(ours) and room > 0 and (rounds_up or len(table[ours[count]]) <= room):
            room -= len(table[ours[count]])
            count += 1
        return count * ID_SIZE


def _fill_several(calls: list[Call], texts: Sequence[Any]) -> str:
    return "".join([(edit(texts[k]) if edit else texts[k]) + after for _, k, edit, after in calls])


def fill(part: Part, texts: Sequence[Any]) -> str:
    if part.slot is None:
        return part.text
    text, edit = texts[part.slot.text], _compile_edits(part.slot.edits)
    return edit(text) if edit else text


@lru_cache(maxsize=256)
def _compile_edits(edits: tuple[Edit, ...]) -> Callable[[str], str] | None:
    if set(edits) == {Edit("lstrip"), Edit("rstrip")}:
        return str.strip

    steps = list(map(_compile_edit, edits))

    def apply(text: Any) -> str:
        for step in steps:
            text = step(text)
        return text

    return apply if steps[1:] else next(iter(steps), None)


def _compile_edit(edit: Edit) -> Callable[[Any], str]:
    if edit.action == "dump":
        return json.JSONEncoder(**{"ensure_ascii": False} | json.loads(edit.argument or "")).encode
    if "json" in edit.action:
        quote = json.JSONEncoder(ensure_ascii=edit.action == "ascii json").encode
        return lambda text: quote(text)[1:-1]
    return methodcaller(edit.action, edit.argument)


@dataclass(slots=True)
class Chat:
    """A conversation that has been checked and laid out, and is ready for the engine."""

    conversation: Conversation
    request: Request
    program: Program
    texts: list[Any]  # What fills the slots: strings, and the packed ids of audio codes.
    edges: list[Place]  # Empty for a prompt.


@dataclass(slots=True)
class Row:
    """An encoded chat."""

    chat: Chat
    packed: bytes
    trained: list[int]  # The positions where training starts and stops, in turn.
    pieces: list[bytes]
    dropped_tokens: int = 0

    def __len__(self) -> int:
        return len(self.packed) // ID_SIZE

    def list_ids(self, start: int = 0) -> list[int]:
        return unpack(self.packed[start * ID_SIZE :])

    def locate(self, places: list[Place]) -> list[int]:
        positions = self.chat.program.locate(places, self.pieces, self.chat.texts)
        return [min(position, len(self)) for position in positions]

    def locate_parts(self) -> list[int]:
        """Where each part of the layout starts among the tokens, and then where the last ends."""
        program = self.chat.program
        return self.locate([program.place(at) for at in range(len(program.layout.parts) + 1)])

    def list_message_indices(self) -> list[int]:
        program, indices = self.chat.program, self.chat.conversation.indices
        owners = [part.message for part in program.layout.parts]
        firsts = [at for at, owner in enumerate(owners) if not at or owner != owners[at - 1]]
        ends = [*self.locate([program.place(at) for at in firsts[1:]]), len(self)]
        found: list[int] = []
        for first, end in zip(firsts, ends, strict=False):
            owner = owners[first]
            found += [NO_MESSAGE if owner == NO_MESSAGE else indices[owner]] * (end - len(found))
        return found

    def recall(self, engine: Engine) -> Engine:
        """An engine that does not encode again what was encoded for this row."""
        known = dict(zip(_list_calls([self.chat]), self.pieces[1::2], strict=True)) | {"": b""}

        def encode(texts: list[str]) -> list[bytes]:
            missing = [text for text in texts if text not in known]
            known.update(zip(missing, engine(missing), strict=True))
            return [known[text] for text in texts]

        return encode

    def cut(self, length: int) -> Row:
        trained = [min(position, length) for position in self.trained]
        return Row(self.chat, self.packed[: length * ID_SIZE], trained, self.pieces)


def _list_calls(chats: Sequence[Chat]) -> list[str]:
    return [
        f"{before}{edit(texts if key is None else texts[key]) if edit else texts[key]}{after}"
        for chat in chats
        for texts in (chat.texts,)
        for before, key, edit, after in chat.program.calls
    ]


def encode_rows(chats: Sequence[Chat], engine: Engine) -> list[Row]:
    """Encode the texts of all the chats in one call of the engine."""
    encoded, rows, end = engine(_list_calls(chats)), [], 0
    for chat in chats:
        program = chat.program
        start, end = end, end + len(program.calls)
        pieces = program.pieces.copy()
        pieces[1::2] = encoded[start:end]
        for call, text in program.codes:
            pieces[2 * call + 1] = chat.texts[text]
        trained = program.locate(chat.edges, pieces, chat.texts) if chat.edges else []
        rows.append(Row(chat, b"".join(pieces), trained, pieces))
    return rows


class Columns(NamedTuple):
    """Rows laid end to end."""

    ids: NDArray[np.int32]
    labels: NDArray[np.int32]
    offsets: NDArray[np.int64]  # Where each row starts, then the end.


def join_rows(rows: Sequence[Row]) -> Columns:
    packed = [row.packed for row in rows]
    ids = np.frombuffer(b"".join(packed), np.int32)
    offsets = np.array([0, *accumulate(map(len, packed))], np.int64) // ID_SIZE
    starts = offsets.tolist()
    edges = [start + at for row, start in zip(rows, starts, strict=False) for at in row.trained]
    sizes = np.maximum.accumulate([0, *edges, len(ids)])
    is_trained = np.repeat(np.arange(len(edges) + 1) % 2 == 1, np.diff(sizes))
    return Columns(ids, np.where(is_trained, ids, np.int32(IGNORED)), offsets)
