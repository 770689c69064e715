"""The `audit` command."""

import json
from typing import Annotated

from rich.console import Console
from typer import Argument, Exit, Option

from .options import Column, Config, Map, Split
from .running import console


def audit(
    source: Annotated[str, Argument(metavar="SOURCE", help="A folder or a Hub id.")],
    chats: Annotated[
        list[str] | None, Option(help="Count the rows of this file that each finding touches.")
    ] = None,
    against: Annotated[
        str | None, Option(help="Another folder or Hub id, which should give the same ids.")
    ] = None,
    ignore: Annotated[
        list[str] | None, Option(help="The name of a finding that must not fail the audit.")
    ] = None,
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
    revision: Annotated[str | None, Option(help="The Hub revision of SOURCE.")] = None,
    max_rows: Annotated[int | None, Option(min=1, help="Audit only the first rows.")] = None,
    column: Column = None,
    columns: Map = None,
    split: Split = None,
    config: Config = None,
) -> None:
    """Find what stock transformers gets wrong with a repo."""
    if not chats and (max_rows or column or columns or split or config):
        raise ValueError("--max-rows, --column, --map, --split and --config need --chats FILE")
    from ..audit import audit_repo
    from ..data.reading import parse_map

    with Console(stderr=True).status("Auditing") as status:
        result = audit_repo(
            source,
            revision=revision,
            chats=chats or (),
            max_rows=max_rows,
            against=against,
            ignore=[name.strip() for names in ignore or () for name in names.split(",")],
            on_row=lambda done: status.update(f"Auditing your rows: {done:,} done"),
            column=column,
            columns=parse_map(columns),
            split=split,
            config=config,
        )
    if as_json:
        print(json.dumps(result.to_dict(), indent=2, default=str))
    else:
        console.print(result)
    if result.faults:
        raise Exit(1)
