"""What a template drops, garbles or refuses.

To see whether a text arrives, we put a numbered word into it and look for that word in the result.
The text itself would not do: the template may escape it, or write the same words for other reasons.
"""

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count
from typing import NamedTuple

from .chats import Chat, Field, FieldKind, edit_fields, list_fields
from .findings import Evidence, excerpt_turns
from .forms import DICT_ARGUMENTS, FORM_PAIRS, STRING_ARGUMENTS, Form
from .probes import PROBES
from .stock import StockRepo

_WORD = "zq{}qz"
# A text part or a null that was written as Python or JSON.
_PRINTED_VALUE = re.compile(r"""['"]type\\?['"]: ?\\?['"]text|None|null""")
_FINDINGS: dict[FieldKind, str] = {
    "system text": "lost-system-text",
    "user text": "lost-message",
    "other roles' text": "lost-message",
    "reply text": "lost-message",
    "reasoning": "lost-reasoning",
    "call name": "lost-tool-call",
    "argument value": "lost-argument",
    "tool result": "lost-tool-result",
    "tool name": "lost-tools",
    "document": "lost-documents",
}
# Each with its field, and a probe that has it.
_FEATURES: dict[str, tuple[FieldKind, str]] = {
    "system text": ("system text", "system text"),
    "reasoning": ("reasoning", "reasoning"),
    "tools": ("tool name", "tools"),
    "tool calls": ("call name", "a tool call"),
    "tool results": ("tool result", "a tool result"),
    "documents": ("document", "documents"),
}


class Loss(NamedTuple):
    field: Field
    is_partial: bool


def check_losses(repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
    losses = list_losses(repo, chat)
    without_call = {loss.field.message for loss in losses if loss.field.kind == "call name"}
    for loss in losses:
        if loss.field.kind == "argument value" and loss.field.message in without_call:
            continue
        name, at, details = _name_loss(repo, chat, loss), loss.field.message, {}
        if name == "lost-message":
            details = {"roles": [chat.messages[at or 0]["role"]]}
        elif name == "lost-system-text":
            details = {"places": ["after other messages" if at else "as the first message"]}
        yield Evidence(name, excerpt_turns(repo.render(chat).text, chat), details)
    # Only users' text has to arrive letter for letter: a template may restyle the reasoning in a
    # reply, take switches out of system text, or write a result as JSON.
    text, lost = repo.render(chat).text, {loss.field for loss in losses}
    for field in list_fields(chat):
        if field.kind == "user text" and field not in lost and field.text.strip() not in text:
            yield Evidence("changed-text", excerpt_turns(text, chat))


def check_forms(repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
    """Compare the chat as it is written with the same chat in the form that the template reads."""
    good = repo.adapt(chat)
    if repo.render(good).error:
        return
    for pair, preferred in zip(FORM_PAIRS, repo.forms, strict=True):
        form = pair[pair[0] is preferred]
        given = repo.adapt(chat, but=preferred)
        if given == good:
            continue
        rendering = repo.render(given)
        if rendering.error:
            yield Evidence(f"refused-{form.name}", rendering.error)
        elif _is_garbled(repo, form, given, good):
            yield Evidence(f"garbled-{form.name}", excerpt_turns(rendering.text, given))


def list_written(repo: StockRepo) -> list[str]:
    """What the template does write, of the things that many do not."""
    written = []
    for name, (kind, probe) in _FEATURES.items():
        chat = repo.adapt(PROBES[probe])
        is_lost = any(loss.field.kind == kind for loss in list_losses(repo, chat))
        written += [name] * (not is_lost and not repo.render(chat).error)
    return written + ["generation tags"] * repo.has_generation_tags(PROBES["a reply"])


def list_losses(repo: StockRepo, chat: Chat) -> list[Loss]:
    """The fields that do not arrive whole. There are none if the template raises."""
    numbers, marked_fields = count(), []

    def mark(field: Field) -> str:
        if field.kind not in _FINDINGS or not field.text.strip():
            return field.text
        if field.kind == "argument value" and field.text.lstrip().startswith("{"):
            return field.text  # It may be JSON text, which a word would break.
        # One word near the start and one at the end, for templates that keep only a part.
        words = [_WORD.format(next(numbers))]
        text = field.text + words[0]
        if space := re.search(r"\s", field.text):
            words.append(_WORD.format(next(numbers)))
            text = text[: space.end()] + words[1] + text[space.end() :]
        marked_fields.append((field, words))
        return text

    rendering = repo.render(edit_fields(chat, mark))
    if rendering.error:
        return []
    arrived = set(re.findall(_WORD.format(r"\d+"), rendering.text))
    return [
        Loss(field, is_partial=not arrived.isdisjoint(words))
        for field, words in marked_fields
        if not arrived.issuperset(words)
    ]


def _name_loss(repo: StockRepo, chat: Chat, loss: Loss) -> str:
    """Find the cause, by taking away what might be it and looking again."""
    kind, _, at = loss.field
    if at is None or kind not in ("reply text", "reasoning", "call name"):
        return _FINDINGS[kind]
    message = chat.messages[at]

    def survives_as(**changes: object) -> bool:
        shorter = repo.adapt(replace(chat, messages=[*chat.messages[:at], message | changes]))
        lost = (each.field for each in list_losses(repo, shorter))
        is_lost = any(field.kind == kind and field.message == at for field in lost)
        return not is_lost and not repo.render(shorter).error

    if kind == "reasoning" or loss.is_partial:
        if survives_as():
            return "old-reasoning-left-out"
        return "cut-reply" if kind == "reply text" else "lost-reasoning"
    calls = message.get("tool_calls")
    if kind == "reply text":
        return "lost-text-or-call" if calls else "lost-message"
    if message.get("content") and survives_as(content=""):
        return "lost-text-or-call"
    if len(calls or ()) > 1 and survives_as(content="", tool_calls=message["tool_calls"][:1]):
        return "lost-parallel-call"
    return "lost-tool-call"


def _is_garbled(repo: StockRepo, form: Form, given: Chat, good: Chat) -> bool:
    if form in (DICT_ARGUMENTS, STRING_ARGUMENTS):
        # How the caller spaced or escaped their JSON is no fault.
        texts = [repo.render(each).text for each in (form.rewrite(good), good)]
        return _squeeze(texts[0]) != _squeeze(texts[1])
    # Nor is what a template puts between parts, or around an empty text.
    lost = [{loss.field.message for loss in list_losses(repo, each)} for each in (given, good)]
    texts = [repo.render(each).text.rstrip() for each in (given, good)]
    printed = [len(_PRINTED_VALUE.findall(text)) for text in texts]
    is_left_open = not good.is_prompt and len({repo.encode_text(t)[-1] for t in texts if t}) > 1
    return not lost[0] <= lost[1] or printed[0] > printed[1] or is_left_open


def _squeeze(text: str) -> str:
    return "".join(text.split())
