"""Encoded chats to a `BatchEncoding`: lists, padding by position, and tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from transformers import BatchEncoding, PreTrainedTokenizerBase

from .chat_conversation import NO_MESSAGE
from .chat_rows import Row, join_rows
from .chat_values import as_list
from .vocabulary import IGNORED

_FILLERS = {"labels": IGNORED, "message_indices": NO_MESSAGE}


@dataclass(slots=True)
class Output:
    """How a result is to be returned. The names are those of transformers' arguments."""

    batched: bool
    return_tensors: str | None = None
    padding: Any = False
    max_length: int | None = None
    padding_side: str | None = None
    pad_to_multiple_of: int | None = None


def as_batch(conversation: Any) -> tuple[list[Any], bool]:
    """The conversations, and whether they came as a batch."""
    items = conversation
    if type(items) is not list:
        if isinstance(items, Mapping) and "messages" in items:
            return [items], False
        items = as_list(getattr(items, "messages", items))
    first = items[0] if items else None
    if isinstance(first, Mapping):
        return (items, True) if "messages" in first and "role" not in first else ([items], False)
    if isinstance(first, (list, tuple, np.ndarray)) or hasattr(first, "messages"):
        return items, True
    return [items], False


def build_batch(
    tokenizer: PreTrainedTokenizerBase, rows: list[Row], output: Output, names: Collection[str]
) -> BatchEncoding:
    """`input_ids`, `attention_mask` and the columns in `names`: first `labels` or
    `assistant_masks`, then `message_indices`."""
    batch = BatchEncoding()
    pads = output.padding not in (False, None, "do_not_pad")
    if pads or output.return_tensors is not None:
        batch.data = _pad(tokenizer, rows, output, names, pads)
        return batch.convert_to_tensors(output.return_tensors)
    # Making lists sets off the garbage collector, so all are made while they are still short.
    filler = IGNORED if "labels" in names else 0
    lists: Any = [([], [1], [filler] if names else []) for _ in rows]
    for row, (ids, ones, marked) in zip(rows, lists, strict=True):
        ids += row.list_ids()
        ones *= len(ids)
        marked *= len(ids)
        edges, values = iter(row.trained), ids if filler else ones
        for start in edges:
            end = next(edges)
            marked[start:end] = values[start:end]
    keys = ("input_ids", "attention_mask", *names)
    columns = {key: [each[at] for each in lists] for at, key in enumerate(keys[:3])}
    if "message_indices" in names:
        columns["message_indices"] = [row.list_message_indices() for row in rows]
    batch.data = columns if output.batched else {name: each[0] for name, each in columns.items()}
    return batch


def _pad(
    tokenizer: PreTrainedTokenizerBase,
    rows: list[Row],
    output: Output,
    names: Collection[str],
    pads: bool,
) -> dict[str, Any]:
    ids, labels, offsets = join_rows(rows)
    columns: dict[str, Any] = {"input_ids": ids, "attention_mask": 1}
    for name in names:
        if name == "message_indices":
            columns[name] = [index for row in rows for index in row.list_message_indices()]
        else:
            columns[name] = labels if name == "labels" else labels != IGNORED
    lengths, side = np.diff(offsets), output.padding_side or tokenizer.padding_side
    if side not in ("left", "right"):
        raise ValueError(f'padding_side is {side!r}; use "left" or "right"')
    if not pads and lengths.min() != lengths.max():
        raise ValueError("these chats differ in length, so a tensor needs padding=True")
    positions = np.arange(_choose_width(lengths.max(), output) if pads else lengths.max())
    real = (positions if side == "right" else positions[::-1]) < lengths[:, None]
    # Padding is masked by position, so where there is no pad token a stop id serves as well.
    pad_id = tokenizer.pad_token_id
    pad_id = [0, *tokenizer.stop_token_ids][-1] if pad_id is None else pad_id
    fillers, padded = {"input_ids": pad_id, **_FILLERS}, {}
    for name, values in columns.items():
        matrix = np.full(real.shape, fillers.get(name, 0), np.int64)
        matrix[real] = values
        is_list = output.return_tensors is None
        padded[name] = (matrix if output.batched else matrix[0]).tolist() if is_list else matrix
    return padded


def _choose_width(longest: int, output: Output) -> int:
    if output.padding == "max_length":
        if output.max_length is None:
            raise ValueError('padding="max_length" needs max_length')
        longest = max(longest, output.max_length)
    elif output.padding not in (True, "longest"):
        raise ValueError(f'padding is {output.padding!r}; use True, "max_length" or False')
    return longest + -longest % (output.pad_to_multiple_of or 1)
