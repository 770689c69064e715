"""Text for pretraining: each document as the tokenizer opens it, then EOS. All of it is trained."""

import re
from functools import cached_property
from itertools import pairwise, takewhile

import numpy as np
import pyarrow as pa

from ...runtime.plain_text import MAX_CHARACTERS, ChatError, check_text, size_error
from ..reading.records import Passage
from .arrays import make_lists, make_table
from .encoders import Entry, RowEncoder
from .packing import pack_documents


class DocumentEncoder(RowEncoder):
    def encode(self, entries: list[Entry]) -> pa.Table | None:
        passages = []
        for entry in entries:
            try:
                passages.append(self._check(entry))
            except ChatError as error:
                entry.reject(error)
        # Corpora that were saved line by line, such as WikiText, are full of empty rows.
        self.counts.empty_rows += sum(not passage.text for passage in passages)
        if not (passages := [passage for passage in passages if passage.text]):
            return None
        # Split at the allowed control tokens, which then stand at the odd places.
        segments = [self._allowed.split(passage.text) for passage in passages]
        encode = self.tokenizer.vocabulary.text_encoder.encode
        for passage, texts in zip(passages, segments, strict=True):
            if passage.opens_document and texts[0] and not texts[0].startswith((" ", "\u2581")):
                texts[0] = self.tokenizer.vocabulary.first_prefix + texts[0]
        encoded = iter(encode([text for each in segments for text in each[::2]]))
        vocabulary = self.tokenizer.vocabulary
        controls = {**vocabulary.control_tokens, **vocabulary.marker_tokens}
        documents = []
        for passage, texts in zip(passages, segments, strict=True):
            parts = [self._opening] if passage.opens_document else []
            for place, text in enumerate(texts):
                ids = [controls[text]] if place % 2 else np.frombuffer(next(encoded), np.int32)
                parts.append(np.asarray(ids, np.int32))
            parts += [self._ending] if passage.closes_document else []
            documents.append(np.concatenate(parts))
        column = make_lists(self._find_row_starts(documents), np.concatenate(documents))
        return make_table({"input_ids": column, "labels": column})

    def pack(self, table: pa.Table, max_length: int) -> pa.Table:
        return pack_documents(table, max_length)

    def _check(self, entry: Entry) -> Passage:
        passage = entry.record.data
        if not isinstance(passage, Passage):
            passage = Passage(entry.row.text or "", True, True)
        if len(passage.text) > MAX_CHARACTERS:
            raise size_error("the text")
        check_text(passage.text)
        self.counts.rows_with_control_strings += self.control_strings.occur_in(passage.text)
        return passage

    def _find_row_starts(self, documents: list[np.ndarray]) -> np.ndarray:
        """A document that is too long goes on in the next row, so no token is dropped."""
        bounds, limit = np.cumsum([0, *map(len, documents)]), self.options.max_length
        if limit is None or self.options.pack:
            return bounds
        self.counts.rows_split += sum(len(document) > limit for document in documents)
        starts = [np.arange(*each, limit) for each in pairwise(bounds)]
        return np.concatenate([*starts, bounds[-1:]])

    @cached_property
    def _allowed(self) -> re.Pattern[str]:
        tokens = sorted(self.options.allowed_special, key=len, reverse=True)
        return re.compile(f"({'|'.join(map(re.escape, tokens))})" if tokens else r"\A(?!)")

    @cached_property
    def _opening(self) -> np.ndarray:
        """What the tokenizer puts before any text: BOS for some models, nothing for others."""
        first = self.tokenizer.encode("a", add_special_tokens=False)[0]
        return np.array([*takewhile(first.__ne__, self.tokenizer.encode("a"))], np.int32)

    @cached_property
    def _ending(self) -> np.ndarray:
        if self.tokenizer.eos_token_id is None:
            raise ValueError("The tokenizer has no `eos_token` to end each document with.")
        return np.array([self.tokenizer.eos_token_id], np.int32)
