"""Preference pairs and KTO rows, in the columns that TRL's collators take."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import pyarrow as pa

from ...runtime.chat_conversation import Request
from ...runtime.chat_rows import Chat
from ...runtime.chat_rows import Row as Encoded
from ...runtime.chat_training_rows import fit_replies, plan_replies, split_replies
from ..reading import Row
from .arrays import make_lists, make_table
from .conversations import ConversationEncoder


class Judged(NamedTuple):
    ids: list[list[int]]  # Those of the prompt, and then of each reply.
    label: bool | None


class PairEncoder(ConversationEncoder[Judged]):
    sides: ClassVar[tuple[str, ...]] = ("chosen", "rejected")

    def plan(self, row: Row, conversation: Any, request: Request) -> list[Chat]:
        replies = {side: getattr(row, side) for side in self.sides}
        return plan_replies(self.encoder, conversation, replies, request)

    def fit(self, row: Row, encoded: list[Encoded]) -> list[Judged]:
        counts, fitted = self.counts, fit_replies(self.encoder, encoded, self.options.max_length)
        prompt, *replies = ids = split_replies(fitted)
        if dropped := len(encoded[0]) - len(fitted[0]):
            counts.rows_cut += 1
            counts.dropped_tokens += dropped
        for number, each in enumerate(fitted):  # The prompt is written once.
            self.uses.count(each, len(prompt) if number else 0)
        counts.lengths[len(prompt) + max(map(len, replies))] += 1
        counts.tokens += sum(map(len, ids))
        counts.trained_tokens += sum(map(len, replies))
        return [Judged(ids, row.label)]

    def make_table(self, results: list[Judged]) -> pa.Table:
        columns = {}
        for place, name in enumerate(("prompt", *self.sides)):
            lists = [result.ids[place] for result in results]
            starts = np.cumsum([0, *map(len, lists)])
            columns[f"{name}_ids"] = make_lists(starts, np.concatenate(lists))
        return make_table(columns)

    def finish(self, table: pa.Table) -> pa.Table:
        return table


class KtoEncoder(PairEncoder):
    sides = ("completion",)

    def make_table(self, results: list[Judged]) -> pa.Table:
        labels = pa.array([result.label for result in results], pa.bool_())
        return super().make_table(results).append_column("label", labels)
