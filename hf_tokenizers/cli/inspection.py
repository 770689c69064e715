"""The `inspect` command."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .options import Column, MaxLength, Repo, TrainOn
from .running import console, say


def inspect(
    repo: Repo,
    chat_file: Annotated[str, Argument(metavar="CHAT_FILE", help="A file of chats or blocks.")],
    row: Annotated[int, Option(min=1, help="Which row of the file to show.")] = 1,
    html: Annotated[Path | None, Option(help="Write a self-contained page instead.")] = None,
    column: Column = None,
    train_on: TrainOn = "assistant",
    max_length: MaxLength = None,
) -> None:
    """Show a conversation token by token, and what is trained."""
    from ..inspection import inspect_file

    view = inspect_file(
        repo, chat_file, row=row, column=column, train_on=train_on, max_length=max_length
    )
    if html is None:
        console.print(view)
    else:
        view.write_html(html)
        say(f"Wrote {html}")
