import fastokens
import pytest
from tokenizers import Tokenizer

from hf_tokenizers.publishing.demo import write_demo_source
from tests.publishing.folders import read_folder

SPECIALS = {
    "velqora": "<|im_start|> <|im_end|> <|eot_id|>",
    "gemma3": "<pad> <eos> <bos> <unk> <start_of_turn> <end_of_turn>",
    "gemma3-raw": "<pad> <eos> <bos> <unk> <start_of_turn> <end_of_turn>",
    "fish": "<|im_start|> <|im_end|> <|endoftext|> <|pad|> <|text|> <|voice|> <|interleave|>",
    "pulpie": "<|begin_of_text|> <|end_of_text|> <|sep|>",
    "chatml": "<|endoftext|> <|im_start|> <|im_end|>",
    "llama3": "<|begin_of_text|> <|start_header_id|> <|end_header_id|> <|eot_id|>",
}


def load_demo(family, folder):
    write_demo_source(family, folder)
    return Tokenizer.from_file(str(folder / "tokenizer.json"))


@pytest.mark.parametrize("family", [*SPECIALS, "gpt"])
def test_a_demo_has_the_same_bytes_every_time(family, tmp_path):
    write_demo_source(family, tmp_path / "a")
    write_demo_source(family, tmp_path / "b")

    files = read_folder(tmp_path / "a")
    assert ("sentencepiece.model" if family == "gpt" else "tokenizer.json") in files
    assert files == read_folder(tmp_path / "b")


@pytest.mark.parametrize("family", SPECIALS)
def test_a_demo_has_its_special_tokens_and_keeps_any_text(family, tmp_path):
    tokenizer = load_demo(family, tmp_path)
    added = tokenizer.get_added_tokens_decoder().values()
    assert set(SPECIALS[family].split()) <= {token.content for token in added if token.special}

    text = f"  Good morning\n\n\t東🦊 <0x41> {SPECIALS[family]}"
    tokenizer.encode_special_tokens = True
    ids = tokenizer.encode(text, add_special_tokens=False).ids
    assert tokenizer.decode(ids) == text
    assert (
        fastokens.Tokenizer.from_json_str(tokenizer.to_str())
        .encode(text, split_special_tokens=True)
        .ids
        == ids
    )
    assert len(tokenizer.encode("user", add_special_tokens=False).ids) == 1
    assert len(tokenizer.encode("\n\n", add_special_tokens=False).ids) == 1


def test_gemma_has_the_real_ids(tmp_path):
    tokenizer = load_demo("gemma3", tmp_path)

    text = "<pad><eos><unk><start_of_turn>\n<end_of_turn>\n\n<pad>\n\n\n"
    assert tokenizer.encode(text).ids == [2, 0, 1, 3, 105, 107, 106, 108, 0, 109]
    assert not tokenizer.get_added_tokens_decoder()[107].special
    assert tokenizer.encode("<table>").tokens == ["<bos>", "<table>"]
    assert tokenizer.token_to_id("<think>") is None


def test_fish_has_every_semantic_token_in_order(tmp_path):
    tokenizer = load_demo("fish", tmp_path)

    ids = [tokenizer.token_to_id(f"<|semantic:{code}|>") for code in range(4096)]
    assert ids == list(range(ids[0], tokenizer.get_vocab_size()))
    assert tokenizer.encode("e\u0301").ids == tokenizer.encode("é").ids


def test_chatml_has_reasoning_markers_that_are_not_special(tmp_path):
    added = load_demo("chatml", tmp_path).get_added_tokens_decoder().values()

    assert {"<think>", "</think>"} <= {token.content for token in added if not token.special}


def test_an_unknown_family_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"'bert'.*velqora"):
        write_demo_source("bert", tmp_path)
