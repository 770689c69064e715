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
