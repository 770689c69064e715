"""Recipes: which source, and which family or template."""

import difflib
import json
import os
import tomllib
from collections.abc import Collection, Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from ..assembly.families import ADOPTED, FAMILIES, Family, get_family
from ..assembly.sources import is_hub_id
from ..assembly.tokenizer_files import (
    CONFIG,
    TOKENIZER_JSON,
    list_foreign_templates,
    read_json,
    read_template_file,
)
from ..runtime.chat_format import ChatFormat
from ..runtime.chat_template import compile_template
from ..runtime.plain_text import ESCAPE

RECIPE_VERSION = 1
RECIPE_FOLDER = Path("model_repos")
_PACKAGE = Path(__file__).parents[1]
# A wheel holds the project's recipes inside the package, and a checkout beside it.
SHIPPED_RECIPES = (
    _PACKAGE if (_PACKAGE / RECIPE_FOLDER).is_dir() else _PACKAGE.parent
) / RECIPE_FOLDER
MAX_RECIPE_BYTES = 1 << 20
_KEYS: dict[str, type] = {
    "version": int,
    "family": str,
    "source": str,
    "revision": str,
    "template": str,
    "marks": bool,
    "format": dict,
    "options": dict,
    "card": dict,
}
_KINDS = {
    int: "an integer",
    str: "a string",
    bool: "true or false",
    dict: "a table",
    list: "a list",
}
_CARD_KEYS: dict[str, type] = {
    **dict.fromkeys(("title", "description", "license", "license_name", "license_link"), str),
    **dict.fromkeys(("tags", "language"), list),
}


@dataclass(frozen=True)
class Recipe:
    name: str
    family: Family
    source: str | Path | None = None
    revision: str | None = None
    marks: bool = True
    format: dict[str, Any] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    card: dict[str, Any] = field(default_factory=dict)
    template: str | None = None  # The text of a Jinja file, in place of the family's format.
    is_model: bool = False  # The user named a model, and there is no recipe file.


def find_recipe(name: str | Path, folder: Path = RECIPE_FOLDER) -> Recipe:
    """A recipe file, the recipe of that name in `folder` or in this package, a family's defaults,
    or else the adoption of the model at that path or Hub id."""
    path, lowered = Path(os.path.expanduser(name)), str(name).lower()
    is_name = path.name == str(name)
    named = (
        folder / f"{name}.toml",
        folder / f"{lowered}.toml",
        SHIPPED_RECIPES / f"{lowered}.toml",
    )
    for file in (path, *(named if is_name else ())):
        if file.suffix.lower() == ".toml" and file.is_file():
            return read_recipe(file)
    if lowered.endswith(".toml"):
        raise ValueError(f"{name}: no such file")
    if lowered in FAMILIES:
        return Recipe(lowered, FAMILIES[lowered], FAMILIES[lowered].default_source)
    if not name or (is_name and not path.exists()):
        known = {
            *FAMILIES,
            *(file.stem for at in (folder, SHIPPED_RECIPES) for file in at.glob("*.toml")),
        }
        raise ValueError(
            f"{name} is not a .toml file, a model's folder, a Hub id (owner/name), or one of "
            f"{', '.join(sorted(known))}"
        )
    model = Path(os.path.abspath(path.parent if path.is_file() else path))
    return Recipe(model.name, ADOPTED, name, is_model=True)


def restore_recipe(recipe: Recipe, folder: Path) -> Recipe | None:
    """The recipe that gives the built repo in `folder` its own format again, if it has a built-in
    one. Adopting such a repo would lose what only its class can do."""
    config = read_json(folder / CONFIG)
    family = get_family(config.get("tokenizer_family", ADOPTED.name))
    if family is ADOPTED or list_foreign_templates(folder):
        return None
    stored = asdict(ChatFormat.from_dict(config["chat_format"])) if "chat_format" in config else {}
    normalizer = read_json(folder / TOKENIZER_JSON).get("normalizer")
    marks = ESCAPE in json.dumps(normalizer, ensure_ascii=False)
    options = {key: config[key] for key in family.options if key in config}
    return replace(recipe, family=family, format=stored, options=options, marks=marks)


def read_recipe(path: Path) -> Recipe:
    try:
        if path.stat().st_size > MAX_RECIPE_BYTES:
            raise ValueError("a recipe may be 1 MiB at most")
        return _parse(tomllib.loads(path.read_text("utf-8-sig")), path)
    except UnicodeDecodeError:
        raise ValueError(f"{path} is not UTF-8 text; save it as UTF-8") from None
    except RecursionError:
        raise ValueError(f"{path} is nested too deeply for a recipe") from None
    except (TypeError, ValueError) as error:
        raise ValueError(f"{path}: {error}") from None


def _parse(values: dict[str, Any], path: Path) -> Recipe:
    if type(version := values.get("version")) is int and version != RECIPE_VERSION:
        raise ValueError(f"recipe version {version} is not known; upgrade hf-tokenizers")
    _check_table(values, _KEYS, "")
    values.pop("version", None)
    if values.keys().isdisjoint(("family", "source", "template")):
        raise ValueError(f"give a `source` to adopt, or a `family`: {', '.join(FAMILIES)}")
    family = get_family(values.pop("family", ADOPTED.name))
    follows_template = family is ADOPTED or "template" in values
    if follows_template and (unused := [key for key in ("format", "marks") if key in values]):
        raise ValueError(f"`{unused[0]}` needs a built-in `family`, and excludes `template`")
    if "template" in values:
        values["template"] = _read_template(path.parent / os.path.expanduser(values["template"]))
    elif family is ADOPTED and "options" in values:
        raise ValueError("`options` need a `template` or a built-in `family`")
    options = values.get("options", {})
    _check_table(options, (ADOPTED if follows_template else family).options, "options.")
    _check_table(values.get("card", {}), _CARD_KEYS, "card.")
    values["format"] = _read_format(values.get("format", {}), family)
    source = values.setdefault("source", family.default_source)
    if source is not None:
        if not source:
            raise ValueError("`source` is empty; give a folder, a file or a Hub id")
        beside = path.parent / os.path.expanduser(source)
        if not is_hub_id(source) or (source != family.default_source and beside.parent.is_dir()):
            values["source"] = beside
    return Recipe(path.stem, family, **values)


def _read_template(file: Path) -> str:
    if not os.path.isfile(file):
        raise ValueError(f"`template` must name a Jinja file, and there is no {str(file)!r:.200}")
    compile_template(text := read_template_file(file))  # Says where a syntax error is.
    return text


def _read_format(table: dict[str, Any], family: Family) -> dict[str, Any]:
    if family.chat_format is None:
        if table:
            raise ValueError(f"{family.name} has no chat format to override")
        return {}
    _check_names(table, [entry.name for entry in fields(ChatFormat)], "format.")
    # TOML has no null, so `false` unsets a field that may be absent.
    optional = {entry.name for entry in fields(ChatFormat) if str(entry.type).endswith("None")}
    overrides: dict[str, Any] = {
        k: None if v is False and k in optional else v for k, v in table.items()
    }
    replace(family.chat_format, **overrides)  # Checks the values.
    return overrides


def _check_table(table: dict[str, Any], types: Mapping[str, type], prefix: str) -> None:
    _check_names(table, types, prefix)
    for key, value in table.items():
        if type(value) is not types[key]:
            raise ValueError(f"`{prefix}{key}` must be {_KINDS[types[key]]}, not {value!r:.60}")
        if type(value) is list and not all(isinstance(item, str) for item in value):
            raise ValueError(f"`{prefix}{key}` must be a list of strings, not {value!r:.60}")


def _check_names(table: dict[str, Any], known: Collection[str], prefix: str) -> None:
    for key in table:
        if key not in known:
            close = difflib.get_close_matches(key.lower()[:80], known, n=1)
            hint = (
                f"did you mean `{close[0]}`?" if close else f"known: {', '.join(known) or 'none'}"
            )
            raise ValueError(f"unknown key {prefix + key!r:.80}; {hint}")
