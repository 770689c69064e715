"""The dataset job: chat files to Parquet shards and a report."""

import reprlib
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.progress import Progress

from ..runtime.chat_segments import TRAIN_ON
from ..runtime.chat_truncation import check_max_length
from .files import Inputs, expand_home, sort_out_files
from .output import REJECTS_FILE, Output, describe_input
from .report import Report
from .shards import Job, Shard, encode_shard, open_tokenizer, plan_shards
from .tables import Options, takes_blocks
from .workers import count_cores, map_in_order


def encode_dataset(
    repo: str,
    sources: Sequence[str],
    *,
    out: Path | None = None,
    column: str | None = None,
    train_on: str = "assistant",
    max_length: int | None = None,
    cut_replies: bool = False,
    pack: bool = False,
    on_error: str = "stop",
    workers: int | None = None,
    scheduler: str | None = None,
    progress: bool = False,
) -> Report:
    """Check and encode chat files. With `out`, write them there, resuming an unfinished run."""
    options = Options(column, train_on, max_length, cut_replies, pack, on_error)
    _check_options(options, workers, scheduler)
    found, out = sort_out_files(sources), None if out is None else expand_home(out)
    files = found.files
    states = list(map(_get_state, files))
    total_bytes = sum(size for size, _ in states)
    # Absolute, since a cluster's workers have working directories of their own.
    repo = str(Path(repo).absolute() if Path(repo).exists() else repo)
    output = None if out is None else Output(out.absolute())
    tokenizer, fingerprint = open_tokenizer(repo)
    if takes_blocks(tokenizer) and (pack or cut_replies or train_on != "assistant"):
        raise ValueError("--pack, --cut-replies and --train-on are for chats, not pulpie's blocks.")
    if output:
        with _open_bar(progress) as bar:
            inputs = []
            bar_task = bar.add_task("Hashing the input", total=total_bytes)
            for path in files:
                inputs.append(describe_input(path))
                bar.update(bar_task, advance=inputs[-1]["bytes"], refresh=True)
        output.start({"tokenizer": fingerprint, "options": asdict(options), "inputs": inputs})

    shards = plan_shards(files, options)
    if scheduler is None:
        shards, workers = _prepare_local_run(tokenizer, shards, workers or count_cores())
    task = partial(encode_shard, Job(repo, fingerprint, options, output))
    report, shard_count = Report(packed_length=max_length if pack else None), 0
    with (
        _open_bar(progress) as bar,
        closing(map_in_order(task, shards, workers or 1, scheduler)) as results,
    ):
        bar_task = bar.add_task("Encoding", total=total_bytes)
        for shard, counts in results:
            report.add(counts)
            shard_count += 1
            bar.update(bar_task, completed=shard.position, refresh=True)

    for path, state in zip(files, states, strict=True):
        if _get_state(path) != state:
            raise ValueError(f"{path} changed during the job. Start again, with a new --out.")
    if not report.rows_read:
        raise ValueError(f"There are no rows in {', '.join(map(str, sources))}.")
    report.warnings = _list_warnings(report, found, tokenizer)
    if output and out:
        output.finish(shard_count, report)
        report.out = str(out)
        report.rejects_file = str(out / REJECTS_FILE) if report.rows_rejected else None
    return report


def _check_options(options: Options, workers: int | None, scheduler: str | None) -> None:
    if options.train_on not in TRAIN_ON:
        raise ValueError(f"--train-on is {options.train_on!r}. Use {', '.join(TRAIN_ON)}.")
    if options.on_error not in ("stop", "skip"):
        raise ValueError(f"--on-error is {options.on_error!r}. Use stop or skip.")
    if options.max_length is not None:
        check_max_length(options.max_length)
    elif options.pack or options.cut_replies:
        raise ValueError(f"{'--pack' if options.pack else '--cut-replies'} needs --max-length.")
    if workers is not None and scheduler is not None:
        raise ValueError("--workers is for this machine. Leave it out with --scheduler.")
    if workers is not None and workers < 1:
        raise ValueError(f"--workers is {workers}. Give 1 or more.")


def _open_bar(wanted: bool) -> Progress:
    console = Console(stderr=True)
    shown = wanted and console.is_terminal
    # No refresh thread, which must not be running when the workers are forked.
    return Progress(console=console, auto_refresh=False, transient=True, disable=not shown)


def _get_state(path: Path) -> tuple[int, int]:
    try:
        status = path.stat()
    except OSError as error:
        raise ValueError(f"{path} cannot be read: {error}") from None
    return status.st_size, status.st_mtime_ns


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
        ("Files not read, being neither JSON nor Parquet", found.others),
        ("Files named more than once, and read once", found.repeated),
    ]:
        if paths := list(dict.fromkeys(listed)):
            names = ", ".join(path.name for path in paths[:5]) + ", ..." * (len(paths) > 5)
            warnings.append(f"{finding}: {len(paths):,} ({names}).")
    if report.unread_columns:
        warnings.append(f"Columns not read: {', '.join(map(reprlib.repr, report.unread_columns))}.")
    if not report.rows_written:
        warnings.append("Every row was rejected.")
    if count := report.rows_with_misnamed_replies:
        role = tokenizer.chat_format.reply_role
        warnings.append(
            f"Rows with replies named 'assistant': {count:,}. This format writes roles as given "
            f"but prompts with {role!r}, so the model would be trained under one name and asked "
            f"under another. Name the replies {role!r}."
        )
    return warnings
