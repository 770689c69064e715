"""The families: each one's class, format and usual source."""

from dataclasses import dataclass, replace
from typing import Any

from ..runtime.chat_format import ChatFormat
from ..runtime.tokenization_chat import ChatTokenizerFast
from ..runtime.tokenization_fish import FishTokenizerFast
from ..runtime.tokenization_gemma3 import Gemma3TokenizerFast
from ..runtime.tokenization_gpt import GPTTokenizerFast
from ..runtime.tokenization_pulpie import PulpieTokenizerFast
from ..runtime.tokenization_velqora import VelqoraTokenizerFast


@dataclass(frozen=True)
class Family:
    name: str
    tokenizer_class: Any
    chat_format: ChatFormat | None
    default_source: str | None = None
    options: tuple[str, ...] = ()  # Constructor settings that a recipe may give.
    plain_encode: str = "source"  # What `encode` adds: "nothing", "bos", or as the "source" does.
    follows_source_template: bool = False
    adapts_to_source: bool = False  # Takes its stop tokens, and drops markers that it lacks.
    control_prefix: str | None = None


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
            options=("im_start_id", "im_end_id"),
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
            options=("semantic_count", "num_codebooks", "codebook_size"),
            plain_encode="nothing",
            control_prefix="<|semantic:",
        ),
        Family("pulpie", PulpieTokenizerFast, None, "feyninc/pulpie-orange-small"),
        Family(
            "chatml", ChatTokenizerFast, CHATML, follows_source_template=True, adapts_to_source=True
        ),
        Family(
            "llama3", ChatTokenizerFast, LLAMA3, follows_source_template=True, adapts_to_source=True
        ),
    )
}


def get_family(name: object) -> Family:
    if not isinstance(name, str) or name.lower() not in FAMILIES:
        raise ValueError(f"there is no family {name!r:.80}; use {', '.join(FAMILIES)}")
    return FAMILIES[name.lower()]
