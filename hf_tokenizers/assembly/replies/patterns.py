"""Literal text as patterns for the `regex` package. A pattern, once written, is only ever joined
to others."""

from collections.abc import Iterable
from typing import Literal

import regex

from ...runtime.reply_text import END
from .grammar import CALL_ID, KEY, NAME
from .units import Units, split_spaces

ANY_NAME = r"[\w.:/-]{1,256}"
CAPTURE_NAME = f"(?P<name>{ANY_NAME})"
AT_REPLY_START = r"\A\s{0,4}"
AT_REPLY_END = rf"\u{ord(END):04x}"  # As an escape, since JSON cannot hold the character.

# What to do with the blanks for a call's name and id. "skip" matches any. "capture" puts them in
# groups, and a name that is written twice must agree. "repeat" follows a text that captured it.
Blanks = Literal["skip", "capture", "repeat"]


def escape(text: str) -> str:
    return regex.escape(text, literal_spaces=True)


def any_of(patterns: Iterable[str]) -> str:
    """With no patterns, it never matches."""
    return f"(?:{'|'.join(dict.fromkeys(patterns)) or '(?!)'})"


def any_text(texts: Iterable[str]) -> str:
    return any_of(map(escape, texts))


def up_to(spaces: str) -> str:
    """Matches the whitespace that a template writes beside a text, or less of it. Any more is the
    text's own."""
    return "".join(f"{escape(space)}?" for space in spaces)


def delimiter(text: str) -> str:
    """Matches `text`, with or without the whitespace at its ends."""
    before, core, after = split_spaces(text)
    return up_to(before) + escape(core) + up_to(after)


def stop_and_rest(stop_tokens: Iterable[str]) -> str:
    """transformers' parser goes on after a field closes, so a stop swallows all that follows."""
    return any_text(stop_tokens) + ".*"


def exact(text: str, blanks: Blanks = "skip") -> str:
    """Matches `text`, with its blanks filled in."""
    pattern = ""
    for piece in regex.split(f"({NAME}|{CALL_ID})", text):
        if piece not in (NAME, CALL_ID):
            pattern += escape(piece)
        elif blanks == "skip":
            pattern += ANY_NAME
        elif piece == CALL_ID:
            pattern += f"(?P<id>{ANY_NAME})"
        elif blanks == "capture":
            pattern += CAPTURE_NAME
            blanks = "repeat"
        else:
            pattern += "(?P=name)"
    return pattern


def loose(text: str, units: Units, blanks: Blanks = "skip") -> str:
    """Like `exact`, with any whitespace between the units, and any number for the numbers, which
    count calls."""
    patterns = []
    for unit in units.split(text):
        if unit.isdigit():
            patterns.append(r"\d+")
        elif not unit.isspace():
            patterns.append(exact(unit, blanks))
        if NAME in unit and blanks == "capture":
            blanks = "repeat"
    return r"\s*+".join(patterns)


def value_tag(text: str) -> str:
    """Matches a tag beside a pair's value, with any whitespace inside. It may repeat the key."""
    words = ("(?P=key)".join(map(escape, word.split(KEY))) for word in text.split())
    return r"\s*".join(words)
