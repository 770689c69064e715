"""PrimeIntellect's `renderers`, which has an encoder written by hand for each model."""

from collections.abc import Iterator
from functools import lru_cache
from typing import Any

from renderers import configs
from renderers.base import create_renderer, load_tokenizer

from .subjects import Bench

# Its gpt-oss renderer downloads a vocabulary of its own, and it has none for Gemma 3.
_CONFIGS = {
    "qwen3": configs.Qwen3RendererConfig,
    "llama3_1": configs.Llama3RendererConfig,
    "deepseek_v3": configs.DeepSeekV3RendererConfig,
    "chatml": configs.Qwen3Instruct2507RendererConfig,
}
_load_tokenizer = lru_cache(maxsize=1)(load_tokenizer)


class _OnFastokens:
    """Its tokenizer, with fastokens to encode. That has no offsets, which it can do without."""

    __call__ = None  # It would ask this for offsets.

    def __init__(self, tokenizer: Any, engine: Any) -> None:
        self._tokenizer, self._engine = tokenizer, engine

    def encode(self, text: str, **options: bool) -> list[int]:
        return self._engine.encode(text, **options).ids

    def __getattr__(self, name: str) -> Any:
        return getattr(self._tokenizer, name)


def list_renderers(bench: Bench) -> Iterator[tuple[str, Any]]:
    """The model's renderer on its own engine, which is our reference engine, and then on ours."""
    if config := _CONFIGS.get(bench.subject.name):
        tokenizer = _load_tokenizer(str(bench.subject.stock_folder))
        yield "`renderers`", create_renderer(tokenizer, config())
        if bench.engine == "fastokens":
            accelerated = _OnFastokens(tokenizer, bench.spare_engine)
            yield "`renderers` on fastokens", create_renderer(accelerated, config())
