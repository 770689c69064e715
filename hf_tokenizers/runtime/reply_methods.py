"""The methods that read what a model generated."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, replace
from hashlib import sha256
from typing import Any

from .chat_responses import (
    ResponseStream,
    StopStrings,
    TextFilter,
    decode,
    find_stop,
    for_each_row,
    split_batch,
)
from .reply_format import ReplyFormat, ResponseTemplate
from .reply_parser import AnswerStream, ReplyParser, ReplyReader, ResponseParser
from .template_host import TemplateMixin
from .vocabulary import IGNORED, TokenBytes


class ReplyMixin(TemplateMixin):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        stored, given = kwargs.pop("reply_format", None), kwargs.pop("response_template", None)
        super().__init__(*args, **kwargs)
        # Saving reads each of these keys from the attribute of that name.
        self.init_kwargs.update(reply_format=None, response_template=None)
        self._stored_reply_format = stored
        self._vendor_response_template = stored.get("source") if stored else given
        self._assigned_response_template = given
        self._derives_response_template = not stored or given == stored.get("response_template")

    def parse_response(
        self, response: Any, schema: Any = None, *, prefix: Any = None, tools: Any = None
    ) -> Any:
        """A reply's ids or text as a message that the chat methods take back. A batch gives a list.

        `prefix` is the prompt, which may have opened the reasoning. `tools` give the arguments
        their types. A broken call comes back as text under `invalid_tool_calls`.

        >>> tokenizer.parse_response(tokenizer.encode("Hello<|im_end|>"), prefix="")
        {'role': 'assistant', 'content': 'Hello'}
        """
        if self._is_for_transformers(schema):
            return super().parse_response(response, schema, prefix=prefix, tools=tools)
        reader = self._require_reader(prefix)
        (rows, is_batch), (prefixes, _) = split_batch(response), split_batch(prefix)
        prefixes *= len(rows) if len(prefixes) == 1 else 1
        if len(prefixes) != len(rows):
            raise ValueError(f"there are {len(rows)} replies, but {len(prefixes)} prefixes")
        messages = []
        for row, prompt in zip(rows, prefixes, strict=True):
            reader.refuse_prompt(row, prompt)
            parser = ReplyParser(reader, prompt, tools)
            parser.feed(row)
            messages.append(parser.finalize()[0])
        return messages if is_batch else messages[0]

    def get_response_parser(
        self,
        response_template: Any = None,
        *,
        prefix: Any = None,
        tools: Any = None,
        stop: StopStrings = None,
        **options: Any,
    ) -> Any:
        """`parse_response` as a stream, with transformers' events. `feed` takes ids or text.

        >>> parser = tokenizer.get_response_parser(prefix="", stop="!")
        >>> events = parser.feed(tokenizer.encode("Hello! Bye"))
        >>> parser.finalize()[0]["content"]
        'Hello'
        """
        if not self._is_for_transformers(response_template):
            return ReplyParser(self._require_reader(prefix), _one_row(prefix), tools, stop)
        if stop:
            raise ValueError("`stop` cannot be used with a `response_template` of your own")
        return super().get_response_parser(response_template, prefix=prefix, tools=tools, **options)

    def decode_response(self, token_ids: Any, *, prompt_length: int | None = None) -> Any:
        """The text of a reply up to its first stop id, or a list of them for a batch.

        On a model's own template that is the answer alone, with no reasoning and no calls.

        >>> tokenizer.decode_response(tokenizer.encode("Hello<|im_end|>junk"))
        'Hello'
        """
        reader, table = self._get_answer_reader(), self._get_reply_bytes()
        strip = self._strips_replies

        def read(ids: list[int], start: int, end: int) -> str:
            text = decode(table, ids, start, end)
            if reader:
                return reader.find_answer(ids[:start], ids[start : end + 1], text)
            return text.strip() if strip else text

        return self._read_replies(read, token_ids, prompt_length)

    def stream_response(self, *, stop: StopStrings = None, prefix: Any = "") -> Any:
        """The text of `decode_response`, an id at a time, ending before any string in `stop`.

        >>> stream = tokenizer.stream_response(stop="!")
        >>> "".join(map(stream.feed, tokenizer.encode("Hello! Bye"))) + stream.finish()
        'Hello'
        """
        if reader := self._get_answer_reader():
            return AnswerStream(reader, _one_row(prefix), stop)
        shown = TextFilter(stop, self._strips_replies)
        return ResponseStream(self._get_reply_bytes(), self.stop_token_ids, shown)

    def get_finish_reason(self, token_ids: Any, *, prompt_length: int | None = None) -> Any:
        """`"stop"` if the reply holds a stop id, else `"length"`: it was cut off.

        >>> tokenizer.get_finish_reason(tokenizer.encode("Hel"))
        'length'
        """
        return self._read_replies(
            lambda ids, _, end: "stop" if end < len(ids) else "length", token_ids, prompt_length
        )

    @property
    def response_template(self) -> ResponseTemplate | None:
        """The description for transformers' own parser. Assign one to parse replies with it."""
        if not self._derives_response_template:
            return self._assigned_response_template
        form = self._get_reply_format()
        return None if isinstance(form, str) else form.response_template

    @response_template.setter
    def response_template(self, template: ResponseTemplate | None) -> None:
        self._assigned_response_template, self._derives_response_template = template, False

    @property
    def reply_format(self) -> dict[str, Any] | None:
        """The description for our parser, as a repo stores it."""
        form = self._get_reply_format()
        return None if isinstance(form, str) else asdict(form)

    @property
    def _strips_replies(self) -> bool:
        return False

    def _is_for_transformers(self, passed: Any) -> bool:
        if self._derives_response_template:  # `transformers serve` passes ours back to us.
            return passed is not None and passed != self.response_template
        return ResponseParser is not None and bool(passed or self._assigned_response_template)

    def _get_built_in_format(self) -> Any:
        built_in = self.chat_format and self._follows_format(self.chat_template)
        return self.chat_format if built_in else None

    def _get_reply_format(self) -> ReplyFormat | str:
        """The description of replies, or the reason why there is none."""
        try:
            compiled = self.chat_encoder.vocabulary.compiled
        except ValueError as error:
            return str(error)
        if "reply format" not in compiled:
            compiled["reply format"] = self._find_reply_format()
        return compiled["reply format"]

    def _find_reply_format(self) -> ReplyFormat | str:
        built_in, stored = self._get_built_in_format(), self._stored_reply_format
        template = json.dumps(built_in.digest if built_in else self.chat_template, sort_keys=True)
        digest = sha256(template.encode()).hexdigest()
        if ReplyFormat.derive:
            try:
                form = ReplyFormat.derive(self, built_in, self._vendor_response_template)
            except ValueError as error:
                return f"{error}; assign a `response_template` of your own"
            return replace(form, made_for=digest, source=self._vendor_response_template)
        if stored and stored["made_for"] == digest:
            return ReplyFormat.from_dict(stored)
        return (
            "this repo describes those of another chat template, or none; load it with "
            "hf_tokenizers.load, which works the description out"
        )

    def _get_reader(self) -> ReplyReader | None:
        if ResponseParser is None or isinstance(form := self._get_reply_format(), str):
            return None
        compiled = self.vocabulary.compiled
        if "reply reader" not in compiled:
            compiled["reply reader"] = ReplyReader(self, self._get_reply_bytes(), form)
        return compiled["reply reader"]

    def _require_reader(self, prefix: Any) -> ReplyReader:
        if ResponseParser is None:
            raise ValueError("parsing replies needs transformers 5; decode_response works without")
        if (reader := self._get_reader()) is None:
            raise ValueError(f"replies cannot be parsed: {self._get_reply_format()}")
        if prefix is None:
            raise ValueError(
                "pass the prompt as `prefix`, since it may have written the start of the reply, "
                'such as <think>; if it has not, prefix="" will do'
            )
        return reader

    def _get_answer_reader(self) -> ReplyReader | None:
        return None if self._get_built_in_format() else self._get_reader()

    def _get_reply_bytes(self) -> TokenBytes:
        """Each id's text. An id in the padding of the model's output layer is U+FFFD."""
        vocabulary = self.vocabulary
        if "reply bytes" not in vocabulary.compiled:
            is_built_in = bool(self._get_built_in_format())
            # Most vendors pad the layer, by far less than this.
            size = self.output_size or (0 if is_built_in else 2 * len(self))
            table = TokenBytes(
                lambda i: vocabulary.spell(i) if i < size else vocabulary.token_bytes[i]
            )
            table[IGNORED] = b""
            # Where no parser takes a reply apart, its control tokens keep the parts apart.
            shown = {} if is_built_in else vocabulary.control_tokens
            table.update({i: t.encode() for t, i in shown.items() if t != self.pad_token})
            vocabulary.compiled["reply bytes"] = table
        return vocabulary.compiled["reply bytes"]

    def _read_replies(
        self, read: Callable[[list[int], int, int], Any], token_ids: Any, prompt_length: int | None
    ) -> Any:
        turns = self._get_turn_finder()

        def read_row(ids: list[int], start: int) -> Any:
            if prompt_length is None:
                turns.refuse_prompt(ids)
            return read(ids, start, find_stop(ids, turns.stop_ids, start))

        return for_each_row(read_row, token_ids, prompt_length)

    def _name_last_calls(self, ids: list[int]) -> list[str]:
        """The tools that the last reply calls, for a template that names them in its results."""
        if (reader := self._get_reader()) is None:
            return []
        stop = self._get_turn_finder().find_stop(ids)
        message = ReplyParser(reader, ids[:stop]).finalize()[0]
        return [call["function"]["name"] for call in message.get("tool_calls", ())]


def _one_row(prefix: Any) -> Any:
    rows, _ = split_batch(prefix)
    if len(rows) != 1:
        raise ValueError(f"a stream reads one reply, but `prefix` holds {len(rows)} prompts")
    return rows[0]
