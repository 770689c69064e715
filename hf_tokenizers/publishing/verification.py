"""Checking that a repo gives the same ids however it is used, and without this package."""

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

from ..assembly.families import ADOPTED, get_family
from ..assembly.sources import find_source
from ..assembly.stock_budget import raise_if_too_costly, require_affordable
from ..assembly.tokenizer_files import (
    CONFIG,
    LEGACY_FILES,
    MODEL_CONFIG,
    SOURCE_PATTERNS,
    dump_json,
    list_foreign_templates,
    read_added_tokens,
    read_json,
    read_stop_ids,
    read_templates,
)
from ..data.reading import read_rows
from ..runtime.chat_format import ChatFormat
from ..runtime.plain_text import ChatError
from .build_record import BUILD_RECORD, has_other_pieces
from .repo_files import REFERENCES, list_code, list_foreign_code, list_tokenizer_files
from .samples import Case, chat, list_awkward_cases, list_template_cases

RANDOM_CASES = 200
# The checker runs from a copy under another name, along with what limits a stock template's cost.
_CHECKER_FILES = ("publishing/checker/*.py", "assembly/stock_budget.py", "runtime/*.py")
_UNTRACED_BUILDER = "chat_segments.py"  # Only the code of 0.1.0 has it, which reads no template.


@dataclass(frozen=True)
class CheckResult:
    name: str
    status: str  # "ok", "failed" or "n/a".
    detail: str
    case: Case | None = None  # The smallest failing conversation.


@dataclass(frozen=True)
class Verification:
    checks: list[CheckResult]
    conversations: int
    refused_user_chats: int  # Rows of the user's files that the repo cannot encode.

    @property
    def failures(self) -> list[CheckResult]:
        return [result for result in self.checks if result.status == "failed"]

    def raise_on_failure(self) -> None:
        for failure in self.failures[:1]:
            message = f"verification failed, {failure.name}: {failure.detail}"
            if failure.case:
                message += f"\nSmallest failing conversation: {json.dumps(failure.case)}"
            raise ValueError(message)


def verify_repo(
    repo: str | Path,
    *,
    chats: Sequence[str | Path] = (),
    trust_remote_code: bool = False,
    revision: str | None = None,
    random_cases: int = RANDOM_CASES,
    python: str = sys.executable,
    **read_options: Any,
) -> Verification:
    """Check a folder or a Hub repo in a new process of `python`, offline.

    `chats` are files of the user's to check too, read with the `read_options` of `read_rows`.
    """
    patterns = (*SOURCE_PATTERNS, BUILD_RECORD, REFERENCES, "*.py")
    folder = find_source(repo, revision, patterns=patterns).folder
    with TemporaryDirectory() as scratch:
        copy = _copy_tokenizer(folder, Path(scratch, "repo"))
        if not trust_remote_code and (foreign := list_foreign_code(copy)):
            raise ValueError(
                f"{repo} holds code that is not the installed package's ({', '.join(foreign)}); "
                "build it again, or read that code and pass --trust-remote-code"
            )
        job: dict[str, Any] = _describe_job(folder, random_cases) | {"folder": str(copy)}
        job["user_cases"], set_aside = _read_cases(chats, job["reply_role"], read_options)
        _try_templates(copy, job["cases"] + job["user_cases"])
        result = _run_checker(job, Path(scratch), python)
    checks = [CheckResult(**check) for check in result["checks"]]
    conversations = len(job["cases"]) + len(job["user_cases"])
    return Verification(checks, conversations, result["refused"] + set_aside)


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


def _describe_job(folder: Path, random_cases: int) -> dict[str, Any]:
    config = read_json(folder / CONFIG)
    try:
        family = get_family(config["tokenizer_family"])
        chat_format = family.chat_format and ChatFormat.from_dict(config.get("chat_format", {}))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{folder / CONFIG}: {error}") from None
    added = read_added_tokens(folder)
    if not added:
        raise ValueError(f"{CONFIG} has no added_tokens_decoder; build the repo again")
    references = read_json(folder / REFERENCES).get("conversations")
    if not references and (folder / BUILD_RECORD).exists():
        raise ValueError(f"{REFERENCES} is missing or empty; build the repo again")
    tokens = [token["content"] for token in added.values()]
    has_chats = bool(chat_format) or family is ADOPTED
    traces = has_chats and _UNTRACED_BUILDER not in list_code(folder)
    # A template that was assigned by hand takes the place of a built-in format.
    is_replaced = bool(traces and chat_format and list_foreign_templates(folder))
    if follows_template := family is ADOPTED or is_replaced:
        cases = list_template_cases("".join(read_templates(folder).values()), tokens, random_cases)
    else:
        cases = list_awkward_cases(chat_format, tokens, random_cases)
    return {
        "follows_template": follows_template,
        "traces": traces,
        "reply_role": chat_format.reply_role if chat_format and not is_replaced else "",
        "references": references,
        "has_other_pieces": has_other_pieces(folder),
        "stop_ids": read_stop_ids(folder),
        "cases": cases,
    }


def _read_cases(
    files: Sequence[str | Path], reply_role: str, options: dict[str, Any]
) -> tuple[list[Case], int]:
    """The files' conversations, and the number of sound rows that no tokenizer would take."""
    cases: list[Case] = []
    set_aside = []

    def sort_out(error: ValueError) -> None:
        if not (isinstance(error, ChatError) and error.cause == "media"):
            raise error
        set_aside.append(error)

    for row in (
        read_rows(files, reply_role=reply_role, on_error=sort_out, **options) if files else ()
    ):
        cases += [{"messages": chat(*row.blocks)}] if row.blocks else []
        for conversation in row.conversations:
            cases.append({**conversation.pop("chat_template_kwargs", {}), **conversation})
            if cases[-1]["messages"][-1].get("role") in ("assistant", reply_role):
                cases[-1]["add_generation_prompt"] = False
    if files and not cases:
        raise ValueError(f"{', '.join(map(str, files))} holds no conversation to check")
    return cases, len(set_aside)


def _try_templates(folder: Path, cases: list[Case]) -> None:
    """The code of an older repo sets no limit on its template, so that is tried here first."""
    for template in list_foreign_templates(folder).values():
        for case in cases:
            try:
                require_affordable(
                    template, case["messages"], {"add_generation_prompt": True, **case}
                )
            except Exception as error:
                raise_if_too_costly(error)
                break  # It does not compile, which the checks report.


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
    for name in _CHECKER_FILES:
        for file in Path(__file__).parents[1].glob(name):
            target = scratch / "checking" / Path(name).with_name(file.name)
            target.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, target)
    module = "checking.publishing.checker"
    command: list[str | Path] = [python, "-m", module, job_file, result_file]
    environment.pop("PYTHONSAFEPATH", None)  # It would hide that copy.
    process = subprocess.run(
        command, cwd=scratch, env=environment, stdin=subprocess.DEVNULL, capture_output=True
    )
    if not result_file.exists():
        output = process.stderr.decode(errors="replace")[-1000:]
        raise ValueError(f"verification stopped with status {process.returncode}:\n{output}")
    return read_json(result_file)
