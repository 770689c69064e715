"""The chat methods of every family, and the class for formats that are data alone."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, ClassVar

import numpy as np
from transformers import AddedToken, BatchEncoding, PreTrainedTokenizerBase

from .chat_batches import build_batch, choose_width
from .chat_encoding import ChatEncoder, EncodedChats, for_each_chat
from .chat_format import ChatFormat
from .chat_history import close_turn, refuse_prompt
from .chat_responses import ResponseStream, as_ids, decode, find_stop, for_each_row
from .chat_segments import NO_MESSAGE, Chat, as_list
from .chat_truncation import fit  # noqa: F401  (transformers 4 copies direct imports only)
from .plain_text import ChatError, template_digest, with_escapes
from .text_encoder import ID_SIZE, unpack
from .tokenization_base import FamilyMixin, FastBackend
from .vocabulary import IGNORED

# Its parameters and default return type differ between transformers 4 and 5.
_STOCK_SIGNATURE = inspect.signature(PreTrainedTokenizerBase.apply_chat_template)
_NO_LIMIT = 10**20  # transformers writes a missing `model_max_length` as a huge number.


class ChatMixin(FamilyMixin):
    default_format: ClassVar[ChatFormat | None] = None
    # Such a normaliser would add its prefix to a new token's spelling too.
    normalizer_adds_prefix: ClassVar[bool] = False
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
        self.chat_encoder.encode([chat], max_length)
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
        conversations, batched = _as_batch(conversation)
        chats = for_each_chat(lambda one: encoder.plan(one, train_on or ""), conversations)
        encoded = encoder.encode(chats, max_length, cut_replies)
        columns = {"labels": (encoded.labels, IGNORED)}
        if return_details:
            indices = [index for chat in chats for index in encoder.list_message_indices(chat)]
            columns["message_indices"] = (np.array(indices), NO_MESSAGE)
        batch = self._build_batch(
            encoded, columns, batched, padding, max_length, return_tensors, padding_side
        )
        if return_details:
            dropped = [chat.dropped_tokens for chat in chats]
            batch["dropped_tokens"] = dropped if batched or return_tensors else dropped[0]
        return batch.convert_to_tensors(return_tensors)

    def apply_chat_template(self, *args: Any, **kwargs: Any) -> Any:
        """transformers' method, on the builder. Any other template goes to the base class."""
        bound = _STOCK_SIGNATURE.bind(self, *args, **kwargs)
        bound.apply_defaults()
        call = SimpleNamespace(**bound.arguments)
        template = self.chat_template if call.chat_template is None else call.chat_template
        if template is not None and not self._is_generated(template):
            return super().apply_chat_template(*args, **kwargs)
        conversations, batched = _as_batch(call.conversation)
        chats = _plan_call(self.chat_encoder, call, conversations)
        extra, max_length = call.tokenizer_kwargs or {}, call.max_length
        cuts = call.truncation not in (False, None, "do_not_truncate")
        if (
            not call.tokenize
            or extra.keys() - {"padding_side", "pad_to_multiple_of", "return_attention_mask"}
            or call.continue_final_message not in (True, False, None, "content")
        ):  # Only rendered text can answer these.
            if cuts and call.tokenize:
                raise ValueError("truncation by turns cannot be combined with these options")
            return super().apply_chat_template(*args, **kwargs)
        if max_length is None and self.model_max_length < _NO_LIMIT:
            max_length = self.model_max_length
        encoded = self.chat_encoder.encode(chats, max_length if cuts else None)
        columns = {}
        if call.return_assistant_tokens_mask:
            columns["assistant_masks"] = (encoded.trained.view(np.int8), 0)
        side, multiple = extra.get("padding_side"), extra.get("pad_to_multiple_of")
        batch = self._build_batch(
            encoded, columns, batched, call.padding, max_length, call.return_tensors, side, multiple
        )
        if extra.get("return_attention_mask") is False:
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

    def _build_batch(
        self,
        encoded: EncodedChats,
        columns: dict[str, tuple[Any, int]],
        batched: bool,
        padding: Any,
        max_length: int | None,
        return_tensors: Any,
        side: str | None,
        multiple: int | None = None,
    ) -> BatchEncoding:
        offsets = [bound // ID_SIZE for bound in encoded.bounds]
        width = choose_width(offsets, padding, max_length, multiple)
        # Padding is masked by position, so where there is no pad token a stop id serves as well.
        pad_id = None if width is None else self.pad_token_id
        if width is not None and pad_id is None:
            pad_id = self.stop_token_ids[-1]
        return build_batch(
            {"input_ids": (encoded.ids, pad_id or 0), **columns},
            offsets,
            batched=batched,
            width=width,
            side=side or self.padding_side,
            return_tensors=return_tensors,
        )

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
        # The template's escape mark works only on tokens that are matched before normalising.
        markers = self._chat_format.reasoning or ()
        new_tokens = [
            AddedToken(token, normalized=False, special=special_tokens)
            if isinstance(token, str) and (token in markers or self.normalizer_adds_prefix)
            else token
            for token in new_tokens
        ]
        count = super()._add_tokens(new_tokens, special_tokens)
        self._update_escapes()
        return count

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
    options = [call.kwargs.get(name) for name in ("system", "add_thinking", "modality")]
    chats = for_each_chat(lambda c: encoder.plan_prompt(c, cue, continues, *options), conversations)
    for chat in chats if call.truncation and not (cue or continues) else ():
        if any(turn[3] for turn in chat.turns):
            chat.train_on = "assistant"  # A finished chat is cut as training data is.
    return chats


def _as_batch(conversation: Any) -> tuple[list[Any], bool]:
    items = conversation
    if type(items) is not list:
        items = as_list(getattr(items, "messages", items))
    first = items[0] if items else None
    if isinstance(first, (list, tuple, np.ndarray)) or hasattr(first, "messages"):
        return items, True
    return [items], False
