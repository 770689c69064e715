"""A layout as a list of typed parts, each with its message. Ids and labels do not need this."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from operator import itemgetter
from typing import Literal, NamedTuple

from .chat_conversation import NO_MESSAGE, SYSTEM_ROLES
from .chat_layout import Layout, Span
from .chat_profile import TemplateProfile
from .chat_spelling import Token
from .chat_tagged_text import ASIDES
from .plain_text import CUT, ESCAPE

Owner = tuple[int, int]  # A position, and the message that owns what follows it.


class Part(NamedTuple):
    # A control token or marker, the template's own text, a message's text or audio codes, or the
    # end of one tokenizer call and the start of the next.
    kind: Literal["token", "text", "slot", "cut"]
    text: str  # The token's spelling or the text. For a slot, the field that fills it.
    start: int  # Its position in the skeleton.
    message: int  # A position in the conversation, or NO_MESSAGE.
    sampled: bool  # Whether the model generates it. Known only where labels were asked for.
    slot: int | None = None  # Which of the chat's texts fills it.


def list_parts(
    layout: Layout,
    tokens: list[Token],
    roles: Sequence[str],
    profile: TemplateProfile,
    ends_with_prompt: bool,
) -> list[Part]:
    """`tokens` are those of the skeleton that get an id, and its cuts."""
    opener_starts = [token.start for token in tokens if token.name in profile.turns.openers]
    text = profile.template.spelling.restore(layout.skeleton)
    owners = _find_owners(layout, opener_starts, roles, ends_with_prompt)
    owners.sort(key=itemgetter(0))
    token_at = {token.start: token for token in tokens}
    slot_at = {position: number for number, position in enumerate(layout.slots[:-1])}

    parts = []
    waiting_owners = owners[::-1]
    waiting_spans = layout.sampled[::-1]
    owner = NO_MESSAGE
    covered = 0
    for start, end in pairwise(_list_bounds(layout, tokens, owners, len(text))):
        if start < covered:
            continue
        while waiting_owners and waiting_owners[-1][0] <= start:
            owner = waiting_owners.pop()[1]
        while waiting_spans and waiting_spans[-1].end <= start:
            waiting_spans.pop()
        is_sampled = bool(waiting_spans) and waiting_spans[-1].start <= start
        message = owner
        if is_sampled and waiting_spans[-1].message != NO_MESSAGE:
            message = waiting_spans[-1].message
        if token := token_at.get(start):
            covered = token.end
            if token.name == CUT:
                parts.append(Part("cut", "", start, message, is_sampled))
            else:
                parts.append(Part("token", token.name, start, message, is_sampled))
        elif start in slot_at:
            origin = layout.origins[slot_at[start]]
            if origin.field not in ASIDES:
                message = origin.message
            parts.append(Part("slot", origin.field, start, message, is_sampled, slot_at[start]))
        else:
            own_text = text[start:end].replace(ESCAPE, "")
            parts.append(Part("text", own_text, start, message, is_sampled))
    return parts


def _list_bounds(layout: Layout, tokens: list[Token], owners: list[Owner], size: int) -> list[int]:
    """Every position at which one part may end and the next begin, in order."""
    bounds = {0, size}
    for token in tokens:
        bounds.update((token.start, token.end))
    for position in layout.slots[:-1]:
        bounds.update((position, position + 1))
    for span in layout.sampled:
        bounds.update((span.start, span.end))
    bounds.update(position for position, _ in owners)
    return sorted(bounds)


def _locate_messages(layout: Layout, roles: Sequence[str]) -> dict[int, Span]:
    """The first run of each message's text, for the messages that stand in order."""
    found: dict[int, Span] = {}
    for text in layout.list_texts():
        found.setdefault(text.message, text)
    in_order = dict(sorted(found.items()))
    # A template may move system text to the front, or to the last question.
    others = [at for at in in_order if roles[at] not in SYSTEM_ROLES]
    for at in in_order.keys() - others:
        count = bisect_left(others, at)
        is_early = count > 0 and found[at].start < found[others[count - 1]].end
        is_late = count < len(others) and found[at].end > found[others[count]].start
        if is_early or is_late:
            del in_order[at]
    return in_order


def _find_owners(
    layout: Layout, opener_starts: list[int], roles: Sequence[str], ends_with_prompt: bool
) -> list[Owner]:
    """Where each message starts: at the token that opens its turn, if it has one."""
    texts = _locate_messages(layout, roles)
    sampled = _locate_replies(layout)
    owners = [(0, NO_MESSAGE)]
    previous = NO_MESSAGE
    position = 0  # Where the previous message ends.
    for at, text in texts.items():
        span = sampled.get(at, text)
        if starts := _list_between(opener_starts, position, text.start):
            owners += _pair_from_the_end(starts, range(previous + 1, at + 1))
        elif previous != NO_MESSAGE and roles[previous] in SYSTEM_ROLES:
            _add_folded_turn(owners, texts[previous], text)
        elif previous in sampled:
            owners.append((position, at))
        else:
            gap = layout.skeleton[position : span.start]
            owners.append((position + len(gap.rstrip()), at))
        previous = at
        position = max(position, text.end, span.end)

    # The turns that are left belong to messages with no text, and to the generation prompt.
    starts = _list_between(opener_starts, position, len(layout.skeleton))
    textless = list(range(previous + 1, len(roles)))
    if textless and not sampled:
        if ends_with_prompt:
            textless.append(NO_MESSAGE)
        owners += _pair_from_the_end(starts, textless)
    else:
        owners += zip(starts, [*textless, NO_MESSAGE], strict=False)
    return owners


def _locate_replies(layout: Layout) -> dict[int, Span]:
    """The first sampled span of each reply."""
    found: dict[int, Span] = {}
    for span in layout.sampled:
        if span.message != NO_MESSAGE:
            found.setdefault(span.message, span)
    return found


def _list_between(positions: list[int], start: int, end: int) -> list[int]:
    """Those of the sorted `positions` that lie from `start` up to `end`."""
    return positions[bisect_left(positions, start) : bisect_left(positions, end)]


def _add_folded_turn(owners: list[Owner], system: Span, text: Span) -> None:
    """System text is folded into the turn of `text`, whose message then takes over the header."""
    header = system.start
    if len(owners) > 1:
        header, _ = owners.pop()
    owners.append((header, text.message))
    owners.append((system.start, system.message))
    owners.append((text.start, text.message))


def _pair_from_the_end(starts: Sequence[int], messages: Sequence[int]) -> Iterator[Owner]:
    """A default system turn has no message, and a folded one no turn. Both stand at the front."""
    count = min(len(starts), len(messages))
    return zip(starts[len(starts) - count :], messages[len(messages) - count :], strict=True)
