"""What a template accepts and how it frames a turn, learnt by rendering a few small chats."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from datetime import datetime
from functools import cached_property
from itertools import product
from os.path import commonprefix
from typing import Any, NamedTuple

from .chat_messages import KNOWN_ROLES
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


class ReplyEnd(NamedTuple):
    last: str | None  # The token that ends a reply at the end of a chat,
    earlier: str | None  # and the one that does once another message follows.
    opens_next: bool  # The template writes none, so the model stops at the next turn's first token.
    tail: str  # All that follows the text of a last reply.


class Habits:
    """Each answer is worked out when it is first needed."""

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
        mapping, items, number = (self._show("tool", v) for v in ({KEY: RESULT}, [RESULT], 4711))
        written = {dict: mapping, list: items}.items()
        kinds = [kind for kind, shown in written if RESULT in shown and f"'{RESULT}'" not in shown]
        return (*kinds, *(int, float) * ("4711" in number))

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

    @cached_property
    def _history(self) -> str:
        chat = [self.say("user", FIRST), self.say("assistant", ANSWER), self.say("user", SECOND)]
        return self.render(chat)

    @cached_property
    def _question(self) -> str:
        return self.render([self.say("user", SECOND)])

    @cached_property
    def numbers_turns(self) -> bool:
        """Whether the generation prompt changes as a chat grows."""
        exchange = [self.say("user", FIRST), self.say("assistant", ANSWER)]
        prompts = (self.render([*exchange * n, self.say("user", SECOND)], True) for n in (0, 1, 2))
        return len({prompt.rpartition(SECOND)[2] for prompt in prompts}) > 1

    @cached_property
    def _instructed(self) -> str:
        return self.render([self.say("system", FIRST), self.say("user", SECOND)])

    @cached_property
    def reply_ends(self) -> list[ReplyEnd | None]:
        """For a reply with no call, with one, and with several. None if it could not be shown."""
        finished = self.render([self.say("user", FIRST), self.say("assistant", ANSWER)])
        ends = [self._find_end(finished, self._history, ANSWER, SECOND)]
        for count in (1, 2) if self.call_form else ():
            exchange = self._list_exchange(self.call_form or CallForm(), count)
            called, answered = (self.render(exchange[:n], False, self.probe_tools) for n in (2, 3))
            opens_next = bool(ends[0] and ends[0].opens_next)
            ends.append(self._find_end(called, answered, VALUE, RESULT, opens_next) or ends[-1])
        return (ends + ends[:1] * 2)[:3]

    def _find_end(
        self, finished: str, continued: str, word: str, next_word: str, opens_next: bool = False
    ) -> ReplyEnd | None:
        if word not in finished:
            return None
        tail = finished.rpartition(word)[2]
        gap = continued.rpartition(word)[2].partition(next_word)[0]
        shared = commonprefix([tail, gap])
        for token in self._token.finditer(tail):  # Two tokens may begin alike.
            shared = (
                shared[: token.start()] if token.start() < len(shared) < token.end() else shared
            )
        ends_every_chat = shared != tail and self._question.endswith(tail[len(shared) :])
        if ends_every_chat and (self.find_tokens(shared) or opens_next):
            tail = shared  # The rest is an EOS or a generation prompt, and not the reply's.
            if (opener := self._first_opener) and self.find_tokens(tail.partition(opener)[0]):
                tail = tail.partition(opener)[0]
        tokens = self.find_tokens(tail)
        following = self.find_tokens(gap[len(shared) :])
        if following and (opens_next or not tokens):
            return ReplyEnd(following[0], following[0], True, tail)
        last = next((t for t in tokens if t in self.stops), tokens[-1] if tokens else None)
        is_kept = last in self.find_tokens(shared) or not following
        return ReplyEnd(last, last if is_kept else following[0], False, tail)

    @cached_property
    def _first_opener(self) -> str | None:
        tokens = self.find_tokens(self._question.partition(SECOND)[0])
        return next((t for t in tokens if t != self.special_tokens.get("bos_token")), None)

    @cached_property
    def headers(self) -> dict[str, str]:
        """What opens a turn of each role, from its first token on. Empty where no token does."""
        end = self.reply_ends[0]
        user = _between(self._history, ANSWER, SECOND)
        if end and end.earlier and not end.opens_next:
            user = user.partition(end.earlier)[2]
        asked = self.render([self.say("user", SECOND)], True).partition(SECOND)[2]
        reply = _between(self._history, FIRST, ANSWER)
        closing = self.find_tokens(commonprefix([reply, self._question.partition(SECOND)[2]]))
        # A token that closes the question is the reply's header, if it has no other use or rival.
        if closing and (closing[:1] != self.find_tokens(reply) or closing[0] in self.stop_tokens):
            reply, asked = reply.partition(closing[0])[2], asked.partition(closing[0])[2]
        system = self._instructed.partition(FIRST)[0] if FIRST in self._instructed else ""
        system = system.removeprefix(self.special_tokens.get("bos_token") or "")
        texts = {"assistant": reply, "prompt": asked, "user": user, "system": system}
        texts["tool"] = self._result_header
        return {
            role: text[text.index(tokens[0]) :] if (tokens := self.find_tokens(text)) else ""
            for role, text in texts.items()
        }

    @cached_property
    def answered_call(self) -> str:
        exchange = self._list_exchange(self.call_form) if self.call_form else []
        return self.render(exchange, True, self.probe_tools) if exchange else ""

    @property
    def _result_header(self) -> str:
        gap, end = _between(self.answered_call, VALUE, RESULT), self.reply_ends[1]
        if not (end and end.earlier and end.earlier in gap):
            return ""
        header = gap[gap.index(end.earlier) + (0 if end.opens_next else len(end.earlier)) :]
        return header if self._token.match(header.lstrip()) else ""

    @cached_property
    def names_results(self) -> bool:
        return NAME in self.answered_call.rpartition(VALUE)[2]

    @cached_property
    def result_counter(self) -> str | None:
        """If a result is written differently after earlier ones: a token that each one has once."""
        if self.call_form is None:
            return None
        question, *first = self._list_exchange(self.call_form._replace(needs_ids=True))
        second = json.loads(json.dumps(first).replace(CALL_ID, CALL_ID[::-1]))
        chats = ([question], [question, *second], [question, *first, *second])
        shown = [self.render(chat, True, self.probe_tools) for chat in chats]
        once, twice = (each.rpartition(VALUE)[2] for each in shown[1:])
        counted = (
            t for t in self.find_tokens(once)[::-1] if [s.count(t) for s in shown] == [0, 1, 2]
        )
        return None if once == twice else next(counted, None)

    @cached_property
    def opening(self) -> str | None:
        """The token, such as BOS, with which a chat starts before its first header."""
        first = self._token.match(self._question)
        return first[0] if first and first[0] not in self.openers else None

    @cached_property
    def openers(self) -> frozenset[str]:
        return frozenset(
            self.find_tokens(h)[0] for r, h in self.headers.items() if h and r != "prompt"
        )

    @cached_property
    def stop_tokens(self) -> list[str]:
        ends = self.reply_ends[::2]  # What ends a single call may stand between several.
        return list(dict.fromkeys(end.last for end in ends if end and end.last))

    @cached_property
    def turn_tokens(self) -> frozenset[str]:
        """The added tokens that open or close a turn."""
        ends = [end for end in self.reply_ends[:1] if end]
        between = _between(self._history, ANSWER, SECOND) + self._question.partition(SECOND)[2]
        tokens = {
            *self.find_tokens(between),
            *self.openers,
            *(end.last for end in ends if end.last),
        }
        tokens.update(self.find_tokens(_between(self._instructed, FIRST, SECOND))[:1])
        # It may make a token from a role's name, as in '<|' + role + '|>'.
        spelled = self.find_tokens("\n".join(self.template.strings))
        for role in KNOWN_ROLES - {"user", "assistant"}:
            if named := {t for t in self._markup if role in t.lower() and t not in spelled}:
                tokens |= named.intersection(self.find_tokens(self._show(role, FIRST)))
        return frozenset(tokens - self._reasoning_tokens)

    @property
    def _reasoning_tokens(self) -> set[str]:
        """Some templates write an empty reasoning block, or its start, along with the header."""
        closing = self.find_tokens(_between(self.reasoned, THOUGHT, ANSWER))[:1]
        pair = {*closing, *(token.replace("/", "") for token in closing)}
        return pair - {*self.find_tokens(_between(self._history, ANSWER, SECOND))}

    @cached_property
    def written_tokens(self) -> frozenset[str]:
        """Every added token that the template can write."""
        shown = (self._history, self._instructed, self.answered_call, *self.template.strings)
        return frozenset(self.find_tokens("\n".join(shown))) | self.turn_tokens


def _is_dumped(word: str, shown: str) -> bool:
    """Whether the part that holds `word` was printed as a dict, not read."""
    return bool(re.search(rf"""(text|thinking)\W+{word}\\?['"]""", shown))


def _between(text: str, word: str, next_word: str) -> str:
    gap, found, _ = text.rpartition(word)[2].partition(next_word)
    return gap if found and word in text else ""
