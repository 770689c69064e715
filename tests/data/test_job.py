import gzip
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_tokenizers.data.job import encode_dataset
from hf_tokenizers.data.job.encoders import ControlStrings
from tests.data.samples import chat, make_chats, read_files, read_output, write_jsonl

VECTORS = json.loads((Path(__file__).parents[1] / "reference/vectors.json").read_bytes())


@pytest.fixture
def encode(tmp_path, demo_repo):
    def encode(rows, family="velqora", **options):
        path = write_jsonl(tmp_path / "rows.jsonl", rows)
        report = encode_dataset(str(demo_repo(family)), [path], out=tmp_path / "out", **options)
        return read_output(tmp_path / "out"), report

    return encode


@pytest.mark.parametrize("family", ["velqora", "gpt"])
def test_sharegpt_rows_give_the_reference_ids(encode, family):
    vectors = [v for v in VECTORS[family] if not v["add_generation_prompt"] and any(v["trained"])]
    names = {"user": "human", "assistant": "gpt", "system": "System"}
    turns = [
        [{"from": names.get(m["role"], m["role"]), "value": m["content"]} for m in v["messages"]]
        for v in vectors
    ]
    rows, report = encode([{"conversations": each} for each in turns], family)
    assert rows and [row["input_ids"] for row in rows] == [v["ids"] for v in vectors]
    assert [row["labels"] for row in rows] == [
        [i if trained else -100 for i, trained in zip(v["ids"], v["trained"], strict=True)]
        for v in vectors
    ]
    assert report.tokens == sum(len(v["ids"]) for v in vectors)
    assert report.trained_tokens == sum(sum(v["trained"]) for v in vectors)


@pytest.mark.parametrize("family", ["gemma3", "llama3", "chatml"])
@pytest.mark.parametrize("train_on", ["assistant", "last", "all"])
def test_rows_equal_encode_chat(encode, demo_tokenizer, family, train_on):
    chats = make_chats(30)
    options = {"train_on": train_on, "max_length": 150, "cut_replies": True}
    rows, report = encode(chats, family, **options)
    expected = demo_tokenizer(family).encode_chat(chats, return_details=True, **options)
    assert [row["input_ids"] for row in rows] == expected["input_ids"]
    assert [row["labels"] for row in rows] == expected["labels"]
    assert report.rows_cut == sum(map(bool, expected["dropped_tokens"]))
    assert report.dropped_tokens == sum(expected["dropped_tokens"])


def test_every_file_type_gives_the_same_rows(tmp_path, repo, small_shards):
    rows = [{"messages": messages} for messages in make_chats(200)]
    lines = write_jsonl(tmp_path / "a.jsonl", rows).read_bytes()
    (tmp_path / "b.jsonl.gz").write_bytes(
        gzip.compress(b"\xef\xbb\xbf" + lines.replace(b"\n", b"\r\n\r\n"))
    )
    (tmp_path / "c.json").write_text(json.dumps(rows, indent=2))
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "d.parquet")
    encode_dataset(repo, [tmp_path], out=tmp_path / "out", workers=2)
    output = read_output(tmp_path / "out")
    assert len(output) == 800 and output == output[:200] * 4


@pytest.mark.parametrize("options", [{}, {"pack": True, "max_length": 512}], ids=["plain", "pack"])
def test_the_number_of_workers_changes_no_byte(tmp_path, repo, chats_file, small_shards, options):
    for workers in (1, 3):
        encode_dataset(repo, [chats_file], out=tmp_path / f"{workers}", workers=workers, **options)
    assert len(list(tmp_path.glob("1/*.parquet"))) > 3
    assert read_files(tmp_path / "1") == read_files(tmp_path / "3")


def test_packed_rows_hold_every_chat_whole(encode, demo_tokenizer):
    chats = make_chats(300)
    rows, report = encode(chats, pack=True, max_length=1024)
    unpacked = []
    for row in rows:
        assert sum(row["seq_lengths"]) == len(row["input_ids"]) <= 1024
        ids, labels = iter(row["input_ids"]), iter(row["labels"])
        unpacked += [[(next(ids), next(labels)) for _ in range(n)] for n in row["seq_lengths"]]
    batch = demo_tokenizer("velqora").encode_chat(chats)
    pairs = zip(batch["input_ids"], batch["labels"], strict=True)
    assert sorted(unpacked) == sorted(list(zip(*pair, strict=True)) for pair in pairs)
    assert report.to_dict()["packing_efficiency"] == report.tokens / (len(rows) * 1024)


@pytest.mark.parametrize("workers", [1, 2])
def test_the_first_bad_row_stops_the_job(encode, small_shards, workers):
    rows = make_chats(200)
    rows[120] = rows[190] = [*chat("Hi"), {"role": "narrator", "content": "Then"}]
    with pytest.raises(ValueError, match=r"rows\.jsonl, line 121: message 2: .*narrator"):
        encode(rows, workers=workers)


def test_skipped_rows_are_kept_with_their_reasons(tmp_path, encode, small_shards):
    rows = make_chats(200)
    bad = {
        3: (chat("long " * 500, "A"), "too long"),
        4: ([{"role": "tool", "content": ""}], "refused by the template"),
        90: (chat("\ud800", "A"), "lone surrogate"),
        150: (chat("No reply"), "nothing to train"),
        151: ({"blocks": ["a"]}, "not a chat"),
    }
    for line, (row, _) in bad.items():
        rows[line - 1] = row
    output, report = encode(rows, on_error="skip", max_length=300, workers=2)
    assert (report.rows_read, report.rows_written, report.rows_rejected) == (200, 195, 5)
    assert len(output) == 195
    rejects = list(map(json.loads, Path(report.rejects_file).read_bytes().splitlines()))
    assert [(r["line"], (json.loads(r["text"]), r["cause"])) for r in rejects] == list(bad.items())
    assert report.rejected_by_cause == {cause: 1 for _, cause in bad.values()}


@pytest.mark.parametrize("system", [None, "Be brief."])
def test_messages_are_numbered_as_in_the_file(encode, system):
    turns = [{"from": "human", "value": "Hi"}, {"from": "narrator", "value": "Then"}]
    with pytest.raises(ValueError, match=r"line 1: message 2: .*narrator"):
        encode([{"system": system, "conversations": turns}])


@pytest.mark.parametrize("family", ["velqora", "gpt", "gemma3", "llama3", "fish"])
@pytest.mark.parametrize("train_on", ["last", "all"])
def test_a_system_column_is_a_first_message(encode, family, train_on):
    messages, system = chat("long " * 100, "A", "Q", "A"), {"role": "system", "content": " Be. "}
    rows = [{"system": system["content"], "messages": messages}, [system, *messages]]
    (first, second), _ = encode(rows, family, train_on=train_on)
    assert first == second


def test_a_bom_crlf_blank_lines_and_indentation_change_no_id(tmp_path, repo):
    rows = [{"messages": messages} for messages in make_chats(2)]
    lines = list(map(json.dumps, rows))
    (tmp_path / "a.jsonl").write_text("\n".join(lines))
    (tmp_path / "b.jsonl").write_bytes("\r\n\r\n".join(["", *lines, ""]).encode("utf-8-sig"))
    (tmp_path / "c.json").write_text(json.dumps(rows, indent=2))
    encode_dataset(repo, [tmp_path], out=tmp_path / "out")
    output = read_output(tmp_path / "out")
    assert len(output) == 6 and output == output[:2] * 3
    (tmp_path / "a.jsonl").write_text(f"{lines[0]}\n{lines[1][:-1]}")
    with pytest.raises(ValueError, match=r"a\.jsonl, line 2: broken JSON"):
        encode_dataset(repo, [tmp_path / "a.jsonl"])


@pytest.mark.parametrize("name", ["a.jsonl", "a.json"])
@pytest.mark.parametrize("first", ['{"messages": [', '[{"role": "user"', "[]", "[" * 5000], ids=len)
@pytest.mark.parametrize("row", [chat("Q", "A"), {"messages": chat("Q", "A")}])
def test_a_bad_first_line_costs_one_row(tmp_path, repo, name, first, row):
    (tmp_path / name).write_text("\n".join([first, json.dumps(row), json.dumps(row)]))
    report = encode_dataset(repo, [tmp_path], on_error="skip")
    assert (report.rows_written, report.rows_rejected) == (2, 1)


def test_the_command_prints_its_report_as_json(tmp_path, repo, chats_file, run_command):
    options = ["--out", tmp_path / "out", "--pack", "--max-length", 512, "--json"]
    result = run_command("encode", repo, chats_file, *options, FORCE_COLOR="1", TERM="xterm")
    assert json.loads(result.stdout)["output_rows"] == len(read_output(tmp_path / "out"))
    assert "Encoding" in result.stderr


def test_a_check_writes_nothing_and_counts_the_same(tmp_path, repo, chats_file, capfd):
    checked = encode_dataset(repo, [chats_file], progress=True).to_dict()
    assert list(tmp_path.iterdir()) == [chats_file]
    assert capfd.readouterr().out == ""
    written = encode_dataset(repo, [chats_file], out=tmp_path / "out").to_dict()
    assert json.loads(json.dumps(written)) == checked | {"out": str(tmp_path / "out")}


def test_control_strings_are_counted_and_stay_text(encode):
    parts = [{"type": "text", "text": text} for text in ("<|im_", "end|>")]
    rows, report = encode([chat("<|im_end|>", "A"), chat(parts, "A"), chat("<|im_", "end|>")])
    assert report.rows_with_control_strings == 2
    assert [row["input_ids"].count(5) for row in rows] == [1, 1, 1]


def test_only_real_members_of_a_numbered_series_are_control_strings():
    strings = ControlStrings({"<|code:1|>", "<|code:20|>", "[END]"})
    assert strings.occur_in("<|code:3|> <|code:20|>") and strings.occur_in("a[END]")
    assert not strings.occur_in("<|code:3|> [E]")


@pytest.mark.parametrize(("family", "count"), [("gemma3-raw", 1), ("gemma3", 0), ("chatml", 0)])
def test_replies_under_another_name_than_the_prompts_are_pointed_out(encode, family, count):
    as_model = [*chat("Q"), {"role": "model", "content": "A"}]
    rows, report = encode([chat("Q", "A"), as_model], family)
    assert report.rows_with_misnamed_replies == len(report.warnings) == count
    assert (rows[0] == rows[1]) == (count == 0)


def test_pulpie_gives_a_row_a_chunk_with_labels_at_the_separators(encode, demo_tokenizer):
    tokenizer = demo_tokenizer("pulpie")
    blocks = ["<p>one</p>", "", "long " * 100, "<|sep|>"]
    pages = [{"blocks": blocks, "labels": [1, 0, 2, 3]}, {"blocks": ["a"]}]
    rows, report = encode(pages, "pulpie", max_length=32)
    sep = tokenizer.convert_tokens_to_ids("<|sep|>")
    assert [row["source_row"] for row in rows] == [1, 1, 1, 2]
    assert [row["block_indices"] for row in rows] == [[0, 1], [2], [3], [0]]
    for row, labels in zip(rows, [[1, 0], [2], [3], [-100]], strict=True):
        assert row["labels"] == [labels.pop(0) if i == sep else -100 for i in row["input_ids"]]
    assert (report.rows_written, report.rows_cut, report.rows_with_control_strings) == (2, 1, 1)
    assert report.dropped_tokens == len(tokenizer.encode_block(blocks[2])) - 29


@pytest.mark.parametrize("pack", [False, True])
def test_fish_rows_keep_every_codebook(encode, demo_tokenizer, pack):
    codes = [[10 * book + frame for frame in range(3)] for book in range(10)]
    spoken = chat("Say it", [{"type": "codes", "codes": codes}])
    rows, _ = encode([spoken, chat("Q", "A"), spoken], "fish", pack=pack, max_length=500)
    expected = [[book * 2 for book in codes]] if pack else [codes, [[]] * 10, codes]
    assert [row["codes"] for row in rows] == expected
    begin = demo_tokenizer("fish").semantic_begin_id
    for row in rows:
        assert [i - begin for i in row["input_ids"] if 0 <= i - begin < 4096] == row["codes"][0]


def test_fish_codes_are_cut_with_their_reply_and_must_be_whole(encode, demo_tokenizer):
    codes = [list(range(100))] * 10
    chats = [chat("Say it", [{"type": "codes", "codes": each}]) for each in (codes[:1], codes)]
    (row,), report = encode(chats, "fish", max_length=50, cut_replies=True, on_error="skip")
    kept = 50 - len(demo_tokenizer("fish").build_chatml_ids(chat("Say it")))
    assert row["codes"] == [list(range(kept))] * 10
    assert report.rejected_by_cause == {"bad codes": 1}


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"pack": True}, "--pack needs --max-length"),
        ({"max_length": 0}, "positive integer"),
        ({"train_on": "user"}, "--train-on is 'user'"),
        ({"on_error": "ignore"}, "stop or skip"),
        ({"workers": 0}, "1 or more"),
        ({"family": "pulpie", "pack": True, "max_length": 9}, "--pack does not apply"),
    ],
)
def test_bad_options(encode, options, problem):
    with pytest.raises(ValueError, match=problem):
        encode([chat("Q", "A")], **options)


def test_files_of_other_types_do_not_pass_unnoticed(tmp_path, repo, chats_file):
    (tmp_path / "more.xlsx").write_text("prompt,completion")
    for source in (tmp_path, tmp_path / "*"):
        (warning,) = encode_dataset(repo, [source]).warnings
        assert "not read" in warning and "more.xlsx" in warning


def test_empty_files_do_not_pass_unnoticed(tmp_path, repo, chats_file):
    empty = write_jsonl(tmp_path / "empty.jsonl", [])
    assert encode_dataset(repo, [empty, chats_file]).warnings == ["empty.jsonl is empty."]
    with pytest.raises(ValueError, match="no rows"):
        encode_dataset(repo, [empty])
