"""The result of an inspection, which shows itself wherever it is put."""

from dataclasses import dataclass
from io import StringIO
from pathlib import Path

from rich.console import Console, ConsoleOptions, RenderResult

from ..data.reading import expand_home
from . import page, text
from .spans import Section


@dataclass(frozen=True, repr=False)
class Inspection:
    title: str
    summary: str
    sections: list[Section]
    notes: list[str]

    def write_html(self, path: str | Path) -> None:
        """Write one page that needs no other file and runs no script."""
        path = expand_home(path)
        if path.exists() and path.resolve().suffix.lower() not in (".html", ".htm"):
            raise ValueError(f"{path} exists and is not an .html file. Give the page another name.")
        path.write_text(page.wrap_in_page(self.title, self._repr_html_()), "utf-8")

    def _repr_html_(self) -> str:
        return page.draw(self.title, self.summary, self.sections, self.notes)

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        return text.draw(self.title, self.summary, self.sections, self.notes, options.max_width)

    def __repr__(self) -> str:
        output = StringIO()
        Console(file=output, color_system=None, force_jupyter=False).print(self)
        return output.getvalue().rstrip()
