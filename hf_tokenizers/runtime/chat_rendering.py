"""Step 3: one render of the adapted chat, parted into the template's text and the messages'."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, filterfalse
from typing import Any

from .chat_adapt import Adapted
from .chat_budget import TOO_COSTLY, Budget
from .chat_conversation import Conversation, Request, name_message
from .chat_profile import TemplateProfile
from .chat_sandbox import Surroundings
from .chat_spelling import PRIVATE, Spelling, has_private
from .chat_tagged_text import Origin, TaggedText, join, join_text, mark_unkeepable, plain, tag
from .plain_text import REASONING_KEYS, ChatError

# transformers appends this to a message that is to be continued, and cuts there.
CONTINUE_TAG = "CONTINUE_FINAL_MESSAGE_TAG "


@dataclass(slots=True)
class Rendering:
    """`gaps[0] + texts[0] + gaps[1] + ... + gaps[-1]` is the chat. Only gaps hold tokens."""

    gaps: list[str]
    texts: list[TaggedText]

    origins: list[Origin] = field(init=False)

    def __post_init__(self) -> None:
        self.origins = [text.origin for text in self.texts]  # type: ignore[misc]


def list_slots(gaps: list[str]) -> list[int]:
    """The position of each text in `SLOT.join(gaps)`, and then the length of that string."""
    return [size + count for count, size in enumerate(accumulate(map(len, gaps)))]


def part_texts(pieces: Iterable[Any], spelling: Spelling) -> Rendering:
    """`pieces` are plain strings and tagged ones."""
    gaps = []
    texts = []
    gap = ""
    for piece in pieces:
        if type(piece) is str:
            gap += piece
            continue
        for inner in piece.pieces if piece.origin is None else (piece,):
            if type(inner) is str:
                gap += inner
            else:
                gaps.append(gap)
                texts.append(inner)
                gap = ""
    gaps.append(gap)
    for text in filterfalse(str.isascii, texts):
        if has_private(text):
            return _move_tokens_to_gaps(Rendering(gaps, texts), spelling)
    return Rendering(gaps, texts)


def _move_tokens_to_gaps(rendering: Rendering, spelling: Spelling) -> Rendering:
    """A filter blended some of the template's tokens into a text."""
    mark_unkeepable()
    gaps = rendering.gaps[:1]
    texts = []
    for text, origin, gap in zip(
        rendering.texts, rendering.origins, rendering.gaps[1:], strict=True
    ):
        claimed = plain(text)
        restored = spelling.restore(claimed)
        position = 0
        # Not one that the template only began, since a message's text may have completed it.
        for token in spelling.find_claimed(claimed, named_only=True):
            texts.append(tag(PRIVATE.sub("", restored[position : token.start]), origin))
            gaps.append(claimed[token.start : token.end])
            position = token.end
        texts.append(tag(PRIVATE.sub("", restored[position:]), origin))
        gaps.append(gap)
    return Rendering(gaps, texts)


class Renderer:
    """Renders one adapted chat, or its first messages as a prompt."""

    def __init__(
        self,
        profile: TemplateProfile,
        conversation: Conversation,
        request: Request,
        messages: list[Adapted],
        variables: Mapping[str, Any],
    ) -> None:
        self.profile = profile
        self.conversation = conversation
        self.request = request
        self.messages = messages
        self._variables = variables
        shows_generation_tags = request.mask == "tags" and profile.template.has_tags
        self.surroundings = Surroundings(request.now, shows_generation_tags)

    def _run(self, messages: list[Adapted], prompt: bool, **more: Any) -> list[str]:
        variables = {**self._variables, **more}
        variables["messages"] = messages
        variables["add_generation_prompt"] = prompt
        budget = Budget(len(messages), self.conversation.size)
        return self.profile.template.render(variables, budget, self.surroundings)

    def render_chat(self) -> Rendering:
        ending = self.request.ending
        try:
            if ending in ("prompt", "closed"):
                return part_texts(self._run(self.messages, ending == "prompt"), self._spelling)
            pieces = self._run([*self.messages[:-1], self._tag_last_message()], False)
        except ChatError as error:
            raise (error if error.cause == TOO_COSTLY else self._locate(error)) from None
        return part_texts([self._cut_at_tag(join(pieces))], self._spelling)

    def render_prompt(self, messages: list[Adapted], reply: Adapted) -> Rendering:
        """The prompt that `reply` answers. A built-in format reads its role and modality."""
        return part_texts(self._run(messages, True, next_message=reply), self._spelling)

    @property
    def _spelling(self) -> Spelling:
        return self.profile.template.spelling

    def _tag_last_message(self) -> Adapted:
        last = dict(self.messages[-1])
        keys = ["content"] if self.request.ending == "content" else REASONING_KEYS
        for key in last.keys() & keys:
            value = last[key]
            if isinstance(value, str):
                last[key] = join((value, CONTINUE_TAG))
            elif isinstance(value, list):
                text = ""
                if value and value[-1]["type"] == "text":
                    text = value[-1]["text"]
                    value = value[:-1]
                last[key] = [*value, {"type": "text", "text": join((text, CONTINUE_TAG))}]
        return last

    def _cut_at_tag(self, rendered: str) -> str:
        mark_unkeepable()
        before, found, after = plain(rendered).rpartition(CONTINUE_TAG.strip())
        if not found:
            ending = self.request.ending
            raise ChatError(f"the template does not write the `{ending}` that is to be continued")
        kept = rendered[: len(before)]
        is_trimmed = not after.startswith(" ")
        if is_trimmed and (self.profile.trims_open_header or not self._ends_blank()):
            return kept.rstrip()
        return kept

    def _ends_blank(self) -> bool:
        last = self.conversation.messages[-1]
        return not (last.get("reasoning_content") or join_text(last.get("content")).strip())

    def _locate(self, error: ChatError) -> ChatError:
        """Name the message with which the template's refusal begins, if it is about a message."""

        def fails(messages: list[Adapted]) -> bool:
            try:
                self._run(messages, self.request.ending == "prompt")
            except ChatError as other:
                return str(other) == str(error)
            return False

        if fails([make_question(self.profile)]) or not fails(self.messages):
            return error
        good, bad = 0, len(self.messages)
        while bad - good > 1:
            middle = (good + bad) // 2
            if fails(self.messages[:middle]):
                bad = middle
            else:
                good = middle
        return error.at(name_message(self.conversation.indices[bad - 1]))


def make_question(profile: TemplateProfile) -> Adapted:
    """A user's message that any template takes, tagged as the first."""
    text = tag("Hi", Origin(0, "content"))
    if profile.content_forms["user"].text:
        return {"role": "user", "content": text}
    return {"role": "user", "content": [{"type": "text", "text": text}]}
