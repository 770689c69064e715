"""Search for a text on which a converted tokenizer and SentencePiece itself disagree."""

import json
import random
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any

from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer

from hf_tokenizers.assembly.sentencepiece_model import (
    SPACE,
    ModelProto,
    Piece,
    has_dummy_prefix,
    list_pieces,
    parse_model,
)

_SPACES = [" ", "  ", SPACE, "\n", "\n\n", "\t", "\r\n", *"\v\f\x1c\x85\xa0\u2003\u2028\u3000"]
_ODD_CHARACTERS = [
    *"\0\x7f\xad\u200b\u200d\ufeff\ufffd\u2585\u0301\u0323\ufb01\u2460\uff21東🦊\U0010ffff",
    "e\u0301",
    "\ufb01\u0301",
    "\u1112\u1161\u11ab",
]
_RANDOM_TEXTS = 3000


def find_difference(
    model: bytes, control_pieces: Collection[str], converted: dict[str, Any], headers: Sequence[str]
) -> str | None:
    """Describe the shortest text found that gets other ids from `converted`, or return None.

    A template writes a header and its content as one string, with a space for the dummy prefix.
    That must give the ids of two separate calls, so it is compared too, for each of `headers`.
    """
    proto = parse_model(model, control_pieces)
    processor = SentencePieceProcessor(model_proto=proto.SerializeToString())
    tokenizer = Tokenizer.from_str(json.dumps(converted))
    tokenizer.encode_special_tokens = True
    joint = " " if has_dummy_prefix(model) else ""

    def compare(header: str, texts: list[str]) -> str | None:
        header_ids = processor.encode(header)

        def join(text: str) -> str:
            return header + joint + text if header and text else header + text

        def keep_differing(texts: list[str]) -> list[str]:
            found = tokenizer.encode_batch_fast(list(map(join, texts)), add_special_tokens=False)
            rows = zip(texts, processor.encode(texts), found, strict=True)
            return [text for text, ids, encoding in rows if header_ids + ids != encoding.ids]

        if not (differing := keep_differing(texts)):
            return None
        text = _shorten(min(differing, key=len), keep_differing)
        place = f" after the header {header!r}" if header else ""
        return (
            f"For the text {text!r}{place}, SentencePiece gives the ids "
            f"{header_ids + processor.encode(text)} and the converted tokenizer gives "
            f"{tokenizer.encode(join(text), add_special_tokens=False).ids}."
        )

    mixtures = _make_mixtures(proto)
    texts = [*_make_piece_texts(proto), *_make_runs(proto), *_make_symbol_texts(proto), *mixtures]
    if difference := compare("", texts):
        return difference
    for header in dict.fromkeys([*headers, *_make_risky_headers(proto, headers, joint)]):
        if difference := compare(header, [*_make_openings(proto, header), *mixtures[:500]]):
            return difference
    return None


def _shorten(text: str, keep_differing: Callable[[list[str]], list[str]]) -> str:
    width = len(text) // 2
    while width:
        shorter = [text[:start] + text[start + width :] for start in range(0, len(text), width)]
        if differing := keep_differing(shorter):
            text = differing[0]
        else:
            width //= 2
    return text


def _make_piece_texts(proto: ModelProto) -> Iterator[str]:
    """Every piece as a word of its own, and with no dummy prefix in front of it."""
    # Nothing merges with a user-defined symbol or with a character that has no piece.
    barrier = next(iter(list_pieces(proto, Piece.USER_DEFINED)), "\U0010ffff")
    for piece in proto.pieces:
        spelling = piece.piece.replace(SPACE, " ")
        yield barrier + spelling + barrier
        if piece.type != Piece.NORMAL:
            yield from (spelling, barrier + spelling, f"{barrier}{spelling} {spelling}")


def _make_runs(proto: ModelProto) -> Iterator[str]:
    """Runs of one character, where a merge can overlap itself and tied scores show."""
    longest = {" ": 2, SPACE: 2}
    for piece in list_pieces(proto, Piece.NORMAL, Piece.USER_DEFINED):
        if len(piece) > 1 and len(set(piece)) == 1:
            longest[piece[0]] = max(len(piece), longest.get(piece[0], 0))
    longest[" "] = longest[SPACE]
    for character, length in longest.items():
        for count in range(3 * length + 3):
            run = character * count
            yield from (run, f"{run}a", f"a{run}", f"\n{run}\n", f"a{run}the")


def _make_symbol_texts(proto: ModelProto) -> Iterator[str]:
    """User-defined symbols doubled, cut short and overlapping themselves."""
    for symbol in list_pieces(proto, Piece.USER_DEFINED):
        yield from (symbol * 2, symbol[:-1] + symbol, symbol + symbol[1:], f"a{symbol}b")


def _make_mixtures(proto: ModelProto) -> list[str]:
    generator = random.Random(0)
    normal = [piece.replace(SPACE, " ") for piece in list_pieces(proto, Piece.NORMAL)]
    reserved = list_pieces(proto, Piece.UNKNOWN, Piece.CONTROL, Piece.BYTE, Piece.UNUSED)
    symbols = list_pieces(proto, Piece.USER_DEFINED)
    kinds = [normal, normal, normal[:200], reserved, symbols, _SPACES, _ODD_CHARACTERS]
    kinds = [kind for kind in kinds if kind]

    def mix(count: int) -> str:
        return "".join(generator.choice(kind) for kind in generator.choices(kinds, k=count))

    short = [mix(generator.randint(1, 10)) for _ in range(_RANDOM_TEXTS)]
    return [*short, *(mix(2000) for _ in range(3))]


def _make_risky_headers(proto: ModelProto, headers: Sequence[str], joint: str) -> Iterator[str]:
    """A role can have any name, so try the names that some piece joins to the content."""
    for ending in sorted({re.sub(r"^[\w-]*", "", header) for header in headers} - {""}):
        seam = re.escape((ending + joint).replace(" ", SPACE))
        spanning = re.compile(rf"([\w-]*){seam}" + ("" if joint else "."), re.DOTALL)
        for piece in list_pieces(proto, Piece.NORMAL, Piece.USER_DEFINED):
            if match := spanning.match(piece.lstrip(SPACE)):
                yield from (f"{start}{match[1]}{ending}" for start in ("", "x", "_"))


def _make_openings(proto: ModelProto, header: str) -> Iterator[str]:
    """Texts that start awkwardly, or that finish a piece which the header's end begins."""
    yield ""
    for first in _SPACES + _ODD_CHARACTERS:
        yield from (first, f"{first}a", f"{first} a", f" {first}a")
    last = header[-1:].replace(" ", SPACE)
    for piece in list_pieces(proto, Piece.NORMAL, Piece.USER_DEFINED):
        if last in piece:
            rests = [piece[cut + 1 :] for cut, character in enumerate(piece) if character == last]
            for rest in rests:
                # The joint may supply the space.
                for text in (rest, rest.removeprefix(SPACE)):
                    yield from (text, f"{text}\U0010ffff")
