"""Step 1: messages in any usual form are checked, and brought into one form."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, TypedDict

from .chat_values import (
    as_list,
    as_mapping,
    check_data,
    check_value,
    dump_json,
    is_plainly_safe,
    measure_json,
    parse_object,
    read_data,
    read_list,
    read_object,
    view_fields,
)
from .plain_text import MAX_CHARACTERS, REASONING_KEYS, ChatError, check_text, size_error

NO_MESSAGE = -1
MAX_MESSAGES = 100_000
MAX_TOOLS = 4096
MAX_ROLE_LENGTH = 64
TRAIN_ON = ("assistant", "last", "all")
USUAL_ROLES = frozenset(("system", "user", "assistant", "tool"))
SYSTEM_ROLES = ("system", "developer")
KNOWN_ROLES = USUAL_ROLES | {"developer", "model", "observation", "ipython"}
TRAINING_FLAGS = ("weight", "loss_weight", "train", "training", "trainable", "loss", "loss_mask")
_ALL_FLAGS = frozenset((*TRAINING_FLAGS, "masked"))  # That is torchtune's, and means the opposite.
USUAL_KEYS = frozenset(
    ("role", "content", "reasoning_content", "tool_calls", "tool_call_id", "name")
)
_ROW_KEYS = {"messages", "tools", "functions", "documents", "tool_choice", "parallel_tool_calls"}
_TEXT_KEYS = USUAL_KEYS - {"tool_calls"}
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
    invalid_tool_calls: list[str]  # Calls that a model sampled, and that could not be parsed.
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
    direct: bool = False  # Renders even a shape whose layout is kept, to check that layout.

    def accepts(self, field: str, message: int) -> bool:
        return field in self.drop or (self.first_new > 0 and message < self.first_new)


@dataclass(slots=True)
class Conversation:
    messages: list[Message]
    indices: Sequence[int]  # Each message's place in what the caller gave, or NO_MESSAGE.
    tools: str | None
    documents: Any
    options: Mapping[str, Any] | None
    size: int  # The characters in all of these, at most.

    def select(self, positions: Iterable[int]) -> Conversation:
        """The messages at these positions, with the same tools, documents and options."""
        kept = list(positions)
        messages = [self.messages[at] for at in kept]
        return replace(self, messages=messages, indices=[self.indices[at] for at in kept])


def name_message(index: int) -> str:
    return "the system text" if index == NO_MESSAGE else f"message {index + 1}"


def read_conversation(given: Any, request: Request) -> Conversation:
    """Check a list of messages, or a mapping with `messages` and its own `tools`."""
    if type(given) is not list:
        if isinstance(given, (dict, Mapping)) and "messages" in given:
            request = _add_rows_own_keys(given, request)
            given = given["messages"]
        given = as_list(getattr(given, "messages", given))
    first = 0
    if request.system is not None:
        given = [{"role": "system", "content": request.system}, *given]
        first = NO_MESSAGE
    if len(given) > MAX_MESSAGES:
        raise size_error("the conversation", MAX_MESSAGES, "messages")

    messages: list[Message] = []
    size = 0
    try:
        for message in given:
            try:  # Nearly every message is a usual role and a string, and needs no rewriting.
                text = message["content"]
                is_plain = (
                    len(message) == 2 and type(text) is str and message["role"] in USUAL_ROLES
                )
            except (LookupError, TypeError):
                is_plain = False
            if is_plain:
                size += len(text)
                if not text.isascii():
                    check_text(text)
            elif usual := _read_usual_message(message):
                message = usual[0]
                size += usual[1]
            else:
                message = read_message(message, request.drop)
                size += check_value(message)
            if size > MAX_CHARACTERS:
                raise size_error("the conversation")
            messages.append(message)
    except ChatError as error:
        raise error.at(name_message(first + len(messages))) from None

    tools, documents, options = request.tools, request.documents, request.options
    if tools is not None:
        size += len(tools)
    if documents is not None or options:
        size += len(dump_json(documents, "`documents`"))
        size += len(dump_json(options, "the template's options"))
    indices = range(first, first + len(messages))
    return Conversation(messages, indices, tools, documents, options, size)


def _add_rows_own_keys(row: Mapping[str, Any], request: Request) -> Request:
    """How to read a conversation that has its own tools, documents, system text or options."""
    for key in row.keys() - _ROW_KEYS:
        refuse_unread_key(str(key), row[key], request.drop)
    tools = request.tools
    for key in ("functions", "tools"):
        if row.get(key) is not None:
            tools = dump_tools(row[key])
    system = row.get("system") or request.system
    if request.system not in (None, system):
        problem = "it has its own `system`, and another was given with system="
        raise ChatError(f"{problem}; keep one, or join them", "two system texts")
    options = request.options
    if own := row.get("chat_template_kwargs"):
        options = {**(options or {}), **read_object(own, "`chat_template_kwargs`")}
    documents = row.get("documents") or request.documents
    return Request(
        tools=tools, documents=documents, options=options, system=system, drop=request.drop
    )


def _read_usual_message(given: Any) -> tuple[Message, int] | None:
    """The quick way to read and check a message in OpenAI's form, with the number of its
    characters. None for any other, and for a faulty one: `read_message` says what is wrong."""
    if type(given) is not dict:
        return None
    message: Any = {}
    size = 0
    try:
        for key, value in given.items():
            if type(value) is str and key in _TEXT_KEYS:
                if not value.isascii():
                    check_text(value)
                message[key] = value
                size += len(value)
            elif key == "tool_calls" and type(value) is list:
                for call in value:
                    size += _add_usual_call(call, message)
            elif value is not None:
                return None
    except (AttributeError, LookupError, TypeError, ValueError, RecursionError):
        return None
    if message.get("role") in USUAL_ROLES and ("content" in message or "tool_calls" in message):
        return message, size
    return None


def _add_usual_call(call: Any, message: Message) -> int:
    function = call["function"]
    name = function["name"]
    arguments = function["arguments"]
    call_id = call.get("id", "")
    if type(arguments) is str:
        arguments = parse_object(arguments)
        call = {**call, "function": {"name": name, "arguments": arguments}}
    has_usual_types = type(call) is type(function) is type(arguments) is dict
    has_usual_keys = len(function) == 2 and len(call) == 2 + ("id" in call)
    if not (has_usual_types and has_usual_keys and call["type"] == "function"):
        raise TypeError
    if not (type(name) is type(call_id) is str and name.strip()):
        raise TypeError
    if not (name.isascii() and call_id.isascii()):
        check_text(name + call_id)
    message.setdefault("tool_calls", []).append(call)
    return len(name) + len(call_id) + measure_json(arguments, depth=4)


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
    if not _pop_training_flags(rest) or (_has_only_untrained_parts(message) and not says_more):
        message["weight"] = 0
    return {**message, **rest}  # type: ignore[typeddict-item]


def _add_reasoning(message: Message, reasonings: list[Any]) -> None:
    if not all(isinstance(reasoning, str) for reasoning in reasonings):
        raise ChatError("`reasoning_content` must be a string, in a reply", "reasoning")
    reasoning = "\n\n".join(dict.fromkeys(map(str.__str__, filter(None, reasonings))))
    if reasoning or message["role"] == "assistant":  # Some templates write an empty one.
        message["reasoning_content"] = reasoning


def _pop_calls(fields: dict[str, Any], drop: frozenset[str]) -> list[ToolCall]:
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
    return "tool" if role == "function" else str.__str__(role)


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
    what = f"the arguments of {what}"
    if type(arguments) is not str:  # A round trip through JSON leaves only JSON's own types.
        arguments = dump_json(arguments, what)
    arguments = read_object(arguments, what)
    read: ToolCall = {"type": "function"}
    if call.get("id") is not None:
        read["id"] = str(call["id"])
    read["function"] = {"name": str.__str__(name), "arguments": dict(arguments)}
    return read


def dump_tools(tools: Any) -> str | None:
    """Schemas or Python functions as JSON, a form that is quick to compare."""
    return tools if tools is None or isinstance(tools, str) else dump_json(tools, "`tools`")


def read_documents(given: Any) -> list[dict[str, Any]]:
    documents = read_data(given, "`documents`")
    if not (isinstance(documents, list) and all(isinstance(each, dict) for each in documents)):
        raise ChatError("`documents` must be a list of dicts with `title` and `text`")
    return documents


def read_tools(text: str) -> list[dict[str, Any]]:
    tools = read_list(text, "`tools`")
    if len(tools) > MAX_TOOLS:
        raise size_error("`tools`", MAX_TOOLS, "tools")
    for number, tool in enumerate(tools, 1):
        schema = tool.get("function", tool) if isinstance(tool, dict) else None
        if not (isinstance(schema, dict) and isinstance(schema.get("name"), str)):
            problem = f"tool {number} must be a Python function, or a JSON schema with a `name`"
            raise ChatError(problem, "bad tool")
    if is_plainly_safe(text):
        return tools
    return check_data(tools, "`tools`")
