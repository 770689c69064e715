"""The result of an audit, as data and in a terminal."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from io import StringIO

from rich import box
from rich.cells import cell_len, chop_cells
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.table import Column, Table
from rich.text import Text

from ..terminal import as_text, count
from .chats import Chat, Json
from .findings import Finding, excerpt

JSON_VERSION = 1
_STYLES = {"fault": "bold red", "note": "yellow", "ignored": "dim"}
_SHOWN_DETAILS = 15  # All kinds of field fit.
_SHOWN_TOKENS = 5
_LABEL_WIDTH = 14


@dataclass(frozen=True)
class RowCounts:
    audited: int
    unreadable: int
    first_problem: str | None


@dataclass(frozen=True, repr=False)
class Audit:
    source: str
    findings: list[Finding]  # Faults first.
    template_has: list[str]
    is_adopted: bool = False
    rows: RowCounts | None = None
    against: str | None = None
    not_checked: str | None = None

    @property
    def faults(self) -> list[Finding]:
        """The findings that fail the audit."""
        return [each for each in self.findings if each.level == "fault" and not each.ignored]

    def to_dict(self) -> Json:
        return {
            "version": JSON_VERSION,
            "source": self.source,
            "against": self.against,
            "passed": not self.faults,
            "not_checked": self.not_checked,
            "template_has": self.template_has,
            "rows": self.rows and vars(self.rows),
            "findings": [
                vars(each) | {"example": each.example and each.example.to_dict()}
                for each in self.findings
            ],
        }

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        # The table comes last, where it is still on the screen when the command ends.
        for finding in self.findings:
            if not finding.ignored:
                yield from _explain(finding, options.max_width)
        if self.findings:
            yield self._tabulate()
        yield from map(as_text, self._conclude())

    def __repr__(self) -> str:
        output = StringIO()
        Console(file=output, color_system=None, force_jupyter=False).print(self)
        return output.getvalue().rstrip()

    def _tabulate(self) -> Table:
        table = Table("Level", Column("Name", no_wrap=True), "Finding", box=box.SIMPLE_HEAD)
        table.pad_edge = table.show_edge = False
        table.collapse_padding = True
        if self.rows:
            table.add_column("Rows", justify="right", no_wrap=True)
        for each in self.findings:
            level = "ignored" if each.ignored else each.level
            rows = ["" if each.rows is None else f"{each.rows:,}"] if self.rows else []
            table.add_row(Text(level, _STYLES[level]), each.name, each.summary, *rows)
        return table

    def _conclude(self) -> Iterator[str]:
        yield ""
        if self.template_has:
            yield f"The template has: {', '.join(self.template_has)}."
        if self.is_adopted:
            yield (
                "This repo was made by `hf-tokenizers build`. The findings are what its users get "
                "without trust_remote_code=True."
            )
        if self.not_checked:
            yield self.not_checked
        if self.rows:
            yield f"Audited {count(self.rows.audited, 'row')} of yours."
            if self.rows.unreadable:
                left_out = count(self.rows.unreadable, "row")
                yield f"Could not read {left_out} as chats. The first: {self.rows.first_problem}"
        if self.against and all(each.name != "differs-from-other" for each in self.findings):
            yield f"{self.against} gives the same ids for every chat that was tried."
        notes = sum(each.level == "note" and not each.ignored for each in self.findings)
        yield (
            f"{self.source} under stock transformers: {count(len(self.faults), 'fault')}, "
            f"{count(notes, 'note')}."
        )


def _explain(finding: Finding, width: int) -> Iterator[RenderableType]:
    yield Text.assemble(
        (finding.level, _STYLES[finding.level]), " ", (finding.name, "bold"), f": {finding.summary}"
    )
    lines = [
        (label.capitalize(), _list(items, _SHOWN_TOKENS if label == "tokens" else _SHOWN_DETAILS))
        for label, items in finding.details.items()
    ]
    if finding.example:
        described = enumerate(_describe_chat(finding.example))
        lines += [("" if number else "Chat", line) for number, line in described]
    lines += [("Stock gives", finding.stock_gives), ("What to do", finding.remedy)]
    if finding.rows:
        lines.append(("Your rows", f"{finding.rows:,}, the first at {finding.first_row}"))
    for label, text in lines:
        for number, line in enumerate(_wrap(as_text(text).plain, width - _LABEL_WIDTH)):
            heading = "" if number else f"  {label}"
            yield Text.assemble((heading.ljust(_LABEL_WIDTH), "dim"), line)
    yield Text()


def _wrap(text: str, width: int) -> Iterator[str]:
    """A rendered chat has few spaces, so a line may also end between two tokens."""
    line = ""
    for word in re.split(r"(?<= )|(?<=\\n)|(?<![ «\"])(?=<)", text):
        for piece in chop_cells(word, max(width, 2)):
            if line and cell_len(line + piece.rstrip()) > width:
                yield line.rstrip()
                line = ""
            line += piece
    yield line.rstrip()


def _list(items: list[str], shown: int) -> str:
    more = len(items) - shown
    return ", ".join(items[:shown]) + f", and {more:,} more" * (more > 0)


def _describe_chat(chat: Chat) -> Iterator[str]:
    """In brief. The JSON report has the whole of it."""

    def quote(value: object) -> str:
        return excerpt(json.dumps(value, ensure_ascii=False, default=str), 100, 40)

    if chat.tools:
        yield f"tools: {quote([tool.get('function', tool).get('name') for tool in chat.tools])}"
    if chat.documents:
        yield f"documents: {quote(chat.documents)}"
    for message in chat.messages:
        words = [quote(message.get("content"))]
        if reasoning := message.get("reasoning_content"):
            words.append(f"reasoning {quote(reasoning)}")
        for call in message.get("tool_calls") or ():
            function = call.get("function", call)
            words.append(f"calls {function.get('name')}({quote(function.get('arguments'))})")
        yield f"{message['role']}: {', '.join(words)}"
