"""The `train` command."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from .options import Column, Config, Map, Split
from .running import say


def train(
    family: Annotated[str, Argument(metavar="FAMILY", help="velqora or gpt.")],
    corpus: Annotated[list[str], Argument(metavar="CORPUS...", help="Text or chat files.")],
    out: Annotated[Path, Option(help="The folder for the vocabulary.")],
    vocab_size: Annotated[int | None, Option(help="Default: 32000 velqora, 28000 gpt.")] = None,
    special_token: Annotated[
        list[str] | None, Option(help="Add this control token, such as <|tool|>. Can be repeated.")
    ] = None,
    reserve: Annotated[int, Option(metavar="N", help="Add N spare control tokens.")] = 0,
    column: Column = None,
    columns: Map = None,
    split: Split = None,
    config: Config = None,
    on_error: Annotated[str, Option(help="At a bad row: stop, or skip and count it.")] = "stop",
    force: Annotated[bool, Option("--force", help="Replace the vocabulary there.")] = False,
) -> None:
    """Train a vocabulary."""
    from ..data.reading import parse_map, read_texts
    from ..training import train_vocabulary

    skipped = 0

    def skip(error: ValueError) -> None:
        nonlocal skipped
        skipped += 1
        if skipped == 1:
            say(f"First row skipped: {error}")

    if on_error not in ("stop", "skip"):
        raise ValueError(f"--on-error is {on_error!r}. Use stop or skip.")
    family = family.lower()
    texts = read_texts(
        corpus,
        column=column,
        columns=parse_map(columns),
        split=split,
        config=config,
        on_error=skip if on_error == "skip" else None,
    )
    made = train_vocabulary(
        family,
        texts,
        out,
        vocab_size=vocab_size,
        special_tokens=special_token or (),
        reserve=reserve,
        progress=True,
        force=force,
    )
    if skipped:
        say(f"Rows skipped: {skipped:,}.")
    say(f"Wrote {made.path}, with {made.size:,} tokens.")
    say(f"Next: hf-tokenizers build {family} --source {shlex.quote(str(made.path.parent))}")
