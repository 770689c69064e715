"""Values that a chat template writes so that no parser can be sure of them, for the audit."""

from collections.abc import Iterator
from dataclasses import dataclass

from transformers import PreTrainedTokenizerBase

from ...runtime.reply_format import Json, Message, ReplyFormat
from ...runtime.reply_text import unmark
from .grammar import KEY
from .infer_text import infer_text_grammar
from .probes import (
    AWKWARD_TEXT,
    CONTENT,
    ONE_ARGUMENT,
    OTHER_KEY,
    OTHER_VALUE,
    QUESTION,
    VALUE,
    ProbeWriter,
    make_reply,
    make_tools,
)
from .round_trips import RoundTrips, is_same_reply

_UNTYPED_DIGITS = "a string of digits whose type no schema gives"


@dataclass(frozen=True)
class Misreading:
    """A reply that comes back as another."""

    name: str
    conversation: Json  # Its last message is the reply.
    parsed: Message
    is_silent: bool  # False if it comes back under `invalid_tool_calls`.


def find_misread_replies(tokenizer: PreTrainedTokenizerBase) -> list[Misreading]:
    """A server that runs these calls would run them with other arguments than the model meant."""
    stored = getattr(tokenizer, "reply_format", None)
    if not stored or not stored["calls"]:
        return []
    writer = ProbeWriter(tokenizer)
    trips = RoundTrips(writer, infer_text_grammar(writer))
    parse = trips.open_parser(ReplyFormat.from_dict(stored))
    found: dict[str, Misreading] = {}
    for name, reply in _list_doubtful_replies(writer):
        tools = make_tools(make_reply({}) if name == _UNTYPED_DIGITS else reply)
        parsed = trips.read_back(parse, reply, tools)
        if parsed and not is_same_reply(parsed, reply):
            messages = [{"role": "user", "content": QUESTION}, reply]
            conversation = {"messages": messages, "tools": tools}
            is_silent = "invalid_tool_calls" not in parsed
            found.setdefault(name, Misreading(name, conversation, parsed, is_silent))
    return list(found.values())


def _list_doubtful_replies(writer: ProbeWriter) -> Iterator[tuple[str, Message]]:
    yield "content beside a call", make_reply(ONE_ARGUMENT, content=CONTENT)
    yield _UNTYPED_DIGITS, make_reply({KEY: "75001"})
    yield "a string with whitespace at its ends", make_reply({KEY: "\n a \n"})
    yield "a string with quotes and a backslash", make_reply({KEY: AWKWARD_TEXT})
    yield "a key that is not a plain word", make_reply({"a: b=c": VALUE})
    for value in (VALUE, AWKWARD_TEXT):  # A template may wrap awkward strings in other tags.
        turn = writer.write_turn(make_reply({KEY: value, OTHER_KEY: OTHER_VALUE + value})) or ""
        start, end = turn.find(value), turn.find(OTHER_VALUE)
        if 0 <= start < end:
            forged = make_reply({KEY: unmark(turn[start:end]) + OTHER_VALUE})
            yield "a string that holds the text between two arguments", forged
