"""Everyday conversations, on which any template of a model should agree."""

from typing import Any


def chat(*texts: Any, system: str | None = None) -> list[dict[str, Any]]:
    """Messages that alternate from the user."""
    turns = [{"role": ("user", "assistant")[i % 2], "content": t} for i, t in enumerate(texts)]
    return turns if system is None else [{"role": "system", "content": system}, *turns]


ORDINARY_PROMPTS = (
    chat("What is the capital of France?"),
    chat("Name a prime.", "Seven.", "And another?", system="Answer in one word."),
    chat("Fix this:\n\n  x = [1, 2", "Close the bracket:\n\n  x = [1, 2]", "Danke, \u6771\u4eac!"),
    chat("  Mind the spaces. \n"),
)
ORDINARY_CHATS = (
    chat("Good morning!", "Good morning. How can I help?"),
    chat("Name a prime.", "Seven.", "And another?", "Eleven.", system="Answer in one word."),
)
# Two tokenizers that cut all of these alike very likely cut any text alike.
ORDINARY_TEXTS = (
    "The quick brown fox doesn't jump over 12 lazy dogs, and I'LL say why.",
    "Steps:\n\n1. Go\n2. Stop at 1234567.89",
    "def f(x):\r\n\tif x:\n        return  [x, 2]  # Two spaces.\n\n\n",
    "Gr\xf6\xdfe e\u0301 \ufb01 \u6771\u4eac \U0001f98a \u0928\u093f\xa0\u041c\u0438\u0440",
)
TOOL = {
    "type": "function",
    "function": {
        "name": "get_tide",
        "description": "The height of the tide at a port.",
        "parameters": {
            "type": "object",
            "properties": {"port": {"type": "string", "description": "The port's name."}},
            "required": ["port"],
        },
    },
}
CALL = {
    "id": "call00001",
    "type": "function",
    "function": {"name": "get_tide", "arguments": {"port": "Busan"}},
}
RESULT = {"role": "tool", "tool_call_id": "call00001", "name": "get_tide", "content": "2 m"}
DOCUMENT = {"title": "Tides", "text": "The sea rises twice a day."}
