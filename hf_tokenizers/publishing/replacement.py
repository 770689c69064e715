"""What it takes to put a built tokenizer where a model or another tokenizer already is."""

import re
from collections.abc import Collection
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from transformers import PreTrainedTokenizerBase

from ..assembly.template_comparison import find_template_difference
from ..assembly.tokenizer_files import (
    CONFIG,
    GENERATION_CONFIG,
    LEGACY_FILES,
    MODEL_CONFIG,
    SENTENCEPIECE_FILES,
    SOURCE_PATTERNS,
    TEMPLATE_PATTERNS,
    TOKENIZER_JSON,
    TOKENIZER_MODEL,
    dump_json,
    list_foreign_templates,
    read_chat_template,
    read_json,
    read_output_size,
    read_templates,
)
from .build_record import (
    BUILD_RECORD,
    CARD,
    CODE_NAMES,
    LICENCE_PATTERNS,
    is_as_built,
    is_built_template,
    is_released_code,
)
from .embeddings import check_embedding_table
from .id_changes import PLAIN_VOCABULARY_FILES, IdChange, describe_changed_format, find_id_change
from .kept_settings import (
    apply_settings,
    choose_kept_generation,
    choose_kept_settings,
    describe_kept_settings,
    merge_generation_config,
    read_other_keys,
)
from .repo_files import REFERENCES, list_tokenizer_files

# The files of the destination that `plan_replacement` reads.
READ_PATTERNS = (
    *(*SOURCE_PATTERNS, *PLAIN_VOCABULARY_FILES, *LICENCE_PATTERNS),
    *(BUILD_RECORD, *sorted(CODE_NAMES)),
)
_MODEL_SUFFIXES = (".safetensors", ".bin", ".pt", ".pth", ".gguf", ".onnx", ".ckpt")
_FEATURES = {
    "tool calls": "tool",
    "documents": r"\bdocuments\b",
    "images": "image",
    "reasoning": "think",
}


@dataclass(frozen=True)
class Consent:
    """What the user accepts. Replacing a file is routine, so it never implies changing ids."""

    force: bool = False  # Lose a template or code that no build wrote.
    allow_different_ids: bool = False


@dataclass
class Replacement:
    write: dict[str, bytes]
    delete: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass
class _Review:
    """What replacing the destination's tokenizer would do to it."""

    is_ours: bool
    is_readable: bool = True
    changed_vocabulary: IdChange | None = None
    changed_chats: str | None = None
    losses: list[str] = field(default_factory=list)
    has_same_templates: bool = False


@dataclass
class _Kept:
    """What stays of the destination's two configs."""

    generation: dict[str, Any]
    settings: dict[str, Any] = field(default_factory=dict)
    other_keys: dict[str, Any] = field(default_factory=dict)


def plan_replacement(
    built: Path,
    tokenizer: PreTrainedTokenizerBase,
    old: Path,
    old_names: Collection[str],
    consent: Consent,
    *,
    rebuilding: bool = False,
) -> Replacement:
    """The changes that install `built` at a destination, or an error if they would harm it.

    `tokenizer` is `built`, loaded. `old` holds the destination's files that match READ_PATTERNS,
    and `old_names` lists all of its files. With `rebuilding`, the destination is only an earlier
    build, so its format may follow an edited recipe.
    """
    plan = Replacement({name: (built / name).read_bytes() for name in list_tokenizer_files(built)})
    review = _review(built, tokenizer, old, old_names, rebuilding)
    ids_hold = not (review.changed_vocabulary and review.changed_vocabulary.moves_tokens)
    has_model = holds_model(old_names)
    stale = [*LEGACY_FILES, TOKENIZER_JSON, BUILD_RECORD, REFERENCES]
    stale += () if review.has_same_templates else TEMPLATE_PATTERNS  # A processor needs the files.
    if TOKENIZER_JSON not in plan.write or review.changed_vocabulary:
        stale += [*SENTENCEPIECE_FILES, *PLAIN_VOCABULARY_FILES]  # Loading would fall back on them.
    elif TOKENIZER_MODEL in old_names and (has_model or not review.is_ours):
        plan.write.pop(TOKENIZER_MODEL, None)  # The new one may only be derived.
    stale += CODE_NAMES if review.is_ours else ()
    touched = [n for n in old_names if n in plan.write or any(fnmatchcase(n, p) for p in stale)]
    review.losses += _describe_lost_code(built, old, touched)
    plan.notes += check_embedding_table(tokenizer, old)
    # A format can be built again from its recipe, but this may be the only copy of a vocabulary.
    is_routine = rebuilding and not (review.changed_vocabulary and _is_real_build(old, review))
    plan.notes += _ask_consent(review, consent, is_routine)
    kept = _Kept(choose_kept_generation(old, ids_hold, rebuilding))
    if review.is_readable:
        kept.settings = choose_kept_settings(old, built, has_model, ids_hold)
        kept.other_keys = read_other_keys(old, has_model)
    _keep_settings(plan, built, tokenizer, old, kept)
    if _has_tokenizer_card(built) and not has_model:
        _add_card(plan, built, old, old_names)
    plan.delete = sorted(name for name in touched if name not in plan.write)
    return plan


def holds_model(names: Collection[str]) -> bool:
    return any(name == MODEL_CONFIG or name.endswith(_MODEL_SUFFIXES) for name in names)


def _review(
    built: Path,
    tokenizer: PreTrainedTokenizerBase,
    old: Path,
    old_names: Collection[str],
    rebuilding: bool,
) -> _Review:
    try:
        config = read_json(old / CONFIG)
        review = _Review("tokenizer_family" in config)
        review.changed_vocabulary = find_id_change(old, built)
        review.losses = _describe_lost_templates(old, built, rebuilding)
        review.has_same_templates = _has_same_templates(old, built)
        if not review.changed_vocabulary:
            review.changed_chats = _describe_changed_chats(built, tokenizer, old)
    except ValueError as error:
        unreadable = f"It would replace a tokenizer that cannot be read ({error})."
        return _Review(BUILD_RECORD in old_names, False, IdChange(unreadable, moves_tokens=True))
    if not review.is_ours and config.get("auto_map"):
        review.losses.append(f"It would stop using the tokenizer code that {CONFIG} names.")
    return review


def _has_same_templates(old: Path, built: Path) -> bool:
    texts = set(list_foreign_templates(old).values())
    is_covered = bool(texts) and texts <= set(read_templates(built).values())
    return is_covered and read_chat_template(old) == read_chat_template(built)


def _is_real_build(old: Path, review: _Review) -> bool:
    try:
        return review.is_readable and read_json(old / BUILD_RECORD).get("demo") is False
    except ValueError:  # Building again is the way to mend it.
        return False


def _ask_consent(review: _Review, consent: Consent, is_routine: bool) -> list[str]:
    """Raise unless the user accepts every harm. Returns a note on each."""
    vocabulary = review.changed_vocabulary
    change = vocabulary.description if vocabulary else review.changed_chats
    refusals, flags = [], []
    if change and not (is_routine or consent.allow_different_ids):
        refusals.append(f"{change} A model that was trained on the old ids would break.")
        flags.append("--allow-different-ids")
    if review.losses and not consent.force:
        refusals += review.losses
        flags.append("--force")
    if refusals:
        raise ValueError(
            f"{' '.join(refusals)} Nothing was changed. To keep a model's tokenizer as it is, "
            f"adopt it: `hf-tokenizers build MODEL`. If you mean it, pass {' and '.join(flags)}."
        )
    notes = [f"Forced: {loss}" for loss in review.losses]
    if change:
        notes.append(f"The ids differ from those of the tokenizer that was here. {change}")
    return notes


def _describe_changed_chats(
    built: Path, tokenizer: PreTrainedTokenizerBase, old: Path
) -> str | None:
    has_format = "chat_format" in read_json(old / CONFIG) and not list_foreign_templates(old)
    if has_format and tokenizer.chat_format:
        return describe_changed_format(old, built)
    if read_chat_template(old) in (None, read_chat_template(built)):
        return None
    difference = find_template_difference(old, tokenizer)
    return difference and f"It would change the ids of chats: {difference}."


def _describe_lost_templates(old: Path, built: Path, rebuilding: bool) -> list[str]:
    kept, losses = read_templates(built).values(), []
    for place, template in list_foreign_templates(old).items():
        if template not in kept and not (rebuilding and is_built_template(old, template)):
            found = [name for name, pattern in _FEATURES.items() if re.search(pattern, template)]
            what = f"its handling of {', '.join(found)}" if found else "any rule of its own"
            if "generated_template_sha256" in read_json(old / CONFIG):
                what = "the edits made to it since the build"  # Ours names features to refuse them.
            losses.append(
                f"It would replace the chat template in {place}, which hf-tokenizers did not "
                f"generate; {what} would be lost."
            )
    return losses


def _describe_lost_code(built: Path, old: Path, touched: Collection[str]) -> list[str]:
    def is_replaceable(file: Path) -> bool:
        new = built / file.name
        is_same = new.is_file() and new.read_bytes() == file.read_bytes()
        return is_same or is_released_code(file) or is_as_built(file)

    lost = [name for name in touched if name.endswith(".py") and not is_replaceable(old / name)]
    return [f"It would overwrite {', '.join(lost)}, which no build wrote like that."] * bool(lost)


def _keep_settings(
    plan: Replacement, built: Path, tokenizer: PreTrainedTokenizerBase, old: Path, kept: _Kept
) -> None:
    """Write the two configs, with what the destination's own had to say."""
    before, settings = read_json(built / CONFIG), kept.settings
    config = kept.other_keys | apply_settings(before, settings)
    if rows := read_output_size(old):
        config["output_size"] = rows
    if "stop_tokens" in config:
        stop_ids = kept.generation.get("eos_token_id", [])
        stops = filter(None, tokenizer.convert_ids_to_tokens(stop_ids))
        config["stop_tokens"] = list(dict.fromkeys([*config["stop_tokens"], *stops]))
    if config != before:
        plan.write[CONFIG] = dump_json(config)
    plan.write[GENERATION_CONFIG] = merge_generation_config(
        built, old, tokenizer, settings, kept.generation
    )
    plan.notes += describe_kept_settings(built, settings)
    # A template can write a named token, so the stored conversations may no longer hold.
    if any(config[k] != before.get(k) and k in str(tokenizer.chat_template) for k in settings):
        plan.write.pop(REFERENCES, None)
        plan.write.pop(BUILD_RECORD, None)


def _add_card(plan: Replacement, built: Path, old: Path, old_names: Collection[str]) -> None:
    """With the licence files that it links to."""
    licences = (file for pattern in LICENCE_PATTERNS for file in sorted(built.glob(pattern)))
    for file in filter(Path.is_file, (built / CARD, *licences)):
        if file.name not in old_names or is_as_built(old / file.name):
            plan.write[file.name] = file.read_bytes()
        elif (old / file.name).read_bytes() != file.read_bytes():
            plan.notes.append(
                f"The {file.name} that is there was written or edited by hand, so it stays."
            )


def _has_tokenizer_card(folder: Path) -> bool:
    """A checkpoint's README is about its model, and may not be meant for others."""
    if not (folder / CARD).is_file():
        return False
    return is_as_built(folder / CARD) or not holds_model([file.name for file in folder.iterdir()])
