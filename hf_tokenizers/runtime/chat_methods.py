"""The methods that turn conversations into ids, for any chat template."""

from __future__ import annotations

import inspect
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from itertools import islice
from types import SimpleNamespace
from typing import Any, Literal

import numpy as np
from transformers import BatchEncoding, PreTrainedTokenizerBase

from .chat_batches import Output, as_batch, build_batch
from .chat_conversation import Ending, Request
from .chat_encoder import ChatEncoder, for_each_chat
from .chat_extension import Extender
from .chat_messages import dump_tools, read_conversation
from .chat_responses import as_ids
from .chat_rows import Chat, Row
from .chat_training_rows import (
    fit_replies,
    fit_turns,
    plan_replies,
    plan_turns,
    spell,
    spell_as_sampled,
    split_replies,
)
from .chat_values import as_list, as_names
from .plain_text import REASONING_KEYS, ChatError
from .reply_methods import ReplyMixin

Names = Iterable[str] | str
TrainOn = Literal["assistant", "last", "all"]

# Its parameters and default return type differ between transformers 4 and 5.
_STOCK_SIGNATURE = inspect.signature(PreTrainedTokenizerBase.apply_chat_template)
_STOCK_DEFAULTS = {p.name: p.default for p in list(_STOCK_SIGNATURE.parameters.values())[1:-1]}
_WITHOUT_EFFECT = ("verbose", "split_special_tokens")  # Text is always kept from control tokens.
_NO_LIMIT = 10**20  # transformers writes a missing `model_max_length` as a huge number.
_REQUEST_KEYWORDS = ("tools", "documents", "system", "drop", "allowed_special")


def make_request(
    ending: Ending = "closed",
    train_on: str | None = None,
    /,
    *,
    tools: Any = None,
    documents: Any = None,
    system: str | None = None,
    drop: Names | None = None,
    allowed_special: Names | None = None,
    **options: Any,
) -> Request:
    """A `Request` from the keywords that every chat method takes."""
    request = Request(ending, train_on, dump_tools(tools), documents, None, system)
    if drop:
        request.drop = as_names(drop)
    if allowed_special:
        request.allowed_special = as_names(allowed_special)
    if options:  # These two ask for nothing unless they are set.
        unset = {name for name in ("add_thinking", "modality") if not options.get(name)}
        request.options = {name: value for name, value in options.items() if name not in unset}
    return request


def _choose_ending(add_generation_prompt: bool, continue_final_message: bool | str) -> Ending:
    """The `Request.ending` that transformers' two arguments ask for."""
    if not continue_final_message:
        if add_generation_prompt:
            return "prompt"
        return "closed"
    if continue_final_message in REASONING_KEYS:
        return "reasoning_content"
    if continue_final_message not in (True, "content"):
        raise ValueError('continue_final_message must be True, "content" or "reasoning_content"')
    return "content"


class ChatMixin(ReplyMixin):
    """Each method here also takes these keywords:

    - `tools`: JSON schemas or Python functions. `documents`: dicts with `title` and `text`.
    - `system`: text to put in front, as a system message.
    - `drop`: fields, such as "reasoning", whose loss is accepted where the template omits them.
    - `allowed_special`: control tokens that text may spell.
    - Any option that the template reads, such as `enable_thinking`.
    """

    def build_chatml_ids(
        self,
        messages: Any,
        add_generation_prompt: bool = True,
        *,
        continue_final_message: bool | str = False,
        max_length: int | None = None,
        **options: Any,
    ) -> list[int]:
        """The ids of a prompt, in which no message can forge a turn.

        `max_length` drops the oldest exchanges until the prompt fits.

        >>> ids = tokenizer.build_chatml_ids([{"role": "user", "content": "Hi"}])
        >>> tokenizer.decode(ids)
        '<|im_start|>user\\nHi<|im_end|>\\n<|im_start|>assistant\\n'
        """
        ending = _choose_ending(add_generation_prompt, continue_final_message)
        request = make_request(ending, **options) if options else Request(ending)
        return self._encode_one(messages, request, max_length).list_ids()

    def _encode_one(self, messages: Any, request: Request, max_length: int | None) -> Row:
        """One chat, which loses its oldest exchanges if it is too long."""
        encoder = self.chat_encoder
        (row,) = encoder.encode([encoder.plan(messages, request)])
        return encoder.fit(row, max_length, keeps_end=True)

    def get_dropped_messages(
        self,
        messages: Any,
        max_length: int,
        *,
        add_generation_prompt: bool = True,
        continue_final_message: bool | str = False,
        **options: Any,
    ) -> list[int]:
        """The indices of the messages that `build_chatml_ids` drops, so that a caller can say so.

        >>> tokenizer.get_dropped_messages([*chat, {"role": "user", "content": "Why?"}], 20)
        [0, 1]
        """
        ending = _choose_ending(add_generation_prompt, continue_final_message)
        request = make_request(ending, **options)
        kept = self._encode_one(messages, request, max_length).chat.conversation.indices
        return sorted(set(range(kept[-1])).difference(kept))

    def encode_chat(
        self,
        conversation: Any,
        *,
        train_on: TrainOn = "assistant",
        max_length: int | None = None,
        cut_replies: bool = False,
        padding: bool | str = False,
        padding_side: str | None = None,
        return_tensors: str | None = None,
        return_details: bool = False,
        **options: Any,
    ) -> BatchEncoding:
        """`input_ids`, `attention_mask` and unshifted `labels`, for one chat or a list of them.

        The labels are the tokens that the model would sample, so training matches generation.

        >>> labels = tokenizer.encode_chat(chat)["labels"]
        >>> tokenizer.decode([label for label in labels if label != -100])
        'Hello<|im_end|>'
        """
        encoder = self.chat_encoder
        request = make_request("closed", train_on or "", **options)
        conversations, batched = as_batch(conversation)
        chats = for_each_chat(encoder.plan, conversations, request)
        rows = encoder.encode(chats)
        if max_length is not None:
            rows = for_each_chat(encoder.fit, rows, max_length, cut_replies)
        output = Output(batched, return_tensors, padding, max_length, padding_side)
        return self._label(rows, output, return_details)

    def encode_turns(
        self,
        conversation: Any,
        *,
        train_on: TrainOn = "assistant",
        max_length: int | None = None,
        cut_replies: bool = False,
        padding: bool | str = False,
        padding_side: str | None = None,
        return_tensors: str | None = None,
        return_details: bool = False,
        **options: Any,
    ) -> BatchEncoding:
        """A batch of the fewest rows in which each reply follows the history that the model sees.

        Many templates leave old reasoning out, so one row cannot train all of it.

        >>> thought = {"role": "assistant", "reasoning_content": "Hm.", "content": "Yes."}
        >>> len(tokenizer.encode_turns([chat[0], thought, chat[0], thought])["input_ids"])
        2
        """
        encoder = self.chat_encoder
        request = make_request("closed", train_on or "", **options)
        conversations, _ = as_batch(conversation)
        groups = for_each_chat(partial(plan_turns, encoder), conversations, request, max_length)
        output = Output(True, return_tensors, padding, max_length, padding_side)
        rows = iter(encoder.encode([chat for group in groups for chat in group]))
        encoded = [list(islice(rows, len(group))) for group in groups]
        fitted = for_each_chat(partial(fit_turns, encoder), encoded, max_length, cut_replies)
        return self._label([row for group in fitted for row in group], output, return_details)

    def _label(self, rows: list[Row], output: Output, return_details: bool) -> BatchEncoding:
        """The rows as a batch with `labels`."""
        if not return_details:
            return build_batch(self, rows, output, ("labels",))
        batch = build_batch(self, rows, output, ("labels", "message_indices"))
        dropped = [row.dropped_tokens for row in rows]
        if output.batched or output.return_tensors:
            batch["dropped_tokens"] = dropped
        else:
            batch["dropped_tokens"] = dropped[0]
        return batch.convert_to_tensors(output.return_tensors)

    def encode_pair(
        self,
        prompt: Any,
        chosen: Any,
        rejected: Any,
        *,
        max_length: int | None = None,
        **options: Any,
    ) -> dict[str, list[int]]:
        """`prompt_ids`, `chosen_ids` and `rejected_ids`, as TRL's preference collator takes them.

        Both replies get the same prompt, also where `max_length` shortens it.

        >>> tokenizer.decode(tokenizer.encode_pair(chat[:1], "Hello", "Go away")["rejected_ids"])
        'Go away<|im_end|>'
        """
        encoder = self.chat_encoder
        replies = {"chosen": chosen, "rejected": rejected}
        rows = encoder.encode(plan_replies(encoder, prompt, replies, make_request(**options)))
        ids = split_replies(fit_replies(encoder, rows, max_length))
        return dict(zip(("prompt_ids", "chosen_ids", "rejected_ids"), ids, strict=True))

    def extend_chat(
        self,
        token_ids: Any,
        messages: Any,
        add_generation_prompt: bool = True,
        *,
        history: Any = None,
        **options: Any,
    ) -> list[int]:
        """`token_ids` untouched, then whatever their last turn lacks, then the new messages.

        A model can sample ids that encoding its text would not give, so a rollout must keep them.
        `history`, the messages that the ids stand for, is for a template that looks back at them.
        Where one does and `history` is missing, the error asks for it.

        >>> ids = tokenizer.build_chatml_ids(chat[:1]) + tokenizer.encode("Hello")
        >>> tokenizer.decode(tokenizer.extend_chat(ids, chat[:1], False)[len(ids) :])
        '<|im_end|>\\n<|im_start|>user\\nHi<|im_end|>\\n'
        """
        encoder = self.chat_encoder
        ids = as_ids(token_ids)
        if ids and not isinstance(ids[0], (int, np.integer)):
            raise TypeError("extend_chat takes one sequence of ids, not a batch or text")
        request = make_request(_choose_ending(add_generation_prompt, False), **options)
        new = read_conversation(messages, request)
        turns = self._get_turn_finder(new.tools is not None)
        if ids in ([], [turns.chat_opener_id]):  # BOS alone is no turn.
            return encoder.encode([encoder.plan_checked(new, request)])[0].list_ids()
        extender = Extender(encoder, turns, ids, new, request)
        return ids + extender.extend(history, self._name_last_calls)

    def keeps_history(self, history: Any, messages: Any, **options: Any) -> bool:
        """Whether adding `messages` leaves `history`, which ends with a reply, as it was sampled.

        If not, `extend_chat` gives ids that the template would not, and a new row should start.

        >>> thought = {"role": "assistant", "reasoning_content": "Hm.", "content": "Yes."}
        >>> tokenizer.keeps_history([chat[0], thought], [{"role": "user", "content": "Why?"}])
        False
        """
        encoder = self.chat_encoder
        request = make_request("prompt", **options)
        before = read_conversation(history, request)
        after = read_conversation(
            [*before.messages, *as_list(messages)], replace(request, system=None)
        )
        size = before.size + after.size
        after = replace(before, messages=after.messages, indices=after.indices, size=size)
        longer = spell(encoder, encoder.plan_checked(after, request))
        try:
            return longer.startswith(spell_as_sampled(encoder, before, request))
        except ChatError as error:
            if error.cause == "no labels":  # The template moves some text out of its reply.
                return False
            raise

    def apply_chat_template(self, *args: Any, **kwargs: Any) -> Any:
        """transformers' method, with its signature and results, but safe against forged turns.

        Options that the template does not read are ignored, since servers pass spare ones.

        >>> tokenizer.apply_chat_template(chat[:1], tokenize=False)
        '<|im_start|>user\\nHi<|im_end|>\\n'
        """
        given = dict(zip(_STOCK_DEFAULTS, args, strict=False), **kwargs)
        call = SimpleNamespace(**_STOCK_DEFAULTS | given)
        encoder = self._get_encoder_for(call.chat_template)
        conversations, batched = as_batch(given.get("conversation"))
        chats = for_each_chat(encoder.plan, conversations, _read_call(call, given, encoder))
        if not call.tokenize:
            return self._write_all(encoder, chats, batched)
        batch = self._tokenize_chats(encoder, chats, batched, call)
        if call.return_dict:
            return batch
        return batch["input_ids"]

    apply_chat_template.__signature__ = _STOCK_SIGNATURE  # type: ignore[attr-defined]

    def _tokenize_chats(
        self, encoder: ChatEncoder, chats: list[Chat], batched: bool, call: SimpleNamespace
    ) -> BatchEncoding:
        """Encode, truncate and pad, as the arguments of `apply_chat_template` ask."""
        keywords = dict(call.tokenizer_kwargs or ())
        max_length = self._choose_max_length(call.max_length)
        side = keywords.pop("padding_side", None)
        multiple = keywords.pop("pad_to_multiple_of", None)
        omits_attention_mask = keywords.pop("return_attention_mask", None) is False
        output = Output(batched, call.return_tensors, call.padding, max_length, side, multiple)

        rows = encoder.encode(chats)
        if call.truncation not in (False, None, "do_not_truncate"):
            rows = for_each_chat(encoder.fit, rows, max_length)
        names = []
        if call.return_assistant_tokens_mask:
            names.append("assistant_masks")
        batch = build_batch(self, rows, output, names)

        if extra := {k: v for k, v in keywords.items() if v and k not in _WITHOUT_EFFECT}:
            text = self._write_all(encoder, [row.chat for row in rows], batched)
            batch = self._add_text_columns(batch, text, output, extra)
        if omits_attention_mask:
            del batch["attention_mask"]
        return batch

    def _choose_max_length(self, given: int | None) -> int | None:
        if given is None and self.model_max_length < _NO_LIMIT:
            return self.model_max_length
        return given

    def _add_text_columns(
        self, batch: BatchEncoding, text: str | list[str], output: Output, extra: dict[str, Any]
    ) -> BatchEncoding:
        """`batch` with what `extra` asks for, such as offsets, which only the rendered text has."""
        settings: dict[str, Any] = {
            "padding": output.padding,
            "padding_side": output.padding_side,
            "pad_to_multiple_of": output.pad_to_multiple_of,
            "max_length": None,
            "return_tensors": output.return_tensors,
            "add_special_tokens": False,
        }
        if output.padding == "max_length":
            settings["max_length"] = output.max_length
        from_text = self(text, **extra | settings)
        from_text.update(batch)
        return from_text

    def _write_all(self, encoder: ChatEncoder, chats: list[Chat], batched: bool) -> str | list[str]:
        """The text of each chat in a batch, or that of a single chat."""
        if batched:
            return [self._write(encoder, chat) for chat in chats]
        return self._write(encoder, chats[0])

    def _write(self, encoder: ChatEncoder, chat: Chat) -> str:
        """The chat as text, in which a control string inside a message is escaped."""
        return chat.plan.packing.write(chat.texts)


def _read_call(call: SimpleNamespace, given: dict[str, Any], encoder: ChatEncoder) -> Request:
    """What a call of `apply_chat_template` asks for. `call` is `given` with the defaults added."""
    wants_mask = call.return_assistant_tokens_mask
    if call.continue_final_message and (call.add_generation_prompt or wants_mask):
        raise ValueError(
            "continue_final_message excludes add_generation_prompt and return_assistant_tokens_mask"
        )
    if wants_mask and not (call.return_dict and call.tokenize):
        raise ValueError("return_assistant_tokens_mask needs return_dict=True and tokenize=True")
    options = {k: v for k, v in given.items() if k in _REQUEST_KEYWORDS or k in encoder.options}
    ending = _choose_ending(call.add_generation_prompt, call.continue_final_message)
    request = make_request(ending, **options)
    if wants_mask:
        request.mask = "tags"
    return request
