"""Text that remembers where it came from, through whatever a template does to it.

The tags show where each message lies and what was left out. They are not what keeps text from
becoming a token: see `chat_spelling.py`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, Literal, Protocol, TypeVar

from .chat_budget import CALL_STEPS, pay_for_steps

Answer = TypeVar("Answer")
Field = Literal[
    "system",
    "content",
    "reasoning",
    "tool_calls",
    "tool_results",
    "codes",
    "documents",
    "tools",
    "call_name",
    "setting",  # An id, a speaker's name or an option. A template may leave these out.
]
# These do not show where a message lies. A call's name is one, since its result may repeat it.
ASIDES = frozenset(("documents", "tools", "call_name", "setting"))


class Origin:
    """One text or object that the caller gave."""

    parts: Sequence[Origin] | None = None  # What an object held, once a template has opened it.
    heirs: Sequence[Origin] = ()  # The excerpts and blends that a template has made of a text.
    # For a part that is not to be trained: the markers and whitespace on either side of its text.
    untrained: tuple[str, str] | None = None

    def __init__(self, message: int, field: Field) -> None:
        self.message = message  # Its position in the conversation, or NO_MESSAGE.
        self.field = field

    def add_heir(self, heir: Origin) -> None:
        if self.field in ("tools", "setting"):  # Any trace of these will do, and they are shared.
            return
        if not isinstance(self.heirs, list):
            self.heirs = []
        self.heirs.append(heir)


class Excerpt(Origin):
    """A piece that a template cut from `text`. The rest must be written too, `separator` aside."""

    def __init__(self, whole: Origin, text: str, start: int, end: int, separator: str = "") -> None:
        super().__init__(whole.message, whole.field)
        self.untrained = whole.untrained
        self.whole = whole
        self.text = text
        self.start = start
        self.end = end
        self.separator = separator
        whole.add_heir(self)


class Blend(Origin):
    """What a filter made of several texts, where they cannot be told apart any more."""

    def __init__(self, sources: Sequence[Origin]) -> None:
        placed = [source for source in sources if source.field not in ASIDES] or sources
        super().__init__(placed[0].message, placed[0].field)
        self.untrained = placed[0].untrained
        self.sources = sources
        for source in sources:
            source.add_heir(self)


class Watcher(Protocol):
    """Is told all that a render does with the texts, so that the layout can be kept."""

    def note_answer(self, question: Callable[..., Any], values: Sequence[Any]) -> Any: ...

    def mark_unkeepable(self) -> None: ...


WATCHER: ContextVar[Watcher | None] = ContextVar("watcher", default=None)


def ask(question: Callable[..., Answer], *values: Any) -> Answer:
    """`question(*values)`. A kept layout serves only the chats that give the same answer."""
    if watcher := WATCHER.get():
        return watcher.note_answer(question, values)
    return question(*values)


def mark_unkeepable() -> None:
    """This render depends on its texts in a way that is not recorded, so it is not kept."""
    if watcher := WATCHER.get():
        watcher.mark_unkeepable()


class TaggedText(str):
    """Either one text with its `origin`, or a string joined from `pieces`: such texts, and plain
    strings of the template's. It is never empty."""

    __slots__ = ("origin", "pieces")
    origin: Origin | None
    pieces: Sequence[str]  # Set only where there is no origin.

    def with_origin(self, origin: Origin) -> TaggedText:
        return tag(plain(self), origin)

    def edited(self, function: Callable[[str], str]) -> str:
        """`function(self)`, with this text's origin."""
        result = function(self)
        if not result:
            return result
        tagged = TaggedText(result)
        tagged.origin = self.origin
        return tagged

    def __str__(self) -> str:
        return self

    def __add__(self, other: object) -> str:
        return join((self, other)) if isinstance(other, str) else NotImplemented

    def __getitem__(self, key: Any) -> str:
        positions = range(len(self))[key]
        if isinstance(positions, int):
            return self.cut(positions, positions + 1)
        if positions.step == 1:
            return self.cut(positions.start, positions.stop)
        return join(list(self)[key])

    def __iter__(self) -> Iterator[str]:
        mark_unkeepable()
        for piece in self.list_pieces():
            for position in range(len(piece)):
                yield piece[position]

    def strip(self, characters: str | None = None, /) -> str:
        if self.origin is None:
            return self.lstrip(characters).rstrip(characters)
        if characters is None:
            return self.edited(str.strip)
        return self.edited(_strip_with(str.strip, characters))

    def lstrip(self, characters: str | None = None, /) -> str:
        if self.origin is not None:
            return self.edited(_strip_with(str.lstrip, characters))
        for at, piece in enumerate(self.pieces):
            if stripped := piece.lstrip(characters):
                return join([stripped, *self.pieces[at + 1 :]])
        return ""

    def rstrip(self, characters: str | None = None, /) -> str:
        if self.origin is not None:
            return self.edited(_strip_with(str.rstrip, characters))
        for at in reversed(range(len(self.pieces))):
            if stripped := self.pieces[at].rstrip(characters):
                return join([*self.pieces[:at], stripped])
        return ""

    def note_separator(self, separator: str) -> None:
        """The template is cutting this text at `separator`, so that is not lost if left out."""
        mark_unkeepable()
        pay_for_steps(CALL_STEPS * len(self.list_pieces()))
        for piece in self.list_pieces():
            if isinstance(piece, TaggedText) and piece.origin:
                Excerpt(piece.origin, piece, 0, 0, separator)  # Even if nothing else is left of it.

    def cut(self, start: int, end: int) -> str:
        """The slice from `start` to `end`."""
        mark_unkeepable()
        if start >= end:
            return ""
        if end - start == len(self):
            return self
        pay_for_steps(CALL_STEPS + len(self.list_pieces()))
        if self.origin is not None:
            piece = str.__getitem__(self, slice(start, end))
            return tag(piece, Excerpt(self.origin, self, start, end))
        kept = []
        for piece in self.pieces:
            if start < len(piece) and end > 0:
                kept.append(piece[max(start, 0) : end])
            start -= len(piece)
            end -= len(piece)
        return join(kept)

    def list_pieces(self) -> Sequence[str]:
        return self.pieces if self.origin is None else (self,)


def _strip_with(method: Callable[..., str], characters: str | None) -> Callable[[str], str]:
    if characters is None:
        return method
    return lambda text: method(text, characters)


def plain(text: str) -> str:
    """The same string with no tag."""
    return str.__str__(text)


def tag(text: str, origin: Origin) -> TaggedText:
    if isinstance(text, TaggedText):
        return text.with_origin(origin)
    tagged = TaggedText(text)
    tagged.origin = origin
    return tagged


def join(strings: Sequence[str]) -> str:
    """`"".join(strings)`, keeping their tags."""
    pieces: list[str] = []
    kind = None
    untagged = ""
    for string in strings:
        if type(string) is str:
            untagged += string
            continue
        if not isinstance(string, TaggedText):
            untagged += plain(string)
            continue
        if untagged:
            pieces.append(untagged)
            untagged = ""
        if kind is None or kind is TaggedText:  # A watched piece makes the whole a watched text.
            kind = type(string)
        if string.origin is None:
            pieces += string.pieces
        else:
            pieces.append(string)
    if kind is None:
        return untagged
    if untagged:
        pieces.append(untagged)
    if len(pieces) == 1:
        return pieces[0]
    joined = kind("".join(pieces))
    joined.origin = None
    joined.pieces = pieces
    return joined


def join_text(content: object) -> str:
    """All the text in a message's content, be that a string, parts or nothing."""
    if isinstance(content, list):
        return join([part.get("text", "") for part in content])
    return content if isinstance(content, str) else ""


class TaggedData(dict[str, Any]):
    """A JSON object, such as a call's arguments or a tool. Most templates only write it whole, so
    the texts inside are tagged when one first looks at them."""

    __slots__ = ("_opened", "open", "origin", "untagged")
    origin: Origin
    untagged: dict[str, Any]
    open: Callable[[dict[str, Any], Origin], dict[str, Any]]  # Makes a copy with tagged texts.

    def write(self, dump: Callable[[Any], str]) -> str:
        """The whole object as one text."""
        tagged = TaggedText(dump(self.untagged))
        tagged.origin = self.origin
        return tagged

    @property
    def opened(self) -> dict[str, Any]:
        if not hasattr(self, "_opened"):
            self._opened = self.open(self.untagged, self.origin)
        return self._opened

    def __getitem__(self, key: str) -> Any:
        return self.opened[key]

    def __iter__(self) -> Iterator[str]:
        yield from self.opened

    def __reversed__(self) -> Iterator[str]:
        return reversed(self.opened)

    def get(self, key: str, default: Any = None, /) -> Any:
        return self.opened.get(key, default)

    def keys(self) -> Any:
        return self.opened.keys()

    def values(self) -> Any:
        return self.opened.values()

    def items(self) -> Any:
        return self.opened.items()

    def copy(self) -> dict[str, Any]:
        return self.opened


class TaggedTool(TaggedData):
    """A tool, which many chats share. So it is written as JSON once."""

    __slots__ = ("written",)
    written: dict[Callable[[Any], str], str]

    def write(self, dump: Callable[[Any], str]) -> str:
        text = self.written.get(dump)
        if text is None:
            text = super().write(dump)
            self.written = {dump: text}
        return text
