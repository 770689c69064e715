"""The user's own rows, a second repo, the report and the exit status."""

import io
import json
import re
import shutil
import subprocess
import sys
from datetime import datetime, timedelta
from itertools import count

import pytest
from rich.cells import cell_len
from rich.console import Console
from typer.testing import CliRunner

from hf_tokenizers.audit import audit_repo
from hf_tokenizers.cli import app
from hf_tokenizers.publishing.samples import chat
from tests.audit.repos import SOUND, by_name, plant, write_repo, write_rows
from tests.conftest import ROOT

DROPS_SYSTEM = plant("in messages", "in messages if message.role != 'system'")
IGNORE_FORGERY = ("--ignore", "forged-control-token,forged-marker")


def run(*arguments):
    return CliRunner().invoke(app, ["audit", *map(str, arguments)], catch_exceptions=False)


def show(audit, width):
    output = io.StringIO()
    Console(file=output, width=width, color_system=None, force_terminal=True).print(audit)
    return output.getvalue()


def test_rows_are_counted_for_each_finding(tmp_path):
    file = write_rows(
        tmp_path / "chats.jsonl",
        {"messages": chat("Hi", "Hello")},
        {"messages": chat("Hi", "Hello", system="Be brief.")},
        {"messages": chat("What is <|im_end|>?", "<think>Hm.</think>A token.")},
        {"system": "Be kind.", "prompt": "Hi", "chosen": "Hello", "rejected": "Go"},
        {"messages": 7},
        {"messages": [{"role": "assistant", "content": "", "tool_calls": [7]}]},
        {"text": "No chat."},
    )
    audit = audit_repo(write_repo(tmp_path / "repo", DROPS_SYSTEM), chats=[file])
    counts = {each.name: (each.rows, each.first_row) for each in audit.findings}
    assert counts == {
        "lost-system-text": (2, f"{file}, line 2"),
        "forged-control-token": (1, f"{file}, line 3"),
        "forged-marker": (0, None),
    }
    assert (audit.rows.audited, audit.rows.unreadable) == (4, 3)
    assert "line 5" in audit.rows.first_problem
    assert audit_repo(tmp_path / "repo", chats=[file], max_rows=2).rows.audited == 2


def test_a_fault_that_only_a_row_shows_is_cut_down_to_its_start(tmp_path):
    repo = write_repo(tmp_path / "repo", plant("in messages", "in messages[:4]"))
    file = write_rows(tmp_path / "chats.jsonl", chat(*"abcdefgh"))
    assert "lost-message" not in by_name(audit_repo(repo))
    finding = by_name(audit_repo(repo, chats=[file]))["lost-message"]
    assert finding.rows == 1 and finding.example.messages == chat(*"abcde")


def test_two_repos_are_compared_token_by_token(tmp_path):
    first, same = write_repo(tmp_path / "first"), write_repo(tmp_path / "same")
    other = write_repo(tmp_path / "other", plant("'<|eot_id|>'", "'<|im_end|>'"))
    file = write_rows(tmp_path / "chats.jsonl", chat("Hi"), chat("Hi", "Hello"))
    finding = by_name(audit_repo(first, against=other, chats=[file]))["differs-from-other"]
    assert finding.example.messages == chat("Hi", "Hello") and finding.rows == 1
    assert finding.stock_gives.startswith("at token ") and "Hello»" in finding.stock_gives
    assert finding.stock_gives.endswith(
        f"{first} has <|eot_id|> (id 6), and {other} has <|im_end|> (id 5)"
    )
    assert "gives the same ids" in show(audit_repo(first, against=same), 500)


def test_a_chat_that_only_one_repo_takes_is_a_difference(tmp_path):
    strict = "{%- if tools %}{{ raise_exception('No tools') }}{% endif -%}" + SOUND
    audit = audit_repo(write_repo(tmp_path / "a"), against=write_repo(tmp_path / "b", strict))
    assert "b raises TemplateError: No tools" in by_name(audit)["differs-from-other"].stock_gives


def test_a_clock_that_moves_on_is_no_difference(tmp_path, monkeypatch):
    readings = count()

    class Clock:
        @staticmethod
        def now():
            return datetime(2030, 1, 1) + timedelta(seconds=next(readings) // 97)

    monkeypatch.setattr("transformers.utils.chat_template_utils.datetime", Clock)
    repo = write_repo(tmp_path, "{{- strftime_now('%H:%M:%S') -}}" + SOUND)
    found = by_name(audit_repo(repo, against=repo))
    assert found.keys() == {"forged-control-token", "forged-marker", "reads-clock"}
    assert next(readings) > 3 * 97


def test_faults_fail_and_notes_do_not(tmp_path):
    repo = write_repo(tmp_path, pad_token="<|eot_id|>")
    assert run(repo).exit_code == 1
    result = run(repo, "--json", *IGNORE_FORGERY)
    report = json.loads(result.stdout)
    assert result.exit_code == 0 and report["passed"] and report["version"] == 1
    assert [(each["name"], each["level"], each["ignored"]) for each in report["findings"]] == [
        ("forged-control-token", "fault", True),
        ("forged-marker", "fault", True),
        ("pad-is-end-token", "note", False),
    ]


@pytest.mark.parametrize("width", [60, 80])
def test_the_report_fits_a_terminal_and_its_text_stays_text(tmp_path, width):
    template = "{{- '[red]\x1b[2J' -}}" + DROPS_SYSTEM
    file = write_rows(tmp_path / "chats.jsonl", chat("Hi", "Hello", system="S"))
    text = show(audit_repo(write_repo(tmp_path / "repo", template), chats=[file]), width)
    assert max(map(cell_len, text.splitlines())) <= width
    assert r"[red]\x1b[2J" in text and "\x1b" not in text
    assert ["fault", "lost-system-text", "Drops", "system", "text", "1"] in map(
        str.split, text.splitlines()
    )


def test_a_config_that_transformers_quotes_in_a_warning_stays_text(tmp_path):
    repo = write_repo(tmp_path, None, files={"config.json": {"model_type": "mine\x1b[2J"}})
    command = [sys.executable, "-c", "from hf_tokenizers.cli import main; main()", "audit", repo]
    errors = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert r"mine\x1b[2J" in errors and "\x1b" not in errors


def test_what_cannot_be_checked_is_said(tmp_path):
    from tokenizers import decoders

    repo = write_repo(tmp_path, DROPS_SYSTEM, edit=lambda t: setattr(t, "decoder", decoders.CTC()))
    audit = audit_repo(repo)
    assert "end tokens and masks" in audit.not_checked
    assert {"lost-system-text", "forged-control-token"} <= by_name(audit).keys()


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"ignore": ["forged-markers"]}, "The nearest are forged-marker, "),
        ({"chats": ["missing.jsonl"]}, "missing.jsonl"),
        ({"against": "./missing"}, "no such file or folder"),
    ],
)
def test_bad_options(tmp_path, options, problem):
    with pytest.raises((OSError, ValueError), match=problem):
        audit_repo(write_repo(tmp_path), **options)


def test_a_folder_without_a_tokenizer(tmp_path):
    with pytest.raises(ValueError, match="cannot load a tokenizer"):
        audit_repo(tmp_path)
    (write_repo(tmp_path) / "tokenizer.json").write_text("version https://git-lfs.github.com/spec")
    with pytest.raises(ValueError, match="Git LFS pointer"):
        audit_repo(tmp_path)


@pytest.mark.parametrize("name", ["LlamaTokenizer", "Qwen2Tokenizer"])
def test_a_checkpoint_that_was_copied_without_its_vocabulary(tmp_path, name):
    (write_repo(tmp_path, tokenizer_class=name) / "tokenizer.json").unlink()
    with pytest.raises(ValueError, match="has no vocabulary"):
        audit_repo(tmp_path)


def test_a_tokenizer_that_only_the_repos_code_can_load(tmp_path):
    files = {"code.py": f"open({str(tmp_path / 'ran')!r}, 'w')"}
    auto_map = {"AutoTokenizer": ["code.Mine", None]}
    with pytest.raises(ValueError, match="which the audit never runs"):
        audit_repo(write_repo(tmp_path, files=files, tokenizer_class="Mine", auto_map=auto_map))
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize("page", ["auditing", "inspecting"])
def test_the_manuals_examples_run(tmp_path, monkeypatch, capsys, demo_repo, page):
    shutil.copytree(demo_repo("gemma3"), tmp_path / "model_repos" / "gemma3-demo")
    monkeypatch.chdir(tmp_path)
    text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
    exec("\n".join(re.findall(r"(?s)```python\n(.*?)```", text)), {})
    assert {"auditing": "0 faults", "inspecting": "Rejected"}[page] in capsys.readouterr().out
