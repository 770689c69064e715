"""Seeded chats on which two versions must agree.

They leave out what the changelog lists as mended: no text mentions a reasoning delimiter or spells
a token, no argument is null, and there are no documents.
"""

import json
import random
from typing import NamedTuple

from tests.templates.chats import PIECES, TOOLS, call, calling, reply, result, system, user

# A code fence would turn a reasoning delimiter after it into a mention.
_PIECES = [piece for piece in PIECES if piece != "```"]
_WORDS = ("tide", "Brest", "seven", "harbour", "Why", "north", "metres", "noon")

# A shape is the kind of each message. `Writer` has a method of each of these names.
SHAPES = {
    "plain": "user reply",
    "system": "system user reply user reply",
    "weights": "user unweighted user reply",
    "parts": "user_parts reply_parts user weighted_parts",
    "reasoning": "user reasoned user reasoned",
    "thinking": "system user thinking",
    "inline reasoning": "user inline user inline",
    "call": "user call",
    "tool": "system user call result reply user json_call result reply",
    "two calls": "user two_calls result result reply",
    "reasoned call": "user reasoned_call result reasoned",
    "text beside a call": "user remark result reply",
}
_EXCHANGES = (
    "user reply",
    "user reasoned",
    "user call result reply",
    "user call result call result reply",
)


class Chat(NamedTuple):
    shape: str
    messages: list
    tools: list | None


class Writer:
    """Writes the messages of one chat."""

    def __init__(self, rng, is_awkward):
        self._rng = rng
        self._is_awkward = is_awkward
        self._calls = 0
        self._results = 0

    def write(self, shape, kinds):
        messages = [getattr(self, kind)() for kind in kinds.split()]
        return Chat(shape, messages, TOOLS if self._calls else None)

    def _text(self):
        words = " ".join(self._rng.choices(_WORDS, k=self._rng.randint(1, 4)))
        if not self._is_awkward:
            return words
        before, after = (self._rng.choices(_PIECES, k=self._rng.randint(0, 3)) for _ in range(2))
        return "".join([*before, words, *after])

    def _part(self, **fields):
        return {"type": "text", "text": self._text(), **fields}

    def _call(self):
        self._calls += 1
        hour = self._rng.choice((0, 14, 2.5, True, [1, self._text()], {"inner": self._text()}))
        return call(self._calls, port=self._text(), hour=hour)

    def system(self):
        return system(self._text())

    def user(self):
        return user(self._text())

    def user_parts(self):
        return user([self._part(), self._part()])

    def reply(self):
        return reply(self._text())

    def reply_parts(self):
        return reply([self._part(), self._part()])

    def unweighted(self):
        return reply(self._text(), weight=0)

    def weighted_parts(self):
        return reply([self._part(weight=0), self._part()])

    def reasoned(self):
        return reply(self._text(), reasoning_content=self._text())

    def thinking(self):
        return reply(self._text(), thinking=self._text())

    def inline(self):
        return reply(f"<think>\n{self._text()}\n</think>\n\n{self._text()}")

    def call(self):
        return calling(self._call())

    def json_call(self):
        message = self.call()
        function = message["tool_calls"][0]["function"]
        function["arguments"] = json.dumps(function["arguments"])
        return message

    def two_calls(self):
        return calling(self._call(), self._call())

    def reasoned_call(self):
        return calling(self._call(), reasoning_content=self._text())

    def remark(self):
        return calling(self._call(), content=self._text())

    def result(self):
        self._results += 1
        return result(self._text(), self._results)


def make_chats(seed, rounds):
    """Each shape once a round, with new text, so that a layout that was kept is used again.

    The first round has plain words, and the others awkward text around them.
    """
    rng = random.Random(seed)
    shapes = SHAPES | {"mixed": " ".join(rng.choices(_EXCHANGES, k=3))}
    for number in range(rounds):
        for shape, kinds in shapes.items():
            yield Writer(rng, is_awkward=number > 0).write(shape, kinds)
