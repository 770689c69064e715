"""Records what a render does with a chat's texts, so that its layout can serve other chats.

A *recording* has steps, which make each slot's text from the messages (`content`, then `strip`),
and guards, which are the template's questions with their answers (`"</think>" in text` is false).
Another chat of the same shape gets the same layout if it passes every guard. Whatever cannot be
recorded calls `mark_unkeepable`, and chats of that shape are then simply rendered.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from operator import itemgetter, methodcaller
from typing import Any

from .chat_conversation import NO_MESSAGE, Message
from .chat_filters import follow
from .chat_spelling import PRIVATE
from .chat_tagged_text import (
    WATCHER,
    Origin,
    TaggedData,
    TaggedText,
    ask,
    mark_unkeepable,
    plain,
)
from .chat_tagging import AdaptedTools

Values = list[Any]  # The messages, the tools, and then the result of each step.
_TEXT_KEYS = ("content", "reasoning_content", "name", "tool_call_id")
# A replay has no budget, so these limit its work for each value that the chat gives.
_MAX_COPIES = 8
_MAX_GUARDS = 64
_GROUP_SIZE = 6
_ALL = slice(None)  # The source of a function that takes all the values.
_UNTAGGED = Origin(NO_MESSAGE, "setting")  # Until the adapter gives a text its real origin.


Source = int | slice  # The place of a function's argument among the values.
# Plain tuples, since named ones take twice as long to unpack.
Step = tuple[Callable[[Any], Any], Source]
Guard = tuple[Callable[[Any], Any], Source, Any]  # A question, and its answer.


@dataclass(slots=True)
class Recording:
    steps: list[Step]
    guards: list[Guard]
    slots: list[int]  # The value that fills each slot of the layout.
    tools: str | None  # The tools as JSON, if it holds for those alone.

    def replay(self, messages: list[Message], tools: AdaptedTools) -> list[str] | None:
        """The text of each slot, or None if the layout does not hold for this chat."""
        if self.tools is not None and self.tools != tools.text:
            return None
        values: Values = messages + tools.tools
        try:
            for function, source in self.steps:
                values.append(function(values[source]))
            for question, source, answer in self.guards:
                if question(values[source]) != answer:
                    return None
        except Exception:  # A render will say whether the template really fails on them.
            return None
        if not all(values) and "" in values:  # An empty text has no slot.
            return None
        return [values[slot] for slot in self.slots]


class WatchedText(TaggedText):
    """A text that reports each use. `place` is where it stands among the values."""

    __slots__ = ("place",)
    place: int

    def __hash__(self) -> int:
        mark_unkeepable()
        return str.__hash__(self)

    def __eq__(self, other: object) -> bool:
        if other is self:
            return True
        if not isinstance(other, str) or not other:
            return False
        return ask(str.__eq__, self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __repr__(self) -> str:
        mark_unkeepable()
        return str.__repr__(self)

    def with_origin(self, origin: Origin) -> TaggedText:
        return _make_watched(self, origin, self.place)

    def edited(self, function: Callable[[str], str]) -> str:
        return _get_recorder().note_step(function, self, function(plain(self)))


def _watch_method(name: str) -> Callable[..., Any]:
    method = getattr(str, name)

    def watched(self: WatchedText, *args: Any, **kwargs: Any) -> Any:
        return follow(lambda *values: method(*values, **kwargs), self, *args)

    def question(self: WatchedText, *args: Any) -> Any:
        return ask(method, self, *args)

    is_question = name.startswith(("is", "__")) or name.endswith("with")
    watched.__name__ = question.__name__ = name
    return question if is_question else watched


def _watch_inherited_methods() -> None:
    """Each method of `str` that a tagged text leaves as it is must report its use too."""
    public = {name for name in dir(str) if not name.startswith("_")} - {"maketrans"}
    operators = {"__contains__", "__lt__", "__le__", "__gt__", "__ge__"}
    for name in (public | operators).difference(vars(TaggedText)):
        setattr(WatchedText, name, _watch_method(name))


_watch_inherited_methods()


class WatchedData(TaggedData):
    """A call's arguments. They may be written whole, but looking inside is not recorded."""

    __slots__ = ("place",)
    place: int

    def write(self, dump: Callable[[Any], str]) -> str:
        return _get_recorder().note_step(dump, self, dump(self.untagged))

    def __bool__(self) -> bool:
        return ask(bool, self)

    def __contains__(self, key: object) -> bool:
        mark_unkeepable()
        return dict.__contains__(self, key)

    def __eq__(self, other: object) -> bool:
        if other is self:
            return True
        if not isinstance(other, dict):
            return False
        mark_unkeepable()
        return dict.__eq__(self, other)

    def __ne__(self, other: object) -> bool:
        return not self == other


class WatchedTool(TaggedData):
    """A tool. If the template only writes it whole, the layout serves other tools too."""

    __slots__ = ("place",)
    place: int

    def write(self, dump: Callable[[Any], str]) -> str:
        return _get_recorder().note_step(methodcaller("write", dump), self, dump(self.untagged))

    @property
    def opened(self) -> dict[str, Any]:
        _get_recorder().require_same_tools()
        return super().opened

    def __bool__(self) -> bool:
        return True  # It has a name.

    def __len__(self) -> int:
        return len(self.opened)

    def __contains__(self, key: object) -> bool:
        return key in self.opened

    def __eq__(self, other: object) -> bool:
        return self.opened == other

    def __ne__(self, other: object) -> bool:
        return self.opened != other


def _get_recorder() -> Recorder:
    recorder = WATCHER.get()
    assert isinstance(recorder, Recorder)
    return recorder


def _make_watched(text: str, origin: Origin, place: int) -> WatchedText:
    watched = WatchedText(plain(text))
    watched.origin = origin
    watched.place = place
    return watched


class Recorder:
    """The `Watcher` of one render."""

    def __init__(self, messages: list[Message], tools: AdaptedTools) -> None:
        self._steps: list[Step] = []
        self._guards: list[Guard] = []
        self._count = len(messages) + len(tools.tools)
        self._is_complete = True
        self._tools_text = tools.text
        self._needs_same_tools = False
        self.messages = [self._watch_message(each, at) for at, each in enumerate(messages)]
        places = enumerate(tools.tools, len(messages))
        self.tools = tools._replace(tools=[self._watch_tool(tool, place) for place, tool in places])
        self._given = self._count + len(self._steps)

    @contextmanager
    def watching(self) -> Iterator[None]:
        earlier = WATCHER.set(self)
        try:
            yield
        finally:
            WATCHER.reset(earlier)

    def finish(self, texts: Sequence[str]) -> Recording | None:
        """`texts` fill the layout's slots. None if the render did something unrecorded."""
        if not self._is_complete:
            return None
        edits = self._count + len(self._steps) - self._given
        copies = edits + sum(isinstance(text, WatchedText) for text in texts)
        if copies > _MAX_COPIES * self._given or len(self._guards) > _MAX_GUARDS * self._given:
            return None
        slots = [self._find_place(text) for text in texts]
        tools = self._tools_text if self._needs_same_tools else None
        return Recording(self._steps, _group_guards(self._guards), slots, tools)

    def _find_place(self, text: str) -> int:
        if isinstance(text, WatchedText):
            return text.place
        constant = plain(text)  # It comes from an option, a document or an opened tool.
        return self._add_step(lambda _: constant, 0)

    def _add_step(self, function: Callable[[Any], Any], source: int | slice) -> int:
        self._steps.append((function, source))
        return self._count + len(self._steps) - 1

    # The texts of a message. `chat_shapes.py` describes all the rest of it.

    def _watch_message(self, message: Any, at: int) -> Any:
        watched = self._watch_texts(message, at, _TEXT_KEYS)
        if isinstance(message.get("content"), list):
            parts = self._watch_items(message, at, "content")
            watched["content"] = [self._watch_texts(part, place, ["text"]) for part, place in parts]
        if "tool_calls" in message:
            calls = self._watch_items(message, at, "tool_calls")
            watched["tool_calls"] = [self._watch_call(call, place) for call, place in calls]
        return watched

    def _watch_items(self, message: Any, at: int, key: str) -> list[tuple[Any, int]]:
        place = self._add_step(itemgetter(key), at)
        items = enumerate(message[key])
        return [(item, self._add_step(itemgetter(number), place)) for number, item in items]

    def _watch_call(self, call: Any, place: int) -> dict[str, Any]:
        inner = self._add_step(itemgetter("function"), place)
        function = self._watch_texts(call["function"], inner, ["name"])
        arguments = WatchedData(function["arguments"])
        arguments.untagged = function["arguments"]
        arguments.place = self._add_step(itemgetter("arguments"), inner)
        function["arguments"] = arguments
        return self._watch_texts(call, place, ["id"]) | {"function": function}

    def _watch_tool(self, tool: dict[str, Any], place: int) -> dict[str, Any]:
        if not isinstance(tool, TaggedData):  # Its texts may spell tokens, so it is open already.
            self.require_same_tools()
            return tool
        watched = WatchedTool(tool.untagged)
        watched.untagged = tool.untagged
        watched.origin = tool.origin
        watched.open = tool.open
        watched.place = place
        return watched

    def _watch_texts(self, fields: Any, place: int, keys: Sequence[str]) -> dict[str, Any]:
        watched = dict(fields)
        for key in keys:
            text = fields.get(key)
            if text == "":
                self._guards.append((itemgetter(key), place, ""))
            elif isinstance(text, str):
                watched[key] = _make_watched(
                    text, _UNTAGGED, self._add_step(itemgetter(key), place)
                )
        return watched

    # What the render reports

    def mark_unkeepable(self) -> None:
        self._is_complete = False

    def require_same_tools(self) -> None:
        self._needs_same_tools = True

    def note_step(self, function: Callable[[Any], str], source: Any, result: str) -> str:
        """`result` is what `function` makes of `source`, which is watched."""
        if not result:
            self._guards.append((function, source.place, ""))
            return ""
        return _make_watched(result, source.origin, self._add_step(function, source.place))

    def note_answer(self, question: Callable[..., Any], values: Sequence[Any]) -> Any:
        subject, *others = values
        answer = question(*_unwatch(values))
        places: list[int] = []
        fill = _make_filler(list(values), places)
        if not places or _is_search_for_token(question, values):
            return answer
        if places == [getattr(subject, "place", None)]:
            self._guards.append((_bind(question, _unwatch(others)), subject.place, answer))
        else:
            self._guards.append((lambda all_: question(*fill(all_)), _ALL, answer))
        return answer


def _group_guards(guards: list[Guard]) -> list[Guard]:
    """A question that is asked of many texts becomes one guard, which is quicker to check."""
    by_question: defaultdict[object, list[Guard]] = defaultdict(list)
    for guard in guards:
        by_question[guard[0]].append(guard)
    grouped = []
    for alike in by_question.values():
        if len(alike) < _GROUP_SIZE:
            grouped += alike
        else:
            questions, sources, answers = zip(*alike, strict=True)
            grouped.append((_ask_all(questions[0], itemgetter(*sources)), _ALL, list(answers)))
    return grouped


def _ask_all(
    question: Callable[[Any], Any], pick: Callable[[Values], Any]
) -> Callable[[Values], Any]:
    return lambda values: list(map(question, pick(values)))


def _is_search_for_token(question: Callable[..., Any], values: Sequence[Any]) -> bool:
    """No text in a slot holds a claimed token, so that answer is the same for all."""
    if question not in (str.__contains__, str.startswith, str.endswith) or len(values) != 2:
        return False
    text, sought = values
    is_one_text = isinstance(text, WatchedText) and text.origin is not None
    return is_one_text and type(sought) is str and PRIVATE.search(sought) is not None


def _bind(question: Callable[..., Any], others: list[Any]) -> Callable[[Any], Any]:
    if not others:
        return question
    if getattr(question, "__objclass__", None) is str:
        return methodcaller(question.__name__, *others)  # It is quicker than a lambda.
    return lambda value: question(value, *others)


def _unwatch(value: Any) -> Any:
    if isinstance(value, TaggedText):
        return plain(value)
    if isinstance(value, WatchedTool):
        return _unwatch(value.opened)
    if isinstance(value, TaggedData):
        return value.untagged
    if isinstance(value, dict):
        return {_unwatch(key): _unwatch(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        items = list(map(_unwatch, value))
        return items if isinstance(value, list) else tuple(items)
    return value


def _make_filler(value: Any, places: list[int]) -> Callable[[Values], Any]:
    """A function that makes `value` again from another chat's values. It adds to `places` those
    that it needs."""
    if isinstance(value, TaggedText) and value.origin is None:
        pieces = _make_filler(list(value.pieces), places)
        return lambda values: "".join(pieces(values))
    if isinstance(value, (WatchedText, WatchedData)):
        places.append(value.place)
        return itemgetter(value.place)
    if type(value) is dict:
        items = _make_filler(list(value.items()), places)
        return lambda values: dict(items(values))
    if isinstance(value, (list, tuple)):
        kind = list if isinstance(value, list) else tuple
        fillers = [_make_filler(item, places) for item in value]
        return lambda values: kind([fill(values) for fill in fillers])
    constant = _unwatch(value)
    return lambda _: constant
