"""Keeps the plans of shapes that come again, so that those run no Jinja.

A chat's *shape* is all that its layout can depend on besides its texts: its roles and keys, how
many calls and tools it has, its options, and what was asked for.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from .chat_adapt import is_passed
from .chat_cache import Cache, Table
from .chat_conversation import USUAL_KEYS, Conversation, JsonText, Message, Request
from .chat_guards import Recording
from .chat_message_forms import is_weighty_key
from .chat_profile import TemplateProfile
from .chat_rows import Plan
from .chat_tagging import AdaptedTools
from .chat_values import dump_json

Shape = tuple[Hashable, ...]
# The texts of one shape may take the template down several paths, and some cannot be recorded.
MAX_RECORDINGS = 4


class KeptPlan(NamedTuple):
    plan: Plan
    recording: Recording


@dataclass(slots=True)
class KeptShape:
    """A shape that has come more than once."""

    shape: Shape
    plans: list[KeptPlan] = field(default_factory=list)
    recordings: int = 0

    def may_record(self, now: datetime | None) -> bool:
        if self.plans and not self.plans[-1].plan.is_current(now):  # Start again on a new day.
            self.plans = []
            self.recordings = 0
        return self.recordings < MAX_RECORDINGS


class Shapes:
    """The shapes that one template has met."""

    def __init__(self, profile: TemplateProfile, cache: Cache) -> None:
        self._profile = profile
        self._cache = cache
        self._depends_on_tools = False  # Whether a plan has been seen to hold for its tools alone.
        self._kept: Table[Shape, KeptShape] = cache.make_table()

    def find(
        self, conversation: Conversation, request: Request, tools: AdaptedTools
    ) -> KeptShape | None:
        """None the first time. Most long chats never come again, so they must not pay for more."""
        if self._depends_on_tools and tools.tools and not tools.are_shared:
            return None
        shape = _outline(conversation, request, tools)
        if kept := self._kept.get(shape):
            return kept
        if not self._cache.has_seen(shape):
            return None
        if unusual := [each for each in conversation.messages if not _is_plain(each)]:
            if any(type(each.get("content")) is JsonText for each in unusual):
                return None  # The template may be given it as data, which is not recorded.
            shape += tuple([_describe_message(each, self._profile) for each in unusual])
            if kept := self._kept.get(shape):
                return kept
            if not self._cache.has_seen(shape):
                return None
        return KeptShape(shape)

    def keep(self, kept: KeptShape, new: KeptPlan | None) -> None:
        """Count one more recording, and add its plan if it gave one."""
        plans = kept.plans
        characters = len(repr(kept.shape))
        entries = 1
        if new is not None:
            plans = [*plans, new]
            self._depends_on_tools |= new.recording.tools is not None
            characters += 4 * (len(new.plan.layout.skeleton) + len(new.recording.tools or ""))
            entries += (
                4 + len(new.recording.steps) + len(new.recording.guards) + len(new.recording.slots)
            )
        longer = KeptShape(kept.shape, plans, kept.recordings + 1)
        if not self._kept.keep(kept.shape, longer, characters, entries):  # It is too large.
            self._kept.keep(kept.shape, KeptShape(kept.shape, [], MAX_RECORDINGS), len(kept.shape))


def _outline(conversation: Conversation, request: Request, tools: AdaptedTools) -> Shape:
    """The whole shape of a plain chat. Any other also needs its details, which take longer."""
    roles = [  # This is `_is_plain`, written out for speed.
        message["role"] if len(message) == 2 and type(message.get("content")) is str else None
        for message in conversation.messages
    ]
    return (
        request.ending,
        request.train_on,
        request.mask,
        request.drop,
        request.allowed_special,
        request.first_new,
        request.as_sampled,
        bool(conversation.options) and dump_json(conversation.options, "the template's options"),
        conversation.documents is not None and dump_json(conversation.documents, "`documents`"),
        tools.text and len(tools.tools),
        *roles,
    )


def _is_plain(message: Message) -> bool:
    return len(message) == 2 and type(message.get("content")) is str


def _describe_message(message: Any, profile: TemplateProfile) -> Hashable:
    content = message.get("content")
    shape = (message["role"], not content, *message)
    for call in message.get("tool_calls", ()):
        shape += ("id" in call,)
    if type(content) is list:
        shape += tuple([(part["type"], *part) for part in content])
    if not USUAL_KEYS.issuperset(message):
        for key, value in message.items():
            if key in USUAL_KEYS:
                continue
            if is_passed(key, profile):
                shape += (dump_json(value, f"`{key}`"),)
            else:
                shape += (is_weighty_key(str(key), value),)
    return shape
