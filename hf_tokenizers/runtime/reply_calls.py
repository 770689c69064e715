"""The raw text of tool calls as calls, with arguments of the types that the tools declare."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Literal

import regex

from .chat_values import check_value
from .reply_format import CallSyntax, Json
from .reply_text import unmark

# Each tool's `parameters` by its name. They come from a client, and may be any JSON at all.
Schemas = Mapping[str, object]
# A field of the message, and what goes there: a call, or text.
Found = tuple[Literal["tool_calls", "invalid_tool_calls", "content"], Json | str]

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
    """A compiled `CallSyntax`. Threads can share it."""

    def __init__(self, syntax: CallSyntax) -> None:
        self.closer = syntax.closer
        self._syntax = syntax
        self._call = regex.compile(syntax.pattern, regex.DOTALL)
        self._resume = regex.compile(syntax.resume or "(?!)")
        # The pieces of a literal that JSON may write differently.
        raw_string = syntax.raw_string or "(?P<raw>(?!))"
        pieces = rf"{raw_string}|(?P<quoted>{QUOTED})|{_BARE_KEY}|\b(?:True|False|None)\b"
        self._pieces = regex.compile(pieces, regex.DOTALL)

    def read(self, text: str, schemas: Schemas) -> Iterator[Found]:
        """Each call in `text`, or its raw text if it is broken, and any content between them."""
        if self._syntax.kind == "source":
            yield from self._read_with_transformers(text, schemas)
            return
        at = 0
        length = len(text.rstrip())
        is_damaged = False
        while at < length:
            next_call = self._find_next_call(text, at)
            limit = len(text)
            # After one broken call, none may run into the next, or the time would be quadratic.
            if is_damaged:
                limit = next_call
            match = self._call.match(text, at, limit)
            if match:
                yield from self._read_match(match, schemas)
                at = match.end()
            else:
                yield _as_invalid(text[at:next_call])
                at = next_call
                is_damaged = True

    def _find_next_call(self, text: str, at: int) -> int:
        """Where the call after the one at `at` starts, or else the end of the text."""
        this = self._resume.search(text, at)
        if this and (following := self._resume.search(text, this.end())):
            return following.start()
        return len(text)

    def _read_match(self, match: regex.Match[str], schemas: Schemas) -> list[Found]:
        try:
            call = self._make_call(self._read_fields(match, schemas), schemas)
        except _BROKEN:
            return [_as_invalid(match[0])]
        if content := match.groupdict().get("content"):
            return [("tool_calls", call), ("content", content)]
        return [("tool_calls", call)]

    def _read_with_transformers(self, text: str, schemas: Schemas) -> list[Found]:
        """For a vendor's own `response_template`."""
        from transformers.utils.chat_parsing import parse_response

        try:
            calls = parse_response(text, self._syntax.source_template, prefix="")["tool_calls"]
            calls = json.loads(unmark(json.dumps(calls, ensure_ascii=False)))
            return [("tool_calls", self._make_call({**c["function"]}, schemas)) for c in calls]
        except (*_BROKEN, TypeError, KeyError):
            return [_as_invalid(text)]

    def _read_fields(self, match: regex.Match[str], schemas: Schemas) -> Json:
        """The call's `name`, `arguments` and `id`, as far as the model wrote them."""
        groups = match.groupdict()
        header = {key: groups[key] for key in ("name", "id") if groups.get(key)}
        if self._syntax.kind == "pairs":
            return {**header, "arguments": self._read_pairs(match, schemas)}
        if self._syntax.kind == "literal":
            return {**header, "arguments": self._load_literal("{" + match["arguments"] + "}")}
        value = _JSON.decode(unmark(match["arguments"]))
        meanings = self._syntax.keys
        if meanings is None:
            return {**header, "arguments": value}
        # An unknown key may be the arguments under another name, which must not get lost.
        if value.keys() - meanings.keys():
            raise ValueError("an unknown key")
        fields = {meanings[key]: item for key, item in value.items() if meanings[key]}
        if any(fields.get(key) != item for key, item in header.items()):
            raise ValueError("the header names another tool")
        return fields

    def _read_pairs(self, match: regex.Match[str], schemas: Schemas) -> Json:
        strings = set(match.starts("text"))
        typed = set(match.starts("typed"))
        pairs: list[tuple[str, object]] = []
        for key, (start, end) in zip(match.captures("key"), match.spans("value"), strict=True):
            key = unmark(key)
            text = unmark(match.string[start:end])
            if start in typed:
                pairs.append((key, self._load_literal(text)))
            elif start in strings:
                pairs.append((key, text))
            else:
                types = _list_types(schemas.get(match["name"]), key)
                pairs.append((key, self._cast(text, types)))
        return _refuse_repeats(pairs)

    def _make_call(self, fields: Json, schemas: Schemas) -> Json:
        """A call in the form that the chat methods take. Raises `ValueError` for a broken one."""
        name = fields.get("name")
        arguments = fields.get("arguments")
        if isinstance(arguments, str):  # As OpenAI's API writes them.
            arguments = _JSON.decode(arguments)
        if arguments is None:
            arguments = {}
        if not (name and isinstance(name, str) and isinstance(arguments, dict)):
            raise ValueError("no name, or no arguments")
        for key, value in arguments.items():
            if isinstance(value, str) and name in schemas:
                arguments[key] = self._unquote(value, _list_types(schemas[name], key))
        call = {"type": "function", "function": {"name": name, "arguments": arguments}}
        # Half a character, too deep a nesting or NaN could not be written into the next prompt.
        check_value(name)
        check_value(arguments)
        json.dumps(arguments, allow_nan=False)
        if isinstance(fields.get("id"), str):
            return {"id": fields["id"], **call}
        return call

    def _unquote(self, text: str, types: set[str]) -> object:
        """Models sometimes quote a number, or another value that may not be a string."""
        if not types or "string" in types:
            return text
        value = self._cast(text, types)
        if _TYPE_NAMES[type(value)] & types:
            return value
        return text

    def _cast(self, text: str, types: set[str]) -> object:
        """A value that was written without quotes. If it may be a string, it is one unless it
        is just what a template would write for a value of another type that is allowed."""
        if types == {"string"}:
            return text
        try:
            value = self._load_literal(text)
            as_json = json.dumps(value, allow_nan=False, ensure_ascii=False)
        except _BROKEN:
            return text
        if isinstance(value, str):
            return text
        if types and "string" not in types:
            return value
        is_allowed = not types or _TYPE_NAMES[type(value)] & types
        if is_allowed and text in (as_json, str(value)):
            return value
        return text

    def _load_literal(self, literal: str) -> object:
        """A value in JSON, Python or the format's own quotes. Nothing is evaluated."""
        return _JSON.decode(unmark(self._pieces.sub(_write_as_json, literal)))


def _as_invalid(text: str) -> Found:
    return "invalid_tool_calls", unmark(text).strip()


def _write_as_json(piece: regex.Match[str]) -> str:
    if piece["quoted"]:
        return json.dumps(_read_quoted(unmark(piece["quoted"])))
    if piece["key"]:
        return json.dumps(unmark(piece["key"]).rstrip()) + ":"
    if piece["raw"] is not None:
        return json.dumps(unmark(piece["raw"]))
    return _WORDS[piece[0]]


def _read_quoted(quoted: str) -> str:
    """A string as JSON or Python writes it."""
    try:
        return json.loads(quoted, strict=False)
    except ValueError:
        # As in Python, a backslash that starts no escape stands for itself.
        escaped = _STRAY_BACKSLASH.sub(lambda found: found[1] or r"\\", quoted[1:-1])
        return escaped.encode("ascii", "backslashreplace").decode("unicode_escape")


def _refuse_repeats(pairs: list[tuple[str, Any]]) -> Json:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise ValueError("a repeated key")
    return mapping


_JSON = json.JSONDecoder(object_pairs_hook=_refuse_repeats)


def _list_types(parameters: object, key: str) -> set[str]:
    """The JSON types that a tool allows for an argument; none if it does not say. A malformed
    part of its schema says nothing."""
    types: set[str] = set()
    pending = [_look_up(parameters, ["properties", key])]
    followed = set()
    while pending:
        schema = pending.pop()
        if not isinstance(schema, dict):
            continue
        types |= _list_own_types(schema)
        for keyword in ("anyOf", "oneOf", "allOf"):
            pending.extend(_get_list(schema, keyword))
        target = schema.get("$ref")
        if isinstance(target, str) and target not in followed:
            followed.add(target)
            pending.append(_look_up(parameters, target.split("/")[1:]))
    return types


def _list_own_types(schema: Json) -> set[str]:
    """The types that a schema names or implies, those of its subschemas aside."""
    names = [schema.get("type"), *_get_list(schema, "type")]
    types = {name.lower() for name in names if name and isinstance(name, str)}
    if "str" in types:  # Python's name, which people write by mistake.
        types.remove("str")
        types.add("string")
    if schema.get("nullable"):
        types.add("null")
    choices = _get_list(schema, "enum")
    if not choices and "const" in schema:
        choices = [schema["const"]]
    return types.union(*(_TYPE_NAMES[type(choice)] for choice in choices))


def _get_list(schema: Json, keyword: str) -> list[object]:
    value = schema.get(keyword)
    if isinstance(value, list):
        return value
    return []


def _look_up(schema: object, path: Iterable[str]) -> object:
    for key in path:
        if not isinstance(schema, dict):
            return None
        schema = schema.get(key)
    return schema
