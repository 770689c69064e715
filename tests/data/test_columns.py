"""What stands beside a chat is read, refused or reported."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_tokenizers.data.job import encode_dataset
from hf_tokenizers.data.reading import read_rows
from tests.data.samples import chat, read_output, write_jsonl

CHAT = chat("Q", "A")


@pytest.fixture(params=["jsonl", "parquet"])
def save(request, tmp_path):
    def save(*rows):
        path = tmp_path / f"a.{request.param}"
        if request.param == "jsonl":
            return [write_jsonl(path, rows)]
        pq.write_table(pa.Table.from_pylist(rows), path)
        return [path]

    return save


@pytest.mark.parametrize("column", [None, "MESSAGES"])
@pytest.mark.parametrize("name", ["image", "Images", "video", "videos", "audio", "audios"])
def test_media_is_refused_by_name(save, name, column):
    rows = read_rows(save(*({"Messages": CHAT, name: v} for v in ([], None, ["x"]))), column=column)
    assert next(rows).messages == next(rows).messages == CHAT
    with pytest.raises(ValueError, match=f"3: the row has '{name.lower()}'"):
        next(rows)


@pytest.mark.parametrize("flag", ["train", "training", "loss", "loss_mask"])
def test_a_reply_flagged_as_untrained_gets_no_labels(save, repo, tmp_path, flag):
    def mark(key, *values):
        return {"messages": [m for v in values for m in (CHAT[0], {**CHAT[1], key: v})]}

    encode_dataset(repo, save(mark(flag, False, True)), out=tmp_path / "flags")
    encode_dataset(repo, save(mark("weight", 0, 1)), out=tmp_path / "weights")
    assert read_output(tmp_path / "flags") == read_output(tmp_path / "weights")


def test_only_good_kto_rows_are_chats(save, repo):
    files = save(*({"prompt": "Q", "completion": "A", "label": good} for good in (True, False)))
    report = encode_dataset(repo, files, kind="chat", on_error="skip")
    assert (report.rows_written, report.warnings) == (1, [])
    assert (
        "2: the row is a KTO row whose reply is marked as bad"
        in report.first_rejections["not a chat"]
    )


def test_system_prompt_is_system(save):
    rows = read_rows(
        save(*({"messages": CHAT, "system_prompt": "S", "system": s} for s in ("", "T")))
    )
    assert next(rows).messages == [{"role": "system", "content": "S"}, *CHAT]
    with pytest.raises(ValueError, match="different system texts"):
        next(rows)


@pytest.mark.parametrize(
    ("family", "row", "column", "unread"),
    [
        ("velqora", {"instruction": "Q", "input": "x", "output": "A"}, None, "'created_at'"),
        (
            "velqora",
            {"messages": CHAT, "prompt": "Q", "label": 3},
            None,
            "'created_at', 'label', 'prompt'",
        ),
        (
            "velqora",
            {"Chat": CHAT, "messages": CHAT, "system": "S"},
            "chat",
            "'created_at', 'messages'",
        ),
        ("pulpie", {"blocks": ["a"], "labels": [1]}, None, "'created_at'"),
    ],
)
def test_unread_columns_are_named(save, demo_repo, tmp_path, family, row, column, unread):
    files = save({**row, "created_at": "2024-01-01"})
    for _ in ("first run", "resumed"):
        report = encode_dataset(str(demo_repo(family)), files, column=column, out=tmp_path / "out")
        assert report.warnings == [f"Columns not read: {unread}."]
