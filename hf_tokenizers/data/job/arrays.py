"""Arrow list columns of int32, to and from NumPy with no copy.

These go through buffers, since `pa.array` and `to_numpy` import pandas where it is installed.
Nothing is nullable, or Parquet would spend time recording for each id that it is not null.
"""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa


def make_table(columns: dict[str, pa.ListArray]) -> pa.Table:
    fields = [pa.field(name, column.type, nullable=False) for name, column in columns.items()]
    return pa.table(columns, pa.schema(fields))


def make_lists(starts: np.ndarray, values: np.ndarray) -> pa.ListArray:
    """`starts` holds where each list starts in `values`, then the end."""
    return _nest(starts, _wrap(values))


def view_lists(lists: pa.ListArray) -> tuple[np.ndarray, np.ndarray]:
    """The inverse of `make_lists`."""
    starts = _view(lists.offsets)
    return starts - starts[0], _view(lists.values)[starts[0] : starts[-1]]


def make_codes(matrices: Sequence[np.ndarray]) -> pa.ListArray:
    """A column with one (codebooks, frames) matrix a row."""
    frames = [matrix.shape[1] for matrix in matrices for _ in range(len(matrix))]
    codebooks = make_lists(np.cumsum([0, *frames]), np.concatenate(matrices, axis=None))
    return _nest(np.cumsum([0, *map(len, matrices)]), codebooks)


def view_codes(codebooks: pa.ListArray) -> np.ndarray:
    """One row of such a column, as a matrix again."""
    return view_lists(codebooks)[1].reshape(len(codebooks), -1)


def _nest(starts: np.ndarray, values: pa.Array) -> pa.ListArray:
    item = pa.field("item", values.type, nullable=False)
    return pa.ListArray.from_arrays(_wrap(starts), values, pa.list_(item))


def _wrap(values: np.ndarray) -> pa.Array:
    data = pa.py_buffer(np.ascontiguousarray(values, np.int32))
    return pa.Array.from_buffers(pa.int32(), len(values), [None, data])


def _view(values: pa.Array) -> np.ndarray:
    return np.frombuffer(values.buffers()[1], np.int32)[values.offset :][: len(values)]
