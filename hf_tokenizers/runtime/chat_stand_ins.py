"""Step 2: what the template is shown. Each text is hidden, and each field has a form it takes."""

from __future__ import annotations

import json
import math
import re
from collections.abc import Callable, Collection, Mapping
from typing import Any, Literal, NamedTuple

from .chat_frames import Habits
from .chat_messages import (
    KNOWN_ROLES,
    NO_MESSAGE,
    SYSTEM_ROLES,
    JsonText,
    Message,
    Request,
    ToolCall,
    read_tools,
    refuse_unread_key,
)
from .chat_placeholders import MAX_PLACEHOLDERS, SHIELD, Sealed, spell, spell_number
from .chat_probes import ABSENT, THINK_END, CallForm
from .chat_shields import Marked, Shields
from .chat_values import dump_json, read_data
from .plain_text import ChatError, match_any, size_error

Field = Literal[
    "system",
    "content",
    "reasoning",
    "tool_calls",
    "tool_results",
    "documents",
    "tools",
    "id",
    "codes",
]
# These do not show where a message lies. A call's name counts as an id: its result may repeat it.
ASIDES = ("documents", "tools", "id")
_OUR_KEYS = {"role", "content", "reasoning_content", "tool_calls", "tool_call_id", "weight"}
_INLINE_REASONING = re.compile(r"\s*<think>(.*?)</think>\s*(.*)", re.DOTALL)


class Origin(NamedTuple):
    """Where a hidden text came from."""

    message: int  # Its position in the conversation, or a document's in the documents.
    field: Field
    is_number: bool = False
    muted: tuple[str, str] | None = None  # For an untrained part: its visible text on either side.
    is_early: bool = False  # More of the same text follows a constant, as after inline reasoning.


class Dialect(NamedTuple):
    """A template on a vocabulary."""

    habits: Habits
    shields: Shields
    markers: frozenset[str]
    encode_codes: Callable[[Any], bytes] | None


class Constants:
    """The strings that stay visible in a text: tokens that it may spell, and whatever the template
    has been seen to look for."""

    def __init__(self, sought: frozenset[str], tokens: Collection[str]) -> None:
        self.sought = sought
        strings = {*sought, *tokens}
        self.initials = tuple({string[0] for string in strings})
        exact = "|".join(map(re.escape, sorted(strings, key=lambda s: (-len(s), s))))
        self.split = re.compile(f"({exact or match_any(())})").split
        self._search = re.compile(exact or match_any(())).search

    def occur_in(self, text: str) -> bool:
        for initial in self.initials:  # Far quicker than the search, which few texts need.
            if initial in text:
                return bool(self._search(text))
        return False


class StandIns:
    """Builds the template's input for one chat. `texts` become placeholders when it is traced.
    To render it directly they stay "real", or are "bracketed" by two empty placeholders."""

    def __init__(
        self,
        dialect: Dialect,
        constants: Constants,
        request: Request,
        mode: Literal["hidden", "real", "bracketed"] = "hidden",
    ) -> None:
        self._habits, self._shields, self._markers, self._encode_codes = dialect
        self._constants, self._request, self._mode = constants, request, mode
        self._allowed = request.allowed_special
        self._may_seal = mode == "hidden" and not self._allowed
        self.texts: list[Any] = []  # Strings, sealed objects, and the packed ids of audio codes.
        self.origins: list[Origin] = []
        self.latest = ""  # The newest placeholder.
        self._ids: dict[str, str] = {}
        self._unanswered: list[tuple[str | None, str]] = []  # The ids and names of recent calls.
        self._call_count = 0

    def show_message(self, message: Message, at: int) -> dict[str, Any]:
        habits, role = self._habits, message["role"]
        if role == "developer" and not habits.takes_developer:
            role = "system"
        is_reply = role != "user" and role in habits.reply_roles
        shown: dict[str, Any] = {"role": role if role in KNOWN_ROLES else self._show_data(role)}
        content, reasoning = message.get("content"), message.get("reasoning_content")
        if not is_reply and (reasoning or "tool_calls" in message):
            key = "reasoning_content" if reasoning else "tool_calls"
            raise ChatError(f"it has `{key}`, which only a reply can have", "not a reply")
        if is_reply and not reasoning and isinstance(content, str) and THINK_END in content:
            reasoning, content = self._separate_reasoning(content)
        if reasoning and "reasoning" in self._request.drop and not habits.rewrites_reasoning:
            reasoning = None  # Some templates would refuse it.
        keeps_markers = is_reply or (role in SYSTEM_ROLES and not habits.is_built_in)
        tokens = self._allowed | self._markers if keeps_markers else self._allowed
        thought = reasoning and self._show_text(reasoning, Origin(at, "reasoning"), tokens)
        if content or "tool_calls" not in message:
            field: Field = "tool_results" if role == "tool" else "content"
            origin = Origin(at, "system" if role in SYSTEM_ROLES else field)
            shown["content"] = self._show_content(content, role, origin, tokens)
        elif content is not None and habits.takes_empty_text_with_calls:
            shown["content"] = ""
        elif (nothing := (habits.call_form or CallForm()).content) is not ABSENT:
            shown["content"] = nothing
        has_preamble = content and "tool_calls" in message and isinstance(shown["content"], str)
        if thought and has_preamble and habits.has_one_text_with_calls:  # Models do sample both.
            thought = type(thought)(f"{thought}\n{shown.pop('content')}")
        if thought or (thought == "" and habits.reasoning_form != "part"):
            self._add_reasoning(shown, thought)
        if "tool_calls" in message:
            self._unanswered = []
            shown["tool_calls"] = [self._show_call(call, at) for call in message["tool_calls"]]
        elif role == "tool":
            self._link_result(message, shown, at)
        for key, value in message.items():
            if key in _OUR_KEYS or key in self._request.drop:
                continue
            if key in habits.template.keys and key not in ("images", "audio", "refusal"):
                shown[key] = self._show_setting(read_data(value, f"`{key}`"))
            else:
                refuse_unread_key(str(key), value, self._request.drop)
        return shown

    def show_tools(self, text: str | None, sealed: bool = False) -> list[Any] | None:
        if text is None:
            return None
        tools = read_tools(text)
        for at, tool in enumerate(tools):
            schema = tool.get("function", tool)
            if "input_schema" in schema:
                schema = {
                    ("parameters" if k == "input_schema" else k): v for k, v in schema.items()
                }
            elif self._habits.tool_forms[schema is tool]:
                continue
            is_bare = self._habits.tool_forms == (False, True)
            tools[at] = schema if is_bare else {"type": "function", "function": schema}
        if sealed and self._may_seal:
            return [Sealed(self._hide(tool, Origin(NO_MESSAGE, "tools"))) for tool in tools]
        return self._show_data(tools)

    def show_documents(self, given: Any) -> list[Any] | None:
        if given is None:
            return None
        documents = read_data(given, "`documents`")
        if not (isinstance(documents, list) and all(isinstance(d, dict) for d in documents)):
            raise ChatError("`documents` must be a list of dicts with `title` and `text`")
        return [self._show_value(d, Origin(at, "documents")) for at, d in enumerate(documents)]

    def show_options(self, options: Mapping[str, Any] | None) -> dict[str, Any]:
        values = read_data(options, "the template's options") if options else {}
        special = self._habits.special_tokens
        return {k: v if k in special else self._show_setting(v) for k, v in values.items()}

    def _show_setting(self, value: Any) -> Any:
        """A choice that the template itself names may select a token, as in '<|' + mode + '|>'."""
        is_known = isinstance(value, str) and value in self._habits.template.strings
        return self._shields.cover(value, self._allowed) if is_known else self._show_data(value)

    def _show_data(self, value: Any) -> Any:
        return self._shields.cover_data(value, self._allowed)

    def _separate_reasoning(self, content: str) -> tuple[str | None, str]:
        """Inline reasoning becomes a field for a template that would take it for the answer."""
        habits, inline = self._habits, _INLINE_REASONING.fullmatch(content)
        is_control = THINK_END in habits.written_tokens - self._markers - self._allowed
        knows_inline = THINK_END in habits.reasoned and not is_control
        if inline and habits.takes_reasoning and not (knows_inline or habits.is_built_in):
            return inline[1].strip("\n"), inline[2]
        return None, content

    def _add_reasoning(self, shown: dict[str, Any], thought: str) -> None:
        if (form := self._habits.reasoning_form) == "part":
            text = shown.get("content") or []
            parts = [{"type": "text", "text": text}] if isinstance(text, str) else text
            shown["content"] = [{"type": "thinking", "thinking": thought}, *parts]
        else:
            shown["thinking"] = shown["reasoning_content"] = shown[form] = thought

    def _show_content(
        self, content: Any, role: str, origin: Origin, tokens: Collection[str]
    ) -> Any:
        takes_text, takes_parts = self._habits.content_forms(role)
        if isinstance(content, JsonText):
            if type(value := json.loads(content)) in self._habits.result_types:
                return self._show_value(value, origin)
            content = str.__str__(content)
        if isinstance(content, list):
            if not takes_parts and all(part.keys() == {"type", "text"} for part in content):
                content = "".join(part["text"] for part in content)
            else:
                shown = (
                    self._show_part(p, n, role, origin, tokens) for n, p in enumerate(content, 1)
                )
                parts = [part for part in shown if part is not None]
                if takes_parts or any(part["type"] != "text" for part in parts):
                    return parts
                text = "".join(part["text"] for part in parts)
                return text if takes_text else [{"type": "text", "text": text}]
        text = self._show_text(content, origin, tokens)
        return text if takes_text else [{"type": "text", "text": text}]

    def _show_part(
        self, part: dict[str, Any], number: int, role: str, origin: Origin, tokens: Collection[str]
    ) -> dict[str, Any] | None:
        origin = origin._replace(muted=("", "")) if "weight" in part else origin
        if (kind := part["type"]) == "text":
            return {"type": "text", "text": self._show_text(part["text"], origin, tokens)}
        if kind == "codes" and self._encode_codes:
            ids = self._encode_codes(part.get("codes"))
            return {"type": "codes", "codes": self._hide(ids, origin._replace(field="codes"))}
        shown = self._show_data({k: kind if k == "type" else True for k in part if k != "weight"})
        is_training = self._request.train_on is not None
        if not is_training and self._habits.writes_media(role, shown):
            return shown
        if "media" in self._request.drop:
            return None
        reason = "this template does not write it"
        if is_training and self._habits.writes_media(role, shown):
            reason = "only a processor can expand it for training"
        raise ChatError(
            f"part {number} has type {kind!r:.40}, and {reason}; remove it, or accept its loss "
            "with drop=['media']",
            "unsupported part",
        )

    def _show_call(self, call: ToolCall, at: int) -> dict[str, Any]:
        form, function = self._habits.call_form or CallForm(), call["function"]
        self._call_count += 1
        call_id = call.get("id", f"call{self._call_count:05}" if form.needs_ids else None)
        self._unanswered.append((call_id, function["name"]))
        shown: dict[str, Any] = {"type": "function"}
        if call_id is not None and self._habits.reads_call_ids:
            shown["id"] = self._show_id(call_id, at)
        origin = Origin(at, "tool_calls")
        seals = self._may_seal and self._habits.only_writes_calls
        name = function["name"]
        name = self._show_text(name, Origin(at, "id"), ()) if seals else self._show_data(name)
        arguments: Any = function["arguments"]
        if form.as_json:
            arguments = self._show_text(dump_json(arguments, "the call"), origin, self._allowed)
        elif seals and arguments:
            arguments = Sealed(self._hide(arguments, origin))
        else:
            arguments = self._show_value(arguments, origin)
        shown["function"] = {"name": name, "arguments": arguments}
        return shown

    def _link_result(self, result: Message, shown: dict[str, Any], at: int) -> None:
        """A result answers the call with its id or name, or else the oldest that is unanswered."""
        call_id, name = result.get("tool_call_id"), result.get("name")
        calls, form = self._unanswered, self._habits.call_form or CallForm()
        matches = [c for c in calls if call_id and c[0] == call_id] or [
            c for c in calls if c[1] == name
        ]
        for call in (matches or calls)[:1]:
            calls.remove(call)
            call_id = call[0] if form.needs_ids or (call[0] and not call_id) else call_id
            if form.needs_names and not name:
                shown["name"] = self._show_data(call[1])
        if call_id is not None and self._habits.reads_call_ids:
            shown["tool_call_id"] = self._show_id(str(call_id), at)

    def _show_id(self, call_id: str, at: int) -> str:
        if self._mode != "hidden" or not call_id.strip() or self._constants.occur_in(call_id):
            return self._show_data(call_id)
        if call_id not in self._ids:
            self._ids[call_id] = self._hide(call_id, Origin(at, "id"))
        return self._ids[call_id]

    def _show_value(self, value: Any, origin: Origin) -> Any:
        if isinstance(value, str):
            return self._show_text(value, origin, self._allowed)
        if isinstance(value, dict):
            return {self._show_data(k): self._show_value(v, origin) for k, v in value.items()}
        if isinstance(value, list):
            return [self._show_value(item, origin) for item in value]
        # 0 and 1 equal false and true, so a template can tell them from other numbers.
        is_number = value not in (None, 0, 1) and (isinstance(value, int) or math.isfinite(value))
        if is_number and self._mode == "hidden":
            self._hide(repr(value), origin._replace(is_number=True))
            return spell_number(len(self.texts) - 1, value)
        return value

    def _show_text(self, text: str, origin: Origin, tokens: Collection[str]) -> str:
        is_plain = not self._constants.occur_in(text) and origin.muted is None
        if is_plain and self._mode == "hidden":
            return self._hide(text, origin) if text and not text.isspace() else text
        text = self._shields.cover(text, tokens)
        if self._mode == "real":
            return text
        pieces = self._constants.split(text)  # Constants stand at the odd places.
        cores = {at: c for at in range(0, len(pieces), 2) if (c := pieces[at].strip())}
        if origin.muted and not cores and text.strip():
            raise ChatError("a part that holds only a marker cannot have a weight of its own")
        first, last = min(cores, default=0), max(cores, default=0)
        leading = "".join(pieces[:first]) + pieces[first].partition(cores.get(first, " "))[0]
        trailing = pieces[last].rpartition(cores.get(last, " "))[2] + "".join(pieces[last + 1 :])
        for at, core in cores.items():
            before, _, after = pieces[at].partition(core)
            muted = origin.muted and (leading * (at == first), trailing * (at == last))
            own = origin._replace(muted=muted, is_early=at < len(pieces) - 1)
            if self._mode == "hidden":
                core = self._hide(core.replace(SHIELD, ""), own)
            else:
                core = (
                    self._hide("", own) + self._shields.cover_initials(core) + self._hide("", own)
                )
            pieces[at] = before + core + after
        return "".join(pieces) if self._mode == "hidden" else Marked("".join(pieces))

    def _hide(self, text: Any, origin: Origin) -> str:
        if len(self.texts) >= MAX_PLACEHOLDERS // 2:
            raise size_error("the conversation", MAX_PLACEHOLDERS // 4, "separate texts")
        self.texts.append(text)
        self.origins.append(origin)
        self.latest = spell(len(self.texts) - 1)
        return self.latest
