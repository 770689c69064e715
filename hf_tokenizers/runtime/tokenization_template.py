"""Any chat model, from its own template."""

from __future__ import annotations

# transformers 4 copies only the files that this one imports itself.
from .chat_batches import Output  # noqa: F401
from .chat_compiler import Cache  # noqa: F401
from .chat_encoding import for_each_chat  # noqa: F401
from .chat_frames import Habits  # noqa: F401
from .chat_history import TurnFinder  # noqa: F401
from .chat_layout import Part  # noqa: F401
from .chat_messages import Function  # noqa: F401
from .chat_methods import ChatMixin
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
from .plain_text import ChatError  # noqa: F401
from .reply_calls import CallReader  # noqa: F401
from .reply_format import ReplyFormat  # noqa: F401
from .reply_methods import ReplyMixin  # noqa: F401
from .reply_parser import ReplyParser  # noqa: F401
from .reply_text import ReplyText  # noqa: F401
from .template_host import TemplateMixin  # noqa: F401
from .text_encoder import pack  # noqa: F401
from .tokenization_base import FastBackend
from .vocabulary import piece_bytes  # noqa: F401


class TemplateTokenizerFast(ChatMixin, FastBackend):
    """A tokenizer whose format is its `chat_template`. Its files can be a vendor's, unchanged."""

    family = "template"
    chat_format = None
