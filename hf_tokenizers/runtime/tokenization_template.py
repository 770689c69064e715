"""Any chat model, from its own template."""

from __future__ import annotations

from .chat_methods import ChatMixin
from .tokenization_base import FastBackend


class TemplateTokenizerFast(ChatMixin, FastBackend):
    """A tokenizer whose format is its `chat_template`. Its files can be a vendor's, unchanged."""

    family = "template"
    chat_format = None
