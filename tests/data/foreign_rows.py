"""The same exchange, tool chat and pair, in each of the shapes that datasets use."""

import json

from tests.data.samples import chat

SYSTEM = {"role": "system", "content": "S"}
QUESTION, GOOD, BAD = chat("Q"), chat("Q", "A")[1:], chat("Q", "B")[1:]
SCHEMA = {"type": "object", "properties": {"City": {"type": "string"}}}
FUNCTION = {"name": "weather", "description": "Look.", "parameters": SCHEMA}
TOOLS = [{"type": "function", "function": FUNCTION}]
ARGUMENTS = {"City": "釜山"}
CALL = {"name": "weather", "arguments": ARGUMENTS}


def sharegpt(*turns):
    return [{"from": name, "value": text} for name, text in turns]


EXCHANGES = [
    {
        "systemInstruction": {"role": "system", "parts": [{"text": "S"}]},
        "contents": [{"parts": [{"text": "Q"}]}, {"role": "model", "parts": [{"text": "A"}]}],
    },
    {"system": [{"text": "S"}], "messages": chat([{"text": "Q"}], [{"text": "A"}])},
    {"system": "S", "messages": chat(*([{"type": "text", "value": t}] for t in "QA"))},
    {"system": "S", "messages": chat(*([{"type": "text", "content": t}] for t in "QA"))},
    {"system": "S", "query": "Q", "response": "A", "history": []},
    {"system": "S", "conversation": [{"human": "Q", "assistant": "A"}]},
    {"conversation": [{"system": "S", "input": "Q", "output": "A"}]},
    {"system_prompt": "S", "Question": "Q", "Answer": "A", "id": 7, "language": "en"},
    {"system": "S", "problem": "Q", "solution": "A", "answer": "short"},
    {"system": "S", "messages": json.dumps(chat("Q", "A"))},
    {"system": "S", "messages": list(map(json.dumps, chat("Q", "A")))},
    {"messages": [SYSTEM, *QUESTION], "response": "A"},
    {"messages": [SYSTEM, *chat("Q", "A")], "rejected": False, "weight": 1, "label": "math"},
]

TOOL_CHATS = [
    {
        "conversations": sharegpt(
            ("human", "Q"),
            ("function_call", json.dumps(CALL)),
            ("observation", '{"c": 2}'),
            ("gpt", "A"),
        ),
        "tools": json.dumps([FUNCTION]),
    },
    {
        "messages": chat(
            "Q",
            [{"type": "tool_use", "name": "weather", "input": ARGUMENTS}],
            [{"type": "tool_result", "content": [{"type": "text", "text": '{"c": 2}'}]}],
            "A",
        ),
        "tools": [{"name": "weather", "description": "Look.", "input_schema": SCHEMA}],
    },
    {
        "contents": [
            {"role": "user", "parts": [{"text": "Q"}]},
            {
                "role": "model",
                "parts": [{"functionCall": {"name": "weather", "args": ARGUMENTS}}],
            },
            {"role": "user", "parts": [{"functionResponse": {"response": {"c": 2}}}]},
            {"role": "model", "parts": [{"text": "A"}]},
        ],
        "tools": [{"functionDeclarations": [FUNCTION]}],
        "toolConfig": {"functionCallingConfig": {"mode": "AUTO"}},
    },
    {
        "messages": chat(
            "Q",
            [{"toolUse": {"name": "weather", "input": ARGUMENTS}}],
            [{"toolResult": {"content": [{"json": {"c": 2}}]}}],
            "A",
        ),
        "toolConfig": {
            "tools": [
                {
                    "toolSpec": {
                        "name": "weather",
                        "description": "Look.",
                        "inputSchema": {"json": SCHEMA},
                    }
                }
            ]
        },
    },
    {
        "messages": [
            *chat("Q", ""),
            {"role": "tool_call", "content": json.dumps(CALL)},
            {"role": "tool_response", "content": {"c": 2}},
            *GOOD,
        ],
        "tools": [json.dumps(TOOLS[0])],
    },
]

PAIRS = [
    {"prompt": "Q", "chosen": "A", "rejected": "B"},
    {"instruction": "Q", "input": "", "chosen": "A", "rejected": "B"},
    {"prompt": QUESTION, "chosen": GOOD, "rejected": BAD},
    {"chosen": QUESTION + GOOD, "rejected": QUESTION + BAD},
    {
        "prompt": "Q",
        "chosen": QUESTION + GOOD,
        "rejected": QUESTION + BAD,
        "messages": QUESTION + GOOD,
    },
    {"chosen": "\n\nHuman: Q\n\nAssistant: A", "rejected": "\n\nHuman: Q\n\nAssistant: B"},
    {"input": {"messages": QUESTION}, "preferred_output": GOOD, "non_preferred_output": BAD},
    {"messages": QUESTION + GOOD, "rejected_response": "B"},
    {"prompt": json.dumps(QUESTION), "chosen": json.dumps(GOOD), "rejected": json.dumps(BAD)},
]
