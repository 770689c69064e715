"""The one reader of chat files, behind every command that takes them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .files import ROW_SUFFIXES, TEXT_SUFFIXES, find_files, get_suffix, open_text
from .records import PIECE_BYTES, Record, read_pieces
from .rows import Message, RowError, RowParser, describe_unknown_shape, parse_blocks

OnError = Callable[[ValueError], None] | None

_PASSAGE_CHARACTERS = 2048


@dataclass(frozen=True)
class Row:
    """A chat, or the blocks of a page. `location` reads like `chats.jsonl, line 2`."""

    location: str
    messages: list[Message] | None = None
    blocks: list[str] | None = None
    labels: list[int] | None = None
    system: str | None = None  # From a column. It is also the first of `messages`.


def read_rows(
    sources: Sequence[str | Path],
    *,
    column: str | None = None,
    reply_role: str = "model",
    on_error: OnError = None,
) -> Iterator[Row]:
    """Stream the rows of files, folders and globs. A bad row raises ValueError with its place.

    `column` names the column that holds the messages or blocks. Pass the format's `reply_role`
    to have the role `model` read as `assistant` where the format has no use for that name.
    `on_error` is given each bad row's error in place of raising it. A damaged file still raises.
    """
    parser = RowParser(column, reply_role)
    for path in find_files(sources):
        for record in _read_records(path, column):
            try:
                yield _parse_row(record, parser.get_fields(record.load()), parser)
            except RowError as error:
                _report(record, error, on_error)


def read_row(
    source: str | Path, number: int, *, column: str | None = None, reply_role: str = "model"
) -> tuple[Row, bool]:
    """Parse one row alone, counted from 1. Also tells whether anything follows it."""
    parser, seen = RowParser(column, reply_role), 0
    records = (record for path in find_files([source]) for record in _read_records(path, column))
    for seen, record in enumerate(records, 1):
        if seen == number:
            try:
                row = _parse_row(record, parser.get_fields(record.load()), parser)
                return row, _has_more(records)
            except RowError as error:
                _report(record, error, None)
    raise ValueError(f"{source} has {seen:,} row{'s' * (seen != 1)}, so there is no row {number}")


def read_texts(
    sources: Sequence[str | Path], *, column: str | None = None, on_error: OnError = None
) -> Iterator[str]:
    """Stream the text of chats, blocks, `text` columns and plain text files."""
    parser = RowParser(column)
    for path in find_files(sources, ROW_SUFFIXES + TEXT_SUFFIXES):
        if get_suffix(path) in TEXT_SUFFIXES:
            yield from _read_passages(path)
            continue
        for record in _read_records(path, column):
            try:
                yield from _get_texts(record, parser)
            except RowError as error:
                _report(record, error, on_error)


def get_message_texts(message: Message) -> list[str]:
    """A message's reasoning, and its content or text parts."""
    content = message["content"]
    parts = [content] if isinstance(content, str) else content
    texts = [part.get("text") if isinstance(part, dict) else part for part in parts]
    return [text for text in (message.get("reasoning_content"), *texts) if isinstance(text, str)]


def _report(record: Record, error: RowError, on_error: OnError) -> None:
    located = RowError(error.cause, f"{record.location}: {error}")
    if on_error is None:
        raise located from None
    on_error(located)


def _has_more(records: Iterator[Record]) -> bool:
    try:
        return next(records, None) is not None
    except ValueError:  # Damage is reported when its row is asked for.
        return True


def _read_records(path: Path, column: str | None) -> Iterator[Record]:
    for piece in read_pieces(path, column):
        yield from piece


def _parse_row(record: Record, fields: dict[str, Any], parser: RowParser) -> Row:
    if chat := parser.parse_chat(fields):
        messages, system = chat
        opening = [{"role": "system", "content": system}] if system else []
        return Row(record.location, opening + messages, system=system)
    if "blocks" in fields:
        return Row(record.location, None, *parse_blocks(fields))
    raise describe_unknown_shape(fields)


def _get_texts(record: Record, parser: RowParser) -> list[str]:
    fields = parser.get_fields(record.load())
    try:
        row = _parse_row(record, fields, parser)
    except RowError as error:
        if error.cause == "unknown row shape" and isinstance(fields.get("text"), str):
            return [fields["text"]]
        raise
    return row.blocks or [text for each in row.messages or () for text in get_message_texts(each)]


def _read_passages(path: Path) -> Iterator[str]:
    """Runs of whole lines, so that a trainer sees newlines together with their indentation."""
    with open_text(path) as stream:
        while passage := stream.read(_PASSAGE_CHARACTERS):
            yield passage + stream.readline(PIECE_BYTES)
