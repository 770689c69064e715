"""The small chats with which a template is probed, and the rendering of them."""

from __future__ import annotations

import json
import re
from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any

from .chat_budget import TOO_COSTLY, Budget
from .chat_profile import CallForm, ContentForms, TemplateProfile
from .chat_sandbox import Surroundings
from .chat_spelling import TokenFinder
from .chat_template import ChatTemplate
from .plain_text import ChatError

Probe = dict[str, Any]
# Words that no template writes by itself.
FIRST = "Zqfirst"
SECOND = "Zqsecond"
ANSWER = "Zqanswer"
RESULT = "Zqresult"
THOUGHT = "Zqthought"
NAME = "zqname"
KEY = "zqkey"
VALUE = "Zqvalue"
CALL_ID = "zqcall001"

SCHEMA = {
    "name": NAME,
    "description": "Zqtool",
    "parameters": {
        "type": "object",
        "properties": {KEY: {"type": "string", "description": "It."}},
        "required": [KEY],
    },
}
TOOL = {"type": "function", "function": SCHEMA}


class Prober:
    """Renders probes on one template. `content_forms` and `tools` are set as they are learnt."""

    def __init__(
        self, template: ChatTemplate, special_tokens: Mapping[str, Any], tokens: Collection[str]
    ) -> None:
        self.template = template
        self.special_tokens = special_tokens
        self.finder = TokenFinder(tokens)
        self.content_forms: dict[str, ContentForms] = {}
        self.tools: list[Probe] = [TOOL]
        self._rendered: dict[str, str] = {}

    @classmethod
    def from_profile(cls, profile: TemplateProfile) -> Prober:
        """For what is probed only once it is needed."""
        prober = cls(profile.template, profile.special_tokens, profile.written_tokens)
        prober.content_forms.update(profile.content_forms)
        prober.choose_tools(profile.tools.takes_wrapped, profile.tools.takes_bare)
        return prober

    def choose_tools(self, takes_wrapped: bool, takes_bare: bool) -> None:
        """Give later probes their tool in a form that the template writes."""
        if takes_bare and not takes_wrapped:
            self.tools = [SCHEMA]

    def render(self, messages: list[Probe], prompt: bool = False, tools: Any = None) -> str:
        """The text, or "" if the template refuses. Some need tools, so those are tried too."""
        key = repr((messages, prompt, tools))
        if key not in self._rendered:
            self._rendered[key] = self._render(messages, prompt, tools)
        return self._rendered[key]

    def _render(self, messages: list[Probe], prompt: bool, tools: Any) -> str:
        spelling = self.template.spelling
        variables = {
            **claim_special_tokens(self.template, self.special_tokens),
            "messages": messages,
            "tools": tools,
            "documents": None,
            "add_generation_prompt": prompt,
        }
        try:
            pieces = self.template.render(
                variables, Budget(0, 0), Surroundings(datetime(2000, 1, 1))
            )
        except ChatError as error:
            if error.cause == TOO_COSTLY:
                raise
            if tools is None:
                return self.render(messages, prompt, [TOOL])
            return ""
        rendered = "".join(pieces)
        if unclaimed := next(self.finder.find_all(rendered), None):
            raise ValueError(
                f"the chat template makes the token {unclaimed.name!r} out of pieces that could as "
                "well be a message's text; write the token whole, or as '<|' + name + '|>'"
            )
        return spelling.restore(rendered)

    def say(self, role: str, text: str) -> Probe:
        """A message, in a form that the template takes."""
        if role in self.content_forms and not self.content_forms[role].text:
            return {"role": role, "content": [{"type": "text", "text": text}]}
        return {"role": role, "content": text}

    def list_exchange(self, form: CallForm, count: int = 1, call_id: str = CALL_ID) -> list[Probe]:
        """A question, a reply with `count` calls, and the first call's result."""
        arguments: Probe | str = {KEY: VALUE}
        if form.as_json:
            arguments = json.dumps(arguments)
        call: Probe = {"type": "function", "function": {"name": NAME, "arguments": arguments}}
        reply: Probe = {"role": "assistant", "tool_calls": [call] * count}
        result: Probe = {"role": "tool", "content": RESULT}
        if form.no_text == "empty":
            reply["content"] = ""
        elif form.no_text == "null":
            reply["content"] = None
        if form.needs_ids:
            call["id"] = result["tool_call_id"] = call_id
        if form.needs_names:
            result["name"] = NAME
        return [self.say("user", FIRST), reply, result]

    def render_with_tools(self, messages: list[Probe], prompt: bool = True) -> str:
        return self.render(messages, prompt, self.tools)

    def render_message(self, role: str, content: Any, call_form: CallForm | None = None) -> str:
        """Render the smallest chat that has a message in this role."""
        message = {"role": role, "content": content}
        if role == "user":
            return self.render([message], True)
        if role in ("system", "developer"):
            return self.render([message, self.say("user", "Hi")], True)
        if role == "tool":
            *before, result = self.list_exchange(call_form or CallForm())
            return self.render_with_tools([*before, result | message])
        return self.render([self.say("user", "Hi"), message])

    def render_question(self) -> str:
        """A question alone, with no generation prompt."""
        return self.render([self.say("user", SECOND)])

    def render_reply(self, **fields: Any) -> str:
        """A question and its answer, in which `fields` are set."""
        return self.render([self.say("user", FIRST), self.say("assistant", ANSWER) | fields])

    def render_history(self) -> str:
        """A question, its answer, and another question."""
        chat = [self.say("user", FIRST), self.say("assistant", ANSWER), self.say("user", SECOND)]
        return self.render(chat)

    def render_instructed(self) -> str:
        """System text and a question."""
        return self.render([self.say("system", FIRST), self.say("user", SECOND)])

    def find_tokens(self, text: str) -> list[str]:
        return [token.name for token in self.finder.find_all(text)]


def claim_special_tokens(template: ChatTemplate, special: Mapping[str, Any]) -> dict[str, Any]:
    """Variables such as `bos_token` count as the template's own strings."""

    def claim(value: Any) -> Any:
        if isinstance(value, list):
            return list(map(claim, value))
        if isinstance(value, str):
            return template.spelling.claim(value)
        return value

    return {name: claim(value) for name, value in special.items()}


def between(text: str, word: str, next_word: str) -> str:
    """What stands after the last `word` and before `next_word`, or "" if either is missing."""
    gap, found, _ = text.rpartition(word)[2].partition(next_word)
    if found and word in text:
        return gap
    return ""


def is_dumped(word: str, rendered: str) -> bool:
    """Whether the part that holds `word` was printed as a dict, not read."""
    return bool(re.search(rf"""(text|thinking)\W+{word}\\?['"]""", rendered))
