"""Velqora: byte-level BPE, with a reply ended by a token of its own."""

from typing import ClassVar

from .chat_format import ChatFormat
from .tokenization_base import FastBackend
from .tokenization_chat import FormatMixin


class VelqoraTokenizerFast(FormatMixin, FastBackend):
    """A reply ends with <|eot_id|>, and every other turn with <|im_end|>."""

    family = "velqora"
    default_format = ChatFormat(
        turn_start="<|im_start|>",
        turn_end="<|im_end|>",
        reply_end="<|eot_id|>",
        separate_content=True,
        stop_tokens=("<|eos|>",),
        control_tokens=("<|unk|>", "<|pad|>", "<|bos|>"),
    )
    default_special_tokens: ClassVar = {
        "unk_token": "<|unk|>",
        "pad_token": "<|pad|>",
        "bos_token": "<|bos|>",
        "eos_token": "<|eos|>",
    }
