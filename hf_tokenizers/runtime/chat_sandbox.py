"""transformers' Jinja sandbox, with its globals and filters, made to keep tags and to pay for work.

Every attribute and call that `chat_inlining.py` does not write inline is checked here by Jinja's
`ImmutableSandboxedEnvironment`, as it is in transformers.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, partial, reduce, wraps
from typing import Any

from jinja2 import nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.filters import make_attrgetter
from jinja2.parser import Parser
from jinja2.runtime import Context, LoopContext, Macro, Markup, escape
from jinja2.sandbox import ImmutableSandboxedEnvironment
from transformers.utils.chat_template_utils import _compile_jinja_template

from .chat_budget import BUDGET, pay_for_loop
from .chat_filters import (
    TaggedHtml,
    as_html,
    follow,
    join_with,
    replace,
    to_text,
    write_json,
)
from .chat_inlining import InliningGenerator, PlainLoop, PlainNamespace
from .chat_spelling import TAG_END, TAG_START, Spelling
from .chat_tagged_text import TaggedData, TaggedText, ask, give_up, join

HTML_FILTERS = frozenset(("safe", "e", "escape", "forceescape"))
# These only pick or reorder what they are given, so its tags stay as they are.
_ARRANGING_FILTERS = frozenset(
    (
        *("attr", "d", "default", "dictsort", "first", "groupby", "items", "last", "list", "map"),
        *(
            "max",
            "min",
            "reject",
            "rejectattr",
            "reverse",
            "select",
            "selectattr",
            "sort",
            "unique",
        ),
    )
)
_CUTTING_METHODS = frozenset(("rsplit", "splitlines", "partition", "rpartition"))
_TAG_KEEPING_METHODS = frozenset(("strip", "lstrip", "rstrip", "split"))
# A template sees each of our types as the plain one that it stands for.
_PLAIN_TYPES = (
    (TaggedText, str),
    (TaggedHtml, Markup),
    (TaggedData, dict),
    (PlainLoop, LoopContext),
)
_HTML_CHARACTERS = "<>&'\""


@dataclass(slots=True)
class Surroundings:
    """What a render may know besides its variables."""

    now: datetime | None = None  # Stops the clock.
    marks_tags: bool = False  # Whether to show where `{% generation %}` starts and ends.
    dates: dict[str, str] = field(default_factory=dict)  # Each format read, with its result.


SURROUNDINGS: ContextVar[Surroundings] = ContextVar("surroundings")


class GenerationTags(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        call = nodes.Call(nodes.EnvironmentAttribute("write_generated"), [], [], None, None)
        return nodes.CallBlock(call, [], [], body).set_lineno(line)


class Sandbox(ImmutableSandboxedEnvironment):
    """The environment of one template."""

    code_generator_class = InliningGenerator
    intercepted_binops = frozenset(("*", "**", "%"))
    spelling: Spelling
    writes_html = False  # Whether the template uses one of `HTML_FILTERS`.

    def __init__(self) -> None:
        extensions: list[Any] = [GenerationTags, loopcontrols]
        # The optimiser would run the template's expressions while compiling, with no budget.
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=extensions, optimized=False
        )
        stock = _open_stock_environment()
        self.globals = {**stock.globals, "namespace": PlainNamespace, "strftime_now": _read_clock}
        self.globals["lipsum"] = _write_lorem_ipsum
        self.tests = {**stock.tests, "in": self.contains}
        self.filters = {
            **_wrap_stock_filters(),
            "length": _measure,
            "count": _measure,
            "string": _as_string,
            "trim": _trim,
            "replace": _replace,
            "tojson": _write_json,
            "join": self._join,
            "e": self._escape,
            "escape": self._escape,
            "forceescape": lambda value: self._escape(to_text(value)),
        }

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        for ours, plain_type in _PLAIN_TYPES:
            if isinstance(obj, ours) and not hasattr(plain_type, attr):
                return False
        return super().is_safe_attribute(obj, attr, value)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:  # type: ignore[override]
        kwargs.pop("_loop_vars", None)  # Only functions that take the context use these.
        kwargs.pop("_block_vars", None)
        if type(function) is Macro or function is PlainNamespace:
            return function(*args, **kwargs)
        method = getattr(function, "__wrapped__", function)  # The sandbox wraps `str.format`.
        owner = getattr(method, "__self__", None)
        name = getattr(method, "__name__", "")
        if isinstance(owner, str):
            return self._call_string_method(owner, name, args, kwargs)
        args = tuple(map(_exhaust, args))
        if isinstance(owner, (bytes, int)):
            BUDGET.get().pay_for_call(
                "translate" if name in ("join", "replace") else name, owner, args
            )
        return super().call(context, function, *args, **kwargs)

    def _call_string_method(
        self, text: str, name: str, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        args = list(map(_exhaust, args))
        if not isinstance(text, Markup):
            if name == "join" and len(args) == 1:
                return _join_within_budget(text, args[0])
            if name == "replace" and not kwargs:
                return _replace_within_budget(text, *args)
        BUDGET.get().pay_for_call(name, text, [*args, *kwargs.values()])
        if isinstance(text, TaggedText):
            if name in _TAG_KEEPING_METHODS:
                return getattr(text, name)(*args, **kwargs)
            if name in _CUTTING_METHODS:
                pieces = getattr(str, name)(text, *args, **kwargs)
                separator = next((each for each in args if isinstance(each, str)), None)
                return type(pieces)(text.cut_into(pieces, separator))
            if name in ("removeprefix", "removesuffix"):
                return text.cut_into([getattr(str, name)(text, *args)], args[0])[0]

        def call_method(subject: str, given: list[Any], named: dict[str, Any]) -> Any:
            return self.getattr(subject, name)(*given, **named)

        return follow(call_method, text, args, kwargs)

    def call_binop(self, context: Context, operator: str, left: Any, right: Any) -> Any:
        budget = BUDGET.get()
        if isinstance(left, int) and isinstance(right, int):
            if operator == "**" and abs(left) > 1:
                budget.pay_for_integer(left.bit_length() * right)
            elif operator == "*":
                budget.pay_for_integer(left.bit_length() + right.bit_length())
            return self.binop_table[operator](left, right)
        if operator == "*":
            count, repeated = (left, right) if isinstance(left, int) else (right, left)
            if isinstance(count, int):
                budget.spend_characters(budget.weigh(repeated) * max(count, 0))
        else:
            budget.pay_for_call(operator, left, right if isinstance(right, tuple) else [right])
        return follow(self.binop_table[operator], left, right)

    def _join(self, value: Iterable[Any], d: Any = "", attribute: Any = None) -> str:
        if attribute is not None:
            value = map(make_attrgetter(self, attribute), value)
        return _join_within_budget(to_text(d), list(map(to_text, value)))

    def _escape(self, value: Any) -> Markup:
        """A token of the template's own is escaped like any text, as it is in transformers."""
        if isinstance(value, Markup):
            return value
        text = to_text(value)
        BUDGET.get().spend_characters(len(text))
        return follow(lambda each: escape(self.spelling.restore(each, _HTML_CHARACTERS)), text)

    # The code that `chat_rewriting.py` puts into a template calls what follows. A template's own
    # text cannot name any of it.

    pay_for_loop = staticmethod(pay_for_loop)

    @staticmethod
    def pay_for_steps(steps: int) -> None:
        BUDGET.get().spend_steps(steps)

    @staticmethod
    def pay_for_container(container: Any) -> Any:
        BUDGET.get().weigh(container)
        return container

    @staticmethod
    def concat(strings: Sequence[str]) -> str:  # type: ignore[override]
        """The output of a macro or a block, or the terms of a sum."""
        strings = list(strings)
        BUDGET.get().spend_characters(sum(map(len, strings)))
        return join(strings)

    def concat_values(self, *values: Any) -> str:
        """The operator `~`."""
        return self.concat(list(map(to_text, values)))

    def add(self, *terms: Any) -> Any:
        """The operator `+`."""
        if self.writes_html:
            return reduce(self._add_two, terms)
        for term in terms:
            if not isinstance(term, str):
                return reduce(self._add_two, terms)
        return self.concat(terms)

    def _add_two(self, left: Any, right: Any) -> Any:
        if not (isinstance(left, str) and isinstance(right, str)):
            total = left + right
            if isinstance(total, (list, tuple, bytes)):
                BUDGET.get().spend_characters(len(total))
            return total
        if isinstance(left, Markup) or isinstance(right, Markup):
            return as_html(self.concat_values(self._escape(left), self._escape(right)))
        return self.concat((left, right))

    @staticmethod
    def contains(value: Any, seq: Any) -> bool:
        """The operator `in`. A plain string would not tell that it was searched for a text."""
        if isinstance(value, TaggedText) and isinstance(seq, str):
            return ask(operator.contains, seq, value)
        return value in seq

    @staticmethod
    def use_unwatched(value: Any) -> Any:
        """For an expression whose use of a text cannot be recorded."""
        give_up()
        return value

    @staticmethod
    def count_to_one(value: Any) -> int:
        """For a length that is only compared with 0, and so is the same for every text."""
        return 1 if isinstance(value, TaggedText) else _measure(value)

    @staticmethod
    def write_generated(caller: Callable[[], str]) -> str:
        """The body of `{% generation %}`."""
        if SURROUNDINGS.get().marks_tags:
            return join((TAG_START, caller(), TAG_END))
        return caller()


@cache
def _open_stock_environment() -> Any:
    return _compile_jinja_template("").environment


@cache
def _wrap_stock_filters() -> dict[str, Callable[..., Any]]:
    filters = _open_stock_environment().filters
    return {name: _wrap_filter(name, function) for name, function in filters.items()}


def _wrap_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    if name in _ARRANGING_FILTERS:
        return function
    passed = int(hasattr(function, "jinja_pass_arg"))  # Jinja passes its own state first.

    @wraps(function)
    def filter_with_tags(*args: Any, **kwargs: Any) -> Any:
        subject, *given = map(_exhaust, args[passed:])
        BUDGET.get().pay_for_call(name, subject, [*given, *kwargs.values()])
        bound = partial(function, *args[:passed])
        if name in ("batch", "slice"):  # They arrange too, but can pad.
            return bound(subject, *given, **kwargs)
        return follow(lambda each, more, named: bound(each, *more, **named), subject, given, kwargs)

    return filter_with_tags


def _exhaust(value: Any) -> Any:
    """What a generator gives must be seen, to be paid for and to find its tags."""
    if isinstance(value, Iterator) and not isinstance(value, LoopContext):
        return list(value)
    return value


def _measure(value: Any) -> int:
    if isinstance(value, (TaggedText, TaggedData)):
        return ask(len, value)
    return len(value)


def _as_string(value: Any) -> str:
    if isinstance(value, str):
        return value
    text = to_text(value)
    BUDGET.get().spend_characters(len(text))
    return text


def _trim(value: Any, chars: str | None = None) -> str:
    if isinstance(value, TaggedText):
        return value.strip(chars)
    if isinstance(value, Markup):
        return as_html(to_text(value).strip(chars))
    return _as_string(value).strip(chars)


def _replace(s: Any, old: Any, new: Any, count: int | None = None) -> str:
    return _replace_within_budget(*map(to_text, (s, old, new)), -1 if count is None else count)


def _replace_within_budget(text: str, old: str, new: str, count: int = -1) -> str:
    if not isinstance(new, str):
        raise TypeError(f"replace() needs a string, not {type(new).__name__}")
    BUDGET.get().spend_characters(len(text) + str.count(text, old) * len(new))
    return replace(text, to_text(old), to_text(new), count)


def _join_within_budget(separator: str, items: Iterable[str]) -> str:
    strings = list(items)
    BUDGET.get().spend_characters(sum(map(len, strings)) + len(separator) * len(strings))
    return join_with(separator, strings)


def _write_json(x: Any, ensure_ascii: bool = False, *args: Any, **kwargs: Any) -> str:
    budget = BUDGET.get()
    if args or kwargs:
        options = [*args, *kwargs.values()]
        if not all(map(_USUAL_JSON_OPTIONS.__contains__, options)):
            budget.pay_for_call("tojson", x, options)
    text = write_json(x, ensure_ascii, *args, **kwargs)
    budget.spend_characters(len(text))
    return text


_USUAL_JSON_OPTIONS = (None, 0, 1, 2, 4, (",", ":"), (", ", ": "))


def _read_clock(format: str) -> str:
    surroundings = SURROUNDINGS.get()
    BUDGET.get().pay_for_call("strftime_now", format, [])
    surroundings.now = surroundings.now or datetime.now()
    surroundings.dates[format] = surroundings.now.strftime(format)
    return surroundings.dates[format]


def _write_lorem_ipsum(n: int = 5, html: bool = True, min: int = 20, max: int = 100) -> str:
    BUDGET.get().spend_steps(100 * abs(n) * (abs(max) + 1))
    return _open_stock_environment().globals["lipsum"](n, html, min, max)
