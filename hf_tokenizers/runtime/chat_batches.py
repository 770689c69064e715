"""Encoded chats to a `BatchEncoding`: lists, padding by position, and tensors."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from transformers import BatchEncoding, PreTrainedTokenizerBase

from .chat_conversation import NO_MESSAGE
from .chat_rows import Row, join_rows
from .chat_values import as_list
from .vocabulary import IGNORED

_NO_PADDING = (False, None, "do_not_pad")
# What a column holds where there is nothing to say, as in padding.
_FILLERS = {
    "attention_mask": 0,
    "labels": IGNORED,
    "assistant_masks": 0,
    "message_indices": NO_MESSAGE,
}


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
    if not items:
        return [items], False
    first = items[0]
    if isinstance(first, Mapping):
        if "messages" in first and "role" not in first:  # A dataset's row, not a message.
            return items, True
    elif isinstance(first, (list, tuple, np.ndarray)) or hasattr(first, "messages"):
        return items, True
    return [items], False


def build_batch(
    tokenizer: PreTrainedTokenizerBase, rows: list[Row], output: Output, names: Collection[str]
) -> BatchEncoding:
    """`input_ids`, `attention_mask` and the columns in `names`: first `labels` or
    `assistant_masks`, then `message_indices`."""
    batch = BatchEncoding()
    if output.return_tensors is not None:
        batch.data = _pad(tokenizer, rows, output, names)
        return batch.convert_to_tensors(output.return_tensors)
    if output.padding not in _NO_PADDING:
        batch.data = _as_lists(_pad(tokenizer, rows, output, names), output.batched)
    elif not output.batched:
        batch.data = _list_row(rows[0], names)
    elif len(rows) == 1:
        batch.data = {name: [values] for name, values in _list_row(rows[0], names).items()}
    else:
        batch.data = _list_rows(rows, names)
    return batch


def _list_row(row: Row, names: Collection[str]) -> dict[str, list[int]]:
    """The columns of a single row, unpadded."""
    ids = row.list_ids()
    ones = [1] * len(ids)
    columns = {"input_ids": ids, "attention_mask": ones}
    if "labels" in names:
        columns["labels"] = _copy_trained(row, ids, [IGNORED] * len(ids))
    elif "assistant_masks" in names:
        columns["assistant_masks"] = _copy_trained(row, ones, [0] * len(ids))
    if "message_indices" in names:
        columns["message_indices"] = row.list_message_indices()
    return columns


def _copy_trained(row: Row, source: list[int], target: list[int]) -> list[int]:
    """`target`, which now has the values of `source` wherever the row is trained."""
    edges = iter(row.trained)
    for start in edges:
        end = next(edges)
        target[start:end] = source[start:end]
    return target


def _list_rows(rows: list[Row], names: Collection[str]) -> dict[str, list[list[int]]]:
    """The columns of several rows, unpadded."""
    # Making lists sets off the garbage collector, so all are made while they are still short.
    all_ids: list[list[int]] = [[] for _ in rows]
    all_ones = [[1] for _ in rows]
    columns = {"input_ids": all_ids, "attention_mask": all_ones}
    if "labels" in names:
        columns["labels"] = [[IGNORED] for _ in rows]
    elif "assistant_masks" in names:
        columns["assistant_masks"] = [[0] for _ in rows]
    all_labels = columns.get("labels")
    all_masks = columns.get("assistant_masks")

    for at, row in enumerate(rows):
        ids = all_ids[at]
        ids += row.list_ids()
        all_ones[at] *= len(ids)
        if all_labels:
            all_labels[at] *= len(ids)
            _copy_trained(row, ids, all_labels[at])
        elif all_masks:
            all_masks[at] *= len(ids)
            _copy_trained(row, all_ones[at], all_masks[at])
    if "message_indices" in names:
        columns["message_indices"] = [row.list_message_indices() for row in rows]
    return columns


def _pad(
    tokenizer: PreTrainedTokenizerBase, rows: list[Row], output: Output, names: Collection[str]
) -> dict[str, NDArray[np.int64]]:
    """Each column as a matrix, with a line for each row."""
    ids, labels, offsets = join_rows(rows)
    columns: dict[str, Any] = {"input_ids": ids, "attention_mask": 1}
    if "labels" in names:
        columns["labels"] = labels
    elif "assistant_masks" in names:
        columns["assistant_masks"] = labels != IGNORED
    if "message_indices" in names:
        columns["message_indices"] = [index for row in rows for index in row.list_message_indices()]

    side = output.padding_side or tokenizer.padding_side
    is_token = _place_tokens(np.diff(offsets), side, output)
    fillers = {"input_ids": _choose_pad_id(tokenizer), **_FILLERS}
    matrices = {}
    for name, values in columns.items():
        matrix = np.full(is_token.shape, fillers[name], np.int64)
        matrix[is_token] = values
        matrices[name] = matrix
    return matrices


def _place_tokens(lengths: NDArray[np.int64], side: str, output: Output) -> NDArray[np.bool_]:
    """A matrix that is true where a token goes, and false where padding does."""
    if side not in ("left", "right"):
        raise ValueError(f'padding_side is {side!r}; use "left" or "right"')
    positions = np.arange(_choose_width(lengths, output))
    if side == "left":
        positions = positions[::-1]
    return positions < lengths[:, None]


def _choose_width(lengths: NDArray[np.int64], output: Output) -> int:
    """The length of every row once it is padded."""
    if output.padding in _NO_PADDING:
        if lengths.min() != lengths.max():
            raise ValueError("these chats differ in length, so a tensor needs padding=True")
        return int(lengths.max())
    width = int(lengths.max())
    if output.padding == "max_length":
        if output.max_length is None:
            raise ValueError('padding="max_length" needs max_length')
        width = max(width, output.max_length)
    elif output.padding not in (True, "longest"):
        raise ValueError(f'padding is {output.padding!r}; use True, "max_length" or False')
    if output.pad_to_multiple_of:
        width += -width % output.pad_to_multiple_of
    return width


def _choose_pad_id(tokenizer: PreTrainedTokenizerBase) -> int:
    """Padding is masked by position, so where there is no pad token a stop id serves as well."""
    if (pad_id := tokenizer.pad_token_id) is not None:
        return pad_id
    if stop_ids := tokenizer.stop_token_ids:
        return stop_ids[-1]
    return 0


def _as_lists(matrices: dict[str, NDArray[np.int64]], batched: bool) -> dict[str, Any]:
    if batched:
        return {name: matrix.tolist() for name, matrix in matrices.items()}
    return {name: matrix[0].tolist() for name, matrix in matrices.items()}
