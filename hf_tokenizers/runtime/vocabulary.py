"""One vocabulary as chats see it: which tokens are control, text to ids, and ids to bytes."""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from tokenizers import Tokenizer

from .text_encoder import FIRST_ONLY, TextEncoder, describe, open_text_encoder, pack, unpack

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
    marker_tokens: Mapping[str, int]  # Such as <think>: ids in a reply, and text to a reader.
    text_encoder: TextEncoder
    token_bytes: TokenBytes
    strips_left: frozenset[str] = frozenset()  # Tokens that swallow the whitespace before them,
    strips_right: frozenset[str] = frozenset()  # and after them.
    first_prefix: str = ""  # What the pre-tokenizer puts before the very first text of a chat.
    # Tokens that do not always match as they are spelled.
    conditional: frozenset[str] = frozenset()
    # Whatever is compiled from this vocabulary, so that it all goes when tokens are added.
    compiled: dict[Any, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        reserved = {**self.control_tokens, **self.marker_tokens}
        self.packed_tokens = {token: pack([token_id]) for token, token_id in reserved.items()}
        self.adjusts_calls = bool(self.strips_left or self.strips_right or self.first_prefix)
        self.token_bytes.update(dict.fromkeys([IGNORED, *self.control_tokens.values()], b""))
        self.token_bytes.update({i: marker.encode() for marker, i in self.marker_tokens.items()})

    def encode_constant(self, text: str) -> bytes:
        return self.text_encoder.reference([text])[0]

    def spells(self, token: str, token_id: int) -> bool:
        """Whether the model's own merges reach a token from its spelling."""
        unknown = unpack(self.encode_constant("\U0010fffd"))  # What a missing character becomes.
        ids = unpack(self.encode_constant(f"{token}\n{token} {token}"))
        return token_id in ids and token_id not in unknown

    def spell(self, token_id: int) -> bytes:
        """An id's text, or U+FFFD for one that a model can sample but the vocabulary lacks."""
        try:
            return self.token_bytes[token_id]
        except KeyError:
            return "\ufffd".encode()

    def check_matching(self, tokens: Collection[str]) -> None:
        for token in sorted(self.conditional.intersection(tokens)):
            raise ValueError(
                f"the template writes {token!r}, which this vocabulary matches only beside certain "
                "text; set its `normalized` and `single_word` to false in tokenizer.json"
            )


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
    tokens = [token for token in added.values() if token.content in reserved]
    normalize = backend.normalizer.normalize_str if backend.normalizer else str
    vocabulary = Vocabulary(
        control,
        markers,
        encoder,
        TokenBytes(look_up),
        frozenset(token.content for token in tokens if token.lstrip),
        frozenset(token.content for token in tokens if token.rstrip),
        " " if FIRST_ONLY in json.dumps(describe(backend.pre_tokenizer)) else "",
        frozenset(
            token.content
            for token in tokens
            if token.single_word or (token.normalized and normalize(token.content) != token.content)
        ),
    )
    for token, token_id in reserved.items():
        if model.id_to_token(token_id) and vocabulary.spells(token, token_id):
            raise ValueError(
                f"ordinary text can spell the control token {token!r} in this vocabulary, so chats "
                "cannot be encoded safely; use another, or to pad with it, assign it after loading"
            )
    return vocabulary
