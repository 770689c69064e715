"""One vocabulary as chats see it: which tokens are control, text to ids, and ids to bytes."""

from __future__ import annotations

import operator
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from .chat_cache import ENTRY_BYTES, Cache, Table
from .chat_openings import Openings
from .engines import Pipeline
from .text_encoder import ID_SIZE, TextEncoder, pack, unpack

IGNORED = -100
_TEXT_ENTRY_BYTES = ENTRY_BYTES // 2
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
            if not 0 <= token_id < 2**31:
                raise KeyError(token_id)
            if (value := self._look_up(token_id)) is None:
                raise KeyError(token_id)
            self[token_id] = value
        return self[token_id]


class Folding:
    """Finds the reserved tokens that a backend looks for in normalised text."""

    def __init__(self, tokens: Collection[str], normalize: Callable[[str], str]) -> None:
        self._normalize = normalize
        self._as_spelled = _match_exactly(tokens)
        self._as_normalized = _match_exactly([normalize(token) for token in tokens])

    def makes_token(self, text: str) -> bool:
        """Whether normalising makes one of them out of text that does not spell it."""
        between = self._as_spelled.split(text)
        return any(self._as_normalized.search(self._normalize(part)) for part in between)


def _match_exactly(strings: Collection[str]) -> re.Pattern[str]:
    longest_first = sorted(filter(None, strings), key=len, reverse=True)
    return re.compile("|".join(map(re.escape, longest_first)) or "(?!)")


@dataclass
class Vocabulary:
    """Control tokens and markers are together the reserved tokens: `text_encoder` matches none."""

    control_tokens: Mapping[str, int]
    marker_tokens: Mapping[str, int]  # Such as <think>: ids in a reply, and text to a reader.
    text_encoder: TextEncoder
    token_bytes: TokenBytes
    strips_left: frozenset[str] = frozenset()  # Tokens that swallow the whitespace before them,
    strips_right: frozenset[str] = frozenset()  # and after them.
    first_prefix: str = ""  # What the pre-tokenizer puts before the very first text of a chat.
    # Tokens that do not always match as they are spelled.
    conditional: frozenset[str] = frozenset()
    folding: Folding | None = None  # None where no reserved token is matched after a normaliser.
    # Backends that know the escape mark, by the tokens that it may stand in.
    mark_readers: dict[frozenset[str], object] = field(default_factory=dict)
    cache: Cache = field(default_factory=Cache)

    def __post_init__(self) -> None:
        reserved = {**self.control_tokens, **self.marker_tokens}
        self.packed_tokens = {token: pack([token_id]) for token, token_id in reserved.items()}
        self.adjusts_segments = bool(self.strips_left or self.strips_right or self.first_prefix)
        self.token_bytes.update(dict.fromkeys([IGNORED, *self.control_tokens.values()], b""))
        self.token_bytes.update({i: marker.encode() for marker, i in self.marker_tokens.items()})

    @cached_property
    def _encoded(self) -> Table[str, bytes]:
        return self.cache.make_table()

    @cached_property
    def openings(self) -> Openings:
        return Openings(self.text_encoder, self.cache)

    def encode_remembered(self, texts: list[str]) -> list[bytes]:
        """The packed ids of texts that may come again, as a chat does at every turn."""
        known = list(map(self._encoded.get, texts))
        if None not in known:
            return known  # type: ignore[return-value]
        if not any(known):  # The first prompt of a chat.
            return self._encode_and_remember(texts)
        missing = [at for at, ids in enumerate(known) if ids is None]
        encoded = self._encode_and_remember([texts[at] for at in missing])
        for at, ids in zip(missing, encoded):  # noqa: B905
            known[at] = ids
        return known  # type: ignore[return-value]

    def _encode_and_remember(self, texts: list[str]) -> list[bytes]:
        encoded = self.text_encoder.encode(texts)
        fresh = {}
        size = 0
        for at, text in enumerate(texts):
            ids = fresh[text] = encoded[at]
            size += text.__sizeof__() + len(ids) + _TEXT_ENTRY_BYTES
        self.cache.add(self._encoded, fresh, size)
        return encoded

    def measure(self, ids: bytes, prefix: bytes, rounds_up: bool) -> int:
        """The size of the start of `ids` that spells what the ids `prefix` spell. With `rounds_up`
        that includes a token which spells more."""
        if ids.startswith(prefix):
            return len(prefix)
        theirs = unpack(prefix)
        ours = memoryview(ids).cast("i")
        count = 0
        while count < len(ours) and ours[count] == theirs[count]:
            count += 1
        room = sum(len(self.token_bytes[token_id]) for token_id in theirs[count:])
        while count < len(ours) and room > 0:
            room -= len(self.token_bytes[ours[count]])
            if room >= 0 or rounds_up:
                count += 1
        return count * ID_SIZE

    def encode_constant(self, text: str) -> bytes:
        """The packed ids of a text of our own, which does not count towards starting fastokens."""
        return self.text_encoder.reference([text])[0]

    def folds_into_token(self, text: str) -> bool:
        """Whether the vendor's backend would find a reserved token in `text` only after normalising
        it, as when NFKC turns full-width brackets into ASCII ones."""
        return self.folding is not None and self.folding.makes_token(text)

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
        """Refuse a template that writes a token which the backend would not always match."""
        if unreliable := self.conditional.intersection(tokens):
            raise ValueError(
                f"the template writes {min(unreliable)!r}, which this vocabulary matches only "
                "beside certain text; set its `normalized` and `single_word` to false in "
                "tokenizer.json"
            )


def open_vocabulary(
    pipeline: Pipeline, control: Mapping[str, int], markers: Mapping[str, int]
) -> Vocabulary:
    """The vocabulary of a `tokenizer.json`, or an error if text could not be kept from its reserved
    tokens."""
    reserved = {**control, **markers}
    token_bytes = _open_token_bytes(pipeline)
    tokens = [token for token in pipeline.added_tokens.values() if token.content in reserved]
    whole_words = {token.content for token in tokens if token.single_word}
    normalized = [token.content for token in tokens if token.normalized]
    respelled = {token for token in normalized if pipeline.normalize(token) != token}
    vocabulary = Vocabulary(
        control,
        markers,
        pipeline.open_text_encoder(reserved),
        token_bytes,
        strips_left=frozenset(token.content for token in tokens if token.lstrip),
        strips_right=frozenset(token.content for token in tokens if token.rstrip),
        first_prefix=" " if pipeline.prefixes_first_text else "",
        conditional=frozenset(whole_words | respelled),
    )
    if normalized and pipeline.has_normalizer:
        vocabulary.folding = Folding(normalized, pipeline.normalize)
    for token, token_id in reserved.items():
        if pipeline.find_piece(token_id) and vocabulary.spells(token, token_id):
            raise ValueError(
                f"ordinary text can spell the control token {token!r} in this vocabulary, so chats "
                "cannot be encoded safely; use another, or to pad with it, assign it after loading"
            )
    return vocabulary


def _open_token_bytes(pipeline: Pipeline) -> TokenBytes:
    added = pipeline.added_tokens
    find_piece = pipeline.find_piece

    def look_up_sentencepiece(token_id: int) -> bytes | None:
        if (piece := find_piece(token_id)) is not None:
            return piece_bytes(piece)
        if token_id in added:
            return piece_bytes(added[token_id].content)
        return None

    def look_up_byte_level(token_id: int) -> bytes | None:
        piece = find_piece(token_id)
        if token_id in added and (piece is None or piece.isascii()):
            return added[token_id].content.encode()
        if piece is None:
            return None
        try:
            return piece.translate(_BYTE_OF).encode("latin-1")
        except UnicodeEncodeError:  # An added token, written into the model as it is.
            return piece.encode()

    kinds = pipeline.decoder_kinds
    if kinds == {"ByteLevel"}:
        return TokenBytes(look_up_byte_level)
    if kinds <= _PIECE_DECODERS:
        return TokenBytes(look_up_sentencepiece)
    raise ValueError(
        f"the vocabulary's decoder is {' + '.join(sorted(kinds))}; only byte-level and "
        "SentencePiece-style vocabularies are supported"
    )
