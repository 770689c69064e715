"""Reading a rendered chat: where each message lies, and what the model samples of each reply."""

from __future__ import annotations

import re
from bisect import bisect_left
from os.path import commonprefix
from typing import NamedTuple

from .chat_messages import NO_MESSAGE, SYSTEM_ROLES, name_message
from .chat_placeholders import PLACEHOLDER
from .chat_probes import ANSWER, FIRST, SECOND, ReplyEnd
from .chat_rendering import Renderer
from .chat_stand_ins import ASIDES
from .plain_text import ChatError

PLACEHOLDER_SIZE = 3


class Bridge(NamedTuple):
    """What follows a message's text when a reply is next."""

    prompt: str  # Through the end of the generation prompt.
    header: str | None  # If the message has no text: the start of that, to search for.


Bridges = dict[str, Bridge]


class Span(NamedTuple):
    start: int
    end: int


class Reader:
    """Positions count the characters of `rendered`."""

    def __init__(self, renderer: Renderer, rendered: str, token: re.Pattern[str]) -> None:
        self._renderer, self._habits, self._token = renderer, renderer.habits, token
        self._messages = renderer.conversation.messages
        self.rendered = rendered
        self.places = list(renderer.locate(rendered))
        self.texts = self._find_texts(self.places)
        self._bridges: Bridges = {}  # Also those that hold for this chat alone.

    def _find_texts(self, places: list[tuple[int, int]]) -> dict[int, Span]:
        """From each message's first text to its last, for the messages that stand in order."""
        found: dict[int, Span] = {}
        for position, text in places:
            origin = self._renderer.origins[text]
            if origin.field not in ASIDES and not origin.is_number:
                start = found[origin.message].start if origin.message in found else position
                found[origin.message] = Span(start, position + PLACEHOLDER_SIZE)
        in_order: dict[int, Span] = {}
        following = len(self.rendered) + 10**9
        for at in sorted(found, reverse=True):
            is_moved = self._messages[at]["role"] in SYSTEM_ROLES
            if found[at].end <= following or not is_moved:
                in_order[at], following = found[at], found[at].start
        return dict(reversed(in_order.items()))

    def find_sampled(self, replies: list[int], bridges: Bridges) -> dict[int, Span]:
        """Each reply from the end of its generation prompt through the token that stops it."""
        spans: dict[int, Span] = {}
        located, end = list(self.texts), 0
        for at in replies:
            count = bisect_left(located, at)
            passed = self.texts[located[count - 1]].end if count else 0
            following = located[(after := count + (at in self.texts)) : after + 1]
            limit = self.texts[following[0]].start if following else len(self.rendered)
            gap = Span(passed, self.texts[at].start if at in self.texts else limit)
            start = max(end, self._find_start(at, gap, end, bridges))
            own = self.texts.get(at, Span(start, start))
            if not start <= own.start <= own.end <= limit:
                raise self._refuse(at, "writes another message's text inside this reply")
            spans[at] = Span(start, end := self._find_end(at, own.end, limit))
        return spans

    def _find_start(self, at: int, gap: Span, last_end: int, bridges: Bridges) -> int:
        """The reply starts in this `gap` between two texts, after the last reply's end."""
        passed, limit = gap
        shown = self._renderer.messages
        # Most generation prompts depend on no more than the first and the latest message.
        key = PLACEHOLDER.sub("\ud800", _describe([*shown[: min(at, 1)], *shown[at - 1 : at]]))
        if self._habits.numbers_turns or not (bridge := bridges.get(key) or self._bridges.get(key)):
            try:
                bridge = self._bridges[key] = self._render_bridge(at)
            except ChatError:
                # A chat may open with a reply, which has no prompt.
                if not at and at in self.texts:
                    return self.texts[at].start
                raise self._refuse(at, "has no generation prompt for this reply") from None
            if self._renderer.trace.is_exact and not self._renderer.trace.new_constants:
                bridges[key] = bridge
        if (header := bridge.header) is None:
            return self._follow(bridge.prompt, passed)
        # This reply may leave the usual header at any of its tokens, as one with reasoning does.
        for size in (len(header), *reversed([t.start() for t in self._token.finditer(header)])):
            found = self.rendered.find(header[:size], max(passed, last_end - size), limit)
            if found >= 0 and (size or not header):
                return self._follow(
                    bridge.prompt, self._skip_alike(at, header[:size], found, limit)
                )
        raise self._refuse(at, "writes no header for this reply")

    def _skip_alike(self, at: int, header: str, found: int, limit: int) -> int:
        """A header that opens no turn, as after a result, also follows the results before it."""
        role = self._messages[at - 1]["role"]
        if self._habits.openers.isdisjoint(self._token.findall(header)):
            while at > 1 and at - 1 not in self.texts and self._messages[at - 2]["role"] == role:
                found, at = max(found, self.rendered.find(header, found + 1, limit)), at - 1
        return found

    def _render_bridge(self, at: int) -> Bridge:
        if not at or at - 1 in self.texts:
            prompt, end = self._render_prompt(at, at - 1 if at else None)
            return Bridge(prompt[end:], None)
        # The message before has no text to go by, so see what would follow one that had.
        say, previous = self._habits.say, self._renderer.messages[at - 1]
        filled = previous | say(previous["role"], FIRST)
        later = [say("assistant", ANSWER), say("user", SECOND)]
        prompt = self._renderer.render(at, True, lambda shown: [*shown[:-1], filled])
        history = self._renderer.render(at, False, lambda shown: [*shown[:-1], filled, *later])
        prompt, history = (text.rpartition(FIRST)[2].lstrip() for text in (prompt, history))
        header = commonprefix([prompt, history]).rstrip()
        return Bridge(prompt, header.partition("\ud800")[0])

    def _render_prompt(self, at: int, before: int | None) -> tuple[str, int]:
        """The prompt of a reply, and where the text of the message `before` it ends there."""
        prompt = self._renderer.render(at, True)
        texts = self._find_texts(list(self._renderer.locate(prompt)))
        if before is not None and before not in texts:
            raise self._refuse(at, "leaves the previous message out of this reply's prompt")
        return prompt, 0 if before is None else texts[before].end

    def _follow(self, bridge: str, position: int) -> int:
        """How far the chat goes along with `bridge`. A token is shared whole or not at all."""
        text = self.rendered[position : position + len(bridge)]
        if text == bridge:
            return position + len(bridge)
        alike = [PLACEHOLDER.sub("\ud800" * PLACEHOLDER_SIZE, each) for each in (text, bridge)]
        shared = len(commonprefix(alike))
        for token in self._token.finditer(bridge):
            if token.start() < shared < token.end():
                shared = token.start()
        return position + shared

    def with_last_prompt(self) -> str:
        """The last reply after its real prompt, which the finished chat may write differently."""
        at = len(self._messages) - 1
        before = max((each for each in self.texts if each < at), default=None)
        if before is None:
            return self.rendered
        prompt, end = self._render_prompt(at, before)
        return prompt[:end] + self.rendered[self.texts[before].end :]

    def get_reply_end(self, at: int) -> ReplyEnd:
        end = self._habits.reply_ends[min(2, len(self._messages[at].get("tool_calls", ())))]
        if end is None:
            raise self._refuse(at, "does not write even a plain reply")
        return end

    def _find_end(self, at: int, position: int, limit: int) -> int:
        end, message = self.get_reply_end(at), self._renderer.messages[at]
        tokens = list(self._token.finditer(self.rendered, position, limit))
        if end.last not in self._habits.stop_tokens and (several := self._habits.reply_ends[2]):
            end = several if any(token[0] == several.last for token in tokens) else end
        ends = [token.end() for token in tokens if token[0] in (end.last, end.earlier)]
        if not ends:
            rest = self.rendered[position:limit]
            blank, found, _ = rest.partition(end.tail or " ")
            skipped = len(blank) if found and end.tail and blank.isspace() else 0
            return position + skipped + len(commonprefix([rest[skipped:], end.tail]))
        # Where the reply goes on past its last text, an earlier part of it may have an end too.
        calls = message.get("tool_calls")
        ends_with_text = "\ud800" in _describe(
            calls[-1]["function"]["arguments"] if calls else message.get("content")
        )
        is_followed = at + 1 in self.texts or at + 1 == len(self._messages)
        return ends[-1] if is_followed and at in self.texts and not ends_with_text else ends[0]

    def find_owners(self, sampled: dict[int, Span]) -> list[tuple[int, int]]:
        """Where each message starts: at the token that opens its turn, if it has one."""
        owners, openers, count = [(0, NO_MESSAGE)], self._habits.openers, len(self._messages)
        previous, position = NO_MESSAGE, 0
        ending = Span(len(self.rendered), len(self.rendered))
        for at, text in (*self.texts.items(), (count, ending)):
            if previous in sampled:
                position = max(position, sampled[previous].end)
            tokens = self._token.finditer(self.rendered, position, max(position, text.start))
            starts = [token.start() for token in tokens if token[0] in openers]
            waiting = list(range(previous + 1, at + 1))  # Those without text, and this one.
            if at == count:
                owners += zip(starts, [*waiting[:-1], NO_MESSAGE], strict=False)
            elif starts:
                owners += reversed(list(zip(starts[::-1], waiting[::-1], strict=False)))
            elif previous != NO_MESSAGE and self._messages[previous]["role"] in SYSTEM_ROLES:
                # The system text is folded into this turn, so the header is this message's.
                header = owners.pop()[0] if len(owners) > 1 else self.texts[previous].start
                owners += [(header, at), (self.texts[previous].start, previous), (text.start, at)]
            elif previous in sampled:
                owners.append((position, at))
            else:
                gap = self.rendered[position : sampled.get(at, text).start]
                owners.append((position + len(gap.rstrip()), at))
            previous, position = at, max(position, text.end)
        return owners

    def _refuse(self, at: int, problem: str) -> ChatError:
        place = name_message(self._renderer.conversation.indices[at])
        return ChatError(
            f"{place}: no labels can be given, since the template {problem}", "no labels"
        )


def _describe(value: object) -> str:
    """A message as one string, with its placeholders as they are."""
    if isinstance(value, dict):
        return "".join([f"\0{key}\0{_describe(item)}" for key, item in value.items()])
    return "".join(map(_describe, value)) if isinstance(value, list) else str(value)
