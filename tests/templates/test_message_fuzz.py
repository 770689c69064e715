"""Whatever is passed as a message gives ids or a clear error."""

from hypothesis import given, settings
from hypothesis import strategies as st

from hf_tokenizers import ChatError

KEYS = (
    *("role", "content", "tool_calls", "function", "function_call", "name", "arguments", "id"),
    *("type", "text", "thinking", "reasoning", "tool_call_id", "weight", "train", "codes", "title"),
)
WORDS = (
    "user",
    "assistant",
    "tool",
    "system",
    "text",
    "image",
    "{}",
    '{"a": 1}',
    "[",
    "",
    "\ud800",
)
scalars = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(WORDS) | st.just(b"a")
)
values = st.recursive(
    scalars,
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from((*KEYS, 7)), inner, max_size=3)
    ),
    max_leaves=6,
)
usual = st.fixed_dictionaries({"role": st.sampled_from(WORDS[:4]), "content": st.just("Hi")})
messages = (
    usual
    | values
    | st.builds(dict.__or__, usual, st.dictionaries(st.sampled_from(KEYS), values, max_size=2))
)


def test_any_input(own):
    (ours, stock), outcomes = own("agent"), set()

    @settings(max_examples=600)
    @given(st.lists(messages, max_size=3), st.none() | values, st.none() | values)
    def check(messages, tools, documents):
        chat = [*messages, {"role": "assistant", "content": "Bye"}]
        try:
            row = ours.encode_chat([chat], tools=tools, documents=documents)
        except ChatError as error:
            assert str(error) and error.cause
            outcomes.add("refused")
        else:
            assert stock.decode(row["input_ids"][0]).endswith("Bye<|im_end|>\n")
            outcomes.add("encoded")

    check()
    assert outcomes == {"encoded", "refused"}
