"""A reply as a message, whole or as a stream.

transformers' parser finds the reasoning, the content and the calls. It is given each call as plain
text, so that a broken one cannot make it raise, and `CallReader` reads the call when it ends.
"""

from __future__ import annotations

import operator
from functools import cache, lru_cache
from numbers import Integral
from typing import Any

from .chat_messages import dump_tools, read_tools
from .chat_responses import StopStrings, TextFilter, as_ids, find_stop
from .reply_calls import CallReader, Schema
from .reply_format import ReplyFormat
from .reply_text import END, ReplyText, ReplyTokens, unmark
from .vocabulary import TokenBytes

try:
    from transformers.utils.chat_parsing import ResponseParser
    from transformers.utils.chat_parsing.response_templates import load_response_template
except ImportError:  # transformers 4
    ResponseParser = None

Event = dict[str, Any]
Message = dict[str, Any]
_PIECE = 4096  # The parser searches all that it was given again at each delimiter.


class ReplyReader:
    """A `ReplyFormat` compiled for one vocabulary. Threads can share it."""

    def __init__(self, tokenizer: Any, table: TokenBytes, form: ReplyFormat) -> None:
        self.format, self.tokens = form, ReplyTokens(tokenizer, table, form.tokens)
        self.stops = {i: tokenizer.convert_ids_to_tokens(i) for i in tokenizer.stop_token_ids}
        self.regions = load_response_template(form.regions)
        self.calls = CallReader(form.calls) if form.calls else None
        self.starts = None if form.starts is None else self.tokens.starts | {*form.starts, END}
        self.spell_if_plain = cache(self._spell_if_plain)
        self.words: dict[int, str] = {}  # The plain texts seen so far that end in no whitespace.
        fields = self.regions.fields
        self._delimiters = [field.open_re or field.close_re for field in fields.values()]

    def _spell_if_plain(self, token_id: int) -> str:
        """An id's text, if that is whole characters and no visible one can start a delimiter."""
        if self.starts is None or token_id in self.stops or token_id in self.tokens.spellings:
            return ""
        try:
            text = self.tokens.table[token_id].decode()
        except (KeyError, UnicodeDecodeError):
            return ""
        return text if self.starts.isdisjoint("".join(text.split())) else ""

    def strips(self, field: str) -> bool:
        return bool(self.regions.fields[field].content_args.get("strip", True))

    def find_prefill(self, prefix: Any) -> str:
        """What the prompt has already written of the reply. Only its end is decoded."""
        if isinstance(prefix, str):
            text: str = self.regions.truncate_past_last_anchor(prefix)
            return "" if any(stop in text for stop in self.stops.values()) else text
        ids, size = as_ids(prefix), 16
        while True:
            start = max(0, len(ids) - size)
            text = ReplyText(self.tokens, start).decode(ids[start:])
            if not start or self.regions.start_anchor_re.search(text):
                return self.find_prefill(text)
            size *= 8

    def refuse_prompt(self, response: Any, prefix: Any) -> None:
        """`generate` returns the prompt too. The user's own words must never pass for the reply."""
        if prefix and response[: len(prefix)] == prefix:
            text = prefix if isinstance(prefix, str) else ReplyText(self.tokens).decode(prefix)
            if self.regions.start_anchor_re.search(text, 1):
                raise ValueError("the response begins with the prompt; pass only what follows it")

    def find_answer(self, prompt: list[int], ids: list[int], text: str) -> str:
        """What `ids`, which decode to `text`, add to the content."""
        if self.starts is not None and not (prompt and self.find_prefill(prompt)):
            matches = (pattern.search(text + END) for pattern in self._delimiters)
            if all(match is None or match.start() == len(text) for match in matches):
                return text
        parser = ReplyParser(self, prompt)
        return join_content(parser.feed(ids) + parser.finalize()[1])

    def list_schemas(self, tools: Any) -> dict[str, Schema]:
        schemas = _read_schemas(dump_tools(tools) or "[]")
        if schemas and not self.calls:
            raise ValueError(
                "tool calls cannot be parsed: the chat template writes none, or none that can be "
                "read back. Leave out `tools`, or assign a `response_template` of your own"
            )
        return schemas


@lru_cache(maxsize=8)
def _read_schemas(tools: str) -> dict[str, Schema]:
    functions = (tool.get("function", tool) for tool in read_tools(tools))
    return {f["name"]: f.get("parameters") or f.get("input_schema") or {} for f in functions}


class ReplyParser:
    """Parses one reply, with the methods and events of transformers' `ResponseParser`."""

    def __init__(
        self, reader: ReplyReader, prefix: Any, tools: Any = None, stop: StopStrings = None
    ) -> None:
        self.finish_reason: str | None = None
        self._reader, self._schemas = reader, reader.list_schemas(tools)
        self.decoder = ReplyText(reader.tokens)
        self._until_stop_token = TextFilter(list(reader.stops.values()))  # For a reply as text.
        self._content = TextFilter(None, reader.strips("content"))
        self._texts: dict[str, list[str]] = {"content": [], "reasoning_content": []}
        self._calls: dict[str, list[Any]] = {"tool_calls": [], "invalid_tool_calls": []}
        self._field = ""  # That of the open region, whose text so far is `_region`.
        self._region: list[str] = []
        self._is_idle = False  # Whether a region is open and no delimiter has begun.
        self.is_answering = False  # Whether plain text would go straight to the content.
        self._events: list[Event] = []
        self._regions = ResponseParser(reader.regions, prefix="")
        self._read(reader.find_prefill(prefix))
        self._content.stop_at(stop)  # Only now, since the prompt's own text stops nothing.
        self.initial_events = self._take_events()

    def feed(self, generated: Any) -> list[Event]:
        """Take an id, several ids or some text. All that follows the reply's end is ignored."""
        if self.finish_reason:
            return []
        if isinstance(generated, str):
            text, stop = self._until_stop_token.pass_on(generated), self._until_stop_token.found
        else:
            is_one = isinstance(generated, Integral) or getattr(generated, "ndim", 1) == 0
            ids = [operator.index(generated)] if is_one else as_ids(generated)
            end = find_stop(ids, self._reader.stops)
            text = self.decoder.decode(ids[:end])
            stop = self._reader.stops[ids[end]] if end < len(ids) else None
        self._read(text)
        if stop or self._content.found:
            self._finish(stop or "")
        return self._take_events()

    def finalize(self) -> tuple[Message, list[Event]]:
        """The message, and the last events."""
        if not self.finish_reason:
            self._finish("")
        message: Message = {"role": "assistant", "content": "".join(self._texts["content"])}
        if (reasoning := "".join(self._texts["reasoning_content"])).strip():
            strips = self._reader.strips("reasoning_content")
            message["reasoning_content"] = reasoning.strip() if strips else reasoning
        message.update({field: calls for field, calls in self._calls.items() if calls})
        return message, self._take_events()

    def _finish(self, stop_token: str) -> None:
        self._read(self._until_stop_token.pass_on("", is_last=True) + self.decoder.flush())
        # A vendor's description expects the stop token itself.
        self._read(stop_token if self._reader.starts is None else END)
        self._handle(self._regions.finalize()[1])
        if held := self._content.pass_on("", is_last=True):
            self._texts["content"].append(held)
            self._events.append(_chunk("content", held))
        self.finish_reason = "stop" if stop_token or self._content.found else "length"
        self._is_idle = False

    def _read(self, text: str) -> None:
        starts = self._reader.starts
        for at in range(0, len(text), _PIECE):
            piece = text[at : at + _PIECE]
            is_plain = starts is not None and starts.isdisjoint(piece)
            if is_plain and self._is_idle:
                # The parser copies all its text at each call, so it sees only what it must.
                self._add(piece)
                continue
            events = self._regions.feed(piece)
            self._handle(events)
            self._is_idle = is_plain and bool(events) and events[-1].get("text") == piece

    def _handle(self, events: list[Event]) -> None:
        for event in events:
            if self._content.found:
                return
            if event["type"] == "region_open":
                self._field, self._region = event["field"], []
                self._events.append(event)
                if any(self._texts.get(self._field, ())):
                    self._add("\n")  # Text on both sides of a call must not run together.
            elif event["type"] == "region_chunk":
                self._add(event["text"])
            elif self._field == "tool_calls":
                self._read_calls(opener=event["value"])
            else:
                self._events.append({**event, "value": unmark("".join(self._region))})

    def _add(self, text: str) -> None:
        self._region.append(text)
        text = self._content.pass_on(unmark(text)) if self._field == "content" else unmark(text)
        if text:
            self._texts.get(self._field, []).append(text)
            self._events.append(_chunk(self._field, text))

    def _read_calls(self, opener: str) -> None:
        reader, text = self._reader, opener + "".join(self._region)
        assert reader.calls and reader.format.calls
        text = text[:-1] if text.endswith(END) else text + reader.format.calls.closer
        for field, value in reader.calls.read(text, self._schemas):
            if isinstance(value, str) and field == "content":
                opening, closing = ({"type": t, "field": field} for t in _BOUNDS)
                self._handle([opening, _chunk(field, value), closing])
            elif not self._content.found:
                self._calls[field].append(value)
                self._events.append({"type": "region_close", "field": field, "value": value})

    def _take_events(self) -> list[Event]:
        events, self._events = self._events, []
        is_whole = not (self.decoder.recent or self.decoder.unfinished or self._content.is_needed)
        self.is_answering = self._is_idle and is_whole and self._field == "content"
        return events


_BOUNDS = ("region_open", "region_close")


def _chunk(field: str, text: str) -> Event:
    return {"type": "region_chunk", "field": field, "text": text, "dirty": field == "tool_calls"}


def join_content(events: list[Event]) -> str:
    return "".join(event.get("text", "") for event in events if event["field"] == "content")


class AnswerStream:
    """A `ResponseStream` for a model's own template, which gives the content alone."""

    def __init__(self, reader: ReplyReader, prefix: Any, stop: StopStrings) -> None:
        self._parser, self._spell = ReplyParser(reader, prefix, stop=stop), reader.spell_if_plain
        self._decoder, self._words = self._parser.decoder, reader.words
        self._spaces = ""  # Held back, since they may belong to a delimiter that follows.
        self._is_clear = False  # Whether a word can go straight out.

    @property
    def finish_reason(self) -> str | None:
        return self._parser.finish_reason

    def feed(self, token_id: int) -> str:
        if self._is_clear and type(token_id) is int and (text := self._words.get(token_id)):
            self._decoder.position += 1
            return text
        text = self._read(operator.index(token_id))
        self._is_clear = self._parser.is_answering and not self._spaces
        return text

    def _read(self, token_id: int) -> str:
        parser = self._parser
        if parser.is_answering and (text := self._spell(token_id)) and len(self._spaces) < _PIECE:
            parser.decoder.position += 1  # Most ids need no more of the parser than this.
            if not text[-1].isspace():
                self._words[token_id] = text
            text = self._spaces + text
            visible = text.rstrip()
            self._spaces = text[len(visible) :]
            return visible
        return join_content(self._release() + parser.feed([token_id]))

    def finish(self) -> str:
        self._is_clear = False
        return join_content(self._release() + self._parser.finalize()[1])

    def _release(self) -> list[Event]:
        spaces, self._spaces = self._spaces, ""
        return self._parser.feed(spaces) if spaces else []
