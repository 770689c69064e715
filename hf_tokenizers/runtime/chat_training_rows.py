"""Training data of several rows: a chat whose history is rewritten, and preference pairs."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import accumulate
from typing import Any, NamedTuple

from .chat_conversation import Conversation, Request
from .chat_encoder import ChatEncoder
from .chat_messages import read_conversation
from .chat_profile import Delimiters
from .chat_reasoning import find_delimiters
from .chat_rows import Chat, Row
from .chat_rules import list_reasoning_pairs
from .chat_tagged_text import join_text
from .chat_truncation import check_max_length, find_exchanges, fit
from .chat_values import as_list, check_value
from .plain_text import ChatError, size_error
from .sequences import find_shared_start

# Each row of a split chat repeats the history, so together they grow with the square of its length.
MAX_SPLIT_MESSAGES = 250_000
MAX_SPLIT_CHARACTERS = 250_000_000
MAX_COMPARED_MESSAGES = 16


class _Group(NamedTuple):
    text: str  # A row, as `spell` gives it.
    replies: list[int]  # Those that it trains, latest first.


def spell(encoder: ChatEncoder, chat: Chat, end: int | None = None) -> str:
    """A chat up to a position of its skeleton, as a string by which two can be compared."""
    layout = chat.plan.layout
    compiler = encoder.get_planner(chat.conversation.tools is not None).gaps
    if end is None:
        end = len(layout.skeleton)
    count = bisect_left(layout.slots, end)
    gaps = layout.gaps[: count + 1]
    gaps[count] = gaps[count][: len(gaps[count]) - (layout.slots[count] - end)]
    strings = [""] * (2 * count + 1)
    strings[::2] = map(compiler.spell, gaps)
    strings[1::2] = chat.texts[:count]
    return "".join(strings)


def spell_as_sampled(encoder: ChatEncoder, conversation: Conversation, request: Request) -> str:
    """A chat through the end of its last reply, as the model saw and generated it."""
    request = replace(request, ending="closed", train_on=None, mask="sampled", as_sampled=True)
    chat = encoder.plan_checked(conversation, request)
    last = len(conversation.messages) - 1
    spans = [span for span in chat.plan.layout.sampled if span.message == last]
    ends = [span.end for span in spans if span.start < span.end]
    return spell(encoder, chat, max(ends, default=None))


def plan_turns(
    encoder: ChatEncoder, given: Any, request: Request, max_length: int | None = None
) -> list[Chat]:
    """The fewest chats in which each trained reply follows the history that the model saw. Replies
    whose history is far past `max_length` get no rows of their own."""
    if request.train_on == "all":
        raise ValueError('train_on="all" would train the history again in each row')
    whole = read_conversation(given, request)
    request = replace(request, as_sampled=True)
    reply_roles = encoder.get_profile(whole.tools is not None).reply_roles
    replies = [at for at, message in enumerate(whole.messages) if message["role"] in reply_roles]
    exchanges = find_exchanges(whole.messages, replies)
    if request.train_on == "last":
        replies = replies[-1:]
    trained = [at for at in replies if "weight" not in whole.messages[at]]
    if not trained:
        return [encoder.plan_checked(whole, request)]  # That says why there is nothing to train.
    if max_length is not None:
        horizon = _find_horizon(encoder, whole, request, exchanges, max_length)
        trained = [at for at in trained[:-1] if at < horizon] + trained[-1:]

    chats = []
    for group in reversed(_group_replies(encoder, whole, request, trained, exchanges)):
        conversation = whole.select(range(group.replies[0] + 1))
        for at in set(replies).intersection(range(group.replies[0])).difference(group.replies):
            conversation.messages[at] = {**conversation.messages[at], "weight": 0}
        chats.append(encoder.plan_checked(conversation, request))
    return chats


def _find_horizon(
    encoder: ChatEncoder, whole: Conversation, request: Request, exchanges: list[int], limit: int
) -> int:
    """A message before which the history alone is over the limit, or the end of the chat."""
    check_max_length(limit)
    request = replace(request, ending="prompt", train_on=None)
    count = MAX_COMPARED_MESSAGES // 2
    while count < len(exchanges):
        start = exchanges[count]
        prompt = encoder.plan_checked(whole.select(range(start + 1)), request)
        if len(encoder.encode([prompt])[0]) > limit:
            return start
        count *= 2
    return len(whole.messages)


def _group_replies(
    encoder: ChatEncoder,
    whole: Conversation,
    request: Request,
    trained: list[int],
    exchanges: list[int],
) -> list[_Group]:
    """The latest group comes first."""

    @cache
    def spell_through(at: int) -> str:
        return spell_as_sampled(encoder, whole.select(range(at + 1)), request)

    # Spelling every prefix of a long chat would take quadratic time. Templates rewrite old replies
    # before new ones, so if the earliest of a kind is kept in a row, the later ones are.
    pairs = list_reasoning_pairs(encoder.get_profile(whole.tools is not None))
    kinds = {at: _classify_reply(whole, at, pairs) for at in trained}
    exchange_of = {at: bisect_left(exchanges, at) for at in trained}
    earliest = {kinds[at]: at for at in reversed(trained)}
    earliest_in_exchange = {(kinds[at], exchange_of[at]): at for at in reversed(trained)}

    groups = [_Group(spell_through(trained[-1]), trained[-1:])]
    kept_kinds = {
        kind for kind, at in earliest.items() if groups[0].text.startswith(spell_through(at))
    }
    _check_split_size(whole, {exchange_of[at]: at for at in trained if kinds[at] not in kept_kinds})
    for at in reversed(trained[:-1]):
        if at > MAX_COMPARED_MESSAGES:
            if kinds[at] in kept_kinds:
                groups[0].replies.append(at)
                continue
            alike = earliest_in_exchange[kinds[at], exchange_of[at]]
            is_same_exchange = exchange_of[groups[-1].replies[0]] == exchange_of[at]
            if is_same_exchange and groups[-1].text.startswith(spell_through(alike)):
                groups[-1].replies.append(at)
                continue
        text = spell_through(at)
        if group := next((each for each in groups if each.text.startswith(text)), None):
            group.replies.append(at)
        else:
            groups.append(_Group(text, [at]))
    return groups


def _check_split_size(whole: Conversation, last_replies: Mapping[int, int]) -> None:
    """`last_replies` has the last reply of each exchange that needs a row."""
    what = "without a smaller max_length, the size of this chat's rows together"
    if sum(last_replies.values()) > MAX_SPLIT_MESSAGES:
        raise size_error(what, MAX_SPLIT_MESSAGES, "messages")
    if len(last_replies) * whole.size > MAX_SPLIT_CHARACTERS:
        sizes = list(accumulate(map(check_value, whole.messages)))
        if sum(sizes[at] for at in last_replies.values()) > MAX_SPLIT_CHARACTERS:
            raise size_error(what, MAX_SPLIT_CHARACTERS)


def _classify_reply(conversation: Conversation, at: int, pairs: list[Delimiters]) -> Hashable:
    """All that decides whether a template rewrites this reply once it is history."""
    reply = conversation.messages[at]
    text = join_text(reply.get("content"))
    return (
        conversation.messages[at - 1]["role"],
        tuple(reply),
        len(reply.get("tool_calls", ())),
        not text,
        text == text.strip(),
        bool(reply.get("reasoning_content", "").strip()),
        *(_outline_reasoning(text, pair) for pair in pairs if pair.closing in text),
    )


def _outline_reasoning(text: str, pair: Delimiters) -> Hashable:
    """The delimiters that count and the whitespace beside them, without the words."""
    outline = []
    position = 0
    for delimiter in (*find_delimiters(text, pair), None):
        piece = text[position : delimiter.start if delimiter else None]
        words = piece.strip()
        outline.append(piece.replace(words, "...", 1) if words else piece)
        if delimiter:
            outline.append(delimiter.name)
            position = delimiter.end
    return tuple(outline)


def fit_turns(
    encoder: ChatEncoder, rows: Sequence[Row], max_length: int | None, cut_replies: bool
) -> list[Row]:
    """A split chat loses the rows that cannot fit, as a whole one loses its last exchanges. Their
    tokens count as dropped from the last row that is left."""
    fitted = []
    dropped = 0
    for row in rows:
        try:
            fitted.append(encoder.fit(row, max_length, cut_replies))
        except ChatError as error:
            if error.cause != "too long" or (row is rows[-1] and not fitted):
                raise
            dropped += len(row)
    if dropped:
        fitted[-1] = replace(fitted[-1], dropped_tokens=fitted[-1].dropped_tokens + dropped)
    return fitted


def plan_replies(
    encoder: ChatEncoder, prompt: Any, replies: Mapping[str, Any], request: Request
) -> list[Chat]:
    """One chat for each of several named replies to the same prompt."""
    request = replace(request, ending="closed", train_on="last", as_sampled=True)
    if not (isinstance(prompt, Mapping) and "messages" in prompt):
        prompt = {"messages": prompt}
    history = _as_messages(prompt["messages"], "user")
    chats = []
    for name, given in replies.items():
        try:
            reply = _as_messages(given, "assistant")
            if len(reply) != 1:
                raise ChatError("it must be one reply; put earlier turns in the prompt", "bad pair")
            chat = encoder.plan({**prompt, "messages": history + reply}, request)
            if chat.plan.layout.replies[-1] != len(chat.conversation.messages) - 1:
                raise ChatError("it must be a reply, in the assistant's role", "bad pair")
        except ChatError as error:
            raise error.at(name) from None
        chats.append(chat)
    return chats


def fit_replies(encoder: ChatEncoder, rows: list[Row], max_length: int | None) -> list[Row]:
    """Drop the same exchanges from each, as many as the longest needs."""
    if max_length is None:
        return rows
    check_max_length(max_length)
    longest = max(map(_cut_at_stop, rows), key=len)
    if len(longest) <= max_length:
        return rows

    def encode_through_stop(row: Row, positions: Sequence[int]) -> Row:
        return _cut_at_stop(encoder.encode_some(row, positions))

    fitted = fit(
        longest, max_length, cut_replies=False, keeps_end=False, encode=encode_through_stop
    )
    kept = set(fitted.chat.conversation.indices)
    positions = [at for at, index in enumerate(longest.chat.conversation.indices) if index in kept]
    shorter = [encoder.encode_some(row, positions) for row in rows]
    return [
        replace(new, dropped_tokens=len(old) - len(new))
        for old, new in zip(rows, shorter, strict=True)
    ]


def split_replies(rows: list[Row]) -> list[list[int]]:
    """The ids of the shared prompt, then of each reply through the token that stops it."""
    ids = [_cut_at_stop(row).list_ids() for row in rows]
    size = min(len(find_shared_start(ids)), *(row.trained[0] for row in rows))
    return [ids[0][:size], *(each[size:] for each in ids)]


def _cut_at_stop(row: Row) -> Row:
    return row.cut(row.trained[-1])


def _as_messages(given: Any, role: str) -> list[Any]:
    if isinstance(given, str):
        return [{"role": role, "content": given}]
    if isinstance(given, Mapping) or hasattr(given, "role"):
        return [given]
    return as_list(given)
