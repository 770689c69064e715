"""Turns to ids and labels. Every route to ids, for one chat or a million, passes through here."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from .chat_segments import NO_MESSAGE, Chat, Planner
from .chat_truncation import fit
from .plain_text import ChatError
from .text_encoder import ID_SIZE
from .vocabulary import IGNORED


@dataclass(slots=True)
class EncodedChats:
    """Chats laid end to end. Positions count bytes."""

    packed: bytes
    bounds: list[int]  # Where each chat starts, then the end.
    switches: list[int]  # Where training starts and stops, in turn.

    @property
    def ids(self) -> Any:
        return np.frombuffer(self.packed, np.int32)

    @property
    def offsets(self) -> Any:
        return np.array(self.bounds, np.int64) // ID_SIZE

    @property
    def labels(self) -> Any:
        return self.keep_trained(self.ids, np.full(len(self.packed) // ID_SIZE, IGNORED, np.int32))

    @property
    def trained(self) -> Any:
        return self.labels != IGNORED

    def keep_trained(self, values: Any, blank: Any) -> Any:
        """Copy `values` into `blank` where tokens are trained. Both are lists, or both arrays."""
        edges = iter(self.switches)
        for start, end in zip(edges, edges):  # noqa: B905
            span = slice(start // ID_SIZE, end // ID_SIZE)
            blank[span] = values[span]
        return blank


def for_each_chat(step: Callable[[Any], Any], chats: list[Any]) -> list[Any]:
    """Apply `step` to each, and say which conversation an error is in."""
    results: list[Any] = []
    try:
        for chat in chats:
            results.append(step(chat))
    except ChatError as error:
        raise (error.at(f"conversation {len(results) + 1}") if chats[1:] else error) from None
    return results


class ChatEncoder(Planner):
    """The steps are `plan`, `encode_bodies`, `fit` if there is a limit, and `assemble`."""

    def plan_prompt(
        self,
        messages: Any,
        add_generation_prompt: bool = True,
        continue_final_message: bool = False,
        system: str | None = None,
        add_thinking: bool = False,
        modality: str | None = None,
    ) -> Chat:
        chat = self.plan(messages, None, system)
        if continue_final_message:
            last = chat.turns[-1]
            chat.turns[-1] = (replace(last[0], tail=b"", separator_size=0), *last[1:])
        elif add_generation_prompt:
            chat.cue = self.cue(add_thinking, modality)
        return chat

    def encode(
        self, chats: list[Chat], max_length: int | None = None, cut_replies: bool = False
    ) -> EncodedChats:
        self.encode_and_fit(chats, max_length, cut_replies)
        return self.assemble(chats)

    def encode_and_fit(
        self, chats: list[Chat], max_length: int | None, cut_replies: bool = False
    ) -> None:
        self.encode_bodies(chats)
        if max_length is not None:
            for_each_chat(lambda chat: self.fit(chat, max_length, cut_replies), chats)

    def encode_bodies(self, chats: list[Chat]) -> None:
        """Encode the text of all the chats in one engine call."""
        engine = self.vocabulary.text_encoder
        # Only a prompt is likely to come again.
        repeats = len(chats) == 1 and chats[0].train_on is None
        encode = engine.encode_cached if repeats else engine.encode
        bodies = [turn[1] for chat in chats for turn in chat.turns]
        if list in map(type, bodies):
            runs = [[body] if type(body) is str else body for body in bodies]
            texts = iter(encode([part for run in runs for part in run if type(part) is not bytes]))
            encoded = [b"".join(p if type(p) is bytes else next(texts) for p in r) for r in runs]
        else:
            encoded = encode(bodies)
        end = 0
        for chat in chats:
            start, end = end, end + len(chat.turns)
            chat.encoded = encoded[start:end]

    def fit(self, chat: Chat, max_length: int, cut_replies: bool = False) -> None:
        fit(self, chat, max_length, cut_replies)

    def assemble(self, chats: list[Chat]) -> EncodedChats:
        pieces: list[bytes] = []
        bounds, position = [0], 0
        switches: list[int] = []
        for chat in chats:
            first_piece, first_switch = len(pieces), len(switches)
            pieces.append(chat.opening)
            position += len(chat.opening)
            for (frame, _, _, trained), body in zip(chat.turns, chat.encoded):  # noqa: B905
                pieces += (frame.head, body, frame.tail)
                start = position + len(frame.head)
                position = start + len(body) + len(frame.tail)
                if trained:
                    start += self.measure_lead(frame, body)
                    switches += (start, position - frame.separator_size)
            pieces.append(chat.cue)
            position += len(chat.cue)
            if chat.train_on == "all":
                switches[first_switch:] = self._switches_for_all(chat, bounds[-1])
            if chat.cut_at is not None:
                position = bounds[-1] + chat.cut_at
                pieces[first_piece:] = [b"".join(pieces[first_piece:])[: chat.cut_at]]
                switches[first_switch:] = [min(at, position) for at in switches[first_switch:]]
            bounds.append(position)
        return EncodedChats(b"".join(pieces), bounds, switches)

    def list_message_indices(self, chat: Chat) -> list[int]:
        indices: list[int] = []
        for size, index, _ in self._list_runs(chat):
            indices += [index] * (size // ID_SIZE)
        return indices if chat.cut_at is None else indices[: chat.cut_at // ID_SIZE]

    def _switches_for_all(self, chat: Chat, position: int) -> Iterator[int]:
        for size, _, trained in self._list_runs(chat):
            if trained:
                yield from (position, position + size)
            position += size

    def _list_runs(self, chat: Chat) -> Iterator[tuple[int, int, bool]]:
        """The size, message and weight of each run of ids that belongs to one message."""
        yield len(chat.opening), NO_MESSAGE, True
        for position, (turn, body) in enumerate(zip(chat.turns, chat.encoded, strict=True)):
            frame, _, index, trained = turn
            size = len(frame.head) + len(body) + len(frame.tail)
            if chat.folded and position == 0:
                lead = self.measure_lead(frame, body)
                prefix = self.vocabulary.encode_constant(frame.lead + chat.folded[1])
                system = ID_SIZE * self.vocabulary.count_within(body, prefix) - lead
                yield len(frame.head) + lead, index, trained
                yield system, chat.folded[2], chat.folded[3]
                size -= len(frame.head) + lead + system
            yield size, index, trained
        yield len(chat.cue), NO_MESSAGE, False
