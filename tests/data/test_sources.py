"""Tables, folders of splits, text files and the Hub."""

import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_tokenizers.data.reading import read_rows, records, text_files
from hf_tokenizers.data.reading.columns import ReadOptions, RowParser
from hf_tokenizers.data.reading.pieces import read_pieces, read_records
from tests.data.samples import chat, save_rows
from tests.publishing import stand_in

CHATS = [chat("6*7?", "42"), chat('a, "b";\n東京', "007")]
ROWS = [{"messages": messages} for messages in CHATS]
CARD = b"""---
configs:
- config_name: en
  data_files:
  - split: train_sft
    path: en/a-*
  - split: held_out
    path: [en/b-*]
- config_name: ja
  data_dir: ja
---
"""


def read_chats(*sources, **options):
    return [row.messages for row in read_rows(sources, **options)]


def read_questions(*sources, **options):
    return [messages[0]["content"] for messages in read_chats(*sources, **options)]


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", 'Query,Answer\n6*7?,42\n"a, ""b"";\n東京",007'),
        ("a.csv", '\ufeffQuery,Answer,\r\n6*7?,42,\r\n,,\r\n\r\n"a, ""b"";\r\n東京",007,\r\n'),
        ("a.CSV", 'sep=;\n"Query"; Answer\n6*7?;42\n"a, ""b"";\n東京";007\n'),
        ("a.csv", 'Query, Answer\n6*7?, 42\n"a, ""b"";\n東京", "007"'),
        ("a.tsv", '\tQuery\tAnswer\n0\t6*7?\t42\n1\t"a, ""b"";\n東京"\t007\n'),
    ],
)
def test_spreadsheets(tmp_path, name, text):
    (tmp_path / name).write_bytes(text.encode())
    assert read_chats(tmp_path) == CHATS


@pytest.mark.parametrize(
    ("data", "problem"),
    [
        (b'query,answer\n"a\nb",c\nd,e,f', "line 4: the row has 3 cells, and the header 2"),
        (b"query,answer\na,\n", "line 2: 'answer' is missing or empty"),
        (b'query,answer\n"a,b\nc,d\n', "line 2: broken CSV"),
        (b"query,answer,Answer\na,b,c", "several columns named 'answer'"),
        (b"Frage,Antwort\na,b", "has the columns 'Frage', 'Antwort'.*--map"),
        (b"query,answer\ncaf\xe9,b", "not UTF-8"),
        ("query,answer\na,b".encode("utf-16"), "not UTF-8"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_spreadsheet_says_why(tmp_path, data, problem):
    (tmp_path / "a.csv").write_bytes(data)
    with pytest.raises(ValueError, match=problem):
        read_chats(tmp_path)


def test_zstd(tmp_path):
    path = tmp_path / "a.jsonl.zst"
    with pa.output_stream(path, compression="zstd") as stream:
        stream.write("\n".join(map(json.dumps, ROWS)).encode())
    assert read_chats(path) == CHATS
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match="cannot be read"):
        read_chats(path)


@pytest.mark.parametrize("open_writer", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow(tmp_path, monkeypatch, open_writer):
    monkeypatch.setattr(records, "PIECE_BYTES", 100)
    table = pa.Table.from_pylist(ROWS * 9)
    with open_writer(tmp_path / "a.arrow", table.schema) as writer:
        writer.write_table(table, max_chunksize=7)
    assert read_chats(tmp_path) == CHATS * 9


def test_parquet_adds_no_argument_to_a_call(tmp_path):
    calls = [{"function": {"name": "f", "arguments": each}} for each in ({"a": 1}, {"b": "x"})]
    chats = [[{"role": "assistant", "content": "", "tool_calls": [call]}] for call in calls]
    assert read_chats(save_rows(tmp_path / "a.parquet", [{"messages": c} for c in chats])) == chats


def test_long_rows_of_parquet_are_read_a_few_at_a_time(tmp_path):
    rows = [{"prompt": f"{number} " + "a" * 200_000, "completion": "A"} for number in range(40)]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "a.parquet")
    pieces = list(read_pieces(tmp_path / "a.parquet", RowParser(ReadOptions())))
    assert [len(list(piece)) for piece in pieces] == [2] * 20


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("key", ["data", "conversations"])
def test_an_object_around_the_rows(tmp_path, monkeypatch, indent, key):
    monkeypatch.setattr(records, "PIECE_BYTES", 7)
    path = tmp_path / "a.json"
    path.write_text(json.dumps({"version": [1], key: ROWS, "count": 2}, indent=indent))
    assert read_chats(path) == CHATS
    path.write_text(json.dumps({"train": ROWS, "test": ROWS}, indent=indent))
    with pytest.raises(ValueError, match="'test' stands beside the list of rows"):
        read_chats(path)


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize("place", [0, 1, 2])
@pytest.mark.parametrize(
    ("old", "new"),
    [('"X"', '"X'), ('"X"', '"a "b" c"'), ('"X"', '"X"}]'), ('"X"', "[{"), ('"X"', "")],
)
def test_a_syntax_error_in_an_array_costs_one_row(tmp_path, monkeypatch, indent, place, old, new):
    monkeypatch.setattr(records, "PIECE_BYTES", 7)
    texts = ["a", "b", "c"]
    texts[place] = "X"
    rows = [{"id": 1, "messages": [{"id": 2, **chat(text)[0]}, *chat("")]} for text in texts]
    (tmp_path / "a.json").write_text(json.dumps(rows, indent=indent).replace(old, new))
    errors = []
    assert read_questions(tmp_path, on_error=errors.append) == [t for t in texts if t != "X"]
    assert len(errors) == 1 and f"row {place + 1}: broken JSON" in str(errors[0])


@pytest.mark.parametrize(
    "names",
    [
        ("data/train-00000-of-00001.parquet", "data/test-00000-of-00001.parquet"),
        ("train/a.jsonl", "test/a.jsonl"),
        ("chats.csv", "chats_eval.csv"),
    ],
)
def test_splits_are_never_merged_unasked(tmp_path, names):
    files = [save_rows(tmp_path / name, [{"prompt": name, "completion": "A"}]) for name in names]
    for source in (tmp_path, tmp_path / "**"):
        with pytest.raises(ValueError, match=r"several splits: test .*, train .*--split"):
            read_chats(source)
    assert read_questions(tmp_path, split="train") == [names[0]]
    assert read_questions(tmp_path, split="test") == [names[1]]
    assert read_questions(tmp_path, split="all") == sorted(names)
    assert read_questions(*files, split="all") == list(names)
    if "train" in names[0]:  # As a shell expands a glob.
        assert read_questions(*files, split="train") == [names[0]]
        with pytest.raises(ValueError, match="The list of files holds several splits"):
            read_chats(*files)
    else:
        assert read_questions(*files) == list(names)
    with pytest.raises(ValueError, match="no split 'dev', only test, train"):
        read_chats(tmp_path, split="dev")


@pytest.mark.parametrize(
    ("unit", "expected"),
    [("file", ["\na\n b\n \n\nc\n"]), ("paragraph", ["a\n b", "c"]), ("line", ["a", " b", "c"])],
)
def test_documents_of_a_text_file(tmp_path, unit, expected):
    (tmp_path / "a.txt").write_bytes("\r\na\r\n b\r\n \r\n\r\nc\r\n".encode("utf-8-sig"))
    (tmp_path / "README.md").write_text("About this corpus")
    assert [row.text for row in read_rows([tmp_path], text_unit=unit)] == expected


def test_a_long_document_comes_in_passages(tmp_path, monkeypatch):
    monkeypatch.setattr(text_files, "PASSAGE_CHARACTERS", 10)
    (tmp_path / "a.txt").write_text(text := "one two\n  three\nfour\n" + "x" * 45)
    passages = [r.data for r in read_records([tmp_path / "a.txt"], RowParser(ReadOptions()))]
    assert "".join(passage.text for passage in passages) == text
    assert passages[0] == ("one two\n  three\n", True, False)
    assert [passage[1:] for passage in passages[1:]] == [(False, False)] * 2 + [(False, True)]


class DatasetHub(stand_in.Hub):
    """Serves its repos as datasets, and as nothing else."""

    def answer(self, method, path, request):
        if not path.startswith(("/api/datasets/", "/datasets/")):
            raise stand_in.Refusal(404, "No such route")
        as_model = path.replace("/api/datasets/", "/api/models/").removeprefix("/datasets")
        return super().answer(method, as_model, request)


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(stand_in, "Hub", DatasetHub)
    yield from stand_in.serve_hub(tmp_path, monkeypatch)


def test_a_hub_dataset_by_config_and_split(hub):
    names = ["en/a-0.jsonl", "en/a-1.jsonl", "en/b-0.jsonl", "ja/train.jsonl", "ja/x/test.jsonl"]
    files = {name: json.dumps(chat(name)).encode() for name in names}
    hub.add("us/chats", {**files, "README.md": CARD})
    source = "hf://datasets/us/chats"
    with pytest.raises(ValueError, match=r"several configs\. Choose with --config: en, ja"):
        read_chats(source)
    with pytest.raises(ValueError, match=r"several splits: held_out .*train_sft"):
        read_chats(source, config="en")
    assert read_questions(source, config="en", split="train_sft") == names[:2]
    assert hub.downloads == ["README.md", *names[:2]]
    assert read_questions(source, config="ja", split="test") == names[4:]
    assert read_questions(f"{source}@main/en/b-*") == names[2:3]


def test_a_hub_dataset_with_no_card_and_one_that_cannot_be_had(hub):
    hub.add("us/plain", {"a.jsonl": json.dumps(ROWS[0]).encode(), "dataset_infos.json": b"{}"})
    hub.add("us/gated", {"a.jsonl": b""}, gated=True)
    assert read_chats("hf://datasets/us/plain") == CHATS[:1]
    for address, problem in [
        ("datasets/us/gated", "is gated"),
        ("datasets/us/typo", "is not on the Hub"),
        ("datasets/us/plain@v9", "names a revision"),
        ("us/plain", "looks like hf://datasets/OWNER/NAME"),
    ]:
        with pytest.raises(ValueError, match=problem):
            read_chats(f"hf://{address}")


@pytest.mark.integration
def test_what_datasets_saves(tmp_path):
    import datasets

    parts = [{"type": "text", "text": "A"}]
    keys_differ = [[chat("42")[0], {**chat("", "A")[1], "weight": 0}]]
    for number, chats in enumerate([keys_differ, [chat("42", parts, '{"a": 1}', "null", "hi")]]):
        rows = [{"messages": messages} for messages in chats]
        dataset = datasets.Dataset.from_list(rows, on_mixed_types="use_json")
        dataset.to_parquet(tmp_path / f"{number}.parquet")
        assert "json" in str(pq.read_schema(tmp_path / f"{number}.parquet").types)
        assert read_chats(tmp_path / f"{number}.parquet") == chats

    splits = {"a": datasets.Dataset.from_list(ROWS), "b": datasets.Dataset.from_list(ROWS[:1])}
    datasets.DatasetDict(splits).save_to_disk(tmp_path / "saved")
    datasets.load_from_disk(tmp_path / "saved").map(lambda row: {"extra": 1})
    assert any(tmp_path.glob("saved/a/cache-*.arrow"))
    assert read_chats(tmp_path / "saved", split="a") == read_chats(tmp_path / "saved/a") == CHATS
    with pytest.raises(ValueError, match="several splits"):
        read_chats(tmp_path / "saved")
