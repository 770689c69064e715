"""Finding and reading a build's source."""

import json
import random

import pytest
from huggingface_hub import ModelCard
from huggingface_hub import __version__ as hub_version

from hf_tokenizers import load
from hf_tokenizers.publishing.push import push_repo
from tests.publishing.folders import (
    HELLO,
    REFERENCE,
    build,
    build_from_text,
    read_json,
    update_json,
    write_folder,
)
from tests.publishing.stand_in import Refusal, fail

POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n"


@pytest.mark.parametrize(
    ("family", "name"), [("velqora", "tokenizer.json"), ("gpt", "tokenizer.model")]
)
@pytest.mark.parametrize(
    ("content", "holds"),
    [
        ("\n<!DOCTYPE html><html>Sign in</html>", "an HTML page"),
        (POINTER, "a Git LFS pointer"),
        ("", "is empty"),
        ('{"version": "1.', "not a"),
    ],
    ids=["html", "pointer", "empty", "cut"],
)
def test_what_a_failed_download_leaves_is_named(tmp_path, family, name, content, holds):
    write_folder(tmp_path, {name: content})

    with pytest.raises(ValueError, match=f"{name}.*{holds}"):
        build(family, tmp_path / "out", tmp_path)


@pytest.mark.parametrize(
    "path", ["./modle", "modle", "../x/modle", "here/modle", "a/b/c", "x/tokenizer.json", "~/x", ""]
)
def test_a_mistyped_path_is_not_downloaded(hub, tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "here").mkdir()

    with pytest.raises(ValueError, match=f"{path}: no such file or folder"):
        build("chatml", tmp_path / "out", path)
    with pytest.raises(ValueError, match=f"{path}: no such file or folder"):
        load(path)
    assert hub.requests == []


def test_a_mistyped_path_in_a_recipe_is_not_downloaded(hub, tmp_path):
    (tmp_path / "here").mkdir()

    with pytest.raises(ValueError, match="modle: no such file or folder"):
        build_from_text('family = "chatml"\nsource = "here/modle"', tmp_path)
    assert hub.requests == []


def test_a_hub_source_gives_its_tokenizer_revision_and_licence(hub, stock, tmp_path):
    repo = hub.add("them/model", {**stock[0], "onnx/tokenizer.json": b"{}"})
    commit = repo.refs["v1"] = repo.refs["main"]
    repo.commit({"tokenizer.json": b"broken since"})

    out = build("chatml", tmp_path / "out", "them/model", revision="v1").folder

    assert set(hub.downloads) == stock[0].keys() - {"model.safetensors", "modeling_mine.py"}
    record, card = read_json(out / "tokenizer_build.json"), (out / "README.md").read_text("utf-8")
    assert (record["source"], record["revision"]) == ("them/model", commit)
    assert "license: mit" in card and commit in card


@pytest.mark.parametrize("on_hub", [True, False])
@pytest.mark.parametrize("name", ["LICENSE.md", "legal/terms.pdf"])
def test_the_cards_licence_link_leads_to_the_licence(hub, stock, tmp_path, name, on_hub):
    card = f"---\nlicense: other\nlicense_name: mine\nlicense_link: {name}\n---\n"
    files = {**stock[0], "README.md": card.encode(), name: b"The terms."}
    commit = hub.add("them/model", files).refs["main"]
    source = "them/model" if on_hub else write_folder(tmp_path / "source", files)

    push_repo(build("chatml", tmp_path / "out", source).folder, "me/model", verify=False)

    pushed = hub.repos["me/model"].files()
    link = ModelCard(pushed["README.md"].decode()).data.license_link
    if name == "LICENSE.md":
        assert pushed[link] == b"The terms."
    else:
        assert link == (f"{hub.url}/them/model/resolve/{commit}/{name}" if on_hub else None)


def test_a_source_that_cannot_be_had_says_what_to_do(hub, stock, tmp_path):
    hub.add("google/gemma-3-1b-it", stock[0], gated=True)
    hub.add("them/weights", {"model.safetensors": b"weights"})

    for source, revision, message in (
        (None, None, "google/gemma-3-1b-it is gated; accept its licence.*hf auth login"),
        ("them/nothing", None, "them/nothing is not on the Hub, or is private.*as the source"),
        ("them/weights", "v9", "has no revision 'v9'"),
        ("them/weights", None, r"them/weights has no tokenizer\.json"),
        (str(tmp_path), "v9", "only a Hub id takes a revision"),
    ):
        with pytest.raises(ValueError, match=message):
            build("gemma3", tmp_path / "out", source, revision=revision)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("error", [ConnectionError(), Refusal(503)], ids=["dropped", "503"])
# The oldest Hub client that we allow takes the list of files from "info", and asks for no tree.
@pytest.mark.parametrize("step", ["info", "download", *["tree"] * (int(hub_version[0]) >= 2)])
def test_a_broken_download_is_one_message(hub, stock, tmp_path, step, error):
    hub.add("them/model", stock[0])
    hub.before[step] = fail(error)

    with pytest.raises(ValueError, match="them/model could not be fetched"):
        build("chatml", tmp_path / "out", "them/model")


def test_a_source_of_another_family_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"no token '<bos>'.*belong together"):
        build("gemma3", tmp_path, REFERENCE / "velqora")
    with pytest.raises(ValueError, match=r"has no sentencepiece\.model"):
        build("gpt", tmp_path, REFERENCE / "velqora")


def test_config_files_that_contradict_the_vocabulary_are_refused(checkpoint, tmp_path):
    update_json(checkpoint / "added_tokens.json", **{"<think>": 5})

    with pytest.raises(ValueError, match="give '<think>' the id 5"):
        build("chatml", tmp_path / "out", checkpoint)


@pytest.mark.parametrize("setting", [{"model_max_length": float("nan")}, {"padding_side": "Left"}])
def test_a_setting_that_transformers_cannot_use_is_named(checkpoint, tmp_path, setting):
    update_json(checkpoint / "tokenizer_config.json", **setting)

    with pytest.raises(ValueError, match=rf"tokenizer_config\.json.*{next(iter(setting))} cannot"):
        build("chatml", tmp_path / "out", checkpoint)


def test_a_token_that_a_sentencepiece_model_lacks_is_not_dropped(tmp_path):
    model = (REFERENCE / "gpt" / "sentencepiece.model").read_bytes()
    write_folder(tmp_path, {"tokenizer.model": model, "added_tokens.json": {"<new>": 9000}})

    with pytest.raises(ValueError, match="add '<new>'"):
        build("gpt", tmp_path / "out", tmp_path)


def test_files_saved_on_windows_give_the_same_ids(checkpoint):
    expected = load(checkpoint, "chatml").build_chatml_ids(HELLO)
    for file in checkpoint.glob("*.json"):
        text = json.dumps(read_json(file), indent=1).replace("\n", "\r\n")
        file.write_bytes(text.encode("utf-8-sig"))

    assert load(checkpoint, "chatml").build_chatml_ids(HELLO) == expected


@pytest.mark.integration
def test_any_config_builds_or_is_refused_with_a_value_error(stock, tmp_path):
    keys = {
        "tokenizer_config.json": "added_tokens_decoder additional_special_tokens chat_template "
        "eos_token extra_special_tokens model_max_length pad_token padding_side",
        "special_tokens_map.json": "bos_token additional_special_tokens",
        "added_tokens.json": "<think> <new>",
        "generation_config.json": "eos_token_id pad_token_id",
        "config.json": "vocab_size text_config",
    }
    values = [None, True, -1, 1.5, "", "x", [], [1], ["x"], [{}], {}, {"1": 1}, {"a": "b"}]
    values += [{"1": {}}, {"content": 1}, {"999": {"content": "x", "special": "yes"}}]
    places = [(name, key) for name, names in keys.items() for key in names.split()]
    rng, outcomes = random.Random(0), set()
    for number in range(60):
        (name, key), folder = rng.choice(places), write_folder(tmp_path / str(number), stock[0])
        update_json(folder / name, **{key: rng.choice(values)})
        try:
            outcomes.add(build("chatml", folder, folder, force=True).class_name)
        except ValueError:
            outcomes.add("refused")

    assert outcomes == {"ChatTokenizerFast", "refused"}
