"""The examples of docs/serving.md, with a model that follows a script."""

import re
from pathlib import Path

import pytest

from scripts.fetch_test_vocabularies import write_stock_repo
from tests.replies.notations import TEMPLATES
from tests.replies.sampling import call, reply, sample
from tests.templates.corpus import write_stand_in

PAGE = Path(__file__).parents[2] / "docs" / "serving.md"
EXAMPLES = re.findall(r"```python\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
CALL = '<tool_call>\n{"name": "get_tide", "arguments": {"port": "Brest"}}\n</tool_call>'
SCRIPT = [f"<think>\nHm.\n</think>\n\n{text}<|im_end|>" for text in (CALL, "2 m.", "Welcome.")]


def run_page(monkeypatch, folder):
    monkeypatch.chdir(folder)
    script = iter(SCRIPT)
    names = {"generate": lambda prompt: names["tokenizer"].encode(next(script))}
    exec("\n".join(example for example in EXAMPLES if "torch" not in example), names)
    decode = names["tokenizer"].decode
    trained = [decode([i for i in row["labels"] if i != -100]) for row in names["rows"]]
    return names, trained


def test_the_page_on_a_small_template(monkeypatch, tmp_path):
    write_stand_in(TEMPLATES["json"], tmp_path / "Qwen" / "Qwen3-0.6B")
    assert run_page(monkeypatch, tmp_path)[1] == ["".join(SCRIPT)]


@pytest.mark.integration
def test_the_page_on_qwen3(monkeypatch, tmp_path):
    from transformers import LlamaConfig, LlamaForCausalLM

    write_stock_repo("qwen3", tmp_path / "Qwen" / "Qwen3-0.6B")
    names, trained = run_page(monkeypatch, tmp_path)
    assert trained == [SCRIPT[0] + SCRIPT[1], SCRIPT[2]]
    tokenizer, tools = names["tokenizer"], [names["get_tide"]]
    turns = tokenizer.encode_turns(names["messages"], tools=tools)["input_ids"]
    for row, expected in zip(names["rows"], turns, strict=True):
        assert [*row["input_ids"], *tokenizer.encode("\n")] == expected

    sizes = {"hidden_size": 8, "intermediate_size": 8, "num_attention_heads": 1}
    config = LlamaConfig(vocab_size=151936, num_hidden_layers=1, **sizes)
    names["model"] = LlamaForCausalLM(config)
    exec(next(example for example in EXAMPLES if "torch" in example).replace("500", "9"), names)
    messages, (row,) = names["run_agent"](["Hi"], tools)
    assert messages[-1]["content"] and sum(row["assistant_masks"]) == 9


def check_agent_loop(tokenizer):
    """The page's loop makes a call and reads the answers, and trains what was sampled."""
    replies = [
        reply(call("get_tide", {"port": "Brest"})),
        reply(content="2 m."),
        reply(content="Ok."),
    ]
    script = [sample(tokenizer, message) for message in replies]
    steps = iter(script)

    def generate(prompt):
        step = next(steps)
        # The script closes any reasoning that the prompt opens, as a model would.
        is_open = "reasoning_content" in tokenizer.parse_response("Hm.", prefix=prompt)
        needs_end = is_open and "</think>" not in tokenizer.decode(step.ids)
        sampled.extend(ids := tokenizer.encode("</think>") * needs_end + step.ids)
        return ids

    sampled, names = [], {"tokenizer": tokenizer, "generate": generate}
    tool = next(example for example in EXAMPLES if "def get_tide" in example)
    loop = next(example for example in EXAMPLES if "def run_agent" in example)
    loop = loop.replace("tools=functions):", "tools=functions, drop='tools'):")
    loop = re.sub(r"(?m)^( +prompt = .*)\)$", r"\1, drop='tools')", loop)  # Some write no tools.
    exec(tool.partition("call =")[0] + loop, names)
    contents = [message["content"].strip() for message in names["messages"]]
    assert contents[1:] == ["", "2 m", "2 m.", "Thanks!", "Ok."]
    pairs = [
        p for r in names["rows"] for p in zip(r["input_ids"], r["assistant_masks"], strict=True)
    ]
    assert [token_id for token_id, is_sampled in pairs if is_sampled] == sampled


def test_the_agent_loop(tokenizer):
    check_agent_loop(tokenizer)


@pytest.mark.integration
def test_the_agent_loop_on_the_vendors_templates(vendors):
    with_calls = [tokenizer for tokenizer in vendors.values() if tokenizer.reply_format["calls"]]
    assert len(with_calls) >= 83
    for tokenizer in with_calls:
        check_agent_loop(tokenizer)
