"""Rows in the shapes of well-known public datasets, each once misread or refused."""

import json

import pytest

from hf_tokenizers.data.reading import parse_map, read_rows, read_texts
from tests.data.foreign_rows import (
    ARGUMENTS,
    BAD,
    CALL,
    FUNCTION,
    GOOD,
    SCHEMA,
    SYSTEM,
    TOOLS,
    sharegpt,
)
from tests.data.samples import chat, save_rows

CHAT = chat("Q", "A")
REASONED = [*chat("Q"), {**GOOD[0], "reasoning_content": "R"}]
CALLS = [{"type": "function", "function": CALL}]
CALLING = [*chat("Q"), {"role": "assistant", "content": "", "tool_calls": CALLS}]


@pytest.fixture
def read(tmp_path):
    def read(row, suffix="jsonl", **options):
        path = save_rows(tmp_path / f"a.{suffix}", [row])
        return next(read_rows([path], reply_role="assistant", **options))

    return read


def asked(**columns):
    return {"question": "Q", "answer": "A", **columns}


def beside(**columns):
    return {"messages": CHAT, **columns}


READ = {
    "a switch named reasoning": ({"input": chat("Q"), "output": "A", "reasoning": "off"}, CHAT),
    "reasoning that the reply has too": (
        asked(answer="<think>R</think>A", reasoning="R"),
        chat("Q", "<think>R</think>A"),
    ),
    "a chain of thought": ({"Question": "Q", "Complex_CoT": "R", "Response": "A"}, REASONED),
    "messages as JSON in `input`": ({"input": json.dumps(chat("Q")), "output": "A"}, CHAT),
    "a prompt that ends in the answer": (
        {"instruction": "Q", "input": "x", "output": "A", "prompt": "### Q\n### x\n### A\n"},
        chat("Q\n\nx", "A"),
    ),
    "a prompt and its input": ({"prompt": "Q", "input": "x", "output": "A"}, chat("Q\n\nx", "A")),
    "a prompt made of the others": (
        {"prompt": "Do: Q? x y", "question": "Q?", "context": "x y", "output": "A"},
        chat("Do: Q? x y", "A"),
    ),
    "the whole example as text": (
        asked(input="x", text="### Q\n### x\n### A"),
        chat("Q\n\nx", "A"),
    ),
    "choices that the question has": (
        asked(question="red or blue", choices=["red", "blue"]),
        chat("red or blue", "A"),
    ),
    "a document's name": (asked(document="report.pdf", article=17, choices=4, labels=[0, 7]), CHAT),
    "what messages were made from": (beside(problem="Was ist das?", answers=["A"]), CHAT),
    "a transcript as the prompt": (
        {"prompt": "\n\nHuman: Q\n\nAssistant:", "completion": " A"},
        CHAT,
    ),
    "a spreadsheet's flag": (asked(rejected="FALSE"), CHAT),
    "pandas' NaN": (asked(input=float("nan")), CHAT),
    "an empty column before the answer": (asked(output=""), CHAT),
    "NeMo": ({"mask": "User", "conversations": sharegpt(("User", "Q"), ("Assistant", "A"))}, CHAT),
    "Cohere": ([{"role": "USER", "message": "Q"}, {"role": "CHATBOT", "message": "A"}], CHAT),
    "Vertex": ([{"author": "user", "content": "Q"}, {"author": "bard", "content": "A"}], CHAT),
    "Vertex pairs": ({"input_text": "Q", "output_text": "A"}, CHAT),
    "XTuner": (
        {"conversation": [{"instruction": "Q", "input": "x", "output": "A"}]},
        chat("Q\n\nx", "A"),
    ),
    "Responses": ({"instructions": "S", "input": "Q", "output": "A"}, [SYSTEM, *CHAT]),
    "xLAM": ({"query": "Q", "answers": json.dumps([CALL]), "tools": json.dumps(TOOLS)}, CALLING),
    "calls in a column": (asked(answer="", tool_calls=[CALL]), CALLING),
    "LangChain's calls": (
        [*chat("Q"), {**CALLING[1], "tool_calls": [{"name": "weather", "args": ARGUMENTS}]}],
        CALLING,
    ),
    "LLaMA-Factory's reasoning before a call": (
        sharegpt(("human", "Q"), ("function_call", f"<think>\nR\n</think>\n\n{json.dumps(CALL)}")),
        [CALLING[0], {**CALLING[1], "reasoning_content": "R"}],
    ),
    "Bedrock's reasoning": (
        chat("Q", [{"reasoningContent": {"reasoningText": {"text": "R"}}}]),
        chat("Q", [{"type": "thinking", "thinking": "R"}]),
    ),
}


@pytest.mark.parametrize(("row", "messages"), READ.values(), ids=READ)
def test_what_is_read(read, row, messages):
    found = read(row)
    assert (found.kind, found.messages) == ("chat", messages)


REFUSED = [
    ("question", {"prompt": "Be brief.", **asked(question="Why?")}),
    ("passage", asked(passage="Ann ran.")),
    ("text", asked(text="安は走った。")),
    ("a", asked(A="red", B="blue")),
    ("opa", asked(opa="red")),
    ("options", asked(options="a ) 3 , b ) 4")),
    ("context", beside(context="The report says so.")),
    ("history", beside(history=[["x", "y"]])),
    ("rejected", beside(rejected=True)),
    ("chosen", beside(chosen=False)),
    ("label", asked(label=-1)),
    ("kto_tag", asked(kto_tag="no")),
    ("labels", {"messages": CHAT * 2, "labels": [False, True]}),
    ("mask", beside(mask=True)),
    ("chosen_answer", {"messages": chat("q", "a", "Q"), "chosen_answer": "A"}),
    ("responses", {"messages": chat("q", "a", "Q"), "responses": ["A", "B"]}),
    ("role", {"text": "Q", "role": "prompter"}),
]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
@pytest.mark.parametrize(("name", "row"), REFUSED, ids=[name for name, _ in REFUSED])
def test_a_column_whose_loss_would_mislead_is_refused_until_dropped(read, name, row, suffix):
    with pytest.raises(ValueError, match=f"the row has '{name}'.*--drop {name}"):
        read(row, suffix)
    assert read(row, suffix, drop=[name, "b"]).kind in ("chat", "text")


@pytest.mark.parametrize(
    ("row", "problem"),
    [
        (beside(image_path="a.png"), "--drop media"),
        ({"prompt": "Q", "chosen": repr(CHAT), "rejected": "B"}, "is not JSON"),
        ({"prompt": "[{'content': 'Q', 'role': 'user'}]", "completion": "A"}, "is not JSON"),
        ({"prompt": chat("x"), "completion": CHAT}, "does not hold the row's question"),
        ({"instruction": "Write a dialogue", "output": [["x", "y"]]}, "does not hold the row's"),
        ({"messages": chat("Q", "C"), "chosen": "A", "rejected": "B"}, "a third reply"),
    ],
)
def test_other_rows_that_would_be_misread(read, row, problem):
    with pytest.raises(ValueError, match=problem):
        read(row)


@pytest.mark.parametrize(
    ("row", "prompt"),
    [
        (beside(chosen="A", rejected="B"), chat("Q")),
        (
            {
                "prompt": "\n\nHuman: q\n\nAssistant: a\n\nHuman: Q\n\nAssistant:",
                "chosen": " A",
                "rejected": " B",
            },
            chat("q", "a", "Q"),
        ),
    ],
)
def test_a_pairs_prompt_ends_in_its_question(read, row, prompt):
    found = read(row)
    assert (found.messages, found.chosen, found.rejected) == (prompt, GOOD, BAD)


def test_a_vocabulary_is_trained_on_such_rows_too(tmp_path):
    rows = [{"text": "T", "role": "prompter"}, asked(loss_mask=[0, 1])]
    assert list(read_texts([save_rows(tmp_path / "a.jsonl", rows)])) == ["T", "Q", "A"]


def test_a_bad_reply_may_be_called_so(read):
    assert [read(asked(label=word)).label for word in ("bad", "Good")] == [False, True]


def test_items_of_the_responses_api(read):
    items = [
        *chat("Q"),
        {"type": "reasoning", "summary": [{"text": "R"}, {"text": "S"}]},
        {"type": "function_call", "id": "fc_1", "call_id": "c", "status": "completed", **CALL},
        {"type": "function_call_output", "call_id": "c", "output": "2"},
        {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "R"}]},
        *GOOD,
    ]
    assert read({"messages": items}).messages == [
        *chat("Q"),
        {**CALLING[1], "reasoning_content": "R\n\nS", "tool_calls": [{"id": "c", **CALLS[0]}]},
        {"role": "tool", "tool_call_id": "c", "content": "2"},
        REASONED[1],
    ]


@pytest.mark.parametrize("key", ["input_schema", "parametersJsonSchema"])
def test_a_tool_keeps_its_schema_and_loses_the_apis_settings(read, key):
    tool = {"name": "weather", "description": "Look.", key: SCHEMA, "cache_control": {"ttl": "1h"}}
    assert read(beside(tools=[tool])).tools == TOOLS


def test_tools_that_the_system_text_lists_are_not_written_again(read):
    row = beside(system=f"<tools>{json.dumps(FUNCTION)}</tools>", tools=TOOLS)
    with pytest.raises(ValueError, match="written twice"):
        read(row)
    assert read(row, columns=parse_map("tools=")).tools is None
    assert read({**row, "system": "Use weather."}).tools == TOOLS


def test_a_mapped_column_is_used_or_refused(read):
    assert read(asked(reasoning="R"), columns=parse_map("reasoning=")).messages == CHAT
    with pytest.raises(ValueError, match="--map names 'stars' as label"):
        read(asked(stars=4), columns={"label": "stars"})
