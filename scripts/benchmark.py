"""Time every interface beside its peer, and check that both give the same ids.

Needs the `dev` extra, npm and Linux. It prints Markdown: a table, then notes.
"""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from benchmarks import processes, stress
from benchmarks.interfaces import Interfaces
from benchmarks.subjects import NAMES, Subject, prepare
from benchmarks.timing import Result
from fetch_test_vocabularies import fetch

METHODS = ("batch", "single", "step", "prompt", "response", "blocks")
PARTS = (*METHODS, "load", "dataset", "commands", "scale", "stress")
ENGINES = ("fastokens", "reference")


def main(
    part: Annotated[list[str] | None, typer.Option(help=", ".join(PARTS))] = None,
    vocabulary: Annotated[list[str] | None, typer.Option(help=", ".join(NAMES))] = None,
    engine: Annotated[list[str] | None, typer.Option(help=", ".join(ENGINES))] = None,
    megabytes: Annotated[int, typer.Option(help="The size of the dataset.")] = 100,
    seed: Annotated[int, typer.Option(help="Another seed gives other text.")] = 0,
) -> None:
    """Each option may be repeated. By default, everything runs."""
    parts, names, engines = (
        _choose(part, PARTS),
        _choose(vocabulary, NAMES),
        _choose(engine, ENGINES),
    )
    print("| Vocabulary | Engine | Interface | Peer | Our CPU ms | CPU ratio | Wall ratio | |")
    print("|---|---|---|---|--:|--:|--:|---|")
    notes: list[str] = []
    with TemporaryDirectory() as folder:
        scratch = Path(folder)
        for name in names:
            subject = prepare(name, scratch)
            for each in engines if set(parts) & set(METHODS) else ():
                for key, time_part in Interfaces(subject, each, seed).list_parts().items():
                    _print_rows(subject, each, time_part() if key in parts else ())
            if "load" in parts and name != "pulpie":
                _print_rows(subject, "auto", processes.time_loading(subject))
            if "dataset" in parts and name in ("qwen3", "gemma3"):
                results = processes.time_dataset(subject, megabytes, seed, scratch)
                _print_rows(subject, "auto", results)
            if "scale" in parts and name == "qwen3":
                notes += processes.describe_scale(subject, seed, scratch)
            for each in engines if "stress" in parts and name in ("qwen3", "gemma3", "gpt") else ():
                notes += (
                    f"{name}, {each}, {line}" for line in stress.describe_growth(subject, each)
                )
        if "commands" in parts:
            notes += processes.describe_commands(fetch("gemma3"), scratch)
    print("", *(f"- {note}" for note in notes), sep="\n")


def _choose(given: list[str] | None, known: tuple[str, ...]) -> list[str]:
    if unknown := set(given or ()) - set(known):
        raise typer.BadParameter(f"{', '.join(unknown)} is not one of {', '.join(known)}")
    return given or list(known)


def _print_rows(subject: Subject, engine: str, results: Iterable[Result]) -> None:
    for result in results:
        theirs, ours = result.theirs, result.ours
        figures = (
            f"{ours.cpu * 1000:.1f} | {theirs.cpu / ours.cpu:.2f} | {theirs.wall / ours.wall:.2f}"
        )
        cells = (subject.name, engine, result.interface, result.peer, figures, result.note)
        print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    typer.run(main)
