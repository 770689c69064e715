"""Known replies, written by a tokenizer's own template and read back by a parser."""

import json
from dataclasses import dataclass
from typing import Any

from ..runtime.reply_parser import Message
from ..runtime.reply_text import ReplyText, ReplyTokens, unmark

# Words that no template holds, so that each can be found in what it writes.
QUESTION, RESULT, CONTENT, REASONING = "Zquestion", "Zresult", "Zcontent", "Zreasoning"
NAME, KEY, VALUE, OTHER_KEY, OTHER_VALUE = "zname", "zkey", "Zvalue", "zother", "Zsecond"
CALL_IDS = ("Zcallidaa", "Zcallidbb")  # Nine letters, as the strictest templates want.

AWKWARD_TEXT = 'Say "h\u00e9",\nit\'s C:\\new & <b>\u6771</b>'
SIMPLE_ARGUMENTS: dict[str, Any] = {KEY: VALUE, OTHER_KEY: 7}
# A description that misreads any of these is of no use.
ORDINARY_ARGUMENTS: list[dict[str, Any]] = [
    {},
    {KEY: AWKWARD_TEXT, OTHER_KEY: ""},
    {"za": "75001", "zb": -1.5, "zc": False, "zd": None},
    {"za": {"a": [1, "x, y", {"b": True}]}, "zb": ["\u00e9"], "zc": [], "zd": {}},
]
_TYPES = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array"}
_TYPES |= {dict: "object", type(None): "null"}


def make_reply(*arguments: dict[str, Any], content: str = "", reasoning: str = "") -> Message:
    """A reply with one call for each of `arguments`."""
    calls = [
        {"id": call_id, "type": "function", "function": {"name": NAME, "arguments": each}}
        for call_id, each in zip(CALL_IDS, arguments, strict=False)
    ]
    optional = {"reasoning_content": reasoning, "tool_calls": calls}
    return {"role": "assistant", "content": content} | {k: v for k, v in optional.items() if v}


def make_tools(reply: Message) -> list[dict[str, Any]] | None:
    properties = {
        key: {"type": _TYPES[type(value)], "description": "Any."}
        | ({"items": {"type": "string"}} if isinstance(value, list) else {})
        for call in reply.get("tool_calls", ())
        for key, value in call["function"]["arguments"].items()
    }
    parameters = {"type": "object", "properties": properties, "required": []}
    function = {"name": NAME, "description": "Any.", "parameters": parameters}
    return [{"type": "function", "function": function}] if "tool_calls" in reply else None


def has_same_calls(parsed: Message, reply: Message) -> bool:
    def spell(message: Message) -> str:  # As JSON, since Python finds False equal to 0.
        calls = message.get("tool_calls") or ()
        return json.dumps([call.get("function") for call in calls], sort_keys=True)

    return spell(parsed) == spell(reply) and "invalid_tool_calls" not in parsed


def is_same_reply(parsed: Message, reply: Message) -> bool:
    keys = ("content", "reasoning_content")
    has_same_texts = all((parsed.get(key) or "") == reply.get(key, "") for key in keys)
    return has_same_texts and has_same_calls(parsed, reply)


@dataclass(frozen=True)
class Written:
    """What a template writes after the question, for one reply."""

    text: str  # Up to the stop token.
    stop_token: str


class ProbeWriter:
    """Gives the text of real ids, in which a token that an argument merely spells is marked."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer, vocabulary = tokenizer, tokenizer.vocabulary
        self.reserved: dict[str, int] = {**vocabulary.control_tokens, **vocabulary.marker_tokens}
        self.added_tokens = set(tokenizer.added_tokens_encoder)
        self.control_tokens = set(vocabulary.control_tokens)
        self.stop_tokens: list[str] = tokenizer.convert_ids_to_tokens(tokenizer.stop_token_ids)
        self._tokens = ReplyTokens(tokenizer, vocabulary.token_bytes, list(self.reserved))
        self._written: dict[str, str | None] = {}
        self._plain_tools = None
        if self.write_prompt() is None:  # A template for tool use may insist on tools.
            self._plain_tools = make_tools(make_reply({KEY: VALUE}))

    def write_prompt(self, after_result: bool = False) -> str | None:
        if not after_result:
            return self._write([], self._plain_tools, QUESTION, True, {})
        call = make_reply({KEY: VALUE})
        result = {"role": "tool", "content": RESULT, "tool_call_id": CALL_IDS[0], "name": NAME}
        return self._write([call, result], make_tools(call), RESULT, True, {})

    def write_turn(self, reply: Message, **options: Any) -> str | None:
        """From the question's end to the chat's. None if the template refuses the reply, or loses
        part of it."""
        tools = make_tools(reply) or self._plain_tools
        text = self._write([reply], tools, QUESTION, False, options)
        return text if text is not None and _holds(text, reply) else None

    def write(self, reply: Message, header: str) -> Written | None:
        """The reply alone, as the model would sample it after `header`."""
        turn = self.write_turn(reply)
        if turn is None or not turn.startswith(header):
            return None
        text = turn[len(header) :]
        found = [(text.index(stop), stop) for stop in self.stop_tokens if stop in text]
        end, stop_token = min(found, default=(len(text), "".join(self.stop_tokens[:1])))
        return Written(text[:end], stop_token) if _holds(text[:end], reply) else None

    def _write(
        self, turns: list[Message], tools: Any, after: str, is_prompt: bool, options: dict[str, Any]
    ) -> str | None:
        if (key := repr((turns, tools, is_prompt, options))) not in self._written:
            messages = [{"role": "user", "content": QUESTION}, *turns]
            try:
                ids = self.tokenizer.build_chatml_ids(
                    messages, is_prompt, tools=tools, drop=["tools"], **options
                )
            except ValueError:
                self._written[key] = None
            else:
                _, found, text = ReplyText(self._tokens).decode(ids).rpartition(after)
                self._written[key] = text if found else None
        return self._written[key]


def _holds(text: str, reply: Message) -> bool:
    words = [reply["content"], reply.get("reasoning_content", "")]
    has_calls = text.count(NAME) >= len(reply.get("tool_calls", ()))
    return has_calls and all(word.strip() in unmark(text) for word in words)
