"""Exact, safe and fast token ids for any chat model, from its own template."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .runtime.reply_format import ReplyFormat as _ReplyFormat

if TYPE_CHECKING:
    from .inspection import inspect_chat as inspect_chat
    from .loading import load as load
    from .runtime.chat_format import ChatFormat as ChatFormat
    from .runtime.plain_text import ChatError as ChatError
    from .runtime.tokenization_chat import ChatTokenizerFast as ChatTokenizerFast
    from .runtime.tokenization_fish import FishTokenizerFast as FishTokenizerFast
    from .runtime.tokenization_gemma3 import Gemma3TokenizerFast as Gemma3TokenizerFast
    from .runtime.tokenization_gpt import GPTTokenizer as GPTTokenizer
    from .runtime.tokenization_gpt import GPTTokenizerFast as GPTTokenizerFast
    from .runtime.tokenization_pulpie import PulpieTokenizerFast as PulpieTokenizerFast
    from .runtime.tokenization_template import TemplateTokenizerFast as TemplateTokenizerFast
    from .runtime.tokenization_velqora import VelqoraTokenizerFast as VelqoraTokenizerFast

# Names are imported on first use, since transformers takes seconds to import.
_MODULES = {
    "inspect_chat": "inspection",
    "load": "loading",
    "ChatError": "runtime.plain_text",
    "ChatFormat": "runtime.chat_format",
    "ChatTokenizerFast": "runtime.tokenization_chat",
    "FishTokenizerFast": "runtime.tokenization_fish",
    "Gemma3TokenizerFast": "runtime.tokenization_gemma3",
    "GPTTokenizer": "runtime.tokenization_gpt",
    "GPTTokenizerFast": "runtime.tokenization_gpt",
    "PulpieTokenizerFast": "runtime.tokenization_pulpie",
    "TemplateTokenizerFast": "runtime.tokenization_template",
    "VelqoraTokenizerFast": "runtime.tokenization_velqora",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)


def _derive_reply_format(*arguments: Any) -> _ReplyFormat:
    from .assembly.reply_description import derive_reply_format

    return derive_reply_format(*arguments)


# The code that repos carry stays small: only the installed classes can work a description out.
_ReplyFormat.derive = _derive_reply_format
