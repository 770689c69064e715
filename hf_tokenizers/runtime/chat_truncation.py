"""Fitting a chat into a limit by dropping whole exchanges, and laying out again what is left."""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from numbers import Integral

from .chat_conversation import SYSTEM_ROLES, Message
from .chat_packing import get_position
from .chat_rows import Row
from .chat_selection import place_ranges
from .plain_text import ChatError

Encode = Callable[[Row, Sequence[int]], Row]  # Encodes the messages at these positions of a row.


def check_max_length(max_length: int) -> None:
    if isinstance(max_length, bool) or not isinstance(max_length, Integral) or max_length < 1:
        raise ValueError(f"max_length must be a positive integer, not {max_length!r}")


def fit(row: Row, max_length: int, *, cut_replies: bool, keeps_end: bool, encode: Encode) -> Row:
    """A prompt, or a chat trained on its last reply, keeps its end. Others keep their start."""
    request, replies = row.chat.request, row.chat.plan.layout.replies
    train_on = request.train_on
    if train_on is None and request.ending == "closed" and replies and not keeps_end:
        train_on = "assistant"  # A finished chat is cut as training data is.

    fitted = row
    if train_on == "last" and replies[-1] + 1 < len(row.chat.conversation.messages):
        fitted = encode(row, range(replies[-1] + 1))
    if train_on in (None, "last"):
        fitted = _drop_oldest(fitted, max_length, encode)
        if len(fitted) > max_length and not cut_replies:
            raise _too_long("the system text and the last exchange", len(fitted), max_length)
    if len(fitted) > max_length:
        if cut_replies and _is_inside_reply(fitted, max_length):
            fitted = fitted.cut(max_length)
        else:
            fitted = _drop_newest(fitted, max_length, encode)
    return replace(fitted, dropped_tokens=len(row) - len(fitted))


def find_exchanges(messages: Sequence[Message], replies: Sequence[int]) -> list[int]:
    """Where each exchange but the first starts: after a reply, unless a tool is answering it."""
    following = sorted({at + 1 for at in replies}.difference(replies))
    return [at for at in following if at < len(messages) and messages[at]["role"] != "tool"]


def _drop_oldest(row: Row, max_length: int, encode: Encode) -> Row:
    messages = row.chat.conversation.messages
    starts = find_exchanges(messages, row.chat.plan.layout.replies)
    if len(row) <= max_length or not starts:
        return row

    @cache
    def keep_from(start: int) -> Row:
        system = [at for at in range(start) if messages[at]["role"] in SYSTEM_ROLES]
        return encode(row, [*system, *range(start, len(messages))])

    def fits(start: int) -> bool:
        return len(keep_from(start)) <= max_length

    return keep_from(starts[bisect_left(starts, True, hi=len(starts) - 1, key=fits)])


def _drop_newest(row: Row, max_length: int, encode: Encode) -> Row:
    exchanges = find_exchanges(row.chat.conversation.messages, row.chat.plan.layout.replies)
    first_trained = _find_first_trained(row)
    counts = [count for count in exchanges if count > first_trained]
    keep = cache(lambda count: encode(row, range(count)))
    fitting = bisect_left(counts, True, key=lambda count: len(keep(count)) > max_length)
    if not fitting:
        shortest = keep(counts[0]) if counts else row
        what = "the turns to the end of the first trained exchange"
        raise _too_long(what, len(shortest), max_length)
    return keep(counts[fitting - 1])


def _find_first_trained(row: Row) -> int:
    plan = row.chat.plan
    if not plan.edges:
        return plan.layout.replies[0]
    parts = row.chat.list_parts()
    first = bisect_right(parts, get_position(plan.edges[0]), key=lambda part: part.start) - 1
    return max(0, parts[first].message)


def _is_inside_reply(row: Row, position: int) -> bool:
    def encloses(edges: list[int]) -> bool:
        return bisect_left(edges, position) % 2 == 1

    sampled = [(span.start, span.end) for span in row.chat.plan.layout.sampled]
    return encloses(row.trained) and encloses(row.locate_places(place_ranges(row.chat, sampled)))


def _too_long(what: str, needed: int, max_length: int) -> ChatError:
    return ChatError(
        f"{what} need {needed} tokens, but max_length is {max_length}; "
        "raise it, or shorten the text",
        "too long",
    )
