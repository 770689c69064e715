"""What a template accepts, learnt by rendering a few small chats."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from datetime import datetime
from functools import cached_property
from itertools import product
from typing import Any, NamedTuple

from .chat_placeholders import Sealed, Trace, spell
from .chat_sandbox import ChatTemplate
from .plain_text import ChatError, match_any

Probe = dict[str, Any]
ABSENT: Any = object()
THINK_END = "</think>"  # Datasets end inline reasoning with this, whatever model they are for.
# Words that no template writes by itself.
FIRST, SECOND, ANSWER, RESULT, THOUGHT = "Zqfirst", "Zqsecond", "Zqanswer", "Zqresult", "Zqthought"
NAME, KEY, VALUE, CALL_ID = "zqname", "zqkey", "Zqvalue", "zqcall001"
_PARAMETERS = {"type": "object", "properties": {KEY: {"type": "string", "description": "It."}}}
_SCHEMA = {"name": NAME, "description": "Zqtool", "parameters": {**_PARAMETERS, "required": [KEY]}}
TOOL = {"type": "function", "function": _SCHEMA}


class ContentForms(NamedTuple):
    text: bool
    parts: bool


class CallForm(NamedTuple):
    """How a template wants a call and its result."""

    as_json: bool = False
    content: Any = ABSENT  # What stands for "no text" beside the call.
    needs_ids: bool = False
    needs_names: bool = False


class Forms:
    """The form in which one template wants each field."""

    # Where these are true, generation tags say what the model samples, and markers keep their ids
    # in replies alone. That is so for the built-in formats.
    is_built_in = False

    def __init__(
        self,
        template: ChatTemplate,
        special_tokens: Mapping[str, Any],
        added_tokens: Collection[str],
        stop_tokens: Collection[str] = (),
    ) -> None:
        self.template, self.special_tokens, self.stops = template, special_tokens, stop_tokens
        # Added words and runs of whitespace are vocabulary, whoever writes them.
        self._markup = {t for t in added_tokens if t[1:] and re.search(r"[^\w\s]", t)}
        self._token = re.compile(match_any(self._markup))
        self._forms: dict[str, ContentForms] = {}
        self._media: dict[tuple[str, str], bool] = {}

    def render(self, messages: list[Probe], prompt: bool = False, tools: Any = None) -> str:
        """Empty if the template refuses. Some cannot do without tools, so those are tried too."""
        variables = {"messages": messages, "tools": tools, "documents": None}
        variables |= {"add_generation_prompt": prompt, **self.special_tokens}
        try:
            return self.template.render(variables, Trace(datetime(2000, 1, 1)))
        except ChatError:
            return self.render(messages, prompt, [TOOL]) if tools is None else ""

    def say(self, role: str, text: str) -> Probe:
        needs_parts = not self.content_forms(role).text
        return {"role": role, "content": [{"type": "text", "text": text}] if needs_parts else text}

    def _show(self, role: str, content: Any) -> str:
        """Render the smallest chat that has a message in this role."""
        message = {"role": role, "content": content}
        if role == "user":
            return self.render([message], True)
        if role in ("system", "developer"):
            return self.render([message, self.say("user", "Hi")], True)
        if role == "tool":
            *before, result = self._list_exchange(self.call_form or CallForm())
            return self.render([*before, result | message], True, self.probe_tools)
        return self.render([self.say("user", "Hi"), message])

    def content_forms(self, role: str) -> ContentForms:
        role = role if role in ("system", "developer", "assistant", "tool") else "user"
        if role not in self._forms:
            shown = self._show(role, [{"type": "text", "text": word} for word in (FIRST, SECOND)])
            takes_parts = FIRST in shown and SECOND in shown and not _is_dumped(FIRST, shown)
            takes_text = FIRST in self._show(role, FIRST)
            if not (takes_text or takes_parts):  # It may read the first part alone.
                takes_text = FIRST not in shown
            self._forms[role] = ContentForms(takes_text, takes_parts)
        return self._forms[role]

    def writes_media(self, role: str, part: Probe) -> bool:
        if (key := (role, repr(part))) not in self._media:
            text = {"type": "text", "text": FIRST}
            shown, without = self._show(role, [part, text]), self._show(role, [text])
            self._media = dict(list(self._media.items())[-64:])
            self._media[key] = (
                FIRST in shown and shown.split() != without.split() and not _is_dumped(FIRST, shown)
            )
        return self._media[key]

    @cached_property
    def takes_developer(self) -> bool:
        parts = [{"type": "text", "text": FIRST}]
        return any(FIRST in self._show("developer", content) for content in (FIRST, parts))

    @cached_property
    def result_types(self) -> tuple[type, ...]:
        """The types besides text in which it takes a tool's result."""
        record = {"type": "text", "text": FIRST, KEY: RESULT}  # It must not be taken for a part.
        items = [record, 4711, True, VALUE]
        mapping, listed, number = (self._show("tool", each) for each in (record, items, 4711))
        takes = {
            dict: RESULT in mapping and f"'{RESULT}'" not in mapping,
            list: "".join(json.dumps(items).split()) in "".join(listed.split()),
            **dict.fromkeys((int, float), "4711" in number),
        }
        return tuple(kind for kind, is_written in takes.items() if is_written)

    @cached_property
    def reply_roles(self) -> tuple[str, ...]:
        question, reply = self.say("user", FIRST), self.say("assistant", ANSWER)
        usual, renamed = (self.render([question, r]) for r in (reply, reply | {"role": "model"}))
        return ("assistant", "model") if usual and usual == renamed else ("assistant",)

    @cached_property
    def tool_forms(self) -> tuple[bool, bool]:
        """Whether it writes a tool that is wrapped in `{"function": ...}`, and a bare one."""
        question = [self.say("user", FIRST)]
        wrapped, bare = (KEY in self.render(question, True, [tool]) for tool in (TOOL, _SCHEMA))
        return wrapped, bare

    @property
    def probe_tools(self) -> list[Probe]:
        return [_SCHEMA if self.tool_forms == (False, True) else TOOL]

    def _list_exchange(self, form: CallForm, count: int = 1) -> list[Probe]:
        """A question, a reply with `count` calls, and the first call's result."""
        arguments = f'{{"{KEY}": "{VALUE}"}}' if form.as_json else {KEY: VALUE}
        call: Probe = {"type": "function", "function": {"name": NAME, "arguments": arguments}}
        result: Probe = {"role": "tool", "content": RESULT}
        if form.needs_ids:
            call["id"] = result["tool_call_id"] = CALL_ID
        if form.needs_names:
            result["name"] = NAME
        reply = {"role": "assistant", "tool_calls": [call] * count}
        if form.content is not ABSENT:
            reply["content"] = form.content
        return [self.say("user", FIRST), reply, result]

    def writes_call(self, form: CallForm) -> bool:
        """Whether the call comes out whole, and not as Python prints it or quoted twice."""
        exchange = self._list_exchange(form)
        shown = self.render(exchange, True, self.probe_tools)
        is_garbled = f"'{KEY}': '" in shown or f'\\"{VALUE}' in shown
        baseline = self.render(exchange[:1], True, self.probe_tools)
        return VALUE in shown and not is_garbled and shown.count("None") <= baseline.count("None")

    @cached_property
    def call_form(self) -> CallForm | None:
        """The plainest form that works, or None for a template that writes no calls."""
        if "tool_calls" not in self.template.keys:
            return None
        choices = product((False, True), (False, True), (ABSENT, "", None), (False, True))
        forms = (CallForm(as_json, text, ids, names) for names, ids, text, as_json in choices)
        form = next(filter(self.writes_call, forms), None)
        if form and form.content is ABSENT:  # With no content at all, some leave the turn open.
            both = (self._list_exchange(each)[:2] for each in (form, form._replace(content="")))
            absent, empty = (self.render(chat, False, self.probe_tools) for chat in both)
            if empty.startswith(absent) and self.find_tokens(empty[len(absent) :]):
                return form._replace(content="")
        return form

    def _watch(self, messages: list[Probe], tools: Any) -> Trace:
        """Trace a chat that holds the first three placeholders."""
        trace = Trace(datetime.now(), 3, ())
        variables = {"messages": messages, "add_generation_prompt": True, "documents": None}
        try:
            self.template.render({**self.special_tokens, **variables, "tools": tools}, trace)
        except ChatError:
            trace.is_exact = False
        return trace

    @cached_property
    def sought(self) -> frozenset[str]:
        """What it looks for in the texts of an ordinary chat. More is learnt from real ones."""
        roles = ("user", "assistant", "user")
        chat = [self.say(role, spell(number)) for number, role in enumerate(roles)]
        return frozenset(
            self._watch(chat, None).new_constants | ({THINK_END} if self.takes_reasoning else set())
        )

    @cached_property
    def only_writes_tools(self) -> bool:
        """Whether it at most writes each tool as JSON, without looking inside."""
        return self._watch([self.say("user", FIRST)], [Sealed(spell(0))]).is_exact

    @cached_property
    def only_writes_calls(self) -> bool:
        """Whether it writes a call's name and its arguments as JSON, without looking at them."""
        if self.call_form is None:
            return False
        exchange = self._list_exchange(self.call_form)
        arguments = spell(1) if self.call_form.as_json else Sealed(spell(1))
        exchange[1]["tool_calls"][0]["function"] = {"name": spell(0), "arguments": arguments}
        trace = self._watch(exchange, self.probe_tools)
        return trace.is_exact and NAME not in trace.new_constants

    @cached_property
    def takes_empty_text_with_calls(self) -> bool:
        return self.call_form is None or self.writes_call(self.call_form._replace(content=""))

    @cached_property
    def reads_call_ids(self) -> bool:
        exchange = self._list_exchange((self.call_form or CallForm())._replace(needs_ids=True))
        is_named = not self.template.keys.isdisjoint(("id", "tool_call_id"))
        return is_named or CALL_ID in self.render(exchange, True, self.probe_tools)

    @cached_property
    def call_text_is_reasoning(self) -> bool:
        """Whether it writes the text beside a call, and leaves it out once it has an answer."""
        exchange = self._list_exchange((self.call_form or CallForm())._replace(content=THOUGHT))
        answered = [*exchange, self.say("assistant", ANSWER), self.say("user", SECOND)]
        now, later = (self.render(chat, True, self.probe_tools) for chat in (exchange, answered))
        return THOUGHT in now and ANSWER in later and THOUGHT not in later

    @cached_property
    def has_one_text_with_calls(self) -> bool:
        """Whether it writes the text beside a call as reasoning, and so refuses to take both."""
        exchange = self._list_exchange((self.call_form or CallForm())._replace(content=ANSWER))
        exchange[1] |= {"reasoning_content": THOUGHT, "thinking": THOUGHT}
        return self.call_text_is_reasoning and not self.render(exchange, True, self.probe_tools)

    def _show_reasoning(self, fields: Probe) -> str:
        return self.render([self.say("user", FIRST), self.say("assistant", ANSWER) | fields])

    @cached_property
    def reasoned(self) -> str:
        """A reply with reasoning, given under the two names that transformers gives it."""
        return self._show_reasoning({"reasoning_content": THOUGHT, "thinking": THOUGHT})

    @cached_property
    def rewrites_reasoning(self) -> bool:
        """Whether it writes a last reply's reasoning, in some form."""
        inline = self._show_reasoning(self.say("assistant", f"<think>{THOUGHT}</think>{ANSWER}"))
        return self.takes_reasoning or (THOUGHT in inline and THINK_END in self.template.strings)

    @property
    def takes_reasoning(self) -> bool:
        """Whether it reads reasoning from a field or a part of its own."""
        return THOUGHT in self.reasoned or self.reasoning_form != "reasoning_content"

    @cached_property
    def reasoning_form(self) -> str:
        """The key or the kind of part under which the template looks for reasoning."""
        if THOUGHT not in self.reasoned:
            if THOUGHT in self._show_reasoning({"reasoning": THOUGHT}):
                return "reasoning"
            parts = [{"type": "thinking", "thinking": THOUGHT}, {"type": "text", "text": ANSWER}]
            shown = self._show_reasoning({"content": parts})
            if THOUGHT in shown and not _is_dumped(THOUGHT, shown):
                return "part"
        return "reasoning_content"

    def find_tokens(self, text: str) -> list[str]:
        return [token for token in self._token.findall(text) if token in self._markup]


def _is_dumped(word: str, shown: str) -> bool:
    """Whether the part that holds `word` was printed as a dict, not read."""
    return bool(re.search(rf"""(text|thinking)\W+{word}\\?['"]""", shown))
