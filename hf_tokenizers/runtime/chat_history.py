"""Reading the turns in ids that already exist, to extend them or to tell a prompt from a reply."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection
from dataclasses import replace
from typing import Any

from .chat_encoder import ChatEncoder
from .chat_messages import NO_MESSAGE, Conversation, Message, Request, read_conversation
from .chat_probe_chats import KEY, NAME, VALUE
from .chat_profile import TemplateProfile
from .chat_rows import Row
from .plain_text import CUT, ESCAPE, ChatError
from .vocabulary import Vocabulary

_HEADER_IDS = 32  # No header has more.
_GAP = 4  # At most this many ids lie between the end of one turn and the start of the next.


class TurnFinder:
    """Finds the turns of one template in ids."""

    def __init__(
        self, profile: TemplateProfile, vocabulary: Vocabulary, stop_ids: Collection[int]
    ) -> None:
        self.profile = profile
        self.stop_ids = frozenset(stop_ids)
        self._vocabulary = vocabulary
        turns = profile.turns
        self.ids = {**vocabulary.control_tokens, **vocabulary.marker_tokens}
        self._names = {token_id: token.encode() for token, token_id in self.ids.items()}
        self._openers = self._look_up(turns.openers)
        self._closers = self._look_up(turns.delimiters) - self._openers | self.stop_ids
        self._structure = (
            self._look_up(profile.written_tokens - {turns.chat_opener}) - self.stop_ids
        )
        # A vocabulary may add or drop spaces, so headers are compared without them.
        self._headers = {
            role: re.sub(rf"\s|{CUT}|{ESCAPE}", "", text) for role, text in turns.headers.items()
        }

    def _look_up(self, tokens: Collection[str]) -> frozenset[int]:
        return frozenset(self.ids[token] for token in tokens if token in self.ids)

    def _read_role(self, ids: list[int], at: int) -> str | None:
        window = ids[at : at + _HEADER_IDS]
        pieces = (self._names.get(i) or self._vocabulary.spell(i) for i in window)
        text = re.sub(r"\s", "", b"".join(pieces).decode(errors="replace"))
        roles = ("assistant", "prompt", "user", "system")
        role = next((r for r in roles if (h := self._headers[r]) and text.startswith(h)), None)
        return "assistant" if role == "prompt" else role

    def refuse_prompt(self, ids: list[int]) -> None:
        """Raise if `ids` open with a header and go on to a reply's."""
        # Padding, BOS and -100 stand for no text.
        texts = (at for at, i in enumerate(ids) if i in self._openers or self._vocabulary.spell(i))
        first = next(texts, len(ids))
        opens = first < len(ids) and ids[first] in self._openers
        if not opens and not (
            ids and self._names.get(ids[0], b"").decode() == self.profile.turns.chat_opener
        ):
            return
        if self.opens_reply(ids, first + 1):
            raise ValueError(
                "these ids begin with the prompt, not the reply; pass prompt_length, the number of "
                "ids that the model was given"
            )

    def opens_reply(self, ids: list[int], start: int = 0) -> bool:
        openers = (at for at in range(start, len(ids)) if ids[at] in self._openers)
        return any(self._read_role(ids, at) == "assistant" for at in openers)

    def is_word(self, ids: list[int]) -> bool:
        """Whether `ids` hold plain text, as opposed to added tokens and whitespace."""
        return any(i not in self._names and self._vocabulary.spell(i).strip() for i in ids)

    def find_last_role(self, ids: list[int]) -> str:
        if not self._headers["assistant"]:  # No token tells a reply from the turn before it.
            return "assistant"
        for at in range(len(ids) - 1, -1, -1):
            if ids[at] in self._openers and not (at == len(ids) - 1 and ids[at] in self.stop_ids):
                role = self._read_role(ids, at) or "assistant"
                # A model can sample a turn's start inside its reply. Only after an end is it one.
                follows_end = not self._closers.isdisjoint(ids[max(0, at - _GAP) : at])
                if role == "assistant" or follows_end or self._openers.isdisjoint(ids[:at]):
                    return role
        return "assistant"

    def find_stop(self, ids: list[int]) -> int | None:
        """The stop id that ends the last turn, if that turn has one."""
        stop = None
        for at in range(len(ids) - 1, -1, -1):
            if ids[at] in self.stop_ids:
                stop = at
            elif ids[at] in self._structure:
                break
            elif not self._headers["assistant"] and self._vocabulary.spell(ids[at]).strip():
                break  # Turns start with plain words here, so any text may be a later turn's.
        return stop


def extend(
    encoder: ChatEncoder,
    turns: TurnFinder,
    ids: list[int],
    new: Conversation,
    request: Request,
    earlier: Any,
    read_names: Callable[[list[int]], list[str]],
) -> list[int]:
    """What to append to `ids`: whatever their last turn lacks, and then the `new` messages.

    The template is run on the `earlier` messages, or on a few that stand in for them."""
    given = None if earlier is None else read_conversation(earlier, replace(request, system=None))
    before = (given and given.messages) or _make_up_history(turns, ids, new, read_names)
    before = [message.copy() for message in before]
    for message in before:
        if "tool_calls" in message:  # Its text is in the ids, and a template may move or refuse it.
            message.pop("content", None)
    indices = [NO_MESSAGE] * len(before) + list(new.indices)
    size = new.size + (given.size if given else 0)
    whole = replace(new, messages=before + new.messages, indices=indices, size=size)
    request = replace(request, mask="sampled", first_new=len(before))
    (row,) = encoder.encode([encoder.plan_checked(whole, request)])
    text_end, turn_end = _find_ends(row, len(before) - 1)
    following = row.list_ids(text_end)
    closing = turn_end - text_end
    stop, is_reply = turns.find_stop(ids), before[-1]["role"] in turns.profile.reply_roles
    if stop is None or not is_reply:
        sizes = range(min(len(following), len(ids), closing + _GAP), 0, -1)
        ends = (
            n for n in sizes if ids[-n:] == following[:n] and following[0] in turns.ids.values()
        )
        # A reply's header there is that of the last reply, which is empty, and not the next one's.
        if (size := next(ends, 0)) and not (is_reply and turns.opens_reply(following[:size])):
            return following[size:]
        if stop is None:
            return following
    end = turns.profile.turns.reply_ends[0]
    # Where a reply stops at the token that opens the next turn, the model may have chosen another.
    opens_next = (end and end.opens_next) or turns.is_word(following[closing : closing + 1])
    if closing and opens_next and following[closing - 1 : closing] != [ids[stop]]:
        closing -= 1
    rest = ids[stop + 1 :]
    if rest != following[closing : closing + len(rest)]:
        raise ValueError(
            f"the last turn stops at position {stop}, but {len(rest)} more ids follow; "
            "cut off the padding, or whatever else came after the stop token"
        )
    return following[closing + len(rest) :]


def _find_ends(row: Row, message: int) -> tuple[int, int]:
    """Where a message's text ends, and where the token that ends its turn does."""
    parts = row.chat.list_parts()
    own = [at for at, part in enumerate(parts) if part.message == message]
    if not own:
        raise ChatError("the template leaves out the last turn, so it cannot be extended")
    text_end = 1 + max((at for at in own if parts[at].kind == "slot"), default=own[0])
    tokens = (at for at in range(text_end, len(parts)) if parts[at].kind == "token")
    turn_end = 1 + max((at for at in own if parts[at].sampled), default=next(tokens, text_end - 1))
    if "tool_calls" in row.chat.conversation.messages[message]:
        text_end = turn_end - 1  # The rest of the call is not ours to invent.
    starts = [*(part.start for part in parts), len(row.chat.plan.layout.skeleton)]
    start, end = row.locate([starts[text_end], starts[turn_end]], rounds_up=True)
    return start, end


def _make_up_history(
    turns: TurnFinder,
    ids: list[int],
    new: Conversation,
    read_names: Callable[[list[int]], list[str]],
) -> list[Message]:
    question: Message = {"role": "user", "content": "Hi"}
    answer: Message = {"role": "assistant", "content": "Hello"}
    count = next(
        (at for at, m in enumerate(new.messages) if m["role"] != "tool"), len(new.messages)
    )
    results, tools = new.messages[:count], turns.profile.tools
    if not results:
        role = turns.find_last_role(ids)
        return [question, answer] if role == "assistant" else [{"role": role, "content": "Hi"}]
    names = [result.get("name") for result in results]
    if tools.names_results and not all(names):
        names = list(read_names(ids))
        if len(names) != count:
            raise ChatError(
                "this template writes the tool's name with each result; give its `name`"
            )

    def call(name: str | None, call_id: str | None) -> Any:
        function = {"name": name or NAME, "arguments": {KEY: VALUE}}
        return {"type": "function", "function": function} | ({"id": call_id} if call_id else {})

    messages = [question]
    for number in range(ids.count(turns.ids[t]) if (t := tools.result_counter) else 0):
        messages.append({"role": "assistant", "tool_calls": [call(None, f"zq{number:07}")]})
        messages.append({"role": "tool", "content": "Yes", "tool_call_id": f"zq{number:07}"})
    calls = [
        call(name, result.get("tool_call_id")) for name, result in zip(names, results, strict=True)
    ]
    return [*messages, {"role": "assistant", "tool_calls": calls}]
