"""Reasoning inside a reply's text, and delimiters that a reply merely mentions."""

from __future__ import annotations

import re
import unicodedata

from .chat_profile import Delimiters
from .chat_spelling import Token

_QUOTES = "\"'`\u2018\u2019\u201c\u201d"
_EMPHASIS = ("*", "_")
_WIDE_PAUSES = "\uff0c\u3001\uff1a\uff1b"  # Commas, a colon and a semicolon that hold their space.
# As the Unicode names of their letters begin.
_UNSPACED_SCRIPTS = ("CJK", "HIRAGANA", "KATAKANA", "THAI", "LAO", "KHMER", "MYANMAR")
_LINE_GOES_ON = re.compile(r"[ \t]*\S")
_FENCE = r"^[ \t]*(?:```|~~~)"


def find_delimiters(text: str, delimiters: Delimiters) -> list[Token]:
    """The delimiters that count. One inside a sentence or a code fence is a mention."""
    pattern = f"(?P<fence>{_FENCE})|{'|'.join(map(re.escape, delimiters))}"
    real: list[Token] = []
    mentioned: list[Token] = []
    paired: list[Token] = []  # Closings that are mentions only because their opening is.
    previous = None
    in_fence = False
    for found in re.finditer(pattern, text, re.MULTILINE):
        token = Token(found[0], *found.span())
        if found["fence"]:
            in_fence = not in_fence
        elif in_fence or _is_inside_sentence(text, token):
            mentioned.append(token)
        elif mentioned[-1:] == [previous] and _are_a_pair(text, mentioned[-1], token, delimiters):
            paired.append(token)
        else:
            real.append(token)
        previous = token
    is_closed = any(token.name == delimiters.closing for token in real)
    if not is_closed and text.lstrip().startswith(delimiters.opening):
        # As in `<think> Add. </think> 4`: what was opened must end somewhere.
        real += [token for token in paired + mentioned if token.name == delimiters.closing][:1]
    return sorted(real, key=lambda token: token.start)


def _are_a_pair(text: str, first: Token, second: Token, delimiters: Delimiters) -> bool:
    """As in `Write <think>...</think> first.`, but not in `What is <think> for?</think>It is...`"""
    if (first.name, second.name) != delimiters:
        return False
    between = text[first.end : second.start]
    stands_alone = between.startswith((" ", *_QUOTES))
    starts_answer = text[second.end : second.end + 1].isalnum()
    return not (stands_alone or starts_answer or "\n" in between)


def _is_inside_sentence(text: str, token: Token) -> bool:
    position = token.start
    if text.startswith(_EMPHASIS, token.end):
        while text.endswith(_EMPHASIS, 0, position):
            position -= 1
    start = position
    while start and text[start - 1] in " \t":
        start -= 1
    if start == 0 or text[start - 1] in "\r\n":
        return False
    previous = text[start - 1]
    if start < position or previous in _QUOTES or unicodedata.category(previous) == "Ps":
        return True
    return _needs_no_space(previous) and _LINE_GOES_ON.match(text, token.end) is not None


def _needs_no_space(character: str) -> bool:
    """Whether the next word of a sentence may follow it directly, as in Chinese or Thai."""
    name = unicodedata.name(character, "")
    return character in _WIDE_PAUSES or name.startswith(_UNSPACED_SCRIPTS)


def split_reasoning(text: str, delimiters: Delimiters) -> tuple[str, str] | None:
    """The reasoning and the answer, if the text starts with reasoning."""
    if not text.lstrip().startswith(delimiters.opening):
        return None
    opening, *others = find_delimiters(text, delimiters)
    for token in others:
        if token.name == delimiters.closing:
            return text[opening.end : token.start].strip("\n"), text[token.end :].lstrip()
    return None
