import json

import pytest

from hf_tokenizers import load
from hf_tokenizers.publishing.verification import verify_repo
from hf_tokenizers.runtime.plain_text import ESCAPE
from tests.publishing.folders import (
    CHATML_TEMPLATE,
    copy_folder,
    read_folder,
    read_json,
    update_json,
    write_folder,
)

integration = pytest.mark.integration


@pytest.fixture
def repo(demo_repo, tmp_path):
    return copy_folder(demo_repo("chatml"), tmp_path)


def list_failures(repo, **options):
    verification = verify_repo(repo, **{"random_cases": 10, "trust_remote_code": True, **options})
    return {result.name: result for result in verification.failures}


def append_code(file, code):
    file.write_text(f"{file.read_text('utf-8')}\n{code}\n", "utf-8")


def test_a_sound_repo_passes_each_check_and_runs_no_other_code(demo_repo, tmp_path):
    repo, trace = copy_folder(demo_repo("gpt"), tmp_path), tmp_path / "ran"
    model = {"model_type": "mine", "auto_map": {"AutoConfig": "mine.Config"}}
    write_folder(repo, {"config.json": model, "mine.py": f"open({str(trace)!r}, 'w')"})
    before = read_folder(repo)

    verification = verify_repo(repo, random_cases=10)

    names = "reference ids, text stays text, batch, apply_chat_template, template without code"
    names += ", slow against fast, traced against direct, accelerator, saved copy, pickled copy"
    assert ", ".join(r.name for r in verification.checks if r.status == "ok") == names
    assert not trace.exists() and read_folder(repo) == before


@integration
def test_other_ids_than_the_stored_ones_fail(repo):
    chat_format = read_json(repo / "tokenizer_config.json")["chat_format"]
    update_json(repo / "tokenizer_config.json", chat_format=chat_format | {"separator": ""})

    failure = list_failures(repo)["reference ids"]

    assert "expected the ids" in failure.detail and "capital of France" in failure.detail


@integration
def test_a_lost_merge_fails_though_no_stored_chat_needs_it(repo):
    tokenizer = load(repo)
    tokenizer.add_tokens(["zqzq"])
    tokenizer.save_pretrained(repo)
    assert list_failures(repo) == {}
    (content := read_json(repo / "tokenizer.json"))["model"]["merges"].pop()
    write_folder(repo, {"tokenizer.json": content})

    assert "not those of the build" in list_failures(repo)["reference ids"].detail


@integration
def test_text_that_becomes_a_control_token_fails(repo):
    patch = """
_build = ChatTokenizerFast.build_chatml_ids
def build_chatml_ids(self, messages, *args, **kwargs):
    leaks = "<|endoftext|>" in str(messages)
    return _build(self, messages, *args, **kwargs) + self.encode("<|endoftext|>") * leaks
ChatTokenizerFast.build_chatml_ids = build_chatml_ids
"""
    append_code(repo / "tokenization_chat.py", patch)

    failure = list_failures(repo)["text stays text"]

    assert "became a control token" in failure.detail
    assert [message["content"] for message in failure.case["messages"]] == ["<|endoftext|>"]


@integration
def test_a_save_that_loses_something_fails(repo):
    patch = """
_save = ChatTokenizerFast.save_pretrained
def save_pretrained(self, folder):
    _save(self, folder)
    with open(folder + "/tokenizer.json", encoding="utf-8") as file:
        content = __import__("json").load(file)
    content["model"]["merges"] = []
    with open(folder + "/tokenizer.json", "w") as file:
        __import__("json").dump(content, file)
ChatTokenizerFast.save_pretrained = save_pretrained
"""
    append_code(repo / "tokenization_chat.py", patch)

    assert list(list_failures(repo)) == ["saved copy"]


@integration
def test_the_command_prints_the_smallest_conversation_a_template_gets_wrong(repo, run_command):
    content = read_json(repo / "tokenizer.json")
    del content["normalizer"]["normalizers"][:3]  # The steps that delete the escape mark.
    write_folder(repo, {"tokenizer.json": content})

    process = run_command("verify", repo)

    assert process.returncode == 1 and "Traceback" not in process.stderr
    assert "template without code   failed" in process.stdout
    (message,) = json.loads(process.stderr.partition("failing conversation:")[2])["messages"]
    assert message["content"] in [token["content"] for token in content["added_tokens"]]


@integration
def test_a_template_file_that_overrides_ours_fails(repo):
    write_folder(repo, {"chat_template.jinja": "Be kind." + CHATML_TEMPLATE})

    assert list(list_failures(repo)) == ["reference ids"]


@integration
@pytest.mark.parametrize("code", ["import hf_tokenizers.terminal", "def broken("])
def test_code_that_does_not_load_by_itself_fails(repo, code):
    append_code(repo / "chat_format.py", code)

    assert list(list_failures(repo)) == ["load"]


@integration
def test_a_repo_that_refuses_nearly_everything_fails(repo):
    for name in ("reference_conversations.json", "tokenizer_build.json"):
        (repo / name).unlink()
    write_folder(repo, {"chat_template.jinja": "{{ raise_exception('Never.') }}"})

    assert "Never." in list_failures(repo)["load"].detail


def test_foreign_code_runs_only_when_trusted(repo, tmp_path):
    append_code(repo / "plain_text.py", f"open({str(tmp_path / 'ran')!r}, 'w')")

    with pytest.raises(ValueError, match=r"\(plain_text\.py\).*--trust-remote-code"):
        verify_repo(repo)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("slot", ["them/repo--mine.Mine", "../mine.Mine", None])
def test_code_from_outside_the_repo_is_never_run(repo, slot):
    update_json(repo / "tokenizer_config.json", auto_map={"AutoTokenizer": [slot, slot]})

    with pytest.raises(ValueError, match="auto_map must name"):
        verify_repo(repo, trust_remote_code=True)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("chat_format.py", r"lacks chat_format\.py"),
        ("reference_conversations.json", "missing or empty"),
        ("tokenizer_config.json", "not built by hf-tokenizers"),
    ],
)
def test_a_missing_file_is_named(repo, name, message):
    (repo / name).unlink()

    with pytest.raises(ValueError, match=message):
        verify_repo(repo)


def test_a_bad_file_of_chats_is_reported_with_its_line(repo, tmp_path):
    tool_row = '{"messages": [{"role": "tool", "content": "a"}]}'  # This one is only counted.
    write_folder(tmp_path, {"chats.jsonl": tool_row + "\n{"})

    with pytest.raises(ValueError, match=r"chats\.jsonl, line 2"):
        verify_repo(repo, chats=[tmp_path / "chats.jsonl"])


@integration
def test_the_users_chats_find_what_the_samples_miss(repo, tmp_path):
    content = read_json(repo / "tokenizer.json")  # Our code takes this step for a mark's.
    steps = content["normalizer"]["normalizers"]
    steps.append({"type": "Replace", "pattern": {"Regex": f"{ESCAPE}|zebra"}, "content": ""})
    write_folder(repo, {"tokenizer.json": content})
    rows = [
        [{"role": "user", "content": "x['codes']"}, {"role": "assistant", "content": "A zebra!"}],
        [{"role": "narrator", "content": "The format has no such role."}],
    ]
    lines = "\n".join(json.dumps({"messages": messages}) for messages in rows)
    write_folder(tmp_path, {"chats.jsonl": lines})

    verification = verify_repo(repo, chats=[tmp_path / "chats.jsonl"], random_cases=0)

    failure = next(r for r in verification.failures if r.name == "template without code")
    assert failure.detail.startswith("1 of ")
    assert failure.case["messages"] == [{"role": "assistant", "content": "zebra"}]
    assert verification.refused_user_chats == 1


@integration
def test_a_saved_copy_verifies(repo, tmp_path):
    load(repo).save_pretrained(tmp_path / "saved")

    assert list_failures(tmp_path / "saved", trust_remote_code=False) == {}


@integration
def test_a_hub_repo_verifies_without_its_weights(hub, repo):
    hub.add("me/model", {**read_folder(repo), "model.safetensors": b"weights"})

    assert list_failures("me/model", trust_remote_code=False) == {}
    assert "model.safetensors" not in hub.downloads
