"""Step 4: the layout, which says where each text stands in a chat and what the model samples.

It holds no message's text, so it can serve another chat of the same shape. Positions count the
characters of its `skeleton`, in which each text is one `SLOT`.
"""

from __future__ import annotations

import re
from dataclasses import dataclass, field

from .chat_conversation import NO_MESSAGE
from .chat_rendering import Rendering, list_slots
from .chat_spelling import SLOT, TAG_END, TAG_START
from .chat_tagged_text import ASIDES, Origin

_TAG = re.compile(f"([{TAG_START}{TAG_END}])")


@dataclass(slots=True, order=True)
class Span:
    """A stretch of the skeleton that belongs to one message."""

    message: int
    start: int
    end: int


@dataclass(slots=True)
class Layout:
    gaps: list[str]  # The template's own text, with its claimed tokens, around the slots.
    origins: list[Origin]  # What fills each slot.
    skeleton: str
    slots: list[int]  # The position of each slot, and then the end of the skeleton.
    replies: list[int]  # The positions of the messages that are replies.
    # What the model generates, where labels were asked for. A reply can have several spans.
    sampled: list[Span] = field(default_factory=list)

    def list_texts(self) -> list[Span]:
        """Each run of slots that one message fills, from its first slot to its last."""
        runs = []
        message = NO_MESSAGE
        start = last = 0
        for origin, position in zip(self.origins, self.slots, strict=False):
            if origin.field in ASIDES:
                continue
            if origin.message != message:
                runs.append(Span(message, start, last + 1))
                message = origin.message
                start = position
            last = position
        runs.append(Span(message, start, last + 1))
        return runs[1:]  # The first is the empty one from before any message.


def lay_out(rendering: Rendering, replies: list[int]) -> Layout:
    gaps = rendering.gaps
    return Layout(gaps, rendering.origins, SLOT.join(gaps), list_slots(gaps), replies)


def lay_out_by_generation_tags(rendering: Rendering, replies: list[int]) -> Layout:
    """A layout in which whatever stood inside `{% generation %}` counts as sampled."""
    untagged = [_TAG.sub("", gap) for gap in rendering.gaps]
    layout = lay_out(Rendering(untagged, rendering.texts), replies)
    start = position = 0
    for piece in _TAG.split(SLOT.join(rendering.gaps)):
        if piece == TAG_START:
            start = position
        elif piece == TAG_END:
            layout.sampled.append(Span(NO_MESSAGE, start, position))
        else:
            position += len(piece)
    return layout
