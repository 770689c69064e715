import io
import json
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from importlib.metadata import version

import pytest

from hf_tokenizers import cli
from hf_tokenizers.cli import running
from hf_tokenizers.cli.publish_script import run_publish
from tests.publishing.folders import ROOT
from tests.publishing.stand_in import serve_hub

hub = pytest.fixture(serve_hub, name="hub")

CHAT = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
# Runs commands in one process, with PyTorch installed as far as any import can tell.
WATCH_IMPORTS = """
import json, sys
from hf_tokenizers.cli import main
for sys.argv[1:] in json.loads(sys.argv[1]):
    try:
        main()
    except SystemExit as status:
        assert not status.code, sys.argv
print(json.dumps([name for name, module in sys.modules.items() if module]))
"""


@pytest.fixture
def run(monkeypatch, capsys, tmp_path):
    """Run a command in this process, in an empty folder. Returns its status, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(running, "_quieten_libraries", lambda: None)  # It would reach other tests.

    def run(*arguments, main=cli.main):
        monkeypatch.setattr(sys, "argv", ["hf-tokenizers", *map(str, arguments)])
        with pytest.raises(SystemExit) as status:
            main()
        return status.value.code, *capsys.readouterr()

    return run


def list_imports(commands, folder):
    (folder / "torch.py").write_text("raise SystemExit('PyTorch was imported')")
    process = subprocess.run(
        [sys.executable, "-c", WATCH_IMPORTS, json.dumps(commands, default=str)],
        cwd=folder,
        env={**os.environ, "PYTHONPATH": os.pathsep.join([str(folder), str(ROOT)])},
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stderr
    return set(json.loads(process.stdout.splitlines()[-1]))


def test_help_imports_nothing_slow(tmp_path):
    names = ("train", "build", "verify", "push", "inspect", "encode")

    imported = list_imports([["--help"], *([name, "--help"] for name in names)], tmp_path)

    assert not imported & {"transformers", "tokenizers", "huggingface_hub", "numpy", "pyarrow"}


@pytest.mark.integration
def test_no_command_imports_pytorch(hub, tmp_path):
    (tmp_path / "chats.jsonl").write_text(json.dumps({"messages": CHAT}))
    commands = [
        ["train", "velqora", "chats.jsonl", "--out", "words", "--vocab-size", "300"],
        ["build", "velqora", "--source", "words", "--out", "repo"],
        ["verify", "repo", "--chats", "chats.jsonl"],
        ["push", "repo", "me/model"],
        ["inspect", "me/model", "chats.jsonl"],
        ["encode", "repo", "chats.jsonl", "--out", "data", "--workers", "1"],
    ]

    imported = list_imports(commands, tmp_path)

    assert "transformers" in imported and "torch" not in imported


@pytest.mark.parametrize("family", ["velqora", "gpt"])
def test_training_prints_the_command_that_builds(run, tmp_path, family):
    corpus = ROOT / "hf_tokenizers" / "publishing" / "demo_corpus.txt"
    status, output, _ = run("train", family, corpus, "--out", "my words", "--vocab-size", 500)
    assert status == 0

    status, output, _ = run(*shlex.split(output.partition("Next: hf-tokenizers")[2]), "--no-verify")

    assert status == 0 and "500" in output
    assert (tmp_path / "model_repos" / family / "tokenizer.json").is_file()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("build bert", "bert is not a .toml file"),
        ("build velqora", "velqora has no vocabulary yet"),
        ("build velqora --source ./modle", "./modle: no such file or folder"),
        ("build gemma3", "google/gemma-3-1b-it is not on the Hub"),
        ("build '[red]\x1b[2J'", r"[red]\x1b[2J is not"),
        ("verify .", "not built by hf-tokenizers"),
        ("push ./modle me/model", "modle: no such folder"),
        ("train gemma3 missing.txt --out words", "velqora"),
        ("encode ./modle missing.jsonl", "missing.jsonl"),
    ],
)
def test_an_error_is_one_line_on_stderr(hub, run, command, message):
    status, output, errors = run(*shlex.split(command))

    assert (status, output) == (1, "")
    (line,) = errors.strip().splitlines()
    assert line.startswith("Error: ") and message.lower() in line.lower()


def test_the_publish_script_pushes_nothing_unless_everything_builds(
    hub, run, tmp_path, monkeypatch
):
    def publish(*arguments):
        return run(*arguments, main=lambda: run_publish(tmp_path))

    assert "need --push OWNER" in publish("--demo", "--dry-run")[2]
    status, _, errors = publish("velqora", "gpt", "--push", "me")
    assert status == 1 and errors.count("no vocabulary yet") == 2 and "Nothing was pushed" in errors
    monkeypatch.delenv("HF_TOKEN")
    assert "hf auth login" in publish("--demo", "--push", "me")[2]
    assert hub.requests == [] and not list(tmp_path.glob("*-demo"))


@pytest.mark.integration
def test_the_publish_script_builds_five_demos(tmp_path):
    shutil.copytree(ROOT / "scripts", tmp_path / "scripts")

    process = subprocess.run(
        [sys.executable, "scripts/publish.py", "--demo"], cwd=tmp_path, capture_output=True
    )

    assert process.returncode == 0, process.stderr
    rows = [line.split() for line in process.stdout.decode().splitlines() if " checks" in line]
    assert [row[0] for row in rows] == [
        f"model_repos/{name}-demo" for name in ("velqora", "gpt", "gemma3", "fish", "pulpie")
    ]


@pytest.mark.integration
def test_an_installed_wheel_builds_outside_the_checkout(tmp_path):
    def call(*command):
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        process = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True)
        assert process.returncode == 0, process.stderr
        return process.stdout.decode()

    call(sys.executable, "-m", "venv", "venv")
    python = tmp_path / "venv" / "bin" / "python"
    call(python, "-m", "pip", "wheel", "--no-deps", ROOT)
    call(python, "-m", "pip", "install", "--no-deps", *tmp_path.glob("*.whl"))
    # Lends the dependencies. The path files there, an editable install's among them, stay unread.
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    (packages / "lent.pth").write_text(sysconfig.get_path("purelib"))

    assert str(packages) in call(python, "-c", "import hf_tokenizers; print(hf_tokenizers)")
    assert "checks" in call(python.with_name("hf-tokenizers"), "build", "gpt", "--demo")
    call(python.with_name("hf-tokenizers"), "build", "smollm2", "--no-verify")
    assert (tmp_path / "model_repos" / "gpt-demo" / "tokenization_gpt.py").is_file()


def test_version(run):
    assert run("--version") == (0, f"hf-tokenizers {version('hf-tokenizers')}\n", "")


def test_training_can_skip_bad_rows(run, tmp_path):
    (tmp_path / "a.jsonl").write_text(f"{json.dumps(CHAT)}\n7\n8\n")
    command = "train", "velqora", "a.jsonl", "--out", "words"
    assert run(*command)[0] == run(*command, "--on-error", "ignore")[0] == 1
    status, output, _ = run(*command, "--on-error", "skip")
    assert status == 0 and "a.jsonl, line 2" in output and "Rows skipped: 2." in output


def test_encoding_fails_after_its_report_if_every_row_is_rejected(run, tmp_path, demo_repo):
    (tmp_path / "a.jsonl").write_text("7\n")
    status, output, _ = run("encode", demo_repo("velqora"), "a.jsonl", "--on-error=skip", "--json")
    assert (status, json.loads(output)["rows_rejected"]) == (1, 1)


def test_a_tilde_is_the_home_folder(run, tmp_path, monkeypatch):
    (tmp_path / "a.jsonl").write_text(json.dumps(CHAT))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for command in (
        "train velqora a.jsonl --out ~/words",
        "build velqora --source home/words --no-verify --out ~/repo",
        "encode home/repo a.jsonl --out ~/data",
        "inspect home/repo a.jsonl --html ~/a.html",
    ):
        assert run(*command.split())[0] == 0
    assert sorted(os.listdir("home")) == ["a.html", "data", "repo", "words"]


@pytest.mark.parametrize("command", ["inspect", "encode"])
def test_output_survives_a_narrow_encoding(run, tmp_path, demo_repo, monkeypatch, command):
    (tmp_path / "a.jsonl").write_text(json.dumps(CHAT))
    repo, written = demo_repo("velqora"), io.BytesIO()
    with monkeypatch.context() as patch:
        patch.setattr(sys, "stdout", io.TextIOWrapper(written, "cp1252"))
        assert run(command, repo, "a.jsonl")[0] == 0
        assert rb"\u25" in written.getvalue()
