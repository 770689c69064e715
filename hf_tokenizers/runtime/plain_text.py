"""What text may hold, and the marks that keep it plain inside a rendered template.

A tokenizer deletes ESCAPE before it encodes, so a control string that holds one is encoded as text.
It splits at CUT, as if the two sides had been encoded in separate calls.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

ESCAPE = "\ufdec\ufded"
CUT = "\ufdec\ufdee"
MAX_CHARACTERS = 16_000_000
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")  # transformers' three names.
# What a message can say besides its text, and no built-in format can write.
FOREIGN_KEYS = ("tool_calls", "function_call", "tools", "images", "audio", "refusal")


class ChatError(ValueError):
    """Input that cannot be encoded. `cause` names its kind in a few words, for reports."""

    def __init__(self, message: str, cause: str = "malformed message") -> None:
        super().__init__(message)
        self.cause = cause

    def at(self, place: str) -> ChatError:
        return ChatError(f"{place}: {self}", self.cause)


def check_text(text: str) -> None:
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise ChatError(
            f"character {error.start + 1} is a lone surrogate (U+{ord(text[error.start]):04X}), "
            "which is not text; remove it or decode the source again",
            "lone surrogate",
        ) from None
    refuse_marks(text)


def refuse_marks(text: str) -> None:
    if ESCAPE[0] in text and (ESCAPE in text or CUT in text):
        raise ChatError(
            "the text holds the noncharacter U+FDEC followed by U+FDED or U+FDEE, a mark that the "
            "tokenizer reserves; remove it",
            "reserved mark",
        )


def size_error(what: str, limit: int = MAX_CHARACTERS, unit: str = "characters") -> ChatError:
    return ChatError(f"{what} is over the limit of {limit:,} {unit}", "too large")


def match_any(strings: Iterable[str]) -> str:
    """A regex for the longest of `strings`. Numbered tokens come in thousands, so they share one
    branch, which also matches the numbers that are missing from their series."""
    ordered = sorted(strings, key=lambda string: (-len(string), string))
    escaped = re.escape("\ud800".join(ordered))  # All at once, parted by what no token holds.
    branches = re.sub("(?<=[^\\d\ud800])\\d+(?=[^\\d\ud800])", r"\\d+", escaped).split("\ud800")
    return "|".join(dict.fromkeys(branches)) or "(?!)"
