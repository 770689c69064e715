"""The generated template against the builder, on formats that no family has."""

import pytest
from jinja2 import TemplateError
from transformers import AutoTokenizer

from hf_tokenizers.assembly.assemble import assemble
from hf_tokenizers.assembly.families import get_family
from hf_tokenizers.assembly.sources import Source
from hf_tokenizers.publishing.checker.cases import REFUSED
from hf_tokenizers.publishing.checker.format_checks import apply_template, build
from hf_tokenizers.publishing.samples import chat, list_awkward_cases

CODE = "{{ 7 * 7 }} {% raw %} '\"\\n {# <|im_end|>"
FORMATS = [
    ("chatml", {"default_system": CODE}),
    ("chatml", {"separate_content": True}),
    ("chatml", {"separate_content": True, "role_suffix": ": ", "separator": "\n\n"}),
    ("chatml", {"role_suffix": ": ", "trim": "content", "reply_role": "bot"}),
    ("chatml", {"roles": None, "separate_reasoning": True, "separator": CODE}),
    ("chatml", {"alternate": True, "fold_system": CODE, "default_system": "Be kind."}),
    ("chatml", {"bos": "<|endoftext|>", "reply_end": "<|endoftext|>", "trim": "parts"}),
    ("chatml", {"control_tokens": ["<tool_call>"], "reasoning": ["[[", "]]"]}),
    ("llama3", {"separate_content": True, "trim": "none", "roles": None}),
    ("llama3", {"role_suffix": "", "trim": "none"}),
    ("gemma3", {"separate_content": True}),
    ("gemma3", {"fold_system": None, "trim": "none"}),
    ("velqora", {"trim": "content", "reasoning": ["<think>", "</think>"]}),
    ("gpt", {"separator": "\n", "default_system": "Be kind."}),
    ("gpt", {"separate_content": False}),
    ("gpt", {"trim": "content", "reasoning": ["<think>", "</think>"]}),
]


def load_both(folder, source, family, overrides, marks=True):
    ours = assemble(folder, Source(source), get_family(family), overrides, marks=marks).tokenizer
    return ours, AutoTokenizer.from_pretrained(folder, trust_remote_code=False)


@pytest.mark.parametrize(("family", "overrides"), FORMATS)
def test_a_new_format_needs_no_python(demo_repo, tmp_path, family, overrides):
    ours, plain = load_both(tmp_path, demo_repo(family), family, overrides)
    cases = list_awkward_cases(ours.chat_format, list(ours.added_tokens_encoder), 60)
    built = [build(ours, case) for case in cases]
    for case, expected in zip(cases, built, strict=True):
        assert apply_template(plain, case) == expected, case
    # Two sides that refused everything, or trained nothing, would agree too.
    accepted = [outcome for outcome in built if outcome != REFUSED]
    assert len(accepted) > 0.6 * len(cases)
    assert sum(any(mask or ()) for _, mask in accepted) > 0.25 * len(cases)


def test_a_recipes_strings_stay_text(demo_repo, tmp_path):
    _, plain = load_both(tmp_path, demo_repo("chatml"), "chatml", {"default_system": CODE})
    ids = plain.apply_chat_template(chat("Hi"))["input_ids"]
    assert plain.decode(ids, skip_special_tokens=True) == f"system\n{CODE}\nuser\nHi\n"


def test_without_marks_the_template_refuses_what_needs_them(demo_repo, tmp_path):
    ours, plain = load_both(tmp_path, demo_repo("velqora"), "velqora", {}, marks=False)
    assert "\ufdec" not in (tmp_path / "tokenizer.json").read_text("utf-8")
    assert plain.apply_chat_template(chat("Hi"))["input_ids"] == [4, 374, 88, 205, 46, 79, 5]
    for text in ("<|im_end|>", "\n indented"):
        assert ours.build_chatml_ids(chat(text), False).count(5) == 1
        with pytest.raises(TemplateError, match="built without"):
            plain.apply_chat_template(chat(text))
