"""What decides a job's output, besides the tokenizer and the input."""

import datetime
from dataclasses import dataclass, field
from typing import Any

from ...runtime.chat_conversation import TRAIN_ON
from ...runtime.chat_truncation import check_max_length
from ..reading.columns import ReadOptions

KINDS = {
    "chat": "a chat",
    "pair": "a preference pair",
    "kto": "a KTO row",
    "text": "a text",
    "blocks": "a page of blocks",
}


@dataclass(frozen=True)
class Options:
    """docs/datasets.md describes each under its name on the command line."""

    column: str | None = None
    columns: dict[str, str] = field(default_factory=dict)
    kind: str | None = None
    text_unit: str = "file"
    train_on: str = "assistant"
    split_turns: bool = False
    drop: list[str] = field(default_factory=list)
    allowed_special: list[str] = field(default_factory=list)
    template_options: dict[str, Any] = field(default_factory=dict)
    max_length: int | None = None
    cut_replies: bool = False
    pack: bool = False
    on_error: str = "stop"

    def __post_init__(self) -> None:
        if self.train_on not in TRAIN_ON:
            raise ValueError(f"--train-on is {self.train_on!r}. Use {', '.join(TRAIN_ON)}.")
        if self.on_error not in ("stop", "skip"):
            raise ValueError(f"--on-error is {self.on_error!r}. Use stop or skip.")
        if self.split_turns and self.train_on == "all":
            raise ValueError(
                "--split-turns with --train-on all would train the history repeatedly."
            )
        if self.kind is not None and self.kind not in KINDS:
            raise ValueError(f"--kind is {self.kind!r}. Use {', '.join(KINDS)}.")
        if self.max_length is not None:
            check_max_length(self.max_length)
        elif self.pack or self.cut_replies:
            raise ValueError(f"{'--pack' if self.pack else '--cut-replies'} needs --max-length.")

    def check_against(self, kind: str) -> None:
        """Refuse an option that this kind of data would leave without effect."""
        for flag, is_given, kinds in [
            ("--pack", self.pack, ("chat", "text")),
            ("--cut-replies", self.cut_replies, ("chat",)),
            ("--train-on", self.train_on != "assistant", ("chat",)),
            ("--split-turns", self.split_turns, ("chat",)),
            ("--option", self.template_options, ("chat", "pair", "kto")),
            ("--allow-special", self.allowed_special, ("chat", "pair", "kto", "text")),
        ]:
            if is_given and kind not in kinds:
                raise ValueError(f"{flag} does not apply here, since each row is {KINDS[kind]}.")

    def for_reading(self, reply_role: str) -> ReadOptions:
        return ReadOptions(
            self.column, self.columns, self.drop, reply_role, self.train_on, self.text_unit
        )


def check_date(date: str) -> str:
    try:
        return datetime.date.fromisoformat(date).isoformat()
    except ValueError:
        raise ValueError(f"--date is {date!r}. Write it as YYYY-MM-DD.") from None
