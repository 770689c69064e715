"""The builder's ids and labels, divided by message or by chunk and block."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, pairwise
from pathlib import Path
from typing import Any

from ..data.reading import Row, read_row
from ..loading import load
from ..runtime.chat_messages import NO_MESSAGE, as_list, as_mapping
from ..runtime.tokenization_pulpie import SEP, Chunk
from ..runtime.vocabulary import IGNORED
from .spans import Section, SpanReader, count
from .view import Inspection


def inspect_chat(
    tokenizer: Any,
    messages_or_blocks: Any,
    *,
    train_on: str = "assistant",
    max_length: int | None = None,
) -> Inspection:
    """A chat as `encode_chat` encodes it, or as a prompt if it has no reply. For Pulpie, blocks
    as `pack_blocks` packs them. Print the result, or leave it as a notebook cell's value."""
    if not hasattr(tokenizer, "build_chatml_ids"):
        raise TypeError(
            f"a {type(tokenizer).__name__} has no id builder; load the repo with "
            "hf_tokenizers.load, or with trust_remote_code=True"
        )
    return _inspect(tokenizer, as_list(messages_or_blocks), None, train_on, max_length)


def inspect_file(
    repo: str | Path,
    chat_file: str | Path,
    *,
    row: int = 1,
    column: str | None = None,
    train_on: str = "assistant",
    max_length: int | None = None,
) -> Inspection:
    """One row of a file of chats or blocks, counted from 1."""
    if row < 1:
        raise ValueError(f"row is {row}, but rows are counted from 1")
    tokenizer = load(repo)
    reply_role = tokenizer.chat_format.reply_role if tokenizer.chat_format else ""
    found, has_more = read_row(chat_file, row, column=column, reply_role=reply_role)
    try:
        if found.messages and tokenizer.chat_format:
            _check_as_encode_does(tokenizer, found, train_on, max_length)
        items, first = found.messages or found.blocks or [], 0 if found.system else 1
        view = _inspect(tokenizer, items, found.labels, train_on, max_length, first)
    except ValueError as error:
        raise ValueError(f"{found.location}: {error}") from None
    more = f"This is row {row}, and there are more: --row {row + 1} shows the next."
    return replace(view, title=found.location, notes=view.notes + [more] * has_more)


def _check_as_encode_does(tokenizer: Any, row: Row, train_on: str, limit: int | None) -> None:
    """It numbers messages as the file does, and needs every codebook of Fish's audio."""
    encoder, messages = tokenizer.chat_encoder, (row.messages or [])[bool(row.system) :]
    chat = encoder.plan(messages, None, row.system)
    if not _is_prompt(chat, train_on):
        chat = encoder.plan(messages, train_on, row.system)
        encoder.encode_and_fit([chat], limit)
    if hasattr(tokenizer, "collect_codes"):
        tokenizer.collect_codes(chat)


def _is_prompt(chat: Any, train_on: str) -> bool:
    return train_on in ("assistant", "last") and not any(turn[0].is_reply for turn in chat.turns)


def _inspect(
    tokenizer: Any,
    items: list[Any],
    labels: list[int] | None,
    train_on: str,
    limit: int | None,
    first_number: int = 1,
) -> Inspection:
    if tokenizer.chat_format is None:
        if train_on != "assistant":
            raise ValueError("train_on is for chats, and pulpie labels blocks; leave it out")
        return _lay_out_blocks(tokenizer, items, labels, limit)
    if items and isinstance(items[0], str):
        raise ValueError("these are blocks, which only pulpie takes; give a list of messages")
    return _lay_out_chat(tokenizer, items, train_on, limit, first_number)


def _lay_out_chat(
    tokenizer: Any, messages: list[Any], train_on: str, max_length: int | None, first_number: int
) -> Inspection:
    encoder = tokenizer.chat_encoder
    chat = encoder.plan_prompt(messages)
    is_prompt = _is_prompt(chat, train_on)
    if not is_prompt:
        chat = encoder.plan(messages, train_on)
    planned = {turn[2] for turn in chat.turns}
    encoded = encoder.encode([chat], max_length)
    ids, trained = encoded.ids.tolist(), encoded.trained.tolist()
    indices = encoder.list_message_indices(chat)

    reader, sizes, sections, start = SpanReader(tokenizer), Counter(indices), [], 0
    for index, run in groupby(indices):
        end = start + len(list(run))
        detail = count(end - start, "token")
        if index == NO_MESSAGE:
            title = "generation prompt" if start else "added by the format"
        else:
            number, role = index + first_number, as_mapping(messages[index])["role"]
            title = f"{number}. {role}" if number else "system column"
            if end - start < sizes[index]:  # System text is folded into the middle of it.
                detail = f"{end - start:,} of its {count(sizes[index], 'token')}"
        if any(trained[start:end]):
            detail += f", {sum(trained[start:end]):,} trained"
        sections.append(Section(title, detail, reader.read(ids[start:end], trained[start:end])))
        start = end

    notes = ["This chat has no reply, so it is shown as a prompt."] * is_prompt
    if dropped := sorted(i + first_number for i in planned - {turn[2] for turn in chat.turns}):
        notes.append(
            f"To fit {count(max_length or 0, 'token')}, {count(chat.dropped_tokens, 'token')} "
            f"were dropped, in {'messages' if dropped[1:] else 'message'} {_list_numbers(dropped)}."
        )
    summary = f"{count(len(ids), 'token')}, {sum(trained):,} trained"
    return Inspection("Prompt" if is_prompt else "Conversation", summary, sections, notes)


def _list_numbers(ascending: list[int]) -> str:
    runs = groupby(enumerate(ascending), lambda pair: pair[1] - pair[0])
    numbers = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in numbers)


def _lay_out_blocks(
    tokenizer: Any, blocks: list[Any], labels: Sequence[int] | None, max_length: int | None
) -> Inspection:
    limit = {} if max_length is None else {"max_length": max_length}
    if blocks and isinstance(blocks[0], Mapping):
        ids = tokenizer.build_chatml_ids(blocks, **limit)
        sep = tokenizer.vocabulary.control_tokens[SEP]
        chunks = [Chunk(ids, list(range(len(blocks))), [p for p, i in enumerate(ids) if i == sep])]
    else:
        chunks = tokenizer.pack_blocks(blocks, **limit)
    reader = SpanReader(tokenizer)
    sections = [
        section
        for number, chunk in enumerate(chunks, 1)
        for section in _divide_chunk(reader, chunk, number, labels)
    ]
    total = sum(len(chunk.input_ids) for chunk in chunks)
    summary = (
        f"{count(total, 'token')}, {count(len(blocks), 'block')} in {count(len(chunks), 'chunk')}"
    )
    return Inspection("Page", summary, sections, [])


def _divide_chunk(
    reader: SpanReader, chunk: Chunk, number: int, labels: Sequence[int] | None
) -> Iterator[Section]:
    ids = chunk.input_ids
    detail = f"{count(len(ids), 'token')}, {count(len(chunk.block_indices), 'block')}"
    yield Section(f"chunk {number}", detail, reader.read(ids[:1], [False]))
    bounds = pairwise([0, *chunk.sep_positions])
    for index, (previous, sep) in zip(chunk.block_indices, bounds, strict=True):
        label = IGNORED if labels is None else labels[index]
        detail = f"{count(sep - previous, 'token')}, read at position {sep}"
        detail += f", label {label}" * (label != IGNORED) + ", truncated" * chunk.truncated
        trained = [False] * (sep - previous - 1) + [label != IGNORED]
        spans = reader.read(ids[previous + 1 : sep + 1], trained)
        yield Section(f"block {index + 1}", detail, spans)
    yield Section(f"end of chunk {number}", "1 token", reader.read(ids[-1:], [False]))
