"""The terminal view. Each span is a column: its text, a bar, and its ids."""

from collections.abc import Iterator, Sequence

from rich.cells import cell_len, chop_cells, set_cell_size
from rich.rule import Rule
from rich.text import Text

from ..terminal import as_text
from .spans import WHITESPACE_MARKS, Section, Span

# By whether a span is trained, and whether the template added it.
_BARS = {(True, False): "━", (False, False): "─", (True, True): "╍", (False, True): "┄"}
_STYLES = {"text": "", "control": "bold magenta", "marker": "magenta", "audio": "bold cyan"}
_INDENT = "  "

Column = tuple[Text, Text, Text]


def draw(
    title: str, summary: str, sections: Sequence[Section], notes: Sequence[str], width: int
) -> Iterator[Text | Rule]:
    yield _draw_heading(title, summary)
    yield Text.assemble(
        ("━━", "green"),
        " trained  ── untrained  ",
        ("╍╍", "green"),
        (" ┄┄", "dim"),
        " the same, but added by the template",
    )
    yield Text.assemble(
        ("[id]", _STYLES["control"]),
        " control token or marker  {} space  {} newline  {} tab".format(*WHITESPACE_MARKS.values()),
    )
    for section in sections:
        yield Text()
        if not section.spans:
            yield Rule(_draw_heading(section.title, section.detail), characters="═", style="dim")
            continue
        yield _draw_heading(section.title, section.detail)
        for row in _wrap(section.spans, max(width - len(_INDENT), 2)):
            for cells in zip(*row, strict=True):
                line = Text(_INDENT) + Text(" ").join(cells)
                line.rstrip()
                yield line
    for note in notes:
        yield Text("\n") + as_text(note, "yellow")


def _draw_heading(title: str, detail: str) -> Text:
    return Text.assemble(as_text(title, "bold"), (f"  ({detail})", "dim"))


def _wrap(spans: Sequence[Span], width: int) -> Iterator[list[Column]]:
    row: list[Column] = []
    used = 0
    for span in spans:
        for column in _draw_span(span, width):
            if row and used + len(column[1]) > width:
                yield row
                row, used = [], 0
            row.append(column)
            used += len(column[1]) + 1
    if row:
        yield row


def _draw_span(span: Span, width: int) -> Iterator[Column]:
    """One column, or several where the span is wider than the terminal."""
    texts, ids = chop_cells(span.visible_text, width), chop_cells(span.visible_ids, width)
    style = _STYLES[span.kind] or " ".join(["green"] * span.trained + ["dim"] * span.is_added)
    bar, bar_style = _BARS[span.trained, span.is_added], "green" if span.trained else "dim"
    for label in chop_cells(f"{span.label}:", width) if span.label else ():
        yield Text(label, "reverse blue"), Text(" " * len(label)), Text(" " * len(label))
    for at in range(max(len(texts), len(ids))):
        above, below = ("".join(lines[at : at + 1]) for lines in (texts, ids))
        size = max(cell_len(above), len(below))
        top = Text(set_cell_size(above, size), style)
        top.highlight_words(WHITESPACE_MARKS.values(), "dim")
        yield top, Text(bar * size, bar_style), Text(below.ljust(size), "dim")
