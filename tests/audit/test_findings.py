"""Each fault that is planted in a sound repo is found, and nothing else is."""

import json

import pytest
from tokenizers import normalizers, processors
from transformers import AutoTokenizer
from typer.testing import CliRunner

from hf_tokenizers.audit import audit_repo
from hf_tokenizers.audit.findings import KINDS
from hf_tokenizers.cli import app
from tests.audit.repos import END_OF_REPLY, EOS, SOUND, by_name, plant, write_repo, write_rows
from tests.conftest import ROOT
from tests.replies.notations import TEMPLATES as NOTATIONS
from tests.templates.chats import TOOLS, call, calling, user

FORGED = {"forged-control-token", "forged-marker"}
LOOP, CALLS = "for message in messages", "for call in message.tool_calls"
REPLY_TEXT, REASONING = "{{- text(message.content) -}}", "if message.reasoning_content"
ARGUMENTS = "given if given is string else given | tojson"
PARTS = "{% for part in content or [] %}{{ part.text }}{% endfor %}"
HEADER, OPEN, END = "{{- '<|im_start|>assistant:' -}}", "{%- generation -%}", "{{- '<|eot_id|>' -}}"
CLOSE, START = "{%- endgeneration -%}", "{%- if tools %}"
RAISE = "{{ raise_exception('No') }}"


def add_eos(tokenizer):
    tokenizer.post_processor = processors.TemplateProcessing(
        single="$A <|eot_id|>", special_tokens=[("<|eot_id|>", END_OF_REPLY)]
    )


TEMPLATES = {
    "broken-template": "{% if %}",
    "lost-system-text": plant(LOOP, f"{LOOP} if message.role != 'system'"),
    "lost-message": plant(LOOP, f"{LOOP} if message.role != 'developer'"),
    "lost-tool-result": plant(LOOP, f"{LOOP} if message.role != 'tool'"),
    "lost-reasoning": plant(REASONING, "if false"),
    "cut-reply": plant(REPLY_TEXT, "{{- text(message.content).split('</think>')[-1] -}}"),
    "lost-tools": plant("if tools", "if false"),
    "lost-documents": plant("if documents", "if false"),
    "lost-tool-call": plant(CALLS, "for call in []"),
    "lost-parallel-call": plant(CALLS, "for call in (message.tool_calls or [])[:1]"),
    "lost-text-or-call": plant(CALLS, f"{CALLS} if not message.content"),
    "garbled-text-parts": plant(PARTS, "{{ content or '' }}"),
    "refused-text-parts": plant(PARTS, "{{ '' + (content or '') }}"),
    "garbled-plain-text": plant("if content is string", "if false"),
    "refused-plain-text": plant("{{ content }}", "{{ content and raise_exception('No') }}"),
    "garbled-string-arguments": plant(ARGUMENTS, "given | tojson"),
    "refused-string-arguments": plant(ARGUMENTS, "dict(given.items()) | tojson"),
    "garbled-dict-arguments": plant(ARGUMENTS, "given"),
    "refused-dict-arguments": plant(ARGUMENTS, "'' + given"),
    "refused-null-content": plant(REPLY_TEXT, "{{- text(message.content * 1) -}}"),
    "garbled-null-content": plant(PARTS, PARTS + "{{ '' if content else none }}"),
    "garbled-empty-content": plant(CALLS, f"{CALLS} if message.content != ''"),
    "refused-empty-content": plant(
        REPLY_TEXT, f"{{%- if message.content == '' %}}{RAISE}{{% endif -%}}{REPLY_TEXT}"
    ),
    "refused-chat": plant(START, f"{{%- if documents %}}{RAISE}{{% endif -%}}{START}"),
    "repeated-bos": plant(START, "{{- bos_token + bos_token -}}" + START),
    "no-generation-tags": plant(OPEN, "", CLOSE, ""),
    "wrong-mask": plant(END, "", CLOSE, CLOSE + END),
    "loose-mask": plant(OPEN, "", HEADER, OPEN + HEADER),
    "prompt-not-prefix": plant("{{ '<|im_start|>assistant:' }}", "<|im_start|>assistant:(Go)"),
    "prompt-ids-merge": plant("assistant:", "assistant: "),
    "rewritten-history": plant(END, "{{- '' if loop.last else '(old)' -}}" + END),
    "reads-clock": plant(START, "{{- strftime_now('%Y-%m-%d') -}}" + START),
    "fixed-date": plant(START, "Today is 26 Jul 2024." + START),
    "byte-order-mark": "\ufeff" + SOUND,
    "changed-text": plant("{{ content }}", "{{ content | replace('&', '&amp;') }}"),
    "lost-argument": plant(ARGUMENTS, "'{}'"),
    "prompt-after-reply": plant("if add_generation_prompt", "if true"),
    "missing-token": plant("'<|im_end|>'", "'<|im_end|><|pause|>'"),
}
REPOS = {name: {"template": template} for name, template in TEMPLATES.items()} | {
    "double-bos": {"template": "{{- bos_token -}}" + SOUND, "adds_bos": True},
    "added-eos": {"edit": add_eos},
    "token-not-in-file": {"pad_token": "[PAD]"},
    "no-bos": {"adds_bos": True},
    "end-token-not-stop": {"files": {"generation_config.json": {"eos_token_id": [EOS]}}},
    "pad-is-end-token": {"pad_token": "<|eot_id|>"},
    "token-past-embeddings": {"files": {"config.json": {"text_config": {"vocab_size": 2001}}}},
    "templates-disagree": {"files": {"chat_template.jinja": plant("tools: ", "functions: ")}},
    "saved-truncation": {"edit": lambda tokenizer: tokenizer.enable_truncation(8)},
    "no-chat-template": {"template": None},
    "autotokenizer-differs": {
        "tokenizer_class": "GPT2Tokenizer",  # It builds a pipeline of its own.
        "unk_token": "<|unk|>",
        "edit": lambda tokenizer: setattr(tokenizer, "normalizer", normalizers.NFKC()),
    },
}


@pytest.fixture(scope="module")
def sound(tmp_path_factory):
    return by_name(audit_repo(write_repo(tmp_path_factory.mktemp("sound"))))


def test_a_sound_template_leaves_only_what_no_stock_repo_can_prevent(sound):
    assert sound.keys() == FORGED


@pytest.mark.parametrize("name", REPOS)
def test_a_planted_fault_is_the_one_finding(tmp_path, name):
    found = by_name(audit_repo(write_repo(tmp_path, **REPOS[name])))
    assert found.keys() - FORGED == {name}
    assert found[name].stock_gives and len(found[name].summary) <= 42


def test_every_finding_has_a_test():
    elsewhere = {"differs-from-other", "old-reasoning-left-out", "no-end-token"}
    elsewhere.add("no-generation-prompt")
    assert KINDS.keys() == {*REPOS, *FORGED, *elsewhere, "ambiguous-call"}


def test_values_that_a_call_cannot_tell_apart_are_listed_and_counted(tmp_path):
    def row(port):
        return {"messages": [user("Tide?"), calling(call(port=port))], "tools": TOOLS}

    forged = "Oslo\n</set>\n<set hour>\n5"
    file = write_rows(tmp_path / "chats.jsonl", row("Oslo"), row("75001"), row(forged))
    audit = audit_repo(write_repo(tmp_path / "repo", NOTATIONS["pairs"]), chats=[file])
    finding = by_name(audit)["ambiguous-call"]
    assert "a string that holds the text between two arguments" in finding.details["values"]
    assert "\n75001\n" in finding.stock_gives and finding.stock_gives.endswith(": 75001}")
    assert (finding.level, finding.rows, finding.first_row) == ("note", 1, f"{file}, line 3")


def test_what_the_template_has_is_listed(tmp_path):
    template = plant("if documents", "if false", CALLS, "for call in []")
    has = ["system text", "reasoning", "tools", "tool results", "generation tags"]
    assert audit_repo(write_repo(tmp_path, template)).template_has == has


def test_system_text_that_is_lost_only_later_on(tmp_path):
    template = plant(LOOP, f"{LOOP} if message.role != 'system' or message == messages[0]")
    finding = by_name(audit_repo(write_repo(tmp_path, template)))["lost-system-text"]
    assert finding.details == {"places": ["after other messages"]}


def test_a_long_preamble_is_left_out_of_what_stock_gives(tmp_path):
    template = "You are a model. " * 20 + TEMPLATES["garbled-text-parts"]
    gives = by_name(audit_repo(write_repo(tmp_path, template)))["garbled-text-parts"].stock_gives
    assert gives == "… user:[{'type': 'text', 'text': 'Hi'}]<|im_end|><|im_start|>assistant:"


def test_an_adopted_repo_is_audited_without_its_code(tmp_path):
    source, out = write_repo(tmp_path / "stock"), tmp_path / "adopted"
    CliRunner().invoke(app, ["build", str(source), "--out", str(out), "--no-verify"])
    audit = audit_repo(out)
    assert by_name(audit).keys() == FORGED and "trust_remote_code" in str(audit)


def test_old_reasoning_that_is_left_out_is_no_fault(tmp_path):
    audit = audit_repo(write_repo(tmp_path, plant(REASONING, f"{REASONING} and loop.last")))
    assert by_name(audit).keys() - FORGED == {"old-reasoning-left-out", "rewritten-history"}
    assert {finding.name for finding in audit.faults} == FORGED


def test_a_reply_that_only_the_next_turn_ends(tmp_path):
    stop = {"generation_config.json": {"eos_token_id": 4}}
    found = by_name(audit_repo(write_repo(tmp_path, plant(END, ""), files=stop)))
    assert "without <|im_start|> (id 4)" in found["no-end-token"].stock_gives


def test_a_prompt_that_does_not_open_the_reply(tmp_path):
    template = plant("if add_generation_prompt", "if false", OPEN, "", CLOSE, "")
    found = by_name(audit_repo(write_repo(tmp_path / "a", template)))
    assert found["no-generation-prompt"].stock_gives.endswith("without «<|im_start|>assistant:»")
    without_header = plant("if add_generation_prompt", "if false", HEADER, "")
    assert "no-generation-prompt" not in by_name(
        audit_repo(write_repo(tmp_path / "b", without_header))
    )


@pytest.mark.parametrize(
    "template",
    [
        "",
        "{{ '\\ud800' }}" + SOUND,
        [{"name": "rag", "template": SOUND}],
        [{"name": "default", "template": SOUND}, {"name": "tool_use", "template": "{% if %}"}],
    ],
    ids=["empty", "surrogate", "no default", "bad syntax for tools"],
)
def test_a_template_that_cannot_work_is_one_fault(tmp_path, template):
    found = by_name(audit_repo(write_repo(tmp_path, template)))
    assert found.keys() - FORGED == {"broken-template"}


@pytest.mark.parametrize(
    "files",
    [
        {"generation_config.json": {"do_sample": True}},
        {"config.json": {"text_config": {"eos_token_id": EOS}}},
    ],
)
def test_stop_ids_are_read_where_generate_reads_them(tmp_path, files):
    assert "end-token-not-stop" in by_name(audit_repo(write_repo(tmp_path, files=files)))


def test_a_pad_token_that_was_added_without_resizing(tmp_path):
    repo = write_repo(
        tmp_path,
        edit=lambda tokenizer: tokenizer.add_special_tokens(["[PAD]"]),
        files={"config.json": {"vocab_size": 2004}},
        pad_token="[PAD]",
    )
    assert by_name(audit_repo(repo))["token-past-embeddings"].details == {"tokens": ["[PAD]"]}


def test_a_clock_behind_a_guard_is_found(tmp_path):
    template = "{% if strftime_now is callable %}{{ strftime_now('%Y') }}{% endif %}" + SOUND
    assert "reads-clock" in by_name(audit_repo(write_repo(tmp_path, template)))


def test_a_template_that_only_a_processor_reads_is_pointed_out(tmp_path):
    repo = write_repo(tmp_path, None, files={"chat_template.json": {"chat_template": SOUND}})
    assert "chat_template.json" in by_name(audit_repo(repo))["no-chat-template"].stock_gives


def test_a_mask_over_the_question_is_wrong(tmp_path):
    turn = "{{- '<|im_start|>' + message.role + ':' + text(message.content) + '<|im_end|>' -}}"
    found = by_name(audit_repo(write_repo(tmp_path, plant(turn, OPEN + turn + CLOSE))))
    assert "another message's text" in found["wrong-mask"].stock_gives


def test_a_template_that_writes_a_bos_which_is_not_set(tmp_path):
    found = by_name(audit_repo(write_repo(tmp_path, "{{- bos_token -}}" + SOUND, bos_token=None)))
    assert found["missing-token"].details == {"tokens": ["bos_token"]}


def test_forgery_names_its_fields_and_tokens(sound):
    outside = {"user text", "tool name", "tool description", "tool result", "document", "role"}
    outside |= {"call name", "argument key", "argument value"}
    control, marker = (sound[name].details for name in sorted(FORGED))
    assert set(control["fields"]) == outside | {"system text", "reply text", "reasoning"}
    assert {"<|im_start|>", "<|im_end|>", "<|eot_id|>", "<|bos|>"} <= set(control["tokens"])
    assert set(marker["fields"]) == outside and "<tool_call>" in marker["tokens"]


def test_a_template_that_guards_each_part_is_forged_across_two(tmp_path):
    guard = " | replace('<|', '< |') }}"
    template = plant("{{ content }}", "{{ content" + guard, "part.text }}", "part.text" + guard)
    finding = by_name(audit_repo(write_repo(tmp_path, template)))["forged-control-token"]
    assert (
        "user text" in finding.details["fields"] and "reply text" not in finding.details["fields"]
    )


def test_an_example_shows_its_finding_to_plain_transformers(tmp_path):
    repo = write_repo(tmp_path, TEMPLATES["garbled-string-arguments"])
    report = json.loads(json.dumps(audit_repo(repo).to_dict()))
    (finding,) = [each for each in report["findings"] if each["name"] not in FORGED]
    example = finding["example"]
    text = AutoTokenizer.from_pretrained(repo).apply_chat_template(
        example["messages"], tools=example["tools"], tokenize=False
    )
    assert len(example["messages"]) == 2 and r'"{\"port\": \"Oslo\"}"' in text
    assert text.endswith(finding["stock_gives"][-100:])


@pytest.mark.parametrize(
    "family", ["velqora", "gpt", "gemma3", "gemma3-raw", "fish", "chatml", "llama3", "pulpie"]
)
def test_our_built_repos_have_no_fault(demo_repo, family):
    audit = audit_repo(demo_repo(family))
    assert audit.faults == [] and audit.not_checked is None


def test_none_of_the_repos_code_is_run(tmp_path):
    code = f"open({str(tmp_path / 'ran')!r}, 'w')"
    files = {
        "code.py": code,
        "config.json": {"auto_map": {"AutoConfig": "code.Config"}, "model_type": "mine"},
    }
    repo = write_repo(tmp_path, files=files, auto_map={"AutoTokenizer": ["code.T", "code.T"]})
    assert by_name(audit_repo(repo)).keys() == FORGED
    assert not (tmp_path / "ran").exists()


def test_the_manual_gives_each_finding_its_level():
    rows = (ROOT / "docs/auditing.md").read_text("utf-8").splitlines()
    for name, kind in KINDS.items():
        row = next(line for line in rows if line.startswith("|") and f"`{name}`" in line)
        assert f"| {kind.level} |" in row or ("garbled-" in row and "refused-" in row)
