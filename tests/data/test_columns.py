"""What stands beside a chat is read, refused or reported."""

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_tokenizers.data.job import encode_dataset
from hf_tokenizers.data.readers import read_rows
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
@pytest.mark.parametrize(
    "name", ["image", "Images", "video", "videos", "audio", "audios", "documents"]
)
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
    assert next(read_rows(save(mark(flag, 0)))).messages[1]["weight"] == 0
    with pytest.raises(ValueError, match=f"'{flag}' of message 2 must be true or false"):
        next(read_rows(save(mark(flag, "no"))))


def test_a_kto_row_is_trained_only_if_it_is_good(save, repo):
    files = save(*({"prompt": "Q", "completion": "A", "label": good} for good in (True, False)))
    report = encode_dataset(repo, files, on_error="skip")
    assert (report.rows_written, report.warnings) == (1, [])
    assert "2: 'label' is false" in report.first_rejections["unwanted reply"]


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
        ("velqora", {"instruction": "Q", "input": "x", "output": "A"}, None, "'context'"),
        (
            "velqora",
            {"messages": CHAT, "prompt": "Q", "label": 3},
            None,
            "'context', 'label', 'prompt'",
        ),
        (
            "velqora",
            {"Chat": CHAT, "messages": CHAT, "system": "S"},
            "chat",
            "'context', 'messages'",
        ),
        ("pulpie", {"blocks": ["a"], "labels": [1]}, None, "'context'"),
    ],
)
def test_unread_columns_are_named(save, demo_repo, tmp_path, family, row, column, unread):
    files = save({**row, "context": "C"})
    for _ in ("first run", "resumed"):
        report = encode_dataset(str(demo_repo(family)), files, column=column, out=tmp_path / "out")
        assert report.warnings == [f"Columns not read: {unread}."]
