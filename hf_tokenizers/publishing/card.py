"""The model card of a built repo."""

import json
import re
from pathlib import Path
from typing import Any

from huggingface_hub import ModelCardData, hf_hub_url, metadata_load
from transformers import PreTrainedTokenizerBase

from ..assembly.families import ADOPTED
from ..assembly.sources import Source
from .build_record import CARD, LICENCE_PATTERNS
from .recipes import Recipe
from .repo_files import REFERENCES
from .samples import chat

_LICENCE_KEYS = ("license", "license_name", "license_link")
_CHAT_EXAMPLE = """\
messages = [{{"role": "user", "content": "Hello!"}}]
prompt = tokenizer.build_chatml_ids(messages)
# {ids}

# After output = model.generate(...):
#   tokenizer.decode_response(output[0], prompt_length=len(prompt))
# To train:
#   tokenizer.encode_chat(conversations)  # input_ids, attention_mask, labels"""
_TEMPLATE_EXAMPLE = """\
messages = [{"role": "user", "content": "Hello!"}]
prompt = tokenizer.build_chatml_ids(messages)  # Also takes tools= and the template's options.

# After output = model.generate(..., eos_token_id=tokenizer.stop_token_ids):
#   tokenizer.parse_response(output[0, len(prompt) :], prefix=prompt)
# To train:
#   tokenizer.encode_chat(conversations)  # input_ids, attention_mask, labels"""
_WITHOUT_THE_CODE = (
    "**Without `trust_remote_code=True`, none of that holds.** The repo then loads as a plain fast "
    "tokenizer, and tools that run no Python, such as llama.cpp, use the template alone. A message "
    "that spells {token} then becomes that very token, so a user, a tool result or a document can "
    "forge a turn. Whatever the template leaves out is lost with no error."
)
_BLOCK_EXAMPLE = """\
chunk = tokenizer.pack_blocks(["<h1>Title</h1>", "<p>Text</p>"])[0]
chunk.input_ids
# {ids}
chunk.sep_positions  # Where the model's answer for each block is read.
# {positions}"""


def write_card(
    recipe: Recipe, source: Source, tokenizer: PreTrainedTokenizerBase, demo: bool, notes: list[str]
) -> str:
    licence = {"license": "apache-2.0"} if demo else _find_licence(recipe, source)
    metadata = ModelCardData(
        library_name="transformers",
        tags=["tokenizer", *recipe.card.get("tags", ())],
        language=recipe.card.get("language"),
        **licence,
    )
    title = recipe.card.get("title", f"{recipe.name} tokenizer")
    sections = [f"---\n{metadata.to_yaml()}\n---", f"# {_as_text(title)}{' (demo)' * demo}"]
    if demo:
        sections.append(
            "**This is a demo.** Its small vocabulary was made up on the spot, and its ids fit no "
            "published model."
        )
    elif "description" in recipe.card:
        sections.append(_as_text(recipe.card["description"]))
    is_adopted = tokenizer.family == ADOPTED.name
    origin = (
        "that follows its chat template" if is_adopted else f"of the `{recipe.family.name}` family"
    )
    sections += [
        f"A `{type(tokenizer).__name__}` {origin}, with "
        f"{len(tokenizer):,} tokens, built by hf-tokenizers. It needs transformers 4.57 or later"
        + ("; installing `fastokens` makes large jobs faster." if tokenizer.is_fast else "")
        + ("" if tokenizer.is_fast else ", sentencepiece and protobuf."),
        "## Use",
        "```python\nfrom transformers import AutoTokenizer\n\n"
        'repo = "."  # This repo\'s folder, or its id on the Hub.\n'
        "tokenizer = AutoTokenizer.from_pretrained(repo, trust_remote_code=True)\n"
        f"{_TEMPLATE_EXAMPLE if is_adopted else _write_example(tokenizer)}\n```",
        *(
            _describe_template(tokenizer, recipe)
            if is_adopted
            else _describe_format(tokenizer, recipe.marks)
        ),
        f"`{REFERENCES}` holds conversations with their ids, to test a port against.",
    ]
    if notes:
        sections += ["## Notes", "\n".join(f"- {_as_text(note)}" for note in notes)]
    sections += ["## Source and licence", _describe_source(source, licence, demo)]
    return "\n\n".join(sections) + "\n"


def _write_example(tokenizer: PreTrainedTokenizerBase) -> str:
    if tokenizer.chat_format:
        return _CHAT_EXAMPLE.format(ids=tokenizer.build_chatml_ids(chat("Hello!")))
    chunk = tokenizer.pack_blocks(["<h1>Title</h1>", "<p>Text</p>"])[0]
    return _BLOCK_EXAMPLE.format(ids=chunk.input_ids, positions=chunk.sep_positions)


def _describe_template(tokenizer: PreTrainedTokenizerBase, recipe: Recipe) -> list[str]:
    stops = tokenizer.convert_ids_to_tokens(tokenizer.stop_token_ids)
    whose = (
        "The template is this repo's own."
        if recipe.template
        else "The template and the vocabulary are the source's, unchanged."
    )
    return [
        f"{whose} A reply stops at the ids {tokenizer.stop_token_ids}.",
        "## What is safe",
        "With this repo's code, text in a message never becomes a control token, and anything that "
        "the template would leave out is an error.",
        _WITHOUT_THE_CODE.format(token=_as_text(stops[0]) if stops else "a control token"),
    ]


def _describe_format(tokenizer: PreTrainedTokenizerBase, marks: bool) -> list[str]:
    if tokenizer.chat_format is None:
        return []
    pieces = tokenizer.convert_ids_to_tokens(tokenizer.build_chatml_ids(chat("Hello!")))
    lines = [
        f"That prompt, piece by piece:\n\n```json\n{json.dumps(pieces, ensure_ascii=False)}\n```",
        f"A reply stops at the ids {tokenizer.stop_token_ids}. Text in a message never becomes a "
        "control token.",
    ]
    if tokenizer.chat_template:
        lines.append(
            "Without `trust_remote_code` the repo loads as a plain fast tokenizer, whose chat "
            "template gives the same ids"
            + ("." if marks else ", or refuses a chat that it cannot encode exactly.")
        )
    return lines


def _find_licence(recipe: Recipe, source: Source) -> dict[str, Any]:
    readme = source.folder / CARD
    try:
        stated = (metadata_load(readme) if readme.is_file() else None) or {}
    except Exception:  # YAML's errors, for a README that only looks as if it had metadata.
        stated = {}
    chosen = stated if stated.get("license") else recipe.card
    licence = {key: chosen[key] for key in _LICENCE_KEYS if chosen.get(key)}
    link = str(licence.get("license_link", "")).removeprefix("./")
    is_elsewhere = not (link.startswith(("https://", "http://")) or link in list_licences(source))
    if link and is_elsewhere:  # It names a file of the source's that this repo does not hold.
        del licence["license_link"]
        if source.hub_id and chosen is stated:
            licence["license_link"] = hf_hub_url(source.hub_id, link, revision=source.revision)
    return licence


def list_licences(source: Source) -> dict[str, Path]:
    """The source's licence files, which most licences want passed on with a copy."""
    files = (file for pattern in LICENCE_PATTERNS for file in sorted(source.folder.glob(pattern)))
    return {file.name: file for file in files if file.is_file()}


def _describe_source(source: Source, licence: dict[str, Any], demo: bool) -> str:
    origin = "was made for this demo" if demo else "comes from local files"
    if source.hub_id:
        origin = f"comes from `{source.hub_id}`, revision `{source.revision}`"
    name = licence.get("license_name") or licence.get("license")
    name = name and ", ".join(map(str, name if isinstance(name, list) else [name]))
    terms = f"Its licence is {_as_text(name)}." if name else "Its source's card states no licence."
    if files := list_licences(source):
        terms += f" See {', '.join(map(_as_text, files))}, which came with it."
    return f"The vocabulary {origin}. {terms} The Python files are under Apache-2.0."


def _as_text(text: str) -> str:
    """One line in which no character is Markdown or HTML."""
    text = re.sub(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]", " ", text)  # Controls.
    line = re.sub(r"([\\`*_\[\]#|~$!])", r"\\\1", " ".join(text.split()))
    line = line.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    return re.sub(r"^(\d*)([-+=.)])", r"\1\\\2", line)
