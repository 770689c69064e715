"""Why text cannot become a token: only a *claimed* token gets its id.

To claim a token is to replace its first character with a private one. Private characters are lone
surrogates, which checked text never holds, so no text can imitate a claim, however a template
slices, joins or filters it. The tokens in a template's own strings are claimed when it is compiled.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator
from contextvars import ContextVar
from typing import NamedTuple

from .plain_text import CUT, ESCAPE, match_any

# The private characters that claim no token.
SLOT = "\udbff"  # In a layout: a message's text stands here.
STAND_IN = "\udbfe"  # Around the number that takes a text's place while a filter runs.
TAG_START, TAG_END = "\udbfd", "\udbfc"  # Where `{% generation %}` starts and ends.
CHAT_EDGE = "\udbfb"  # Before and after a whole chat.
UNCLAIMED = "\udbfa"  # Inside a token in a template that we write, to keep it text.
PRIVATE = re.compile("[\ud800-\udfff]")

# Datasets write inline reasoning so, whatever model they are for. These are claimed even where they
# are no tokens, so that a template cannot cut a reply at one that is merely mentioned.
THINK, THINK_END = "<think>", "</think>"

_CLAIMING = range(0xD800, 0xDBFA)
_DIGIT = re.compile(r"\d")
_FORMAT_FIELD = re.compile(r"(?=%[sd(]|\{\w*\})")
# A backslash, or a surrogate that is not half of a pair, as `repr` and ASCII-only JSON write them.
_ESCAPED = re.compile(r"\\\\|\\u(d[89ab]..)(?!\\ud[c-f])")


class Token(NamedTuple):
    """A claimed token in a string."""

    name: str
    start: int
    end: int


class TokenFinder:
    """Looks for the ordinary spellings of some tokens."""

    def __init__(self, tokens: Collection[str]) -> None:
        self.tokens = frozenset(tokens)
        self.initials = tuple(sorted({token[0] for token in tokens}))
        self._pattern = re.compile(match_any(tokens))
        self._longest = max(map(len, tokens), default=0)

    def occur_in(self, text: str) -> bool:
        for initial in self.initials:  # Far quicker than the search, which few texts need.
            if initial in text:
                return any(self.find_all(text))
        return False

    def find_all(self, text: str) -> Iterator[Token]:
        """Each token in turn, the longest where several start at one place."""
        position = 0
        while found := self._pattern.search(text, position):
            token = self._read(found)
            position = token.end if token else found.start() + 1
            if token:
                yield token

    def find_at(self, text: str, position: int) -> Token | None:
        found = self._pattern.match(text, position)
        return self._read(found) if found else None

    def _read(self, found: re.Match[str]) -> Token | None:
        """The pattern also matches numbers that no token has. A shorter token may start there."""
        for size in range(min(len(found[0]), self._longest), 0, -1):
            if found[0][:size] in self.tokens:
                return Token(found[0][:size], found.start(), found.start() + size)
        return None

    def escape(self, text: str) -> str:
        """Put the escape mark into each token, even where two overlap, so that none matches."""
        pieces = []
        start = position = 0
        while found := self._pattern.search(text, position):
            position = found.start() + 1
            if self._read(found):
                pieces.append(text[start:position])
                start = position
        return ESCAPE.join([*pieces, text[start:]])


class Spelling:
    """The private characters of one template on one vocabulary. There are three kinds:

    - `_own`, one for each token: it can only ever become that token.
    - `_shared`, one for each initial such as "<": for the whole tokens that got none of their own,
      since numbered ones come in thousands.
    - `_begun`, one for each initial: for the start of a token that the template completes.
    """

    def __init__(self, tokens: Collection[str], literals: Iterable[str]) -> None:
        self.finder = TokenFinder({*tokens, THINK, THINK_END, CUT})
        self._sorted = sorted(tokens)
        self._longest = max(map(len, tokens), default=0)
        self._initial_of: dict[str, str] = {}  # What each private character stands for.
        self._begun = {initial: self._allot(initial) for initial in self.finder.initials}
        self._shared = {initial: self._allot(initial) for initial in self.finder.initials}
        # A token has a character to itself, while there is room. So it stays that token or none,
        # even if the template deletes the rest of it and a caller's string follows.
        named = {token.name for text in literals for token in self.finder.find_all(text)}
        unnumbered = {token for token in self.finder.tokens if not _DIGIT.search(token)}
        wanted = [*sorted(named), *sorted(unnumbered - named)]
        room = len(_CLAIMING) - len(self._initial_of)
        self._own = {token: self._allot(token[0]) for token in wanted[:room]}
        # For each claimed token, the first character that it has when it is put together instead.
        self._whole = {self.claim_token(token): self._begun[token[0]] for token in self._own}
        self._initials = frozenset((*self.finder.initials, *self._initial_of))
        self._owners = {private: token.lower() for token, private in self._own.items()}

    def _allot(self, initial: str) -> str:
        if len(self._initial_of) == len(_CLAIMING):
            raise ValueError(f"the added tokens begin with over {len(_CLAIMING):,} characters")
        private = chr(_CLAIMING[len(self._initial_of)])
        self._initial_of[private] = initial
        return private

    def claim_token(self, token: str) -> str:
        private = self._own.get(token) or self._shared[token[0]]
        return private + token[1:]

    def claim(self, text: str) -> str:
        """Claim every token in a string that is the template's own."""
        pieces: list[str] = []
        position = 0
        for token in self.finder.find_all(text):
            pieces += (text[position : token.start], self.claim_token(token.name))
            position = token.end
        return "".join([*pieces, text[position:]])

    def claim_beginnings(self, literal: str, shortest: int) -> str:
        """Claim the start of a token that the template goes on to complete, as in
        `'<|' + role + '|>'` or `'<|%s|>' % role`, if it has at least `shortest` characters."""
        *formatted, last = _FORMAT_FIELD.split(literal)
        pieces = [self._claim_end(piece, 1) for piece in formatted]
        return "".join([*pieces, self._claim_end(last, shortest)])

    def _claim_end(self, text: str, shortest: int) -> str:
        for start in range(max(0, len(text) - self._longest), len(text) - shortest + 1):
            if text[start] in self._begun and self._begins_token(text[start:]):
                return text[:start] + self._begun[text[start]] + text[start + 1 :]
        return text

    def _begins_token(self, text: str) -> bool:
        following = bisect_right(self._sorted, text)
        return following < len(self._sorted) and self._sorted[following].startswith(text)

    def restore(self, text: str, initials: Collection[str] | None = None) -> str:
        """The ordinary spelling, of the same length. With `initials`, of those characters alone."""
        if text.isascii():
            return text
        for private in set(PRIVATE.findall(text)).intersection(self._initial_of):
            if initials is None or self._initial_of[private] in initials:
                text = text.replace(private, self._initial_of[private])
        return text

    def restore_except(self, text: str, names: Collection[str]) -> str:
        """The ordinary spelling, in which only the tokens with these names stay claimed."""
        restored = self.restore(text)
        if not names:
            return restored
        pieces: list[str] = []
        position = 0
        for token in self.find_claimed(text):
            if token.name in names:
                pieces += (restored[position : token.start], self.claim_token(token.name))
                position = token.end
        return "".join([*pieces, restored[position:]])

    def is_inert(self, text: str) -> bool:
        """Whether no claim can change where this string is found, or what it equals."""
        return self._initials.isdisjoint(text)

    def is_found_as_it_is(self, sought: str, text: str) -> bool:
        """Whether a plain search is right. A token that was put together has another claim."""
        if begun := self._whole.get(sought):
            return not str.__contains__(text, begun)
        return self.is_inert(sought)

    def name_claimed(self, text: str) -> set[str]:
        if not has_private(text):
            return set()
        return {token.name for token in self.find_claimed(text)}

    def find_claimed(self, text: str, named_only: bool = False) -> list[Token]:
        """The tokens in a rendered string. Nothing else ever gets a control token's id.

        `named_only` leaves out those that the template began and something else completed."""
        tokens: list[Token] = []
        restored = self.restore(text)
        for private in PRIVATE.finditer(text):
            token = self.finder.find_at(restored, private.start())
            if token is None or (tokens and token.start < tokens[-1].end):
                continue
            if self._may_become(private[0], token.name, named_only):
                tokens.append(token)
        return tokens

    def _may_become(self, private: str, token: str, named_only: bool) -> bool:
        if private in self._owners:  # A template may change the case of its own tokens.
            return self._owners[private] == token.lower()
        if private == self._begun[token[0]]:
            return not named_only
        return private == self._shared[token[0]]


SPELLING: ContextVar[Spelling] = ContextVar("spelling")  # Of the template that is being rendered.


def has_private(text: str) -> bool:
    if str.isascii(text):
        return False
    try:
        str.encode(text)  # Far quicker than a search.
    except UnicodeEncodeError:
        return True
    return False


def unescape_private(text: str) -> str:
    """Undo what `repr` and ASCII-only JSON do to private characters."""

    def unescape(found: re.Match[str]) -> str:
        if found[1] is None:
            return found[0]
        return chr(int(found[1], 16))

    if "\\ud" not in text:
        return text
    return _ESCAPED.sub(unescape, text)
