"""What fine-tuning scripts do to a tokenizer must not open a way from text to a control token."""

import copy

import pytest
from tokenizers import Tokenizer
from transformers import AddedToken, AutoTokenizer

from hf_tokenizers import GPTTokenizer, load
from hf_tokenizers.publishing.samples import chat


@pytest.fixture
def own(tokenizer):
    return copy.deepcopy(tokenizer)


def encode_by_every_route(tokenizer, messages, folder):
    ids = tokenizer.build_chatml_ids(messages, False)
    rendered = tokenizer.apply_chat_template(messages, tokenize=False)
    assert tokenizer.encode(rendered, add_special_tokens=False) == ids
    tokenizer.save_pretrained(folder)
    assert (
        Tokenizer.from_file(str(folder / "tokenizer.json")).encode(rendered, None, False, False).ids
        == ids
    )
    for trusted in (True, False):
        reloaded = AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)
        assert reloaded.apply_chat_template(messages)["input_ids"] == ids
    return ids


def test_a_new_word_matches_in_text(own, tmp_path):
    own.build_chatml_ids(chat("zorblat"))
    own.add_tokens(["zorblat"])
    word = own.convert_tokens_to_ids("zorblat")
    assert encode_by_every_route(own, chat("a zorblat b", "zorblat"), tmp_path).count(word) == 2
    assert own.decode_response([word]) == "zorblat"


def test_a_new_special_token_does_not(own, tmp_path):
    tokens = ["<|mine|>", "@@@@", AddedToken("<|yours|>", normalized=True, special=True)]
    own.add_special_tokens({"additional_special_tokens": tokens})
    ids = encode_by_every_route(own, chat("a <|mine|> @@@@@@@@@@@ <|yours|>"), tmp_path)
    assert not set(ids) & set(own.convert_tokens_to_ids(list(map(str, tokens))))
    for text in ("\xa7", "er"):
        with pytest.raises(ValueError, match="is ordinary text"):
            own.add_tokens([text], special_tokens=True)


def test_adding_control_tokens_again_changes_nothing(own, oracle, tmp_path):
    tokens = own.convert_ids_to_tokens(sorted(oracle.control_ids)[:9])
    own.add_tokens(tokens)
    messages = chat(" ".join(tokens))
    assert encode_by_every_route(own, messages, tmp_path) == oracle.build(messages)


def test_an_ordinary_piece_can_pad(own, oracle, tmp_path):
    own.pad_token_id = piece = oracle.enc("Hi the")[-1]
    messages = chat("Hi the other then")
    assert encode_by_every_route(own, messages, tmp_path) == oracle.build(messages)
    assert load(tmp_path).pad_token_id == piece


def test_a_pad_token_that_was_never_added_stays_text(own, oracle, tmp_path):
    own.pad_token = "[PAD]"
    assert encode_by_every_route(own, chat("[PAD]"), tmp_path) == oracle.build(chat("[PAD]"))


def test_the_slow_class_refuses_flags_that_it_cannot_honour(demo_repo):
    slow = GPTTokenizer.from_pretrained(demo_repo("gpt"))
    slow.add_tokens([AddedToken("zorblat", single_word=True)])
    with pytest.raises(ValueError, match="need the fast class"):
        slow.build_chatml_ids(chat("Hi"))
