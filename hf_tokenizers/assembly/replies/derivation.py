"""The steps in order: infer a grammar, write its patterns, and keep what survives a round trip."""

from collections.abc import Iterator
from dataclasses import replace

import regex
from transformers import PreTrainedTokenizerBase

from ...runtime.chat_format import ChatFormat
from ...runtime.reply_format import ReplyFormat, ResponseTemplate
from .built_in import describe_built_in
from .grammar import ReplyGrammar
from .infer_calls import infer_call_grammar
from .infer_text import infer_text_grammar
from .patterns import any_text
from .probes import CONTENT, HARDER_ARGUMENTS, REASONING, TWO_ARGUMENTS, ProbeWriter, make_reply
from .round_trips import RoundTrips, has_same_calls
from .vendor import adapt_response_template
from .write_format import write_reply_format
from .write_stock import write_response_template


def derive_reply_format(
    tokenizer: PreTrainedTokenizerBase,
    chat_format: ChatFormat | None,
    source: ResponseTemplate | None,
) -> ReplyFormat:
    """`chat_format` is the built-in format that the tokenizer follows, and `source` the
    `response_template` that came with it. Raises `ValueError` if no reply can be read back."""
    if chat_format:
        return describe_built_in(chat_format, tokenizer.added_tokens_encoder, source)
    writer = ProbeWriter(tokenizer)
    grammar = infer_grammar(writer)
    derived = write_reply_format(grammar)
    trips = RoundTrips(writer, grammar)
    has_calls = bool(grammar.calls)

    if source is not None and trips.survive_in_transformers(source, has_calls):
        # It is good enough to stay in the repo. To be read by our code it must be as good as ours.
        adapted = adapt_response_template(source, derived.tokens, writer.reserved_tokens)
        if adapted and _is_as_good(adapted, derived, trips):
            return replace(adapted, response_template=source)
        return replace(derived, response_template=source)

    template = write_response_template(grammar)
    if template and trips.survive_in_transformers(template, has_calls, HARDER_ARGUMENTS):
        return replace(derived, response_template=template)
    return derived


def infer_grammar(writer: ProbeWriter) -> ReplyGrammar:
    """The first grammar that reads text and calls back, or else the first that reads text."""
    text_only = None
    for grammar in _list_text_grammars(writer):
        trips = RoundTrips(writer, grammar)
        if not trips.survive(write_reply_format(grammar), trips.list_replies(has_calls=False)):
            continue
        if calls := infer_call_grammar(writer, grammar):
            whole = replace(grammar, calls=calls)
            replies = trips.list_replies(has_calls=True, arguments=HARDER_ARGUMENTS)
            if trips.survive(write_reply_format(whole), replies, has_same_calls):
                return whole
        text_only = text_only or grammar
        if not writer.write_turn(make_reply(TWO_ARGUMENTS)):  # No other grammar would find calls.
            break
    if text_only is None:
        raise ValueError("no description reads back the replies that the chat template writes")
    return text_only


def _list_text_grammars(writer: ProbeWriter) -> Iterator[ReplyGrammar]:
    """The ways to read a template's text, the likeliest first."""
    yield infer_text_grammar(writer)
    if tags := _find_compound_tags(writer):
        yield infer_text_grammar(writer, compound_tags=tags)
    yield infer_text_grammar(writer, with_reasoning=False)


def _find_compound_tags(writer: ProbeWriter) -> list[str]:
    """Some formats spell each tag as a word between two tokens, such as `<|open|>call<|sep|>`."""
    replies = (make_reply(TWO_ARGUMENTS), make_reply(content=CONTENT, reasoning=REASONING))
    text = "".join(writer.write_turn(reply) or "" for reply in replies)
    token = any_text(writer.reserved_tokens)
    return regex.findall(f"{token}[a-y][a-z_]*{token}", text)  # The probes' words start with z.


def _is_as_good(adapted: ReplyFormat, derived: ReplyFormat, trips: RoundTrips) -> bool:
    if derived.calls and not adapted.calls:
        return False
    replies = trips.list_replies(bool(adapted.calls), HARDER_ARGUMENTS)
    return trips.survive(adapted, replies) and trips.refuse_broken_calls(adapted)
