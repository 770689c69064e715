"""Step 1: messages in any usual form are checked, and brought into one form."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, TypedDict

from .chat_values import (
    as_list,
    as_mapping,
    check_data,
    check_value,
    dump_json,
    is_flat,
    read_data,
    read_list,
    read_object,
    view_fields,
)
from .plain_text import MAX_CHARACTERS, REASONING_KEYS, ChatError, check_text, size_error

NO_MESSAGE = -1
MAX_MESSAGES, MAX_TOOLS, MAX_ROLE_LENGTH = 100_000, 4096, 64
TRAIN_ON = ("assistant", "last", "all")
USUAL_ROLES = frozenset(("system", "user", "assistant", "tool"))
SYSTEM_ROLES = ("system", "developer")
KNOWN_ROLES = USUAL_ROLES | {"developer", "model", "observation", "ipython"}
TRAINING_FLAGS = ("weight", "loss_weight", "train", "training", "trainable", "loss", "loss_mask")
_ALL_FLAGS = frozenset((*TRAINING_FLAGS, "masked"))  # That is torchtune's, and means the opposite.
_ROW_KEYS = {"messages", "tools", "functions", "documents", "tool_choice", "parallel_tool_calls"}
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


class JsonText(str):
    """A tool's result that was given as data. A template that takes data is given it so."""


class Function(TypedDict):
    name: str
    arguments: dict[str, Any]


class ToolCall(TypedDict, total=False):
    type: str
    id: str
    function: Function


class Message(TypedDict, total=False):
    """OpenAI's form, with no nulls. Any other key, such as `name`, is kept as it was given."""

    role: str
    content: str | list[dict[str, Any]]  # Text or parts.
    reasoning_content: str
    tool_calls: list[ToolCall]
    tool_call_id: str
    name: str
    weight: int  # Present, as 0, only if the message is not to be trained. Parts have it too.


@dataclass(slots=True)
class Request:
    """All that a call asks for, besides its conversations."""

    # "prompt" adds the generation prompt. The last two leave that field of the last message open.
    ending: Literal["prompt", "closed", "content", "reasoning_content"] = "closed"
    train_on: str | None = None  # None for a prompt.
    tools: str | None = None  # As JSON, from `dump_tools`.
    documents: Any = None
    options: Mapping[str, Any] | None = None  # The template's own variables.
    system: str | None = None
    drop: frozenset[str] = frozenset()
    allowed_special: frozenset[str] = frozenset()
    # Labels for a chat that is no training row. "tags" follows generation tags where there are any.
    mask: Literal["tags", "sampled"] | None = None
    first_new: int = 0  # Earlier messages are in the ids already, so their loss is no error.
    as_sampled: bool = False  # The last reply follows its real prompt, not the finished history.
    now: datetime | None = None  # Stops the template's clock.
    direct: bool = False  # Renders without tracing: slow, and the reference for tracing.

    def accepts(self, field: str, message: int) -> bool:
        return field in self.drop or (self.first_new > 0 and message < self.first_new)


@dataclass(slots=True)
class Conversation:
    messages: list[Message]
    indices: Sequence[int]  # Each message's place in what the caller gave, or NO_MESSAGE.
    tools: str | None
    documents: Any
    options: Mapping[str, Any] | None

    def select(self, positions: Iterable[int]) -> Conversation:
        kept = list(positions)
        messages, indices = [self.messages[at] for at in kept], [self.indices[at] for at in kept]
        return Conversation(messages, indices, self.tools, self.documents, self.options)


def name_message(index: int) -> str:
    return "the system text" if index == NO_MESSAGE else f"message {index + 1}"


def read_conversation(given: Any, request: Request) -> Conversation:
    """Check a list of messages, or a mapping with `messages` and its own `tools`."""
    tools, documents, options = request.tools, request.documents, request.options
    system = request.system
    if type(given) is not list:
        if isinstance(given, Mapping) and "messages" in given:
            for key in given.keys() - _ROW_KEYS:
                refuse_unread_key(str(key), given[key], request.drop)
            for key in ("functions", "tools"):
                tools = tools if given.get(key) is None else dump_tools(given[key])
            system = given.get("system") or system
            documents = given.get("documents") or documents
            if own := given.get("chat_template_kwargs"):
                options = {**(options or {}), **read_object(own, "`chat_template_kwargs`")}
            given = given["messages"]
        given = as_list(getattr(given, "messages", given))
    first = 0
    if system is not None:
        given, first = [{"role": "system", "content": system}, *given], NO_MESSAGE
    if len(given) > MAX_MESSAGES:
        raise size_error("the conversation", MAX_MESSAGES, "messages")
    messages: list[Message] = []
    size = 0
    try:
        for message in given:
            try:  # Nearly every message is a usual role and a string, and needs no rewriting.
                text = message["content"]
                usual = type(text) is str and len(message) == 2 and message["role"] in USUAL_ROLES
            except (LookupError, TypeError):
                usual = False
            if not usual:
                message = read_message(message, request.drop)
                size += check_value(message)
            else:
                size += len(text)
                if not text.isascii():
                    check_text(text)
            if size > MAX_CHARACTERS:
                raise size_error("the conversation")
            messages.append(message)
    except ChatError as error:
        raise error.at(name_message(first + len(messages))) from None
    return Conversation(messages, range(first, first + len(messages)), tools, documents, options)


def read_message(given: Any, drop: frozenset[str] = frozenset()) -> Message:
    rest = {key: value for key, value in as_mapping(given).items() if value is not None}
    if "role" not in rest:
        raise ChatError("it has no `role`", "bad role")
    role = _read_role(rest.pop("role"))
    message: Message = {"role": "tool" if role == "function" else role}
    reasonings = [rest.pop(key) for key in REASONING_KEYS if key in rest]
    if (content := rest.pop("content", None)) is not None:
        message["content"] = _read_content(content, message["role"], reasonings, drop)
    if reasonings and not all(isinstance(reasoning, str) for reasoning in reasonings):
        raise ChatError("`reasoning_content` must be a string, in a reply", "reasoning")
    reasoning = "\n\n".join(dict.fromkeys(filter(None, reasonings))) if reasonings else ""
    if reasoning or (reasonings and role == "assistant"):  # Some templates write an empty one.
        message["reasoning_content"] = reasoning
    calls = read_list(rest.pop("tool_calls", []), "`tool_calls`")
    if older_call := rest.pop("function_call", None):
        calls.append(older_call)
    if calls:
        message["tool_calls"] = [_read_call(call, n, drop) for n, call in enumerate(calls, 1)]
    elif content is None:
        if not reasoning:
            raise ChatError("`content` must be a string or a list of parts, but is missing or null")
        message["content"] = ""
    parts = message.get("content")
    is_muted = isinstance(parts, list) and parts and all("weight" in part for part in parts)
    if not _pop_training_flags(rest) or (is_muted and not (calls or reasoning)):
        message["weight"] = 0
    return {**message, **rest}  # type: ignore[typeddict-item]


def refuse_unread_key(key: str, value: Any, drop: frozenset[str]) -> None:
    """For a key that neither we nor the template read. Ids, dates and the like do no harm."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", key).lower()
    is_empty = value is None or (isinstance(value, (str, list, dict)) and not value)
    is_off = value is False and not re.search("loss|train|mask|weight", words)
    is_weighty = _WEIGHTY_KEY.search(words) and not (is_off or _METADATA_KEY.search(words))
    if isinstance(value, (str, int, float)) and not is_weighty:
        is_weighty = bool(_WEIGHTY_PAIR.fullmatch(f"{words}={value!s:.40}".lower()))
    if is_weighty and not (is_empty or key in drop):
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
    return str.__str__(role)


def _read_content(content: Any, role: str, reasonings: list[Any], drop: frozenset[str]) -> Any:
    """Text or parts. Parts that hold reasoning are moved to `reasonings`."""
    if isinstance(content, str):
        return content if type(content) is JsonText else str.__str__(content)
    is_list = isinstance(content, (list, tuple))
    if role == "tool" and not (is_list and content and all(map(_is_part, content))):
        return JsonText(dump_json(read_data(content, "the result"), "the result"))
    if not is_list:
        found = type(content).__name__
        raise ChatError(f"`content` must be a string or a list of parts, but is {found}")
    parts = []
    for number, given in enumerate(content, 1):
        part = {k: v for k, v in (view_fields(given) or {}).items() if v is not None}
        kind = part.get("type")
        weight = {} if _pop_training_flags(part) else {"weight": 0}
        if kind in ("thinking", "reasoning") and not weight:
            reasonings.append(part.get(kind, part.get("text")))
        elif kind in ("text", "input_text", "output_text") and isinstance(part.get("text"), str):
            for key in part.keys() - {"type", "text"}:
                refuse_unread_key(str(key), part[key], drop)
            parts.append({"type": "text", "text": str.__str__(part["text"]), **weight})
        elif isinstance(kind, str) and kind != "text":
            # Templates ask only which keys a media part has. Audio codes become ids.
            codes = part.get("codes")
            kept = {"type": kind, "codes": tuple(codes) if isinstance(codes, list) else codes}
            parts.append({key: kept.get(key, True) for key in part} | weight)
        else:
            problem = f'part {number} is malformed; use {{"type": "text", "text": "..."}}'
            raise ChatError(problem, "unsupported part")
    return parts


def _is_part(value: Any) -> bool:
    """Whether an item of a result is a content part, rather than data with a `type` key."""
    part = {k: v for k, v in (view_fields(value) or {}).items() if v is not None}
    if part.get("type") in ("text", "input_text", "output_text"):
        return part.keys() <= {"type", "text", "annotations", "cache_control", *_ALL_FLAGS}
    return bool(re.fullmatch("(input_)?(image|audio|video)(_url)?", str(part.get("type"))))


def _pop_training_flags(values: dict[str, Any]) -> bool:
    trained = True
    for key in _ALL_FLAGS.intersection(values):
        if hasattr(flag := values.pop(key), "__len__") or flag not in (0, 1):
            raise ChatError(f"`{key}` must be 0 or 1, or false or true, not {flag!r:.40}")
        trained = trained and bool(flag) != (key == "masked")
    return trained


def _read_call(given: Any, number: int, drop: frozenset[str]) -> ToolCall:
    what = f"call {number} of `tool_calls`"
    call = read_object(given, what)
    function = read_object(call.get("function") or call, what)
    if not (isinstance(name := function.get("name"), str) and name.strip()):
        raise ChatError(f"{what} has no `name`", "bad tool call")
    for values in (call, function):
        for key in () if _CALL_KEYS.issuperset(values) else values.keys() - _CALL_KEYS:
            if values[key] is not None and not (key in TRAINING_FLAGS and values[key] == 1):
                refuse_unread_key(str(key), values[key], drop)
    arguments = function.get("arguments", function.get("parameters"))
    for key in function.keys() - {"name", "type", "id", "index"} if arguments is None else ():
        if function[key]:
            raise ChatError(f"{what} has {key!r:.40}, but no `arguments`", "bad tool call")
    if arguments is None or (isinstance(arguments, str) and not arguments.strip()):
        arguments = {}
    if not is_flat(arguments):  # A round trip through JSON leaves only JSON's own types.
        what = f"the arguments of {what}"
        text = arguments if type(arguments) is str else dump_json(arguments, what)
        arguments = read_object(text, what)
    read: ToolCall = {"type": "function"}
    if call.get("id") is not None:
        read["id"] = str(call["id"])
    read["function"] = {"name": str.__str__(name), "arguments": dict(arguments)}
    return read


def dump_tools(tools: Any) -> str | None:
    """Schemas or Python functions as JSON, a form that is quick to compare."""
    return tools if tools is None or isinstance(tools, str) else dump_json(tools, "`tools`")


def read_tools(text: str) -> list[dict[str, Any]]:
    tools = read_list(text, "`tools`")
    if len(tools) > MAX_TOOLS:
        raise size_error("`tools`", MAX_TOOLS, "tools")
    for number, tool in enumerate(tools, 1):
        schema = tool.get("function", tool) if isinstance(tool, dict) else None
        if not (isinstance(schema, dict) and isinstance(schema.get("name"), str)):
            problem = f"tool {number} must be a Python function, or a JSON schema with a `name`"
            raise ChatError(problem, "bad tool")
    return check_data(tools, "`tools`")
