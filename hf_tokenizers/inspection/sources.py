"""Where each token of a chat comes from: a message's field, the tools, or the template.

The layout has a slot for each text, and the slot knows its field. A marker inside a text and a
number in a call have no slot, so they are looked for in the tokens that no slot claims.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, takewhile
from typing import NamedTuple

from ..runtime.chat_conversation import NO_MESSAGE, Message
from ..runtime.chat_encoder import ChatEncoder
from ..runtime.chat_rows import Row as Encoded
from ..runtime.chat_rows import join_rows
from ..runtime.chat_tagged_text import join_text
from ..runtime.vocabulary import IGNORED
from .spans import AUDIO, TEMPLATE, SpanReader, Token
from .tools import locate_tools

_SOURCES = {
    "system": "text",
    "content": "text",
    "reasoning": "reasoning",
    "call_name": "call",
    "tool_calls": "call",
    "tool_results": "result",
    "documents": "documents",
    "tools": "tools",
    "codes": AUDIO,
}
_REST_OF_LINE = 32  # In tokens. Any more of a tool's line is the template's prose.


class _Slot(NamedTuple):
    field: str
    text: str
    message: int
    tokens: range  # A token that is partly a slot's counts as the slot's.


def list_tokens(encoded: Encoded, reader: SpanReader, encoder: ChatEncoder) -> list[Token]:
    """Each id of a row, with its source and its message."""
    messages = encoded.chat.conversation.messages
    ids = encoded.list_ids()
    owners, slots = _locate_parts(encoded)
    finder = _Finder([reader.spell(token_id) for token_id in ids], owners)

    call_ids = {call.get("id") for each in messages for call in each.get("tool_calls", ())}
    by_message: defaultdict[int, list[_Slot]] = defaultdict(list)
    for slot in slots:
        by_message[slot.message].append(slot)
        if slot.field in _SOURCES:
            finder.claim(slot.tokens, _SOURCES[slot.field])
        elif slot.text in call_ids:
            finder.claim(slot.tokens, "call id")
    for at, message in enumerate(messages):
        finder.mark_words(_list_unslotted(message, by_message[at]), "text", at)
        if "tool_calls" in message:
            finder.mark_calls(message, at, by_message[at])

    tools = [slot for slot in slots if slot.field == "tools"]
    if any(slot.text.startswith(("{", "[")) for slot in tools):  # They are written whole, as JSON.
        places: Iterable[range] = [slot.tokens for slot in tools]
    else:
        places = locate_tools(encoded.chat, encoder)
    for tokens in places:  # The row may have been cut among them.
        finder.mark_lines(range(tokens.start, min(tokens.stop, len(ids))), "tools")

    is_trained = join_rows([encoded]).labels != IGNORED
    return list(map(Token, ids, is_trained.tolist(), finder.sources, owners, strict=False))


def _locate_parts(encoded: Encoded) -> tuple[list[int], list[_Slot]]:
    """The message of each token, and the slots."""
    chat = encoded.chat
    parts = chat.list_parts()
    positions = [*(part.start for part in parts), len(chat.plan.layout.skeleton)]
    starts = encoded.locate(positions)
    ends = encoded.locate(positions[1:], rounds_up=True)
    owners = [NO_MESSAGE] * len(encoded)
    slots = []
    for at, part in enumerate(parts):
        start, following = starts[at : at + 2]
        owners[start:following] = [part.message] * (following - start)
        if part.slot is not None:
            text = str.__str__(chat.texts[part.slot])
            slots.append(_Slot(part.text, text, part.message, range(start, ends[at])))
    return owners, slots


def _list_unslotted(message: Message, slots: list[_Slot]) -> list[str]:
    """The words of a message's text that the template sees as its own, such as a `</think>`."""
    texts = [slot.text for slot in slots if slot.field in ("system", "content", "reasoning")]
    if not texts:
        return []
    rest = join_text(message.get("content"))
    words = []
    for text in texts:
        if text and text in rest:
            before, _, rest = rest.partition(text)
            words += before.split()
    return words + rest.split()


class _Finder:
    """Holds the source of each token. Only `claim` changes one that is not the template's."""

    def __init__(self, pieces: list[bytes], owners: list[int]) -> None:
        self.sources = [TEMPLATE] * len(pieces)
        self._pieces = pieces
        self._tokens_of: defaultdict[int, list[int]] = defaultdict(list)
        for at, owner in enumerate(owners):
            self._tokens_of[owner].append(at)

    def claim(self, tokens: range, source: str) -> None:
        self.sources[tokens.start : tokens.stop] = [source] * len(tokens)

    def mark_words(self, words: Iterable[str], source: str, message: int, start: int = 0) -> None:
        """Each place from token `start` on where one of the words stands whole in a message."""
        spellings = {each for word in words if word for each in (word, json.dumps(word)[1:-1])}
        if not spellings:
            return
        tokens = [at for at in self._tokens_of[message] if at >= start]
        texts = [self._show_unclaimed(at) for at in tokens]
        offsets = [0, *accumulate(map(len, texts))]
        options = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        for match in re.finditer(rf"(?<!\w)(?:{options})(?!\w)".encode(), b"".join(texts)):
            first = bisect_right(offsets, match.start()) - 1
            self._mark(tokens[first : bisect_left(offsets, match.end())], source)

    def _show_unclaimed(self, at: int) -> bytes:
        """A slot or a control token shows no text, but keeps apart the words on its two sides."""
        if self.sources[at] == TEMPLATE and self._pieces[at]:
            return self._pieces[at]
        return b"\0"

    def mark_calls(self, message: Message, at: int, slots: list[_Slot]) -> None:
        """Find the arguments that have no slot, and number the calls if there are several."""
        calls = message["tool_calls"]
        names = [slot.tokens for slot in slots if slot.field == "call_name"]
        if not names:
            return
        arguments = [call["function"]["arguments"] for call in calls]
        self.mark_words(_spell_scalars(arguments), "call", at, start=names[0].stop)
        if len(calls) == 1:
            return
        # Some templates write each call's name twice.
        starts = [name.start for name in names[:: max(len(names) // len(calls), 1)]]
        for position in self._tokens_of[at]:
            number = bisect_right(starts, position)
            if number and self.sources[position] in ("call", "call id"):
                self.sources[position] = f"call {number}"

    def mark_lines(self, tokens: range, source: str) -> None:
        """These tokens, and the brackets and keys around them on their lines."""
        if not tokens:
            return
        start = tokens.start
        before = self._count_rest_of_line(reversed(range(start)))
        if before <= _REST_OF_LINE and b"\n" not in self._pieces[start]:
            start -= before
        stop = tokens.stop
        after = self._count_rest_of_line(range(stop, len(self._pieces)))
        if after <= _REST_OF_LINE and not self._pieces[stop - 1].endswith(b"\n"):
            stop += after
            if stop < len(self._pieces) and self._pieces[stop].find(b"\n") > 0:  # As in `}\n`.
                stop += 1
        self._mark(range(start, stop), source)

    def _count_rest_of_line(self, positions: Iterable[int]) -> int:
        return len(list(takewhile(self._continues_line, positions)))

    def _continues_line(self, at: int) -> bool:
        piece = self._pieces[at]
        return self.sources[at] == TEMPLATE and piece != b"" and b"\n" not in piece

    def _mark(self, tokens: Iterable[int], source: str) -> None:
        for at in tokens:
            if self.sources[at] == TEMPLATE and self._pieces[at]:
                self.sources[at] = source


def _spell_scalars(value: object) -> Iterator[str]:
    """Each number, boolean and null in JSON data, as JSON and as Python write it."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            yield from _spell_scalars(item)
    elif not isinstance(value, str):
        yield json.dumps(value)
        yield str(value)
