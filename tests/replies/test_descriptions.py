"""Which description of replies is used, and what a saved repo holds of it."""

import copy
import json
import os
import pickle
import subprocess
from pathlib import Path

import pytest
from transformers import AutoTokenizer

from hf_tokenizers import TemplateTokenizerFast, load
from hf_tokenizers.assembly import tokenizer_classes
from hf_tokenizers.publishing.build import build_repo
from hf_tokenizers.publishing.recipes import find_recipe
from hf_tokenizers.runtime import tokenization_template
from tests.replies.notations import TEMPLATES, chatml
from tests.replies.sampling import call, essence, list_messages, reply, sample, stream
from tests.templates.corpus import write_stand_in

CALL = reply(call("get_tide", {"port": "Brest", "days": 2}))
# Unlike a derived description, it also takes `<call>` for the start of a call.
SOURCE = {
    "defaults": {"role": "assistant"},
    "start_anchor": "<|im_start|>assistant\n",
    "fields": {
        "thinking": {"open": "<think>", "close_pattern": r"</think>\s*"},
        "tool_calls": {
            "open_pattern": r"\s*(?:<tool_call>|<call>)",
            "close": "</tool_call>",
            "repeats": True,
            "content": "json",
            "transform": {"type": "function", "function": "{content}"},
        },
        "content": {"close": "<|im_end|>"},
    },
}


def reads(tokenizer, message, written_by=None):
    each = sample(written_by or tokenizer, message)
    parsed = tokenizer.parse_response(each.ids, prefix=each.prompt, tools=each.tools)
    return essence(parsed) == essence(message)


@pytest.fixture
def derivations(monkeypatch):
    calls, derive = [], tokenizer_classes.derive_reply_format
    monkeypatch.setattr(
        tokenizer_classes, "derive_reply_format", lambda *args: calls.append(1) or derive(*args)
    )
    return calls


def test_a_description_is_derived_once_at_first_use_and_stored_for_a_repo_s_code(
    adopt, derivations, tmp_path
):
    tokenizer = adopt(TEMPLATES["pairs"])
    tokenizer.build_chatml_ids([{"role": "user", "content": "Hi"}])
    unused = pickle.dumps(tokenizer)
    assert not derivations
    assert reads(tokenizer, CALL) and reads(tokenizer, CALL)
    assert pickle.dumps(tokenizer) == unused
    tokenizer.save_pretrained(tmp_path)
    assert reads(AutoTokenizer.from_pretrained(tmp_path, trust_remote_code=True), CALL)
    assert len(derivations) == 1
    assert reads(pickle.loads(unused), CALL) and reads(copy.deepcopy(tokenizer), CALL)


def test_a_built_repo_parses_with_its_own_code_and_without(tmp_path):
    stock, built = write_stand_in(TEMPLATES["pairs"], tmp_path / "stock"), tmp_path / "built"
    build_repo(find_recipe(str(stock)), out=built, verify=False)
    for is_trusted in (True, False):
        tokenizer = AutoTokenizer.from_pretrained(built, trust_remote_code=is_trusted)
        assert reads(tokenizer, CALL | {"reasoning_content": "Hm."}, load(stock))


def test_a_stored_description_is_never_used_for_another_template(adopt, tmp_path):
    adopt(TEMPLATES["json"]).save_pretrained(tmp_path)
    installed = TemplateTokenizerFast.from_pretrained(tmp_path)
    remote = AutoTokenizer.from_pretrained(tmp_path, trust_remote_code=True)
    assert reads(installed, CALL) and reads(remote, CALL)
    installed.chat_template = remote.chat_template = TEMPLATES["pairs"]
    assert reads(installed, CALL)
    assert remote.response_template is None
    with pytest.raises(ValueError, match=r"another chat template.*hf_tokenizers\.load"):
        reads(remote, CALL)
    assert remote.decode_response(remote.encode("a<|im_start|>b<|im_end|>c")) == "a<|im_start|>b"
    remote.save_pretrained(tmp_path / "changed")
    assert reads(TemplateTokenizerFast.from_pretrained(tmp_path / "changed"), CALL)


def test_descriptions_that_version_0_2_0_stored_are_read(tmp_path):
    formats = json.loads(Path(__file__).with_name("formats-0.2.0.json").read_bytes())
    for name, stored in formats.items():
        folder = write_stand_in(TEMPLATES[name], tmp_path / name)
        config = {"reply_format": stored, "response_template": stored["response_template"]}
        for each in (TemplateTokenizerFast, tokenization_template.TemplateTokenizerFast):
            assert reads(each.from_pretrained(folder, **config), CALL)


def test_a_template_that_escapes_a_reply_s_text_is_a_clear_error(adopt, tmp_path):
    tokenizer = adopt(chatml("{{ message.content | tojson }}"))
    with pytest.raises(ValueError, match="escapes or changes the text"):
        tokenizer.parse_response("A", prefix="")
    assert tokenizer.decode_response(tokenizer.encode('"A"<|im_end|>')) == '"A"'
    tokenizer.save_pretrained(tmp_path)
    assert TemplateTokenizerFast.from_pretrained(tmp_path).response_template is None


def test_a_template_assigned_to_a_built_in_format(demo_repo):
    tokenizer = load(demo_repo("chatml"))
    tokenizer.chat_template = TEMPLATES["json"]
    assert reads(tokenizer, CALL | {"reasoning_content": "Hm."})


@pytest.mark.parametrize("name", ["json", "json list", "bare json", "pairs", "channels"])
def test_transformers_reads_the_stored_description_without_our_code(notation, name, tmp_path):
    tokenizer = notation(name)
    tokenizer.save_pretrained(tmp_path)
    stock = AutoTokenizer.from_pretrained(tmp_path, trust_remote_code=False)
    assert not isinstance(stock, TemplateTokenizerFast)
    messages = list_messages(tokenizer)
    assert all(reads(stock, messages[each], tokenizer) for each in ("answer", "call", "nested"))


def test_none_is_stored_that_transformers_would_misread_or_not_need(notation, adopt):
    for tokenizer in (notation("python"), adopt(chatml("{{ message.content }}"))):
        assert tokenizer.reply_format and tokenizer.response_template is None


def test_a_source_s_description_is_used_if_it_survives_the_round_trip(adopt):
    tokenizer = adopt(TEMPLATES["json"], response_template=SOURCE)
    assert tokenizer.response_template == SOURCE
    assert reads(tokenizer, CALL | {"content": "Wait.", "reasoning_content": "Hm."})
    assert reads(tokenizer, list_messages(tokenizer)["control strings"])
    ids = tokenizer.encode('<call>{"name": "f", "arguments": {}}</tool_call><tool_call>{"na')
    expected = reply(call("f", {})) | {"invalid_tool_calls": ['<tool_call>{"na']}
    assert tokenizer.parse_response(ids, prefix="") == stream(tokenizer, ids, "")[0] == expected


@pytest.mark.parametrize("source", [SOURCE, {"fields": {"content": {"close_pattern": "("}}}, "?"])
def test_a_source_s_description_is_replaced_if_it_fails(adopt, source):
    tokenizer = adopt(TEMPLATES["pairs"], response_template=source)
    assert reads(tokenizer, CALL)
    assert tokenizer.response_template not in (source, None)


def test_a_description_that_the_caller_gives_is_used_as_it_is(adopt, tmp_path):
    own = {"start_anchor": "assistant\n", "fields": {"n": {"open": "#", "content": "int"}}}
    tokenizer = adopt(TEMPLATES["json"])
    assert tokenizer.parse_response("#7", own, prefix="") == {"n": 7}
    # transformers' server passes the tokenizer's own description back to it.
    parsed = tokenizer.parse_response("<tool_call>", tokenizer.response_template, prefix="")
    assert parsed["invalid_tool_calls"] == ["<tool_call>"]
    tokenizer.response_template = own
    tokenizer.save_pretrained(tmp_path)
    for each in (tokenizer, TemplateTokenizerFast.from_pretrained(tmp_path)):
        assert each.parse_response("#7", prefix="") == stream(each, "#7", "")[0] == {"n": 7}


_ON_TRANSFORMERS_4 = """
import json, sys
from transformers import AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], trust_remote_code=True)
ids, stream = json.loads(sys.argv[2]), tokenizer.stream_response(stop="x")
try:
    tokenizer.parse_response(ids, prefix="")
except ValueError as error:
    print(json.dumps([tokenizer.decode_response(ids), "".join(map(stream.feed, ids)), str(error)]))
"""


@pytest.mark.integration
def test_transformers_4_shows_the_parts_of_a_reply_apart(notation, tmp_path):
    tokenizer = notation("channels")
    tokenizer.save_pretrained(tmp_path / "repo")
    ids = sample(tokenizer, reply(content="Six.", reasoning="Hm.")).ids
    python, code = os.environ["TRANSFORMERS4_PYTHON"], _ON_TRANSFORMERS_4
    output = subprocess.check_output(
        [python, "-c", code, tmp_path / "repo", json.dumps(ids)],
        env={**os.environ, "HF_MODULES_CACHE": str(tmp_path / "modules")},
    )
    whole, streamed, error = json.loads(output)
    assert whole == tokenizer.decode(ids[:-1]) == streamed + "x."
    assert "needs transformers 5" in error
