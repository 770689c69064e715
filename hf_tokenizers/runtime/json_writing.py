"""`json.dumps`, made ready once for each set of options. Most of its time goes into setting up."""

from __future__ import annotations

import json
import sys
from collections.abc import Callable, Iterable
from functools import lru_cache
from json import encoder
from typing import Any

Dump = Callable[[Any], str]

_INDENTS_IN_C = sys.version_info >= (3, 14)


@lru_cache(maxsize=32, typed=True)
def make_dump(
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
    default: Callable[[Any], Any] | None = None,
) -> Dump:
    """A function that gives what `json.dumps` gives with these options."""
    options = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
    dump_ascii = _prepare(ensure_ascii=True, default=default, **options)
    if ensure_ascii:
        return lambda value: "".join(dump_ascii(value, 0))
    dump_any = _prepare(ensure_ascii=False, default=default, **options)

    def dump(value: Any) -> str:
        """`json` writes ASCII twice as fast, and where nothing is escaped the text is the same."""
        if not isinstance(value, str):
            text = "".join(dump_ascii(value, 0))
        elif str.isascii(value):
            text = encoder.encode_basestring_ascii(value)
        else:
            return encoder.encode_basestring(value)
        if "\\u" in text:
            return "".join(dump_any(value, 0))
        return text

    return dump


def _prepare(**options: Any) -> Callable[[Any, int], Iterable[str]]:
    """From a value and its level of indentation to the pieces of its JSON."""
    usual = json.JSONEncoder(check_circular=False, **options)
    make_encoder = getattr(encoder, "c_make_encoder", None)
    indent = " " * usual.indent if isinstance(usual.indent, int) else usual.indent
    if make_encoder is None or (indent is not None and not _INDENTS_IN_C):
        return lambda value, _: (usual.encode(value),)
    quote = encoder.encode_basestring_ascii if usual.ensure_ascii else encoder.encode_basestring
    layout = (indent, usual.key_separator, usual.item_separator, usual.sort_keys)
    return make_encoder(None, usual.default, quote, *layout, False, True)
