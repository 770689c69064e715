"""For each model, our tokenizer and those of its peers."""

import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

from fetch_test_vocabularies import FOLDER, STOCK_MODELS, fetch, read_template, write_stock_repo
from last_release import import_release
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

import hf_tokenizers
from hf_tokenizers.publishing.build import build_repo
from hf_tokenizers.publishing.recipes import Recipe, find_recipe
from hf_tokenizers.training import train_vocabulary

from .engines import import_fastokens
from .text import Chat, Writer

ADOPTED = tuple(STOCK_MODELS)
BUILT_IN = ("chatml", "fish", "velqora", "gemma3-built", "gpt", "pulpie")


def _write_template(
    bos: str, header: str, ends: tuple[str, str], gap: str, prompt: str, prefix: str = ""
) -> str:
    """The least that gives this benchmark's chats their ids and masks."""
    turn = f"{{{{ '{prefix}' + m.content }}}}" if prefix else "{{ m.content }}"
    return (
        f"{bos}{{% for m in messages %}}{header}{{% if m.role == 'assistant' %}}"
        f"{{% generation %}}{turn}{ends[1]}{{% endgeneration %}}{{% else %}}{turn}{ends[0]}"
        f"{{% endif %}}{gap}{{% endfor %}}{{% if add_generation_prompt %}}{prompt}{{% endif %}}"
    )


_HEADER, _PROMPT = "<|im_start|>{{ m.role + '\\n' }}", "{{ '<|im_start|>assistant\\n' }}"
_ENDS, _NEWLINE = ("<|im_end|>", "<|im_end|>"), "{{ '\\n' }}"
_MINIMAL_TEMPLATES = {
    "chatml": _write_template("", _HEADER, _ENDS, _NEWLINE, _PROMPT),
    "fish": _write_template("", _HEADER, _ENDS, _NEWLINE, _PROMPT + "<|voice|>"),
    "velqora": _write_template("", _HEADER, ("<|im_end|>", "<|eot_id|>"), "", _PROMPT),
    "gpt": _write_template("", _HEADER, _ENDS, "", _PROMPT, prefix=" "),
    "gemma3-built": _write_template(
        "<bos>",
        "<start_of_turn>{{ 'user\\n' if m.role == 'user' else 'model\\n' }}",
        ("<end_of_turn>", "<end_of_turn>"),
        _NEWLINE,
        "{{ '<start_of_turn>model\\n' }}",
    ),
}


@dataclass(frozen=True)
class Subject:
    name: str
    folder: Path  # What we load: a stock model as it is, or a built repo.
    stock_folder: Path
    tagged_template: str | None  # The peer's template where it must give masks.
    source: Path | None = None  # What a built repo was built from.

    @cached_property
    def stock(self) -> Any:
        """It has compiled its templates and made its lazy imports, so no row charges it that."""
        tokenizer = PreTrainedTokenizerFast.from_pretrained(self.stock_folder)
        tokenizer.model_max_length = sys.maxsize  # Or it would warn of the longest chats.
        if self.tagged_template:
            chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
            tokenizer.apply_chat_template(chat)
            tokenizer.apply_chat_template(
                [chat, chat], chat_template=self.tagged_template, return_assistant_tokens_mask=True
            )
        return tokenizer

    @cached_property
    def _loaded(self) -> Any:
        return hf_tokenizers.load(self.folder)

    @cached_property
    def _loaded_by_release(self) -> Any:
        engine = import_fastokens("release")
        vars(import_release("runtime.text_encoder"))["import_module"] = lambda name: engine
        if self.source is None:
            return import_release().load(self.folder)
        # It builds its own repo, since it need not read a newer one.
        recipe = import_release("publishing.recipes").find_recipe(self.name.removesuffix("-built"))
        build = import_release("publishing.build").build_repo
        out = self.folder.with_name(f"{self.name}-release")
        return import_release().load(
            build(recipe, source=self.source, out=out, verify=False).folder
        )

    def open_ours(self, engine: str, template_prefix: str = "") -> Any:
        return _open(self._loaded, engine, template_prefix)

    def open_release(self, engine: str) -> Any:
        return _open(self._loaded_by_release, engine)

    def open_fastokens(self, owner: str) -> Any:
        return import_fastokens(owner).Tokenizer.from_file(
            str(self.stock_folder / "tokenizer.json")
        )


def _open(loaded: Any, engine: str, template_prefix: str = "") -> Any:
    """With its engine chosen, and fastokens started if that is the one, but no chat seen."""
    tokenizer = copy(loaded)  # A copy shares no engine or cache, and spares a load.
    if template_prefix:
        tokenizer.chat_template = template_prefix + tokenizer.chat_template
    with patch.dict(os.environ, HF_TOKENIZERS_ENGINE=engine):
        tokenizer.vocabulary.text_encoder  # noqa: B018
    return tokenizer


@dataclass
class Bench:
    """What a row works with: one model on one engine, and text that it has not seen."""

    subject: Subject
    engine: str
    writer: Writer
    scale: float
    given_chats: list[Chat] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.stock = self.subject.stock  # Loaded now, before any clock runs.

    @cached_property
    def ours(self) -> Any:
        return self.subject.open_ours(self.engine)

    @cached_property
    def release(self) -> Any:
        return self.subject.open_release(self.engine)

    @cached_property
    def fast_engine(self) -> Any:
        """fastokens for fast stock, which sees the same text as ours."""
        return self.subject.open_fastokens("fast_stock")

    @cached_property
    def spare_engine(self) -> Any:
        """fastokens for one more peer. It misses most rows, so other text fills its word cache."""
        engine = self.subject.open_fastokens("spare")
        engine.encode_batch_flat([self.writer.write_reply() for _ in range(1000)])
        return engine

    def wake_engines(self) -> None:
        """fastokens takes 0.1 s when a thread first uses an instance, and again when it first
        comes back from another. That is part of starting, so no side is charged for it."""
        encoders = list(self._list_running_engines())
        for count in (1, 600, 1, 600):  # A few texts stay in this thread, and a batch does not.
            texts = [self.writer.write_paragraph() for _ in range(count)]
            for encode in encoders:
                encode(texts)

    def _list_running_engines(self) -> Iterator[Callable[[list[str]], Any]]:
        opened = vars(self)
        for name in opened.keys() & {"fast_engine", "spare_engine"}:
            yield partial(_encode_texts, opened[name])
        if self.engine == "fastokens":
            for name in opened.keys() & {"ours", "release"}:
                yield opened[name].vocabulary.text_encoder.encode

    def forget(self) -> None:
        """Go on with both versions of our tokenizer newly loaded, so that they remember no text."""
        for name in ("ours", "release"):
            vars(self).pop(name, None)

    def start_over(self, writer: Writer) -> None:
        """Go on with text that may have been used, and so with new engines for the peers too."""
        self.writer = writer
        self.forget()
        for name in ("fast_engine", "spare_engine"):
            vars(self).pop(name, None)

    def repeat(self, count: int, write: Callable[[], Any]) -> list[Any]:
        # The default setting runs these on the reference engine, where less text is enough.
        share = self.scale / 3 if self.engine == "auto" else self.scale
        return [write() for _ in range(max(1, round(count * share)))]

    def write_chats(self, count: int) -> list[Chat]:
        """Plain chats: new ones, or all those of the user's files for a new tokenizer."""
        if not self.given_chats:
            return self.repeat(count, self.writer.write_chat)
        self.start_over(self.writer)
        return self.given_chats

    def apply_with_masks(self, chats: Any, **options: Any) -> Any:
        template = self.subject.tagged_template
        options = {"chat_template": template, "return_assistant_tokens_mask": True} | options
        return self.stock.apply_chat_template(chats, **options)

    def apply(self, chats: Any, **options: Any) -> Any:
        """The ids by the model's own template, which are the ones that we must give."""
        return self.stock.apply_chat_template(chats, return_dict=False, **options)


def _encode_texts(engine: Any, texts: list[str]) -> Any:
    return engine.encode(texts[0]) if len(texts) == 1 else engine.encode_batch(texts)


def prepare(name: str, scratch: Path) -> Subject:
    if name in ADOPTED:
        folder = write_stock_repo(name, scratch / name)
        tagged = read_template(f"{STOCK_MODELS[name].template}_training")
        return Subject(name, folder, folder, tagged)
    family = name.removesuffix("-built")
    recipe, source = find_recipe(family), _find_source(family, scratch)
    repo = build_repo(recipe, source=source, out=scratch / name, verify=False).folder
    exact = source
    if name == "gpt":  # The stock conversion gives other ids, so the peer gets the exact one.
        unmarked = Recipe(name, recipe.family, marks=False)
        exact = build_repo(unmarked, source=source, out=scratch / "exact", verify=False).folder
    template = _MINIMAL_TEMPLATES.get(name)
    backend = Tokenizer.from_file(str(exact / "tokenizer.json"))
    stock = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template)
    stock.save_pretrained(folder := scratch / f"{name}-stock")
    # Published repos list their added tokens, which spares loading a second parse.
    added = {i: token.__getstate__() for i, token in stock.added_tokens_decoder.items()}
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    (folder / "tokenizer_config.json").write_text(
        json.dumps(config | {"added_tokens_decoder": added})
    )
    return Subject(name, repo, folder, template, source)


def _find_source(family: str, scratch: Path) -> Path:
    if family == "chatml":  # Qwen3's vocabulary, without the template that this format is not.
        (folder := scratch / "qwen3-vocabulary").mkdir()
        shutil.copy(fetch("qwen3") / "tokenizer.json", folder)
        return folder
    if family not in ("velqora", "gpt"):
        return fetch(family)
    folder = FOLDER / f"{family}-benchmark"
    if not folder.exists():
        writer = Writer(seed=-1)
        train_vocabulary(family, (writer.write_reply() for _ in range(10_000)), folder)
    return folder
