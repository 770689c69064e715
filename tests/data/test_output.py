import hashlib
import json
import multiprocessing
import os
import signal
from itertools import count
from pathlib import Path

import pytest

from hf_tokenizers.data.files import find_files
from hf_tokenizers.data.job import encode_dataset
from hf_tokenizers.data.output import Output
from tests.data.samples import chat, make_chats, read_files, read_output, write_jsonl


def test_the_manifest_describes_the_job(tmp_path, repo, chats_file):
    encode_dataset(repo, [chats_file], out=tmp_path / "out", max_length=400)
    manifest = json.loads((tmp_path / "out/__job__/manifest.json").read_bytes())
    data = chats_file.read_bytes()
    assert manifest["inputs"] == [
        {"name": "chats.jsonl", "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    ]
    assert (manifest["format_version"], manifest["complete"]) == (1, True)
    assert (manifest["options"]["max_length"], manifest["counts"]["rows_read"]) == (400, 200)
    assert manifest["shards"] == ["part-000000.parquet"]


def test_a_job_killed_before_any_write_resumes_to_the_same_output(tmp_path, repo, small_shards):
    path = write_jsonl(tmp_path / "a.jsonl", [chat("No reply"), *make_chats(50)])

    def run(out):
        return encode_dataset(repo, [path], out=out, on_error="skip", workers=1)

    def run_until_killed(out, fatal_write):
        writes, replace = count(), Path.replace

        def replace_or_die(source, target):
            if next(writes) == fatal_write:
                os.kill(os.getpid(), signal.SIGKILL)
            return replace(source, target)

        Path.replace = replace_or_die
        run(out)

    expected = run(tmp_path / "whole")
    expected_files = read_files(tmp_path / "whole")
    for write in range(len(expected_files) + 1):  # The manifest is written twice.
        out = tmp_path / f"killed-{write}"
        process = multiprocessing.get_context("fork").Process(
            target=run_until_killed, args=(out, write)
        )
        process.start()
        process.join()
        assert process.exitcode == -signal.SIGKILL
        assert run(out).lengths == expected.lengths
        assert read_files(out) == expected_files


def test_resuming_writes_only_what_is_missing(tmp_path, repo, chats_file, small_shards):
    out = tmp_path / "out"  # Inside the input folder, where it must not be taken for input.
    encode_dataset(repo, [tmp_path], out=out, workers=1)
    expected, kept = read_files(out), (out / "part-000000.parquet").stat().st_ino
    (out / "part-000001.parquet").unlink()
    assert encode_dataset(repo, [tmp_path], out=out, workers=2).rows_written == 200
    assert read_files(out) == expected
    assert (out / "part-000000.parquet").stat().st_ino == kept


def test_another_job_cannot_resume(tmp_path, repo, demo_repo, chats_file):
    out = tmp_path / "out"
    encode_dataset(repo, [chats_file], out=out)
    before = read_files(out)
    with pytest.raises(ValueError, match="another tokenizer"):
        encode_dataset(str(demo_repo("gpt")), [chats_file], out=out)
    with pytest.raises(ValueError, match=r"other options \(train_on='assistant'\)"):
        encode_dataset(repo, [chats_file], out=out, train_on="all")
    chats_file.write_bytes(chats_file.read_bytes().replace(b"fox", b"cat", 1))
    with pytest.raises(ValueError, match="other input"):
        encode_dataset(repo, [chats_file], out=out)
    assert read_files(out) == before


def test_a_job_that_wrote_nothing_can_start_again_with_other_options(tmp_path, repo):
    path = write_jsonl(tmp_path / "a.jsonl", [chat("No reply"), chat("Q", "A")])
    with pytest.raises(ValueError, match="--on-error skip"):
        encode_dataset(repo, [path], out=tmp_path / "out")
    encode_dataset(repo, [path], out=tmp_path / "out", on_error="skip")
    assert len(read_output(tmp_path / "out")) == 1


def test_a_job_that_stopped_at_a_bad_row_can_go_on_by_skipping(tmp_path, repo, small_shards):
    path = write_jsonl(tmp_path / "a.jsonl", [*make_chats(200), chat("No reply")])
    with pytest.raises(ValueError, match=r"--on-error skip.*a new or emptied --out"):
        encode_dataset(repo, [path], out=tmp_path / "out")
    assert any(tmp_path.glob("out/*.parquet"))
    for name in ("out", "whole"):
        encode_dataset(repo, [path], out=tmp_path / name, on_error="skip")
    assert read_files(tmp_path / "out") == read_files(tmp_path / "whole")
    with pytest.raises(ValueError, match="other options"):
        encode_dataset(repo, [path], out=tmp_path / "out")


def test_a_job_is_not_complete_if_a_shard_went_elsewhere(tmp_path, repo, chats_file, monkeypatch):
    monkeypatch.setattr(Output, "write_shard", lambda *_: None)  # A worker's own disk.
    with pytest.raises(ValueError, match="Shard 0 was encoded, but is not in"):
        encode_dataset(repo, [chats_file], out=tmp_path / "out")


def test_other_peoples_files_are_left_alone(tmp_path, repo, chats_file):
    before = read_files(tmp_path)
    for out in (tmp_path, chats_file):
        with pytest.raises(ValueError, match="was not made by this command"):
            encode_dataset(repo, [chats_file], out=out)
    assert read_files(tmp_path) == before


@pytest.mark.parametrize("name", ["part-000000.parquet", "__job__/shards/000000.rejects"])
def test_resuming_redoes_a_truncated_file(tmp_path, repo, name):
    path = write_jsonl(tmp_path / "a.jsonl", [chat("No reply"), chat("Q", "A")])
    encode_dataset(repo, [path], out=tmp_path / "out", on_error="skip")
    expected = read_files(tmp_path / "out")
    os.truncate(tmp_path / "out" / name, 20)
    encode_dataset(repo, [path], out=tmp_path / "out", on_error="skip")
    assert read_files(tmp_path / "out") == expected


def test_an_output_folder_is_input_only_if_it_is_named(tmp_path, repo, chats_file):
    encode_dataset(repo, [chats_file], out=tmp_path / "sub/out")
    for source in (tmp_path, tmp_path / "*", tmp_path / "**", tmp_path / "**/*.*"):
        assert find_files([source]) == [chats_file]
    for source in ("sub/out", "sub/out/*.parquet"):
        assert find_files([tmp_path / source]) == [tmp_path / "sub/out/part-000000.parquet"]


def test_a_file_named_twice_is_encoded_once(tmp_path, repo, chats_file):
    report = encode_dataset(repo, [tmp_path, tmp_path / ".." / tmp_path.name / "*.jsonl"])
    assert report.rows_read == 200
    assert report.warnings == ["Files named more than once, and read once: 1 (chats.jsonl)."]
