"""A built-in format must not take the place of a source's template that differs in anything."""

import pytest
from transformers import AutoTokenizer

from hf_tokenizers import load
from hf_tokenizers.assembly.ordinary_chats import chat
from scripts.fetch_test_vocabularies import fetch
from tests.publishing.folders import CHATML_TEMPLATE, TOOL_TEMPLATE, build, write_folder


def changed(old, new):
    assert old in CHATML_TEMPLATE
    return CHATML_TEMPLATE.replace(old, new)


def in_content(text):
    return changed("{{ m.content }}", text)


DIFFERENCES = {
    "a prompt": "Be kind." + CHATML_TEMPLATE,
    "a finished chat": changed("{% endif %}", "{% else %}<|endoftext|>{% endif %}"),
    "a reply with reasoning": in_content("{{ m.reasoning_content }}{{ m.content }}"),
    "a reply with inline reasoning": in_content("{{ m.content.split('</think>')[-1] }}"),
    "replies with outer spaces": in_content(
        "{{ m.content if m.role == 'user' else m.content | trim }}"
    ),
    "tools": TOOL_TEMPLATE,
    "documents": "{% if documents %}{{ documents | tojson }}{% endif %}" + CHATML_TEMPLATE,
    "a tool call": in_content("{{ m.content }}{{ m.tool_calls }}"),
    "the option enable_thinking=False": CHATML_TEMPLATE
    + "{{ '<think></think>' if enable_thinking is false }}",
}


@pytest.mark.parametrize("what", DIFFERENCES)
def test_any_difference_stops_the_build_and_points_to_adopting(checkpoint, tmp_path, what):
    write_folder(checkpoint, {"chat_template.jinja": DIFFERENCES[what]})
    message = f"for {what}, .*adopt.*--allow-different-ids"

    with pytest.raises(ValueError, match=message):
        build("chatml", tmp_path / "out", checkpoint, force=True)
    with pytest.raises(ValueError, match=message):
        load(checkpoint, "chatml")

    built = build("chatml", tmp_path / "out", checkpoint, allow_different_ids=True)
    assert what in built.notes[0] and "ids differ" in (built.folder / "README.md").read_text(
        "utf-8"
    )


def test_the_sources_markers_stay_out_of_user_text_for_those_who_insist(
    checkpoint, stock, tmp_path
):
    template = in_content("{{ m.content }}{{ '<tool_call>' if m.tool_calls }}")
    write_folder(checkpoint, {"chat_template.jinja": template})
    messages, marker = chat("<tool_call>", "<tool_call>"), stock[1]["<tool_call>"]

    out = build("chatml", tmp_path / "out", checkpoint, allow_different_ids=True).folder
    rebuilt = build("chatml", tmp_path / "again", out).folder

    plain = AutoTokenizer.from_pretrained(out, trust_remote_code=False)
    direct = load(checkpoint, "chatml", allow_different_ids=True)
    for tokenizer in (load(out), load(rebuilt), direct, plain):
        assert marker not in tokenizer.apply_chat_template(messages[:1])["input_ids"]
        assert tokenizer.apply_chat_template(messages)["input_ids"].count(marker) == 1
    assert direct.decode_response([marker]) == "<tool_call>"


def test_a_template_for_tools_alone_is_a_difference_too(checkpoint, tmp_path):
    templates = {"additional_chat_templates/tool_use.jinja": TOOL_TEMPLATE}
    write_folder(checkpoint, {"chat_template.jinja": CHATML_TEMPLATE, **templates})

    with pytest.raises(ValueError, match="for tools, "):
        build("chatml", tmp_path / "out", checkpoint)


@pytest.mark.integration
@pytest.mark.parametrize("family", ["gemma3", "llama3"])
def test_the_vendors_own_template_is_no_difference(family):
    assert load(fetch(family), family).family in ("gemma3", "chatml")


@pytest.mark.integration
def test_qwen3_is_not_chatml():
    with pytest.raises(ValueError, match="for a finished chat, "):
        load(fetch("qwen3"), "chatml")
