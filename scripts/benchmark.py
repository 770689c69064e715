"""Time every interface beside its peer, and check that it gives the right ids.

Needs the `dev` extra, npm and Linux. Each result goes to stderr as it comes. At the end, stdout
gets the Markdown tables of docs/performance.md, and stderr the results that miss their target.
"""

import compileall
import sys
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer
from benchmarks import processes, serving_rows, stress, training_rows
from benchmarks.report import Report
from benchmarks.subjects import ADOPTED, BUILT_IN, Bench, prepare
from benchmarks.text import Chat, Writer
from benchmarks.timing import Race, Result

import hf_tokenizers
from hf_tokenizers.data.reading import read_rows

MODELS = (*ADOPTED, *BUILT_IN)
CHAT_MODELS = tuple(name for name in MODELS if name != "pulpie")
TOOL_MODELS = tuple(name for name in ADOPTED if name != "gemma3")
ENGINES = ("fastokens", "auto", "reference")
FASTOKENS, AUTO = ENGINES[:1], ENGINES[1:2]


@dataclass(frozen=True)
class Row:
    measure: Callable[[Bench], Iterator[Race | Result | str]]
    models: Sequence[str] = CHAT_MODELS
    engines: Sequence[str] = ENGINES[:2]  # Unless --engine is given.
    slow: bool = False  # Then it runs on the first model alone, unless --row and --model are given.
    on_request: bool = False  # Then it runs only if --row names it.


ROWS = {
    "batch": Row(training_rows.race_batches),
    "arrays": Row(training_rows.race_arrays, engines=FASTOKENS),
    "shared-tools": Row(training_rows.race_shared_tools, TOOL_MODELS),
    "own-tools": Row(training_rows.race_own_tools, TOOL_MODELS),
    "agent": Row(training_rows.race_agent_chats, TOOL_MODELS),
    "single": Row(training_rows.race_single_chats, engines=ENGINES),
    "untraceable": Row(training_rows.race_untraceable, ADOPTED),
    "pairs": Row(training_rows.race_turns_and_pairs, ADOPTED),
    "prompt": Row(serving_rows.race_prompts),
    "growing": Row(serving_rows.race_growing_chats),
    "extend": Row(serving_rows.race_extending, TOOL_MODELS),
    "parse": Row(serving_rows.race_parsing, TOOL_MODELS, FASTOKENS),
    "decode": Row(serving_rows.race_decoding, engines=FASTOKENS),
    "blocks": Row(training_rows.race_blocks, ["pulpie"]),
    "switch": Row(training_rows.time_engine_switch, ("qwen3", "gemma3"), AUTO),
    "load": Row(processes.time_loading, (*ADOPTED, "gemma3-built"), AUTO),
    "job": Row(processes.time_dataset, engines=AUTO, slow=True),
    "shapes": Row(partial(stress.describe_shapes, count=40_000), ["qwen3"], FASTOKENS),
    "million-shapes": Row(
        partial(stress.describe_shapes, count=1_000_000), ["qwen3"], FASTOKENS, on_request=True
    ),
    "large": Row(stress.describe_growth, engines=ENGINES[::2], slow=True, on_request=True),
    "scale": Row(processes.describe_scale, engines=AUTO, slow=True, on_request=True),
    "commands": Row(processes.describe_commands, ADOPTED, AUTO, slow=True, on_request=True),
}


def main(
    row: Annotated[list[str] | None, typer.Option(help=", ".join(ROWS))] = None,
    model: Annotated[list[str] | None, typer.Option(help=", ".join(MODELS))] = None,
    engine: Annotated[list[str] | None, typer.Option(help=", ".join(ENGINES))] = None,
    chats: Annotated[
        list[Path] | None, typer.Option(help="A file of real chats, for the rows of plain chats.")
    ] = None,
    scale: Annotated[float, typer.Option(help="How much text, as a multiple of the usual.")] = 1,
    seed: Annotated[int, typer.Option(help="Another seed gives other text.")] = 0,
    profile: Annotated[bool, typer.Option(help="Profile our side. This spoils ratios.")] = False,
) -> None:
    """--row, --model, --engine and --chats may be repeated."""
    for given, known in ((row, ROWS), (model, MODELS), (engine, ENGINES)):
        if unknown := set(given or ()) - set(known):
            raise typer.BadParameter(f"{', '.join(unknown)} is not one of {', '.join(known)}")
    rows = [ROWS[name] for name in row] if row else [r for r in ROWS.values() if not r.on_request]
    given_chats, report, failed = _read_plain_chats(chats or []), Report(), False
    # As pip does on install. Or each timed process might compile our source, and never the peer's.
    compileall.compile_dir(Path(hf_tokenizers.__file__).parent, quiet=1)
    models = model or MODELS
    for name in models:
        takes_slow = name == models[0] or bool(row and model)
        chosen = [r for r in rows if name in r.models and (takes_slow or not r.slow)]
        if not chosen:
            continue
        with TemporaryDirectory() as scratch:
            subject = prepare(name, Path(scratch))
            for each in engine or ENGINES:
                bench = Bench(subject, each, Writer(seed), scale, given_chats)
                for chosen_row in (r for r in chosen if engine or each in r.engines):
                    try:
                        _run_row(chosen_row, bench, report, profile)
                    except Exception:  # One row's fault must not cost the others' results.
                        traceback.print_exc()
                        failed = True
    print(*sorted(report.misses), sep="\n", file=sys.stderr)
    print(report.write_markdown())
    sys.exit(failed)


def _run_row(row: Row, bench: Bench, report: Report, profile: bool) -> None:
    if bench.engine == "auto":  # What it does depends on how much text it has seen.
        bench.forget()
    if bench.writer.is_half_used:  # The same paragraphs are new to a new tokenizer.
        bench.writer = Writer(bench.writer.seed + 1)
        bench.forget()
    for item in row.measure(bench):
        if isinstance(item, Race):
            bench.wake_engines()
            item = item.run(profile)
        report.add(bench, item)


def _read_plain_chats(files: list[Path]) -> list[Chat]:
    """Those that every model takes: a user and an assistant in turn, with text alone."""

    def is_plain(chat: Chat) -> bool:
        expected = [("user", "assistant")[at % 2] for at in range(len(chat) + len(chat) % 2)]
        has_text_alone = all(m.keys() == {"role", "content"} and m["content"] for m in chat)
        return has_text_alone and [message["role"] for message in chat] == expected

    rows = (row for file in files for row in read_rows([file]))
    found = [row.messages for row in rows if row.messages and is_plain(row.messages)]
    if files and not found:
        raise typer.BadParameter("these files hold no plain chat", param_hint="--chats")
    return found


if __name__ == "__main__":
    typer.run(main)
