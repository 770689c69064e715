"""Placeholders, and a record of what a template does to them while it is traced.

Placeholders and the other marks here are made of lone surrogates. Checked text never holds one, so
no text can imitate them.
"""

from __future__ import annotations

import re
import secrets
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextvars import ContextVar
from datetime import datetime
from functools import lru_cache
from typing import Any, Literal, NamedTuple

OPENING = "\ud800"
PLACEHOLDER = re.compile("(\ud800[\ud801-\udbfc]{2})")
MAX_PLACEHOLDERS = 1020**2
TAG_START, TAG_END = "\udbfd\udbfd", "\udbfe\udbfe"  # Where `{% generation %}` starts and ends.
SHIELD = "\udbff\udbff"  # Stands inside a control string that is to stay text.
# A template tests a number's type, so the stand-in for one is a number that no text will hold.
_DIGITS = str(100_000 + secrets.randbelow(900_000))
_NUMBER = re.compile(rf"{_DIGITS}(\d{{7}})(?:4711|\.25)")


class Edit(NamedTuple):
    """Something that the template did to a placeholder, and that is done to the real text."""

    action: Literal["lstrip", "rstrip", "json", "ascii json", "dump"]
    argument: str | None = None  # The characters to strip, or the options of a dump, as JSON.


class Slot(NamedTuple):
    text: int  # Which of the chat's texts.
    edits: tuple[Edit, ...] = ()


class Sealed(Mapping[str, Any]):
    """Stands for a whole object, such as a call's arguments, that the template only writes as JSON.
    Objects with any keys then share one shape."""

    def __init__(self, placeholder: str) -> None:
        self._placeholder = placeholder

    def _open(self) -> dict[str, Any]:
        if trace := CURRENT_TRACE.get(None):
            trace.is_exact = False
        return {}

    def __getitem__(self, key: str) -> Any:
        return self._open()[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._open())

    def __len__(self) -> int:
        return len(self._open())

    def __bool__(self) -> bool:
        return True  # An empty object is never sealed.

    def __repr__(self) -> str:
        self._open()
        return OPENING


@lru_cache(maxsize=4096)
def spell(number: int) -> str:
    return f"\ud800{chr(0xD801 + number // 1020)}{chr(0xD801 + number % 1020)}"


def spell_number(number: int, like: float) -> float:
    digits = f"{_DIGITS}{number:07}"
    return int(f"{digits}4711") if isinstance(like, int) else float(f"{digits}.25")


def holds_placeholder(value: Any) -> bool:
    if isinstance(value, str):
        return OPENING in value or _DIGITS in value
    if isinstance(value, (int, float)):
        return abs(value) > 1e12 and _DIGITS in str(value)
    if isinstance(value, dict):
        value = value.items()
    elif isinstance(value, Sealed):
        return True
    return isinstance(value, Collection) and not isinstance(value, range) and _any_holds(value)


def _any_holds(values: Iterable[Any]) -> bool:
    return any(map(holds_placeholder, values))


class Trace:
    """What is learnt from rendering one chat. With no `constants`, the texts are real ones."""

    def __init__(self, now: datetime, count: int = 0, constants: Collection[str] | None = None):
        self.now, self.constants, self.watching = now, constants, constants is not None
        self.slots = {spell(number): Slot(number) for number in range(count)}
        self.marks_tags = False
        self.is_exact = True  # Whether every chat of this shape renders alike.
        self.new_constants: set[str] = set()
        self.compared: set[int] = set()  # Texts that were taken to differ from each other.
        self.clock: dict[str, str] = {}  # Each date format that the template read, with the result.

    def give_up_on(self, *values: Any) -> None:
        if self.watching and _any_holds(values):
            self.is_exact = False

    def replace_numbers(self, rendered: str) -> str:
        if self.watching and _DIGITS in rendered:
            rendered = _NUMBER.sub(lambda number: spell(int(number[1])), rendered)
            self.is_exact &= _DIGITS not in rendered
        return rendered

    def edit(self, placeholder: str, edit: Edit) -> str:
        slot = self.slots.get(placeholder)
        if slot is None or len(self.slots) >= MAX_PLACEHOLDERS:
            self.is_exact = False
            return placeholder
        if edit in slot.edits[-1:] and "strip" in edit.action:
            return placeholder
        self.slots[edited := spell(len(self.slots))] = Slot(slot.text, (*slot.edits, edit))
        return edited

    def dump(self, sealed: Sealed, options: str) -> str:
        return self.edit(sealed._placeholder, Edit("dump", options))

    def strip(self, stripped: str, method: str, characters: str | None = None) -> str:
        """A placeholder's text is never blank, so stripping whitespace ends inside it."""
        starts, ends = stripped.startswith(OPENING), stripped[-3:-2] == OPENING
        if characters and not characters.isspace() and (starts or ends or _DIGITS in stripped):
            self.is_exact = False
        if starts and method != "rstrip":
            stripped = self.edit(stripped[:3], Edit("lstrip", characters)) + stripped[3:]
        if ends and method != "lstrip":
            stripped = stripped[:-3] + self.edit(stripped[-3:], Edit("rstrip", characters))
        return stripped

    def search(self, text: str, constant: Any) -> None:
        """The template looks for `constant`. From now on no placeholder will hide it, so the answer
        is right unless a match could begin or end inside a placeholder's text."""
        if not isinstance(constant, str) or not constant or holds_placeholder(constant):
            self.is_exact = False
            return
        if constant not in (self.constants or ()):
            self.new_constants.add(constant)
        pieces = PLACEHOLDER.split(text)
        is_hidden = _DIGITS in text and not set(constant).isdisjoint("0123456789.-+")
        is_hidden |= not all(map(self._is_only_stripped, pieces[1::2]))
        for at in range(0, len(pieces), 2) if len(text) > 3 else ():
            literal, follows, precedes = pieces[at], at > 0, at < len(pieces) - 1
            for cut in range(1, len(constant)):
                is_hidden |= precedes and literal.endswith(constant[:cut])
                is_hidden |= follows and literal.startswith(constant[cut:])
            is_hidden |= follows and precedes and len(constant) > 1 and literal in constant[1:-1]
        self.is_exact &= not is_hidden

    def compare(self, left: Any, right: Any) -> None:
        """The template tests two values for equality."""
        if left is right or not (holds_placeholder(left) or holds_placeholder(right)):
            return
        if isinstance(left, dict) and isinstance(right, dict):
            self._compare_all((left[key], right[key]) for key in left if key in right)
        elif isinstance(left, (list, tuple)) and isinstance(right, (list, tuple)):
            self._compare_all(zip(left, right, strict=False))
        elif isinstance(left, str) and isinstance(right, str):
            self._compare_texts(*sorted((left, right), key=holds_placeholder))
        elif {type(left), type(right)} <= {int, float}:
            self.is_exact = False

    def _compare_all(self, pairs: Iterable[tuple[Any, Any]]) -> None:
        for left, right in pairs:
            self.compare(left, right)

    def _compare_texts(self, other: str, hidden: str) -> None:
        if not holds_placeholder(other):
            if other.strip():
                self.search(hidden, other)
        elif other != hidden:
            is_simple = self._is_only_stripped(other) and self._is_only_stripped(hidden)
            texts = {self.slots[other].text, self.slots[hidden].text} if is_simple else set()
            self.compared |= texts
            self.is_exact &= len(texts) == 2

    def _is_only_stripped(self, placeholder: str) -> bool:
        slot = self.slots.get(placeholder)
        return slot is not None and all("strip" in edit.action for edit in slot.edits)

    def look_in(self, container: Any, wanted: Any) -> None:
        if isinstance(container, str):
            if holds_placeholder(container) and wanted != "":
                self.search(container, wanted)
            self.give_up_on(wanted)
        elif isinstance(container, dict) and not holds_placeholder(wanted):
            self.is_exact &= not holds_placeholder("".join(map(str, container)))
        elif isinstance(container, Collection):
            self._compare_all((item, wanted) for item in container)
        else:
            self.is_exact = False

    def call_method(self, text: str, name: str, call: Callable[[], Any], *arguments: Any) -> Any:
        """The template calls a method of a string, or the filter that does the same."""
        result = call()
        if name == "join" and not isinstance(arguments[0], str):
            return result
        if not holds_placeholder(text):
            self.give_up_on(*(arguments[:1] if name == "replace" else arguments))
        elif name in ("strip", "lstrip", "rstrip"):
            self.give_up_on(*arguments)
            return self.strip(result, name, *arguments)
        elif name in _SEARCHES and 1 <= len(arguments) <= _SEARCHES[name]:
            for constant in arguments[0] if isinstance(arguments[0], tuple) else arguments[:1]:
                self.search(text, constant)
        else:
            self.is_exact = False
        return result


CURRENT_TRACE: ContextVar[Trace] = ContextVar("trace")
# Methods that only look for their first argument, with the most arguments for which that is so.
_SEARCHES = {"replace": 3, "split": 2, "rsplit": 2} | dict.fromkeys(
    ("startswith", "endswith", "partition", "rpartition", "removeprefix", "removesuffix", "count"),
    1,
)
