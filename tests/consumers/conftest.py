import os
import sys

import pytest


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
