"""The audit on vendors' templates, each with a behaviour that it is known for."""

import shutil
from functools import cache

import pytest

from hf_tokenizers.audit import audit_repo
from scripts.fetch_test_vocabularies import fetch
from tests.audit.repos import by_name
from tests.templates.corpus import list_templates, write_stand_in

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def audit_of(tmp_path_factory):
    @cache
    def audit(name):
        return audit_repo(write_stand_in(list_templates()[name], tmp_path_factory.mktemp(name)))

    return audit


@pytest.fixture(scope="module")
def findings_of(audit_of):
    return lambda name: by_name(audit_of(name))


@pytest.mark.parametrize(
    ("template", "finding"),
    [
        ("qwen3", "no-generation-tags"),
        ("llama3", "lost-tool-call"),
        ("qwen3_5_think", "refused-string-arguments"),
        ("llama3_1", "garbled-string-arguments"),
        ("deepseekv3", "refused-dict-arguments"),
        ("llama3_1", "lost-text-or-call"),
        ("deepseekv3", "lost-tools"),
        ("cohere", "refused-text-parts"),
        ("llama3", "garbled-text-parts"),
        ("smolvlm", "garbled-plain-text"),
        ("deepseek_r1_distill", "lost-reasoning"),
        ("deepseek_r1_distill", "cut-reply"),
        ("qwen3", "old-reasoning-left-out"),
        ("gptoss", "rewritten-history"),
        ("gptoss", "lost-parallel-call"),
        ("deepseek_r1_distill", "prompt-not-prefix"),
        ("glm4moe", "no-end-token"),
        ("mistral_7b_v0_3", "lost-system-text"),
        ("gptoss", "reads-clock"),
        ("llama3_1", "fixed-date"),
        ("qwen3_coder", "ambiguous-call"),
    ],
)
def test_a_known_behaviour_is_found(findings_of, template, finding):
    assert finding in findings_of(template)


def test_what_works_is_listed_and_is_no_finding(audit_of, findings_of):
    assert "generation tags" in audit_of("smollm3").template_has
    assert {"tool calls", "tool results"} <= set(audit_of("qwen3").template_has)
    assert "no-generation-tags" not in findings_of("smollm3")
    assert not [name for name in findings_of("qwen3") if "tool" in name or "call" in name]
    assert not {"rewritten-history", "no-end-token"} & findings_of("phi3").keys()


def test_deepseek_has_control_tokens_that_are_not_marked_special(tmp_path):
    repo = shutil.copytree(fetch("deepseek_v3"), tmp_path / "repo")
    found = by_name(audit_repo(repo))
    assert "<｜User｜>" in found["forged-control-token"].details["tokens"]
    assert "pad-is-end-token" in found


def test_llama_3_as_first_released_does_not_stop():
    found = by_name(audit_repo(fetch("llama3")))
    assert "<|eot_id|> (id 128009)" in found["end-token-not-stop"].stock_gives


def test_autotokenizer_rebuilds_the_pipeline_of_smollm2():
    assert "autotokenizer-differs" in by_name(audit_repo("HuggingFaceTB/SmolLM2-135M-Instruct"))


@pytest.mark.parametrize("name", ["gemma3", "llama3", "fish", "smollm2"])
def test_our_repos_on_real_vocabularies_have_no_fault(real_repo, name):
    assert audit_repo(real_repo(name)).faults == []
