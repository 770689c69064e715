"""Learns a template's profile. This file has the forms that it takes, and `chat_turn_probes.py` the
tokens around its turns."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from itertools import product
from typing import Any

from .chat_probe_chats import (
    ANSWER,
    CALL_ID,
    FIRST,
    KEY,
    NAME,
    RESULT,
    SCHEMA,
    SECOND,
    THOUGHT,
    TOOL,
    VALUE,
    Probe,
    Prober,
    between,
    is_dumped,
)
from .chat_profile import (
    CallForm,
    ContentForms,
    Delimiters,
    ReasoningProfile,
    TemplateProfile,
    ToolProfile,
    TurnProfile,
)
from .chat_spelling import THINK, THINK_END
from .chat_template import ChatTemplate
from .chat_turn_probes import probe_turns


def list_markup(added_tokens: Collection[str]) -> frozenset[str]:
    """Added words and runs of whitespace are vocabulary, whoever writes them."""
    return frozenset(t for t in added_tokens if len(t) > 1 and re.search(r"[^\w\s]", t))


def probe(
    template: ChatTemplate,
    special_tokens: Mapping[str, Any],
    markup: Collection[str],
    configured_stops: frozenset[str] = frozenset(),
) -> TemplateProfile:
    """`markup` holds the added tokens that may open or close something."""
    prober = Prober(template, special_tokens, markup)
    for role in ("user", "assistant", "system", "developer"):
        prober.content_forms[role] = _probe_content(prober, role)
    takes_wrapped = _writes_tool(prober, TOOL)
    takes_bare = _writes_tool(prober, SCHEMA)
    prober.choose_tools(takes_wrapped, takes_bare)
    call_form = _find_call_form(prober)
    prober.content_forms["tool"] = _probe_content(prober, "tool", call_form)

    reasoning_form, reasoned = _find_reasoning_form(prober)
    turns = probe_turns(prober, call_form, reasoned, configured_stops)
    samples = [prober.render_history(), prober.render_instructed(), *template.strings]
    if call_form:
        samples.append(prober.render_with_tools(prober.list_exchange(call_form)))
    return TemplateProfile(
        template=template,
        special_tokens=special_tokens,
        configured_stops=configured_stops,
        content_forms=prober.content_forms,
        reply_roles=_find_reply_roles(prober),
        takes_developer=_takes_developer(prober),
        tools=_probe_tools(prober, call_form, takes_wrapped, takes_bare),
        reasoning=_probe_reasoning(prober, reasoning_form, reasoned, call_form, turns),
        turns=turns,
        written_tokens=frozenset(prober.find_tokens("\n".join(samples))) | turns.delimiters,
    )


def writes_media(profile: TemplateProfile, role: str, part: Probe) -> bool:
    """Whether the template writes something for such a part. Their kinds are too many to list."""
    prober = Prober.from_profile(profile)
    text = {"type": "text", "text": FIRST}
    rendered = prober.render_message(role, [part, text], profile.tools.call_form)
    without = prober.render_message(role, [text], profile.tools.call_form)
    if FIRST not in rendered or is_dumped(FIRST, rendered):
        return False
    return rendered.split() != without.split()


def _probe_content(prober: Prober, role: str, call_form: CallForm | None = None) -> ContentForms:
    """Whether the template reads this role's content as a string, and as parts."""
    parts = [{"type": "text", "text": word} for word in (FIRST, SECOND)]
    rendered = prober.render_message(role, parts, call_form)
    takes_parts = FIRST in rendered and SECOND in rendered and not is_dumped(FIRST, rendered)
    takes_text = FIRST in prober.render_message(role, FIRST, call_form)
    if not (takes_text or takes_parts):  # It may read the first part alone.
        takes_text = FIRST not in rendered
    return ContentForms(takes_text, takes_parts)


def _takes_developer(prober: Prober) -> bool:
    contents = (FIRST, [{"type": "text", "text": FIRST}])
    return any(FIRST in prober.render_message("developer", content) for content in contents)


def _find_reply_roles(prober: Prober) -> tuple[str, ...]:
    usual = prober.render_reply()
    if usual and usual == prober.render_reply(role="model"):
        return ("assistant", "model")
    return ("assistant",)


def _writes_tool(prober: Prober, tool: Probe) -> bool:
    return KEY in prober.render([prober.say("user", FIRST)], True, [tool])


def _writes_call(prober: Prober, form: CallForm, call_id: str = CALL_ID) -> bool:
    """Whether the call comes out whole, and not as Python prints it or quoted twice."""
    exchange = prober.list_exchange(form, call_id=call_id)
    rendered = prober.render_with_tools(exchange)
    if VALUE not in rendered or f"'{KEY}': '" in rendered or f'\\"{VALUE}' in rendered:
        return False
    return rendered.count("None") <= prober.render_with_tools(exchange[:1]).count("None")


def _find_call_form(prober: Prober) -> CallForm | None:
    """The plainest form that works, or None for a template that writes no calls."""
    if "tool_calls" not in prober.template.keys:
        return None
    choices: Any = product((False, True), (False, True), ("absent", "empty", "null"), (False, True))
    for needs_names, needs_ids, no_text, as_json in choices:
        form = CallForm(as_json, no_text, needs_ids, needs_names)
        if not _writes_call(prober, form):
            continue
        if no_text == "absent" and _leaves_turn_open(prober, form):
            return replace(form, no_text="empty")
        return form
    return None


def _leaves_turn_open(prober: Prober, form: CallForm) -> bool:
    """Whether a call with no content lacks the closing tokens that one with `""` gets."""
    with_empty_text = replace(form, no_text="empty")
    absent = prober.render_with_tools(prober.list_exchange(form)[:2], prompt=False)
    empty = prober.render_with_tools(prober.list_exchange(with_empty_text)[:2], prompt=False)
    return empty.startswith(absent) and bool(prober.find_tokens(empty[len(absent) :]))


def _probe_tools(prober: Prober, found: CallForm | None, wrapped: bool, bare: bool) -> ToolProfile:
    """`found` is None for a template that writes no calls."""
    form = found or CallForm()
    with_ids = replace(form, needs_ids=True)
    answered = prober.render_with_tools(prober.list_exchange(form))
    answered_by_id = prober.render_with_tools(prober.list_exchange(with_ids))
    names_ids = not prober.template.keys.isdisjoint(("id", "tool_call_id"))
    return ToolProfile(
        takes_wrapped=wrapped,
        takes_bare=bare,
        call_form=form,
        takes_empty_text=not found or _writes_call(prober, replace(form, no_text="empty")),
        reads_ids=names_ids or CALL_ID in answered_by_id,
        takes_short_ids=not found or _writes_call(prober, with_ids, CALL_ID[:4]),
        takes_long_ids=not found or _writes_call(prober, with_ids, CALL_ID * 3),
        call_separator=_find_call_separator(prober, form),
        result_types=_find_result_types(prober, form),
        names_results=any(NAME in each.rpartition(VALUE)[2] for each in (answered, answered_by_id)),
    )


def _find_call_separator(prober: Prober, form: CallForm) -> str:
    """The whitespace between a reply's text and its call."""
    question, reply, result = prober.list_exchange(form)
    rendered = prober.render_with_tools([question, reply | {"content": ANSWER}, result])
    gap = between(rendered[: rendered.rfind(VALUE)], ANSWER, NAME)
    return gap[: len(gap) - len(gap.lstrip())]


def _find_result_types(prober: Prober, form: CallForm) -> tuple[type, ...]:
    """The types besides text in which the template takes a tool's result."""
    record = {"type": "text", "text": FIRST, KEY: RESULT}  # It must not be taken for a part.
    items = [record, 4711, True, VALUE]
    types: list[type] = []
    rendered = prober.render_message("tool", record, form)
    if RESULT in rendered and f"'{RESULT}'" not in rendered:
        types.append(dict)
    rendered = prober.render_message("tool", items, form)
    if "".join(json.dumps(items).split()) in "".join(rendered.split()):
        types.append(list)
    if "4711" in prober.render_message("tool", 4711, form):
        types += (int, float)
    return tuple(types)


def _find_reasoning_form(prober: Prober) -> tuple[str | None, str]:
    """Where the template looks for reasoning, and a reply that has some."""
    parts = [{"type": "thinking", "thinking": THOUGHT}, {"type": "text", "text": ANSWER}]
    forms: dict[str, Probe] = {
        # transformers gives it under both of these names.
        "reasoning_content": {"reasoning_content": THOUGHT, "thinking": THOUGHT},
        "reasoning": {"reasoning": THOUGHT},
        "part": {"content": parts},
    }
    for form, fields in forms.items():
        rendered = prober.render_reply(**fields)
        if THOUGHT in rendered and not (form == "part" and is_dumped(THOUGHT, rendered)):
            return form, rendered
    return None, ""


def _probe_reasoning(
    prober: Prober, form: str | None, reasoned: str, found: CallForm | None, turns: TurnProfile
) -> ReasoningProfile:
    """`form` and `reasoned` come from `_find_reasoning_form`, and `found` is the form of calls."""
    exchange = prober.list_exchange(found or CallForm())
    question, call, result = exchange
    thoughts = {"reasoning_content": THOUGHT, "thinking": THOUGHT}
    # Some write reasoning only before a call.
    sample = reasoned or prober.render_with_tools([question, call | thoughts, result])

    covers_call_text = _takes_call_text_for_reasoning(prober, exchange)
    with_both = prober.render_with_tools([question, call | {"content": ANSWER} | thoughts, result])

    inline = prober.template.spelling.claim(f"{THINK}{THOUGHT}{THINK_END}{ANSWER}")
    keeps_inline = THOUGHT in prober.render_reply(**prober.say("assistant", inline))
    delimiters = _find_reasoning_delimiters(prober, sample, turns) or _find_cut_pair(prober, turns)
    return ReasoningProfile(
        form=form,
        is_written=bool(form) or (keeps_inline and THINK_END in prober.template.strings),
        delimiters=delimiters,
        cuts_inline=delimiters is not None and _cuts_inline(prober, delimiters),
        covers_call_text=covers_call_text,
        excludes_call_text=covers_call_text and not with_both,
        ends=frozenset(prober.find_tokens(between(reasoned, THOUGHT, ANSWER))),
    )


def _takes_call_text_for_reasoning(prober: Prober, exchange: list[Probe]) -> bool:
    """Whether the text beside a call is written at first, and left out after a new question."""
    question, call, result = exchange
    remarked = [question, call | {"content": THOUGHT}, result]
    answered = [*remarked, prober.say("assistant", ANSWER), prober.say("user", SECOND)]
    later = prober.render_with_tools(answered)
    is_left_out = ANSWER in later and THOUGHT not in later
    return is_left_out and THOUGHT in prober.render_with_tools(remarked)


def _find_cut_pair(prober: Prober, turns: TurnProfile) -> Delimiters | None:
    """Some templates write no reasoning, but cut it out of old replies."""
    tokens = sorted(prober.finder.tokens.intersection(prober.template.strings) - turns.delimiters)
    for closing in tokens:
        others = [token for token in tokens if token != closing]
        if _cuts_inline(prober, Delimiters("".join(others), closing)):
            pairs = [Delimiters(opening, closing) for opening in others]
            cutting = [pair for pair in pairs if _cuts_inline(prober, pair)]
            if len(cutting) == 1:
                return cutting[0]
    return None


def _cuts_inline(prober: Prober, delimiters: Delimiters) -> bool:
    """Whether what stands between `delimiters` is cut out of an old reply's text."""
    text = prober.template.spelling.claim(THOUGHT.join(delimiters) + ANSWER)
    chat = [prober.say("user", FIRST), prober.say("assistant", text), prober.say("user", SECOND)]
    rendered = prober.render(chat, True)
    return ANSWER in rendered and THOUGHT not in rendered


def _find_reasoning_delimiters(
    prober: Prober, sample: str, turns: TurnProfile
) -> Delimiters | None:
    """What stands around the reasoning in `sample`, unless that is a turn of its own."""
    before = between(sample, FIRST, THOUGHT)
    after = sample.partition(THOUGHT)[2]
    if before and THINK_END in after:
        return Delimiters(THINK, THINK_END)
    openings = list(prober.finder.find_all(before))
    closings = prober.find_tokens(after)
    if not (openings and closings) or {openings[-1].name, closings[0]} & turns.delimiters:
        return None
    return Delimiters(before[openings[-1].start :].strip(), closings[0])
