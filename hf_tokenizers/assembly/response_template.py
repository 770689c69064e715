"""The description of a reply that transformers' own `parse_response` reads."""

import re
from typing import Any

from ..runtime.chat_format import ChatFormat


def write_response_template(chat_format: ChatFormat, end: str | None = None) -> dict[str, Any]:
    """Tells any reasoning from the answer. `end` matches the reply's end: by default, a stop."""
    # The parser goes on after a field closes, so the end of the turn swallows all that follows.
    end = end or f"(?:{'|'.join(map(re.escape, chat_format.all_stop_tokens))}).*"
    header = chat_format.turn_start + chat_format.reply_role + (chat_format.role_end or "")
    header += chat_format.role_suffix
    anchors = [header + token for token in chat_format.modality_tokens.values()]
    fields = {}
    if chat_format.reasoning:
        opening, closing = map(re.escape, chat_format.reasoning)
        fields["reasoning_content"] = {
            "open_pattern": rf"\A\s*{opening}",
            "close_pattern": rf"{closing}(?:\n\n|\s*)|{end}",
        }
    content = {"close_pattern": end, "content_args": {"strip": chat_format.strip_response}}
    return {
        "version": 1,
        "defaults": {"role": "assistant", "content": ""},
        "start_anchor": [header, *anchors] if anchors else header,
        "fields": {**fields, "content": content},
    }
