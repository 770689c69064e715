"""The manual's examples run, and its links lead somewhere."""

import re
import shutil
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGES = ["README.md", "docs/api.md", "docs/training.md"]


@pytest.fixture
def examples(request, demo_repo, tmp_path, monkeypatch):
    for family in ("gemma3", "fish", "pulpie"):
        shutil.copytree(demo_repo(family), tmp_path / "model_repos" / f"{family}-demo")
    monkeypatch.chdir(tmp_path)
    return re.findall(r"```python\n(.*?)```", (ROOT / request.param).read_text("utf-8"), re.DOTALL)


@pytest.mark.parametrize("examples", PAGES, indirect=True)
def test_examples_that_need_no_model(examples):
    code = "\n".join(example for example in examples if not re.search(r"\bmodel\b", example))
    assert "assert " in code
    exec(code, {})


@pytest.mark.integration
@pytest.mark.parametrize("examples", PAGES[2:], indirect=True)
def test_examples_with_a_model(examples, demo_tokenizer):
    from transformers import LlamaConfig, LlamaForCausalLM

    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2}
    config = LlamaConfig(vocab_size=len(demo_tokenizer("gemma3")), num_hidden_layers=1, **sizes)
    names = {"model": LlamaForCausalLM(config)}
    exec("\n".join(examples), names)
    assert names["trainer"].state.global_step == 1 if "trainer" in names else "text" in names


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
