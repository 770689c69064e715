"""What the model samples of each reply: from the end of its prompt through the token that stops it.

By definition that takes two renders for each reply. But both edges lie in the template's own text,
beside the reply's slots. So each different stretch of that text is studied once, and remembered.
"""

from __future__ import annotations

import re
from bisect import bisect_left
from collections.abc import Collection, Hashable
from itertools import takewhile
from os.path import commonprefix

from .chat_adapt import Adapted
from .chat_cache import Table
from .chat_layout import Layout, Span, lay_out
from .chat_messages import NO_MESSAGE, SYSTEM_ROLES, USUAL_KEYS, name_message
from .chat_profile import ReplyEnd
from .chat_rendering import Renderer, Rendering, make_question
from .chat_spelling import Token
from .chat_tagged_text import ASIDES, Blend, join
from .chat_template import REFUSED
from .plain_text import ChatError

_NUMBER = re.compile(r"[0-9]+")
_MIXED = "writes another message's text inside this reply"


class Labeller:
    """Finds the sampled spans of one chat. `known` remembers edges for all chats of a template."""

    def __init__(self, renderer: Renderer, known: Table[Hashable, int], settings: Hashable) -> None:
        self._renderer = renderer
        self._messages = renderer.messages
        self._turns = renderer.profile.turns
        self._spelling = renderer.profile.template.spelling
        self._known = known
        # All that a generation prompt may depend on, besides the text just before the reply.
        self._settings = (settings, self._messages[0]["role"])

    def find_sampled(self, layout: Layout, unwritten: Collection[int]) -> list[Span]:
        """`unwritten` are the messages that the template leaves out."""
        replies = set(layout.replies).difference(unwritten)
        self._refuse_blends(layout, replies)
        texts = _add_textless(layout.list_texts(), replies, self._messages)
        switches = self._list_switches()
        skeleton = layout.skeleton
        spans = []
        before = Span(NO_MESSAGE, 0, 0)  # The latest text.
        end = 0
        for number, own in enumerate(texts):
            at = own.message
            if at in replies:
                following = _find_following(texts, number, len(skeleton))
                has_text = own.start < own.end
                between = skeleton[before.end : own.start if has_text else following.start]
                floor = max(0, end - before.end)  # Where the previous reply ended, in `between`.
                start = self._find_start(at, before.message, between, floor, has_text, switches[at])
                start = max(end, before.end + start)
                text_end = own.end if has_text else start
                after = skeleton[text_end : following.start]
                end = text_end + self._find_end(layout, own, before, following, after)
                spans.append(Span(at, start, end))
            if own.start < own.end:
                before = own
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
        sought = self._renderer.profile.template.switches
        if not sought:
            return [None] * len(self._messages)
        states: list[Hashable] = []
        first = latest = in_question = ()
        for at, message in enumerate(self._messages):
            states.append((first, latest, in_question))
            if message["role"] == "user" or message["role"] in SYSTEM_ROLES:
                text = _join_text(message.get("content"))
                in_question = tuple(each for each in sought if each in text)
                latest = in_question or latest
                first = first if at else in_question
        return states

    # Where a reply starts

    def _find_start(
        self, at: int, before: int, between: str, floor: int, has_text: bool, switches: Hashable
    ) -> int:
        """How much of `between`, which follows the text of message `before`, is still prompt."""
        reply = self._messages[at]
        previous = self._messages[at - 1]["role"]
        extras = None if USUAL_KEYS.issuperset(reply) else repr(_list_extras(reply))
        context = (self._settings, switches, previous, at - before, at == 0, has_text, extras)
        start = self._known.get((context, between, floor))
        if start is not None:
            return start
        if before > at and self._messages[before]["role"] not in ("tool", *SYSTEM_ROLES):
            raise self._refuse(at, _MIXED)
        # Turns may be numbered, and a call's last value may be a number. Any number will do.
        general = (context, _NUMBER.sub("0", between), _generalise(between, floor))
        start = self._known.get(general)
        if start is not None:
            return _specialise(between, start)
        start = self._follow_prompt(at, before, between, floor, has_text)
        self._known.keep(general, _generalise(between, start), len(between))
        return start

    def _follow_prompt(self, at: int, before: int, between: str, floor: int, has_text: bool) -> int:
        prompt_ending = self._render_prompt_ending(at, before)
        ending, tokens = self._read(prompt_ending)
        text, text_tokens = self._read(between)
        shared = _count_shared(text, ending, tokens)
        if shared == len(ending):
            return shared
        if tokens:
            first = ([t for t in tokens if t.name in self._turns.openers] or tokens)[-1]
            if shared > first.start:
                return shared
            # Another token may stand where the header would, as before reasoning.
            is_replaced = shared == first.start and any(t.start == shared for t in text_tokens)
            if not (is_replaced and before != NO_MESSAGE):
                # The previous turn is written differently once it is history, so find the header.
                header, header_tokens = self._read(prompt_ending[first.start :])
                matches = [
                    (_count_shared(text[t.start :], header, header_tokens), -t.start)
                    for t in text_tokens
                    if t.name == first.name and t.end >= floor
                ]
                if matches:
                    size, negated_start = max(matches)
                    return size - negated_start
        return len(between) if at == 0 and has_text else shared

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
        goes_on = False  # Past its last text, so that an earlier part of it has an end token too.
        is_followed = following.message == at + 1 or at + 1 == len(self._messages)
        if own.start < own.end and is_followed:
            field = layout.origins[bisect_left(layout.slots, own.end - 1)].field
            if calls:
                goes_on = field != "tool_calls" or not calls[-1]["function"]["arguments"]
            else:
                goes_on = field == "reasoning"
        key = (after, min(len(calls), 2), goes_on)
        end = self._known.get(key)
        if end is None:
            end = self._study_end(after, self.get_reply_end(at, len(calls)), bool(calls), goes_on)
            self._known.keep(key, end, len(after))
        return end

    def _study_end(self, after: str, end: ReplyEnd, has_calls: bool, goes_on: bool) -> int:
        text, tokens = self._read(after)
        several = self._turns.reply_ends[2]
        if several and end.last not in self._turns.stop_tokens:
            if any(token.name == several.last for token in tokens):
                end = several
        ends = [token.end for token in tokens if token.name in (end.last, end.earlier)]
        closing = list(takewhile(lambda token: token.name not in self._turns.openers, tokens))
        if has_calls and closing and end.last and not end.opens_next:
            # An option can make a call end with another token than the probes saw.
            last = closing[-1]
            is_stop = last.name in self._renderer.profile.configured_stops
            if not ends or (is_stop and last.end < ends[0]):
                return last.end
        if ends:
            return ends[-1] if goes_on else ends[0]
        if has_calls and end.tail.strip() and end.tail in text:  # Numbers can follow its last text.
            return text.rindex(end.tail) + len(end.tail)
        # No token ends it, so it ends with as much of the usual tail as is there.
        blank, found, _ = text.partition(end.tail or " ")
        skipped = len(blank) if found and end.tail and blank.isspace() else 0
        return skipped + len(commonprefix([text[skipped:], end.tail]))

    def _read(self, claimed: str) -> tuple[str, list[Token]]:
        return self._spelling.restore(claimed), self._spelling.find_claimed(claimed)

    def _refuse(self, at: int, problem: str) -> ChatError:
        place = name_message(self._renderer.conversation.indices[at])
        error = ChatError(f"no labels can be given, since the template {problem}", "no labels")
        return error.at(place)


def _add_textless(texts: list[Span], replies: set[int], messages: list[Adapted]) -> list[Span]:
    """Give an empty span to each reply that has no text before the next message's."""
    complete = []
    expected = 0
    for text in (*texts, Span(len(messages), 0, 0)):
        if text.message > expected:
            if text.message < len(messages) and messages[text.message]["role"] in SYSTEM_ROLES:
                complete.append(text)  # A template may move it to the front.
                continue
            complete += [Span(at, 0, 0) for at in range(expected, text.message) if at in replies]
        complete.append(text)
        expected = max(expected, text.message + 1)
    return complete[:-1]


def _find_following(texts: list[Span], number: int, length: int) -> Span:
    for at in range(number + 1, len(texts)):
        if texts[at].start < texts[at].end:
            return texts[at]
    return Span(NO_MESSAGE, length, length)


def _count_shared(text: str, ending: str, tokens: list[Token]) -> int:
    """How far `text` goes along with `ending`. A token of that is shared whole or not at all."""
    shared = len(commonprefix([text, ending]))
    for token in tokens:
        if token.start < shared < token.end:
            return token.start
    return shared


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


def _join_text(content: object) -> str:
    if isinstance(content, list):
        return join([part.get("text", "") for part in content])
    return content if isinstance(content, str) else ""


def _list_extras(reply: Adapted) -> list[tuple[str, object]]:
    unusual = reply.keys() - USUAL_KEYS - {"thinking", "reasoning"}
    return [(key, reply[key]) for key in sorted(unusual)]
