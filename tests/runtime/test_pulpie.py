import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hf_tokenizers import ChatError
from hf_tokenizers.publishing.samples import chat
from tests.runtime.chats import texts


@pytest.fixture(scope="module")
def pulpie(demo_tokenizer):
    return pickle.loads(pickle.dumps(demo_tokenizer("pulpie")))


@pytest.fixture(scope="module")
def oracle(oracle_of):
    return oracle_of("pulpie")


@given(blocks=st.lists(texts, max_size=8), limit=st.integers(4, 60))
def test_chunks_are_filled_greedily(pulpie, oracle, blocks, limit):
    bos, sep, eos = map(oracle.id, ("<|begin_of_text|>", "<|sep|>", "<|end_of_text|>"))
    encoded = list(map(oracle.enc, blocks))
    assert pulpie.encode_blocks(blocks) == encoded
    chunks = pulpie.pack_blocks(blocks, limit)
    assert [index for chunk in chunks for index in chunk.block_indices] == list(range(len(blocks)))
    for chunk in chunks:
        body = [i for at in chunk.block_indices for i in (*encoded[at][: limit - 3], sep)]
        assert chunk.input_ids == [bos, *body, eos]
        assert len(chunk.input_ids) <= limit
        assert chunk.sep_positions == [at for at, i in enumerate(chunk.input_ids) if i == sep]
        assert len(chunk.sep_positions) == len(chunk.block_indices)
        assert chunk.truncated == (len(encoded[chunk.block_indices[0]]) > limit - 3)
        for following in encoded[chunk.block_indices[-1] + 1 :][:1]:
            assert len(chunk.input_ids) + len(following) + 1 > limit


def test_messages_are_the_blocks_of_one_chunk(pulpie):
    blocks = ["<p>a <|sep|> b</p>", "", "<p>c</p>"]
    ids = pulpie.build_chatml_ids(chat(*blocks))
    assert ids == pulpie.pack_blocks(blocks)[0].input_ids
    assert pulpie.decode_response(ids + ids) == "\n".join(blocks)
    with pytest.raises(ChatError, match="use pack_blocks"):
        pulpie.build_chatml_ids(chat(*blocks), max_length=len(ids) - 1)


@pytest.mark.parametrize(
    "name", ["encode_chat", "apply_chat_template", "extend_chat", "stream_response"]
)
def test_chat_methods_point_to_pack_blocks(pulpie, name):
    assert pulpie.chat_template is None
    with pytest.raises(ValueError, match="pack_blocks"):
        getattr(pulpie, name)(chat("Hi"))


@pytest.mark.parametrize(
    ("blocks", "cause"),
    [
        ("<p>", "list of strings"),
        (["a", None], "block 2: it must be a string"),
        (["a", "\ud83e"], "block 2: character 1 is a lone surrogate"),
        (["a" * 8_000_001] * 2, "limit of 16,000,000"),
    ],
    ids=["string", "null", "surrogate", "size"],
)
def test_bad_blocks_are_refused(pulpie, blocks, cause):
    with pytest.raises(ChatError, match=cause):
        pulpie.pack_blocks(blocks)
