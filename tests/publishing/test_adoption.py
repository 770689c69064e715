"""Loading and building a stock model as it is, and giving a vocabulary a template."""

import json
import re
import tempfile

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from hf_tokenizers import load
from hf_tokenizers.assembly.ordinary_chats import CALL, RESULT, TOOL, chat
from hf_tokenizers.publishing.build import build_repo
from hf_tokenizers.publishing.push import push_repo
from hf_tokenizers.publishing.recipes import find_recipe
from hf_tokenizers.publishing.verification import verify_repo
from hf_tokenizers.training import train_vocabulary
from scripts.fetch_test_vocabularies import STOCK_MODELS, write_stock_repo
from tests.publishing.folders import (
    CHATML_TEMPLATE,
    HELLO,
    REFERENCE,
    ROOT,
    TOOL_TEMPLATE,
    VENDOR_TEMPLATE,
    build,
    build_from_text,
    encode_as_vendor,
    read_folder,
    read_json,
    update_json,
    write_folder,
)

CALLING = [*chat("Tide?"), {"role": "assistant", "tool_calls": [CALL]}, RESULT]
ASKED = {"tools": [TOOL], "add_generation_prompt": True}


def assert_vendors_ids(tokenizer, folder, template=VENDOR_TEMPLATE, messages=CALLING):
    expected = encode_as_vendor(folder, template, messages, **ASKED)
    assert tokenizer.build_chatml_ids(messages, **ASKED) == expected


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
    for name in ("tokenizer_config.json", "tokenizer.json", "chat_template.jinja"):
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


def test_a_hub_model_is_adopted_and_pushed_back(hub, vendor, tmp_path):
    repo = hub.add("them/model", before := read_folder(vendor))

    built = build_repo(find_recipe("them/model"), out_parent=tmp_path / "repos", verify=False)
    pushed = push_repo(built.folder, "them/model", verify=False)

    assert not {"tokenizer.json", "chat_template.jinja", "README.md"} & pushed.changes.keys()
    assert repo.files()["model.safetensors"] == before["model.safetensors"]
    assert_vendors_ids(load(write_folder(tmp_path / "pushed", repo.files())), vendor)


def test_files_saved_on_windows_are_adopted_with_the_same_ids(vendor, tmp_path):
    windows = {
        name: content.replace(b"\n", b"\r\n").decode().encode("utf-8-sig")
        for name, content in read_folder(vendor).items()
    }
    source = write_folder(tmp_path / "windows", windows)

    assert_vendors_ids(load(build(source, tmp_path / "out").folder), vendor)
    with pytest.raises(ValueError, match="byte order mark"):
        load(source)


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


@pytest.mark.parametrize(("family", "eos"), [("velqora", "<|eos|>"), ("gpt", "</s>")])
def test_a_recipe_gives_a_new_vocabulary_tools(tmp_path, family, eos):
    corpus = [(ROOT / "LICENSE").read_text("utf-8")]
    tokens = ["<tool_call>", "</tool_call>"]
    train_vocabulary(family, corpus, tmp_path / "words", vocab_size=500, special_tokens=tokens)
    write_folder(
        tmp_path, {"chat.jinja": VENDOR_TEMPLATE.replace("\n", "\r\n").encode("utf-8-sig")}
    )
    recipe = f'family = "{family}"\nsource = "./words"\ntemplate = "chat.jinja"\n'

    out = build_from_text(recipe + 'options.pad_token = "<|im_start|>"', tmp_path).folder

    tokenizer = load(out)
    assert_vendors_ids(tokenizer, out)
    assert (tokenizer.eos_token, tokenizer.pad_token) == (eos, "<|im_start|>")
    labels = tokenizer.encode_chat(CALLING[:2], tools=[TOOL])["labels"]
    trained = tokenizer.convert_ids_to_tokens([label for label in labels if label != -100])
    assert [trained[0], *trained[-2:]] == [*tokens, "<|im_end|>"]
    assert (out / "tokenizer.model").exists() == (family == "gpt")


@pytest.mark.parametrize(
    ("template", "line", "message"),
    [
        ("<|tool|>" + CHATML_TEMPLATE, "", r"no token '<\|tool\|>'.*--special-token"),
        (CHATML_TEMPLATE, 'options.eos_token = "<eos>"', "no token '<eos>'"),
        ("{% if %}", "", r"mine\.toml: .*line 1"),
        (None, "", r"mine\.toml: `template` must name a Jinja file"),
    ],
)
def test_a_recipes_template_is_checked(tmp_path, template, line, message):
    write_folder(tmp_path, {"chat.jinja": template} if template else {})

    with pytest.raises(ValueError, match=message):
        build_from_text(f'template = "chat.jinja"\n{line}', tmp_path, REFERENCE / "velqora")


def test_a_recipes_template_does_not_silently_replace_the_models_own(vendor, tmp_path):
    write_folder(tmp_path, {"chat.jinja": CHATML_TEMPLATE})

    with pytest.raises(ValueError, match="--allow-different-ids"):
        build_from_text('template = "chat.jinja"', tmp_path, vendor)
    out = build_from_text(
        'template = "chat.jinja"', tmp_path, vendor, allow_different_ids=True
    ).folder
    assert load(out).chat_template == CHATML_TEMPLATE


def test_an_adopted_repo_verifies_on_the_users_chats(vendor, tmp_path):
    as_text = CALL | {"function": CALL["function"] | {"arguments": '{"port":"Busan"}'}}
    rows = [
        {
            "messages": [
                CALLING[0],
                {"role": "assistant", "content": None, "tool_calls": [as_text]},
            ],
            "tools": [TOOL],
        },
        {"messages": chat("Hi", "Hello"), "chat_template_kwargs": {"brief": True}},
        {"messages": chat("Hi", "Hello"), "chat_template_kwargs": {"verbose": True}},
    ]
    write_folder(tmp_path, {"chats.jsonl": "\n".join(map(json.dumps, rows))})
    out = build(vendor, tmp_path / "out").folder

    verification = verify_repo(out, chats=[tmp_path / "chats.jsonl"], random_cases=10)

    details = {check.name: check.detail for check in verification.checks if check.status == "ok"}
    assert verification.failures == [] and verification.refused_user_chats == 1
    assert int(re.search(r"equal on (\d+)", details["template without code"])[1]) > 50
    assert "forges" in details["template without code"] and "traced against direct" in details


@pytest.mark.integration
@pytest.mark.parametrize(
    ("check", "condition"),
    [
        ("template without code", "'zebra' in str(chat.conversation.messages)"),
        ("traced against direct", "chat.request.direct"),
        ("text stays text", "'<|im_end|>' in str(chat.conversation.messages)"),
    ],
)
def test_verification_finds_code_that_gives_other_ids(vendor, tmp_path, check, condition):
    out = build(vendor, tmp_path / "out").folder
    with (out / "chat_packing.py").open("a", encoding="utf-8") as code:
        code.write(
            "\ndef list_ids(self):\n    chat, ids = self.chat, unpack(self.packed)\n"
            f"    return ids + ids[:1] * ({condition})\nRow.list_ids = list_ids\n"
        )
    write_folder(tmp_path, {"chats.jsonl": {"messages": chat("A zebra", "Yes")}})

    verification = verify_repo(
        out, chats=[tmp_path / "chats.jsonl"], random_cases=0, trust_remote_code=True
    )

    assert check in [failure.name for failure in verification.failures]


@pytest.mark.integration
@pytest.mark.parametrize("name", STOCK_MODELS)
def test_a_real_model_is_adopted_and_verifies(tmp_path, name):
    source = write_stock_repo(name, tmp_path / name)

    out = build(source, tmp_path / "out").folder

    assert (out / "tokenizer.json").read_bytes() == (source / "tokenizer.json").read_bytes()
    assert verify_repo(out, random_cases=40).failures == []
