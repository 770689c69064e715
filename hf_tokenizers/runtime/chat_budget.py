"""How much work one render may do. Templates come from strangers, and Jinja sets no limit.

A template may nest lists freely, since a list only refers to its items. It pays for all that is
inside one when it prints, compares, hashes or passes it on.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, NoReturn

from jinja2.utils import Namespace

from .plain_text import MAX_CHARACTERS, ChatError

TOO_COSTLY = "too costly"
MAX_STEPS = 2_000_000_000
MAX_INTEGER_BITS = 16_384  # Python itself refuses to print much more.
MAX_NESTING = 200
CHARACTERS_PER_STEP = 64  # In a search or a copy.
CALL_STEPS = 20
SHORT_TEXT = 1024  # Stripping or searching a shorter one counts as one step.

# Filters and methods whose result is as large as a number in their arguments.
_PADDING = frozenset(("center", "ljust", "rjust", "zfill", "batch", "slice", "to_bytes"))
# These put an argument, or that many spaces, after each item, line or character.
_REPEATING = frozenset(
    ("expandtabs", "indent", "join", "replace", "tojson", "translate", "urlize", "wordwrap")
)
# These can copy the rest of their subject for each piece of it.
_QUADRATIC = frozenset(("striptags", "sum", "urlize", "wordwrap"))
# Their result can be many times as long as their subject.
GROWING = _PADDING | _REPEATING | {"format", "format_map"}
# The width and precision of a field, after its `%` or its `%(name)`.
_PERCENT_WIDTHS = re.compile(r"[%)][-+ #_^]*0*[-+ #0_^]*(\d*)\*?\.?(\d*)")


class Size(NamedTuple):
    """A value as it would be printed."""

    characters: int
    places: int  # Its items, each counted once for every level that it could be indented.


class Budget:
    """A step is one node of the template, run once. The limits grow with the chat, and with the
    square of its length, since real templates look at every message for each message."""

    __slots__ = ("characters", "longest", "steps")

    def __init__(self, messages: int, characters: int) -> None:
        steps = 1_000_000 + 100 * characters + (5_000 + 300 * messages) * messages
        self.steps = min(steps, MAX_STEPS)
        usual = 1_000_000 + 32 * characters + 1_000 * messages
        # Some templates write the tools before each message that equals the last question.
        repeated = min(messages * characters, MAX_CHARACTERS)
        self.longest = usual + repeated  # Any one value.
        self.characters = usual * (32 + messages)  # All values together.

    def spend_steps(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            _refuse("takes too many steps")

    def spend_characters(self, size: int) -> None:
        """Pay for a new string or list of this size."""
        self.characters -= size
        if size > self.longest or self.characters < 0:
            _refuse("makes too much text")

    def weigh(self, value: object) -> Size:
        """Pay for reading all of a value. A list can hold one long list many times."""
        characters = 0
        places = 0
        level = [value]
        for depth in range(1, MAX_NESTING):
            places += depth * len(level)
            level, own_characters = self._open_level(level)
            characters += own_characters
            if characters + places > self.longest:
                _refuse("makes too much text")
            if not level:
                self.spend_steps(characters // CHARACTERS_PER_STEP)
                return Size(characters + places, places)
        _refuse("nests its values too deeply")

    def _open_level(self, values: list[Any]) -> tuple[list[Any], int]:
        """What the containers among `values` hold, and the characters of the rest."""
        self.spend_steps(len(values))
        inner: list[Any] = []
        characters = 0
        for value in values:
            if isinstance(value, (str, bytes)):
                characters += len(value)
            elif isinstance(value, dict):  # Not its own methods, which would tag its texts.
                inner += dict.keys(value)
                inner += dict.values(value)
            elif isinstance(value, int):
                characters += value.bit_length() // 3
            elif isinstance(value, Namespace):
                inner.append(vars(value))
            elif isinstance(value, Mapping):
                inner += value.items()
            elif isinstance(value, Collection):
                inner += value
            else:
                characters += len(repr(value))
            if len(inner) + characters > self.longest:
                _refuse("makes too much text")
        return inner, characters

    def pay_for_call(self, name: str, subject: object, arguments: Sequence[object]) -> None:
        """Pay in advance for the most that a filter or method can do."""
        size = self.weigh(subject)
        given = self.weigh(arguments).characters
        self.spend_steps(CALL_STEPS + size.characters // 8)
        if name in _QUADRATIC:
            self.spend_steps(size.characters**2 // 4096)
        if name in _PADDING:
            self.spend_characters(_add_numbers(arguments))
        elif name in _REPEATING:
            places = _count_places(name, subject, size)
            self.spend_characters(places * (given + _add_numbers(arguments)))
        elif name == "round":
            check_integer_bits(4 * _add_numbers(arguments))
        elif name.endswith("strip"):
            self.spend_steps(size.characters * given // CHARACTERS_PER_STEP)

    def pay_for_percent(self, format: str, arguments: Sequence[object]) -> None:
        """Pay in advance for the most that `format % arguments` can make."""
        fields = str.count(format, "%")
        self.spend_steps(CALL_STEPS + len(format) // 8)
        size = len(format) + self.weigh(arguments).characters
        if str.__contains__(format, "%("):  # Each field may name the same value.
            size *= fields
        if str.__contains__(format, "*"):  # An argument may be a width.
            size += _add_numbers(arguments)
        for width, precision in _PERCENT_WIDTHS.findall(format):
            size += int(width or 0) + int(precision or 0)
        self.spend_characters(size)


def _add_numbers(arguments: Sequence[object]) -> int:
    return sum(abs(argument) for argument in arguments if isinstance(argument, int))


def _count_places(name: str, subject: object, size: Size) -> int:
    """How often one of `_REPEATING` can repeat its argument."""
    if name == "tojson":
        return 2 * size.places
    if name == "indent" and isinstance(subject, str):
        return len(str.splitlines(subject)) + 1
    return size.characters


BUDGET: ContextVar[Budget] = ContextVar("budget")


def check_integer_bits(bits: int) -> None:
    if bits > MAX_INTEGER_BITS:
        _refuse("makes too large a number")


def pay_for_steps(steps: int) -> None:
    """Outside a render it is free, since only our own code runs there."""
    if budget := BUDGET.get(None):
        budget.spend_steps(steps)


def pay_for_reading(value: Any) -> Any:
    BUDGET.get().weigh(value)
    return value


def pay_for_result(result: Any) -> Any:
    if isinstance(result, (str, bytes, list, tuple)):
        BUDGET.get().spend_characters(len(result))
    elif isinstance(result, int):
        check_integer_bits(result.bit_length())
    return result


def pay_for_loop(items: Any, steps: int) -> Iterable[Any]:
    """Pay for a loop whose body has this many steps: at once, where its length is known."""
    budget = BUDGET.get()
    if not hasattr(items, "__len__"):
        return _pay_for_each(iter(items), budget, steps)
    total = len(items) * steps
    # Jinja has no `while`, so templates loop over a huge range and break out early.
    if type(items) is range and total > budget.steps // 16:
        return _pay_for_each(iter(items), budget, steps)
    budget.spend_steps(total)
    return items


def _pay_for_each(items: Iterator[Any], budget: Budget, steps: int) -> Iterator[Any]:
    for item in items:
        budget.spend_steps(steps)
        yield item


def _refuse(reason: str) -> NoReturn:
    raise ChatError(f"the chat template {reason} for a chat of this size", TOO_COSTLY)
