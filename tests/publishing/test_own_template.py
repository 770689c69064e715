"""A template of the user's own: from a recipe, or assigned by hand."""

import pyarrow.parquet as pq
import pytest

from hf_tokenizers import inspect_chat, load
from hf_tokenizers.assembly.ordinary_chats import TOOL, chat
from hf_tokenizers.data.job import encode_dataset
from hf_tokenizers.publishing.verification import verify_repo
from hf_tokenizers.training import train_vocabulary
from tests.publishing.folders import (
    CALLING,
    CHATML_TEMPLATE,
    REFERENCE,
    ROOT,
    TOOL_TEMPLATE,
    VENDOR_TEMPLATE,
    assert_vendors_ids,
    build,
    build_from_text,
    encode_as_vendor,
    write_folder,
)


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


@pytest.mark.parametrize("family", ["velqora", "gpt"])
def test_a_template_that_was_set_by_hand_and_saved_is_followed(demo_repo, tmp_path, family):
    template, messages = (
        CHATML_TEMPLATE.replace("{{ m.role }}", "[{{ m.role }}]"),
        chat("Hi", "Yes"),
    )
    template = template.replace("assistant", "[assistant]")
    tokenizer = load(demo_repo(family))
    tokenizer.chat_template = template
    tokenizer.save_pretrained(saved := tmp_path / "saved")
    write_folder(tmp_path, {"chats.jsonl": {"messages": messages}})

    encode_dataset(saved, [tmp_path / "chats.jsonl"], out=tmp_path / "rows", workers=1)

    expected = encode_as_vendor(saved, template, messages)
    (shard,) = (tmp_path / "rows").glob("*.parquet")
    assert pq.read_table(shard)["input_ids"].to_pylist() == [expected]
    assert f"{len(expected)} tokens" in str(inspect_chat(load(saved), messages))
    rebuilt = load(build(saved, tmp_path / "out").folder)
    assert rebuilt.build_chatml_ids(messages, False) == expected


@pytest.mark.integration
def test_such_a_copy_verifies(demo_repo, tmp_path):
    tokenizer = load(demo_repo("velqora"))
    tokenizer.chat_template = TOOL_TEMPLATE
    tokenizer.save_pretrained(tmp_path)

    verification = verify_repo(tmp_path, random_cases=20)

    assert verification.failures == [] and "rendered text" in [c.name for c in verification.checks]
