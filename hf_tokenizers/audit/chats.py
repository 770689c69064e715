"""A conversation as the audit handles it, and the fields of text in it."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

from ..runtime.plain_text import REASONING_KEYS

Json = dict[str, Any]
FieldKind = Literal[
    "role",
    "name",
    "system text",
    "user text",
    "reply text",
    "other roles' text",
    "reasoning",
    "call id",
    "call name",
    "argument key",
    "argument value",
    "tool result",
    "tool name",
    "tool description",
    "document",
]
_TEXT_KINDS: dict[str, FieldKind] = {
    "system": "system text",
    "user": "user text",
    "assistant": "reply text",
    "tool": "tool result",
    "function": "tool result",
}
_OTHER_KINDS: dict[str, FieldKind] = {
    "role": "role",
    "name": "name",
    "tool_call_id": "call id",
    **dict.fromkeys(REASONING_KEYS, "reasoning"),
}


@dataclass(frozen=True)
class Chat:
    """What `apply_chat_template` is given. One that does not end with a reply is a prompt."""

    messages: list[Json]
    tools: list[Json] | None = None
    documents: list[Json] | None = None
    options: Json = field(default_factory=dict)

    @classmethod
    def from_dict(cls, conversation: Json) -> Chat:
        get = conversation.get
        options = get("chat_template_kwargs") or {}
        return cls(conversation["messages"], get("tools"), get("documents"), options)

    @property
    def reply_indices(self) -> list[int]:
        return [at for at, message in enumerate(self.messages) if message["role"] == "assistant"]

    @property
    def is_prompt(self) -> bool:
        return self.messages[-1]["role"] != "assistant"

    def first(self, count: int) -> Chat:
        return replace(self, messages=self.messages[:count])

    def with_options(self, **options: object) -> Chat:
        return replace(self, options=self.options | options)

    def to_dict(self) -> Json:
        """A row that `encode`, `inspect` and `encode_chat` all take."""
        extras = {
            "tools": self.tools,
            "documents": self.documents,
            "chat_template_kwargs": self.options,
        }
        return {"messages": self.messages} | {key: value for key, value in extras.items() if value}

    @cached_property
    def key(self) -> str:
        return json.dumps(self.to_dict(), default=str)


class Field(NamedTuple):
    kind: FieldKind
    text: str
    message: int | None = None  # Tools and documents belong to no message.


Edit = Callable[[Field], str]


def edit_fields(chat: Chat, edit: Edit) -> Chat:
    """A copy of the chat in which each piece of text is what `edit` makes of it."""
    return Chat(
        [_edit_message(message, at, edit) for at, message in enumerate(chat.messages)],
        chat.tools and [_edit_tool(tool, edit) for tool in chat.tools],
        _edit_strings(chat.documents, lambda text: edit(Field("document", text))),
        chat.options,
    )


def list_fields(chat: Chat) -> list[Field]:
    fields = []

    def note(found: Field) -> str:
        fields.append(found)
        return found.text

    edit_fields(chat, note)
    return fields


def defuse(chat: Chat, kind: FieldKind | None = None) -> Chat:
    """The chat less the punctuation that tokens are spelled with, in one kind of field or all."""

    def edit(found: Field) -> str:
        return re.sub(r"[^\w\s]", "_", found.text) if kind in (None, found.kind) else found.text

    return edit_fields(chat, edit)


def edit_calls(message: Json, edit: Callable[[Json], Json]) -> Json:
    if not message.get("tool_calls"):
        return message
    return message | {"tool_calls": [_edit_wrapped(call, edit) for call in message["tool_calls"]]}


def _edit_wrapped(call_or_tool: Json, edit: Callable[[Json], Json]) -> Json:
    if function := call_or_tool.get("function"):
        return call_or_tool | {"function": edit(function)}
    return edit(call_or_tool)


def _edit_message(message: Json, at: int, edit: Edit) -> Json:
    def edit_as(kind: FieldKind) -> Callable[[str], str]:
        return lambda text: edit(Field(kind, text, at))

    def edit_call(call: Json) -> Json:
        return (
            call
            | _edit_key(call, "name", edit_as("call name"))
            | _edit_key(call, "arguments", edit_as("argument value"), edit_as("argument key"))
        )

    edited = dict(edit_calls(message, edit_call))
    for key, kind in _OTHER_KINDS.items():
        edited |= _edit_key(message, key, edit_as(kind))
    if calls := edited.get("tool_calls"):
        edited["tool_calls"] = [call | _edit_key(call, "id", edit_as("call id")) for call in calls]
    if isinstance(older_call := message.get("function_call"), dict):
        edited["function_call"] = edit_call(older_call)
    edit_text = edit_as(_TEXT_KINDS.get(message["role"], "other roles' text"))
    if isinstance(parts := message.get("content"), list):
        edited["content"] = [
            part
            | _edit_key(part, "text", edit_text)
            | _edit_key(part, "thinking", edit_as("reasoning"))
            if isinstance(part, dict)
            else part
            for part in parts
        ]
        return edited
    return edited | _edit_key(message, "content", edit_text)


def _edit_tool(tool: Json, edit: Edit) -> Json:
    def edit_description(text: str) -> str:
        return edit(Field("tool description", text))

    def edit_schema(schema: Json) -> Json:
        return (
            schema
            | _edit_key(schema, "name", lambda text: edit(Field("tool name", text)))
            | _edit_key(schema, "description", edit_description)
            | _edit_key(schema, "parameters", edit_description, edit_description)
        )

    return _edit_wrapped(tool, edit_schema)


def _edit_key(
    holder: Json, key: str, edit: Callable[[str], str], edit_key: Callable[[str], str] = str
) -> Json:
    return {key: _edit_strings(holder[key], edit, edit_key)} if key in holder else {}


def _edit_strings(
    value: Any, edit: Callable[[str], str], edit_key: Callable[[str], str] = str
) -> Any:
    if isinstance(value, dict):
        return {edit_key(key): _edit_strings(item, edit, edit_key) for key, item in value.items()}
    if isinstance(value, list):
        return [_edit_strings(item, edit, edit_key) for item in value]
    return edit(value) if isinstance(value, str) else value
