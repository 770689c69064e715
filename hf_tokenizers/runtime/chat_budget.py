"""How much work one render may do. Templates come from strangers, and Jinja sets no limit."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NoReturn

from .plain_text import ChatError

TOO_COSTLY = "too costly"
MAX_STEPS = 2_000_000_000
MAX_INTEGER_BITS = 16_384  # Python itself refuses to print much more.
_CALL_STEPS = 20
# Filters and methods whose result is as large as a number in their arguments.
_PADDING = frozenset(("center", "ljust", "rjust", "zfill", "batch", "slice", "to_bytes"))
# These put an argument, or that many spaces, after each item, line or character.
_REPEATING = frozenset(("indent", "expandtabs", "wordwrap", "translate", "urlize", "tojson", "sum"))
_FORMATTING = frozenset(("format", "format_map", "%", "strftime_now"))
_FORMAT_WIDTH = re.compile(r"[%:][^\w{}%]{0,4}\w?[<>^=]?\d*?\.?(\d+)")


class Budget:
    """A step is one node of the template, run once. The limits grow with the chat, and with the
    square of its length, since real templates look at every message for each message."""

    __slots__ = ("characters", "longest", "steps")

    def __init__(self, messages: int, characters: int) -> None:
        steps = 1_000_000 + 100 * characters + (5_000 + 300 * messages) * messages
        self.steps = min(steps, MAX_STEPS)
        self.longest = 1_000_000 + 32 * characters + 1_000 * messages  # Any one value.
        self.characters = self.longest * (32 + messages)  # All values together.

    def spend_steps(self, steps: int) -> None:
        self.steps -= steps
        if self.steps < 0:
            _refuse("takes too many steps")

    def spend_characters(self, size: int) -> None:
        """Pay for a string or a list of this size."""
        self.characters -= size
        if size > self.longest or self.characters < 0:
            _refuse("makes too much text")

    def weigh(self, value: Any) -> int:
        """Pay for a value as it would be printed. A list can hold one long list many times."""
        size = 0
        waiting = [value]
        while waiting and size <= self.longest:
            item = waiting.pop()
            if isinstance(item, (str, bytes, range)):
                size += len(item) + 1
            elif isinstance(item, dict):
                size += len(item) + 1
                waiting += dict.items(item)
            elif isinstance(item, (list, tuple)):
                size += len(item) + 1
                waiting += item
                self.spend_steps(1)
        self.spend_characters(size)
        return size

    def pay_for_call(self, name: str, subject: Any, arguments: Sequence[Any]) -> None:
        """Pay in advance for the most that a filter, method or operator can make."""
        self.spend_steps(_CALL_STEPS)
        size = self.weigh(subject)
        given = self.weigh(arguments) if arguments else 0
        numbers = [abs(each) for each in arguments if isinstance(each, int)]
        if name in _PADDING:
            self.spend_characters(max(numbers, default=0))
        elif name in _REPEATING:
            self.spend_characters(_count_places(name, subject, size) * (given + sum(numbers)))
        elif name in _FORMATTING and isinstance(subject, str):
            widths = map(int, _FORMAT_WIDTH.findall(subject))
            fields = str.count(subject, "%") + str.count(subject, "{")
            takes_width = re.search(r"%[^a-z]*\*|:[^{}]*\{", subject)
            self.spend_characters(sum(widths) + fields * (given + bool(takes_width) * sum(numbers)))
        elif name == "round":
            self.pay_for_integer(4 * max(numbers, default=0))

    def pay_for_integer(self, bits: int) -> None:
        if bits > MAX_INTEGER_BITS:
            _refuse("makes too large a number")


def _count_places(name: str, subject: Any, size: int) -> int:
    if name == "indent" and isinstance(subject, str):
        return len(str.splitlines(subject)) + 1
    return size


BUDGET: ContextVar[Budget] = ContextVar("budget")


def pay_for_loop(items: Iterable[Any], steps: int) -> Iterable[Any]:
    """Pay for a loop whose body has this many steps: at once, where its length is known."""
    budget = BUDGET.get()
    if hasattr(items, "__len__"):
        budget.spend_steps(len(items) * steps)  # type: ignore[arg-type]
        return items
    return _pay_for_each(iter(items), budget, steps)


def _pay_for_each(items: Iterator[Any], budget: Budget, steps: int) -> Iterator[Any]:
    for item in items:
        budget.spend_steps(steps)
        yield item


def _refuse(reason: str) -> NoReturn:
    raise ChatError(f"the chat template {reason} for a chat of this size", TOO_COSTLY)
