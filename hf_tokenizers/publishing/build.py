"""Building a repo: assemble it aside, check it, and only then touch the output folder."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ..assembly.adoption import adopt, apply_template
from ..assembly.assemble import Assembly, assemble
from ..assembly.families import ADOPTED
from ..assembly.sentencepiece_export import export_sentencepiece
from ..assembly.source_template import compare_with_source
from ..assembly.source_vocabulary import SourceVocabulary
from ..assembly.sources import Source, find_source
from ..assembly.tokenizer_files import (
    MODEL_CONFIG,
    SOURCE_PATTERNS,
    TOKENIZER_MODEL,
    read_json,
)
from ..training import TRAINABLE_FAMILIES
from .build_record import (
    BUILD_RECORD,
    CARD,
    LICENCE_PATTERNS,
    disown_settings,
    is_as_built,
    write_record,
)
from .card import list_licences, write_card
from .demo import write_demo_source
from .embeddings import check_embedding_table
from .installation import install, list_files, undo_killed_build
from .recipes import RECIPE_FOLDER, Recipe, restore_recipe
from .references import write_references
from .replacement import Consent, Replacement, holds_model, plan_replacement
from .repo_files import REFERENCES
from .verification import Verification, verify_repo

_SOURCE_PATTERNS = (*SOURCE_PATTERNS, *LICENCE_PATTERNS)


@dataclass(frozen=True)
class Build:
    name: str
    folder: Path
    class_name: str
    size: int
    notes: list[str]
    verification: Verification | None


def build_repo(
    recipe: Recipe,
    *,
    source: str | Path | None = None,
    revision: str | None = None,
    demo: bool = False,
    out: str | Path | None = None,
    out_parent: Path = RECIPE_FOLDER,
    force: bool = False,
    allow_different_ids: bool = False,
    verify: bool = True,
) -> Build:
    """Build a recipe into `out`, which is changed only if every check passes."""
    if recipe.is_model and (source or demo):
        raise ValueError(
            f"{recipe.source} is a model to adopt, so it takes no --source or --demo; those are "
            "for a family or a recipe"
        )
    name = f"{recipe.name}-demo" if demo else recipe.name
    out = Path(out or out_parent / name).expanduser()
    if out.exists() and not out.is_dir():
        raise ValueError(f"{out} is a file; the output must be a folder")
    undo_killed_build(out)
    with TemporaryDirectory() as scratch:
        found = _find_source(recipe, source, revision, Path(scratch, "demo") if demo else None)
        (staged := Path(scratch, "repo")).mkdir()
        assembly, notes = _write_repo(staged, recipe, found, demo, allow_different_ids)
        tokenizer, names = assembly.tokenizer, list_files(out)
        is_in_place = recipe.is_model and found.folder.resolve() == out.resolve()
        if is_in_place and not holds_model(names):
            disown_settings(staged, read_json(out / BUILD_RECORD))
        if MODEL_CONFIG not in names:
            notes += check_embedding_table(tokenizer, found.folder)
        rebuilding = BUILD_RECORD in names and not holds_model(names)
        if rebuilding and demo:  # A demo replaces only a demo.
            rebuilding = read_json(out / BUILD_RECORD).get("demo") is not False
        consent = Consent(force, allow_different_ids)
        replacement = plan_replacement(
            staged, tokenizer, out, names, consent, rebuilding=rebuilding
        )
        verification = _verify(replacement, out, Path(scratch, "result")) if verify else None
    if verification:
        verification.raise_on_failure()
    install(replacement, out)
    notes += replacement.notes
    return Build(name, out, type(tokenizer).__name__, len(tokenizer), notes, verification)


def _write_repo(
    folder: Path, recipe: Recipe, source: Source, demo: bool, allow_different_ids: bool
) -> tuple[Assembly, list[str]]:
    """Returns what was made, and what the people who use this repo should know."""
    earlier = {}
    if recipe.family is ADOPTED and recipe.template is None:
        earlier = read_json(source.folder / BUILD_RECORD)  # A built repo gets today's code.
        recipe = restore_recipe(recipe, source.folder) or recipe
    assembly = _assemble(folder, recipe, source)
    _write_tokenizer_model(folder, assembly.vocabulary, source)
    notes = _review(assembly, recipe, source, allow_different_ids)
    (folder / REFERENCES).write_bytes(write_references(assembly.tokenizer))
    for name, file in list_licences(source).items():
        shutil.copyfile(file, folder / name)
    card = source.folder / CARD
    if earlier and not recipe.card and card.is_file() and is_as_built(card):
        shutil.copyfile(card, folder / CARD)  # It knows the first source, and the recipe's words.
    else:
        text = write_card(recipe, source, assembly.tokenizer, demo, notes)
        (folder / CARD).write_bytes(text.encode())
    if earlier:
        source = replace(source, hub_id=earlier.get("source"), revision=earlier.get("revision"))
    write_record(folder, source, assembly.vocabulary.sha256, demo or bool(earlier.get("demo")))
    return assembly, notes


def _assemble(folder: Path, recipe: Recipe, source: Source) -> Assembly:
    family = recipe.family
    if recipe.template is not None:
        tokens = family.tokenizer_class.default_special_tokens
        return apply_template(folder, source, recipe.template, recipe.options, tokens)
    if family is ADOPTED:
        return adopt(folder, source)
    return assemble(folder, source, family, recipe.format, recipe.options, recipe.marks)


def _verify(replacement: Replacement, out: Path, scratch: Path) -> Verification:
    """Check the files as `out` will hold them, with the settings that it keeps."""
    install(replacement, scratch)
    if (out / MODEL_CONFIG).is_file():  # What a repo loads as can depend on the model beside it.
        shutil.copyfile(out / MODEL_CONFIG, scratch / MODEL_CONFIG)
    return verify_repo(scratch)


def _find_source(
    recipe: Recipe, source: str | Path | None, revision: str | None, demo_folder: Path | None
) -> Source:
    family = recipe.family.name
    if demo_folder:
        if source or revision:
            raise ValueError(
                "--demo makes its own vocabulary, so it takes no --source or --revision"
            )
        write_demo_source(family, demo_folder)
        return Source(demo_folder)
    if source is not None:
        return find_source(source, revision, patterns=_SOURCE_PATTERNS)
    if recipe.source:
        return find_source(recipe.source, revision or recipe.revision, patterns=_SOURCE_PATTERNS)
    if recipe.family is ADOPTED:
        raise ValueError(f"{recipe.name} has no vocabulary yet; give --source")
    train = f"train one with `hf-tokenizers train {family}`, " * (family in TRAINABLE_FAMILIES)
    raise ValueError(
        f"{recipe.name} has no vocabulary yet; give --source (a folder, a file or a Hub id), "
        f"{train}or try it out with --demo"
    )


def _write_tokenizer_model(folder: Path, vocabulary: SourceVocabulary, source: Source) -> None:
    backend, model = vocabulary.backend, vocabulary.sentencepiece_model
    if backend and (model := model or export_sentencepiece(backend, source.folder)):
        (folder / TOKENIZER_MODEL).write_bytes(model)


def _review(
    assembly: Assembly, recipe: Recipe, source: Source, allow_different_ids: bool
) -> list[str]:
    notes = list(assembly.vocabulary.notes)
    if recipe.template is not None or recipe.family.follows_source_template:
        notes += compare_with_source(assembly, source.folder, allow_different_ids)
    chat_format = assembly.tokenizer.chat_format
    if chat_format and not chat_format.rename_replies and chat_format.reply_role != "assistant":
        notes.append(
            f"The generation prompt says {chat_format.reply_role!r}, but a reply whose role is "
            f"'assistant' is written under that name. Name replies {chat_format.reply_role!r} for "
            "training to match generation."
        )
    return notes
