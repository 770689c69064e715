"""Things that the OpenAI format lets a caller write in two ways. Many templates read only one."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace

from .chats import Chat, Json, edit_calls


@dataclass(frozen=True)
class Form:
    name: str  # As it stands in the names of findings.
    rewrite_message: Callable[[Json], Json]

    def rewrite(self, chat: Chat) -> Chat:
        return replace(chat, messages=[self.rewrite_message(each) for each in chat.messages])


def _join_parts(message: Json) -> Json:
    parts = message.get("content")
    if isinstance(parts, list) and all(isinstance(p, dict) and "text" in p for p in parts):
        return message | {"content": "".join(str(part["text"]) for part in parts)}
    return message


def _make_part(message: Json) -> Json:
    if (text := message.get("content")) and isinstance(text, str):
        return message | {"content": [{"type": "text", "text": text}]}
    return message


def _load_arguments(call: Json) -> Json:
    try:
        return call | {"arguments": json.loads(call["arguments"])}
    except KeyError, TypeError, ValueError:  # There are none, or they are no JSON text.
        return call


def _dump_arguments(call: Json) -> Json:
    if isinstance(call.get("arguments"), dict):
        return call | {"arguments": json.dumps(call["arguments"], ensure_ascii=False, default=str)}
    return call


def _fill_content(message: Json, nothing: str | None) -> Json:
    is_bare_call = message.get("tool_calls") and not message.get("content")
    return message | {"content": nothing} if is_bare_call else message


PLAIN_TEXT = Form("plain-text", _join_parts)
TEXT_PARTS = Form("text-parts", _make_part)
DICT_ARGUMENTS = Form("dict-arguments", lambda message: edit_calls(message, _load_arguments))
STRING_ARGUMENTS = Form("string-arguments", lambda message: edit_calls(message, _dump_arguments))
EMPTY_CONTENT = Form("empty-content", lambda message: _fill_content(message, ""))
NULL_CONTENT = Form("null-content", lambda message: _fill_content(message, None))

# The form that more templates read comes first.
FORM_PAIRS = (
    (PLAIN_TEXT, TEXT_PARTS),
    (DICT_ARGUMENTS, STRING_ARGUMENTS),
    (EMPTY_CONTENT, NULL_CONTENT),
)
