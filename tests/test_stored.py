"""What a released version wrote must load in every later one. Never regenerate these files.

0.1.0 wrote `stored/version-1`, and 0.2.0 wrote `stored/version-2`. Each `repos.tar.xz` holds every
family's demo, and a repo from a recipe with a format and no marks. The second also holds `agent`,
adopted with `templates/own/agent.jinja`. Each release recorded the expected ids and messages.
"""

import json
import shutil
from importlib.metadata import version
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from hf_tokenizers import load
from hf_tokenizers.data.job import encode_dataset
from hf_tokenizers.data.job.output import Output
from hf_tokenizers.publishing.build import build_repo
from hf_tokenizers.publishing.recipes import find_recipe, read_recipe
from hf_tokenizers.publishing.repo_files import list_code, list_foreign_code
from hf_tokenizers.publishing.verification import verify_repo
from tests.data.samples import read_output
from tests.publishing.folders import read_code, read_folder, read_json

TESTS = Path(__file__).parent
FIRST, SECOND = TESTS / "stored" / "version-1", TESTS / "stored" / "version-2"
RELEASES = {"0.1.0": FIRST, "0.2.0": SECOND}
NAMES = "velqora gpt gemma3 gemma3-raw fish pulpie chatml llama3 own-format"
REPOS = [f"{release}/{name}" for release in RELEASES for name in NAMES.split()] + ["0.2.0/agent"]


@pytest.mark.filterwarnings("error")
def test_a_built_repo_still_loads(tmp_path):
    shutil.copy(TESTS / "reference" / "velqora" / "tokenizer.json", tmp_path)
    shutil.copy(FIRST / "tokenizer_config.json", tmp_path)
    tokenizer = load(tmp_path)
    row = json.loads((TESTS / "reference" / "vectors.json").read_bytes())["velqora"][0]
    rendered = tokenizer.apply_chat_template(
        row["messages"], add_generation_prompt=True, tokenize=False
    )
    assert tokenizer.build_chatml_ids(row["messages"]) == tokenizer.encode(rendered) == row["ids"]


def test_a_recipe_still_reads():
    recipe = read_recipe(FIRST / "recipe.toml")
    assert (recipe.family.name, recipe.revision, recipe.marks) == ("fish", "v1", False)
    assert recipe.format == {"default_system": "Speak.", "roles": None}
    assert (recipe.options, recipe.card) == ({"semantic_count": 1024}, {"title": "Old fish"})


@pytest.fixture(scope="module")
def stored_repos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("stored")
    for release, stored in RELEASES.items():
        shutil.unpack_archive(stored / "repos.tar.xz", folder / release, filter="data")
    return folder


def assert_stored_ids(tokenizer, repo):
    rows = read_json(repo / "reference_conversations.json")["conversations"]
    assert len(rows) >= 10
    for row in rows:
        options = {"tools": row["tools"]} if "tools" in row else {}
        prompts = row["add_generation_prompt"]
        assert tokenizer.build_chatml_ids(row["messages"], prompts, **options) == row["ids"]
        if any(row.get("trained", ())) and not prompts:
            labels = tokenizer.encode_chat(row["messages"], **options)["labels"]
            assert [int(label != -100) for label in labels] == row["trained"]
    if tokenizer.family == "template":
        for row in map(json.loads, (SECOND / "replies.jsonl").read_bytes().splitlines()):
            assert tokenizer.parse_response(row["ids"], prefix=row["prefix"]) == row["message"]


def load_own_code(repo, scratch):
    """From a folder with a new name, since transformers may keep imported code by that name."""
    copy = shutil.copytree(repo, scratch / f"copy_{scratch.name}")
    tokenizer = AutoTokenizer.from_pretrained(copy, trust_remote_code=True)
    assert type(tokenizer).__module__.startswith("transformers_modules.")
    return tokenizer


@pytest.mark.parametrize("name", REPOS)
def test_a_repo_opens_as_the_installed_class(stored_repos, name):
    assert_stored_ids(load(stored_repos / name), stored_repos / name)


@pytest.mark.parametrize("name", REPOS)
def test_a_repo_opens_with_its_own_code(stored_repos, tmp_path, name):
    repo = stored_repos / name
    assert list_foreign_code(repo) == []
    assert_stored_ids(load_own_code(repo, tmp_path), repo)


@pytest.mark.parametrize("name", REPOS)
def test_a_checkpoint_rebuilds_with_its_ids_and_todays_code(stored_repos, tmp_path, name):
    old = stored_repos / name
    repo = shutil.copytree(old, tmp_path / "repo")
    (repo / "model.safetensors").write_text("weights")
    if name.startswith("0.2.0"):  # A trainer saves no record, so the code must be known without.
        (repo / "tokenizer_build.json").unlink()

    built = build_repo(find_recipe(repo), out=repo, verify=False)

    assert_stored_ids(load(repo), old)
    before, after = (read_json(folder / "tokenizer_config.json") for folder in (old, repo))
    assert all(before.get(key) == after.get(key) for key in ("tokenizer_family", "chat_format"))
    assert after["hf_tokenizers_version"] == version("hf-tokenizers")
    for file in ("tokenizer.json", "generation_config.json", "README.md"):
        assert (repo / file).read_bytes() == (old / file).read_bytes()
    assert sorted(read_code(repo)) == list_code(repo)
    assert "engines.py" in list_code(repo)
    assert not any("differ" in note for note in built.notes)


def test_an_adopted_repo_parses_replies_with_todays_code_of_its_own(stored_repos, tmp_path):
    old = stored_repos / "0.2.0" / "agent"
    assert "reply_format" in read_json(old / "tokenizer_config.json")
    load(old).save_pretrained(tmp_path / "saved")

    assert_stored_ids(load_own_code(tmp_path / "saved", tmp_path), old)


@pytest.mark.parametrize("release", RELEASES)
def test_a_rebuild_from_the_recipe_needs_no_force(stored_repos, demo_repo, tmp_path, release):
    repo = shutil.copytree(stored_repos / release / "chatml", tmp_path / "repo")

    build_repo(find_recipe("chatml"), demo=True, out=repo, verify=False)

    assert read_folder(repo) == read_folder(demo_repo("chatml"))


@pytest.mark.parametrize(
    "file",
    ["0.1.0/chatml/chat_segments.py", "0.2.0/agent/chat_shields.py", "0.2.0/agent/vocabulary.py"],
)
def test_a_rebuild_protects_an_edited_file(stored_repos, tmp_path, file):
    old = stored_repos / file
    repo = shutil.copytree(old.parent, tmp_path / "repo")
    (repo / old.name).write_bytes(old.read_bytes() + b"# Mine.\n")
    before = read_folder(repo)

    with pytest.raises(ValueError, match=f"would overwrite {old.name}, .*--force"):
        build_repo(find_recipe(repo), out=repo, verify=False)

    assert read_folder(repo) == before


def test_a_version_2_dataset_opens_and_has_todays_ids_and_labels(stored_repos, tmp_path):
    encode_dataset(str(stored_repos / "0.2.0" / "agent"), [SECOND / "chats.jsonl"], out=tmp_path)

    assert Output(SECOND / "dataset").read_manifest()["complete"]
    assert len(read_output(tmp_path)) == 3
    assert read_output(SECOND / "dataset") == read_output(tmp_path)


@pytest.mark.integration
@pytest.mark.parametrize(
    "name",
    [
        *("0.1.0/gpt", "0.1.0/fish", "0.1.0/pulpie", "0.1.0/own-format"),
        *("0.2.0/gpt", "0.2.0/pulpie", "0.2.0/agent"),
    ],
)
def test_the_code_of_an_earlier_release_verifies_untrusted(stored_repos, name):
    verification = verify_repo(stored_repos / name, random_cases=20)

    assert verification.failures == []
    assert sum(check.status == "ok" for check in verification.checks) >= 6
