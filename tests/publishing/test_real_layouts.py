"""Repos as vendors and trainers lay them out: what they say is followed, and nothing is lost."""

import json

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from hf_tokenizers import load
from hf_tokenizers.publishing.push import push_repo
from tests.publishing.folders import (
    TOOL_TEMPLATE,
    VENDOR_TEMPLATE,
    assert_vendors_ids,
    build,
    copy_folder,
    read_folder,
    read_json,
    update_json,
    write_folder,
)

CONFIG, GENERATION = "tokenizer_config.json", "generation_config.json"


def test_a_checkpoint_keeps_its_processors_templates_and_whatever_else_is_its_own(vendor, tmp_path):
    own = {
        "chat_template.json": {"chat_template": VENDOR_TEMPLATE},
        "additional_chat_templates/NOTES.md": "Mine",
        "tokenizer.model": "The original",
    }
    tuned = write_folder(copy_folder(vendor, tmp_path), own)
    update_json(tuned / CONFIG, tokenizer_family="template", my_key=1, split_special_tokens=True)
    (write_folder(vendor, {"tokenizer.model": "Another"}) / "chat_template.jinja").unlink()
    update_json(vendor / CONFIG, chat_template=VENDOR_TEMPLATE)
    before = read_folder(tuned)

    build(vendor, tuned)

    after, config = read_folder(tuned), read_json(tuned / CONFIG)
    assert all(after[name] == before[name] for name in (*own, "chat_template.jinja"))
    assert config["my_key"] == 1 and "split_special_tokens" not in config


def test_edits_to_both_configs_outlast_a_rebuild_and_reach_the_hub(hub, vendor, stock, tmp_path):
    update_json(vendor / CONFIG, vendors_key=1)
    push_repo(out := build(vendor, tmp_path / "out").folder, "me/model", verify=False)
    start, end, last = (stock[1][t] for t in ("<|im_start|>", "<|im_end|>", "<|endoftext|>"))
    update_json(out / GENERATION, eos_token_id=[end, last, start], pad_token_id=5, temperature=0.1)
    update_json(out / CONFIG, my_key=1)
    write_folder(vendor, {CONFIG: stock[0][CONFIG], GENERATION: {}})

    build(vendor, out)
    push_repo(out, "me/model", verify=False)

    config, generation = read_json(out / CONFIG), read_json(out / GENERATION)
    assert generation == {"eos_token_id": [start, end], "pad_token_id": 5, "temperature": 0.1}
    assert "my_key" in config and "vendors_key" not in config
    assert "<|im_start|>" in config["stop_tokens"]
    assert json.loads(hub.repos["me/model"].files()[GENERATION])["temperature"] == 0.1


@pytest.mark.parametrize("was_built", [True, False])
def test_a_build_in_place_does_not_make_the_users_work_its_own(vendor, stock, tmp_path, was_built):
    out = write_folder(tmp_path / "out", {n: stock[0][n] for n in ("tokenizer.json", CONFIG)})
    if was_built:
        build(vendor, out)
    start = stock[1]["<|im_start|>"]
    write_folder(out, {"chat_template.jinja": TOOL_TEMPLATE, GENERATION: {"eos_token_id": start}})
    update_json(out / CONFIG, padding_side="left", my_key=1)
    build(out, out)

    with pytest.raises(ValueError, match=r"replace the chat template.*--force"):
        build(vendor, out)
    build(vendor, out, force=True)

    assert {"padding_side": "left", "my_key": 1}.items() <= read_json(out / CONFIG).items()
    assert start in read_json(out / GENERATION)["eos_token_id"]


def test_a_key_that_transformers_refuses_is_blamed_on_its_file(vendor, tmp_path):
    update_json(vendor / CONFIG, encode=1)

    with pytest.raises(ValueError, match=f"{CONFIG} has a malformed entry.*encode"):
        build(vendor, tmp_path / "out")


def test_a_model_with_no_generation_config_keeps_what_its_config_says(vendor, stock):
    end, last = stock[1]["<|im_end|>"], stock[1]["<|endoftext|>"]
    model = {"do_sample": True, "eos_token_id": None, "text_config": {"eos_token_id": [last]}}
    (write_folder(vendor, {"config.json": model}) / GENERATION).unlink()

    assert load(vendor).stop_token_ids == [end, last]
    build(vendor, vendor)

    assert {"do_sample": True, "eos_token_id": [last, end]}.items() <= read_json(
        vendor / GENERATION
    ).items()


def test_other_flags_on_a_token_are_a_change_of_ids(vendor, stock, tmp_path):
    tuned, token = copy_folder(vendor, tmp_path), {"content": "<|im_end|>", "rstrip": True}
    update_json(tuned / CONFIG, added_tokens_decoder={stock[1]["<|im_end|>"]: token})

    with pytest.raises(ValueError, match=r"`rstrip` of '<\|im_end\|>'.*--allow-different-ids"):
        build(vendor, tuned)


def test_a_new_token_that_text_can_spell_is_a_change_of_ids(vendor, tmp_path):
    tuned, backend = copy_folder(vendor, tmp_path), Tokenizer.from_file(f"{vendor}/tokenizer.json")
    backend.add_special_tokens(["<|a|>"])
    backend.add_tokens(["Brest"])

    with pytest.raises(ValueError, match=r"add the token 'Brest'.*--allow-different-ids"):
        build(write_folder(vendor, {"tokenizer.json": backend.to_str()}), tuned)


def test_a_token_never_gets_another_id_than_the_config_states(vendor):
    update_json(vendor / CONFIG, added_tokens_decoder={5000: {"content": "<|eot|>"}})

    with pytest.raises(ValueError, match=r"give '<\|eot\|>' the id 5000"):
        load(vendor)


def test_loading_reads_the_file_that_a_build_would_copy(vendor):
    other = read_json(vendor / "tokenizer.json") | {"normalizer": {"type": "Lowercase"}}
    write_folder(vendor, {"tokenizer.4.0.0.json": other})
    update_json(vendor / CONFIG, fast_tokenizer_files=["tokenizer.4.0.0.json"])

    assert_vendors_ids(load(vendor), vendor)


def test_a_cache_that_lacks_the_older_files_gets_them(hub, vendor):
    hub.add("them/model", read_folder(vendor))
    for name in (CONFIG, "tokenizer.json"):
        hf_hub_download("them/model", name)

    assert load("them/model").pad_token == "<|endoftext|>"


@pytest.mark.integration
def test_a_pattern_that_transformers_patches_is_not_lost_in_a_copy(vendor, tmp_path):
    """It patches only vocabularies of over 100,000 tokens."""
    content = read_json(vendor / "tokenizer.json")
    pieces = content["model"]["vocab"]
    pieces |= {token["content"]: token["id"] for token in content["added_tokens"]}
    pieces |= {f"filler{i}": i for i in range(len(pieces), 100_001)}
    write_folder(vendor, {"tokenizer.json": content, "config.json": {"model_type": "mistral"}})
    update_json(vendor / CONFIG, fix_mistral_regex=True)

    with pytest.raises(ValueError, match=r"fix_mistral_regex.*save_pretrained"):
        build(vendor, tmp_path / "out")
    load(vendor).save_pretrained(tmp_path / "saved")

    build(tmp_path / "saved", tmp_path / "out")
    steps = [load(at).backend_tokenizer.pre_tokenizer for at in (vendor, tmp_path / "out")]
    assert str(steps[0]) == str(steps[1])
    assert read_json(tmp_path / "out" / CONFIG)["fix_mistral_regex"] is False
