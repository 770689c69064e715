"""Time every interface beside its peers, and check that it gives the right ids.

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
from benchmarks import array_rows, processes, serving_rows, stress, tool_rows, training_rows
from benchmarks.report import Report
from benchmarks.subjects import ADOPTED, BUILT_IN, Bench, prepare
from benchmarks.targets import MAIN_MODELS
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


# They run in this order. Those beside the last release come first, so that it is as warm as ours.
MAIN_ROWS = {
    "prompt": Row(serving_rows.race_short_prompts),
    "growing": Row(serving_rows.race_growing_chats),
    "batch": Row(training_rows.race_batches),
    "own-tools": Row(tool_rows.race_own_tools, TOOL_MODELS),
    "agent-20": Row(partial(tool_rows.race_agent_chats, length=20), TOOL_MODELS),
    "agent": Row(partial(tool_rows.race_agent_chats, length=200), TOOL_MODELS),
    "agent-prompt": Row(tool_rows.race_agent_prompts, TOOL_MODELS),
    "linear": Row(tool_rows.race_long_agent_chats, TOOL_MODELS),
}
ROWS = MAIN_ROWS | {
    "shared-tools": Row(tool_rows.race_shared_tools, TOOL_MODELS),
    "arrays": Row(array_rows.race_arrays, engines=FASTOKENS),
    "other-batches": Row(training_rows.race_other_batches),
    "single": Row(training_rows.race_single_chats, engines=ENGINES),
    "untraceable": Row(training_rows.race_unkept_layouts, ADOPTED),
    "pairs": Row(training_rows.race_pairs, ADOPTED),
    "turns": Row(training_rows.race_turns, ADOPTED),
    "long-prompt": Row(serving_rows.race_long_prompts),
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
    main_table: Annotated[
        bool, typer.Option("--main", help=f"Only {', '.join(MAIN_ROWS)}, on the main models.")
    ] = False,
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
    rows = _choose_rows(row, main_table)
    given_chats, report, failed = _read_plain_chats(chats or []), Report(), False
    # As pip does on install. Or each timed process might compile our source, and never the peer's.
    compileall.compile_dir(Path(hf_tokenizers.__file__).parent, quiet=1)
    models = model or (MAIN_MODELS if main_table else MODELS)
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
    print(*sorted(report.list_misses()), sep="\n", file=sys.stderr)
    print(report.write_markdown())
    sys.exit(failed)


def _choose_rows(names: list[str] | None, main_table: bool) -> list[Row]:
    if names:
        return [row for name, row in ROWS.items() if name in names]
    if main_table:
        return list(MAIN_ROWS.values())
    return [row for row in ROWS.values() if not row.on_request]


def _run_row(row: Row, bench: Bench, report: Report, profile: bool) -> None:
    if bench.engine == "auto":  # What it does depends on how much text it has seen.
        bench.forget()
    if bench.writer.is_running_low:  # The same paragraphs are new to a new tokenizer.
        bench.start_over(Writer(bench.writer.seed + 1))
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
