"""The steps from messages to ids, in order. One chat or a million, they all pass through here."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from .chat_conversation import TRAIN_ON, Conversation, Request
from .chat_messages import read_conversation
from .chat_planner import Planner
from .chat_profile import TemplateProfile
from .chat_rows import Chat, Row, encode_rows
from .chat_rules import EncodeCodes
from .chat_truncation import check_max_length, fit
from .plain_text import ChatError
from .vocabulary import Vocabulary

Result = TypeVar("Result")


def for_each_chat(
    step: Callable[..., Result], chats: Sequence[Any], *arguments: Any
) -> list[Result]:
    """Apply `step` to each, and say which conversation an error is in."""
    results: list[Result] = []
    try:
        for chat in chats:
            results.append(step(chat, *arguments))
    except ChatError as error:
        if len(chats) == 1:
            raise
        raise error.at(f"conversation {len(results) + 1}") from None
    return results


class ChatEncoder:
    """`plan` each chat, `encode` them all at once, and `fit` those that are too long."""

    def __init__(
        self,
        profiles: Mapping[str, TemplateProfile],
        vocabulary: Vocabulary,
        encode_codes: EncodeCodes | None = None,
    ) -> None:
        self.vocabulary = vocabulary
        self.profiles = profiles  # By the template's name.
        planners = {
            name: Planner(each, vocabulary, encode_codes) for name, each in profiles.items()
        }
        self.options = frozenset().union(*(planner.options for planner in planners.values()))
        for planner in planners.values():
            planner.options = self.options  # One of several named templates may ignore an option.
        self._usual = planners.get("default")
        self._for_tools = planners.get("tool_use", self._usual)

    def get_planner(self, has_tools: bool = False) -> Planner:
        """Among named templates, transformers takes `tool_use` for a chat that has tools."""
        planner = self._for_tools if has_tools else self._usual
        if planner is None:
            names = ", ".join(self.profiles)
            raise ValueError(f"none of the chat templates is named default; choose one of {names}")
        return planner

    def get_profile(self, has_tools: bool = False) -> TemplateProfile:
        return self.get_planner(has_tools).profile

    def plan(self, given: Any, request: Request) -> Chat:
        """Check a conversation and lay it out. Raises `ChatError` if it cannot be encoded."""
        return self.plan_checked(read_conversation(given, request), request)

    def plan_checked(self, conversation: Conversation, request: Request) -> Chat:
        if request.train_on is not None and request.train_on not in TRAIN_ON:
            raise ValueError(f"train_on is {request.train_on!r}; use one of {TRAIN_ON}")
        if not conversation.messages:
            raise ChatError("the conversation is empty; give at least one message", "empty")
        planner = self._usual if conversation.tools is None else self._for_tools
        return (planner or self.get_planner()).plan(conversation, request)

    def encode(self, chats: Sequence[Chat]) -> list[Row]:
        """Ids and trained ranges. A prompt's texts are remembered, since it is sent again with each
        new turn."""
        if len(chats) == 1 and chats[0].request.train_on is None:
            return encode_rows(chats, self.vocabulary.encode_remembered)
        return encode_rows(chats, self.vocabulary.text_encoder.encode)

    def fit(
        self, row: Row, max_length: int | None, cut_replies: bool = False, keeps_end: bool = False
    ) -> Row:
        """The row with as few exchanges dropped as `max_length` needs."""
        if max_length is None:
            return row
        check_max_length(max_length)
        if len(row) <= max_length:
            return row
        return fit(
            row, max_length, cut_replies=cut_replies, keeps_end=keeps_end, encode=self.encode_some
        )

    def encode_some(self, row: Row, positions: Sequence[int]) -> Row:
        """The messages at these positions of a row, as a chat of their own."""
        chat = row.chat
        shorter = self.plan_checked(chat.conversation.select(positions), chat.request)
        return encode_rows([shorter], row.recall(self.vocabulary.text_encoder.encode))[0]
