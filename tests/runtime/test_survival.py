"""A tokenizer stays right when it is saved, copied, subclassed, extended and shared."""

import copy
import gc
import json
import pickle
import shutil
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from transformers import AutoTokenizer

from hf_tokenizers import GPTTokenizer, VelqoraTokenizerFast, load
from hf_tokenizers.publishing.samples import chat
from tests.runtime.chats import CONTROL_STRINGS

AWKWARD = chat(" ".join(CONTROL_STRINGS), "\n\n  May 1945 <think>", system="Gr\xf6\xdfe")


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda t: pickle.loads(pickle.dumps(t))])
def test_a_copy_of_a_used_tokenizer(tokenizer, oracle, duplicate):
    tokenizer.build_chatml_ids(AWKWARD)
    assert duplicate(tokenizer).build_chatml_ids(AWKWARD) == oracle.build(AWKWARD, True)


def test_use_leaves_the_pickle_as_it_was(demo_repo):
    tokenizer = load(demo_repo("velqora"))
    before = pickle.dumps(tokenizer)
    tokenizer.decode_response(tokenizer.build_chatml_ids(AWKWARD), prompt_length=0)
    assert pickle.dumps(tokenizer) == before


@pytest.mark.parametrize("prefix", [None, "old"])
def test_saving_after_the_source_is_gone(tokenizer, family, oracle, demo_repo, tmp_path, prefix):
    source, saved = shutil.copytree(demo_repo(family), tmp_path / "source"), tmp_path / "saved"
    loaded = type(tokenizer).from_pretrained(source)
    shutil.rmtree(source)
    loaded.save_pretrained(saved, filename_prefix=prefix)
    for file in saved.glob("old-*"):
        file.rename(saved / file.name.removeprefix("old-"))
    for trusted in (True, False):
        reloaded = AutoTokenizer.from_pretrained(saved, trust_remote_code=trusted)
        assert hasattr(reloaded, "build_chatml_ids") == trusted
        assert reloaded.apply_chat_template(AWKWARD)["input_ids"] == oracle.build(AWKWARD)


def test_the_loaded_backend_equals_the_file(family, demo_repo):
    loaded = AutoTokenizer.from_pretrained(demo_repo(family), trust_remote_code=True)
    stored = json.loads((demo_repo(family) / "tokenizer.json").read_bytes())
    assert json.loads(loaded.backend_tokenizer.to_str()) == stored


def test_a_subclass_with_its_own_init(demo_repo, oracle_of):
    class Polite(VelqoraTokenizerFast):
        def __init__(self, *args, greeting="Hi", **kwargs):
            super().__init__(*args, **kwargs)
            self.greeting = greeting

    polite = Polite.from_pretrained(demo_repo("velqora"), greeting="Good day")
    assert polite.greeting == "Good day"
    assert polite.build_chatml_ids(AWKWARD, False) == oracle_of("velqora").build(AWKWARD)


def test_a_template_for_another_format_is_dropped(demo_repo, oracle_of):
    stored = load(demo_repo("velqora")).chat_format.to_dict() | {"default_system": "Be kind."}
    with pytest.warns(UserWarning, match="another format"):
        changed = VelqoraTokenizerFast.from_pretrained(demo_repo("velqora"), chat_format=stored)
    assert changed.chat_template is None
    expected = oracle_of("velqora").build(chat("Hi", system="Be kind."))
    assert changed.apply_chat_template(chat("Hi"))["input_ids"] == expected


def test_a_copy_saved_without_the_code_can_get_it_back(family, oracle, demo_repo, tmp_path):
    plain = AutoTokenizer.from_pretrained(demo_repo(family), trust_remote_code=False)
    plain.save_pretrained(tmp_path)
    load(tmp_path).save_pretrained(tmp_path)
    mended = AutoTokenizer.from_pretrained(tmp_path, trust_remote_code=True)
    assert mended.build_chatml_ids(AWKWARD, False) == oracle.build(AWKWARD)


def test_threads_and_plain_calls_do_not_disturb_chats(tokenizer, oracle):
    tokenizer = copy.deepcopy(tokenizer)
    tokenizer.pad_token = tokenizer.chat_format.turn_end
    chats = [chat(f"{number} {AWKWARD[1]['content']}") for number in range(40)]

    def disturb():
        for _ in range(100):
            tokenizer(["a b c d e f", "a"], truncation=True, max_length=3, padding=True)
            tokenizer("<|im_end|>", split_special_tokens=True)

    with ThreadPoolExecutor(5) as pool:
        noise = pool.submit(disturb)
        runs = [pool.submit(list, map(tokenizer.build_chatml_ids, chats)) for _ in range(4)]
    noise.result()
    expected = [oracle.build(messages, True) for messages in chats]
    assert all(run.result() == expected for run in runs)


def test_a_used_tokenizer_can_be_freed(family, demo_repo):
    tokenizer = load(demo_repo(family))
    tokenizer.build_chatml_ids(AWKWARD)
    reference = weakref.ref(tokenizer)
    del tokenizer
    gc.collect()
    assert reference() is None


def test_gpt_marker_ids_survive_saving(demo_repo, oracle_of, tmp_path):
    model = demo_repo("gpt") / "sentencepiece.model"
    GPTTokenizer(str(model), im_start_id=4, im_end_id=3).save_pretrained(tmp_path)
    reloaded = AutoTokenizer.from_pretrained(tmp_path, trust_remote_code=True)
    expected = [{3: 4, 4: 3}.get(i, i) for i in oracle_of("gpt").build(AWKWARD)]
    assert reloaded.build_chatml_ids(AWKWARD, False) == expected


def test_gpt_puts_nothing_before_a_marker(demo_repo, demo_tokenizer, oracle_of):
    enc = oracle_of("gpt").enc
    expected = [3, *enc("assistant\n"), *enc("yes"), 4, 3, *enc("user\n"), *enc("why"), 4]
    for each in (demo_tokenizer("gpt"), GPTTokenizer.from_pretrained(demo_repo("gpt"))):
        assert each.build_chatml_ids(chat("", "yes", "why")[1:], False) == expected
