"""What a released version wrote must load in every later one. Never regenerate these files."""

import json
import shutil
from pathlib import Path

import pytest

from hf_tokenizers import load
from hf_tokenizers.publishing.build import build_repo
from hf_tokenizers.publishing.recipes import find_recipe, read_recipe
from hf_tokenizers.publishing.verification import verify_repo
from tests.publishing.folders import read_folder

TESTS = Path(__file__).parent
STORED = TESTS / "stored" / "version-1"
NAMES = [
    "velqora",
    "gpt",
    "gemma3",
    "gemma3-raw",
    "fish",
    "pulpie",
    "chatml",
    "llama3",
    "own-format",
]


@pytest.mark.filterwarnings("error")
def test_a_built_repo_still_loads(tmp_path):
    shutil.copy(TESTS / "reference" / "velqora" / "tokenizer.json", tmp_path)
    shutil.copy(STORED / "tokenizer_config.json", tmp_path)
    tokenizer = load(tmp_path)
    row = json.loads((TESTS / "reference" / "vectors.json").read_bytes())["velqora"][0]
    rendered = tokenizer.apply_chat_template(
        row["messages"], add_generation_prompt=True, tokenize=False
    )
    assert tokenizer.build_chatml_ids(row["messages"]) == tokenizer.encode(rendered) == row["ids"]


def test_a_recipe_still_reads():
    recipe = read_recipe(STORED / "recipe.toml")
    assert (recipe.family.name, recipe.revision, recipe.marks) == ("fish", "v1", False)
    assert recipe.format == {"default_system": "Speak.", "roles": None}
    assert (recipe.options, recipe.card) == ({"semantic_count": 1024}, {"title": "Old fish"})


@pytest.fixture(scope="module")
def stored_repos(tmp_path_factory):
    """Each family's demo as 0.1.0 built it, and one from a recipe with a format and no marks."""
    folder = tmp_path_factory.mktemp("stored")
    shutil.unpack_archive(STORED / "repos.tar.xz", folder, filter="data")
    return folder


def assert_stored_ids(tokenizer, repo):
    rows = json.loads((repo / "reference_conversations.json").read_bytes())["conversations"]
    assert len(rows) == 10
    for row in rows:
        assert (
            tokenizer.build_chatml_ids(row["messages"], row["add_generation_prompt"]) == row["ids"]
        )
        if any(row.get("trained", ())) and not row["add_generation_prompt"]:
            labels = tokenizer.encode_chat(row["messages"])["labels"]
            assert [int(label != -100) for label in labels] == row["trained"]


@pytest.mark.parametrize("name", NAMES)
def test_every_family_loads_and_rebuilds_with_its_ids_and_todays_code(stored_repos, tmp_path, name):
    old = stored_repos / name
    assert_stored_ids(load(old), old)
    repo = shutil.copytree(old, tmp_path / name)
    (repo / "model.safetensors").write_text("weights")

    built = build_repo(find_recipe(repo), out=repo, verify=False)

    assert_stored_ids(load(repo), old)
    before, after = (json.loads((at / "tokenizer_config.json").read_bytes()) for at in (old, repo))
    assert all(before.get(key) == after.get(key) for key in ("tokenizer_family", "chat_format"))
    for file in ("tokenizer.json", "generation_config.json", "README.md"):
        assert (repo / file).read_bytes() == (old / file).read_bytes()
    assert not (repo / "chat_segments.py").exists() and not any("differ" in n for n in built.notes)


def test_a_rebuild_from_the_recipe_needs_no_force(stored_repos, demo_repo, tmp_path):
    repo = shutil.copytree(stored_repos / "chatml", tmp_path / "repo")

    build_repo(find_recipe("chatml"), demo=True, out=repo, verify=False)

    assert read_folder(repo) == read_folder(demo_repo("chatml"))


@pytest.mark.integration
@pytest.mark.parametrize("name", ["gpt", "fish", "pulpie", "own-format"])
def test_the_code_of_an_earlier_release_verifies_untrusted(stored_repos, name):
    verification = verify_repo(stored_repos / name, random_cases=20)

    assert verification.failures == []
    assert sum(check.status == "ok" for check in verification.checks) >= 6
