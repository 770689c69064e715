"""transformers' own tokenizer tests, run from its source archive against each class."""

import importlib
import shutil
import unittest
from functools import partialmethod
from pathlib import Path
from unittest.mock import patch

import pytest
from tokenizers import Tokenizer

import hf_tokenizers

pytestmark = pytest.mark.integration

CLASSES = {
    "VelqoraTokenizerFast": "velqora",
    "GPTTokenizer": "gpt",
    "GPTTokenizerFast": "gpt",
    "Gemma3TokenizerFast": "gemma3",
    "FishTokenizerFast": "fish",
    "PulpieTokenizerFast": "pulpie",
    "ChatTokenizerFast": "chatml",
    "TemplateTokenizerFast": "stand-in",
}
LEFT_OUT = {
    "test_integration_from_extractor": "it builds the class from a vocabulary and merges alone, "
    "and these classes take their normaliser and pre-tokenizer from tokenizer.json",
    "test_chat_template_return_assistant_tokens_mask_truncated": "it expects a cut inside a reply, "
    "and these classes drop whole exchanges",
}
# These run with the options that their calls need here.
LOSES_TEXT = {"drop": ["system", "content"]}  # Their toy templates leave messages out.
OPTIONS = {
    "test_chat_template_dict": LOSES_TEXT,
    "test_continue_final_message_string_and_reasoning": LOSES_TEXT,
    "test_jinja_loopcontrols": LOSES_TEXT,
    "test_jinja_strftime": LOSES_TEXT,
    # It calls `char_to_token`.
    "test_chat_template_return_assistant_tokens_mask": {
        "tokenizer_kwargs": {"return_offsets_mapping": True}
    },
}
# These pass a reply with no content and no calls, which is refused on purpose.
REFUSED = {"test_chat_template_message_objects", "test_chat_template_none_values"}
# These skip themselves, for the reason given.
SKIPS = {
    "tokenizer doesn't accept chat templates at input",  # That test is written for processors.
    *("Custom backend tokenizer", "Tokenizers backend tokenizer"),  # They need a fast class.
}


@pytest.fixture(scope="module")
def suite(transformers_source, tmp_path_factory, pytestconfig):
    """The module `test_tokenization_common`, from a copy that has the sample text it reads."""
    root = tmp_path_factory.mktemp("conformance")
    package = root / "transformers_tests"  # It finds its fixtures by a name that ends in `tests`.
    (package / "fixtures").mkdir(parents=True)
    for file in Path(transformers_source, "tests").glob("test_*.py"):
        shutil.copy(file, package)
    sample = "The tide turns at six.\nBoats wait in the harbour, and gulls wait on the boats.\n"
    (package / "fixtures" / "sample_text.txt").write_text(sample * 5)
    pytestconfig.addinivalue_line("markers", "slow: used by the tests of transformers")
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.syspath_prepend(root)
        monkeypatch.setenv("RUN_SLOW", "1")
        return importlib.import_module("transformers_tests.test_tokenization_common")


@pytest.mark.parametrize(("name", "family"), CLASSES.items())
def test_conformance(suite, demo_repo, adopted_repo, name, family):
    folder = (adopted_repo if family == "stand-in" else demo_repo)(family)
    engine = Tokenizer.from_file(str(folder / "tokenizer.json"))
    text = suite.TokenizerTesterMixin.integration_test_input_string
    expected = engine.encode(text, add_special_tokens=False)

    class Conformance(suite.TokenizerTesterMixin, unittest.TestCase):
        tokenizer_class = getattr(hf_tokenizers, name)
        from_pretrained_id = str(folder)
        from_pretrained_kwargs = {"trust_remote_code": True}  # noqa: RUF012
        integration_expected_tokens = [engine.id_to_token(i) for i in expected.ids]  # noqa: RUF012
        integration_expected_token_ids = expected.ids
        integration_expected_decoded_text = engine.decode(expected.ids, skip_special_tokens=False)

        def setUp(self):
            super().setUp()
            if options := OPTIONS.get(self._testMethodName):
                apply = partialmethod(self.tokenizer_class.apply_chat_template, **options)
                self.enterContext(patch.object(self.tokenizer_class, "apply_chat_template", apply))

    if (tokenizer := hf_tokenizers.load(folder)).pad_token is None:  # Or no test would pad.
        stop_token = tokenizer.convert_ids_to_tokens(tokenizer.stop_token_ids[0])
        Conformance.from_pretrained_kwargs["pad_token"] = stop_token

    names = unittest.TestLoader().getTestCaseNames(Conformance)
    result = unittest.TestResult()
    unittest.TestSuite(Conformance(n) for n in names if n not in LEFT_OUT).run(result)
    problems = [
        f"{test}\n{trace}"
        for test, trace in result.errors + result.failures
        if not (test._testMethodName in REFUSED and "is missing or null" in trace)
    ]
    assert not problems, "\n".join(problems)
    assert {reason for _, reason in result.skipped} <= SKIPS
    assert result.testsRun > 50
