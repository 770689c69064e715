"""What an encoding job found: counts that add up over shards, and their display."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields
from typing import Any

import numpy as np
from rich.bar import Bar
from rich.console import Console
from rich.table import Table
from rich.text import Text

from ...terminal import as_text
from .options import KINDS

_PERCENTILES = {"min": 0, "p50": 50, "p90": 90, "p99": 99, "max": 100}
_MAX_UNREAD_NAMES = 50  # Each row may have keys of its own.


@dataclass
class Counts:
    """Rows are those of the input. Output rows differ from them by packing or chunking."""

    rows_read: int = 0
    rows_written: int = 0
    rows_split: int = 0
    rows_cut: int = 0
    empty_rows: int = 0  # Documents with no text, which give no output row.
    rows_with_control_strings: int = 0
    rows_with_misnamed_replies: int = 0
    output_rows: int = 0
    tokens: int = 0
    trained_tokens: int = 0
    dropped_tokens: int = 0
    tool_tokens: int = 0
    reasoning_tokens: int = 0
    reply_tokens: int = 0
    lengths: Counter[int] = field(default_factory=Counter)
    rejected_by_cause: Counter[str] = field(default_factory=Counter)
    first_rejections: dict[str, str] = field(default_factory=dict)
    unread_columns: list[str] = field(default_factory=list)
    unread_keys: list[str] = field(default_factory=list)  # Of messages.

    @property
    def rows_rejected(self) -> int:
        return self.rejected_by_cause.total()

    def add(self, later: Counts) -> None:
        for name in _TOTALS:
            setattr(self, name, getattr(self, name) + getattr(later, name))
        self.lengths.update(later.lengths)
        self.rejected_by_cause.update(later.rejected_by_cause)
        self.first_rejections = later.first_rejections | self.first_rejections
        self.add_unread(later.unread_columns, later.unread_keys)

    def add_unread(self, columns: Iterable[str] = (), keys: Iterable[str] = ()) -> None:
        self.unread_columns = sorted({*self.unread_columns, *columns})[:_MAX_UNREAD_NAMES]
        self.unread_keys = sorted({*self.unread_keys, *keys})[:_MAX_UNREAD_NAMES]

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Counts:
        """The inverse of `vars(counts)` written as JSON."""
        counts = cls(**saved)
        counts.lengths = Counter({int(length): n for length, n in saved["lengths"].items()})
        counts.rejected_by_cause = Counter(saved["rejected_by_cause"])
        return counts


_TOTALS = [each.name for each in fields(Counts) if each.type is int]


@dataclass
class Report(Counts):
    """The counts of a whole job. With no `out`, rows written are those that would be."""

    kind: str = "chat"
    out: str | None = None
    rejects_file: str | None = None
    packed_length: int | None = None
    warnings: list[str] = field(default_factory=list)

    def to_dict(self) -> dict[str, Any]:
        capacity = self.output_rows * (self.packed_length or 0)
        return {
            "kind": self.kind,
            **{name: getattr(self, name) for name in _TOTALS},
            "rows_rejected": self.rows_rejected,
            "rejected_by_cause": dict(self.rejected_by_cause.most_common()),
            "first_rejections": dict(sorted(self.first_rejections.items())),
            "trained_share": self.trained_tokens / self.tokens if self.tokens else 0.0,
            "packing_efficiency": self.tokens / capacity if capacity else None,
            "length_percentiles": _find_percentiles(self.lengths),
            "length_histogram": _make_histogram(self.lengths),
            "warnings": self.warnings,
            "out": self.out,
            "rejects_file": self.rejects_file,
        }


def print_report(report: Report, console: Console) -> None:
    summary = report.to_dict()
    totals = Table.grid(padding=(0, 2))
    totals.add_column()
    totals.add_column(justify="right")
    totals.add_column(style="dim")
    share = f"{summary['trained_share']:.1%}"
    for name, count, note in [
        ("Rows read", report.rows_read, f"each is {KINDS[report.kind]}"),
        ("Rows written" if report.out else "Rows accepted", report.rows_written, ""),
        ("Rows rejected", report.rows_rejected, ""),
        ("Rows split", report.rows_split, "each became several output rows"),
        ("Rows cut", report.rows_cut, f"{report.dropped_tokens:,} tokens dropped"),
        ("Rows with control strings", report.rows_with_control_strings, "encoded as plain text"),
        ("Output rows", report.output_rows, ""),
        ("Tokens", report.tokens, ""),
        ("Trained tokens", report.trained_tokens, share),
    ]:
        totals.add_row(name, f"{count:,}", note if count else "")
    for name, count in [
        ("Tokens in replies", report.reply_tokens),
        ("Tokens in reasoning", report.reasoning_tokens),
        ("Tokens in tools, calls and results", report.tool_tokens),
    ]:
        if count:
            totals.add_row(name, f"{count:,}", f"{count / report.tokens:.1%}")
    if summary["packing_efficiency"] is not None:
        totals.add_row("Packing efficiency", f"{summary['packing_efficiency']:.1%}")
    console.print(totals)

    if report.lengths:
        marks = (f"{name} {length:,}" for name, length in summary["length_percentiles"].items())
        console.print(Text(f"\nLength in tokens: {', '.join(marks)}"))
        console.print(_draw_histogram(summary["length_histogram"]))
    for cause, count in report.rejected_by_cause.most_common():
        _print_line(console, f"Rejected, {cause}: {count:,}", "red")
        console.print(as_text(f"  first: {report.first_rejections[cause]}"), soft_wrap=True)
    for warning in report.warnings:
        _print_line(console, f"Warning: {warning}", "yellow")
    if report.rejects_file:
        _print_line(console, f"The rejected rows are in {report.rejects_file}")
    if report.out:
        _print_line(console, f"The dataset is in {report.out}")
    elif report.rows_written:
        _print_line(console, "Nothing was written. Add --out DIR to save the dataset.")


def _find_percentiles(lengths: Counter[int]) -> dict[str, int]:
    if not lengths:
        return {}
    values = np.percentile(
        list(lengths),
        list(_PERCENTILES.values()),
        weights=list(lengths.values()),
        method="inverted_cdf",
    )
    return dict(zip(_PERCENTILES, map(int, values), strict=True))


def _make_histogram(lengths: Counter[int]) -> list[dict[str, int]]:
    """Bins that end at powers of two, as context lengths do."""
    bins: Counter[int] = Counter()
    for length, count in lengths.items():
        bins[(length - 1).bit_length()] += count
    powers = range(min(bins), max(bins) + 1) if bins else ()
    return [{"min": 2**power // 2 + 1, "max": 2**power, "rows": bins[power]} for power in powers]


def _draw_histogram(bins: list[dict[str, int]]) -> Table:
    table = Table.grid(padding=(0, 2))
    table.add_column(justify="right")
    table.add_column(justify="right")
    tallest = max(each["rows"] for each in bins)
    for each in bins:
        bar = Bar(tallest, 0, each["rows"], width=40)
        table.add_row(f"{each['min']:,}-{each['max']:,}", f"{each['rows']:,}", bar)
    return table


def _print_line(console: Console, line: str, style: str = "") -> None:
    console.print()
    console.print(as_text(line), style=style, soft_wrap=True)
