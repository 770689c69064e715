"""The output folder: Parquet shards, and what it takes to resume them.

A shard counts as done once its receipt exists, and the receipt is written last.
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
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from .files import JOB_FOLDER, MANIFEST_FILE
from .report import Counts, Report

FORMAT_VERSION = 1
REJECTS_FILE = Path(JOB_FOLDER, "rejects.jsonl")
_TOKENS_PER_ROW_GROUP = 1 << 20
# Ids are smallest and quickest with no dictionary, and with their bytes grouped by significance.
_PARQUET_SETTINGS = {
    "compression": "lz4",
    "use_dictionary": False,
    "column_encoding": dict.fromkeys(
        ("input_ids.list.element", "labels.list.element"), "BYTE_STREAM_SPLIT"
    ),
    "write_statistics": False,
}
_CHANGES = {
    "format_version": "another version of the output format",
    "versions": "another version of hf-tokenizers or pyarrow",  # Either may move a shard's bounds.
    "tokenizer": "another tokenizer",
    "options": "other options",
    "inputs": "other input",
}


def describe_input(path: Path) -> dict[str, Any]:
    """By content, so that a copy of the input can resume a job and an edited file cannot."""
    try:
        with path.open("rb") as stream:
            digest = hashlib.file_digest(stream, "sha256").hexdigest()
            return {"name": path.name, "bytes": stream.tell(), "sha256": digest}
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error}") from None


@dataclass(frozen=True)
class Output:
    folder: Path

    @property
    def _manifest(self) -> Path:
        return self.folder / MANIFEST_FILE

    def is_started(self) -> bool:
        return self._manifest.exists()

    def start(self, job: dict[str, Any]) -> None:
        """Claim the folder, or check that it holds this same job."""
        versions = {name: version(name) for name in ("hf-tokenizers", "pyarrow")}
        job = {"format_version": FORMAT_VERSION, "versions": versions, **job}
        if self.is_started():
            self._check_same_job(job)
        elif self.folder.is_file() or any(
            path.name != JOB_FOLDER for path in self.folder.glob("*")
        ):
            raise ValueError(
                f"{self.folder} exists and was not made by this command. "
                "Give --out a new or empty folder."
            )
        try:
            (self.folder / JOB_FOLDER / "shards").mkdir(parents=True, exist_ok=True)
            self._remove_leftovers()
            self._write_json(self._manifest, {**job, "complete": False})
        except OSError as error:
            raise ValueError(f"Cannot write to {self.folder}: {error}") from None

    def read_receipt(self, index: int) -> Counts | None:
        """The counts of a shard that is done and whose files still have their sizes."""
        try:
            saved = json.loads(self._receipt(index).read_bytes())
            is_whole = saved.pop("file_sizes", None) == self._measure_files(index)
            return Counts.from_json(saved) if is_whole else None
        except (FileNotFoundError, ValueError):
            return None

    def write_shard(
        self, index: int, table: pa.Table | None, rejects: Sequence[bytes], counts: Counts
    ) -> None:
        if table is not None:
            with self._replace(self._shard(index)) as stream:
                rows = max(1, len(table) * _TOKENS_PER_ROW_GROUP // counts.tokens)
                pq.write_table(table, stream, row_group_size=rows, **_PARQUET_SETTINGS)
        if rejects:
            with self._replace(self._rejects(index)) as stream:
                stream.writelines(rejects)
        receipt = vars(counts) | {"file_sizes": self._measure_files(index)}
        self._write_json(self._receipt(index), receipt, indent=None)

    def finish(self, shard_count: int, report: Report) -> None:
        for index in range(shard_count):
            if self.read_receipt(index) is None:
                raise ValueError(
                    f"Shard {index} was encoded, but is not in {self.folder}. Check that every "
                    "worker sees this same folder, and run the command again."
                )
        self._remove_leftovers()
        if report.rows_rejected:
            with self._replace(self.folder / REJECTS_FILE) as stream:
                for path in filter(Path.exists, map(self._rejects, range(shard_count))):
                    with path.open("rb") as rejects:
                        shutil.copyfileobj(rejects, stream)
        counts = report.to_dict()
        del counts["out"], counts["rejects_file"]  # The folder may be moved.
        shards = [path.name for path in map(self._shard, range(shard_count)) if path.exists()]
        manifest = self._read_manifest() | {"complete": True, "shards": shards, "counts": counts}
        self._write_json(self._manifest, manifest)

    def _check_same_job(self, job: dict[str, Any]) -> None:
        saved = self._read_manifest()
        saved.setdefault("options", {})
        if not saved.get("complete") and job["options"]["on_error"] == "skip":
            # The shards that a job finished before it stopped at a bad row hold no bad row.
            saved["options"]["on_error"] = "skip"
        changed = [key for key in _CHANGES if saved.get(key) != job[key]]
        # A job that stopped before its first shard, at a bad row perhaps, has left nothing to mix.
        has_work = any(self.folder.glob("part-*")) or any(self._receipt(0).parent.glob("*"))
        if changed and has_work:
            what = _CHANGES[changed[0]]
            if changed[0] == "options":
                old = saved["options"]
                names = [name for name, value in job["options"].items() if old.get(name) != value]
                what += f" ({', '.join(f'{name}={old.get(name)!r}' for name in names)})"
            raise ValueError(
                f"{self.folder} holds a job with {what}, so it cannot be resumed. "
                "Delete it, or give --out a new folder."
            )

    def _remove_leftovers(self) -> None:
        """What a killed job or worker was in the middle of writing."""
        for leftover in (self.folder / JOB_FOLDER).glob("*.partial"):
            leftover.unlink(missing_ok=True)

    def _read_manifest(self) -> dict[str, Any]:
        try:
            return json.loads(self._manifest.read_bytes()) | {}
        except (ValueError, TypeError):
            raise ValueError(f"{self._manifest} is damaged. Give --out a new folder.") from None

    def _measure_files(self, index: int) -> list[int | None]:
        paths = self._shard(index), self._rejects(index)
        return [path.stat().st_size if path.exists() else None for path in paths]

    def _shard(self, index: int) -> Path:
        return self.folder / f"part-{index:06}.parquet"

    def _receipt(self, index: int) -> Path:
        return self.folder / JOB_FOLDER / "shards" / f"{index:06}.json"

    def _rejects(self, index: int) -> Path:
        return self._receipt(index).with_suffix(".rejects")

    def _write_json(self, path: Path, value: Any, indent: int | None = 2) -> None:
        with self._replace(path) as stream:
            stream.write(json.dumps(value, indent=indent).encode() + b"\n")

    @contextmanager
    def _replace(self, path: Path) -> Iterator[BinaryIO]:
        # A name of its own, since a cluster may run a shard twice at once.
        partial = self.folder / JOB_FOLDER / f"{uuid.uuid4().hex}.partial"
        try:
            with partial.open("wb") as stream:
                yield stream
                stream.flush()
                os.fsync(stream.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
