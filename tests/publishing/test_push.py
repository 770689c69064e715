import json
import os
import signal

import pytest
from huggingface_hub import constants
from huggingface_hub.hf_api import HfApi
from rich.console import Console

from hf_tokenizers import load
from hf_tokenizers.cli.running import waiting
from hf_tokenizers.publishing.display import print_push
from hf_tokenizers.publishing.push import push_repo
from tests.publishing.folders import (
    HELLO,
    TOOL_TEMPLATE,
    build,
    copy_folder,
    read_folder,
    read_json,
    replace_text,
)
from tests.publishing.stand_in import TOKEN, Refusal, fail

READS = {"info", "tree", "download"}


@pytest.fixture
def push(hub, demo_repo):
    """Verifying takes seconds, so only the tests about it ask for it."""

    def run(folder=None, **options):
        return push_repo(folder or demo_repo("chatml"), "me/model", **{"verify": False, **options})

    return run


def show(pushed):
    with (console := Console()).capture() as capture:
        print_push(pushed, console)
    return capture.get()


def test_a_new_repo_is_private_and_holds_the_build_in_one_commit(hub, push, demo_repo):
    pushed = push()

    repo = hub.repos["me/model"]
    assert repo.private
    assert hub.requests.count("commit") == 1 and "upload" in hub.requests
    assert {**repo.files(), ".gitattributes": b""} == {
        **read_folder(demo_repo("chatml")),
        ".gitattributes": b"",
    }
    assert f"{hub.url}/me/model/commit/{repo.refs['main']}" in show(pushed)


def test_public_applies_to_a_new_repo_alone(hub, push):
    push(public=True)
    assert not hub.repos["me/model"].private

    repo = hub.add("me/model", {}, private=True)
    assert "stays private" in show(push(public=True))
    assert repo.private


def test_pushing_again_makes_no_commit(hub, push):
    push()
    hub.requests.clear()

    assert "up to date" in show(push(create_pr=True))
    assert set(hub.requests) <= READS


def test_a_pushed_repo_loads_by_id_and_then_offline(hub, push, demo_tokenizer, monkeypatch):
    push()
    expected = demo_tokenizer("chatml").build_chatml_ids(HELLO)

    assert load("me/model").build_chatml_ids(HELLO) == expected
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert load("me/model").build_chatml_ids(HELLO) == expected


def test_a_model_repo_keeps_its_model(hub, push, stock):
    files, ids = stock
    repo = hub.add("me/model", files)

    pushed = push()

    after = repo.files()
    for name in ("model.safetensors", "README.md", "config.json", "modeling_mine.py"):
        assert after[name] == files[name]
    assert not {"special_tokens_map.json", "added_tokens.json"} & after.keys()
    generation = json.loads(after["generation_config.json"])
    assert generation["eos_token_id"] == [ids["<|endoftext|>"], ids["<|im_end|>"]]
    assert generation["temperature"] == 0.6
    assert "model.safetensors" not in hub.downloads
    assert pushed.changes["added_tokens.json"] == "delete"
    assert len(repo.commits) == 2


def test_a_checkpoint_is_pushed_without_its_model_and_says_so(hub, push, checkpoint):
    build("chatml", checkpoint, checkpoint)

    assert "not the model" in show(push(checkpoint))
    assert (
        not {"model.safetensors", "config.json", "modeling_mine.py"}
        & hub.repos["me/model"].files().keys()
    )


def test_a_card_edited_on_the_hub_stays(hub, push):
    push()
    repo = hub.repos["me/model"]
    repo.commit({**repo.files(), "README.md": b"Mine"})

    assert "README.md that is there" in show(push())
    assert repo.files()["README.md"] == b"Mine"


def test_the_repos_gitignore_drops_no_file(hub, push):
    repo = hub.add("me/model", {".gitignore": b"*.json\n"})

    push()

    assert "tokenizer_config.json" in repo.files()


def test_changing_an_id_needs_its_own_flag(hub, push, stock, demo_repo):
    repo = hub.add("me/model", stock[0])

    with pytest.raises(
        ValueError, match=r"me/model: .*change the ids of .* from \d+ to .*--allow-diff"
    ):
        push(demo_repo("velqora"), force=True)
    assert set(hub.requests) <= READS

    assert "ids differ" in show(push(demo_repo("velqora"), allow_different_ids=True))
    stop_ids = read_json(demo_repo("velqora") / "generation_config.json")["eos_token_id"]
    assert json.loads(repo.files()["generation_config.json"])["eos_token_id"] == stop_ids


def test_replacing_a_template_needs_force(hub, push, stock):
    repo = hub.add("me/model", {**stock[0], "chat_template.jinja": TOOL_TEMPLATE.encode()})

    with pytest.raises(ValueError, match=r"chat_template\.jinja.*tool calls would be lost"):
        push()
    assert set(hub.requests) <= READS

    with pytest.raises(ValueError, match=r"ids of chats: for tools.*pass --allow-different-ids\.$"):
        push(force=True)
    push(force=True, allow_different_ids=True)
    assert "chat_template.jinja" not in repo.files()


def test_an_id_past_the_models_table_is_refused_even_by_force(hub, push, stock):
    config = json.dumps({"vocab_size": stock[1]["<|im_end|>"]}).encode()
    hub.add("me/model", {**stock[0], "config.json": config})

    with pytest.raises(ValueError, match=r"emits '<\|im_end\|>'"):
        push(force=True)


def test_an_unreadable_tokenizer_is_named_by_its_repo(hub, push):
    repo = hub.add("me/model", {"tokenizer.json": b"<html>"})

    with pytest.raises(ValueError, match=r"\(me/model.tokenizer\.json holds an HTML page"):
        push()
    push(allow_different_ids=True)
    assert repo.files()["tokenizer.json"].startswith(b"{")


def test_a_dry_run_lists_changes_and_makes_none(hub, push, stock):
    assert "create  a private repo\nadd     README.md" in show(push(dry_run=True))
    hub.add("me/model", stock[0])

    output = show(push(dry_run=True, revision="next"))

    for line in ("create  the branch next", "change  tokenizer.json", "delete  added_tokens.json"):
        assert line in output
    assert "dry run" in output and "README" not in output
    assert set(hub.requests) <= READS


def test_a_pull_request_leaves_main_alone(hub, push):
    repo = hub.add("me/model", {})

    assert push(create_pr=True).url == f"{hub.url}/me/model/discussions/1"
    assert "tokenizer.json" in repo.files("refs/pr/1") and "tokenizer.json" not in repo.files()


def test_a_revision_is_compared_with_and_committed_to(hub, push):
    repo = hub.add("me/model", {"chat_template.jinja": b"Only on main"})
    repo.commit({"notes.txt": b"kept"}, "work/next")

    push(revision="work/next")

    assert {"notes.txt", "tokenizer.json"} <= repo.files("work/next").keys()
    assert "tokenizer.json" not in repo.files()


@pytest.mark.parametrize("exists", [True, False])
def test_a_missing_branch_is_made(hub, push, exists):
    if exists:
        hub.add("me/model", {})

    push(revision="next")

    repo = hub.repos["me/model"]
    assert "tokenizer.json" in repo.files("next") and "tokenizer.json" not in repo.files()


@pytest.mark.parametrize("options", [{"revision": "refs/pr/9"}, {"revision": "x", "create_pr": 1}])
def test_a_missing_revision_that_cannot_be_made_is_refused(hub, push, options):
    hub.add("me/model", {})

    with pytest.raises(ValueError, match=r"no revision .* Nothing was changed"):
        push(**options)


@pytest.mark.parametrize("exists", [True, False])
def test_a_concurrent_commit_is_not_overwritten(hub, push, exists):
    if exists:
        hub.add("me/model", {})
    hub.before["commit"] = lambda: hub.repos["me/model"].commit({"tokenizer.json": b"theirs"})

    with pytest.raises(ValueError, match="somebody committed"):
        push()
    assert hub.repos["me/model"].files() == {"tokenizer.json": b"theirs"}


def test_a_repo_created_meanwhile_is_not_written_to(hub, push):
    hub.before["create"] = lambda: hub.add("me/model", {"theirs": b"!"})

    with pytest.raises(ValueError, match=r"name is taken.*Nothing was changed"):
        push()
    assert len(hub.repos["me/model"].commits) == 1


def test_a_missing_token_is_reported_before_any_request(hub, push, monkeypatch):
    monkeypatch.delenv("HF_TOKEN")

    with pytest.raises(ValueError, match="hf auth login"):
        push()
    assert hub.requests == []


@pytest.mark.parametrize("token", ["hf_wrong", "hf_wrong\x0b\x0cline", "hf_wrong\u00e9"])
def test_a_bad_token_is_never_shown(hub, push, monkeypatch, caplog, token):
    monkeypatch.setenv("HF_TOKEN", token)

    with pytest.raises(ValueError, match=r"token.*Nothing was changed") as caught:
        push()
    assert "hf_wrong" not in str(caught.value) + caplog.text
    assert hub.repos == {}


@pytest.mark.parametrize("step", ["info", "create", "preupload", "batch", "upload", "commit"])
def test_a_refusal_changes_nothing_and_shows_no_token(hub, push, step):
    hub.before[step] = fail(Refusal(403, f"{TOKEN} is for reading"))

    with pytest.raises(ValueError, match=r"may not write.*for reading.*Nothing was") as caught:
        push()
    assert TOKEN not in str(caught.value)
    assert hub.repos == {}


@pytest.mark.parametrize("step", ["info", "tree", "download", "preupload", "upload"])
def test_a_broken_connection_changes_nothing(hub, push, stock, step):
    repo = hub.add("me/model", stock[0])
    hub.before[step] = fail(ConnectionError())

    with pytest.raises(ValueError, match=r"connection failed.*Nothing was changed"):
        push(revision="next")
    assert len(repo.commits) == 1 and list(repo.refs) == ["main"]


def test_a_lost_answer_is_not_reported_as_no_change(hub, push):
    hub.after["commit"] = fail(ConnectionError())

    with pytest.raises(ValueError, match="whole or not at all"):
        push()
    assert push().changes == {}


def test_a_new_repo_that_cannot_be_taken_back_is_reported(hub, push):
    hub.before["upload"] = hub.before["delete"] = fail(ConnectionError())

    with pytest.raises(ValueError, match="the new repo is still there"):
        push()


@pytest.mark.parametrize("step", ["create", "branch"])
def test_what_was_made_just_before_the_connection_broke_is_taken_back(hub, push, step):
    expected = {"me/model": hub.add("me/model", {})} if step == "branch" else {}
    hub.after[step] = lambda: hub.after.clear() or fail(ConnectionError())()

    with pytest.raises(ValueError, match=r"connection failed.*Nothing was changed"):
        push(revision="next")
    assert hub.repos == expected and all(list(r.refs) == ["main"] for r in expected.values())


def test_a_repo_that_may_have_been_made_is_not_reported_as_no_change(hub, push):
    hub.after["create"] = hub.before["tree"] = fail(ConnectionError())

    with pytest.raises(ValueError, match="the new repo may have been made"):
        push()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["ctrl-c", "terminate"])
def test_an_interrupted_push_takes_its_repo_back_and_says_so(
    hub, push, monkeypatch, capsys, number
):
    monkeypatch.setattr(HfApi, "preupload_lfs_files", lambda *_, **__: os.kill(os.getpid(), number))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)

    with pytest.raises(KeyboardInterrupt), waiting("Pushing"):
        push()
    signal.signal(signal.SIGINT, previous)
    assert "create" in hub.requests and hub.repos == {}
    assert "was interrupted. Nothing was changed." in capsys.readouterr().err


def test_a_pull_request_starts_from_the_commit_that_was_checked(hub, push):
    repo = hub.add("me/model", {})
    hub.before["commit"] = lambda: repo.commit({"theirs": b"!"})

    push(create_pr=True)

    assert repo.files() == {"theirs": b"!"} and "theirs" not in repo.files("refs/pr/1")


def test_bad_arguments_are_refused_before_any_request(hub, demo_repo, checkpoint, tmp_path):
    for folder, repo_id, message in (
        (tmp_path / "modle", "me/model", "no such folder"),
        (checkpoint, "me/model", "not built by hf-tokenizers"),
        (demo_repo("chatml"), "model", "owner/name"),
        (demo_repo("chatml"), "me/../model", "owner/name"),
    ):
        with pytest.raises(ValueError, match=message):
            push_repo(folder, repo_id)
    assert hub.requests == []


def test_foreign_code_is_not_pushed_unread(hub, demo_repo, tmp_path):
    folder = copy_folder(demo_repo("chatml"), tmp_path)
    replace_text(folder / "chat_format.py", "FORMAT_VERSION = 1", "FORMAT_VERSION = 0 + 1")

    with pytest.raises(ValueError, match="--trust-remote-code"):
        push_repo(folder, "me/model")
    assert hub.requests == []


def test_a_checkpoints_own_readme_is_not_sent(hub, push, checkpoint):
    build("chatml", checkpoint, checkpoint)

    push(checkpoint)

    assert not {"README.md", "model.safetensors"} & hub.repos["me/model"].files().keys()


@pytest.mark.parametrize("there", [{}, {"generation_config.json": b'{"eos_token_id": 3}'}])
def test_a_saved_copy_brings_its_stop_ids(hub, push, demo_tokenizer, tmp_path, there):
    demo_tokenizer("velqora").save_pretrained(tmp_path / "saved")
    repo = hub.add("me/model", there)

    push(tmp_path / "saved")

    assert sorted(json.loads(repo.files()["generation_config.json"])["eos_token_id"]) == [3, 5, 6]
