"""Extending sampled ids with new messages, without encoding the old ones again.

The template is run on the earlier messages, or on a few that stand in for them, and then the new
ones. What it writes after the last earlier text is appended, less whatever the ids have already.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import filterfalse, takewhile
from typing import NamedTuple

from .chat_conversation import NO_MESSAGE, Conversation, Message, Request, ToolCall
from .chat_encoder import ChatEncoder
from .chat_history import MAX_GAP, TurnFinder
from .chat_layout import Span
from .chat_messages import read_conversation
from .chat_probe_chats import KEY, NAME, VALUE
from .chat_rows import Row
from .plain_text import ChatError
from .text_encoder import unpack

NameCalls = Callable[[list[int]], list[str]]  # The tools that the last reply in some ids calls.
_QUESTION = "Hi"
_ANSWER = "Hello"


class Continuation(NamedTuple):
    """What the template writes after the text of the last earlier message."""

    ids: list[int]
    closing: int  # How many of the ids end that message's turn.
    follows_reply: bool


class Extender:
    """Works out what to append to `ids` for the `new` messages."""

    def __init__(
        self,
        encoder: ChatEncoder,
        turns: TurnFinder,
        ids: list[int],
        new: Conversation,
        request: Request,
    ) -> None:
        self._encoder = encoder
        self._turns = turns
        self._profile = turns.profile
        self._ids = ids
        self._new = new
        self._request = request

    def extend(self, history: object, name_calls: NameCalls) -> list[int]:
        """Whatever the last turn lacks, and then the new messages."""
        if history is not None:
            given = read_conversation(history, replace(self._request, system=None))
            if given.messages:
                row = self._encode_after(self._prepare_history(given.messages), given.size)
                return self._find_missing(self._cut(row))
        return self._find_missing(self._cut(self._encode_without_history(name_calls)))

    # The messages before the new ones

    def _prepare_history(self, messages: list[Message]) -> list[Message]:
        """The old texts are in the ids, so one that would get in the way can be changed."""
        prepared = [message.copy() for message in messages]
        for message in prepared:
            if self._writes_calls() and "tool_calls" in message and "content" in message:
                message["content"] = ""  # A template may move or refuse a text beside a call.
        last = prepared[-1]
        if "tool_calls" not in last and self._hides_its_end(last):
            last["content"] = _ANSWER
        return prepared

    def _writes_calls(self) -> bool:
        """If not, only its text shows where a reply with calls lies."""
        return "tool_calls" in self._profile.template.keys

    def _hides_its_end(self, message: Message) -> bool:
        """Whether it has no text, or one whose last character may share a token with the next."""
        content = message.get("content")
        if not content or (isinstance(content, str) and content.isspace()):
            return True
        tail = self._get_reply_tail()
        return message["role"] in self._profile.reply_roles and tail[:1].isspace()

    def _get_reply_tail(self) -> str:
        end = self._profile.turns.reply_ends[0]
        if end is None:
            return ""
        return end.tail

    def _encode_without_history(self, name_calls: NameCalls) -> Row:
        self._refuse_unknown_turns()
        question: Message = {"role": "user", "content": _QUESTION}
        stand_in = self._make_up_history(question, name_calls)
        row = self._encode_after(stand_in)
        self._refuse_earlier_switch(stand_in, row)
        rounds = self._count_earlier_rounds(row)
        if not rounds:
            return row
        earlier = [message for number in range(rounds) for message in _make_up_round(number)]
        return self._encode_after([question, *earlier, *stand_in[1:]])

    def _make_up_history(self, question: Message, name_calls: NameCalls) -> list[Message]:
        """The shortest chat that ends as the ids do, and that the new messages can follow."""
        results = list(takewhile(lambda message: message["role"] == "tool", self._new.messages))
        if results:
            names = self._name_results(results, name_calls)
            call_ids = [result.get("tool_call_id") for result in results]
            reply = _make_up_calls(names, call_ids)
            if not self._writes_calls():
                reply["content"] = _ANSWER
            return [question, reply]
        role = self._turns.find_last_role(self._ids)
        if role == "assistant":
            return [question, {"role": "assistant", "content": _ANSWER}]
        return [{"role": role, "content": _QUESTION}]

    def _name_results(self, results: list[Message], name_calls: NameCalls) -> Sequence[str | None]:
        names = [result.get("name") for result in results]
        if all(names) or not self._profile.tools.names_results:
            return names
        called = name_calls(self._ids)
        if len(called) != len(results):
            raise ChatError(
                "this template writes the tool's name with each result; give its `name`"
            )
        return called

    def _refuse_unknown_turns(self) -> None:
        look_back = self._turns.look_back
        if look_back.at_turns:
            raise _ask_for_history("writes a turn differently for the turns before it")
        if look_back.system_joiner is None:
            return
        if all(message["role"] != "user" for message in self._new.messages):
            return
        # System text has no token of its own here, so only its joiner can give it away.
        if look_back.system_joiner.encode() in self._turns.read_last_question(self._ids):
            raise _ask_for_history(
                "moves any system text to the latest question, and these ids may hold some"
            )

    def _refuse_earlier_switch(self, stand_in: list[Message], row: Row) -> None:
        """The ids may hold a word such as /no_think, but do not tell who typed it, or where."""
        switches = self._turns.look_back.switches
        if not switches:
            return
        typed = filterfalse(self._turns.is_token, self._ids)  # `</think>` is no `/think`.
        text = self._turns.spell(typed).decode(errors="replace").lower()
        for word in switches:
            if word.lower() in text and self._is_changed_by(word, stand_in, row):
                raise _ask_for_history(f"looks for {word!r:.40}, and these ids hold it")

    def _is_changed_by(self, word: str, stand_in: list[Message], row: Row) -> bool:
        """Whether the new turns differ, under this call's options, once `word` was typed."""
        first, *others = stand_in
        as_question: Message = {"role": first["role"], "content": word}
        as_system: Message = {"role": "system", "content": word}
        for history in ([as_question, *others], [as_system, *stand_in]):
            with suppress(ChatError):  # A template that refuses this history did not get it.
                if self._cut(self._encode_after(history)) != self._cut(row):
                    return True
        return False

    def _count_earlier_rounds(self, stand_in: Row) -> int:
        """The rounds of calls that the ids have and `stand_in` lacks, if they matter."""
        look_back = self._turns.look_back
        if not look_back.at_results:
            return 0
        if not any(each["role"] == "tool" or "tool_calls" in each for each in self._new.messages):
            return 0
        if look_back.round_token is not None:
            token_id = self._turns.ids[look_back.round_token]
            # The last turn may lack its end, so the ids are counted as they would be extended.
            continuation = self._cut(stand_in)
            extended = self._ids + self._find_missing(continuation)
            rounds = extended.count(token_id) - stand_in.list_ids().count(token_id)
            if rounds <= 0:
                return 0
            if look_back.counts_rounds:
                return rounds
        raise _ask_for_history("writes a tool's result differently for the calls before it")

    # What the template writes after them

    def _encode_after(self, earlier: list[Message], size: int = 0) -> Row:
        new = self._new
        messages = earlier + new.messages
        indices = [NO_MESSAGE] * len(earlier) + list(new.indices)
        whole = replace(new, messages=messages, indices=indices, size=new.size + size)
        request = replace(self._request, mask="sampled", first_new=len(earlier))
        (row,) = self._encoder.encode([self._encoder.plan_checked(whole, request)])
        return row

    def _cut(self, row: Row) -> Continuation:
        at = row.chat.request.first_new - 1
        message = row.chat.conversation.messages[at]
        layout = row.chat.plan.layout
        sampled = _find_last(layout.sampled, at)
        if sampled and "tool_calls" in message:
            return self._cut_after_call(row, sampled.end)
        text = _find_last(layout.list_texts(), at)
        if text is None:
            raise ChatError("the template leaves out the last turn, so it cannot be extended")
        if sampled:
            start, end = row.locate([text.end, sampled.end], rounds_up=True)
            return Continuation(row.list_ids(start), end - start, follows_reply=True)
        (start,) = row.locate([text.end], rounds_up=True)
        ids = row.list_ids(start)
        token_ends = (end for end, each in enumerate(ids, 1) if self._turns.is_token(each))
        return Continuation(ids, next(token_ends, 0), follows_reply=False)

    def _cut_after_call(self, row: Row, turn_end: int) -> Continuation:
        """The rest of a call is not ours to invent, so only what ends its turn is kept."""
        (end,) = row.locate([turn_end], rounds_up=True)
        ids = row.list_ids(end - 1)
        if self._turns.is_token(ids[0]):
            return Continuation(ids, 1, follows_reply=True)
        tail = self._get_reply_tail()
        if not row.chat.plan.layout.skeleton.endswith(tail, 0, turn_end):
            tail = ""
        (start,) = row.locate([turn_end - len(tail)], rounds_up=True)
        return Continuation(row.list_ids(start), end - start, follows_reply=True)

    # How much of that the ids have already

    def _find_missing(self, continuation: Continuation) -> list[int]:
        stop = self._turns.find_stop(self._ids)
        if stop is not None and continuation.follows_reply:
            return self._follow_stop(continuation, stop)
        if shared := self._count_shared_ids(continuation):
            return continuation.ids[shared:]
        if stop is not None:
            return self._follow_stop(continuation, stop)
        return self._follow_text(continuation)

    def _count_shared_ids(self, continuation: Continuation) -> int:
        """How far the ids go into a continuation that starts with a token."""
        following = continuation.ids
        if not following or not self._turns.is_token(following[0]):
            return 0
        longest = min(len(following), len(self._ids), continuation.closing + MAX_GAP)
        for size in range(longest, 0, -1):
            shared = following[:size]
            if self._ids[-size:] != shared:
                continue
            # A reply's header there is that of the last reply, which is empty, not the next one's.
            if continuation.follows_reply and self._turns.opens_reply(shared):
                return 0
            return size
        return 0

    def _follow_text(self, continuation: Continuation) -> list[int]:
        """A turn may end with plain text, which a model is free to cut into other ids."""
        tail = self._get_reply_tail().encode()
        if not (tail and continuation.follows_reply):
            return continuation.ids
        ending = self._take_ending(len(tail))
        rest = self._remove_prefix(continuation.ids, tail)
        if rest is None or not self._turns.spell(ending).endswith(tail):
            return continuation.ids
        removed = continuation.ids[: len(continuation.ids) - len(rest)]
        if not set(filter(self._turns.is_token, removed)).issubset(ending):
            return continuation.ids  # The reply's text only spells the token that ends it.
        return rest

    def _take_ending(self, size: int) -> list[int]:
        """The fewest last ids that spell so many bytes."""
        for count in range(1, size):
            if len(self._turns.spell(self._ids[-count:])) >= size:
                return self._ids[-count:]
        return self._ids[-size:]

    def _follow_stop(self, continuation: Continuation, stop: int) -> list[int]:
        following, closing, _ = continuation
        if closing and following[closing - 1] != self._ids[stop]:
            # The model chose another stop id. Ours is still needed if it opens the next turn.
            end = self._profile.turns.reply_ends[0]
            if (end and end.opens_next) or self._turns.has_word(following[closing : closing + 1]):
                closing -= 1
        after_stop = self._ids[stop + 1 :]
        if not after_stop:
            return following[closing:]
        rest = None
        if text := self._turns.spell(after_stop):
            rest = self._remove_prefix(following[closing:], text)
        if rest is None:
            raise ValueError(
                f"the last turn stops at position {stop}, but {len(after_stop)} more ids follow; "
                "cut off the padding, or whatever else came after the stop token"
            )
        return rest

    def _remove_prefix(self, ids: list[int], text: bytes) -> list[int] | None:
        """`ids` without the `text` that they start with, or None if they start otherwise."""
        for at, token_id in enumerate(ids):
            spelled = self._turns.spell([token_id])
            if text == spelled:
                return ids[at + 1 :]
            if text.startswith(spelled):
                text = text[len(spelled) :]
            elif spelled.startswith(text) and not self._turns.is_token(token_id):
                # A separator shares this id with the first word of the next turn.
                return self._encode_piece(spelled[len(text) :]) + ids[at + 1 :]
            else:
                break
        return None

    def _encode_piece(self, piece: bytes) -> list[int]:
        """Ids for the end of a token, without the space that some vocabularies put in front."""
        encode = self._encoder.vocabulary.encode_constant
        text = piece.decode(errors="replace")
        for ids in (unpack(encode(text)), unpack(encode(f"\n{text}"))):
            for start in range(len(ids)):
                if self._turns.spell(ids[start:]) == piece:
                    return ids[start:]
        raise ValueError(
            "these ids end inside a token of the next turn; cut them at the stop token"
        )


def _find_last(spans: list[Span], message: int) -> Span | None:
    return next((span for span in reversed(spans) if span.message == message), None)


def _make_up_calls(names: Sequence[str | None], call_ids: Sequence[str | None]) -> Message:
    calls = []
    for name, call_id in zip(names, call_ids, strict=True):
        call: ToolCall = {"type": "function"}
        call["function"] = {"name": name or NAME, "arguments": {KEY: VALUE}}
        if call_id:
            call["id"] = call_id
        calls.append(call)
    return {"role": "assistant", "content": "", "tool_calls": calls}


def _make_up_round(number: int) -> list[Message]:
    call_id = f"zq{number:07}"
    result: Message = {"role": "tool", "content": _ANSWER, "tool_call_id": call_id}
    return [_make_up_calls([NAME], [call_id]), result]


def _ask_for_history(reason: str) -> ChatError:
    advice = "pass the messages that the ids stand for as `history`"
    return ChatError(f"this template {reason}; {advice}", "needs history")
