"""What is trained: what the model samples, less what `train_on` and weights leave out."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter

from .chat_layout import Layout
from .chat_packing import Place
from .chat_rows import Chat
from .chat_spelling import PRIVATE, SLOT
from .plain_text import ChatError

Range = tuple[int, int]  # A start and an end in the skeleton.


def select_edges(chat: Chat) -> list[Place]:
    """Where training starts and stops, in turn."""
    layout, train_on = chat.plan.layout, chat.request.train_on
    spans = layout.sampled
    if train_on == "last":
        spans = [span for span in spans if span.message == layout.replies[-1]]
    chosen = [(span.start, span.end) for span in spans]
    if train_on == "all":
        chosen = [(0, len(layout.skeleton))]

    messages = chat.conversation.messages
    untrained = {at for at, message in enumerate(messages) if "weight" in message}
    left_out = list(_find_untrained_parts(layout))
    if untrained:
        left_out += _find_messages(chat, untrained)
    if left_out:
        chosen = list(_subtract(chosen, sorted(left_out)))

    edges = place_ranges(chat, chosen)
    if train_on and (not edges or len(untrained) == len(messages)):
        raise ChatError(
            f"nothing to train: train_on={train_on!r} selects no message with a weight above 0",
            "nothing to train",
        )
    return edges


def place_ranges(chat: Chat, ranges: Iterable[Range]) -> list[Place]:
    """The edges of the tokens that hold any of these ranges, and nothing of another message."""
    layout, place = chat.plan.layout, chat.plan.packing.place
    skeleton = layout.skeleton
    edges: list[Place] = []
    previous_end = None
    for start, end in ranges:
        if start == end:
            continue
        if start == previous_end:
            edges.pop()
        else:
            follows_text = skeleton[start - 1 : start] == SLOT
            edges.append(place(start, follows_text and _follows_other_message(layout, start)))
        gives_space_away = skeleton[end - 1] == " " and _starts_word(skeleton[end : end + 1])
        edges.append(place(end, not gives_space_away))
        previous_end = end
    return edges


def _follows_other_message(layout: Layout, position: int) -> bool:
    """Whether the slot just before `position` is not part of the reply that is sampled there."""
    origin = layout.origins[bisect_left(layout.slots, position - 1)]
    span = bisect_left(layout.sampled, position + 1, key=lambda each: each.end)
    return not any(each.message == origin.message for each in layout.sampled[span : span + 1])


def _starts_word(character: str) -> bool:
    """A space before a word goes into that word's token, which is the next turn's."""
    return bool(character.strip()) and not PRIVATE.match(character)


def _find_untrained_parts(layout: Layout) -> Iterator[Range]:
    """The parts of messages that have weight 0, with the markers at their edges."""
    if not any(map(attrgetter("untrained"), layout.origins)):
        return
    skeleton = layout.skeleton
    slots = zip(layout.slots, (origin.untrained for origin in layout.origins), strict=False)
    for _, run in groupby(slots, lambda slot: slot[1] is None):
        untrained = [(position, edges) for position, edges in run if edges]
        if not untrained:
            continue
        start, (before, _) = untrained[0]
        last, (_, after) = untrained[-1]
        end = last + 1
        # The template may have trimmed the part.
        before = next(t for t in (before, before.lstrip(), "") if skeleton.endswith(t, 0, start))
        after = next(t for t in (after, after.rstrip(), "") if skeleton.startswith(t, end))
        yield start - len(before), end + len(after)


def _find_messages(chat: Chat, messages: set[int]) -> Iterator[Range]:
    parts = chat.list_parts()
    ends = [*(part.start for part in parts[1:]), len(chat.plan.layout.skeleton)]
    for part, end in zip(parts, ends, strict=False):
        if part.message in messages:
            yield part.start, end


def _subtract(ranges: list[Range], holes: list[Range]) -> Iterator[Range]:
    """Both are in order."""
    waiting = holes[::-1]
    for start, end in ranges:
        while waiting and waiting[-1][0] < end:
            hole_start, hole_end = waiting[-1]
            if start < hole_start:
                yield start, hole_start
            start = max(start, hole_end)
            if hole_end > end:
                break
            waiting.pop()
        if start < end:
            yield start, end
