"""Counting what a chat's tokens go to: replies, reasoning, or tools."""

import json
from collections.abc import Iterator
from itertools import groupby, pairwise
from typing import NamedTuple

from ...runtime.chat_layout import Part
from ...runtime.chat_messages import NO_MESSAGE
from ...runtime.chat_packing import Chat, Place, Program, Row
from .report import Counts

_USE_OF_FIELD = {
    "reasoning": "reasoning_tokens",
    "tool_calls": "tool_tokens",
    "tool_results": "tool_tokens",
    "id": "tool_tokens",
}


class _Runs(NamedTuple):
    """Runs of a layout's parts that have one use each."""

    uses: list[str | None]  # The names of fields of `Counts`.
    bounds: list[Place]  # Where each run starts, and then where the last ends.
    only_replies: list[Place] | None  # Where each starts and ends, if there is no other use.


class TokenUses:
    def __init__(self, counts: Counts, tools_are_json: bool) -> None:
        self._counts, self._tools_are_json = counts, tools_are_json
        self._runs: dict[Program, _Runs] = {}

    def count(self, row: Row, start: int = 0) -> None:
        """Add the tokens from `start` on."""
        chat, counts = row.chat, self._counts
        if (runs := self._runs.get(chat.program)) is None:
            runs = self._runs[chat.program] = _find_runs(chat, self._tools_are_json)
        if runs.only_replies is chat.edges and not start:  # Most chats, and located already.
            counts.reply_tokens += sum(row.trained[1::2]) - sum(row.trained[::2])
            return
        for use, (first, end) in zip(runs.uses, pairwise(row.locate(runs.bounds)), strict=True):
            if use:
                setattr(counts, use, getattr(counts, use) + max(0, end - max(first, start)))

    def forget_layouts(self) -> None:
        """Or a dataset whose chats each have their own tools would fill the memory."""
        if len(self._runs) > 256:
            self._runs.clear()


def _find_runs(chat: Chat, tools_are_json: bool) -> _Runs:
    uses, program = list(_list_uses(chat, tools_are_json)), chat.program
    firsts = [at for at, use in enumerate(uses) if not at or use != uses[at - 1]]
    bounds = [program.place(at, at > 0 and bool(uses[at - 1])) for at in (*firsts, len(uses))]
    edges = [at for at, (a, b) in enumerate(pairwise([None, *uses, None])) if a != b]
    is_usual = {*uses} <= {None, "reply_tokens"} and edges == [edge.part for edge in chat.edges]
    return _Runs([uses[at] for at in firsts], bounds, chat.edges if is_usual else None)


def _may_define_tools(part: Part) -> bool:
    return not part.sampled and (part.kind == "text" or (part.kind, part.text) == ("slot", "tools"))


def _list_uses(chat: Chat, tools_are_json: bool) -> Iterator[str | None]:
    messages, tools = chat.conversation.messages, json.loads(chat.conversation.tools or "[]")
    names = [json.dumps(tool.get("function", tool)["name"])[1:-1] for tool in tools]
    # Where tools can be slots they are JSON, and a bare name could be a word of other text.
    names = [f'"{name}"' for name in names] if tools_are_json else names
    parts = chat.program.layout.parts
    # Tools may be slots or part of the template's text. Either way, count the text around them.
    defining: set[int] = set()
    for is_text, run in groupby(enumerate(parts), lambda pair: _may_define_tools(pair[1])):
        found = dict(run)
        if is_text and any(p.slot or any(n in p.text for n in names) for p in found.values()):
            defining.update(found)
    # Reasoning that is written inside a reply's text has no field, only the markers around it.
    closers = {p.message: at for at, p in enumerate(parts) if p.sampled and "</think>" in p.text}
    # The empty block that some templates put before a reply is no reasoning.
    thinkers = {
        p.message for at, p in enumerate(parts) if p.slot and at < closers.get(p.message, 0)
    }
    for at, part in enumerate(parts):
        if part.slot and part.text in _USE_OF_FIELD:
            yield _USE_OF_FIELD[part.text]
        elif part.message != NO_MESSAGE and messages[part.message]["role"] == "tool":
            yield "tool_tokens"
        elif not part.sampled:
            yield "tool_tokens" if at in defining else None
        elif part.message in thinkers and at <= closers[part.message]:
            yield "reasoning_tokens"
        else:
            is_call = not part.slot and "tool_calls" in messages[part.message]
            yield "tool_tokens" if is_call else "reply_tokens"
