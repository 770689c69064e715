from functools import cache

import pytest

from hf_tokenizers import GPTTokenizer
from tests.oracle import Oracle

FORMATS = ["velqora", "gpt", "gpt-slow", "gemma3", "gemma3-raw", "fish", "chatml", "llama3"]


@pytest.fixture(scope="session", params=FORMATS)
def chat_class(request):
    return request.param


@pytest.fixture(scope="session")
def family(chat_class):
    return chat_class.removesuffix("-slow")


@pytest.fixture(scope="session")
def tokenizer(chat_class, demo_repo, demo_tokenizer):
    if chat_class == "gpt-slow":
        return GPTTokenizer.from_pretrained(demo_repo("gpt"))
    return demo_tokenizer(chat_class)


@pytest.fixture(scope="session")
def oracle_of(demo_repo):
    return cache(lambda family: Oracle(family, demo_repo(family)))


@pytest.fixture(scope="session")
def oracle(family, oracle_of):
    return oracle_of(family)
