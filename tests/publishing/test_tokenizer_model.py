"""The `tokenizer.model` that llama.cpp's converter reads."""

import json
import re

import pytest
from sentencepiece import SentencePieceProcessor
from tokenizers import Tokenizer

from hf_tokenizers.assembly.sentencepiece_export import export_sentencepiece
from scripts.fetch_test_vocabularies import fetch
from tests.publishing.folders import REFERENCE, ROOT, build, copy_folder, write_folder

GPT_MODEL = (REFERENCE / "gpt" / "sentencepiece.model").read_bytes()
PARAGRAPHS = re.split(r"\n\n+", (ROOT / "LICENSE").read_text("utf-8").replace("   ", "").strip())


def assert_same_ids(model, backend):
    texts = [paragraph.strip() for paragraph in PARAGRAPHS]
    expected = [backend.encode(text, add_special_tokens=False).ids for text in texts]
    assert len(texts) > 20 and SentencePieceProcessor(model_proto=model).encode(texts) == expected


def test_a_gpt_repo_holds_its_model_under_that_name(demo_repo):
    assert (demo_repo("gpt") / "tokenizer.model").read_bytes() == GPT_MODEL


def test_a_source_without_one_gets_one_with_the_same_ids(demo_repo):
    repo = demo_repo("gemma3")

    backend = Tokenizer.from_file(str(repo / "tokenizer.json"))
    assert_same_ids((repo / "tokenizer.model").read_bytes(), backend)


def test_the_sources_own_is_kept_unless_it_is_another_vocabularys(demo_repo, tmp_path):
    source = copy_folder(demo_repo("gemma3"), tmp_path)
    derived = (source / "tokenizer.model").read_bytes()
    own = derived + b"\x22\x00"  # An empty self-test record tells it from a derived one.

    for number, (given, expected) in enumerate([(own, own), (GPT_MODEL, derived)]):
        write_folder(source, {"tokenizer.model": given})
        out = build("gemma3", tmp_path / str(number), source).folder
        assert (out / "tokenizer.model").read_bytes() == expected


def test_none_is_made_that_would_give_other_ids(demo_repo, tmp_path):
    content = json.loads((demo_repo("gemma3") / "tokenizer.json").read_bytes())
    content["normalizer"]["normalizers"].append({"type": "Lowercase"})

    assert export_sentencepiece(Tokenizer.from_str(json.dumps(content)), tmp_path) is None
    assert not (demo_repo("chatml") / "tokenizer.model").exists()


@pytest.mark.integration
@pytest.mark.parametrize("name", ["gemma3", "llama2"])
def test_a_real_vocabulary_gets_one_with_the_same_ids(name):
    backend = Tokenizer.from_file(str(fetch(name) / "tokenizer.json"))

    assert_same_ids(export_sentencepiece(backend, fetch(name)), backend)
