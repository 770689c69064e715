"""The columns of one row, while a shape reads them."""

import re
from collections.abc import Mapping
from typing import Any

from ...runtime.plain_text import ChatError
from .records import decode_json
from .turns import Message, is_message, read_turns
from .values import Names, as_text, wrong_type

# How a list of messages starts, in JSON or as Python prints it.
_MESSAGES = re.compile(r"""\[\s*\{\s*(['"])(role|from|content\1.*\1role)\1\s*:""", re.DOTALL)


class Cells:
    """A row's columns. A shape takes those that it reads, so the rest can be reported."""

    def __init__(self, values: dict[str, Any], roles: Mapping[str, str], trains_all: bool) -> None:
        self.values, self.roles, self.trains_all = values, roles, trains_all
        self.asks_in_columns = self.continues_transcript = False

    def find(self, names: Names) -> str | None:
        """The first of these columns that is filled in, or else the first that is there."""
        empty, values = None, self.values
        for name in names:
            if name in values:
                if values[name] != "":
                    return name
                empty = empty or name
        return empty

    def take(self, names: Names) -> Any:
        return self.values.pop(self.find(names) or "", None)

    def take_text(self, name: str) -> str:
        if not isinstance(text := as_text(self.values.pop(name, "")), str):
            raise wrong_type(repr(name), "text", text)
        return text

    def take_messages(self, name: str) -> list[Message]:
        turns = decode_json(self.values.pop(name))
        if isinstance(turns, dict) and "messages" in turns:  # A whole row inside a column.
            self.values.update({k: v for k, v in turns.items() if k != "messages" and v})
            turns = turns["messages"]
        if is_message(turns):
            turns = [turns]
        if not isinstance(turns, list):
            raise wrong_type(repr(name), "a list of messages, or one as JSON text", turns)
        return read_turns(turns, self.roles)

    def holds_messages(self, name: str, *, as_json: bool = True) -> bool:
        value = self.values[name]
        if as_json and isinstance(value, str) and value.startswith(("[{", "[ {", "[\n", '{"')):
            value = decode_json(value)
            if isinstance(value, str) and _MESSAGES.match(value):
                raise ChatError(
                    f"{name!r} looks like a list of messages, but is not JSON. If Python printed "
                    "it, write it with json.dumps instead.",
                    "broken JSON",
                )
            return is_message(value[0] if isinstance(value, list) and value else value)
        return isinstance(value, list | dict)
