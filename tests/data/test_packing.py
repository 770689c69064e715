import random

import pyarrow as pa

from hf_tokenizers.data.job.packing import choose_rows, pack_table


def test_packed_chats_keep_their_bounds():
    lists = pa.list_(pa.int32())
    column = pa.chunked_array([[[1, 2, 3], [9] * 6], [[4, 5, 6, 7]]], lists)
    packed = pack_table(pa.table({"input_ids": column, "labels": column}), max_length=10)
    assert packed["seq_lengths"].to_pylist() == [[3], [6, 4]]
    column = pa.chunked_array([[[1, 2, 3], [4, 5, 6, 7]]], lists)
    packed = pack_table(pa.table({"input_ids": column, "labels": column}), max_length=7)
    assert packed.to_pylist() == [
        {
            "input_ids": [1, 2, 3, 4, 5, 6, 7],
            "labels": [-100, 2, 3, -100, 5, 6, 7],
            "seq_lengths": [3, 4],
        }
    ]


def test_a_chat_goes_into_the_fullest_row_that_has_room():
    # First fit would put the 1 beside the 7.
    assert choose_rows([7, 5, 4, 1], 10) == [[0], [1, 2, 3]]


def test_every_chat_is_packed_once_and_rows_are_nearly_full():
    random_ = random.Random(0)
    lengths = [random_.randint(20, 600) for _ in range(3000)]
    rows = choose_rows(lengths, 4096)
    assert sorted(chat for row in rows for chat in row) == list(range(len(lengths)))
    assert max(sum(lengths[chat] for chat in row) for row in rows) <= 4096
    assert sum(lengths) / (len(rows) * 4096) > 0.99
