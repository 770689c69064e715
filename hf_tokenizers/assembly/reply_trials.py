"""Round trips, from a message through a tokenizer's template and back through a parser."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from transformers.utils.chat_parsing import parse_response

from ..runtime.reply_format import ReplyFormat
from ..runtime.reply_parser import Message, ReplyParser, ReplyReader
from ..runtime.reply_text import unmark
from .reply_delimiters import USUAL_REASONING, find_delimiters
from .reply_patterns import Units
from .reply_probes import (
    AWKWARD_TEXT,
    CONTENT,
    KEY,
    OTHER_KEY,
    OTHER_VALUE,
    QUESTION,
    REASONING,
    SIMPLE_ARGUMENTS,
    VALUE,
    ProbeWriter,
    is_same_reply,
    make_reply,
    make_tools,
)

REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")
Arguments = Iterable[dict[str, Any]]
Tools = list[dict[str, Any]] | None
Parse = Callable[[str, str, Tools], Message]  # From a reply and its prompt.


class Trial:
    def __init__(
        self, writer: ProbeWriter, has_reasoning: bool = True, tags: Iterable[str] = ()
    ) -> None:
        """`tags` are runs of tokens and words to treat as one token."""
        self.writer, self.units = writer, Units([*writer.reserved, *tags])
        self.delimiters = find_delimiters(writer, self.units, has_reasoning)

    def list_replies(self, arguments: Arguments = (), with_calls: bool = True) -> list[Message]:
        """Each mix of content, reasoning and calls, and then one call for each of `arguments`."""
        reasoning = REASONING if self.delimiters.reasoning else ""
        replies = [make_reply(content=CONTENT), make_reply(content=CONTENT, reasoning=reasoning)]
        if not with_calls:
            return replies
        # Some templates write the content beside a call just as they write reasoning.
        as_content, as_reasoning = (
            self.writer.write_turn(make_reply({KEY: VALUE}, **{part: CONTENT}))
            for part in ("content", "reasoning")
        )
        replies += [
            make_reply(SIMPLE_ARGUMENTS),
            make_reply(SIMPLE_ARGUMENTS, {KEY: OTHER_VALUE}),
            make_reply(SIMPLE_ARGUMENTS, reasoning=reasoning),
        ]
        for thought in (reasoning, "") if as_content != as_reasoning else ():
            replies.append(make_reply(SIMPLE_ARGUMENTS, content=CONTENT, reasoning=thought))
        return [*replies, *map(make_reply, arguments)]

    def make_parse(self, form: ReplyFormat) -> Parse:
        tokenizer = self.writer.tokenizer
        reader = ReplyReader(tokenizer, tokenizer.vocabulary.token_bytes, form)

        def parse(text: str, prompt: str, tools: Tools) -> Message:
            parser = ReplyParser(reader, prompt, tools)
            parser.feed(text)
            return parser.finalize()[0]

        return parse

    def read_back(self, parse: Parse, reply: Message, tools: Tools = None) -> Message | None:
        """None if the template cannot write the reply."""
        header = self.delimiters.header
        if (written := self.writer.write(reply, header)) is None:
            return None
        opener, closer = map(str.strip, USUAL_REASONING)
        if written.text.lstrip().startswith(opener) and closer not in written.text:
            return None  # The template takes a last reply for reasoning that is to be continued.
        turn = header + written.text + written.stop_token
        prompt = self.units.common_prefix(turn, self.writer.write_prompt() or header)
        return parse(turn[len(prompt) :], prompt, tools or make_tools(reply))

    def survives(
        self,
        form: ReplyFormat,
        replies: Iterable[Message],
        is_same: Callable[[Message, Message], bool] = is_same_reply,
    ) -> bool:
        parse = self.make_parse(form)
        return all(
            (parsed := self.read_back(parse, reply)) is None or is_same(parsed, reply)
            for reply in replies
        )

    def refuses_broken_calls(self, form: ReplyFormat) -> bool:
        """Whether a call that is cut off, or has lost the end of a value, counts as invalid."""
        call, header = make_reply(SIMPLE_ARGUMENTS), self.delimiters.header
        if not form.calls or (written := self.writer.write(call, header)) is None:
            return True
        before, _, after = written.text.partition(VALUE)
        parse = self.make_parse(form)
        broken = [before, before + VALUE + after[3:] + written.stop_token]
        parsed = [parse(text, header, make_tools(call)) for text in broken]
        return all("invalid_tool_calls" in each and "tool_calls" not in each for each in parsed)

    def suits_transformers(
        self, template: dict[str, Any], with_calls: bool, awkward: Arguments = ()
    ) -> bool:
        """Whether transformers reads simple replies with `template`, and misreads no call with
        `awkward` arguments. It may raise on those."""

        def parse(text: str, prompt: str, tools: Tools) -> Message:
            parsed = parse_response(unmark(text), template, prefix=prompt, tools=tools)
            reasoning = next(filter(None, map(parsed.get, REASONING_FIELDS)), "")
            texts = {"content": parsed.get("content") or "", "reasoning_content": reasoning}
            return parsed | {key: text.strip() for key, text in texts.items()}

        simple = self.list_replies(with_calls=with_calls)
        for reply in self.list_replies(awkward, with_calls):
            try:
                parsed = self.read_back(parse, reply)
                if parsed is not None and not is_same_reply(parsed, reply):
                    return False
            except (ValueError, TypeError, KeyError, AttributeError):
                if reply in simple:
                    return False
        return True


@dataclass(frozen=True)
class Misreading:
    """A reply that comes back as another."""

    name: str
    conversation: dict[str, Any]  # Its last message is the reply.
    parsed: Message
    is_silent: bool  # False if it comes back under `invalid_tool_calls`.


def find_misread_replies(tokenizer: Any) -> list[Misreading]:
    """The values that a chat template writes so that no parser can be sure of them. A server that
    runs the calls would run them with other arguments than the model meant."""
    if not (stored := getattr(tokenizer, "reply_format", None)) or not stored["calls"]:
        return []
    trial = Trial(ProbeWriter(tokenizer))
    parse = trial.make_parse(ReplyFormat.from_dict(stored))
    found: dict[str, Misreading] = {}
    for name, reply, has_types in _list_doubtful_replies(trial):
        tools = make_tools(reply if has_types else make_reply({}))
        if (parsed := trial.read_back(parse, reply, tools)) and not is_same_reply(parsed, reply):
            messages = [{"role": "user", "content": QUESTION}, reply]
            is_silent = "invalid_tool_calls" not in parsed
            conversation = {"messages": messages, "tools": tools}
            found.setdefault(name, Misreading(name, conversation, parsed, is_silent))
    return list(found.values())


def _list_doubtful_replies(trial: Trial) -> Iterator[tuple[str, Message, bool]]:
    """A name, the reply, and whether its tool declares the types of the arguments."""
    yield "content beside a call", make_reply({KEY: VALUE}, content=CONTENT), True
    yield "a string of digits whose type no schema gives", make_reply({KEY: "75001"}), False
    yield "a string with whitespace at its ends", make_reply({KEY: "\n a \n"}), True
    yield "a string with quotes and a backslash", make_reply({KEY: AWKWARD_TEXT}), True
    yield "a key that is not a plain word", make_reply({"a: b=c": VALUE}), True
    for value in (VALUE, AWKWARD_TEXT):  # A template may wrap awkward strings in other tags.
        two = trial.writer.write_turn(make_reply({KEY: value, OTHER_KEY: OTHER_VALUE + value}))
        if two and 0 <= (start := two.find(value)) < (end := two.find(OTHER_VALUE)):
            forged = make_reply({KEY: unmark(two[start:end]) + OTHER_VALUE})
            yield "a string that holds the text between two arguments", forged, True
