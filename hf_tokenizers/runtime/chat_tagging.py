"""Tags each text that a template is given, and claims the tokens that a text may spell."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from .chat_conversation import NO_MESSAGE
from .chat_spelling import Token, TokenFinder
from .chat_tagged_text import (
    Origin,
    TaggedData,
    TaggedText,
    TaggedTool,
    ask,
    join,
    mark_unkeepable,
    plain,
    tag,
)
from .chat_template import ChatTemplate
from .plain_text import ChatError

_SETTING = Origin(NO_MESSAGE, "setting")


class AdaptedTools(NamedTuple):
    text: str | None  # As they were given, in JSON.
    tools: list[Any]
    origins: list[Origin]
    are_shared: bool = False  # They have come before.


class Tagger:
    """Tags the values of one chat. `required` lists those that the template must write."""

    def __init__(self, template: ChatTemplate, allowed: TokenFinder) -> None:
        self._template = template
        self.allowed = allowed  # The tokens that any text may spell. Usually there are none.
        self.required: list[Origin] = []

    def tag_text(self, text: str, origin: Origin, tokens: TokenFinder) -> str:
        """`tokens` are those that this text may spell."""
        if not text:
            return ""
        if text.isspace():
            mark_unkeepable()
            return plain(text)
        if origin.untrained or (tokens.initials and ask(tokens.occur_in, text)):
            return self.tag_around(text, list(tokens.find_all(text)), origin)
        self.required.append(origin)
        if type(text) is not str:
            return tag(text, origin)
        tagged = TaggedText(text)
        tagged.origin = origin
        return tagged

    def tag_around(
        self, text: str, tokens: Sequence[Token], origin: Origin, reasoning_end: int = 0
    ) -> str:
        """Claim `tokens`, and tag each text between them. Those before `reasoning_end` are
        reasoning."""
        mark_unkeepable()
        text = plain(text)
        pieces = []
        position = 0
        for token in (*tokens, None):
            end = token.start if token else len(text)
            field = "reasoning" if end <= reasoning_end else origin.field
            pieces += self._tag_core(text[position:end], Origin(origin.message, field))
            if token:
                pieces.append(self._template.spelling.claim_token(token.name))
                position = token.end
        if origin.untrained:
            _mark_untrained(pieces)
        return join(pieces)

    def _tag_core(self, text: str, origin: Origin) -> list[str]:
        """Whitespace beside a marker is left untagged, as a generation prompt may end with it."""
        if not (core := text.strip()):
            return [text]
        self.required.append(origin)
        before, _, after = text.partition(core)
        return [before, tag(core, origin), after]

    def tag_object(self, value: dict[str, Any], origin: Origin) -> dict[str, Any]:
        """A call's arguments, or a result that is an object."""
        if self.allowed.tokens:
            mark_unkeepable()
            return self.tag_value(value, origin)
        if value:
            self.required.append(origin)
        if type(value) is dict:
            data = TaggedData(value)
            data.untagged = value
        else:
            data = value  # type: ignore[assignment]  # It is watched.
        data.origin = origin
        data.open = self._open_object
        return data

    def _open_object(self, value: dict[str, Any], origin: Origin) -> dict[str, Any]:
        mark_unkeepable()
        inner = Tagger(self._template, self.allowed)
        origin.parts = inner.required
        return inner.tag_value(value, origin)

    def tag_value(self, value: Any, origin: Origin) -> Any:
        """A copy of JSON data with each string and key tagged."""
        if isinstance(value, str):
            return self.tag_text(value, Origin(origin.message, origin.field), self.allowed)
        if isinstance(value, list):
            return [self.tag_value(item, origin) for item in value]
        if not isinstance(value, dict):
            return value
        tagged = {}
        for key, item in value.items():
            count = len(self.required)
            tagged_item = self.tag_value(item, origin)
            if len(self.required) == count and origin.field != "documents":
                # A number or a null carries no tag, so its key must show that it was written.
                tagged[self.tag_value(key, origin)] = tagged_item
            else:
                tagged[self._tag_optional(key, Origin(origin.message, origin.field))] = tagged_item
        return tagged

    def tag_tool(self, tool: dict[str, Any]) -> dict[str, Any]:
        origin = Origin(NO_MESSAGE, "tools")
        self.required.append(origin)
        if self.allowed.tokens:
            return self._open_tool(tool, origin)
        tagged = TaggedTool(tool)
        tagged.untagged = tool
        tagged.origin = origin
        tagged.open = self._open_tool
        tagged.written = {}
        return tagged

    def _open_tool(self, tool: dict[str, Any], origin: Origin) -> dict[str, Any]:
        """A tool counts as written if its name or its description is."""
        if "function" in tool:
            inner = self._open_tool(tool["function"], origin)
            return {**self._protect({**tool, "function": None}), "function": inner}
        opened = dict(self._protect(tool))
        for key in ("name", "description"):
            if isinstance(tool.get(key), str):
                opened[key] = self._tag_optional(tool[key], origin)
        return opened

    def tag_setting(self, value: Any) -> Any:
        """An option, or another value that a template is free to leave out. A choice that the
        template itself names may select a token, as in `'<|' + mode + '|>'`."""
        if isinstance(value, str) and value in self._template.strings:
            return value
        return self._protect(value)

    def tag_name(self, name: str) -> str:
        """An id, a speaker's name or a role."""
        return self._tag_optional(name, _SETTING)

    def _protect(self, value: Any) -> Any:
        """Data is tagged only where it could complete a token, or is allowed to spell one."""
        if not (self._template.begins_tokens or self.allowed.tokens):
            return value
        if isinstance(value, dict):
            return {self._protect(key): self._protect(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self._protect, value))
        return self.tag_name(value) if isinstance(value, str) else value

    def _tag_optional(self, text: str, origin: Origin) -> str:
        count = len(self.required)
        tagged = self.tag_text(text, origin, self.allowed)
        del self.required[count:]
        return tagged


def _mark_untrained(pieces: list[str]) -> None:
    """Mark the texts of an untrained part, and note the markers at its edges."""
    origins = {at: each.origin for at, each in enumerate(pieces) if isinstance(each, TaggedText)}
    if not origins:
        raise ChatError("a part that holds only a marker cannot have a weight of its own")
    first, last = min(origins), max(origins)
    for at, origin in origins.items():
        before = "".join(pieces[:first]) if at == first else ""
        after = "".join(pieces[last + 1 :]) if at == last else ""
        if origin:
            origin.untrained = (before, after)
