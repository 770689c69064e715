"""Run a job's checks on each of its cases, and write down the results."""

import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

from .cases import REFUSED, Case, Check, fails, shrink
from .checks import Checks, NotApplicable
from .format_checks import FormatChecks
from .template_checks import TemplateChecks


def run_check(checks: Checks, set_up: Callable[[], Check], cases: list[Case]) -> dict[str, Any]:
    checks.remarks.clear()
    try:
        check = set_up()
    except NotApplicable as reason:
        return {"status": "n/a", "detail": str(reason)}
    except Exception as error:
        return {"status": "failed", "detail": f"{type(error).__name__}: {error}"}
    # Twice, since the clock can turn between two renders of a template that reads it.
    failing = [case for case in cases if fails(check, case) and fails(check, case)]
    if not failing:
        remarks = (remark.format(count) for remark, count in checks.remarks.items() if count)
        return {"status": "ok", "detail": "; ".join(remarks)}
    smallest = shrink(min(failing, key=lambda case: len(repr(case))), check)
    detail = f"{len(failing)} of {len(cases)} conversations fail: {fails(check, smallest)}"
    return {"status": "failed", "detail": detail, "case": smallest}


def run(job: dict[str, Any]) -> dict[str, Any]:
    try:
        checks = (TemplateChecks if job["follows_template"] else FormatChecks)(job)
        checks.require_samples()
    except Exception as error:
        detail = f"{type(error).__name__}: {error}"
        return {"checks": [{"name": "load", "status": "failed", "detail": detail}], "refused": 0}
    cases = job["cases"] + job["user_cases"]
    results = [
        {"name": name, **run_check(checks, set_up, cases)}
        for name, set_up in checks.list_checks().items()
    ]
    refused = [case for case in job["user_cases"] if fails(checks.build, case) == REFUSED]
    return {"checks": results, "refused": len(refused)}


if __name__ == "__main__":
    # The repo must do without this package. PyTorch would only cost seconds.
    vars(sys)["modules"].update(hf_tokenizers=None, torch=None)
    Path(sys.argv[2]).write_text(json.dumps(run(json.loads(Path(sys.argv[1]).read_bytes()))))
