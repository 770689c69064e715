"""A checkpoint keeps the tokenizer that it was trained with."""

import json
import re
import shutil
from functools import partial

import pytest
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from hf_tokenizers import load
from hf_tokenizers.assembly.sources import find_source
from hf_tokenizers.data.job import encode_dataset
from hf_tokenizers.publishing.push import push_repo
from hf_tokenizers.publishing.recipes import find_recipe
from tests.publishing.folders import (
    CHATML_TEMPLATE,
    REFERENCE,
    ROOT,
    build,
    copy_folder,
    read_folder,
    read_json,
    replace_text,
    update_json,
    write_folder,
)

OWN = {
    "padding_side": "left",
    "processor_class": "MyProcessor",
    "eos_token": "<|endoftext|>",
    "pad_token": "<|im_start|>",
    "model_max_length": 777,
}


def assert_kept(folder):
    assert OWN.items() <= read_json(folder / "tokenizer_config.json").items()
    tokenizer = load(folder)
    for name in OWN.keys() - {"processor_class"}:
        assert getattr(tokenizer, name) == OWN[name]
    assert read_json(folder / "generation_config.json")["pad_token_id"] == tokenizer.pad_token_id


@pytest.fixture
def tuned(checkpoint):
    (checkpoint / "special_tokens_map.json").unlink()
    return write_folder(checkpoint, {"tokenizer_config.json": OWN})


@pytest.mark.parametrize("force", [False, True])
def test_a_build_from_the_base_vocabulary_keeps_the_checkpoints_settings(tuned, force):
    built = build("chatml", tuned, demo=True, force=force)

    assert_kept(tuned)
    assert "eos_token '<|endoftext|>' (not '<|im_end|>')" in built.notes[-1]


def test_a_push_keeps_them_too(hub, tuned, demo_repo, tmp_path):
    repo = hub.add("me/model", read_folder(tuned))

    push_repo(demo_repo("chatml"), "me/model", verify=False)

    assert_kept(write_folder(tmp_path / "pushed", repo.files()))


def test_a_pad_token_that_is_an_ordinary_piece_is_kept(demo_repo, tmp_path):
    tokenizer = load(demo_repo("velqora"))
    tokenizer.pad_token = "!"
    tokenizer.save_pretrained(write_folder(tmp_path, {"model.safetensors": "weights"}))

    build("velqora", tmp_path, REFERENCE / "velqora")

    rebuilt = load(tmp_path)
    assert rebuilt.pad_token == "!"
    assert rebuilt.pad_token_id in rebuilt.build_chatml_ids([{"role": "user", "content": "!"}])


def test_without_a_model_edits_stay_and_the_rest_follows_the_source(checkpoint, tmp_path):
    out = build("chatml", tmp_path / "out", checkpoint).folder
    update_json(out / "tokenizer_config.json", padding_side="left")
    update_json(checkpoint / "tokenizer_config.json", model_max_length=1024)

    build("chatml", out, checkpoint)

    assert (load(out).padding_side, load(out).model_max_length) == ("left", 1024)


def test_an_edit_can_be_pushed_over_an_earlier_one(hub, demo_repo, tmp_path):
    folder = copy_folder(demo_repo("chatml"), tmp_path)
    for length in (100, 200):
        update_json(folder / "tokenizer_config.json", model_max_length=length)
        push_repo(folder, "me/model", verify=False)

    pushed = json.loads(hub.repos["me/model"].files()["tokenizer_config.json"])
    assert pushed["model_max_length"] == 200


def test_an_edited_code_file_is_overwritten_only_by_force(hub, demo_repo, tmp_path):
    out = copy_folder(demo_repo("velqora"), tmp_path)
    replace_text(out / "tokenization_velqora.py", "\nclass ", "\n# Mine.\nclass ")
    hub.add("me/model", before := read_folder(out))

    with pytest.raises(ValueError, match=r"overwrite tokenization_velqora\.py.*--force"):
        build("velqora", out, REFERENCE / "velqora")
    with pytest.raises(ValueError, match=r"overwrite tokenization_velqora\.py.*--force"):
        push_repo(demo_repo("velqora"), "me/model", verify=False)
    assert read_folder(out) == before

    build("velqora", out, REFERENCE / "velqora", force=True)
    assert read_folder(out) == read_folder(demo_repo("velqora"))


@pytest.mark.parametrize(
    ("change", "named"),
    [
        (lambda c: c.update(normalizer={"type": "Lowercase"}), "the normaliser.*such as"),
        (lambda c: c["pre_tokenizer"]["pretokenizers"].pop(0), "the pre-tokenizer"),
        (lambda c: c["model"]["merges"].pop(), "the merges"),
        (lambda c: c["model"].update(ignore_merges=True), "the model's settings"),
        (lambda c: c["added_tokens"][-1].update(special=True), "'</think>' an ordinary one"),
    ],
    ids=["normaliser", "pre-tokenizer", "merges", "settings", "special"],
)
def test_another_way_to_split_text_is_a_change_of_ids(hub, tuned, demo_repo, change, named):
    change(content := read_json(tuned / "tokenizer.json"))
    hub.add("me/model", read_folder(write_folder(tuned, {"tokenizer.json": content})))

    with pytest.raises(ValueError, match=f"{named}.*--allow-different-ids"):
        build("chatml", tuned, demo=True, force=True)
    with pytest.raises(ValueError, match=f"{named}.*--allow-different-ids"):
        push_repo(demo_repo("chatml"), "me/model", force=True, verify=False)

    build("chatml", tuned, demo=True, allow_different_ids=True)
    assert_kept(tuned)


def test_the_same_pipeline_as_an_older_version_saved_it_is_no_change(tuned):
    content = read_json(tuned / "tokenizer.json")
    content["model"]["merges"] = [" ".join(merge) for merge in content["model"]["merges"]]
    content["model"] |= {"continuing_subword_prefix": "", "end_of_word_suffix": ""}
    content["normalizer"] = {"type": "Sequence", "normalizers": [content["normalizer"]]}
    content["pre_tokenizer"]["pretokenizers"][1]["trim_offsets"] = False

    built = build("chatml", write_folder(tuned, {"tokenizer.json": content}), demo=True)

    assert not any("differ" in note for note in built.notes)


def test_a_template_that_gives_the_same_ids_is_replaced_by_force_alone(tuned):
    write_folder(tuned, {"chat_template.jinja": CHATML_TEMPLATE})

    with pytest.raises(ValueError, match=r"If you mean it, pass --force\.$"):
        build("chatml", tuned, demo=True)
    build("chatml", tuned, demo=True, force=True)

    assert not (tuned / "chat_template.jinja").exists()


@pytest.mark.integration
@pytest.mark.parametrize("passes_tokenizer", [True, False])
def test_from_encoding_through_training_to_the_build(tmp_path, monkeypatch, passes_tokenizer):
    """By the manual's snippet. Left to itself, TRL saves SmolLM2's tokenizer as transformers 5
    rebuilds it, which splits a line that starts with a digit in another way."""
    import trl
    from transformers import LlamaConfig, LlamaForCausalLM

    base = find_source(find_recipe("smollm2", ROOT / "model_repos").source).folder
    steps = [
        {"role": "user", "content": "How?"},
        {"role": "assistant", "content": "Steps:\n\n1. Go"},
    ]
    build(base, tmp_path / "smol")
    write_folder(tmp_path, {"chats.jsonl": {"messages": steps}})
    monkeypatch.chdir(tmp_path)
    encode_dataset("smol", ["chats.jsonl"], out="encoded", workers=1)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    LlamaForCausalLM(LlamaConfig(vocab_size=49152, num_hidden_layers=1, **sizes)).save_pretrained(
        "base"
    )
    for file in base.glob("token*.json"):
        shutil.copyfile(file, tmp_path / "base" / file.name)
    quick = {"max_steps": 1, "use_cpu": True, "bf16": False, "save_strategy": "no"}
    monkeypatch.setattr(trl, "SFTConfig", partial(trl.SFTConfig, **quick))
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    page = (ROOT / "docs" / "publishing.md").read_text("utf-8")
    (snippet,) = re.findall(r"```python\n([^`]*SFTTrainer[^`]*)```", page)
    if not passes_tokenizer:
        snippet = snippet.replace("processing_class=tokenizer", "")
    exec(snippet, names := {"model": LlamaForCausalLM.from_pretrained("base")})

    if not passes_tokenizer:
        with pytest.raises(ValueError, match="change the pre-tokenizer"):
            build("smol", "checkpoint", force=True)
    build("smol", "checkpoint", verify=passes_tokenizer, allow_different_ids=not passes_tokenizer)

    reference = Tokenizer.from_file(str(base / "tokenizer.json"))
    for trusted in (True, False):
        shipped = AutoTokenizer.from_pretrained("checkpoint", trust_remote_code=trusted)
        ids = shipped.apply_chat_template(steps)["input_ids"]
        assert ids == names["dataset"][0]["input_ids"] == reference.encode(shipped.decode(ids)).ids
