from functools import cache

import pytest

from hf_tokenizers import load
from tests.templates.corpus import list_templates, read_own, write_stand_in
from tests.templates.reference import Stock


@pytest.fixture(scope="session")
def load_template(tmp_path_factory):
    """Our tokenizer and the stock one, for a template on a stand-in vocabulary."""

    def load_both(template):
        folder = write_stand_in(template, tmp_path_factory.mktemp("stand-in"))
        return load(folder), Stock(folder)

    return load_both


@pytest.fixture(scope="session")
def own(load_template):
    return cache(lambda name: load_template(read_own(name)))


@pytest.fixture(scope="session")
def vendor(load_template):
    templates = list_templates()
    return cache(lambda name: load_template(templates[name]))
