"""The replies of a built-in format. The format states their grammar, so nothing is inferred."""

import re
from collections.abc import Container

from ...runtime.chat_format import ChatFormat
from ...runtime.reply_format import Json, ReplyFormat, ResponseTemplate
from .patterns import AT_REPLY_END, stop_and_rest
from .write_stock import make_response_template


def describe_built_in(
    chat_format: ChatFormat, added_tokens: Container[str], source: ResponseTemplate | None
) -> ReplyFormat:
    """`source` is the `response_template` that came with the vocabulary, which is kept."""
    markers = chat_format.reasoning or ()
    for_transformers = source or None
    if markers and not source:
        for_transformers = _write_template(chat_format, stop_and_rest(chat_format.all_stop_tokens))
    return ReplyFormat(
        regions=_write_template(chat_format, AT_REPLY_END),
        tokens=[token for token in (*markers, chat_format.turn_start) if token in added_tokens],
        starts="".join(marker[0] for marker in markers),
        response_template=for_transformers,
    )


def _write_template(chat_format: ChatFormat, end: str) -> ResponseTemplate:
    """Tells any reasoning from the answer. `end` is the pattern for the reply's end."""
    fields: Json = {}
    if chat_format.reasoning:
        opening, closing = map(re.escape, chat_format.reasoning)
        fields["reasoning_content"] = {
            "open_pattern": rf"\A\s*{opening}",
            "close_pattern": rf"{closing}(?:\n\n|\s*)|{end}",
        }
    fields["content"] = {
        "close_pattern": end,
        "content_args": {"strip": chat_format.strip_response},
    }
    header = chat_format.turn_start + chat_format.reply_role + (chat_format.role_end or "")
    header += chat_format.role_suffix
    if with_modality := [header + token for token in chat_format.modality_tokens.values()]:
        return make_response_template([header, *with_modality], fields)
    return make_response_template(header, fields)
