"""Comparing a new tokenizer with the chat template that its source came with."""

from pathlib import Path
from typing import Any

from transformers.utils.chat_template_utils import render_jinja_template

from .assemble import Assembly
from .ordinary_chats import ORDINARY_CHATS, ORDINARY_PROMPTS
from .tokenizer_files import read_templates


def compare_with_source(assembly: Assembly, folder: Path, force: bool) -> list[str]:
    """Raise if prompts differ, unless `force`. Returns a note on each kind of difference."""
    template = next(iter(read_templates(folder).values()), None)
    if template is None:
        return []
    notes = []
    if difference := _find_difference(assembly, template, ORDINARY_PROMPTS, True):
        notes.append(f"Prompts differ from those of the source's chat template: {difference}.")
        if not force:
            raise ValueError(
                f"{notes[0]} The model was probably trained on the source's. Match it under "
                "[format] in a recipe (default_system is the usual cause), or build with --force."
            )
    elif difference := _find_difference(assembly, template, ORDINARY_CHATS, False):
        notes.append(
            f"Prompts equal those of the source's chat template, but finished chats differ: "
            f"{difference}."
        )
    return notes


def _find_difference(assembly: Assembly, template: str, chats: Any, cue: bool) -> str | None:
    tokenizer = assembly.tokenizer
    source: Any = assembly.vocabulary.backend
    source.no_truncation()
    source.no_padding()
    for messages in chats:
        try:
            rendered = render_jinja_template(
                [messages],
                chat_template=template,
                add_generation_prompt=cue,
                **tokenizer.special_tokens_map,
            )[0][0]
            theirs = source.encode(rendered, add_special_tokens=False).ids
        except Exception as error:  # A template can raise anything.
            return f"it fails on an ordinary chat ({error})"
        ours = tokenizer.build_chatml_ids(messages, cue)
        if ours != theirs:
            pairs = enumerate(zip([*ours, None], [*theirs, None], strict=False))
            at = max(0, next(i for i, (mine, other) in pairs if mine != other) - 3)
            shown = [source.decode(ids[at : at + 40], False) for ids in (theirs, ours)]
            return f"from token {at} it writes {shown[0]!r}, and this format {shown[1]!r}"
    return None
