"""Derives the description of a tokenizer's replies, and keeps only what survives a round trip."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import regex

from ..runtime.chat_format import ChatFormat
from ..runtime.reply_format import CallSyntax, ReplyFormat
from .reply_arguments import Notation, find_notation
from .reply_call_text import make_call_writer
from .reply_delimiters import Delimiters
from .reply_patterns import Units, any_of, escape
from .reply_probes import (
    CONTENT,
    ORDINARY_ARGUMENTS,
    REASONING,
    SIMPLE_ARGUMENTS,
    ProbeWriter,
    has_same_calls,
    make_reply,
)
from .reply_regions import (
    END_PATTERN,
    find_call_region,
    list_starts,
    write_call_field,
    write_stock_call_field,
    write_text_fields,
)
from .reply_trials import REASONING_FIELDS, Trial
from .response_template import write_response_template

Template = dict[str, Any]


def derive_reply_format(
    tokenizer: Any, chat_format: ChatFormat | None, source: Template | None
) -> ReplyFormat:
    """`chat_format` is the built-in format that the tokenizer follows, and `source` the
    `response_template` that came with it."""
    if chat_format:
        markers = chat_format.reasoning or ()
        tokens = [
            t for t in (*markers, chat_format.turn_start) if t in tokenizer.added_tokens_encoder
        ]
        return ReplyFormat(
            regions=write_response_template(chat_format, END_PATTERN),
            tokens=tokens,
            starts="".join(marker[0] for marker in markers),
            response_template=source or (write_response_template(chat_format) if markers else None),
        )
    trial, derived = _derive(ProbeWriter(tokenizer))
    if source is None or not trial.suits_transformers(source, bool(derived.calls)):
        return derived
    # It is good enough to stay in the repo. To be read by our code it must be as good as ours.
    adapted = _adapt(source, derived, trial.writer.reserved)
    if adapted and (adapted.calls or not derived.calls):
        replies = trial.list_replies(ORDINARY_ARGUMENTS, with_calls=bool(adapted.calls))
        if trial.survives(adapted, replies) and trial.refuses_broken_calls(adapted):
            return replace(adapted, response_template=source)
    return replace(derived, response_template=source)


def _derive(writer: ProbeWriter) -> tuple[Trial, ReplyFormat]:
    """The fullest description that reads the probes back."""
    best = None
    for trial in _list_trials(writer):
        form = _try(trial)
        if form and (form.calls or not best):
            best = trial, form
        if best and (best[1].calls or not writer.write_turn(make_reply(SIMPLE_ARGUMENTS))):
            break
    if best is None:
        raise ValueError("no description reads back the replies that the chat template writes")
    return best


def _list_trials(writer: ProbeWriter) -> Iterator[Trial]:
    yield Trial(writer)
    # Some formats spell each tag as a word between two tokens, such as <|open|>call<|sep|>.
    token = any_of(map(escape, writer.reserved))
    replies = (make_reply(SIMPLE_ARGUMENTS), make_reply(content=CONTENT, reasoning=REASONING))
    text = "".join(writer.write_turn(reply) or "" for reply in replies)
    if tags := regex.findall(f"{token}[a-y][a-z_]*{token}", text):  # Probe words start with z.
        yield Trial(writer, tags=tags)
    yield Trial(writer, has_reasoning=False)


def _try(trial: Trial) -> ReplyFormat | None:
    delimiters = trial.delimiters
    if not trial.survives(_describe(trial, delimiters, None), trial.list_replies(with_calls=False)):
        return None
    notation = find_notation(make_call_writer(trial.writer, delimiters), trial.units)
    form = _describe(trial, delimiters, notation)
    if notation and not trial.survives(
        form, trial.list_replies(ORDINARY_ARGUMENTS), has_same_calls
    ):
        notation, form = None, _describe(trial, delimiters, None)
    stock = _describe_for_transformers(trial, delimiters, notation)
    is_kept = stock and trial.suits_transformers(stock, bool(notation), ORDINARY_ARGUMENTS)
    return replace(form, response_template=stock) if is_kept else form


def _describe(trial: Trial, delimiters: Delimiters, notation: Notation | None) -> ReplyFormat:
    region = find_call_region(notation, delimiters, trial.units) if notation else None
    channels = region.channels if region else None
    fields = write_text_fields(delimiters, trial.writer.control_tokens, channels)
    if region:
        fields["tool_calls"] = write_call_field(region)
    texts = [trial.writer.write_turn(reply) or "" for reply in trial.list_replies()]
    markers = [marker.strip() for marker in delimiters.reasoning or ()]
    tokens = Units(trial.writer.reserved).find_tokens(
        "".join([*texts, *markers, *delimiters.anchors, *(region.tokens if region else ())])
    )
    return ReplyFormat(
        regions={"start_anchor": delimiters.anchors, "fields": fields},
        tokens=sorted({*tokens, *trial.writer.added_tokens.intersection(markers)}),
        calls=region.syntax if region else None,
        starts=list_starts(delimiters, region.starts if region else ""),
    )


def _describe_for_transformers(
    trial: Trial, delimiters: Delimiters, notation: Notation | None
) -> Template | None:
    # The parser goes on after a field closes, so the end of the turn swallows all that follows.
    end = any_of(map(escape, trial.writer.stop_tokens)) + ".*"
    fields, channels = {}, None
    if notation:
        region = find_call_region(notation, delimiters, trial.units)
        channels = region.channels
        if not (field := write_stock_call_field(notation, region, delimiters, trial.units, end)):
            return None
        fields["tool_calls"] = field
    elif not (delimiters.reasoning or delimiters.frames):
        # It would be of no use, and with one the pipelines show special tokens in plain text.
        return None
    return {
        "version": 1,
        "defaults": {"role": "assistant", "content": ""},
        "start_anchor": delimiters.anchors,
        "fields": write_text_fields(delimiters, trial.writer.control_tokens, channels, end)
        | fields,
    }


def _adapt(source: Template, derived: ReplyFormat, reserved: Iterable[str]) -> ReplyFormat | None:
    """A source's description in the form that the runtime reads, if it has the usual fields."""
    renamed = {
        "reasoning_content" if name in REASONING_FIELDS else name: field
        for name, field in source["fields"].items()
    }
    if "content" not in renamed or renamed.keys() - {"content", "reasoning_content", "tool_calls"}:
        return None
    calls = None
    if field := renamed.get("tool_calls"):
        literals = field.get("open") or []
        literals = sorted([literals] if isinstance(literals, str) else literals, key=len)
        opener = field.get("open_pattern") or any_of(map(escape, reversed(literals)))
        renamed["tool_calls"] = {
            **{key: field[key] for key in ("close", "close_pattern") if key in field},
            "open_pattern": f"(?P<opener>{opener})",
            "repeats": True,
            "transform": "{opener}",
        }
        calls = CallSyntax("source", source_template=source | {"fields": {"tool_calls": field}})
    spelled = json.dumps(source, ensure_ascii=False).replace("\\", "")
    tokens = sorted({*derived.tokens, *(token for token in reserved if token in spelled)})
    return ReplyFormat(source | {"fields": renamed}, tokens, calls)
