"""Where each token of a chat comes from: a message's field, the tools, or the template.

The layout has a slot for each free text. A call's name, its keys and the tools are part of the
layout's own text, so they are looked for in the tokens that no slot claims.
"""

import json
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import accumulate, pairwise
from typing import Any

from ..runtime.chat_messages import NO_MESSAGE, Message
from ..runtime.chat_packing import Row as Encoded
from ..runtime.chat_packing import join_rows
from ..runtime.vocabulary import IGNORED
from .spans import AUDIO, TEMPLATE, SpanReader, Token

_SOURCES = {
    "system": "text",
    "content": "text",
    "reasoning": "reasoning",
    "tool_calls": "call",
    "tool_results": "result",
    "documents": "documents",
    "id": "call id",
    "codes": AUDIO,
}


def list_tokens(encoded: Encoded, reader: SpanReader) -> list[Token]:
    chat, (ids, labels, _) = encoded.chat, join_rows([encoded])
    program, parts = chat.program, chat.program.layout.parts
    owners, sources = [NO_MESSAGE] * len(ids), [TEMPLATE] * len(ids)
    written: defaultdict[int, list[str]] = defaultdict(list)
    starts = encoded.locate_parts()
    # A token that is partly a slot's counts as the slot's.
    ends = encoded.locate([program.place(at + 1, True) for at in range(len(parts))])
    for part, (start, end), last in zip(parts, pairwise(starts), ends, strict=True):
        owners[start:end] = [part.message] * (end - start)
        if part.slot:
            sources[start:last] = [_SOURCES[part.text]] * (last - start)
            if part.text in ("system", "content"):
                written[part.message].append(chat.texts[part.slot.text])

    finder = _Finder([reader.spell(token_id) for token_id in ids.tolist()], owners, sources)
    messages = chat.conversation.messages
    for at, message in enumerate(messages):
        finder.mark_all(_list_unslotted(message, written[at]), "text", {at})
        finder.mark_calls(message, at)
    before_calls = {at for at, each in enumerate(messages) if each["role"] != "tool"}
    before_calls -= set(program.layout.replies)
    finder.mark_tools(json.loads(chat.conversation.tools or "[]"), {NO_MESSAGE, *before_calls})
    return list(map(Token, ids.tolist(), (labels != IGNORED).tolist(), sources, owners))


def _list_unslotted(message: Message, slots: list[str]) -> list[str]:
    """What stays visible to the template in a message's text, such as a `</think>` in it."""
    content = message.get("content", "")
    if isinstance(content, list):
        content = "".join(part.get("text", "") for part in content)
    pieces, rest = [], content if isinstance(content, str) and message["role"] != "tool" else ""
    for slot in slots:
        if slot in rest:
            before, _, rest = rest.partition(slot)
            pieces.append(before)
    return [word for piece in (*pieces, rest) for word in piece.split()] if slots else []


class _Finder:
    """Searches the text of the template's tokens, and gives those that it finds another source."""

    def __init__(self, pieces: list[bytes], owners: list[int], sources: list[str]) -> None:
        self._pieces, self._owners, self._sources = pieces, owners, sources
        self._starts = [0, *accumulate(map(len, pieces))]

    def mark_all(self, words: Iterable[str], source: str, owners: set[int]) -> None:
        for found in self._find(words, owners):
            self._mark(found, source)

    def mark_calls(self, message: Message, at: int) -> None:
        functions, names, position = [c["function"] for c in message.get("tool_calls", ())], [], 0
        for function in functions:
            later = (f for f in self._find([function["name"]], {at}) if f.start >= position)
            names.append(found := next(later, range(position, position)))
            position = found.stop
        words = [word for function in functions for word in _list_words(function["arguments"])]
        for found in self._find(words, {at}) if names else ():
            if found.start >= names[0].stop:
                self._mark(found, "call")
        for number, name in enumerate(names, 1):
            self._mark(name, "call")
            for position in range(name.start, len(self._sources)) if names[1:] else ():
                if self._owners[position] == at and self._sources[position].startswith("call"):
                    self._sources[position] = f"call {number}"

    def mark_tools(self, tools: list[dict[str, Any]], owners: set[int]) -> None:
        """From the first line that holds a tool's name or description to the last."""
        schemas = [tool.get("function", tool) for tool in tools]
        if not (found := list(self._find(_list_descriptions(schemas), owners))):
            return
        start, stop = found[0].start, found[-1].stop
        while start and self._continues_line(start - 1):
            start -= 1
        while stop < len(self._pieces) and self._continues_line(stop):
            stop += 1
        ends_line = self._pieces[stop : stop + 1] and self._pieces[stop].partition(b"\n")[0]
        self._mark(range(start, stop + bool(ends_line)), "tools")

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
            for piece, owner, source in zip(self._pieces, self._owners, self._sources, strict=True)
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


def _list_descriptions(value: object) -> Iterator[str]:
    if isinstance(value, dict):
        yield from (
            text for key in ("name", "description") if isinstance(text := value.get(key), str)
        )
        value = list(value.values())
    if isinstance(value, list):
        yield from (text for item in value for text in _list_descriptions(item))
