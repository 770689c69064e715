"""Where each token of a chat comes from: a message's field, the tools, or the template.

The layout has a slot for each free text. Markers in a text, numbers in a call and most of a tool can
be part of the template's own text, so they are looked for in the tokens that no slot claims.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise, takewhile

from ..runtime.chat_encoder import ChatEncoder
from ..runtime.chat_messages import NO_MESSAGE, Message
from ..runtime.chat_rows import Row as Encoded
from ..runtime.chat_rows import join_rows
from ..runtime.vocabulary import IGNORED
from .spans import AUDIO, TEMPLATE, SpanReader, Token
from .tools import locate_tools

_SOURCES = {
    "system": "text",
    "content": "text",
    "reasoning": "reasoning",
    "tool_calls": "call",
    "tool_results": "result",
    "documents": "documents",
    "tools": "tools",
    "codes": AUDIO,
}
_REST_OF_LINE = 32  # In tokens. Any more of a tool's line is the template's prose.


def list_tokens(encoded: Encoded, reader: SpanReader, encoder: ChatEncoder) -> list[Token]:
    chat, (ids, labels, _) = encoded.chat, join_rows([encoded])
    parts, messages = chat.list_parts(), chat.conversation.messages
    owners, sources = [NO_MESSAGE] * len(ids), [TEMPLATE] * len(ids)
    written: defaultdict[int, list[str]] = defaultdict(list)
    positions = [*(part.start for part in parts), len(chat.plan.layout.skeleton)]
    starts = encoded.locate(positions)
    # A token that is partly a slot's counts as the slot's.
    ends = encoded.locate(positions[1:], rounds_up=True)
    call_ids = {call.get("id") for each in messages for call in each.get("tool_calls", ())}
    for at, (part, (start, end)) in enumerate(zip(parts, pairwise(starts), strict=True)):
        owners[start:end] = [part.message] * (end - start)
        if part.slot is None:
            continue
        text = str.__str__(chat.texts[part.slot])
        source = (
            "call id" if part.text == "setting" and text in call_ids else _SOURCES.get(part.text)
        )
        if source:
            sources[start : ends[at]] = [source] * (ends[at] - start)
        if part.text in ("system", "content", "reasoning"):
            written[part.message].append(text)

    finder = _Finder([reader.spell(token_id) for token_id in ids.tolist()], owners, sources)
    for at, message in enumerate(messages):
        finder.mark_all(_list_unslotted(message, written[at]), "text", {at})
        finder.mark_calls(message, at)
    for tokens in locate_tools(chat, encoder):  # The row may have been cut among them.
        finder.mark_lines(range(tokens.start, min(tokens.stop, len(ids))), "tools")
    return list(map(Token, ids.tolist(), (labels != IGNORED).tolist(), sources, owners))


def _list_unslotted(message: Message, slots: list[str]) -> list[str]:
    """What stays visible to the template in a message's text, such as a `</think>` in it."""
    content = message.get("content", "")
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    pieces, rest = [], content if isinstance(content, str) and message["role"] != "tool" else ""
    for slot in slots:
        if slot and slot in rest:
            before, _, rest = rest.partition(slot)
            pieces.append(before)
    return [word for piece in (*pieces, rest) for word in piece.split()] if slots else []


class _Finder:
    """Searches the text of the template's tokens, and gives those that it finds another source."""

    def __init__(self, pieces: list[bytes], owners: list[int], sources: list[str]) -> None:
        self._pieces, self._owners, self._sources = pieces, owners, sources
        # A control token has no text, but it does keep apart the words on its two sides.
        self._texts = [piece or b"\0" for piece in pieces]
        self._starts = [0, *accumulate(map(len, self._texts))]

    def mark_all(self, words: Iterable[str], source: str, owners: set[int]) -> None:
        for found in self._find(words, owners):
            self._mark(found, source)

    def mark_calls(self, message: Message, at: int) -> None:
        functions = [call["function"] for call in message.get("tool_calls", ())]
        mentions = list(self._find([function["name"] for function in functions], {at}))
        # Some templates write each call's name twice.
        names = mentions[:: max(len(mentions) // (len(functions) or 1), 1)]
        words = [word for function in functions for word in _list_words(function["arguments"])]
        for found in self._find(words, {at}) if names else ():
            if found.start >= names[0].stop:
                self._mark(found, "call")
        for name in mentions:
            self._mark(name, "call")
        for number, name in enumerate(names, 1):
            for position in range(name.start, len(self._sources)) if names[1:] else ():
                if self._owners[position] == at and self._sources[position].startswith("call"):
                    self._sources[position] = f"call {number}"

    def mark_lines(self, tokens: range, source: str) -> None:
        """These tokens, and the brackets and keys around them on their lines."""
        if not tokens:
            return
        start, stop = tokens.start, tokens.stop
        before = len(list(takewhile(self._continues_line, reversed(range(start)))))
        start -= before if before <= _REST_OF_LINE else 0
        after = len(list(takewhile(self._continues_line, range(stop, len(self._pieces)))))
        if after <= _REST_OF_LINE and not self._pieces[stop - 1].endswith(b"\n"):
            stop += after
            stop += b"".join(self._pieces[stop : stop + 1]).find(b"\n") > 0  # As in `}\n`.
        self._mark(range(start, stop), source)

    def _continues_line(self, at: int) -> bool:
        piece = self._pieces[at]
        return self._sources[at] == TEMPLATE and piece != b"" and b"\n" not in piece

    def _find(self, words: Iterable[str], owners: set[int]) -> Iterator[range]:
        """The tokens of each place where one of the words stands whole."""
        spellings = {s for word in words if word for s in (word, json.dumps(word)[1:-1])}
        if not spellings:
            return
        text = b"".join(
            piece if owner in owners and source == TEMPLATE else bytes(len(piece))
            for piece, owner, source in zip(self._texts, self._owners, self._sources, strict=True)
        )
        options = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
        for match in re.finditer(rf"(?<!\w)(?:{options})(?!\w)".encode(), text):
            first = bisect_right(self._starts, match.start()) - 1
            yield range(first, bisect_left(self._starts, match.end()))

    def _mark(self, tokens: range, source: str) -> None:
        for at in tokens:
            if self._sources[at] == TEMPLATE and self._pieces[at]:
                self._sources[at] = source


def _list_words(value: object) -> Iterator[str]:
    """The keys of a call's arguments, and the values that have no slot."""
    if isinstance(value, dict):
        yield from value
        value = list(value.values())
    if isinstance(value, list):
        yield from (word for item in value for word in _list_words(item))
    elif not isinstance(value, str):
        yield from (json.dumps(value), str(value))
