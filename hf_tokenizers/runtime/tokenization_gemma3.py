"""Gemma 3, in Google's format unless the config holds another."""

from typing import ClassVar

# transformers 4 copies only the files that this one imports itself.
from .chat_batches import build_batch  # noqa: F401
from .chat_encoding import ChatEncoder  # noqa: F401
from .chat_format import ChatFormat
from .chat_history import close_turn  # noqa: F401
from .chat_responses import decode  # noqa: F401
from .chat_segments import Chat  # noqa: F401
from .chat_truncation import fit  # noqa: F401
from .plain_text import check_text  # noqa: F401
from .text_encoder import TextEncoder  # noqa: F401
from .tokenization_base import FastBackend
from .tokenization_chat import ChatMixin
from .vocabulary import Vocabulary  # noqa: F401


class Gemma3TokenizerFast(ChatMixin, FastBackend):
    family = "gemma3"
    default_format: ClassVar[ChatFormat] = ChatFormat(
        turn_start="<start_of_turn>",
        turn_end="<end_of_turn>",
        bos="<bos>",
        separator="\n",
        trim="parts",
        reply_role="model",
        alternate=True,
        fold_system="\n\n",
        reasoning=("<think>", "</think>"),
        stop_tokens=("<eos>",),
    )
    default_special_tokens: ClassVar = {
        "unk_token": "<unk>",
        "pad_token": "<pad>",
        "bos_token": "<bos>",
        "eos_token": "<eos>",
    }
