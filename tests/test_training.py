import json

import pytest
from sentencepiece import SentencePieceProcessor, sentencepiece_model_pb2
from tokenizers import Tokenizer

from hf_tokenizers import load
from hf_tokenizers.training import train_vocabulary

CORPUS = [
    f"Line {number}: the quick brown fox jumps over the lazy dog.\n\n    return value_{number % 7}"
    for number in range(200)
]
AWKWARD = ["  two  spaces \n\n\tand a tab ", "ﬁ e\u0301 東🦊\r\n", "<|im_end|> </s> <0x41>"]

both_families = pytest.mark.parametrize("family", ["velqora", "gpt"])


def read_tokens(path):
    if path.suffix == ".json":
        vocab = json.loads(path.read_text(encoding="utf-8"))["model"]["vocab"]
        return sorted(vocab, key=vocab.get)
    return [
        p.piece for p in sentencepiece_model_pb2.ModelProto.FromString(path.read_bytes()).pieces
    ]


def test_velqora_has_its_control_ids_and_loses_nothing(tmp_path):
    trained = train_vocabulary("velqora", CORPUS, tmp_path, vocab_size=300)

    assert (trained.path, trained.size) == (tmp_path / "tokenizer.json", 300)
    assert " ".join(read_tokens(trained.path)[:7]) == (
        "<|unk|> <|pad|> <|bos|> <|eos|> <|im_start|> <|im_end|> <|eot_id|>"
    )
    tokenizer = Tokenizer.from_file(str(trained.path))
    tokenizer.encode_special_tokens = True
    for text in AWKWARD:
        assert tokenizer.decode(tokenizer.encode(text).ids) == text


def test_gpt_has_control_markers_and_loses_nothing(tmp_path):
    trained = train_vocabulary("gpt", CORPUS, tmp_path, vocab_size=330)

    assert (trained.path, trained.size) == (tmp_path / "sentencepiece.model", 330)
    assert read_tokens(trained.path)[:5] == ["<unk>", "<s>", "</s>", "<|im_start|>", "<|im_end|>"]
    assert tmp_path.name.encode() not in trained.path.read_bytes()
    processor = SentencePieceProcessor(str(trained.path))
    assert processor.is_control(3) and processor.is_control(4)
    for text in AWKWARD:
        assert min(processor.encode(text)) > 4
        assert processor.decode(processor.encode(text)) == text


@both_families
def test_a_small_corpus_gives_a_smaller_vocabulary_and_the_same_bytes(family, tmp_path):
    first = train_vocabulary(family, CORPUS, tmp_path / "a")
    second = train_vocabulary(family, iter(CORPUS), tmp_path / "b" / "c")

    assert first.size == len(read_tokens(first.path)) < 2000
    assert first.path.read_bytes() == second.path.read_bytes()


@both_families
@pytest.mark.parametrize(
    "text", ["zebra " * 30_000, "zebra" * 30_000, "zebra \u2585 zebra zebra"], ids=range(3)
)
def test_no_line_is_skipped(family, text, tmp_path):
    trained = train_vocabulary(family, ["other words", text], tmp_path, vocab_size=300)

    assert any("zebra" in token for token in read_tokens(trained.path))


@both_families
def test_another_vocabulary_is_replaced_only_with_force(family, tmp_path):
    path = train_vocabulary(family, CORPUS, tmp_path, vocab_size=320).path
    old = path.read_bytes()
    texts = iter(CORPUS)

    with pytest.raises(ValueError, match="--force"):
        train_vocabulary(family, texts, tmp_path, vocab_size=321)
    assert list(texts) == list(CORPUS)  # Refused before any training.
    assert path.read_bytes() == old

    train_vocabulary(family, CORPUS, tmp_path, vocab_size=321, force=True)
    assert len(read_tokens(path)) == 321
    assert list(tmp_path.iterdir()) == [path]


@both_families
@pytest.mark.parametrize("good_texts", [0, 200])
@pytest.mark.parametrize("error", [OSError("line 2 is broken"), KeyboardInterrupt()])
def test_a_readers_error_comes_out_as_itself(family, good_texts, error, tmp_path):
    def read():
        yield from CORPUS[:good_texts]
        raise error

    with pytest.raises(type(error)) as raised:
        train_vocabulary(family, read(), tmp_path / "out")
    assert raised.value is error
    assert not (tmp_path / "out").exists()


@both_families
@pytest.mark.parametrize(
    ("texts", "vocab_size", "error", "message"),
    [
        ([], None, ValueError, "no text"),
        (["", " \n"], None, ValueError, "no text"),
        (CORPUS, 100, ValueError, "at least 26"),
        (CORPUS, 10**12, ValueError, "at most"),
        (["fine", None], None, TypeError, "Text 2 .* NoneType"),
        (["fine", "a\ud800"], None, ValueError, "Text 2 .* surrogate"),
        ("one string", None, TypeError, "one string"),
    ],
)
def test_bad_input_is_explained(family, texts, vocab_size, error, message, tmp_path):
    with pytest.raises(error, match=message):
        train_vocabulary(family, texts, tmp_path, vocab_size=vocab_size)


def test_gpt_says_how_many_pieces_the_alphabet_needs(tmp_path):
    # 5 reserved pieces, 256 bytes, three letters and the space.
    with pytest.raises(ValueError, match=r"need at least 265\."):
        train_vocabulary("gpt", ["abc cab"], tmp_path, vocab_size=262)


def test_other_families_and_a_file_as_the_folder_are_refused(tmp_path):
    with pytest.raises(ValueError, match="velqora or gpt"):
        train_vocabulary("gemma3", CORPUS, tmp_path)
    (tmp_path / "file").touch()
    with pytest.raises(ValueError, match="is a file"):
        train_vocabulary("gpt", CORPUS, tmp_path / "file" / "inner")


@both_families
def test_progress_goes_to_stderr_and_only_on_request(family, tmp_path, capfd):
    train_vocabulary(family, CORPUS, tmp_path)
    assert tuple(capfd.readouterr()) == ("", "")

    train_vocabulary(family, CORPUS, tmp_path, progress=True, force=True)
    out, err = capfd.readouterr()
    assert out == ""
    assert f"Training on {len(''.join(CORPUS)):,} characters" in err


@pytest.mark.parametrize(("family", "first"), [("velqora", 7), ("gpt", 5)])
def test_extra_special_tokens_follow_the_familys_own_and_no_text_spells_them(
    tmp_path, family, first
):
    given = ["<|tool|>", "<|im_end|>", '<a,"b>', "<|tool|>"]
    texts = ['Call <|tool|> or <a,"b> with <|reserved_1|> now.'] * 50

    train_vocabulary(family, texts, tmp_path, vocab_size=400, special_tokens=given, reserve=2)

    tokenizer = load(tmp_path, family)
    expected = ["<|tool|>", '<a,"b>', "<|reserved_0|>", "<|reserved_1|>"]
    assert tokenizer.convert_ids_to_tokens(list(range(first, first + 4))) == expected
    ids = tokenizer.build_chatml_ids([{"role": "user", "content": texts[0]}])
    assert not set(ids) & set(range(first, first + 4))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        *(({"special_tokens": [t]}, "cannot be a special") for t in ("", "tool", "###", "<a b>")),
        ({"reserve": -1}, "Cannot reserve"),
        ({"reserve": 100, "vocab_size": 300}, "at least 363"),
    ],
)
def test_extra_tokens_that_cannot_work_are_refused_before_training(tmp_path, options, message):
    with pytest.raises(ValueError, match=message):
        train_vocabulary("velqora", iter(pytest.fail, None), tmp_path, **options)
