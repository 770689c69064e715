"""Comparing a new tokenizer with the chat template that it would take the place of."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerBase

from ..runtime.chat_probes import list_markup
from ..runtime.chat_probes import probe as probe_template
from ..runtime.chat_template import ChatTemplate, compile_template
from .ordinary_chats import CALL, DOCUMENT, ORDINARY_CHATS, ORDINARY_PROMPTS, RESULT, TOOL, chat
from .source_vocabulary import SPECIAL_NAMES, open_backend, read_settings
from .stock_budget import raise_if_too_costly, render_stock_template
from .tokenizer_files import (
    CONFIG,
    TOKENIZER_JSON,
    list_foreign_templates,
    read_chat_template,
    read_json,
)

_NO_OPTIONS = {"messages", "add_generation_prompt", "tools", "documents", *SPECIAL_NAMES}
_OPTION_VALUES = (False, True, "high")


@dataclass(frozen=True)
class _Probe:
    what: str
    messages: list[dict[str, Any]]
    options: dict[str, Any] = field(default_factory=dict)
    # The probe less the feature that it is about. Ignoring a feature is no way of writing it.
    without: _Probe | None = None
    is_ordinary: bool = False  # No template may fail on it.


def find_template_difference(
    folder: Path, tokenizer: PreTrainedTokenizerBase, backend: Tokenizer | None = None
) -> str | None:
    """The first chat to which the template in `folder` gives other ids than `tokenizer` does.

    `backend` is the folder's `tokenizer.json`, if it is open already.
    """
    if (templates := read_chat_template(folder)) is None:
        return None
    named = templates if isinstance(templates, dict) else {"default": templates}
    if backend is None and (folder / TOKENIZER_JSON).is_file():
        backend = open_backend(folder / TOKENIZER_JSON)
    engine = backend or tokenizer
    tokens = tokenizer.special_tokens_map | read_settings(folder)

    def render(probe: _Probe) -> str:
        name = "tool_use" if "tools" in probe.options and "tool_use" in named else "default"
        template = named.get(name) or next(iter(named.values()))
        options = {**{k: v for k, v in tokens.items() if k in SPECIAL_NAMES}, **probe.options}
        return render_stock_template(template, probe.messages, **options)

    for probe in _list_probes(list(named.values())):
        try:
            text = render(probe)
            if probe.without and text == render(probe.without):
                continue
            # Some templates end every chat with the generation prompt, asked for or not.
            prompting = replace(probe, options=probe.options | {"add_generation_prompt": True})
            probe = prompting if text == render(prompting) else probe
        except Exception as error:  # A template can raise anything.
            raise_if_too_costly(error)
            if probe.is_ordinary:
                return f"the old template fails on {probe.what} ({error})"
            continue
        encoded = engine.encode(text, add_special_tokens=False)
        if difference := _compare(tokenizer, probe, encoded.ids if backend else encoded):
            return f"for {probe.what}, {difference}"
    return None


def list_written_tokens(folder: Path, backend: Tokenizer) -> list[str]:
    """The added tokens that are not special, and that the folder's template writes as markup."""
    added = backend.get_added_tokens_decoder().values()
    plain = {token.content for token in added if not token.special}
    written = set(read_json(folder / CONFIG).get("marker_tokens") or ())
    markup = list_markup(plain)
    for template in _compile(list_foreign_templates(folder).values(), markup):
        written |= probe_template(template, {}, markup).written_tokens
    return sorted(written & plain)


def _compile(
    templates: Iterable[str], tokens: frozenset[str] = frozenset()
) -> Iterator[ChatTemplate]:
    for text in templates:
        with suppress(ValueError):  # Rendering says what is wrong, if this template is ever used.
            yield compile_template(text, tokens)


def _compare(tokenizer: PreTrainedTokenizerBase, probe: _Probe, theirs: list[int]) -> str | None:
    try:
        ours = tokenizer.apply_chat_template(probe.messages, return_dict=False, **probe.options)
    except (TypeError, ValueError) as error:
        raise_if_too_costly(error)
        if not (probe.without or probe.is_ordinary):
            return None  # A refusal is safe, and such a chat is nothing that the model can do.
        return "the old template has a way to write it, and the new one has none"
    if ours == theirs:
        return None
    pairs = enumerate(zip([*ours, None], [*theirs, None], strict=False))
    at = max(0, next(i for i, (mine, other) in pairs if mine != other) - 3)
    old, new = (tokenizer.decode(ids[at : at + 40]) for ids in (theirs, ours))
    return f"from token {at} the old template writes {old!r}, and the new one {new!r}"


def _list_probes(templates: list[str]) -> Iterator[_Probe]:
    prompting = {"add_generation_prompt": True}
    prompts = [_Probe("a prompt", each, prompting, is_ordinary=True) for each in ORDINARY_PROMPTS]
    finished = [_Probe("a finished chat", each, is_ordinary=True) for each in ORDINARY_CHATS]
    yield from (*prompts, *finished)
    prompt, whole = prompts[0], finished[0]
    user, reply = whole.messages
    for key in ("reasoning_content", "thinking"):
        reasoned = reply | {key: "A greeting."}
        yield _Probe("a reply with reasoning", [user, reasoned], without=whole)
        history = _Probe("", [user, reply, user], prompting)
        yield _Probe("earlier reasoning", [user, reasoned, user], prompting, history)
    inline = chat("Hi", "<think>\nA greeting.\n</think>\n\nHello", "Bye")
    yield _Probe("a reply with inline reasoning", inline[:2])
    yield _Probe("earlier inline reasoning", inline, prompting)
    yield _Probe("replies with outer spaces", chat("Hi", "\n Hello \n", "Bye", system=" Be kind\n"))
    yield _Probe("empty messages", chat("", "", system=""))
    yield _Probe("two user messages in a row", [user, user], prompting)
    yield _Probe("a late system message", [user, reply, *chat("Bye", system="Be kind")], prompting)
    yield _Probe("tools", prompt.messages, prompting | {"tools": [TOOL]}, prompt)
    yield _Probe("documents", prompt.messages, prompting | {"documents": [DOCUMENT]}, prompt)
    silent = reply | {"content": ""}
    calling = [user, silent | {"tool_calls": [CALL]}, RESULT]
    yield _Probe("a tool call", calling, prompting, _Probe("", [user, silent, RESULT], prompting))
    for name in sorted(
        {v for template in _compile(templates) for v in template.variables} - _NO_OPTIONS
    ):
        for value in _OPTION_VALUES:
            for plain in (prompt, whole):
                options = plain.options | {name: value}
                yield _Probe(f"the option {name}={value!r}", plain.messages, options, plain)
