import shutil

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

import hf_tokenizers
from hf_tokenizers import load
from tests.publishing.folders import (
    HELLO,
    REFERENCE,
    copy_folder,
    make_stock_files,
    read_folder,
    update_json,
    write_folder,
)
from tests.publishing.stand_in import fail, serve_hub

hub = pytest.fixture(serve_hub, name="hub")


@pytest.mark.parametrize(
    ("family", "class_name"),
    [
        ("velqora", "VelqoraTokenizerFast"),
        ("gpt", "GPTTokenizerFast"),
        ("gemma3", "Gemma3TokenizerFast"),
        ("gemma3-raw", "Gemma3TokenizerFast"),
        ("fish", "FishTokenizerFast"),
        ("pulpie", "PulpieTokenizerFast"),
        ("chatml", "ChatTokenizerFast"),
        ("llama3", "ChatTokenizerFast"),
    ],
)
def test_a_built_repo_loads_as_the_installed_class(demo_tokenizer, family, class_name):
    assert type(demo_tokenizer(family)) is getattr(hf_tokenizers, class_name)


def test_no_code_of_the_repo_runs(demo_repo, demo_tokenizer, tmp_path):
    repo = copy_folder(demo_repo("velqora"), tmp_path)
    for file in [*repo.glob("*.py"), repo / "mine.py"]:
        file.write_text("raise SystemExit('it ran')")
    write_folder(repo, {"config.json": {"auto_map": {"AutoConfig": "mine.Config"}}})

    assert load(repo).build_chatml_ids(HELLO) == demo_tokenizer("velqora").build_chatml_ids(HELLO)


@pytest.mark.parametrize("source", ["velqora", "velqora/tokenizer.json", "gpt/sentencepiece.model"])
def test_a_stock_source_loads_given_its_family_and_outlives_it(source, demo_tokenizer, tmp_path):
    family = source.split("/")[0]
    folder = shutil.copytree(REFERENCE / family, tmp_path / family)

    tokenizer = load(tmp_path / source, family)

    assert read_folder(folder) == read_folder(REFERENCE / family)
    shutil.rmtree(folder)
    tokenizer.save_pretrained(tmp_path / "saved")
    expected = demo_tokenizer(family).build_chatml_ids(HELLO)
    assert tokenizer.build_chatml_ids(HELLO) == expected
    assert load(tmp_path / "saved").build_chatml_ids(HELLO) == expected


def test_a_stock_source_without_a_template_needs_a_known_family():
    with pytest.raises(ValueError, match=r"has no chat template.*family"):
        load(REFERENCE / "velqora")
    with pytest.raises(ValueError, match="no family 'bert'"):
        load(REFERENCE / "velqora", "bert")


def test_a_built_repo_loads_as_another_family(demo_repo):
    reference = Tokenizer.from_file(str(demo_repo("gemma3") / "tokenizer.json"))
    text = "<start_of_turn>user\n Hi <end_of_turn>\n"

    tokenizer = load(demo_repo("gemma3"), "gemma3-raw")

    ids = tokenizer.build_chatml_ids([{"role": "user", "content": " Hi "}], False)
    assert ids == reference.encode(text, add_special_tokens=False).ids


def test_a_damaged_repo_is_refused_with_the_cause(demo_repo, tmp_path):
    repo = copy_folder(demo_repo("velqora"), tmp_path)

    update_json(repo / "tokenizer_config.json", chat_format={"version": 99})
    with pytest.raises(ValueError, match=r"version 99.*upgrade"):
        load(repo)
    write_folder(repo, {"tokenizer.json": "version https://git-lfs.github.com/spec/v1"})
    with pytest.raises(ValueError, match=r"tokenizer\.json holds a Git LFS pointer"):
        load(repo)
    (repo / "tokenizer.json").unlink()
    with pytest.raises(ValueError, match=r"has no tokenizer\.json"):
        load(repo)


@pytest.mark.parametrize("in_local_dir", [False, True])
def test_a_hub_repo_is_downloaded_once_and_without_its_code(hub, demo_repo, tmp_path, in_local_dir):
    hub.add("me/model", {**read_folder(demo_repo("gpt")), "model.safetensors": b"weights"})
    local_dir = tmp_path / "local" if in_local_dir else None

    first = load("me/model", local_dir=local_dir)
    assert not any(name.endswith((".py", ".safetensors")) for name in hub.downloads)
    assert (tmp_path / "local" / "tokenizer.json").exists() == in_local_dir
    hub.requests.clear()
    second = load("me/model", local_dir=local_dir)

    assert hub.requests == [] and second.name_or_path == "me/model"
    assert first.build_chatml_ids(HELLO) == second.build_chatml_ids(HELLO)


@pytest.mark.parametrize("in_local_dir", [False, True])
def test_a_revision_is_not_answered_by_another(hub, demo_repo, tmp_path, in_local_dir):
    hub.add("me/model", read_folder(demo_repo("velqora"))).commit(
        read_folder(demo_repo("chatml")), "next"
    )
    local_dir = tmp_path / "local" if in_local_dir else None

    assert load("me/model", local_dir=local_dir).family == "velqora"
    assert load("me/model", revision="next", local_dir=local_dir).family == "chatml"


def test_a_stock_repos_stop_ids_do_not_depend_on_who_filled_the_cache(hub, tmp_path):
    files, ids = make_stock_files(tmp_path / "stock")
    hub.add("them/model", files)
    for name in ("tokenizer_config.json", "tokenizer.json"):  # As AutoTokenizer does.
        hf_hub_download("them/model", name)

    hub.before["info"] = fail(ConnectionError())
    assert ids["<|im_end|>"] in load("them/model", "chatml").stop_token_ids
    hub.before.clear()
    assert load("them/model", "chatml").stop_token_ids == [ids["<|im_end|>"], ids["<|endoftext|>"]]


def test_a_stock_tokenizer_whose_template_differs_is_refused(demo_repo, tmp_path):
    shutil.copy(demo_repo("chatml") / "tokenizer.json", tmp_path)
    (tmp_path / "chat_template.jinja").write_text("You are Ada. {{ messages[0].content }}")
    with pytest.raises(ValueError, match=r"ids differ.*load\(source\)"):
        load(tmp_path, "chatml")
