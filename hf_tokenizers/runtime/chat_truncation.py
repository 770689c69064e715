"""Fitting a chat into a limit by dropping whole exchanges, and laying out again what is left."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from numbers import Integral

from .chat_messages import SYSTEM_ROLES
from .chat_packing import Row, Selection
from .plain_text import ChatError

Encode = Callable[[Row, Sequence[int]], Row]  # Encodes the messages at these positions of a row.


def check_max_length(max_length: int) -> None:
    if isinstance(max_length, bool) or not isinstance(max_length, Integral) or max_length < 1:
        raise ValueError(f"max_length must be a positive integer, not {max_length!r}")


def fit(row: Row, max_length: int, cut_replies: bool, keeps_end: bool, encode: Encode) -> Row:
    """A prompt, or a chat trained on its last reply, keeps its end. Others keep their start."""
    fitted, train_on = row, row.chat.request.train_on
    is_finished = row.chat.request.ending == "closed" and row.chat.program.layout.replies
    if train_on is None and is_finished and not keeps_end:
        train_on = "assistant"  # A finished chat is cut as training data is.
    if train_on == "last" and (count := row.chat.program.layout.replies[-1] + 1) < _count(row):
        fitted = encode(row, range(count))
    if train_on in (None, "last"):
        fitted = _drop_oldest(fitted, max_length, encode)
        if len(fitted) > max_length and not cut_replies:
            raise _too_long("the system text and the last exchange", len(fitted), max_length)
    if len(fitted) > max_length:
        is_cut = cut_replies and _is_inside_reply(fitted, max_length)
        fitted = fitted.cut(max_length) if is_cut else _drop_newest(fitted, max_length, encode)
    return replace(fitted, dropped_tokens=len(row) - len(fitted))


def _count(row: Row) -> int:
    return len(row.chat.conversation.messages)


def _find_exchanges(row: Row) -> list[int]:
    """Where each exchange but the first starts: after a reply, unless a tool is answering it."""
    messages, replies = row.chat.conversation.messages, set(row.chat.program.layout.replies)
    following = (at + 1 for at in sorted(replies) if at + 1 not in replies)
    return [at for at in following if at < len(messages) and messages[at]["role"] != "tool"]


def _drop_oldest(row: Row, max_length: int, encode: Encode) -> Row:
    starts, messages = _find_exchanges(row), row.chat.conversation.messages
    if len(row) <= max_length or not starts:
        return row

    @cache
    def keep_from(start: int) -> Row:
        system = [at for at in range(start) if messages[at]["role"] in SYSTEM_ROLES]
        return encode(row, [*system, *range(start, len(messages))])

    first = bisect_left(
        starts, True, hi=len(starts) - 1, key=lambda s: len(keep_from(s)) <= max_length
    )
    return keep_from(starts[first])


def _drop_newest(row: Row, max_length: int, encode: Encode) -> Row:
    chat = row.chat
    layout = chat.program.layout
    first_trained = (
        max(0, layout.parts[chat.edges[0].part].message) if chat.edges else layout.replies[0]
    )
    counts = [count for count in _find_exchanges(row) if count > first_trained]
    keep = cache(lambda count: encode(row, range(count)))
    fitting = bisect_left(counts, True, key=lambda count: len(keep(count)) > max_length)
    if not fitting:
        needed = len(keep(counts[0]) if counts else row)
        raise _too_long("the turns to the end of the first trained exchange", needed, max_length)
    return keep(counts[fitting - 1])


def _is_inside_reply(row: Row, position: int) -> bool:
    def encloses(edges: list[int]) -> bool:
        return bisect_left(edges, position) % 2 == 1

    return encloses(row.trained) and encloses(row.locate(row.chat.program.list_edges(Selection())))


def _too_long(what: str, needed: int, max_length: int) -> ChatError:
    return ChatError(
        f"{what} need {needed} tokens, but max_length is {max_length}; "
        "raise it, or shorten the text",
        "too long",
    )
