"""What is timed as a whole process: loading, the commands, and the dataset job."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.parquet as pq

from .subjects import Subject
from .text import Writer
from .timing import Result, Time

_COMMAND = "from hf_tokenizers.cli import main; main()"
_LOAD = """
import resource, sys, time
from transformers import AutoTokenizer
def read(): return time.process_time(), time.perf_counter()
start = read()
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], trust_remote_code=True)
tokenizer.apply_chat_template([{"role": "user", "content": "Hello"}])
print([after - before for before, after in zip(start, read())])
"""
_MAP = """
import sys, datasets, transformers
stock, data, out = sys.argv[1:]
tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(stock)
def encode(rows):
    return tokenizer.apply_chat_template(rows["messages"], return_assistant_tokens_mask=True)
rows = datasets.load_dataset("json", data_files=data, split="train", cache_dir=out + "-cache")
rows = rows.map(encode, batched=True, num_proc=2, remove_columns="messages")
rows.remove_columns("attention_mask").to_parquet(out)
"""
# Linux hands a process's peak memory on to what it starts, so a small process does the starting.
_WATCH = """
import json, resource, subprocess, sys
output = subprocess.run(sys.argv[1:], check=True, stdout=subprocess.PIPE, text=True).stdout
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(json.dumps([usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024, output]))
"""


@dataclass(frozen=True)
class Run:
    time: Time
    peak_mb: float  # Of its largest process.
    output: str


def run(code: str, *arguments: object, engine: str = "auto") -> Run:
    command = [sys.executable, "-c", _WATCH, sys.executable, "-c", code, *map(str, arguments)]
    environment = {**os.environ, "HF_TOKENIZERS_ENGINE": engine, "HF_HUB_OFFLINE": "1"}
    start = time.perf_counter()
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(process.stderr)
    cpu, peak_mb, output = json.loads(process.stdout)
    return Run(Time(cpu, time.perf_counter() - start), peak_mb, output)


def time_loading(subject: Subject) -> Iterator[Result]:
    def load(folder: Path) -> tuple[Time, float]:
        runs = [run(_LOAD, folder) for _ in range(3)]
        times = [Time(*json.loads(each.output)) for each in runs]
        return min(times, key=lambda each: each.cpu), runs[-1].peak_mb

    (theirs, their_mb), (ours, our_mb) = load(subject.stock_folder), load(subject.repo)
    note = f"peak {our_mb:.0f} MB against {their_mb:.0f}"
    yield Result("load and the first chat", "stock AutoTokenizer", theirs, ours, note)


def describe_commands(gemma_source: Path, scratch: Path) -> Iterator[str]:
    yield f"hf-tokenizers --help: {min(run(_COMMAND, '--help').time.wall for _ in range(3)):.2f} s"
    build = run(_COMMAND, "build", "gemma3", "--source", gemma_source, "--out", scratch / "timed")
    yield f"Building and verifying Gemma 3: {build.time.wall:.1f} s, {build.time.cpu:.1f} s of CPU"


def write_dataset(file: Path, megabytes: float, seed: int) -> Path:
    if not file.exists():
        writer = Writer(seed)
        with file.open("w") as stream:
            while stream.tell() < megabytes * 1e6:
                stream.writelines(
                    json.dumps({"messages": writer.write_chat()}) + "\n" for _ in range(20)
                )
    return file


def time_dataset(subject: Subject, megabytes: int, seed: int, scratch: Path) -> Iterator[Result]:
    """Start-up is the same command on a file of 20 rows, with the same engine started."""
    data = write_dataset(scratch / "data.jsonl", megabytes, seed)
    tiny = write_dataset(scratch / "tiny.jsonl", 0.001, seed + 1)
    with TemporaryDirectory(dir=scratch) as folder:
        outs = (Path(folder, f"out-{number}") for number in count())
        their_start = run(_MAP, subject.stock_folder, tiny, next(outs))
        theirs = run(_MAP, subject.stock_folder, data, their_file := next(outs))
        job = (_COMMAND, "encode", subject.repo)
        start = run(*job, tiny, "--out", next(outs), engine="fastokens")
        ours = run(*job, data, "--out", our_folder := next(outs))
        expected, found = (
            pq.read_table(files, columns=["input_ids"])[0].cast(pa.list_(pa.int32()))
            for files in (their_file, sorted(map(str, our_folder.glob("*.parquet"))))
        )
        if not expected.equals(found):
            raise AssertionError("the dataset job's ids differ from those of datasets.map")
    name, peer = f"encode, {megabytes} MB of JSONL", "datasets.map"
    aside = (theirs.time - their_start.time, ours.time - start.time)
    yield Result(f"{name}, start-up aside", peer, *aside)
    yield Result(f"{name}, whole process", peer, theirs.time, ours.time)


def describe_scale(subject: Subject, seed: int, scratch: Path) -> Iterator[str]:
    for megabytes in (100, 1000):
        data = write_dataset(scratch / f"scale-{megabytes}.jsonl", megabytes, seed)
        job = run(_COMMAND, "encode", subject.repo, data, "--out", scratch / f"scale-{megabytes}")
        yield f"encode, {megabytes} MB: {job.time.wall:.1f} s, peak {job.peak_mb:.0f} MB"
    packing = ("--pack", "--max-length", 8192, "--json")
    report = json.loads(
        run(_COMMAND, "encode", subject.repo, scratch / "scale-100.jsonl", *packing).output
    )
    yield f"Packing efficiency at 8,192 tokens: {report['packing_efficiency']:.2%}"
