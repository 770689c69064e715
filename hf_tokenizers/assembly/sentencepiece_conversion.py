"""Turn a SentencePiece model into a `tokenizer.json` that gives the same ids.

Only what can be exact is converted. Any other model raises `InexactConversionError`, and its
repo ships the slow class alone.
"""

import json
import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, normalizers, pre_tokenizers

from hf_tokenizers.assembly.sentencepiece_comparison import find_difference
from hf_tokenizers.assembly.sentencepiece_model import (
    SPACE,
    ModelProto,
    Piece,
    describe_losses,
    has_dummy_prefix,
    list_pieces,
    parse_model,
)

__all__ = [
    "InexactConversionError",
    "convert_sentencepiece",
    "describe_losses",
    "find_difference",
    "has_dummy_prefix",
]

# ^ and $ match at every line in Oniguruma, and JavaScript has no \A or \z.
_START = r"(?<![\s\S])"
_END = r"(?![\s\S])"


class InexactConversionError(ValueError):
    """No `tokenizer.json` gives this model's ids on every text. The message says why."""


def convert_sentencepiece(model: bytes, control_pieces: Collection[str]) -> dict[str, Any]:
    """Return the content of a `tokenizer.json` for `model`, with `control_pieces` as special.

    Raises `InexactConversionError` if none can be exact. Pass the result to `find_difference`
    before publishing it.
    """
    proto = parse_model(model, control_pieces)
    if obstacle := _find_unsupported_setting(proto) or _find_unsupported_piece(proto):
        raise InexactConversionError(obstacle)

    bpe = models.BPE(
        {piece.piece: token_id for token_id, piece in enumerate(proto.pieces)},
        _rank_merges(proto),
        unk_token=next(iter(list_pieces(proto, Piece.UNKNOWN)), None),
        fuse_unk=True,
        byte_fallback=proto.trainer_spec.byte_fallback,
    )
    tokenizer = Tokenizer(bpe)
    tokenizer.normalizer = _build_normalizer(proto)
    tokenizer.decoder = _build_decoder(proto)
    if splits := _build_splits(proto, bpe):
        tokenizer.pre_tokenizer = pre_tokenizers.Sequence(splits)

    specials = list_pieces(proto, Piece.UNKNOWN, Piece.CONTROL)
    tokenizer.add_special_tokens([AddedToken(token, normalized=False) for token in specials])
    converted = json.loads(tokenizer.to_str())
    converted["model"]["ignore_merges"] = _needs_whole_lookup(proto)
    return converted


def _find_unsupported_setting(proto: ModelProto) -> str | None:
    trainer, normalizer = proto.trainer_spec, proto.normalizer_spec
    if trainer.model_type == trainer.UNIGRAM:
        return (
            "This is a unigram model. SentencePiece adds up its scores in 32 bits and the "
            "tokenizers library in 64, so they choose different pieces where two cuts nearly tie."
        )
    if trainer.model_type != trainer.BPE:
        name = trainer.ModelType.Name(trainer.model_type).lower()
        return f"This is a {name} model, and only BPE models can be converted."
    if normalizer.precompiled_charsmap or proto.denormalizer_spec.precompiled_charsmap:
        return (
            f"The model rewrites text by a table of rules (normaliser {normalizer.name!r}). "
            "SentencePiece applies the longest rule and the tokenizers library works grapheme by "
            "grapheme, so they differ on combining marks."
        )
    if trainer.treat_whitespace_as_suffix or not normalizer.escape_whitespaces:
        return f"The model does not write a space as {SPACE} at the start of the next word."
    return None


def _find_unsupported_piece(proto: ModelProto) -> str | None:
    for piece in list_pieces(proto, Piece.UNKNOWN, Piece.CONTROL, Piece.UNUSED):
        if len(piece) == 1:
            return (
                f"The reserved piece {piece!r} is one character, so plain text would give its id."
            )

    normal = set(list_pieces(proto, Piece.NORMAL))
    unused = set(list_pieces(proto, Piece.UNUSED))
    known = normal | unused | set(list_pieces(proto, Piece.USER_DEFINED))
    for piece in list_pieces(proto, Piece.NORMAL, Piece.UNUSED):
        # SentencePiece can merge a character that has no id, and takes an unused piece apart
        # again after merging. A list of merges can say neither.
        if piece not in unused and piece[0] in known and piece[-1] in known:
            continue
        for halves in _cut_in_two(piece):
            if all(len(half) == 1 or half in known for half in halves):
                return (
                    f"The piece {piece!r} is marked unused or holds a character that has no id, "
                    "which a list of merges cannot express."
                )

    by_score = defaultdict(list)
    for piece in proto.pieces:
        if piece.type == Piece.NORMAL and len(piece.piece) > 1:
            by_score[piece.score].append(piece.piece)
    for tied in by_score.values():
        if len(tied) > 1 and not _are_all_the_runs(tied, normal):
            return (
                f"The pieces {tied[0]!r} and {tied[-1]!r} have the same score. SentencePiece then "
                "merges whichever comes first in the text, which a list of merges cannot express."
            )
    return None


def _are_all_the_runs(tied: list[str], normal: set[str]) -> bool:
    """Whether `tied` are runs of one character that no other piece builds on, as Llama's spaces.

    Their order then matters only inside a run, and `find_difference` tries runs of each length.
    """
    character = tied[0][0]
    doubled = {piece for piece in normal if character * 2 in piece}
    return set("".join(tied)) == {character} and doubled == set(tied)


def _cut_in_two(piece: str) -> list[tuple[str, str]]:
    return [(piece[:cut], piece[cut:]) for cut in range(1, len(piece))]


def _rank_merges(proto: ModelProto) -> list[tuple[str, str]]:
    scores = {piece.piece: piece.score for piece in proto.pieces if piece.type == Piece.NORMAL}
    # Among tied runs SentencePiece merges leftmost first, which keeps growing the longest.
    ranked = sorted(scores, key=lambda piece: (-scores[piece], -len(piece)))
    return [
        (left, right)
        for piece in ranked
        for left, right in _cut_in_two(piece)
        if left in scores and right in scores
    ]


def _build_normalizer(proto: ModelProto) -> normalizers.Normalizer:
    # fastokens runs a normaliser's look-around slowly, and panics on it past a million characters.
    spec = proto.normalizer_spec
    steps = [normalizers.Prepend(" ")] if spec.add_dummy_prefix else []
    if spec.remove_extra_whitespaces:
        # This also folds leading spaces into the dummy prefix.
        steps.append(normalizers.Replace(Regex(" {2,}"), " "))
        if not spec.add_dummy_prefix:
            steps.append(normalizers.Replace(Regex(f"{_START} "), ""))
    return normalizers.Sequence([*steps, normalizers.Replace(" ", SPACE)])


def _needs_whole_lookup(proto: ModelProto) -> bool:
    """Whether to set `ignore_merges`, which gives a word in the vocabulary its id at once.

    No merge leads to a user-defined symbol, so it needs that. So does a piece spelled with a
    character that has no id: without the flag, fastokens 0.3 finds such a piece in any text,
    even a control piece.
    """
    pieces = {piece.piece for piece in proto.pieces}
    return bool(list_pieces(proto, Piece.USER_DEFINED)) or not set("".join(pieces)) <= pieces


def _build_splits(proto: ModelProto, bpe: models.BPE) -> list[pre_tokenizers.Split]:
    splits = []
    if proto.normalizer_spec.remove_extra_whitespaces:
        # A literal ▁ at the end goes too. The look-behind keeps the search linear.
        splits.append((f"(?<!{SPACE}){SPACE}+{_END}", "removed"))
    if symbols := list_pieces(proto, Piece.USER_DEFINED):
        splits.append((_match_any(symbols), "isolated"))
    if _needs_whole_lookup(proto):
        # Words change no id. They speed fastokens up here, and not on the plain path.
        if _pieces_stay_within_words(proto):
            splits.append((f"{SPACE}+[^{SPACE}]*", "isolated"))
        if guard := _match_unreachable_pieces(proto, bpe):
            splits.append((guard, "isolated"))
    return [pre_tokenizers.Split(Regex(pattern), behavior) for pattern, behavior in splits]


def _build_decoder(proto: ModelProto) -> decoders.Decoder:
    steps = [decoders.Replace(SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    if proto.normalizer_spec.remove_extra_whitespaces:
        steps.append(decoders.Replace(Regex(f"{_START} +"), ""))
    elif proto.normalizer_spec.add_dummy_prefix:
        steps.append(decoders.Strip(" ", left=1))
    return decoders.Sequence(steps)


def _pieces_stay_within_words(proto: ModelProto) -> bool:
    pieces = list_pieces(proto, Piece.NORMAL, Piece.USER_DEFINED)
    # With no piece for a space, one unknown token can span several words.
    return SPACE in pieces and not any(SPACE in piece.lstrip(SPACE) for piece in pieces)


def _match_unreachable_pieces(proto: ModelProto, bpe: models.BPE) -> str:
    """Match the head of any word that `ignore_merges` would wrongly give an id, such as `</s>`.

    The head ends where BPE itself puts a boundary, so cutting there changes nothing else.
    """

    def encode(text: str) -> list[int]:
        return [token.id for token in bpe.tokenize(text)]

    unreachable = {
        piece.piece
        for token_id, piece in enumerate(proto.pieces)
        if piece.type == Piece.UNKNOWN
        or (piece.type != Piece.USER_DEFINED and encode(piece.piece) != [token_id])
    }
    tails = defaultdict(list)
    for piece in sorted(unreachable):
        for head, tail in _cut_in_two(piece):
            if unreachable.isdisjoint((head, tail)) and encode(head) + encode(tail) == encode(
                piece
            ):
                tails[head].append(tail)
                break
        else:
            if encode(piece) != [bpe.token_to_id(piece)]:
                raise InexactConversionError(
                    f"Plain text that spells {piece!r} would get that piece's id."
                )
    heads = [f"{_escape(head)}(?=(?:{_match_any(ends)}){_END})" for head, ends in tails.items()]
    return f"{_START}(?:{'|'.join(heads)})" if heads else ""


def _match_any(texts: Iterable[str]) -> str:
    """Longest first, since a regex takes the first branch that fits."""
    return "|".join(map(_escape, sorted(texts, key=len, reverse=True)))


def _escape(text: str) -> str:
    # re.escape also escapes characters such as "-", which JavaScript then refuses.
    return re.sub(r"[\\^$.|?*+()\[\]{}]", r"\\\g<0>", text)
