"""Running a command: what it prints, and how a user's mistake is reported."""

import io
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console

from ..terminal import as_text

console = Console(highlight=False)
USER_ERRORS = (OSError, TypeError, ValueError)


@contextmanager
def waiting(task: str) -> Iterator[None]:
    """Show a spinner. A task that is interrupted gets to say what it left behind."""
    errors = Console(stderr=True)
    try:
        with errors.status(as_text(task)):
            yield
    except KeyboardInterrupt as interruption:
        for note in getattr(interruption, "__notes__", ()):
            errors.print(as_text(note), soft_wrap=True)
        raise


def say(line: str) -> None:
    console.print(as_text(line), soft_wrap=True)


class _PlainLogRecord(logging.LogRecord):
    """Libraries quote a repo's configs in their warnings, escape sequences and all."""

    def getMessage(self) -> str:
        return "\n".join(as_text(line).plain for line in super().getMessage().split("\n"))


def _quieten_libraries() -> None:
    # No command needs PyTorch, which takes seconds to import, nor advice on its absence.
    vars(sys)["modules"].setdefault("torch", None)
    os.environ.setdefault("TRANSFORMERS_NO_ADVISORY_WARNINGS", "1")
    os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")  # They would break into ours.


def run(command: Callable[[], object]) -> None:
    _quieten_libraries()
    logging.setLogRecordFactory(_PlainLogRecord)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # Its encoding may lack some characters.
            stream.reconfigure(errors="backslashreplace")
    try:
        command()
    except USER_ERRORS as error:
        for line in f"Error: {error}".split("\n"):
            Console(stderr=True).print(as_text(line), soft_wrap=True)
        sys.exit(1)
