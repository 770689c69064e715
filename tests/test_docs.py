"""The manual's examples run, and its links lead somewhere."""

import doctest
import re
import shlex
import shutil
from pathlib import Path

import pytest

from hf_tokenizers import load
from hf_tokenizers.runtime import (
    chat_methods,
    reply_methods,
    tokenization_fish,
    tokenization_pulpie,
)
from scripts.fetch_test_vocabularies import write_stock_repo
from tests.templates.chats import reply, user
from tests.templates.corpus import read_own, write_stand_in

ROOT = Path(__file__).parents[1]


def list_examples(page, language="python"):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


@pytest.fixture
def model(tmp_path, monkeypatch):
    """Qwen3's tokenizer beside a tiny model, in a folder that is named as the Hub's repo is."""
    from transformers import Qwen3Config, Qwen3ForCausalLM

    monkeypatch.chdir(tmp_path)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "head_dim": 8, "num_hidden_layers": 1}
    config = Qwen3Config(num_attention_heads=1, num_key_value_heads=1, eos_token_id=151645, **sizes)
    tiny = Qwen3ForCausalLM(config)
    tiny.save_pretrained(write_stock_repo("qwen3", tmp_path / "Qwen" / "Qwen3-0.6B"))
    return tiny


@pytest.mark.integration
def test_the_readme_from_a_chat_file_to_a_built_checkpoint(model, run_command):
    Path("chats.jsonl").write_text(*list_examples("README.md", "json"), "utf-8")
    lines = "".join(list_examples("README.md", "sh")).splitlines()
    inspect, encode, build, _ = (
        shlex.split(line, comments=True)[1:] for line in lines if line.startswith("hf-tokenizers")
    )
    assert "metres" in run_command(*inspect).stdout
    assert run_command(*encode).returncode == 0
    code, names = "\n".join(list_examples("README.md")), {}
    exec(code.replace("max_length=None", "max_length=None, use_cpu=True"), names)
    assert names["trainer"].state.global_step == 3
    built = run_command(*build)
    assert built.returncode == 0, built.stderr
    assert load("checkpoint").encode_chat(names["chat"]) == names["row"]


@pytest.mark.integration
def test_the_page_on_training(model):
    exec("\n".join(list_examples("docs/training.md")), names := {"model": model})
    assert names["trainer"].state.global_step == 1


def test_the_page_on_the_api(demo_repo, tmp_path, monkeypatch):
    for family in ("fish", "pulpie"):
        shutil.copytree(demo_repo(family), tmp_path / "model_repos" / f"{family}-demo")
    monkeypatch.chdir(tmp_path)
    exec("\n".join(list_examples("docs/api.md")), names := {})
    assert names["chunk"].block_indices == [0, 1]


@pytest.mark.parametrize(
    ("module", "family"),
    [
        (chat_methods, None),
        (reply_methods, None),
        (tokenization_fish, "fish"),
        (tokenization_pulpie, "pulpie"),
    ],
)
def test_the_examples_in_docstrings(module, family, demo_tokenizer, tmp_path):
    tokenizer = (
        demo_tokenizer(family) if family else load(write_stand_in(read_own("agent"), tmp_path))
    )
    names = {"tokenizer": tokenizer, "chat": [user("Hi"), reply("Hello")]}
    failed, attempted = doctest.testmod(module, extraglobs=names)
    assert attempted and not failed


@pytest.mark.parametrize(
    "page", [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))], ids=lambda page: page.name
)
def test_links(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        file = page.parent / target if target else page
        assert file.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", file.read_text("utf-8"))
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
