"""For each model, our tokenizer and its stock peer."""

import json
import os
import shutil
from collections.abc import Callable
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any
from unittest.mock import patch

import fastokens
from fetch_test_vocabularies import FOLDER, STOCK_MODELS, fetch, read_template, write_stock_repo
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

import hf_tokenizers
from hf_tokenizers.publishing.build import build_repo
from hf_tokenizers.publishing.recipes import Recipe, find_recipe
from hf_tokenizers.training import train_vocabulary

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

    @cached_property
    def stock(self) -> Any:
        """It has compiled its templates and made its lazy imports, so no row charges it that."""
        tokenizer = PreTrainedTokenizerFast.from_pretrained(self.stock_folder)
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

    def open_ours(self, engine: str, template_prefix: str = "") -> Any:
        """With its engine chosen, and fastokens started if that is the one, but no chat seen."""
        tokenizer = copy(self._loaded)  # A copy shares no engine or cache, and spares a load.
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
    def peer_engine(self) -> Any:
        """fastokens for a peer. Its first batch starts its threads."""
        engine = fastokens.Tokenizer.from_file(str(self.subject.stock_folder / "tokenizer.json"))
        engine.encode_batch_flat([self.writer.write_reply() for _ in range(500)])
        return engine

    def wake_engines(self) -> None:
        """fastokens takes 0.1 s the first time that a thread comes back to it from another
        instance. Only a benchmark has two, so neither side is charged for that."""
        for _ in range(2):
            if "peer_engine" in vars(self):
                self.peer_engine.encode(self.writer.write_reply())
            if self.engine == "fastokens":
                self.ours.vocabulary.text_encoder.encode([self.writer.write_reply()])

    def forget(self) -> None:
        """Go on with our tokenizer newly loaded, so that it remembers no text."""
        vars(self).pop("ours", None)

    def repeat(self, count: int, write: Callable[[], Any]) -> list[Any]:
        # The default setting runs these on the reference engine, where less text is enough.
        share = self.scale / 3 if self.engine == "auto" else self.scale
        return [write() for _ in range(max(1, round(count * share)))]

    def write_chats(self, count: int) -> list[Chat]:
        """Plain chats: new ones, or all those of the user's files for a new tokenizer."""
        if not self.given_chats:
            return self.repeat(count, self.writer.write_chat)
        self.forget()
        return self.given_chats

    def apply_with_masks(self, chats: Any, **options: Any) -> Any:
        template = self.subject.tagged_template
        options = {"chat_template": template, "return_assistant_tokens_mask": True} | options
        return self.stock.apply_chat_template(chats, **options)

    def apply(self, chats: Any, **options: Any) -> Any:
        """The ids by the model's own template, which are the ones that we must give."""
        return self.stock.apply_chat_template(chats, return_dict=False, **options)


def prepare(name: str, scratch: Path) -> Subject:
    if name in ADOPTED:
        folder = write_stock_repo(name, scratch / name)
        tagged = read_template(f"{STOCK_MODELS[name].template}_training")
        return Subject(name, folder, folder, tagged)
    family = name.removesuffix("-built")
    recipe, source = find_recipe(family), _find_source(family, scratch)
    repo = build_repo(recipe, source=source, out=scratch / name, verify=False).folder
    if name == "gpt":  # The stock conversion gives other ids, so the peer gets the exact one.
        unmarked = Recipe(name, recipe.family, marks=False)
        source = build_repo(unmarked, source=source, out=scratch / "exact", verify=False).folder
    template = _MINIMAL_TEMPLATES.get(name)
    backend = Tokenizer.from_file(str(source / "tokenizer.json"))
    stock = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=template)
    stock.save_pretrained(folder := scratch / f"{name}-stock")
    # Published repos list their added tokens, which spares loading a second parse.
    added = {i: token.__getstate__() for i, token in stock.added_tokens_decoder.items()}
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    (folder / "tokenizer_config.json").write_text(
        json.dumps(config | {"added_tokens_decoder": added})
    )
    return Subject(name, repo, folder, template)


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
