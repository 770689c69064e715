"""Flat columns to a `BatchEncoding`: rows, padding by position, and tensors."""

from __future__ import annotations

from collections.abc import Mapping
from itertools import pairwise
from typing import Any

import numpy as np
from transformers import BatchEncoding


def choose_width(
    offsets: list[int], padding: Any, max_length: int | None, multiple: int | None = None
) -> int | None:
    """The length to pad to, or None for no padding."""
    if padding in (False, None, "do_not_pad"):
        return None
    if padding not in (True, "longest", "max_length"):
        raise ValueError(f'padding is {padding!r}; use True, "longest", "max_length" or False')
    width = max(end - start for start, end in pairwise(offsets))
    if padding == "max_length":
        if max_length is None:
            raise ValueError('padding="max_length" needs max_length')
        width = max(width, max_length)
    return width + -width % (multiple or 1)


def build_batch(
    columns: Mapping[str, tuple[Any, int]],
    offsets: list[int],
    *,
    batched: bool,
    width: int | None,
    side: str,
    return_tensors: Any,
) -> BatchEncoding:
    """`columns` gives each name its flat array and its padding value. Adds `attention_mask`."""
    spans = list(pairwise(offsets))
    data: dict[str, Any] = {}
    if width is None and return_tensors is None:
        for name, (values, _) in columns.items():
            data[name] = [values[start:end].tolist() for start, end in spans]
        data["attention_mask"] = [[1] * (end - start) for start, end in spans]
    else:
        if side not in ("left", "right"):
            raise ValueError(f'padding_side is {side!r}; use "left" or "right"')
        lengths = np.diff(offsets)[:, None]
        if width is None and lengths.min() != lengths.max():
            raise ValueError("these chats differ in length, so a tensor needs padding=True")
        positions = np.arange(width or lengths.max())
        real = (positions if side == "right" else positions[::-1]) < lengths
        for name, (values, filler) in {**columns, "attention_mask": (1, 0)}.items():
            matrix = np.full(real.shape, filler, np.int64)
            matrix[real] = values
            data[name] = matrix if return_tensors else matrix.tolist()
    if not (batched or return_tensors):
        data = {name: rows[0] for name, rows in data.items()}
    ordered = {"input_ids": data["input_ids"], "attention_mask": data["attention_mask"], **data}
    return BatchEncoding(ordered, tensor_type=return_tensors)
