"""The template's own text between two slots, as ids. This is where a claimed token gets its id.

The same few gaps make up nearly every chat, so each is compiled once.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

from .chat_cache import Table
from .chat_spelling import CHAT_EDGE, PRIVATE, Spelling, Token, TokenFinder
from .plain_text import CUT, ESCAPE
from .vocabulary import Vocabulary

# What `tokenizers` takes for whitespace, beside a token that strips it.
_WHITESPACE = "".join(
    c for c in map(chr, range(0x3001)) if c.isspace() and c not in "\x1c\x1d\x1e\x1f"
)


# Where a character of a gap lies among the ids. As the first three values of a `Place`, but with 0
# for the gap's own ids, and 1 for those of the segment that its tail begins.
Spot = tuple[int, int, bytes]


_LONG_GAP = 40  # A longer one with no token seldom comes again, and is quick to make.
_TOKEN = "\ud800"  # Makes a token stand out from text with the same spelling.
_NO_SPOTS: dict[tuple[int, bool], Spot] = {}


@dataclass(slots=True)
class Gap:
    """`head` and `tail` are encoded together with the slots beside them. A gap with no token or cut
    is all head."""

    head: str
    ids: bytes | None  # From its first token through its last.
    tail: str
    middle: str  # The text of `ids`, as `apply_chat_template` writes it.
    tokens: Sequence[Token]  # Cuts and the chat's edges too.
    offsets: Sequence[int]  # Where each token starts in `ids`, in bytes.
    spots: dict[tuple[int, bool], Spot]  # Those asked for, by their distance from its end.


class GapCompiler:
    def __init__(self, spelling: Spelling, vocabulary: Vocabulary) -> None:
        self.spelling = spelling
        self.vocabulary = vocabulary
        self.reserved = TokenFinder(vocabulary.packed_tokens)
        self._known: Table[str, Gap] = vocabulary.cache.make_table()
        self._spelled: Table[str, str] = vocabulary.cache.make_table()

    def compile_all(self, texts: list[str]) -> list[Gap]:
        gaps = list(map(self._known.get, texts))
        if not all(gaps):
            pairs = zip(gaps, texts, strict=True)
            return [gap or self._known.get(text) or self._compile(text) for gap, text in pairs]
        return gaps  # type: ignore[return-value]

    def find_tokens(self, text: str) -> list[Token]:
        """The claimed tokens that this vocabulary has ids for, and the cuts."""
        ids = self.vocabulary.packed_tokens
        claimed = self.spelling.find_claimed(text)
        tokens = [token for token in claimed if token.name in ids or token.name == CUT]
        if text.startswith(CHAT_EDGE):
            tokens.insert(0, Token(CHAT_EDGE, 0, 1))
        if text.endswith(CHAT_EDGE):
            tokens.append(Token(CHAT_EDGE, len(text) - 1, len(text)))
        return tokens

    def clean(self, text: str) -> str:
        """Some of a gap as the engine is given it."""
        if text.isascii():
            return text
        return PRIVATE.sub("", self.spelling.restore(text)).replace(ESCAPE, "")

    def spell(self, text: str) -> str:
        """A gap in a form that can be compared wherever the slots fall: cleaned, but with a sign
        before each token."""
        spelled = self._spelled.get(text)
        if spelled is None:
            starts = [0, *(token.start for token in self.find_tokens(text)), len(text)]
            spelled = _TOKEN.join([self.clean(text[start:end]) for start, end in pairwise(starts)])
            self._spelled.keep(text, spelled, 2 * len(text))
        return spelled

    def _compile(self, text: str) -> Gap:
        """A gap can hold numbers or tools that never come again. So only what follows its first
        private character is kept at once."""
        first = None if text.isascii() else PRIVATE.search(text)
        if first is None:
            gap = _make_plain_gap(text.replace(ESCAPE, ""))
        elif first.start() > 0:
            (rest,) = self.compile_all([text[first.start() :]])
            gap = _put_before(text[: first.start()], rest)
        elif tokens := self.find_tokens(text):
            gap = self._compile_tokens(text, tokens)
        else:
            gap = _make_plain_gap(self.clean(text))
        is_fixed = first is not None and first.start() == 0
        is_worth_keeping = gap.ids is not None or len(text) < _LONG_GAP
        if is_fixed or (is_worth_keeping and self.vocabulary.cache.has_seen(text)):
            self._known.keep(text, gap, 3 * len(text), entries=2 + len(gap.tokens))
        return gap

    def _compile_tokens(self, text: str, tokens: list[Token]) -> Gap:
        neighbours = list(pairwise(tokens))
        inner = [self.clean(text[left.end : right.start]) for left, right in neighbours]
        segments = [
            self.adjust(each, left.name, right.name)
            for each, (left, right) in zip(inner, neighbours, strict=True)
        ]
        encoded = self.vocabulary.encode_remembered(segments)
        ids = bytearray()
        middle: list[str] = []
        offsets = []
        for token, following, its_ids in zip(tokens, [*inner, ""], [*encoded, b""], strict=True):
            offsets.append(len(ids))
            ids += self.vocabulary.packed_tokens.get(token.name, b"") + its_ids
            middle += (token.name.replace(CHAT_EDGE, ""), self.escape(following))
        head = self.clean(text[: tokens[0].start])
        tail = self.clean(text[tokens[-1].end :])
        return Gap(head, bytes(ids), tail, "".join(middle), tokens, offsets, {})

    def adjust(self, text: str, after: str, before: str | None) -> str:
        """A segment's text as it would be if the whole chat were encoded at once. It stands between
        the tokens `after` and `before`."""
        vocabulary = self.vocabulary
        if after in vocabulary.strips_right:
            text = text.lstrip(_WHITESPACE)
        if before in vocabulary.strips_left:
            text = text.rstrip(_WHITESPACE)
        if after == CHAT_EDGE and text and not text.startswith((" ", "\u2581")):
            text = vocabulary.first_prefix + text
        return text

    def escape(self, text: str) -> str:
        """Text that must stay text when this tokenizer encodes it along with real tokens."""
        if self.reserved.occur_in(text):
            return self.reserved.escape(text)
        if self.vocabulary.folds_into_token(text):
            return text + ESCAPE  # Any mark makes our `encode` match tokens only as spelled.
        return text

    def find_spot(self, gap: Gap, text: str, position: int, rounds_up: bool) -> Spot:
        """`position` is in the gap's `text`, and not before its first token."""
        assert gap.ids is not None
        number = bisect_right(gap.tokens, position, key=lambda token: token.start) - 1
        token = gap.tokens[number]
        if position < token.end:
            return 0, gap.offsets[number], b""
        before = self.adjust(self.clean(text[token.end : position]), token.name, None)
        (prefix,) = self.vocabulary.encode_remembered([before])
        if number < len(gap.tokens) - 1:
            start = gap.offsets[number] + len(self.vocabulary.packed_tokens.get(token.name, b""))
            inner = gap.ids[start : gap.offsets[number + 1]]
            return 0, start + self.vocabulary.measure(inner, prefix, rounds_up), b""
        if prefix:
            return 1, len(prefix), prefix
        return 0, len(gap.ids), b""


def _make_plain_gap(text: str) -> Gap:
    return Gap(text, None, "", "", (), (), _NO_SPOTS)


def _put_before(text: str, gap: Gap) -> Gap:
    """The gap with some plain text in front. Its spots stay, as they are counted from its end."""
    size = len(text)
    tokens = [Token(name, start + size, end + size) for name, start, end in gap.tokens]
    head = text.replace(ESCAPE, "") + gap.head
    return Gap(head, gap.ids, gap.tail, gap.middle, tokens, gap.offsets, gap.spots)
