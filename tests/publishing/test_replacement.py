"""Building where a model or another tokenizer already is."""

import json

import pytest
from transformers import AutoTokenizer

from hf_tokenizers import load
from tests.publishing.folders import (
    HELLO,
    REFERENCE,
    TOOL_TEMPLATE,
    build,
    build_from_text,
    copy_folder,
    read_folder,
    read_json,
    update_json,
    write_folder,
)

MODEL_FILES = ("model.safetensors", "config.json", "README.md", "modeling_mine.py")


def test_a_checkpoint_changes_in_its_tokenizer_files_alone(checkpoint, stock):
    files, ids = stock

    build("chatml", checkpoint, checkpoint)

    after = read_folder(checkpoint)
    assert all(after[name] == files[name] for name in MODEL_FILES)
    assert "special_tokens_map.json" not in after and "added_tokens.json" not in after
    assert json.loads(after["generation_config.json"]) == {
        "eos_token_id": [ids["<|endoftext|>"], ids["<|im_end|>"]],
        "pad_token_id": ids["<|endoftext|>"],
        "temperature": 0.6,
    }
    tokenizer = AutoTokenizer.from_pretrained(checkpoint, trust_remote_code=True)
    assert tokenizer.build_chatml_ids(HELLO).count(ids["<|im_end|>"]) == 1
    assert (tokenizer.pad_token, tokenizer.model_max_length) == ("<|endoftext|>", 512)


def test_building_a_checkpoint_again_needs_no_force_and_keeps_its_tokenizer(checkpoint):
    build("chatml", checkpoint, checkpoint)
    before = read_folder(checkpoint)

    build("chatml", checkpoint, checkpoint)

    changed = {name for name, content in read_folder(checkpoint).items() if content != before[name]}
    assert changed <= {"tokenizer_build.json"}  # It records the source, which is now the build.


def test_stop_ids_that_only_the_model_config_has_are_kept(checkpoint, stock):
    (checkpoint / "generation_config.json").unlink()
    update_json(checkpoint / "config.json", eos_token_id=7)

    build("chatml", checkpoint, demo=True)

    stop_ids = read_json(checkpoint / "generation_config.json")["eos_token_id"]
    assert stop_ids == [7, stock[1]["<|im_end|>"]]


def test_changing_a_checkpoints_ids_needs_its_own_flag(checkpoint, stock, demo_repo):
    with pytest.raises(ValueError, match=r"change the ids of .* such as .*--allow-different-ids"):
        build("velqora", checkpoint, REFERENCE / "velqora", force=True)
    assert read_folder(checkpoint) == stock[0]

    build("velqora", checkpoint, REFERENCE / "velqora", allow_different_ids=True)
    expected = read_json(demo_repo("velqora") / "generation_config.json") | {"temperature": 0.6}
    assert read_json(checkpoint / "generation_config.json") == expected


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("vocab.json", {"zebra": 0}),
        ("vocab.txt", "zebra\n"),
        ("tokenizer.model", (REFERENCE / "gpt" / "sentencepiece.model").read_bytes()),
        ("tokenizer.json", {"model": {"vocab": [["zebra", 0.0]]}}),
    ],
    ids=["vocab.json", "vocab.txt", "sentencepiece", "unigram"],
)
def test_ids_are_guarded_in_every_kind_of_vocabulary_file(tmp_path, name, content):
    write_folder(tmp_path, {name: content, "model.safetensors": "weights"})

    with pytest.raises(ValueError, match="change the ids"):
        build("velqora", tmp_path, REFERENCE / "velqora")


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("chat_template.jinja", TOOL_TEMPLATE),
        ("additional_chat_templates/tool_use.jinja", TOOL_TEMPLATE),
        ("chat_template.json", {"chat_template": TOOL_TEMPLATE}),
        ("tokenizer_config.json", {"chat_template": TOOL_TEMPLATE}),
        ("tokenizer_config.json", {"chat_template": [{"name": "a", "template": TOOL_TEMPLATE}]}),
    ],
    ids=["file", "folder", "processor", "inline", "list"],
)
def test_replacing_a_checkpoints_template_needs_force(checkpoint, name, content):
    before = read_folder(write_folder(checkpoint, {name: content}))

    with pytest.raises(ValueError, match=rf"template in {name}.*tool calls would be lost.*--force"):
        build("chatml", checkpoint, checkpoint, allow_different_ids=True)
    assert read_folder(checkpoint) == before

    build("chatml", checkpoint, checkpoint, force=True, allow_different_ids=True)
    files = read_folder(checkpoint)
    assert not any(b"tools | tojson" in files[name] for name in files if not name.endswith(".py"))


def test_an_edited_template_of_ours_needs_force_too(demo_repo, tmp_path):
    out = copy_folder(demo_repo("velqora"), tmp_path)
    template = read_json(out / "tokenizer_config.json")["chat_template"]
    update_json(out / "tokenizer_config.json", chat_template=f"Be kind.{template}")

    with pytest.raises(ValueError, match="the edits made to it since the build would be lost"):
        build("velqora", out, REFERENCE / "velqora")


def test_a_models_own_module_is_not_overwritten(checkpoint):
    write_folder(checkpoint, {"vocabulary.py": "mine = 1"})

    with pytest.raises(ValueError, match=r"overwrite vocabulary\.py"):
        build("chatml", checkpoint, checkpoint)


@pytest.mark.parametrize("in_place", [True, False])
def test_an_emitted_id_past_the_embedding_table_stops_the_build(
    checkpoint, stock, tmp_path, in_place
):
    end = stock[1]["<|im_end|>"]
    out = checkpoint if in_place else tmp_path / "out"
    update_json(checkpoint / "config.json", vocab_size=end)

    with pytest.raises(ValueError, match=rf"emits '<\|im_end\|>' \(id {end}\).* {end:,} rows"):
        build("chatml", out, checkpoint, force=True)


def test_unused_tokens_past_the_embedding_table_only_warn(checkpoint, stock):
    rows = max(stock[1].values()) + 1
    update_json(checkpoint / "added_tokens.json", **{"<image>": rows})
    update_json(checkpoint / "config.json", vocab_size=None, text_config={"vocab_size": rows})

    (note,) = build("chatml", checkpoint, checkpoint).notes

    assert f"'<image>' (id {rows})" in note


def test_changing_a_checkpoints_format_is_refused(tmp_path):
    recipe = 'family = "velqora"\nformat.default_system = "You are Bob"'
    out = build_from_text(recipe, tmp_path, REFERENCE / "velqora").folder
    before = read_folder(write_folder(out, {"model.safetensors": "weights"}))

    with pytest.raises(ValueError, match="default_system from 'You are Bob' to None"):
        build("velqora", out, out)
    assert read_folder(out) == before


def test_a_demo_does_not_replace_a_real_build(demo_repo, tmp_path):
    repo = copy_folder(demo_repo("velqora"), tmp_path)

    with pytest.raises(ValueError, match="change the ids"):
        build("velqora", repo, demo=True)


def test_a_rebuild_keeps_a_pad_token_that_is_an_ordinary_piece(demo_repo, tmp_path):
    tokenizer = load(demo_repo("velqora"))
    tokenizer.pad_token = "!"
    tokenizer.save_pretrained(tmp_path)

    build("velqora", tmp_path, tmp_path)

    rebuilt = load(tmp_path)
    assert rebuilt.pad_token == "!"
    assert rebuilt.pad_token_id in rebuilt.build_chatml_ids([{"role": "user", "content": "!"}])
