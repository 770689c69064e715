"""What holds for every chat format, on seeded awkward conversations."""

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from transformers import AutoTokenizer

from hf_tokenizers import ChatError
from hf_tokenizers.publishing.samples import chat
from tests.runtime.chats import as_prompted, finished_chats, texts, trained_ids


@given(messages=finished_chats(), prompt=st.booleans())
def test_ids_equal_the_written_format(tokenizer, oracle, messages, prompt):
    assert tokenizer.build_chatml_ids(messages, prompt) == oracle.build(messages, prompt)


@given(messages=finished_chats())
def test_no_text_becomes_a_control_id(tokenizer, oracle, messages):
    harmless = [message | {"content": "x"} for message in messages]
    found, expected = (
        [i for i in ids if i in oracle.control_ids]
        for ids in (tokenizer.build_chatml_ids(messages, False), oracle.build(harmless))
    )
    assert found == expected


@given(messages=finished_chats())
def test_a_prompt_is_a_prefix_and_the_rest_is_the_reply(tokenizer, family, oracle, messages):
    messages = as_prompted(messages, family)
    reply = messages[-1]["content"]
    # There, leading whitespace may merge with the header's newline.
    assume(family not in ("chatml", "gemma3-raw") or not reply[:1].isspace())
    prompt = tokenizer.build_chatml_ids(messages[:-1])
    encoding = tokenizer.encode_chat(messages, train_on="last")
    trained = trained_ids(encoding)
    assert encoding["input_ids"] == prompt + trained + oracle.separator
    assert encoding["labels"] == [-100] * len(prompt) + trained + [-100] * len(oracle.separator)
    assert trained[-1] == oracle.reply_end
    expected = oracle.dec(oracle.enc(reply.strip() if family in ("gemma3", "llama3") else reply))
    assert tokenizer.decode_response(trained) == (expected.strip() if family == "gpt" else expected)


@pytest.fixture(scope="session")
def plain(family, demo_repo):
    return AutoTokenizer.from_pretrained(demo_repo(family), trust_remote_code=False)


@given(batch=st.lists(finished_chats(), min_size=1, max_size=3))
def test_every_route_agrees(tokenizer, plain, oracle, batch):
    expected = [oracle.build(messages) for messages in batch]
    encoded = tokenizer.encode_chat(batch)
    masks = [[int(label != -100) for label in labels] for labels in encoded["labels"]]
    assert encoded["input_ids"] == expected
    assert encoded["labels"] == [tokenizer.encode_chat(messages)["labels"] for messages in batch]
    for each in (tokenizer, plain):
        applied = each.apply_chat_template(batch, return_assistant_tokens_mask=True)
        assert (applied["input_ids"], applied["assistant_masks"]) == (expected, masks)
        rendered = each.apply_chat_template(batch, tokenize=False)
        assert each(rendered, add_special_tokens=False)["input_ids"] == expected


@given(messages=finished_chats(), data=st.data())
def test_extending_equals_encoding_the_whole(tokenizer, oracle, messages, data):
    has_system = messages[0]["role"] == "system"
    split = data.draw(st.integers(1 + has_system, len(messages)))
    ids = oracle.build(messages[:split])
    lacking = data.draw(st.sampled_from([0, len(oracle.separator), len(oracle.separator) + 1]))
    extended = tokenizer.extend_chat(ids[: len(ids) - lacking], messages[split:])
    assert extended == oracle.build(messages, True)


@given(data=st.data(), text=texts)
def test_a_stream_gives_the_decoded_text(tokenizer, oracle, data, text):
    ids = oracle.enc(text) + data.draw(st.lists(st.integers(0, 690), max_size=12))
    ids = data.draw(st.permutations(ids) | st.just(ids))
    stream = tokenizer.stream_response()
    streamed = "".join(map(stream.feed, ids)) + stream.finish()
    assert streamed == tokenizer.decode_response(ids, prompt_length=0)
    assert stream.finish_reason == tokenizer.get_finish_reason(ids, prompt_length=0)


def split_system(messages):
    count = int(messages[0]["role"] == "system")
    return messages[:count], messages[count:]


@given(messages=finished_chats(4), limit=st.integers(1, 200))
def test_a_prompt_keeps_the_most_exchanges_that_fit(tokenizer, oracle, messages, limit):
    system, turns = split_system(messages[:-1])
    options = [oracle.build(system + turns[at:], True) for at in range(0, len(turns), 2)]
    if fitting := [ids for ids in options if len(ids) <= limit]:
        assert tokenizer.build_chatml_ids(system + turns, max_length=limit) == fitting[0]
    else:
        with pytest.raises(ChatError, match=f"need {len(options[-1])} tokens"):
            tokenizer.build_chatml_ids(system + turns, max_length=limit)


@given(messages=finished_chats(4), limit=st.integers(1, 200), last=st.booleans())
def test_training_keeps_the_most_exchanges_that_fit(tokenizer, oracle, messages, limit, last):
    system, turns = split_system(messages)
    kept = [turns[at:] if last else turns[: len(turns) - at] for at in range(0, len(turns), 2)]
    options = [oracle.build(system + each) for each in kept]
    arguments = {"max_length": limit, "train_on": "last" if last else "assistant"}
    if fitting := [ids for ids in options if len(ids) <= limit]:
        encoding = tokenizer.encode_chat(messages, return_details=True, **arguments)
        assert encoding["input_ids"] == fitting[0]
        assert encoding["dropped_tokens"] == len(options[0]) - len(fitting[0])
        assert trained_ids(encoding)[-1] == oracle.reply_end
    else:
        with pytest.raises(ChatError, match=f"need {len(options[-1])} tokens"):
            tokenizer.encode_chat(messages, **arguments)


def test_a_reply_that_merges_with_its_header_trains_the_shared_token(demo_tokenizer, oracle_of):
    oracle = oracle_of("gemma3-raw")
    encoding = demo_tokenizer("gemma3-raw").encode_chat(chat("Hi", "\nok"))
    assert trained_ids(encoding) == [oracle.id("\n\n"), *oracle.enc("ok"), 106]
