"""Gemma 3, in Google's format unless the config holds another."""

from typing import ClassVar

from .chat_format import ChatFormat
from .tokenization_base import FastBackend
from .tokenization_chat import FormatMixin


class Gemma3TokenizerFast(FormatMixin, FastBackend):
    """The assistant is called "model", and the system text goes into the first user turn."""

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
