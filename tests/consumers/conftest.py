import os
import sys
from functools import cache

import pytest

from hf_tokenizers.publishing.build import build_repo
from hf_tokenizers.publishing.recipes import find_recipe
from scripts.fetch_test_vocabularies import read_template, write_stock_repo
from tests.templates.corpus import write_stand_in


def _read_setting(name, meaning):
    if not (value := os.environ.get(name)):
        pytest.fail(f"set {name} to {meaning}; .ci/run shows how to get one", pytrace=False)
    return os.path.abspath(value)


@pytest.fixture(scope="session")
def pythons():
    """An interpreter for each major version of transformers."""
    older = _read_setting("TRANSFORMERS4_PYTHON", "a Python that has transformers 4.57")
    return {4: older, 5: sys.executable}


@pytest.fixture(scope="session")
def node_modules():
    return _read_setting("TRANSFORMERS_JS", "a node_modules folder with @huggingface/transformers")


@pytest.fixture(scope="session")
def transformers_source():
    return _read_setting("TRANSFORMERS_SOURCE", "the unpacked source archive of transformers")


@pytest.fixture(scope="session")
def vllm_path():
    return _read_setting("VLLM_PACKAGES", "a folder in which vLLM is installed")


@pytest.fixture(scope="session")
def llama_cpp():
    """The paths of llama.cpp's converter and server."""
    converter = _read_setting("LLAMA_CPP_CONVERTER", "llama.cpp's convert_hf_to_gguf.py")
    return converter, _read_setting("LLAMA_CPP_SERVER", "llama.cpp's llama-server")


@pytest.fixture(scope="session")
def stock_repo(tmp_path_factory):
    """A vendor's repo on its real vocabulary, shared and not to be changed. "stand-in" is Qwen3's
    template on a small vocabulary."""

    @cache
    def write(name):
        folder = tmp_path_factory.mktemp("stock") / name
        if name == "stand-in":
            return write_stand_in(read_template("qwen3"), folder)
        return write_stock_repo(name, folder)

    return write


@pytest.fixture(scope="session")
def adopted_repo(tmp_path_factory, stock_repo):
    """What `build` makes of a stock repo, shared and not to be changed."""

    @cache
    def adopt(name):
        out = tmp_path_factory.mktemp("adopted") / name
        return build_repo(find_recipe(stock_repo(name)), out=out, verify=False).folder

    return adopt
