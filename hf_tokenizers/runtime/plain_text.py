"""What text may hold, and the marks that keep it plain inside a rendered template.

`tokenizer.json` deletes ESCAPE before it encodes, so a control string that holds one is encoded as
text. It splits at CUT, as if the two sides had been encoded in separate calls.
"""

from __future__ import annotations

import re
from collections.abc import Collection
from functools import lru_cache
from hashlib import sha256

ESCAPE = "\ufdec\ufded"
CUT = "\ufdec\ufdee"
MAX_CHARACTERS = 16_000_000
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")  # transformers' three names.
# What a message can say besides its text, and no format here can write.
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
    if ESCAPE[0] in text and (ESCAPE in text or CUT in text):
        raise ChatError(
            "the text holds the noncharacter U+FDEC followed by U+FDED or U+FDEE, a mark that the "
            "tokenizer reserves; remove it",
            "reserved mark",
        )


def size_error(what: str) -> ChatError:
    return ChatError(f"{what} is over the limit of {MAX_CHARACTERS:,} characters", "too large")


def quote(text: str) -> str:
    """A Jinja expression for `text` that Python's, JavaScript's and C++'s engines read alike."""
    escapes = {"\\": "\\\\", "'": "\\'", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
    literal = "'" + text.translate(str.maketrans(escapes)) + "'"
    # Some engines look for tags with a regex, inside strings too.
    split = re.sub(r"(?<=\{)(?=[{%#])|(?<=[}%#])(?=\})", "' + '", literal)
    return literal if split == literal else f"({split})"


def with_escapes(
    template: str, control: Collection[str], markers: Collection[str], matched: Collection[str]
) -> str:
    """Fill in the strings that a generated template escapes. `matched` tokens must stay whole."""
    series: dict[str, list[str]] = {}
    for token in sorted(control):
        numbered = re.match(r"[<\[]\D+(?=\d)", token)
        series.setdefault(numbered[0] if numbered else token, []).append(token)
    strings, endings = [], set()
    for stem, tokens in series.items():
        shared = len(tokens) > 8 and not any(stem in token for token in (*matched, *markers))
        strings += [stem] if shared else tokens
        endings |= {re.split(r"\d", token)[-1] or token[-1] for token in tokens if shared}
    # A string that overlaps itself, as @@@ does, can match again after a replacement.
    strings += [s for s in strings for at in range(1, len(s)) if s.startswith(s[at:])]
    lists = {"control": strings, "marker": markers, "added": matched, "ending": endings}
    return re.sub(
        r"(?m)^(\{%- set (control|marker|added|ending)_strings = ).*",
        lambda line: f"{line[1]}[{', '.join(map(quote, sorted(lists[line[2]])))}] -%}}",
        template,
    )


@lru_cache(maxsize=32)
def template_digest(template: str) -> str:
    """Stored beside a generated template, to tell it from one that was edited or replaced."""
    return sha256(template.encode()).hexdigest()
