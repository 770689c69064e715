"""The benchmark's results, as they come and as Markdown tables."""

import sys
from collections import defaultdict

from .subjects import ADOPTED, Bench
from .targets import find_target
from .timing import Result

_ENGINES = {
    "fastokens": "with fastokens",
    "auto": "with the default setting",
    "reference": "on the reference engine",
}
Table = dict[tuple[str, str], dict[str, float]]  # For each work and peer, each model's ratio.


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
        self._tables[title][result.work, result.peer][name] = ratio = theirs.cpu / ours.cpu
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
        parts = [f"### {title}\n\n{_write_table(table)}" for title, table in self._tables.items()]
        if self._notes:
            parts.append("### Other measures\n\n" + "\n".join(f"- {note}" for note in self._notes))
        return "\n\n".join(parts)


def _write_table(table: Table) -> str:
    models = list(dict.fromkeys(model for ratios in table.values() for model in ratios))
    rows = [
        ["Work", "Peer", *models],
        ["---", "---", *("--:" for _ in models)],
        *([*key, *(_round(ratios.get(m)) for m in models)] for key, ratios in table.items()),
    ]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _round(ratio: float | None) -> str:
    if ratio is None:
        return ""
    return f"{ratio:.{0 if ratio >= 10 else 1 if ratio >= 2 else 2}f}"
