"""Chats, for supervised fine-tuning."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa

from ...runtime.plain_text import ChatError
from .arrays import make_codes, make_lists, make_table
from .encoders import Entry, RowEncoder
from .packing import pack_table


class ChatRowEncoder(RowEncoder):
    def encode(self, entries: list[Entry]) -> pa.Table | None:
        encoder, options = self.tokenizer.chat_encoder, self.options
        self._encoder, self._format = encoder, self.tokenizer.chat_format
        self._fish = self.tokenizer if hasattr(self.tokenizer, "collect_codes") else None
        planned, chats, codes = [], [], []
        for entry in entries:
            row = entry.row
            try:
                if row.tools or row.documents:
                    raise ChatError("no format can express tools or documents.", "tool calls")
                messages = (row.messages or [])[bool(row.system) :]
                planned.append((entry, encoder.plan(messages, options.train_on, row.system)))
            except ChatError as error:
                entry.reject(error)
        encoder.encode_bodies([chat for _, chat in planned])
        for entry, chat in planned:
            turns = chat.turns
            try:
                if options.max_length:
                    encoder.fit(chat, options.max_length, options.cut_replies)
                if self._fish is not None:
                    codes.append(self._fish.collect_codes(chat))
                self._count(turns, chat.dropped_tokens, self.counts)
                chats.append(chat)
            except ChatError as error:
                entry.reject(error)
        return self._make_table(chats, codes) if chats else None

    def pack(self, table: pa.Table, max_length: int) -> pa.Table:
        return pack_table(table, max_length)

    def _count(self, turns: list[Any], dropped_tokens: int, counts: Any) -> None:
        texts = [body if type(body) is str else _join_text(body) for _, body, _, _ in turns]
        counts.rows_with_control_strings += any(map(self.control_strings.occur_in, texts))
        if dropped_tokens:
            counts.rows_cut += 1
            counts.dropped_tokens += dropped_tokens
        if not self._format.rename_replies:
            names = {frame.role for frame, *_ in turns if frame.is_reply}
            counts.rows_with_misnamed_replies += bool(names - {self._format.reply_role})

    def _make_table(self, chats: list[Any], codes: list[np.ndarray]) -> pa.Table:
        batch = self._encoder.assemble(chats)
        columns = {
            "input_ids": make_lists(batch.offsets, batch.ids),
            "labels": make_lists(batch.offsets, batch.labels),
        }
        if self._fish is not None:
            # A cut reply keeps only the frames whose tokens are left.
            first, last = self._fish.semantic_begin_id, self._fish.semantic_end_id
            frames = np.add.reduceat((batch.ids >= first) & (batch.ids <= last), batch.offsets[:-1])
            kept = [matrix[:, :count] for matrix, count in zip(codes, frames, strict=True)]
            columns["codes"] = make_codes(kept)
        return make_table(columns)


def _join_text(segments: Iterable[str | bytes]) -> str:
    return "".join(segment if isinstance(segment, str) else "\n" for segment in segments)
