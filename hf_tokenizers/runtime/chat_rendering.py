"""Step 3: running the template, traced on placeholders or directly on the chat's own text.

Either way the result is a string in which placeholders show where each message's texts went.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from datetime import datetime
from difflib import SequenceMatcher
from os.path import commonprefix
from typing import Any, Literal

from .chat_messages import Conversation, Request, name_message
from .chat_placeholders import PLACEHOLDER, SHIELD, Trace
from .chat_shields import Marked
from .chat_stand_ins import Constants, Dialect, StandIns
from .plain_text import REASONING_KEYS, ChatError

# transformers appends this to a message that is to be continued, and cuts there.
CONTINUE_TAG = "CONTINUE_FINAL_MESSAGE_TAG "
_MARK = re.compile(f"{PLACEHOLDER.pattern[1:-1]}|[\ud800-\udfff]")


class Renderer:
    """Renders one chat, or the first messages of it, on placeholders."""

    def __init__(
        self,
        dialect: Dialect,
        constants: Constants,
        conversation: Conversation,
        request: Request,
        mode: Literal["hidden", "real", "bracketed"] = "hidden",
        seals_tools: bool = False,
    ) -> None:
        self.conversation, self.request = conversation, request
        self.habits, self.constants = (habits := dialect.habits), constants
        stand_ins = StandIns(dialect, constants, request, mode)
        self.messages = show_messages(stand_ins, conversation)
        self.variables = {
            **habits.special_tokens,
            **stand_ins.show_options(conversation.options),
            "documents": stand_ins.show_documents(conversation.documents),
            "tools": stand_ins.show_tools(conversation.tools, seals_tools),
        }
        self.texts, self.origins = stand_ins.texts, stand_ins.origins
        sought = constants.sought if mode == "hidden" else None
        self.trace = Trace(request.now or datetime.now(), len(self.texts), sought)
        self.trace.marks_tags = habits.is_built_in or (
            request.mask == "tags" and habits.template.has_tags
        )

    def render(self, count: int, prompt: bool, edit: Any = None) -> str:
        """The first `count` messages, after `edit` has changed the list of them."""
        messages = self.messages[:count]
        variables = {"messages": edit(messages) if edit else messages}
        variables |= {"add_generation_prompt": prompt, **self.variables}
        return self.habits.template.render(variables, self.trace)

    def render_whole(self) -> str:
        count, ending = len(self.messages), self.request.ending
        try:
            if ending in ("prompt", "closed"):
                return self.render(count, ending == "prompt")
            rendered = self.render(count, False, self._tag_last_message)
        except ChatError as error:
            raise error if self.trace.watching else self._locate(error) from None
        before, tag, after = rendered.rpartition(CONTINUE_TAG.strip())
        if not tag:
            raise ChatError(f"the template does not write the `{ending}` that is to be continued")
        # Where the template trims the text, transformers trims even a header that no text follows.
        if after.startswith(" ") or (self.habits.is_built_in and self._ends_blank()):
            return before
        kept = before.rstrip()
        return self.trace.strip(kept, "rstrip") if self.trace.watching else kept

    def _ends_blank(self) -> bool:
        last = self.conversation.messages[-1]
        content: Any = last.get("content", "")
        texts = (
            [part.get("text", "") for part in content] if isinstance(content, list) else [content]
        )
        return not (last.get("reasoning_content") or "".join(map(str, texts)).strip())

    def _tag_last_message(self, messages: list[dict[str, Any]]) -> list[dict[str, Any]]:
        last = dict(messages[-1])
        keys = ["content"] if self.request.ending == "content" else REASONING_KEYS
        for key in last.keys() & keys:
            if isinstance(value := last[key], str):
                last[key] = value + CONTINUE_TAG
            elif isinstance(value, list) and value and value[-1]["type"] == "text":
                last[key] = [
                    *value[:-1],
                    {"type": "text", "text": value[-1]["text"] + CONTINUE_TAG},
                ]
            elif isinstance(value, list):
                last[key] = [*value, {"type": "text", "text": CONTINUE_TAG}]
        return [*messages[:-1], last]

    def _locate(self, error: ChatError) -> ChatError:
        """Name the message with which the template's refusal begins, if it is about a message."""

        def fails(count: int, edit: Any = None) -> bool:
            try:
                self.render(count, self.request.ending == "prompt", edit)
            except ChatError as other:
                return str(other) == str(error)
            return False

        if fails(0, lambda _: [self.habits.say("user", "Hi")]) or not fails(len(self.messages)):
            return error
        good, bad = 0, len(self.messages)
        while bad - good > 1:
            middle = (good + bad) // 2
            good, bad = (good, middle) if fails(middle) else (middle, bad)
        return error.at(name_message(self.conversation.indices[bad - 1]))

    def locate(self, rendered: str) -> Iterator[tuple[int, int]]:
        """Each placeholder's position, and which text it stands for."""
        slots = self.trace.slots
        for found in PLACEHOLDER.finditer(rendered):
            if (slot := slots.get(found[0])) is not None:
                yield found.start(), slot.text


class DirectRenderer(Renderer):
    """Renders the real texts. A second pass brackets each with empty placeholders, to find them."""

    def __init__(
        self,
        dialect: Dialect,
        constants: Constants,
        conversation: Conversation,
        request: Request,
        token: re.Pattern[str],
    ) -> None:
        super().__init__(dialect, constants, conversation, request, "bracketed")
        self._real = Renderer(dialect, constants, conversation, request, "real")
        self._real.trace.now, self._token = self.trace.now, token

    def render(self, count: int, prompt: bool, edit: Any = None) -> str:
        real = self._real.render(count, prompt, edit)
        try:
            bracketed = super().render(count, prompt, edit)
        except ChatError:
            raise _cannot_follow() from None
        if _MARK.sub("", bracketed) == _MARK.sub("", real):
            return bracketed
        # The template measures, slices or compares its texts. Its tokens must then be the same as
        # when no text can begin one.
        ours, theirs = self._token.split(bracketed), self._token.split(real)
        blocks: list[Any] = [("equal", 0, len(ours), 0, len(ours))]
        if ours[1::2] != theirs[1::2]:
            shielded = super().render(
                count, prompt, lambda shown: (edit or list)(_drop_placeholders(shown))
            )
            if self._token.findall(shielded) != theirs[1::2]:
                raise _cannot_follow()
            a, b = ([p if at % 2 else "" for at, p in enumerate(each)] for each in (ours, theirs))
            blocks = SequenceMatcher(None, a, b, autojunk=False).get_opcodes()
        pairs: list[tuple[str, str]] = []
        for kind, start, end, real_start, real_end in blocks:
            mine, other = ours[start:end], theirs[real_start:real_end]
            pairs += (
                zip(mine, other, strict=True)
                if kind == "equal"
                else [("".join(mine), "".join(other))]
            )
        return "".join(_move_placeholders(mine, other) for mine, other in pairs)


def show_messages(stand_ins: StandIns, conversation: Conversation) -> list[dict[str, Any]]:
    shown: list[dict[str, Any]] = []
    try:
        for at, message in enumerate(conversation.messages):
            shown.append(stand_ins.show_message(message, at))
    except ChatError as error:
        raise error.at(name_message(conversation.indices[len(shown)])) from None
    return shown


def _drop_placeholders(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _drop_placeholders(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_drop_placeholders, value))
    return Marked(PLACEHOLDER.sub("", value)) if isinstance(value, str) else value


def _move_placeholders(bracketed: str, real: str) -> str:
    """Put placeholders into `real`, each as far from the start or the end as the two agree."""
    pieces = PLACEHOLDER.split(bracketed)
    sizes = [len(piece.replace(SHIELD, "")) for piece in pieces[::2]]
    bare = "".join(pieces[::2]).replace(SHIELD, "")
    plain = real.replace(SHIELD, "")
    start = len(commonprefix([bare, plain]))
    end = min(len(commonprefix([bare[::-1], plain[::-1]])), len(plain) - start)
    result: list[str] = []
    position = at = real_at = 0
    for size, placeholder in zip(sizes, pieces[1::2], strict=False):
        position += size
        rest = len(bare) - position
        target = position if position <= start else max(start, len(plain) - min(rest, end))
        begin, real_at = real_at, real_at + target - at
        while (missing := target - at - len(real[begin:real_at].replace(SHIELD, ""))) > 0:
            real_at += missing
        result += (real[begin:real_at], placeholder)
        at = target
    return "".join(result) + real[real_at:]


def _cannot_follow() -> ChatError:
    return ChatError(
        "the template changes this chat's text in a way that cannot be followed, so its control "
        "tokens cannot be told from text",
        "refused by the template",
    )
