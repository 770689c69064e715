"""Which tokens open and end a template's turns, learnt by rendering a few small chats."""

from __future__ import annotations

import json
from functools import cached_property
from os.path import commonprefix
from typing import NamedTuple

from .chat_messages import KNOWN_ROLES
from .chat_probes import (
    ANSWER,
    CALL_ID,
    FIRST,
    NAME,
    RESULT,
    SECOND,
    THOUGHT,
    VALUE,
    CallForm,
    Forms,
)


class ReplyEnd(NamedTuple):
    last: str | None  # The token that ends a reply at the end of a chat,
    earlier: str | None  # and the one that does once another message follows.
    opens_next: bool  # The template writes none, so the model stops at the next turn's first token.
    tail: str  # All that follows the text of a last reply.


class Habits(Forms):
    """All that is known of one template. Each answer is worked out when it is first needed."""

    @cached_property
    def _history(self) -> str:
        chat = [self.say("user", FIRST), self.say("assistant", ANSWER), self.say("user", SECOND)]
        return self.render(chat)

    @cached_property
    def _question(self) -> str:
        return self.render([self.say("user", SECOND)])

    @cached_property
    def numbers_turns(self) -> bool:
        """Whether the generation prompt changes as a chat grows."""
        exchange = [self.say("user", FIRST), self.say("assistant", ANSWER)]
        prompts = (self.render([*exchange * n, self.say("user", SECOND)], True) for n in (0, 1, 2))
        return len({prompt.rpartition(SECOND)[2] for prompt in prompts}) > 1

    @cached_property
    def _instructed(self) -> str:
        return self.render([self.say("system", FIRST), self.say("user", SECOND)])

    @cached_property
    def reply_ends(self) -> list[ReplyEnd | None]:
        """For a reply with no call, with one, and with several. None if it could not be shown."""
        finished = self.render([self.say("user", FIRST), self.say("assistant", ANSWER)])
        ends = [self._find_end(finished, self._history, ANSWER, SECOND)]
        for count in (1, 2) if self.call_form else ():
            exchange = self._list_exchange(self.call_form or CallForm(), count)
            called, answered = (self.render(exchange[:n], False, self.probe_tools) for n in (2, 3))
            opens_next = bool(ends[0] and ends[0].opens_next)
            ends.append(self._find_end(called, answered, VALUE, RESULT, opens_next) or ends[-1])
        return (ends + ends[:1] * 2)[:3]

    def _find_end(
        self, finished: str, continued: str, word: str, next_word: str, opens_next: bool = False
    ) -> ReplyEnd | None:
        if word not in finished:
            return None
        tail = finished.rpartition(word)[2]
        gap = continued.rpartition(word)[2].partition(next_word)[0]
        shared = commonprefix([tail, gap])
        for token in self._token.finditer(tail):  # Two tokens may begin alike.
            shared = (
                shared[: token.start()] if token.start() < len(shared) < token.end() else shared
            )
        ends_every_chat = shared != tail and self._question.endswith(tail[len(shared) :])
        if ends_every_chat and (self.find_tokens(shared) or opens_next):
            tail = shared  # The rest is an EOS or a generation prompt, and not the reply's.
            if (opener := self._first_opener) and self.find_tokens(tail.partition(opener)[0]):
                tail = tail.partition(opener)[0]
        tokens = self.find_tokens(tail)
        following = self.find_tokens(gap[len(shared) :])
        if following and (opens_next or not tokens):
            return ReplyEnd(following[0], following[0], True, tail)
        last = next((t for t in tokens if t in self.stops), tokens[-1] if tokens else None)
        is_kept = last in self.find_tokens(shared) or not following
        return ReplyEnd(last, last if is_kept else following[0], False, tail)

    @cached_property
    def _first_opener(self) -> str | None:
        tokens = self.find_tokens(self._question.partition(SECOND)[0])
        return next((t for t in tokens if t != self.special_tokens.get("bos_token")), None)

    @cached_property
    def headers(self) -> dict[str, str]:
        """What opens a turn of each role, from its first token on. Empty where no token does."""
        end = self.reply_ends[0]
        user = _between(self._history, ANSWER, SECOND)
        if end and end.earlier and not end.opens_next:
            user = user.partition(end.earlier)[2]
        asked = self.render([self.say("user", SECOND)], True).partition(SECOND)[2]
        reply = _between(self._history, FIRST, ANSWER)
        closing = self.find_tokens(commonprefix([reply, self._question.partition(SECOND)[2]]))
        # A token that closes the question is the reply's header, if it has no other use or rival.
        if closing and (closing[:1] != self.find_tokens(reply) or closing[0] in self.stop_tokens):
            reply, asked = reply.partition(closing[0])[2], asked.partition(closing[0])[2]
        system = self._instructed.partition(FIRST)[0] if FIRST in self._instructed else ""
        system = system.removeprefix(self.special_tokens.get("bos_token") or "")
        texts = {"assistant": reply, "prompt": asked, "user": user, "system": system}
        texts["tool"] = self._result_header
        return {
            role: text[text.index(tokens[0]) :] if (tokens := self.find_tokens(text)) else ""
            for role, text in texts.items()
        }

    @cached_property
    def answered_call(self) -> str:
        exchange = self._list_exchange(self.call_form) if self.call_form else []
        return self.render(exchange, True, self.probe_tools) if exchange else ""

    @property
    def _result_header(self) -> str:
        gap, end = _between(self.answered_call, VALUE, RESULT), self.reply_ends[1]
        if not (end and end.earlier and end.earlier in gap):
            return ""
        header = gap[gap.index(end.earlier) + (0 if end.opens_next else len(end.earlier)) :]
        return header if self._token.match(header.lstrip()) else ""

    @cached_property
    def names_results(self) -> bool:
        """Whether a result bears its tool's name, which some templates look up by the call's id."""
        exchange = self._list_exchange((self.call_form or CallForm())._replace(needs_ids=True))
        shown = (self.answered_call, self.render(exchange, True, self.probe_tools))
        return any(NAME in each.rpartition(VALUE)[2] for each in shown)

    @cached_property
    def result_counter(self) -> str | None:
        """If a result is written differently after earlier ones: a token that each one has once."""
        if self.call_form is None:
            return None
        question, *first = self._list_exchange(self.call_form._replace(needs_ids=True))
        second = json.loads(json.dumps(first).replace(CALL_ID, CALL_ID[::-1]))
        chats = ([question], [question, *second], [question, *first, *second])
        shown = [self.render(chat, True, self.probe_tools) for chat in chats]
        once, twice = (each.rpartition(VALUE)[2] for each in shown[1:])
        counted = (
            t for t in self.find_tokens(once)[::-1] if [s.count(t) for s in shown] == [0, 1, 2]
        )
        return None if once == twice else next(counted, None)

    @cached_property
    def opening(self) -> str | None:
        """The token, such as BOS, with which a chat starts before its first header."""
        first = self._token.match(self._question)
        return first[0] if first and first[0] not in self.openers else None

    @cached_property
    def openers(self) -> frozenset[str]:
        return frozenset(
            self.find_tokens(h)[0] for r, h in self.headers.items() if h and r != "prompt"
        )

    @cached_property
    def stop_tokens(self) -> list[str]:
        ends = self.reply_ends[::2]  # What ends a single call may stand between several.
        return list(dict.fromkeys(end.last for end in ends if end and end.last))

    @cached_property
    def turn_tokens(self) -> frozenset[str]:
        """The added tokens that open or close a turn."""
        ends = [end for end in self.reply_ends[:1] if end]
        between = _between(self._history, ANSWER, SECOND) + self._question.partition(SECOND)[2]
        tokens = {
            *self.find_tokens(between),
            *self.openers,
            *(end.last for end in ends if end.last),
        }
        tokens.update(self.find_tokens(_between(self._instructed, FIRST, SECOND))[:1])
        # It may make a token from a role's name, as in '<|' + role + '|>'.
        spelled = self.find_tokens("\n".join(self.template.strings))
        for role in KNOWN_ROLES - {"user", "assistant"}:
            if named := {t for t in self._markup if role in t.lower() and t not in spelled}:
                tokens |= named.intersection(self.find_tokens(self._show(role, FIRST)))
        return frozenset(tokens - self._reasoning_tokens)

    @property
    def _reasoning_tokens(self) -> set[str]:
        """Some templates write an empty reasoning block, or its start, along with the header."""
        closing = self.find_tokens(_between(self.reasoned, THOUGHT, ANSWER))[:1]
        pair = {*closing, *(token.replace("/", "") for token in closing)}
        return pair - {*self.find_tokens(_between(self._history, ANSWER, SECOND))}

    @cached_property
    def written_tokens(self) -> frozenset[str]:
        """Every added token that the template can write."""
        shown = (self._history, self._instructed, self.answered_call, *self.template.strings)
        return frozenset(self.find_tokens("\n".join(shown))) | self.turn_tokens


def _between(text: str, word: str, next_word: str) -> str:
    gap, found, _ = text.rpartition(word)[2].partition(next_word)
    return gap if found and word in text else ""
