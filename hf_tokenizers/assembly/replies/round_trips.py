"""Round trips, from a message through a tokenizer's template and back through a parser."""

import json
from collections.abc import Callable, Iterable
from functools import partial

from transformers.utils.chat_parsing import parse_response

from ...runtime.reply_format import Json, Message, ReplyFormat, ResponseTemplate
from ...runtime.reply_parser import ReplyParser, ReplyReader
from ...runtime.reply_text import unmark
from .grammar import ReplyGrammar
from .infer_text import USUAL_REASONING
from .probes import TWO_ARGUMENTS, VALUE, ProbeWriter, Tools, list_replies, make_reply, make_tools
from .vendor import REASONING_FIELDS

Parse = Callable[[str, str, Tools], Message]  # From a reply's text, its prompt and the tools.


def has_same_calls(parsed: Message, reply: Message) -> bool:
    def spell(message: Message) -> str:  # As JSON, since Python finds False equal to 0.
        calls = message.get("tool_calls") or ()
        return json.dumps([call.get("function") for call in calls], sort_keys=True)

    return spell(parsed) == spell(reply) and "invalid_tool_calls" not in parsed


def is_same_reply(parsed: Message, reply: Message) -> bool:
    keys = ("content", "reasoning_content")
    has_same_texts = all((parsed.get(key) or "") == reply.get(key, "") for key in keys)
    return has_same_texts and has_same_calls(parsed, reply)


class RoundTrips:
    """Checks parsers against one template. Of `grammar` it uses only where replies start, and
    whether they have reasoning."""

    def __init__(self, writer: ProbeWriter, grammar: ReplyGrammar) -> None:
        self._writer = writer
        self._units = grammar.units
        self._header = grammar.text.header
        self._has_reasoning = bool(grammar.text.reasoning)

    def list_replies(self, has_calls: bool, arguments: Iterable[Json] = ()) -> list[Message]:
        """The simple replies, and if they have calls, one more for each of `arguments`."""
        replies = list_replies(self._writer, self._has_reasoning, has_calls)
        if has_calls:
            replies.extend(map(make_reply, arguments))
        return replies

    def open_parser(self, form: ReplyFormat) -> Parse:
        """Our own parser, reading `form`."""
        tokenizer = self._writer.tokenizer
        reader = ReplyReader(tokenizer, tokenizer.vocabulary.token_bytes, form)

        def parse(text: str, prompt: str, tools: Tools) -> Message:
            parser = ReplyParser(reader, prompt, tools)
            parser.feed(text)
            message, _ = parser.finalize()
            return message

        return parse

    def read_back(self, parse: Parse, reply: Message, tools: Tools = None) -> Message | None:
        """`reply`, written and then parsed. None if the template cannot write it."""
        sampled = self._writer.sample(reply, self._header)
        if sampled is None:
            return None
        opens_reasoning = sampled.text.lstrip().startswith(USUAL_REASONING.opening.strip())
        if opens_reasoning and USUAL_REASONING.closing.strip() not in sampled.text:
            return None  # The template takes a last reply for reasoning that is to be continued.
        turn = self._header + sampled.text + sampled.stop_token
        prompt = self._units.common_prefix(turn, self._writer.write_prompt() or self._header)
        return parse(turn.removeprefix(prompt), prompt, tools or make_tools(reply))

    def survive(
        self,
        form: ReplyFormat,
        replies: Iterable[Message],
        is_same: Callable[[Message, Message], bool] = is_same_reply,
    ) -> bool:
        """Whether our parser gives back each of `replies` that the template can write."""
        parse = self.open_parser(form)
        for reply in replies:
            parsed = self.read_back(parse, reply)
            if parsed is not None and not is_same(parsed, reply):
                return False
        return True

    def survive_in_transformers(
        self, template: ResponseTemplate, has_calls: bool, harder: Iterable[Json] = ()
    ) -> bool:
        """Whether transformers reads simple replies with `template`, and misreads no call with
        `harder` arguments. It may raise on those."""
        parse = partial(_parse_with_transformers, template)
        simple = self.list_replies(has_calls)
        for reply in self.list_replies(has_calls, harder):
            try:
                parsed = self.read_back(parse, reply)
                if parsed is not None and not is_same_reply(parsed, reply):
                    return False
            except ValueError, TypeError, KeyError, AttributeError:
                if reply in simple:
                    return False
        return True

    def refuse_broken_calls(self, form: ReplyFormat) -> bool:
        """Whether a call that is cut off, or has lost the end of a value, counts as invalid."""
        call = make_reply(TWO_ARGUMENTS)
        sampled = self._writer.sample(call, self._header)
        if not form.calls or sampled is None:
            return True
        cut_off, _, after_value = sampled.text.partition(VALUE)
        unclosed = cut_off + VALUE + after_value[3:] + sampled.stop_token
        parse = self.open_parser(form)
        parsed = [parse(text, self._header, make_tools(call)) for text in (cut_off, unclosed)]
        return all("invalid_tool_calls" in each and "tool_calls" not in each for each in parsed)


def _parse_with_transformers(
    template: ResponseTemplate, text: str, prompt: str, tools: Tools
) -> Message:
    """With our names for the fields, and no whitespace around the texts."""
    parsed = parse_response(unmark(text), template, prefix=prompt, tools=tools)
    content = parsed.get("content") or ""
    reasoning = next(filter(None, map(parsed.get, REASONING_FIELDS)), "")
    return parsed | {"content": content.strip(), "reasoning_content": reasoning.strip()}
