"""Step 4: the layout, which says of each part of a chat what it is and whose it is."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from .chat_frames import Habits
from .chat_messages import NO_MESSAGE
from .chat_placeholders import OPENING, PLACEHOLDER, SHIELD, TAG_END, TAG_START, Sealed, Slot
from .chat_rendering import Renderer
from .chat_spans import PLACEHOLDER_SIZE, Bridges, Reader, Span
from .chat_stand_ins import ASIDES
from .chat_values import dump_json
from .plain_text import CUT, ESCAPE, ChatError, match_any

_STRAY_MARKS = re.compile(f"[\ud800-\udfff]|{ESCAPE}")


@dataclass(slots=True)
class Part:
    # A control token or marker, the template's own text, a message's text or audio codes, or the
    # end of one tokenizer call and the start of the next.
    kind: Literal["token", "text", "slot", "cut"]
    text: str  # The token's spelling or the text. For a slot, the field that fills it.
    message: int  # A position in the conversation, or NO_MESSAGE.
    sampled: bool  # Whether the model generates it. Known only where labels were asked for.
    slot: Slot | None = None
    muted: bool = False  # It belongs to a part of a message that is not to be trained.


class Loss(NamedTuple):
    """Something given that the template did not write."""

    field: str
    message: int = NO_MESSAGE


@dataclass(slots=True)
class Layout:
    parts: list[Part]
    losses: list[Loss]
    replies: list[int]  # The positions of the messages that are replies.
    clock: dict[str, str]  # It holds only while these date formats give these texts,
    compared: list[int]  # and only for a chat in which these texts differ from each other.
    is_exact: bool  # If not, the template looked at the texts, and another chat may not fit.

    def measure(self) -> int:
        """Roughly how many bytes it takes to keep, with its compiled form."""
        return sum([400 + 6 * len(part.text) for part in self.parts])


class Tokens:
    """Finds the control tokens and markers in a rendered chat."""

    def __init__(self, ids: Mapping[str, int]) -> None:
        self.ids = ids
        token = f"(?:{match_any(ids)})(?!{SHIELD})"
        self.pattern = re.compile(f"({token})")
        others = f"{PLACEHOLDER.pattern[1:-1]}|{TAG_START}|{TAG_END}|{CUT}"
        self.split = re.compile(f"({others}|{token})").split


def lay_out(renderer: Renderer, tokens: Tokens, bridges: Bridges) -> Layout:
    request, habits, messages = renderer.request, renderer.habits, renderer.conversation.messages
    replies = [at for at, message in enumerate(messages) if message["role"] in habits.reply_roles]
    reader = Reader(renderer, renderer.render_whole(), tokens.pattern)
    losses = _find_losses(renderer, reader, replies)
    if replies[-1:] == [len(messages) - 1] and request.ending != "prompt":
        rendered = reader.rendered
        if request.as_sampled or any(loss.field == "system" for loss in losses):
            rendered = reader.with_last_prompt()
        if request.train_on and (end := reader.get_reply_end(replies[-1])).opens_next:
            rendered += "" if rendered.endswith(end.last or "") else end.last or ""
        if rendered != reader.rendered:
            reader = Reader(renderer, rendered, tokens.pattern)
            losses = _find_losses(renderer, reader, replies)
    sampled: dict[int, Span] = {}
    if (request.train_on or request.mask) and not renderer.trace.marks_tags:
        unwritten = {at for field, at in losses if field != "reasoning"} - reader.texts.keys()
        try:
            sampled = reader.find_sampled([at for at in replies if at not in unwritten], bridges)
        except ChatError:
            if all(request.accepts(*loss) or loss.field == "reasoning" for loss in losses):
                raise
            # The loss is the cause, and makes the better error.
            renderer.trace.is_exact = False
    parts = list(_list_parts(renderer, reader, tokens, sampled))
    trace = renderer.trace
    is_exact = trace.is_exact and not trace.new_constants
    return Layout(parts, losses, replies, trace.clock, sorted(trace.compared), is_exact)


def _list_parts(
    renderer: Renderer, reader: Reader, tokens: Tokens, sampled: dict[int, Span]
) -> Iterator[Part]:
    # Each change is a position, a setting and its new value. Those at one position go in order.
    changes: list[tuple[int, int, str, Any]] = []
    for position, message in reader.find_owners(sampled):
        changes.append((position, len(changes), "owner", message))
    for message, span in sampled.items():
        if span.start < span.end:
            changes += [(span.start, len(changes), "reply", message), (span.end, -1, "reply", None)]
    for span in _find_muted(renderer, reader):
        changes += [(span.start, len(changes), "muted", True), (span.end, -1, "muted", False)]
    changes = sorted([*changes, (len(reader.rendered) + 1, 0, "owner", NO_MESSAGE)], reverse=True)
    state: dict[str, Any] = {"owner": NO_MESSAGE, "reply": None, "muted": False}
    owner, is_sampled, muted, in_tags, position = NO_MESSAGE, False, False, False, 0
    for at, piece in enumerate(tokens.split(reader.rendered)):
        is_text = at % 2 == 0 or (piece not in tokens.ids and piece[0] not in _MARK_INITIALS)
        while piece:
            while changes[-1][0] <= position:
                _, _, name, state[name] = changes.pop()
                is_sampled, muted = state["reply"] is not None, state["muted"]
                owner = state["reply"] if is_sampled else state["owner"]
            size = min(len(piece), changes[-1][0] - position) if is_text else len(piece)
            text, piece, position = piece[:size], piece[size:], position + size
            if is_text:
                text = text if text.isascii() else _STRAY_MARKS.sub("", text)
                yield Part("text", text, owner, is_sampled or in_tags, None, muted)
            elif text in tokens.ids:
                yield Part("token", text, owner, is_sampled or in_tags, None, muted)
            elif text == CUT:
                yield Part("cut", "", owner, is_sampled or in_tags, None, muted)
            elif text[0] != OPENING:
                in_tags = text == TAG_START
            elif slot := renderer.trace.slots.get(text):
                origin = renderer.origins[slot.text]
                if is_sampled and origin.message != owner and origin.field not in ASIDES:
                    raise reader.refuse(owner, "writes another message's text inside this reply")
                is_own = origin.field in ASIDES or origin.message in reader.texts
                message = owner if is_own else origin.message
                yield Part("slot", origin.field, message, is_sampled or in_tags, slot, muted)


_MARK_INITIALS = OPENING + TAG_START[0] + TAG_END[0] + CUT[0]


def _find_muted(renderer: Renderer, reader: Reader) -> Iterator[Span]:
    """The parts of messages that are not to be trained, with the markers at their edges."""
    rendered, start, end = reader.rendered, None, 0
    for position, text in reader.places:
        muted = renderer.origins[text].muted
        if muted is None and start is not None:
            yield Span(start, end)
            start = None
        elif muted is not None:
            before, after = muted
            end = position + PLACEHOLDER_SIZE
            if start is None:
                kept = (t for t in (before, before.lstrip()) if rendered.endswith(t, 0, position))
                start = position - len(next(kept, ""))
            end += len(
                next((t for t in (after, after.rstrip()) if rendered.startswith(t, end)), "")
            )
    if start is not None:
        yield Span(start, end)


def _find_losses(renderer: Renderer, reader: Reader, replies: list[int]) -> list[Loss]:
    habits, messages = renderer.habits, renderer.conversation.messages
    written, losses = {text for _, text in reader.places}, []
    documents = {
        renderer.origins[t].message for t in written if renderer.origins[t].field == "documents"
    }
    for text, origin in enumerate(renderer.origins):
        at, field = origin.message, str(origin.field)
        if text in written or field == "id":
            continue
        renderer.trace.is_exact &= not origin.is_number  # It may have been computed with.
        if field == "documents":
            losses += [] if at in documents else [Loss(field)]
            continue
        if field == "content" and messages[at]["role"] in habits.reply_roles:
            is_old = "tool_calls" in messages[at] and at < len(messages) - 1
            if origin.is_early or (is_old and habits.call_text_is_reasoning):
                field = "reasoning"
        losses.append(Loss(field, at))
    losses += _find_lost_calls(renderer, habits)
    if _loses_tools(renderer, reader.rendered):
        losses.append(Loss("tools"))
    return sorted(dict.fromkeys(losses), key=lambda loss: loss.message)


def _find_lost_calls(renderer: Renderer, habits: Habits) -> list[Loss]:
    """A call with no argument to hide leaves no placeholder, so it is looked for by a new name."""
    bare: dict[tuple[int, int], str] = {}
    for at, message in enumerate(renderer.messages):
        for number, call in enumerate(message.get("tool_calls", ())):
            arguments = call["function"]["arguments"]
            if not (isinstance(arguments, Sealed) or OPENING in dump_json(arguments, "the call")):
                bare[at, number] = f"zq{len(bare)}qz"

    def rename(messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        for (at, number), name in bare.items():
            calls = list(messages[at]["tool_calls"])
            calls[number] = {
                **calls[number],
                "function": {**calls[number]["function"], "name": name},
            }
            messages[at] = {**messages[at], "tool_calls": calls}
        return messages

    if not bare:
        return []
    shown = renderer.render(len(renderer.messages), renderer.request.ending == "prompt", rename)
    if renderer.request.ending not in ("prompt", "closed"):  # It is cut before the last calls.
        shown = shown.partition(bare.get((len(renderer.messages) - 1, 0), OPENING * 2))[0]
    names = set(re.findall(r"zq\d+qz", shown))
    return [Loss("tool_calls", at) for (at, _), name in bare.items() if name not in names]


def _loses_tools(renderer: Renderer, rendered: str) -> bool:
    tools = renderer.variables["tools"]
    if not tools or isinstance(tools[0], Sealed):  # Then its placeholder tells.
        return False
    names = (tool.get("function", tool)["name"].replace(SHIELD, "") for tool in tools)
    plain = rendered.replace(SHIELD, "")
    spellings = ((name, json.dumps(name)[1:-1]) for name in names)
    return not any(renderer.habits.tool_forms) or not all(
        a in plain or b in plain for a, b in spellings
    )
