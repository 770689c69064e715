"""A reply as a message, whole or as a stream.

transformers' parser finds the regions of a reply: the reasoning, the content and the calls. It is
given each call as plain text, so that a broken one cannot make it raise, and `CallReader` reads the
call when it ends. A whole reply is parsed as a stream of one piece.
"""

from __future__ import annotations

import operator
from functools import cache, lru_cache
from numbers import Integral
from typing import Any

from transformers import PreTrainedTokenizerBase

from .chat_messages import dump_tools, read_tools
from .chat_responses import FinishReason, Row, StopStrings, TextFilter, as_ids, find_stop
from .reply_calls import CallReader, Schemas
from .reply_format import Json, Message, ReplyFormat
from .reply_text import END, ReplyText, ReplyTokens, unmark
from .vocabulary import TokenBytes

try:
    from transformers.utils.chat_parsing import ResponseParser
    from transformers.utils.chat_parsing.response_templates import load_response_template
except ImportError:  # transformers 4
    ResponseParser = None

Event = Json
_PIECE = 4096  # transformers' parser searches all that it was given again at each delimiter.


class ReplyReader:
    """A `ReplyFormat` compiled for one vocabulary. Threads can share it, and it keeps no reference
    to the tokenizer."""

    def __init__(
        self, tokenizer: PreTrainedTokenizerBase, table: TokenBytes, form: ReplyFormat
    ) -> None:
        self.tokens = ReplyTokens(tokenizer, table, form.tokens)
        self.stop_tokens = {i: tokenizer.convert_ids_to_tokens(i) for i in tokenizer.stop_token_ids}
        self.regions = load_response_template(form.regions)
        self.calls: CallReader | None = None
        if form.calls:
            self.calls = CallReader(form.calls)
        # The characters that can start a delimiter. For a vendor's patterns they are unknown.
        self.starts: frozenset[str] | None = None
        if form.starts is not None:
            self.starts = self.tokens.starts | {*form.starts, END}
        self.spell_if_plain = cache(self._spell_if_plain)
        self.words: dict[int, str] = {}  # The plain ids seen so far that end in no whitespace.
        fields = self.regions.fields.values()
        self._delimiters = [field.open_re or field.close_re for field in fields]

    def _spell_if_plain(self, token_id: int) -> str:
        """An id's text, if that is whole characters and no visible one can start a delimiter."""
        if token_id in self.stop_tokens or token_id in self.tokens.spellings:
            return ""
        try:
            text = self.tokens.table[token_id].decode()
        except (KeyError, UnicodeDecodeError):
            return ""
        if self.is_plain("".join(text.split())):
            return text
        return ""

    def is_plain(self, text: str) -> bool:
        """Whether it is certain that no delimiter starts in `text`."""
        return self.starts is not None and self.starts.isdisjoint(text)

    def strips(self, field: str) -> bool:
        """Whether a field leaves out the whitespace at its ends."""
        return bool(self.regions.fields[field].content_args.get("strip", True))

    def find_prefill(self, prompt: Row) -> str:
        """What the prompt has already written of the reply."""
        if not isinstance(prompt, str):
            prompt = self._decode_last_turn(as_ids(prompt))
        text: str = self.regions.truncate_past_last_anchor(prompt)
        if any(stop in text for stop in self.stop_tokens.values()):  # That reply is over.
            return ""
        return text

    def _decode_last_turn(self, ids: list[int]) -> str:
        """Enough of a prompt's end to hold the last reply's header, since prompts are long."""
        size = 16
        while True:
            start = max(0, len(ids) - size)
            text = ReplyText(self.tokens, start).decode(ids[start:])
            if start == 0 or self.regions.start_anchor_re.search(text):
                return text
            size *= 8

    def skip_prompt(self, response: Row, prompt: Row) -> Row:
        """`generate` returns the prompt too, and a model may repeat it. Either way, the user's own
        words must never pass for the reply."""
        if not prompt or response[: len(prompt)] != prompt:
            return response
        text = prompt
        if not isinstance(text, str):
            text = ReplyText(self.tokens).decode(text)
        if self.regions.start_anchor_re.search(text, 1):  # It holds more than the reply's start.
            return response[len(prompt) :]
        return response

    def find_answer(self, prompt: list[int], ids: list[int], text: str) -> str:
        """What `ids`, which decode to `text`, add to the content."""
        has_prefill = prompt and self.find_prefill(prompt)
        if self.starts is not None and not has_prefill and not self._has_delimiter(text):
            return text
        parser = ReplyParser(self, prompt)
        events = parser.feed(ids)
        _, last_events = parser.finalize()
        return _join_content(events + last_events)

    def _has_delimiter(self, text: str) -> bool:
        matches = (pattern.search(text + END) for pattern in self._delimiters)
        return any(match and match.start() != len(text) for match in matches)

    def read_schemas(self, tools: object) -> Schemas:
        """The parameters of each tool, which give the arguments their types."""
        schemas = _read_schemas(dump_tools(tools) or "[]")
        if schemas and not self.calls:
            raise ValueError(
                "tool calls cannot be parsed: the chat template writes none, or none that can be "
                "read back. Leave out `tools`, or assign a `response_template` of your own"
            )
        return schemas


@lru_cache(maxsize=8)
def _read_schemas(tools: str) -> Schemas:
    functions = (tool.get("function", tool) for tool in read_tools(tools))
    return {each["name"]: each.get("parameters") or each.get("input_schema") for each in functions}


class ReplyParser:
    """Parses one reply, with the methods and events of transformers' `ResponseParser`."""

    def __init__(
        self, reader: ReplyReader, prefix: Row, tools: object = None, stop: StopStrings = None
    ) -> None:
        self.finish_reason: FinishReason | None = None
        self.decoder = ReplyText(reader.tokens)
        self.is_answering = False  # Whether plain text would go straight to the content.
        self._reader = reader
        self._schemas = reader.read_schemas(tools)
        self._regions = ResponseParser(reader.regions, prefix="")
        self._until_stop_token = TextFilter(list(reader.stop_tokens.values()))  # For fed text.
        self._content = TextFilter(None, reader.strips("content"))

        # The message so far, and the events that the caller has not had yet.
        self._texts: dict[str, list[str]] = {"content": [], "reasoning_content": []}
        self._calls: dict[str, list[Json | str]] = {"tool_calls": [], "invalid_tool_calls": []}
        self._events: list[Event] = []
        # The open region.
        self._field = ""
        self._region: list[str] = []
        self._is_idle = False  # Whether there is one, and no delimiter has begun in it.

        self._read(reader.find_prefill(prefix))
        self._content.stop_at(stop)  # Only now, since the prompt's own text stops nothing.
        self.initial_events = self._take_events()

    def feed(self, generated: Any) -> list[Event]:
        """Take an id, several ids or some text. All that follows the reply's end is ignored."""
        if self.finish_reason:
            return []
        if isinstance(generated, str):
            self._read(self._until_stop_token.pass_on(generated))
            stop_token = self._until_stop_token.found
        elif isinstance(generated, Integral) or getattr(generated, "ndim", 1) == 0:
            stop_token = self._read_ids([operator.index(generated)])
        else:
            stop_token = self._read_ids(as_ids(generated))
        if stop_token or self._content.found:
            self._finish(stop_token or "")
        return self._take_events()

    def finalize(self) -> tuple[Message, list[Event]]:
        """The message, and the last events."""
        if not self.finish_reason:
            self._finish("")
        message: Message = {"role": "assistant", "content": "".join(self._texts["content"])}
        reasoning = "".join(self._texts["reasoning_content"])
        if reasoning.strip():
            if self._reader.strips("reasoning_content"):
                reasoning = reasoning.strip()
            message["reasoning_content"] = reasoning
        message.update({field: calls for field, calls in self._calls.items() if calls})
        return message, self._take_events()

    def _read_ids(self, ids: list[int]) -> str | None:
        """Read up to the first stop id, and give its token if there is one."""
        stop_tokens = self._reader.stop_tokens
        end = find_stop(ids, stop_tokens)
        self._read(self.decoder.decode(ids[:end]))
        if end == len(ids):
            return None
        return stop_tokens[ids[end]]

    def _finish(self, stop_token: str) -> None:
        """Release all that is held back, and close the open region."""
        self._read(self._until_stop_token.pass_on("", is_last=True) + self.decoder.flush())
        if self._reader.starts is None:  # A vendor's patterns expect the stop token itself.
            self._read(stop_token)
        else:
            self._read(END)
        _, last_events = self._regions.finalize()
        self._handle(last_events)
        if held := self._content.pass_on("", is_last=True):
            self._texts["content"].append(held)
            self._events.append(_make_chunk("content", held))
        self.finish_reason = "length"
        if stop_token or self._content.found:
            self.finish_reason = "stop"
        self._is_idle = False

    def _read(self, text: str) -> None:
        for at in range(0, len(text), _PIECE):
            piece = text[at : at + _PIECE]
            is_plain = self._reader.is_plain(piece)
            if is_plain and self._is_idle:
                # transformers' parser copies all its text at each call, so it is spared this.
                self._add(piece)
                continue
            events = self._regions.feed(piece)
            self._handle(events)
            held_nothing_back = bool(events) and events[-1].get("text") == piece
            self._is_idle = is_plain and held_nothing_back

    def _handle(self, events: list[Event]) -> None:
        """Turn the events of transformers' parser into ours."""
        for event in events:
            if self._content.found:
                return
            if event["type"] == "region_open":
                self._open(event["field"])
            elif event["type"] == "region_chunk":
                self._add(event["text"])
            elif self._field == "tool_calls":
                self._close_calls(opener=event["value"])
            else:
                self._close(self._field, unmark("".join(self._region)))

    def _open(self, field: str) -> None:
        self._field = field
        self._region = []
        self._events.append({"type": "region_open", "field": field})
        if any(self._texts.get(field, ())):
            self._add("\n")  # Text on both sides of a call must not run together.

    def _add(self, text: str) -> None:
        self._region.append(text)
        text = unmark(text)
        if self._field == "content":
            text = self._content.pass_on(text)
        if not text:
            return
        if self._field in self._texts:
            self._texts[self._field].append(text)
        self._events.append(_make_chunk(self._field, text))

    def _close(self, field: str, value: Json | str) -> None:
        self._events.append({"type": "region_close", "field": field, "value": value})

    def _close_calls(self, opener: str) -> None:
        """Read the region's calls. Its text lacks the delimiters at its ends, so they go back."""
        calls = self._reader.calls
        assert calls is not None
        text = opener + "".join(self._region)
        if text.endswith(END):
            text = text.removesuffix(END)
        else:
            text += calls.closer
        for field, value in calls.read(text, self._schemas):
            if self._content.found:
                return
            if field == "content":
                self._add_content_after_call(str(value))
            else:
                self._calls[field].append(value)
                self._close(field, value)

    def _add_content_after_call(self, text: str) -> None:
        opening = {"type": "region_open", "field": "content"}
        closing = {"type": "region_close", "field": "content"}
        self._handle([opening, _make_chunk("content", text), closing])

    def _take_events(self) -> list[Event]:
        events = self._events
        self._events = []
        self.is_answering = (
            self._is_idle
            and self._field == "content"
            and not self._content.is_needed
            and self.decoder.is_settled()
        )
        return events


def _make_chunk(field: str, text: str) -> Event:
    return {"type": "region_chunk", "field": field, "text": text, "dirty": field == "tool_calls"}


def _join_content(events: list[Event]) -> str:
    return "".join(event.get("text", "") for event in events if event["field"] == "content")


class AnswerStream:
    """The content that a `ReplyParser` finds, with the methods of a `ResponseStream`.

    Most ids are plain words in the midst of the answer. Those skip the parser, for speed."""

    def __init__(self, reader: ReplyReader, prefix: Row, stop: StopStrings) -> None:
        self._parser = ReplyParser(reader, prefix, stop=stop)
        self._decoder = self._parser.decoder
        self._spell_if_plain = reader.spell_if_plain
        self._words = reader.words
        self._spaces = ""  # Held back, since they may belong to a delimiter that follows.
        self._is_clear = False  # Whether a word can go straight out.

    @property
    def finish_reason(self) -> FinishReason | None:
        """None until the reply is over."""
        return self._parser.finish_reason

    def feed(self, token_id: int) -> str:
        """The content that this id completes."""
        if self._is_clear and type(token_id) is int and (word := self._words.get(token_id)):
            self._decoder.position += 1
            return word
        text = self._read(operator.index(token_id))
        self._is_clear = self._parser.is_answering and not self._spaces
        return text

    def finish(self) -> str:
        """The content that was held back."""
        self._is_clear = False
        events = self._release_spaces()
        _, last_events = self._parser.finalize()
        return _join_content(events + last_events)

    def _read(self, token_id: int) -> str:
        can_skip_parser = self._parser.is_answering and len(self._spaces) < _PIECE
        if not (can_skip_parser and (text := self._spell_if_plain(token_id))):
            return _join_content(self._release_spaces() + self._parser.feed([token_id]))
        self._decoder.position += 1
        if not text[-1].isspace():
            self._words[token_id] = text
        text = self._spaces + text
        visible = text.rstrip()
        self._spaces = text[len(visible) :]
        return visible

    def _release_spaces(self) -> list[Event]:
        spaces = self._spaces
        if not spaces:
            return []
        self._spaces = ""
        return self._parser.feed(spaces)
