"""The template, rendered and encoded with no code of ours, gives the builder's ids and mask."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from hf_tokenizers.publishing.verification import verify_repo

pytestmark = pytest.mark.integration

REAL = ["gemma3", "gemma3-raw", "fish", "smollm2", "qwen3", "llama3"]


@pytest.mark.parametrize("name", ["velqora", "gpt", *REAL])
def test_awkward_conversations_on_both_versions(demo_repo, real_repo, pythons, name):
    folder = (real_repo if name in REAL else demo_repo)(name)
    with ThreadPoolExecutor() as pool:
        runs = {
            version: pool.submit(verify_repo, folder, random_cases=2000, python=python)
            for version, python in pythons.items()
        }
    for version, run in runs.items():
        result = run.result()
        assert not result.failures, f"transformers {version}: {result.failures}"
        assert result.conversations >= 2000
        assert {r.name: r.status for r in result.checks}["template without code"] == "ok"
