"""Tokenizers whose template is written from a `ChatFormat`, and the class for data alone."""

from __future__ import annotations

import warnings
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256
from typing import Any, ClassVar

from transformers import PreTrainedTokenizerBase

from .chat_conversation import Message
from .chat_encoder import ChatEncoder
from .chat_format import ChatFormat
from .chat_methods import ChatMixin
from .chat_probes import probe
from .chat_profile import ContentForms, TemplateProfile
from .chat_rows import Chat
from .chat_template import compile_template
from .format_publishing import PublishedWriter
from .format_template import TemplateWriter
from .tokenization_base import FastBackend

# transformers' `continue_final_message`, for each ending that leaves the last message open.
_CONTINUATIONS = {"content": True, "reasoning_content": "reasoning_content"}


@lru_cache(maxsize=32)
def template_digest(template: str) -> str:
    """Stored beside a generated template, to tell it from one that was edited or replaced."""
    return sha256(template.encode()).hexdigest()


@lru_cache(maxsize=16)
def _probe_format(
    chat_format: ChatFormat, control: frozenset[str], claimable: frozenset[str]
) -> TemplateProfile:
    """The profile of a format's plain template, with the format's own rules for text."""
    template = compile_template(TemplateWriter(chat_format, control).write(), claimable)
    profile = probe(template, {"bos_token": chat_format.bos}, chat_format.named_tokens)
    # Joined parts are one text, in which a marker may lie across two of them.
    takes_parts = bool(chat_format.modalities) or chat_format.trim == "parts"
    forms = ContentForms(text=True, parts=takes_parts)
    return replace(
        profile,
        content_forms=dict.fromkeys(profile.content_forms, forms),
        reply_roles=chat_format.reply_roles,
        may_omit_replies=False,
        marker_roles=(),
        reads_inline_reasoning=False,
        trims_open_header=False,
    )


def _add_empty_part(content: str | list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The content as parts, of which the last is an empty text."""
    if isinstance(content, str):
        content = [{"type": "text", "text": content}]
    return [*content, {"type": "text", "text": ""}]


class FormatMixin(ChatMixin):
    """Keeps a `ChatFormat` in the config, and the template that is written from it up to date."""

    default_format: ClassVar[ChatFormat | None] = None

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        chat_format = kwargs.pop("chat_format", None) or self.default_format
        if chat_format is None:
            raise ValueError(f"{type(self).__name__} needs a `chat_format`; load a built repo")
        if not isinstance(chat_format, ChatFormat):
            chat_format = ChatFormat.from_dict(chat_format)
        self._chat_format = chat_format
        self.generated_template_sha256 = kwargs.get("generated_template_sha256")
        super().__init__(*args, chat_format=chat_format.to_dict(), **kwargs)
        self._chat_format = self._adapt_format(chat_format)
        self._require_tokens(self._name_control_tokens())
        self._pipeline_traits = self._describe_pipeline()
        if self._is_generated(self.chat_template):
            self._renew_template()

    def _renew_template(self) -> None:
        """Write a saved template again, unless it was generated for another format."""
        if self._chat_format.digest in self.chat_template:
            self.generate_chat_template()
        else:
            warnings.warn("dropped a chat template made for another format", stacklevel=3)
            self.chat_template = None

    @property
    def chat_format(self) -> ChatFormat:
        """The built-in format, with the tokens of this vocabulary."""
        return self._chat_format

    def generate_chat_template(self) -> str:
        """Set `chat_template` to the one that tools without our code need, for today's tokens."""
        self.chat_template = None
        control, markers = self._list_reserved()
        others = self.added_tokens_encoder.keys() - control.keys() - markers.keys()
        writer = PublishedWriter(
            self._chat_format, control, markers, others, **self._pipeline_traits
        )
        template = writer.write()
        self.generated_template_sha256 = template_digest(template)
        self.init_kwargs["generated_template_sha256"] = self.generated_template_sha256
        self.chat_template = template
        return template

    def _describe_pipeline(self) -> dict[str, Any]:
        """What the published template must know of `tokenizer.json`."""
        return {"marks": self._reads_marks()}

    def _is_generated(self, template: Any) -> bool:
        """Whether this is the template that we last wrote, unedited."""
        digest = self.generated_template_sha256
        return isinstance(template, str) and template_digest(template) == digest

    def _follows_format(self, template: Any) -> bool:
        """Whether chats follow the format. A template that someone assigned takes its place."""
        return template is None or self._is_generated(template)

    def _probe_templates(self, template: Any) -> dict[str, TemplateProfile]:
        if not self._follows_format(template):
            return super()._probe_templates(template)
        special = self._list_special()
        control = frozenset(special.keys() - set(self._name_markers()))
        claimable = self._list_claimable(special)
        return {"default": _probe_format(self._chat_format, control, claimable)}

    def _write(self, encoder: ChatEncoder, chat: Chat) -> str:
        """The published template's text, so that `tokenizer.json` alone can encode it."""
        if not (encoder is self.chat_encoder and self._is_generated(self.chat_template)):
            return super()._write(encoder, chat)
        if chat.request.allowed_special:
            raise ValueError("with a built-in format, allowed_special needs tokenize=True")
        profile = chat.plan.profile
        messages = [self._publish_message(each, profile) for each in chat.conversation.messages]
        options = dict(chat.conversation.options or ())
        options["add_generation_prompt"] = chat.request.ending == "prompt"
        options["continue_final_message"] = _CONTINUATIONS.get(chat.request.ending)
        options["tokenize"] = False
        try:
            return PreTrainedTokenizerBase.apply_chat_template(self, messages, **options)
        except ValueError:  # transformers continues only a part that it finds with no mark in it.
            messages[-1]["content"] = _add_empty_part(messages[-1]["content"])
            return PreTrainedTokenizerBase.apply_chat_template(self, messages, **options)

    def _publish_message(self, message: Message, profile: TemplateProfile) -> dict[str, Any]:
        """The message without what the format cannot write, whose loss was accepted already."""
        role = message["role"]
        if role == "developer" and not profile.takes_developer:
            role = "system"
        content = message.get("content", "")
        if isinstance(content, list):
            content = [part for part in content if part["type"] in ("text", "codes")]
        return {
            "role": role,
            "content": content,
            "reasoning_content": self._chat_format.reasoning and message.get("reasoning_content"),
            "modality": message.get("modality"),
        }

    def _adapt_format(self, chat_format: ChatFormat) -> ChatFormat:
        """For a family whose tokens are known only once the vocabulary is loaded."""
        return chat_format

    @property
    def _strips_replies(self) -> bool:
        return self._chat_format.strip_response

    def _name_stop_tokens(self) -> list[str]:
        stops = list(self._chat_format.all_stop_tokens)
        if self._follows_format(self.chat_template):
            return stops
        return [*super()._name_stop_tokens(), *stops]

    def _name_control_tokens(self) -> tuple[str, ...]:
        return self._chat_format.named_tokens

    def _name_markers(self) -> list[str]:
        return [*(self._chat_format.reasoning or ()), *super()._name_markers()]

    def _add_tokens(self, new_tokens: list[Any], special_tokens: bool = False) -> int:
        count = super()._add_tokens(new_tokens, special_tokens)
        if self._is_loaded and self._is_generated(self.chat_template):
            self.generate_chat_template()  # It must escape the new control tokens too.
        return count

    def _matches_as_written(self, token: str) -> bool:
        return token in self._name_markers()

    @classmethod
    def convert_added_tokens(cls, obj: Any, *args: Any, **kwargs: Any) -> Any:
        # Saving reads each config key back from the attribute of that name, and passes it here.
        if isinstance(obj, ChatFormat):
            return obj.to_dict()
        return super().convert_added_tokens(obj, *args, **kwargs)


class ChatTokenizerFast(FormatMixin, FastBackend):
    """A chat tokenizer whose format is the `chat_format` in its config."""

    family = "chatml"
