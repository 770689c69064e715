"""A job from start to finish: find the input, cut it into shards, have them encoded, and report."""

import datetime
import reprlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, nullcontext, suppress
from dataclasses import asdict
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from ...runtime.chat_values import as_names
from ...runtime.plain_text import ChatError
from ..reading.columns import RowParser
from ..reading.files import expand_home
from ..reading.pieces import read_records
from ..reading.sources import Inputs, find_files
from .options import Options, check_date
from .output import REJECTS_FILE, Output, ShardId, describe_input, describe_job
from .report import Counts, Report
from .shards import ENCODERS, Job, Shard, encode_shard, plan_shards
from .tokenizers import get_reply_role, open_tokenizer, takes_blocks
from .workers import count_cores, map_in_order

_ROWS_TO_FIND_THE_KIND = 10_000


def encode_dataset(
    repo: str,
    sources: Sequence[str | Path],
    *,
    out: str | Path | None = None,
    split: str | None = None,
    config: str | None = None,
    column: str | None = None,
    columns: Mapping[str, str] | None = None,
    kind: str | None = None,
    text_unit: str = "file",
    train_on: str = "assistant",
    split_turns: bool = False,
    drop: str | Sequence[str] = (),
    allowed_special: str | Sequence[str] = (),
    template_options: Mapping[str, Any] | None = None,
    date: str | None = None,
    max_length: int | None = None,
    cut_replies: bool = False,
    pack: bool = False,
    on_error: str = "stop",
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Report:
    """Check and encode a dataset. With `out`, write it there, resuming an unfinished run.

    Tokenizing once, ahead of training, finds bad rows before a GPU waits on them. The options are
    those of `hf-tokenizers encode`, which docs/datasets.md describes.
    """
    options = Options(
        column=column,
        columns=dict(columns or {}),
        kind=kind,
        text_unit=text_unit,
        train_on=train_on,
        split_turns=split_turns,
        drop=sorted(as_names(drop)),
        allowed_special=sorted(as_names(allowed_special)),
        template_options=dict(sorted((template_options or {}).items())),
        max_length=max_length,
        cut_replies=cut_replies,
        pack=pack,
        on_error=on_error,
    )
    _check_workers(workers, scheduler)
    date = date and check_date(date)
    found = find_files(sources, split, config)
    states = list(map(_get_state, found.files))
    # Absolute, since a cluster's workers have working directories of their own.
    repo = str(Path(repo).absolute() if Path(repo).exists() else repo)
    tokenizer, fingerprint = open_tokenizer(repo)
    parser = RowParser(options.for_reading(get_reply_role(tokenizer)))
    kind = _find_kind(tokenizer, options, found.files, parser)
    output = None if out is None else Output(expand_home(out).absolute())

    with output.lock() if output else nullcontext(), _open_bar(progress) as bar:
        saved_date = output and output.read_manifest().get("date")
        date = date or saved_date or datetime.date.today().isoformat()
        job = Job(repo, fingerprint, options, kind, date, output)
        ENCODERS[kind](tokenizer, options, date, Counts())  # Bad options are no row's fault.
        report = Report(kind=kind, packed_length=max_length if pack else None)
        finished = _start(job, output, found.files, bar) if output else None
        shards = []
        for counts in finished or ():
            report.add(counts)
        if not finished:
            planned = plan_shards(job, found.files, parser)
            if scheduler is None:
                planned, workers = _prepare_local_run(tokenizer, planned, workers or count_cores())
            size = sum(state[0] for state in states)
            shards = _run(job, planned, workers or 1, scheduler, report, bar, size)
        for path, state in zip(found.files, states, strict=True):
            if _get_state(path) != state:
                raise ValueError(f"{path} changed during the job. Run the command again.")
        if report.rows_read == report.empty_rows:
            raise ValueError(f"There are no rows in {', '.join(map(str, sources))}.")
        report.warnings = _list_warnings(report, found, tokenizer)
        if output and not finished:
            output.finish(shards, report)
    if out is not None:
        report.out = str(expand_home(out)) if report.rows_written else None
        report.rejects_file = str(expand_home(out) / REJECTS_FILE) if report.rows_rejected else None
    return report


def _check_workers(workers: int | None, scheduler: str | None) -> None:
    if workers is not None and scheduler is not None:
        raise ValueError("--workers is for this machine. Leave it out with --scheduler.")
    if workers is not None and workers < 1:
        raise ValueError(f"--workers is {workers}. Give 1 or more.")


def _find_kind(tokenizer: Any, options: Options, files: list[Path], parser: RowParser) -> str:
    """The kind of data that the job writes, which is that of the first good row unless given."""
    kind = options.kind or ("blocks" if takes_blocks(tokenizer) else None)
    if (kind == "blocks") != takes_blocks(tokenizer):
        raise ValueError("Only pulpie encodes blocks, and it encodes nothing else.")
    if kind is None:
        kind = "chat"
        for record in islice(read_records(files, parser), _ROWS_TO_FIND_THE_KIND):
            with suppress(ChatError):
                if (row := parser.parse(record.load())).kind != "blocks":
                    kind = row.kind
                    break
    options.check_against(kind)
    return kind


def _start(job: Job, output: Output, files: list[Path], bar: Progress) -> list[Counts] | None:
    inputs = []
    task = bar.add_task("Hashing the input", total=sum(_get_state(path)[0] for path in files))
    for path in files:
        inputs.append(describe_input(path))
        bar.update(task, advance=inputs[-1]["bytes"], refresh=True)
    bar.remove_task(task)
    settings = {"tokenizer": job.fingerprint, "kind": job.kind, "date": job.date}
    return output.start(describe_job(**settings, options=asdict(job.options), inputs=inputs))


def _run(
    job: Job,
    shards: Iterator[Shard],
    workers: int,
    scheduler: str | None,
    report: Report,
    bar: Progress,
    total_bytes: int,
) -> list[ShardId]:
    done, task = [], bar.add_task("Encoding", total=total_bytes)
    with closing(map_in_order(partial(encode_shard, job), shards, workers, scheduler)) as results:
        for shard, counts in results:
            report.add(counts)
            done.append(shard.id)
            bar.update(task, completed=shard.position, refresh=True)
    return done


def _open_bar(wanted: bool) -> Progress:
    console = Console(stderr=True)
    shown = wanted and console.is_terminal
    # No refresh thread, which must not be running when the workers are forked.
    return Progress(console=console, auto_refresh=False, transient=True, disable=not shown)


def _get_state(path: Path) -> tuple[int, ...]:
    """The last two change even if a file is swapped and put back with its old time."""
    try:
        status = path.stat()
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error}") from None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


def _prepare_local_run(
    tokenizer: Any, shards: Iterator[Shard], workers: int
) -> tuple[Iterator[Shard], int]:
    """Use no more workers than shards, and start the engine once, for all of them to inherit."""
    first = list(islice(shards, workers))
    tokenizer.vocabulary.text_encoder.expect(sum(shard.size for shard in first))
    return chain(iter(first), shards), max(1, len(first))


def _list_warnings(report: Report, found: Inputs, tokenizer: Any) -> list[str]:
    warnings = [f"{path.name} is empty." for path in found.files if not path.stat().st_size]
    for finding, listed in [
        ("Files not read, being of another type", found.others),
        ("Files named more than once, and read once", found.repeated),
    ]:
        if listed:
            names = ", ".join(listed[:5]) + ", ..." * (len(listed) > 5)
            warnings.append(f"{finding}: {len(listed):,} ({names}).")
    for what, unread in [("Columns", report.unread_columns), ("Message keys", report.unread_keys)]:
        if unread:
            warnings.append(f"{what} not read: {', '.join(map(reprlib.repr, unread))}.")
    if report.empty_rows:
        warnings.append(f"Rows with no text, which give no tokens: {report.empty_rows:,}.")
    if not report.rows_written:
        warnings.append("Every row was rejected.")
    if count := report.rows_with_misnamed_replies:
        role = get_reply_role(tokenizer)
        warnings.append(
            f"Rows with replies named 'assistant': {count:,}. This format writes roles as given "
            f"but prompts with {role!r}, so the model would be trained under one name and asked "
            f"under another. Name the replies {role!r}."
        )
    return warnings
