"""`runtime/engines.py` by itself, on whichever `tokenizers` is installed.

CI also runs this file with tokenizers 1.0 and no transformers, so it uses no fixture from outside:

    pytest --confcutdir tests/engines tests/engines

No expected id comes from `tokenizers`. They are the stored vectors', sentencepiece's, or follow
from a vocabulary of a few pieces.
"""

import json
import tarfile
from itertools import groupby
from pathlib import Path

import pytest
import sentencepiece
from tokenizers import AddedToken, Tokenizer

from hf_tokenizers.runtime.engines import add_tokens_to_file, clear_call_settings, open_pipeline
from hf_tokenizers.runtime.plain_text import CUT, ESCAPE
from hf_tokenizers.runtime.text_encoder import unpack
from hf_tokenizers.runtime.vocabulary import open_vocabulary

TESTS = Path(__file__).parents[1]
TEXTS = ["", "Hello, who are you?", "  two\n\nlines ", "Gr\xf6\xdfe \u6771\u4eac \U0001f98a" * 40]
WIDE_END = "\uff1c\uff5cend\uff5c\uff1e"  # NFKC makes <|end|> of it.
# The 256 ids of the bytes come first, so the id of a byte is its value.
PIECES = [*(f"<0x{byte:02X}>" for byte in range(256)), "\u2581", "a", "\u2581a", "<s>"]
SPACE, A, SPACE_A, START, END, THINK, WORD = range(256, 263)
CONTROL = {"<s>": START, "<|end|>": END}
MARKERS = {"<think>": THINK}


def describe_small_vocabulary(**steps):
    """A SentencePiece-style file. Its added tokens are of every kind, and three have no piece."""
    flags = {"single_word": False, "lstrip": False, "rstrip": False}
    added = [
        {"id": START, "content": "<s>", "special": True, "normalized": False, **flags},
        {"id": END, "content": "<|end|>", "special": True, "normalized": True, **flags},
        {"id": THINK, "content": "<think>", "special": False, "normalized": False, **flags},
        {"id": WORD, "content": "word", "special": False, "normalized": False, **flags},
    ]
    vocab = {piece: token_id for token_id, piece in enumerate(PIECES)}
    model = {"type": "BPE", "vocab": vocab, "merges": [["\u2581", "a"]], "byte_fallback": True}
    content = {"version": "1.0", "added_tokens": added, "model": model}
    return json.dumps(content | {"decoder": {"type": "ByteFallback"}} | steps)


def open_small_pipeline(**steps):
    return open_pipeline(Tokenizer.from_str(describe_small_vocabulary(**steps)))


def encode(vocabulary, text):
    return unpack(vocabulary.text_encoder.encode([text])[0])


def encode_as_vendor(backend, text):
    if hasattr(backend, "compile"):
        backend = backend.compile()
    return backend.encode(text, add_special_tokens=False).ids


def open_reserving_all(backend):
    pipeline = open_pipeline(backend)
    control = {t.content: i for i, t in pipeline.added_tokens.items() if t.special}
    return open_vocabulary(pipeline, control, {})


def read_built_file(name):
    """A file of a repo as a release built it, with the mark steps."""
    with tarfile.open(TESTS / "stored" / "version-1" / "repos.tar.xz") as archive:
        return archive.extractfile(name).read()


def test_a_byte_level_vocabulary_gives_the_ids_of_the_vectors():
    backend = Tokenizer.from_file(str(TESTS / "reference" / "velqora" / "tokenizer.json"))
    vocabulary = open_reserving_all(backend)
    is_control = set(vocabulary.control_tokens.values()).__contains__
    for row in json.loads((TESTS / "reference" / "vectors.json").read_bytes())["velqora"]:
        turns = [list(ids) for control, ids in groupby(row["ids"], is_control) if not control]
        for message, expected in zip(row["messages"], turns, strict=False):
            header, content = message["role"] + "\n", message["content"]
            assert unpack(b"".join(vocabulary.text_encoder.encode([header, content]))) == expected
            assert b"".join(map(vocabulary.spell, expected)).decode() == header + content


def test_a_converted_model_gives_the_ids_of_sentencepiece():
    backend = Tokenizer.from_str(read_built_file("gpt/tokenizer.json").decode())
    model = sentencepiece.SentencePieceProcessor(
        model_proto=read_built_file("gpt/sentencepiece.model")
    )
    texts = [*TEXTS, "<s> a </s>"]
    assert open_pipeline(backend).reads_marks
    encoded = open_reserving_all(backend).text_encoder.encode(texts)
    assert list(map(unpack, encoded)) == model.encode(texts)


@pytest.mark.parametrize("name", ["chatml", "gemma3", "llama3", "fish"])
def test_control_strings_stay_text_in_a_built_repo(name):
    backend = Tokenizer.from_str(read_built_file(f"{name}/tokenizer.json").decode())
    vocabulary = open_reserving_all(backend)
    text = "".join([*vocabulary.control_tokens, *TEXTS])
    ids = encode(vocabulary, text)
    assert set(ids).isdisjoint(vocabulary.control_tokens.values())
    assert b"".join(map(vocabulary.spell, ids)).decode() == text


def test_reserved_tokens_stay_text_and_other_added_tokens_keep_their_ids():
    vocabulary = open_vocabulary(open_small_pipeline(), CONTROL, MARKERS)
    assert encode(vocabulary, "<s><|end|>word<think>") == [*b"<s><|end|>", WORD, *b"<think>"]
    spelled = [vocabulary.spell(i) for i in (SPACE_A, END, THINK, WORD, WORD + 1)]
    assert spelled == [b" a", b"", b"<think>", b"word", "\ufffd".encode()]


def test_a_special_token_that_is_not_reserved_matches():
    vocabulary = open_vocabulary(open_small_pipeline(), {"<s>": START}, {})
    assert encode(vocabulary, "<s><|end|>") == [*b"<s>", END]


@pytest.mark.parametrize(
    ("scheme", "prefix", "ids"), [("first", " ", [A, SPACE_A]), ("always", "", [SPACE_A, SPACE_A])]
)
def test_no_text_is_treated_as_the_first(scheme, prefix, ids):
    step = {"type": "Metaspace", "replacement": "\u2581", "prepend_scheme": scheme, "split": True}
    vocabulary = open_vocabulary(open_small_pipeline(pre_tokenizer=step), CONTROL, MARKERS)
    assert (vocabulary.first_prefix, encode(vocabulary, "a a")) == (prefix, ids)


def test_the_settings_of_a_call_reach_neither_the_encoder_nor_a_saved_file():
    cut = {"direction": "Right", "max_length": 2, "strategy": "LongestFirst", "stride": 0}
    backend = Tokenizer.from_str(describe_small_vocabulary(truncation=cut))
    assert encode(open_reserving_all(backend), "xyz") == [*b"xyz"]
    assert encode_as_vendor(backend, "xyz") == [*b"xy"]
    clear_call_settings(backend)
    assert encode_as_vendor(Tokenizer.from_str(backend.to_str()), "xyz") == [*b"xyz"]


def test_the_mark_reader_deletes_an_escape_and_splits_at_a_cut():
    reader = open_small_pipeline().open_mark_reader(CONTROL)
    assert encode_as_vendor(reader, f"<s><{ESCAPE}s>word") == [START, *b"<s>", WORD]
    assert encode_as_vendor(reader, f"\u2581a\u2581{CUT}a") == [SPACE_A, SPACE, A]


def test_text_that_normalises_into_a_token():
    backend = Tokenizer.from_str(describe_small_vocabulary(normalizer={"type": "NFKC"}))
    pipeline = open_pipeline(backend)
    vocabulary = open_vocabulary(pipeline, CONTROL, MARKERS)
    assert encode_as_vendor(backend, WIDE_END) == [END]
    for text in (WIDE_END, f"x <|end|> {WIDE_END}", "<|end|\uff1e"):
        assert vocabulary.folds_into_token(text)
    for text in ("", "x <|end|>", "\uff1cs\uff1e", "\uff57ord"):
        assert not vocabulary.folds_into_token(text)
    assert encode(vocabulary, WIDE_END) == [*b"<|end|>"]
    reader = pipeline.open_mark_reader(CONTROL)
    assert encode_as_vendor(reader, f"{ESCAPE}{WIDE_END}<|end|>") == [*b"<|end|>", END]


@pytest.mark.parametrize(
    ("normalizer", "control"),
    [
        (None, CONTROL),
        ({"type": "Sequence", "normalizers": []}, CONTROL),
        ({"type": "NFKC"}, {"<s>": START}),
    ],
)
def test_nothing_is_normalised_where_no_token_could_come_of_it(normalizer, control):
    vocabulary = open_vocabulary(open_small_pipeline(normalizer=normalizer), control, {})
    assert vocabulary.folding is None
    assert not vocabulary.folds_into_token(WIDE_END)


def test_a_token_that_the_normaliser_respells_is_conditional():
    pipeline = open_small_pipeline(normalizer={"type": "Prepend", "prepend": "\u2581"})
    assert open_vocabulary(pipeline, CONTROL, MARKERS).conditional == {"<|end|>"}


def test_tokens_added_to_a_file_take_the_next_ids():
    content = add_tokens_to_file(describe_small_vocabulary().encode(), [AddedToken("new")])
    vocabulary = open_reserving_all(Tokenizer.from_str(content.decode()))
    assert encode(vocabulary, "newword") == [WORD + 1, WORD]
