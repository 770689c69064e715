"""Keeping the control strings in a chat's own text from being read as tokens."""

from __future__ import annotations

import re
from collections.abc import Collection
from typing import Any

from .chat_placeholders import SHIELD
from .chat_sandbox import ChatTemplate, restore_marks
from .plain_text import match_any


class Marked(str):
    """Text with our marks in it, which survive when a template prints the dict that holds it."""

    def __repr__(self) -> str:
        return restore_marks(super().__repr__())


class Shields:
    """Puts a mark after the first character of whatever must not match as a token."""

    def __init__(self, reserved: Collection[str], template: ChatTemplate) -> None:
        self.initials = "".join(sorted({token[0] for token in reserved}))
        self._reserved, self._template = reserved, template
        self._token = re.compile(match_any(reserved))
        self._initial = re.compile(f"[{re.escape(self.initials)}]" if reserved else "(?!)")
        # A template that writes '<' + key + '>' would let a key complete a token.
        ends = {s[s.rindex(c) :] for s in template.strings for c in self.initials if c in s}
        self._unfinished = [e for e in ends if any(t.startswith(e) and t != e for t in reserved)]
        self._stems = set(map(_drop_punctuation, reserved)) if self._unfinished else set()

    def cover(self, text: str, allowed: Collection[str] = (), mark: str = SHIELD) -> str:
        """Shield each control string and marker but the `allowed` ones."""
        pieces, start, position = [], 0, 0
        while token := self._token.search(text, position):
            position = token.end() if token[0] in allowed else token.start() + 1
            if token[0] in self._reserved and token[0] not in allowed:
                pieces.append(text[start:position])
                start = position
        return Marked(mark.join([*pieces, text[start:]])) if pieces else text

    def cover_initials(self, text: str) -> str:
        """Shield all that could begin a token, however the template then changes the text."""
        return self._initial.sub(rf"\g<0>{SHIELD}", text)

    def cover_data(self, value: Any, allowed: Collection[str]) -> Any:
        """Shield names, keys, schemas and options, which the template sees as they are."""
        if isinstance(value, dict):
            return {
                self.cover_data(k, allowed): self.cover_data(v, allowed) for k, v in value.items()
            }
        if isinstance(value, list):
            return [self.cover_data(item, allowed) for item in value]
        if not isinstance(value, str):
            return value
        if self._initial.search(value):
            if value in self._template.strings or any(token in value for token in allowed):
                return self.cover(value, allowed)
            return Marked(self.cover_initials(value[0] + SHIELD + value[1:]))
        for start in self._unfinished:
            if _drop_punctuation(start + value) in self._stems or self._token.match(start + value):
                return Marked(value[:1] + SHIELD + value[1:]) if value else value
        return value


def _drop_punctuation(text: str) -> str:
    return text.rstrip("|>]/ \uff5c")
