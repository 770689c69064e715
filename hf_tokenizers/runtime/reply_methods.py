"""The methods that read what a model generated."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

from .chat_responses import (
    FinishReason,
    ResponseStream,
    Result,
    Row,
    StopStrings,
    TextFilter,
    decode,
    find_stop,
    for_each_row,
    split_batch,
)
from .reply_format import Json, ReplyFormat, ResponseTemplate
from .reply_parser import AnswerStream, ReplyParser, ReplyReader, ResponseParser
from .template_host import TemplateMixin
from .vocabulary import IGNORED, TokenBytes


@dataclass(frozen=True)
class _Replies:
    """What reads the replies of one chat template on one vocabulary."""

    token_bytes: TokenBytes
    format: ReplyFormat | None = None
    reader: ReplyReader | None = None
    # The same reader, where the text of a reply is its answer alone. A built-in format gives all.
    answer_reader: ReplyReader | None = None
    problem: str = ""  # Why there is no reader.


# By chat encoder, since a tokenizer gets a new one whenever its template or tokens change. A value
# must not refer to the encoder, its vocabulary or its tokenizer, or none would ever be freed.
_REPLIES: WeakKeyDictionary[object, _Replies] = WeakKeyDictionary()


class ReplyMixin(TemplateMixin):
    """Takes two settings from the config, each optional:

    - `reply_format`: the description of replies for our parser.
    - `response_template`: the one for transformers' parser. It may be the vendor's, one that was
      derived along with `reply_format`, or one that a user assigned.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        stored = kwargs.pop("reply_format", None)
        given = kwargs.pop("response_template", None)
        super().__init__(*args, **kwargs)
        # Saving reads each of these keys from the attribute of that name.
        self.init_kwargs.update(reply_format=None, response_template=None)
        self._stored_reply_format: Json | None = stored
        self._assigned_response_template: ResponseTemplate | None = given
        self._vendor_response_template: ResponseTemplate | None = given
        self._derives_response_template = True
        if stored:
            self._vendor_response_template = stored.get("source")
            self._derives_response_template = given == stored.get("response_template")

    def parse_response(
        self,
        response: object,
        schema: ResponseTemplate | None = None,
        *,
        prefix: object = None,
        tools: object = None,
    ) -> Any:
        """A reply's ids or text as a message that the chat methods take back. A batch gives a list.

        `prefix` is the prompt, which may have opened the reasoning. If `response` starts with it,
        the reply is what follows. `tools` give the arguments their types. A broken call comes
        back as text under `invalid_tool_calls`.

        >>> tokenizer.parse_response(tokenizer.encode("Hello<|im_end|>"), prefix="")
        {'role': 'assistant', 'content': 'Hello'}
        """
        if self._is_for_transformers(schema):
            return super().parse_response(response, schema, prefix=prefix, tools=tools)
        reader = self._require_reader(prefix)
        rows, is_batch = split_batch(response)
        messages = []
        for row, prompt in zip(rows, _list_prompts(prefix, len(rows)), strict=True):
            parser = ReplyParser(reader, prompt, tools)
            parser.feed(reader.skip_prompt(row, prompt))
            message, _ = parser.finalize()
            messages.append(message)
        if is_batch:
            return messages
        return messages[0]

    def get_response_parser(
        self,
        response_template: ResponseTemplate | None = None,
        *,
        prefix: object = None,
        tools: object = None,
        stop: StopStrings = None,
        **options: object,
    ) -> ReplyParser:
        """`parse_response` as a stream, with transformers' events. `feed` takes ids or text.

        >>> parser = tokenizer.get_response_parser(prefix="", stop="!")
        >>> events = parser.feed(tokenizer.encode("Hello! Bye"))
        >>> parser.finalize()[0]["content"]
        'Hello'
        """
        if not self._is_for_transformers(response_template):
            return ReplyParser(self._require_reader(prefix), _get_one_prompt(prefix), tools, stop)
        if stop:
            raise ValueError("`stop` cannot be used with a `response_template` of your own")
        return super().get_response_parser(response_template, prefix=prefix, tools=tools, **options)

    def decode_response(self, token_ids: object, *, prompt_length: int | None = None) -> Any:
        """The text of a reply up to its first stop id, or a list of them for a batch.

        On a model's own template that is the answer alone, with no reasoning and no calls.

        >>> tokenizer.decode_response(tokenizer.encode("Hello<|im_end|>junk"))
        'Hello'
        """
        replies = self._get_replies()

        def read(ids: list[int], start: int, end: int) -> str:
            text = decode(replies.token_bytes, ids, start, end)
            if replies.answer_reader:
                return replies.answer_reader.find_answer(ids[:start], ids[start : end + 1], text)
            if self._strips_replies:
                return text.strip()
            return text

        return self._read_replies(read, token_ids, prompt_length)

    def stream_response(
        self, *, stop: StopStrings = None, prefix: object = ""
    ) -> ResponseStream | AnswerStream:
        """The text of `decode_response`, an id at a time, ending before any string in `stop`.

        >>> stream = tokenizer.stream_response(stop="!")
        >>> "".join(map(stream.feed, tokenizer.encode("Hello! Bye"))) + stream.finish()
        'Hello'
        """
        replies = self._get_replies()
        if replies.answer_reader:
            return AnswerStream(replies.answer_reader, _get_one_prompt(prefix), stop)
        shown = TextFilter(stop, self._strips_replies)
        return ResponseStream(replies.token_bytes, self.stop_token_ids, shown)

    def get_finish_reason(self, token_ids: object, *, prompt_length: int | None = None) -> Any:
        """`"stop"` if the reply holds a stop id, else `"length"`: it was cut off.

        >>> tokenizer.get_finish_reason(tokenizer.encode("Hel"))
        'length'
        """

        def read(ids: list[int], start: int, end: int) -> FinishReason:
            if end < len(ids):
                return "stop"
            return "length"

        return self._read_replies(read, token_ids, prompt_length)

    @property
    def response_template(self) -> ResponseTemplate | None:
        """The description for transformers' own parser. Assign one to parse replies with it."""
        if not self._derives_response_template:
            return self._assigned_response_template
        if form := self._get_reply_format():
            return form.response_template
        return None

    @response_template.setter
    def response_template(self, template: ResponseTemplate | None) -> None:
        self._assigned_response_template = template
        self._derives_response_template = False

    @property
    def reply_format(self) -> Json | None:
        """The description for our parser, as a repo stores it."""
        if form := self._get_reply_format():
            return asdict(form)
        return None

    @property
    def _strips_replies(self) -> bool:
        """Whether the text of a reply leaves out the whitespace at its ends."""
        return False

    def _describe_replies(self) -> ReplyFormat:
        """The stored description, or a `ValueError` that says why there is none. The classes of
        the package hf-tokenizers override this, and derive one from the chat template."""
        stored = self._stored_reply_format
        if not stored or stored["made_for"] != self._digest_template():
            raise ValueError(
                "this repo describes those of another chat template, or none; load it with "
                "hf_tokenizers.load, which works the description out"
            )
        return ReplyFormat.from_dict(stored)

    def _digest_template(self) -> str:
        template = self.chat_template
        if built_in := self._get_built_in_format():
            template = built_in.digest
        return sha256(json.dumps(template, sort_keys=True).encode()).hexdigest()

    def _get_built_in_format(self) -> Any:
        """The `ChatFormat` in use, or None for a model's own template."""
        if self.chat_format and self._follows_format(self.chat_template):
            return self.chat_format
        return None

    def _is_for_transformers(self, passed: ResponseTemplate | None) -> bool:
        """Whether the caller has passed or assigned a `response_template` of their own."""
        if self._derives_response_template:  # `transformers serve` passes ours back to us.
            return passed is not None and passed != self.response_template
        return ResponseParser is not None and bool(passed or self._assigned_response_template)

    def _get_replies(self) -> _Replies:
        """Made on first use, since deriving a description takes a tenth of a second."""
        try:
            encoder = self.chat_encoder
        except ValueError as error:  # With no chat template, text can still be streamed.
            return _Replies(self._make_token_bytes(), problem=f"replies cannot be parsed: {error}")
        replies = _REPLIES.get(encoder)
        if replies is None:
            replies = self._make_replies()
            _REPLIES[encoder] = replies
        return replies

    def _make_replies(self) -> _Replies:
        token_bytes = self._make_token_bytes()
        try:
            form = self._describe_replies()
        except ValueError as error:
            return _Replies(token_bytes, problem=f"replies cannot be parsed: {error}")
        source = self._vendor_response_template
        form = replace(form, made_for=self._digest_template(), source=source)
        if ResponseParser is None:
            problem = "parsing replies needs transformers 5; decode_response works without"
            return _Replies(token_bytes, form, problem=problem)
        reader = ReplyReader(self, token_bytes, form)
        if self._get_built_in_format():
            return _Replies(token_bytes, form, reader)
        return _Replies(token_bytes, form, reader, answer_reader=reader)

    def _make_token_bytes(self) -> TokenBytes:
        """Each id's text. An id in the padding of the model's output layer is U+FFFD."""
        vocabulary = self.vocabulary
        if self._get_built_in_format():
            return _pad_table(vocabulary.token_bytes, self.output_size or 0)
        # Most vendors pad the layer, by far less than this.
        table = _pad_table(vocabulary.token_bytes, self.output_size or 2 * len(self))
        # Where no parser takes a reply apart, its control tokens keep the parts apart.
        for token, token_id in vocabulary.control_tokens.items():
            if token != self.pad_token:
                table[token_id] = token.encode()
        return table

    def _get_reply_format(self) -> ReplyFormat | None:
        try:
            return self._get_replies().format
        except ValueError:  # A tokenizer that cannot read chats can still be saved.
            return None

    def _require_reader(self, prefix: object) -> ReplyReader:
        replies = self._get_replies()
        if replies.reader is None:
            raise ValueError(replies.problem)
        if prefix is None:
            raise ValueError(
                "pass the prompt as `prefix`, since it may have written the start of the reply, "
                'such as <think>; if it has not, prefix="" will do'
            )
        return replies.reader

    def _read_replies(
        self,
        read: Callable[[list[int], int, int], Result],
        token_ids: object,
        prompt_length: int | None,
    ) -> Result | list[Result]:
        """Call `read(ids, start, end)` with the bounds of the reply in each row."""
        turns = self._get_turn_finder()

        def read_row(ids: list[int], start: int) -> Result:
            if prompt_length is None:
                turns.refuse_prompt(ids)
            return read(ids, start, find_stop(ids, turns.stop_ids, start))

        return for_each_row(read_row, token_ids, prompt_length)

    def _name_last_calls(self, ids: list[int]) -> list[str]:
        """The tools that the last reply calls, for a template that names them in its results."""
        reader = self._get_replies().reader
        if reader is None:
            return []
        stop = self._get_turn_finder().find_stop(ids)
        message, _ = ReplyParser(reader, prefix=ids[:stop]).finalize()
        return [call["function"]["name"] for call in message.get("tool_calls", ())]


def _pad_table(known: TokenBytes, size: int) -> TokenBytes:
    """`known`, with U+FFFD for the other ids below `size`."""

    def look_up(token_id: int) -> bytes | None:
        try:
            return known[token_id]
        except KeyError:
            if token_id < size:
                return "\ufffd".encode()
            return None

    table = TokenBytes(look_up)
    table[IGNORED] = b""
    return table


def _list_prompts(prefix: object, count: int) -> list[Row]:
    """The prompt of each of `count` replies. One prompt serves them all."""
    prompts, _ = split_batch(prefix)
    if len(prompts) == 1:
        return prompts * count
    if len(prompts) != count:
        raise ValueError(f"there are {count} replies, but {len(prompts)} prefixes")
    return prompts


def _get_one_prompt(prefix: object) -> Row:
    prompts, _ = split_batch(prefix)
    if len(prompts) != 1:
        raise ValueError(f"a stream reads one reply, but `prefix` holds {len(prompts)} prompts")
    return prompts[0]
