"""Arguments and options that several commands take."""

import json
from typing import Annotated, Any

from typer import Argument, Option

Repo = Annotated[str, Argument(metavar="REPO", help="A built repo: a folder or a Hub id.")]
Column = Annotated[str | None, Option(help="The column that holds the messages or blocks.")]
TrainOn = Annotated[str, Option(help="What is trained: assistant, last or all.")]
MaxLength = Annotated[int | None, Option(help="Drop whole exchanges to fit this many tokens.")]
Demo = Annotated[bool, Option("--demo", help="Make a small vocabulary on the spot.")]
Force = Annotated[bool, Option("--force", help="Replace a template or code that is there.")]
DifferentIds = Annotated[
    bool,
    Option("--allow-different-ids", help="Accept other ids than the model was trained on."),
]
Public = Annotated[bool, Option("--public", help="Make a new repo public, not private.")]
DryRun = Annotated[bool, Option("--dry-run", help="List what a push would change.")]
CreatePr = Annotated[bool, Option("--create-pr", help="Open a pull request.")]
Branch = Annotated[str | None, Option(help="The branch to commit to, made if it is missing.")]
Trust = Annotated[
    bool,
    Option("--trust-remote-code", help="Run the repo's code even if it is not this package's."),
]
Map = Annotated[
    str | None,
    Option("--map", metavar="user=COLUMN,assistant=COLUMN", help="Name the columns to read."),
]
Split = Annotated[str | None, Option(help="The split of a folder or Hub dataset, or all.")]
Config = Annotated[str | None, Option(help="The config of a Hub dataset.")]
Drop = Annotated[
    list[str] | None,
    Option(metavar="FIELD", help="Accept the loss of a field, such as reasoning. Repeatable."),
]
AllowSpecial = Annotated[
    list[str] | None,
    Option(metavar="TOKEN", help="Let text become this control token. Repeatable."),
]
Model = Annotated[str, Argument(metavar="MODEL", help="A folder or a Hub id, stock or built.")]
TextUnit = Annotated[str, Option(help="A document in a text file: file, paragraph or line.")]
SplitTurns = Annotated[
    bool, Option("--split-turns", help="Split every chat whose history the template rewrites.")
]
Date = Annotated[
    str | None, Option(metavar="YYYY-MM-DD", help="Today, for a template that writes it.")
]
CutReplies = Annotated[bool, Option("--cut-replies", help="Also cut into a reply.")]
TemplateOption = Annotated[
    list[str] | None,
    Option("--option", metavar="KEY=VALUE", help="An option of the chat template. Repeatable."),
]


def parse_drop(values: list[str] | None) -> list[str]:
    """`--drop a,b` is `--drop a --drop b`."""
    return [name.strip() for value in values or () for name in value.split(",") if name.strip()]


def parse_template_options(values: list[str] | None) -> dict[str, Any]:
    """A value is JSON where it can be, since to a template the text "false" would be true."""
    options = {}
    for key, equals, text in (value.partition("=") for value in values or ()):
        if not (key and equals):
            raise ValueError(f"--option is {key + equals + text!r}. Write it as KEY=VALUE.")
        try:
            options[key] = json.loads(text.lower() if text.lower() in ("true", "false") else text)
        except ValueError, RecursionError:
            options[key] = text
    return options
