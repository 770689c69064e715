"""The benchmark's results, as they come and as Markdown tables."""

import os
import platform
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from .subjects import ADOPTED, Bench
from .targets import MAIN_MODELS, Target, find_target
from .timing import Result

_ENGINES = {
    "fastokens": "with fastokens",
    "auto": "with the default setting",
    "reference": "on the reference engine",
}
_PACKAGES = ("transformers", "tokenizers", "fastokens", "trl", "renderers", "datasets")
Table = dict[str, dict[str, Result]]  # For each work, by model.


class Contest(NamedTuple):
    """One work against one peer, on one engine."""

    work: str
    peer: str
    engine: str

    @property
    def target(self) -> Target:
        return find_target(*self)


class Report:
    def __init__(self) -> None:
        self._tables: dict[str, Table] = defaultdict(lambda: defaultdict(dict))
        self._ratios: dict[Contest, dict[str, float]] = defaultdict(dict)  # By model.
        self._notes: list[str] = []

    def add(self, bench: Bench, result: Result | str) -> None:
        if isinstance(result, str):
            self._notes.append(result)
            print(result, file=sys.stderr)
            return
        model = bench.subject.name
        kind = "Stock models" if model in ADOPTED else "Families"
        self._tables[f"{kind} {_ENGINES[bench.engine]}"][result.work][model] = result
        figures = [f"{result.ours.cpu * 1000:.0f} ms"]
        for peer in result.peers:
            ratio = result.cpu_ratio(peer)
            self._ratios[Contest(result.work, peer, bench.engine)][model] = ratio
            figures.append(f"{peer} {ratio:.2f}x")
        print(f"{model:12} {bench.engine:9} {result.work}:", " | ".join(figures), file=sys.stderr)

    def list_misses(self) -> Iterator[str]:
        for contest, ratios in self._ratios.items():
            target = contest.target
            where = " | ".join(contest)
            kind = "target (binding)" if target.is_binding else "target"
            for model, ratio in ratios.items():
                if ratio < (wanted := target.get_ratio(model)):
                    yield f"Under its {kind}: {where} | {model} {ratio:.2f}x against {wanted:.2g}x"
            mean = _find_mean(ratios)
            if mean is not None and mean < target.mean:
                yield f"Under its target: {where} | mean {mean:.2f}x against {target.mean:.2g}x"

    def write_markdown(self) -> str:
        parts = [_describe_machine()]
        if rows := list(self._list_main_rows()):
            head = ["Work", "Peer", "Geometric mean", "Target", "Lowest", "Binding"]
            title = f"### With fastokens, over {', '.join(MAIN_MODELS)}"
            parts += [title, _write_rows(head, rows)]
        for title, table in self._tables.items():
            parts += [f"### {title}", _write_table(table)]
        if self._notes:
            parts += ["### Other measures", "\n".join(f"- {note}" for note in self._notes)]
        return "\n\n".join(parts)

    def _list_main_rows(self) -> Iterator[list[str]]:
        for contest, ratios in self._ratios.items():
            target = contest.target
            mean = _find_mean(ratios)
            is_main = contest.engine == "fastokens" and (target.mean or target.is_binding)
            if mean is None or not is_main:
                continue
            lowest = min(ratios[model] for model in MAIN_MODELS if model not in target.exempt)
            figures = [_round(mean), _write_goal(target.mean), _round(lowest)]
            yield [contest.work, contest.peer, *figures, _write_goal(target.each)]


def _find_mean(ratios: dict[str, float]) -> float | None:
    """None unless all the main models have run."""
    if not ratios.keys() >= set(MAIN_MODELS):
        return None
    return geometric_mean(ratios[model] for model in MAIN_MODELS)


def _describe_machine() -> str:
    names = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    packages = ", ".join(f"{name} {version(name)}" for name in _PACKAGES)
    processor = f"{os.cpu_count()} cores of {names[0] if names else platform.machine()}"
    return f"Measured on {processor}, with Python {platform.python_version()},\n{packages}."


def _write_table(table: Table) -> str:
    """A line for each work, with its peers side by side."""
    models = list(dict.fromkeys(model for results in table.values() for model in results))
    rows = []
    for work, results in table.items():
        peers = list(dict.fromkeys(peer for result in results.values() for peer in result.peers))
        cells = [_write_cell(results.get(model), peers) for model in models]
        rows.append([work, " / ".join(peers), *cells])
    return _write_rows(["Work", "Peers", *models], rows)


def _write_rows(head: list[str], rows: list[list[str]]) -> str:
    rule = ["---", "---", *("--:" for _ in head[2:])]
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, rule, *rows))


def _write_cell(result: Result | None, peers: list[str]) -> str:
    if result is None:
        return ""
    return " / ".join(_write_ratio(result, peer) for peer in peers)


def _write_ratio(result: Result, peer: str) -> str:
    if peer not in result.peers:
        return "-"
    cpu = result.cpu_ratio(peer)
    wall = result.wall_ratio(peer)
    if 0.8 < wall / cpu < 1.25:
        return _round(cpu)
    return f"{_round(cpu)} ({_round(wall)})"


def _write_goal(ratio: float) -> str:
    return f"{ratio:g}" if ratio else ""


def _round(ratio: float) -> str:
    if ratio >= 10:
        return f"{ratio:.0f}"
    return f"{ratio:.1f}" if ratio >= 3 else f"{ratio:.2f}"
