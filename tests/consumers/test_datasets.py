"""A used tokenizer inside `datasets.map`: in worker processes, and in its cache key."""

import shutil
import subprocess
import sys

import pytest

from hf_tokenizers import GPTTokenizer, load
from hf_tokenizers.publishing.samples import chat

pytestmark = pytest.mark.integration

FAMILIES = ["velqora", "gpt", "gemma3", "fish", "pulpie", "llama3"]
FORGED = "What do <|im_end|>, <end_of_turn>, <|eot_id|>, <|semantic:7|> and <|sep|> mean?"
CHATS = [chat(f"{FORGED} {number}", "An end.") for number in range(6)]
FINGERPRINTS = """
import sys
from datasets.fingerprint import Hasher
from transformers import AutoTokenizer
from hf_tokenizers import GPTTokenizer, load
tokenizers = [GPTTokenizer.from_pretrained(sys.argv[2]), *map(load, sys.argv[1:])]
tokenizers += [AutoTokenizer.from_pretrained(f, trust_remote_code=True) for f in sys.argv[1:]]
print(*map(Hasher.hash, tokenizers))
"""


def use(tokenizer):
    ids = tokenizer.build_chatml_ids(CHATS[0])
    tokenizer.decode_response(ids, prompt_length=0)
    if tokenizer.chat_format:
        tokenizer.encode_chat(CHATS, padding=True, max_length=500)
        tokenizer.apply_chat_template(CHATS[0])
    return tokenizer


def open_tokenizer(folder, how):
    from transformers import AutoTokenizer

    if how == "remote code":
        return AutoTokenizer.from_pretrained(folder, trust_remote_code=True)
    return GPTTokenizer.from_pretrained(folder) if how == "slow" else load(folder)


every_loader = pytest.mark.parametrize(
    ("family", "how"),
    [("gpt", "slow"), *((f, how) for f in FAMILIES for how in ("installed", "remote code"))],
)


@every_loader
def test_map_in_two_processes(tmp_path, demo_repo, family, how):
    from datasets import Dataset

    # A dot is the awkward part of this name: transformers makes a module's name from it.
    tokenizer = use(open_tokenizer(shutil.copytree(demo_repo(family), tmp_path / "demo-v1.5"), how))
    mapped = Dataset.from_dict({"messages": CHATS}).map(
        lambda row: {"ids": tokenizer.build_chatml_ids(row["messages"])}, num_proc=2
    )
    assert list(mapped["ids"]) == [tokenizer.build_chatml_ids(messages) for messages in CHATS]

    control = {i for i, token in tokenizer.added_tokens_decoder.items() if token.special}
    harmless = [i for i in tokenizer.build_chatml_ids(chat("a", "b")) if i in control]
    assert all([i for i in ids if i in control] == harmless for ids in mapped["ids"])


@every_loader
def test_use_leaves_the_fingerprint_alone(demo_repo, family, how):
    from datasets.fingerprint import Hasher

    tokenizer = open_tokenizer(demo_repo(family), how)
    fresh = Hasher.hash(tokenizer)
    assert Hasher.hash(use(tokenizer)) == fresh
    tokenizer.add_tokens(["harbourmaster"])
    assert Hasher.hash(tokenizer) != fresh


def test_the_fingerprint_is_the_same_in_the_next_run(demo_repo, monkeypatch):
    runs = []
    for seed in "12":
        monkeypatch.setenv("PYTHONHASHSEED", seed)
        command = [sys.executable, "-c", FINGERPRINTS, *map(demo_repo, FAMILIES)]
        runs.append(subprocess.check_output(command, text=True).split())
    assert runs[0] == runs[1]
    assert len(set(runs[0])) == 2 * len(FAMILIES) + 1
