"""Whatever the last release accepts, we accept with the same result.

Each shape of chat meets `encode_chat` on every template. To save time, a vendor's template gets a
seeded share of the other calls. For one template, with all calls, more chats and other text:

    RELEASE_SHARE=1 RELEASE_ROUNDS=20 RELEASE_SEED=1 pytest -m integration tests/release -k gptoss
"""

import os
import random
from collections import Counter
from functools import partial
from pathlib import Path

import pytest

import hf_tokenizers
from scripts.last_release import VERSION, import_release
from tests.conftest import REFERENCE
from tests.release.calls import is_refusal, list_calls
from tests.release.chats import make_chats
from tests.release.differences import describe
from tests.release.mended import Difference, is_mended
from tests.templates.corpus import list_templates, read_own, write_stand_in

pytestmark = pytest.mark.integration
ROUNDS = int(os.environ.get("RELEASE_ROUNDS", "3"))
SHARE = float(os.environ.get("RELEASE_SHARE", "0.3"))
SEED = os.environ.get("RELEASE_SEED", "0")
TEMPLATES = list_templates()
OWN = sorted(file.stem for file in Path(__file__).parents[1].glob("templates/own/*.jinja"))
FORMATS = ["velqora", "gpt", "gpt-slow", "gemma3", "gemma3-raw", "fish", "chatml", "llama3"]
SHOWN = 4  # Differences for each template.


@pytest.fixture(scope="module")
def totals(request):
    """The counts over all templates, which are printed after the last."""
    counts = Counter()
    yield counts
    plugins = request.config.pluginmanager
    with plugins.get_plugin("capturemanager").global_and_fixture_disabled():
        print(f"\nCalls of version {VERSION}: {dict(counts)}")


def is_chosen(name, shape, share, call):
    """The same in every round, so that a call meets each shape with several texts."""
    return random.Random(f"{name} {shape} {call} {SEED}").random() < share


def compare(name, old, new, totals, share=1):
    counts, differences = Counter(), {}
    for chat in make_chats(f"{name} {SEED}", ROUNDS):
        for call in list_calls(chat, old, partial(is_chosen, name, chat.shape, share)):
            expected = call.run(old)
            found = call.run(new)
            verdict = judge(expected, found)
            difference = Difference(chat, call, expected, found, old.decode)
            if verdict == "different" and is_mended(name, difference):
                verdict = "mended"
            counts[verdict] += 1
            if verdict == "different":
                account = describe(chat, call, expected, found, old.decode)
                differences.setdefault((chat.shape, call.method), account)
    totals.update(counts)
    if differences:
        where = ", ".join(f"{method} ({shape})" for shape, method in differences)
        heading = f"{name} differs from version {VERSION} in {where}: {dict(counts)}"
        pytest.fail("\n\n".join([heading, *list(differences.values())[:SHOWN]]), pytrace=False)
    assert new.stop_token_ids == old.stop_token_ids, name
    assert counts["equal"] >= 8 * ROUNDS, f"too little was compared on {name}"


def judge(expected, found):
    if not is_refusal(expected):
        return "equal" if found == expected else "different"
    return "refused by both" if is_refusal(found) else "accepted only now"


def load_both(folder):
    return import_release().load(folder), hf_tokenizers.load(folder)


def test_the_corpus_is_there():
    assert len(TEMPLATES) >= 118


@pytest.mark.parametrize("name", TEMPLATES)
def test_vendor(name, tmp_path, totals):
    old, new = load_both(write_stand_in(TEMPLATES[name], tmp_path))
    compare(name, old, new, totals, SHARE)


@pytest.mark.parametrize("name", OWN)
def test_own(name, tmp_path, totals):
    old, new = load_both(write_stand_in(read_own(name), tmp_path))
    compare(name, old, new, totals)


@pytest.mark.parametrize("name", FORMATS)
def test_format(name, demo_repo, tmp_path, totals):
    """Each version builds its own repo, since the release need not read a newer one."""
    family = name.removesuffix("-slow")
    source = REFERENCE / family if (REFERENCE / family).is_dir() else None
    recipe = import_release("publishing.recipes").find_recipe(family)
    build_repo = import_release("publishing.build").build_repo
    built = build_repo(recipe, source=source, demo=not source, out=tmp_path / family, verify=False)
    if name == "gpt-slow":
        old = import_release().GPTTokenizer.from_pretrained(built.folder)
        new = hf_tokenizers.GPTTokenizer.from_pretrained(demo_repo(family))
    else:
        old = import_release().load(built.folder)
        new = hf_tokenizers.load(demo_repo(family))
    compare(name, old, new, totals)
