"""Exact, safe and fast token ids for any chat model, from its own template."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .assembly.tokenizer_classes import ChatTokenizerFast as ChatTokenizerFast
    from .assembly.tokenizer_classes import FishTokenizerFast as FishTokenizerFast
    from .assembly.tokenizer_classes import Gemma3TokenizerFast as Gemma3TokenizerFast
    from .assembly.tokenizer_classes import GPTTokenizer as GPTTokenizer
    from .assembly.tokenizer_classes import GPTTokenizerFast as GPTTokenizerFast
    from .assembly.tokenizer_classes import PulpieTokenizerFast as PulpieTokenizerFast
    from .assembly.tokenizer_classes import TemplateTokenizerFast as TemplateTokenizerFast
    from .assembly.tokenizer_classes import VelqoraTokenizerFast as VelqoraTokenizerFast
    from .inspection import inspect_chat as inspect_chat
    from .loading import load as load
    from .runtime.chat_format import ChatFormat as ChatFormat
    from .runtime.plain_text import ChatError as ChatError

# Names are imported on first use, since transformers takes seconds to import.
_MODULES = {
    "inspect_chat": "inspection",
    "load": "loading",
    "ChatError": "runtime.plain_text",
    "ChatFormat": "runtime.chat_format",
    "ChatTokenizerFast": "assembly.tokenizer_classes",
    "FishTokenizerFast": "assembly.tokenizer_classes",
    "Gemma3TokenizerFast": "assembly.tokenizer_classes",
    "GPTTokenizer": "assembly.tokenizer_classes",
    "GPTTokenizerFast": "assembly.tokenizer_classes",
    "PulpieTokenizerFast": "assembly.tokenizer_classes",
    "TemplateTokenizerFast": "assembly.tokenizer_classes",
    "VelqoraTokenizerFast": "assembly.tokenizer_classes",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
