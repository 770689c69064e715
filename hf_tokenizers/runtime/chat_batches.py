"""Encoded chats to a `BatchEncoding`: rows, padding by position, and tensors."""

from __future__ import annotations

import operator
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from transformers import BatchEncoding

from .chat_encoding import EncodedChats
from .chat_segments import NO_MESSAGE, Chat, as_list
from .text_encoder import unpack
from .vocabulary import IGNORED

_FILLERS = {"labels": IGNORED, "message_indices": NO_MESSAGE}


@dataclass(slots=True)
class Layout:
    """The caller's wishes, under transformers' names."""

    batched: bool
    return_tensors: Any
    padding: Any
    max_length: int | None
    padding_side: str | None = None
    pad_to_multiple_of: int | None = None


def as_batch(conversation: Any) -> tuple[list[Any], bool]:
    """The conversations, and whether they came as a batch."""
    items = conversation
    if type(items) is not list:
        items = as_list(getattr(items, "messages", items))
    first = items[0] if items else None
    if isinstance(first, (list, tuple, np.ndarray)) or hasattr(first, "messages"):
        return items, True
    return [items], False


def build_batch(
    tokenizer: Any, chats: list[Chat], layout: Layout, names: Collection[str]
) -> BatchEncoding:
    """`input_ids`, `attention_mask` and the columns in `names`, for chats that are encoded."""
    encoder = tokenizer.chat_encoder
    pads = layout.padding not in (False, None, "do_not_pad")

    def list_columns(some: list[Chat], encoded: EncodedChats, ids: Any, repeat: Any) -> Any:
        columns = {"input_ids": ids, "attention_mask": (ones := repeat([1], len(ids)))}
        if "labels" in names:
            columns["labels"] = encoded.keep_trained(ids, repeat([IGNORED], len(ids)))
        if "assistant_masks" in names:
            columns["assistant_masks"] = encoded.keep_trained(ones, repeat([0], len(ids)))
        if "message_indices" in names:
            columns["message_indices"] = [i for c in some for i in encoder.list_message_indices(c)]
        return columns

    def list_row(chat: Chat) -> dict[str, list[int]]:
        # Labels share the ids' int objects, which are most of the cost of a row.
        encoded = encoder.assemble([chat])
        return list_columns([chat], encoded, unpack(encoded.packed), operator.mul)

    batch = BatchEncoding()
    if pads or layout.return_tensors is not None:
        encoded = encoder.assemble(chats)
        columns = list_columns(chats, encoded, encoded.ids, np.repeat)
        batch.data = _pad(tokenizer, columns, np.diff(encoded.offsets), layout, pads)
    elif layout.batched:
        rows = list(map(list_row, chats))
        batch.data = {name: [row[name] for row in rows] for name in rows[0]}
    else:
        batch.data = list_row(chats[0])
    return batch.convert_to_tensors(layout.return_tensors)


def _pad(
    tokenizer: Any, columns: dict[str, Any], lengths: Any, layout: Layout, pads: bool
) -> dict[str, Any]:
    side = layout.padding_side or tokenizer.padding_side
    if side not in ("left", "right"):
        raise ValueError(f'padding_side is {side!r}; use "left" or "right"')
    if not pads and lengths.min() != lengths.max():
        raise ValueError("these chats differ in length, so a tensor needs padding=True")
    positions = np.arange(_choose_width(lengths.max(), layout) if pads else lengths.max())
    real = (positions if side == "right" else positions[::-1]) < lengths[:, None]
    # Padding is masked by position, so where there is no pad token a stop id serves as well.
    pad_id = tokenizer.pad_token_id
    fillers = {"input_ids": tokenizer.stop_token_ids[-1] if pad_id is None else pad_id, **_FILLERS}
    padded = {}
    for name, values in columns.items():
        matrix = padded[name] = np.full(real.shape, fillers.get(name, 0), np.int64)
        matrix[real] = values
        if layout.return_tensors is None:
            padded[name] = (matrix if layout.batched else matrix[0]).tolist()
    return padded


def _choose_width(longest: int, layout: Layout) -> int:
    if layout.padding == "max_length":
        if layout.max_length is None:
            raise ValueError('padding="max_length" needs max_length')
        longest = max(longest, layout.max_length)
    elif layout.padding not in (True, "longest"):
        raise ValueError(f'padding is {layout.padding!r}; use True, "max_length" or False')
    return longest + -longest % (layout.pad_to_multiple_of or 1)
