"""Finding the turns in ids that already exist, to extend them or to tell a prompt from a reply."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable
from functools import cached_property

from .chat_look_back import LookBack, probe_look_back
from .chat_profile import TemplateProfile
from .plain_text import CUT, ESCAPE
from .vocabulary import Vocabulary

MAX_GAP = 4  # At most this many ids lie between the end of one turn and the start of the next.
_HEADER_IDS = 32  # No header has more.
# Each header of the profile, in the order in which they are tried, and the role that it opens.
_ROLE_OF_HEADER = {
    "assistant": "assistant",
    "prompt": "assistant",
    "user": "user",
    "system": "system",
}


class TurnFinder:
    """Finds the turns of one template in ids."""

    def __init__(
        self, profile: TemplateProfile, vocabulary: Vocabulary, stop_ids: Collection[int]
    ) -> None:
        turns = profile.turns
        self.profile = profile
        self.stop_ids = frozenset(stop_ids)
        self.ids = {**vocabulary.control_tokens, **vocabulary.marker_tokens}
        self.chat_opener_id = self.ids.get(turns.chat_opener or "")
        self._vocabulary = vocabulary
        self._names = {token_id: token.encode() for token, token_id in self.ids.items()}
        self._openers = self._look_up(turns.openers)
        self._closers = (self._look_up(turns.delimiters) - self._openers) | self.stop_ids
        written = self._look_up(profile.written_tokens - {turns.chat_opener})
        self._structure = written - self.stop_ids
        self._pauses = self._list_pauses()
        # A vocabulary may add or drop spaces, so headers are compared without them.
        self._headers = {
            role: re.sub(rf"\s|{CUT}|{ESCAPE}", "", text) for role, text in turns.headers.items()
        }

    def _look_up(self, tokens: Iterable[str | None]) -> frozenset[int]:
        return frozenset(self.ids[token] for token in tokens if token in self.ids)

    def _list_pauses(self) -> frozenset[int]:
        """The stop ids of calls whose results, and the rest of the reply, follow with no header."""
        plain_end, *call_ends = self.profile.turns.reply_ends
        if plain_end is None or self.profile.turns.headers["tool"]:
            return frozenset()
        return self._look_up({end.last for end in call_ends if end} - {plain_end.last})

    @cached_property
    def look_back(self) -> LookBack:
        return probe_look_back(self.profile)

    def spell(self, ids: Iterable[int]) -> bytes:
        """The text of `ids`, with their control tokens."""
        return b"".join([self._names.get(each) or self._vocabulary.spell(each) for each in ids])

    def is_token(self, token_id: int) -> bool:
        """Whether it is a control token or a marker."""
        return token_id in self._names

    def has_word(self, ids: Iterable[int]) -> bool:
        """Whether `ids` hold plain text, as opposed to added tokens and whitespace."""
        return any(not self.is_token(each) and self._vocabulary.spell(each).strip() for each in ids)

    def _read_role(self, ids: list[int], at: int) -> str | None:
        """The role whose header starts at this position."""
        window = self.spell(ids[at : at + _HEADER_IDS]).decode(errors="replace")
        text = re.sub(r"\s", "", window)
        for name, role in _ROLE_OF_HEADER.items():
            header = self._headers[name]
            if header and text.startswith(header):
                return role
        return None

    def refuse_prompt(self, ids: list[int]) -> None:
        """Raise if `ids` open with a header and go on to a reply's."""
        first = self._skip_padding(ids)
        if first is None:
            return
        opens_chat = ids[first] in self._openers or ids[0] == self.chat_opener_id
        if opens_chat and self.opens_reply(ids, first + 1):
            raise ValueError(
                "these ids begin with the prompt, not the reply; pass prompt_length, the number of "
                "ids that the model was given"
            )

    def _skip_padding(self, ids: list[int]) -> int | None:
        """The position of the first header or text. Padding, BOS and -100 are neither."""
        for at, token_id in enumerate(ids):
            if token_id in self._openers or self._vocabulary.spell(token_id):
                return at
        return None

    def opens_reply(self, ids: list[int], start: int = 0) -> bool:
        """Whether a reply's header stands anywhere from `start` on."""
        openers = (at for at in range(start, len(ids)) if ids[at] in self._openers)
        return any(self._read_role(ids, at) == "assistant" for at in openers)

    def find_last_role(self, ids: list[int]) -> str:
        """The role of the last turn, which is a reply unless the ids show otherwise."""
        if not self._headers["assistant"]:  # No token tells a reply from the turn before it.
            return "assistant"
        end = len(ids)
        if ids and ids[-1] in self.stop_ids:  # Some replies stop at the next turn's first token.
            end -= 1
        for at in reversed(range(end)):
            if ids[at] not in self._openers:
                continue
            role = self._read_role(ids, at) or "assistant"
            if role == "assistant" or self._can_start_turn(ids, at):
                return role
        return "assistant"

    def _can_start_turn(self, ids: list[int], at: int) -> bool:
        """A model can sample a header inside its reply. It is one only first, or after an end."""
        follows_end = not self._closers.isdisjoint(ids[max(0, at - MAX_GAP) : at])
        return follows_end or self._openers.isdisjoint(ids[:at])

    def find_stop(self, ids: list[int]) -> int | None:
        """The position of the stop id that ends the last turn, if that turn has one."""
        stop = None
        for at in reversed(range(len(ids))):
            token_id = ids[at]
            if token_id in self._pauses and self.has_word(ids[at + 1 :]):
                break
            if token_id in self.stop_ids:
                stop = at
            elif token_id in self._structure:
                break
            elif not self._headers["assistant"] and self._vocabulary.spell(token_id).strip():
                break  # Turns start with plain words here, so any text may be a later turn's.
        return stop

    def read_last_question(self, ids: list[int]) -> bytes:
        """The text of the user's last turn, or all the text if no token opens such a turn."""
        end = len(ids)
        for at in reversed(range(len(ids))):
            if ids[at] not in self._openers:
                continue
            if self._read_role(ids, at) == "user":
                return self.spell(ids[at:end])
            end = at
        return self.spell(ids)
