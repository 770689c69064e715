"""Finding a tokenizer's files: a file, a folder, the Hub's cache or the Hub."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import errors, hf_hub_download, snapshot_download, try_to_load_from_cache

from .tokenizer_files import (
    CONFIG,
    GENERATION_CONFIG,
    LEGACY_FILES,
    MODEL_CONFIG,
    SOURCE_PATTERNS,
    TEMPLATE_FILES,
    VOCABULARY_FILES,
)

_HUB_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*(?<!\.json)(?<!\.model)")


@dataclass(frozen=True)
class Source:
    folder: Path
    file: Path | None = None  # The vocabulary file, where the user named one.
    hub_id: str | None = None
    revision: str | None = None


def is_hub_id(name: str) -> bool:
    return bool(_HUB_ID.fullmatch(name)) and "--" not in name and ".." not in name


def find_source(
    source: str | Path,
    revision: str | None = None,
    *,
    prefer_cache: bool = False,
    local_dir: str | Path | None = None,
    patterns: tuple[str, ...] = SOURCE_PATTERNS,
) -> Source:
    """Only files that match `patterns` are downloaded, and nothing for what looks like a path."""
    path = Path(os.path.expanduser(source))
    if source and os.path.exists(path):
        if revision is not None:
            raise ValueError(f"{source} is on this machine; only a Hub id takes a revision")
        return Source(path) if path.is_dir() else Source(path.parent, path)
    if not isinstance(source, str) or not is_hub_id(source):
        raise ValueError(f"{source}: no such file or folder (a Hub id looks like owner/name)")
    if local_dir is not None:
        local_dir = Path(local_dir).expanduser()
        if revision is None and _holds_tokenizer(local_dir):
            return Source(local_dir)
    elif prefer_cache:
        cached = try_to_load_from_cache(source, CONFIG, revision=revision)
        if isinstance(cached, str) and _holds_tokenizer(folder := Path(cached).parent):
            return Source(folder, None, source, folder.name)
    if path.parent.is_dir():
        raise ValueError(
            f"{source}: no such file or folder in {path.parent}/ (to use the Hub repo of that "
            "name, run from another folder)"
        )
    folder = _download(source, revision, local_dir, patterns)
    return Source(folder, None, source, folder.name if local_dir is None else revision)


def fetch_model_configs(source: Source) -> None:
    """Add the model's configs and template to a cached repo, where others may have left them out.
    The cache also remembers that a repo lacks one. Offline, the tokenizer does without them."""
    names = (GENERATION_CONFIG, MODEL_CONFIG, *TEMPLATE_FILES, *LEGACY_FILES)
    for name in names if source.hub_id else ():
        repo, commit = str(source.hub_id), source.revision
        if try_to_load_from_cache(repo, name, revision=commit) is None:
            try:
                hf_hub_download(repo, name, revision=commit)
            except errors.RemoteEntryNotFoundError:
                continue
            except Exception:  # The client's transport errors have no base of its own.
                return


def _holds_tokenizer(folder: Path) -> bool:
    return (folder / CONFIG).is_file() and any((folder / n).is_file() for n in VOCABULARY_FILES)


def _download(
    repo: str, revision: str | None, local_dir: Path | None, patterns: tuple[str, ...]
) -> Path:
    try:
        return Path(
            snapshot_download(
                repo, revision=revision, local_dir=local_dir, allow_patterns=list(patterns)
            )
        )
    except errors.GatedRepoError:
        problem = "is gated; accept its licence on its Hub page and run `hf auth login`,"
    except errors.RepositoryNotFoundError:
        problem = "is not on the Hub, or is private; check the name, run `hf auth login`,"
    except errors.RevisionNotFoundError:
        problem = f"has no revision {revision!r}; check its spelling,"
    except Exception as error:  # The client's transport errors have no base of its own.
        problem = (
            f"could not be fetched from the Hub ({type(error).__name__}); check the name, the "
            "connection and HF_HUB_OFFLINE; if it is private or gated, get access and run "
            "`hf auth login`;"
        )
    raise ValueError(
        f"{repo} {problem} or download its tokenizer files and give their folder as the source"
    )
