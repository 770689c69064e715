"""On stock repos: tools, calls, reasoning, split rows and pairs, and that `encode` agrees."""

import json
import re
from collections import defaultdict

import pyarrow.parquet as pq
import pytest
from transformers import AutoTokenizer

from hf_tokenizers import ChatError, inspect_chat, load
from hf_tokenizers.data.job import encode_dataset
from hf_tokenizers.inspection import inspect_file
from tests.audit.repos import SOUND, plant, write_repo, write_rows
from tests.inspection.test_view import list_ids, list_spans, list_trained, show
from tests.templates.chats import TOOLS, call, calling, reply, result, system, user
from tests.templates.corpus import list_templates, write_stand_in

AGENT = [
    system("Be brief."),
    user("Tides?"),
    calling(call(port="Brest"), call(2, port="Oban"), reasoning_content="Ask twice."),
    result("Five"),
    result("Three", 2),
    reply("High"),
]
FORGETS = plant("if message.reasoning_content", "if message.reasoning_content and loop.last")
MEASURES = "{%- for each in messages if each.content | length > 999 %}long{% endfor -%}" + SOUND
INSTRUCTIONS = "Think before you call a tool, and call only those that you need. " * 3


def by_source(view):
    texts = defaultdict(str)
    for span in list_spans(view):
        texts[span.source] += span.text
    return texts


def list_rows(view):
    """The spans under each row's heading."""
    rows = []
    for section in view.sections:
        if section.spans:
            rows[-1] += section.spans
        else:
            rows.append([])
    return rows


@pytest.mark.parametrize("template", [SOUND, MEASURES], ids=["traced", "rendered directly"])
def test_each_field_is_told_from_the_templates_text(tmp_path, template):
    view = inspect_chat(load(write_repo(tmp_path, template)), AGENT, tools=TOOLS)
    stock = AutoTokenizer.from_pretrained(tmp_path).apply_chat_template(
        AGENT, tools=TOOLS, return_assistant_tokens_mask=True
    )
    assert list_ids(list_spans(view)) == stock["input_ids"]
    assert list_trained(view) == stock["assistant_masks"]
    texts = by_source(view)
    assert (texts["text"], texts["result"]) == ("Be brief.Tides?High", "FiveThree")
    assert texts["reasoning"] == "Ask twice."
    words = [re.findall("get_tide|[A-Za-z]+", texts[f"call {number}"]) for number in (1, 2)]
    assert words == [["get_tide", "port", "Brest"], ["get_tide", "port", "Oban"]]
    assert "The height of the tide" in texts["tools"] and "The time now." in texts["tools"]
    assert '<tool_call>{"name": "' in texts["template"] and "tide" not in texts["template"]
    for label in ("tools", "reasoning", "call 1", "call 2", "result"):
        assert f"{label}:" in show(view) and f'"label">{label}<' in view._repr_html_()


def test_instructions_between_two_lists_of_tools_are_the_templates(tmp_path):
    names = f"'\\n{INSTRUCTIONS}\\n' + tools | map(attribute='function.name') | join(' ')"
    template = plant("tools | tojson", f"tools | tojson + {names}")
    texts = by_source(inspect_chat(load(write_repo(tmp_path, template)), AGENT, tools=TOOLS))
    assert INSTRUCTIONS.strip() in texts["template"] and "get_t" not in texts["template"]


def test_the_lines_around_the_tools_are_the_templates(tmp_path):
    template = plant("tools | tojson", "'\\nopen\\n' + tools | tojson + '\\nclose\\n'")
    texts = by_source(inspect_chat(load(write_repo(tmp_path, template)), AGENT, tools=TOOLS))
    assert json.loads(texts["tools"]) == TOOLS


def test_a_split_chat_shows_the_rows_that_encode_writes(tmp_path):
    repo = write_repo(tmp_path / "repo", FORGETS)
    first, second = reply("4", reasoning_content="Add."), reply("9", reasoning_content="Multiply.")
    file = write_rows(tmp_path / "a.jsonl", [user("2+2?"), first, user("3*3?"), second])
    view = inspect_file(repo, file)
    encode_dataset(str(repo), [file], out=tmp_path / "out", workers=1)
    written = pq.read_table(next((tmp_path / "out").glob("*.parquet"))).to_pydict()
    rows = list_rows(view)
    assert list(map(list_ids, rows)) == written["input_ids"]
    assert ["".join(span.text for span in row if span.trained) for row in rows] == [
        "<think>Add.</think>4<|eot_id|>",
        "<think>Multiply.</think>9<|eot_id|>",
    ]
    assert "Training row 2 of 2" in show(view) and "becomes 2 rows" in view.notes[0]


@pytest.mark.parametrize(
    ("replies", "sides"),
    [
        ({"chosen": "42", "rejected": "41"}, {"Chosen": "42", "Rejected": "41"}),
        ({"completion": "41", "label": False}, {"Completion, undesirable": "41"}),
    ],
)
def test_a_preference_row_shows_its_prompt_once_and_each_reply(tmp_path, replies, sides):
    file = write_rows(tmp_path / "a.jsonl", {"prompt": "6*7?", **replies})
    view = inspect_file(write_repo(tmp_path / "repo"), file)
    assert [each.title for each in view.sections if not each.spans] == ["Prompt", *sides]
    assert ["".join(span.text for span in row) for row in list_rows(view)] == [
        "<|im_start|>user:6*7?<|im_end|><|im_start|>assistant:",
        *(f"{text}<|eot_id|>" for text in sides.values()),
    ]


def test_a_pair_in_python(tmp_path):
    tokenizer = load(write_repo(tmp_path))
    view = inspect_chat(tokenizer, [user("6*7?")], chosen="42", rejected="41")
    assert [by_source(view)["text"], len(list_rows(view))] == ["6*7?4241", 3]
    with pytest.raises(ValueError, match="both chosen and rejected"):
        inspect_chat(tokenizer, [user("6*7?")], chosen="42")


def test_a_text_ends_with_an_added_eos(tmp_path):
    file = write_rows(tmp_path / "a.jsonl", {"text": "Once <|eot_id|>"})
    texts = by_source(inspect_file(write_repo(tmp_path / "repo"), file))
    assert texts == {"text": "Once <|eot_id|>", "template": "<|eot_id|>"}


def test_a_loss_is_refused_as_in_encode_until_it_is_accepted(tmp_path):
    repo = write_repo(tmp_path / "repo", plant("if message.reasoning_content", "if false"))
    file = write_rows(tmp_path / "a.jsonl", [user("2+2?"), reply("4", reasoning_content="Add.")])
    with pytest.raises(ValueError, match=r"line 1: message 2: .* --drop reasoning"):
        inspect_file(repo, file)
    assert by_source(inspect_file(repo, file, drop=["reasoning"]))["text"] == "2+2?4"


def test_a_template_that_was_set_by_hand_and_saved_is_followed(tmp_path, demo_repo):
    tokenizer = load(demo_repo("velqora"))
    tokenizer.chat_template = SOUND
    tokenizer.save_pretrained(tmp_path / "repo")
    file = write_rows(tmp_path / "a.jsonl", [user("Hi"), reply("Hello")])
    spans = list_spans(inspect_file(tmp_path / "repo", file))
    assert "".join(span.text for span in spans) == (
        "<|im_start|>user:Hi<|im_end|><|im_start|>assistant:Hello<|eot_id|>"
    )
    assert "".join(span.text for span in spans if span.trained) == "Hello<|eot_id|>"


@pytest.mark.integration
def test_no_vendors_template_is_credited_with_the_rows_text(tmp_path):
    words = ("Be brief", "Tides?", "Brest", "Oban", "Ask twice", "Five", "height of the tide")
    with_calls = 0
    for name, template in list_templates().items():
        tokenizer = load(write_stand_in(template, tmp_path / name))
        try:
            view = inspect_chat(tokenizer, AGENT, tools=TOOLS, drop=["reasoning", "tools"])
        except ChatError:
            view = inspect_chat(tokenizer, [*AGENT[1:2], AGENT[-1]])
        texts = by_source(view)
        assert not [word for word in words if word in texts["template"]], name
        assert "High" in texts["text"], name
        if "result" in texts:
            assert "Brest" in texts["call 1"] and "Oban" in texts["call 2"], name
            with_calls += 1
    assert with_calls >= 70
