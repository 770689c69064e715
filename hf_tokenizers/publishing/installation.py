"""Changing the files of a folder all together, or not at all."""

import os
import shutil
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ..assembly.tokenizer_files import TEMPLATE_PATTERNS
from .replacement import Replacement


def list_files(folder: Path) -> list[str]:
    """The files at the top of a folder, and the templates below it."""
    files = (file for pattern in ("*", *TEMPLATE_PATTERNS) for file in folder.glob(pattern))
    return sorted({file.relative_to(folder).as_posix() for file in files if file.is_file()})


def install(replacement: Replacement, folder: Path) -> None:
    for name in replacement.write:
        if (folder / name).is_dir():
            raise ValueError(f"{folder / name} is a folder, where a file must go; move it away")
    is_new = not folder.exists()
    folder.mkdir(parents=True, exist_ok=True)
    try:
        # Inside the folder, so that each move is a rename on one file system.
        with _holding_signals(), TemporaryDirectory(prefix=".building-", dir=folder) as scratch:
            _swap(replacement, folder, Path(scratch))
    except OSError:
        if is_new:
            shutil.rmtree(folder, ignore_errors=True)
        raise


def _swap(replacement: Replacement, folder: Path, scratch: Path) -> None:
    moves = []
    for number, name in enumerate([*replacement.delete, *replacement.write]):
        if os.path.lexists(folder / name):
            moves.append((folder / name, scratch / f"old-{number}"))
        if name in replacement.write:
            (scratch / f"new-{number}").write_bytes(replacement.write[name])
            moves.append((scratch / f"new-{number}", folder / name))
    done = []
    try:
        for origin, target in moves:
            target.parent.mkdir(exist_ok=True)
            os.replace(origin, target)
            done.append((origin, target))
    except BaseException:
        for origin, target in reversed(done):
            os.replace(target, origin)
        raise


@contextmanager
def _holding_signals() -> Iterator[None]:
    """Let a Ctrl-C or a request to terminate wait until the folder is whole."""
    in_main = threading.current_thread() is threading.main_thread()
    received: list[int] = []
    previous = {
        number: signal.signal(number, lambda number, _: received.append(number))
        for number in ((signal.SIGINT, signal.SIGTERM) if in_main else ())
    }
    try:
        yield
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for waiting in received:
            signal.raise_signal(waiting)
