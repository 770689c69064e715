"""Writes the fields of a `response_template` that find the reasoning and the content."""

import regex

from ...runtime.reply_format import Json
from .grammar import ReplyGrammar, Tags, TextGrammar
from .patterns import AT_REPLY_END, AT_REPLY_START, any_of, any_text, delimiter, escape
from .units import split_spaces


def write_text_fields(grammar: ReplyGrammar, stop: str | None = None) -> dict[str, Json]:
    """`stop` is the pattern that ends a reply for transformers. Our own parser needs none, since
    it puts a mark at the end."""
    fields = {}
    if grammar.text.reasoning:
        fields["reasoning_content"] = _write_reasoning(grammar, grammar.text.reasoning, stop)
    fields["content"] = _make_field(close_pattern=any_of(_list_content_closers(grammar, stop)))
    return fields


def list_text_starts(text: TextGrammar) -> str:
    """The characters at which a match of those fields can begin, the reply's start aside."""
    starts = ""
    for each in (*text.frames, *text.reasoning_tags, text.after_content):
        spaces, core, _ = split_spaces(each)
        starts += spaces + core[:1]
    return starts


def _make_field(**patterns: str) -> Json:
    return {**patterns, "repeats": True, "join": "", "content_args": {"strip": False}}


def _write_reasoning(grammar: ReplyGrammar, tags: Tags, stop: str | None) -> Json:
    if grammar.text.reasoning_opens_anywhere:
        opening = delimiter(tags.opening)
    else:
        opening = AT_REPLY_START + delimiter(tags.opening.lstrip())
    closers = [delimiter(tags.closing)]
    if stop:
        closers.append(stop)
    closing = any_of(closers)

    channel, restart = grammar.channel, grammar.text.restart
    if channel and restart:
        name = tags.opening.removeprefix(channel.opening).removesuffix(channel.closing)
        opening = any_of([opening, _match_channel(channel, escape(name))])
        next_message = any_text([restart, channel.opening])
        closing = any_of([closing, f"(?={next_message})"])
    return _make_field(open_pattern=opening, close_pattern=closing)


def _list_content_closers(grammar: ReplyGrammar, stop: str | None) -> list[str]:
    """Content is whatever no other field takes, so these are all the markup that is left out."""
    text = grammar.text
    closers = [delimiter(frame) for frame in text.frames]
    if text.before_content:
        closers.append(rf"\A{escape(text.before_content)}")
    if grammar.channel and text.restart:
        closers.append(_match_channel(grammar.channel, r"\w{1,40}"))
    if not stop and (cut_header := _match_cut_header(grammar)):
        closers.insert(0, cut_header)
    if text.reasoning:  # The prompt may have switched reasoning off.
        closers.append(AT_REPLY_START + delimiter(text.reasoning.closing.lstrip()))
    end = stop or AT_REPLY_END
    if text.after_content:
        end = f"(?:{escape(text.after_content)})?{end}"
    return [*closers, end]


def _match_channel(channel: Tags, name_pattern: str) -> str:
    """Models add a field that templates never write, such as the type of the content."""
    opening, closing = escape(channel.opening), escape(channel.closing)
    field = rf"(?: |(?: ?(?!{closing})<\|\w{{1,40}}\|>))\w{{1,40}}"
    return f"{opening}{name_pattern}(?:{field})?{closing}"


def _match_cut_header(grammar: ReplyGrammar) -> str | None:
    """The first part of a later message's header, where the reply was cut off."""
    restart = grammar.text.restart
    if restart is None:
        return None
    before_role = regex.sub(r"\w+$", "", restart)
    if grammar.channel:
        start = any_of([any_text([restart, grammar.channel.opening]), escape(before_role)])
        return rf"{start}\w{{0,20}}(?: \w{{0,2}})?{AT_REPLY_END}"
    role = restart.removeprefix(before_role)
    if role and restart in grammar.text.frames:
        return any_text(before_role + role[:size] for size in range(len(role))) + AT_REPLY_END
    return None
