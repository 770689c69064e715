"""The `tokenizer.model` of a SentencePiece-style vocabulary.

llama.cpp's converter reads such a vocabulary from that file alone. Without it, the converter writes
a model that gives wrong ids or does not load. transformers 5 leaves the file out of a checkpoint.
"""

import json
import re
from contextlib import suppress
from pathlib import Path

from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
from tokenizers import Tokenizer, models

from .ordinary_chats import ORDINARY_TEXTS
from .sentencepiece_model import SPACE, Piece
from .tokenizer_files import TOKENIZER_MODEL, read_file


def export_sentencepiece(backend: Tokenizer, source: Path) -> bytes | None:
    """The file in the folder `source` if it fits `backend`, else one made from `backend`'s merges.

    Returns None for a vocabulary that SentencePiece cannot express, such as a byte-level one.
    """
    if not (isinstance(backend.model, models.BPE) and backend.model.byte_fallback):
        return None
    if (file := source / TOKENIZER_MODEL).is_file() and _agrees(model := read_file(file), backend):
        return model
    return model if _agrees(model := _write_model(backend), backend) else None


def _agrees(model: bytes, backend: Tokenizer) -> bool:
    with suppress(RuntimeError, ValueError):  # SentencePiece's refusals of a model.
        processor = SentencePieceProcessor(model_proto=model)
        return all(
            processor.encode(text) == backend.encode(text, add_special_tokens=False).ids
            for text in ORDINARY_TEXTS
        )
    return False


def _write_model(backend: Tokenizer) -> bytes:
    bpe = json.loads(backend.to_str())["model"]
    added = backend.get_added_tokens_decoder()
    # SentencePiece merges the pair that gives the piece with the highest score.
    ranks: dict[str, int] = {}
    for left, right in bpe["merges"]:
        ranks.setdefault(left + right, len(ranks))
    proto = sentencepiece_model_pb2.ModelProto()
    for piece, token_id in sorted(bpe["vocab"].items(), key=lambda entry: entry[1]):
        if piece == bpe["unk_token"]:
            kind, proto.trainer_spec.unk_id = Piece.UNKNOWN, token_id
        elif re.fullmatch("<0x[0-9A-F]{2}>", piece):
            kind = Piece.BYTE
        elif token_id in added and added[token_id].special:
            kind = Piece.CONTROL
        elif token_id in added and SPACE not in piece:  # With a SPACE, only merges reach it.
            kind = Piece.USER_DEFINED
        else:
            kind = Piece.NORMAL
        proto.pieces.add(piece=piece, type=kind, score=-ranks.get(piece, len(ranks)))
    proto.trainer_spec.model_type = proto.trainer_spec.BPE
    proto.trainer_spec.vocab_size = len(proto.pieces)
    proto.trainer_spec.byte_fallback = True
    proto.normalizer_spec.name = "identity"
    proto.normalizer_spec.remove_extra_whitespaces = False
    first = backend.encode("a", add_special_tokens=False).tokens[0]
    proto.normalizer_spec.add_dummy_prefix = first.startswith(SPACE)
    return proto.SerializeToString()
