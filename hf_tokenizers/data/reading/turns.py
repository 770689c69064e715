"""Other vendors' messages and tools, reshaped into OpenAI's.

Nothing is judged here. Every key that is not reshaped is kept, for the message checker to read or
refuse, so that a file and a call in Python mean the same.
"""

import json
import reprlib
from collections.abc import Iterable, Mapping
from typing import Any

from ...runtime.plain_text import ChatError
from .records import decode_json

Message = dict[str, Any]
Part = dict[str, Any]
Names = tuple[str, ...]

# The usual names of the two sides of an exchange, best first.
QUESTIONS: Names = ("prompt", "instruction", "question", "query", "problem", "input", "inputs")
QUESTIONS += ("user", "human")
ANSWERS: Names = ("completion", "output", "response", "solution", "answer", "target", "targets")
ANSWERS += ("reply", "assistant", "gpt", "bot")
ROLES = {
    "system": "system",
    **dict.fromkeys(("user", "human", "prompter"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "ai"), "assistant"),
    **dict.fromkeys(("tool", "observation", "ipython"), "tool"),
    **dict.fromkeys(("tool_response", "tool_result", "function_response"), "tool"),
    **dict.fromkeys(("function", "developer"), ""),  # The checker reads these under their names.
}
_CALL_ROLES = ("function_call", "tool_call")
_ROLE_KEYS = ("role", "from", "speaker")
_CONTENT_KEYS = ("content", "value", "parts", "text")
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
    except (KeyError, TypeError):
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


def read_tools(tools: Any) -> list[Any]:
    """Each tool as `{"type": "function", "function": ...}`, the form that templates expect."""
    listed: list[Any] = []
    for tool in _list_json(tools):
        group = tool
        if isinstance(tool, dict):  # Gemini puts several functions in one tool.
            group = tool.get("functionDeclarations", tool.get("function_declarations", tool))
        listed += map(_read_tool, _list_json(group))
    return listed


def drop_nulls(values: dict[str, Any]) -> dict[str, Any]:
    """Tables give each row every key that any row has, with null for the absent ones."""
    return {key.lower(): value for key, value in values.items() if value is not None}


def _tidy_keys(values: dict[str, Any]) -> dict[str, Any]:
    """`Role` is `role`. Camel case stays, since the checker finds the words of a key by it."""
    return {
        key.lower() if key.istitle() or key.isupper() else key: value
        for key, value in values.items()
        if value is not None
    }


def wrong_type(what: str, expected: str, value: Any) -> ChatError:
    if value is None:
        return ChatError(f"{what} is missing or empty. It must be {expected}.", "missing value")
    return ChatError(f"{what} must be {expected}, not {reprlib.repr(value)}.", "wrong type")


def as_text(value: Any) -> Any:
    """A number in a cell is its text."""
    return str(value) if type(value) in (int, float) and value == value else value


def _add_turn(messages: list[Message], turn: Any, roles: Mapping[str, str]) -> None:
    if isinstance(turn, list) and len(turn) == 2 and not any(map(is_message, turn)):
        turn = {"user": turn[0], "assistant": turn[1]}
    if not isinstance(turn, dict):
        raise wrong_type("it", "an object, or a question with its reply", turn)
    keys = _tidy_keys(turn)
    name = _pop_first(keys, _ROLE_KEYS, "user" if "parts" in keys else None)
    if name is None:
        messages += _read_exchange(keys)
        return
    if not isinstance(name, str):
        raise wrong_type("its role", "text", name)
    content, plain_name = _pop_first(keys, _CONTENT_KEYS), name.strip().lower()
    if plain_name in _CALL_ROLES:
        calls = list(map(_read_call, _list_json(content)))
        previous = messages[-1] if messages else {}
        # Calls follow the text of their reply, or each other, as turns of their own.
        if previous.get("role") == "assistant" and _get_extras(previous) == keys:
            previous["tool_calls"] = [*_list_json(previous.get("tool_calls", [])), *calls]
        else:
            messages.append({**keys, "role": "assistant", "content": "", "tool_calls": calls})
        return
    role = roles.get(plain_name, name) or plain_name
    if isinstance(keys.get("tool_calls"), str):
        keys["tool_calls"] = _list_json(keys["tool_calls"])
    if isinstance(content, list) and (role not in ("tool", "function") or _are_parts(content)):
        messages += _split_blocks({"role": role, **keys}, content)
    else:
        messages.append({"role": role, "content": content, **keys})


def _get_extras(message: Message) -> Message:
    return {k: v for k, v in message.items() if k not in ("role", "content", "tool_calls")}


def _pop_first(values: dict[str, Any], names: Iterable[str], default: Any = None) -> Any:
    return next((values.pop(name) for name in names if name in values), default)


def _read_exchange(keys: dict[str, Any]) -> list[Message]:
    """`{"human": ..., "assistant": ...}`. Its other keys, such as a flag, belong to the reply."""
    system, question = keys.pop("system", None), _pop_first(keys, QUESTIONS)
    if question is None:
        raise wrong_type("its 'role' or 'from'", "text", None)
    messages = [{"role": "system", "content": system}] if system else []
    messages.append({"role": "user", "content": as_text(question)})
    if (reply := _pop_first(keys, ANSWERS)) is None:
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
            calls.append(_read_call(part))
        elif kind == "tool_result":
            messages += [{**message, "content": parts}] if parts else []
            messages.append({**message, **_read_result(part)})
            parts = []
        else:
            parts.append(part)
    if calls:
        calls = [*_list_json(message.get("tool_calls", [])), *calls]
        return [*messages, {**message, "content": parts or "", "tool_calls": calls}]
    return [*messages, {**message, "content": parts}] if parts or not messages else messages


def _read_part(part: Any) -> Any:
    """A part with a `type`, and its text under `text`."""
    if not isinstance(part, dict):
        return {"type": "text", "text": part} if isinstance(part, str) else part
    part = _tidy_keys(part)
    kind = part.pop("type", None)
    if kind is None:
        part.pop("thoughtSignature", part.pop("thought_signature", None))  # For Gemini's own use.
        for name in _UNTYPED_PARTS:
            if isinstance(part.get(name), dict):
                return {**_tidy_keys(part.pop(name)), **part, "type": _UNTYPED_PARTS[name]}
        if "json" in part:
            part["text"] = _write_json(part.pop("json"))
        kind = "thinking" if part.pop("thought", None) is True else "text"
    if kind in ("text", "input_text", "output_text"):
        return {"type": "text", "text": _pop_first(part, ("text", "value", "content")), **part}
    if kind in ("thinking", "reasoning"):
        text = _pop_first(part, ("thinking", "reasoning", "text", "value", "content"))
        return {"type": "thinking", "thinking": text, **part}
    if kind in _CALL_ROLES:
        call = _pop_first(part, ("value", "tool_call"), {})
        return {**_read_object(call, "a call"), **part, "type": "tool_use"}
    return {"type": kind, **part}


# Gemini and Bedrock name a part's kind by its key.
_UNTYPED_PARTS = {
    **dict.fromkeys(("functionCall", "function_call", "toolUse"), "tool_use"),
    **dict.fromkeys(("functionResponse", "function_response", "toolResult"), "tool_result"),
    **dict.fromkeys(("inlineData", "inline_data", "fileData", "file_data", "image"), "image"),
}


def _read_call(call: Any) -> dict[str, Any]:
    call = _read_object(call, "a call")
    if "function" in call:
        return {**call, "type": "function"}
    arguments = _pop_first(call, ("arguments", "input", "args", "parameters"), {})
    function = {"name": call.pop("name", None), "arguments": arguments}
    if "toolUseId" in call:
        call["id"] = call.pop("toolUseId")
    return {**call, "type": "function", "function": function}


def _read_result(block: Part) -> Message:
    del block["type"]
    content = _pop_first(block, ("content", "response"), "")
    if call_id := _pop_first(block, ("tool_use_id", "toolUseId", "id")):
        block["tool_call_id"] = call_id
    content = read_content(content) if _are_parts(content) else content
    return {**block, "role": "tool", "content": content}


def _are_parts(content: Any) -> bool:
    """A tool's result may also be a list that is data."""
    return isinstance(content, list) and bool(content) and all(map(_is_part, content))


def _is_part(value: Any) -> bool:
    return isinstance(value, dict) and (
        value.get("type") in ("text", "image", "image_url", "document", "tool_result")
        or (len(value) == 1 and next(iter(value)) in ("text", "json", *_UNTYPED_PARTS))
    )


def _read_tool(tool: Any) -> Any:
    if not isinstance(tool, dict) or "function" in tool:
        return tool
    tool = tool.get("toolSpec", tool)
    if not isinstance(tool, dict) or "name" not in tool:
        return tool
    function = {}
    for key, value in tool.items():
        if key == "inputSchema" and isinstance(value, dict):
            function["parameters"] = value.get("json", value)
        elif key in ("input_schema", "parameters"):
            function["parameters"] = decode_json(value)
        elif (key, value) != ("type", "function"):
            function[key] = value
    return {"type": "function", "function": function}


def _read_object(value: Any, what: str) -> dict[str, Any]:
    value = decode_json(value)
    if not isinstance(value, dict):
        raise wrong_type(what, "a JSON object with a name and arguments", value)
    return _tidy_keys(value)


def _list_json(value: Any) -> list[Any]:
    """A list, from one value or several, any of which may be JSON text."""
    value = decode_json(value)
    return list(map(decode_json, value)) if isinstance(value, list) else [value]


def _write_json(value: Any) -> str:
    try:
        return json.dumps(value, ensure_ascii=False)
    except (TypeError, RecursionError):
        raise wrong_type("a tool's result", "text or JSON", value) from None
