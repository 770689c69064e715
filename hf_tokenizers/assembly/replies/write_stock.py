"""Writes the `response_template` with which transformers parses replies without our code."""

import regex

from ...runtime.reply_format import Json, ResponseTemplate
from .grammar import Arguments, CallGrammar, JsonArguments, LiteralArguments, ReplyGrammar, Tags
from .patterns import any_text, escape, loose, stop_and_rest
from .units import Units
from .write_arguments import write_stock_arguments
from .write_calls import write_call_start
from .write_text import write_text_fields


def write_response_template(grammar: ReplyGrammar) -> ResponseTemplate | None:
    """None where transformers cannot read the calls, or there is nothing to tell apart."""
    stop = stop_and_rest(grammar.stop_tokens)
    fields = write_text_fields(grammar, stop)
    if grammar.calls:
        arguments = write_stock_arguments(grammar.calls, grammar.units)
        if arguments is None:
            return None
        fields["tool_calls"] = {
            "open_pattern": _match_before_arguments(grammar, grammar.calls),
            "close_pattern": _match_after_arguments(grammar.calls, grammar.units, stop),
            "repeats": True,
            **arguments,
            "transform": {"type": "function", "function": _write_function(grammar.calls.arguments)},
        }
    elif not (grammar.text.reasoning or grammar.text.frames):
        # It would be of no use, and with one the pipelines show special tokens in plain text.
        return None
    return make_response_template(list(grammar.text.anchors), fields)


def make_response_template(start_anchor: str | list[str], fields: Json) -> ResponseTemplate:
    return {
        "version": 1,
        "defaults": {"role": "assistant", "content": ""},
        "start_anchor": start_anchor,
        "fields": fields,
    }


def _get_parentheses(arguments: Arguments) -> Tags:
    """transformers must not be given these as part of the arguments. Braces it reads itself."""
    if isinstance(arguments, LiteralArguments) and arguments.brackets.opening == "(":
        return Tags("(", ")")
    return Tags("", "")


def _get_call_keys(arguments: Arguments) -> dict[str, str]:
    if isinstance(arguments, JsonArguments):
        return dict(arguments.call_keys)
    return {}


def _write_function(arguments: Arguments) -> Json:
    """Where transformers finds a call's name and arguments in what it has matched."""
    keys = _get_call_keys(arguments)
    if not keys:
        return {"name": "{name}", "arguments": "{content}"}
    wanted = ("name", "arguments")
    return {meaning: f"{{content.{key}}}" for key, meaning in keys.items() if meaning in wanted}


def _match_before_arguments(grammar: ReplyGrammar, calls: CallGrammar) -> str:
    text, units = calls.text, grammar.units
    start = write_call_start(grammar, calls)
    parentheses = _get_parentheses(calls.arguments)
    before = loose(text.before + parentheses.opening, units, "capture")
    if text.list_open.strip():
        first_call = start.lead + loose(text.list_open, units)
        # Each call but the first comes straight after the one before it.
        previous = escape(units.last(parentheses.closing + text.after) or "}")
        later_call = rf"(?<={previous}\s{{0,4}})\s*{loose(text.separator, units)}"
        return rf"(?:{first_call}|{later_call})\s*{before}"
    if grammar.channel or not before:
        return rf"{start.lead}(?={start.opener})\s*{start.header}"
    if grammar.text.restart:
        return rf"{start.lead}(?={start.opener})\s*{before}"
    return rf"\s*{before}"


def _match_after_arguments(calls: CallGrammar, units: Units, stop: str) -> str:
    text = calls.text
    parentheses = _get_parentheses(calls.arguments)
    after = loose(parentheses.closing + text.after, units)
    list_close = ""
    if text.list_close.strip():
        list_close = rf"{loose(text.list_close, units)}\s*"

    if _has_word(text.after):  # A tag, which shows the end by itself.
        if list_close:
            return rf"{after}\s*(?:{list_close})?"
        return rf"{after}\s*"
    if not text.before + text.separator:
        return after + stop

    # Punctuation may also stand in the arguments, so the list's end or another call must follow.
    if list_close and not _has_word(text.list_close):
        list_close += rf"(?:{stop}|\Z)"
    next_call = loose(text.separator + text.before + parentheses.opening, units)
    if keys := _get_call_keys(calls.arguments):
        next_call += rf'\s*\{{\s*"{any_text(keys)}"'
    return rf"{after}(?:\s*{list_close or stop}|(?=\s*{next_call}))"


def _has_word(text: str) -> bool:
    return bool(regex.search(r"\w", text))
