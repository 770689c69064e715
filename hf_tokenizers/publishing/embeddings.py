"""Checking a tokenizer's ids against the size of a model's embedding table."""

from pathlib import Path

from ..assembly.families import get_family
from ..assembly.sentencepiece_model import parse_model
from ..assembly.tokenizer_files import CONFIG, TOKENIZER_JSON, read_json
from ..runtime.chat_format import ChatFormat
from ..runtime.tokenization_gpt import MODEL_FILE
from ..runtime.tokenization_pulpie import BOS, EOS, SEP


def check_embedding_table(built: Path, model_config: Path) -> list[str]:
    """Raise if a chat can hold an id past the table. Returns a warning for ids that none can."""
    model = read_json(model_config)
    text_model = model.get("text_config")
    rows = (text_model if isinstance(text_model, dict) else {}).get("vocab_size")
    if not isinstance(rows := rows or model.get("vocab_size"), int):
        return []
    config = read_json(built / CONFIG)
    family = get_family(config["tokenizer_family"])
    emitted: tuple[str, ...] = (BOS, SEP, EOS)
    if family.chat_format:
        chat_format = ChatFormat.from_dict(config["chat_format"])
        emitted = (*chat_format.emitted_tokens, *(chat_format.reasoning or ()))
    added = {int(i): token["content"] for i, token in config["added_tokens_decoder"].items()}
    past = {token_id: token for token_id, token in sorted(added.items()) if token_id >= rows}
    table = f"the {rows:,} rows of the model's embedding table (vocab_size in {model_config.name})"
    for token_id, token in past.items():
        if token in emitted or token.startswith(family.control_prefix or ()):
            raise ValueError(
                f"the format emits {token!r} (id {token_id}), which lies past {table}; resize the "
                "model's embeddings, or use its own vocabulary"
            )
    if (size := _count_pieces(built)) > rows:
        past = {**dict.fromkeys(range(rows, size), ""), **past}
    if not past:
        return []
    first = min(past)
    example = f"{past[first]!r} (id {first})" if past[first] else f"id {first}"
    return [
        f"{len(past):,} tokens that the format does not emit, from {example}, lie past {table}."
    ]


def _count_pieces(built: Path) -> int:
    if content := read_json(built / TOKENIZER_JSON):
        return len(content["model"]["vocab"])
    return len(parse_model((built / MODEL_FILE).read_bytes()).pieces)
