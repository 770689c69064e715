"""Searches and cuts in strings that hold claimed tokens, with the results of ordinary strings.

A claimed token has a private first character, so `"<" in token` would be false. Each search
therefore runs on a *view*: the same string in its ordinary spelling, with the same positions. Only
the tokens that are sought whole stay claimed in it, so that text which spells one is no match.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import lru_cache
from typing import Any

from .chat_budget import BUDGET, CALL_STEPS, CHARACTERS_PER_STEP, SHORT_TEXT
from .chat_filters import follow, join_with, to_text
from .chat_spelling import SPELLING, Spelling, has_private
from .chat_tagged_text import TaggedText, ask, mark_unkeepable, plain


def make_view(text: str, claimed: Collection[str] = ()) -> str:
    """`text` in its ordinary spelling, but for the tokens in `claimed`."""
    if not has_private(text):
        return text
    view = SPELLING.get().restore_except(plain(text), claimed)
    if view == plain(text):
        return text
    if isinstance(text, TaggedText):
        mark_unkeepable()
    return view


def align(text: str, sought: str) -> tuple[str, str]:
    """The views of a text and of what is sought in it."""
    BUDGET.get().spend_steps((len(text) + len(sought)) // CHARACTERS_PER_STEP)
    if str.isascii(text) and str.isascii(sought):
        return text, sought
    spelling = SPELLING.get()
    if type(sought) is not str or len(sought) > SHORT_TEXT:
        claimed = spelling.name_claimed(plain(sought))
        return make_view(text, claimed), make_view(sought, claimed)
    if spelling.is_found_as_it_is(sought, text):
        return text, sought
    claimed, view = _read_sought(spelling, sought)
    return make_view(text, claimed), view


@lru_cache(maxsize=64)
def _read_sought(spelling: Spelling, sought: str) -> tuple[set[str], str]:
    """The tokens in a string, and its view. A template seeks the same few in every message."""
    claimed = spelling.name_claimed(sought)
    return claimed, spelling.restore_except(sought, claimed)


def are_equal(left: str, right: str) -> bool:
    if left == right:
        return True
    if not (has_private(left) or has_private(right)):
        return False
    spelling = SPELLING.get()
    claimed = spelling.name_claimed(plain(left)) | spelling.name_claimed(plain(right))
    return make_view(left, claimed) == make_view(right, claimed)


def find_key(mapping: Mapping[Any, Any], key: Any) -> Any:
    """The key of `mapping` that is `key` but for its claims, or else `key`."""
    if not isinstance(key, str) or key in mapping or SPELLING.get().is_inert(plain(key)):
        return key
    BUDGET.get().spend_steps(len(mapping) * (CALL_STEPS + len(key) // CHARACTERS_PER_STEP))
    alike = (each for each in mapping if isinstance(each, str) and len(each) == len(key))
    return next((each for each in alike if are_equal(each, key)), key)


def search(name: str, text: str, sought: str | tuple[str, ...], *bounds: int) -> Any:
    """A method such as `text.find(sought)`."""
    if isinstance(sought, tuple) and name.endswith("with"):
        return any(search(name, text, each, *bounds) for each in sought)
    return ask(getattr(str, name), *align(text, _require_string(sought)), *bounds)


def strip(name: str, text: str, characters: str | None = None, /) -> str:
    """`text.strip(characters)`, or `lstrip` or `rstrip`."""
    budget = BUDGET.get()
    if characters is None:
        budget.spend_steps(len(text) // CHARACTERS_PER_STEP)
        return getattr(text, name)()
    budget.spend_steps(len(text) * (1 + len(characters) // 8) // CHARACTERS_PER_STEP)
    if isinstance(characters, TaggedText):
        mark_unkeepable()
    characters = plain(make_view(characters))
    if SPELLING.get().is_inert(characters) or not has_private(text):
        return getattr(text, name)(characters)
    view = plain(make_view(text))
    kept = getattr(view, name)(characters)
    start = 0
    if name != "rstrip":
        start = len(view) - len(view.lstrip(characters))
    return text[start : start + len(kept)]


def remove_end(name: str, text: str, end: str, /) -> str:
    """`text.removeprefix(end)`, or `removesuffix`."""
    if name == "removeprefix":
        question = "startswith"
        span = (len(end), len(text))
    else:
        question = "endswith"
        span = (0, len(text) - len(end))
    if not search(question, text, _require_string(end)):
        return text
    return _cut(text, [span], end)[0]


def split(name: str, text: str, /, sep: str | None = None, maxsplit: int = -1) -> list[str]:
    """`text.split(sep, maxsplit)`, or `rsplit`."""
    if sep is None:
        return _cut_at_blanks(text, getattr(str, name)(text, None, maxsplit))
    view, separator = align(text, _require_string(sep))
    pieces = getattr(str, name)(view, separator, maxsplit)
    if not ask(str.__contains__, view, separator):
        return [text]
    return _cut(text, list(_list_spans(pieces, len(separator))), separator)


def split_lines(name: str, text: str, /, keepends: bool = False) -> list[str]:
    return _cut_at_blanks(text, str.splitlines(text, keepends))


def partition(name: str, text: str, sep: str, /) -> tuple[str, ...]:
    """`text.partition(sep)`, or `rpartition`."""
    view, separator = align(text, _require_string(sep))
    pieces = getattr(str, name)(view, separator)
    return tuple(_cut(text, list(_list_spans(pieces, 0)), separator))


def replace(name: str, text: str, old: str, new: str, count: int = -1, /) -> str:
    """`text.replace(old, new, count)`. What the template takes out by name is not lost."""
    new = _require_string(new)
    if not _require_string(old):
        mark_unkeepable()
        BUDGET.get().spend_characters((len(text) + 1) * (len(new) + 1))
        return follow(str.replace, text, "", new, count)
    pieces = split("split", text, old, count)
    if len(pieces) == 1:
        return text
    return join_with(new, pieces)


def _require_string(value: object) -> str:
    if not isinstance(value, str):
        raise TypeError(f"expected a string, not {type(value).__name__}")
    return to_text(value)


def _list_spans(pieces: Sequence[str], distance: int) -> Iterator[tuple[int, int]]:
    """Where the pieces of a string start and end, if they lie this far apart."""
    start = 0
    for piece in pieces:
        yield start, start + len(piece)
        start += len(piece) + distance


def _cut_at_blanks(text: str, pieces: Sequence[str]) -> list[str]:
    BUDGET.get().spend_steps(len(text) // CHARACTERS_PER_STEP)
    spans = []
    end = 0
    for piece in pieces:
        start = str.find(text, piece, end)
        end = start + len(piece)
        spans.append((start, end))
    return _cut(text, spans, "")


def _cut(text: str, spans: Sequence[tuple[int, int]], separator: str) -> list[str]:
    BUDGET.get().spend_steps(2 * len(spans))
    if isinstance(separator, TaggedText):
        mark_unkeepable()
    if isinstance(text, TaggedText):
        text.note_separator(plain(separator))
        return [text.cut(start, end) for start, end in spans]
    return [text[start:end] for start, end in spans]
