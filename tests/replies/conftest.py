from functools import cache

import pytest

from hf_tokenizers import TemplateTokenizerFast
from tests.replies.notations import TEMPLATES
from tests.templates.corpus import list_templates, write_stand_in


@pytest.fixture(scope="session")
def adopt(tmp_path_factory):
    """A new tokenizer for a template, on a stand-in vocabulary."""

    def load(template, **config):
        folder = write_stand_in(template, tmp_path_factory.mktemp("stock"))
        return TemplateTokenizerFast.from_pretrained(folder, **config)

    return load


@pytest.fixture(scope="session")
def notation(adopt):
    """The tokenizer for one of the small templates, shared and not to be changed."""
    return cache(lambda name: adopt(TEMPLATES[name], output_size=2100))


@pytest.fixture(scope="session")
def vendors(adopt):
    """The tokenizers for the vendors' templates by name, shared and not to be changed."""
    return {name: adopt(template) for name, template in list_templates().items()}


@pytest.fixture(params=TEMPLATES)
def tokenizer(request, notation):
    return notation(request.param)
