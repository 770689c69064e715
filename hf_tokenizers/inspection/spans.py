"""Ids grouped into what a reader sees as one thing: a token, a character, or a run of audio."""

import unicodedata
from codecs import utf_8_decode
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any, Literal

from ..terminal import as_text

Kind = Literal["text", "control", "audio"]

WHITESPACE_MARKS = {" ": "·", "\n": "↵", "\t": "⇥"}
# Text that holds a mark itself is escaped, so that a mark always means whitespace.
_VISIBLE = str.maketrans(
    WHITESPACE_MARKS | {mark: ascii(mark)[1:-1] for mark in WHITESPACE_MARKS.values()}
)
_SHOWN_AUDIO_IDS = 4


@dataclass(frozen=True)
class Span:
    kind: Kind
    text: str
    ids: tuple[int, ...]
    pieces: tuple[str, ...]  # The vocabulary's spelling of each id.
    trained: bool

    @property
    def visible_text(self) -> str:
        """One line, with nothing in it that is invisible or that a terminal would obey."""
        return as_text(self.text.translate(_VISIBLE) if self.kind == "text" else self.text).plain

    @property
    def visible_ids(self) -> str:
        """Brackets tell a control token from text that spells one, also without colour."""
        shown = self.ids[:_SHOWN_AUDIO_IDS] if self.kind == "audio" else self.ids
        listed = "+".join(map(str, shown)) + ("+…" if shown != self.ids else "")
        return listed if self.kind == "text" else f"[{listed}]"


@dataclass(frozen=True)
class Section:
    """A message, a block, or ids that the format adds."""

    title: str
    detail: str
    spans: list[Span]


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class SpanReader:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        self._control_ids = set(tokenizer.vocabulary.control_tokens.values())
        self._audio_ids = range(0)
        if hasattr(tokenizer, "semantic_begin_id"):
            self._audio_ids = range(tokenizer.semantic_begin_id, tokenizer.semantic_end_id + 1)

    def read(self, ids: Sequence[int], trained: Sequence[bool]) -> list[Span]:
        spans = []
        runs = groupby(zip(ids, trained, strict=True), lambda t: (self._classify(t[0]), t[1]))
        for (kind, is_trained), run in runs:
            for text, group in self._group(kind, [token_id for token_id, _ in run]):
                pieces = tuple(self._tokenizer.convert_ids_to_tokens(group))
                spans.append(Span(kind, text, tuple(group), pieces, is_trained))
        return spans

    def _classify(self, token_id: int) -> Kind:
        if token_id in self._audio_ids:
            return "audio"
        return "control" if token_id in self._control_ids else "text"

    def _group(self, kind: Kind, ids: list[int]) -> list[tuple[str, list[int]]]:
        if kind == "audio":
            return [(f"♪ {count(len(ids), 'audio code')}", ids)]
        if kind == "control":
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
