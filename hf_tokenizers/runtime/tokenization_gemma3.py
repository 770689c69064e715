"""Gemma 3, in Google's format unless the config holds another."""

from typing import ClassVar

# transformers 4 copies only the files that this one imports itself.
from .chat_batches import Output  # noqa: F401
from .chat_compiler import Cache  # noqa: F401
from .chat_encoding import for_each_chat  # noqa: F401
from .chat_format import ChatFormat
from .chat_frames import Habits  # noqa: F401
from .chat_history import TurnFinder  # noqa: F401
from .chat_layout import Part  # noqa: F401
from .chat_messages import Function  # noqa: F401
from .chat_methods import make_request  # noqa: F401
from .chat_packing import Call  # noqa: F401
from .chat_placeholders import Edit  # noqa: F401
from .chat_probes import ContentForms  # noqa: F401
from .chat_rendering import Renderer  # noqa: F401
from .chat_responses import for_each_row  # noqa: F401
from .chat_sandbox import restore_marks  # noqa: F401
from .chat_shields import Marked  # noqa: F401
from .chat_spans import Span  # noqa: F401
from .chat_stand_ins import Origin  # noqa: F401
from .chat_truncation import check_max_length  # noqa: F401
from .chat_values import as_list  # noqa: F401
from .format_publishing import PublishedWriter  # noqa: F401
from .format_template import quote  # noqa: F401
from .plain_text import ChatError  # noqa: F401
from .reply_calls import CallReader  # noqa: F401
from .reply_format import ReplyFormat  # noqa: F401
from .reply_methods import ReplyMixin  # noqa: F401
from .reply_parser import ReplyParser  # noqa: F401
from .reply_text import ReplyText  # noqa: F401
from .template_host import TemplateMixin  # noqa: F401
from .text_encoder import pack  # noqa: F401
from .tokenization_base import FastBackend
from .tokenization_chat import FormatMixin
from .vocabulary import piece_bytes  # noqa: F401


class Gemma3TokenizerFast(FormatMixin, FastBackend):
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
