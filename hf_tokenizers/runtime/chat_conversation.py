"""The types of a checked conversation, and of what a call asks for."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from typing import Any, Literal, TypedDict

NO_MESSAGE = -1
TRAIN_ON = ("assistant", "last", "all")
USUAL_ROLES = frozenset(("system", "user", "assistant", "tool"))
SYSTEM_ROLES = ("system", "developer")
KNOWN_ROLES = USUAL_ROLES | {"developer", "model", "observation", "ipython"}
USUAL_KEYS = frozenset(
    ("role", "content", "reasoning_content", "tool_calls", "tool_call_id", "name")
)

# "prompt" adds the generation prompt. The last two leave that field of the last message open.
Ending = Literal["prompt", "closed", "content", "reasoning_content"]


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

    ending: Ending = "closed"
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
