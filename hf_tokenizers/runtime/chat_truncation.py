"""Fitting an encoded chat into a limit by dropping whole exchanges."""

from __future__ import annotations

from bisect import bisect_right
from itertools import accumulate
from numbers import Integral

from .chat_segments import Chat, Planner, fold
from .plain_text import ChatError
from .text_encoder import ID_SIZE

# Folded system text merges with its neighbours, so its cost alone is right to a few tokens only.
FOLD_SLACK = 8 * ID_SIZE


def fit(planner: Planner, chat: Chat, max_length: int, cut_replies: bool) -> None:
    """A prompt, or a chat trained on its last reply, keeps its end. Others keep their start."""
    check_max_length(max_length)
    limit, ends = max_length * ID_SIZE, _measure(chat)
    if ends[-1] <= limit:
        return
    if chat.train_on == "last":
        _keep(chat, 1 + max(at for at, turn in enumerate(chat.turns) if turn[3]))
    if chat.train_on in (None, "last"):
        _drop_oldest(planner, chat, limit)
        if (needed := _measure(chat)[-1]) > limit and not cut_replies:
            raise _too_long("the system text and the last exchange", needed, max_length)
    if chat.train_on is not None:
        _drop_newest(planner, chat, max_length, cut_replies)
    chat.dropped_tokens = (ends[-1] - (chat.cut_at or _measure(chat)[-1])) // ID_SIZE


def check_max_length(max_length: int) -> None:
    if isinstance(max_length, bool) or not isinstance(max_length, Integral) or max_length < 1:
        raise ValueError(f"max_length must be a positive integer, not {max_length!r}")


def _measure(chat: Chat) -> list[int]:
    """The chat's size in bytes with no turn, with one, and so on."""
    sizes = (
        len(turn[0].head) + len(body) + len(turn[0].tail)
        for turn, body in zip(chat.turns, chat.encoded, strict=True)
    )
    return list(accumulate(sizes, initial=len(chat.opening) + len(chat.cue)))


def _find_exchanges(chat: Chat) -> list[int]:
    """Where each exchange but the first starts: after a reply, unless a tool is answering it."""
    frames = [turn[0] for turn in chat.turns]
    return [
        at
        for at in range(1, len(frames))
        if frames[at - 1].is_reply and not frames[at].is_reply and frames[at].role != "tool"
    ]


def _keep(chat: Chat, count: int) -> None:
    chat.turns, chat.encoded = chat.turns[:count], chat.encoded[:count]


def _drop_oldest(planner: Planner, chat: Chat, limit: int) -> None:
    turns, encoded, ends = chat.turns, list(chat.encoded), _measure(chat)
    starts = _find_exchanges(chat)
    if ends[-1] <= limit or not starts:
        return
    is_system = [turn[0].role == "system" for turn in turns]
    droppable = (0 if is_system[at] else ends[at + 1] - ends[at] for at in range(len(turns)))
    saved = list(accumulate(droppable, initial=0))
    encode = planner.vocabulary.encode_constant
    least_for_fold = len(encode(chat.folded[1])) - FOLD_SLACK if chat.folded else 0
    for start in starts:
        size = ends[-1] - saved[start]
        if size + least_for_fold > limit and start != starts[-1]:
            continue
        if chat.folded:
            turns[start] = fold(chat.folded, turns[start])
            unfolded, encoded[start] = encoded[start], encode(turns[start][1])
            size += len(encoded[start]) - len(unfolded)
        if size <= limit:
            break
    kept = [at for at in range(len(turns)) if at >= start or is_system[at]]
    chat.turns, chat.encoded = [turns[at] for at in kept], [encoded[at] for at in kept]


def _drop_newest(planner: Planner, chat: Chat, max_length: int, cut_replies: bool) -> None:
    limit, ends = max_length * ID_SIZE, _measure(chat)
    whole_turns = bisect_right(ends, limit) - 1
    if cut_replies and 0 <= whole_turns < len(chat.turns):
        frame, _, _, trained = chat.turns[whole_turns]
        header = len(frame.head) + planner.measure_lead(frame, chat.encoded[whole_turns])
        if trained and frame.is_reply and ends[whole_turns] + header < limit:
            _keep(chat, whole_turns + 1)
            chat.cut_at = limit
            return
    first_trained = next(at for at, turn in enumerate(chat.turns) if turn[3])
    counts = [count for count in (*_find_exchanges(chat), len(chat.turns)) if count > first_trained]
    if counts[0] > whole_turns:
        what = "the turns to the end of the first trained exchange"
        raise _too_long(what, ends[counts[0]], max_length)
    _keep(chat, counts[bisect_right(counts, whole_turns) - 1])


def _too_long(what: str, needed: int, max_length: int) -> ChatError:
    return ChatError(
        f"{what} need {needed // ID_SIZE} tokens, but max_length is {max_length}; "
        "raise it, or shorten the text",
        "too long",
    )
