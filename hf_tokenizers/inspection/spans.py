"""Ids grouped into what a reader sees as one thing: a token, a character, or a run of audio."""

import unicodedata
from codecs import utf_8_decode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, Literal, NamedTuple

from ..runtime.chat_conversation import NO_MESSAGE
from ..terminal import as_text, count

Kind = Literal["text", "control", "marker", "audio"]

# A token's source is one of these two, or the field that it spells, such as "reasoning".
TEMPLATE, AUDIO = "template", "audio"

WHITESPACE_MARKS = {" ": "·", "\n": "↵", "\t": "⇥"}
# Text that holds a mark itself is escaped, so that a mark always means whitespace.
_VISIBLE = str.maketrans(
    WHITESPACE_MARKS | {mark: ascii(mark)[1:-1] for mark in WHITESPACE_MARKS.values()}
)
_SHOWN_AUDIO_IDS = 4


class Token(NamedTuple):
    id: int
    trained: bool
    source: str
    message: int = NO_MESSAGE  # A position in the encoded conversation.


@dataclass(frozen=True)
class Span:
    kind: Kind
    text: str
    ids: tuple[int, ...]
    pieces: tuple[str, ...]  # The vocabulary's spelling of each id.
    trained: bool
    source: str
    label: str = ""  # Names the source, on the span where a new one starts.

    @property
    def is_added(self) -> bool:
        return self.source == TEMPLATE

    @property
    def visible_text(self) -> str:
        """One line, with nothing in it that is invisible or that a terminal would obey."""
        return as_text(self.text.translate(_VISIBLE) if self.kind == "text" else self.text).plain

    @property
    def visible_ids(self) -> str:
        """Even without colour, brackets tell a control token from text that spells one."""
        shown = self.ids[:_SHOWN_AUDIO_IDS] if self.kind == "audio" else self.ids
        listed = "+".join(map(str, shown)) + ("+…" if shown != self.ids else "")
        return listed if self.kind == "text" else f"[{listed}]"


@dataclass(frozen=True)
class Section:
    """A message, a block, or ids that the template adds. With no spans, the heading of a row."""

    title: str
    detail: str
    spans: list[Span] = field(default_factory=list)


class SpanReader:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        vocabulary = tokenizer.vocabulary
        self._kinds: dict[int, Kind] = dict.fromkeys(vocabulary.control_tokens.values(), "control")
        self._kinds.update(dict.fromkeys(vocabulary.marker_tokens.values(), "marker"))

    def spell(self, token_id: int) -> bytes:
        """A token's text, which is empty for a control token."""
        return self._tokenizer.vocabulary.token_bytes[token_id]

    def read(self, tokens: Sequence[Token]) -> list[Span]:
        spans, named = [], "text"  # Plain text needs no label, unless it follows another field.
        runs = groupby(tokens, lambda token: (self._classify(token), token.trained, token.source))
        for (kind, is_trained, source), run in runs:
            for text, group in self._group(kind, [token.id for token in run]):
                pieces = tuple(self._tokenizer.convert_ids_to_tokens(group))
                label = "" if source in (named, TEMPLATE, AUDIO) else source
                named = label or named
                spans.append(Span(kind, text, tuple(group), pieces, is_trained, source, label))
        return spans

    def _classify(self, token: Token) -> Kind:
        return "audio" if token.source == AUDIO else self._kinds.get(token.id, "text")

    def _group(self, kind: Kind, ids: list[int]) -> list[tuple[str, list[int]]]:
        if kind == "audio":
            return [(f"♪ {count(len(ids), 'audio code')}", ids)]
        if kind != "text":
            return [(self._tokenizer.convert_ids_to_tokens(i), [i]) for i in ids]
        groups: list[tuple[list[str], list[int]]] = []
        for text, group in self._decode_whole_characters(ids):
            if not (groups and text and _modifies_previous(text[0])):
                groups.append(([], []))
            groups[-1][0].append(text)
            groups[-1][1].extend(group)
        return [("".join(texts), group) for texts, group in groups]

    def _decode_whole_characters(self, ids: list[int]) -> Iterator[tuple[str, list[int]]]:
        table = self._tokenizer.vocabulary.token_bytes
        text, unfinished, start = "", b"", 0
        for end, token_id in enumerate(ids, 1):
            data = unfinished + table[token_id]
            decoded, used = utf_8_decode(data, "replace", end == len(ids))
            text, unfinished = text + decoded, data[used:]
            if not unfinished:
                yield text, ids[start:end]
                text, start = "", end


def _modifies_previous(character: str) -> bool:
    """An accent, a vowel sign or a skin tone cannot be drawn apart from what it belongs to."""
    is_skin_tone = "\U0001f3fb" <= character <= "\U0001f3ff"
    return is_skin_tone or unicodedata.category(character).startswith("M")
