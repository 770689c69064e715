"""Users' text on its way to a terminal."""

from rich.text import Text


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def as_text(text: str, style: str = "") -> Text:
    """One line in which neither markup nor escape sequences take effect."""
    return Text("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text), style)
