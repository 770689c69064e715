"""Jinja's filters and tests and the methods of strings, made to keep tags and to pay for work."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, wraps
from typing import Any

from jinja2 import Environment, pass_environment
from jinja2.filters import make_attrgetter
from jinja2.runtime import LoopContext, Markup
from jinja2.sandbox import SandboxedFormatter

from .chat_budget import (
    BUDGET,
    CALL_STEPS,
    CHARACTERS_PER_STEP,
    GROWING,
    SHORT_TEXT,
    pay_for_loop,
    pay_for_result,
)
from .chat_filters import (
    as_html,
    follow_claims,
    join_with,
    replace_texts,
    restore_claims,
    to_text,
    write_json,
    write_whole,
)
from .chat_operators import compare, contains, escape_html, measure, modulo
from .chat_searching import partition, remove_end, replace, search, split, split_lines, strip
from .chat_spelling import has_private
from .chat_tagged_text import TaggedData, TaggedText, mark_unkeepable, plain
from .json_writing import make_dump

Function = Callable[..., Any]

# These filters only pick or reorder what they are given, so its tags stay as they are. They read
# one item, each item, or all that is inside the items.
_PICKING = frozenset(("attr", "d", "default", "first", "items", "last", "random"))
_WALKING = frozenset(("list", "map", "reject", "rejectattr", "reverse", "select", "selectattr"))
_GROUPING = frozenset(("batch", "groupby", "slice", "sum"))
_ORDERING = frozenset(("max", "min", "sort", "unique"))
_PLAIN_DUMP = make_dump()
_USUAL_JSON_OPTIONS = (None, 0, 1, 2, 4, (",", ":"), (", ", ": "))
# The tests that compare, by the names of their operators.
_COMPARING_TESTS = {
    "eq": ("==", "eq", "equalto"),
    "ne": ("!=", "ne"),
    "lt": ("<", "lt", "lessthan"),
    "lteq": ("<=", "le"),
    "gt": (">", "gt", "greaterthan"),
    "gteq": (">=", "ge"),
}
# Each takes the method's name and the string first.
_STRING_METHODS: dict[str, Function] = {
    **dict.fromkeys(("count", "find", "rfind", "index", "rindex"), search),
    **dict.fromkeys(("startswith", "endswith"), search),
    **dict.fromkeys(("strip", "lstrip", "rstrip"), strip),
    **dict.fromkeys(("removeprefix", "removesuffix"), remove_end),
    **dict.fromkeys(("split", "rsplit"), split),
    **dict.fromkeys(("partition", "rpartition"), partition),
    "splitlines": split_lines,
    "replace": replace,
}


def exhaust(value: Any) -> Any:
    """What a generator gives must be seen, to be paid for and to find its tags."""
    if isinstance(value, Iterator) and not isinstance(value, LoopContext):
        return list(value)
    return value


# Methods of strings


def call_string_method(
    sandbox: Environment, text: str, name: str, /, *args: Any, **kwargs: Any
) -> Any:
    if name in _STRING_METHODS:
        if isinstance(text, Markup):
            return _call_on_html(text, name, list(args), kwargs)
        return _STRING_METHODS[name](name, text, *args, **kwargs)
    given = list(map(exhaust, args))
    if name == "join" and not (isinstance(text, Markup) or kwargs):
        return join_with(text, *given)
    _pay_for_call(name, text, given, kwargs)
    if name in ("format", "format_map"):
        _pay_for_format(sandbox, text, name, given, kwargs)

    def call_method(subject: str, positional: list[Any], named: dict[str, Any]) -> Any:
        return sandbox.getattr(subject, name)(*positional, **named)

    return pay_for_result(follow_claims(call_method, text, given, kwargs))


def _call_on_html(html: Markup, name: str, args: list[Any], kwargs: dict[str, Any]) -> Any:
    """The pieces of HTML are HTML, and what is put into it is escaped."""
    if name == "replace":
        args[1] = escape_html(args[1])
    result = _STRING_METHODS[name](name, to_text(html), *args, **kwargs)
    if isinstance(result, str):
        return as_html(result)
    if isinstance(result, (list, tuple)):
        return type(result)(map(as_html, result))
    return result


def _pay_for_call(name: str, subject: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
    BUDGET.get().pay_for_call(name, subject, [*args, *kwargs.values()])
    if name in GROWING and isinstance(subject, TaggedText):
        mark_unkeepable()  # A kept layout would do the same to any other text, with no budget.


class _PayingFormatter(SandboxedFormatter):
    def format_field(self, value: Any, format_spec: str) -> Any:
        budget = BUDGET.get()
        widths = map(int, re.findall(r"\d+", format_spec))
        budget.spend_steps(CALL_STEPS)
        budget.spend_characters(budget.weigh(value).characters + sum(widths))
        return format(plain(value) if isinstance(value, str) else value, format_spec)


def _pay_for_format(
    sandbox: Environment, text: str, name: str, args: list[Any], kwargs: dict[str, Any]
) -> None:
    """A field's width can come from any argument, so only a trial run shows it."""
    text, args, kwargs = replace_texts((text, args, kwargs), plain)
    if name == "format_map":
        kwargs = args.pop()
    _PayingFormatter(sandbox).vformat(text, args, kwargs)


# Filters


def adapt_filters(stock: Mapping[str, Function]) -> dict[str, Function]:
    return {
        **{name: _adapt_filter(name, function) for name, function in stock.items()},
        "length": measure,
        "count": measure,
        "string": _as_string,
        "trim": _trim,
        "replace": _replace,
        "format": _format,
        "tojson": _write_json,
        "join": _join,
        "e": escape_html,
        "escape": escape_html,
        "forceescape": lambda value: escape_html(to_text(value)),
        "safe": lambda value: as_html(to_text(value)),
    }


def _adapt_filter(name: str, function: Function) -> Function:
    if name in _PICKING:
        return function
    run: Function = _run_editing
    if name in _WALKING:
        run = _run_walking
    elif name in _GROUPING:
        run = _run_grouping
    elif name in _ORDERING:
        run = _run_ordering
    elif name == "dictsort":
        run = _run_dictsort
    passed = int(hasattr(function, "jinja_pass_arg"))  # Jinja passes its own state first.

    @wraps(function)
    def adapted(*args: Any, **kwargs: Any) -> Any:
        bound = partial(function, *args[:passed])
        return run(name, bound, args[passed], args[passed + 1 :], kwargs)

    return adapted


def _count_look_ups(args: Sequence[Any], kwargs: Mapping[str, Any]) -> int:
    """How far a filter reaches into each item, by an attribute such as "function.name"."""
    paths = [*args[:3], kwargs.get("attribute")]
    return 1 + sum(path.count(".") + path.count(",") for path in paths if type(path) is str)


def _run_walking(name: str, function: Function, items: Any, args: Any, kwargs: Any) -> Any:
    if name == "reverse" and isinstance(items, Markup):
        return as_html(to_text(items)[::-1])
    steps = 2 * _count_look_ups(args, kwargs)
    if isinstance(items, Iterable):
        items = pay_for_loop(items, steps)
    return function(items, *args, **kwargs)


def _run_grouping(name: str, function: Function, items: Any, args: Any, kwargs: Any) -> Any:
    items = exhaust(items)
    BUDGET.get().spend_steps(4 * len(items) * _count_look_ups(args, kwargs))
    _pay_for_call(name, items, args, kwargs)
    return function(items, *args, **kwargs)


def _run_ordering(name: str, function: Function, items: Any, args: Any, kwargs: Any) -> Any:
    """Claimed tokens take their place in the order by their ordinary spelling."""
    items = list(items)
    BUDGET.get().spend_steps(4 * len(items) * _count_look_ups(args, kwargs))
    if all(type(item) is int for item in items):
        return function(items, *args, **kwargs)
    _pay_for_call(name, items, args, kwargs)
    views = list(map(restore_claims, items))
    originals = dict(zip(map(id, views), items, strict=True))
    result = function(views, *args, **kwargs)
    if name in ("min", "max"):
        return originals.get(id(result), result)
    ordered = (originals[id(view)] for view in result)
    return list(ordered) if name == "sort" else ordered


def _run_dictsort(name: str, function: Function, mapping: Any, args: Any, kwargs: Any) -> Any:
    keys = "".join(map(to_text, mapping))
    BUDGET.get().spend_steps(4 * len(mapping) + len(keys) // CHARACTERS_PER_STEP)
    if not (args or kwargs or has_private(keys)):
        return function(mapping)
    _pay_for_call(name, mapping, args, kwargs)
    items = {restore_claims(key): (key, value) for key, value in mapping.items()}
    return [items[key] for key, _ in function(restore_claims(mapping), *args, **kwargs)]


def _run_editing(name: str, function: Function, subject: Any, args: Any, kwargs: Any) -> Any:
    subject, *given = map(exhaust, (subject, *args))
    _pay_for_call(name, subject, given, kwargs)

    def call_filter(value: Any, positional: list[Any], named: dict[str, Any]) -> Any:
        return function(value, *positional, **named)

    return pay_for_result(follow_claims(call_filter, subject, given, kwargs))


def _as_string(value: Any) -> str:
    return value if isinstance(value, str) else to_text(value)


def _trim(value: Any, chars: str | None = None) -> str:
    if isinstance(value, Markup):
        return as_html(_trim(to_text(value), chars))
    if chars is None and isinstance(value, str) and len(value) < SHORT_TEXT:
        return value.strip()
    return strip("strip", to_text(value), chars)


def _replace(s: Any, old: Any, new: Any, count: int | None = None) -> str:
    if count is None:
        count = -1
    return replace("replace", to_text(s), to_text(old), to_text(new), count)


def _format(value: Any, *args: Any, **kwargs: Any) -> str:
    if args and kwargs:
        raise TypeError("format takes positional or keyword arguments, not both")
    return modulo(_as_string(value), kwargs or args)


@pass_environment
def _join(sandbox: Environment, value: Iterable[Any], d: Any = "", attribute: Any = None) -> str:
    if attribute is not None:
        value = pay_for_loop(value, _count_look_ups([attribute], {}))
        value = map(make_attrgetter(sandbox, attribute), value)
    return join_with(to_text(d), map(to_text, value))


def _write_json(
    x: Any,
    ensure_ascii: Any = False,
    indent: Any = None,
    separators: Any = None,
    sort_keys: Any = False,
) -> str:
    budget = BUDGET.get()
    is_plain = ensure_ascii is sort_keys is False and indent is separators is None
    if is_plain and (text := write_whole(x, _PLAIN_DUMP)):
        budget.spend_characters(len(text))
        return text
    if indent not in _USUAL_JSON_OPTIONS or separators not in _USUAL_JSON_OPTIONS:
        separators = exhaust(separators)
        budget.pay_for_call("tojson", x, [indent, separators])
        if not _is_blank_or_punctuation([indent, separators]):
            dump = partial(_dump_json, bool(ensure_ascii), bool(sort_keys))
            return pay_for_result(follow_claims(dump, x, indent, separators))
    elif not (isinstance(x, (str, TaggedData)) or _is_small_record(x)):
        budget.weigh(x)
    text = write_json(x, bool(ensure_ascii), indent, separators, bool(sort_keys))
    budget.spend_characters(len(text))
    return text


def _is_small_record(value: object) -> bool:
    """Whether it is like a call's name and arguments, and so not worth weighing."""
    if type(value) is not dict or len(value) > 4:
        return False
    return all(isinstance(item, (str, TaggedData)) for item in value.values())


def _is_blank_or_punctuation(option: object) -> bool:
    """Whether an option of `tojson` is too short and plain to hold a text or a token."""
    if isinstance(option, (list, tuple)):
        return all(map(_is_blank_or_punctuation, option))
    if type(option) is str:
        return len(option) <= 8 and not option.strip(" \t\n,:")
    return option is None or option in range(9)


def _dump_json(ensure_ascii: bool, sort_keys: bool, value: Any, indent: Any, between: Any) -> str:
    return json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=between, sort_keys=sort_keys
    )


# Tests


def adapt_tests(stock: Mapping[str, Any]) -> dict[str, Any]:
    tests: dict[str, Function] = {
        **stock,
        "in": contains,
        "odd": lambda value: modulo(value, 2) == 1,
        "even": lambda value: modulo(value, 2) == 0,
        "divisibleby": lambda value, num: modulo(value, num) == 0,
    }
    for name in (
        "lower",
        "upper",
        "filter",
        "test",
    ):  # They read a value as an editing filter does.
        tests[name] = _adapt_filter(name, stock[name])
    for operator, names in _COMPARING_TESTS.items():
        tests.update(dict.fromkeys(names, partial(compare, operator)))
    return tests
