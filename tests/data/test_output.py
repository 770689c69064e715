import errno
import hashlib
import json
import multiprocessing
import os
import shutil
import signal
from contextlib import suppress
from itertools import count
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from hf_tokenizers.data.job import encode_dataset
from hf_tokenizers.data.job.output import Output
from hf_tokenizers.data.reading.sources import find_files
from tests.data.samples import chat, make_chats, read_files, read_output, save_rows, write_jsonl


def test_the_manifest_describes_the_job(tmp_path, repo, chats_file):
    encode_dataset(repo, [chats_file], out=tmp_path / "out", max_length=400)
    manifest = json.loads((tmp_path / "out/__job__/manifest.json").read_bytes())
    data = chats_file.read_bytes()
    assert manifest["inputs"] == [
        {"name": "chats.jsonl", "bytes": len(data), "sha256": hashlib.sha256(data).hexdigest()}
    ]
    assert (manifest["format_version"], manifest["complete"]) == (2, True)
    assert (manifest["options"]["max_length"], manifest["counts"]["rows_read"]) == (400, 200)
    assert manifest["shards"] == ["part-000000.parquet"]


def test_a_job_killed_before_any_write_resumes_to_the_same_output(tmp_path, repo, small_shards):
    path = write_jsonl(tmp_path / "a.jsonl", [chat("No reply"), *make_chats(50)])

    def encode(out):
        return encode_dataset(repo, [path], out=out, on_error="skip", workers=1)

    def run_until_killed(out, fatal_write):
        writes, replace = count(), Path.replace

        def replace_or_die(source, target):
            if next(writes) == fatal_write:
                os.kill(os.getpid(), signal.SIGKILL)
            return replace(source, target)

        Path.replace = replace_or_die
        encode(out)

    expected = encode(tmp_path / "whole")
    expected_files = read_files(tmp_path / "whole")
    for write in count():
        out = tmp_path / f"killed-{write}"
        process = multiprocessing.get_context("fork").Process(
            target=run_until_killed, args=(out, write)
        )
        process.start()
        process.join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        if any(out.glob("*.parquet")):
            with suppress(pa.ArrowInvalid):  # All of it, or an error.
                assert len(read_output(out)) == 50
        assert encode(out).lengths == expected.lengths
        assert read_files(out) == expected_files
    assert write > len(expected_files)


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
    with pytest.raises(ValueError, match="--on-error skip"):
        encode_dataset(repo, [path], out=tmp_path / "out")
    assert any(tmp_path.glob("out/__job__/shards/*.shard"))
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


@pytest.mark.parametrize("name", ["part-000000.parquet", "__job__/shards/*.rejects"])
def test_resuming_redoes_a_truncated_file(tmp_path, repo, name):
    path = write_jsonl(tmp_path / "a.jsonl", [chat("No reply"), chat("Q", "A")])
    encode_dataset(repo, [path], out=tmp_path / "out", on_error="skip")
    expected = read_files(tmp_path / "out")
    os.truncate(*tmp_path.glob(f"out/{name}"), 20)
    encode_dataset(repo, [path], out=tmp_path / "out", on_error="skip")
    assert read_files(tmp_path / "out") == expected


def test_an_output_folder_is_input_only_if_it_is_named(tmp_path, repo, chats_file):
    encode_dataset(repo, [chats_file], out=tmp_path / "sub/out")
    for source in (tmp_path, tmp_path / "*", tmp_path / "**", tmp_path / "**/*.*"):
        assert find_files([source]).files == [chats_file]
    for source in ("sub/out", "sub/out/*.parquet"):
        assert find_files([tmp_path / source]).files == [tmp_path / "sub/out/part-000000.parquet"]


def test_a_file_named_twice_is_encoded_once(tmp_path, repo, chats_file):
    report = encode_dataset(repo, [tmp_path, tmp_path / ".." / tmp_path.name / "*.jsonl"])
    assert report.rows_read == 200
    assert report.warnings == ["Files named more than once, and read once: 1 (chats.jsonl)."]


def test_a_second_job_on_one_folder_is_refused(tmp_path, repo, chats_file, monkeypatch):
    other = write_jsonl(tmp_path / "other.jsonl", [chat("Q", "A")])
    encode_dataset(repo, [chats_file], out=tmp_path / "alone")
    write_shard, refusals = Output.write_shard, []

    def start_another_job_first(*arguments):
        with pytest.raises(ValueError, match="Another job is writing to") as refusal:
            encode_dataset(repo, [other], out=tmp_path / "out")
        refusals.append(refusal)
        write_shard(*arguments)

    monkeypatch.setattr(Output, "write_shard", start_another_job_first)
    encode_dataset(repo, [chats_file], out=tmp_path / "out")
    assert refusals and read_files(tmp_path / "out") == read_files(tmp_path / "alone")


@pytest.mark.parametrize("name", ["a.jsonl", "a.json", "a.csv", "a.parquet"])
@pytest.mark.parametrize("step", ["start", "write_shard"])
def test_input_that_was_swapped_and_put_back_leaves_no_trace(
    tmp_path, repo, small_shards, monkeypatch, name, step
):
    def save(word):
        rows = [{"prompt": f"{word} {n:04} " * 9, "completion": word} for n in range(500)]
        return save_rows(tmp_path / name, rows)

    path = save("sun")
    encode_dataset(repo, [path], out=tmp_path / "whole", workers=1)
    with monkeypatch.context() as patch, pytest.raises(ValueError, match="changed"):
        original = getattr(Output, step)
        patch.setattr(Output, step, lambda *given: (original(*given), save("fox"))[0])
        encode_dataset(repo, [path], out=tmp_path / "out", workers=1)
    encode_dataset(repo, [save("sun")], out=tmp_path / "out", workers=1)
    assert read_files(tmp_path / "out") == read_files(tmp_path / "whole")


def test_a_stopped_job_shows_no_shard_and_goes_on_once_mended(tmp_path, repo, small_shards):
    out, chats = tmp_path / "out", make_chats(200)
    path = write_jsonl(tmp_path / "a.jsonl", [*chats, chat("No reply")])
    with pytest.raises(ValueError, match="line 201"):
        encode_dataset(repo, [path], out=out)
    assert [file.name for file in out.rglob("*.parquet")] == ["part--UNFINISHED.parquet"]
    with pytest.raises(pa.ArrowInvalid, match="UNFINISHED"):
        read_output(out)
    with pytest.raises(ValueError, match="other input"):
        encode_dataset(repo, [write_jsonl(tmp_path / "b.jsonl", chats)], out=out)

    kept = next(out.glob("__job__/shards/000000-*.shard")).stat().st_ino
    write_jsonl(path, [*chats, chat("Q", "A")])
    for folder in (out, tmp_path / "whole"):
        encode_dataset(repo, [path], out=folder)
    assert read_files(out) == read_files(tmp_path / "whole")
    assert (out / "part-000000.parquet").stat().st_ino == kept


def test_a_finished_dataset_is_not_touched_by_the_same_command(tmp_path, repo, chats_file):
    def read_times():
        return {path: path.stat().st_ctime_ns for path in tmp_path.glob("out/*.parquet")}

    first = encode_dataset(repo, [chats_file], out=tmp_path / "out")
    times = read_times()
    assert encode_dataset(repo, [chats_file], out=tmp_path / "out") == first
    assert read_times() == times


def test_a_full_disk_is_named_and_the_job_resumes(tmp_path, repo, chats_file, monkeypatch):
    def fill_disk(*_, **__):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(ValueError, match="out: No space left"):
        patch.setattr(pq, "write_table", fill_disk)
        encode_dataset(repo, [chats_file], out=tmp_path / "out")
    assert encode_dataset(repo, [chats_file], out=tmp_path / "out").rows_written == 200


def test_shards_use_only_what_old_readers_know(tmp_path, repo, chats_file):
    encode_dataset(repo, [chats_file], out=tmp_path / "out")
    column = pq.read_metadata(tmp_path / "out/part-000000.parquet").row_group(0).column(0)
    assert (column.compression, set(column.encodings)) == ("SNAPPY", {"PLAIN", "RLE"})
    assert b"\r\n" not in (tmp_path / "out/__job__/manifest.json").read_bytes()


@pytest.mark.parametrize(
    ("complete", "problem"), [(True, "can still be read"), (False, "cannot be resumed")]
)
def test_a_version_1_dataset_is_read_and_never_written_to(tmp_path, repo, complete, problem):
    stored = Path(__file__).parents[1] / "stored/version-1"
    old = shutil.copytree(stored / "dataset", tmp_path / "old")
    encode_dataset(repo, [stored / "chats.jsonl"], out=tmp_path / "new")
    assert len(read_output(old)) == 3 and read_output(old) == read_output(tmp_path / "new")

    manifest = old / "__job__/manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"complete": complete}))
    before = read_files(old)
    with pytest.raises(ValueError, match=problem):
        encode_dataset(repo, [stored / "chats.jsonl"], out=old)
    assert read_files(old) == before
