"""Known replies, and the text that a tokenizer's own template writes for them."""

from dataclasses import dataclass
from typing import Any

from transformers import PreTrainedTokenizerBase

from ...runtime.chat_probe_chats import RESULT, THOUGHT
from ...runtime.reply_format import Json, Message
from ...runtime.reply_text import ReplyText, ReplyTokens, unmark
from ..stock_budget import raise_if_too_costly
from .grammar import CALL_ID, KEY, NAME

Tools = list[Json] | None

# Words that no template holds, so that each can be found in what it writes. Those that are not
# the runtime's are shown in the audit's examples of misread replies.
QUESTION = "Zquestion"
CONTENT = "Zcontent"
REASONING = THOUGHT
VALUE = "Zvalue"
OTHER_KEY = "zother"
OTHER_VALUE = "Zsecond"
OTHER_CALL_ID = "Zcallidbb"

AWKWARD_TEXT = 'Say "h\u00e9",\nit\'s C:\\new & <b>\u6771</b>'
ONE_ARGUMENT: Json = {KEY: VALUE}
TWO_ARGUMENTS: Json = {KEY: VALUE, OTHER_KEY: 7}
# A parser that misreads any of these is of no use.
HARDER_ARGUMENTS: list[Json] = [
    {},
    {KEY: AWKWARD_TEXT, OTHER_KEY: ""},
    {"za": "75001", "zb": -1.5, "zc": False, "zd": None},
    {"za": {"a": [1, "x, y", {"b": True}]}, "zb": ["\u00e9"], "zc": [], "zd": {}},
]
_TYPE_NAMES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}


def make_reply(*arguments: Json, content: str = "", reasoning: str = "") -> Message:
    """A reply with one call for each of `arguments`, of which there are at most two."""
    reply: Message = {"role": "assistant", "content": content}
    if reasoning:
        reply["reasoning_content"] = reasoning
    if arguments:
        reply["tool_calls"] = [
            {"id": call_id, "type": "function", "function": {"name": NAME, "arguments": each}}
            for call_id, each in zip((CALL_ID, OTHER_CALL_ID), arguments, strict=False)
        ]
    return reply


def make_tools(reply: Message) -> Tools:
    """The tool that `reply` calls, with the type of each argument."""
    if "tool_calls" not in reply:
        return None
    properties: Json = {}
    for call in reply["tool_calls"]:
        for key, value in call["function"]["arguments"].items():
            properties[key] = {"type": _TYPE_NAMES[type(value)], "description": "Any."}
            if isinstance(value, list):
                properties[key]["items"] = {"type": "string"}
    parameters = {"type": "object", "properties": properties, "required": []}
    function = {"name": NAME, "description": "Any.", "parameters": parameters}
    return [{"type": "function", "function": function}]


@dataclass(frozen=True)
class Sampled:
    """What a model would sample for one reply."""

    text: str  # Up to the stop token.
    stop_token: str


class ProbeWriter:
    """Gives the text of real ids, in which a token that an argument merely spells is marked."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase) -> None:
        vocabulary = tokenizer.vocabulary
        self.tokenizer = tokenizer
        self.control_tokens: set[str] = set(vocabulary.control_tokens)
        self.reserved_tokens: list[str] = [*vocabulary.control_tokens, *vocabulary.marker_tokens]
        self.added_tokens: set[str] = set(tokenizer.added_tokens_encoder)
        self.stop_tokens: list[str] = tokenizer.convert_ids_to_tokens(tokenizer.stop_token_ids)
        self._tokens = ReplyTokens(tokenizer, vocabulary.token_bytes, self.reserved_tokens)
        self._written: dict[str, str | None] = {}
        self._default_tools: Tools = None
        if self.write_prompt() is None:  # A template for tool use may insist on tools.
            self._default_tools = make_tools(make_reply(ONE_ARGUMENT))

    def write_prompt(self) -> str | None:
        """From the question's end to the prompt's."""
        return self._write([], self._default_tools, after=QUESTION, is_prompt=True)

    def write_prompt_after_result(self) -> str | None:
        """From the end of a tool's result to the prompt's."""
        call = make_reply(ONE_ARGUMENT)
        result = {"role": "tool", "content": RESULT, "tool_call_id": CALL_ID, "name": NAME}
        return self._write([call, result], make_tools(call), after=RESULT, is_prompt=True)

    def write_turn(self, reply: Message, **options: bool) -> str | None:
        """From the question's end to the chat's. None if the template refuses the reply, or loses
        part of it."""
        tools = make_tools(reply) or self._default_tools
        text = self._write([reply], tools, after=QUESTION, is_prompt=False, **options)
        if text is None or not _holds(text, reply):
            return None
        return text

    def sample(self, reply: Message, header: str) -> Sampled | None:
        """The reply alone, as the model would sample it after `header`."""
        turn = self.write_turn(reply)
        if turn is None or not turn.startswith(header):
            return None
        text = turn.removeprefix(header)
        stops = [(text.index(stop), stop) for stop in self.stop_tokens if stop in text]
        # Where the template writes no stop token, the model adds one.
        end, stop_token = min(stops, default=(len(text), "".join(self.stop_tokens[:1])))
        if not _holds(text[:end], reply):
            return None
        return Sampled(text[:end], stop_token)

    def _write(
        self, turns: list[Message], tools: Tools, after: str, is_prompt: bool, **options: Any
    ) -> str | None:
        key = repr((turns, tools, is_prompt, options))
        if key in self._written:
            return self._written[key]
        self._written[key] = None
        messages = [{"role": "user", "content": QUESTION}, *turns]
        try:
            ids = self.tokenizer.build_chatml_ids(
                messages, is_prompt, tools=tools, drop=["tools"], **options
            )
        except ValueError as error:
            raise_if_too_costly(error)
            return None
        _, found, text = ReplyText(self._tokens).decode(ids).rpartition(after)
        if found:
            self._written[key] = text
        return self._written[key]


def _holds(text: str, reply: Message) -> bool:
    """Whether `text` has the reply's content, its reasoning and the name in each of its calls."""
    words = [reply["content"], reply.get("reasoning_content", "")]
    has_calls = text.count(NAME) >= len(reply.get("tool_calls", ()))
    return has_calls and all(word.strip() in unmark(text) for word in words)


def list_replies(writer: ProbeWriter, has_reasoning: bool, has_calls: bool) -> list[Message]:
    """Each mix of content, reasoning and simple calls."""
    reasoning = REASONING if has_reasoning else ""
    replies = [make_reply(content=CONTENT), make_reply(content=CONTENT, reasoning=reasoning)]
    if not has_calls:
        return replies
    replies.append(make_reply(TWO_ARGUMENTS))
    replies.append(make_reply(TWO_ARGUMENTS, {KEY: OTHER_VALUE}))
    replies.append(make_reply(TWO_ARGUMENTS, reasoning=reasoning))
    # Some templates write the content beside a call just as they write reasoning.
    as_content = writer.write_turn(make_reply(ONE_ARGUMENT, content=CONTENT))
    as_reasoning = writer.write_turn(make_reply(ONE_ARGUMENT, reasoning=CONTENT))
    if as_content != as_reasoning:
        replies.append(make_reply(TWO_ARGUMENTS, content=CONTENT, reasoning=reasoning))
        replies.append(make_reply(TWO_ARGUMENTS, content=CONTENT))
    return replies
