"""A chat's shape: all that its layout can depend on, besides its texts."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from .chat_adapt import is_passed
from .chat_messages import USUAL_KEYS, Conversation, JsonText, Request, is_weighty_key
from .chat_profile import TemplateProfile
from .chat_tagging import AdaptedTools
from .chat_values import dump_json

Shape = tuple[Hashable, ...]


def find_shape(
    conversation: Conversation, request: Request, profile: TemplateProfile, tools: AdaptedTools
) -> Shape:
    messages = [
        message["role"]
        if len(message) == 2 and type(message.get("content")) is str
        else _describe_message(message, profile)
        for message in conversation.messages
    ]
    documents = conversation.documents
    return (
        request.ending,
        request.train_on,
        request.mask,
        request.drop,
        request.allowed_special,
        request.first_new,
        request.as_sampled,
        tools.text is None,
        len(tools.tools),
        describe_options(conversation) if conversation.options else None,
        documents if documents is None else dump_json(documents, "`documents`"),
        *messages,
    )


def describe_options(conversation: Conversation) -> str | None:
    options = conversation.options
    return dump_json(options, "the template's options") if options else None


def _describe_message(message: Any, profile: TemplateProfile) -> Hashable:
    content = message.get("content")
    shape = (message["role"], not content, *message)
    for call in message.get("tool_calls", ()):
        shape += ("id" in call,)
    if type(content) is JsonText:  # The template may be given it as data.
        shape += (content,)
    elif type(content) is list:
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
