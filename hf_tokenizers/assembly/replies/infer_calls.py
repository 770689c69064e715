"""Infers how a reply's calls start, what stands around their arguments, and how they end."""

import regex

from .call_probes import CallWriter
from .grammar import (
    NAME,
    AddressOpening,
    Arguments,
    BareOpening,
    CallGrammar,
    CallText,
    ChannelOpening,
    JsonArguments,
    Opening,
    ReplyGrammar,
    Tags,
    TextOpening,
    TokenOpening,
)
from .infer_arguments import infer_notation
from .probes import ProbeWriter
from .units import Units


def infer_call_grammar(writer: ProbeWriter, grammar: ReplyGrammar) -> CallGrammar | None:
    """None if the template writes no calls, or writes them in no notation that we know."""
    calls = CallWriter(writer, grammar)
    notation = infer_notation(calls)
    if notation is None:
        return None
    text = calls.find_text_around(notation.example)
    opening = _infer_opening(text.head, notation.arguments, grammar)
    return CallGrammar(
        opening=opening,
        text=text,
        arguments=notation.arguments,
        call_token=_keep_if_token(grammar.units.first(text.before), grammar.units),
        closing_token=_find_closing_token(text, opening, grammar),
    )


def _keep_if_token(unit: str, units: Units) -> str:
    return unit if units.find_tokens(unit) else ""


def _infer_opening(head: str, arguments: Arguments, grammar: ReplyGrammar) -> Opening:
    """`head` is all that stands before the first call's arguments."""
    first = grammar.units.first(head)
    if grammar.units.find_tokens(first):
        return TokenOpening(first)
    if grammar.text.restart and grammar.text.reasoning:
        return _read_header(head, grammar.units)
    if first:
        return TextOpening(head.partition(NAME)[0].strip())
    if not isinstance(arguments, JsonArguments):
        arguments = JsonArguments()
    return BareOpening(arguments.find_key("name"), arguments.find_key("arguments"))


def _read_header(head: str, units: Units) -> AddressOpening | ChannelOpening:
    """For a call that is a message with the tool's name in its header."""
    address, _, rest = head.partition(NAME)
    tokens = units.find_tokens(rest)
    has_channel = len(tokens) >= 2 and rest.startswith(tokens[0]) and address.strip()
    if not has_channel:
        return AddressOpening(address, token=next(iter(tokens), None))
    channel = Tags(tokens[0], tokens[-1])
    return ChannelOpening(
        address=address,
        any_address=regex.sub(r"\w+\.$", "", address),
        channel=channel,
        ending=rest[rest.rindex(channel.closing) :],
    )


def _find_closing_token(text: CallText, opening: Opening, grammar: ReplyGrammar) -> str:
    # A list that is opened but never closed runs to the reply's end.
    is_closed = text.list_close.strip() or not text.list_open.strip()
    if is_closed and (token := _keep_if_token(grammar.units.last(text.tail), grammar.units)):
        return token
    if isinstance(opening, (AddressOpening, ChannelOpening)) and grammar.text.reasoning:
        return grammar.text.reasoning.closing.strip()  # It ends every message of a reply.
    return ""
