"""What a build wrote, so that a later one can tell its own files from those that someone edited."""

from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any

from .. import runtime
from ..assembly.source_vocabulary import read_settings
from ..assembly.sources import Source
from ..assembly.tokenizer_files import (
    CONFIG,
    GENERATION_CONFIG,
    dump_json,
    read_json,
    read_templates,
)
from ..runtime.repo_code import without_listing
from ..runtime.tokenization_chat import template_digest
from .id_changes import digest_pieces

BUILD_RECORD = "tokenizer_build.json"
RECORD_VERSION = 1
VERSION_KEY = "hf_tokenizers_version"
CARD = "README.md"
LICENCE_PATTERNS = ("LICEN[CS]E*", "NOTICE*")
_RUNTIME = Path(runtime.__file__).parent
# The SHA-256 of each file in runtime/ at each earlier release. Add a release when it is made.
_RELEASES = read_json(Path(__file__).with_name("released_code.json")).values()
CODE_NAMES = frozenset(file.name for file in _RUNTIME.glob("[!_]*.py")).union(*_RELEASES)


def write_record(folder: Path, source: Source, vocabulary_sha256: str, demo: bool) -> None:
    """Record the build in `folder`, whose other files are all written."""
    builder = {VERSION_KEY: version("hf-tokenizers")}
    # The config has it too, since `save_pretrained` keeps that and not the record.
    (folder / CONFIG).write_bytes(dump_json(read_json(folder / CONFIG) | builder))
    patterns = ("*.py", CARD, *LICENCE_PATTERNS)
    record = {
        "version": RECORD_VERSION,
        **builder,
        "demo": demo,
        "source": source.hub_id,
        "revision": source.revision,
        "vocabulary_sha256": vocabulary_sha256,
        "pieces_sha256": digest_pieces(folder),
        "files": {file.name: _digest(file) for each in patterns for file in folder.glob(each)},
        "templates": sorted({template_digest(text) for text in read_templates(folder).values()}),
        "settings": read_settings(folder),
        "config_keys": sorted(read_json(folder / CONFIG)),
        "generation": read_json(folder / GENERATION_CONFIG),
    }
    (folder / BUILD_RECORD).write_bytes(dump_json(record))


def disown_settings(folder: Path, earlier: dict[str, Any]) -> None:
    """For a build from a folder into itself. What the user wrote there has no other copy, so the
    record claims only what an `earlier` one did."""
    claims: dict[str, Any] = {"templates": [], "settings": {}, "config_keys": []}
    # A record of 0.1.0 does not hold the generation config that its build wrote.
    claims["generation"] = {} if earlier else {"eos_token_id": []}
    record = read_json(folder / BUILD_RECORD) | {k: earlier.get(k, v) for k, v in claims.items()}
    (folder / BUILD_RECORD).write_bytes(dump_json(record))


def is_as_built(file: Path) -> bool:
    """Whether the build that is recorded beside `file` wrote it, and nobody has changed it."""
    record = read_json(file.with_name(BUILD_RECORD))
    earlier = {CARD: record.get("card_sha256")}  # 0.1.0 recorded nothing else.
    return _digest(file) == (earlier | _get_table(record, "files")).get(file.name)


def is_built_template(folder: Path, template: str) -> bool:
    """Whether the recorded build wrote this template, and nobody has changed it."""
    return template_digest(template) in str(read_json(folder / BUILD_RECORD).get("templates"))


def has_other_pieces(folder: Path) -> bool:
    """Whether the pieces or merges have changed since a build that recorded them."""
    recorded = read_json(folder / BUILD_RECORD).get("pieces_sha256")
    return recorded is not None and recorded != digest_pieces(folder)


def is_released_code(file: Path) -> bool:
    """Whether `file` is this package's, now or at an earlier release. No record is trusted."""
    known = [release.get(file.name) for release in _RELEASES]
    if (installed := _RUNTIME / file.name).is_file():
        known.append(_digest(installed))
    return sha256(without_listing(_read(file))).hexdigest() in known


def read_edited_settings(folder: Path) -> dict[str, Any]:
    """The tokenizer's settings, but for those that still are as a build wrote them."""
    built = _get_table(read_json(folder / BUILD_RECORD), "settings")
    return {key: value for key, value in read_settings(folder).items() if built.get(key) != value}


def list_built_keys(folder: Path) -> list[str]:
    """The keys that the recorded build wrote into the tokenizer's config."""
    keys = read_json(folder / BUILD_RECORD).get("config_keys")
    return keys if isinstance(keys, list) else []


def read_built_generation(folder: Path) -> dict[str, Any]:
    """The generation config as the recorded build wrote it. With no record of it, as it is."""
    recorded = _get_table(read_json(folder / BUILD_RECORD), "generation")
    return recorded or read_json(folder / GENERATION_CONFIG)


def _get_table(record: dict[str, Any], key: str) -> dict[str, Any]:
    return table if isinstance(table := record.get(key), dict) else {}


def _digest(file: Path) -> str:
    return sha256(_read(file)).hexdigest()


def _read(file: Path) -> bytes:
    return file.read_bytes().replace(b"\r\n", b"\n")  # Git may change the line ends.
