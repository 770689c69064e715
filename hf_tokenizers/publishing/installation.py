"""Changing the files of a folder all together, or not at all.

No file system renames several files in one step. So the first rename puts a notice in the place of
the config, which every loader reads, and the last one puts the new config there. A folder in which
a build was killed between the two fails to load, and the next build first puts its old files back.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from ..assembly.tokenizer_files import CONFIG, INTERRUPTED_BUILD, TEMPLATE_PATTERNS
from .replacement import Replacement
from .signals import holding_signals

# Inside the folder, so that each move is a rename on one file system. Below it, `new` holds the
# files to move in, `old` those moved out, and `absent` an empty file for each name that was free.
SCRATCH = ".building-tokenizer"


def list_files(folder: Path) -> list[str]:
    """The files at the top of a folder, and the templates below it."""
    files = (file for pattern in ("*", *TEMPLATE_PATTERNS) for file in folder.glob(pattern))
    return sorted({file.relative_to(folder).as_posix() for file in files if file.is_file()})


def install(replacement: Replacement, folder: Path) -> None:
    """Make the changes. After an error the folder is as it was."""
    for name in replacement.write:
        if (folder / name).is_dir():
            raise ValueError(f"{folder / name} is a folder, where a file must go; move it away")
    is_new = not folder.exists()
    try:
        with _holding_scratch(folder) as scratch:
            _swap(replacement, folder, scratch)
    except OSError:
        if is_new:
            shutil.rmtree(folder, ignore_errors=True)
        raise


def undo_killed_build(folder: Path) -> None:
    """Put back the files that a folder had before a build was killed in it."""
    if (folder / SCRATCH).is_dir():
        with _holding_scratch(folder):
            pass


@contextmanager
def _holding_scratch(folder: Path) -> Iterator[Path]:
    """An empty scratch folder for this build alone. An unfinished swap is undone on both sides."""
    scratch = folder / SCRATCH
    if any(path.is_symlink() for path in (scratch, *scratch.glob("*"))):
        raise ValueError(f"{scratch} holds links, so no build made it; move it away")
    scratch.mkdir(parents=True, exist_ok=True)
    lock = FileLock(scratch / "lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise ValueError(f"another build is writing to {folder}; wait for it to end") from None
    with holding_signals():
        try:
            _undo(folder, scratch)
            yield scratch
        finally:
            try:
                _undo(folder, scratch)
            finally:
                lock.release()
            shutil.rmtree(scratch, ignore_errors=True)


def _swap(replacement: Replacement, folder: Path, scratch: Path) -> None:
    for name, content in replacement.write.items():
        _write(scratch / "new" / name, content)
        if not os.path.lexists(folder / name):
            _write(scratch / "absent" / name, b"")
    _write(scratch / "notice", INTERRUPTED_BUILD)
    if os.path.lexists(folder / CONFIG):  # Copied, since the folder would load without any config.
        shutil.copy2(folder / CONFIG, scratch / "copy", follow_symlinks=False)
        _move(scratch / "copy", scratch / "old" / CONFIG)
    _move(scratch / "notice", folder / CONFIG)
    for name in sorted({*replacement.delete, *replacement.write} - {CONFIG}):
        if os.path.lexists(folder / name):
            _move(folder / name, scratch / "old" / name)
        if name in replacement.write:
            _move(scratch / "new" / name, folder / name)
    _move(scratch / "new" / CONFIG, folder / CONFIG)


def _undo(folder: Path, scratch: Path) -> None:
    """Safe to repeat, since it may be killed too. The config comes back last."""
    old, absent = scratch / "old", scratch / "absent"
    if (scratch / "new" / CONFIG).exists():  # Otherwise the swap was finished, or never begun.
        for name in sorted({*_list_below(old), *_list_below(absent)}, key=CONFIG.__eq__):
            if os.path.lexists(old / name):
                _move(old / name, folder / name)
            else:
                (folder / name).unlink(missing_ok=True)
    for part in (scratch / "new", old, absent):
        if part.exists():
            shutil.rmtree(part)
    (scratch / "copy").unlink(missing_ok=True)


def _list_below(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir()]


def _write(file: Path, content: bytes) -> None:
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("wb") as stream:
        stream.write(content)
        stream.flush()
        os.fsync(stream.fileno())  # After a power cut, a renamed file could otherwise be empty.


def _move(origin: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    os.replace(origin, target)
