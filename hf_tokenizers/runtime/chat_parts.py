"""A layout as a list of typed parts, each with its message. Ids and labels do not need this."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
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
    owners = sorted(
        _find_owners(layout, opener_starts, roles, ends_with_prompt), key=lambda owner: owner[0]
    )
    token_at = {token.start: token for token in tokens}
    slot_at = {position: number for number, position in enumerate(layout.slots[:-1])}
    bounds = {0, len(text), *token_at, *slot_at, *(position + 1 for position in slot_at)}
    bounds.update(token.end for token in tokens)
    bounds.update(position for position, _ in owners)
    bounds.update(edge for span in layout.sampled for edge in (span.start, span.end))

    parts = []
    waiting_owners, waiting_spans = owners[::-1], layout.sampled[::-1]
    owner = NO_MESSAGE
    covered = 0
    for start, end in pairwise(sorted(bounds)):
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
    sampled = {
        span.message: span for span in reversed(layout.sampled) if span.message != NO_MESSAGE
    }
    owners = [(0, NO_MESSAGE)]
    previous, position = NO_MESSAGE, 0

    def list_openers(end: int) -> list[int]:
        return opener_starts[bisect_left(opener_starts, position) : bisect_left(opener_starts, end)]

    for at, text in texts.items():
        if starts := list_openers(text.start):
            owners += _pair_from_the_end(starts, range(previous + 1, at + 1))
        elif previous != NO_MESSAGE and roles[previous] in SYSTEM_ROLES:
            # The system text is folded into this turn, so the header is this message's.
            header = owners.pop()[0] if len(owners) > 1 else texts[previous].start
            owners += [(header, at), (texts[previous].start, previous), (text.start, at)]
        elif previous in sampled:
            owners.append((position, at))
        else:
            gap = layout.skeleton[position : sampled.get(at, text).start]
            owners.append((position + len(gap.rstrip()), at))
        previous = at
        position = max(position, text.end, sampled.get(at, text).end)

    starts = list_openers(len(layout.skeleton))
    textless = list(range(previous + 1, len(roles)))
    if textless and not sampled:
        if ends_with_prompt:
            textless.append(NO_MESSAGE)
        return [*owners, *_pair_from_the_end(starts, textless)]
    return [*owners, *zip(starts, [*textless, NO_MESSAGE], strict=False)]


def _pair_from_the_end(starts: Sequence[int], messages: Sequence[int]) -> Iterator[Owner]:
    """A default system turn has no message, and a folded one no turn. Both stand at the front."""
    count = min(len(starts), len(messages))
    return zip(starts[len(starts) - count :], messages[len(messages) - count :], strict=True)
