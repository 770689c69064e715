"""Counting what a chat's tokens go to: replies, reasoning, or tools."""

from collections.abc import Iterator, Sequence
from itertools import groupby, pairwise
from typing import NamedTuple

from ...runtime.chat_messages import NO_MESSAGE, Message
from ...runtime.chat_packing import Place, get_position
from ...runtime.chat_parts import Part
from ...runtime.chat_rows import Chat, Plan, Row
from ...runtime.chat_spelling import THINK_END
from .report import Counts

_USE_OF_FIELD = {
    "reasoning": "reasoning_tokens",
    "tool_calls": "tool_tokens",
    "tool_results": "tool_tokens",
    "call_name": "tool_tokens",
}


class _Runs(NamedTuple):
    """Runs of a layout's parts that have one use each."""

    uses: list[str | None]  # The names of fields of `Counts`.
    bounds: list[Place]  # Where each run starts, and then where the last ends.
    only_replies: bool  # Whether the trained tokens are all that has a use, and are replies.


class TokenUses:
    def __init__(self, counts: Counts) -> None:
        self._counts = counts
        self._runs: dict[Plan, _Runs] = {}

    def count(self, row: Row, start: int = 0) -> None:
        """Add the tokens from `start` on."""
        chat, counts = row.chat, self._counts
        if (runs := self._runs.get(chat.plan)) is None:
            runs = self._runs[chat.plan] = _find_runs(chat)
        if runs.only_replies and not start:  # Most chats, and located already.
            counts.reply_tokens += sum(row.trained[1::2]) - sum(row.trained[::2])
            return
        bounds = pairwise(row.locate_places(runs.bounds))
        for use, (first, end) in zip(runs.uses, bounds, strict=True):
            if use:
                setattr(counts, use, getattr(counts, use) + max(0, end - max(first, start)))

    def forget_layouts(self) -> None:
        """Or a dataset whose chats each have their own shape would fill the memory."""
        if len(self._runs) > 256:
            self._runs.clear()


def _find_runs(chat: Chat) -> _Runs:
    plan, parts = chat.plan, chat.list_parts()
    uses = list(_list_uses(parts, chat.conversation.messages))
    starts = [*(part.start for part in parts), len(plan.layout.skeleton)]
    firsts = [at for at, use in enumerate(uses) if not at or use != uses[at - 1]]
    bounds = [
        plan.packing.place(starts[at], rounds_up=at > 0 and bool(uses[at - 1]))
        for at in (*firsts, len(uses))
    ]
    edges = [starts[at] for at, (a, b) in enumerate(pairwise([None, *uses, None])) if a != b]
    has_no_other_use = {*uses} <= {None, "reply_tokens"}
    only_replies = has_no_other_use and edges == list(map(get_position, plan.edges))
    return _Runs([uses[at] for at in firsts], bounds, only_replies)


def _may_define_tools(part: Part) -> bool:
    is_aside = part.kind == "slot" and part.text in ("tools", "setting")
    return not part.sampled and (part.kind == "text" or is_aside)


def _list_uses(parts: list[Part], messages: Sequence[Message]) -> Iterator[str | None]:
    # The template's text around the tools counts as theirs.
    defining: set[int] = set()
    for is_text, run in groupby(enumerate(parts), lambda pair: _may_define_tools(pair[1])):
        found = dict(run)
        if is_text and any((p.kind, p.text) == ("slot", "tools") for p in found.values()):
            defining.update(found)
    # So do the markers around reasoning, but not the empty block that some templates write.
    closers = {p.message: at for at, p in enumerate(parts) if p.sampled and THINK_END in p.text}
    thinkers = {
        part.message
        for at, part in enumerate(parts)
        if part.kind == "slot" and at < closers.get(part.message, 0)
    }
    for at, part in enumerate(parts):
        if part.kind == "slot" and part.text in _USE_OF_FIELD:
            yield _USE_OF_FIELD[part.text]
        elif part.message != NO_MESSAGE and messages[part.message]["role"] == "tool":
            yield "tool_tokens"
        elif not part.sampled:
            yield "tool_tokens" if at in defining else None
        elif part.message in thinkers and at <= closers[part.message]:
            yield "reasoning_tokens"
        elif (part.kind, part.text) != ("slot", "content") and "tool_calls" in messages[
            part.message
        ]:
            yield "tool_tokens"
        else:
            yield "reply_tokens"
