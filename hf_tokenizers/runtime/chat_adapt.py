"""Step 2: a checked chat in the form that one template takes, with every text tagged."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from hashlib import sha256
from itertools import chain
from typing import Any, NamedTuple

from .chat_filters import write_json
from .chat_messages import (
    KNOWN_ROLES,
    SYSTEM_ROLES,
    USUAL_KEYS,
    Conversation,
    JsonText,
    Message,
    Request,
    ToolCall,
    name_message,
    refuse_unread_key,
)
from .chat_probes import writes_media
from .chat_profile import CALL_ID_LENGTH, Delimiters, TemplateProfile
from .chat_reasoning import find_delimiters, split_reasoning
from .chat_spelling import THINK, THINK_END, TokenFinder
from .chat_tagged_text import Field, Origin, TaggedData, TaggedText, ask, give_up, join, plain, tag
from .chat_tagging import Tagger
from .chat_values import read_data
from .json_writing import make_dump
from .plain_text import ChatError
from .vocabulary import Vocabulary

Adapted = dict[str, Any]  # A message as the template is given it.
EncodeCodes = Callable[[Any], bytes]  # From audio codes to their packed ids.
# A template that reads one of these keys writes a placeholder at most, and loses the value.
_NEVER_PASSED = ("images", "audio", "refusal")
_REPLY_KEYS = frozenset(("reasoning_content", "tool_calls", "invalid_tool_calls"))
_dump = make_dump()
_THINK = Delimiters(THINK, THINK_END)


class RoleRules(NamedTuple):
    """How the messages of one role are adapted."""

    name: str
    field: Field
    is_reply: bool
    takes_text: bool
    takes_parts: bool
    tokens: TokenFinder  # Those that its text may spell.


class Rules:
    """A profile on a vocabulary, for callers that allow text to spell the same special tokens."""

    def __init__(
        self,
        profile: TemplateProfile,
        vocabulary: Vocabulary,
        allowed: frozenset[str],
        encode_codes: EncodeCodes | None,
    ) -> None:
        self.profile = profile
        self.encode_codes = encode_codes
        self.links_results = profile.tools.reads_ids or profile.tools.call_form.needs_names
        self.allowed = TokenFinder(allowed)
        self._with_markers = TokenFinder(allowed.union(vocabulary.marker_tokens))
        self.roles = {
            role: self.describe_role(role) for role in (*KNOWN_ROLES, *profile.reply_roles)
        }

        # Reasoning inside a reply's text is claimed where it stands, or moved to its own field.
        self.claimed_pairs: list[Delimiters] = []
        self.moved_pairs: list[Delimiters] = []
        own = profile.reasoning.delimiters
        pairs = {pair: None for pair in (own, _THINK) if pair and profile.reads_inline_reasoning}
        for pair in pairs:
            may_be_spelled = (
                pair.closing in allowed or pair.closing not in vocabulary.control_tokens
            )
            if may_be_spelled:
                self.claimed_pairs.append(pair)
            if pair == own and not may_be_spelled:
                self.moved_pairs.append(pair)
            elif pair != own and profile.reasoning.form:
                self.moved_pairs.append(pair)
        delimiters = {delimiter for pair in self.claimed_pairs for delimiter in pair}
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
        forms = profile.content_forms.get(role, profile.content_forms["user"])
        tokens = self._with_markers if is_reply or role in profile.marker_roles else self.allowed
        return RoleRules(role, field, is_reply, forms.text, forms.parts, tokens)


class Adapter:
    """Adapts the messages of one chat, in order."""

    def __init__(self, rules: Rules, request: Request) -> None:
        self._rules = rules
        self._profile = rules.profile
        self._request = request
        self.tagger = Tagger(rules.profile.template, rules.allowed)
        self._unanswered: list[tuple[str | None, str]] = []  # The latest calls' ids and names.
        self._call_count = 0

    def adapt_messages(self, conversation: Conversation) -> list[Adapted]:
        adapted: list[Adapted] = []
        try:
            for at, message in enumerate(conversation.messages):
                adapted.append(self._adapt_message(message, at))
        except ChatError as error:
            raise error.at(name_message(conversation.indices[len(adapted)])) from None
        return adapted

    def _adapt_message(self, message: Message, at: int) -> Adapted:
        role = self._rules.roles.get(message["role"])
        if role is None:
            role = self._rules.describe_role(message["role"])
            role = role._replace(name=self.tagger.tag_name(role.name))
        if role.is_reply:
            adapted = self._adapt_reply(message, at, role)
        else:
            if not _REPLY_KEYS.isdisjoint(message):
                _refuse_reply_keys(message)
            adapted = {
                "role": role.name,
                "content": self._adapt_content(message["content"], at, role),
            }
            if role.name == "tool" and self._rules.links_results:
                self._link_result(message, adapted)
        if "name" in message:
            self._add_name(message["name"], adapted)
        if not USUAL_KEYS.issuperset(message):
            self._add_other_keys(message, adapted)
        return adapted

    # Replies

    def _adapt_reply(self, message: Message, at: int, role: RoleRules) -> Adapted:
        adapted: Adapted = {"role": role.name}
        content = message.get("content")
        reasoning = message.get("reasoning_content")
        if content and not reasoning and isinstance(content, str):
            reasoning, content = self._separate_reasoning(content) or (reasoning, content)
        if content or "tool_calls" not in message:
            adapted["content"] = self._adapt_content(content or "", at, role)
        else:
            self._add_missing_text(content is not None, adapted)
        if "invalid_tool_calls" in message and "invalid_tool_calls" not in self._request.drop:
            self._add_invalid_calls(message["invalid_tool_calls"], at, adapted)
        if reasoning is not None:
            self._add_reasoning(reasoning, at, role, adapted, "tool_calls" in message)
        if "tool_calls" in message:
            self._unanswered = []
            adapted["tool_calls"] = [self._adapt_call(call, at) for call in message["tool_calls"]]
        return adapted

    def _separate_reasoning(self, text: str) -> tuple[str, str] | None:
        """Inline reasoning moves to its field, unless the template reads it where it stands."""
        for pair in self._rules.moved_pairs:
            if pair.closing in text:
                give_up()
                if separated := split_reasoning(plain(text), pair):
                    return separated
        return None

    def _tag_reply_text(self, text: str, origin: Origin, role: RoleRules) -> str:
        """Markers are claimed, and so are reasoning delimiters that are not mere mentions."""
        rules = self._rules
        if not ask(rules.reply_markup.occur_in, text):
            return self.tagger.tag_text(text, origin, _NO_TOKENS)
        text = plain(text)
        pairs = rules.claimed_pairs
        finder = self._profile.template.spelling.finder
        real = [token for pair in pairs for token in find_delimiters(text, pair)]
        closings = [token.start for token in real if any(token.name == p.closing for p in pairs)]
        mentionable = {name for pair in pairs for name in pair} - rules.allowed.tokens
        tokens = {token for token in role.tokens.find_all(text) if token.name not in mentionable}
        tokens.update(filter(None, (finder.find_at(text, token.start) for token in real)))
        in_order = sorted(tokens, key=lambda token: token.start)
        return self.tagger.tag_around(text, in_order, origin, max(closings, default=0))

    def _add_missing_text(self, is_empty: bool, adapted: Adapted) -> None:
        tools = self._profile.tools
        if (is_empty and tools.takes_empty_text) or tools.call_form.no_text == "empty":
            adapted["content"] = ""
        elif tools.call_form.no_text == "null":
            adapted["content"] = None

    def _add_invalid_calls(self, texts: list[str], at: int, adapted: Adapted) -> None:
        """A broken call follows the reply's text as it was sampled, between a call's tokens."""
        give_up()
        claim = self._profile.template.spelling.claim
        opening, closing = map(claim, self._profile.tools.call_delimiters)
        markers = self._rules.roles["assistant"].tokens
        content = adapted.get("content") or ""
        pieces = [content] if content and isinstance(content, str) else []
        for text in texts:
            tagged = self.tagger.tag_text(text, Origin(at, "content"), markers)
            pieces.append(join((opening, tagged, closing)))
        written = join([each for piece in pieces for each in ("\n", piece)][1:])
        if isinstance(content, list):
            adapted["content"] = [*content, {"type": "text", "text": written}]
        else:
            adapted["content"] = written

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
        if isinstance(content, list):
            return self._adapt_parts(content, at, role)
        origin = Origin(at, role.field)
        if type(content) is JsonText:
            value = json.loads(content)
            if type(value) in self._profile.tools.result_types:
                return self.tagger.tag_value(value, origin)
        text = self._tag_text(content, origin, role)
        return text if role.takes_text else [{"type": "text", "text": text}]

    def _tag_text(self, text: str, origin: Origin, role: RoleRules) -> str:
        if role.is_reply:
            return self._tag_reply_text(text, origin, role)
        return self.tagger.tag_text(text, origin, role.tokens)

    def _adapt_parts(self, given: list[dict[str, Any]], at: int, role: RoleRules) -> Any:
        if not role.takes_parts and all(part.keys() == {"type", "text"} for part in given):
            # Joined parts are one text, in which a marker may lie across two of them.
            texts = [part["text"] for part in given]
            if len(texts) == 1:
                return self._adapt_content(texts[0], at, role)
            give_up()
            return self._adapt_content("".join(texts), at, role)
        adapted = [self._adapt_part(part, n, at, role) for n, part in enumerate(given, 1)]
        parts = [part for part in adapted if part is not None]
        if role.takes_parts or any(part["type"] != "text" for part in parts):
            return parts
        text = join([part["text"] for part in parts])
        return text if role.takes_text else [{"type": "text", "text": text}]

    def _adapt_part(
        self, part: dict[str, Any], number: int, at: int, role: RoleRules
    ) -> Adapted | None:
        kind = part["type"]
        origin = Origin(at, role.field)
        if "weight" in part:
            origin.untrained = ("", "")
        if kind == "text":
            return {"type": "text", "text": self._tag_text(part["text"], origin, role)}
        if kind == "codes" and self._rules.encode_codes:
            give_up()
            origin.field = "codes"
            ids = self._rules.encode_codes(part.get("codes")).hex()
            # The template is given their ids as a text. It needs something even for none.
            return {"type": "codes", "codes": tag(ids or " ", origin)}
        return self._adapt_media(part, number, role)

    def _adapt_media(self, part: dict[str, Any], number: int, role: RoleRules) -> Adapted | None:
        kind = part["type"]
        # Templates ask only which keys it has.
        media = {key: True for key in part if key != "weight"} | {"type": kind}
        is_written = writes_media(self._profile, role.name, media)
        if is_written and self._request.train_on is None:
            return media | {"type": self.tagger.tag_setting(kind)}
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

    # Calls and results

    def _adapt_call(self, call: ToolCall, at: int) -> Adapted:
        tools, tagger = self._profile.tools, self.tagger
        function = call["function"]
        self._call_count += 1
        call_id = call.get("id")
        if call_id is None and tools.call_form.needs_ids:
            call_id = f"call{self._call_count:05}"
        self._unanswered.append((call_id, function["name"]))

        adapted: Adapted = {"type": "function"}
        if call_id is not None and tools.reads_ids:
            adapted["id"] = self._adapt_id(call_id)
        name = tagger.tag_text(function["name"], Origin(at, "call_name"), tagger.allowed)
        origin = Origin(at, "tool_calls")
        arguments: Any = tagger.tag_object(function["arguments"], origin)
        if tools.call_form.as_json:
            arguments = _write_arguments(arguments)
        adapted["function"] = {"name": name, "arguments": arguments}
        return adapted

    def _link_result(self, result: Message, adapted: Adapted) -> None:
        """Give a result the id and the name of its call, where the template needs them."""
        tools = self._profile.tools
        call_id = result.get("tool_call_id")
        if call := self._take_call(call_id, result.get("name")):
            if tools.call_form.needs_ids or (call[0] and not call_id):
                call_id = call[0]
            if tools.call_form.needs_names and not result.get("name"):
                adapted["name"] = self.tagger.tag_name(call[1])
        if call_id is not None and tools.reads_ids:
            adapted["tool_call_id"] = self._adapt_id(call_id)

    def _take_call(self, call_id: str | None, name: str | None) -> tuple[str | None, str] | None:
        """A result answers the call with its id or name, or else the oldest that is unanswered."""
        calls = self._unanswered
        if len(calls) < 2:
            return calls.pop() if calls else None
        by_id = (at for at, call in enumerate(calls) if call_id and call[0] == call_id)
        by_name = (at for at, call in enumerate(calls) if call[1] == name)
        return calls.pop(next(chain(by_id, by_name), 0))

    def _adapt_id(self, call_id: str) -> str:
        tools = self._profile.tools
        tagged = self.tagger.tag_name(call_id)
        if tools.takes_short_ids and tools.takes_long_ids:
            return tagged
        size = ask(len, tagged)
        is_refused = not (tools.takes_short_ids if size < CALL_ID_LENGTH else tools.takes_long_ids)
        if size == CALL_ID_LENGTH or not is_refused:
            return tagged
        if isinstance(tagged, TaggedText) and tagged.origin:
            return tagged.edited(_shorten_id)
        return _shorten_id(call_id)

    # Other keys

    def _add_name(self, name: str, adapted: Adapted) -> None:
        is_read = "name" in self._profile.template.keys and "name" not in self._request.drop
        if is_read and (name or "name" not in adapted):
            adapted["name"] = self.tagger.tag_name(name)

    def _add_other_keys(self, message: Mapping[str, Any], adapted: Adapted) -> None:
        for key, value in message.items():
            if key in USUAL_KEYS or key in ("weight", "invalid_tool_calls"):
                continue
            if key in self._request.drop:
                continue
            if is_passed(key, self._profile):
                adapted[key] = self.tagger.tag_setting(read_data(value, f"`{key}`"))
            else:
                refuse_unread_key(str(key), value, self._request.drop)


_NO_TOKENS = TokenFinder(())


def is_passed(key: str, profile: TemplateProfile) -> bool:
    """Whether a key that we do not know reaches the template."""
    return key in profile.template.keys and key not in _NEVER_PASSED


def _refuse_reply_keys(message: Mapping[str, Any]) -> None:
    for key in sorted(_REPLY_KEYS):
        if message.get(key):
            raise ChatError(f"it has `{key}`, which only a reply can have", "not a reply")


def _write_arguments(arguments: dict[str, Any]) -> str:
    if isinstance(arguments, TaggedData):
        return arguments.write(_dump)
    return write_json(arguments)


def _shorten_id(call_id: str) -> str:
    """The same id always gives the same short one, so a call and its result still agree."""
    return sha256(plain(call_id).encode()).hexdigest()[:CALL_ID_LENGTH]


def adapt_tool(tool: dict[str, Any], profile: TemplateProfile) -> dict[str, Any]:
    """A tool as it was given, if the template writes that form. Otherwise in the form that works."""
    schema = tool.get("function", tool)
    if "input_schema" in schema:
        schema = {"parameters" if k == "input_schema" else k: v for k, v in schema.items()}
    elif profile.tools.takes_bare if schema is tool else profile.tools.takes_wrapped:
        return tool
    if profile.tools.takes_bare and not profile.tools.takes_wrapped:
        return schema
    return {"type": "function", "function": schema}
