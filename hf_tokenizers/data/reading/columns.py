"""From a row's columns to a `Row`: the user's names for them, its shape, and what stands beside."""

import re
import reprlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from ...runtime.plain_text import ChatError
from .cells import Cells
from .guards import check_unread, is_guarded
from .records import Passage, decode_json
from .shapes import (
    CHATS,
    CHOSEN,
    NAMED_REPLY,
    OPTIONAL_COLUMNS,
    REASONING,
    REJECTED,
    SHAPES,
    VERDICTS,
    Row,
    Shape,
)
from .text_files import TEXT_UNITS
from .tools import read_tools
from .turns import ANSWERS, QUESTIONS, ROLES, are_plain, read_content
from .values import as_text, drop_nulls, list_strings, wrong_type

_SYSTEM = ("system", "system_prompt", "system_message", "systeminstruction", "system_instruction")
_TOOLS = ("tools", "functions", "toolconfig")
_SETTINGS = ("enable_thinking", "reasoning_effort")
_BESIDE_A_CHAT = (*_SYSTEM, *_TOOLS, *_SETTINGS, "documents", "chat_template_kwargs")
_MAIN_COLUMNS = {name for shape in SHAPES for names in shape.needs for name in names}
_KNOWN_COLUMNS = {*_MAIN_COLUMNS, *OPTIONAL_COLUMNS, *_BESIDE_A_CHAT}
# What `--map` can name: the column that each stands for, then others that it displaces.
_TARGETS = {
    "user": (*QUESTIONS, *CHATS, "context", "text"),
    "assistant": (NAMED_REPLY, *ANSWERS, *CHOSEN, *REJECTED, "text"),
    "messages": (*CHATS, *sorted(_MAIN_COLUMNS - {*CHATS})),
    "text": ("text", *sorted(_MAIN_COLUMNS - {"text"})),
    "blocks": ("blocks", *sorted(_MAIN_COLUMNS - {"blocks"})),
    "system": _SYSTEM,
    "reasoning": REASONING,
    "tools": _TOOLS,
    "chosen": CHOSEN,
    "rejected": REJECTED,
    "label": VERDICTS,
    **{name: (name,) for name in ("history", "context", "documents", "labels")},
}
# To the encoder, dropping one of these means only that a template may leave it out.
_ENCODERS_FIELDS = ("system", "reasoning", "tools", "documents")
_MAX_UNREAD_COLUMNS = 1000


@dataclass(frozen=True)
class ReadOptions:
    """How rows are read. docs/datasets.md describes each under its name on the command line."""

    column: str | None = None
    columns: Mapping[str, str] = field(default_factory=dict)  # --map
    drop: Collection[str] = ()
    reply_role: str = "model"  # Where this is another name, `model` is read as `assistant`.
    train_on: str = "assistant"
    text_unit: str = "file"


def parse_map(text: str | None) -> dict[str, str]:
    """`user=Q,assistant=A`, as the command line gives it. `system=` names no column at all."""
    pairs = [each.partition("=") for each in re.split(r",(?=[^,=]*=)", text)] if text else []
    if not all(target.strip() and equals for target, equals, _ in pairs):
        raise ValueError(f"--map is {text!r}. Write it as user=COLUMN,assistant=COLUMN.")
    return {target.strip().lower(): name.strip() for target, _, name in pairs}


class RowParser:
    """Turns what a record holds into a `Row`, and remembers the columns that it did not read."""

    def __init__(self, options: ReadOptions, *, guards: bool = True) -> None:
        if unknown := [target for target in options.columns if target not in _TARGETS]:
            raise ValueError(f"--map cannot set {unknown[0]!r}. It sets {', '.join(_TARGETS)}.")
        if options.text_unit not in TEXT_UNITS:
            raise ValueError(f"--text-unit is {options.text_unit!r}. Use {', '.join(TEXT_UNITS)}.")
        self.options, self._guards = options, guards
        self.unread_columns: set[str] = set()
        self._roles = {**ROLES, "model": "model" if options.reply_role == "model" else "assistant"}
        self._named = {name.lower() for name in (options.column, *options.columns.values()) if name}
        self._columns = {target: name for target, name in options.columns.items() if name}
        unmapped = (_TARGETS[target] for target in options.columns.keys() - self._columns.keys())
        dropped = {name.lower() for name in options.drop} - {*_ENCODERS_FIELDS}
        self._dropped = frozenset(dropped.union(*unmapped))

    def reads(self, name: str) -> bool:
        """Whether a column can matter. Others are not even loaded from a table."""
        name = name.lower()
        return name in _KNOWN_COLUMNS or name in self._named or is_guarded(name)

    def recognises(self, names: Iterable[str]) -> bool:
        """Whether an object with these keys is likely to be a row."""
        lowered = tuple(name.lower() for name in names)
        return not self._named.isdisjoint(lowered) or bool(_match_shapes(lowered))

    def check_columns(self, path: Path, names: list[str]) -> None:
        """Refuse a whole table of which no row could be read."""
        if missing := sorted(self._named - {name.lower() for name in names}):
            raise ValueError(f"{path} has no column {missing[0]!r}, only {_list_keys(names)}.")
        if not self.recognises(names):
            raise ValueError(f"{path} has the columns {_describe_unknown(names)}")

    def parse(self, data: Any) -> Row:
        if type(data) is dict and len(data) == 1 and not self._named:
            messages = data.get("messages")
            if messages and type(messages) is list and are_plain(messages):
                return Row("chat", messages)
        if isinstance(data, Passage):
            return Row("text", text=data.text)
        if isinstance(data, list):
            values = {"messages": data}
        elif isinstance(data, dict):
            values = self._rename(data) if self._named else drop_nulls(data)
        else:
            raise wrong_type("a row", "an object", data)
        for name in self._dropped:
            values.pop(name, None)
        cells = Cells(values, self._roles, self.options.train_on == "all")
        for shape in _match_shapes(tuple(values)):
            if row := shape.read(cells):
                break
        else:
            raise _explain_no_shape(data, values)
        if values:
            row.is_from_columns = cells.asks_in_columns
            self._read_rest(row, values)
        return row

    def _read_rest(self, row: Row, values: dict[str, Any]) -> None:
        if row.messages is not None:
            _read_beside_chat(row, values)
        for target, name in self._columns.items():
            if values.get(_TARGETS[target][0]) not in (None, "", []):
                problem = f"--map names {name!r} as {target}, but this row cannot use it as that."
                raise ChatError(problem, "unread column")
        if self._guards:
            check_unread(row, values, self._dropped)
        if len(self.unread_columns) < _MAX_UNREAD_COLUMNS:
            self.unread_columns.update(values)

    def _rename(self, data: dict[str, Any]) -> dict[str, Any]:
        """The row with the columns that the user named under their usual names."""
        values, renamed = drop_nulls(data), {}
        targets = dict(self._columns)
        if column := self.options.column:
            value = data.get(column, values.get(column.lower()))
            targets[_guess_target(column, value, values)] = column
        for target, name in targets.items():
            value = data.get(name, values.get(name.lower()))
            if value is not None:
                renamed[_TARGETS[target][0]] = value
            elif name.lower() not in map(str.lower, data):
                problem = f"there is no column {name!r}, only {_list_keys(data)}."
                raise ChatError(problem, "missing column")
            elif _TARGETS[target][0] in _MAIN_COLUMNS:
                raise wrong_type(repr(name), "filled in", None)
        displaced = {name for target in targets for name in _TARGETS[target]} - self._named
        self.unread_columns.update(displaced & values.keys())
        return {k: v for k, v in values.items() if k not in displaced | self._named} | renamed


@lru_cache(maxsize=256)
def _match_shapes(names: tuple[str, ...]) -> list[Shape]:
    present = set(names)
    return [shape for shape in SHAPES if not any(map(present.isdisjoint, shape.needs))]


def _guess_target(column: str, value: Any, values: dict[str, Any]) -> str:
    """What `--column` names. One side of a pair is a reply, which needs the row's question."""
    name, decoded = column.lower(), decode_json(value)
    has_question = any(key in values and key != name for key in (*QUESTIONS, *CHATS))
    if has_question and name in (*CHOSEN, *REJECTED, *ANSWERS):
        return "messages" if _opens_a_chat(decoded) else "assistant"
    if isinstance(decoded, list) and decoded and isinstance(decode_json(decoded[0]), dict | list):
        return "assistant" if has_question and not _opens_a_chat(decoded) else "messages"
    if isinstance(value, list):
        return "blocks" if value and isinstance(value[0], str) else "messages"
    return "messages" if isinstance(value, dict) else "text"


def _opens_a_chat(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else None
    role = first.get("role", first.get("from")) if isinstance(first, dict) else None
    return first is not None and ROLES.get(str(role).lower()) != "assistant"


def _read_beside_chat(row: Row, values: dict[str, Any]) -> None:
    """Take the system text, tools and documents out of `values`."""
    for name in list(values):
        if name in _BESIDE_A_CHAT:
            value = values.pop(name)
            if name in _SYSTEM:
                _add_system(row, name, value)
            elif name in _SETTINGS:
                if value != "":
                    flag = {"true": True, "false": False}.get(str(value).lower(), value)
                    row.settings = {**(row.settings or {}), name: flag}
            elif value := decode_json(value):
                _add_companion(row, name, value)
    if row.tools and row.messages and row.messages[0]["role"] == "system":
        _refuse_tools_in_system(row.tools, "".join(list_strings(row.messages[0].get("content"))))


def _refuse_tools_in_system(tools: list[Any], system: str) -> None:
    """Datasets such as Hermes' are written in one model's format, with the tools beside as well."""
    function = tools[0].get("function") if isinstance(tools[0], dict) else None
    name = re.escape(str(function.get("name"))) if isinstance(function, dict) else None
    if name and "{" in system and re.search(rf"""['"]name['"]: ?['"]{name}['"]""", system):
        raise ChatError(
            "the system text lists the row's tools already, so they would be written twice. Take "
            "them out of it, or ignore the column with --map tools=",
            "tools given twice",
        )


def _add_system(row: Row, name: str, value: Any) -> None:
    system, messages = as_text(read_content(value)), row.messages or []
    if not system:
        return
    if not isinstance(system, str | list):
        raise wrong_type(repr(name), "text", value)
    if messages[0]["role"] != "system":
        row.system, row.messages = system, [{"role": "system", "content": system}, *messages]
    elif read_content(messages[0]["content"]) != system:
        problem = f"{name!r} and another place in the row give different system texts. Keep one."
        raise ChatError(problem, "two system texts")


def _add_companion(row: Row, name: str, value: Any) -> None:
    if name == "toolconfig":  # Bedrock's holds the tools, and Gemini's only settings.
        value = value.get("tools", []) if isinstance(value, dict) else value
    if name in _TOOLS:
        tools = read_tools(value)
        row.tools = [*row.tools, *(t for t in tools if t not in row.tools)] if row.tools else tools
    elif name == "documents":
        row.documents = value
    elif isinstance(value, dict):
        given = {key: each for key, each in value.items() if each is not None}
        # A table gives each row the options that any row has, with an empty value.
        empty = {key: given.pop(key) for key in list(given) if given[key] in ("", [], {})}
        row.chat_template_kwargs, row.settings = given, {**(row.settings or {}), **empty}
    else:
        raise wrong_type(repr(name), "an object", value)


def _explain_no_shape(data: Any, values: dict[str, Any]) -> ChatError:
    for shape in _match_shapes(tuple(key.lower() for key in data if isinstance(key, str))):
        for names in shape.needs:
            if values.keys().isdisjoint(names):
                name = next(key for key in data if key.lower() in names)
                return wrong_type(repr(name), "filled in", None)
    return ChatError(f"the row has {_describe_unknown(values)}", "unknown row shape")


def _describe_unknown(names: Iterable[str]) -> str:
    return (
        f"{_list_keys(names)}, but no 'messages', question with an answer, 'chosen' with "
        "'rejected', 'text' or 'blocks'. Name its columns with --map user=COLUMN,assistant=COLUMN, "
        "or its list of messages with --column."
    )


def _list_keys(names: Iterable[str]) -> str:
    return ", ".join(map(reprlib.repr, list(names)[:20])) or "no columns"
