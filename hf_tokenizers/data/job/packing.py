"""Filling rows of a fixed length: with whole chats, or with documents that are cut to fit."""

from bisect import bisect_left, insort
from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ...runtime.vocabulary import IGNORED
from .arrays import make_codes, make_lists, make_table, view_codes, view_lists


def choose_rows(lengths: Sequence[int], max_length: int) -> list[list[int]]:
    """Best fit, longest first. Gives each row's chats; rows and chats are then in input order."""
    rows: list[list[int]] = []
    rows_by_room: dict[int, list[list[int]]] = {}
    rooms: list[int] = []  # The keys of `rows_by_room`, sorted.
    for chat in sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True):
        place = bisect_left(rooms, lengths[chat])
        if place == len(rooms):
            rows.append([])
            room, row = max_length, rows[-1]
        else:
            room = rooms[place]
            row = rows_by_room[room].pop()
            if not rows_by_room[room]:
                del rows_by_room[room], rooms[place]
        row.append(chat)
        room -= lengths[chat]
        if room not in rows_by_room:
            insort(rooms, room)
        rows_by_room.setdefault(room, []).append(row)
    return sorted(map(sorted, rows))


def pack_table(table: pa.Table, max_length: int) -> pa.Table:
    """Turn a table with one chat a row into one with several, and add `seq_lengths`."""
    ids, labels = _split(table["input_ids"]), _split(table["labels"])
    rows = choose_rows(list(map(len, ids)), max_length)
    order = [chat for row in rows for chat in row]
    lengths = np.array([len(ids[chat]) for chat in order])
    chat_starts, row_starts = np.cumsum([0, *lengths]), np.cumsum([0, *map(len, rows)])
    packed_labels = np.concatenate([labels[chat] for chat in order])
    # Otherwise the last token of one chat would be trained to predict the first of the next.
    packed_labels[chat_starts[:-1]] = IGNORED
    columns = {
        "input_ids": make_lists(chat_starts[row_starts], np.concatenate([ids[i] for i in order])),
        "labels": make_lists(chat_starts[row_starts], packed_labels),
        "seq_lengths": make_lists(row_starts, lengths),
    }
    if "codes" in table.column_names:
        codes = [view_codes(scalar.values) for scalar in table["codes"]]
        columns["codes"] = make_codes([np.hstack([codes[chat] for chat in row]) for row in rows])
    return make_table(columns)


def pack_documents(table: pa.Table, max_length: int) -> pa.Table:
    """Join the documents in order and cut the stream into rows, of which only the last is short."""
    documents = _split(table["input_ids"])
    ids, ends = np.concatenate(documents), np.cumsum(list(map(len, documents)))
    row_starts = np.append(np.arange(0, len(ids), max_length), len(ids))
    starts = np.union1d(row_starts, ends)
    labels = ids.copy()
    labels[starts[:-1]] = IGNORED
    columns = {
        "input_ids": make_lists(row_starts, ids),
        "labels": make_lists(row_starts, labels),
        "seq_lengths": make_lists(np.searchsorted(starts, row_starts), np.diff(starts)),
    }
    return make_table(columns)


def _split(column: pa.ChunkedArray) -> list[np.ndarray]:
    views = map(view_lists, column.chunks)
    return [row for starts, values in views for row in np.split(values, starts[1:-1])]
