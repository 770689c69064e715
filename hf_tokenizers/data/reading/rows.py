"""Streams of rows and texts, for the commands that read a dataset in one process."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from ...runtime.plain_text import REASONING_KEYS, ChatError
from . import records
from .columns import ReadOptions, RowParser
from .files import TEXT_SUFFIXES, get_suffix, open_text
from .pieces import read_records
from .records import Record
from .shapes import Row
from .sources import find_files
from .values import drop_nulls

OnError = Callable[[ValueError], None] | None

_PASSAGE_CHARACTERS = 2048


def read_rows(
    sources: Sequence[str | Path],
    *,
    split: str | None = None,
    config: str | None = None,
    on_error: OnError = None,
    **options: Any,
) -> Iterator[Row]:
    """Stream the rows of files, folders, globs and Hub datasets. `options` are `ReadOptions`.

    A bad row raises ValueError with its place, or is given to `on_error`. A damaged file raises.
    """
    parser = RowParser(ReadOptions(**options))
    for record in read_records(find_files(sources, split, config).files, parser):
        try:
            yield _parse(record, parser)
        except ChatError as error:
            _report(error, on_error)


def read_row(
    source: str | Path,
    number: int,
    *,
    split: str | None = None,
    config: str | None = None,
    **options: Any,
) -> tuple[Row, bool]:
    """Parse one row alone, counted from 1. Also tells whether anything follows it."""
    parser, seen = RowParser(ReadOptions(**options)), 0
    found = read_records(find_files([source], split, config).files, parser)
    for seen, record in enumerate(found, 1):
        if seen == number:
            return _parse(record, parser), _has_more(found)
    raise ValueError(f"{source} has {seen:,} row{'s' * (seen != 1)}, so there is no row {number}")


def read_texts(
    sources: Sequence[str | Path],
    *,
    split: str | None = None,
    config: str | None = None,
    on_error: OnError = None,
    **options: Any,
) -> Iterator[str]:
    """Stream all the text of rows and of plain text files, to train a vocabulary on."""
    parser = RowParser(ReadOptions(**options), guards=False)  # No model is trained on these rows.
    for path in find_files(sources, split, config, with_text_files=True).files:
        if get_suffix(path) in TEXT_SUFFIXES:
            yield from _read_passages(path)
            continue
        for record in read_records([path], parser):
            try:
                yield from _list_texts(record, parser)
            except ChatError as error:
                _report(error, on_error)


def list_message_texts(message: Mapping[str, Any]) -> list[str]:
    """A message's reasoning, its content or text parts, and its calls."""
    content, calls = message.get("content"), message.get("tool_calls")
    texts = [message.get(key) for key in REASONING_KEYS]
    for part in content if isinstance(content, list) else [content]:
        texts.append(part.get("text", part.get("thinking")) if isinstance(part, dict) else part)
    if calls:
        texts.append(json.dumps(calls, ensure_ascii=False, default=str))
    return [text for text in texts if isinstance(text, str)]


def _parse(record: Record, parser: RowParser) -> Row:
    try:
        row = parser.parse(record.load())
    except ChatError as error:
        raise ChatError(f"{record.location}: {error}", error.cause) from None
    row.location = record.location
    return row


def _report(error: ChatError, on_error: OnError) -> None:
    if on_error is None:
        raise error
    on_error(error)


def _has_more(found: Iterator[Record]) -> bool:
    try:
        return next(found, None) is not None
    except ValueError:  # Damage is reported when its row is asked for.
        return True


def _list_texts(record: Record, parser: RowParser) -> list[str]:
    row = _parse(record, parser)
    if row.messages is None:
        return row.blocks if row.blocks is not None else [row.text or ""]
    if column := parser.options.column:  # A column of plain text is read without its question.
        data = record.load()
        cell = drop_nulls(data).get(column.lower()) if isinstance(data, dict) else None
        if isinstance(cell, str) and not isinstance(records.decode_json(cell), list):
            return [cell]
    messages = [*row.messages, *(row.chosen or ()), *(row.rejected or ()), *(row.completion or ())]
    return [text for message in messages for text in list_message_texts(message)]


def _read_passages(path: Path) -> Iterator[str]:
    """Runs of whole lines, so that a trainer sees newlines together with their indentation."""
    with open_text(path) as (stream, _):
        while passage := stream.read(_PASSAGE_CHARACTERS):
            yield passage + stream.readline(records.PIECE_BYTES)
