"""Chats, for supervised fine-tuning: `input_ids` and `labels`."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from ...runtime.chat_conversation import Request
from ...runtime.chat_rows import Chat, join_rows
from ...runtime.chat_rows import Row as Encoded
from ...runtime.chat_training_rows import fit_turns, plan_turns
from ...runtime.plain_text import ChatError
from ..reading import Row
from .arrays import make_codes, make_lists, make_table
from .conversations import ConversationEncoder
from .packing import pack_table


class ChatRowEncoder(ConversationEncoder[Encoded]):
    def plan(self, row: Row, conversation: Any, request: Request) -> list[Chat]:
        if not self.options.split_turns:
            try:
                return [self.encoder.plan(conversation, request)]
            except ChatError as error:
                if error.cause != "rewritten history" or request.train_on == "all":
                    raise
        return plan_turns(self.encoder, conversation, request, self.options.max_length)

    def fit(self, row: Row, encoded: list[Encoded]) -> list[Encoded]:
        counts = self.counts
        fitted = encoded if self.options.max_length is None else self.shorten(encoded)
        for each in fitted if self._has_codes else ():
            self.tokenizer.collect_codes(each.chat)  # It refuses audio that lacks a codebook.
        if fitted is not encoded and (dropped := sum(map(len, encoded)) - sum(map(len, fitted))):
            counts.rows_cut += 1
            counts.dropped_tokens += dropped
        counts.rows_split += len(fitted) > 1
        for each in fitted:
            self.uses.count(each)
        if self._wrong_reply_roles:
            roles = (message["role"] for message in encoded[-1].chat.conversation.messages)
            counts.rows_with_misnamed_replies += not self._wrong_reply_roles.isdisjoint(roles)
        return fitted

    def make_table(self, results: list[Encoded]) -> pa.Table:
        ids, labels, offsets = join_rows(results)
        columns = {"input_ids": make_lists(offsets, ids), "labels": make_lists(offsets, labels)}
        if self._has_codes:
            # A cut reply keeps only the frames whose tokens are left.
            first, last = self.tokenizer.semantic_begin_id, self.tokenizer.semantic_end_id
            frames = np.add.reduceat((ids >= first) & (ids <= last), offsets[:-1])
            codes = (self.tokenizer.collect_codes(each.chat) for each in results)
            columns["codes"] = make_codes([m[:, :n] for m, n in zip(codes, frames, strict=True)])
        return make_table(columns)

    def pack(self, table: pa.Table, max_length: int) -> pa.Table:
        return pack_table(table, max_length)

    def shorten(self, encoded: list[Encoded]) -> list[Encoded]:
        return fit_turns(self.encoder, encoded, self.options.max_length, self.options.cut_replies)

    @cached_property
    def _has_codes(self) -> bool:
        return hasattr(self.tokenizer, "collect_codes")

    @cached_property
    def _wrong_reply_roles(self) -> frozenset[str]:
        """Names that a format writes as they are given, though it prompts with another."""
        chat_format = self.tokenizer.chat_format
        if chat_format is None or chat_format.rename_replies:
            return frozenset()
        return frozenset(chat_format.reply_roles) - {chat_format.reply_role}
