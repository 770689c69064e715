"""Messages, checked and laid out as turns: fixed ids around text that is still to be encoded."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, is_dataclass
from typing import Any

from .chat_format import ChatFormat
from .plain_text import (
    FOREIGN_KEYS,
    MAX_CHARACTERS,
    REASONING_KEYS,
    ChatError,
    check_text,
    size_error,
)
from .text_encoder import ID_SIZE, pack
from .vocabulary import Vocabulary

TRAIN_ON = ("assistant", "last", "all")
MAX_ROLE_LENGTH = 64
NO_MESSAGE = -1


@dataclass(frozen=True, slots=True)
class Frame:
    """Everything in a turn but its content, encoded once."""

    role: str
    is_reply: bool
    head: bytes
    lead: str  # Header text that shares the content's call.
    lead_ids: bytes
    tail: bytes  # The end token and the separator.
    separator_size: int
    markers: tuple[str, ...]  # Reasoning markers that split the content.


# One call's text, or a run of segments: texts for a call each, and ids.
Body = str | list[str | bytes]
# A frame, its body, the index of its message, and whether the model learns it.
Turn = tuple[Frame, Any, int, bool]


@dataclass(slots=True)
class Chat:
    messages: list[Any]
    turns: list[Turn]
    opening: bytes
    train_on: str | None  # None for a prompt.
    cue: bytes = b""
    folded: Turn | None = None  # System text that stands in front of the first turn's content.
    encoded: Sequence[bytes] = ()  # Each turn's body.
    cut_at: int | None = None  # Only this many bytes of ids are kept.
    dropped_tokens: int = 0


class Planner:
    def __init__(
        self,
        chat_format: ChatFormat,
        vocabulary: Vocabulary,
        encode_codes: Callable[[Any], bytes] | None = None,
    ) -> None:
        self.format, self.vocabulary, self._encode_codes = chat_format, vocabulary, encode_codes
        self.opening = self._control(chat_format.bos)
        self.separator = vocabulary.encode_constant(chat_format.separator)
        self.suffix_ids = vocabulary.encode_constant(chat_format.role_suffix)
        self._frames: dict[Any, Frame] = {}
        self._cues: dict[tuple[bool, str | None], bytes] = {}

    def plan(
        self,
        messages: Any,
        train_on: str | None = None,
        system: str | None = None,
        after: Frame | None = None,
    ) -> Chat:
        """Check and lay out a conversation, or the part of one that follows the turn `after`."""
        if type(messages) is not list:
            messages = as_list(getattr(messages, "messages", messages))
        if train_on is not None and train_on not in TRAIN_ON:
            raise ValueError(f"train_on is {train_on!r}; use one of {TRAIN_ON}")
        chat_format, frames = self.format, self._frames
        trims, train_all = chat_format.trim != "none", train_on == "all"
        folds = chat_format.fold_system is not None
        turns: list[Turn] = []
        size, index = 0, 0
        given = messages
        if system is not None:
            given, index = [{"role": "system", "content": system}, *messages], NO_MESSAGE
        for message in given:
            try:
                try:  # Nearly every message is a known role and a string.
                    frame, content = frames[message["role"]], message["content"]
                    plain = len(message) == 2 and type(content) is str
                except (KeyError, TypeError, IndexError):
                    plain = False
                if plain:
                    trained = frame.is_reply or train_all
                else:
                    frame, content, trained = self._read(message, train_all)
                size += len(content) if type(content) is str else sum(map(len, content))
                if size > MAX_CHARACTERS:
                    raise size_error("the conversation")
                if type(content) is str:
                    if not content.isascii():
                        check_text(content)
                    if not (folds and frame.role == "system"):
                        content = frame.lead + (content.strip() if trims else content)
                    for marker in frame.markers:
                        if marker[0] in content and marker in content:  # The first is quicker.
                            content = self._split_at_markers(frame, content)
                            break
            except ChatError as error:
                raise error.at(_place(index)) from None
            turns.append((frame, content, index, trained))
            index += 1
        chat = Chat(messages, turns, b"" if after else self.opening, train_on)
        if after is None:
            if not turns:
                raise ChatError("the conversation is empty; give at least one message", "empty")
            if chat_format.default_system is not None and turns[0][0].role != "system":
                return self.plan(messages, train_on, chat_format.default_system)
        if chat_format.alternate:
            self._check_order(chat, after)
        if train_on is not None:
            _choose_trained(chat)
        return chat

    def cue(self, add_thinking: bool = False, modality: str | None = None) -> bytes:
        """The generation prompt."""
        if (cue := self._cues.get((add_thinking, modality))) is None:
            chat_format = self.format
            default = next(iter(chat_format.modalities), None)
            frame = self.frame(chat_format.reply_role, default if modality is None else modality)
            text = frame.lead + (f"{self._reasoning_markers()[0]}\n" if add_thinking else "")
            segments = self._split_at_markers(frame, text) if frame.markers else [text]
            encode = self.vocabulary.encode_constant
            cue = frame.head + b"".join(encode(s) if isinstance(s, str) else s for s in segments)
            self._cues[add_thinking, modality] = cue
        return cue

    def frame(self, role: Any, modality: Any = None) -> Frame:
        if not isinstance(role, str):
            raise ChatError(f"`role` must be a string, not {type(role).__name__}", "bad role")
        if modality is not None and modality not in self.format.modalities:
            known = ", ".join(self.format.modalities) or "none"
            raise ChatError(f"unknown modality {modality!r:.40}; this format has {known}")
        key = role if modality is None else (role, modality)
        if (frame := self._frames.get(key)) is None:
            if len(self._frames) > 1024:  # Some formats take any name.
                self._frames.clear()
            frame = self._frames[key] = self._encode_frame(role, modality)
        return frame

    def measure_lead(self, frame: Frame, body: bytes) -> int:
        """The size of the header in a body. A token that reaches into the content is content."""
        if body.startswith(frame.lead_ids):
            return len(frame.lead_ids)
        return ID_SIZE * self.vocabulary.count_within(body, frame.lead_ids)

    def _encode_frame(self, role: str, modality: str | None) -> Frame:
        chat_format, encode = self.format, self.vocabulary.encode_constant
        is_reply = role in chat_format.reply_roles
        if not is_reply:
            self._check_role(role)
        name = chat_format.reply_role if is_reply and chat_format.rename_replies else role
        head, lead = self._control(chat_format.turn_start), name + chat_format.role_suffix
        if chat_format.role_end:
            head += encode(name) + self._control(chat_format.role_end)
            lead = chat_format.role_suffix
        if chat_format.separate_content:
            head += encode(lead) + self._control(chat_format.modality_tokens.get(modality or ""))
            lead = ""
        end = self._control((is_reply and chat_format.reply_end) or chat_format.turn_end)
        markers = tuple(
            marker
            for marker in chat_format.reasoning or ()
            if chat_format.separate_reasoning
            or (is_reply and marker in self.vocabulary.marker_tokens)
        )
        tail = end + self.separator
        return Frame(role, is_reply, head, lead, encode(lead), tail, len(self.separator), markers)

    def _control(self, token: str | None) -> bytes:
        return pack([self.vocabulary.control_tokens[token]] if token else [])

    def _check_role(self, role: str) -> None:
        allowed = self.format.roles
        if allowed is not None and role not in allowed:
            known = ", ".join(dict.fromkeys((*allowed, *self.format.reply_roles)))
            raise ChatError(f"this format has no role {role!r:.70}; use {known}", "bad role")
        check_text(role)
        reserved = (*"<[\n", *self.vocabulary.control_tokens, *(self.format.reasoning or ()))
        plain = 0 < len(role) <= MAX_ROLE_LENGTH and role == role.strip()
        if not plain or any(string in role for string in reserved):
            raise ChatError(
                f"the role {role!r:.70} is not a plain name: one line of at most {MAX_ROLE_LENGTH} "
                "characters, with no `<`, `[`, control token or outer space",
                "bad role",
            )

    def _read(self, message: Any, train_all: bool) -> tuple[Frame, Body, bool]:
        """Read a message with parts, reasoning, a weight or a modality, or say what is wrong."""
        message = as_mapping(message)
        if "role" not in message:
            hint = "; pass a row's `messages`, not the row" if "messages" in message else ""
            raise ChatError(f"it has no `role`{hint}", "bad role")
        frame = self.frame(message["role"], message.get("modality"))
        for key in filter(message.get, FOREIGN_KEYS):
            cause = "tool call" if key in FOREIGN_KEYS[:3] else "unsupported part"
            raise ChatError(f"it has `{key}`, which this format cannot express", cause)
        weight = message.get("weight")
        if weight not in (None, 0, 1):
            raise ChatError(f"`weight` must be 0 or 1, not {weight!r:.40}")
        content = self._read_content(frame, message.get("content"))
        speaks = isinstance(content, list) and any(isinstance(part, bytes) for part in content)
        if speaks and frame.is_reply and message.get("modality") is None:
            frame = self.frame(frame.role, self.format.modalities[0])
        if reasoning := next(filter(None, map(message.get, REASONING_KEYS)), None):
            opening, closing = self._reasoning_markers()
            if not (frame.is_reply and isinstance(reasoning, str)):
                raise ChatError("`reasoning_content` must be a string, in a reply", "reasoning")
            content = f"{opening}\n{reasoning}\n{closing}\n\n{content}"
        return frame, content, (frame.is_reply or train_all) and weight != 0

    def _read_content(self, frame: Frame, content: Any) -> Body:
        if isinstance(content, str):
            return str.__str__(content)
        if not isinstance(content, (list, tuple)):
            found = "missing or null" if content is None else type(content).__name__
            raise ChatError(f"`content` must be a string or a list of parts, but is {found}")
        parts: list[Any] = []
        for number, part in enumerate(content, 1):
            kind = part.get("type") if isinstance(part, Mapping) else None
            if kind == "text" and isinstance(part.get("text"), str):
                check_text(part["text"])
                parts.append(part["text"])
            elif kind == "codes" and self._encode_codes and self.format.modalities:
                parts.append(self._encode_codes(part.get("codes")))
            else:
                found = f"has type {kind!r:.40}" if kind not in (None, "text") else "is malformed"
                codes = ' and {"type": "codes", "codes": ...}' if self._encode_codes else ""
                raise ChatError(
                    f'part {number} {found}; use {{"type": "text", "text": "..."}}{codes}',
                    "unsupported part",
                )
        if self.format.modalities:
            return parts
        folded = self.format.fold_system is not None and frame.role == "system"
        strip = self.format.trim == "parts" and not folded
        return "".join(map(str.strip, parts) if strip else parts)

    def _reasoning_markers(self) -> tuple[str, ...]:
        if not self.format.reasoning:
            raise ChatError("this format has no reasoning markers to write it with", "reasoning")
        return self.format.reasoning

    def _split_at_markers(self, frame: Frame, text: str) -> list[str | bytes]:
        segments: list[Any] = re.split(f"({'|'.join(map(re.escape, frame.markers))})", text)
        ids = self.vocabulary.marker_tokens if frame.is_reply else {}
        segments[1::2] = [pack([ids[m]]) if m in ids else m for m in segments[1::2]]
        return segments

    def _check_order(self, chat: Chat, after: Frame | None) -> None:
        turns = chat.turns
        first = int(after is None and turns[0][0].role == "system")
        wants_reply = after is not None and after.role == "user"
        for frame, _, index, _ in turns[first:]:
            if not (frame.is_reply if wants_reply else frame.role == "user"):
                raise ChatError(
                    f"{_place(index)}: expected {'assistant' if wants_reply else 'user'}, not "
                    f"{frame.role}; after the system message, roles must alternate from user",
                    "role order",
                )
            wants_reply = not wants_reply
        if first and self.format.fold_system is not None:
            if len(turns) == 1:
                raise ChatError("a system message needs a user message after it", "role order")
            frame, text, index, trained = turns.pop(0)
            chat.folded = (frame, text + self.format.fold_system, index, trained)
            turns[0] = fold(chat.folded, turns[0])


def fold(system: Turn, turn: Turn) -> Turn:
    frame, body, index, trained = turn
    return frame, frame.lead + system[1] + body[len(frame.lead) :], index, trained


def _choose_trained(chat: Chat) -> None:
    turns = chat.turns
    if chat.train_on == "last":
        replies = [position for position, turn in enumerate(turns) if turn[0].is_reply]
        for position in replies[:-1]:
            turns[position] = (*turns[position][:3], False)
    for turn in reversed(turns):
        if turn[3]:
            return
    raise ChatError(
        f"nothing to train: train_on={chat.train_on!r} selects no message with a weight above 0",
        "nothing to train",
    )


def _place(index: int) -> str:
    return "the system text" if index == NO_MESSAGE else f"message {index + 1}"


def as_list(items: Any) -> list[Any]:
    if isinstance(items, (str, bytes, Mapping)) or not isinstance(items, Iterable):
        raise ChatError(f"a conversation must be a list of messages, not {type(items).__name__}")
    return list(items)


def as_mapping(message: Any) -> Mapping[str, Any]:
    if isinstance(message, Mapping):
        return message
    if is_dataclass(message) and not isinstance(message, type):
        return asdict(message)
    if hasattr(message, "model_dump"):
        return message.model_dump()
    raise ChatError(f"it must be a dict with `role` and `content`, not {type(message).__name__}")
