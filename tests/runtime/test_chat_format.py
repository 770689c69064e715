"""The format record, and formats that no family has."""

from dataclasses import fields

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hf_tokenizers import ChatFormat
from hf_tokenizers.assembly.families import FAMILIES

LEAST = {"turn_start": "<a>", "turn_end": "<b>"}
values = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=3),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner),
    max_leaves=4,
)


@pytest.mark.parametrize("name", [name for name in FAMILIES if FAMILIES[name].chat_format])
def test_a_format_is_stored_whole_with_its_version(name):
    stored = FAMILIES[name].chat_format.to_dict()
    assert stored["version"] == 1
    assert ChatFormat.from_dict(stored) == FAMILIES[name].chat_format


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        (LEAST | {"version": 2}, "upgrade hf-tokenizers"),
        (LEAST | {"turn_ends": "x"}, "unknown key 'turn_ends'"),
        ({"turn_start": "<a>"}, "`turn_end` is missing"),
        (LEAST | {"roles": "user"}, "`roles` must be a list"),
        (LEAST | {"trim": "both"}, "`trim` must be"),
        (LEAST | {"fold_system": "\n"}, "needs `alternate`"),
    ],
)
def test_a_bad_format_is_refused(stored, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        ChatFormat.from_dict(stored)


def test_any_input_gives_a_format_or_a_clear_error():
    keys, outcomes = st.sampled_from(["version", *(f.name for f in fields(ChatFormat))]), set()

    @settings(max_examples=300)
    @given(st.dictionaries(keys, values))
    def check(changes):
        try:
            chat_format = ChatFormat.from_dict(LEAST | changes)
        except (TypeError, ValueError) as error:
            assert str(error).startswith("chat format: ")
            outcomes.add("refused")
        else:
            assert ChatFormat.from_dict(chat_format.to_dict()) == chat_format
            outcomes.add("read")

    check()
    assert outcomes == {"read", "refused"}
