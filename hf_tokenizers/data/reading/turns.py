"""Other vendors' messages, reshaped into OpenAI's.

Nothing is judged here. Every key that is not reshaped is kept, for the message checker to read or
refuse, so that a file and a call in Python mean the same.
"""

import json
import re
from collections.abc import Mapping
from typing import Any

from ...runtime.plain_text import ChatError
from .records import decode_json
from .tools import read_call, read_object
from .values import Names, as_text, list_json, list_strings, pop_first, tidy_keys, wrong_type

Message = dict[str, Any]
Part = dict[str, Any]

# The usual names of the two sides of an exchange, best first.
QUESTIONS: Names = ("prompt", "instruction", "question", "query", "problem", "input", "inputs")
QUESTIONS += ("input_text", "text_input", "user", "human")
ANSWERS: Names = ("completion", "output", "response", "solution", "answer", "target", "targets")
ANSWERS += ("output_text", "reply", "assistant", "gpt", "bot")
ROLES = {
    "system": "system",
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bing", "bard"), "assistant"),
    **dict.fromkeys(("bot", "chatbot", "ai"), "assistant"),
    **dict.fromkeys(("tool", "observation", "ipython"), "tool"),
    **dict.fromkeys(("tool_response", "tool_result", "function_response"), "tool"),
    **dict.fromkeys(("function", "developer"), ""),  # The checker reads these under their names.
}
_CALL_ROLES = ("function_call", "tool_call")
_ROLE_KEYS = ("role", "from", "speaker", "author")
_CONTENT_KEYS = ("content", "value", "parts", "text", "message")
_ITEM_TYPES = ("function_call", "function_call_output", "reasoning")
_THOUGHT_BEFORE_CALL = re.compile(r"\s*<think>(.*?)</think>(.*)", re.DOTALL)
_PLAIN_ROLES = {"system", "user", "assistant"}


def is_message(value: Any) -> bool:
    return (
        isinstance(value, dict)
        and any(key in value for key in _ROLE_KEYS)
        and any(key in value for key in (*_CONTENT_KEYS, "tool_calls"))
    )


def are_plain(turns: list[Any]) -> bool:
    """Most chats need no reshaping."""
    try:
        for turn in turns:
            if (
                turn["role"] not in _PLAIN_ROLES
                or type(turn["content"]) is not str
                or len(turn) > 2
            ):
                return False
    except KeyError, TypeError:
        return False
    return True


def read_turns(turns: list[Any], roles: Mapping[str, str]) -> list[Message]:
    if are_plain(turns):
        return turns
    messages: list[Message] = []
    for number, turn in enumerate(turns, 1):
        if type(turn) is dict and len(turn) == 2:
            name, text = turn.get("from"), turn.get("value")
            if type(name) is type(text) is str and (role := roles.get(name)):
                messages.append({"role": role, "content": text})
                continue
        try:
            _add_turn(messages, decode_json(turn), roles)
        except ChatError as error:
            raise ChatError(f"message {number}: {error}", error.cause) from None
    return messages


def read_content(content: Any) -> Any:
    """Text, or a list of parts, from a place that can hold no call or result."""
    if isinstance(content, dict):
        content = content.get("parts", [content])
    if not isinstance(content, list):
        return content
    parts = list(map(_read_part, content))
    if len(parts) == 1 and isinstance(parts[0], dict) and parts[0].keys() == {"type", "text"}:
        return parts[0]["text"] if parts[0]["type"] == "text" else parts
    return parts


def _add_turn(messages: list[Message], turn: Any, roles: Mapping[str, str]) -> None:
    if isinstance(turn, list) and len(turn) == 2 and not any(map(is_message, turn)):
        turn = {"user": turn[0], "assistant": turn[1]}
    if not isinstance(turn, dict):
        raise wrong_type("it", "an object, or a question with its reply", turn)
    keys = tidy_keys(turn)
    if keys.get("type") in _ITEM_TYPES and "role" not in keys:
        _add_item(messages, keys)
        return
    name = pop_first(keys, _ROLE_KEYS, "user" if "parts" in keys else None)
    if name is None:
        messages += _read_exchange(keys)
        return
    if not isinstance(name, str):
        raise wrong_type("its role", "text", name)
    content, plain_name = pop_first(keys, _CONTENT_KEYS), name.strip().lower()
    if plain_name in _CALL_ROLES:
        _add_calls(messages, content, keys)
        return
    role = roles.get(plain_name, name) or plain_name
    if (calls := decode_json(keys.pop("tool_calls", None))) not in (None, ""):
        keys["tool_calls"] = [
            call if type(call) is dict and "function" in call else read_call(call)
            for call in list_json(calls)
        ]
    if role == "assistant" and messages and messages[-1].keys() == {"role", "reasoning_content"}:
        keys = messages.pop() | keys  # Reasoning that came as an item of its own.
        del keys["role"]
    if isinstance(content, list) and (role not in ("tool", "function") or _are_parts(content)):
        messages += _split_blocks({"role": role, **keys}, content)
    else:
        messages.append({"role": role, "content": content, **keys})


def _add_item(messages: list[Message], item: dict[str, Any]) -> None:
    """In OpenAI's Responses API, a call, a result and reasoning are items with no role."""
    item.pop("status", None)
    if item["type"] == "function_call":
        _add_calls(messages, item, {})
    elif item["type"] == "function_call_output":
        result = {"content": item.pop("output", None), "tool_use_id": item.pop("call_id", None)}
        messages.append(_read_result(item | result))
    else:
        parts = list_json(item.get("content") or item.get("summary"))
        texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
        if thought := "\n\n".join(list_strings(texts)):
            messages.append({"role": "assistant", "reasoning_content": thought})


def _add_calls(messages: list[Message], content: Any, keys: dict[str, Any]) -> None:
    """Calls follow the text of their reply, or each other, as turns of their own."""
    previous = messages[-1] if messages else {}
    extras = previous.keys() - {"role", "content", "tool_calls", "reasoning_content"}
    continues = previous.get("role") == "assistant" and all(
        previous.get(key) == keys.get(key) for key in {*extras, *keys} - {"id", "type", "status"}
    )
    if isinstance(content, str) and (thought := _THOUGHT_BEFORE_CALL.fullmatch(content)):
        keys["reasoning_content"], content, continues = thought[1].strip("\n"), thought[2], False
    if not continues:
        messages.append(previous := {**keys, "role": "assistant"})
    previous["content"] = previous.get("content") or ""
    previous["tool_calls"] = [
        *(previous.get("tool_calls") or ()),
        *map(read_call, list_json(content)),
    ]


def _read_exchange(keys: dict[str, Any]) -> list[Message]:
    """`{"human": ..., "assistant": ...}`. Its other keys, such as a flag, belong to the reply."""
    system, question = keys.pop("system", None), pop_first(keys, QUESTIONS)
    if question is None:
        raise wrong_type("its 'role' or 'from'", "text", None)
    if isinstance(question, str) and isinstance(keys.get("input"), str):
        question = "\n\n".join(filter(None, [question, keys.pop("input")]))
    messages = [{"role": "system", "content": system}] if system else []
    messages.append({"role": "user", "content": as_text(question)})
    if (reply := pop_first(keys, ANSWERS)) is None:
        messages[-1] |= keys
    else:
        messages.append({**keys, "role": "assistant", "content": as_text(reply)})
    return messages


def _split_blocks(message: Message, blocks: list[Any]) -> list[Message]:
    """Anthropic, Gemini and Bedrock put calls and results among the parts of a message."""
    messages: list[Message] = []
    calls: list[Any] = []
    parts: list[Any] = []
    for part in map(_read_part, blocks):
        kind = part.get("type") if isinstance(part, dict) else None
        if kind == "tool_use":
            calls.append(read_call(part))
        elif kind == "tool_result":
            messages += [{**message, "content": parts}] if parts else []
            messages.append({**message, **_read_result(part)})
            parts = []
        else:
            parts.append(part)
    if calls:
        calls = [*list_json(message.get("tool_calls", [])), *calls]
        return [*messages, {**message, "content": parts or "", "tool_calls": calls}]
    return [*messages, {**message, "content": parts}] if parts or not messages else messages


def _read_part(part: Any) -> Any:
    """A part with a `type`, and its text under `text`."""
    if not isinstance(part, dict):
        return {"type": "text", "text": part} if isinstance(part, str) else part
    part = tidy_keys(part)
    kind = part.pop("type", None)
    if kind is None:
        part.pop("thoughtSignature", part.pop("thought_signature", None))  # For Gemini's own use.
        for name in _UNTYPED_PARTS:
            if isinstance(part.get(name), dict):
                return {**tidy_keys(part.pop(name)), **part, "type": _UNTYPED_PARTS[name]}
        if isinstance(thought := part.get("reasoningContent"), dict):  # Bedrock's.
            thought = thought.get("reasoningText")
            if isinstance(thought, dict):
                return {"type": "thinking", "thinking": thought.get("text")}
        if "json" in part:
            part["text"] = _write_json(part.pop("json"))
        kind = "thinking" if part.pop("thought", None) is True else "text"
    if kind in ("text", "input_text", "output_text"):
        return {"type": "text", "text": pop_first(part, ("text", "value", "content")), **part}
    if kind in ("thinking", "reasoning"):
        text = pop_first(part, ("thinking", "reasoning", "text", "value", "content"))
        return {"type": "thinking", "thinking": text, **part}
    if kind in _CALL_ROLES:
        call = pop_first(part, ("value", "tool_call"), {})
        return {**read_object(call), **part, "type": "tool_use"}
    return {"type": kind, **part}


# Gemini and Bedrock name a part's kind by its key.
_UNTYPED_PARTS = {
    **dict.fromkeys(("functionCall", "function_call", "toolUse"), "tool_use"),
    **dict.fromkeys(("functionResponse", "function_response", "toolResult"), "tool_result"),
    **dict.fromkeys(("inlineData", "inline_data", "fileData", "file_data", "image"), "image"),
}


def _read_result(block: Part) -> Message:
    del block["type"]
    content = pop_first(block, ("content", "response"), "")
    if call_id := pop_first(block, ("tool_use_id", "toolUseId", "id")):
        block["tool_call_id"] = call_id
    content = read_content(content) if _are_parts(content) else content
    return {**block, "role": "tool", "content": content}


def _are_parts(content: Any) -> bool:
    """A tool's result may also be a list that is data."""
    return isinstance(content, list) and bool(content) and all(map(_is_part, content))


def _is_part(value: Any) -> bool:
    return isinstance(value, dict) and (
        value.get("type") in ("text", "input_text", "image", "image_url", "document", "tool_result")
        or (len(value) == 1 and next(iter(value)) in ("text", "json", *_UNTYPED_PARTS))
    )


def _write_json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except TypeError, RecursionError:
        raise wrong_type("a tool's result", "text or JSON", value) from None
