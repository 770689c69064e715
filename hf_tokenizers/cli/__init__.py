"""The `hf-tokenizers` command. Each command imports what it needs, so that help is instant."""

from typing import Annotated

import typer
from typer import Option

from .audit import audit
from .data import encode
from .inspection import inspect
from .publishing import build, push, verify
from .running import run
from .training import train

app = typer.Typer(
    help="Exact, safe and fast token ids for any chat model, from its own template.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (train, build, verify, push, inspect, encode, audit):
    app.command()(command)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"hf-tokenizers {version('hf-tokenizers')}")
        raise typer.Exit


@app.callback()
def _take_global_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    run(app)
