import os
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

# transformers reads this on import. Code cached from another run must not stand in for a repo's.
_MODULES = tempfile.TemporaryDirectory()
os.environ["HF_MODULES_CACHE"] = _MODULES.name
# The Hub's client fails with an OverflowError on a timeout of over 24 days.
if timeout := os.environ.get("HF_HUB_ETAG_TIMEOUT"):
    os.environ["HF_HUB_ETAG_TIMEOUT"] = str(min(int(timeout), 3600))

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "tests" / "reference"


@pytest.fixture(scope="session")
def demo_repo(tmp_path_factory):
    """A family's built repo, shared and not to be changed. velqora and gpt have the reference
    vocabularies, and the others a demo one."""
    from hf_tokenizers.publishing.build import build_repo
    from hf_tokenizers.publishing.recipes import find_recipe

    @cache
    def build(family):
        source = REFERENCE / family if (REFERENCE / family).is_dir() else None
        out = tmp_path_factory.mktemp("demo") / family
        build_repo(find_recipe(family), source=source, demo=not source, out=out, verify=False)
        return out

    return build


@pytest.fixture(scope="session")
def demo_tokenizer(demo_repo):
    """The installed class for `demo_repo`, shared and not to be changed."""
    from hf_tokenizers import load

    return cache(lambda family: load(demo_repo(family)))


@pytest.fixture(scope="session")
def real_repo(tmp_path_factory):
    """A repo built on a real vocabulary: gemma3, gemma3-raw, qwen3, llama3, fish, pulpie or
    smollm2. For integration tests."""
    from hf_tokenizers.publishing.build import build_repo
    from hf_tokenizers.publishing.recipes import find_recipe
    from scripts.fetch_test_vocabularies import fetch

    @cache
    def build(name):
        recipe = find_recipe("chatml" if name == "qwen3" else name, ROOT / "model_repos")
        source = None if name == "smollm2" else fetch(name.removesuffix("-raw"))
        out = tmp_path_factory.mktemp("real") / name
        differs = name == "qwen3"  # Its own template has tools, and rewrites reasoning.
        build_repo(recipe, source=source, out=out, allow_different_ids=differs, verify=False)
        return out

    return build


@pytest.fixture(scope="session")
def run_command():
    """Run `hf-tokenizers` in a new process."""

    def run(*arguments, cwd=None, **environment):
        command = [sys.executable, "-c", "from hf_tokenizers.cli import main; main()"]
        return subprocess.run(
            [*command, *map(str, arguments)],
            cwd=cwd,
            env={**os.environ, "PYTHONPATH": str(ROOT), "COLUMNS": "120", **environment},
            capture_output=True,
            encoding="utf-8",
        )

    return run


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.get_closest_marker("integration"):
        report.outcome, report.longrepr = "failed", f"Integration test skipped: {report.longrepr}"
    return report
