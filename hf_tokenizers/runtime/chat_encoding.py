"""The steps from messages to ids, in order. One chat or a million, they all pass through here."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from os.path import commonprefix
from typing import Any, TypeVar

from .chat_compiler import Compiler
from .chat_frames import Habits
from .chat_messages import TRAIN_ON, Conversation, Request, read_conversation
from .chat_packing import Chat, Row, encode_rows, fill
from .chat_probes import THINK_END
from .chat_truncation import check_max_length, fit
from .chat_values import as_list
from .plain_text import CUT, ESCAPE, ChatError
from .vocabulary import Vocabulary

Result = TypeVar("Result")
MAX_COMPARED_MESSAGES = 16


def for_each_chat(
    step: Callable[..., Result], chats: Sequence[Any], *arguments: Any
) -> list[Result]:
    """Apply `step` to each, and say which conversation an error is in."""
    results: list[Result] = []
    try:
        for chat in chats:
            results.append(step(chat, *arguments))
    except ChatError as error:
        raise (error.at(f"conversation {len(results) + 1}") if chats[1:] else error) from None
    return results


class ChatEncoder:
    """`plan` each chat, `encode` them all at once, and `fit` those that are too long."""

    def __init__(
        self,
        templates: Mapping[str, Habits],
        vocabulary: Vocabulary,
        encode_codes: Callable[[Any], bytes] | None = None,
    ) -> None:
        self.vocabulary = vocabulary
        self.compilers = {n: Compiler(h, vocabulary, encode_codes) for n, h in templates.items()}
        self.options = frozenset().union(*(each.options for each in self.compilers.values()))
        for compiler in self.compilers.values():
            compiler.options = self.options  # One of several named templates may ignore an option.
        self._usual = self.compilers.get("default")
        self._for_tools = self.compilers.get("tool_use", self._usual)

    def get_compiler(self, has_tools: bool = False) -> Compiler:
        """Among named templates, transformers takes `tool_use` for a chat that has tools."""
        compiler = self._for_tools if has_tools else self._usual
        if compiler is None:
            names = ", ".join(self.compilers)
            raise ValueError(f"none of the chat templates is named default; choose one of {names}")
        return compiler

    def plan(self, given: Any, request: Request) -> Chat:
        """Check a conversation and lay it out. Raises `ChatError` if it cannot be encoded."""
        return self.plan_checked(read_conversation(given, request), request)

    def plan_checked(self, conversation: Conversation, request: Request) -> Chat:
        if request.train_on is not None and request.train_on not in TRAIN_ON:
            raise ValueError(f"train_on is {request.train_on!r}; use one of {TRAIN_ON}")
        compiler = self._usual if conversation.tools is None else None
        return (compiler or self.get_compiler(conversation.tools is not None)).plan(
            conversation, request
        )

    def encode(self, chats: Sequence[Chat]) -> list[Row]:
        engine = self.vocabulary.text_encoder
        # Only a prompt is likely to come again.
        repeats = len(chats) == 1 and chats[0].request.train_on is None
        return encode_rows(chats, engine.encode_cached if repeats else engine.encode)

    def fit(
        self, row: Row, max_length: int | None, cut_replies: bool = False, keeps_end: bool = False
    ) -> Row:
        if max_length is None:
            return row
        check_max_length(max_length)
        return (
            row
            if len(row) <= max_length
            else fit(row, max_length, cut_replies, keeps_end, self._encode_some)
        )

    def _encode_some(self, row: Row, positions: Sequence[int]) -> Row:
        chat = row.chat
        shorter = self.plan_checked(chat.conversation.select(positions), chat.request)
        return encode_rows([shorter], row.recall(self.vocabulary.text_encoder.encode))[0]

    def write(self, chat: Chat) -> str:
        """The chat as text, with an escape in each control string that is to stay text."""
        shields = self.get_compiler(chat.conversation.tools is not None).shields
        pieces: list[str] = []
        run: list[str] = []
        for part in chat.program.layout.parts:
            if part.kind in ("token", "cut"):
                pieces += (shields.cover("".join(run), mark=ESCAPE), part.text or CUT)
                run = []
            else:
                run.append(fill(part, chat.texts))
        return "".join([*pieces, shields.cover("".join(run), mark=ESCAPE)])

    def plan_turns(self, given: Any, request: Request) -> list[Chat]:
        """The fewest chats in which each trained reply follows the history that the model saw."""
        whole, request = read_conversation(given, request), replace(request, as_sampled=True)
        if request.train_on == "all":
            raise ValueError('train_on="all" would train the history again in each row')
        habits = self.get_compiler(whole.tools is not None).habits
        replies = [at for at, m in enumerate(whole.messages) if m["role"] in habits.reply_roles]
        replies = replies[-1:] if request.train_on == "last" else replies
        trained = [at for at in replies if "weight" not in whole.messages[at]]
        groups: list[tuple[str, list[int]]] = []  # A row's text, and the replies that it trains.
        spell = cache(lambda at: self.spell_as_sampled(whole.select(range(at + 1)), request))
        earliest = {_classify_reply(whole, at): at for at in reversed(trained)}
        for at in reversed(trained):
            # Spelling every prefix of a long chat would take quadratic time. Templates rewrite old
            # replies before new ones, so if the earliest of a kind is kept, the later ones are.
            alike = earliest[_classify_reply(whole, at)] if at > MAX_COMPARED_MESSAGES else at
            text = spell(alike if groups and groups[0][0].startswith(spell(alike)) else at)
            group = next((members for longer, members in groups if longer.startswith(text)), None)
            if group is None:
                groups.append((text, group := []))
            group.append(at)
        chats = []
        for _, members in reversed(groups):
            conversation = whole.select(range(members[0] + 1))
            for at in set(replies).intersection(range(members[0])).difference(members):
                conversation.messages[at] = {**conversation.messages[at], "weight": 0}
            chats.append(self.plan_checked(conversation, request))
        return chats or [self.plan_checked(whole, request)]  # That says why there is nothing.

    def spell(self, chat: Chat, count: int | None = None) -> str:
        """The first `count` parts as text, in which tokens stand out, for comparing two chats."""
        parts = chat.program.layout.parts[:count]
        return "".join(
            [f"\ud800{p.text}" if p.kind == "token" else str(fill(p, chat.texts)) for p in parts]
        )

    def spell_as_sampled(self, conversation: Conversation, request: Request) -> str:
        """A chat through the end of its last reply, as the model saw and generated it."""
        request = replace(request, ending="closed", train_on=None, mask="sampled", as_sampled=True)
        chat = self.plan_checked(conversation, request)
        last = len(conversation.messages) - 1
        ends = [
            at + 1
            for at, part in enumerate(chat.program.layout.parts)
            if part.message == last and part.sampled
        ]
        return self.spell(chat, max(ends, default=None))

    def plan_replies(self, prompt: Any, replies: Mapping[str, Any], request: Request) -> list[Chat]:
        """One chat for each of several named replies to the same prompt."""
        request = replace(request, ending="closed", train_on="last", as_sampled=True)
        row = (
            prompt if isinstance(prompt, Mapping) and "messages" in prompt else {"messages": prompt}
        )
        history, chats = _as_messages(row["messages"], "user"), []
        for name, given in replies.items():
            try:
                if len(reply := _as_messages(given, "assistant")) != 1:
                    raise ChatError(
                        "it must be one reply; put earlier turns in the prompt", "bad pair"
                    )
                chats.append(chat := self.plan({**row, "messages": history + reply}, request))
                if chat.program.layout.replies[-1] != len(chat.conversation.messages) - 1:
                    raise ChatError("it must be a reply, in the assistant's role", "bad pair")
            except ChatError as error:
                raise error.at(name) from None
        return chats

    def fit_replies(self, rows: list[Row], max_length: int | None) -> list[Row]:
        """Drop the same exchanges from each, as many as the longest needs."""
        if max_length is None:
            return rows
        check_max_length(max_length)
        longest = max(map(_cut_at_stop, rows), key=len)
        if len(longest) <= max_length:
            return rows
        fitted = fit(
            longest, max_length, False, False, lambda *a: _cut_at_stop(self._encode_some(*a))
        )
        kept, indices = set(fitted.chat.conversation.indices), longest.chat.conversation.indices
        positions = [at for at, index in enumerate(indices) if index in kept]
        shorter = [self._encode_some(row, positions) for row in rows]
        return [
            replace(new, dropped_tokens=len(old) - len(new))
            for old, new in zip(rows, shorter, strict=True)
        ]

    def split_replies(self, rows: list[Row]) -> list[list[int]]:
        """The ids of the shared prompt, then of each reply through the token that stops it."""
        ids = [_cut_at_stop(row).list_ids() for row in rows]
        size = min(len(commonprefix(ids)), *(row.trained[0] for row in rows))
        return [ids[0][:size], *(each[size:] for each in ids)]


def _classify_reply(conversation: Conversation, at: int) -> tuple[Any, ...]:
    previous, reply = conversation.messages[at - 1], conversation.messages[at]
    text, calls = str(reply.get("content", "")), len(reply.get("tool_calls", ()))
    inline, is_inline, _ = text.replace("<think>", "").partition(THINK_END)
    thinks = bool(reply.get("reasoning_content", "").strip()), is_inline and bool(inline.strip())
    return previous["role"], *reply, calls, not text, text == text.strip(), thinks


def _cut_at_stop(row: Row) -> Row:
    return row.cut(row.trained[-1])


def _as_messages(given: Any, role: str) -> list[Any]:
    if isinstance(given, str):
        return [{"role": role, "content": given}]
    return [given] if isinstance(given, Mapping) or hasattr(given, "role") else as_list(given)
