"""A message in any usual form, brought into ours: parts, reasoning, calls and training flags."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .chat_conversation import USUAL_ROLES, JsonText, Message, ToolCall
from .chat_values import (
    as_list,
    as_mapping,
    dump_json,
    read_data,
    read_list,
    read_object,
    view_fields,
)
from .plain_text import REASONING_KEYS, ChatError, refuse_marks

MAX_ROLE_LENGTH = 64
TRAINING_FLAGS = ("weight", "loss_weight", "train", "training", "trainable", "loss", "loss_mask")
_ALL_FLAGS = frozenset((*TRAINING_FLAGS, "masked"))  # That is torchtune's, and means the opposite.
_TEXT_KINDS = ("text", "input_text", "output_text")
_CALL_KEYS = frozenset(("function", "name", "arguments", "type", "id"))
# A key with one of these words changes what a message means, so it must not go unread.
_WEIGHTY_KEY = re.compile(
    r"(?<![a-z])(loss|train|mask|weight|tool|function|image|img|audio|video|media|attachment"
    r"|document|context|refusal|reasoning|thinking|thought|ignore|skip)"
)
# These keys usually hold metadata, but not with these values.
_WEIGHTY_PAIR = re.compile(
    r"(label|learn)=(false|0(\.0)?)|channel=(analysis|commentary)|recipient=(?!all$).+"
)
_METADATA_KEY = re.compile(r"(signature|_(ids?|tokens|ms|time|duration|length|count|type))$")


def read_message(given: Any, drop: frozenset[str] = frozenset()) -> Message:
    """A message in any usual form, in ours. Its texts are still to be checked."""
    rest = {key: value for key, value in as_mapping(given).items() if value is not None}
    if "role" not in rest:
        raise ChatError("it has no `role`", "bad role")
    message: Message = {"role": _read_role(rest.pop("role"))}
    reasonings = [rest.pop(key) for key in REASONING_KEYS if key in rest]
    if "content" in rest:
        message["content"] = _read_content(rest.pop("content"), message["role"], reasonings, drop)
    if reasonings:
        _add_reasoning(message, reasonings)
    if calls := _pop_calls(rest, drop):
        message["tool_calls"] = calls
    if invalid := rest.pop("invalid_tool_calls", None):
        message["invalid_tool_calls"] = _read_invalid_calls(invalid)
    says_more = calls or invalid or message.get("reasoning_content")
    if "content" not in message and not calls:
        if not says_more:
            raise ChatError("`content` must be a string or a list of parts, but is missing or null")
        message["content"] = ""
    for key in ("tool_call_id", "name"):
        if key in rest:
            rest[key] = str.__str__(str(rest[key]))
    is_trained = _pop_training_flags(rest)
    if not is_trained or (_has_only_untrained_parts(message) and not says_more):
        message["weight"] = 0
    return {**message, **rest}  # type: ignore[typeddict-item]


def _add_reasoning(message: Message, reasonings: list[Any]) -> None:
    """Join the reasoning from all its keys and parts. A text that is given twice counts once."""
    if not all(isinstance(reasoning, str) for reasoning in reasonings):
        raise ChatError("`reasoning_content` must be a string, in a reply", "reasoning")
    reasoning = "\n\n".join(dict.fromkeys(map(str.__str__, filter(None, reasonings))))
    if reasoning or message["role"] == "assistant":  # Some templates write an empty one.
        message["reasoning_content"] = reasoning


def _pop_calls(fields: dict[str, Any], drop: frozenset[str]) -> list[ToolCall]:
    """The calls in `tool_calls`, then the one in the older `function_call`."""
    calls = read_list(fields.pop("tool_calls", []), "`tool_calls`")
    if older_call := fields.pop("function_call", None):
        calls.append(older_call)
    return [_read_call(call, number, drop) for number, call in enumerate(calls, 1)]


def _read_invalid_calls(given: Any) -> list[str]:
    texts = as_list(given, "`invalid_tool_calls`")
    if not all(isinstance(text, str) for text in texts):
        raise ChatError("`invalid_tool_calls` must be a list of strings", "bad tool call")
    return list(map(str.__str__, texts))


def _has_only_untrained_parts(message: Message) -> bool:
    parts = message.get("content")
    return isinstance(parts, list) and bool(parts) and all("weight" in part for part in parts)


def is_weighty_key(key: str, value: Any) -> bool:
    """Whether a key changes what a message means. Ids, dates and the like do not."""
    if value is None or (isinstance(value, (str, list, dict)) and not value):
        return False
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()
    is_off = value is False and not re.search("loss|train|mask|weight", words)
    if _WEIGHTY_KEY.search(words) and not (is_off or _METADATA_KEY.search(words)):
        return True
    if isinstance(value, (str, int, float)):
        return bool(_WEIGHTY_PAIR.fullmatch(f"{words}={value!s:.40}".lower()))
    return False


def refuse_unread_key(key: str, value: Any, drop: frozenset[str]) -> None:
    """For a key that neither we nor the template read."""
    if key not in drop and is_weighty_key(key, value):
        raise ChatError(
            f"it has `{key:.60}`, which neither this tokenizer nor its template reads; remove it, "
            f"or accept its loss with drop=[{key!r:.60}]",
            "unread key",
        )


def _read_role(role: Any) -> str:
    if type(role) is str and role in USUAL_ROLES:
        return role
    if not isinstance(role, str):
        raise ChatError(f"`role` must be a string, not {type(role).__name__}", "bad role")
    if role != role.strip() or not re.fullmatch(rf"[^<\[\n]{{1,{MAX_ROLE_LENGTH}}}", role):
        raise ChatError(
            f"the role {role!r:.70} is not a plain name: one line of at most {MAX_ROLE_LENGTH} "
            "characters, with no `<`, `[` or outer space",
            "bad role",
        )
    if role == "function":
        return "tool"
    return str.__str__(role)


def _read_content(content: Any, role: str, reasonings: list[Any], drop: frozenset[str]) -> Any:
    """Text or parts. Parts that hold reasoning are moved to `reasonings`."""
    if isinstance(content, str):
        if type(content) is JsonText:
            return content
        return str.__str__(content)
    is_list = isinstance(content, (list, tuple))
    if role == "tool" and not (is_list and content and all(map(_is_part, content))):
        return JsonText(dump_json(read_data(content, "the result"), "the result"))
    if not is_list:
        found = type(content).__name__
        raise ChatError(f"`content` must be a string or a list of parts, but is {found}")
    parts = []
    for number, given in enumerate(content, 1):
        part = _copy_fields(given)
        is_trained = _pop_training_flags(part)
        kind = part.get("type")
        if kind in ("thinking", "reasoning") and is_trained:
            reasonings.append(part.get(kind, part.get("text")))
            continue
        read = _read_part(part, number, drop)
        if not is_trained:
            read["weight"] = 0
        parts.append(read)
    # Most templates join the parts, so a mark may lie across two of them.
    refuse_marks("".join([part["text"] for part in parts if part["type"] == "text"]))
    return parts


def _copy_fields(part: Any) -> dict[str, Any]:
    """A part's fields, without nulls. A value that is no object has none."""
    return {key: value for key, value in (view_fields(part) or {}).items() if value is not None}


def _read_part(part: dict[str, Any], number: int, drop: frozenset[str]) -> dict[str, Any]:
    """A part that holds text, media or audio codes."""
    kind = part.get("type")
    if kind in _TEXT_KINDS and isinstance(part.get("text"), str):
        for key in part.keys() - {"type", "text"}:
            refuse_unread_key(str(key), part[key], drop)
        return {"type": "text", "text": str.__str__(part["text"])}
    if not isinstance(kind, str) or kind == "text":
        problem = f'part {number} is malformed; use {{"type": "text", "text": "..."}}'
        raise ChatError(problem, "unsupported part")
    # Templates ask only which keys a media part has. Audio codes become ids.
    codes = part.get("codes")
    if isinstance(codes, list):
        codes = tuple(codes)
    kept = {"type": kind, "codes": codes}
    return {key: kept.get(key, True) for key in part}


def _is_part(value: Any) -> bool:
    """Whether an item of a result is a content part, rather than data with a `type` key."""
    part = _copy_fields(value)
    if part.get("type") in _TEXT_KINDS:
        return part.keys() <= {"type", "text", "annotations", "cache_control", *_ALL_FLAGS}
    return bool(re.fullmatch("(input_)?(image|audio|video)(_url)?", str(part.get("type"))))


def _pop_training_flags(values: dict[str, Any]) -> bool:
    """Remove the flags, and say whether all of them allow training."""
    trained = True
    for key in _ALL_FLAGS.intersection(values):
        flag = values.pop(key)
        if hasattr(flag, "__len__") or flag not in (0, 1):
            raise ChatError(f"`{key}` must be 0 or 1, or false or true, not {flag!r:.40}")
        if key == "masked":
            flag = not flag
        if not flag:
            trained = False
    return trained


def _read_call(given: Any, number: int, drop: frozenset[str]) -> ToolCall:
    """A call, with its name and arguments under `function` or at its top."""
    what = f"call {number} of `tool_calls`"
    call = read_object(given, what)
    function = read_object(call.get("function") or call, what)
    name = function.get("name")
    if not (isinstance(name, str) and name.strip()):
        raise ChatError(f"{what} has no `name`", "bad tool call")
    for values in (call, function):
        if not _CALL_KEYS.issuperset(values):
            _refuse_unread_call_keys(values, drop)
    arguments = _read_arguments(function, what)
    read: ToolCall = {"type": "function"}
    if call.get("id") is not None:
        read["id"] = str(call["id"])
    read["function"] = {"name": str.__str__(name), "arguments": arguments}
    return read


def _refuse_unread_call_keys(values: Mapping[str, Any], drop: frozenset[str]) -> None:
    for key in values.keys() - _CALL_KEYS:
        value = values[key]
        if key in TRAINING_FLAGS and value == 1:  # It asks for what happens anyway.
            continue
        refuse_unread_key(str(key), value, drop)


def _read_arguments(function: Mapping[str, Any], what: str) -> dict[str, Any]:
    """The arguments as an object, whether they came as one, as JSON text or not at all."""
    arguments = function.get("arguments", function.get("parameters"))
    if arguments is None:
        for key in function.keys() - {"name", "type", "id", "index"}:
            if function[key]:
                raise ChatError(f"{what} has {key!r:.40}, but no `arguments`", "bad tool call")
        return {}
    if isinstance(arguments, str) and not arguments.strip():
        return {}
    what = f"the arguments of {what}"
    if type(arguments) is not str:  # A round trip through JSON leaves only JSON's own types.
        arguments = dump_json(arguments, what)
    return dict(read_object(arguments, what))
