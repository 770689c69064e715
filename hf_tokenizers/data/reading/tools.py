"""Other vendors' tools and calls, reshaped into OpenAI's."""

from typing import Any

from .records import decode_json
from .values import list_json, pop_first, tidy_keys, wrong_type

_ARGUMENT_KEYS = ("arguments", "input", "args", "parameters", "params")
_CALL_KEYS = ("id", "type", "index")
_SCHEMA_KEYS = ("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema")


def read_tools(tools: Any) -> list[Any]:
    """Each tool as `{"type": "function", "function": ...}`, the form that templates expect."""
    listed: list[Any] = []
    for tool in list_json(tools):
        group = tool
        if isinstance(tool, dict):  # Gemini puts several functions in one tool.
            group = tool.get("functionDeclarations", tool.get("function_declarations", tool))
        listed += map(_read_tool, list_json(group))
    return listed


def read_call(call: Any) -> dict[str, Any]:
    call = read_object(call)
    if "function" in call:
        return {**call, "type": "function"}
    if call_id := pop_first(call, ("toolUseId", "call_id")):
        call["id"] = call_id
    function = {"name": call.pop("name", None)}
    if (arguments := pop_first(call, _ARGUMENT_KEYS)) is not None:
        function["arguments"] = arguments
    else:  # They may be under a key that we do not know, which the checker then refuses.
        function |= {key: call.pop(key) for key in list(call) if key not in _CALL_KEYS}
    return {**call, "type": "function", "function": function}


def read_object(call: Any) -> dict[str, Any]:
    if not isinstance(call := decode_json(call), dict):
        raise wrong_type("a call", "a JSON object with a name and arguments", call)
    return tidy_keys(call)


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
        elif key in _SCHEMA_KEYS:
            function["parameters"] = decode_json(value)
        elif (key, value) != ("type", "function") and key != "cache_control":  # That is the API's.
            function[key] = value
    return {"type": "function", "function": function}
