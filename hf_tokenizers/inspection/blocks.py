"""A page of blocks, divided by chunk and block."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from ..data.reading import Row
from ..runtime.plain_text import ChatError
from ..runtime.tokenization_pulpie import SEP, Chunk
from ..runtime.vocabulary import IGNORED
from ..terminal import count
from .spans import TEMPLATE, Section, SpanReader, Token
from .view import Inspection


def show_blocks(tokenizer: Any, row: Row, max_length: int | None) -> Inspection:
    limit = {} if max_length is None else {"max_length": max_length}
    if row.blocks is not None:
        chunks = tokenizer.pack_blocks(row.blocks, **limit)
    elif row.kind == "chat":  # Each message is a block.
        ids = tokenizer.build_chatml_ids(row.messages, **limit)
        sep = tokenizer.vocabulary.control_tokens[SEP]
        ends = [at for at, token_id in enumerate(ids) if token_id == sep]
        chunks = [Chunk(ids, list(range(len(ends))), ends)]
    else:
        raise ChatError("the row has no 'blocks', the list that pulpie encodes")
    reader = SpanReader(tokenizer)
    sections = [
        section
        for number, chunk in enumerate(chunks, 1)
        for section in _divide_chunk(reader, chunk, number, row.labels)
    ]
    tokens = count(sum(len(chunk.input_ids) for chunk in chunks), "token")
    blocks = count(sum(len(chunk.block_indices) for chunk in chunks), "block")
    return Inspection("Page", f"{tokens}, {blocks} in {count(len(chunks), 'chunk')}", sections, [])


def _divide_chunk(
    reader: SpanReader, chunk: Chunk, number: int, labels: Sequence[int] | None
) -> Iterator[Section]:
    ids = chunk.input_ids
    detail = f"{count(len(ids), 'token')}, {count(len(chunk.block_indices), 'block')}"
    yield Section(f"chunk {number}", detail, reader.read([Token(ids[0], False, TEMPLATE)]))
    bounds = pairwise([0, *chunk.sep_positions])
    for index, (previous, sep) in zip(chunk.block_indices, bounds, strict=True):
        label = IGNORED if labels is None else labels[index]
        detail = f"{count(sep - previous, 'token')}, read at position {sep}"
        detail += f", label {label}" * (label != IGNORED) + ", truncated" * chunk.truncated
        tokens = [Token(token_id, False, "text") for token_id in ids[previous + 1 : sep]]
        tokens.append(Token(ids[sep], label != IGNORED, TEMPLATE))
        yield Section(f"block {index + 1}", detail, reader.read(tokens))
    yield Section(
        f"end of chunk {number}", "1 token", reader.read([Token(ids[-1], False, TEMPLATE)])
    )
