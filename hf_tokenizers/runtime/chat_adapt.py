"""Step 2: a checked chat in the form that one template takes, with every text tagged."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from .chat_adapt_tools import CallAdapter
from .chat_conversation import (
    NO_MESSAGE,
    USUAL_KEYS,
    Conversation,
    JsonText,
    Message,
    Request,
    name_message,
)
from .chat_message_forms import refuse_unread_key
from .chat_probe_chats import claim_special_tokens
from .chat_probes import writes_media
from .chat_profile import TemplateProfile
from .chat_reasoning import find_delimiters, split_reasoning
from .chat_rules import RoleRules, Rules
from .chat_spelling import TokenFinder
from .chat_tagged_text import Origin, ask, join, mark_unkeepable, plain, tag
from .chat_tagging import AdaptedTools, Tagger
from .chat_values import read_data
from .plain_text import ChatError

Adapted = dict[str, Any]  # A message as the template is given it.
# A template that reads one of these keys writes a placeholder at most, and loses the value.
_NEVER_PASSED = ("images", "audio", "refusal")
_REPLY_KEYS = frozenset(("reasoning_content", "tool_calls", "invalid_tool_calls"))
_NO_TOKENS = TokenFinder(())


class Adapter:
    """Adapts one chat. Afterwards `required` has all that the template must write of it."""

    def __init__(self, rules: Rules, conversation: Conversation, request: Request) -> None:
        self._rules = rules
        self._profile = rules.profile
        self._conversation = conversation
        self._request = request
        self._tagger = Tagger(rules.profile.template, rules.allowed)
        self._calls = CallAdapter(rules.profile.tools, self._tagger)
        self.required = self._tagger.required

    def adapt_variables(self, tools: AdaptedTools) -> dict[str, Any]:
        """What the template is given besides the messages and the special tokens."""
        conversation = self._conversation
        variables: dict[str, Any] = {"tools": None, "documents": None}
        if conversation.options:
            variables |= self._adapt_options(conversation.options)
        if conversation.documents is not None:
            origin = Origin(NO_MESSAGE, "documents")
            variables["documents"] = self._tagger.tag_value(conversation.documents, origin)
        if conversation.tools is not None:
            variables["tools"] = tools.tools
            if "tools" not in self._request.drop:
                self.required += tools.origins
        return variables

    def _adapt_options(self, given: Mapping[str, Any]) -> dict[str, Any]:
        options = read_data(given, "the template's options")
        settings = {name: self._tagger.tag_setting(value) for name, value in options.items()}
        # A caller who passes `bos_token` means a token.
        tokens = {name: options[name] for name in options.keys() & self._profile.special_tokens}
        return settings | claim_special_tokens(self._profile.template, tokens)

    def adapt_messages(self) -> list[Adapted]:
        adapted: list[Adapted] = []
        try:
            for at, message in enumerate(self._conversation.messages):
                adapted.append(self._adapt_message(message, at))
        except ChatError as error:
            raise error.at(name_message(self._conversation.indices[len(adapted)])) from None
        return adapted

    def _adapt_message(self, message: Message, at: int) -> Adapted:
        role = self._rules.roles.get(message["role"]) or self._describe_other_role(message["role"])
        if role.is_reply:
            adapted = self._adapt_reply(message, at, role)
        else:
            if not _REPLY_KEYS.isdisjoint(message):
                _refuse_reply_keys(message)
            content = self._adapt_content(message["content"], at, role)
            adapted = {"role": role.name, "content": content}
            if self._calls.links_results and role.name == "tool":
                adapted |= self._calls.link_result(message)
        if "name" in message:
            self._add_name(message["name"], adapted)
        if not USUAL_KEYS.issuperset(message):
            self._add_other_keys(message, adapted)
        return adapted

    def _describe_other_role(self, role: str) -> RoleRules:
        """Its name is tagged like any text, so that `'<|' + role + '|>'` makes no token of it."""
        return replace(self._rules.describe_role(role), name=self._tagger.tag_name(role))

    # Replies

    def _adapt_reply(self, message: Message, at: int, role: RoleRules) -> Adapted:
        adapted: Adapted = {"role": role.name}
        content = message.get("content")
        reasoning = message.get("reasoning_content")
        calls = message.get("tool_calls")
        if content and not reasoning:
            reasoning, content = self._separate_content(content, at) or (reasoning, content)
        if content or not calls:
            adapted["content"] = self._adapt_content(content or "", at, role)
        else:
            self._add_missing_text(content is not None, adapted)
        if "invalid_tool_calls" in message and "invalid_tool_calls" not in self._request.drop:
            self._add_invalid_calls(message["invalid_tool_calls"], at, role, adapted)
        if reasoning is not None:
            self._add_reasoning(reasoning, at, role, adapted, bool(calls))
        if calls:
            adapted["tool_calls"] = self._calls.adapt_calls(calls, at)
        return adapted

    def _separate_reasoning(self, text: str, at: int) -> tuple[str | None, str] | None:
        """The reasoning and the answer in a text, if that reasoning is to move to its field."""
        profile = self._profile.reasoning
        for pair in self._rules.moved_pairs:
            if pair.closing not in text:
                continue
            mark_unkeepable()
            if separated := split_reasoning(plain(text), pair):
                if pair == profile.delimiters and profile.cuts_inline and self._is_history(at):
                    self.required.append(Origin(at, "reasoning"))  # Left out, as by the template.
                    return None, separated[1]
                return separated
        return None

    def _separate_content(self, content: Any, at: int) -> tuple[str | None, Any] | None:
        """The same for a reply's content, which is a text or has one as its first part."""
        if isinstance(content, str):
            return self._separate_reasoning(content, at)
        first, *others = content
        if first.keys() != {"type", "text"}:
            return None
        separated = self._separate_reasoning(first["text"], at)
        if separated is None:
            return None
        reasoning, answer = separated
        return reasoning, [{**first, "text": answer}, *others]

    def _is_history(self, at: int) -> bool:
        messages = self._conversation.messages
        return any(messages[later]["role"] == "user" for later in range(at + 1, len(messages)))

    def _tag_reply_text(self, text: str, origin: Origin, role: RoleRules) -> str:
        """Markers are claimed, and so are reasoning delimiters that are not mere mentions."""
        rules = self._rules
        if not ask(rules.reply_markup.occur_in, text):
            return self._tagger.tag_text(text, origin, _NO_TOKENS)
        text = plain(text)
        mentionable = {name for pair in rules.claimed_pairs for name in pair} - rules.allowed.tokens
        tokens = {token for token in role.tokens.find_all(text) if token.name not in mentionable}
        finder = self._profile.template.spelling.finder
        reasoning_end = 0
        for pair in rules.claimed_pairs:
            for delimiter in find_delimiters(text, pair):
                # A delimiter may be a token and a word, as in `<|channel>thought`.
                if token := finder.find_at(text, delimiter.start):
                    tokens.add(token)
                if delimiter.name == pair.closing:
                    reasoning_end = max(reasoning_end, delimiter.start)
        in_order = sorted(tokens, key=lambda token: token.start)
        return self._tagger.tag_around(text, in_order, origin, reasoning_end)

    def _add_missing_text(self, is_empty: bool, adapted: Adapted) -> None:
        """What stands for the text of a reply that only calls."""
        tools = self._profile.tools
        if (is_empty and tools.takes_empty_text) or tools.call_form.no_text == "empty":
            adapted["content"] = ""
        elif tools.call_form.no_text == "null":
            adapted["content"] = None

    def _add_invalid_calls(
        self, texts: list[str], at: int, role: RoleRules, adapted: Adapted
    ) -> None:
        """A broken call is written as the text that was sampled, after the reply's own text."""
        mark_unkeepable()
        content = adapted.get("content") or []
        is_parts = bool(content) and isinstance(content, list)
        pieces = [content] if isinstance(content, str) else []
        for text in texts:
            if pieces:
                pieces.append(self._profile.tools.call_separator)
            pieces.append(self._tagger.tag_text(text, Origin(at, "content"), role.tokens))
        if is_parts:
            adapted["content"] = [*content, {"type": "text", "text": join(pieces)}]
        else:
            adapted["content"] = _as_content(join(pieces), role)

    def _add_reasoning(
        self, text: str, at: int, role: RoleRules, adapted: Adapted, has_calls: bool
    ) -> None:
        profile = self._profile.reasoning
        if text and "reasoning" in self._request.drop and not profile.is_written:
            return  # Some templates would refuse it.
        reasoning = self._tag_reply_text(text, Origin(at, "reasoning"), role)
        content = adapted.get("content")
        has_both = reasoning and has_calls and content and isinstance(content, str)
        if has_both and profile.excludes_call_text:  # Models do sample both.
            reasoning = join((reasoning, "\n", adapted.pop("content")))
        if profile.form != "part":
            adapted["thinking"] = adapted["reasoning_content"] = reasoning
            adapted[profile.form or "reasoning_content"] = reasoning
        elif reasoning:
            parts = adapted.get("content") or []
            if isinstance(parts, str):
                parts = [{"type": "text", "text": parts}]
            adapted["content"] = [{"type": "thinking", "thinking": reasoning}, *parts]

    # Content

    def _adapt_content(self, content: Any, at: int, role: RoleRules) -> Any:
        if type(content) is list:
            return self._adapt_parts(content, at, role)
        origin = Origin(at, role.field)
        if type(content) is JsonText:
            value = json.loads(content)
            if type(value) in self._profile.tools.result_types:
                return self._tagger.tag_value(value, origin)
        if role.is_reply:
            text = self._tag_reply_text(content, origin, role)
        else:
            text = self._tagger.tag_text(content, origin, role.tokens)
        return text if role.takes_text else _as_content(text, role)

    def _adapt_parts(self, given: list[dict[str, Any]], at: int, role: RoleRules) -> Any:
        if not role.takes_parts and all(part.keys() == {"type", "text"} for part in given):
            # Joined parts are one text, in which a marker may lie across two of them.
            texts = [part["text"] for part in given]
            if len(texts) == 1:
                return self._adapt_content(texts[0], at, role)
            mark_unkeepable()
            return self._adapt_content("".join(texts), at, role)
        adapted = [self._adapt_part(part, n, at, role) for n, part in enumerate(given, 1)]
        parts = [part for part in adapted if part is not None]
        if role.takes_parts or any(part["type"] != "text" for part in parts):
            return parts
        return _as_content(join([part["text"] for part in parts]), role)

    def _adapt_part(
        self, part: dict[str, Any], number: int, at: int, role: RoleRules
    ) -> Adapted | None:
        origin = Origin(at, role.field)
        if "weight" in part:
            origin.untrained = ("", "")
        if part["type"] == "text":
            if role.is_reply:
                return {"type": "text", "text": self._tag_reply_text(part["text"], origin, role)}
            return {
                "type": "text",
                "text": self._tagger.tag_text(part["text"], origin, role.tokens),
            }
        if part["type"] == "codes" and self._rules.encode_codes:
            mark_unkeepable()
            origin.field = "codes"
            # Their ids pass through the template as hexadecimal text, which must not be empty.
            ids = self._rules.encode_codes(part.get("codes")).hex() or " "
            return {"type": "codes", "codes": tag(ids, origin)}
        return self._adapt_media(part, number, role)

    def _adapt_media(self, part: dict[str, Any], number: int, role: RoleRules) -> Adapted | None:
        kind = part["type"]
        # Templates ask only which keys it has.
        media = {key: True for key in part if key != "weight"} | {"type": kind}
        is_written = writes_media(self._profile, plain(role.name), media)
        if is_written and self._request.train_on is None:
            return media | {"type": self._tagger.tag_setting(kind)}
        if "media" in self._request.drop:
            return None
        reason = "this template does not write it"
        if is_written:
            reason = "only a processor can expand it for training"
        raise ChatError(
            f"part {number} has type {kind!r:.40}, and {reason}; remove it, or accept its loss "
            "with drop=['media']",
            "unsupported part",
        )

    # Other keys

    def _add_name(self, name: str, adapted: Adapted) -> None:
        is_read = "name" in self._profile.template.keys and "name" not in self._request.drop
        if is_read and (name or "name" not in adapted):
            adapted["name"] = self._tagger.tag_name(name)

    def _add_other_keys(self, message: Mapping[str, Any], adapted: Adapted) -> None:
        for key, value in message.items():
            if key in Message.__annotations__ or key in self._request.drop:
                continue
            if is_passed(key, self._profile):
                adapted[key] = self._tagger.tag_setting(read_data(value, f"`{key}`"))
            else:
                refuse_unread_key(str(key), value, self._request.drop)


def is_passed(key: str, profile: TemplateProfile) -> bool:
    """Whether a key that we do not know reaches the template."""
    return key in profile.template.keys and key not in _NEVER_PASSED


def _as_content(text: str, role: RoleRules) -> str | list[dict[str, str]]:
    return text if role.takes_text else [{"type": "text", "text": text}]


def _refuse_reply_keys(message: Mapping[str, Any]) -> None:
    for key in sorted(_REPLY_KEYS):
        if message.get(key):
            raise ChatError(f"it has `{key}`, which only a reply can have", "not a reply")
