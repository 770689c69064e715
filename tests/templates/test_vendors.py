"""The laws, over every vendor's template that TRL ships."""

from collections import Counter

import pytest

from hf_tokenizers import ChatError
from tests.templates import laws
from tests.templates.chats import PIECES, PLAIN, REASONED, TOOLS, WITH_TOOLS, make_chats
from tests.templates.corpus import list_templates

pytestmark = pytest.mark.integration
TEMPLATES = list_templates()
CHATS = [*((chat, None) for chat in PLAIN), *((chat, TOOLS) for chat in WITH_TOOLS + REASONED)]


def count_for_each(check):
    """Each template's counts. A failure names all the templates that fail."""
    counts, failures = {}, {}
    for name in TEMPLATES:
        try:
            counts[name] = check(name)
        except (AssertionError, ValueError) as error:
            failures[name] = error
    if failures:
        raise AssertionError(f"these fail: {', '.join(failures)}") from next(
            iter(failures.values())
        )
    return counts


def test_ids_and_labels(vendor):
    def check(name):
        return laws.check_ids_and_labels(*vendor(name), [*CHATS, *make_chats(8, seed=name)])

    counts = count_for_each(check)
    total = sum(counts.values(), Counter())
    assert len(counts) >= 118
    assert all(each["labelled"] >= 3 for each in counts.values())
    assert sum(each["with calls"] > 0 for each in counts.values()) >= 83
    assert total["equal"] >= 3000
    assert total["labelled"] >= 3000


def test_text_stays_text(vendor):
    counts = count_for_each(lambda name: laws.check_text_stays_text(*vendor(name), TOOLS))
    assert min(counts.values()) >= 1
    assert sum(count == 2 for count in counts.values()) >= 83


def test_extending_equals_encoding_the_whole(vendor):
    def check(name):
        chats = [(PLAIN[2], None), *((chat, TOOLS) for chat in WITH_TOOLS[2:])]
        return sum(laws.check_extension(*vendor(name), *chat) for chat in chats)

    counts = count_for_each(check)
    assert sum(counts.values()) >= 550


def test_tracing_equals_direct_rendering_on_a_templates_own_strings(vendor):
    def check(name):
        ours, compared = vendor(name)[0], 0
        pieces = (*laws.list_constants(TEMPLATES[name]), *PIECES, "</think>", "<think>", "/think")
        for messages, tools in make_chats(12, seed=name, pieces=pieces):
            traced, direct = (laws.encode(ours, messages, tools, False, d) for d in (False, True))
            if not isinstance(traced, ChatError) or not isinstance(direct, ChatError):
                assert traced == direct, messages
                compared += 1
        return compared

    assert sum(count_for_each(check).values()) >= 900
