"""Shards, the unit of work. They follow from the input alone, never from who encodes them."""

import gc
import hashlib
import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa

from ...runtime.plain_text import ChatError
from ..reading.columns import RowParser
from ..reading.pieces import read_pieces
from ..reading.records import Passage, Piece, Record
from .blocks import BlockEncoder
from .chats import ChatRowEncoder
from .documents import DocumentEncoder
from .encoders import Entry, RowEncoder
from .options import KINDS, Options
from .output import Output, ShardId
from .preferences import KtoEncoder, PairEncoder
from .report import Counts
from .tokenizers import get_reply_role, get_tokenizer

SHARD_BYTES = 8 << 20
# Packing leaves about half a row empty in each shard, so a shard should fill a hundred or so.
_PACKED_BYTES_PER_POSITION = 400
_MAX_SHARD_BYTES = 256 << 20
_MIXTURE = "mixed kinds"
ENCODERS: dict[str, type[RowEncoder]] = {
    "chat": ChatRowEncoder,
    "pair": PairEncoder,
    "kto": KtoEncoder,
    "text": DocumentEncoder,
    "blocks": BlockEncoder,
}


@dataclass(frozen=True)
class Job:
    repo: str
    fingerprint: str
    options: Options
    kind: str
    date: str  # What a template sees as today.
    output: Output | None

    @cached_property
    def identity(self) -> bytes:
        # Less `on_error`, since the shards of a job that stops at a bad row hold no bad row.
        options = asdict(self.options) | {"on_error": None}
        return json.dumps([self.fingerprint, options, self.kind, self.date]).encode()


class Shard(NamedTuple):
    id: ShardId
    pieces: list[Piece]
    size: int
    position: int  # How many bytes of all the input files are behind it.


def plan_shards(job: Job, files: Sequence[Path], parser: RowParser) -> Iterator[Shard]:
    """Split large files, and join small ones."""

    def make_shard() -> Shard:
        read = [(piece.path.name, piece.size, piece.checksum) for piece in pieces]
        key = hashlib.sha256(job.identity + json.dumps(read).encode()).hexdigest()[:16]
        return Shard(ShardId(number, key), pieces, size, position)

    packed_size = (job.options.max_length or 0) * _PACKED_BYTES_PER_POSITION * job.options.pack
    full_size = max(SHARD_BYTES, min(packed_size, _MAX_SHARD_BYTES))
    pieces: list[Piece] = []
    number = size = behind = 0
    for path in files:
        for piece in read_pieces(path, parser):
            pieces.append(piece)
            size, position = size + piece.size, behind + piece.position
            if size >= full_size:
                yield make_shard()
                number, pieces, size = number + 1, [], 0
        behind += path.stat().st_size
    if pieces:
        yield make_shard()


def encode_shard(job: Job, shard: Shard) -> tuple[Shard, Counts]:
    """Encode and write one shard, in any process, unless an earlier run did."""
    counts = job.output.read_counts(shard.id) if job.output else None
    return shard._replace(pieces=[]), counts or _encode(job, shard)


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
    tokenizer, counts = get_tokenizer(job.repo, job.fingerprint), Counts()
    tokenizer.vocabulary.text_encoder.expect(shard.size)
    parser = RowParser(job.options.for_reading(get_reply_role(tokenizer)))
    encoder = ENCODERS[job.kind](tokenizer, job.options, job.date, counts)
    tables, rejects = [], []
    for piece in shard.pieces:
        entries = [_parse(record, parser, job) for record in piece]
        if (table := encoder.encode([each for each in entries if each.error is None])) is not None:
            tables.append(table)
        bad = [_reject(each.record, each.error, job, counts) for each in entries if each.error]
        counts.rows_read += len(entries)
        counts.rows_written += len(entries) - len(bad)
        rejects += bad
        parser.unread_columns.update(piece.unread_columns)
    counts.add_unread(columns=parser.unread_columns)
    table = encoder.finish(pa.concat_tables(tables)) if tables else None
    counts.output_rows = 0 if table is None else len(table)
    if job.output:
        job.output.write_shard(shard.id, table, rejects, counts)
    return counts


def _parse(record: Record, parser: RowParser, job: Job) -> Entry:
    try:
        row = parser.parse(record.load())
    except ChatError as error:
        return Entry.failed(record, error)
    if row.kind == job.kind:
        return Entry(record, row)
    if (row.kind, job.options.kind, row.label) == ("kto", "chat", True):
        row.messages = row.conversations[0]["messages"]
        return Entry(record, row)
    found = "a KTO row whose reply is marked as bad" if row.label is False else KINDS[row.kind]
    if job.options.kind or "blocks" in (row.kind, job.kind):
        problem = f"the row is {found}, not {KINDS[job.kind]}."
        hint = " Only pulpie encodes blocks, and it encodes nothing else." * (not job.options.kind)
        return Entry.failed(record, ChatError(problem + hint, f"not {KINDS[job.kind]}"))
    problem = (
        f"the row is {found}, but the first is {KINDS[job.kind]}, and one job writes one kind of "
        f"data. Encode them apart, or keep one kind with --kind {job.kind} --on-error skip."
    )
    if "kto" in (row.kind, job.kind):
        problem += " If 'label' says nothing about the reply, use --drop label."
    return Entry.failed(record, ChatError(problem, _MIXTURE))


def _reject(record: Record, error: ChatError, job: Job, counts: Counts) -> bytes:
    """Stop the job, or count the row and give its line of the rejects file."""
    problem = f"{record.location}: {error}"
    if error.cause == _MIXTURE:  # Skipping would let the first row decide what is thrown away.
        raise ValueError(problem)
    if job.options.on_error == "stop":
        raise ValueError(f"{problem}\nMend the row, or set such rows aside with --on-error skip.")
    counts.rejected_by_cause[error.cause] += 1
    counts.first_rejections.setdefault(error.cause, problem)
    entry = {
        "file": str(record.path),
        "line": record.line,
        "row": record.number,
        "cause": error.cause,
        "reason": str(error),
        "text": _show(record),
    }
    # A lone surrogate comes out as its JSON escape.
    return json.dumps(entry, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def _show(record: Record) -> str | None:
    if isinstance(record.data, bytes):
        return record.data.decode(errors="backslashreplace").strip()
    if isinstance(record.data, Passage):
        return record.data.text
    return None if record.data is None else json.dumps(record.data, ensure_ascii=False, default=str)
