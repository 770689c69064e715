"""Builds, verifications and pushes, as the command prints them."""

from collections.abc import Sequence
from pathlib import Path

from rich import box
from rich.console import Console
from rich.table import Column, Table

from ..terminal import as_text
from .build import Build
from .push import Push
from .verification import Verification

_STYLES = {"ok": "green", "failed": "bold red", "n/a": "dim"}


def print_verification(verification: Verification, console: Console) -> None:
    table = Table("Check", "Result", Column("Detail", overflow="fold"), box=box.SIMPLE_HEAD)
    for result in verification.checks:
        status = as_text(result.status, _STYLES[result.status])
        table.add_row(result.name, status, as_text(result.detail))
    console.print(table)
    console.print(f"Tried {verification.conversations:,} conversations in each check.")
    if refused := verification.refused_user_chats:
        console.print(f"{refused:,} of your rows were refused; `hf-tokenizers encode` says why.")


def print_builds(builds: Sequence[Build], console: Console) -> None:
    folder = Column("Folder", overflow="fold")
    table = Table(folder, "Class", Column("Tokens", justify="right"), "Verified")
    table.box = box.SIMPLE_HEAD
    for build in builds:
        checks = build.verification.checks if build.verification else []
        passed = sum(result.status == "ok" for result in checks)
        verified = f"{passed} checks" if passed else "no"
        table.add_row(
            as_text(_shorten(build.folder)), build.class_name, f"{build.size:,}", verified
        )
    if builds:
        console.print(table)
    for build in builds:
        _print_notes(build.name, build.notes, console)


def print_push(push: Push, console: Console) -> None:
    lines = [f"create  {push.creates}"] if push.creates else []
    lines += [f"{change:<8}{name}" for name, change in push.changes.items()]
    if not lines:
        lines.append(f"{push.repo_id} is up to date; no commit was made.")
    elif push.dry_run:
        lines.append(f"This was a dry run; {push.repo_id} is as it was.")
    else:
        lines.append(f"Pushed to {push.repo_id}" + (f": {push.url}" if push.url else "."))
    for line in lines:
        console.print(as_text(line), soft_wrap=True)
    _print_notes(push.repo_id, push.notes, console)


def _print_notes(subject: str, notes: Sequence[str], console: Console) -> None:
    for note in notes:
        console.print(as_text(f"Note, {subject}: {note}", "yellow"), soft_wrap=True)


def _shorten(path: Path) -> str:
    return str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path)
