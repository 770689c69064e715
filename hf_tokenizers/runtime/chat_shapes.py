"""A chat's shape: all that its layout can depend on, besides its texts."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

from .chat_adapt import is_passed
from .chat_messages import USUAL_KEYS, Conversation, JsonText, Message, Request, is_weighty_key
from .chat_profile import TemplateProfile
from .chat_tagging import AdaptedTools
from .chat_values import dump_json

Shape = tuple[Hashable, ...]


def outline_shape(conversation: Conversation, request: Request, tools: AdaptedTools) -> Shape:
    """The whole shape of a plain chat. Any other also needs `describe_details`, which is slower."""
    roles = [
        message["role"] if len(message) == 2 and type(message.get("content")) is str else None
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
        *roles,
    )


def describe_details(messages: list[Message], profile: TemplateProfile) -> Shape:
    """The shapes of the messages that are more than a role and a string."""
    unusual = [each for each in messages if len(each) != 2 or type(each.get("content")) is not str]
    return tuple([_describe_message(message, profile) for message in unusual])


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
