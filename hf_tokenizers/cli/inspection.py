"""The `inspect` command."""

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
from .running import console, say


def inspect(
    model: Model,
    data: Annotated[
        str, Argument(metavar="DATA", help="A file, folder, glob or hf://datasets/OWNER/NAME.")
    ],
    row: Annotated[int, Option(min=1, help="Which row of the data to show.")] = 1,
    html: Annotated[Path | None, Option(help="Write a self-contained page instead.")] = None,
    split: Split = None,
    config: Config = None,
    column: Column = None,
    columns: Map = None,
    text_unit: TextUnit = "file",
    train_on: TrainOn = "assistant",
    split_turns: SplitTurns = False,
    drop: Drop = None,
    allow_special: AllowSpecial = None,
    options: TemplateOption = None,
    date: Date = None,
    max_length: MaxLength = None,
    cut_replies: CutReplies = False,
) -> None:
    """Show one row token by token, and what is trained."""
    from ..data.reading import parse_map
    from ..inspection import inspect_file

    view = inspect_file(
        model,
        data,
        row=row,
        split=split,
        config=config,
        date=date,
        column=column,
        columns=parse_map(columns),
        text_unit=text_unit,
        train_on=train_on,
        split_turns=split_turns,
        drop=parse_drop(drop),
        allowed_special=allow_special or [],
        template_options=parse_template_options(options),
        max_length=max_length,
        cut_replies=cut_replies,
    )
    if html is None:
        console.print(view)
    else:
        view.write_html(html)
        say(f"Wrote {html}")
