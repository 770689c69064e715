"""Step 1: a conversation is checked, and its messages are brought into one form."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from .chat_conversation import (
    NO_MESSAGE,
    USUAL_KEYS,
    USUAL_ROLES,
    Conversation,
    Message,
    Request,
    name_message,
)
from .chat_message_forms import read_message, refuse_unread_key
from .chat_values import (
    as_list,
    check_data,
    check_value,
    dump_json,
    is_plainly_safe,
    measure_json,
    parse_object,
    read_data,
    read_list,
    read_object,
)
from .plain_text import MAX_CHARACTERS, ChatError, check_text, size_error

MAX_MESSAGES = 100_000
MAX_TOOLS = 4096
_ROW_KEYS = {"messages", "tools", "functions", "documents", "tool_choice", "parallel_tool_calls"}
_TEXT_KEYS = USUAL_KEYS - {"tool_calls"}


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
                has_no_more = len(message) == 2 or _has_only_an_id(message)
                is_ready = has_no_more and type(text) is str and message["role"] in USUAL_ROLES
            except (AttributeError, LookupError, TypeError):
                is_ready = False
            if is_ready:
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
    if documents is not None:
        documents = read_documents(documents)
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
        options = {**(options or {}), **_read_own_options(own)}
    documents = request.documents
    if row.get("documents") is not None:
        documents = read_data(row["documents"], "`documents`") or documents
    return Request(
        tools=tools, documents=documents, options=options, system=system, drop=request.drop
    )


def _read_own_options(given: Any) -> Mapping[str, Any]:
    """A conversation is data, so it may not set `bos_token` and its like, which become tokens."""
    options = read_object(given, "`chat_template_kwargs`")
    for name, value in options.items():
        if str(name).endswith(("_token", "_special_tokens")) and isinstance(value, (str, list)):
            problem = f"its `chat_template_kwargs` set `{name:.60}`, which could forge a turn"
            raise ChatError(f"{problem}; pass that to the method instead", "unknown option")
    return options


def _has_only_an_id(message: Any) -> bool:
    """Besides its role and text, as a tool's result has."""
    call_id = message.get("tool_call_id")
    if type(call_id) is not str or type(message) is not dict:
        return False
    return len(message) == 3 and call_id.isascii()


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
