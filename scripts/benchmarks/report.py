"""The benchmark's results, as they come and as Markdown tables."""

import os
import platform
import re
import sys
from collections import defaultdict
from importlib.metadata import version
from pathlib import Path

from .subjects import ADOPTED, Bench
from .targets import find_target
from .timing import Result

_ENGINES = {
    "fastokens": "with fastokens",
    "auto": "with the default setting",
    "reference": "on the reference engine",
}
Table = dict[tuple[str, str], dict[str, Result]]  # For each work and peer, by model.
_PACKAGES = ("transformers", "tokenizers", "fastokens", "trl", "renderers", "datasets")


class Report:
    def __init__(self) -> None:
        self._tables: dict[str, Table] = defaultdict(lambda: defaultdict(dict))
        self._notes: list[str] = []
        self.misses: list[str] = []

    def add(self, bench: Bench, result: Result | str) -> None:
        if isinstance(result, str):
            self._notes.append(result)
            print(result, file=sys.stderr)
            return
        name, theirs, ours = bench.subject.name, result.theirs, result.ours
        title = f"{'Stock models' if name in ADOPTED else 'Families'} {_ENGINES[bench.engine]}"
        self._tables[title][result.work, result.peer][name] = result
        ratio = theirs.cpu / ours.cpu
        if ratio < (target := find_target(result, name, bench.engine)):
            where = f"{result.work} | {result.peer} | {name}, {bench.engine}"
            self.misses.append(f"Under its target: {where} | {ratio:.2f}x against {target:.2g}x")
        print(
            f"{name:12} {bench.engine:9} {ratio:6.2f}x (wall {theirs.wall / ours.wall:6.2f}x) "
            f"{result.work} | {result.peer} | {ours.cpu * 1000:.0f} ms against "
            f"{theirs.cpu * 1000:.0f} | {result.note}",
            file=sys.stderr,
        )

    def write_markdown(self) -> str:
        tables = (f"### {title}\n\n{_write_table(table)}" for title, table in self._tables.items())
        parts = [_describe_machine(), *tables]
        if self._notes:
            parts.append("### Other measures\n\n" + "\n".join(f"- {note}" for note in self._notes))
        return "\n\n".join(parts)


def _describe_machine() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    processor = f"{os.cpu_count()} cores of {names[0] if names else platform.machine()}"
    return f"Measured on {processor}, with Python {platform.python_version()},\n{packages}."


def _write_table(table: Table) -> str:
    models = list(dict.fromkeys(model for results in table.values() for model in results))
    rows = [
        ["Work", "Peer", *models],
        ["---", "---", *("--:" for _ in models)],
        *([*key, *(_write_cell(found.get(m)) for m in models)] for key, found in table.items()),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _write_cell(result: Result | None) -> str:
    if result is None:
        return ""
    cpu, wall = result.theirs.cpu / result.ours.cpu, result.theirs.wall / result.ours.wall
    return _round(cpu) + f" ({_round(wall)})" * (not 0.8 < wall / cpu < 1.25)


def _round(ratio: float) -> str:
    return f"{ratio:.{0 if ratio >= 10 else 1 if ratio >= 2 else 2}f}"
