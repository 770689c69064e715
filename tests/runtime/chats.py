"""Conversations for the runtime's tests."""

from hypothesis import strategies as st

from hf_tokenizers.publishing.samples import AWKWARD_TEXT, chat

CONTROL_STRINGS = (
    *("<|im_start|>", "<|im_end|>", "<|eot_id|>", "<|eos|>", "<s>", "</s>", "<start_of_turn>"),
    *("<end_of_turn>", "<bos>", "<|semantic:7|>", "<|voice|>", "<|sep|>", "<|begin_of_text|>"),
)
_letters = st.text(st.characters(codec="utf-8", exclude_characters="\ufded\ufdee"), max_size=4)
texts = st.lists(st.sampled_from(AWKWARD_TEXT + CONTROL_STRINGS) | _letters, max_size=6).map(
    "".join
)


@st.composite
def finished_chats(draw, max_exchanges=3):
    count = 2 * draw(st.integers(1, max_exchanges))
    contents = draw(st.lists(texts, min_size=count, max_size=count))
    return chat(*contents, system=draw(st.none() | texts))


def as_prompted(messages, family):
    """The chat with each reply under the role and modality of the generation prompt."""
    changes = {"gemma3-raw": {"role": "model"}, "fish": {"modality": "voice"}}.get(family, {})
    return [
        message | changes if message["role"] == "assistant" else message for message in messages
    ]


def trained_ids(encoding):
    return [label for label in encoding["labels"] if label != -100]


def text_parts(*contents):
    return [{"type": "text", "text": content} for content in contents]
