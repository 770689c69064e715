import gzip
import json
import os
import random
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_tokenizers.data.reading import read_rows, read_texts, records
from hf_tokenizers.data.reading.columns import ReadOptions, RowParser
from hf_tokenizers.data.reading.pieces import read_records
from tests.data.samples import chat, write_jsonl

CHATS = [chat("Hi", "Hello"), chat("東京\u2028?", 'a "b"\r\n  c 🦊')]
ROWS = [{"messages": messages} for messages in CHATS]
LINES = [json.dumps(row, ensure_ascii=False) for row in ROWS]
SYSTEM = {"role": "system", "content": "Be brief."}


def read_chats(*sources, **options):
    return [row.messages for row in read_rows(sources, **options)]


@pytest.fixture(params=[7, 1 << 20], ids=["tiny pieces", "one piece"])
def piece_bytes(request, monkeypatch):
    monkeypatch.setattr(records, "PIECE_BYTES", request.param)


@pytest.mark.parametrize("compress", [False, True])
@pytest.mark.parametrize("name", ["chats.jsonl", "chats.json", "CHATS.JSONL"])
@pytest.mark.parametrize(
    "text",
    [
        "\n".join(LINES),
        "\ufeff\r\n" + "\r\n \r\n".join(LINES) + "\r\n\r\n",
        "".join(f"\ufeff{line}\n" for line in LINES),
        json.dumps(ROWS),
        "\ufeff" + json.dumps(ROWS, indent=2).replace("\n", "\r\n"),
        "\n".join(json.dumps(row, indent=2) for row in ROWS),
        "\n".join(map(json.dumps, CHATS)),
    ],
    ids=["lines", "windows", "joined files", "array", "indented", "objects", "bare lists"],
)
def test_every_way_to_save_json_gives_the_same_chats(tmp_path, piece_bytes, text, name, compress):
    path = tmp_path / (f"{name}.gz" if compress else name)
    path.write_bytes(gzip.compress(text.encode()) if compress else text.encode())
    assert read_chats(path) == CHATS


def test_an_array_of_messages_is_one_chat(tmp_path):
    (tmp_path / "chat.json").write_text(json.dumps(CHATS[0], indent=1))
    assert read_chats(tmp_path) == CHATS[:1]


def test_one_row_may_have_its_messages_on_a_line_of_their_own(tmp_path):
    (tmp_path / "chat.json").write_text(f'{{"messages":\n{json.dumps(CHATS[0])}\n}}')
    assert read_chats(tmp_path) == CHATS[:1]


def test_parquet_nulls_are_absent_keys(tmp_path):
    weighted = [CHATS[0][0], {**CHATS[0][1], "weight": 0}]
    rows = [{"messages": weighted, "system": None}, {"messages": CHATS[1], "system": "Be brief."}]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    assert read_chats(tmp_path) == [weighted, [SYSTEM, *CHATS[1]]]
    assert list(read_rows([tmp_path]))[1].location.endswith("a.parquet, row 2")
    with pytest.raises(ValueError, match="has no column 'dialog', only 'messages', 'system'"):
        read_chats(tmp_path, column="dialog")


@pytest.mark.parametrize(
    ("row", "expected"),
    [
        (
            {"conversations": [{"from": "human", "value": "Q"}, {"from": "gpt", "value": "A"}]},
            chat("Q", "A"),
        ),
        ({"Messages": [{"Role": "User", "Content": "Q"}], "tools": "[]"}, chat("Q")),
        ({"prompt": "Q", "completion": "A", "system": "Be brief."}, [SYSTEM, *chat("Q", "A")]),
        ({"prompt": chat("Q"), "completion": chat("Q", "A")[1:]}, chat("Q", "A")),
        ({"prompt": "Q", "messages": chat("Q", "A"), "system": ""}, chat("Q", "A")),
        ({"instruction": "Q", "input": "", "output": "A"}, chat("Q", "A")),
        ({"instruction": "Q", "input": "x", "output": "A"}, chat("Q\n\nx", "A")),
        ({"instruction": "Q", "output": "A", "history": [["q", "a"]]}, chat("q", "a", "Q", "A")),
        ({"messages": [SYSTEM, *chat("Q")], "system": "Be brief."}, [SYSTEM, *chat("Q")]),
        ({"messages": [{"role": "user", "content": "Q", "tool_calls": None}]}, chat("Q")),
    ],
)
def test_row_shapes(tmp_path, row, expected):
    assert read_chats(write_jsonl(tmp_path / "a.jsonl", [row])) == [expected]


def test_a_message_keeps_what_the_encoder_reads(tmp_path):
    parts = [{"type": "text", "text": "A"}, {"type": "codes", "codes": [[1], [2]]}]
    extras = {"weight": 0, "reasoning_content": "Hm", "modality": "voice"}
    path = write_jsonl(tmp_path / "a.jsonl", [[{"from": "GPT", "value": parts, **extras}]])
    assert read_chats(path) == [[{"role": "assistant", "content": parts, **extras}]]


def test_model_is_an_alias_only_where_the_format_has_no_such_role(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [[{"role": "Model", "content": "A"}]])
    assert read_chats(path)[0][0]["role"] == "model"
    assert read_chats(path, reply_role="assistant")[0][0]["role"] == "assistant"


def test_a_named_column_wins(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"messages": CHATS[0], "chosen": CHATS[1]}])
    assert read_chats(path, column="chosen") == CHATS[1:]
    with pytest.raises(ValueError, match="line 1: there is no column 'dialog', only 'messages'"):
        read_chats(path, column="dialog")


def test_blocks_and_labels(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [{"blocks": ["a", ""], "labels": [1, 0]}])
    (row,) = read_rows([path])
    assert (row.messages, row.blocks, row.labels) == (None, ["a", ""], [1, 0])


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b'{"messages": [', "broken JSON"),
        (b'{"prompt": "caf\xe9", "completion": ""}', "not UTF-8"),
        (b"7", "a row must be an object, not 7"),
        (b'{"question": "Q"}', "the row has 'question', but no 'messages'"),
        (b'{"messages": []}', "no messages"),
        (b'{"messages": "Hi"}', "'messages' must be a list"),
        (b'{"question": "Q", "answer": null}', "'answer' is missing or empty"),
        (b'[{"content": "Q"}]', "message 1: its 'role' or 'from' is missing"),
        (b'[{"from": "function_call", "value": "f()"}]', "message 1: a call must be a JSON"),
        (b'{"system": "a", "messages": [{"from": "system", "value": "b"}]}', "different system"),
        (b'{"blocks": ["a"], "labels": [0, 1]}', "2 labels for 1 blocks"),
        (b'{"blocks": ["a"], "labels": ["main"]}', "label 1 is 'main'"),
        (b"[" * 100_000, "nested too deep"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_row_is_named_with_its_line(tmp_path, line, problem):
    (tmp_path / "a.jsonl").write_bytes(LINES[0].encode() + b"\n" + line)
    with pytest.raises(ValueError, match=rf"a\.jsonl, line 2: .*{problem}"):
        read_chats(tmp_path)


@pytest.mark.parametrize(
    ("second", "problem"),
    [
        ('{"prompt": true, "completion": "A"}]', "line 3, row 2: 'prompt' must be text"),
        ('{"prompt":\n"Q" "completion": "A"}]', "line 3, row 2: broken JSON at line 4"),
        (LINES[0], "line 3, row 3: broken JSON: the file ends inside its array"),
        ("[" * 500_000, "line 3, row 2: the row is nested"),
    ],
    ids=["bad row", "bad JSON", "cut short", "deep"],
)
def test_errors_in_an_array_give_the_line(tmp_path, piece_bytes, second, problem):
    (tmp_path / "a.json").write_text(f"[\n{LINES[0]},\n{second}")
    with pytest.raises(ValueError, match=problem):
        read_chats(tmp_path)


def test_lines_go_on_after_one_that_is_too_large(tmp_path, monkeypatch):
    monkeypatch.setattr(records, "PIECE_BYTES", 50)
    monkeypatch.setattr(records, "MAX_ROW_BYTES", 100)
    path = tmp_path / "a.jsonl"
    path.write_text("\n".join(["1", "2" * 100, "3" * 101, "4", "5" * 5000, "6"]))
    found = [(each.line, each.data) for each in read_records([path], RowParser(ReadOptions()))]
    assert found == [(1, b"1"), (2, b"2" * 100), (3, None), (4, b"4"), (5, None), (6, b"6")]


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.json.gz"])
def test_a_row_over_64_mib_is_refused(tmp_path, name):
    text = b'{"prompt": "' + b"a" * (66 << 20) + b'", "completion": ""}'
    (tmp_path / name).write_bytes(gzip.compress(text, compresslevel=1))
    with pytest.raises(ValueError, match=r"line 1(, row 1)?: the row is over 64 MiB"):
        read_chats(tmp_path)


def test_folders_and_globs_are_sorted_and_leave_out_side_files(tmp_path):
    for name in ["b.jsonl", "a/z.jsonl", ".cache/x.jsonl", "__job__/x.jsonl", "notes.txt"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        write_jsonl(tmp_path / name, [chat(name)])
    assert read_chats(tmp_path) == [chat("a/z.jsonl"), chat("b.jsonl")]
    assert read_chats(tmp_path / "b*", tmp_path / "a/**") == [chat("b.jsonl"), chat("a/z.jsonl")]


def test_linked_folders_are_read_once(tmp_path):
    for name in ("data", "elsewhere"):
        (tmp_path / name).mkdir()
        write_jsonl(tmp_path / name / "a.jsonl", [chat(name)])
    (tmp_path / "data/link").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "data/loop").symlink_to(tmp_path / "data")
    assert read_chats(tmp_path / "data") == [chat("data"), chat("elsewhere")]


def test_a_pipe_is_refused_since_files_are_read_twice(tmp_path):
    os.mkfifo(tmp_path / "a.jsonl")
    with pytest.raises(ValueError, match="not a regular file"):
        read_chats(tmp_path / "a.jsonl")


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("a.xlsx", "must end in one of"),
        ("a.jsonl.gz", "cannot be read: Not a gzipped file"),
        ("a.parquet", "cannot be read as Parquet"),
    ],
)
def test_unreadable_files(tmp_path, name, problem):
    with pytest.raises(ValueError, match="matches no file"):
        read_chats(tmp_path / name)
    with pytest.raises(ValueError, match=problem):
        read_chats(write_jsonl(tmp_path / name, ROWS))


def test_texts_come_from_chats_blocks_and_text_columns(tmp_path):
    parts = [{"type": "text", "text": "c"}, {"type": "codes", "codes": [[1]]}]
    rows = [{"messages": chat("a", "b"), "text": "no"}, chat(parts), {"blocks": ["d"]}]
    path = write_jsonl(tmp_path / "a.jsonl", [*rows, {"text": "e"}])
    assert list(read_texts([path])) == list("abcde")
    assert list(read_texts([write_jsonl(path, [{"body": "f"}])], column="body")) == ["f"]


def test_text_files_keep_their_layout(tmp_path):
    text = "def f():\n\n    return '東'\n" * 500
    (tmp_path / "a.md.gz").write_bytes(
        gzip.compress(text.replace("\n", "\r\n").encode("utf-8-sig"))
    )
    passages = list(read_texts([tmp_path]))
    assert "".join(passages) == text
    assert len(passages) > 1 and all(passage.endswith("\n") for passage in passages)


def test_damaged_files_give_rows_or_an_error_that_names_them(tmp_path):
    random_ = random.Random(0)
    scraps = [b"", b"null", b"[", b"]", b"{}", b",", b'"', b"\\", b"\n", b"\xff", b"1e999", b"\0"]
    outcomes = set()
    for _ in range(1000):
        data = bytearray(random_.choice([json.dumps(ROWS, indent=1), "\n".join(LINES)]).encode())
        start = random_.randrange(len(data))
        data[start : start + random_.randrange(12)] = random_.choice(scraps)
        path = tmp_path / random_.choice(["a.json", "a.jsonl"])
        path.write_bytes(data)
        try:
            outcomes.add(len(read_chats(path)))
        except ValueError as error:
            assert str(error).startswith(f"{path}, line ")
            outcomes.add("error")
    assert outcomes == {2, "error"}


def test_the_reader_is_light_to_import():
    code = "import sys, hf_tokenizers.data.reading; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"transformers", "pyarrow", "torch"} & set(modules)


def test_bad_rows_can_be_handed_to_the_caller(tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", [chat("a"), [{"role": 1}], chat("b")])
    errors = []
    assert read_chats(path, on_error=errors.append) == [chat("a"), chat("b")]
    assert list(read_texts([path], on_error=errors.append)) == ["a", "b"]
    assert [str(error).partition(": ")[0] for error in errors] == [f"{path}, line 2"] * 2


def test_a_git_lfs_pointer_is_named(tmp_path):
    for name in ("a.jsonl", "a.json.gz", "a.parquet", "a.txt"):
        (tmp_path / name).write_text("version https://git-lfs.github.com/spec/v1\nsize 9\n")
        with pytest.raises(ValueError, match="is a Git LFS pointer"):
            list(read_texts([tmp_path / name]))
