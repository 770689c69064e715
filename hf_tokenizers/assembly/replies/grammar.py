"""How a model writes its replies, as frozen data. Every string is literal text, never a pattern.

Three words in that text are blanks, which a model fills in: `NAME`, `CALL_ID` and `KEY`.
"""

from dataclasses import dataclass
from typing import Literal

from .units import Units

# No template holds these words, so the probes use them too and they come back in the right places.
NAME = "zname"  # The tool's.
CALL_ID = "Zcallidaa"  # Nine letters, as the strictest templates want.
KEY = "zkey"  # An argument's.


@dataclass(frozen=True)
class Tags:
    """The text on each side of something, such as `<think>` and `</think>`."""

    opening: str
    closing: str


@dataclass(frozen=True)
class TextGrammar:
    """Where a reply starts, and what stands around its reasoning and its content."""

    header: str  # From the end of the question to the start of the reply.
    anchors: tuple[str, ...]  # The ends of that header, and of the one after a tool's result.
    reasoning: Tags | None
    reasoning_opens_anywhere: bool  # If not, only at the reply's start.
    frames: tuple[str, ...]  # Other markup around the content, such as the name of its channel.
    before_content: str  # Plain text, such as a space.
    after_content: str
    before_calls: str  # The whitespace between the content and a call.
    restart: str | None  # The header again, where one reply is several messages.
    unused_tokens: tuple[str, ...]  # Control tokens that the model has and no answer needs.

    @property
    def reasoning_tags(self) -> tuple[str, ...]:
        if self.reasoning is None:
            return ()
        return self.reasoning.opening, self.reasoning.closing


@dataclass(frozen=True)
class JsonArguments:
    """`{"port": "Brest"}`, or a whole call such as `{"name": "tide", "arguments": {...}}`."""

    # For a whole call: each key with its meaning, which is "name", "arguments", "id" or "".
    call_keys: tuple[tuple[str, str], ...] = ()

    def find_key(self, meaning: str) -> str:
        """The key with that meaning, or else the usual one."""
        return next((key for key, means in self.call_keys if means == meaning), meaning)


@dataclass(frozen=True)
class LiteralArguments:
    """`(port='Brest')` as in Python, or `{port:<quote>Brest<quote>}`."""

    brackets: Tags
    quote: str
    has_escapes: bool


@dataclass(frozen=True)
class ValueForm:
    """One way to write the value of a pair."""

    tags: Tags  # From the key to the value, and after the value.
    # "text" is always a string, and "typed" never. For "any", only the tool's schema can tell.
    holds: Literal["text", "typed", "any"]
    is_verbatim: bool = False  # Like CDATA, it may hold what looks like another pair.


@dataclass(frozen=True)
class PairArguments:
    """`<parameter=port>Brest</parameter>`: `before_key`, the key, and the value in its tags."""

    before_key: str
    string_tags: Tags  # Those around an ordinary string.
    values: tuple[ValueForm, ...]  # In the order in which to try them.
    separator: str
    tokens: tuple[str, ...]  # Those of a call, which no key or value holds.


Arguments = JsonArguments | LiteralArguments | PairArguments


@dataclass(frozen=True)
class CallText:
    """Calls are `list_open`, each `before + arguments + after` with `separator` between them, and
    `list_close`."""

    list_open: str
    before: str
    after: str
    separator: str
    list_close: str

    @property
    def head(self) -> str:
        """All that stands before the first call's arguments."""
        return self.list_open + self.before

    @property
    def tail(self) -> str:
        """All that stands after the last call's arguments."""
        return self.after + self.list_close


@dataclass(frozen=True)
class TokenOpening:
    """Calls start at a token, such as `<tool_call>`."""

    token: str


@dataclass(frozen=True)
class TextOpening:
    """Calls start at ordinary text, such as `<function=`."""

    text: str


@dataclass(frozen=True)
class BareOpening:
    """Nothing marks a call: it is a JSON object at the reply's start."""

    name_key: str
    arguments_key: str


@dataclass(frozen=True)
class AddressOpening:
    """A call is a message of its own, whose header names the tool: ` to=NAME<|message|>`."""

    address: str  # What stands before the name.
    token: str | None  # The first one after the name.


@dataclass(frozen=True)
class ChannelOpening:
    """The same with further fields: ` to=functions.NAME<|channel|>work json<|message|>`."""

    address: str
    any_address: str  # The address without the tools' namespace.
    channel: Tags  # The tokens around the name of a channel.
    ending: str  # From the second of them to the arguments.


Opening = TokenOpening | TextOpening | BareOpening | AddressOpening | ChannelOpening


@dataclass(frozen=True)
class CallGrammar:
    opening: Opening
    text: CallText
    arguments: Arguments
    call_token: str  # The token that starts each call, if there is one.
    closing_token: str  # The token that ends the calls, if there is one.


@dataclass(frozen=True)
class ReplyGrammar:
    units: Units
    tokens: tuple[str, ...]  # The added tokens that replies hold.
    stop_tokens: tuple[str, ...]
    text: TextGrammar
    calls: CallGrammar | None = None

    @property
    def channel(self) -> Tags | None:
        """The tokens around the name of a channel, where each message of a reply has one."""
        if self.calls and isinstance(self.calls.opening, ChannelOpening):
            return self.calls.opening.channel
        return None
