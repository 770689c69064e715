"""The last release, taken from this repository's history, to compare with in the same process."""

import io
import re
import subprocess
import sys
import tarfile
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from types import ModuleType

from filelock import FileLock
from huggingface_hub import cached_assets_path

VERSION = "0.2.0"
COMMIT = "8133b6f"
_PACKAGE = f"hf_tokenizers_{COMMIT}"
_ABSOLUTE_IMPORT = re.compile(rb"(?m)^(\s*from )hf_tokenizers\b")


def import_release(module: str = "") -> ModuleType:
    """The release's package, or a module of it such as "publishing.build".

    It has a name of its own, so it shares no code and no cache with the package under test.
    """
    folder = str(_install())
    if folder not in sys.path:
        sys.path.append(folder)
    return import_module(f"{_PACKAGE}.{module}" if module else _PACKAGE)


def _install() -> Path:
    releases = cached_assets_path("hf-tokenizers", "tests", "releases")
    folder = releases / COMMIT
    with FileLock(releases / f"{COMMIT}.lock"):
        if not folder.exists():
            with TemporaryDirectory(dir=releases) as scratch:
                staged = Path(scratch, COMMIT)
                _unpack(_read_archive(), staged)
                staged.rename(folder)
    return folder


def _read_archive() -> bytes:
    command = ["git", "archive", COMMIT, "hf_tokenizers", "model_repos"]
    process = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True)
    if process.returncode:
        reason = process.stderr.decode().strip()
        raise RuntimeError(f"version {VERSION} needs a clone with its whole history: {reason}")
    return process.stdout


def _unpack(archive: bytes, folder: Path) -> None:
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extractall(folder, filter="data")
    package = (folder / "hf_tokenizers").rename(folder / _PACKAGE)
    (folder / "model_repos").rename(package / "model_repos")  # Where a wheel has the recipes.
    for file in package.rglob("*.py"):
        file.write_bytes(_ABSOLUTE_IMPORT.sub(rb"\1" + _PACKAGE.encode(), file.read_bytes()))
