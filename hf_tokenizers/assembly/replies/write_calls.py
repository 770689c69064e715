"""Writes the patterns with which our parser finds a reply's calls, and reads each of them."""

from dataclasses import dataclass, replace

from ...runtime.reply_format import CallSyntax, Json
from .grammar import (
    NAME,
    AddressOpening,
    BareOpening,
    CallGrammar,
    ChannelOpening,
    ReplyGrammar,
    TextGrammar,
    TextOpening,
    TokenOpening,
)
from .patterns import (
    ANY_NAME,
    AT_REPLY_END,
    AT_REPLY_START,
    CAPTURE_NAME,
    Blanks,
    any_of,
    any_text,
    escape,
    exact,
    loose,
    up_to,
)
from .units import Units
from .write_arguments import write_argument_syntax


@dataclass(frozen=True)
class CallStart:
    """Patterns for the start of a reply's calls."""

    lead: str  # What is no part of the call: whitespace, or where in the reply it may stand.
    opener: str  # As much as shows that a call has begun. It has no groups.
    header: str  # One call's text before its arguments, with groups for its name and id.
    characters: str = ""  # Those at which it can begin, if it may stand in the midst of content.


def write_call_start(grammar: ReplyGrammar, calls: CallGrammar) -> CallStart:
    text, opening = grammar.text, calls.opening
    header = loose(calls.text.before, grammar.units, "capture")
    characters = text.before_calls + calls.text.head.strip()[:1]
    match opening:
        case TokenOpening():
            # A model may skip the list's start.
            opener = any_text([opening.token, calls.call_token or opening.token])
            characters += calls.call_token[:1]
            return CallStart(up_to(text.before_calls), opener, header, characters)
        case TextOpening():
            return CallStart(up_to(text.before_calls), exact(opening.text), header, characters)
        case BareOpening():
            return _write_bare_start(opening, text)
        case AddressOpening():
            header = loose(calls.text.head, grammar.units, "capture")
            return CallStart(_at_message_start(text), _match_address(opening, text), header)
        case ChannelOpening():
            return _write_channel_start(opening, grammar)


def _write_bare_start(opening: BareOpening, text: TextGrammar) -> CallStart:
    """Bare JSON is a call only at the reply's start, and only with both of a call's keys."""
    name, arguments = escape(opening.name_key), escape(opening.arguments_key)
    keys = rf'\{{\s*(?:"type":\s*"function",\s*)?"{name}":\s*"{ANY_NAME}",\s*"{arguments}"'
    # What follows a control token there is no answer either, whether or not it can be read.
    token = any_text(text.unused_tokens)
    return CallStart(AT_REPLY_START, any_of([token, keys]), header=rf"(?:{token}\s*+)?")


def _at_message_start(text: TextGrammar) -> str:
    return rf"(?<=\A|{escape(text.restart or '')})"


def _match_address(opening: AddressOpening, text: TextGrammar) -> str:
    """An address that is not the one of the reasoning or the answer."""
    ends = [AT_REPLY_END]
    if opening.token:
        ends.insert(0, escape(opening.token))
    others = any_text([*text.frames, *text.reasoning_tags])
    return f"{escape(opening.address)}{ANY_NAME}{any_of(ends)}(?<!{others})"


def _write_channel_start(opening: ChannelOpening, grammar: ReplyGrammar) -> CallStart:
    """Models write the channel before the address or after it."""
    tags = opening.channel
    channel = rf"(?:{escape(tags.opening)}(?:(?!{escape(tags.closing)}).){{1,80}}?)?"
    address = rf"{escape(opening.address.lstrip())}{CAPTURE_NAME}(?![\w.:/-])"
    ending = loose(opening.ending, grammar.units, "repeat")
    return CallStart(
        lead=_at_message_start(grammar.text),
        # A message to someone outside the tools' namespace is no answer, so it is a broken call.
        opener=channel + escape(opening.any_address),
        header=rf"{channel} ?{address}(?>.{{0,80}}?{ending})",
    )


def write_call_field(calls: CallGrammar, start: CallStart) -> Json:
    """The field that finds the calls, and leaves them as raw text."""
    field: Json = {"open_pattern": f"{start.lead}(?P<opener>{start.opener})"}
    if calls.closing_token:
        field["close_pattern"] = escape(calls.closing_token) + r"\s{0,4}"
    return field | {"repeats": True, "transform": "{opener}"}


def write_call_syntax(calls: CallGrammar, start: CallStart, units: Units) -> CallSyntax:
    """How to read one call in that raw text."""
    text = calls.text
    arguments = write_argument_syntax(calls, units)
    blanks: Blanks = "repeat" if NAME in text.before else "capture"
    unfinished_close = text.list_close.rstrip().removesuffix(calls.closing_token)
    pattern = (
        _match_optional([text.list_open, text.separator], units)
        + rf"\s*+{start.header}\s*?{arguments.pattern}\s*+{loose(text.after, units, blanks)}"
        + _match_optional([text.list_close, unfinished_close, calls.closing_token], units)
        + _match_content_after(calls, start.opener, units)
    )
    resume = escape(calls.call_token) or None
    return replace(arguments, pattern=pattern, closer=calls.closing_token, resume=resume)


def _match_optional(texts: list[str], units: Units) -> str:
    """One of `texts`, or none."""
    patterns = [loose(text, units) for text in texts if text.strip()]
    if not patterns:
        return ""
    return rf"(?:\s*+{any_of(patterns)})?"


def _match_content_after(calls: CallGrammar, opener: str, units: Units) -> str:
    """With no closing token, only the whole call shows where it ends. So the call's pattern also
    finds the text after it."""
    text = calls.text
    last = units.last(text.tail)
    if last and not calls.closing_token:
        next_call = [opener]
        if following := units.first(text.separator + text.before):
            next_call.append(exact(following))
        content = rf"(?!{any_of(next_call)})(?P<content>.+?)(?={opener}|\Z)"
        return rf"(?:(?<={exact(last)})\s*+{content})?"
    if not text.head.strip():  # Models put a semicolon between bare calls, and may go on in words.
        return rf"(?:;|(?<=\s)(?P<content>\w.*?)(?={opener}|\Z))?"
    return ""
