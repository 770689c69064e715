"""Each foreign row is read as the plain messages that it stands for."""

import json

import pytest

from hf_tokenizers.data.reading import parse_map, read_rows
from hf_tokenizers.data.reading.records import decode_json
from tests.data.foreign_rows import (
    BAD,
    CALL,
    EXCHANGES,
    GOOD,
    PAIRS,
    QUESTION,
    SYSTEM,
    TOOL_CHATS,
    TOOLS,
    sharegpt,
)
from tests.data.samples import chat, write_jsonl


@pytest.fixture
def read(tmp_path):
    def read(row, **options):
        path = write_jsonl(tmp_path / "a.jsonl", [row])
        return next(read_rows([path], reply_role="assistant", **options))

    return read


def flatten(messages):
    """Text parts as the string that they join to."""
    return [
        {**m, "content": "".join(part["text"] for part in m["content"])}
        if isinstance(m["content"], list)
        else m
        for m in messages
    ]


@pytest.mark.parametrize("row", EXCHANGES)
def test_shapes_of_one_exchange(read, row):
    assert flatten(read(row).messages) == [SYSTEM, *chat("Q", "A")]


@pytest.mark.parametrize(
    "history", [[["q", "a"]], '[["q", "a"]]', chat("q", "a"), [{"user": "q", "bot": "a"}]]
)
def test_history_goes_first_and_is_trained(read, history):
    row = read({"query": "Q", "response": "A", "history": history})
    assert row.messages == chat("q", "a", "Q", "A")


def test_context_and_reasoning_columns_are_part_of_the_exchange(read):
    row = read({"instruction": "Q", "context": "C", "reasoning": "R", "response": 42})
    assert row.messages == [*chat("Q\n\nC"), {**chat("", "42")[1], "reasoning_content": "R"}]


def test_an_answer_that_is_a_chat_in_json_stays_text(read):
    text = json.dumps(chat("q", "a"))
    assert read({"instruction": "Q", "output": text}).messages == chat("Q", text)


def test_a_reply_inside_the_prompt_is_not_trained(read):
    row = {"prompt": chat("2+2?", "Five.", "Sure?"), "completion": "Four."}
    assert [message.get("weight") for message in read(row).messages] == [None, 0, None, None]
    assert read(row, train_on="all").messages == chat("2+2?", "Five.", "Sure?", "Four.")


@pytest.mark.parametrize(
    "row", TOOL_CHATS, ids=["ShareGPT", "Anthropic", "Gemini", "Bedrock", "ms-swift"]
)
def test_tool_chats(read, row):
    found = read(row)
    assert found.tools == TOOLS
    found.messages[2]["content"] = decode_json(found.messages[2]["content"])
    assert flatten(found.messages) == [
        *QUESTION,
        {
            "role": "assistant",
            "content": "",
            "tool_calls": [{"type": "function", "function": CALL}],
        },
        {"role": "tool", "content": {"c": 2}},
        *GOOD,
    ]


def test_blocks_keep_their_ids_their_order_and_their_flags(read):
    uses = [{"type": "tool_use", "id": i, "name": "weather", "input": {}} for i in "ab"]
    results = [{"type": "tool_result", "tool_use_id": i, "content": i * 2} for i in "ab"]
    messages = chat("Q", [{"type": "text", "text": "Hm"}, *uses], [*results, {"text": "And?"}])
    messages[1]["train"] = False
    _, reply, first, second, question = flatten(read(messages).messages)
    assert (reply["content"], reply["train"]) == ("Hm", False)
    assert [call["id"] for call in reply["tool_calls"]] == ["a", "b"]
    assert [first, second] == [{"role": "tool", "tool_call_id": i, "content": i * 2} for i in "ab"]
    assert [question] == chat("And?")


@pytest.mark.parametrize("row", PAIRS)
def test_pairs(read, row):
    found = read({**row, "system": "S"})
    assert (found.kind, found.messages) == ("pair", [SYSTEM, *QUESTION])
    assert (found.chosen, found.rejected) == (GOOD, BAD)
    assert [each["messages"][1:] for each in found.conversations] == [
        QUESTION + GOOD,
        QUESTION + BAD,
    ]


def test_a_history_beside_a_pair_is_its_prompt(read):
    history = sharegpt(("human", "q"), ("gpt", "a"), ("human", "Q"))
    chosen, rejected = sharegpt(("gpt", "A"), ("gpt", "B"))
    row = {"conversations": history, "chosen": chosen, "rejected": rejected}
    assert (read(row).kind, read(row).messages, read(row).chosen) == (
        "pair",
        chat("q", "a", "Q"),
        GOOD,
    )
    with pytest.raises(ValueError, match="has 'chosen' but no 'rejected'"):
        read({**row, "rejected": None})


@pytest.mark.parametrize(
    "row",
    [
        {"prompt": "Q", "chosen": "A", "rejected": "B"},
        {"prompt": QUESTION, "chosen": GOOD, "rejected": BAD},
        {"conversations": QUESTION, "chosen": GOOD[0], "rejected": BAD[0]},
        {
            "prompt": "Q",
            "chosen": QUESTION + GOOD,
            "rejected": QUESTION + BAD,
            "messages": QUESTION + GOOD,
        },
        {"messages": QUESTION + GOOD, "chosen": "A", "rejected": "B"},
    ],
)
def test_one_side_of_a_pair_keeps_its_question(read, row):
    assert read(row, column="chosen").messages == chat("Q", "A")
    assert read(row, column="rejected").messages == chat("Q", "B")


@pytest.mark.parametrize("name", ["label", "kto_tag"])
@pytest.mark.parametrize("row", [{"prompt": "Q", "completion": "A"}, {"messages": chat("Q", "A")}])
def test_kto_rows(read, name, row):
    for label, spellings in [(False, [0, False, "false", "FALSE", 0.0]), (True, [1, True, "True"])]:
        for value in spellings:
            found = read({**row, name: value})
            assert (found.kind, found.label) == ("kto", label)
            assert (found.messages, found.completion) == (QUESTION, GOOD)
    assert read({**row, name: 0}, drop=[name]).kind == "chat"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("loss_mask", [0, 1]),
        ("weight", 0),
        ("train", False),
        ("mask", "Assistant"),
        ("choices", ["a"]),
    ],
)
def test_a_column_that_would_change_what_is_trained_is_refused(read, name, value):
    row = {"question": "Q", "answer": "A", name: value}
    with pytest.raises(ValueError, match=f"--drop {name}"):
        read(row)
    assert read(row, drop=[name]).messages == chat("Q", "A")


def test_mapped_columns_win_over_the_usual_names(read):
    row = {"Frage, kurz": "Q", "Antwort": 1.5, "prompt": "x", "output": "y", "messages": chat("z")}
    columns = parse_map("user=Frage, kurz,assistant=antwort")
    assert read(row, columns=columns).messages == chat("Q", "1.5")
    with pytest.raises(ValueError, match="there is no column 'Q'"):
        read(row, columns={"user": "Q"})
    with pytest.raises(ValueError, match="--map cannot set 'human'"):
        read(row, columns={"human": "Q"})
    with pytest.raises(ValueError, match="Write it as user=COLUMN"):
        parse_map("Frage")
