"""What a template left out of a chat. That is an error, unless the caller accepts it."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from itertools import filterfalse
from typing import NamedTuple

from .chat_conversation import KNOWN_ROLES, NO_MESSAGE, Conversation, Request, name_message
from .chat_profile import TemplateProfile
from .chat_tagged_text import Blend, Excerpt, Origin, plain
from .plain_text import ChatError

_JSON_PUNCTUATION = str.maketrans("", "", '{}[]"')


class Loss(NamedTuple):
    """Something given that the template did not write."""

    field: str  # As `drop` names it.
    message: int = NO_MESSAGE


def find_losses(
    required: list[Origin],
    origins: list[Origin],
    conversation: Conversation,
    profile: TemplateProfile,
) -> list[Loss]:
    """`origins` are those of the texts that came out."""
    written = set(origins)
    lost = list(filterfalse(written.__contains__, required))
    if not lost:
        return []
    written.update(_list_shared_sources(origins))
    lost = [origin for origin in lost if not _is_written(origin, written)]
    losses = dict.fromkeys([_name_loss(origin, conversation, profile) for origin in lost])
    return sorted(losses, key=lambda loss: loss.message)


def _list_shared_sources(origins: list[Origin]) -> Iterator[Origin]:
    """The tools of which any excerpt or blend came out."""
    waiting = [origin for origin in origins if type(origin) is not Origin]
    while waiting:
        origin = waiting.pop()
        if isinstance(origin, Excerpt) and origin.field == "tools":
            waiting.append(origin.whole)
        elif isinstance(origin, Blend):
            waiting += origin.sources
        elif origin.field == "tools":
            yield origin


def _is_written(origin: Origin, written: set[Origin]) -> bool:
    """Whether it came out: whole, part by part, in a blend, or in excerpts that cover it."""
    if origin in written:
        return True
    if origin.parts is not None and all(_is_written(part, written) for part in origin.parts):
        return True
    if not origin.heirs:
        return False
    family = [origin]
    for member in family:
        family += [heir for heir in member.heirs if heir not in written]
    for member in reversed(family):  # Heirs before their sources.
        if _is_covered(member, written):
            written.add(member)
    return origin in written


def _is_covered(origin: Origin, written: set[Origin]) -> bool:
    if any(isinstance(heir, Blend) and heir in written for heir in origin.heirs):
        return True
    by_text: defaultdict[int, list[Excerpt]] = defaultdict(list)  # An edit keeps the origin.
    for heir in origin.heirs:
        if isinstance(heir, Excerpt):
            by_text[id(heir.text)].append(heir)
    return any(_leave_nothing_out(excerpts, written) for excerpts in by_text.values())


def _leave_nothing_out(excerpts: list[Excerpt], written: set[Origin]) -> bool:
    """All of them are from one text."""
    text = plain(excerpts[0].text)
    rest = ""
    position = 0
    for start, end in sorted((each.start, each.end) for each in excerpts if each in written):
        rest += text[position:start]
        position = max(position, end)
    rest += text[position:]
    for separator in {excerpt.separator for excerpt in excerpts}:
        rest = rest.replace(separator, "")
    if excerpts[0].field in ("tool_calls", "tool_results"):
        rest = rest.translate(_JSON_PUNCTUATION)  # It may write the brackets itself.
    return not rest.strip()


def _name_loss(origin: Origin, conversation: Conversation, profile: TemplateProfile) -> Loss:
    at = origin.message
    if origin.field == "call_name":
        return Loss("tool_calls", at)
    if origin.field == "content" and profile.reasoning.covers_call_text:
        is_history = at < len(conversation.messages) - 1
        if is_history and "tool_calls" in conversation.messages[at]:
            return Loss("reasoning", at)
    return Loss(origin.field, at)


def refuse_losses(
    losses: list[Loss],
    conversation: Conversation,
    replies: list[int],
    request: Request,
    profile: TemplateProfile,
) -> None:
    """Raise for the first that the caller has not accepted, and that is not old reasoning."""
    messages = conversation.messages
    for field, at in losses:
        if request.accepts(field, at):
            continue
        is_last = at == len(messages) - 1 and request.ending != "prompt"
        if field != "reasoning" or is_last:
            raise _explain(Loss(field, at), conversation, is_rewritten=False)
        is_chosen = request.train_on != "last" or at == replies[-1]
        if request.train_on and is_chosen and "weight" not in messages[at]:
            raise _explain(Loss(field, at), conversation, profile.reasoning.is_written)


def _explain(loss: Loss, conversation: Conversation, is_rewritten: bool) -> ChatError:
    field, at = loss
    advice = f"accept that with drop=[{field!r}]"
    cause = f"lost {field.replace('_', ' ')}"
    if at == NO_MESSAGE:
        return ChatError(f"the chat template does not write `{field}` in full; {advice}", cause)
    if is_rewritten:
        advice = f"use encode_turns, which gives it a row of its own, or {advice}"
        cause = "rewritten history"
    role = conversation.messages[at]["role"]
    if role not in KNOWN_ROLES:
        advice = f"use a role that it knows, such as user or assistant, or {advice}"
    what = {"reasoning": "reasoning", "tool_calls": "`tool_calls`"}.get(field, "text")
    problem = f"the chat template leaves out the {what} of this {role:.64} message; {advice}"
    return ChatError(problem, cause).at(name_message(conversation.indices[at]))
