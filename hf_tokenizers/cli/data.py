"""The `encode` command."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .options import Column, MaxLength, Repo, TrainOn
from .running import console


def encode(
    repo: Repo,
    data: Annotated[list[str], Argument(metavar="DATA...", help="Files, folders or globs.")],
    out: Annotated[Path | None, Option(help="Without it, only check and report.")] = None,
    column: Column = None,
    train_on: TrainOn = "assistant",
    max_length: MaxLength = None,
    cut_replies: Annotated[bool, Option("--cut-replies", help="Also cut into a reply.")] = False,
    pack: Annotated[bool, Option("--pack", help="Fill rows to --max-length.")] = False,
    on_error: Annotated[str, Option(help="At a bad row: stop, or skip and list it.")] = "stop",
    workers: Annotated[int | None, Option(help="Default: one for each core.")] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Check chat files, and encode them to Parquet."""
    from ..data.job import encode_dataset
    from ..data.report import print_report

    report = encode_dataset(
        repo,
        data,
        out=out,
        column=column,
        train_on=train_on,
        max_length=max_length,
        cut_replies=cut_replies,
        pack=pack,
        on_error=on_error,
        workers=workers,
        scheduler=scheduler,
        progress=True,
    )
    if as_json:
        print(json.dumps(report.to_dict(), indent=2))
    else:
        print_report(report, console)
    if not report.rows_written:
        raise ValueError("Every row was rejected.")
