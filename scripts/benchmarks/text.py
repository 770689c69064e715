"""Endless chats that never repeat, with the words and code of Python's standard library."""

import random
import re
import sysconfig
from functools import cache
from pathlib import Path

Chat = list[dict[str, str]]

_PROSE = re.compile(r'"""(.{80,}?)"""|#( [^\n]{40,})', re.DOTALL)
_OTHER_SCRIPTS = [
    "Größe und Maße müssen übereinstimmen.",
    "これは何ですか。東京の天気を教えてください。",
    "Пожалуйста, объясните подробнее.",
    "¿Cuál es la diferencia? 🙂",
]


@cache
def _read_sources() -> tuple[list[str], list[str]]:
    """The words of the library's comments and docstrings, and the lines of its code."""
    root = Path(sysconfig.get_path("stdlib"))
    files = [file for pattern in ("*.py", "*/*.py") for file in sorted(root.glob(pattern))]
    code = "".join(f.read_text("utf-8", "ignore") for f in files if "packages" not in f.parent.name)
    code = re.sub("</?s>|<unk>", "", code)  # A stock tokenizer would take these for control.
    prose = " ".join(docstring or comment for docstring, comment in _PROSE.findall(code))
    return [word for word in prose.split() if len(word) < 24], code.splitlines()


class Writer:
    """Splices short runs of words from random places, so words recur but sentences do not."""

    def __init__(self, seed: int) -> None:
        self._rng = random.Random(seed)
        self._words, self._lines = _read_sources()

    def write_line(self, word_count: int) -> str:
        rng, words = self._rng, list[str]()
        while len(words) < word_count:
            start = rng.randrange(len(self._words))
            words += self._words[start : start + rng.randint(3, 9)]
        if rng.random() < 0.03:
            words.append(rng.choice(_OTHER_SCRIPTS))
        return " ".join(words)

    def write_reply(self) -> str:
        rng = self._rng
        paragraphs = [self.write_line(rng.randint(10, 70)) for _ in range(rng.randint(1, 4))]
        if rng.random() < 0.25:
            start = rng.randrange(len(self._lines))
            code = "\n".join(self._lines[start : start + rng.randint(3, 15)])
            paragraphs.append(f"```python\n{code}\n```")
        return "\n\n".join(paragraphs)

    def write_chat(self, exchanges: int | None = None) -> Chat:
        """By default one to four exchanges, about 2.3 kB."""
        messages = []
        for _ in range(exchanges or self._rng.randint(1, 4)):
            messages.append({"role": "user", "content": self.write_line(self._rng.randint(5, 50))})
            messages.append({"role": "assistant", "content": self.write_reply()})
        return messages

    def write_short_chat(self) -> Chat:
        return [
            {"role": "system", "content": self.write_line(6)},
            {"role": "user", "content": self.write_line(12)},
        ]

    def write_page(self, block_count: int) -> list[str]:
        tags = self._rng.choices(("p", "li", "h2", "td", "a"), k=block_count)
        return [f"<{tag}>{self.write_line(self._rng.randint(1, 40))}</{tag}>" for tag in tags]
