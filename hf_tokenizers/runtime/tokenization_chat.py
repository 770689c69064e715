"""The chat methods of every family, and the class for formats that are data alone."""

from __future__ import annotations

import inspect
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from transformers import BatchEncoding, PreTrainedTokenizerBase

from .chat_batches import Layout, as_batch, build_batch
from .chat_encoding import ChatEncoder, for_each_chat
from .chat_format import ChatFormat
from .chat_history import close_turn, refuse_prompt
from .chat_responses import ResponseStream, as_ids, decode, find_stop, for_each_row
from .chat_segments import Chat, as_mapping
from .chat_truncation import fit  # noqa: F401  (transformers 4 copies direct imports only)
from .plain_text import ChatError, template_digest, with_escapes
from .text_encoder import unpack
from .tokenization_base import FamilyMixin, FastBackend
from .vocabulary import Vocabulary  # noqa: F401

# Its parameters and default return type differ between transformers 4 and 5.
_STOCK_SIGNATURE = inspect.signature(PreTrainedTokenizerBase.apply_chat_template)
_STOCK_DEFAULTS = {p.name: p.default for p in list(_STOCK_SIGNATURE.parameters.values())[1:]}
_STOCK_DEFAULTS |= {"conversation": None, "system": None, "add_thinking": False, "modality": None}
_WITHOUT_EFFECT = ("verbose", "split_special_tokens")  # Text is always kept from control tokens.
_NO_LIMIT = 10**20  # transformers writes a missing `model_max_length` as a huge number.


class ChatMixin(FamilyMixin):
    default_format: ClassVar[ChatFormat | None] = None
    chat_template: Any

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        chat_format = kwargs.pop("chat_format", None) or self.default_format
        if chat_format is None:
            raise ValueError(f"{type(self).__name__} needs a `chat_format`; load a built repo")
        if not isinstance(chat_format, ChatFormat):
            chat_format = ChatFormat.from_dict(chat_format)
        self._chat_format = chat_format
        self.generated_template_sha256 = None  # Tokens added while loading are escaped once, below.
        super().__init__(*args, chat_format=chat_format.to_dict(), **kwargs)
        self._chat_format = self._adapt_format(chat_format)
        self.generated_template_sha256 = kwargs.get("generated_template_sha256")
        self._require_tokens(self._name_control_tokens())
        template = self.chat_template
        if self._is_generated(template) and self._chat_format.digest not in template:
            warnings.warn("dropped a chat template that was made for another format", stacklevel=2)
            self.chat_template = None
        self._update_escapes()

    @property
    def chat_format(self) -> ChatFormat:
        return self._chat_format

    @property
    def stop_token_ids(self) -> list[int]:
        return list(self._require_tokens(self._chat_format.all_stop_tokens).values())

    @property
    def chat_encoder(self) -> ChatEncoder:
        """The builder's separate steps, for jobs that handle each row's errors themselves."""
        vocabulary = self.vocabulary
        if (encoder := vocabulary.compiled.get("chat")) is None:
            encoder = ChatEncoder(self._chat_format, vocabulary, self._get_code_encoder())
            vocabulary.compiled["chat"] = encoder
        return encoder

    def build_chatml_ids(
        self,
        messages: Any,
        add_generation_prompt: bool = True,
        *,
        system: str | None = None,
        continue_final_message: bool = False,
        add_thinking: bool = False,
        modality: str | None = None,
        max_length: int | None = None,
    ) -> list[int]:
        """The ids of a prompt. `max_length` drops the oldest exchanges until it fits."""
        encoder = self.chat_encoder
        chat = encoder.plan_prompt(
            messages, add_generation_prompt, continue_final_message, system, add_thinking, modality
        )
        return unpack(encoder.encode([chat], max_length).packed)

    def get_dropped_messages(self, messages: Any, max_length: int, **options: Any) -> list[int]:
        """The indices of the messages that `build_chatml_ids` drops, given the same arguments."""
        chat = self.chat_encoder.plan_prompt(messages, **options)
        before = {turn[2] for turn in chat.turns}
        self.chat_encoder.encode_and_fit([chat], max_length)
        return sorted(before - {turn[2] for turn in chat.turns})

    def encode_chat(
        self,
        conversation: Any,
        *,
        train_on: str = "assistant",
        max_length: int | None = None,
        cut_replies: bool = False,
        padding: bool | str = False,
        padding_side: str | None = None,
        return_tensors: str | None = None,
        return_details: bool = False,
    ) -> BatchEncoding:
        """`input_ids`, `attention_mask` and unshifted `labels` for one chat or a list of them."""
        encoder = self.chat_encoder
        conversations, batched = as_batch(conversation)
        chats = for_each_chat(lambda one: encoder.plan(one, train_on or ""), conversations)
        encoder.encode_and_fit(chats, max_length, cut_replies)
        layout = Layout(batched, return_tensors, padding, max_length, padding_side)
        if not return_details:
            return build_batch(self, chats, layout, ["labels"])
        batch = build_batch(self, chats, layout, ["labels", "message_indices"])
        dropped = [chat.dropped_tokens for chat in chats]
        batch["dropped_tokens"] = dropped if batched or return_tensors else dropped[0]
        return batch.convert_to_tensors(return_tensors)

    def apply_chat_template(self, *args: Any, **kwargs: Any) -> Any:
        """transformers' method, on the builder. Any other template goes to the base class."""
        given = dict(zip(_STOCK_DEFAULTS, args, strict=False), **kwargs)
        call = SimpleNamespace(**_STOCK_DEFAULTS | given)
        template = self.chat_template if call.chat_template is None else call.chat_template
        if template is not None and not self._is_generated(template):
            return super().apply_chat_template(*args, **kwargs)
        conversations, batched = as_batch(call.conversation)
        chats = _plan_call(self.chat_encoder, call, conversations)
        extra, max_length = dict(call.tokenizer_kwargs or ()), call.max_length
        side, multiple = extra.pop("padding_side", None), extra.pop("pad_to_multiple_of", None)
        wants_mask = extra.pop("return_attention_mask", None) is not False
        extra = {k: v for k, v in extra.items() if v and k not in _WITHOUT_EFFECT}
        cuts = call.truncation not in (False, None, "do_not_truncate")
        continues = call.continue_final_message in (True, "content")
        if not call.tokenize or extra or (call.continue_final_message and not continues):
            # Only rendered text can answer these.
            if call.tokenize and (cuts or (call.return_assistant_tokens_mask and not self.is_fast)):
                raise ValueError("these options exclude truncation, and masks on a slow class")
            return self._render([chat.messages for chat in chats], batched, continues, given)
        if max_length is None and self.model_max_length < _NO_LIMIT:
            max_length = self.model_max_length
        self.chat_encoder.encode_and_fit(chats, max_length if cuts else None)
        layout = Layout(batched, call.return_tensors, call.padding, max_length, side, multiple)
        names = ["assistant_masks"] if call.return_assistant_tokens_mask else []
        batch = build_batch(self, chats, layout, names)
        if not wants_mask:
            del batch["attention_mask"]
        return batch if call.return_dict else batch["input_ids"]

    apply_chat_template.__signature__ = _STOCK_SIGNATURE  # type: ignore[attr-defined]

    def extend_chat(
        self,
        token_ids: Any,
        messages: Any,
        add_generation_prompt: bool = True,
        *,
        add_thinking: bool = False,
        modality: str | None = None,
    ) -> list[int]:
        """`token_ids` untouched, whatever their last turn lacks, and then the new turns."""
        encoder, ids = self.chat_encoder, as_ids(token_ids)
        if ids and not isinstance(ids[0], (int, np.integer)):
            raise TypeError("extend_chat takes one sequence of ids, not a batch or text")
        ids = [] if ids == unpack(encoder.opening) else ids  # BOS alone is no turn.
        last, closing = close_turn(encoder, ids, self.stop_token_ids) if ids else (None, [])
        chat = encoder.plan(messages, after=last)
        chat.cue = encoder.cue(add_thinking, modality) if add_generation_prompt else b""
        return ids + closing + unpack(encoder.encode([chat]).packed)

    def decode_response(self, token_ids: Any, *, prompt_length: int | None = None) -> Any:
        """The text of a reply up to its first stop id, or a list of them for a batch."""
        table, strip = self.vocabulary.token_bytes, self._chat_format.strip_response

        def read(ids: list[int], start: int, end: int) -> str:
            text = decode(table, ids, start, end)
            return text.strip() if strip else text

        return self._read_replies(read, token_ids, prompt_length)

    def get_finish_reason(self, token_ids: Any, *, prompt_length: int | None = None) -> Any:
        """`"stop"` if the reply holds a stop id, else `"length"`."""
        return self._read_replies(
            lambda ids, _, end: "stop" if end < len(ids) else "length", token_ids, prompt_length
        )

    def stream_response(self) -> ResponseStream:
        strip = self._chat_format.strip_response
        return ResponseStream(self.vocabulary.token_bytes, self.stop_token_ids, strip)

    def _read_replies(
        self, read: Callable[[list[int], int, int], Any], token_ids: Any, prompt_length: int | None
    ) -> Any:
        encoder, stop_ids = self.chat_encoder, self.stop_token_ids

        def read_row(ids: list[int], start: int) -> Any:
            if prompt_length is None:
                refuse_prompt(encoder, ids)
            return read(ids, start, find_stop(ids, stop_ids, start))

        return for_each_row(read_row, token_ids, prompt_length)

    def _render(
        self, rows: list[Any], batched: bool, continues: bool, given: dict[str, Any]
    ) -> Any:
        options = dict(given.get("tokenizer_kwargs") or (), split_special_tokens=False)
        given |= {"conversation": rows if batched else rows[0], "tokenizer_kwargs": options}
        try:
            return super().apply_chat_template(**given)
        except ValueError:
            if not continues:
                raise
        return self._render(list(map(_end_with_empty_part, rows)), batched, False, given)

    def _adapt_format(self, chat_format: ChatFormat) -> ChatFormat:
        return chat_format

    def _get_code_encoder(self) -> Callable[[Any], bytes] | None:
        return None

    def _name_control_tokens(self) -> tuple[str, ...]:
        return self._chat_format.named_tokens

    def _list_reserved(self) -> tuple[dict[str, int], dict[str, int]]:
        control, added = super()._list_reserved()[0], self.added_tokens_encoder
        markers = {m: added[m] for m in self._chat_format.reasoning or () if m in added}
        return {token: i for token, i in control.items() if token not in markers}, markers

    def _is_generated(self, template: Any) -> bool:
        digest = self.generated_template_sha256
        return isinstance(template, str) and template_digest(template) == digest

    def _add_tokens(self, new_tokens: list[Any], special_tokens: bool = False) -> int:
        count = super()._add_tokens(new_tokens, special_tokens)
        self._update_escapes()
        return count

    def _matches_as_written(self, token: str) -> bool:
        return token in (self._chat_format.reasoning or ())

    def _update_escapes(self) -> None:
        """Keep the generated template safe against control tokens added after the build."""
        if self.generated_template_sha256 and self._is_generated(self.chat_template):
            control, markers = self._list_reserved()
            matched = self.added_tokens_encoder.keys() - control.keys() - markers.keys()
            self.chat_template = with_escapes(self.chat_template, control, markers, matched)
            self.generated_template_sha256 = template_digest(self.chat_template)

    @classmethod
    def convert_added_tokens(cls, obj: Any, *args: Any, **kwargs: Any) -> Any:
        # Saving reads each config key back from the attribute of that name, and passes it here.
        if isinstance(obj, ChatFormat):
            return obj.to_dict()
        return super().convert_added_tokens(obj, *args, **kwargs)


class ChatTokenizerFast(ChatMixin, FastBackend):
    """A chat tokenizer whose format is the `chat_format` in its config."""

    family = "chatml"


def _plan_call(encoder: ChatEncoder, call: SimpleNamespace, conversations: list[Any]) -> list[Chat]:
    cue, continues = call.add_generation_prompt, bool(call.continue_final_message)
    if call.tools or call.documents:
        raise ChatError("this format cannot express tools or documents", "tool call")
    if continues and (cue or call.return_assistant_tokens_mask):
        raise ValueError(
            "continue_final_message excludes add_generation_prompt and return_assistant_tokens_mask"
        )
    if call.return_assistant_tokens_mask and not (call.return_dict and call.tokenize):
        raise ValueError("return_assistant_tokens_mask needs return_dict=True and tokenize=True")
    options = call.system, call.add_thinking, call.modality
    chats = for_each_chat(lambda c: encoder.plan_prompt(c, cue, continues, *options), conversations)
    for chat in chats if call.truncation and not (cue or continues) else ():
        if any(turn[3] for turn in chat.turns):
            chat.train_on = "assistant"  # A finished chat is cut as training data is.
    return chats


def _end_with_empty_part(messages: list[Any]) -> list[Any]:
    """transformers continues only a final part that it finds unchanged, so with no mark in it."""
    last = as_mapping(messages[-1])
    content = last["content"]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*messages[:-1], {**last, "content": [*parts, {"type": "text", "text": ""}]}]
