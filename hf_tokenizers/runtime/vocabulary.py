"""One vocabulary as chats see it: which tokens are control, text to ids, and ids to bytes."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from tokenizers import Tokenizer

from .text_encoder import TextEncoder, describe, open_text_encoder, unpack

IGNORED = -100
_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_SHIFTED = [byte for byte in range(256) if byte not in _PRINTABLE]
# A byte-level vocabulary writes unprintable bytes as the characters from U+0100 on.
_BYTE_OF = {256 + rank: byte for rank, byte in enumerate(_SHIFTED)}
_PIECE_DECODERS = {"Replace", "Metaspace", "ByteFallback", "Fuse", "Strip"}


def piece_bytes(piece: str) -> bytes:
    """What a SentencePiece-style piece stands for."""
    if re.fullmatch("<0x[0-9A-F]{2}>", piece):
        return bytes.fromhex(piece[3:5])
    return piece.replace("\u2581", " ").encode()


class TokenBytes(dict[int, bytes]):
    """Each id's share of a text, worked out on first use. An id past the vocabulary is missing."""

    def __init__(self, look_up: Callable[[int], bytes | None]) -> None:
        self._look_up = look_up

    def __missing__(self, token_id: int) -> bytes:
        token_id = operator.index(token_id)
        if token_id not in self:
            if not 0 <= token_id < 2**31 or (value := self._look_up(token_id)) is None:
                raise KeyError(token_id)
            self[token_id] = value
        return self[token_id]


@dataclass
class Vocabulary:
    control_tokens: Mapping[str, int]
    marker_tokens: Mapping[str, int]  # Reasoning markers that have ids: text to a reader.
    text_encoder: TextEncoder
    token_bytes: TokenBytes
    # Whatever is compiled from this vocabulary, so that it all goes when tokens are added.
    compiled: dict[str, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        self.token_bytes.update(dict.fromkeys([IGNORED, *self.control_tokens.values()], b""))
        self.token_bytes.update({i: marker.encode() for marker, i in self.marker_tokens.items()})

    def encode_constant(self, text: str) -> bytes:
        return self.text_encoder.reference([text])[0]

    def spells(self, token: str, token_id: int) -> bool:
        """Whether the model's own merges reach a token from its spelling."""
        unknown = unpack(self.encode_constant("\U0010fffd"))  # What a missing character becomes.
        ids = unpack(self.encode_constant(f"{token}\n{token} {token}"))
        return token_id in ids and token_id not in unknown

    def count_within(self, ids: bytes, prefix: bytes) -> int:
        """How many leading `ids` lie wholly inside the text that `prefix` encodes."""
        if ids.startswith(prefix):
            return len(unpack(prefix))
        room = sum(len(self.token_bytes[token_id]) for token_id in unpack(prefix))
        for count, token_id in enumerate(memoryview(ids).cast("i")):
            if (room := room - len(self.token_bytes[token_id])) < 0:
                return count
        return len(unpack(ids))


def open_vocabulary(
    backend: Tokenizer, control: Mapping[str, int], markers: Mapping[str, int]
) -> Vocabulary:
    added, model = backend.get_added_tokens_decoder(), backend.model
    decoder = describe(backend.decoder) or {"type": "missing"}
    kinds = {step["type"] for step in decoder.get("decoders", [decoder])}
    if kinds != {"ByteLevel"} and not kinds <= _PIECE_DECODERS:
        raise ValueError(
            f"the vocabulary's decoder is {' + '.join(sorted(kinds))}; only byte-level and "
            "SentencePiece-style vocabularies are supported"
        )

    def look_up(token_id: int) -> bytes | None:
        piece = model.id_to_token(token_id)
        if piece is None and token_id not in added:
            return None
        if "ByteLevel" not in kinds:
            return piece_bytes(added[token_id].content if piece is None else piece)
        if piece is None or (token_id in added and piece.isascii()):
            return added[token_id].content.encode()
        try:
            return piece.translate(_BYTE_OF).encode("latin-1")
        except UnicodeEncodeError:  # An added token, written into the model as it is.
            return piece.encode()

    reserved = {**control, **markers}
    encoder = open_text_encoder(backend, added, reserved)
    vocabulary = Vocabulary(control, markers, encoder, TokenBytes(look_up))
    for token, token_id in reserved.items():
        if model.id_to_token(token_id) and vocabulary.spells(token, token_id):
            raise ValueError(
                f"ordinary text can spell the control token {token!r} in this vocabulary, so chats "
                "cannot be encoded safely; use another, or to pad with it, assign it after loading"
            )
    return vocabulary
