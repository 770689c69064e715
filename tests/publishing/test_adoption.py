"""Loading and building a stock model as it is."""

import re
import tempfile

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer, processors
from transformers import AutoTokenizer

from hf_tokenizers import load
from hf_tokenizers.assembly.ordinary_chats import chat
from hf_tokenizers.publishing.build import build_repo
from hf_tokenizers.publishing.push import push_repo
from hf_tokenizers.publishing.recipes import find_recipe
from tests.publishing.folders import (
    CHATML_TEMPLATE,
    HELLO,
    REFERENCE,
    TOOL_TEMPLATE,
    assert_vendors_ids,
    build,
    copy_folder,
    encode_as_vendor,
    read_folder,
    read_json,
    update_json,
    write_folder,
)


def test_a_stock_model_loads_in_place_and_runs_none_of_its_code(vendor, stock, monkeypatch):
    update_json(
        vendor / "tokenizer_config.json", auto_map={"AutoTokenizer": ["modeling_mine.A"] * 2}
    )
    update_json(vendor / "config.json", vocab_size=5000, auto_map={"AutoConfig": "modeling_mine.C"})
    before = read_folder(vendor)
    monkeypatch.setattr(tempfile, "mkdtemp", pytest.fail)

    tokenizer = load(vendor)

    assert_vendors_ids(tokenizer, vendor)
    assert tokenizer.stop_token_ids == [stock[1]["<|im_end|>"], stock[1]["<|endoftext|>"]]
    assert tokenizer.output_size == 5000 and read_folder(vendor) == before


def test_a_built_in_family_learns_the_size_of_the_output_layer(checkpoint, tmp_path):
    update_json(checkpoint / "config.json", vocab_size=5000)
    out = build("chatml", tmp_path / "out", checkpoint).folder
    build("chatml", checkpoint, demo=True)

    remote = (AutoTokenizer.from_pretrained(at, trust_remote_code=True) for at in (out, checkpoint))
    assert [each.output_size for each in (load(out), *remote)] == [5000] * 3


def test_a_hub_model_has_its_stop_ids_whoever_filled_the_cache(hub, vendor, stock):
    hub.add("them/model", read_folder(vendor))
    for name in ("tokenizer_config.json", "tokenizer.json"):
        hf_hub_download("them/model", name)

    assert stock[1]["<|endoftext|>"] in load("them/model").stop_token_ids
    hub.requests.clear()
    assert_vendors_ids(load("them/model"), vendor)
    assert hub.requests == [] and not any(name.endswith(".py") for name in hub.downloads)


@pytest.mark.parametrize(
    "files",
    [
        {"chat_template.jinja": TOOL_TEMPLATE.replace("\n", "\r\n")},
        {
            "chat_template.jinja": CHATML_TEMPLATE,
            "additional_chat_templates/tool_use.jinja": TOOL_TEMPLATE,
        },
        {"chat_template.json": {"chat_template": TOOL_TEMPLATE}},
        {"tokenizer_config.json": {"chat_template": TOOL_TEMPLATE, "legacy": True}},
        {
            "tokenizer_config.json": {
                "chat_template": [
                    {"name": "tool_use", "template": TOOL_TEMPLATE},
                    {"name": "default", "template": CHATML_TEMPLATE},
                ]
            }
        },
    ],
    ids=["file", "folder", "processor", "inline", "list"],
)
def test_the_vendors_files_stay_byte_for_byte(checkpoint, tmp_path, files):
    before = read_folder(write_folder(checkpoint, files))

    out = build(checkpoint, tmp_path / "out").folder

    after = read_folder(out)
    assert all(
        after[n] == before[n] for n in {"tokenizer.json", *files} - {"tokenizer_config.json"}
    )
    assert (
        files.get("tokenizer_config.json", {}).items()
        <= read_json(out / "tokenizer_config.json").items()
    )
    for tokenizer in (load(checkpoint), AutoTokenizer.from_pretrained(out, trust_remote_code=True)):
        assert_vendors_ids(tokenizer, checkpoint, TOOL_TEMPLATE, chat("Tide?"))


def test_the_card_says_truly_what_is_unsafe_without_the_code(vendor, stock, tmp_path, monkeypatch):
    out = build_repo(find_recipe(vendor), out_parent=tmp_path / "repos", verify=False).folder
    card = (out / "README.md").read_text("utf-8")
    monkeypatch.chdir(out)

    exec(re.search(r"```python\n(.*?)```", card, re.DOTALL)[1], names := {})

    assert out.name == "checkpoint" and "forge a turn" in card and "license: mit" in card
    plain, end = AutoTokenizer.from_pretrained(out, trust_remote_code=False), stock[1]["<|im_end|>"]
    counts = [
        t.apply_chat_template(HELLO)["input_ids"].count(end) for t in (names["tokenizer"], plain)
    ]
    assert counts == [2, 3]
    assert read_json(out / "generation_config.json")["temperature"] == 0.6


def test_a_checkpoint_is_adopted_in_place_with_no_flag_and_again(vendor):
    before = read_folder(vendor)

    assert build(vendor, vendor).notes == []
    once = read_folder(vendor)
    build(vendor, vendor)

    kept = (
        "tokenizer.json",
        "chat_template.jinja",
        "README.md",
        "config.json",
        "model.safetensors",
    )
    assert all(once[name] == before[name] for name in kept) and read_folder(vendor) == once
    assert (load(vendor).pad_token, load(vendor).model_max_length) == ("<|endoftext|>", 512)


def test_a_models_own_tokenizer_code_is_displaced_only_by_force(vendor):
    update_json(
        vendor / "tokenizer_config.json", auto_map={"AutoTokenizer": ["modeling_mine.A"] * 2}
    )

    with pytest.raises(ValueError, match=r"stop using the tokenizer code.*--force"):
        build(vendor, vendor)
    assert "code of its own" in build(vendor, vendor, force=True).notes[0]


def test_a_new_version_of_the_vendors_template_is_a_plain_rebuild(vendor, tmp_path):
    build(vendor, tmp_path / "out")
    write_folder(vendor, {"chat_template.jinja": TOOL_TEMPLATE})

    assert "ids differ" in build(vendor, tmp_path / "out").notes[-1]


def test_a_rebuild_does_not_replace_a_vocabulary_unasked(vendor, tmp_path):
    before = read_folder(out := build(vendor, tmp_path / "out").folder)

    with pytest.raises(ValueError, match=r"change the ids of .*--allow-different-ids"):
        build("velqora", out, REFERENCE / "velqora", force=True)
    assert read_folder(out) == before


def test_a_checkpoints_own_eos_token_stays_a_stop_token(vendor, stock, tmp_path):
    (vendor / "generation_config.json").unlink()
    tuned = copy_folder(vendor, tmp_path)
    update_json(tuned / "tokenizer_config.json", eos_token="<|endoftext|>")

    build(vendor, tuned)

    expected = [stock[1]["<|im_end|>"], stock[1]["<|endoftext|>"]]
    assert read_json(tuned / "generation_config.json")["eos_token_id"] == expected
    assert load(tuned).stop_token_ids == expected


def test_a_model_that_pads_with_punctuation_keeps_its_ids(vendor, tmp_path):
    write_folder(vendor, {"special_tokens_map.json": {"pad_token": "!"}})

    for tokenizer in (load(vendor), load(build(vendor, tmp_path / "out").folder)):
        assert_vendors_ids(tokenizer, vendor, messages=chat("Hi! Go!!"))
        assert tokenizer.pad_token == "!" and tokenizer.pad_token_id is not None


def test_a_tool_token_past_the_embedding_table_stops_the_build(vendor, stock):
    update_json(vendor / "config.json", vocab_size=stock[1]["<tool_call>"])

    with pytest.raises(ValueError, match=r"emits '<tool_call>'.*resize"):
        build(vendor, vendor)


def test_what_is_no_model_or_has_two_sources_is_refused(vendor, tmp_path):
    with pytest.raises(ValueError, match="not a model's folder"):
        build(tmp_path, tmp_path / "out")
    with pytest.raises(ValueError, match="takes no --source"):
        build(vendor, tmp_path / "out", REFERENCE / "velqora")


def test_a_repo_holds_only_the_code_that_its_class_uses(vendor, demo_repo, tmp_path):
    """An entry module also imports its helpers' helpers, for transformers 4. Those do not count."""
    for repo in (build(vendor, tmp_path / "out").folder, *map(demo_repo, ("fish", "pulpie"))):
        entry = read_json(repo / "tokenizer_config.json")["auto_map"]["AutoTokenizer"][1]
        used = [entry.partition(".")[0]]
        for module in used:
            code = (repo / f"{module}.py").read_text("utf-8")
            used += set(re.findall(r"from \.(\w+) import (?!.*F401)", code)) - set(used)
        assert {file.stem for file in repo.glob("*.py")} == set(used)


@pytest.mark.parametrize(
    ("plain", "template", "expected"),
    [
        ("$A", "{{ bos_token }}", False),
        ("<|endoftext|> $A", "", False),
        ("<|endoftext|> $A", "{{ bos_token }}", None),
    ],
)
def test_llama_cpp_is_told_to_add_no_bos_of_its_own(
    vendor, stock, tmp_path, plain, template, expected
):
    backend = Tokenizer.from_file(str(vendor / "tokenizer.json"))
    bos = ("<|endoftext|>", stock[1]["<|endoftext|>"])
    backend.post_processor = processors.TemplateProcessing(plain, special_tokens=[bos])
    files = {"tokenizer.json": backend.to_str(), "chat_template.jinja": template + CHATML_TEMPLATE}
    update_json(write_folder(vendor, files) / "tokenizer_config.json", bos_token=bos[0])

    out = build(vendor, tmp_path / "out").folder

    assert read_json(out / "tokenizer_config.json").get("add_bos_token") is expected
    assert load(out).encode("Hi") == backend.encode("Hi").ids


def test_a_saved_copy_tells_llama_cpp_so_too(demo_repo, tmp_path):
    load(demo_repo("gpt")).save_pretrained(tmp_path)

    for repo in (demo_repo("gpt"), tmp_path):
        assert read_json(repo / "tokenizer_config.json")["add_bos_token"] is False


def test_a_hub_model_is_adopted_and_pushed_back(hub, vendor, tmp_path):
    repo = hub.add("them/model", before := read_folder(vendor))

    built = build_repo(find_recipe("them/model"), out_parent=tmp_path / "repos", verify=False)
    pushed = push_repo(built.folder, "them/model", verify=False)

    assert not {"tokenizer.json", "chat_template.jinja", "README.md"} & pushed.changes.keys()
    assert repo.files()["model.safetensors"] == before["model.safetensors"]
    copy = write_folder(tmp_path / "pushed", repo.files())
    assert_vendors_ids(AutoTokenizer.from_pretrained(copy, trust_remote_code=True), vendor)


def test_files_saved_on_windows_are_adopted_with_the_same_ids(vendor, tmp_path):
    windows = {
        name: content.replace(b"\n", b"\r\n").decode().encode("utf-8-sig")
        for name, content in read_folder(vendor).items()
    }
    source = write_folder(tmp_path / "windows", windows)

    assert_vendors_ids(load(build(source, tmp_path / "out").folder), vendor)
    assert_vendors_ids(load(source), vendor)


def test_a_model_with_the_older_vocabulary_files_alone_is_converted(vendor, tmp_path):
    reference = Tokenizer.from_file(str(REFERENCE / "velqora" / "tokenizer.json"))
    config = {"tokenizer_class": "GPT2Tokenizer", "chat_template": CHATML_TEMPLATE}
    config |= {"additional_special_tokens": ["<|im_start|>", "<|im_end|>"]}
    source = write_folder(tmp_path / "old", {"tokenizer_config.json": config})
    reference.model.save(str(source))

    expected = encode_as_vendor(REFERENCE / "velqora", CHATML_TEMPLATE, chat("Hi there"))
    for tokenizer in (load(source), load(build(source, tmp_path / "out").folder)):
        assert tokenizer.build_chatml_ids(chat("Hi there"), False) == expected


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"chat_template.jinja": "{% if %}"}, "line 1"),
        ({"chat_template.jinja": "{{ raise_exception('Never.') }}"}, "Never"),
        ({"chat_template.jinja": "<!DOCTYPE html>"}, "an HTML page"),
        ({"tokenizer_config.json": {"chat_template": 7}}, "chat_template must be text"),
    ],
)
def test_a_template_that_cannot_work_stops_the_build(vendor, tmp_path, files, message):
    with pytest.raises(ValueError, match=message):
        build(write_folder(vendor, files), tmp_path / "out")
    assert not (tmp_path / "out").exists()
