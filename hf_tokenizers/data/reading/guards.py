"""Columns that no shape read, but whose loss would train the wrong thing. Each makes a bad row.

Any other column is harmless, and is only named in the report. A new kind is an entry in `_GUARDS`.
"""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from ...runtime.plain_text import ChatError
from .records import decode_json
from .shapes import Row, is_reply, read_verdict
from .turns import ROLES
from .values import list_strings

# The model would have to read it: not an id, a number or a file's name.
_PROSE = re.compile(r"[^!-~]|\?$")


class Guard(NamedTuple):
    names: str  # A pattern.
    is_harmful: Callable[[Any, Row], bool]
    harm: str
    field: str | None = None  # What `--drop` calls all such columns.


def _says_what_to_train(value: Any, row: Row) -> bool:
    return not (
        value == "" or read_verdict(value) or (isinstance(value, int | float) and value > 0)
    )


def _marks_a_bad_reply(value: Any, row: Row) -> bool:
    """A verdict for each reply, or one that counts from -1. Other labels are topics and such."""
    verdicts = set(map(read_verdict, value)) if isinstance(value, list) else {None}
    return value == -1 or (False in verdicts and None not in verdicts)


def _is_missing(value: Any, row: Row, only_prose: bool = False) -> bool:
    """Whether the value holds text that the chat lacks, and is not the whole chat written out."""
    texts = [text for text in list_strings(value) if not only_prose or _PROSE.search(text)]
    said = list(list_strings([message.get("content") for message in row.messages or ()]))
    whole = "\n".join(said)
    if all(text in whole for text in texts):
        return False
    questions = (m.get("content") for m in row.messages or () if m["role"] == "user")
    # Paragraph by paragraph, since a question may have been joined from several columns.
    asked = [part.strip() for text in list_strings([*questions]) for part in text.split("\n\n")]
    return not (asked and all(part in "\n".join(texts) for part in asked))


def _is_lost_reply(value: Any, row: Row) -> bool:
    is_history = row.kind == "chat" and not is_reply((row.messages or [])[-1])
    return is_history and isinstance(value, str | list | dict) and any(list_strings(value))


_TRAINING = "seems to say what to train, in a way that is not read"
_QUESTION = "the question would lose"
_GUARDS = (
    Guard(
        r"(image|img|video|audio)s?(_?(url|path|file|filename|base64|bytes|\d+)s?)?",
        lambda value, _: bool(value),
        "only the model's processor can encode",
        "media",
    ),
    Guard(  # True may mean either thing here. NeMo names the role that is not trained.
        r"mask(s|ed)?", lambda value, _: str(value).lower() not in ("user", "human", ""), _TRAINING
    ),
    Guard(
        r"(?!attention_)(.+_masks?(_.*)?|masks?_.+)|((loss|sample|example)_)?weights?|kto_tag|chosen"
        r"|loss|train(ing|able)?|train(ing)?_(on_.*|details?|turns|spans)|loss_spans",
        _says_what_to_train,
        _TRAINING,
    ),
    Guard("rejected", lambda value, _: read_verdict(value) is True, _TRAINING),
    Guard("labels?", _marks_a_bad_reply, _TRAINING),
    Guard(
        "choices|options|history",
        lambda value, row: not isinstance(value, int | float) and _is_missing(value, row),
        _QUESTION,
    ),
    Guard(
        r"(option|choice|op|answer)_?[a-e]|(option|choice)_?\d|[a-e]",
        lambda value, row: row.is_from_columns and _is_missing(value, row),
        _QUESTION,
    ),
    Guard("contexts?", lambda value, row: _is_missing(value, row, True), _QUESTION),
    # Beside a list of messages, these are what it was made from.
    Guard(
        "instructions?|question|query|problem|inputs?|text|passages?|paragraph|article|document",
        lambda value, row: row.is_from_columns and _is_missing(value, row, True),
        _QUESTION,
    ),
    Guard(
        r"(.*_)?(chosen|rejected|responses?|completions?|outputs?|answers?|candidates?)"
        r"(_(answer|reply|response|completion|output|text|[ab])|_?\d)?",
        _is_lost_reply,
        "seems to hold the reply to the last message, so only the history would be trained",
    ),
)
_SPEAKER = Guard(
    "role|from",
    lambda value, _: str(value).lower() in ROLES,
    "makes it one message of a chat, not a document",
)


def is_guarded(name: str) -> bool:
    return bool(_find_guards(name, True) or _find_guards(name, False))


def check_unread(row: Row, values: dict[str, Any], dropped: frozenset[str]) -> None:
    for name, value in values.items():
        for guard in _find_guards(name, row.messages is not None):
            if guard.field not in dropped and guard.is_harmful(decode_json(value), row):
                raise ChatError(
                    f"the row has {name!r}, which {guard.harm}. Put it into the messages, or "
                    f"ignore it with --drop {guard.field or name}.",
                    guard.field or "unread column",
                )


@lru_cache(maxsize=2048)
def _find_guards(name: str, in_chat: bool) -> list[Guard]:
    guards = _GUARDS if in_chat else (_SPEAKER,)
    return [guard for guard in guards if re.fullmatch(guard.names, name)]
