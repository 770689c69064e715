"""What the encoders of the five kinds of data share. One encoder serves one shard."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa

from ...runtime.plain_text import ChatError
from ...runtime.vocabulary import IGNORED
from ..reading import Row
from ..reading.records import Record
from .arrays import view_lists
from .options import Options
from .report import Counts

_DROP = re.compile(r"drop=\['([^']*)'\]")


@dataclass(slots=True)
class Entry:
    """A row on its way through a job. Whichever step finds fault with it sets `error`."""

    record: Record
    row: Row
    error: ChatError | None = None

    @classmethod
    def failed(cls, record: Record, error: ChatError) -> Entry:
        # Its traceback would keep the frames alive, in a cycle, while the collector is paused.
        return cls(record, Row("chat"), ChatError(str(error), error.cause))

    def reject(self, error: ChatError) -> None:
        """The runtime's advice names Python's keywords, so it is given the command's instead."""
        advice = ". Ignore it with --drop and its name." * (error.cause == "unknown option")
        self.error = ChatError(_DROP.sub(r"--drop \1", str(error)) + advice, error.cause)


class ControlStrings:
    """Finds control strings in text."""

    def __init__(self, strings: Collection[str]) -> None:
        self._strings = strings
        self._pattern = _compile_series(tuple(strings))
        self._initials = {string[0] for string in strings}

    def occur_in(self, text: str) -> bool:
        for initial in self._initials:
            if initial in text:  # Many times faster than the pattern, and most text ends here.
                return any(match[0] in self._strings for match in self._pattern.finditer(text))
        return False


@lru_cache(maxsize=1)
def _compile_series(strings: tuple[str, ...]) -> re.Pattern[str]:
    """A numbered series, such as Fish's 4,096 audio tokens, shares one alternative."""
    shapes = {r"\d+".join(map(re.escape, re.split(r"\d+", string))) for string in strings}
    return re.compile("|".join(sorted(shapes, reverse=True)))


class RowEncoder:
    def __init__(self, tokenizer: Any, options: Options, date: str, counts: Counts) -> None:
        self.tokenizer, self.options, self.date, self.counts = tokenizer, options, date, counts
        controls, allowed = tokenizer.vocabulary.control_tokens.keys(), {*options.allowed_special}
        if unknown := sorted(allowed - controls - tokenizer.vocabulary.marker_tokens.keys()):
            raise ValueError(f"--allow-special: {unknown[0]!r} is no control token of this model.")
        self.control_strings = ControlStrings(controls - allowed)

    def encode(self, entries: list[Entry]) -> pa.Table | None:
        """The output rows of the good entries. The others are rejected."""
        raise NotImplementedError

    def pack(self, table: pa.Table, max_length: int) -> pa.Table:
        raise NotImplementedError

    def finish(self, table: pa.Table) -> pa.Table:
        """Count a whole shard's tokens, and pack it if that is wanted."""
        for chunk in table["input_ids"].chunks:
            self.counts.lengths.update(np.diff(view_lists(chunk)[0]).tolist())
        if self.options.pack and self.options.max_length:
            table = self.pack(table, self.options.max_length)
        for chunk in table["labels"].chunks:
            labels = view_lists(chunk)[1]
            self.counts.tokens += len(labels)
            self.counts.trained_tokens += int(np.count_nonzero(labels != IGNORED))
        return table
