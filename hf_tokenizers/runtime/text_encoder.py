"""Text to ids, on whichever engine is faster. No engine here matches a control token.

Ids travel as packed int32 bytes, which join at memory speed and cannot be changed once cached.
"""

from __future__ import annotations

import json
import os
import sys
import threading
from array import array
from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib import import_module
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np
from tokenizers import AddedToken, Tokenizer

from .plain_text import CUT, ESCAPE, ChatError

Engine = Callable[[list[str]], list[bytes]]

ID_SIZE = 4
CACHE_BYTES = 32 << 20
ENGINES = ("auto", "reference", "fastokens")
# Starting fastokens takes about as long as the reference engine needs for this much text.
PAYBACK_CHARACTERS_PER_PIECE = 24
SENTENCEPIECE_PAYBACK = 100  # There it starts more slowly, and gains less.
PATIENCE = 4
PROBE = (
    "",
    " ",
    "\n\n  def f(x):\r\n\treturn  x's 1234567.89 <0x41> \u2581 ",
    "I'LL Gr\xf6\xdfe e\u0301 \ufb01 \u6771\u4eac \U0001f98a\u200d",
    " \xa0\x85\x00\u3000\u0928\u093f\n",
    "a<0x41>b<0xE2>",
    "-" * 99 + " " * 99 + "\n" * 40,
)
# As JSON, the part of many word patterns that backtracks until `tokenizers` panics on ten million
# spaces, and a look-ahead that changes no match but prevents that.
_LINE_ENDS, _GUARD = r"\\s*[\\r\\n]+", r"(?=[^\\S\\r\\n]*+[\\r\\n])"
# As JSON, the setting that puts a space before the first text of a chat alone. Our calls start
# after a token, so they are given none.
FIRST_ONLY, _NEVER = '"prepend_scheme": "first"', '"prepend_scheme": "never"'


def pack(ids: Iterable[int]) -> bytes:
    return array("i", ids).tobytes()


def unpack(ids: bytes) -> list[int]:
    if len(ids) > 1024:
        with suppress(IndexError):
            return _share_integers().take(np.frombuffer(ids, np.int32)).tolist()
    return memoryview(ids).cast("i").tolist()


@cache
def _share_integers() -> Any:
    """One int object for each id. Making a new one for each token is most of the cost of a long
    list, and four fifths of its memory."""
    return np.arange(270_000).astype(object)


class TextEncoder:
    """Chooses the engine, and remembers recent texts, since a chat is sent again at every turn."""

    def __init__(
        self,
        reference: Engine,
        start_accelerator: Callable[[], Engine] | None = None,
        payback: int = 0,
    ) -> None:
        choice = os.environ.get("HF_TOKENIZERS_ENGINE", "").lower() or "auto"
        if choice not in ENGINES:
            raise ValueError(f"HF_TOKENIZERS_ENGINE is {choice!r}; use {', '.join(ENGINES)}")
        self.reference = self._engine = reference
        self._start = None if choice == "reference" else start_accelerator
        self._payback, self._seen = payback, 0
        self._cache: dict[str, bytes] = {}
        self._cached_bytes = 0
        # Never waited for: a thread that finds one taken goes on without, and a fork cannot hang.
        self._starting, self._caching = threading.Lock(), threading.Lock()
        if choice == "fastokens" and (reason := self.accelerate()):
            raise ValueError(f"HF_TOKENIZERS_ENGINE is fastokens, but {reason}; use auto")

    @property
    def engine_name(self) -> str:
        return "reference" if self._engine is self.reference else "fastokens"

    def accelerate(self) -> str | None:
        """Start fastokens now, if this vocabulary has that choice. Returns why it failed."""
        start, self._start = self._start, None
        try:
            self._engine = start() if start else self._engine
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
        if self._start:
            self.expect(sum(map(len, texts)))
        return self._engine(texts)

    def encode_cached(self, texts: list[str]) -> list[bytes]:
        known: list[Any] = list(map(self._cache.get, texts))
        if None not in known:
            return known
        missing = [text for text, ids in zip(texts, known, strict=True) if ids is None]
        encoded = self.encode(missing)
        size = sum(map(sys.getsizeof, missing)) + sum(map(len, encoded)) + 128 * len(missing)
        if size < CACHE_BYTES // 4 and self._caching.acquire(blocking=False):
            if self._cached_bytes + size > CACHE_BYTES:
                self._cache, self._cached_bytes = {}, 0
            self._cache.update(zip(missing, encoded, strict=True))
            self._cached_bytes += size
            self._caching.release()
        fresh = iter(encoded)
        return [next(fresh) if ids is None else ids for ids in known]


def without_mark_steps(step: dict[str, Any] | None) -> dict[str, Any] | None:
    """A normaliser or pre-tokenizer as it was before the build put a mark step in front."""
    if step is None or step["type"] != "Sequence":
        return step
    key = "normalizers" if "normalizers" in step else "pretokenizers"
    patterns = ("".join(inner.get("pattern", {}).values()) for inner in step[key])
    steps = [s for s, p in zip(step[key], patterns, strict=True) if not p.startswith((ESCAPE, CUT))]
    return {**step, key: steps} if len(steps) > 1 else next(iter(steps), None)


def describe(step: Any) -> Any:
    """The JSON form of one step of a `tokenizers` pipeline."""
    return None if step is None else json.loads(step.__getstate__())


def share_model(backend: Tokenizer, pipeline: str, reserved: Collection[str]) -> Tokenizer:
    """Another pipeline, given as JSON, around the same model object, which costs no second copy."""
    empty = {"model": {"type": "BPE", "vocab": {}, "merges": []}}
    private = Tokenizer.from_str(json.dumps(json.loads(pipeline) | empty))
    private.model = backend.model
    exact = {"special": True, "normalized": False}
    # All are added, in order, since leaving one out would renumber those after it.
    private.add_tokens(
        [
            AddedToken(
                **token.__getstate__()
                | (exact if token.content in reserved else {"special": False})
            )
            for _, token in sorted(backend.get_added_tokens_decoder().items())
        ]
    )
    return private


def open_mark_reader(backend: Tokenizer, reserved: Collection[str]) -> Tokenizer:
    """The same pipeline, which first deletes each ESCAPE and splits at each CUT."""
    delete = {"type": "Replace", "pattern": {"String": ESCAPE}, "content": ""}
    split = {"type": "Split", "pattern": {"String": CUT}, "behavior": "Removed", "invert": False}
    normalizers = [delete, without_mark_steps(describe(backend.normalizer))]
    splitters = [split, without_mark_steps(describe(backend.pre_tokenizer))]
    steps = {
        "normalizer": {"type": "Sequence", "normalizers": list(filter(None, normalizers))},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": list(filter(None, splitters))},
        "post_processor": describe(backend.post_processor),
    }
    return share_model(backend, json.dumps(steps), reserved)


def open_text_encoder(
    backend: Tokenizer, added: Mapping[int, AddedToken], reserved: Collection[str]
) -> TextEncoder:
    """An encoder on a private pipeline: callers' truncation and padding stick to the shared one."""
    steps = {
        "normalizer": without_mark_steps(describe(backend.normalizer)),
        "pre_tokenizer": without_mark_steps(describe(backend.pre_tokenizer)),
    }
    pipeline = json.dumps(steps).replace(_LINE_ENDS, _GUARD + _LINE_ENDS)
    private = share_model(backend, pipeline.replace(FIRST_ONLY, _NEVER), reserved)
    private.encode_special_tokens = True

    def encode(texts: list[str]) -> list[bytes]:
        # A batch of one does not wake the thread pool. An `Encoding` is large, so keep few alive.
        step = 1 if len(texts) <= 8 and sum(map(len, texts)) < 20_000 else 1024
        return [
            pack(encoding.ids)
            for start in range(0, len(texts), step)
            for encoding in private.encode_batch_fast(texts[start : start + step])
        ]

    reference = _or_else(encode, _refuse)
    spellings = [token.content for token in added.values()]
    per_piece = PAYBACK_CHARACTERS_PER_PIECE if "ByteLevel" in pipeline else SENTENCEPIECE_PAYBACK
    payback = per_piece * private.get_vocab_size(with_added_tokens=False)
    return TextEncoder(reference, lambda: _start_fastokens(private, reference, spellings), payback)


def _or_else(engine: Engine, fallback: Engine) -> Engine:
    """Both engines' regexes give up on some very long runs, with an error or a Rust panic."""

    def encode(texts: list[str]) -> list[bytes]:
        try:
            return engine(texts)
        except BaseException as error:
            if not isinstance(error, ValueError) and type(error).__name__ != "PanicException":
                raise
        return fallback(texts)

    return encode


def _refuse(texts: list[str]) -> NoReturn:
    raise ChatError("the engine gave up on a run of millions of like characters", "too large")


def _start_fastokens(private: Tokenizer, reference: Engine, spellings: list[str]) -> Engine:
    described = private.to_str().replace(_GUARD, "")  # It is fast on the patterns that it knows.
    encode_flat = import_module("fastokens").Tokenizer.from_json_str(described).encode_batch_flat

    def accelerated(texts: list[str]) -> list[bytes]:
        if len(texts) < 32 and sum(map(len, texts)) < 16_000:  # Its threads would only spin.
            return [encode_flat([text], split_special_tokens=True)[0] for text in texts]
        ids, offsets = encode_flat(texts, split_special_tokens=True)
        bounds = pairwise(memoryview(offsets).cast("Q"))
        return [ids[ID_SIZE * start : ID_SIZE * end] for start, end in bounds]

    probe = [*PROBE, "".join(spellings), " a ".join(spellings[:500]), "a".join(spellings[:500])]
    expected = reference(probe)
    if accelerated(probe) != expected or accelerated(probe * 4) != expected * 4:  # Both its ways.
        raise ValueError("it disagrees with the reference engine on this vocabulary")
    return _or_else(accelerated, reference)
