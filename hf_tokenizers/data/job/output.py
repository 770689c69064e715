"""The output folder, which holds either a whole dataset or nothing that a reader would accept.

Shards wait under `__job__` until all are done. Moving them out takes more than one step, so a file
that is named like a shard but is not Parquet stands in the folder from the start to the very end,
and makes every reader fail. A shard counts as done once its receipt exists, which is written last.
"""

import hashlib
import json
import os
import shutil
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq
from filelock import FileLock, Timeout

from ..reading.files import JOB_FOLDER, MANIFEST_FILE
from .report import Counts, Report

FORMAT_VERSION = 2
REJECTS_FILE = Path(JOB_FOLDER, "rejects.jsonl")
GUARD_FILE = "part--UNFINISHED.parquet"  # It sorts first, so streaming readers fail at once.
_GUARD_TEXT = b"This dataset is not finished. Run the same `hf-tokenizers encode` command again.\n"
_TOKENS_PER_ROW_GROUP = 1 << 20
# Parquet's oldest features alone. Spark 3.5 fails on split byte streams, and fastparquet also on
# lists in version 2 pages. A dictionary would save little space, and cost a third more time.
_PARQUET_SETTINGS = {
    "compression": "snappy",
    "data_page_version": "1.0",
    "use_dictionary": False,
    "write_statistics": False,
    "write_batch_size": 1 << 14,
}
_CHANGES = {
    "versions": "another version of hf-tokenizers or pyarrow",  # Either may move a shard's bounds.
    "tokenizer": "another tokenizer or template",
    "options": "other options",
    "date": "another date",
    "inputs": "other input",
}

Manifest = dict[str, Any]


class ShardId(NamedTuple):
    number: int
    key: str  # A hash of the job and of the bytes that the shard is made from.


class Receipt(NamedTuple):
    key: str
    file_sizes: list[int | None]  # Of the shard and of its rejected rows.
    counts: Counts


def describe_job(**settings: Any) -> Manifest:
    versions = {name: version(name) for name in ("hf-tokenizers", "pyarrow")}
    return {"format_version": FORMAT_VERSION, "versions": versions, **settings}


def describe_input(path: Path) -> dict[str, Any]:
    """By content, so that a copy of the input is the same input and an edited file is not."""
    try:
        with path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
            return {"name": path.name, "bytes": stream.tell(), "sha256": digest}
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error}") from None


@dataclass(frozen=True)
class Output:
    folder: Path

    @contextmanager
    def lock(self) -> Iterator[None]:
        """Keep other jobs out. The system frees the lock when its process ends, however it ends."""
        if not self._manifest.exists() and (
            self.folder.is_file()
            or any(path.name not in (JOB_FOLDER, GUARD_FILE) for path in self.folder.glob("*"))
        ):
            raise ValueError(
                f"{self.folder} exists and was not made by this command. "
                "Give --out a new or empty folder."
            )
        self.read_manifest()  # A folder in another format is refused before anything is added.
        lock = FileLock(self.folder / JOB_FOLDER / "lock", timeout=0)
        with self._explain_errors():
            self._waiting_room.mkdir(parents=True, exist_ok=True)
            try:
                lock.acquire()
            except Timeout:
                raise ValueError(
                    f"Another job is writing to {self.folder}. Wait for it to end, or give --out "
                    "another folder."
                ) from None
        try:
            yield
        finally:
            lock.release()

    def read_manifest(self) -> Manifest:
        """Empty if no job has begun here."""
        try:
            saved = json.loads(self._manifest.read_bytes()) | {}
            written_as, _ = saved["format_version"], saved["options"].keys()
        except FileNotFoundError, NotADirectoryError:
            return {}
        except ValueError, TypeError, KeyError, AttributeError:
            raise ValueError(f"{self._manifest} is damaged. Give --out a new folder.") from None
        if written_as != FORMAT_VERSION:
            state = (
                "a finished dataset, which can still be read as it is"
                if saved.get("complete")
                else "part of a dataset, which must not be trained on and cannot be resumed"
            )
            raise ValueError(
                f"{self.folder} holds {state}. Another version of hf-tokenizers wrote it (format "
                f"{written_as}). To encode the data again, delete it or give --out a new folder."
            )
        return saved

    def start(self, job: Manifest) -> list[Counts] | None:
        """Begin or resume a job. If its dataset is whole already, give each shard's counts."""
        saved = self.read_manifest()
        if saved:
            self._check_same_job(saved, job)
        if saved.get("complete") and (counts := self._read_finished(saved)):
            return counts
        with self._explain_errors():
            with self._replace(self.folder / GUARD_FILE) as stream:
                stream.write(_GUARD_TEXT)
            self._write_json(self._manifest, {**job, "complete": False})
            for path in list(self.folder.glob("part-[0-9]*.parquet")):
                number = path.stem.removeprefix("part-")
                if number.isdigit() and (receipt := self._read_receipt(int(number))):
                    path.replace(self._waiting(ShardId(int(number), receipt.key)))
                else:
                    path.unlink()
        return None

    def read_counts(self, shard: ShardId) -> Counts | None:
        """Those of a shard that this job made from these bytes, if its files have their sizes."""
        receipt = self._read_receipt(shard.number)
        sizes = _measure(self._waiting(shard), self._rejects(shard))
        return receipt.counts if receipt and receipt[:2] == (shard.key, sizes) else None

    def write_shard(
        self, shard: ShardId, table: pa.Table | None, rejects: Sequence[bytes], counts: Counts
    ) -> None:
        with self._explain_errors():
            if table is not None:
                with self._replace(self._waiting(shard)) as stream:
                    rows = max(1, len(table) * _TOKENS_PER_ROW_GROUP // max(1, counts.tokens))
                    pq.write_table(table, stream, row_group_size=rows, **_PARQUET_SETTINGS)
            if rejects:
                with self._replace(self._rejects(shard)) as stream:
                    stream.writelines(rejects)
            sizes = _measure(self._waiting(shard), self._rejects(shard))
            receipt = {"key": shard.key, "file_sizes": sizes, "counts": vars(counts)}
            self._write_json(self._receipt(shard.number), receipt, indent=None)

    def finish(self, shards: Sequence[ShardId], report: Report) -> None:
        for shard in shards:
            if self.read_counts(shard) is None:
                raise ValueError(
                    f"Shard {shard.number} was encoded, but is not in {self.folder}. Check that "
                    "every worker sees this same folder, and run the command again."
                )
        counts = report.to_dict()
        del counts["out"], counts["rejects_file"]  # The folder may be moved.
        with self._explain_errors():
            self._gather_rejects(shards)
            written = [shard for shard in shards if self._waiting(shard).exists()]
            if not written:  # With no row there is no dataset, so the guard stays.
                return
            for shard in written:
                self._waiting(shard).replace(self._published(shard.number))
            self._remove_leftovers(shards)
            (self.folder / GUARD_FILE).unlink()
            names = [self._published(shard.number).name for shard in written]
            ending = {"complete": True, "receipts": len(shards), "shards": names, "counts": counts}
            self._write_json(self._manifest, self.read_manifest() | ending)

    def _check_same_job(self, saved: Manifest, job: Manifest) -> None:
        """Keys keep other jobs' shards out in any case. This keeps work from being thrown away."""
        if not saved.get("complete"):
            receipts = (self._read_receipt(int(p.stem)) for p in self._waiting_room.glob("*.json"))
            if not any(receipt and receipt.counts.rows_written for receipt in receipts):
                return
            # A job that stopped at a bad row may go on by skipping it, or once it is mended.
            if job["options"]["on_error"] == "skip":
                saved["options"]["on_error"] = "skip"
            if _list_names(saved) == _list_names(job):
                saved["inputs"] = job["inputs"]
        for key, what in _CHANGES.items():
            if saved.get(key) != job[key]:
                if key == "options":
                    old = saved[key]
                    names = [name for name, value in job[key].items() if old.get(name) != value]
                    what += f" ({', '.join(f'{name}={old.get(name)!r}' for name in names)})"
                raise ValueError(
                    f"{self.folder} holds a job with {what}, so it cannot be resumed. "
                    "Delete it, or give --out a new folder."
                )

    def _read_finished(self, saved: Manifest) -> list[Counts] | None:
        counts = []
        for number in range(saved.get("receipts", 0)):
            if not (receipt := self._read_receipt(number)):
                return None
            rejects = self._rejects(ShardId(number, receipt.key))
            if receipt.file_sizes != _measure(self._published(number), rejects):
                return None
            if rejects.exists() and not (self.folder / REJECTS_FILE).exists():
                return None
            counts.append(receipt.counts)
        return None if (self.folder / GUARD_FILE).exists() else counts

    def _read_receipt(self, number: int) -> Receipt | None:
        try:
            saved = json.loads(self._receipt(number).read_bytes())
            return Receipt(saved["key"], saved["file_sizes"], Counts.from_json(saved["counts"]))
        except FileNotFoundError, ValueError, KeyError, TypeError:
            return None

    def _gather_rejects(self, shards: Sequence[ShardId]) -> None:
        if not (paths := list(filter(Path.exists, map(self._rejects, shards)))):
            (self.folder / REJECTS_FILE).unlink(missing_ok=True)
            return
        with self._replace(self.folder / REJECTS_FILE) as stream:
            for path in paths:
                with path.open("rb") as rejects:
                    shutil.copyfileobj(rejects, stream)

    def _remove_leftovers(self, shards: Sequence[ShardId]) -> None:
        """What a killed worker was writing, and shards of input that has since been mended."""
        kept = {*map(self._rejects, shards), *(self._receipt(shard.number) for shard in shards)}
        for path in set(self._waiting_room.iterdir()) - kept:
            path.unlink(missing_ok=True)

    @property
    def _manifest(self) -> Path:
        return self.folder / MANIFEST_FILE

    @property
    def _waiting_room(self) -> Path:
        return self.folder / JOB_FOLDER / "shards"

    def _published(self, number: int) -> Path:
        return self.folder / f"part-{number:06}.parquet"

    def _waiting(self, shard: ShardId) -> Path:
        # With its key, since the Dask workers of a job that was killed may still be writing.
        return self._waiting_room / f"{shard.number:06}-{shard.key}.shard"

    def _rejects(self, shard: ShardId) -> Path:
        return self._waiting(shard).with_suffix(".rejects")

    def _receipt(self, number: int) -> Path:
        return self._waiting_room / f"{number:06}.json"

    def _write_json(self, path: Path, value: Any, indent: int | None = 2) -> None:
        with self._replace(path) as stream:
            stream.write(json.dumps(value, indent=indent).encode() + b"\n")

    @contextmanager
    def _replace(self, path: Path) -> Iterator[BinaryIO]:
        # A name of its own, since a cluster may run a shard twice at once.
        partial = self._waiting_room / f"{uuid.uuid4().hex}.partial"
        try:
            with partial.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)

    @contextmanager
    def _explain_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ValueError(
                f"Cannot write to {self.folder}: {error.strerror or error}. Once that is mended, "
                "run the command again to resume."
            ) from None


def _measure(*paths: Path) -> list[int | None]:
    return [path.stat().st_size if path.exists() else None for path in paths]


def _list_names(job: Manifest) -> list[str]:
    return [file["name"] for file in job.get("inputs", ())]
