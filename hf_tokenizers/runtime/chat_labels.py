"""What the model samples of each reply: from the end of its prompt through the token that stops it.

By definition that takes two renders for each reply. But both edges lie in the template's own text,
beside the reply's slots. So each different stretch of that text is studied once, and remembered.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Collection, Hashable
from itertools import takewhile
from typing import NamedTuple

from .chat_adapt import Adapted
from .chat_cache import Table
from .chat_conversation import NO_MESSAGE, SYSTEM_ROLES, Conversation, name_message
from .chat_layout import Layout, Span, lay_out
from .chat_profile import ReplyEnd
from .chat_rendering import Renderer, Rendering, make_question
from .chat_spelling import Token
from .chat_switches import find_switches
from .chat_tagged_text import ASIDES, Blend, ask, join_text
from .chat_template import REFUSED
from .chat_values import dump_json
from .plain_text import ChatError, size_error
from .sequences import find_shared_start

# With no text to tell them apart, each reply of such a run takes a render of its own.
MAX_TEXTLESS_REPLIES = 100
_NUMBER = re.compile(r"[0-9]+")
_MIXED = "writes another message's text inside this reply"


class KnownEdges(NamedTuple):
    """Where replies start and end in the stretches of text that one template has written."""

    starts: Table[Hashable, int]
    ends: Table[tuple[str, int], tuple[int, int]]


class Labeller:
    """Finds the sampled spans of one chat."""

    def __init__(self, renderer: Renderer, known: KnownEdges) -> None:
        self._renderer = renderer
        self._messages = renderer.messages
        self._turns = renderer.profile.turns
        self._spelling = renderer.profile.template.spelling
        self._known_starts, self._known_ends = known
        # All that a generation prompt may depend on, besides the text just before the reply.
        self._settings = _describe_settings(renderer.conversation)

    def find_sampled(self, layout: Layout, unwritten: Collection[int]) -> list[Span]:
        """`unwritten` are the messages that the template leaves out."""
        replies = set(layout.replies).difference(unwritten)
        self._refuse_blends(layout, replies)
        switches = self._list_switches()
        skeleton = layout.skeleton
        spans = []
        end = 0
        for before, own, following in _list_neighbours(layout, replies, self._messages):
            at = own.message
            has_text = own.start < own.end
            between = skeleton[before.end : own.start if has_text else following.start]
            floor = end - before.end if end > before.end else 0  # Where the previous reply ended.
            prompted = self._find_start(at, before.message, between, floor, has_text, switches[at])
            start = before.end + (prompted if prompted > floor else floor)
            text_end = own.end if has_text else start
            after = skeleton[text_end : following.start]
            end = text_end + self._find_end(layout, own, before, following, after)
            spans.append(Span(at, start, end))
        return spans

    def _refuse_blends(self, layout: Layout, replies: Collection[int]) -> None:
        if Blend not in map(type, layout.origins):
            return
        for origin in layout.origins:
            if isinstance(origin, Blend):
                messages = {each.message for each in origin.sources if each.field not in ASIDES}
                if len(messages) > 1 and not messages.isdisjoint(replies):
                    raise self._refuse(min(messages.intersection(replies)), _MIXED)

    def _list_switches(self) -> list[Hashable]:
        """For each message, what was typed before it that the template looks for, as /no_think."""
        switches = self._renderer.profile.template.switches
        if not (switches.sought or switches.compared):
            return [None] * len(self._messages)
        states: list[Hashable] = []
        in_first: tuple[Hashable, ...] = ()
        in_latest = in_first  # In the latest message that had any.
        in_question = in_first
        for at, message in enumerate(self._messages):
            states.append((in_first, in_latest, in_question))
            if message["role"] == "user" or message["role"] in SYSTEM_ROLES:
                text = join_text(message.get("content"))
                in_question = ask(find_switches, text, switches)
                in_latest = in_question or in_latest
                if at == 0:
                    in_first = in_question
        return states

    # Where a reply starts

    def _find_start(
        self, at: int, before: int, between: str, floor: int, has_text: bool, switches: Hashable
    ) -> int:
        """How much of `between` is still prompt. That is all from the text of message `before` to
        the text of the reply `at`, and its first `floor` characters are an earlier reply's."""
        previous_role = self._messages[at - 1]["role"] if at else None
        context = (self._settings, switches, previous_role, at - before, has_text)
        # Edges are kept with each number written as 0, since turns may be numbered, and a call's
        # last value may be a number. Most stretches have none, and so are found as they are.
        start = self._known_starts.get((between, floor, context))
        if start is not None:
            return start
        key = (_NUMBER.sub("0", between), _generalise(between, floor), context)
        start = self._known_starts.get(key)
        if start is not None:
            return _specialise(between, start)

        if before > at and self._messages[before]["role"] not in ("tool", *SYSTEM_ROLES):
            raise self._refuse(at, _MIXED)
        prompt_ending = self._render_prompt_ending(at, before)
        start = self._follow_prompt(prompt_ending, between, floor, before != NO_MESSAGE)
        if start is None and at == 0 and has_text:
            start = len(between)  # A greeting with no header. What precedes it is the template's.
        elif start is None:
            start = self._count_shared(between, prompt_ending)
        self._known_starts.keep(
            key, _generalise(between, start), len(between) + len(self._settings)
        )
        return start

    def _follow_prompt(
        self, prompt_ending: str, between: str, floor: int, follows_text: bool
    ) -> int | None:
        """Where `between` leaves the prompt, or None if it does not have the prompt's header."""
        shared = self._count_shared(between, prompt_ending)
        if shared == len(prompt_ending):  # The usual case.
            return shared
        tokens = self._spelling.find_claimed(prompt_ending)
        if not tokens:
            return None
        openers = [token for token in tokens if token.name in self._turns.openers]
        header = (openers or tokens)[-1]
        if shared > header.start:  # The prompt goes on, as with DeepSeek R1's `<think>`.
            return shared

        written = self._spelling.find_claimed(between)
        if follows_text and shared == header.start and any(t.start == shared for t in written):
            return None  # Another token stands where the header would, as before reasoning.
        # The previous turn is written differently once it is history, so the header is further on.
        best = None
        longest = -1
        for token in written:
            if token.name == header.name and token.end >= floor:
                size = self._count_shared(between[token.start :], prompt_ending[header.start :])
                if size > longest:
                    best = token.start + size
                    longest = size
        return best

    def _count_shared(self, text: str, prompt: str) -> int:
        """How far `text` goes along with `prompt`. A token is shared whole or not at all."""
        restore = self._spelling.restore
        shared = len(find_shared_start([restore(text), restore(prompt)]))
        for token in self._spelling.find_claimed(prompt):
            if token.start < shared < token.end:
                return token.start
        return shared

    def _render_prompt_ending(self, at: int, before: int) -> str:
        """All that follows the text of message `before` in the prompt of this reply."""
        reply = self._messages[at]
        if at == 0:  # A chat may open with a greeting. See what follows a question instead.
            history, before = [make_question(self._renderer.profile)], 0
        elif self._messages[before]["role"] == "tool":  # The reply may go on after its results.
            history = self._messages[: max(at, before + 1)]
        else:
            history = self._messages[:at]
        prompt = lay_out(self._render_prompt(history, at, reply), [])
        return prompt.skeleton[self._find_text_end(prompt, before, at) :]

    def _render_prompt(self, history: list[Adapted], at: int, reply: Adapted) -> Rendering:
        try:
            return self._renderer.render_prompt(history, reply)
        except ChatError as error:
            if error.cause != REFUSED:
                raise
            raise self._refuse(at, "has no generation prompt for this reply") from None

    def _find_text_end(self, prompt: Layout, message: int, at: int) -> int:
        if message == NO_MESSAGE:
            return 0
        ends = [text.end for text in prompt.list_texts() if text.message == message]
        if not ends:
            raise self._refuse(at, "leaves the previous message out of this reply's prompt")
        return ends[-1]

    def put_after_real_prompt(self, rendering: Rendering) -> Rendering:
        """The last reply after its own prompt, which the finished chat may write differently."""
        at = len(self._messages) - 1
        finished = lay_out(rendering, [])
        earlier = [text for text in finished.list_texts() if text.message < at]
        if not earlier:
            return rendering
        before = max(earlier)
        prompt = self._render_prompt(self._messages[:at], at, self._messages[at])
        laid_out = lay_out(prompt, [])
        kept = bisect_left(laid_out.slots, self._find_text_end(laid_out, before.message, at))
        skipped = bisect_left(finished.slots, before.end)
        return Rendering(
            prompt.gaps[:kept] + rendering.gaps[skipped:],
            prompt.texts[:kept] + rendering.texts[skipped:],
        )

    # Where a reply ends

    def get_reply_end(self, at: int, calls: int) -> ReplyEnd:
        end = self._turns.reply_ends[min(calls, 2)]
        if end is None:
            raise self._refuse(at, "does not write even a plain reply")
        return end

    def _find_end(
        self, layout: Layout, own: Span, before: Span, following: Span, after: str
    ) -> int:
        """How much of `after`, which follows the reply's text, the model samples."""
        at = own.message
        # If it goes on after its results, its calls were in an earlier span.
        calls = self._messages[at].get("tool_calls", ()) if before.message < at else ()
        key = (after, len(calls))
        ends = self._known_ends.get(key)
        if ends is None:
            ends = self._study_end(after, self.get_reply_end(at, len(calls)), bool(calls))
            self._known_ends.keep(key, ends, len(after))
        first, last = ends
        is_followed = following.message == at + 1
        if first == last or not is_followed or own.start == own.end:
            return first
        # If the reply goes on past its last text, an earlier part of it has an end token too.
        field = layout.origins[bisect_left(layout.slots, own.end - 1)].field
        if calls:
            return first if field == "tool_calls" and calls[-1]["function"]["arguments"] else last
        return last if field == "reasoning" else first

    def _study_end(self, after: str, end: ReplyEnd, has_calls: bool) -> tuple[int, int]:
        """The first and the last place in `after` where the reply could end."""
        text, tokens = self._read(after)
        several = self._turns.reply_ends[2]
        may_go_on = end.last not in self._turns.stop_tokens
        if several and may_go_on and any(token.name == several.last for token in tokens):
            end = several
        ends = [token.end for token in tokens if token.name in (end.last, end.earlier)]
        closing = list(takewhile(lambda token: token.name not in self._turns.openers, tokens))
        if has_calls and closing and end.last and not end.opens_next:
            # An option can make a call end with another token than the probes saw.
            last = closing[-1]
            is_stop = last.name in self._renderer.profile.configured_stops
            if not ends or (is_stop and last.end < ends[0]):
                return last.end, last.end
        if ends:
            return ends[0], ends[-1]
        size = _follow_tail(text, end.tail, has_calls)
        return size, size

    def _read(self, claimed: str) -> tuple[str, list[Token]]:
        return self._spelling.restore(claimed), self._spelling.find_claimed(claimed)

    def _refuse(self, at: int, problem: str) -> ChatError:
        place = name_message(self._renderer.conversation.indices[at])
        error = ChatError(f"no labels can be given, since the template {problem}", "no labels")
        return error.at(place)


def _describe_settings(conversation: Conversation) -> str:
    tools, documents, options = conversation.tools, conversation.documents, conversation.options
    # A template can tell an empty list from none.
    given = (tools is None, tools in ("", "[]"), documents is None, not documents)
    described = dump_json(options, "the template's options") if options else ""
    return f"{given} {conversation.messages[0]['role']} {described}"


def _list_neighbours(
    layout: Layout, replies: set[int], messages: list[Adapted]
) -> list[tuple[Span, Span, Span]]:
    """Each run of a reply's text, with the texts before and after it. A reply that has no text
    before the next message's gets an empty run there."""
    length = len(layout.skeleton)
    texts = [Span(NO_MESSAGE, 0, 0), *layout.list_texts(), Span(len(messages), length, length)]
    found = []
    expected = 0
    for number in range(1, len(texts)):
        text = texts[number]
        at = text.message
        if at > expected:
            is_early = at < len(messages) and texts[number + 1].message < at
            if is_early and messages[at]["role"] in SYSTEM_ROLES:
                continue  # The template has moved it forward.
            textless = [each for each in range(expected, at) if each in replies]
            if len(textless) > MAX_TEXTLESS_REPLIES:
                raise size_error("a run of empty turns", MAX_TEXTLESS_REPLIES, "replies")
            found += [(texts[number - 1], Span(each, 0, 0), text) for each in textless]
        if at in replies:
            found.append((texts[number - 1], text, texts[number + 1]))
        if at >= expected:
            expected = at + 1
    return found


def _follow_tail(text: str, tail: str, has_calls: bool) -> int:
    """Where a reply ends that no token ends: with as much of the usual tail as is there."""
    # After a call's last text there may be numbers, and one with no arguments has a shorter tail.
    for start in range(len(tail.rstrip()) if has_calls else 0):
        if tail[start:] in text:
            return text.rindex(tail[start:]) + len(tail) - start
    blank, found, _ = text.partition(tail or " ")
    skipped = len(blank) if found and tail and blank.isspace() else 0
    return skipped + len(find_shared_start([text[skipped:], tail]))


def _generalise(text: str, position: int) -> int:
    """The same place, once each number in `text` is one digit."""
    return len(_NUMBER.sub("0", text[:position]))


def _specialise(text: str, position: int) -> int:
    """The reverse of `_generalise`."""
    for number in _NUMBER.finditer(text):
        if number.start() >= position:
            break
        position += len(number[0]) - 1
    return position
