"""Data that a caller gives, as JSON's own types, checked for size and depth."""

from __future__ import annotations

import inspect
import json
from collections.abc import Iterable, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from .json_writing import make_dump
from .plain_text import MAX_CHARACTERS, ChatError, check_text, size_error

MAX_DEPTH = 64
_NOT_TEXT = frozenset((int, float, bool, type(None)))


def measure_json(value: Any, depth: int) -> int:
    """Check and count the text in a dict or list. Raises `TypeError` unless it is made of exactly
    JSON's own types, and so can be given to a template as it is."""
    if depth > MAX_DEPTH:
        raise size_error("its nesting", MAX_DEPTH, "levels")
    size = 0
    if type(value) is dict:
        for key in value:
            if type(key) is not str:
                raise TypeError
            if not key.isascii():
                check_text(key)
            size += len(key)
        value = value.values()
    elif type(value) is not list:
        raise TypeError
    for item in value:
        if type(item) is str:
            if not item.isascii():
                check_text(item)
            size += len(item)
        elif type(item) in _NOT_TEXT:
            size += 1
        else:
            size += measure_json(item, depth + 1)
    return size


def is_plainly_safe(json_text: str) -> bool:
    """Whether what it holds must pass `check_data`, which is far slower."""
    if not json_text.isascii() or "\\u" in json_text or len(json_text) > MAX_CHARACTERS:
        return False
    return json_text.count("{") + json_text.count("[") <= MAX_DEPTH


def read_data(value: Any, what: str) -> Any:
    """A checked copy made of JSON's types alone, which is all that a template is ever given."""
    return check_data(_parse_json(dump_json(value, what), what), what)


def check_data(plain: Any, what: str) -> Any:
    try:
        if check_value(plain) > MAX_CHARACTERS:
            raise size_error("it")
    except ChatError as error:
        raise error.at(what) from None
    return plain


def check_value(value: Any, depth: int = 0) -> int:
    """Check all the text in a value, and count it."""
    if isinstance(value, str):
        if not value.isascii():
            check_text(value)
        return len(value)
    if not isinstance(value, (dict, list)):
        return 1
    if depth > MAX_DEPTH:
        raise size_error("its nesting", MAX_DEPTH, "levels")
    size = 0
    for item in (*value, *value.values()) if isinstance(value, dict) else value:
        size += len(item) if type(item) is str and item.isascii() else check_value(item, depth + 1)
    return size


def _simplify(value: Any) -> Any:
    if inspect.isfunction(value) or inspect.ismethod(value):
        from transformers.utils import get_json_schema  # Reading a dataset does without it.

        return get_json_schema(value)
    if (values := view_fields(value)) is not None:
        return {key: item for key, item in values.items() if item is not None}
    if hasattr(value, "tolist"):
        return value.tolist()
    raise TypeError(f"JSON has no {type(value).__name__}")


_encode_json = make_dump(default=_simplify)


def dump_json(value: Any, what: str) -> str:
    try:
        return _encode_json(value)
    except Exception as error:  # transformers has its own errors for a function without hints.
        raise ChatError(f"{what} cannot be written as JSON: {error}", "not JSON") from None


_decode_json = json.JSONDecoder().raw_decode


def parse_object(text: str) -> Any:
    """`json.loads` in half the time, for a text with no outer whitespace."""
    value, end = _decode_json(text)
    if end < len(text):
        raise ValueError
    return value


def _parse_json(text: str, what: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ChatError(f"{what} must be valid JSON: {error}", "not JSON") from None


def read_object(value: Any, what: str) -> Mapping[str, Any]:
    if type(value) is dict:
        return value
    value = _parse_json(value, what) if isinstance(value, str) else value
    if (values := view_fields(value)) is None:
        raise ChatError(f"{what} must be an object, not {type(value).__name__}")
    return values


def read_list(value: Any, what: str) -> list[Any]:
    return as_list((_parse_json(value, what) or []) if isinstance(value, str) else value, what)


def as_list(items: Any, what: str = "a conversation") -> list[Any]:
    if type(items) is not list and (
        isinstance(items, (str, bytes, Mapping)) or not isinstance(items, Iterable)
    ):
        raise ChatError(f"{what} must be a list, not {type(items).__name__}")
    return list(items)


def as_names(names: Iterable[str] | str) -> frozenset[str]:
    """One name may be given alone, and must not be taken for its letters."""
    return frozenset([names] if isinstance(names, str) else names)


def as_mapping(message: Any) -> Mapping[str, Any]:
    if (values := view_fields(message)) is None:
        kind = type(message).__name__
        raise ChatError(f"it must be a dict with `role` and `content`, not {kind}")
    return values


def view_fields(value: Any) -> Mapping[str, Any] | None:
    """A mapping, a dataclass or a pydantic model, such as the OpenAI SDK's, as a mapping."""
    if type(value) is dict or isinstance(value, Mapping):
        return value
    if is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in fields(value)}
    return value.model_dump() if hasattr(value, "model_dump") else None
