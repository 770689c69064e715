"""Pages of blocks, for pulpie: a row for each chunk, with a block's label at its separator."""

from typing import Any

import numpy as np
import pyarrow as pa

from ...runtime.plain_text import ChatError
from ...runtime.vocabulary import IGNORED
from .encoders import Entry, RowEncoder

_SCHEMA = pa.schema(
    dict.fromkeys(["input_ids", "labels", "block_indices", "sep_positions"], pa.list_(pa.int32()))
    | {"source_file": pa.string(), "source_row": pa.int64()}
)


class BlockEncoder(RowEncoder):
    def encode(self, entries: list[Entry]) -> pa.Table | None:
        rows: list[dict[str, Any]] = []
        for entry in entries:
            try:
                rows += self._encode_page(entry)
            except ChatError as error:
                entry.reject(error)
        return pa.Table.from_pylist(rows, _SCHEMA) if rows else None

    def _encode_page(self, entry: Entry) -> list[dict[str, Any]]:
        blocks, block_labels, counts = entry.row.blocks, entry.row.labels, self.counts
        if not blocks:
            raise ChatError("the row has no 'blocks', the list that pulpie encodes.", "no blocks")
        limit = {"max_length": self.options.max_length} if self.options.max_length else {}
        chunks = self.tokenizer.pack_blocks(blocks, **limit)
        counts.rows_cut += any(chunk.truncated for chunk in chunks)
        counts.rows_with_control_strings += any(map(self.control_strings.occur_in, blocks))
        rows = []
        for chunk in chunks:
            labels = np.full(len(chunk.input_ids), IGNORED, np.int32)
            if block_labels:
                labels[list(chunk.sep_positions)] = [block_labels[i] for i in chunk.block_indices]
            if chunk.truncated:
                whole = self.tokenizer.encode_block(blocks[chunk.block_indices[0]])
                counts.dropped_tokens += len(whole) - (chunk.sep_positions[0] - 1)
            rows.append(
                {
                    "input_ids": chunk.input_ids,
                    "labels": labels,
                    "block_indices": chunk.block_indices,
                    "sep_positions": chunk.sep_positions,
                    "source_file": str(entry.record.path),
                    "source_row": entry.record.number or entry.record.line,
                }
            )
        return rows
