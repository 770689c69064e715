"""Read a SentencePiece model and say how it treats text."""

from collections.abc import Collection
from typing import Any

from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2

# The generated protobuf classes have no type information.
type ModelProto = Any
Piece = sentencepiece_model_pb2.ModelProto.SentencePiece

SPACE = "▁"


def parse_model(model: bytes, control_pieces: Collection[str] = ()) -> ModelProto:
    """Parse a model file, retyping `control_pieces` so that no text can produce them."""
    try:
        SentencePieceProcessor().load_from_serialized_proto(model)
    except (RuntimeError, ValueError) as error:
        raise ValueError(f"This is not a usable SentencePiece model: {error}") from None
    proto = sentencepiece_model_pb2.ModelProto.FromString(model)
    pieces = {piece.piece: piece for piece in proto.pieces}
    for name in control_pieces:
        if name not in pieces:
            raise ValueError(f"The SentencePiece model has no piece {name!r} to use as a marker.")
        if pieces[name].type != Piece.UNKNOWN:
            pieces[name].type = Piece.CONTROL
    return proto


def list_pieces(proto: ModelProto, *types: int) -> list[str]:
    """The pieces of the given types, in the order of their ids."""
    return [piece.piece for piece in proto.pieces if piece.type in types]


def has_dummy_prefix(model: bytes) -> bool:
    """Whether the model starts every non-empty text with a space of its own."""
    proto = parse_model(model)
    return (
        proto.normalizer_spec.add_dummy_prefix and not proto.trainer_spec.treat_whitespace_as_suffix
    )


def describe_losses(model: bytes) -> list[str]:
    """One sentence for each kind of text that does not survive encoding and decoding."""
    proto = parse_model(model)
    processor = SentencePieceProcessor(model_proto=model)

    def drops(whitespace: str) -> bool:
        return whitespace not in processor.decode(processor.encode(f"a{whitespace}b"))

    losses = []
    if drops("\n"):
        losses.append("The vocabulary drops newlines, so a model cannot see or write them.")
    if proto.normalizer_spec.remove_extra_whitespaces:
        losses.append(
            "The vocabulary drops indentation: it shortens every run of spaces to one, "
            "and removes spaces at both ends of a message."
        )
    elif drops("\t"):
        losses.append("The vocabulary drops tabs, and with them any indentation made of tabs.")
    if not proto.trainer_spec.byte_fallback:
        losses.append(
            "The vocabulary has no byte fallback, so any character it lacks becomes "
            f"{proto.trainer_spec.unk_piece}."
        )
    return losses
