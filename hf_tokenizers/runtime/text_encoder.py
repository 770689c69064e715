"""Text to ids, on whichever engine is faster. No engine matches a control token.

Ids travel as packed int32 bytes, which join at memory speed and cannot be changed once cached.
"""

from __future__ import annotations

import os
import threading
from array import array
from collections.abc import Callable, Iterable

Engine = Callable[[list[str]], list[bytes]]  # From texts to the packed ids of each.

ID_SIZE = 4
ENGINES = ("auto", "reference", "fastokens")
PATIENCE = 4  # Small calls start fastokens once they add up to this many times its payback.


def pack(ids: Iterable[int]) -> bytes:
    """Ids as int32 bytes."""
    return array("i", ids).tobytes()


def unpack(ids: bytes) -> list[int]:
    """Packed ids as a list."""
    return memoryview(ids).cast("i").tolist()


class TextEncoder:
    """Chooses the engine.

    `reference` is always right. `start_accelerator` gives a faster engine with the same ids, and
    takes about as long as `reference` needs for `payback` characters.
    """

    def __init__(
        self,
        reference: Engine,
        start_accelerator: Callable[[], Engine] | None = None,
        payback: int = 0,
    ) -> None:
        choice = os.environ.get("HF_TOKENIZERS_ENGINE", "").lower() or "auto"
        if choice not in ENGINES:
            raise ValueError(f"HF_TOKENIZERS_ENGINE is {choice!r}; use {', '.join(ENGINES)}")
        self.reference = reference
        self._engine = reference
        self._start = start_accelerator  # None once there is nothing left to start.
        if choice == "reference":
            self._start = None
        self._payback = payback
        self._seen = 0
        # Never waited for: a thread that finds it taken goes on without, and a fork cannot hang.
        self._starting = threading.Lock()
        if choice == "fastokens" and (reason := self.accelerate()):
            raise ValueError(f"HF_TOKENIZERS_ENGINE is fastokens, but {reason}; use auto")

    @property
    def engine_name(self) -> str:
        """The engine that encodes now: "reference" or "fastokens"."""
        if self._engine is self.reference:
            return "reference"
        return "fastokens"

    def accelerate(self) -> str | None:
        """Start fastokens now, if this vocabulary has that choice. Returns why it failed."""
        start = self._start
        if start is None:
            return None
        self._start = None
        try:
            self._engine = start()
        except (ImportError, ValueError) as error:
            return f"it cannot be used here ({error})"
        return None

    def expect(self, characters: int) -> None:
        """Count text that is on its way, and start fastokens if that text pays for it, or if so
        much came before that the start is a small share of the time spent."""
        self._seen += characters
        pays = characters >= self._payback or self._seen >= PATIENCE * self._payback
        if self._start and pays and self._starting.acquire(blocking=False):
            self.accelerate()

    def encode(self, texts: list[str]) -> list[bytes]:
        """The packed ids of each text."""
        if self._start:
            self.expect(sum(map(len, texts)))
        return self._engine(texts)
