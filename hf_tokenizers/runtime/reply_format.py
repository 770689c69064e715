"""How a model writes its replies, as data that a built repo stores under `reply_format`."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

Json = dict[str, Any]
Message = Json
ResponseTemplate = Json  # As transformers' parser takes it.


@dataclass(frozen=True)
class CallSyntax:
    """How to read the calls in a part of a reply. Patterns are for the `regex` package."""

    # "json" and "literal" (JSON with Python's or the format's own quotes) are in the group
    # `arguments`. "pairs" are the groups `key` and `value`, and a value that is also in `text`
    # or `typed` is known to be a string or not to be one. "source" is left to `source_template`.
    kind: Literal["json", "literal", "pairs", "source"]
    pattern: str = ""  # One call. It may also have the groups `name`, `id` and `content`.
    closer: str = ""  # The token that ends the part, if any.
    resume: str | None = None  # The token at which to try again after a broken call.
    raw_string: str | None = None  # A string with no escapes, whose text is the group `raw`.
    keys: dict[str, str] | None = None  # What each key means, where one JSON object is the call.
    source_template: ResponseTemplate | None = None


@dataclass(frozen=True)
class ReplyFormat:
    """The package hf-tokenizers derives this from a chat template. Code in a repo only reads it."""

    regions: ResponseTemplate  # Finds the reasoning, the content, and each call as raw text.
    tokens: list[str]  # The added tokens that it looks for.
    calls: CallSyntax | None = None
    # The characters that can start a delimiter, or None if `regions` is the vendor's.
    starts: str | None = None
    response_template: ResponseTemplate | None = None  # For transformers, without our code.
    source: ResponseTemplate | None = None  # The one that the vendor's repo had.
    made_for: str = ""  # The digest of the chat template, so that it is never used for another.

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> ReplyFormat:
        """The reverse of `dataclasses.asdict`."""
        fields = dict(stored)
        if fields["calls"]:
            fields["calls"] = CallSyntax(**fields["calls"])
        return cls(**fields)
