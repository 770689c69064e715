"""transformers' Jinja sandbox, with its globals, filters and tests.

Every attribute and call that `chat_inlining.py` does not write inline is checked here by Jinja's
`ImmutableSandboxedEnvironment`, as it is in transformers.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from contextvars import ContextVar
from dataclasses import dataclass, field
from datetime import datetime
from functools import cache, lru_cache, partial
from typing import Any

from jinja2 import Environment, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.parser import Parser
from jinja2.runtime import Context, Markup
from jinja2.sandbox import ImmutableSandboxedEnvironment
from transformers.utils.chat_template_utils import _compile_jinja_template

from .chat_budget import BUDGET, CALL_STEPS, pay_for_result
from .chat_builtins import adapt_filters, adapt_tests, call_string_method, exhaust
from .chat_filters import TaggedHtml, as_html, refuse_private, to_text
from .chat_inlining import DICT_METHODS, InliningGenerator
from .chat_operators import compare, concat_strings
from .chat_plain_objects import Macro, PlainNamespace
from .chat_searching import find_key
from .chat_spelling import TAG_END, TAG_START, Spelling
from .chat_tagged_text import TaggedData, TaggedText, join, mark_unkeepable, plain

# A template sees each of our types as the plain one that it stands for.
_USUAL_DATE_FORMAT = re.compile(r"\D{0,64}")  # It is short, and no field has a width.
_PLAIN_TYPES = ((TaggedText, str), (TaggedHtml, Markup), (TaggedData, dict))


@dataclass(slots=True)
class Surroundings:
    """What a render may know besides its variables."""

    now: datetime | None = None  # Stops the clock.
    shows_generation_tags: bool = False  # Whether to show where `{% generation %}` starts and ends.
    dates: dict[str, str] = field(default_factory=dict)  # Each format read, with its result.


SURROUNDINGS: ContextVar[Surroundings] = ContextVar("surroundings")


class GenerationTags(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Parser) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        call = nodes.Call(nodes.EnvironmentAttribute("write_generated"), [], [], None, None)
        return nodes.CallBlock(call, [], [], body).set_lineno(line)


def write_generated(caller: Callable[[], str]) -> str:
    """The body of `{% generation %}`."""
    if SURROUNDINGS.get().shows_generation_tags:
        return join((TAG_START, caller(), TAG_END))
    return caller()


class Sandbox(ImmutableSandboxedEnvironment):
    """The environment of one template."""

    code_generator_class = InliningGenerator
    concat = staticmethod(concat_strings)
    spelling: Spelling
    writes_html = False  # Whether the template can make Jinja's `Markup`, as with `safe`.

    def __init__(self) -> None:
        extensions: list[Any] = [GenerationTags, loopcontrols]
        # The optimiser would run the template's expressions while compiling, with no budget.
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=extensions, optimized=False
        )
        stock = _open_stock_environment()
        self.filters = adapt_filters(stock.filters)
        self.tests = adapt_tests(stock.tests)
        self.globals = {
            **stock.globals,
            "namespace": PlainNamespace,
            "strftime_now": _read_clock,
            "lipsum": _write_lorem_ipsum,
        }

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        for ours, plain_type in _PLAIN_TYPES:
            if isinstance(obj, ours) and not hasattr(plain_type, attr):
                return False
        return super().is_safe_attribute(obj, attr, value)

    def getattr(self, obj: Any, attribute: str) -> Any:
        if isinstance(obj, TaggedData) and not hasattr(dict, attribute):
            return super().getitem(obj, attribute)  # The same, without first failing.
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(argument) is int:
            if type(obj) is TaggedHtml and -len(obj) <= argument < len(obj):
                return as_html(to_text(obj)[argument])
        elif not isinstance(argument, str):
            BUDGET.get().weigh(argument)  # It will be hashed, and printed if it is missing.
        elif isinstance(obj, dict):
            argument = find_key(obj, argument)
        return super().getitem(obj, argument)

    def call(self, context: Context, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("_loop_vars", None)  # Only functions that take the context use these.
        kwargs.pop("_block_vars", None)
        if type(function) is Macro:
            return function(*args, **kwargs)
        if function is PlainNamespace and not args:
            return function(**kwargs)
        if function is _read_clock:
            return pay_for_result(function(*args, **kwargs))
        method = getattr(function, "__wrapped__", function)  # The sandbox wraps `str.format`.
        owner = getattr(method, "__self__", None)
        name = getattr(method, "__name__", "")
        if isinstance(owner, str) and isinstance(name, str):
            return call_string_method(self, owner, name, *args, **kwargs)
        args = tuple(map(exhaust, args))
        arguments = [*args, *kwargs.values()]
        budget = BUDGET.get()
        if isinstance(owner, (Collection, int)) and name not in DICT_METHODS:
            budget.pay_for_call(name, owner, arguments)
        else:
            budget.spend_steps(CALL_STEPS)
            budget.weigh(arguments)
        if isinstance(owner, dict) and name == "get" and args:
            args = (find_key(owner, args[0]), *args[1:])
        if isinstance(owner, (list, tuple)) and name == "count" and len(args) == 1:
            return sum(compare("eq", item, args[0]) for item in owner)
        result = pay_for_result(super().call(context, function, *args, **kwargs))
        return refuse_private(result) if isinstance(owner, bytes) else result

    def bind(self, context: Context, function: Any) -> Callable[..., Any]:
        """`function`, ready to be called through the sandbox."""
        return partial(self.call, context, function)

    def bind_method(self, context: Context, owner: Any, name: str) -> Callable[..., Any]:
        """`owner.name`, ready to be called. `name` is a public method of `str` or of `dict`."""
        if isinstance(owner, str) and name not in DICT_METHODS:
            return partial(call_string_method, self, owner, name)
        return self.bind(context, self.getattr(owner, name))


@cache
def _open_stock_environment() -> Environment:
    return _compile_jinja_template("").environment


def _read_clock(format: str) -> str:
    if isinstance(format, TaggedText):
        mark_unkeepable()
    format = plain(format)
    if not _USUAL_DATE_FORMAT.fullmatch(format):
        BUDGET.get().pay_for_percent(format, [])
    surroundings = SURROUNDINGS.get()
    surroundings.now = surroundings.now or datetime.now()
    surroundings.dates[format] = write_date(surroundings.now, format)
    return surroundings.dates[format]


def write_date(now: datetime, format: str) -> str:
    """`now.strftime(format)`, which is slow, and the same for many chats in a row."""
    if "f" in format or now.tzinfo:  # It may show microseconds, or a zone.
        return now.strftime(format)
    return _write_second(now.replace(microsecond=0), format)


_write_second = lru_cache(maxsize=4)(datetime.strftime)


def _write_lorem_ipsum(n: int = 5, html: bool = True, min: int = 20, max: int = 100) -> str:
    BUDGET.get().spend_steps(10 * abs(n) * (abs(max) + 1))
    write: Any = _open_stock_environment().globals["lipsum"]
    return plain(write(n, html, min, max))
