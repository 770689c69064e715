"""Where a reply starts, and what a template writes around its reasoning and its content."""

from dataclasses import dataclass

from ..runtime.reply_parser import Message
from .reply_patterns import Units, split_spaces
from .reply_probes import AWKWARD_TEXT, CONTENT, KEY, REASONING, VALUE, ProbeWriter, make_reply

# The tags of open models whose templates leave reasoning to the content.
USUAL_REASONING = ("<think>\n", "\n</think>\n\n")

Markers = tuple[str, str]  # What opens the reasoning, and what closes it.


@dataclass(frozen=True)
class Delimiters:
    header: str  # From the end of the question to the start of the reply.
    anchors: list[str]  # The ends of that header, and of the one that follows a tool's result.
    reasoning: Markers | None
    frames: list[str]  # What else surrounds the content, such as the name of its channel.
    before_content: str  # Plain text, such as a space.
    after_content: str
    before_calls: str  # The whitespace between the content and a call.
    restart: str | None  # The header again, where a reply is several messages.
    unwritten: list[str]  # Control tokens that the model has, and the template has no use for.


def find_delimiters(writer: ProbeWriter, units: Units, has_reasoning: bool) -> Delimiters:
    prompt, plain = writer.write_prompt(), writer.write_turn(make_reply(content=CONTENT))
    if prompt is None or plain is None:
        raise ValueError("the chat template cannot write a question and a plain reply")
    if writer.write_turn(make_reply(content=AWKWARD_TEXT)) is None:
        raise ValueError("the chat template escapes or changes the text of a reply")
    reasoned = _write_reasoning(writer) if has_reasoning else None
    header = units.common_prefix(prompt, plain, reasoned or plain)
    header = units.common_prefix(header, writer.write_turn(make_reply({KEY: VALUE})) or header)
    reasoning: Markers | None = None
    if reasoned:
        reasoning = _split_reasoning(reasoned, header, units)
    elif has_reasoning:
        reasoning = _guess_reasoning(prompt, header, units, writer.added_tokens)
    header = _cut_at_reasoning(header, reasoning)
    if not header.strip():
        raise ValueError("the chat template writes nothing between a question and its reply")
    after_result = _cut_at_reasoning(writer.write_prompt(after_result=True) or "", reasoning)
    anchors = [_find_anchor(text, units) for text in (header, after_result) if text.strip()]

    before, after = _surround_content(writer, header, reasoning, make_reply(content=CONTENT))
    pieces = [before, after]
    for calls in ([], [{KEY: VALUE}]):  # Content before a call may have a channel of its own.
        reply = make_reply(*calls, content=CONTENT, reasoning=REASONING)
        pieces.append(_surround_content(writer, header, reasoning, reply)[0])
    restart = anchors[0] if any(anchors[0] in piece for piece in pieces) else None
    if restart and reasoning:
        pieces = [restart, reasoning[1], *(p for piece in pieces for p in piece.split(restart))]
    frames = [piece for piece in pieces if any(map(units.is_markup, units.split(piece)))]
    before, after = ("" if text in frames else text for text in (before, after))
    unexplained = prompt[len(header) :]
    for known in (*(reasoning or ()), *frames):
        unexplained = unexplained.replace(known.strip(), "")
    if unexplained.strip():  # Such as instructions, which are no part of the reply.
        anchors.append(units.from_last_markup(_cut_at_reasoning(prompt, reasoning)))
    frames, anchors = list(dict.fromkeys(frames)), list(dict.fromkeys(anchors))
    with_call = make_reply({KEY: VALUE}, content=CONTENT)
    gap = split_spaces(_surround_content(writer, header, reasoning, with_call)[1])[0] or "\n"
    padding = writer.tokenizer.pad_token or ""
    written = "".join([prompt, plain, reasoned or "", padding, *writer.stop_tokens])
    # A numbered token is a spare one, and there may be thousands.
    unwritten = sorted(
        t for t in writer.control_tokens if t not in written and not any(map(str.isdigit, t))
    )
    return Delimiters(header, anchors, reasoning, frames, before, after, gap, restart, unwritten)


def _find_anchor(header: str, units: Units) -> str:
    """The end of a header, from its last token on. A token that the header has twice says too
    little about where it stands, so the text before it is taken too."""
    anchor = units.from_last_markup(header)
    while header.count(anchor) > 1 and anchor != header:
        anchor = units.from_last_markup(header.removesuffix(anchor)) + anchor
    return anchor


def _write_reasoning(writer: ProbeWriter) -> str | None:
    """Some templates write reasoning only before a call, or only when told to think."""
    with_content = make_reply(content=CONTENT, reasoning=REASONING)
    return (
        writer.write_turn(with_content)
        or writer.write_turn(make_reply({KEY: VALUE}, reasoning=REASONING))
        or writer.write_turn(with_content, enable_thinking=True)
    )


def _split_reasoning(turn: str, header: str, units: Units) -> Markers:
    before, _, after = turn.partition(REASONING)
    opener = before[len(header) :]
    closer = units.split(after.lstrip())[0]
    if not units.is_markup(closer):
        closer = after.partition(CONTENT)[0].strip()
    rest = after.partition(closer)[2].lstrip()
    return opener if opener.strip() else units.from_last_markup(before), after.removesuffix(rest)


def _guess_reasoning(prompt: str, header: str, units: Units, added: set[str]) -> Markers | None:
    """For a template that writes no reasoning, though its model may."""
    if any(tag in added or tag in prompt for tag in map(str.strip, USUAL_REASONING)):
        return USUAL_REASONING
    # A generation prompt that ends in an empty block switches reasoning off.
    closer = units.from_last_markup(block := prompt[len(header) :])
    opener = block.removesuffix(closer)
    return (
        (opener, "\n" + closer) if units.find_tokens(opener) and len(opener.split()) == 1 else None
    )


def _surround_content(
    writer: ProbeWriter, header: str, reasoning: Markers | None, reply: Message
) -> tuple[str, str]:
    """The text between any reasoning and the content, and that after the content."""
    written = writer.write(reply, header)
    before, _, after = (written.text if written else "").partition(CONTENT)
    for marker in map(str.strip, reasoning or ()):
        before = before.partition(marker)[2].lstrip() if marker in before else before
    return ("", "") if VALUE in before else (before, after)


def _cut_at_reasoning(header: str, reasoning: Markers | None) -> str:
    for marker in reasoning or ():
        before, found, _ = header.rpartition(marker.strip())
        # The same token may close the question, at the header's very start or after a quote.
        header = before if found and any(map(str.isalnum, before)) else header
    return header
