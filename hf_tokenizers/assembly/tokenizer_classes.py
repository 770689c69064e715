"""The classes that this package exports: those of `runtime/`, able to derive a reply parser.

A repo carries only the class of `runtime/`, which reads the description that the repo stores. That
keeps the code that people must trust small. Saving one of these writes both.
"""

from typing import Any

from ..runtime import (
    tokenization_chat,
    tokenization_fish,
    tokenization_gemma3,
    tokenization_gpt,
    tokenization_template,
    tokenization_velqora,
)
from ..runtime.reply_format import ReplyFormat
from ..runtime.reply_methods import ReplyMixin
from ..runtime.tokenization_pulpie import PulpieTokenizerFast as PulpieTokenizerFast
from .replies import derive_reply_format


class DerivingMixin(ReplyMixin):
    def _describe_replies(self) -> ReplyFormat:
        """Worked out from the chat template, whatever the repo stores."""
        source = self._vendor_response_template
        try:
            return derive_reply_format(self, self._get_built_in_format(), source)
        except ValueError as error:
            raise ValueError(f"{error}; assign a `response_template` of your own") from error

    @classmethod
    def register_for_auto_class(cls, *args: Any, **kwargs: Any) -> None:
        # Registering would publish this file, which cannot load without the package.
        if cls.__module__ != __name__:
            super().register_for_auto_class(*args, **kwargs)


class TemplateTokenizerFast(DerivingMixin, tokenization_template.TemplateTokenizerFast):
    """A tokenizer whose format is its `chat_template`. Its files can be a vendor's, unchanged."""


class ChatTokenizerFast(DerivingMixin, tokenization_chat.ChatTokenizerFast):
    """A chat tokenizer whose format is the `chat_format` in its config."""


class FishTokenizerFast(DerivingMixin, tokenization_fish.FishTokenizerFast):
    """Fish Speech's chats, whose messages may hold audio codes."""


class Gemma3TokenizerFast(DerivingMixin, tokenization_gemma3.Gemma3TokenizerFast):
    """Gemma 3's format."""


class GPTTokenizer(DerivingMixin, tokenization_gpt.GPTTokenizer):
    """ChatML on a SentencePiece model, run by sentencepiece itself."""


class GPTTokenizerFast(DerivingMixin, tokenization_gpt.GPTTokenizerFast):
    """ChatML on a SentencePiece model, run by an exact conversion."""


class VelqoraTokenizerFast(DerivingMixin, tokenization_velqora.VelqoraTokenizerFast):
    """ChatML in which a reply ends with a token of its own."""
