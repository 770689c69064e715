"""The built `tokenizer.json`: the source's vocabulary, made to agree with the template."""

import json
from typing import Any

from tokenizers import Tokenizer, processors

from ..runtime.chat_format import ChatFormat
from ..runtime.engines import describe, without_mark_steps
from ..runtime.plain_text import CUT, ESCAPE
from .families import Family


def prepare_tokenizer_json(
    source: Tokenizer,
    family: Family,
    chat_format: ChatFormat | None,
    marks: bool,
    markers: list[str],
) -> dict[str, Any]:
    content = json.loads(source.to_str())
    content["truncation"] = content["padding"] = None
    if "dropout" in content["model"]:
        content["model"]["dropout"] = None
    _prepare_control_tokens(content["added_tokens"], source, family, chat_format, markers)
    content["post_processor"] = _choose_post_processor(source, family, chat_format)
    for name, key, steps in (
        ("normalizer", "normalizers", _list_escape_steps(family)),
        ("pre_tokenizer", "pretokenizers", _list_cut_steps(family, chat_format)),
    ):
        content[name] = original = without_mark_steps(content[name])
        if marks and steps:
            rest = [] if original is None else original.get(key, [original])
            content[name] = {"type": "Sequence", key: [*steps, *rest]}
    return content


def _list_escape_steps(family: Family) -> list[dict[str, Any]]:
    # JavaScript takes a run of text for a token if that is all it spells once normalised. So
    # an escape at the very end becomes a cut. `$` also matches before a newline, hence the first
    # step; look-around would be slow in some engines.
    changes = [("Regex", f"{ESCAPE}(?:{ESCAPE}){{0,9}}\n", "\n"), ("Regex", f"{ESCAPE}$", CUT)]
    if family.joins_header:  # Then no text stands alone.
        changes = []
    return [
        {"type": "Replace", "pattern": {kind: pattern}, "content": content}
        for kind, pattern, content in (*changes, ("String", ESCAPE, ""))
    ]


def _list_cut_steps(family: Family, chat_format: ChatFormat | None) -> list[dict[str, Any]]:
    if family.joins_header and not (chat_format and chat_format.separate_reasoning):
        return []
    # JavaScript would keep a separator that is given as a String.
    return [{"type": "Split", "pattern": {"Regex": CUT}, "behavior": "Removed", "invert": False}]


def _prepare_control_tokens(
    added: list[dict[str, Any]],
    source: Tokenizer,
    family: Family,
    chat_format: ChatFormat | None,
    markers: list[str],
) -> None:
    """Control tokens must match exactly as written, before the escape mark is deleted."""
    named = chat_format.named_tokens if chat_format else ()
    markers = [*markers, *((chat_format and chat_format.reasoning) or ())]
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
