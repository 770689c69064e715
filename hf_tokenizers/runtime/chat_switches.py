"""What a user can type to change the generation prompt, such as /no_think."""

from __future__ import annotations

import re
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from jinja2 import nodes

from .chat_conversation import KNOWN_ROLES
from .chat_rewriting import list_compared_strings, list_searched_strings
from .chat_spelling import PRIVATE

_LONGEST_SWITCH = 200  # Of those that are a whole text.
# Keys that a template looks for in a message or a part.
_USUAL_KEYS = frozenset(
    ("content", "tool_calls", "thinking", "image", "image_url", "video", "audio")
)


@dataclass(frozen=True)
class Switches:
    """In lower case."""

    sought: tuple[str, ...]  # The template looks for these inside a text.
    compared: frozenset[str]  # It may ask whether a whole text is one of these.


def list_switches(tree: nodes.Template) -> Switches:
    keys = {node.attr for node in tree.find_all(nodes.Getattr)} | _USUAL_KEYS
    for node in tree.find_all(nodes.Getitem):
        if isinstance(node.arg, nodes.Const):
            keys.add(node.arg.value)
    sought = _keep_typable(set(list_searched_strings(tree)) - keys)
    compared = _keep_typable(set(list_compared_strings(tree)).difference(keys, KNOWN_ROLES))
    return Switches(tuple(sorted(sought)), frozenset(compared))


def _keep_typable(strings: Iterable[str]) -> set[str]:
    """Tokens cannot be typed, and punctuation is in every text."""
    words = {text.lower() for text in strings if re.search(r"\w", text)}
    return {word for word in words if not PRIVATE.search(word)}


def find_switches(text: str, switches: Switches) -> tuple[Hashable, ...]:
    """The switches in a text, with all that a template may ask of each: its letter case, and
    whether the text starts or ends with it."""
    if not switches.sought and len(text) > _LONGEST_SWITCH:
        return ()
    lowered = str.lower(text)
    core = lowered.strip()
    if core in switches.compared:
        return (hash(str.__str__(text)),)  # Not the text, which whitespace can make long.
    found = []
    for word in filter(lowered.__contains__, switches.sought):
        spellings = frozenset(re.findall(re.escape(word), text, re.IGNORECASE))
        starts = (lowered.startswith(word), core.startswith(word))
        ends = (lowered.endswith(word), core.endswith(word))
        found.append((spellings, starts, ends))
    return tuple(found)
