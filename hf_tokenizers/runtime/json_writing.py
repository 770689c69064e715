"""`json.dumps`, made ready once for each set of options. Most of its time goes into setting up."""

from __future__ import annotations

import json
from collections.abc import Callable
from functools import lru_cache
from json import encoder
from typing import Any

Dump = Callable[[Any], str]


@lru_cache(maxsize=32, typed=True)
def make_dump(
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
    default: Callable[[Any], Any] | None = None,
) -> Dump:
    """A function that gives what `json.dumps` gives with these options."""
    usual = json.JSONEncoder(
        ensure_ascii=ensure_ascii,
        indent=indent,
        separators=separators,
        sort_keys=sort_keys,
        default=default,
        check_circular=False,
    )
    quote = encoder.encode_basestring_ascii if ensure_ascii else encoder.encode_basestring
    if indent is not None:
        return _make_indenting_dump(usual, quote)
    if (make_encoder := getattr(encoder, "c_make_encoder", None)) is None:
        return usual.encode
    colon, comma = usual.key_separator, usual.item_separator
    encode = make_encoder(None, usual.default, quote, None, colon, comma, sort_keys, False, True)
    return lambda value: "".join(encode(value, 0))


def _make_indenting_dump(usual: json.JSONEncoder, quote: Dump) -> Dump:
    """Before Python 3.14, `json` indents with nested generators, which takes three times as long.
    Anything but strings, and lists and dicts of the usual kind, is left to it."""
    step = usual.indent if isinstance(usual.indent, str) else " " * usual.indent
    colon, comma = usual.key_separator, usual.item_separator

    def write(value: Any, margin: str) -> str:
        inner = margin + step
        if type(value) is dict and value:
            items = [
                quote(key) + colon + (quote(item) if type(item) is str else write(item, inner))
                for key, item in value.items()
            ]
            return f"{{{inner}{(comma + inner).join(items)}{margin}}}"
        if type(value) is list and value:
            items = [quote(item) if type(item) is str else write(item, inner) for item in value]
            return f"[{inner}{(comma + inner).join(items)}{margin}]"
        return usual.encode(value).replace("\n", margin)

    def dump(value: Any) -> str:
        try:
            return write(value, "\n")
        except TypeError:  # A key that is no string.
            return usual.encode(value)

    has_odd_layout = usual.sort_keys or "\n" in step + colon + comma
    return usual.encode if has_odd_layout else dump
