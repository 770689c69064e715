"""Arguments and options that several commands take."""

from typing import Annotated

from typer import Argument, Option

Repo = Annotated[str, Argument(metavar="REPO", help="A built repo: a folder or a Hub id.")]
Column = Annotated[str | None, Option(help="The column that holds the messages or blocks.")]
TrainOn = Annotated[str, Option(help="What is trained: assistant, last or all.")]
MaxLength = Annotated[int | None, Option(help="Drop whole exchanges to fit this many tokens.")]
Demo = Annotated[bool, Option("--demo", help="Make a small vocabulary on the spot.")]
Force = Annotated[bool, Option("--force", help="Change existing ids, or replace a template.")]
Public = Annotated[bool, Option("--public", help="Make a new repo public, not private.")]
DryRun = Annotated[bool, Option("--dry-run", help="List what a push would change.")]
CreatePr = Annotated[bool, Option("--create-pr", help="Open a pull request.")]
Branch = Annotated[str | None, Option(help="The branch to commit to, made if it is missing.")]
Trust = Annotated[
    bool,
    Option("--trust-remote-code", help="Run the repo's code even if it is not this package's."),
]
