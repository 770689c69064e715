"""The literal text that a template writes around the arguments of tool calls.

Two calls in one reply show which of that text belongs to each call, and which to the whole list.
"""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import regex

from .reply_delimiters import Delimiters
from .reply_patterns import Units, any_of, escape
from .reply_probes import CALL_IDS, KEY, NAME, VALUE, ProbeWriter, make_reply

NAME_PATTERN = r"[\w.:/-]{1,256}"
WriteCalls = Callable[..., str | None]  # From each call's arguments to the text of the calls.


@dataclass(frozen=True)
class CallText:
    """Calls are `list_open`, each `before + arguments + after` with `separator` between them, and
    `list_close`."""

    list_open: str
    before: str
    after: str
    separator: str
    list_close: str


def make_call_writer(writer: ProbeWriter, delimiters: Delimiters) -> WriteCalls:
    empty = [*(delimiters.reasoning or ()), *delimiters.frames]
    # A space stays, since it may be part of a call's header.
    skipped = regex.compile(rf"(?:\s*{any_of(escape(text.strip()) for text in empty)})*\n*")

    def write_calls(*arguments: dict[str, Any]) -> str | None:
        if (written := writer.write(make_reply(*arguments), delimiters.header)) is None:
            return None
        text = skipped.sub("", written.text, count=1).rstrip()
        return text.replace(CALL_IDS[1], CALL_IDS[0])

    return write_calls


def split_calls(write_calls: WriteCalls, arguments: str, units: Units) -> CallText:
    """`arguments` is how the template writes `{KEY: VALUE}`."""
    before, _, after = (write_calls({KEY: VALUE}) or "").partition(arguments)
    parts = (write_calls({KEY: VALUE}, {KEY: VALUE}) or "").split(arguments)
    if len(parts) != 3:  # One call at most.
        return CallText("", before, after, "", "")
    before, between, after = (regex.sub(r"\b\d+\b", "0", part) for part in parts)
    opening = units.common_suffix(before, between)
    between = between[: len(between) - len(opening)]
    closing = units.common_prefix(after, between)
    list_open = before[: len(before) - len(opening)]
    return CallText(list_open, opening, closing, between[len(closing) :], after[len(closing) :])


def find_json(text: str, is_wanted: Callable[[dict[str, Any]], bool]) -> tuple[str, Any] | None:
    """The first JSON object in `text` that is wanted, as it is written and as a value."""
    for start in regex.finditer("{", text):
        try:
            value, end = json.JSONDecoder().raw_decode(text, start.start())
        except ValueError:
            continue
        if is_wanted(value):
            return text[start.start() : end], value
    return None


def with_groups(pattern: str) -> str:
    """Put groups where the probe's name and id stand. A name that is written twice must agree."""
    first, *others = pattern.split(NAME)
    pattern = f"{first}(?P<name>{NAME_PATTERN}){'(?P=name)'.join(others)}" if others else first
    return pattern.replace(CALL_IDS[0], f"(?P<id>{NAME_PATTERN})")


def without_groups(pattern: str) -> str:
    return pattern.replace(NAME, NAME_PATTERN).replace(CALL_IDS[0], NAME_PATTERN)
