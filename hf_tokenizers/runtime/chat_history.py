"""Reading the turns in ids that already exist, to extend them or to tell a prompt from a reply."""

from __future__ import annotations

from .chat_responses import decode, find_stop
from .chat_segments import MAX_ROLE_LENGTH, Frame, Planner
from .text_encoder import unpack


def _read_role(planner: Planner, ids: list[int], header: int) -> str:
    chat_format, vocabulary = planner.format, planner.vocabulary
    window = ids[header + 1 : header + 2 + 4 * MAX_ROLE_LENGTH]
    ends = [chat_format.role_end or chat_format.turn_end, *chat_format.all_stop_tokens]
    end = find_stop(window, [vocabulary.control_tokens[token] for token in ends])
    text = decode(vocabulary.token_bytes, ids, header + 1, header + 1 + end)
    if chat_format.role_end:
        return text.strip()
    suffix = decode(vocabulary.token_bytes, unpack(planner.suffix_ids), 0, MAX_ROLE_LENGTH)
    # A normaliser may have turned the newline after the role into a space.
    return text.lstrip().partition(chat_format.role_suffix if suffix.strip(" ") else " ")[0]


def refuse_prompt(planner: Planner, ids: list[int]) -> None:
    """Raise if `ids` open with a header and go on to a reply's."""
    turn_start = planner.vocabulary.control_tokens[planner.format.turn_start]
    if (first := _find_opening_header(planner, ids, turn_start)) is None:
        return
    later = (at for at in range(first + 1, len(ids)) if ids[at] == turn_start)
    if any(_read_role(planner, ids, at) in planner.format.reply_roles for at in later):
        raise ValueError(
            "these ids begin with the prompt, not the reply; pass prompt_length, the number of "
            "ids that the model was given"
        )


def _find_opening_header(planner: Planner, ids: list[int], turn_start: int) -> int | None:
    table = planner.vocabulary.token_bytes  # Padding, BOS and -100 stand for no text.
    for at, token_id in enumerate(ids):
        if token_id == turn_start or table.get(token_id) != b"":
            return at if token_id == turn_start else None
    return None


def close_turn(planner: Planner, ids: list[int], stop_ids: list[int]) -> tuple[Frame, list[int]]:
    """The last turn of `ids`, and the ids that it lacks to be complete."""
    chat_format = planner.format
    turn_start = planner.vocabulary.control_tokens[chat_format.turn_start]
    separator = unpack(planner.separator)
    gap = 1 + len(separator)
    # A model can sample a turn's start inside its reply. Only after a stop is it a header.
    starts = (at for at in reversed(range(1, len(ids))) if ids[at] == turn_start)
    headers = (at for at in starts if any(i in stop_ids for i in ids[max(0, at - gap) : at]))
    header = next(headers, _find_opening_header(planner, ids, turn_start))
    role = chat_format.reply_role if header is None else _read_role(planner, ids, header)
    if role not in (chat_format.roles or ("system", "user")):
        role = chat_format.reply_role if role in chat_format.reply_roles else "user"
    frame = planner.frame(role)
    stop = find_stop(ids, stop_ids, header or 0)
    if stop == len(ids):
        return frame, unpack(frame.tail)
    rest = ids[stop + 1 :]
    if rest != separator[: len(rest)]:
        raise ValueError(
            f"the last turn stops at position {stop}, but {len(rest)} more ids follow; "
            "cut off the padding, or whatever else came after the stop token"
        )
    return frame, separator[len(rest) :]
