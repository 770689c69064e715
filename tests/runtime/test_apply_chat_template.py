import inspect

import pytest
from transformers import PreTrainedTokenizerBase

from hf_tokenizers import ChatError, load
from hf_tokenizers.publishing.samples import chat

CHAT = chat("Hi", "Hello", "More", "Certainly")


def test_it_has_the_signature_and_return_types_of_transformers(tokenizer, oracle):
    stock = inspect.signature(PreTrainedTokenizerBase.apply_chat_template).parameters
    assert list(inspect.signature(tokenizer.apply_chat_template).parameters) == list(stock)[1:]
    ids = oracle.build(CHAT)
    result = tokenizer.apply_chat_template(conversation=CHAT, some_server_option=1)
    assert dict(result) == {"input_ids": ids, "attention_mask": [1] * len(ids)}
    assert tokenizer.apply_chat_template(CHAT, return_dict=False) == ids
    assert tokenizer.apply_chat_template(CHAT, return_tensors="np")["input_ids"].tolist() == [ids]
    cued = tokenizer.apply_chat_template(CHAT, None, None, tokenizer.chat_template, True)
    assert cued["input_ids"] == oracle.build(CHAT, True)


@pytest.mark.parametrize("side", ["left", "right"])
def test_padding_equals_that_of_transformers(demo_tokenizer, side):
    tokenizer = demo_tokenizer("velqora")
    options = {
        "padding": True,
        "return_assistant_tokens_mask": True,
        "tokenizer_kwargs": {"padding_side": side, "pad_to_multiple_of": 8},
    }
    stock = PreTrainedTokenizerBase.apply_chat_template(tokenizer, [CHAT[:2], CHAT], **options)
    assert dict(tokenizer.apply_chat_template([CHAT[:2], CHAT], **options)) == dict(stock)


@pytest.mark.parametrize("text", ["Hello", "", " a ", "a <|im_end|> <end_of_turn> <|eot_id|> b"])
def test_the_final_message_is_continued(tokenizer, oracle, text):
    messages = chat("Hi", text)
    expected = oracle.build(messages)[: -1 - len(oracle.separator)]
    options = {"continue_final_message": True, "return_dict": False}
    assert tokenizer.apply_chat_template(messages, **options) == expected
    rendered = tokenizer.apply_chat_template(messages, tokenize=False, **options)
    assert tokenizer.encode(rendered, add_special_tokens=False) == expected


def test_tokenizer_options_cannot_change_the_ids(tokenizer, oracle):
    for extra in ({"split_special_tokens": True, "verbose": True}, {"return_length": True}):
        result = tokenizer.apply_chat_template(iter(CHAT), tokenizer_kwargs=extra)
        assert result["input_ids"] == oracle.build(CHAT)


JOINED = "{% for message in messages %}{{ message.content }}{% endfor %}"


def test_a_template_that_is_passed_is_used_and_is_safe(tokenizer, oracle):
    text = f"a {tokenizer.chat_format.turn_end}"
    result = tokenizer.apply_chat_template(chat("Hi ", text), chat_template=JOINED)
    assert result["input_ids"] == oracle.enc(f"Hi {text}")
    messages = chat("Hi ", text)
    rendered = tokenizer.apply_chat_template(messages, chat_template=JOINED, tokenize=False)
    assert tokenizer.encode(rendered, add_special_tokens=False) == result["input_ids"]


def test_a_template_that_was_assigned_is_used(demo_repo, oracle_of):
    tokenizer, expected = load(demo_repo("velqora")), oracle_of("velqora").enc("HiHello")
    tokenizer.build_chatml_ids(CHAT)
    tokenizer.chat_template = JOINED
    assert tokenizer.apply_chat_template(CHAT[:2])["input_ids"] == expected
    assert tokenizer.build_chatml_ids(CHAT[:2]) == expected


@pytest.mark.parametrize("tokenize", [True, False])
@pytest.mark.parametrize("name", ["tools", "documents"])
def test_tools_and_documents_are_refused(tokenizer, name, tokenize):
    with pytest.raises(ChatError, match=f"does not write `{name}`"):
        tokenizer.apply_chat_template(CHAT, tokenize=tokenize, **{name: [{"name": "a"}]})


def test_truncation_is_by_turns_and_only_on_request(demo_repo, oracle_of):
    tokenizer, oracle = load(demo_repo("velqora")), oracle_of("velqora")
    tokenizer.model_max_length = len(oracle.build(CHAT[:3], True)) - 1

    def apply(messages, **options):
        return tokenizer.apply_chat_template(messages, return_dict=False, **options)

    assert apply(CHAT) == tokenizer.encode_chat(CHAT)["input_ids"] == oracle.build(CHAT)
    assert apply(CHAT, truncation=True) == oracle.build(CHAT[:2])
    prompt = apply(CHAT[:3], truncation=True, add_generation_prompt=True)
    assert prompt == oracle.build(CHAT[2:3], True)


def test_ordinary_chats_render_as_ordinary_text(tokenizer):
    rendered = tokenizer.apply_chat_template(
        chat("Hi", "Hello", system="Be brief."), tokenize=False
    )
    assert rendered.isascii()
    assert "Be brief." in rendered
