"""A repo loads as our class when trusted and as a plain one when not, wherever it ends up."""

import json
import os
import shutil
import subprocess
from functools import cache
from pathlib import Path

import pytest
from tokenizers import Tokenizer

from hf_tokenizers.publishing.samples import chat
from tests.consumers.chats import Vendor
from tests.consumers.loading_probe import PLAIN_TEXT
from tests.publishing.folders import read_code

pytestmark = pytest.mark.integration

CLASSES = {
    "velqora": "VelqoraTokenizerFast",
    "gpt": "GPTTokenizerFast",
    "gemma3": "Gemma3TokenizerFast",
    "gemma3-raw": "Gemma3TokenizerFast",
    "fish": "FishTokenizerFast",
    "pulpie": "PulpieTokenizerFast",
    "chatml": "ChatTokenizerFast",
    "llama3": "ChatTokenizerFast",
}
PLAIN_CLASSES = {4: "PreTrainedTokenizerFast", 5: "TokenizersBackend"}
# transformers 5 overrules the stated class for qwen2, phi3 and modernbert, has a backend of its
# own for mistral, and does not know the last.
MODEL_TYPES = ["llama", "gpt2", "t5", "qwen2", "phi3", "modernbert", "mistral", "house_model"]
BESIDE_MODELS = [(family, kind) for family in ("velqora", "gpt") for kind in MODEL_TYPES] + [
    ("gemma3", "gemma3_text"),
    ("fish", "qwen3"),
    ("pulpie", "eurobert"),
    ("chatml", "qwen2"),
    ("llama3", "llama"),
]
CHAT = chat(" What do <|im_end|>, <end_of_turn>, <|eot_id|> and <|sep|> mean?", "\nEnds. 🦊")


@pytest.fixture(scope="module")
def probe(pythons, tmp_path_factory):
    """Run jobs in one new process, which has seen no repo's code before."""

    def run(version, jobs):
        scratch = tmp_path_factory.mktemp("probe")
        files = scratch / "jobs.json", scratch / "results.json"
        jobs = {name: {**job, "chat": CHAT, "version": version} for name, job in jobs.items()}
        files[0].write_text(json.dumps(jobs, default=str))
        subprocess.run(
            [pythons[version], Path(__file__).with_name("loading_probe.py"), *files],
            env={**os.environ, "HF_HUB_OFFLINE": "1", "HF_MODULES_CACHE": str(scratch / "code")},
            stdin=subprocess.DEVNULL,
            check=True,
        )
        return json.loads(files[1].read_bytes())

    return run


@pytest.fixture(scope="module")
def first_load(probe, demo_repo, tmp_path_factory):
    """Under one version, load each repo alone and beside models, and save it."""

    @cache
    def run(version):
        root = tmp_path_factory.mktemp(f"v{version}")
        jobs = {name: {"folder": demo_repo(name), "save_to": root / name} for name in CLASSES}
        for family, model_type in BESIDE_MODELS:
            folder = shutil.copytree(demo_repo(family), root / f"{family}-{model_type}")
            (folder / "config.json").write_text(json.dumps({"model_type": model_type}))
            jobs[folder.name] = {"folder": folder}
        return root, probe(version, jobs)

    return run


@pytest.fixture(scope="module")
def second_load(probe, first_load):
    """Under one version, load what each version saved, now a checkpoint with a model's config."""

    @cache
    def run(version):
        folders = {f"{n}-{by}": first_load(by)[0] / n for n in CLASSES for by in (4, 5)}
        for folder in folders.values():
            (folder / "config.json").write_text(json.dumps({"model_type": "qwen2"}))
        return probe(version, {name: {"folder": folder} for name, folder in folders.items()})

    return run


@pytest.fixture
def check(demo_repo, demo_tokenizer):
    """Compare a probe's result with the built `tokenizer.json` and the installed builder."""

    def compare(result, family, version):
        assert result.get("error") is None
        installed = demo_tokenizer(family)
        engine = Tokenizer.from_file(str(demo_repo(family) / "tokenizer.json"))
        stored, plain_ids = json.loads(engine.to_str()), engine.encode(PLAIN_TEXT).ids
        ids = installed.build_chatml_ids(CHAT, add_generation_prompt=False)
        expected = {
            "size": engine.get_vocab_size(),
            "call": {"input_ids": plain_ids, "attention_mask": [1] * len(plain_ids)},
            "steps": [stored[step] for step in ("normalizer", "pre_tokenizer", "decoder")],
            "merges": len(stored["model"]["merges"]),
            "special": [installed.bos_token, installed.eos_token, installed.pad_token],
            **({} if family == "pulpie" else {"apply_chat_template": ids}),
        }
        assert result["trusted"] == {**expected, "class": CLASSES[family], "builder": ids}
        assert result["plain"] == {**expected, "class": PLAIN_CLASSES[version]}

    return compare


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize("family", CLASSES)
def test_a_built_repo(first_load, check, family, version):
    check(first_load(version)[1][family], family, version)


@pytest.mark.parametrize("version", [4, 5])
@pytest.mark.parametrize(("family", "model_type"), BESIDE_MODELS)
def test_beside_a_model_config(first_load, check, family, model_type, version):
    check(first_load(version)[1][f"{family}-{model_type}"], family, version)


@pytest.mark.parametrize("loaded_by", [4, 5])
@pytest.mark.parametrize("saved_by", [4, 5])
@pytest.mark.parametrize("family", CLASSES)
def test_a_saved_copy(second_load, check, family, saved_by, loaded_by):
    check(second_load(loaded_by)[f"{family}-{saved_by}"], family, loaded_by)


@pytest.mark.parametrize("saved_by", [4, 5])
@pytest.mark.parametrize("family", CLASSES)
def test_a_saved_copy_has_the_same_code(first_load, demo_repo, family, saved_by):
    assert read_code(first_load(saved_by)[0] / family) == read_code(demo_repo(family))


def test_an_adopted_repo_and_its_saved_copies(probe, adopted_repo, stock_repo, tmp_path):
    job, vendor = {"folder": adopted_repo("qwen3")}, Vendor(stock_repo("qwen3"))
    results = [probe(v, {"": job | {"save_to": tmp_path / str(v)}})[""] for v in (4, 5)]
    results += [probe(v, {"": {"folder": tmp_path / str(9 - v)}})[""] for v in (4, 5)]
    forged, end = vendor.encode(CHAT, False), vendor.engine.token_to_id("<|im_end|>")
    for result in results:
        assert result.get("error") is None
        trusted, plain = result["trusted"], result["plain"]
        assert trusted["class"] == "TemplateTokenizerFast"
        assert trusted["call"] == plain["call"]
        assert plain["call"]["input_ids"] == vendor.engine.encode(PLAIN_TEXT).ids
        assert plain["apply_chat_template"] == forged
        assert trusted["apply_chat_template"] == trusted["builder"]
        assert vendor.decode(trusted["builder"]) == vendor.decode(forged)
        assert (trusted["builder"].count(end), forged.count(end)) == (2, 3)


@pytest.mark.parametrize("saved_by", [4, 5])
def test_a_saved_copy_keeps_the_template_where_javascript_looks(first_load, demo_repo, saved_by):
    folders = demo_repo("velqora"), first_load(saved_by)[0] / "velqora"
    built, saved = (json.loads((f / "tokenizer_config.json").read_bytes()) for f in folders)
    assert saved["chat_template"] == built["chat_template"]
