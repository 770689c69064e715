"""Reading a rendered chat: where each message lies, and what the model samples of each reply."""

from __future__ import annotations

import re
from bisect import bisect_left
from functools import cached_property
from itertools import takewhile
from os.path import commonprefix
from typing import Any, NamedTuple

from .chat_frames import ReplyEnd
from .chat_messages import NO_MESSAGE, SYSTEM_ROLES, name_message
from .chat_placeholders import OPENING, PLACEHOLDER
from .chat_probes import FIRST
from .chat_rendering import Renderer
from .chat_stand_ins import ASIDES
from .plain_text import ChatError

PLACEHOLDER_SIZE = 3


# A bridge is the end of a reply's prompt: all that follows the last text before the reply. It is
# kept under a description of the messages that it depends on.
Bridges = dict[str, str]
_BRACKETED = re.compile(f"{PLACEHOLDER.pattern}[^{OPENING}]*{PLACEHOLDER.pattern}")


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
        in_order = dict(sorted(found.items()))
        # A template may move system text to the front, or to the last question.
        others = [at for at in in_order if self._messages[at]["role"] not in SYSTEM_ROLES]
        for at in in_order.keys() - others:
            count = bisect_left(others, at)
            is_early = count and found[at].start < found[others[count - 1]].end
            if is_early or (others[count:] and found[at].end > found[others[count]].start):
                del in_order[at]
        return in_order

    def find_sampled(self, replies: list[int], bridges: Bridges) -> dict[int, Span]:
        """Each reply from the end of its generation prompt through the token that stops it."""
        spans: dict[int, Span] = {}
        located, end = list(self.texts), 0
        for at in replies:
            count = bisect_left(located, at)
            following = located[(after := count + (at in self.texts)) : after + 1]
            limit = self.texts[following[0]].start if following else len(self.rendered)
            gap = Span(end, self.texts[at].start if at in self.texts else limit)
            start = max(
                end, self._find_start(at, located[count - 1] if count else None, gap, bridges)
            )
            own = self.texts.get(at, Span(start, start))
            if not start <= own.start <= own.end <= limit:
                raise self.refuse(at, "writes another message's text inside this reply")
            spans[at] = Span(start, end := self._find_end(at, own.end, limit))
        return spans

    def _find_start(self, at: int, before: int | None, gap: Span, bridges: Bridges) -> int:
        """Where the chat leaves a reply's prompt. `before` is the latest message with a text, and
        `gap` runs from the previous reply's end to this one's text."""
        passed, shown = 0 if before is None else self.texts[before].end, self._renderer.messages
        # A generation prompt may depend on the first message, the latest ones, or a switch that
        # was typed in between, such as /no_think.
        switches = [shown[each] for each in self._switches[: bisect_left(self._switches, at)][-1:]]
        key = self._describe_shape([*shown[: min(at, 1)], *switches, *shown[before or 0 : at]])
        key += f"{at}" if self._habits.numbers_turns else ""
        for known in (bridges, self._bridges):
            if key in known and (start := self._cross(known[key], passed, gap)) is not None:
                return start
        bridge = self._bridges[key] = self._render_bridge(at, before)
        if self._renderer.trace.is_exact and not self._renderer.trace.new_constants:
            bridges[key] = bridge
        if (start := self._cross(bridge, passed, gap)) is not None:
            return start
        return self._follow(bridge, passed) if at or at not in self.texts else gap.end

    @cached_property
    def _switches(self) -> list[int]:
        """The questions and instructions that hold something which the template looks for."""
        shown, constants = self._renderer.messages, self._renderer.constants
        spoken = (at for at, message in enumerate(shown) if message["role"] in ("user", "system"))
        return [at for at in spoken if constants.occur_in(_describe(shown[at].get("content")))]

    def _describe_shape(self, messages: list[dict[str, Any]]) -> str:
        described = self._renderer.trace.replace_numbers(_describe(messages))
        return (PLACEHOLDER if self._renderer.trace.watching else _BRACKETED).sub(
            OPENING, described
        )

    def _cross(self, bridge: str, passed: int, gap: Span) -> int | None:
        """The end of what the chat shares with the bridge's header. None if that is not there."""
        shared = self._follow(bridge, passed)
        if shared == passed + len(bridge):
            return shared
        if not (tokens := list(self._token.finditer(bridge))):
            return None
        first = ([token for token in tokens if token[0] in self._habits.openers] or tokens)[-1]
        if (into_header := shared - passed - first.start()) > 0:
            return shared
        if not into_header and passed and self._token.match(self.rendered, shared):
            return None  # Another token stands where the header would, as before reasoning.
        # The previous turn is written differently once it is history, so look for the header.
        header, start = bridge[first.start() :], max(passed, gap.start - len(first[0]))
        between = self._token.finditer(self.rendered, start, max(start, gap.end))
        found = (token.start() for token in between if token[0] == first[0])
        best = max(found, key=lambda at: self._follow(header, at) - at, default=None)
        return None if best is None else self._follow(header, best)

    def _render_bridge(self, at: int, before: int | None) -> str:
        try:
            if at:
                prompt, end = self._render_prompt(at, before)
                return prompt[end:]
            # A chat may open with a greeting. See what follows a question instead.
            prompt = self._renderer.render(0, True, lambda _: [self._habits.say("user", FIRST)])
            return prompt.rpartition(FIRST)[2]
        except ChatError:
            raise self.refuse(at, "has no generation prompt for this reply") from None

    def _render_prompt(self, at: int, before: int | None) -> tuple[str, int]:
        """The prompt of a reply, and where the text of the message `before` it ends there."""
        prompt = self._renderer.render(at, True)
        texts = self._find_texts(list(self._renderer.locate(prompt)))
        if before is not None and before not in texts:
            raise self.refuse(at, "leaves the previous message out of this reply's prompt")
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
            raise self.refuse(at, "does not write even a plain reply")
        return end

    def _find_end(self, at: int, position: int, limit: int) -> int:
        end, message = self.get_reply_end(at), self._renderer.messages[at]
        tokens = list(self._token.finditer(self.rendered, position, limit))
        if end.last not in self._habits.stop_tokens and (several := self._habits.reply_ends[2]):
            end = several if any(token[0] == several.last for token in tokens) else end
        ends = [token.end() for token in tokens if token[0] in (end.last, end.earlier)]
        closing = list(takewhile(lambda token: token[0] not in self._habits.openers, tokens))
        if "tool_calls" in message and closing and not end.opens_next:
            # An option can make a call end with another token than the probes saw.
            is_other = not ends or (
                closing[-1][0] in self._habits.stops and closing[-1].end() < ends[0]
            )
            if is_other and end.last:
                return closing[-1].end()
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
            if at == count and waiting[:-1] and not sampled:
                # From the end: a default system turn has no message, and a folded one no turn.
                turns = waiting[:-1] + [NO_MESSAGE] * (self._renderer.request.ending == "prompt")
                owners += reversed(list(zip(starts[::-1], turns[::-1], strict=False)))
            elif at == count:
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

    def refuse(self, at: int, problem: str) -> ChatError:
        place = name_message(self._renderer.conversation.indices[at])
        return ChatError(
            f"{place}: no labels can be given, since the template {problem}", "no labels"
        )


def _describe(value: object) -> str:
    """A message as one string, with its placeholders as they are, and without its id."""
    if isinstance(value, dict):
        items = (pair for pair in value.items() if pair[0] != "tool_call_id")
        return "".join([f"\0{key}\0{_describe(item)}" for key, item in items])
    return "".join(map(_describe, value)) if isinstance(value, list) else str(value)
