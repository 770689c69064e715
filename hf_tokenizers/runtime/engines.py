"""The only file that knows the API of `tokenizers`, before and from 1.0, and of fastokens.

Text is encoded on a private pipeline, for two reasons: no reserved token is matched there, and the
truncation and padding that callers leave on a tokenizer's own backend do not reach it.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Iterable
from functools import cached_property
from importlib import import_module
from typing import Any, NoReturn

import numpy as np
from tokenizers import AddedToken, Tokenizer

from .plain_text import CUT, ESCAPE, ChatError
from .text_encoder import Engine, TextEncoder, pack

Step = dict[str, Any]  # One step of a pipeline, as tokenizer.json writes it.

# Starting fastokens takes about as long as the reference engine needs for this many characters
# for each piece. On SentencePiece-style vocabularies it starts more slowly, and gains less.
_BYTE_LEVEL_PAYBACK = 24
_SENTENCEPIECE_PAYBACK = 100
_SEPARATOR = "\x01next text\x02"
_JOINED_TEXTS = 512  # So many are one call on one thread,
_SHARE = 16  # and more are shared out by so many.
_PROBE = (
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
_LINE_ENDS = r"\\s*[\\r\\n]+"
_GUARD = r"(?=[^\\S\\r\\n]*+[\\r\\n])"
_DELETE_ESCAPE = {"type": "Replace", "pattern": {"String": ESCAPE}, "content": ""}
_SPLIT_AT_CUT = {
    "type": "Split",
    "pattern": {"String": CUT},
    "behavior": "Removed",
    "invert": False,
}
_EMPTY_MODEL = {"type": "BPE", "vocab": {}, "merges": []}


def open_pipeline(backend: Any) -> Pipeline:
    """The adapter that fits the installed `tokenizers`, around a fast tokenizer's backend."""
    if not isinstance(backend, Tokenizer):  # A server may swap it for another engine's stand-in.
        backend = Tokenizer.from_str(backend.to_str())
    if hasattr(backend, "compile"):
        return CompiledPipeline(backend)
    return Pipeline(backend)


class Pipeline:
    """What we ask of a `tokenizer.json`, answered by `tokenizers` before 1.0."""

    _FILE_VERSION = "1.0"  # Of the JSON in which this `tokenizers` describes its steps.
    # As JSON, the setting that puts a space before the very first text alone, and its opposite.
    _FIRST_ONLY = '"prepend_scheme": "first"'
    _NEVER = '"prepend_scheme": "never"'

    def __init__(self, backend: Tokenizer) -> None:
        self._backend = backend

    @cached_property
    def added_tokens(self) -> dict[int, AddedToken]:
        """The added tokens, by id and in order."""
        return dict(sorted(self._backend.get_added_tokens_decoder().items()))

    @cached_property
    def find_piece(self) -> Callable[[int], str | None]:
        """From an id to the model's own piece. An id that was only added has none."""
        return self._backend.model.id_to_token

    @cached_property
    def normalize(self) -> Callable[[str], str]:
        """From a text to what the normaliser makes of it."""
        if self._backend.normalizer is None:
            return str
        return self._backend.normalizer.normalize_str

    @property
    def has_normalizer(self) -> bool:
        """Whether any step rewrites text. Some files hold an empty sequence of steps."""
        step = describe(self._backend.normalizer)
        return step is not None and step.get("normalizers") != []

    @property
    def reads_marks(self) -> bool:
        """Whether a build gave this pipeline the steps for ESCAPE and CUT."""
        return ESCAPE in json.dumps(describe(self._backend.normalizer), ensure_ascii=False)

    @property
    def prefixes_first_text(self) -> bool:
        """Whether a space is put before the very first text, and before no other."""
        return self._FIRST_ONLY in json.dumps(self._describe_text_steps())

    @property
    def decoder_kinds(self) -> set[str]:
        """The type of each of the decoder's steps."""
        decoder = describe(self._backend.decoder) or {"type": "missing"}
        return {step["type"] for step in decoder.get("decoders", [decoder])}

    def open_text_encoder(self, reserved: Collection[str]) -> TextEncoder:
        """An encoder that keeps each `reserved` token text, and matches the other added ones."""
        steps = self._write_private_steps().replace(_LINE_ENDS, _GUARD + _LINE_ENDS)
        private = self._rebuild(json.loads(steps), reserved)
        private.encode_special_tokens = True

        def encode(texts: list[str]) -> list[bytes]:
            size = 1024  # An `Encoding` is large, so keep few alive.
            if len(texts) <= 8 and sum(map(len, texts)) < 20_000:
                size = 1  # A batch of one does not wake the thread pool.
            return [
                pack(encoding.ids)
                for start in range(0, len(texts), size)
                for encoding in private.encode_batch_fast(texts[start : start + size])
            ]

        reference = _or_else(encode, _refuse)
        spellings = [token.content for token in self.added_tokens.values()]
        per_piece = _BYTE_LEVEL_PAYBACK if "ByteLevel" in steps else _SENTENCEPIECE_PAYBACK
        return TextEncoder(
            reference,
            start_accelerator=lambda: _start_fastokens(private, reference, spellings),
            payback=per_piece * private.get_vocab_size(with_added_tokens=False),
        )

    def open_mark_reader(self, reserved: Collection[str]) -> Tokenizer:
        """A backend like this one, which first deletes each ESCAPE and splits at each CUT.

        It matches a `reserved` token only as it is spelled, and never after normalising.
        """
        steps = self._describe_text_steps()
        steps["normalizer"] = _put_first(_DELETE_ESCAPE, steps["normalizer"], "normalizers")
        steps["pre_tokenizer"] = _put_first(_SPLIT_AT_CUT, steps["pre_tokenizer"], "pretokenizers")
        steps["post_processor"] = describe(self._backend.post_processor)
        return self._rebuild(steps, reserved)

    def _describe_text_steps(self) -> dict[str, Step | None]:
        """The steps that text passes before the model, as the vendor wrote them."""
        return {
            "normalizer": without_mark_steps(describe(self._backend.normalizer)),
            "pre_tokenizer": without_mark_steps(describe(self._backend.pre_tokenizer)),
        }

    def _write_private_steps(self) -> str:
        """Those steps as JSON. Our texts follow a token, so none is treated as the first."""
        return json.dumps(self._describe_text_steps()).replace(self._FIRST_ONLY, self._NEVER)

    def _rebuild(self, steps: dict[str, Step | None], reserved: Collection[str]) -> Tokenizer:
        """A backend with other steps, in which the `reserved` tokens alone are special."""
        rebuilt = self._assemble(**steps, model=_EMPTY_MODEL)
        rebuilt.model = self._backend.model  # Shared, so the vocabulary is not held twice.
        tokens = []
        # All are added, in order, since leaving one out would renumber those after it.
        for token in self.added_tokens.values():
            flags = token.__getstate__() | {"special": False}
            if token.content in reserved:
                flags |= {"special": True, "normalized": False}
            tokens.append(AddedToken(**flags))
        rebuilt.add_tokens(tokens)
        return rebuilt

    def _assemble(self, **parts: Step | None) -> Tokenizer:
        return Tokenizer.from_str(json.dumps({"version": self._FILE_VERSION, **parts}))


class CompiledPipeline(Pipeline):
    """The same, answered by `tokenizers` 1.0. There a `Tokenizer` only holds settings, and the
    result of its `compile()` does the work."""

    _FILE_VERSION = "2.0"
    _FIRST_ONLY = '"prepend": "first"'
    _NEVER = '"prepend": "never"'

    @cached_property
    def added_tokens(self) -> dict[int, AddedToken]:
        return self._backend.compile().added_tokens

    @cached_property
    def find_piece(self) -> Callable[[int], str | None]:
        return Tokenizer(self._backend.model).compile().id_to_token

    @cached_property
    def normalize(self) -> Callable[[str], str]:
        if self._backend.normalizer is None:
            return str
        # A normaliser cannot be called, so run it before a model whose ids are the text's bytes.
        pieces = {f"<0x{byte:02X}>": byte for byte in range(256)}
        speller = self._assemble(model={**_EMPTY_MODEL, "vocab": pieces, "byte_fallback": True})
        speller.normalizer = self._backend.normalizer
        encode = speller.compile().encode
        return lambda text: bytes(encode(text).ids).decode()

    def open_text_encoder(self, reserved: Collection[str]) -> TextEncoder:
        """It has no accelerator: fastokens is little faster, and reads only the earlier files."""
        compiled = self._rebuild(json.loads(self._write_private_steps()), reserved).compile()

        def encode(texts: list[str]) -> list[bytes]:
            encodings = compiled.encode_batch(texts, encode_special_tokens=True)
            return list(map(_pack_encoding, encodings))

        return TextEncoder(_or_else(encode, _refuse))

    def _describe_text_steps(self) -> dict[str, Step | None]:
        piece_normalizer = describe(self._backend.piece_normalizer)
        return super()._describe_text_steps() | {"piece_normalizer": piece_normalizer}


def _pack_encoding(encoding: Any) -> bytes:
    """The ids of an encoding of 1.0. An array costs more to make than a short list does."""
    if len(encoding) < 64:
        return pack(encoding.ids)
    return np.from_dlpack(encoding.ids_dlpack).astype(np.int32).tobytes()


def clear_call_settings(backend: Any) -> None:
    """Turn off the truncation and padding that the last call left on a backend."""
    if hasattr(backend, "no_truncation"):
        backend.no_truncation()
        backend.no_padding()
    else:
        backend.truncation = None
        backend.padding = None


def add_tokens_to_file(tokenizer_json: bytes, tokens: Iterable[AddedToken]) -> bytes:
    """A `tokenizer.json` that also holds these tokens."""
    backend = Tokenizer.from_str(tokenizer_json.decode())
    backend.add_tokens(list(tokens))
    return backend.to_str().encode()


def describe(step: Any) -> Any:
    """The JSON form of one step of a pipeline, or None for a step that is not there."""
    if step is None:
        return None
    return json.loads(step.__getstate__())


def without_mark_steps(step: Step | None) -> Step | None:
    """A normaliser or pre-tokenizer as it was before the build put a mark step in front."""
    if step is None or step["type"] != "Sequence":
        return step
    key = "normalizers" if "normalizers" in step else "pretokenizers"
    others = [inner for inner in step[key] if not _is_mark_step(inner)]
    if len(others) > 1:
        return {**step, key: others}
    return next(iter(others), None)


def _is_mark_step(step: Step) -> bool:
    pattern = next(iter(step.get("pattern", {}).values()), "")
    if isinstance(pattern, dict):  # 1.0 writes a regex together with its dialect.
        pattern = pattern["pattern"]
    return pattern.startswith((ESCAPE, CUT))


def _put_first(first: Step, rest: Step | None, key: str) -> Step:
    steps = [first]
    if rest is not None:
        steps.append(rest)
    return {"type": "Sequence", key: steps}


def _start_fastokens(private: Tokenizer, reference: Engine, spellings: list[str]) -> Engine:
    """fastokens on the same pipeline, once it has agreed with `reference` on awkward texts."""
    described = private.to_str().replace(_GUARD, "")  # It is fast on the patterns that it knows.
    # Imported by name, so that a repo loads where it is not installed.
    engine = import_module("fastokens").Tokenizer.from_json_str(described)
    separator = _add_separator(engine)

    def accelerated(texts: list[str]) -> list[bytes]:
        """It encodes one long text in half the time of many short ones, so they are joined."""
        if len(texts) <= _JOINED_TEXTS:
            joined = [_SEPARATOR.join(texts)]
        else:  # Several, for its threads to share.
            starts = range(0, len(texts), _SHARE)
            joined = [_SEPARATOR.join([*texts[at : at + _SHARE], ""]) for at in starts]
            joined[-1] = joined[-1].removesuffix(_SEPARATOR)
        ids, _ = engine.encode_batch_flat(joined, split_special_tokens=True)
        encoded = ids.split(separator)
        if len(encoded) != len(texts):  # A text spells the separator, or there is none.
            return reference(texts)
        return encoded

    probe = [*_PROBE, "".join(spellings), " a ".join(spellings[:500]), "a".join(spellings[:500])]
    many = list(_PROBE) * (_JOINED_TEXTS // len(_PROBE) + 1)  # This also starts its threads.
    if any(accelerated(texts) != reference(texts) for texts in (probe, many)):
        raise ValueError("it disagrees with the reference engine on this vocabulary")
    return _or_else(accelerated, reference)


def _add_separator(engine: Any) -> bytes:
    """Give fastokens a token that parts texts, and return its packed id."""
    # With a small first byte, that id could also be found across two others.
    low = engine.vocab_size % 256
    engine.add_tokens([AddedToken(f"\x01unused {n}\x02", special=True) for n in range(low, 64)])
    engine.add_tokens([AddedToken(_SEPARATOR, normalized=False)])
    return pack([engine.token_to_id(_SEPARATOR)])


def _or_else(engine: Engine, fallback: Engine) -> Engine:
    """The engines' regexes give up on some very long runs, with an error or a Rust panic."""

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
