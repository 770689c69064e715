"""Small steps on the values in a row, which every part of the reader takes."""

import reprlib
from collections.abc import Iterable, Iterator
from typing import Any

from ...runtime.plain_text import ChatError
from .records import decode_json

Names = tuple[str, ...]


def drop_nulls(values: dict[str, Any]) -> dict[str, Any]:
    """Tables give each row every key that any row has, with null or NaN for the absent ones."""
    return {k.lower(): value for k, value in values.items() if value is not None and value == value}


def tidy_keys(values: dict[str, Any]) -> dict[str, Any]:
    """`Role` is `role`. Camel case stays, since the checker finds the words of a key by it."""
    return {
        key.lower() if key.istitle() or key.isupper() else key: value
        for key, value in values.items()
        if value is not None
    }


def pop_first(values: dict[str, Any], names: Iterable[str], default: Any = None) -> Any:
    return next((values.pop(name) for name in names if name in values), default)


def as_text(value: Any) -> Any:
    """A number in a cell is its text."""
    return str(value) if type(value) in (int, float) and value == value else value


def list_json(value: Any) -> list[Any]:
    """A list, from one value or several, any of which may be JSON text."""
    value = decode_json(value)
    return list(map(decode_json, value)) if isinstance(value, list) else [value]


def list_strings(value: Any) -> Iterator[str]:
    """All the text in a value, however deep it lies, without its outer space."""
    waiting = [value]
    while waiting:
        if isinstance(value := as_text(waiting.pop()), list | dict):
            waiting += reversed(value.values() if isinstance(value, dict) else value)
        elif isinstance(value, str) and (text := value.strip()):
            yield text


def wrong_type(what: str, expected: str, value: Any) -> ChatError:
    if value is None:
        return ChatError(f"{what} is missing or empty. It must be {expected}.", "missing value")
    return ChatError(f"{what} must be {expected}, not {reprlib.repr(value)}.", "wrong type")
