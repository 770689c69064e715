"""The row shapes that datasets use. A new one is an entry in `SHAPES`, or a name in its lists."""

import re
import reprlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from ...runtime.plain_text import ChatError
from .cells import Cells
from .records import decode_json
from .tools import read_call
from .turns import ANSWERS, QUESTIONS, Message
from .values import Names, list_json, list_strings, wrong_type

Kind = Literal["chat", "pair", "kto", "text", "blocks"]

CHATS = ("messages", "conversations", "conversation", "contents", "dialog", "dialogue", "chat")
CHOSEN = ("chosen", "chosen_response", "response_chosen", "chosen_messages", "preferred_output")
REJECTED: Names = ("rejected", "rejected_response", "response_rejected", "rejected_messages")
REJECTED += ("non_preferred_output",)
NAMED_REPLY = "the named reply"  # Where the column that the user named as the reply is put.
_REPLIES = (NAMED_REPLY, *ANSWERS)
REASONING: Names = ("reasoning_content", "reasoning", "thinking", "thought", "reasoning_trace")
REASONING += ("chain_of_thought", "complex_cot", "cot")
CALLS = ("tool_calls", "function_call")
VERDICTS = ("label", "kto_tag")
# Text that belongs to the question, and follows it after a blank line.
SUPPLEMENTS = {"instruction": ("input", "context", "question", "query")}
_OTHER_SUPPLEMENTS = ("input", "context")
_VERDICT_WORDS = {"true": True, "1": True, "1.0": True, "desirable": True, "good": True}
_VERDICT_WORDS |= {"false": False, "0": False, "0.0": False, "undesirable": False, "bad": False}
_VERDICT_WORDS |= {"chosen": True, "accepted": True, "rejected": False}
# A column such as `reasoning` may only say whether the model reasoned, or how hard.
_SETTING = re.compile(r"(?i)\s*(on|off|true|false|yes|no|none|null|n/a|0|1|low|medium|high)\s*")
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
    settings: dict[str, Any] | None = None  # Options that count only if the template has them.
    is_from_columns: bool = False  # The question was put together here, not given as messages.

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


def _read_chat(cells: Cells) -> Row:
    messages = cells.take_messages(cells.find(CHATS) or "")
    if not messages:
        raise ChatError("the chat has no messages.", "no messages")
    if NAMED_REPLY in cells.values:
        return _complete(cells, messages[: _find_last_reply(messages)], as_json=True)
    if cells.values and not is_reply(messages[-1]) and cells.find(_REPLIES):
        return _complete(cells, messages, as_json=True)
    return _judge(cells, messages)


def _read_exchange(cells: Cells) -> Row:
    _pass_over_whole_example(cells)
    name = cells.find(QUESTIONS) or ""
    as_json = cells.holds_messages(name)
    if name == "input" and "instructions" in cells.values:  # As in OpenAI's Responses API.
        cells.values.setdefault("system_message", cells.take(("instructions",)))
    # Replies in `history` are trained, as in LLaMA-Factory. Those in a prompt are not, as in TRL.
    history = _take_history(cells)
    return _complete(cells, _take_question(cells), as_json=as_json, history=history)


def _read_calls(cells: Cells) -> Row | None:
    """A question that is answered by calls alone. xLAM's datasets name them `answers`."""
    calls = decode_json(cells.values[name := cells.find((*CALLS, "answers")) or ""])
    if not (calls and isinstance(calls, list | dict)):
        return None
    cells.values |= {CALLS[0]: cells.take((name,)), NAMED_REPLY: ""}
    return _read_exchange(cells)


def _read_pair(cells: Cells) -> Row | None:
    rejected_name = cells.find(REJECTED) or ""
    if _is_flag(cells, rejected_name, CHOSEN):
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
    if prompt and chosen and is_reply(prompt[-1]) and is_reply(chosen[0]):
        if not any(_says_the_same(prompt[-1], side[-1]) for side in (chosen, rejected)):
            raise ChatError("the prompt of a pair must not end in a third reply.", "bad pair")
        prompt = prompt[:-1]  # The chat is there whole, beside its last reply and the other one.
    chosen, rejected = _put_after(prompt, chosen), _put_after(prompt, rejected)
    shared = 0
    while shared < min(len(chosen), len(rejected)) - 1 and chosen[shared] == rejected[shared]:
        shared += 1
    if not shared or not (is_reply(chosen[shared]) and is_reply(rejected[shared])):
        raise ChatError(
            "a pair needs one prompt and two replies to it. Give a 'prompt', a 'chosen' and a "
            "'rejected', or two chats that differ from a reply on.",
            "bad pair",
        )
    return Row("pair", chosen[:shared], chosen=chosen[shared:], rejected=rejected[shared:])


def _refuse_half_a_pair(cells: Cells) -> None:
    if not _is_flag(cells, name := cells.find(CHOSEN) or "", REJECTED):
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
    Shape((QUESTIONS, (*CALLS, "answers"), ("tools", "functions")), _read_calls),
    Shape((("blocks",),), _read_blocks),
    Shape((("text",),), lambda cells: Row("text", text=cells.take_text("text"))),
)
# What a shape reads if it is there.
OPTIONAL_COLUMNS = ("history", "context", "labels", "instructions", *REASONING, *VERDICTS)


def read_verdict(value: Any) -> bool | None:
    """True or false, in any usual spelling. None for anything else."""
    is_scalar = isinstance(value, bool | int | float | str)
    return _VERDICT_WORDS.get(str(value).strip().lower()) if is_scalar else None


def _is_flag(cells: Cells, name: str, other_side: Names) -> bool:
    """`chosen` and `rejected` may also be a reviewer's verdict on a chat."""
    if isinstance(value := cells.values[name], bool):
        return True
    is_verdict = name in ("chosen", "rejected") and read_verdict(value) is not None
    return (is_verdict or value in ("", [])) and not cells.find(other_side)


def _says_the_same(one: Message, other: Message) -> bool:
    return [*list_strings(one.get("content"))] == [*list_strings(other.get("content"))]


def is_reply(message: Message) -> bool:
    return message["role"] in ("assistant", "model")


def _find_last_reply(messages: list[Message]) -> int:
    return len(messages) - 1 if messages and is_reply(messages[-1]) else len(messages)


def _take_history(cells: Cells) -> list[Message]:
    return cells.take_messages("history") if cells.values.get("history") else []


def _take_question(cells: Cells) -> list[Message]:
    name = cells.find(QUESTIONS) or ""
    if cells.holds_messages(name):
        return cells.take_messages(name)
    texts = [question := cells.take_text(name)]
    if _TRANSCRIPT_TURN.match(question) and question.rstrip().endswith("\n\nAssistant:"):
        cells.continues_transcript = True
        return _read_transcript(cells, question.rstrip())[:-1]
    for other in SUPPLEMENTS.get(name, _OTHER_SUPPLEMENTS):
        # A `prompt` has often been put together from the other columns already.
        if (text := cells.take_text(other)) not in question or name != "prompt":
            texts.append(text)
    cells.asks_in_columns = True
    return [{"role": "user", "content": "\n\n".join(filter(None, texts))}]


def _pass_over_whole_example(cells: Cells) -> None:
    """A `prompt` that holds the question and ends in the answer would give the answer away."""
    if "prompt" not in cells.values:
        return
    names = "prompt", cells.find(QUESTIONS[1:]), cells.find(_REPLIES)
    texts = [cells.values.get(name or "") for name in names]
    prompt, question, answer = (text.strip() if isinstance(text, str) else "" for text in texts)
    if question and answer and prompt.endswith(answer) and question in prompt.removesuffix(answer):
        del cells.values["prompt"]


def _read_transcript(cells: Cells, text: str) -> list[Message]:
    """`Human:` and `Assistant:`, as in Anthropic's HH-RLHF."""
    pieces = _TRANSCRIPT_TURN.split(text)
    turns = zip(pieces[1::2], pieces[2::2], strict=True)
    return [{"role": cells.roles[name.lower()], "content": said} for name, said in turns]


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
        text = text.removeprefix(" ") if cells.continues_transcript else text
        return [{"role": "assistant", "content": text}]
    return _read_transcript(cells, text)


def _put_after(prompt: list[Message], ending: list[Message]) -> list[Message]:
    """The whole chat. Many datasets repeat the prompt, or all but its system text, in the reply."""
    if not ending or is_reply(ending[0]):
        return prompt + ending
    if prompt and prompt[0]["role"] == "system" and ending[0]["role"] != "system":
        system, prompt = prompt[:1], prompt[1:]
    else:
        system = []
    if len(prompt) == 1 and prompt[0]["role"] == "user" and prompt[0] not in ending:
        # Such a column holds one of the chat's questions, or all its history as one text.
        asked = "".join(list_strings(prompt[0].get("content")))
        said = list_strings([message.get("content") for message in ending[:-1]])
        if not any(asked in text or text in asked for text in said):
            raise ChatError(
                "the reply is a whole chat, which does not hold the row's question. Put the "
                "question into it, or ignore the question's column with --drop.",
                "two questions",
            )
    repeats = len(prompt) < 2 or prompt[0] in ending[:2]
    return system + (ending if repeats else prompt + ending)


def _complete(
    cells: Cells, prompt: list[Message], *, as_json: bool, history: list[Message] | None = None
) -> Row:
    """A prompt and the reply in the row's answer column, which alone is trained."""
    reply = _take_reply(cells, cells.find(_REPLIES) or "", as_json=as_json)
    if cells.values:
        _add_reasoning_and_calls(cells, reply)
    messages = _put_after(prompt, reply)
    size = len(prompt) if messages[: len(prompt)] == prompt != messages else 0
    history = history or []
    if not cells.trains_all:
        messages[:size] = [{"weight": 0, **m} if is_reply(m) else m for m in prompt[:size]]
    return _judge(cells, history + messages, len(history) + size if size else None)


def _add_reasoning_and_calls(cells: Cells, reply: list[Message]) -> None:
    for name in REASONING:
        thought = cells.values.get(name)
        if isinstance(thought, str) and thought.strip() and not _SETTING.fullmatch(thought):
            content = reply[-1].get("content")
            if not (isinstance(content, str) and "</think>" in content):  # It has its own.
                reply[-1] = {"reasoning_content": cells.values.pop(name), **reply[-1]}
            break
    column = cells.find(CALLS)
    if column and isinstance(calls := decode_json(cells.values[column]), list | dict):
        del cells.values[column]
        reply[-1] = {"tool_calls": list(map(read_call, list_json(calls))), **reply[-1]}


def _judge(cells: Cells, messages: list[Message], prompt_size: int | None = None) -> Row:
    """A chat, or a KTO row if a column says whether its reply is good. Other labels are notes."""
    name = cells.find(VERDICTS)
    if not name or (label := read_verdict(cells.values[name])) is None:
        return Row("chat", messages)
    cells.take(VERDICTS)
    size = _find_last_reply(messages) if prompt_size is None else prompt_size
    if not 0 < size < len(messages):
        raise ChatError(
            f"{name!r} judges a reply, but the row has none after a prompt.", "no reply"
        )
    return Row("kto", messages[:size], completion=messages[size:], label=label)
