"""For each vocabulary, our built repo and its stock peer."""

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fetch_test_vocabularies import FOLDER, fetch
from tokenizers import Tokenizer
from transformers import AutoTokenizer, PreTrainedTokenizerFast

from hf_tokenizers.publishing.build import build_repo
from hf_tokenizers.publishing.recipes import Recipe, find_recipe
from hf_tokenizers.training import train_vocabulary

from .text import Writer

NAMES = ("qwen3", "fish", "gemma3", "gpt", "velqora", "pulpie")


def _write_template(
    bos: str, header: str, ends: tuple[str, str], gap: str, cue: str, prefix: str = ""
) -> str:
    """The least that gives this benchmark's chats their ids and masks."""
    turn = f"{{{{ '{prefix}' + m.content }}}}" if prefix else "{{ m.content }}"
    return (
        f"{bos}{{% for m in messages %}}{header}{{% if m.role == 'assistant' %}}"
        f"{{% generation %}}{turn}{ends[1]}{{% endgeneration %}}{{% else %}}{turn}{ends[0]}"
        f"{{% endif %}}{gap}{{% endfor %}}{{% if add_generation_prompt %}}{cue}{{% endif %}}"
    )


_HEADER, _CUE = "<|im_start|>{{ m.role + '\\n' }}", "{{ '<|im_start|>assistant\\n' }}"
_ENDS, _NEWLINE = ("<|im_end|>", "<|im_end|>"), "{{ '\\n' }}"
TEMPLATES = {
    "qwen3": _write_template("", _HEADER, _ENDS, _NEWLINE, _CUE),
    "fish": _write_template("", _HEADER, _ENDS, _NEWLINE, _CUE + "<|voice|>"),
    "velqora": _write_template("", _HEADER, ("<|im_end|>", "<|eot_id|>"), "", _CUE),
    "gpt": _write_template("", _HEADER, _ENDS, "", _CUE, prefix=" "),
    "gemma3": _write_template(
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
    repo: Path
    stock_folder: Path

    def load_ours(self, engine: str) -> Any:
        os.environ["HF_TOKENIZERS_ENGINE"] = engine
        tokenizer = AutoTokenizer.from_pretrained(self.repo, trust_remote_code=True)
        tokenizer.build_chatml_ids([{"role": "user", "content": "Start the engine."}])
        del os.environ["HF_TOKENIZERS_ENGINE"]
        return tokenizer

    def load_stock(self) -> Any:
        return PreTrainedTokenizerFast.from_pretrained(self.stock_folder)


def prepare(name: str, scratch: Path) -> Subject:
    source = _train(name) if name in ("velqora", "gpt") else fetch(name)
    recipe = find_recipe("chatml" if name == "qwen3" else name)
    repo = build_repo(recipe, source=source, out=scratch / name, verify=False).folder
    if name == "gpt":  # The stock conversion gives other ids, so the peer gets the exact one.
        unmarked = Recipe(name, recipe.family, marks=False)
        source = build_repo(unmarked, source=source, out=scratch / "exact", verify=False).folder
    backend = Tokenizer.from_file(str(source / "tokenizer.json"))
    stock = PreTrainedTokenizerFast(tokenizer_object=backend, chat_template=TEMPLATES.get(name))
    stock.save_pretrained(folder := scratch / f"{name}-stock")
    # Published repos list their added tokens, which spares loading a second parse.
    added = {i: token.__getstate__() for i, token in stock.added_tokens_decoder.items()}
    config = json.loads((folder / "tokenizer_config.json").read_bytes())
    (folder / "tokenizer_config.json").write_text(
        json.dumps(config | {"added_tokens_decoder": added})
    )
    return Subject(name, repo, folder)


def _train(family: str) -> Path:
    """A vocabulary of the family's default size."""
    folder = FOLDER / f"{family}-benchmark"
    if not folder.exists():
        writer = Writer(seed=-1)
        train_vocabulary(family, (writer.write_reply() for _ in range(20_000)), folder)
    return folder
