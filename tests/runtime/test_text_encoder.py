"""The choice of engine, and the cache. Neither may change a result."""

import random
import sys

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers

from hf_tokenizers import ChatError, TemplateTokenizerFast, load
from hf_tokenizers.publishing.samples import AWKWARD_TEXT, chat
from hf_tokenizers.runtime import chat_cache
from hf_tokenizers.runtime.engines import open_pipeline
from hf_tokenizers.runtime.plain_text import ESCAPE
from hf_tokenizers.runtime.text_encoder import TextEncoder, pack, unpack
from hf_tokenizers.runtime.vocabulary import TokenBytes, Vocabulary, open_vocabulary
from tests.publishing.folders import CHATML_TEMPLATE
from tests.runtime.chats import CONTROL_STRINGS


def open_encoder(repo, engine, monkeypatch):
    monkeypatch.setenv("HF_TOKENIZERS_ENGINE", engine)
    return load(repo).vocabulary.text_encoder


def make_unicode_texts(count):
    """Short runs from every plane, between the pieces that engines tend to differ on."""
    rng = random.Random(0)

    def make_run():
        start = rng.randrange(rng.choice((0x3400, 0x20000, 0x110000)))
        codes = range(start, min(start + rng.randint(1, 4), 0x110000))
        return "".join(chr(c) for c in codes if not (0xD800 <= c < 0xE000 or c in (0xFDED, 0xFDEE)))

    pieces = AWKWARD_TEXT + CONTROL_STRINGS
    return ["".join(make_run() + rng.choice(pieces) for _ in range(4)) for _ in range(count)]


def check_engines_agree(repo, count, monkeypatch):
    encoder = open_encoder(repo, "fastokens", monkeypatch)
    assert encoder.engine_name == "fastokens"
    texts = make_unicode_texts(count)
    results = zip(texts, encoder.encode(texts), encoder.reference(texts), strict=True)
    assert [text for text, fast, reference in results if fast != reference] == []


@pytest.mark.parametrize("name", ["velqora", "gpt", "gemma3", "chatml", "pulpie"])
def test_the_engines_agree_on_every_plane(demo_repo, name, monkeypatch):
    check_engines_agree(demo_repo(name), 2000, monkeypatch)


@pytest.mark.integration
@pytest.mark.parametrize("name", ["gemma3", "qwen3", "llama3", "smollm2", "fish"])
def test_the_engines_agree_on_real_vocabularies(real_repo, name, monkeypatch):
    check_engines_agree(real_repo(name), 30_000, monkeypatch)


def test_fastokens_starts_once_it_will_pay(demo_repo, monkeypatch):
    for choice, after in (("auto", "fastokens"), ("reference", "reference")):
        encoder = open_encoder(demo_repo("chatml"), choice, monkeypatch)
        encoder.encode(["Hello"])
        assert encoder.engine_name == "reference"
        encoder.encode(["Hello there. " * 10_000])
        assert encoder.engine_name == after


def test_fastokens_is_optional(demo_repo, oracle_of, monkeypatch):
    monkeypatch.setitem(sys.modules, "fastokens", None)
    encoder, text = open_encoder(demo_repo("chatml"), "auto", monkeypatch), "Hello there. " * 10_000
    assert unpack(encoder.encode([text])[0]) == oracle_of("chatml").enc(text)
    for choice, cause in (("fastokens", "cannot be used here"), ("quick", "use auto, reference")):
        with pytest.raises(ValueError, match=cause):
            open_encoder(demo_repo("chatml"), choice, monkeypatch)


@pytest.mark.integration
def test_very_long_runs_never_panic(demo_repo, oracle_of, monkeypatch):
    encoder, text = open_encoder(demo_repo("chatml"), "reference", monkeypatch), " " * 10_500_000
    assert oracle_of("chatml").dec(unpack(encoder.encode([text])[0])) == text
    with pytest.raises(ChatError, match="gave up"):
        encoder.encode(["\n" + text])


def make_backend(vocab, merges, **options):
    backend = Tokenizer(models.BPE({piece: i for i, piece in enumerate(vocab)}, merges, **options))
    backend.decoder = decoders.ByteFallback()
    backend.add_special_tokens(["<s>"])
    return backend


def test_an_engine_that_disagrees_is_not_used():
    # fastokens matches a piece in text when one of its characters has no id.
    vocab = ["<s>", "a", *(f"<0x{byte:02X}>" for byte in range(256))]
    encoder = open_vocabulary(
        open_pipeline(make_backend(vocab, [], byte_fallback=True)), {"<s>": 0}, {}
    ).text_encoder
    encoder.accelerate()
    assert unpack(encoder.encode(["a<s>"])[0]) == [1, *(2 + byte for byte in b"<s>")]


def test_a_control_token_that_text_can_spell_is_refused():
    backend = make_backend(["<s>", "<", "s", ">", "<s"], [("<", "s"), ("<s", ">")])
    with pytest.raises(ValueError, match="text can spell the control token '<s>'"):
        open_vocabulary(open_pipeline(backend), {"<s>": 0}, {})


def test_an_escape_keeps_text_that_folds_into_a_token(demo_repo):
    backend = Tokenizer.from_file(str(demo_repo("chatml") / "tokenizer.json"))
    backend.normalizer = normalizers.NFKC()
    backend.add_tokens([AddedToken("<|im_end|>", special=True, normalized=True)])
    tokenizer = TemplateTokenizerFast(tokenizer_object=backend, chat_template=CHATML_TEMPLATE)
    end, wide = backend.token_to_id("<|im_end|>"), "\uff1c\uff5cim_end\uff5c\uff1e"
    assert tokenizer.vocabulary.folds_into_token(wide)
    assert tokenizer.encode(wide) == [end]
    (as_text,) = tokenizer.vocabulary.text_encoder.encode([wide])
    for at in range(len(wide) + 1):
        escaped = f"{wide[:at]}{ESCAPE}{wide[at:]}<|im_end|>"
        assert tokenizer.encode(escaped) == [*unpack(as_text), end]


def test_the_cache_is_bounded_and_saves_calls(monkeypatch):
    monkeypatch.setattr(chat_cache, "CACHE_BYTES", 20_000)
    seen = []

    def engine(texts):
        seen.extend(texts)
        return [pack(map(ord, text)) for text in texts]

    encode = Vocabulary({}, {}, TextEncoder(engine), TokenBytes(lambda _: None)).encode_remembered
    assert encode(["a"]) + encode(["b", "a"]) == engine(["a", "b", "a"])
    assert seen[:-3] == ["a", "b"]
    for number in range(1000):
        encode([str(number)])
    seen.clear()
    encode(["999", "a"])
    assert seen == ["a"]


def test_a_caller_cannot_change_what_is_cached(tokenizer, oracle):
    tokenizer.build_chatml_ids(chat("Hi")).clear()
    assert tokenizer.build_chatml_ids(chat("Hi")) == oracle.build(chat("Hi"), True)
