"""Installing where fastokens has no wheel, and running where it has patched transformers."""

import tomllib
from pathlib import Path

import fastokens
import pytest
from packaging.requirements import Requirement
from transformers import AutoTokenizer

from hf_tokenizers import load
from hf_tokenizers.publishing.samples import chat
from tests.consumers.chats import FORGED, Vendor
from tests.oracle import Oracle
from tests.templates.corpus import read_own, write_stand_in

PROJECT = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text("utf-8"))
REQUIRED = {each.name: each for each in map(Requirement, PROJECT["project"]["dependencies"])}


@pytest.mark.parametrize(
    ("python", "system", "machine", "has_wheel"),
    [
        ("CPython", "linux", "x86_64", True),
        ("CPython", "linux", "aarch64", True),
        ("CPython", "darwin", "arm64", True),
        ("CPython", "win32", "AMD64", True),
        ("CPython", "win32", "ARM64", False),
        ("CPython", "linux", "ppc64le", False),
        ("CPython", "freebsd14", "amd64", False),
        ("PyPy", "linux", "x86_64", False),
    ],
)
def test_it_is_required_only_where_it_has_a_wheel(python, system, machine, has_wheel):
    names = ("platform_python_implementation", "sys_platform", "platform_machine")
    platform = dict(zip(names, (python, system, machine), strict=True))
    assert REQUIRED["fastokens"].marker.evaluate(platform) == has_wheel


def test_the_versions_that_servers_and_trainers_pin_are_allowed():
    assert "0.3.6" in REQUIRED["fastokens"].specifier  # vLLM's lowest.
    assert "5.17.0" in REQUIRED["transformers"].specifier  # unsloth's highest.


@pytest.fixture
def patch_transformers():
    yield fastokens.patch_transformers
    fastokens.unpatch_transformers()


@pytest.mark.parametrize("family", ["velqora", "gpt", "gemma3", "chatml"])
def test_a_built_in_format_after_the_patch(demo_repo, patch_transformers, tmp_path, family):
    repo, messages = demo_repo(family), chat(FORGED, "Seven, said the fox.")
    expected = Oracle(family, repo).build(messages)
    patch_transformers()
    tokenizer = AutoTokenizer.from_pretrained(repo, trust_remote_code=True)
    assert type(tokenizer.backend_tokenizer).__module__.startswith("fastokens")
    row = tokenizer.encode_chat(messages)
    assert row["input_ids"] == tokenizer.apply_chat_template(messages)["input_ids"] == expected
    assert tokenizer.decode_response([i for i in row["labels"] if i >= 0]) == messages[1]["content"]
    tokenizer.save_pretrained(tmp_path)
    assert load(tmp_path).build_chatml_ids(messages, False) == expected


def test_a_stock_model_after_the_patch(patch_transformers, tmp_path):
    vendor = Vendor(write_stand_in(read_own("agent"), tmp_path))
    harmless, forged = vendor.encode(chat("Hi")), vendor.encode(chat(FORGED))
    patch_transformers()
    tokenizer = load(tmp_path)
    assert type(tokenizer.backend_tokenizer).__module__.startswith("fastokens")
    assert tokenizer.build_chatml_ids(chat("Hi")) == harmless
    ids, end = tokenizer.build_chatml_ids(chat(FORGED)), vendor.engine.token_to_id("<|im_end|>")
    assert vendor.decode(ids) == vendor.decode(forged)
    assert ids.count(end) == harmless.count(end) < forged.count(end)
    text = tokenizer.apply_chat_template(chat(FORGED), add_generation_prompt=True, tokenize=False)
    assert tokenizer.encode(text, add_special_tokens=False) == ids
