"""Guarding a model against a built-in format that is not the one it was trained on."""

from pathlib import Path

from .assemble import Assembly
from .template_comparison import find_template_difference


def compare_with_source(assembly: Assembly, folder: Path, allow_different_ids: bool) -> list[str]:
    """Raise if any chat gets other ids than from the source's template, unless that is allowed."""
    difference = find_template_difference(folder, assembly.tokenizer, assembly.vocabulary.backend)
    if difference is None:
        return []
    note = f"The new ids differ from those of the source's chat template: {difference}."
    if not allow_different_ids:
        raise ValueError(
            f"{note} The model was trained on the source's, so adopt that, with no family: "
            "`hf-tokenizers build SOURCE` or `load(source)`. Otherwise match it under [format] in "
            "a recipe (often `default_system` is enough), or accept other ids with "
            "--allow-different-ids (`allow_different_ids=True`)."
        )
    return [note]
