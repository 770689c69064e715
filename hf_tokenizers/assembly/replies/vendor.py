"""A vendor's own `response_template`, in the form that our parser reads."""

import json
from collections.abc import Iterable

from ...runtime.reply_format import CallSyntax, Json, ReplyFormat, ResponseTemplate
from .patterns import any_text

REASONING_FIELDS = ("reasoning_content", "reasoning", "thinking")


def adapt_response_template(
    source: ResponseTemplate, tokens: Iterable[str], reserved_tokens: Iterable[str]
) -> ReplyFormat | None:
    """None unless it has just the usual fields. `tokens` are those known to stand in replies, to
    which are added the `reserved_tokens` that `source` looks for."""
    fields = {}
    for name, field in source["fields"].items():
        fields["reasoning_content" if name in REASONING_FIELDS else name] = field
    if "content" not in fields or fields.keys() - {"content", "reasoning_content", "tool_calls"}:
        return None
    calls = None
    if field := fields.get("tool_calls"):
        fields["tool_calls"] = _leave_calls_raw(field)
        calls = CallSyntax("source", source_template=source | {"fields": {"tool_calls": field}})
    spelled = json.dumps(source, ensure_ascii=False).replace("\\", "")
    looked_for = {token for token in reserved_tokens if token in spelled}
    return ReplyFormat(source | {"fields": fields}, sorted(looked_for.union(tokens)), calls)


def _leave_calls_raw(field: Json) -> Json:
    """A field that finds the same calls but does not read them, so a broken one cannot raise."""
    literals = field.get("open") or []
    if isinstance(literals, str):
        literals = [literals]
    opener = field.get("open_pattern") or any_text(sorted(literals, key=len, reverse=True))
    closers: Json = {key: field[key] for key in ("close", "close_pattern") if key in field}
    return {
        **closers,
        "open_pattern": f"(?P<opener>{opener})",
        "repeats": True,
        "transform": "{opener}",
    }
