"""Infers where a reply starts, and what a template writes around its reasoning and its content."""

from collections.abc import Iterable

from ...runtime.reply_format import Message
from .grammar import ReplyGrammar, Tags, TextGrammar
from .probes import (
    AWKWARD_TEXT,
    CONTENT,
    ONE_ARGUMENT,
    REASONING,
    VALUE,
    ProbeWriter,
    list_replies,
    make_reply,
)
from .units import Units, split_spaces

# The tags of open models whose templates leave reasoning to the content.
USUAL_REASONING = Tags("<think>\n", "\n</think>\n\n")


def infer_text_grammar(
    writer: ProbeWriter, with_reasoning: bool = True, compound_tags: Iterable[str] = ()
) -> ReplyGrammar:
    """A grammar with no calls yet. `compound_tags` are runs of tokens and words to take for one
    token. Raises `ValueError` for a template whose replies cannot be found or read."""
    units = Units([*writer.reserved_tokens, *compound_tags])
    text = _infer_text(writer, units, with_reasoning)
    return ReplyGrammar(units, _list_tokens(writer, text), tuple(writer.stop_tokens), text)


def _infer_text(writer: ProbeWriter, units: Units, with_reasoning: bool) -> TextGrammar:
    prompt = writer.write_prompt()
    plain = writer.write_turn(make_reply(content=CONTENT))
    if prompt is None or plain is None:
        raise ValueError("the chat template cannot write a question and a plain reply")
    if writer.write_turn(make_reply(content=AWKWARD_TEXT)) is None:
        raise ValueError("the chat template escapes or changes the text of a reply")

    # The header is what the prompt and every kind of reply start with.
    reasoned = _write_reasoning(writer) if with_reasoning else None
    calling = writer.write_turn(make_reply(ONE_ARGUMENT))
    header = units.common_prefix(prompt, plain, reasoned or plain, calling or plain)
    reasoning = None
    if reasoned:
        reasoning = _find_reasoning_tags(reasoned, header, units)
    elif with_reasoning:
        reasoning = _guess_reasoning_tags(prompt, header, units, writer.added_tokens)
    tags = (reasoning.opening, reasoning.closing) if reasoning else ()
    header = _cut_at_reasoning(header, tags)
    if not header.strip():
        raise ValueError("the chat template writes nothing between a question and its reply")

    def surround(reply: Message) -> Tags:
        return _find_around_content(writer, header, tags, reply)

    around = surround(make_reply(content=CONTENT))
    pieces = [
        around.opening,
        around.closing,
        surround(make_reply(content=CONTENT, reasoning=REASONING)).opening,
        # Content before a call may have a channel of its own.
        surround(make_reply(ONE_ARGUMENT, content=CONTENT, reasoning=REASONING)).opening,
    ]
    anchor = _find_anchor(header, units)
    restart = anchor if any(anchor in piece for piece in pieces) else None
    if restart and reasoning:
        parts = [part for piece in pieces for part in piece.split(restart)]
        pieces = [restart, reasoning.closing, *parts]
    frames = tuple(dict.fromkeys(filter(units.has_markup, pieces)))
    before_calls, _, _ = split_spaces(surround(make_reply(ONE_ARGUMENT, content=CONTENT)).closing)

    return TextGrammar(
        header=header,
        anchors=_list_anchors(writer, units, header, tags, frames),
        reasoning=reasoning,
        # A reply may quote a marker, but it never holds a control token as text.
        reasoning_opens_anywhere=bool(
            reasoning and any(token in reasoning.opening for token in writer.control_tokens)
        ),
        frames=frames,
        before_content="" if around.opening in frames else around.opening,
        after_content="" if around.closing in frames else around.closing,
        before_calls=before_calls or "\n",
        restart=restart,
        unused_tokens=_list_unused_tokens(writer, prompt + plain + (reasoned or "")),
    )


def _write_reasoning(writer: ProbeWriter) -> str | None:
    """Some templates write reasoning only before a call, or only when told to think."""
    with_content = make_reply(content=CONTENT, reasoning=REASONING)
    return (
        writer.write_turn(with_content)
        or writer.write_turn(make_reply(ONE_ARGUMENT, reasoning=REASONING))
        or writer.write_turn(with_content, enable_thinking=True)
    )


def _find_reasoning_tags(turn: str, header: str, units: Units) -> Tags:
    """What stands around the reasoning in `turn`, with the whitespace beside it."""
    before, _, after = turn.partition(REASONING)
    opening = before[len(header) :]
    if not opening.strip():  # Every reply has it, so it was taken for part of the header.
        opening = units.from_last_markup(before)
    closer = units.first(after)
    if not units.is_markup(closer):
        closer = after.partition(CONTENT)[0].strip()
    rest = after.partition(closer)[2].lstrip()
    return Tags(opening, after.removesuffix(rest))


def _guess_reasoning_tags(prompt: str, header: str, units: Units, added: set[str]) -> Tags | None:
    """For a template that writes no reasoning, though its model may."""
    usual = (USUAL_REASONING.opening.strip(), USUAL_REASONING.closing.strip())
    if any(tag in added or tag in prompt for tag in usual):
        return USUAL_REASONING
    # A generation prompt that ends in an empty block switches reasoning off.
    block = prompt[len(header) :]
    closing = units.from_last_markup(block)
    opening = block.removesuffix(closing)
    if units.find_tokens(opening) and len(opening.split()) == 1:
        return Tags(opening, "\n" + closing)
    return None


def _cut_at_reasoning(header: str, reasoning_tags: Iterable[str]) -> str:
    """The header without any reasoning that it opens, which belongs to the reply."""
    for tag in reasoning_tags:
        before, found, _ = header.rpartition(tag.strip())
        # The same token may close the question, at the header's very start or after a quote.
        if found and any(map(str.isalnum, before)):
            header = before
    return header


def _find_around_content(
    writer: ProbeWriter, header: str, reasoning_tags: Iterable[str], reply: Message
) -> Tags:
    """The text between any reasoning and the content, and that after the content."""
    sampled = writer.sample(reply, header)
    if sampled is None:
        return Tags("", "")
    before, _, after = sampled.text.partition(CONTENT)
    for tag in map(str.strip, reasoning_tags):
        if tag in before:
            before = before.partition(tag)[2].lstrip()
    if VALUE in before:  # The template puts the content after the calls.
        return Tags("", "")
    return Tags(before, after)


def _list_anchors(
    writer: ProbeWriter,
    units: Units,
    header: str,
    reasoning_tags: tuple[str, ...],
    frames: tuple[str, ...],
) -> tuple[str, ...]:
    """The texts at which a prompt's last reply starts."""
    anchors = [_find_anchor(header, units)]
    after_result = _cut_at_reasoning(writer.write_prompt_after_result() or "", reasoning_tags)
    if after_result.strip():
        anchors.append(_find_anchor(after_result, units))
    prompt = writer.write_prompt() or ""
    unexplained = prompt[len(header) :]
    for known in (*reasoning_tags, *frames):
        unexplained = unexplained.replace(known.strip(), "")
    if unexplained.strip():  # Such as instructions, which are no part of the reply.
        anchors.append(units.from_last_markup(_cut_at_reasoning(prompt, reasoning_tags)))
    return tuple(dict.fromkeys(anchors))


def _find_anchor(header: str, units: Units) -> str:
    """The end of a header, from its last token on. A token that the header has twice says too
    little about where it stands, so the text before it is taken too."""
    anchor = units.from_last_markup(header)
    while header.count(anchor) > 1 and anchor != header:
        anchor = units.from_last_markup(header.removesuffix(anchor)) + anchor
    return anchor


def _list_unused_tokens(writer: ProbeWriter, written: str) -> tuple[str, ...]:
    used = "".join([written, writer.tokenizer.pad_token or "", *writer.stop_tokens])
    unused = (token for token in writer.control_tokens if token not in used)
    # A numbered token is a spare one, and there may be thousands.
    return tuple(sorted(token for token in unused if not any(map(str.isdigit, token))))


def _list_tokens(writer: ProbeWriter, text: TextGrammar) -> tuple[str, ...]:
    """The added tokens that count as markup only where the model sampled their ids."""
    replies = list_replies(writer, has_reasoning=bool(text.reasoning), has_calls=True)
    turns = [writer.write_turn(reply) or "" for reply in replies]
    tags = [tag.strip() for tag in text.reasoning_tags]
    written = Units(writer.reserved_tokens).find_tokens("".join([*turns, *tags, *text.anchors]))
    return tuple(sorted({*written, *writer.added_tokens.intersection(tags)}))
