"""A chat that is planned, and a chat that is encoded."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import accumulate, groupby
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .chat_conversation import NO_MESSAGE, Conversation, Request
from .chat_layout import Layout
from .chat_openings import Opening
from .chat_packing import Packing, Place
from .chat_parts import Part, list_parts
from .chat_profile import TemplateProfile
from .chat_sandbox import write_date
from .text_encoder import ID_SIZE, Engine, unpack
from .vocabulary import IGNORED

SharedIds = tuple[int, list[int]]  # Where a row's packed ids hold an opening, and its ids.


@dataclass(slots=True, eq=False)
class Plan:
    """All that is known of a chat before it is encoded, apart from its texts."""

    profile: TemplateProfile
    layout: Layout
    packing: Packing
    dates: dict[str, str]  # Each date format that the template read, with the date that it gave.
    edges: Sequence[Place] = ()  # Where training starts and stops, in turn.

    def is_current(self, now: datetime | None) -> bool:
        """Whether the template would read the same dates now."""
        now = now or datetime.now()
        return [write_date(now, format) for format in self.dates] == list(self.dates.values())


@dataclass(slots=True)
class Chat:
    """A conversation that has been checked and laid out, and is ready for the engine."""

    conversation: Conversation
    request: Request
    plan: Plan
    texts: Sequence[str]  # What fills the layout's slots.
    shares_tools: bool = False  # Its tools have come before, so their ids are worth remembering.

    def list_parts(self) -> list[Part]:
        plan = self.plan
        roles = [message["role"] for message in self.conversation.messages]
        tokens = plan.packing.list_tokens()
        return list_parts(plan.layout, tokens, roles, plan.profile, self.request.ending == "prompt")


@dataclass(slots=True)
class Row:
    """An encoded chat."""

    chat: Chat
    packed: bytes
    trained: list[int]  # The positions where training starts and stops, in turn.
    pieces: list[bytes]
    shared: SharedIds | None = None
    dropped_tokens: int = 0

    def __len__(self) -> int:
        return len(self.packed) // ID_SIZE

    def list_ids(self, start: int = 0) -> list[int]:
        if start or not self.shared:
            return unpack(self.packed[start * ID_SIZE :])
        offset, shared = self.shared
        ids = unpack(self.packed[offset + len(shared) * ID_SIZE :])
        ids[:0] = shared
        ids[:0] = unpack(self.packed[:offset])
        return ids

    def locate(self, positions: Sequence[int], rounds_up: bool = False) -> list[int]:
        """Where these positions of the skeleton lie among the tokens."""
        packing = self.chat.plan.packing
        return self.locate_places([packing.place(position, rounds_up) for position in positions])

    def locate_places(self, places: Sequence[Place]) -> list[int]:
        found = self.chat.plan.packing.locate(places, self.pieces, self.chat.texts)
        return [min(position, len(self)) for position in found]

    def list_message_indices(self) -> list[int]:
        """For each token, the index of its message among those that the caller gave."""
        runs = groupby(self.chat.list_parts(), lambda part: part.message)
        firsts = [next(parts) for _, parts in runs]
        ends = [*self.locate([part.start for part in firsts[1:]]), len(self)]
        found: list[int] = []
        for part, end in zip(firsts, ends, strict=False):
            index = part.message
            if index != NO_MESSAGE:
                index = self.chat.conversation.indices[index]
            found += [index] * (end - len(found))
        return found

    def recall(self, engine: Engine) -> Engine:
        """An engine that does not encode again what was encoded for this row."""
        segments = self.chat.plan.packing.list_segments(self.chat.texts)
        known = dict(zip(segments, self.pieces[1::2], strict=True)) | {"": b""}

        def encode(texts: list[str]) -> list[bytes]:
            missing = [text for text in texts if text not in known]
            known.update(zip(missing, engine(missing), strict=True))
            return [known[text] for text in texts]

        return encode

    def cut(self, length: int) -> Row:
        trained = [min(position, length) for position in self.trained]
        return Row(self.chat, self.packed[: length * ID_SIZE], trained, self.pieces)


def encode_rows(chats: Sequence[Chat], engine: Engine) -> list[Row]:
    """Encode the texts of all the chats in one call of the engine."""
    segments: list[str] = []
    openings: list[dict[int, Opening]] = []  # For each chat that shares its tools.
    for chat in chats:
        own = chat.plan.packing.list_segments(chat.texts)
        if chat.shares_tools:
            openings.append(_take_openings(chat, own))
        segments += own
    encoded = engine(segments)

    rows = []
    start = 0
    waiting = iter(openings)
    for chat in chats:
        packing, edges = chat.plan.packing, chat.plan.edges
        pieces = packing.pieces.copy()
        end = start + len(pieces) // 2
        pieces[1::2] = encoded[start:end]
        start = end
        shared = None
        if chat.shares_tools:
            shared = _put_openings_back(chat, next(waiting), pieces, engine)
        for piece, slot in packing.codes:
            pieces[piece] = bytes.fromhex(chat.texts[slot])
        trained = packing.locate(edges, pieces, chat.texts) if edges else []
        rows.append(Row(chat, b"".join(pieces), trained, pieces, shared))
    return rows


def _take_openings(chat: Chat, segments: list[str]) -> dict[int, Opening]:
    """Cut the known openings off a chat's segments. Returns them by their segment's number."""
    packing = chat.plan.packing
    openings = {}
    for number, slot in packing.last_tools.items():
        segment, tool = segments[number], chat.texts[slot]
        through_tools = segment[: segment.find(tool) + len(tool)]
        if opening := packing.vocabulary.openings.find(through_tools):
            openings[number] = opening
            segments[number] = segment[opening.size :]
    return openings


def _put_openings_back(
    chat: Chat, openings: dict[int, Opening], pieces: list[bytes], engine: Engine
) -> SharedIds | None:
    shared = None
    for number, opening in openings.items():
        piece = 2 * number + 1
        if pieces[piece].startswith(opening.following):
            pieces[piece] = opening.packed + pieces[piece]
            shared = (sum(map(len, pieces[:piece])), opening.ids)
        else:
            segment = chat.plan.packing.list_segments(chat.texts)[number]
            (pieces[piece],) = engine([segment])
    return shared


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
