"""The raw text of tool calls as calls, with arguments of the types that the tools declare."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import regex

from .reply_format import CallSyntax
from .reply_text import unmark

Schema = Mapping[str, Any]
Call = dict[str, Any]

QUOTED = r""""(?:[^"\\]++|\\.)*+"|'(?:[^'\\]++|\\.)*+'"""
_BARE_KEY = r"""(?<=[{,]\s{0,9})(?P<key>[^\s"'{}\[\],:=][^{}\[\],:=]*+)[:=]"""
_STRAY_BACKSLASH = regex.compile(r"""(\\[\\'"abfnrtvxuUN0-3\n])|\\""")
_WORDS = {"True": "true", "False": "false", "None": "null"}
_TYPE_NAMES = {
    str: {"string"},
    bool: {"boolean"},
    int: {"integer", "number"},
    float: {"number"},
    list: {"array"},
    dict: {"object"},
    type(None): {"null"},
}
# All that reading a model's broken JSON or Python string can raise.
_BROKEN = (ValueError, RecursionError)


class CallReader:
    def __init__(self, syntax: CallSyntax) -> None:
        self._syntax = syntax
        self._call = regex.compile(syntax.pattern, regex.DOTALL)
        self._resume = regex.compile(syntax.resume or "(?!)")
        pieces = rf"(?P<quoted>{QUOTED})|{_BARE_KEY}|\b(?:True|False|None)\b"
        self._pieces = regex.compile(f"{syntax.raw_string or '(?P<raw>(?!))'}|{pieces}", regex.S)

    def read(self, text: str, tools: Mapping[str, Schema]) -> Iterator[tuple[str, Call | str]]:
        """Each call in `text`, or its raw text if it is broken, with the field that it goes to."""
        if self._syntax.kind == "source":
            yield from self._read_as_source(text, tools)
            return
        at, length, is_damaged = 0, len(text.rstrip()), False
        while at < length:
            opening = self._resume.search(text, at)
            following = opening and self._resume.search(text, opening.end())
            end = following.start() if following else len(text)
            # After one broken call, none may run into the next, or the time would be quadratic.
            match = self._call.match(text, at, end if is_damaged else None)
            end, is_damaged = match.end() if match else end, is_damaged or not match
            try:
                call = match and self._read_call(match, tools)
            except _BROKEN:
                call = None
            if not call:
                yield "invalid_tool_calls", unmark(text[at:end]).strip()
            else:
                yield "tool_calls", call
                if content := match.groupdict().get("content"):
                    yield "content", content
            at = end

    def _read_as_source(
        self, text: str, tools: Mapping[str, Schema]
    ) -> list[tuple[str, Call | str]]:
        from transformers.utils.chat_parsing import parse_response

        try:
            calls = parse_response(text, self._syntax.source_template, prefix="")["tool_calls"]
            calls = json.loads(unmark(json.dumps(calls, ensure_ascii=False)))
            return [("tool_calls", self._finish(tools, **call["function"])) for call in calls]
        except (*_BROKEN, TypeError, KeyError):
            return [("invalid_tool_calls", unmark(text).strip())]

    def _read_call(self, match: regex.Match[str], tools: Mapping[str, Schema]) -> Call:
        syntax, groups = self._syntax, match.groupdict()
        found = {key: groups[key] for key in ("name", "id") if groups.get(key)}
        if syntax.kind == "pairs":
            return self._finish(tools, arguments=self._read_pairs(match, tools), **found)
        if syntax.kind == "literal":
            return self._finish(tools, arguments=self._load(f"{{{match['arguments']}}}"), **found)
        value = _JSON.decode(unmark(match["arguments"]))
        if syntax.keys is None:
            return self._finish(tools, arguments=value, **found)
        # An unknown key may be the arguments under another name, which must not get lost.
        if value.keys() - syntax.keys.keys():
            raise ValueError("an unknown key")
        call = {syntax.keys[key]: item for key, item in value.items() if syntax.keys[key]}
        if any(call.get(key) != item for key, item in found.items()):
            raise ValueError("the header names another tool")
        return self._finish(tools, **call)

    def _read_pairs(self, match: regex.Match[str], tools: Mapping[str, Schema]) -> dict[str, Any]:
        texts, typed = set(match.starts("text")), set(match.starts("typed"))
        pairs: list[tuple[str, Any]] = []
        for key, (start, end) in zip(match.captures("key"), match.spans("value"), strict=True):
            key, value = unmark(key), unmark(match.string[start:end])
            if start in typed:
                value = self._load(value)
            elif start not in texts:
                value = self._cast(value, _list_types(tools.get(match["name"], {}), key))
            pairs.append((key, value))
        return _without_repeats(pairs)

    def _finish(
        self, tools: Mapping[str, Schema], name: Any = None, arguments: Any = None, **rest: Any
    ) -> Call:
        if isinstance(arguments, str):  # As OpenAI's API writes them.
            arguments = _JSON.decode(arguments)
        arguments = {} if arguments is None else arguments
        if not (name and isinstance(name, str) and isinstance(arguments, dict)):
            raise ValueError("no name, or no arguments")
        for key, value in arguments.items() if name in tools else ():
            types = _list_types(tools[name], key) if isinstance(value, str) else None
            if types and "string" not in types:  # Models sometimes quote a number.
                cast = self._cast(value, types)
                arguments[key] = cast if _TYPE_NAMES[type(cast)] & types else value
        call = {"type": "function", "function": {"name": name, "arguments": arguments}}
        # NaN, or an escape for half a character, could not be written into the next prompt.
        json.dumps(call, allow_nan=False, ensure_ascii=False).encode()
        return {"id": rest["id"], **call} if isinstance(rest.get("id"), str) else call

    def _cast(self, text: str, types: set[str]) -> Any:
        """A value that was written without quotes. If it may be a string, it is one unless it
        is just what a template would write for a value of another type that is allowed."""
        if types == {"string"}:
            return text
        try:
            value = self._load(text)
            as_json = json.dumps(value, allow_nan=False, ensure_ascii=False)
        except _BROKEN:
            return text
        if types and "string" not in types:
            return text if isinstance(value, str) else value
        is_allowed = not isinstance(value, str) and (not types or _TYPE_NAMES[type(value)] & types)
        return value if is_allowed and text in (as_json, str(value)) else text

    def _load(self, literal: str) -> Any:
        return _JSON.decode(unmark(self._pieces.sub(_write_as_json, literal)))


def _write_as_json(piece: regex.Match[str]) -> str:
    if quoted := unmark(piece["quoted"] or ""):
        try:
            return json.dumps(json.loads(quoted, strict=False))
        except ValueError:
            # As in Python, a backslash that starts no escape stands for itself.
            escaped = _STRAY_BACKSLASH.sub(lambda found: found[1] or r"\\", quoted[1:-1])
            return json.dumps(escaped.encode("ascii", "backslashreplace").decode("unicode_escape"))
    if piece["key"]:
        return json.dumps(unmark(piece["key"]).rstrip()) + ":"
    return _WORDS[piece[0]] if piece["raw"] is None else json.dumps(unmark(piece["raw"]))


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError("a repeated key")
    return mapping


_JSON = json.JSONDecoder(object_pairs_hook=_without_repeats)


def _list_types(parameters: Schema, key: str) -> set[str]:
    """The JSON types that a tool allows for an argument; none if it does not say."""
    types: set[str] = set()
    pending, followed = [_look_up(parameters, ["properties", key])], set()
    while pending:
        if not isinstance(schema := pending.pop(), Mapping):
            continue
        declared = schema.get("type") or []
        types.update([declared] if isinstance(declared, str) else map(str, declared))
        types.update(["null"] if schema.get("nullable") else [])
        for choice in schema.get("enum") or ([schema["const"]] if "const" in schema else []):
            types |= _TYPE_NAMES.get(type(choice), set())
        pending += [part for name in ("anyOf", "oneOf", "allOf") for part in schema.get(name) or []]
        if isinstance(target := schema.get("$ref"), str) and target not in followed:
            followed.add(target)
            pending.append(_look_up(parameters, target.split("/")[1:]))
    return {"string" if name.lower() in ("str", "string") else name.lower() for name in types}


def _look_up(schema: Any, path: Iterable[str]) -> Any:
    for key in path:
        schema = schema.get(key) if isinstance(schema, Mapping) else None
    return schema
