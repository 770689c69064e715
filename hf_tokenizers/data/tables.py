"""Rows to Arrow tables of ids and labels: one class for chats, one for pulpie's blocks."""

import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ..runtime.plain_text import ChatError
from ..runtime.vocabulary import IGNORED
from .arrays import make_codes, make_lists, make_table
from .records import Record
from .report import Counts
from .rows import RowError, RowParser, describe_unknown_shape, parse_blocks

Rejection = tuple[Record, RowError | ChatError]


@dataclass(frozen=True)
class Options:
    """Everything besides the tokenizer and the input that decides the output."""

    column: str | None
    train_on: str
    max_length: int | None
    cut_replies: bool
    pack: bool
    on_error: str


class ControlStrings:
    """Finds control strings in text."""

    def __init__(self, strings: Collection[str]) -> None:
        self._strings = strings
        # A numbered series, such as Fish's 4,096 audio tokens, shares one alternative.
        shapes = {r"\d+".join(map(re.escape, re.split(r"\d+", string))) for string in strings}
        self._pattern = re.compile("|".join(sorted(shapes, reverse=True)))
        self._initials = {string[0] for string in strings}

    def occur_in(self, text: str) -> bool:
        for initial in self._initials:
            if initial in text:  # Many times faster than the pattern, and most text ends here.
                return any(match[0] in self._strings for match in self._pattern.finditer(text))
        return False


class ChatTables:
    def __init__(self, tokenizer: Any, options: Options) -> None:
        self._options, self._encoder = options, tokenizer.chat_encoder
        self._fish = tokenizer if hasattr(tokenizer, "collect_codes") else None
        self._control_strings = ControlStrings(tokenizer.vocabulary.control_tokens)
        self._format = tokenizer.chat_format
        self.parser = RowParser(options.column, self._format.reply_role)

    def encode(
        self, records: list[Record], counts: Counts
    ) -> tuple[pa.Table | None, list[Rejection]]:
        """Encode the good rows in one engine call and count them. Rejections keep their order."""
        errors: dict[int, RowError | ChatError] = {}
        chats, codes = {}, []
        for index, record in enumerate(records):
            try:
                chats[index] = self._plan(record)
            except (RowError, ChatError) as error:
                errors[index] = error
        self._encoder.encode_bodies(list(chats.values()))
        for index, chat in list(chats.items()):
            turns = chat.turns
            try:
                if self._options.max_length:
                    self._encoder.fit(chat, self._options.max_length, self._options.cut_replies)
                if self._fish is not None:
                    codes.append(self._fish.collect_codes(chat))
                self._count(turns, chat.dropped_tokens, counts)
            except ChatError as error:
                errors[index] = error
                del chats[index]
        table = self._make_table(list(chats.values()), codes) if chats else None
        return table, [(records[index], errors[index]) for index in sorted(errors)]

    def _plan(self, record: Record) -> Any:
        fields = self.parser.get_fields(record.load())
        if chat := self.parser.parse_chat(fields):
            messages, system = chat
            return self._encoder.plan(messages, self._options.train_on, system)
        if "blocks" in fields:
            raise RowError("not a chat", "the row holds blocks, which only pulpie can encode.")
        raise describe_unknown_shape(fields)

    def _count(self, turns: list[Any], dropped_tokens: int, counts: Counts) -> None:
        texts = [body if type(body) is str else _join_text(body) for _, body, _, _ in turns]
        counts.rows_with_control_strings += any(map(self._control_strings.occur_in, texts))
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


class BlockTables:
    def __init__(self, tokenizer: Any, options: Options) -> None:
        self._tokenizer, self.parser = tokenizer, RowParser(options.column)
        self._limit = {"max_length": options.max_length} if options.max_length else {}
        self._control_strings = ControlStrings(tokenizer.vocabulary.control_tokens)

    def encode(
        self, records: list[Record], counts: Counts
    ) -> tuple[pa.Table | None, list[Rejection]]:
        rows: list[dict[str, Any]] = []
        rejections: list[Rejection] = []
        for record in records:
            try:
                rows += self._encode_page(record, counts)
            except (RowError, ChatError) as error:
                rejections.append((record, error))
        return pa.Table.from_pylist(rows, _CHUNK_SCHEMA) if rows else None, rejections

    def _encode_page(self, record: Record, counts: Counts) -> list[dict[str, Any]]:
        fields = self.parser.get_fields(record.load())
        if not fields.get("blocks"):
            raise RowError("no blocks", "the row has no 'blocks', the list that pulpie encodes.")
        blocks, block_labels = parse_blocks(fields)
        self.parser.unread_columns |= fields.keys() - {"blocks", "labels"}
        chunks = self._tokenizer.pack_blocks(blocks, **self._limit)
        counts.rows_cut += any(chunk.truncated for chunk in chunks)
        counts.rows_with_control_strings += any(map(self._control_strings.occur_in, blocks))
        rows = []
        for chunk in chunks:
            labels = np.full(len(chunk.input_ids), IGNORED, np.int32)
            if block_labels:
                labels[list(chunk.sep_positions)] = [block_labels[i] for i in chunk.block_indices]
            if chunk.truncated:
                whole = self._tokenizer.encode_block(blocks[chunk.block_indices[0]])
                counts.dropped_tokens += len(whole) - (chunk.sep_positions[0] - 1)
            rows.append(
                {
                    "input_ids": chunk.input_ids,
                    "labels": labels,
                    "block_indices": chunk.block_indices,
                    "sep_positions": chunk.sep_positions,
                    "source_file": str(record.path),
                    "source_row": record.number or record.line,
                }
            )
        return rows


_CHUNK_SCHEMA = pa.schema(
    dict.fromkeys(["input_ids", "labels", "block_indices", "sep_positions"], pa.list_(pa.int32()))
    | {"source_file": pa.string(), "source_row": pa.int64()}
)


def takes_blocks(tokenizer: Any) -> bool:
    return hasattr(tokenizer, "pack_blocks")


def _join_text(segments: Iterable[str | bytes]) -> str:
    return "".join(segment if isinstance(segment, str) else "\n" for segment in segments)
