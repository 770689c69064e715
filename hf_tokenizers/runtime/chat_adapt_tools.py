"""Tools, calls and their results, in the form that one template takes."""

from __future__ import annotations

from dataclasses import dataclass
from hashlib import sha256
from itertools import chain
from typing import Any

from .chat_conversation import NO_MESSAGE, Message, ToolCall
from .chat_filters import write_json
from .chat_messages import read_tools
from .chat_profile import CALL_ID_LENGTH, ToolProfile
from .chat_tagged_text import Origin, TaggedData, TaggedText, ask, plain
from .chat_tagging import AdaptedTools, Tagger
from .json_writing import make_dump

NO_TOOLS = AdaptedTools(None, [], [])
_dump_json = make_dump()


@dataclass(slots=True)
class _Asked:
    """A call that has no result yet."""

    id: str | None
    name: str


class CallAdapter:
    """Adapts the calls and results of one chat, in order."""

    def __init__(self, profile: ToolProfile, tagger: Tagger) -> None:
        self._profile = profile
        self._form = profile.call_form
        self._tagger = tagger
        # Whether the template needs to know which call a result answers.
        self.links_results = profile.reads_ids or profile.call_form.needs_names
        self._unanswered: list[_Asked] = []
        self._count = 0

    def adapt_calls(self, calls: list[ToolCall], at: int) -> list[dict[str, Any]]:
        """The calls of the reply at this position."""
        tagger = self._tagger
        self._unanswered = []
        adapted = []
        for call in calls:
            function = call["function"]
            name = tagger.tag_text(function["name"], Origin(at, "call_name"), tagger.allowed)
            arguments: Any = tagger.tag_object(function["arguments"], Origin(at, "tool_calls"))
            if self._form.as_json:
                arguments = _write_arguments(arguments)
            fields = self._link_call(call) if self.links_results else {}
            adapted.append(
                {"type": "function", **fields, "function": {"name": name, "arguments": arguments}}
            )
        return adapted

    def _link_call(self, call: ToolCall) -> dict[str, str]:
        """Wait for this call's result. Returns its `id`, if the template reads one."""
        self._count += 1
        call_id = call.get("id")
        if call_id is None and self._form.needs_ids:
            call_id = f"call{self._count:05}"
        self._unanswered.append(_Asked(call_id, call["function"]["name"]))
        if call_id is None or not self._profile.reads_ids:
            return {}
        return {"id": self._adapt_id(call_id)}

    def link_result(self, result: Message) -> dict[str, str]:
        """The id and the name of a result's call, where the template needs them."""
        fields = {}
        call_id = result.get("tool_call_id")
        if call := self._take_call(call_id, result.get("name")):
            if self._form.needs_ids or (call.id and not call_id):
                call_id = call.id
            if self._form.needs_names and not result.get("name"):
                fields["name"] = self._tagger.tag_name(call.name)
        if call_id is not None and self._profile.reads_ids:
            fields["tool_call_id"] = self._adapt_id(call_id)
        return fields

    def _take_call(self, call_id: str | None, name: str | None) -> _Asked | None:
        """A result answers the call with its id or name, or else the oldest that is unanswered."""
        calls = self._unanswered
        if not calls:
            return None
        if len(calls) == 1:
            return calls.pop()
        by_id = (at for at, call in enumerate(calls) if call_id and call.id == call_id)
        by_name = (at for at, call in enumerate(calls) if call.name == name)
        return calls.pop(next(chain(by_id, by_name), 0))

    def _adapt_id(self, call_id: str) -> str:
        tagged = self._tagger.tag_name(call_id)
        if self._takes_id(tagged):
            return tagged
        if isinstance(tagged, TaggedText) and tagged.origin:
            return tagged.edited(_shorten_id)
        return _shorten_id(call_id)

    def _takes_id(self, call_id: str) -> bool:
        if self._profile.takes_short_ids and self._profile.takes_long_ids:
            return True
        size = ask(len, call_id)
        if size < CALL_ID_LENGTH:
            return self._profile.takes_short_ids
        return size == CALL_ID_LENGTH or self._profile.takes_long_ids


def _write_arguments(arguments: dict[str, Any]) -> str:
    if isinstance(arguments, TaggedData):
        return arguments.write(_dump_json)
    return write_json(arguments)


def _shorten_id(call_id: str) -> str:
    """The same id always gives the same short one, so a call and its result still agree."""
    return sha256(plain(call_id).encode()).hexdigest()[:CALL_ID_LENGTH]


def adapt_tools(text: str, profile: ToolProfile, tagger: Tagger, are_shared: bool) -> AdaptedTools:
    """The tools that `text` lists in JSON. They outlive a chat, so `tagger` is for them alone."""
    tools = [tagger.tag_tool(_choose_form(tool, profile)) for tool in read_tools(text)]
    if tools and not (profile.takes_wrapped or profile.takes_bare):
        # It writes their names at most. Nothing carries this origin, so they count as lost.
        tagger.required.append(Origin(NO_MESSAGE, "tools"))
    return AdaptedTools(text, tools, tagger.required, are_shared)


def _choose_form(tool: dict[str, Any], profile: ToolProfile) -> dict[str, Any]:
    """A tool as it was given, if the template writes that form, and otherwise as it does."""
    schema = tool.get("function", tool)
    is_written = profile.takes_bare if schema is tool else profile.takes_wrapped
    if "input_schema" in schema:  # Anthropic's name.
        schema = {"parameters" if k == "input_schema" else k: v for k, v in schema.items()}
    elif is_written:
        return tool
    if profile.takes_bare and not profile.takes_wrapped:
        return schema
    return {"type": "function", "function": schema}
