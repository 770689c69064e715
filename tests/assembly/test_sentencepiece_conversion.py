import io
import json
import random
import subprocess
import sys
from importlib.resources import files
from pathlib import Path

import fastokens
import pytest
from sentencepiece import SentencePieceProcessor, SentencePieceTrainer
from sentencepiece.sentencepiece_model_pb2 import ModelProto
from tokenizers import Tokenizer

from hf_tokenizers.assembly.sentencepiece_conversion import (
    InexactConversionError,
    convert_sentencepiece,
    describe_losses,
    find_difference,
    has_dummy_prefix,
)

REFERENCE = (Path(__file__).parents[1] / "reference/gpt/sentencepiece.model").read_bytes()
CORPUS = (files("hf_tokenizers.publishing") / "demo_corpus.txt").read_text(encoding="utf-8")
MARKERS = ["<|im_start|>", "<|im_end|>"]
HEADERS = ["system\n", "user\n", "assistant\n"]
Piece = ModelProto.SentencePiece
MISTRAL_COMMON = "mistral-common==1.13.1"


def train(**settings):
    defaults = {
        "model_type": "bpe",
        "normalization_rule_name": "identity",
        "byte_fallback": True,
        "user_defined_symbols": [*MARKERS, "Ma", "May", "a-b.c"],
        "vocab_size": 700,
        "hard_vocab_limit": False,
        "minloglevel": 2,
    }
    model = io.BytesIO()
    SentencePieceTrainer.train(
        sentence_iterator=iter(CORPUS.split("user")), model_writer=model, **defaults | settings
    )
    return model.getvalue()


def extend_reference(*pieces):
    proto = ModelProto.FromString(REFERENCE)
    for piece, kind, score in pieces:
        proto.pieces.add(piece=piece, type=kind, score=score)
    return proto.SerializeToString()


def assert_exact(model, markers, trials=1500):
    """Compare both engines with SentencePiece, on texts that find_difference does not make."""
    proto = ModelProto.FromString(model)
    for piece in proto.pieces:
        if piece.piece in markers:
            piece.type = Piece.CONTROL
    processor = SentencePieceProcessor(model_proto=proto.SerializeToString())
    pieces = [piece.piece for piece in proto.pieces]
    unusual = [p.piece for p in proto.pieces if p.type not in (Piece.NORMAL, Piece.BYTE)]
    kinds = [pieces, unusual, [*" \n\t▁é🦊", "  "], [" " * count for count in range(40)]]
    generator = random.Random(1)
    texts = [
        "".join(map(generator.choice, generator.choices(kinds, k=generator.randrange(7))))
        for _ in range(trials)
    ] + CORPUS.split("\n\n")
    expected = processor.encode(texts)

    converted = convert_sentencepiece(model, markers)
    tokenizer = Tokenizer.from_str(json.dumps(converted))
    tokenizer.encode_special_tokens = True
    accelerator = fastokens.Tokenizer.from_json_str(json.dumps(converted))
    for text, ids in zip(texts, expected, strict=True):
        assert tokenizer.encode(text).ids == ids, text
        assert accelerator.encode(text, split_special_tokens=True).ids == ids, text
        if processor.unk_id() not in ids:
            assert tokenizer.decode(ids) == processor.decode(ids), text
    return converted


def test_the_reference_vocabulary_is_exact():
    converted = assert_exact(REFERENCE, MARKERS)

    assert find_difference(REFERENCE, MARKERS, converted, HEADERS) is None
    assert converted["post_processor"] is None
    added = [
        (t["id"], t["content"], t["special"], t["normalized"]) for t in converted["added_tokens"]
    ]
    specials = ["<unk>", "<s>", "</s>", *MARKERS]
    assert added == [(token_id, token, True, False) for token_id, token in enumerate(specials)]


@pytest.mark.parametrize(
    "settings",
    [
        {"remove_extra_whitespaces": False, "allow_whitespace_only_pieces": True},
        {"byte_fallback": False},
        {"split_by_whitespace": False},
        {"user_defined_symbols": [*MARKERS, "\n", "▁▁", "a▁b"], "remove_extra_whitespaces": False},
        # The corpus has no "|", so the markers are spelled with a character that has no id.
        {"user_defined_symbols": MARKERS},
    ],
    ids=str,
)
def test_other_settings_are_exact(settings):
    model = train(**settings)

    assert find_difference(model, MARKERS, assert_exact(model, MARKERS), HEADERS) is None


@pytest.mark.parametrize("remove_extra_whitespaces", [False, True])
def test_with_no_dummy_prefix_text_is_exact_but_the_join_is_not(remove_extra_whitespaces):
    model = train(add_dummy_prefix=False, remove_extra_whitespaces=remove_extra_whitespaces)
    converted = assert_exact(model, MARKERS)

    assert has_dummy_prefix(REFERENCE) and not has_dummy_prefix(model)
    assert find_difference(model, MARKERS, converted, []) is None
    assert "after the header" in find_difference(model, MARKERS, converted, HEADERS)


def test_runs_with_tied_scores_are_exact():
    proto = ModelProto.FromString(train(remove_extra_whitespaces=False))
    for length in [2, 4, 8, 5, 16, 6, 12, 13, 10, 14, 3, 9, 7, 11]:
        proto.pieces.add(piece="▁" * length, score=-1e9)

    assert_exact(proto.SerializeToString(), MARKERS)


def test_a_piece_that_no_merge_reaches_stays_unreachable():
    model = extend_reference(("▁qzqzq", Piece.NORMAL, -5000))
    tokenizer = Tokenizer.from_str(json.dumps(convert_sentencepiece(model, MARKERS)))

    assert tokenizer.encode("qzqzq").ids == SentencePieceProcessor(model_proto=model).encode(
        "qzqzq"
    )


def test_offsets_point_into_the_original_text():
    tokenizer = Tokenizer.from_str(json.dumps(convert_sentencepiece(REFERENCE, MARKERS)))
    text = "<|im_start|>user\n   the  May <|im_end|>"

    spans = [text[start:end] for start, end in tokenizer.encode(text).offsets]
    assert spans == ["<|im_start|>", "user", "\n", " the", " ", "May", "<|im_end|>"]


@pytest.mark.parametrize("run", ["a", " "])
def test_fastokens_takes_a_text_past_its_backtracking_limit(run):
    text = f"a{run * 1_100_000}b"
    converted = json.dumps(convert_sentencepiece(REFERENCE, MARKERS))

    ids = fastokens.Tokenizer.from_json_str(converted).encode(text).ids
    assert ids == SentencePieceProcessor(model_proto=REFERENCE).encode(text)


@pytest.mark.parametrize(
    ("settings", "reason"),
    [
        ({"model_type": "unigram"}, "unigram"),
        ({"model_type": "char"}, "char model"),
        ({"normalization_rule_name": "nmt_nfkc"}, "nmt_nfkc"),
        ({"treat_whitespace_as_suffix": True}, "start of the next word"),
    ],
)
def test_settings_that_cannot_be_exact_are_refused(settings, reason):
    with pytest.raises(InexactConversionError, match=reason):
        convert_sentencepiece(train(**settings), MARKERS)


@pytest.mark.parametrize(
    ("pieces", "reason"),
    [
        ([("qz", Piece.NORMAL, -5000), ("zq", Piece.NORMAL, -5000)], "same score"),
        ([("qz", Piece.UNUSED, -5000)], "unused"),
        ([("a🦊", Piece.NORMAL, -5000)], "has no id"),
        ([("🦊", Piece.CONTROL, 0)], "one character"),
    ],
)
def test_pieces_that_cannot_be_exact_are_refused(pieces, reason):
    with pytest.raises(InexactConversionError, match=reason):
        convert_sentencepiece(extend_reference(*pieces), MARKERS)


def test_a_broken_file_and_a_missing_marker_are_explained():
    for content in (b"", b"<html>", REFERENCE[:1000]):
        with pytest.raises(ValueError, match="not a usable SentencePiece model"):
            convert_sentencepiece(content, MARKERS)
    with pytest.raises(ValueError, match="no piece '<turn>'"):
        convert_sentencepiece(REFERENCE, ["<turn>"])


@pytest.mark.parametrize(
    "damage",
    [
        lambda converted: converted["model"]["merges"].pop(),
        lambda converted: converted["model"]["merges"].reverse(),
        lambda converted: converted["model"].update(ignore_merges=False),
        lambda converted: converted["model"].update(byte_fallback=False),
        lambda converted: converted["normalizer"]["normalizers"].pop(1),
        lambda converted: converted["normalizer"]["normalizers"].append({"type": "NFC"}),
        lambda converted: converted["pre_tokenizer"]["pretokenizers"].pop(0),
        lambda converted: converted["pre_tokenizer"]["pretokenizers"].pop(),
    ],
)
def test_a_damaged_conversion_is_found_with_a_short_text(damage):
    converted = convert_sentencepiece(REFERENCE, MARKERS)
    damage(converted)

    difference = find_difference(REFERENCE, MARKERS, converted, HEADERS)
    assert difference.index("SentencePiece gives") < 45


def test_a_symbol_that_joins_some_other_role_to_its_content_is_found():
    model = extend_reference(("l\n▁q", Piece.USER_DEFINED, 0))

    difference = find_difference(model, MARKERS, convert_sentencepiece(model, MARKERS), HEADERS)
    assert r"'q' after the header 'l\n'" in difference


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"remove_extra_whitespaces": False}, []),
        ({}, ["indentation"]),
        ({"normalization_rule_name": "nmt_nfkc"}, ["newlines", "indentation"]),
        (
            {
                "remove_extra_whitespaces": False,
                "byte_fallback": False,
                "user_defined_symbols": ["\t"],
            },
            ["byte fallback"],
        ),
        (
            {"remove_extra_whitespaces": False, "normalization_rule_name": "nmt_nfkc"},
            ["newlines", "tabs"],
        ),
    ],
)
def test_losses_are_described(settings, words):
    for word, sentence in zip(words, describe_losses(train(**settings)), strict=True):
        assert word in sentence


@pytest.mark.integration
def test_mistrals_vocabularies_are_exact(request):
    # Kept out of the environment: transformers behaves differently once it can import it.
    folder = request.config.cache.mkdir(MISTRAL_COMMON)
    if not (folder / "mistral_common").exists():
        install = ["install", "--quiet", "--no-deps", "--target", folder, MISTRAL_COMMON]
        subprocess.run([sys.executable, "-m", "pip", *install], check=True)
    paths = list(folder.glob("mistral_common/data/*.model.v*"))

    assert len(paths) == 5
    for path in paths:
        model = path.read_bytes()
        assert find_difference(model, [], assert_exact(model, [], trials=5000), HEADERS) is None
