"""The `encode` command."""

import json
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .options import (
    AllowSpecial,
    Column,
    Config,
    CutReplies,
    Date,
    Drop,
    Map,
    MaxLength,
    Model,
    Split,
    SplitTurns,
    TemplateOption,
    TextUnit,
    TrainOn,
    parse_drop,
    parse_template_options,
)
from .running import console


def encode(
    model: Model,
    data: Annotated[
        list[str],
        Argument(metavar="DATA...", help="Files, folders, globs or hf://datasets/OWNER/NAME."),
    ],
    out: Annotated[Path | None, Option(help="Without it, only check and report.")] = None,
    split: Split = None,
    config: Config = None,
    column: Column = None,
    columns: Map = None,
    kind: Annotated[
        str | None, Option(help="Take only this kind: chat, pair, kto or text.")
    ] = None,
    text_unit: TextUnit = "file",
    train_on: TrainOn = "assistant",
    split_turns: SplitTurns = False,
    drop: Drop = None,
    allow_special: AllowSpecial = None,
    options: TemplateOption = None,
    date: Date = None,
    max_length: MaxLength = None,
    cut_replies: CutReplies = False,
    pack: Annotated[bool, Option("--pack", help="Fill rows to --max-length.")] = False,
    on_error: Annotated[str, Option(help="At a bad row: stop, or skip and list it.")] = "stop",
    workers: Annotated[int | None, Option(help="Default: one for each core.")] = None,
    scheduler: Annotated[str | None, Option(help="The address of a Dask scheduler.")] = None,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
) -> None:
    """Check a dataset, and encode it to Parquet."""
    from ..data.job import encode_dataset
    from ..data.job.report import print_report
    from ..data.reading import parse_map

    report = encode_dataset(
        model,
        data,
        out=out,
        split=split,
        config=config,
        column=column,
        columns=parse_map(columns),
        kind=kind,
        text_unit=text_unit,
        train_on=train_on,
        split_turns=split_turns,
        drop=parse_drop(drop),
        allowed_special=allow_special or (),
        template_options=parse_template_options(options),
        date=date,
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
