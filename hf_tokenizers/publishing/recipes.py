"""Recipes: which family, which source, and what differs from the family's defaults."""

import difflib
import os
import tomllib
from collections.abc import Collection
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

from ..assembly.families import FAMILIES, Family, get_family
from ..assembly.sources import is_hub_id
from ..runtime.chat_format import ChatFormat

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


def find_recipe(name: str | Path, folder: Path = RECIPE_FOLDER) -> Recipe:
    """A recipe file, the recipe of that name in `folder` or in this package, or a family."""
    named = (folder / f"{name}.toml", folder / f"{str(name).lower()}.toml")
    for path in (Path(name), *named, SHIPPED_RECIPES / f"{str(name).lower()}.toml"):
        if path.suffix.lower() == ".toml" and path.is_file():
            return read_recipe(path)
    if str(name).lower().endswith(".toml"):
        raise ValueError(f"{name}: no such file")
    if str(name).lower() not in FAMILIES:
        raise ValueError(
            f"{name} is not a .toml file, a recipe in {folder}/ or a family ({', '.join(FAMILIES)})"
        )
    family = get_family(str(name))
    return Recipe(family.name, family, family.default_source)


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
    if "family" not in values:
        raise ValueError(f"`family` is missing; use {', '.join(FAMILIES)}")
    family = get_family(values.pop("family"))
    _check_table(values.get("options", {}), dict.fromkeys(family.options, int), "options.")
    _check_table(card := values.get("card", {}), _CARD_KEYS, "card.")
    if not all(isinstance(item, str) for key in ("tags", "language") for item in card.get(key, ())):
        raise ValueError("`card.tags` and `card.language` must be lists of strings")
    values["format"] = _read_format(values.get("format", {}), family)
    source = values.setdefault("source", family.default_source)
    if source is not None:
        if not source:
            raise ValueError("`source` is empty; give a folder, a file or a Hub id")
        beside = path.parent / os.path.expanduser(source)
        if not is_hub_id(source) or (source != family.default_source and beside.parent.is_dir()):
            values["source"] = beside
    return Recipe(path.stem, family, **values)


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


def _check_table(table: dict[str, Any], types: dict[str, type], prefix: str) -> None:
    _check_names(table, types, prefix)
    for key, value in table.items():
        if type(value) is not types[key]:
            raise ValueError(f"`{prefix}{key}` must be {_KINDS[types[key]]}, not {value!r:.60}")


def _check_names(table: dict[str, Any], known: Collection[str], prefix: str) -> None:
    for key in table:
        if key not in known:
            close = difflib.get_close_matches(key.lower()[:80], known, n=1)
            hint = (
                f"did you mean `{close[0]}`?" if close else f"known: {', '.join(known) or 'none'}"
            )
            raise ValueError(f"unknown key {prefix + key!r:.80}; {hint}")
