"""The families: each one's class, format and usual source."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

from ..runtime.chat_format import ChatFormat
from .source_vocabulary import SourceVocabulary, read_sentencepiece, read_tokenizer_json
from .sources import Source
from .tokenizer_classes import (
    ChatTokenizerFast,
    FishTokenizerFast,
    Gemma3TokenizerFast,
    GPTTokenizer,
    GPTTokenizerFast,
    PulpieTokenizerFast,
    TemplateTokenizerFast,
    VelqoraTokenizerFast,
)
from .tokenizer_files import read_stop_ids

Settings = Mapping[str, Any]
VocabularyReader = Callable[[Source, Any, Settings], SourceVocabulary]  # Given format and options.
FormatAdapter = Callable[[ChatFormat, Source, SourceVocabulary, Settings], ChatFormat]


@dataclass(frozen=True)
class Family:
    name: str
    tokenizer_class: Any
    chat_format: ChatFormat | None
    default_source: str | None = None
    slow_class: Any = None  # For a vocabulary that no `tokenizer.json` matches exactly.
    options: Mapping[str, type] = field(default_factory=dict)  # Config keys that a recipe may give.
    plain_encode: Literal["nothing", "bos", "source"] = "source"  # What `encode` adds to a text.
    follows_source_template: bool = False  # Its sources come with a template, which must agree.
    joins_header: bool = False  # The template writes a header and its content as one text.
    control_prefix: str | None = None
    read_vocabulary: VocabularyReader = lambda source, *_: read_tokenizer_json(source)
    adapt_format: FormatAdapter = lambda chat_format, *_: chat_format


def _read_gpt(source: Source, chat_format: ChatFormat, options: Settings) -> SourceVocabulary:
    markers = {"im_start_id": chat_format.turn_start, "im_end_id": chat_format.turn_end, **options}
    roles = ("system", "user", *chat_format.reply_roles)
    headers = [role + chat_format.role_suffix for role in roles]
    others = (*chat_format.stop_tokens, *chat_format.control_tokens)
    return read_sentencepiece(source, markers, others, headers)


def _spell_gpt_markers(
    chat_format: ChatFormat, _: Source, vocabulary: SourceVocabulary, __: Settings
) -> ChatFormat:
    if (backend := vocabulary.backend) is None:
        return chat_format
    start, end = (backend.id_to_token(vocabulary.config[f"im_{at}_id"]) for at in ("start", "end"))
    return replace(chat_format, turn_start=start, turn_end=end)


def _adapt_to_source(
    chat_format: ChatFormat, source: Source, vocabulary: SourceVocabulary, overrides: Settings
) -> ChatFormat:
    """Take the source's stop tokens, and drop reasoning markers that it lacks."""
    added = vocabulary.backend.get_added_tokens_decoder() if vocabulary.backend else {}
    stops = [added[i].content for i in read_stop_ids(source.folder) if i in added]
    stops += [vocabulary.config["eos_token"]] if "eos_token" in vocabulary.config else []
    special = {token.content for token in added.values() if token.special}
    usable = special - {chat_format.turn_start, chat_format.bos, *chat_format.all_stop_tokens}
    stops = [*chat_format.stop_tokens, *(stop for stop in dict.fromkeys(stops) if stop in usable)]
    spellings = {token.content for token in added.values()}
    has_markers = spellings.issuperset(chat_format.reasoning or ())
    changes = {"stop_tokens": stops, "reasoning": chat_format.reasoning if has_markers else None}
    return replace(chat_format, **{**changes, **overrides})


# The family of every repo whose format is a Jinja template.
ADOPTED = Family(
    "template",
    TemplateTokenizerFast,
    None,
    options={f"{name}_token": str for name in ("bos", "eos", "pad", "unk")} | {"stop_tokens": list},
)
CHATML = ChatFormat(
    turn_start="<|im_start|>",
    turn_end="<|im_end|>",
    separator="\n",
    reasoning=("<think>", "</think>"),
)
LLAMA3 = ChatFormat(
    bos="<|begin_of_text|>",
    turn_start="<|start_header_id|>",
    role_end="<|end_header_id|>",
    role_suffix="\n\n",
    turn_end="<|eot_id|>",
    trim="content",
    stop_tokens=("<|end_of_text|>",),
)
GEMMA3 = Gemma3TokenizerFast.default_format
GEMMA3_RAW = replace(
    GEMMA3,
    bos=None,
    trim="none",
    roles=None,
    rename_replies=False,
    alternate=False,
    fold_system=None,
    separate_reasoning=True,
)
_GEMMA_SOURCE = "google/gemma-3-1b-it"

FAMILIES = {
    family.name: family
    for family in (
        Family(
            "velqora",
            VelqoraTokenizerFast,
            VelqoraTokenizerFast.default_format,
            plain_encode="nothing",
        ),
        Family(
            "gpt",
            GPTTokenizerFast,
            GPTTokenizerFast.default_format,
            slow_class=GPTTokenizer,
            options={"im_start_id": int, "im_end_id": int},
            joins_header=True,
            read_vocabulary=_read_gpt,
            adapt_format=_spell_gpt_markers,
            plain_encode="nothing",
        ),
        Family(
            "gemma3",
            Gemma3TokenizerFast,
            GEMMA3,
            _GEMMA_SOURCE,
            plain_encode="bos",
            follows_source_template=True,
        ),
        Family(
            "gemma3-raw", Gemma3TokenizerFast, GEMMA3_RAW, _GEMMA_SOURCE, plain_encode="nothing"
        ),
        Family(
            "fish",
            FishTokenizerFast,
            FishTokenizerFast.default_format,
            "fishaudio/s2-pro",
            options={"semantic_count": int, "num_codebooks": int, "codebook_size": int},
            plain_encode="nothing",
            control_prefix="<|semantic:",
        ),
        Family("pulpie", PulpieTokenizerFast, None, "feyninc/pulpie-orange-small"),
        Family(
            "chatml",
            ChatTokenizerFast,
            CHATML,
            follows_source_template=True,
            adapt_format=_adapt_to_source,
        ),
        Family(
            "llama3",
            ChatTokenizerFast,
            LLAMA3,
            follows_source_template=True,
            adapt_format=_adapt_to_source,
        ),
        ADOPTED,
    )
}


def get_family(name: object) -> Family:
    if not isinstance(name, str) or name.lower() not in FAMILIES:
        raise ValueError(f"there is no family {name!r:.80}; use {', '.join(FAMILIES)}")
    return FAMILIES[name.lower()]
