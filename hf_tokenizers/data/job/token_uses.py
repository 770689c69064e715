"""Counting what a chat's tokens go to: replies, reasoning, or tools.

Agent chats each have a layout of their own, so this works on a few stretches of each message, and
never lists a layout's parts.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

from ...runtime.chat_cache import Cache, Table
from ...runtime.chat_layout import Span
from ...runtime.chat_packing import Place, get_position
from ...runtime.chat_profile import TemplateProfile
from ...runtime.chat_rows import Chat, Plan, Row
from ...runtime.chat_spelling import SLOT, THINK_END
from .report import Counts

# The names of fields of `Counts`.
_REPLY = "reply_tokens"
_REASONING = "reasoning_tokens"
_TOOL = "tool_tokens"
_TEXTS = ("system", "content", "reasoning", "call_name")

Stretch = tuple[int, int, str]  # Its start and end in a skeleton, and its use.


class _Runs(NamedTuple):
    """A layout's stretches that have a use, in order."""

    uses: list[str]
    bounds: list[Place]  # The start and the end of each.
    only_replies: bool  # Whether the trained tokens are all that has a use, and are replies.


class _Marks(NamedTuple):
    """Where the tokens lie in some of the template's own text. Each is -1 if there is none."""

    first_start: int
    last_end: int
    last_opener: int


_KnownMarks = Table[tuple[TemplateProfile, str], _Marks]


class TokenUses:
    def __init__(self, counts: Counts, cache: Cache) -> None:
        self._counts = counts
        self._runs: dict[Plan, _Runs] = {}
        self._marks: _KnownMarks = cache.make_table()

    def count(self, row: Row, start: int = 0) -> None:
        """Add the tokens from `start` on."""
        runs = self._runs.get(row.chat.plan)
        if runs is None:
            runs = _RunFinder(row.chat, self._marks).find()
            self._runs[row.chat.plan] = runs
        if runs.only_replies and not start:  # Most chats, and located already.
            self._counts.reply_tokens += sum(row.trained[1::2]) - sum(row.trained[::2])
            return
        totals = vars(self._counts)
        bounds = row.locate_places(runs.bounds)
        counted = start  # A token that lies across two stretches is the first one's.
        for use, first, end in zip(runs.uses, bounds[::2], bounds[1::2], strict=True):
            if end > counted:
                totals[use] += end - max(first, counted)
                counted = end

    def forget_layouts(self) -> None:
        """Call it after each piece of input, so that no layout outlives its rows."""
        self._runs.clear()


class _RunFinder:
    """Finds the stretches of one layout."""

    def __init__(self, chat: Chat, known: _KnownMarks) -> None:
        self._plan = chat.plan
        self._layout = chat.plan.layout
        self._messages = chat.conversation.messages
        self._known = known
        self._think_end = chat.plan.profile.template.spelling.claim(THINK_END)
        self._slots: defaultdict[str, list[int]] = defaultdict(list)  # Positions, by field.
        for origin, position in zip(self._layout.origins, self._layout.slots, strict=False):
            self._slots[origin.field].append(position)

    def find(self) -> _Runs:
        stretches = [*self._list_tools(), *self._list_results()]
        for span in self._layout.sampled:
            stretches += self._divide_reply(span)
        stretches.sort()
        uses = [use for _, _, use in stretches]
        edges = {get_position(edge): edge for edge in self._plan.edges}
        place = self._plan.packing.place
        bounds = []
        for start, end, _ in stretches:
            bounds.append(edges.get(start) or place(start))
            bounds.append(edges.get(end) or place(end, rounds_up=True))
        only_replies = {_REPLY}.issuperset(uses) and bounds == list(self._plan.edges)
        return _Runs(uses, bounds, only_replies)

    def _divide_reply(self, span: Span) -> list[Stretch]:
        """All of a reply with calls is theirs, apart from its reasoning and its text."""
        inner = self._list_reasoning(span)
        use = _REPLY
        if "tool_calls" in self._messages[span.message]:
            use = _TOOL
            start = max([span.start, *(end for _, end, _ in inner)])
            inner += [(at, at + 1, _REPLY) for at in self._list_slots("content", start, span.end)]
        stretches = []
        position = span.start
        for stretch in inner:
            if position < stretch[0]:
                stretches.append((position, stretch[0], use))
            stretches.append(stretch)
            position = stretch[1]
        if position < span.end:
            stretches.append((position, span.end, use))
        return stretches

    def _list_reasoning(self, span: Span) -> list[Stretch]:
        """The markers around reasoning count too, but not the empty block that some write."""
        skeleton = self._layout.skeleton
        closer = skeleton.rfind(self._think_end, span.start, span.end)
        if closer >= 0 and skeleton.find(SLOT, span.start, closer) >= 0:
            return [(span.start, closer + len(self._think_end), _REASONING)]
        slots = self._list_slots("reasoning", span.start, span.end)
        return [(at, at + 1, _REASONING) for at in slots]

    def _list_slots(self, field: str, start: int, end: int) -> list[int]:
        slots = self._slots[field]
        return slots[bisect_left(slots, start) : bisect_left(slots, end)]

    def _list_results(self) -> Iterator[Stretch]:
        """The turns of results, from the token that opens them to the one that opens the next."""
        if not self._slots["tool_results"]:
            return
        length = len(self._layout.skeleton)
        texts = self._layout.list_texts()
        results = [text for text in texts if self._messages[text.message]["role"] == "tool"]
        others = [text for text in texts if self._messages[text.message]["role"] != "tool"]
        others += self._layout.sampled
        ends = sorted([0, *(span.end for span in others)])
        starts = sorted([*(span.start for span in others), length])
        covered = 0
        for result in results:
            if result.start < covered:  # It answers another call of the same reply.
                continue
            before = ends[bisect_left(ends, result.start + 1) - 1]
            covered = starts[bisect_left(starts, result.end)]
            last_result = self._list_slots("tool_results", before, covered)[-1:]
            after = max([result.end, *(at + 1 for at in last_result)])
            start = self._find_opener(before, result.start, default=before)
            yield start, self._find_opener(after, covered, default=covered), _TOOL

    def _find_opener(self, start: int, end: int, default: int) -> int:
        opener = self._read(self._layout.skeleton[start:end]).last_opener
        if opener < 0:
            return default
        return start + opener

    def _list_tools(self) -> list[Stretch]:
        """The template's text around each tool counts too, up to a token or a message's text."""
        if not self._slots["tools"]:
            return []
        layout = self._layout
        # Some templates have a slot for each description. After the tools, such slots are ids.
        limit = self._find_next_text(self._slots["tools"][-1])
        stretches: list[Stretch] = []
        for position in sorted(self._slots["tools"] + self._list_slots("setting", 0, limit)):
            number = bisect_left(layout.slots, position)
            before, after = layout.gaps[number : number + 2]
            start = position - len(before) + max(self._read(before).last_end, 0)
            size = self._read(after).first_start
            if size < 0:
                size = len(after)
            if stretches and start <= stretches[-1][1]:
                start = stretches.pop()[0]
            stretches.append((start, position + 1 + size, _TOOL))
        return [each for each in stretches if self._list_slots("tools", each[0], each[1])]

    def _find_next_text(self, position: int) -> int:
        later = [
            self._list_slots(field, position, len(self._layout.skeleton))[:1] for field in _TEXTS
        ]
        return min(chain(*later), default=len(self._layout.skeleton))

    def _read(self, text: str) -> _Marks:
        profile = self._plan.profile
        marks = self._known.get((profile, text))
        if marks is None:
            marks = _find_marks(text, profile)
            self._known.keep((profile, text), marks, len(text))
        return marks


def _find_marks(text: str, profile: TemplateProfile) -> _Marks:
    tokens = profile.template.spelling.find_claimed(text)
    if not tokens:
        return _Marks(-1, -1, -1)
    openers = [token.start for token in tokens if token.name in profile.turns.openers]
    return _Marks(tokens[0].start, tokens[-1].end, max(openers, default=-1))
