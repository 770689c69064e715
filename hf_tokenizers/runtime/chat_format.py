"""The one description of a chat format, from which ids, labels, stops and template all follow."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import MISSING, asdict, dataclass, fields
from hashlib import sha256
from typing import Any

FORMAT_VERSION = 1


@dataclass(frozen=True)
class ChatFormat:
    """A turn is `turn_start`, the role, `role_end`, `role_suffix`, the content, an end token and
    `separator`. Fields that name control tokens hold their spelling, never their id."""

    turn_start: str
    turn_end: str
    reply_end: str | None = None  # Ends a reply, where that is not `turn_end`.
    role_end: str | None = None
    bos: str | None = None
    role_suffix: str = "\n"
    separator: str = ""
    separate_content: bool = False  # Header and content are encoded in two calls, not one.
    trim: str = "none"  # Strip "content" as a whole, or each of its "parts".
    roles: tuple[str, ...] | None = ("system", "user", "assistant")  # None allows any plain name.
    reply_role: str = "assistant"  # What the generation prompt calls the model.
    rename_replies: bool = True  # Write `assistant` as `reply_role`.
    alternate: bool = False
    fold_system: str | None = None  # Joins system text to the first user turn, in place of a turn.
    default_system: str | None = None
    reasoning: tuple[str, ...] | None = None  # The opening and the closing marker.
    separate_reasoning: bool = False  # Each marker is encoded in a call of its own.
    modalities: tuple[str, ...] = ()  # `<|name|>` may follow a header. The first is the default.
    stop_tokens: tuple[str, ...] = ()  # These end a reply too.
    control_tokens: tuple[str, ...] = ()  # Required, and kept out of text like special tokens.
    strip_response: bool = False

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if isinstance(value, list):
                value = tuple(value)
                object.__setattr__(self, field.name, value)
            _check_type(field.name, value, str(field.type))
        if rule := self._find_broken_rule():
            raise ValueError(f"chat format: {rule}")

    def _find_broken_rule(self) -> str | None:
        """The first rule that the fields break, in the words of the error."""
        if "" in self.named_tokens:
            return "token names must not be empty"
        if not self.reply_role:
            return "`reply_role` must not be empty"
        if not (self.role_suffix or self.role_end):
            return "`role_suffix` or `role_end` must close the role"
        if self.trim not in ("none", "content", "parts"):
            return '`trim` must be "none", "content" or "parts"'
        if self.reasoning is not None and len(self.reasoning) != 2:
            return "`reasoning` must be two markers"
        if self.separate_reasoning and not self.reasoning:
            return "`separate_reasoning` needs `reasoning`"
        can_fold = self.alternate and not (self.separate_reasoning or self.modalities)
        if self.fold_system is not None and not can_fold:
            return (
                "`fold_system` needs `alternate`, "
                "and excludes `separate_reasoning` and `modalities`"
            )
        allows_modalities = self.separate_content and self.trim == "none" and not self.reasoning
        if self.modalities and not allows_modalities:
            return "`modalities` needs `separate_content`, and excludes `trim` and `reasoning`"
        return None

    @classmethod
    def from_dict(cls, stored: Mapping[str, Any]) -> ChatFormat:
        """The format that a config or a recipe describes."""
        if not isinstance(stored, Mapping):
            raise TypeError(f"chat format: expected a mapping, not {type(stored).__name__}")
        values = dict(stored)
        if (version := values.pop("version", FORMAT_VERSION)) != FORMAT_VERSION:
            raise ValueError(
                f"chat format: version {version!r} is not {FORMAT_VERSION}; upgrade hf-tokenizers"
            )
        known = [field.name for field in fields(cls)]
        if unknown := [key for key in values if key not in known]:
            raise ValueError(f"chat format: unknown key {unknown[0]!r}; use {', '.join(known)}")
        for field in fields(cls):
            if field.default is MISSING and field.name not in values:
                raise ValueError(f"chat format: `{field.name}` is missing")
        return cls(**values)

    def to_dict(self) -> dict[str, Any]:
        """The format as a config stores it, in JSON's types."""
        values: dict[str, Any] = {"version": FORMAT_VERSION}
        for name, value in asdict(self).items():
            if isinstance(value, tuple):
                value = list(value)
            values[name] = value
        return values

    @property
    def digest(self) -> str:
        """Defaults are left out, so that a field added in a later version does not change it."""
        values = {f.name: v for f in fields(self) if (v := getattr(self, f.name)) != f.default}
        return sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:12]

    @property
    def reply_roles(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(("assistant", self.reply_role)))

    @property
    def modality_tokens(self) -> dict[str, str]:
        return {name: f"<|{name}|>" for name in self.modalities}

    @property
    def all_stop_tokens(self) -> tuple[str, ...]:
        ends = (self.reply_end or self.turn_end, self.turn_end, *self.stop_tokens)
        return tuple(dict.fromkeys(ends))

    @property
    def emitted_tokens(self) -> tuple[str, ...]:
        """The control tokens that the builder writes."""
        frame = (self.bos, self.turn_start, self.role_end, self.turn_end, self.reply_end)
        return (*(token for token in frame if token is not None), *self.modality_tokens.values())

    @property
    def named_tokens(self) -> tuple[str, ...]:
        """The control tokens that the vocabulary must hold."""
        return (*self.emitted_tokens, *self.stop_tokens, *self.control_tokens)


def _check_type(name: str, value: Any, annotation: str) -> None:
    if not _has_type(value, annotation):
        wanted = annotation.replace("tuple[str, ...]", "a list of non-empty strings")
        raise TypeError(f"chat format: `{name}` must be {wanted}, not {value!r}")


def _has_type(value: Any, annotation: str) -> bool:
    if value is None:
        return annotation.endswith("None")
    if annotation.startswith("tuple"):
        return isinstance(value, tuple) and all(isinstance(item, str) and item for item in value)
    if annotation == "bool":
        return isinstance(value, bool)
    return isinstance(value, str)
