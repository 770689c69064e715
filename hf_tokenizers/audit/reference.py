"""What is right for a repo, by this package's own encoder: its control tokens and its labels."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from ..assembly.stock_budget import raise_if_too_costly
from ..loading import load
from ..runtime.vocabulary import IGNORED
from .chats import Chat, Json
from .probes import EXCHANGE

# Other findings report these losses, and the rest of such a chat can still be checked.
_OFTEN_LOST = ("tools", "documents")


class Labelled(NamedTuple):
    ids: list[int]
    trained: list[bool]


class Reference:
    """Raises ValueError for a repo whose chats this package cannot encode."""

    def __init__(self, folder: Path) -> None:
        self.tokenizer = load(folder)
        self.control_tokens: Mapping[str, int] = self.tokenizer.vocabulary.control_tokens
        self.marker_tokens: Mapping[str, int] = self.tokenizer.vocabulary.marker_tokens

    def label(
        self, chat: Chat, train_on: str = "assistant", drop: Sequence[str] = _OFTEN_LOST
    ) -> Labelled | None:
        """The chat as a training row, if it can be one."""
        try:
            row = self.tokenizer.encode_chat(chat.to_dict(), train_on=train_on, drop=drop)
        except (TypeError, ValueError) as error:
            raise_if_too_costly(error)
            return None
        trained = [label != IGNORED for label in row["labels"]]
        return Labelled(row["input_ids"], trained)

    def parse_last_reply(self, chat: Chat) -> Json | None:
        """What the last reply's ids are parsed into, if the template writes it and calls parse."""
        if (row := self.label(chat, "last", drop=["tools", "reasoning"])) is None:
            return None
        prompt, sampled = row.ids[: row.trained.index(True)], list(compress(row.ids, row.trained))
        try:
            return self.tokenizer.parse_response(sampled, prefix=prompt, tools=chat.tools)
        except ValueError:
            return None

    @cached_property
    def closing_ids(self) -> list[int]:
        """What the template writes after the end token of the last reply, such as an EOS."""
        if (row := self.label(EXCHANGE)) is None:
            return []
        return row.ids[len(row.ids) - row.trained[::-1].index(True) :]
