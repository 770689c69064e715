"""The built `tokenizer.json`: the source's vocabulary, made to agree with the template."""

import json
from typing import Any

from tokenizers import Tokenizer, processors

from ..runtime.chat_format import ChatFormat
from ..runtime.plain_text import CUT, ESCAPE
from ..runtime.text_encoder import describe, without_mark_steps
from .families import Family


def prepare_tokenizer_json(
    source: Tokenizer, family: Family, chat_format: ChatFormat | None, escapes: bool, cuts: bool
) -> dict[str, Any]:
    content = json.loads(source.to_str())
    content["truncation"] = content["padding"] = None
    if "dropout" in content["model"]:
        content["model"]["dropout"] = None
    _prepare_control_tokens(content["added_tokens"], source, family, chat_format)
    content["post_processor"] = _choose_post_processor(source, family, chat_format)
    escape = {"type": "Replace", "pattern": {"String": ESCAPE}, "content": ""}
    # JavaScript would keep a separator that is given as a String.
    cut = {"type": "Split", "pattern": {"Regex": CUT}, "behavior": "Removed", "invert": False}
    for name, key, step in (
        ("normalizer", "normalizers", escape if escapes else None),
        ("pre_tokenizer", "pretokenizers", cut if cuts else None),
    ):
        content[name] = original = without_mark_steps(content[name])
        if step:
            rest = [] if original is None else original.get(key, [original])
            content[name] = {"type": "Sequence", key: [step, *rest]}
    return content


def _prepare_control_tokens(
    added: list[dict[str, Any]], source: Tokenizer, family: Family, chat_format: ChatFormat | None
) -> None:
    """Control tokens must match exactly as written, before the escape mark is deleted."""
    named = chat_format.named_tokens if chat_format else ()
    markers = (chat_format and chat_format.reasoning) or ()
    present = {token["content"] for token in added}
    exact = {"single_word": False, "lstrip": False, "rstrip": False, "normalized": False}
    for token in dict.fromkeys(named):
        if token not in present and (token_id := source.token_to_id(token)) is not None:
            added.append({"id": token_id, "content": token, **exact, "special": True})
    for entry in added:
        token = entry["content"]
        if token in named or token in markers:
            entry |= exact
        elif entry["special"] or token.startswith(family.control_prefix or ()):
            entry["normalized"] = False
    added.sort(key=lambda entry: entry["id"])


def _choose_post_processor(
    source: Tokenizer, family: Family, chat_format: ChatFormat | None
) -> Any:
    adds = source.num_special_tokens_to_add(False) > 0
    bos = chat_format and chat_format.bos
    if family.plain_encode == "bos" and not adds and bos and source.token_to_id(bos) is not None:
        template = processors.TemplateProcessing(
            single=[bos, "$A"],
            pair=[bos, "$A", f"{bos}:1", "$B:1"],
            special_tokens=[(bos, source.token_to_id(bos))],
        )
        return describe(template)
    if source.post_processor is None or (adds and family.plain_encode == "nothing"):
        return describe(processors.TemplateProcessing(single="$A", pair="$A $B:1"))
    processor = describe(source.post_processor)
    for step in processor.get("processors", [processor]) if chat_format else ():
        if "trim_offsets" in step:
            step["trim_offsets"] = False  # Masks are found by offset, spaces included.
    return processor
