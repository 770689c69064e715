"""What one template on one vocabulary does with each role's text."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from .chat_conversation import KNOWN_ROLES, SYSTEM_ROLES
from .chat_profile import Delimiters, TemplateProfile
from .chat_spelling import THINK, THINK_END, TokenFinder
from .chat_tagged_text import Field
from .vocabulary import Vocabulary

EncodeCodes = Callable[[Any], bytes]  # From audio codes to their packed ids.


@dataclass(frozen=True, slots=True)
class RoleRules:
    name: str  # As the template is given it.
    field: Field
    is_reply: bool
    takes_text: bool
    takes_parts: bool
    tokens: TokenFinder  # Those that its text may spell.


class Rules:
    """The one place that says which tokens a text may spell: any text those that the caller has
    `allowed`, and a reply or a system message the markers too."""

    def __init__(
        self,
        profile: TemplateProfile,
        vocabulary: Vocabulary,
        allowed: frozenset[str],
        encode_codes: EncodeCodes | None,
    ) -> None:
        if unknown := allowed - vocabulary.packed_tokens.keys():
            raise ValueError(f"allowed_special: {min(unknown)!r:.60} is no control token or marker")
        self.profile = profile
        self.encode_codes = encode_codes
        self.allowed = TokenFinder(allowed)
        self._with_markers = TokenFinder(allowed.union(vocabulary.marker_tokens))
        roles = (*KNOWN_ROLES, *profile.reply_roles)
        self.roles = {role: self.describe_role(role) for role in roles}

        # Reasoning inside a reply's text stays there, with its delimiters claimed. It moves to its
        # own field where the template would take it for the answer, or text cannot spell them.
        self.claimed_pairs: list[Delimiters] = []
        self.moved_pairs: list[Delimiters] = []
        for pair in list_reasoning_pairs(profile):
            may_be_spelled = (
                pair.closing in allowed or pair.closing not in vocabulary.control_tokens
            )
            if may_be_spelled:
                self.claimed_pairs.append(pair)
            if pair == profile.reasoning.delimiters:
                if not may_be_spelled:
                    self.moved_pairs.append(pair)
            elif profile.reasoning.form:
                self.moved_pairs.append(pair)
        delimiters = {delimiter for pair in self.claimed_pairs for delimiter in pair}
        # A reply that holds none of these is one plain text.
        self.reply_markup = TokenFinder(delimiters | self._with_markers.tokens)

    def describe_role(self, role: str) -> RoleRules:
        profile = self.profile
        if role == "developer" and not profile.takes_developer:
            role = "system"
        field: Field = "content"
        if role in SYSTEM_ROLES:
            field = "system"
        elif role == "tool":
            field = "tool_results"
        is_reply = role != "user" and role in profile.reply_roles
        tokens = self.allowed
        if is_reply or role in profile.marker_roles:
            tokens = self._with_markers
        forms = profile.content_forms.get(role, profile.content_forms["user"])
        return RoleRules(role, field, is_reply, forms.text, forms.parts, tokens)


def list_reasoning_pairs(profile: TemplateProfile) -> list[Delimiters]:
    """The template's own delimiters, and those that datasets use."""
    if not profile.reads_inline_reasoning:
        return []
    usual = Delimiters(THINK, THINK_END)
    own = profile.reasoning.delimiters
    if own is None or own == usual:
        return [usual]
    return [own, usual]
