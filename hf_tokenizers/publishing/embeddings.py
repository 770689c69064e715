"""Checking a tokenizer's ids against the size of a model's embedding table."""

from contextlib import suppress
from pathlib import Path

from transformers import PreTrainedTokenizerBase

from ..assembly.families import get_family
from ..assembly.ordinary_chats import ORDINARY_CHATS
from ..assembly.tokenizer_files import MODEL_CONFIG, read_output_size
from .samples import list_feature_cases


def check_embedding_table(tokenizer: PreTrainedTokenizerBase, model: Path) -> list[str]:
    """Raise if a chat can hold an id past the table of the model in that folder. Returns a warning
    for ids that none can."""
    rows = read_output_size(model)
    if rows is None or len(tokenizer) <= rows:
        return []
    emitted = set(tokenizer.build_chatml_ids(ORDINARY_CHATS[0], False))
    for case in list_feature_cases():
        with suppress(TypeError, ValueError):  # This format has no tools, or no reasoning.
            emitted.update(tokenizer.build_chatml_ids(**case))
    named, prefix = (), get_family(tokenizer.family).control_prefix or ()
    if chat_format := tokenizer.chat_format:
        named = (*chat_format.emitted_tokens, *(chat_format.reasoning or ()))
    table = f"the {rows:,} rows of the model's embedding table (vocab_size in {MODEL_CONFIG})"
    for token_id, token in sorted(tokenizer.added_tokens_decoder.items()):
        is_emitted = token_id in emitted or token.content in named
        if token_id >= rows and (is_emitted or token.content.startswith(prefix)):
            raise ValueError(
                f"the format emits {token.content!r} (id {token_id}), which lies past {table}; "
                "resize the model's embeddings, or use its own vocabulary"
            )
    return [
        f"{len(tokenizer) - rows:,} tokens that the format does not emit, from "
        f"{tokenizer.convert_ids_to_tokens(rows)!r} (id {rows}), lie past {table}."
    ]
