import os
import shutil
import signal
from importlib.metadata import version

import pytest
import sentencepiece
from tokenizers import Tokenizer
from transformers import AutoTokenizer

from hf_tokenizers import load
from hf_tokenizers.publishing import build as building
from hf_tokenizers.publishing.build import build_repo
from hf_tokenizers.publishing.installation import undo_killed_build
from hf_tokenizers.publishing.recipes import find_recipe
from hf_tokenizers.publishing.verification import CheckResult, Verification, verify_repo
from tests.publishing.folders import (
    CHATML_TEMPLATE,
    HELLO,
    REFERENCE,
    ROOT,
    build,
    build_from_text,
    copy_folder,
    read_folder,
    read_json,
    update_json,
    write_folder,
)


@pytest.fixture
def inexact_source(tmp_path):
    """A SentencePiece model that squeezes whitespace, so no template can be exact for it."""
    (folder := tmp_path / "inexact").mkdir()
    sentencepiece.SentencePieceTrainer.train(
        input=ROOT / "hf_tokenizers" / "publishing" / "demo_corpus.txt",
        model_prefix=folder / "tokenizer",
        model_type="word",
        vocab_size=200,
        control_symbols=["<|im_start|>", "<|im_end|>"],
        minloglevel=2,
    )
    return folder


@pytest.mark.parametrize("family", ["velqora", "gpt"])
def test_the_same_input_gives_the_same_bytes_wherever_it_lies(family, demo_repo, tmp_path):
    source = copy_folder(REFERENCE / family, tmp_path)

    build(family, tmp_path / "out", source)

    assert read_folder(tmp_path / "out") == read_folder(demo_repo(family))


@pytest.mark.integration
@pytest.mark.parametrize("family", ["gemma3", "fish", "chatml"])
def test_another_process_builds_the_same_bytes(family, demo_repo, tmp_path, run_command):
    run_command("build", family, "--demo", "--no-verify", "--out", tmp_path, PYTHONHASHSEED="7")

    assert read_folder(tmp_path) == read_folder(demo_repo(family))


def test_a_repo_and_its_saved_copy_record_the_version_that_built_it(demo_repo, tmp_path):
    repo = demo_repo("chatml")
    load(repo).save_pretrained(tmp_path)

    config = "tokenizer_config.json"
    for file in (repo / "tokenizer_build.json", repo / config, tmp_path / config):
        assert read_json(file)["hf_tokenizers_version"] == version("hf-tokenizers")


def test_a_rebuild_keeps_nothing_of_the_last_one(demo_repo, tmp_path):
    recipe = 'family = "velqora"\n[format]\nstop_tokens = ["<|im_start|>"]'
    build_from_text(recipe, tmp_path, REFERENCE / "velqora")
    build("velqora", tmp_path / "out", REFERENCE / "velqora")
    assert read_folder(tmp_path / "out") == read_folder(demo_repo("velqora"))

    build("gpt", tmp_path / "out", REFERENCE / "gpt", allow_different_ids=True)
    assert read_folder(tmp_path / "out") == read_folder(demo_repo("gpt"))


@pytest.mark.parametrize("name", ["tokenizer.json", "tokenizer_config.json"])
def test_a_rebuild_mends_a_damaged_build(demo_repo, tmp_path, name):
    out = write_folder(copy_folder(demo_repo("velqora"), tmp_path), {name: "{"})

    build("velqora", out, REFERENCE / "velqora")

    assert read_folder(out) == read_folder(demo_repo("velqora"))


def test_a_rebuild_keeps_an_edited_card_and_sampling_settings(demo_repo, tmp_path):
    out = write_folder(copy_folder(demo_repo("velqora"), tmp_path), {"README.md": "Mine"})
    update_json(out / "generation_config.json", top_k=5)

    built = build("velqora", out, REFERENCE / "velqora")

    assert (out / "README.md").read_text() == "Mine" and "README.md" in built.notes[-1]
    assert read_json(out / "generation_config.json")["top_k"] == 5


def test_a_demo_says_so_and_is_never_a_fallback(tmp_path):
    built = build_repo(find_recipe("llama3"), demo=True, out_parent=tmp_path, verify=False)

    assert built.folder.name == "llama3-demo"
    assert "This is a demo" in (built.folder / "README.md").read_text("utf-8")
    with pytest.raises(ValueError, match=r"no vocabulary yet.*train velqora"):
        build("velqora", tmp_path / "out")
    with pytest.raises(ValueError, match="takes no --source"):
        build("velqora", tmp_path / "out", REFERENCE / "velqora", demo=True)
    assert not (tmp_path / "out").exists()


def test_saved_truncation_and_padding_do_not_reach_the_repo(tmp_path):
    source = Tokenizer.from_file(str(REFERENCE / "velqora" / "tokenizer.json"))
    text = " ".join("abcdefghijklmnopqrstuvwxyz0123")
    expected = source.encode(text, add_special_tokens=False).ids
    source.enable_truncation(8)
    source.enable_padding(length=64)
    source.save(str(tmp_path / "tokenizer.json"))

    out = build("velqora", tmp_path / "out", tmp_path / "tokenizer.json").folder

    ids = load(out).build_chatml_ids([{"role": "user", "content": text}], False)
    assert len(expected) >= 30 and str(expected)[1:-1] in str(ids)
    content = read_json(out / "tokenizer.json")
    assert content["truncation"] is None and content["padding"] is None


def test_prompts_must_equal_those_of_the_sources_template(checkpoint, tmp_path):
    system = "{% if messages[0].role != 'system' %}<|im_start|>system\nBe kind.<|im_end|>\n"
    write_folder(
        checkpoint, {"chat_template.jinja": system + "{{ '' }}{% endif %}" + CHATML_TEMPLATE}
    )

    with pytest.raises(ValueError, match=r"for a prompt.*Be kind.*build SOURCE.*default_system"):
        build("chatml", tmp_path / "out", checkpoint)
    recipe = 'family = "chatml"\n[format]\ndefault_system = "Be kind."'
    assert build_from_text(recipe, tmp_path, checkpoint).notes == []


def test_a_failed_verification_leaves_the_output_alone(checkpoint, stock, tmp_path, monkeypatch):
    failed = Verification([CheckResult("saved copy", "failed", "it differs")], 1, 0)
    monkeypatch.setattr(building, "verify_repo", lambda folder: failed)

    for out in (checkpoint, tmp_path / "new"):
        with pytest.raises(ValueError, match="saved copy: it differs"):
            build("chatml", out, checkpoint, verify=True)
    assert read_folder(checkpoint) == stock[0] and not (tmp_path / "new").exists()


def interfere(monkeypatch, at, action):
    """Run `action` ahead of the rename of that number."""
    replace, calls = os.replace, iter(range(10**6))

    def interfering(origin, target):
        if next(calls) == at:
            action()
        replace(origin, target)

    monkeypatch.setattr(os, "replace", interfering)


@pytest.mark.parametrize("at", [0, 3, 12])
@pytest.mark.parametrize("error", [OSError("No space left"), KeyboardInterrupt()], ids=repr)
def test_a_failure_while_writing_is_undone(checkpoint, stock, monkeypatch, at, error):
    def stop():
        raise error

    interfere(monkeypatch, at, stop)

    with pytest.raises(type(error)):
        build("chatml", checkpoint, checkpoint)
    assert read_folder(checkpoint) == stock[0]
    assert sorted(os.listdir(checkpoint)) == sorted(stock[0])


def test_ctrl_c_while_writing_waits_until_the_folder_is_whole(demo_repo, tmp_path, monkeypatch):
    out, expected = copy_folder(demo_repo("gpt"), tmp_path), read_folder(demo_repo("velqora"))
    interfere(monkeypatch, 5, lambda: signal.raise_signal(signal.SIGINT))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)

    with pytest.raises(KeyboardInterrupt):
        build("velqora", out, REFERENCE / "velqora", allow_different_ids=True)
    signal.signal(signal.SIGINT, previous)
    assert read_folder(out) == expected


@pytest.mark.parametrize("has_config", [True, False])
def test_a_build_killed_at_any_rename_loads_whole_or_not_at_all(
    checkpoint, tmp_path, monkeypatch, has_config
):
    if not has_config:
        (checkpoint / "tokenizer_config.json").unlink()
    before, replace, killed = read_folder(checkpoint), os.replace, []

    def snapshot(origin, target):  # A kill leaves the folder exactly as it is at this moment.
        copy = tmp_path / f"killed-{len(killed)}"
        killed.append(shutil.copytree(checkpoint, copy, copy_function=os.link))
        replace(origin, target)

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", snapshot)
        build("chatml", checkpoint, checkpoint)

    assert len(killed) > 10
    for folder in killed[:-1]:
        visible = {n: c for n, c in read_folder(folder).items() if not n.startswith(".building")}
        if visible != before:
            with pytest.raises(ValueError, match="a build was interrupted"):
                load(folder, "chatml")
        undo_killed_build(folder)
        assert read_folder(folder) == before
    with pytest.raises(ValueError, match="Expecting value"):
        AutoTokenizer.from_pretrained(killed[-1], trust_remote_code=False)
    build("chatml", killed[-1], killed[-1])
    assert read_folder(killed[-1]) == read_folder(checkpoint)


def test_a_build_does_not_undo_one_that_is_running(checkpoint, monkeypatch):
    refusals = []

    def build_meanwhile():
        with pytest.raises(ValueError, match="another build is writing") as refusal:
            build("chatml", checkpoint, checkpoint)
        refusals.append(refusal)

    interfere(monkeypatch, 5, build_meanwhile)

    build("chatml", checkpoint, checkpoint)

    assert len(refusals) == 1
    assert load(checkpoint).family == "chatml" and not list(checkpoint.glob(".building*"))


def test_a_file_or_folder_in_the_way_is_kept(tmp_path):
    write_folder(tmp_path, {"file": "mine", "out/tokenizer.json/notes": "mine"})

    with pytest.raises(ValueError, match="must be a folder"):
        build("velqora", tmp_path / "file", REFERENCE / "velqora")
    with pytest.raises(ValueError, match="is a folder, where a file must go"):
        build("velqora", tmp_path / "out", REFERENCE / "velqora")
    assert list(read_folder(tmp_path).values()) == [b"mine", b"mine"]


def test_an_inexact_conversion_ships_the_slow_class_alone(inexact_source, demo_repo, tmp_path):
    out = copy_folder(demo_repo("gpt"), tmp_path)

    built = build("gpt", out, inexact_source, allow_different_ids=True)

    assert built.class_name == "GPTTokenizer" and not (out / "tokenizer.json").exists()
    assert "chat_template" not in read_json(out / "tokenizer_config.json")
    assert "slow class alone" in built.notes[-2] and "ids differ" in built.notes[-1]
    assert "slow class alone" in (out / "README.md").read_text("utf-8")
    model = sentencepiece.SentencePieceProcessor(str(inexact_source / "tokenizer.model"))
    expected = [3, *model.encode("user\n"), *model.encode("the end"), 4]
    assert load(out).build_chatml_ids([{"role": "user", "content": "the end"}], False) == expected


@pytest.mark.integration
def test_a_slow_only_repo_verifies(inexact_source, tmp_path):
    built = build("gpt", tmp_path / "out", inexact_source, verify=True)

    checks = {result.name: result.status for result in built.verification.checks}
    assert (checks["template without code"], checks["saved copy"]) == ("n/a", "ok")


def test_without_marks_the_pipeline_is_the_sources_and_the_template_refuses(tmp_path):
    out = build_from_text(
        'family = "velqora"\nmarks = false', tmp_path, REFERENCE / "velqora"
    ).folder

    source, built = (read_json(f / "tokenizer.json") for f in (REFERENCE / "velqora", out))
    assert all(built[step] == source[step] for step in ("normalizer", "pre_tokenizer"))
    plain = AutoTokenizer.from_pretrained(out, trust_remote_code=False)
    with pytest.raises(Exception, match="built without"):
        plain.apply_chat_template(HELLO)
    end = plain.convert_tokens_to_ids("<|im_end|>")
    assert load(out).apply_chat_template(HELLO)["input_ids"].count(end) == 1


@pytest.mark.integration
@pytest.mark.parametrize("family", ["velqora", "gpt", "gemma3-raw", "fish", "pulpie"])
def test_a_repo_without_marks_verifies(tmp_path, family):
    built = build_from_text(f'family = "{family}"\nmarks = false', tmp_path, demo=True, verify=True)

    details = {result.name: result.detail for result in built.verification.checks}
    assert ("would need marks" in details["template without code"]) == (family != "pulpie")


@pytest.mark.integration
@pytest.mark.parametrize("name", ["gemma3", "qwen3", "llama3", "fish", "pulpie", "smollm2"])
def test_a_real_vocabulary_verifies(real_repo, name):
    verification = verify_repo(real_repo(name), random_cases=40)

    assert verification.failures == []
    assert sum(result.status == "ok" for result in verification.checks) >= 6
