"""Natural text for the benchmark: whole paragraphs, each handed out once.

They come from the documentation and code of Python and of the installed packages, so that no data
set has to be downloaded.
"""

import json
import random
import re
import sysconfig
import textwrap
from collections.abc import Iterator
from functools import cache
from hashlib import sha256
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, NamedTuple

from huggingface_hub import cached_assets_path

Message = dict[str, Any]
Chat = list[Message]
Tool = dict[str, Any]

_BLANK_LINE = re.compile(r"\n[ \t]*\n")
_SENTENCE = re.compile(r"(?:\b[A-Za-z]+[,.]? ){6}")
_WORD = re.compile("[a-z]{4,}")
# A stock tokenizer would take these for control tokens, and so give other ids than ours.
_TOKEN_LIKE = re.compile(r"<[|｜]|</?\w+>")
_LEFT_OUT = {"site-packages", "test", "tests"}
_QUESTION_CHANCE = 0.15  # That an agent answers and is asked again, where it might call a tool.


class Corpus(NamedTuple):
    prose: tuple[str, ...]
    code: tuple[str, ...]


@cache
def read_corpus() -> Corpus:
    """Gathering takes a while, so the result is kept until the installed packages change."""
    readmes = sorted(each.read_text("METADATA") or "" for each in distributions())
    name = sha256("".join(readmes).encode()).hexdigest()
    file = cached_assets_path("hf-tokenizers", "benchmark", "text") / f"{name}.json"
    if not file.exists():
        file.write_text(json.dumps(_gather(readmes)), "utf-8")
    return Corpus(*map(tuple, json.loads(file.read_bytes())))


def _gather(readmes: list[str]) -> Corpus:
    """Paragraphs of READMEs and docstrings, and blocks of code, without repeats."""
    documents, sources = list(readmes), list[str]()
    for root in (Path(sysconfig.get_path(name)) for name in ("stdlib", "purelib")):
        for file in sorted(root.rglob("*.py")):
            if _LEFT_OUT.isdisjoint(file.relative_to(root).parts):
                parts = file.read_text("utf-8", "ignore").split('"""')
                sources += parts[::2]
                documents += parts[1::2]
    # In a chat, a paragraph is one line.
    prose = filter(_SENTENCE.search, (" ".join(text.split()) for text in _split(documents)))
    code = map(textwrap.dedent, _split(sources))
    return Corpus(tuple(dict.fromkeys(prose)), tuple(dict.fromkeys(code)))


def _split(texts: list[str]) -> Iterator[str]:
    for text in texts:
        for paragraph in _BLANK_LINE.split(text):
            if 60 < len(paragraph) < 2000 and not _TOKEN_LIKE.search(paragraph):
                yield paragraph.strip("\n")


class Writer:
    """Makes chats from paragraphs that it has not used before.

    With `may_repeat` it starts over when they run out, and counts its `passes`.
    """

    def __init__(self, seed: int, may_repeat: bool = False) -> None:
        self._rng, self._may_repeat = random.Random(seed), may_repeat
        self.seed, self.passes = seed, 0
        self._prose, self._code = map(self._deal, read_corpus())
        self._dealt = 0
        self._agent_plans: set[tuple[bool, ...]] = set()

    @property
    def is_running_low(self) -> bool:
        """Of the prose, which runs out first."""
        return self._dealt > len(read_corpus().prose) * 2 / 3

    def _deal(self, paragraphs: tuple[str, ...]) -> Iterator[str]:
        passes = 0
        while passes == 0 or self._may_repeat:
            passes += 1
            self.passes = max(self.passes, passes)
            yield from self._rng.sample(paragraphs, len(paragraphs))
        raise RuntimeError("the benchmark has run out of new text; lower --scale")

    def write_paragraph(self) -> str:
        self._dealt += 1
        return next(self._prose)

    def write_sentence(self) -> str:
        return " ".join(self.write_paragraph().split()[:12])

    def write_reply(self) -> str:
        paragraphs = [self.write_paragraph() for _ in range(self._rng.randint(1, 4))]
        if self._rng.random() < 0.5:
            paragraphs.append(f"```python\n{next(self._code)}\n```")
        return "\n\n".join(paragraphs)

    def write_chat(self, exchanges: int | None = None) -> Chat:
        """By default one to four exchanges."""
        messages = []
        for _ in range(exchanges or self._rng.randint(1, 4)):
            messages.append({"role": "user", "content": self.write_paragraph()})
            messages.append({"role": "assistant", "content": self.write_reply()})
        return messages

    def write_tools(self, count: int | None = None) -> list[Tool]:
        """By default one to five tools."""
        return [self._write_tool() for _ in range(count or self._rng.randint(1, 5))]

    def _write_tool(self) -> Tool:
        description = self.write_paragraph()
        words = list(dict.fromkeys(_WORD.findall(description + " query limit")))
        types = ("string", "string", "integer", "boolean")
        properties = {
            word: {"type": self._rng.choice(types), "description": f"The {word} to use."}
            for word in words[: self._rng.randint(1, 4)]
        }
        parameters = {"type": "object", "properties": properties, "required": words[:1]}
        function = {"name": "_".join(words[-2:]), "description": description}
        return {"type": "function", "function": function | {"parameters": parameters}}

    def write_call(self, tools: list[Tool]) -> Message:
        function = self._rng.choice(tools)["function"]
        writers = {
            "string": self.write_sentence,
            "integer": lambda: self._rng.randrange(10_000),
            "boolean": lambda: self._rng.random() < 0.5,
        }
        properties = function["parameters"]["properties"]
        arguments = {key: writers[schema["type"]]() for key, schema in properties.items()}
        call = {"type": "function", "function": {"name": function["name"], "arguments": arguments}}
        return {"role": "assistant", "content": "", "tool_calls": [call]}

    def write_result(self) -> Message:
        text = self.write_paragraph() if self._rng.random() < 0.5 else next(self._code)
        return {"role": "tool", "content": text}

    def write_tool_chat(self, tools: list[Tool], calls: int | None = None) -> Chat:
        """A question, calls with their results (by default one to three), and an answer."""
        question, answer = self.write_chat(1)
        steps = range(calls or self._rng.randint(1, 3))
        pairs = (self._write_step(tools) for _ in steps)
        return [question, *(message for pair in pairs for message in pair), answer]

    def write_agent_chat(self, tools: list[Tool], length: int) -> Chat:
        """A system prompt, a task, calls with their results, and now and then an answer and a
        further question. It has about this length, and a sequence of roles that is new."""
        task, last_answer = self.write_chat(1)
        messages = [{"role": "system", "content": self.write_paragraph()}, task]
        for is_question in self._plan_agent_steps((length - 3) // 2):
            if is_question:
                question, answer = self.write_chat(1)
                messages += [answer, question]
            else:
                messages += self._write_step(tools)
        return [*messages, last_answer]

    def _plan_agent_steps(self, count: int) -> tuple[bool, ...]:
        """For each step, whether it is a further question. Short plans recur, and then grow."""
        plan: tuple[bool, ...] = ()
        while len(plan) < count or plan in self._agent_plans:
            plan += (self._rng.random() < _QUESTION_CHANCE,)
        self._agent_plans.add(plan)
        return plan

    def _write_step(self, tools: list[Tool]) -> Chat:
        """A call and its result, which an id ties together as in OpenAI's API."""
        call_id = f"call_{self._rng.getrandbits(96):024x}"
        reply = self.write_call(tools)
        reply["tool_calls"][0]["id"] = call_id
        return [reply, self.write_result() | {"tool_call_id": call_id}]

    def write_page(self, block_count: int) -> list[str]:
        tags = self._rng.choices(("p", "li", "h2", "td", "a"), k=block_count)
        texts = (self.write_paragraph() if tag == "p" else self.write_sentence() for tag in tags)
        return [f"<{tag}>{text}</{tag}>" for tag, text in zip(tags, texts, strict=True)]
