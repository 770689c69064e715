"""Jinja's operators, made to keep tags, to see through claimed tokens and to pay for their work."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Set
from functools import reduce
from typing import Any

from jinja2.runtime import Markup, escape

from .chat_budget import BUDGET, CHARACTERS_PER_STEP, check_integer_bits, pay_for_result
from .chat_filters import as_html, follow, follow_claims, to_text
from .chat_searching import align, are_equal, find_key, make_view
from .chat_spelling import SPELLING
from .chat_tagged_text import TaggedData, TaggedText, ask, join, mark_unkeepable

_HTML_CHARACTERS = "<>&'\""
_ORDERS = {"lt": operator.lt, "lteq": operator.le, "gt": operator.gt, "gteq": operator.ge}


def concat_strings(strings: Iterable[str]) -> str:
    """The output of a macro or a block, or the terms of a sum."""
    if type(strings) is not list:
        strings = list(strings)
    if len(strings) == 1 and type(strings[0]) is str:
        return strings[0]
    BUDGET.get().spend_characters(sum(map(len, strings)))
    return join(strings)


def concat_values(*values: object) -> str:
    """The operator `~`."""
    return concat_strings(map(to_text, values))


def add(*terms: Any) -> Any:
    """The operator `+`, in a template that makes no HTML."""
    for term in terms:
        if not isinstance(term, str):
            return add_in_turn(*terms)
    BUDGET.get().spend_characters(sum(map(len, terms)))
    return join(terms)


def add_in_turn(*terms: Any) -> Any:
    """The operator `+`."""
    return reduce(_add_two, terms)


def _add_two(left: Any, right: Any) -> Any:
    if not (isinstance(left, str) and isinstance(right, str)):
        return pay_for_result(left + right)
    if isinstance(left, Markup) or isinstance(right, Markup):
        return as_html(concat_values(escape_html(left), escape_html(right)))
    return concat_strings((left, right))


def escape_html(value: object) -> Markup:
    """A token of the template's own is escaped like any text, as it is in transformers."""
    if isinstance(value, Markup):
        return value
    spelling = SPELLING.get()
    text = to_text(value)
    BUDGET.get().spend_steps(len(text) // 8)
    return pay_for_result(
        follow(lambda each: escape(spelling.restore(each, _HTML_CHARACTERS)), text)
    )


def subtract(left: Any, right: Any) -> Any:
    if isinstance(left, Set) or isinstance(right, Set):  # A dict's keys are one.
        mark_unkeepable()
        BUDGET.get().weigh([left, right])
    return left - right


def multiply(left: Any, right: Any) -> Any:
    if isinstance(left, int) and isinstance(right, int):
        check_integer_bits(left.bit_length() + right.bit_length())
        return left * right
    if isinstance(left, int):
        left, right = right, left
    if isinstance(left, (str, bytes, list, tuple)) and isinstance(right, int):
        BUDGET.get().spend_characters(len(left) * max(right, 0))
    if isinstance(left, Markup):
        return as_html(multiply(to_text(left), right))
    if isinstance(left, TaggedText):
        mark_unkeepable()
        return follow(operator.mul, left, right)
    return left * right


def raise_to_power(base: Any, exponent: Any) -> Any:
    if isinstance(base, int) and isinstance(exponent, int) and abs(base) > 1:
        check_integer_bits(base.bit_length() * exponent)
    return base**exponent


def modulo(left: Any, right: Any) -> Any:
    """The operator `%`, which also formats."""
    if not isinstance(left, (str, bytes)):
        return left % right
    if isinstance(left, TaggedText):
        mark_unkeepable()
    arguments = right if isinstance(right, tuple) else [right]
    BUDGET.get().pay_for_percent(to_text(left), arguments)
    return follow_claims(operator.mod, left, right)


def take_slice(value: Any, start: Any, stop: Any, step: Any) -> Any:
    if isinstance(value, Markup):
        return as_html(take_slice(to_text(value), start, stop, step))
    return pay_for_result(value[start:stop:step])


def compare(name: str, left: Any, right: Any) -> bool:
    """`name` is the operator's in Jinja's syntax tree."""
    if name == "eq":
        return _is_equal(left, right)
    if name == "ne":
        return not _is_equal(left, right)
    if name == "in":
        return contains(left, right)
    if name == "notin":
        return not contains(left, right)
    BUDGET.get().weigh(left)
    if isinstance(left, str) and isinstance(right, str):
        return ask(_ORDERS[name], make_view(left), make_view(right))
    return _ORDERS[name](left, right)


def _is_equal(left: object, right: object) -> bool:
    if isinstance(left, str) and isinstance(right, str):
        if len(left) > CHARACTERS_PER_STEP or len(right) > CHARACTERS_PER_STEP:
            BUDGET.get().spend_steps((len(left) + len(right)) // CHARACTERS_PER_STEP)
        return are_equal(left, right)
    if left is not right and hasattr(left, "__len__") and hasattr(right, "__len__"):
        BUDGET.get().weigh(left)
    return left == right


def contains(value: Any, seq: Any) -> bool:
    """The operator `in`. The arguments have the names that Jinja's test gives them."""
    budget = BUDGET.get()
    if isinstance(seq, (list, tuple, range)):
        budget.spend_steps(len(seq))
        is_word = type(value) is str and len(value) < CHARACTERS_PER_STEP
        if is_word and SPELLING.get().is_inert(value):
            return value in seq
    elif isinstance(seq, str) and isinstance(value, str):
        return ask(str.__contains__, *align(seq, value))
    elif isinstance(seq, dict) and isinstance(value, str):
        return find_key(seq, value) in seq
    elif isinstance(seq, bytes):
        budget.weigh(seq)
        return value in seq
    elif isinstance(seq, (str, Mapping, Set)):
        budget.weigh(value)
        return value in seq
    return any(_is_equal(value, item) for item in seq)


def measure(value: Any) -> int:
    """The filter `length`."""
    if isinstance(value, (TaggedText, TaggedData)):
        return ask(len, value)
    return len(value)


def count_to_one(value: Any) -> int:
    """For a length that is only compared with 0, and so is the same for every text."""
    if isinstance(value, TaggedText):
        return 1
    return measure(value)
