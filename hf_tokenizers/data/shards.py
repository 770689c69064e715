"""Shards, the unit of work. They follow from the input alone, never from who encodes them."""

import gc
import hashlib
import json
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from ..loading import load
from ..runtime.vocabulary import IGNORED
from .arrays import view_lists
from .output import Output
from .packing import pack_table
from .records import Piece, Table, read_pieces
from .report import Counts
from .tables import BlockTables, ChatTables, Options, Rejection, takes_blocks
from .workers import limit_threads

SHARD_BYTES = 8 << 20
# Packing leaves about half a row empty in each shard, so a shard should fill a hundred or so.
_PACKED_BYTES_PER_POSITION = 400
_MAX_SHARD_BYTES = 256 << 20

_loaded: dict[str, Any] = {}  # This process's latest tokenizer, by fingerprint.
_loading = threading.Lock()


@dataclass(frozen=True)
class Job:
    repo: str
    fingerprint: str
    options: Options
    output: Output | None


@dataclass
class Shard:
    index: int
    pieces: list[Piece] = field(default_factory=list, repr=False)
    size: int = 0
    position: int = 0  # How many bytes of all the input files are behind it.


def plan_shards(files: Sequence[Path], options: Options) -> Iterator[Shard]:
    """Split large files, and join small ones."""
    packed_size = (options.max_length or 0) * _PACKED_BYTES_PER_POSITION * options.pack
    full_size = max(SHARD_BYTES, min(packed_size, _MAX_SHARD_BYTES))
    shard, behind = Shard(0), 0
    for path in files:
        for piece in read_pieces(path, options.column):
            shard.pieces.append(piece)
            shard.size += piece.size
            shard.position = behind + piece.position
            if shard.size >= full_size:
                yield shard
                shard = Shard(shard.index + 1)
        behind += path.stat().st_size
    if shard.pieces:
        yield shard


def open_tokenizer(repo: str) -> tuple[Any, str]:
    """Load a tokenizer for this process and its forks. Also gives a hash of what decides ids."""
    tokenizer = load(repo)
    chat_format = tokenizer.chat_format and tokenizer.chat_format.to_dict()
    digest = hashlib.sha256(json.dumps([tokenizer.family, chat_format]).encode())
    digest.update(json.dumps(sorted(tokenizer.vocabulary.control_tokens.items())).encode())
    if tokenizer.is_fast:
        digest.update(tokenizer.backend_tokenizer.to_str().encode())
    else:
        digest.update(tokenizer.sp_model.serialized_model_proto())
    _loaded.clear()
    _loaded[digest.hexdigest()] = tokenizer
    return tokenizer, digest.hexdigest()


def encode_shard(job: Job, shard: Shard) -> tuple[Shard, Counts]:
    """Encode and write one shard, in any process, unless an earlier run did."""
    counts = job.output.read_receipt(shard.index) if job.output else None
    counts = counts or _encode(job, shard)
    return Shard(shard.index, [], shard.size, shard.position), counts


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    """Parsed rows hold no cycles, but their number would set off one collection after another."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


@_pause_garbage_collection()
def _encode(job: Job, shard: Shard) -> Counts:
    tokenizer, options = _get_tokenizer(job), job.options
    tokenizer.vocabulary.text_encoder.expect(shard.size)
    encoder = (BlockTables if takes_blocks(tokenizer) else ChatTables)(tokenizer, options)
    counts, tables, rejects = Counts(), [], []
    for piece in shard.pieces:
        if isinstance(piece, Table):
            counts.add_unread_columns(piece.unread_columns)
        records = list(piece)
        table, rejections = encoder.encode(records, counts)
        counts.rows_read += len(records)
        counts.rows_written += len(records) - len(rejections)
        rejects += [_reject(rejection, job, counts) for rejection in rejections]
        if table is not None:
            counts.lengths.update(np.diff(view_lists(table["input_ids"].chunk(0))[0]).tolist())
            tables.append(table)
    counts.add_unread_columns(encoder.parser.unread_columns)
    table = pa.concat_tables(tables) if tables else None
    if table is not None:
        if options.pack and options.max_length:
            table = pack_table(table, options.max_length)
        counts.output_rows = len(table)
        for chunk in table["labels"].chunks:
            labels = view_lists(chunk)[1]
            counts.tokens += len(labels)
            counts.trained_tokens += int(np.count_nonzero(labels != IGNORED))
    if job.output:
        job.output.write_shard(shard.index, table, rejects, counts)
    return counts


def _get_tokenizer(job: Job) -> Any:
    with _loading:
        if job.fingerprint not in _loaded:
            limit_threads()
            if open_tokenizer(job.repo)[1] != job.fingerprint:
                raise ValueError(f"a worker found another tokenizer at {job.repo}.")
        return _loaded[job.fingerprint]


def _reject(rejection: Rejection, job: Job, counts: Counts) -> bytes:
    """Stop the job, or count the row and give its line of the rejects file."""
    record, error = rejection
    problem = f"{record.location}: {error}"
    if job.options.on_error == "stop":
        advice = "Mend the row, or set such rows aside with --on-error skip."
        if job.output:
            advice += " Once shards are written, mended input needs a new or emptied --out."
        raise ValueError(f"{problem}\n{advice}")
    counts.rejected_by_cause[error.cause] += 1
    counts.first_rejections.setdefault(error.cause, problem)
    row = record.data
    if isinstance(row, dict):
        row = json.dumps(row, default=str).encode()
    entry = {
        "file": str(record.path),
        "line": record.line,
        "row": record.number,
        "cause": error.cause,
        "reason": str(error),
        "text": row and row.decode(errors="backslashreplace").strip(),
    }
    # A lone surrogate comes out as its JSON escape.
    return json.dumps(entry, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"
