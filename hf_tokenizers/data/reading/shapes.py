"""The row shapes that datasets use. A new one is an entry in `SHAPES`, or a name in its lists."""

import re
import reprlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ...runtime.plain_text import ChatError
from .records import decode_json
from .turns import ANSWERS, QUESTIONS, Message, Names, as_text, is_message, read_turns, wrong_type

Kind = Literal["chat", "pair", "kto", "text", "blocks"]

CHATS = ("messages", "conversations", "conversation", "contents", "dialog", "dialogue", "chat")
CHOSEN = ("chosen", "chosen_response", "response_chosen", "chosen_messages", "preferred_output")
REJECTED: Names = ("rejected", "rejected_response", "response_rejected", "rejected_messages")
REJECTED += ("non_preferred_output",)
NAMED_REPLY = "the named reply"  # Where the column that the user named as the reply is put.
_REPLIES = (NAMED_REPLY, *ANSWERS)
REASONING = ("reasoning_content", "reasoning", "thinking")
VERDICTS = ("label", "kto_tag")
# Text that belongs to the question, and follows it after a blank line.
SUPPLEMENTS = {"prompt": ("context",), "instruction": ("input", "context", "question", "query")}
_OTHER_SUPPLEMENTS = ("input", "context")
_VERDICT_WORDS = {"true": True, "1": True, "1.0": True, "desirable": True}
_VERDICT_WORDS |= {"false": False, "0": False, "0.0": False, "undesirable": False}
_TRANSCRIPT_TURN = re.compile(r"(?:^\n*|\n\n)(Human|Assistant): ?")


@dataclass(slots=True)
class Row:
    """One row of any kind. `location` reads like `chats.jsonl, line 2`."""

    kind: Kind
    messages: list[Message] | None = None  # A chat, or the prompt of a pair or a KTO row.
    tools: list[Any] | None = None
    documents: list[Any] | None = None
    chat_template_kwargs: dict[str, Any] | None = None
    system: Any = None  # From a column. It is also the first of `messages`.
    chosen: list[Message] | None = None
    rejected: list[Message] | None = None
    completion: list[Message] | None = None
    label: bool | None = None  # Whether `completion` is a reply to imitate.
    text: str | None = None
    blocks: list[str] | None = None
    labels: list[int] | None = None
    location: str = ""

    @property
    def conversation(self) -> dict[str, Any]:
        """`messages` with what goes with them, as `encode_chat` and `encode_pair` take it."""
        conversation: dict[str, Any] = {"messages": self.messages}
        for name in ("tools", "documents", "chat_template_kwargs"):
            if value := getattr(self, name):
                conversation[name] = value
        return conversation

    @property
    def conversations(self) -> list[dict[str, Any]]:
        """The whole chats in the row: two for a pair, and none for text or blocks."""
        if self.messages is None:
            return []
        endings = [each for each in (self.chosen, self.rejected, self.completion) if each] or [[]]
        return [{**self.conversation, "messages": self.messages + ending} for ending in endings]


class Cells:
    """A row's columns. A shape takes those that it reads, so the rest can be reported."""

    def __init__(self, values: dict[str, Any], roles: Mapping[str, str], trains_all: bool) -> None:
        self.values, self.roles, self.trains_all = values, roles, trains_all

    def find(self, names: Names) -> str | None:
        for name in names:
            if name in self.values:
                return name
        return None

    def take(self, names: Names) -> Any:
        return self.values.pop(self.find(names) or "", None)

    def take_text(self, name: str) -> str:
        if not isinstance(text := as_text(self.values.pop(name, "")), str):
            raise wrong_type(repr(name), "text", text)
        return text

    def take_messages(self, name: str) -> list[Message]:
        turns = decode_json(self.values.pop(name))
        if isinstance(turns, dict) and "messages" in turns:  # A whole row inside a column.
            self.values.update({k: v for k, v in turns.items() if k != "messages" and v})
            turns = turns["messages"]
        if is_message(turns):
            turns = [turns]
        if not isinstance(turns, list):
            raise wrong_type(repr(name), "a list of messages, or one as JSON text", turns)
        return read_turns(turns, self.roles)

    def holds_messages(self, name: str, *, as_json: bool = True) -> bool:
        value = self.values[name]
        if as_json and isinstance(value, str) and value.startswith(("[{", "[ {", "[\n", '{"')):
            value = decode_json(value)
            return is_message(value[0] if isinstance(value, list) and value else value)
        return isinstance(value, list | dict)


def _read_chat(cells: Cells) -> Row:
    messages = cells.take_messages(cells.find(CHATS) or "")
    if not messages:
        raise ChatError("the chat has no messages.", "no messages")
    if NAMED_REPLY in cells.values:
        return _complete(cells, messages[: _find_last_reply(messages)], as_json=True)
    if cells.values and not _is_reply(messages[-1]) and cells.find(_REPLIES):
        return _complete(cells, messages, as_json=True)
    return _judge(cells, messages)


def _read_exchange(cells: Cells) -> Row:
    as_json = cells.holds_messages(cells.find(QUESTIONS) or "")
    # Replies in `history` are trained, as in LLaMA-Factory. Those in a prompt are not, as in TRL.
    history = _take_history(cells)
    return _complete(cells, _take_question(cells), as_json=as_json, history=history)


def _read_pair(cells: Cells) -> Row | None:
    rejected_name = cells.find(REJECTED) or ""
    if isinstance(cells.values[rejected_name], bool):  # A reviewer's flag beside a chat.
        return None
    # ms-swift keeps the chosen reply where it would be in a chat.
    chosen_name = cells.find(CHOSEN) or cells.find(_REPLIES)
    prompt = _take_prompt(cells)
    if chosen_name:
        chosen = _take_reply(cells, chosen_name, has_prompt=bool(prompt))
    else:
        start = _find_last_reply(prompt)
        prompt, chosen = prompt[:start], prompt[start:]
    rejected = _take_reply(cells, rejected_name, has_prompt=bool(prompt))
    chosen, rejected = _put_after(prompt, chosen), _put_after(prompt, rejected)
    shared = 0
    while shared < min(len(chosen), len(rejected)) - 1 and chosen[shared] == rejected[shared]:
        shared += 1
    if not shared or not (_is_reply(chosen[shared]) and _is_reply(rejected[shared])):
        raise ChatError(
            "a pair needs one prompt and two replies to it. Give a 'prompt', a 'chosen' and a "
            "'rejected', or two chats that differ from a reply on.",
            "bad pair",
        )
    return Row("pair", chosen[:shared], chosen=chosen[shared:], rejected=rejected[shared:])


def _refuse_half_a_pair(cells: Cells) -> None:
    if not isinstance(cells.values[name := cells.find(CHOSEN) or ""], bool):
        problem = f"the row has {name!r} but no 'rejected'. To train on it alone, use --column."
        raise ChatError(problem, "bad pair")


def _read_blocks(cells: Cells) -> Row:
    blocks, labels = decode_json(cells.take(("blocks",))), decode_json(cells.take(("labels",)))
    if not isinstance(blocks, list):
        raise wrong_type("'blocks'", "a list", blocks)
    for number, block in enumerate(blocks, 1):
        if not isinstance(block, str):
            raise wrong_type(f"block {number}", "text", block)
    if labels is None:
        return Row("blocks", blocks=blocks)
    if not isinstance(labels, list):
        raise wrong_type("'labels'", "a list", labels)
    if len(labels) != len(blocks):
        problem = f"there are {len(labels)} labels for {len(blocks)} blocks. Give one a block."
        raise ChatError(problem, "bad labels")
    for number, label in enumerate(labels, 1):
        if not isinstance(label, int) or not (0 <= label < 2**31 or label == -100):
            problem = f"label {number} is {reprlib.repr(label)}. Give a class number, or -100."
            raise ChatError(problem, "bad labels")
    return Row("blocks", blocks=blocks, labels=[int(label) for label in labels])


class Shape(NamedTuple):
    needs: tuple[Names, ...]  # One column from each of these lists.
    read: Callable[[Cells], Row | None]  # None passes the row on to the shapes below.


SHAPES = (
    Shape((REJECTED,), _read_pair),
    Shape((CHOSEN,), _refuse_half_a_pair),
    Shape((CHATS,), _read_chat),
    Shape((QUESTIONS, _REPLIES), _read_exchange),
    Shape((("blocks",),), _read_blocks),
    Shape((("text",),), lambda cells: Row("text", text=cells.take_text("text"))),
)
# What a shape reads if it is there.
OPTIONAL_COLUMNS = ("history", "context", "labels", *REASONING, *VERDICTS)


def _is_reply(message: Message) -> bool:
    return message["role"] in ("assistant", "model")


def _find_last_reply(messages: list[Message]) -> int:
    return len(messages) - 1 if messages and _is_reply(messages[-1]) else len(messages)


def _take_history(cells: Cells) -> list[Message]:
    return cells.take_messages("history") if cells.values.get("history") else []


def _take_question(cells: Cells) -> list[Message]:
    name = cells.find(QUESTIONS) or ""
    if cells.holds_messages(name, as_json=name == "prompt"):
        return cells.take_messages(name)
    names = name, *SUPPLEMENTS.get(name, _OTHER_SUPPLEMENTS)
    return [{"role": "user", "content": "\n\n".join(filter(None, map(cells.take_text, names)))}]


def _take_prompt(cells: Cells) -> list[Message]:
    """A pair's prompt, if it is given apart from the replies."""
    if name := cells.find(CHATS):
        return cells.take_messages(name)
    return _take_history(cells) + _take_question(cells) if cells.find(QUESTIONS) else []


def _take_reply(
    cells: Cells, name: str, *, as_json: bool = True, has_prompt: bool = True
) -> list[Message]:
    if cells.holds_messages(name, as_json=as_json):
        if not (messages := cells.take_messages(name)):
            raise wrong_type(repr(name), "a reply", None)
        return messages
    text = cells.take_text(name)
    if has_prompt or not _TRANSCRIPT_TURN.match(text):
        return [{"role": "assistant", "content": text}]
    pieces = _TRANSCRIPT_TURN.split(text)  # As in Anthropic's HH-RLHF.
    turns = zip(pieces[1::2], pieces[2::2], strict=True)
    return [{"role": cells.roles[name.lower()], "content": said} for name, said in turns]


def _put_after(prompt: list[Message], ending: list[Message]) -> list[Message]:
    """The whole chat. Many datasets repeat the prompt, or all but its system text, in the reply."""
    if not ending or _is_reply(ending[0]):
        return prompt + ending
    if prompt and prompt[0]["role"] == "system" and ending[0]["role"] != "system":
        system, prompt = prompt[:1], prompt[1:]
    else:
        system = []
    repeats = len(prompt) < 2 or prompt[0] in ending[:2]
    return system + (ending if repeats else prompt + ending)


def _complete(
    cells: Cells, prompt: list[Message], *, as_json: bool, history: list[Message] | None = None
) -> Row:
    """A prompt and the reply in the row's answer column, which alone is trained."""
    reply = _take_reply(cells, cells.find(_REPLIES) or "", as_json=as_json)
    if (name := cells.find(REASONING)) and isinstance(cells.values[name], str):
        reply[-1] = {"reasoning_content": cells.values.pop(name), **reply[-1]}
    messages = _put_after(prompt, reply)
    size = len(prompt) if messages[: len(prompt)] == prompt != messages else 0
    history = history or []
    if not cells.trains_all:
        messages[:size] = [{"weight": 0, **m} if _is_reply(m) else m for m in prompt[:size]]
    return _judge(cells, history + messages, len(history) + size if size else None)


def _judge(cells: Cells, messages: list[Message], prompt_size: int | None = None) -> Row:
    """A chat, or a KTO row if a column says whether its reply is good. Other labels are notes."""
    name = cells.find(VERDICTS)
    value = cells.values[name] if name else None
    is_scalar = isinstance(value, bool | int | float | str)
    if (label := _VERDICT_WORDS.get(str(value).strip().lower()) if is_scalar else None) is None:
        return Row("chat", messages)
    cells.take(VERDICTS)
    size = _find_last_reply(messages) if prompt_size is None else prompt_size
    if not 0 < size < len(messages):
        raise ChatError(
            f"{name!r} judges a reply, but the row has none after a prompt.", "no reply"
        )
    return Row("kto", messages[:size], completion=messages[size:], label=label)
