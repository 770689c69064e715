"""Learns whether a template writes a new turn differently for what came before it.

Ids are extended by rendering the new messages after a short made-up history. That gives the
template's ids only where the real history would have made no difference.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from enum import Enum, auto

from .chat_probe_chats import ANSWER, FIRST, SECOND, THOUGHT, VALUE, Probe, Prober, between
from .chat_profile import TemplateProfile


@dataclass(frozen=True)
class LookBack:
    at_turns: bool  # A question depends on the turns before it, as when they are numbered.
    # If it moves the system text into the latest question, what it puts between the two.
    system_joiner: str | None
    # Words such as /no_think, if one of them in an earlier message changes a new turn.
    switches: tuple[str, ...]
    at_results: bool  # A result depends on earlier rounds of calls.
    round_token: str | None  # A token that it writes once for each round.
    counts_rounds: bool  # Only the number of rounds matters, and that token tells it.


class _Effect(Enum):
    """What a word in the first message does to a later turn."""

    NONE = auto()
    SHOWN = auto()  # It changes that turn, and stands in the ids.
    HIDDEN = auto()  # It changes that turn, and the template takes it out of the text.


def probe_look_back(profile: TemplateProfile) -> LookBack:
    """Only `extend_chat` needs this, so it is not part of every profile."""
    prober = Prober.from_profile(profile)
    exchange = [prober.say("user", FIRST), prober.say("assistant", ANSWER)]
    question = prober.say("user", SECOND)
    early = _render_after(prober, [*exchange, question])
    late = _render_after(prober, [*exchange, *exchange, question])
    instructed = _render_after(prober, [prober.say("system", THOUGHT), *exchange, question])
    system_joiner = between(instructed, THOUGHT, SECOND) or None
    at_turns = _differ(early, late)
    if system_joiner is None and _differ(early, instructed):
        at_turns = True

    roles = ["user"] if system_joiner else ["user", "system"]  # Moved text always shows.
    switches = _list_switch_spellings(profile)
    effects = [_probe_switch(prober, role, word) for role in roles for word in switches]
    if _Effect.HIDDEN in effects:  # The ids cannot tell whether it was typed.
        at_turns = True
    if _Effect.SHOWN not in effects:
        switches = ()

    rounds = _Rounds(prober, profile)
    at_results = _differ(rounds.render_last_result([]), rounds.render_last_result([1]))
    token = rounds.find_token() if at_results else None
    counts_rounds = token is not None and rounds.are_counted_by(token)
    return LookBack(at_turns, system_joiner, switches, at_results, token, counts_rounds)


def _list_switch_spellings(profile: TemplateProfile) -> tuple[str, ...]:
    """In the letter case that the template uses."""
    switches = profile.template.switches
    lowered = switches.compared.union(switches.sought)
    return tuple(sorted(text for text in profile.template.strings if text.lower() in lowered))


def _probe_switch(prober: Prober, role: str, word: str) -> _Effect:
    def make_chat(text: str) -> list[Probe]:
        opening = [prober.say(role, text)]
        if role == "system":
            opening.append(prober.say("user", FIRST))
        return [*opening, prober.say("assistant", ANSWER), prober.say("user", SECOND)]

    switched = make_chat(word)
    if not _differ(_render_after(prober, switched), _render_after(prober, make_chat(THOUGHT))):
        return _Effect.NONE
    if word in prober.render(switched[:-2], prompt=True):
        return _Effect.SHOWN
    return _Effect.HIDDEN


def _render_after(prober: Prober, chat: list[Probe]) -> str:
    """What follows the last reply in a prompt."""
    rendered = prober.render(chat, prompt=True)
    if ANSWER not in rendered:
        return ""
    return rendered.rpartition(ANSWER)[2]


def _differ(one: str, other: str) -> bool:
    """A chat that the template refuses tells nothing."""
    return bool(one and other) and one != other


class _Rounds:
    """Renders agent chats. `sizes` gives the number of calls in each round."""

    def __init__(self, prober: Prober, profile: TemplateProfile) -> None:
        self._prober = prober
        self._form = replace(profile.tools.call_form, needs_ids=True)
        if profile.tools.takes_empty_text:  # As a parsed call has.
            self._form = replace(self._form, no_text="empty")

    def _list_round(self, first: int, size: int) -> list[Probe]:
        calls = []
        results = []
        for number in range(first, first + size):
            _, reply, result = self._prober.list_exchange(self._form, call_id=f"zq{number:07}")
            calls += reply["tool_calls"]
            results.append(result)
        return [reply | {"tool_calls": calls}, *results]

    def _render(self, sizes: list[int]) -> str:
        chat = [self._prober.say("user", FIRST)]
        # Numbered from the end, so that the last round has the same ids in every chat.
        for at, size in enumerate(sizes):
            chat += self._list_round(sum(sizes[at + 1 :]), size)
        return self._prober.render_with_tools(chat)

    def render_last_result(self, sizes: list[int]) -> str:
        """What follows one more call, after these rounds."""
        rendered = self._render([*sizes, 1])
        if VALUE not in rendered:
            return ""
        return rendered.rpartition(VALUE)[2]

    def find_token(self) -> str | None:
        """A token that each round adds once, and that no other turn has."""
        chats = [self._render([1] * count) for count in range(3)]
        plain_chat = self._prober.render_history()
        for token in reversed(self._prober.find_tokens(self.render_last_result([]))):
            none, one, two = (chat.count(token) for chat in chats)
            if one == none + 1 and two == none + 2 and token not in plain_chat:
                return token
        return None

    def are_counted_by(self, token: str) -> bool:
        """Whether a round of two calls is as good as one single call for each of its tokens."""
        if token in self._render([]):  # Its instructions name the token, perhaps not always.
            return False
        count = self._render([2]).count(token)
        return not _differ(self.render_last_result([2]), self.render_last_result([1] * count))
