"""The exported classes derive a reply parser, and save code that does without the package."""

import gc
import json
import subprocess
import sys
import weakref
from importlib.resources import files

import pytest

from hf_tokenizers import TemplateTokenizerFast
from tests.conftest import ROOT
from tests.replies.notations import TEMPLATES
from tests.replies.sampling import call, reply
from tests.templates.corpus import write_stand_in

TEXT = '<tool_call>{"name": "f", "arguments": {"a": 1}}</tool_call>'
MESSAGE = reply(call("f", {"a": 1}))
_WITHOUT_THE_PACKAGE = """
import json, sys
sys.modules["hf_tokenizers"] = None
from transformers import AutoTokenizer
tokenizer = AutoTokenizer.from_pretrained(sys.argv[1], trust_remote_code=True)
print(json.dumps(tokenizer.parse_response(sys.argv[2], prefix="")))
"""


def test_a_subclass_derives_and_saves_a_repo_that_needs_no_package(tmp_path):
    class Mine(TemplateTokenizerFast):
        pass

    tokenizer = Mine.from_pretrained(write_stand_in(TEMPLATES["json"], tmp_path / "stock"))
    assert tokenizer.parse_response(TEXT, prefix="") == MESSAGE
    tokenizer.save_pretrained(tmp_path / "saved")
    command = [sys.executable, "-c", _WITHOUT_THE_PACKAGE, tmp_path / "saved", TEXT]
    assert json.loads(subprocess.check_output(command)) == MESSAGE


def test_registering_an_exported_class_still_saves_the_runtime_alone(adopt, tmp_path):
    TemplateTokenizerFast.register_for_auto_class()
    adopt(TEMPLATES["json"]).save_pretrained(tmp_path)
    runtime = {file.name for file in files("hf_tokenizers.runtime").iterdir()}
    assert {file.name for file in tmp_path.glob("*.py")} <= runtime


def test_importing_the_package_loads_none_of_its_modules():
    code = "import sys, hf_tokenizers; print([m for m in sys.modules if 'hf_tokenizers.' in m])"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert output.strip() == "[]"


def test_what_reads_replies_is_freed_with_its_tokenizer(adopt):
    tokenizer = adopt(TEMPLATES["json"])
    assert tokenizer.parse_response(TEXT, prefix="") == MESSAGE
    assert tokenizer.decode_response(tokenizer.encode("Six.")) == "Six."
    used = [weakref.ref(each) for each in (tokenizer, tokenizer.chat_encoder, tokenizer.vocabulary)]
    del tokenizer
    gc.collect()  # Frees the tokenizer, and with that its entries in the weak dictionaries.
    gc.collect()
    assert [each() for each in used] == [None] * 3


def test_a_token_that_is_added_later_reaches_the_parser(adopt):
    tokenizer = adopt(TEMPLATES["json"], output_size=1)
    assert tokenizer.parse_response(TEXT, prefix="") == MESSAGE
    tokenizer.add_tokens(["kelpie"])
    ids = [tokenizer.convert_tokens_to_ids("kelpie")]
    assert tokenizer.parse_response(ids, prefix="") == reply(content="kelpie")


def test_with_no_chat_template_text_is_streamed_but_not_parsed(adopt):
    tokenizer = adopt(TEMPLATES["json"])
    tokenizer.chat_template = None
    assert "".join(map(tokenizer.stream_response().feed, tokenizer.encode("Six.<|eos|>"))) == "Six."
    assert tokenizer.reply_format is None
    with pytest.raises(ValueError, match="no chat template"):
        tokenizer.parse_response(TEXT, prefix="")
