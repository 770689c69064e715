"""Writes a grammar as the `ReplyFormat` that our parser reads."""

from ...runtime.reply_format import ReplyFormat
from .grammar import BareOpening, ReplyGrammar
from .write_calls import write_call_field, write_call_start, write_call_syntax
from .write_text import list_text_starts, write_text_fields


def write_reply_format(grammar: ReplyGrammar) -> ReplyFormat:
    fields = write_text_fields(grammar)
    tokens = set(grammar.tokens)
    starts = set(list_text_starts(grammar.text))
    syntax = None
    if calls := grammar.calls:
        start = write_call_start(grammar, calls)
        fields["tool_calls"] = write_call_field(calls, start)
        syntax = write_call_syntax(calls, start, grammar.units)
        starts.update(start.characters)
        if isinstance(calls.opening, BareOpening):
            tokens.update(grammar.text.unused_tokens)
    return ReplyFormat(
        regions={"start_anchor": list(grammar.text.anchors), "fields": fields},
        tokens=sorted(tokens),
        calls=syntax,
        starts="".join(sorted(starts)),
    )
