"""Proving that a repo gives the same ids by every route, as a user without this package has it."""

import json
import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ..assembly.families import get_family
from ..assembly.sources import find_source
from ..assembly.tokenizer_files import (
    CONFIG,
    LEGACY_FILES,
    MODEL_CONFIG,
    SOURCE_PATTERNS,
    dump_json,
    read_added_tokens,
    read_json,
    read_stop_ids,
)
from ..data.reading import read_rows
from ..runtime.chat_format import ChatFormat
from .build_record import BUILD_RECORD
from .repo_files import REFERENCES, list_foreign_code, list_tokenizer_files
from .samples import Case, chat, list_awkward_cases

RANDOM_CASES = 200
_INEXPRESSIBLE = ("tool calls", "media", "unwanted reply")  # Sound rows, that no format takes.


@dataclass(frozen=True)
class RouteResult:
    route: str
    status: str  # "ok", "failed" or "n/a".
    detail: str
    case: Case | None = None  # The smallest failing conversation.


@dataclass(frozen=True)
class Verification:
    routes: list[RouteResult]
    conversations: int
    refused_user_chats: int  # Rows of the user's files that every route refuses alike.

    @property
    def failures(self) -> list[RouteResult]:
        return [result for result in self.routes if result.status == "failed"]

    def raise_on_failure(self) -> None:
        for failure in self.failures[:1]:
            message = f"verification failed, {failure.route}: {failure.detail}"
            if failure.case:
                message += f"\nSmallest failing conversation: {json.dumps(failure.case)}"
            raise ValueError(message)


def verify_repo(
    repo: str | Path,
    *,
    chats: Sequence[str | Path] = (),
    column: str | None = None,
    trust_remote_code: bool = False,
    revision: str | None = None,
    random_cases: int = RANDOM_CASES,
    python: str = sys.executable,
) -> Verification:
    """Check a folder or a Hub repo in a new process of `python`, offline."""
    patterns = (*SOURCE_PATTERNS, BUILD_RECORD, REFERENCES, "*.py")
    folder = find_source(repo, revision, patterns=patterns).folder
    with TemporaryDirectory() as scratch:
        copy = _copy_tokenizer(folder, Path(scratch, "repo"))
        if not trust_remote_code and (foreign := list_foreign_code(copy)):
            raise ValueError(
                f"{repo} holds code that is not the installed package's ({', '.join(foreign)}); "
                "build it again, or read that code and pass --trust-remote-code"
            )
        job = _describe_job(folder, chats, column, random_cases) | {"folder": str(copy)}
        result = _run_checker(job, Path(scratch), python)
    routes = [RouteResult(**route) for route in result["routes"]]
    return Verification(
        routes, len(job["cases"]) + len(job["user_cases"]), result["refused"] + job["set_aside"]
    )


def _copy_tokenizer(folder: Path, copy: Path) -> Path:
    """Only what was looked at can run: a model's config could name code of its own."""
    legacy = [name for name in LEGACY_FILES if (folder / name).is_file()]  # Loading may read them.
    for name in (*list_tokenizer_files(folder), *legacy):
        (copy / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, copy / name)
    if model_config := read_json(folder / MODEL_CONFIG):
        kept = ("model_type", "tokenizer_class", "transformers_version")
        (copy / MODEL_CONFIG).write_bytes(
            dump_json({key: model_config[key] for key in kept if key in model_config})
        )
    return copy


def _describe_job(
    folder: Path, chats: Sequence[str | Path], column: str | None, random_cases: int
) -> dict[str, Any]:
    config = read_json(folder / CONFIG)
    try:
        family = get_family(config["tokenizer_family"])
        chat_format = family.chat_format and ChatFormat.from_dict(config.get("chat_format", {}))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{folder / CONFIG}: {error}") from None
    named = chat_format.named_tokens if chat_format else ()
    markers = (chat_format and chat_format.reasoning) or ()
    added = read_added_tokens(folder)
    if not added:
        raise ValueError(f"{CONFIG} has no added_tokens_decoder; build the repo again")
    marker_ids = [i for i, token in added.items() if token["content"] in markers]
    control_ids = [
        i
        for i, token in added.items()
        if token.get("special")
        or token["content"] in named
        or token["content"].startswith(family.control_prefix or ())
    ]
    references = read_json(folder / REFERENCES).get("conversations")
    if not references and (folder / BUILD_RECORD).exists():
        raise ValueError(f"{REFERENCES} is missing or empty; build the repo again")
    reply_role = chat_format.reply_role if chat_format else ""
    refused: list[ValueError] = []

    def set_aside(error: ValueError) -> None:
        if getattr(error, "cause", None) not in _INEXPRESSIBLE:
            raise error
        refused.append(error)

    rows = []
    if chats:
        rows = list(read_rows(chats, column=column, reply_role=reply_role, on_error=set_aside))
        if not rows:
            raise ValueError(f"{', '.join(map(str, chats))} holds no conversation to check")
    return {
        "set_aside": len(refused),
        "references": references,
        "stop_ids": read_stop_ids(folder),
        "control_ids": sorted({*control_ids} - {*marker_ids}),
        "marker_ids": marker_ids,
        "cases": list_awkward_cases(
            chat_format, [t["content"] for t in added.values()], random_cases
        ),
        "user_cases": [{"messages": row.messages or chat(*row.blocks or ())} for row in rows],
    }


def _run_checker(job: dict[str, Any], scratch: Path, python: str) -> dict[str, Any]:
    job_file, result_file = scratch / "job.json", scratch / "result.json"
    job_file.write_text(json.dumps(job, default=lambda array: array.tolist()))
    environment = {
        **{name: value for name, value in os.environ.items() if not name.endswith("_TOKEN")},
        "HF_HUB_OFFLINE": "1",
        "HF_HOME": str(scratch / "home"),
        "HF_MODULES_CACHE": str(scratch / "modules"),
        "HF_TOKENIZERS_ENGINE": "reference",
    }
    command: list[str | Path] = [
        python,
        Path(__file__).with_name("route_checker.py"),
        job_file,
        result_file,
    ]
    process = subprocess.run(
        command, cwd=scratch, env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )
    if not result_file.exists():
        output = process.stderr.decode(errors="replace")[-1000:]
        raise ValueError(f"verification stopped with status {process.returncode}:\n{output}")
    return read_json(result_file)
