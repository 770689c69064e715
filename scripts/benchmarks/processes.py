"""What is timed as a whole process: loading, the commands, and the dataset job."""

import json
import os
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow.parquet as pq

from .peers import FAST_STOCK
from .subjects import Bench
from .text import Chat, Writer
from .timing import Result, Time

_COMMAND = "from hf_tokenizers.cli import main; main()"
# Without PyTorch, whose import would dwarf both sides' time and memory.
_LOAD = """
import sys, time
sys.modules["torch"] = None
from transformers import AutoTokenizer, PreTrainedTokenizerFast
def read(): return time.process_time(), time.perf_counter()
start = read()
if sys.argv[2] == "ours":
    from hf_tokenizers import load
else:
    load = AutoTokenizer.from_pretrained
load(sys.argv[1]).apply_chat_template([{"role": "user", "content": "Hello"}])
print([after - before for before, after in zip(start, read())])
"""
_MAP = """
import sys, datasets, transformers
stock, template, data, out = sys.argv[1:]
tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(stock)
def with_masks(rows):
    found = tokenizer.apply_chat_template(
        rows["messages"], chat_template=template, return_assistant_tokens_mask=True
    )
    return {key: found[key] for key in ("input_ids", "assistant_masks")}
engines = []
def fast_stock(rows):
    if not engines:  # Each worker starts its own, since its threads would not survive a fork.
        import fastokens
        engines.append(fastokens.Tokenizer.from_file(stock + "/tokenizer.json"))
    texts = tokenizer.apply_chat_template(rows["messages"], tokenize=False)
    return {"input_ids": [encoding.ids for encoding in engines[0].encode_batch(texts)]}
rows = datasets.load_dataset("json", data_files=data, split="train", cache_dir=out + "-cache")
encode = with_masks if template else fast_stock
rows.map(encode, batched=True, num_proc=2, remove_columns="messages").to_parquet(out)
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


def time_loading(bench: Bench) -> Iterator[Result | str]:
    subject = bench.subject
    theirs, ours = run(_LOAD, subject.stock_folder, "stock"), run(_LOAD, subject.folder, "ours")
    their_time, our_time = (Time(*json.loads(each.output)) for each in (theirs, ours))
    yield Result("`load` and the first chat", our_time, {"`AutoTokenizer`": their_time})
    memory = f"peak {ours.peak_mb:.0f} MB against {theirs.peak_mb:.0f} MB"
    yield f"{subject.name}, `load` and the first chat: {memory}"


def describe_commands(bench: Bench) -> Iterator[str]:
    yield f"`--help`: {min(run(_COMMAND, '--help').time.wall for _ in range(3)):.2f} s"
    with TemporaryDirectory() as scratch:
        chats = _write_dataset(Path(scratch, "chat.jsonl"), [bench.writer.write_chat()], 1)
        for command, *options in (("build", "--out", Path(scratch, "repo")), ("inspect", chats)):
            seconds = run(_COMMAND, command, bench.subject.stock_folder, *options).time.wall
            yield f"{bench.subject.name}, `{command}`: {seconds:.1f} s"


def _write_dataset(file: Path, chats: Iterable[Chat], megabytes: float) -> Path:
    with file.open("w") as stream:
        for chat in chats:
            stream.write(json.dumps({"messages": chat}) + "\n")
            if stream.tell() >= megabytes * 1e6:
                break
    return file


def time_dataset(bench: Bench) -> Iterator[Result | str]:
    """Start-up is the same command on a file of a few rows, with the same engine started."""
    subject, writer = bench.subject, Writer(seed=1, may_repeat=True)
    with TemporaryDirectory() as scratch:
        paths = (Path(scratch, str(number)) for number in count())
        chats = bench.given_chats or iter(writer.write_chat, None)
        data = _write_dataset(Path(scratch, "data.jsonl"), chats, 100 * bench.scale)
        tiny = _write_dataset(Path(scratch, "tiny.jsonl"), chats, 0.04)
        whole, aside = {}, {}
        for name, template in ((FAST_STOCK, ""), ("`datasets.map`", subject.tagged_template)):
            peer = (_MAP, subject.stock_folder, template)
            start_up = run(*peer, tiny, next(paths)).time
            whole[name] = run(*peer, data, next(paths)).time
            aside[name] = whole[name] - start_up
        job = (_COMMAND, "encode", subject.folder)
        our_start = run(*job, tiny, "--out", next(paths), engine="fastokens")
        ours = run(*job, data, "--out", out := next(paths))
        _check_dataset(bench, data, out)
        size = f"{data.stat().st_size / 1e6:.0f} MB of JSONL"
    yield Result(f"`encode`, start-up aside, {size}", ours.time - our_start.time, aside)
    yield Result(f"`encode`, whole process, {size}", ours.time, whole)
    yield (
        f"{subject.name}, `encode`, {size}: {ours.time.wall:.1f} s, peak {ours.peak_mb:.0f} MB"
        + f"; no paragraph occurs more than {writer.passes} times" * bool(writer.passes)
    )


def _check_dataset(bench: Bench, data: Path, out: Path) -> None:
    found = pq.read_table(sorted(map(str, out.glob("*.parquet"))), columns=["input_ids"])[0]
    lines = data.read_bytes().splitlines()
    expected = bench.apply([json.loads(line)["messages"] for line in lines[::100]])
    if len(found) != len(lines) or found[::100].to_pylist() != expected:
        raise AssertionError("the dataset job's ids differ from the stock tokenizer's")


def describe_scale(bench: Bench) -> Iterator[str]:
    chats = iter(Writer(seed=1, may_repeat=True).write_chat, None)
    job = (_COMMAND, "encode", bench.subject.folder)
    with TemporaryDirectory() as scratch:
        for megabytes in (1000, 100):
            data = _write_dataset(Path(scratch, "data.jsonl"), chats, megabytes)
            done = run(*job, data, "--out", Path(scratch, str(megabytes)))
            yield f"`encode`, {megabytes} MB: {done.time.wall:.1f} s, peak {done.peak_mb:.0f} MB"
        report = json.loads(run(*job, data, "--pack", "--max-length", 8192, "--json").output)
    yield f"Packing efficiency at 8,192 tokens: {report['packing_efficiency']:.2%}"
