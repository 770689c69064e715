"""The row shapes that datasets use, each turned into messages or blocks."""

import reprlib
from collections.abc import Iterable
from typing import Any

Message = dict[str, Any]

MAX_DEPTH = 100
TOO_DEEP = ("nested too deep", f"the row is nested more than {MAX_DEPTH} levels deep.")

_CHAT_COLUMNS = ("messages", "conversations", "conversation")
_TOOL_COLUMNS = ("tools", "functions")
_MEDIA_COLUMNS = ("image", "images", "video", "videos", "audio", "audios", "documents")
_VERDICT_COLUMNS = ("label", "kto_tag")
_SYSTEM_COLUMNS = ("system", "system_prompt")
# These count beside a chat of any shape.
_SIDE_COLUMNS = {*_SYSTEM_COLUMNS, *_TOOL_COLUMNS, *_MEDIA_COLUMNS, *_VERDICT_COLUMNS}
_COLUMNS = {
    *_CHAT_COLUMNS,
    *_TOOL_COLUMNS,
    *_SYSTEM_COLUMNS,
    *("prompt", "completion", "instruction", "input", "output", "history"),
    *("blocks", "labels", "text"),
}
_TRAINING_FLAGS = ("train", "training", "loss", "loss_mask")
_TOOL_KEYS = ("tool_calls", "function_call", "tool_call_id")
_TOOL_ROLES = {
    *("tool", "tool_call", "tool_response", "ipython", "observation"),
    *("function", "function_call", "function_response"),
}
_PLAIN_ROLES = {"system", "user", "assistant"}
_ROLES = {
    "system": "system",
    **dict.fromkeys(("user", "human"), "user"),
    **dict.fromkeys(("assistant", "gpt", "chatgpt", "bot", "ai"), "assistant"),
}


class RowError(ValueError):
    """What is wrong with one row. The report groups rows by the short `cause`."""

    def __init__(self, cause: str, problem: str) -> None:
        super().__init__(problem)
        self.cause = cause


def is_known_column(name: str) -> bool:
    return name.lower() in _COLUMNS


def is_side_column(name: str) -> bool:
    return name.lower() in _SIDE_COLUMNS


class RowParser:
    """Reads rows. `column` and `reply_role` are those of `read_rows`."""

    def __init__(self, column: str | None = None, reply_role: str = "model") -> None:
        self._column = column
        self.unread_columns: set[str] = set()
        self._roles = {**_ROLES, "model": "model" if reply_role == "model" else "assistant"}

    def get_fields(self, row: Any) -> dict[str, Any]:
        """The row's columns under their usual names, with no nulls."""
        if isinstance(row, list):
            return {"messages": row}
        if not isinstance(row, dict):
            raise _wrong_type("a row", "an object", row)
        if self._column is None:
            return row if len(row) == 1 and row.get("messages") else _drop_nulls(row)
        fields = _drop_nulls(row)
        chosen = fields.pop(self._column.lower(), None)
        chosen = row.get(self._column, chosen)
        if chosen is None:
            problem = f"there is no column {self._column!r}, only {_list_keys(row)}."
            raise RowError("missing column", problem)
        kept = {key: fields[key] for key in fields if key in _SIDE_COLUMNS or key == "labels"}
        self.unread_columns |= fields.keys() - kept.keys()
        if isinstance(chosen, list):
            name = "blocks" if chosen and isinstance(chosen[0], str) else "messages"
        else:
            name = "text" if isinstance(chosen, str) else "messages"
        return {**kept, name: chosen}

    def parse_chat(self, fields: dict[str, Any]) -> tuple[list[Message], str | None] | None:
        """The row's messages and the text to put before them, or None if it holds no chat.

        The two stay apart so that an error numbers the messages as the file does.
        """
        turns, columns = _find_turns(fields)
        if turns is None:
            return None
        if not turns:
            raise RowError("no messages", "the chat has no messages.")
        messages = turns
        if not _are_plain(turns):
            messages = [self._parse_message(turn, number) for number, turn in enumerate(turns, 1)]
        if len(fields) == 1:
            return messages, None
        _check_depth(value for value in fields.values() if value is not turns)
        others = fields.keys() - columns
        self.unread_columns |= others - _SIDE_COLUMNS
        if others.isdisjoint(_SIDE_COLUMNS):
            return messages, None
        _check_side_columns(fields)
        self.unread_columns.update(
            name for name in _VERDICT_COLUMNS if fields.get(name, True) is not True
        )
        if system := _get_system(fields):
            if messages[0]["role"] != "system":
                return messages, system
            if messages[0]["content"] != system:
                problem = "the 'system' column and message 1 give different system texts. Keep one."
                raise RowError("two system texts", problem)
        return messages, None

    def _parse_message(self, turn: Any, number: int) -> Message:
        if not isinstance(turn, dict):
            raise _wrong_type(f"message {number}", "an object", turn)
        role, content = turn.get("from"), turn.get("value")
        if len(turn) == 2 and type(role) is type(content) is str and role in self._roles:
            return {"role": self._roles[role], "content": content}

        _check_depth(turn.values())
        extras = _drop_nulls(turn)
        role = extras.pop("role", extras.pop("from", None))
        content = extras.pop("content", extras.pop("value", None))
        if not isinstance(role, str):
            raise _wrong_type(f"the 'role' or 'from' of message {number}", "text", role)
        name = role.strip().lower()
        if name in _TOOL_ROLES:
            raise _tool_error(f"message {number} has the role {role!r}")
        for key in _TOOL_KEYS:
            if extras.pop(key, None):
                raise _tool_error(f"message {number} has {key!r}")
        for key in _TRAINING_FLAGS:
            flag = extras.pop(key, True)
            if flag not in (True, False):
                raise _wrong_type(f"the {key!r} of message {number}", "true or false", flag)
            if not flag:
                extras["weight"] = 0
        if isinstance(content, list):
            content = [_drop_nulls(part) if isinstance(part, dict) else part for part in content]
        elif not isinstance(content, str):
            what = f"the 'content' or 'value' of message {number}"
            raise _wrong_type(what, "text or a list of parts", content)
        return {"role": self._roles.get(name, role), "content": content, **extras}


def parse_blocks(fields: dict[str, Any]) -> tuple[list[str], list[int] | None]:
    """The row's blocks, and their labels if it has any."""
    _check_depth(fields.values())
    blocks, labels = fields["blocks"], fields.get("labels")
    if not isinstance(blocks, list):
        raise _wrong_type("'blocks'", "a list", blocks)
    for number, block in enumerate(blocks, 1):
        if not isinstance(block, str):
            raise _wrong_type(f"block {number}", "text", block)
    if labels is None:
        return blocks, None
    if not isinstance(labels, list):
        raise _wrong_type("'labels'", "a list", labels)
    if len(labels) != len(blocks):
        problem = f"there are {len(labels)} labels for {len(blocks)} blocks. Give one a block."
        raise RowError("bad labels", problem)
    for number, label in enumerate(labels, 1):
        if not isinstance(label, int) or not (0 <= label < 2**31 or label == -100):
            problem = f"label {number} is {reprlib.repr(label)}. Give a class number, or -100."
            raise RowError("bad labels", problem)
    return blocks, [int(label) for label in labels]


def describe_unknown_shape(fields: dict[str, Any]) -> RowError:
    return RowError(
        "unknown row shape",
        f"the row has {_list_keys(fields)}, but no 'messages', 'conversations', 'prompt' with "
        "'completion', 'instruction' with 'output', or 'blocks'. Name the column that holds its "
        "list of messages with --column.",
    )


def _are_plain(turns: list[Any]) -> bool:
    """Most chats need no rewriting."""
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


def _check_side_columns(fields: dict[str, Any]) -> None:
    for name, value in fields.items():
        if name in _VERDICT_COLUMNS and value is False:
            problem = f"{name!r} is false, which marks a reply to avoid. Leave such rows out."
            raise RowError("unwanted reply", problem)
        if value and value not in ("[]", "null"):
            if name in _TOOL_COLUMNS:
                raise _tool_error(f"the row has {name!r}")
            if name in _MEDIA_COLUMNS:
                problem = f"the row has {name!r}, which no format can express. "
                raise RowError("media", problem + "Remove the column if the chat stands alone.")


def _get_system(fields: dict[str, Any]) -> str:
    system, alias = (_get_text(fields, name, default="") for name in _SYSTEM_COLUMNS)
    if system and alias and system != alias:
        problem = "'system' and 'system_prompt' give different system texts. Keep one."
        raise RowError("two system texts", problem)
    return system or alias


def _find_turns(fields: dict[str, Any]) -> tuple[list[Any] | None, tuple[str, ...]]:
    """The turns, and the columns that they come from."""
    for name in _CHAT_COLUMNS:
        if name in fields:
            if not isinstance(fields[name], list):
                raise _wrong_type(repr(name), "a list of messages", fields[name])
            return fields[name], (name,)
    if "prompt" in fields and "completion" in fields:
        columns: tuple[str, ...] = ("prompt", "completion", "history")
        turns = _get_turns(fields, "prompt", "user") + _get_turns(fields, "completion", "assistant")
    elif "instruction" in fields and "output" in fields:
        columns = ("instruction", "input", "output", "history")
        texts = _get_text(fields, "instruction"), _get_text(fields, "input", default="")
        turns = _make_exchange("\n\n".join(filter(None, texts)), _get_text(fields, "output"))
    else:
        return None, ()
    history = fields.get("history") or []
    if not isinstance(history, list) or any(type(p) is not list or len(p) != 2 for p in history):
        raise _wrong_type("'history'", "a list of [question, reply] pairs", history)
    return [turn for pair in history for turn in _make_exchange(*pair)] + turns, columns


def _make_exchange(question: Any, reply: Any) -> list[Any]:
    return [{"role": "user", "content": question}, {"role": "assistant", "content": reply}]


def _get_turns(fields: dict[str, Any], name: str, role: str) -> list[Any]:
    if isinstance(fields[name], list):
        return fields[name]
    return [{"role": role, "content": _get_text(fields, name)}]


def _get_text(fields: dict[str, Any], name: str, default: str | None = None) -> str:
    value = fields.get(name, default)
    if not isinstance(value, str):
        raise _wrong_type(repr(name), "text", value)
    return value


def _drop_nulls(values: dict[str, Any]) -> dict[str, Any]:
    """Parquet gives each message every key that any message has, with null for the absent ones."""
    return {key.lower(): value for key, value in values.items() if value is not None}


def _check_depth(values: Iterable[Any]) -> None:
    for _ in range(MAX_DEPTH):
        nested = [value for value in values if isinstance(value, (list, dict))]
        if not nested:
            return
        values = (v for each in nested for v in (each.values() if type(each) is dict else each))
    raise RowError(*TOO_DEEP)


def _list_keys(values: dict[str, Any]) -> str:
    return ", ".join(map(reprlib.repr, list(values)[:20])) or "no columns"


def _wrong_type(what: str, expected: str, value: Any) -> RowError:
    if value is None:
        return RowError("missing value", f"{what} is missing or null. It must be {expected}.")
    return RowError("wrong type", f"{what} must be {expected}, not {reprlib.repr(value)}.")


def _tool_error(finding: str) -> RowError:
    return RowError("tool calls", f"{finding}, and no format can express tool calls.")
