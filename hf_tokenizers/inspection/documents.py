"""A text for pretraining, in the rows that it fills."""

from ..data.job.documents import DocumentEncoder
from ..data.job.encoders import Entry
from ..terminal import count
from .spans import TEMPLATE, Section, SpanReader, Token
from .view import Inspection


def show_document(job: DocumentEncoder, entry: Entry) -> Inspection:
    if (table := job.encode([entry])) is None:
        raise entry.error or ValueError("the text is empty")
    reader, rows = SpanReader(job.tokenizer), table["input_ids"].to_pylist()
    vocabulary = job.tokenizer.vocabulary
    added = {
        i for t, i in vocabulary.control_tokens.items() if t not in job.options.allowed_special
    }
    sections = []
    for number, ids in enumerate(rows, 1):
        tokens = [Token(i, True, TEMPLATE if i in added else "text") for i in ids]
        title = f"row {number} of {len(rows)}" if rows[1:] else "text"
        sections.append(Section(title, count(len(ids), "token"), reader.read(tokens)))
    return Inspection("Text", f"{count(sum(map(len, rows)), 'token')}, all trained", sections, [])
