"""What is known of one template: the forms that it takes, and the tokens around its turns.

It is frozen data. `chat_probes.probe` makes it, by rendering a few small chats.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from .chat_template import ChatTemplate

CALL_ID_LENGTH = 9  # What the strictest templates ask for.


class ContentForms(NamedTuple):
    """Whether a role's content may be a string, and whether it may be a list of parts."""

    text: bool
    parts: bool


class Delimiters(NamedTuple):
    opening: str
    closing: str


@dataclass(frozen=True)
class CallForm:
    """How a template wants a call and its result."""

    as_json: bool = False  # The arguments are JSON text, not an object.
    no_text: Literal["absent", "empty", "null"] = "absent"  # The content of a call with no text.
    needs_ids: bool = False
    needs_names: bool = False  # A result must have its tool's name.


@dataclass(frozen=True)
class ToolProfile:
    takes_wrapped: bool  # It writes a tool that is given as `{"function": schema}`,
    takes_bare: bool  # and one that is given as the schema alone.
    call_form: CallForm
    takes_empty_text: bool  # A call may have `""` as its content.
    reads_ids: bool
    takes_short_ids: bool  # Shorter than `CALL_ID_LENGTH`.
    takes_long_ids: bool
    call_separator: str  # The whitespace between a reply's text and its call.
    result_types: tuple[type, ...]  # The types besides text in which it takes a result.
    names_results: bool  # A result bears its tool's name, which may be looked up by its id.


@dataclass(frozen=True)
class ReasoningProfile:
    form: str | None  # The key under which it reads reasoning, "part", or None if it reads none.
    is_written: bool  # It writes a last reply's reasoning, from that key or from inside its text.
    delimiters: Delimiters | None  # What it writes around reasoning, unless that is a whole turn.
    cuts_inline: bool  # It cuts what stands between those out of an old reply's text.
    covers_call_text: bool  # It takes the text beside a call for reasoning,
    excludes_call_text: bool  # and so refuses a call that has both.
    ends: frozenset[str]  # The tokens between a reply's reasoning and its answer.


class ReplyEnd(NamedTuple):
    last: str | None  # The token that ends a reply at the end of a chat,
    earlier: str | None  # and the one that does once another message follows.
    opens_next: bool  # The template writes none, so the model stops at the next turn's first token.
    tail: str  # All that follows the text of a last reply.


@dataclass(frozen=True)
class TurnProfile:
    # For a reply with no call, with one, and with several. None if it could not be rendered.
    reply_ends: tuple[ReplyEnd | None, ...]
    headers: Mapping[str, str]  # What opens a turn, by role, from its first token on. Or "".
    openers: frozenset[str]  # The first tokens of those.
    chat_opener: str | None  # The token, such as BOS, that stands before the first header.
    stop_tokens: tuple[str, ...]
    delimiters: frozenset[str]  # Every token that opens or closes a turn.


@dataclass(frozen=True, eq=False)
class TemplateProfile:
    template: ChatTemplate
    special_tokens: Mapping[str, object]  # Variables such as `bos_token`.
    configured_stops: frozenset[str]  # From the generation config.
    content_forms: Mapping[str, ContentForms]  # By role. Any other role is like "user".
    reply_roles: tuple[str, ...]
    takes_developer: bool
    tools: ToolProfile
    reasoning: ReasoningProfile
    turns: TurnProfile
    written_tokens: frozenset[str]  # Every added token that it can write.
    # What no probe can tell, and is otherwise for a built-in format.
    may_omit_replies: bool = True  # A reply that leaves no text may have no turn either.
    marker_roles: tuple[str, ...] = ("system", "developer")  # Besides replies.
    reads_inline_reasoning: bool = True
    trims_open_header: bool = True  # Before a blank reply that is continued, as transformers does.
