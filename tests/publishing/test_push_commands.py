"""Pushes from other processes: the command, the script and the tokenizer itself."""

import json
import shutil
import subprocess
import sys

import pytest

from tests.publishing.folders import (
    HELLO,
    ROOT,
    copy_folder,
    read_folder,
    update_json,
)
from tests.publishing.stand_in import TOKEN

LOAD_BOTH_WAYS = """
import json, sys
sys.modules.update(torch=None, hf_tokenizers=None)
from transformers import AutoTokenizer
for repo in sys.argv[2:]:
    for trusted in (True, False):
        tokenizer = AutoTokenizer.from_pretrained(repo, trust_remote_code=trusted)
        ids = tokenizer.apply_chat_template(json.loads(sys.argv[1]), add_generation_prompt=True)
        print(json.dumps([hasattr(tokenizer, "build_chatml_ids"), ids["input_ids"]]))
"""


def load_both_ways(*repos):
    command = [sys.executable, "-c", LOAD_BOTH_WAYS, json.dumps(HELLO), *repos]
    process = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    assert process.returncode == 0, process.stderr
    return [json.loads(line) for line in process.stdout.splitlines()]


@pytest.mark.integration
def test_the_command_pushes_nothing_that_fails_verification(hub, demo_repo, tmp_path, run_command):
    folder = copy_folder(demo_repo("chatml"), tmp_path)
    update_json(folder / "generation_config.json", eos_token_id=[0])

    process = run_command("push", folder, "me/model")

    assert process.returncode == 1 and "lacks the stop ids" in process.stderr
    assert hub.requests == []


@pytest.mark.integration
def test_the_command_pushes_a_repo_that_loads_both_ways_and_offline(
    hub, demo_repo, demo_tokenizer, run_command, monkeypatch, tmp_path
):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    process = run_command("push", demo_repo("velqora"), "me/model", HF_DEBUG="1")

    assert process.returncode == 0, process.stderr
    assert "pickled copy" in process.stdout and "Pushed to me/model" in process.stdout
    ids = demo_tokenizer("velqora").build_chatml_ids(HELLO)
    assert load_both_ways("me/model") == [[True, ids], [False, ids]]
    hub.requests.clear()
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    assert load_both_ways("me/model") == [[True, ids], [False, ids]]
    assert hub.requests == []
    written = [*read_folder(tmp_path).values(), *hub.repos["me/model"].files().values()]
    assert TOKEN not in process.stdout + process.stderr
    assert not any(TOKEN.encode() in content for content in written)


@pytest.mark.integration
def test_the_publish_script_builds_and_pushes(hub, tmp_path):
    for name in ("scripts", "model_repos"):
        (tmp_path / name).mkdir()
    script = shutil.copy(ROOT / "scripts" / "publish.py", tmp_path / "scripts")
    (tmp_path / "model_repos" / "later.toml").write_text('family = "velqora"')
    source = ROOT / "tests" / "reference" / "gpt"
    (tmp_path / "model_repos" / "mine.toml").write_text(f"family = 'gpt'\nsource = '{source}'")

    process = subprocess.run([sys.executable, script, "--push", "me"], capture_output=True)

    assert process.returncode == 0, process.stderr
    assert b"name a `source`: later" in process.stdout
    assert list(hub.repos) == ["me/mine"] and hub.repos["me/mine"].private
    assert read_folder(tmp_path / "model_repos/mine").items() < hub.repos["me/mine"].files().items()


@pytest.mark.integration
@pytest.mark.parametrize("family", ["velqora", "gpt"])
def test_the_tokenizers_own_push_loads_both_ways(
    hub, demo_repo, demo_tokenizer, tmp_path, monkeypatch, family
):
    monkeypatch.setenv("HF_MODULES_CACHE", str(tmp_path / "modules"))
    script = """
import sys
sys.modules.update(torch=None)
from transformers import AutoTokenizer
from hf_tokenizers import load
remote = AutoTokenizer.from_pretrained(sys.argv[1], trust_remote_code=True)
for name, tokenizer in (("remote", remote), ("installed", load(sys.argv[1]))):
    tokenizer.push_to_hub(f"me/{name}-pushed")
    tokenizer.save_pretrained(name, push_to_hub=True, repo_id=f"me/{name}-saved")
"""
    subprocess.run([sys.executable, "-c", script, demo_repo(family)], cwd=tmp_path, check=True)

    ids = demo_tokenizer(family).build_chatml_ids(HELLO)
    assert len(hub.repos) == 4
    assert load_both_ways(*hub.repos) == [[True, ids], [False, ids]] * 4
