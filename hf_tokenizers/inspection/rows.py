"""One row of any kind, taken through the dataset job's steps: the view is what `encode` writes."""

import datetime
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..data.job.encoders import Entry
from ..data.job.options import Options, check_date
from ..data.job.report import Counts
from ..data.job.shards import ENCODERS
from ..data.job.tokenizers import get_reply_role, takes_blocks
from ..data.reading import Row, read_row
from ..data.reading.records import Record
from ..loading import load
from ..runtime.chat_messages import dump_tools, read_tools
from ..runtime.chat_values import as_list, as_names
from ..runtime.plain_text import ChatError
from ..runtime.tokenization_base import FamilyMixin
from .blocks import show_blocks
from .chats import show_chat, show_replies
from .documents import show_document
from .view import Inspection


def inspect_chat(
    tokenizer: Any,
    conversation: Any,
    *,
    chosen: Any = None,
    rejected: Any = None,
    tools: Any = None,
    documents: Any = None,
    train_on: str = "assistant",
    max_length: int | None = None,
    cut_replies: bool = False,
    split_turns: bool = False,
    drop: Iterable[str] | str = (),
    allowed_special: Iterable[str] | str = (),
    **template_options: Any,
) -> Inspection:
    """A chat as it is trained, or as a prompt if it has no reply, to check ids and labels by eye.

    With `chosen` and `rejected`, the chat is the prompt of a preference pair. Pulpie takes a list
    of blocks. Print the result, or leave it as a notebook cell's value.
    """
    tokenizer = _as_installed_class(tokenizer)
    given = conversation if isinstance(conversation, Mapping) else {"messages": conversation}
    items = as_list(given.get("messages"))
    row = Row("chat", items, chat_template_kwargs=given.get("chat_template_kwargs"))
    if items and isinstance(items[0], str):
        row = Row("blocks", blocks=items)
    if tools := dump_tools(given.get("tools") or tools):
        row.tools = read_tools(tools)
    row.documents = given.get("documents") or documents
    if (chosen is None) != (rejected is None):
        raise ValueError("a preference pair needs both chosen and rejected")
    if chosen is not None:
        row = replace(row, kind="pair", chosen=chosen, rejected=rejected)
    options = Options(
        train_on=train_on,
        max_length=max_length,
        cut_replies=cut_replies,
        split_turns=split_turns,
        drop=sorted(as_names(drop)),
        allowed_special=sorted(as_names(allowed_special)),
        template_options=template_options,
    )
    return _show(tokenizer, row, options)


def inspect_file(
    model: str | Path,
    data: str | Path,
    *,
    row: int = 1,
    split: str | None = None,
    config: str | None = None,
    date: str | None = None,
    **encode_options: Any,
) -> Inspection:
    """One row of a dataset, counted from 1. `encode_options` are those of `encode_dataset`."""
    if row < 1:
        raise ValueError(f"row is {row}, but rows are counted from 1")
    options, date = Options(**encode_options), date and check_date(date)
    tokenizer = load(model)
    reading = vars(options.for_reading(get_reply_role(tokenizer)))
    found, has_more = read_row(data, row, split=split, config=config, **reading)
    try:
        view = _show(tokenizer, found, options, date, is_from_file=True)
    except ChatError as error:
        (entry := _as_entry(found)).reject(error)  # It names the command's options, not Python's.
        raise ValueError(f"{found.location}: {entry.error}") from None
    more = f"This is row {row}, and there are more: --row {row + 1} shows the next."
    return replace(view, title=found.location, notes=view.notes + [more] * has_more)


def _show(
    tokenizer: Any, row: Row, options: Options, date: str | None = None, is_from_file: bool = False
) -> Inspection:
    if takes_blocks(tokenizer):
        options.check_against("blocks")
        return show_blocks(tokenizer, row, options.max_length)
    if row.kind == "blocks":
        raise ChatError("these are blocks, which only pulpie takes; give a list of messages")
    options.check_against(row.kind)
    date = date or datetime.date.today().isoformat()
    job: Any = ENCODERS[row.kind](tokenizer, options, date, Counts())
    if row.kind == "text":
        return show_document(job, _as_entry(row))
    return show_chat(job, row, is_from_file) if row.kind == "chat" else show_replies(job, row)


def _as_entry(row: Row) -> Entry:
    return Entry(Record(Path(), None, None, None), row)


def _as_installed_class(tokenizer: Any) -> Any:
    """A tokenizer that a built repo's own code loaded has that repo's version of our classes."""
    if isinstance(tokenizer, FamilyMixin):
        return tokenizer
    if not hasattr(tokenizer, "build_chatml_ids"):  # The view would not show this tokenizer's ids.
        raise TypeError(
            f"a {type(tokenizer).__name__} cannot be inspected; load it with hf_tokenizers.load"
        )
    with TemporaryDirectory() as folder:
        tokenizer.save_pretrained(folder)
        return load(folder)
