"""The checks that every repo gets."""

import copy
import json
import os
import pickle
import sys
from collections import Counter
from collections.abc import Callable
from datetime import datetime
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from ...runtime.chat_budget import TOO_COSTLY
from .cases import DECLINED, REFUSED, Case, Check, Outcome, describe_difference, fails

_CALLS_TO_KEEP_A_LAYOUT = 3


class NotApplicable(Exception):
    """This repo has nothing of the kind to check."""


def load(folder: str, trusted: bool = True) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)


def apply_chat_template(tokenizer: Any, messages: list[Any], **options: Any) -> Any:
    """The repo's own class has a budget for its template, and a stock one must be given it."""
    # It imports transformers, which must wait until PyTorch is hidden.
    from ...assembly.stock_budget import apply_stock_template

    try:
        if type(tokenizer).__module__.startswith("transformers."):
            return apply_stock_template(tokenizer, messages, **options)
        return tokenizer.apply_chat_template(messages, **options)
    except ValueError as error:
        stop_if_too_costly(error)
        raise


def is_too_costly(error: Exception) -> bool:
    return getattr(error, "cause", None) == TOO_COSTLY  # The repo's errors are of its own class.


def stop_if_too_costly(error: Exception) -> None:
    """Taken as a refusal, it would come again in every check, each time after a whole budget."""
    if is_too_costly(error):
        raise SystemExit(str(error))


def encode_by_steps(tokenizer: Any, case: Case, direct: bool = False) -> Outcome:
    """A prompt's ids, or a finished chat's training row. The case's `date` stops the clock."""
    options = {
        k: v for k, v in case.items() if k not in ("messages", "add_generation_prompt", "date")
    }
    ending = "prompt" if case.get("add_generation_prompt", True) else "closed"
    ending = "content" if options.pop("continue_final_message", False) else ending
    encoder, methods = tokenizer.chat_encoder, sys.modules[tokenizer.encode_turns.__module__]
    try:
        request = methods.make_request(
            ending, "assistant" if ending == "closed" else None, **options
        )
        request.direct = direct
        request.now = datetime.fromisoformat(case["date"]) if "date" in case else None
        (row,) = encoder.encode([encoder.plan(case["messages"], request)])
    except (TypeError, ValueError) as error:
        if is_too_costly(error):
            raise
        return REFUSED
    mask = [sum(edge <= at for edge in row.trained) % 2 for at in range(len(row))]
    return row.list_ids(), mask if ending == "closed" else None


class Checks:
    """Each `check_` method sets a check up, and returns the function to run on every case."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.job, self.folder = job, job["folder"]
        self.tokenizer = load(self.folder)
        if type(self.tokenizer).__module__.startswith("transformers."):
            raise ValueError(f"it loads as {type(self.tokenizer).__name__}; check auto_map")
        self.control = dict(self.tokenizer.vocabulary.control_tokens)
        self.markers = dict(self.tokenizer.vocabulary.marker_tokens)
        # What stands for a character that the vocabulary lacks may be a control token, rightly.
        self.unknown = set(self.tokenizer.encode("\U0010fffd", add_special_tokens=False))
        self.remarks: Counter[str] = Counter()  # On a check that passes, each with its count.

    def list_checks(self) -> dict[str, Callable[[], Check]]:
        return {
            "traced against direct": self.check_tracing,
            "accelerator": self.check_accelerator,
            "saved copy": self.check_saved,
            "pickled copy": self.check_pickled,
        }

    def build(self, case: Case) -> Outcome:
        """What every other way to encode the case is compared with."""
        return self.build_with(self.tokenizer, case)

    def build_with(self, tokenizer: Any, case: Case) -> Outcome:
        raise NotImplementedError

    def require_samples(self) -> None:
        """Checks agree on a chat that both sides refuse, so refusing everything must not pass."""
        cases = self.job["cases"]
        refused = [case for case in cases if fails(self.build, case) == REFUSED]
        if len(refused) > len(cases) * 3 // 4:
            self.tokenizer.build_chatml_ids(**refused[0])  # Says why.

    def compare(self, encode: Callable[[Case], Outcome]) -> Check:
        def check(case: Case) -> str | None:
            expected, actual = self.build(case), encode(case)
            is_declined = actual == DECLINED and expected != REFUSED
            self.remarks["refuses {:,} conversations that would need marks"] += is_declined
            return describe_difference(expected, actual)

        return check

    def check_references(self) -> Check:
        if self.job["references"] is None:
            raise NotApplicable("none are stored in a saved copy")
        if missing := set(self.tokenizer.stop_token_ids) - set(self.job["stop_ids"]):
            raise ValueError(f"generation_config.json lacks the stop ids {sorted(missing)}")
        for reference in self.job["references"]:
            case = dict(reference)
            expected = case.pop("ids"), case.pop("trained", None)
            actual = encode_by_steps(self.tokenizer, case) if "date" in case else self.build(case)
            if difference := describe_difference(expected, actual):
                raise ValueError(f"{difference}, for {json.dumps(case)}")
        if self.job["has_other_pieces"]:  # The stored conversations use only a few of them.
            raise ValueError("the pieces or merges in tokenizer.json are not those of the build")
        return lambda case: None

    def check_tracing(self) -> Check:
        if not self.job["traces"]:
            raise NotApplicable("this repo's code traces no template")

        def compare_with_render(case: Case) -> str | None:
            for _ in range(_CALLS_TO_KEEP_A_LAYOUT):
                encode_by_steps(self.tokenizer, case)
            kept = encode_by_steps(self.tokenizer, case)
            return describe_difference(kept, encode_by_steps(self.tokenizer, case, True))

        return compare_with_render

    def check_accelerator(self) -> Check:
        os.environ["HF_TOKENIZERS_ENGINE"] = "auto"
        accelerated = copy.copy(self.tokenizer)  # Shares the vocabulary, but not the engine.
        encoder = accelerated.vocabulary.text_encoder
        os.environ["HF_TOKENIZERS_ENGINE"] = "reference"
        reason = encoder.accelerate()
        if encoder.engine_name == "reference":
            raise NotApplicable(reason or "the slow class has no accelerator")
        return self.compare(partial(self.build_with, accelerated))

    def check_saved(self) -> Check:
        with TemporaryDirectory() as folder:
            self.tokenizer.save_pretrained(folder)
            saved = load(folder)
            before, after = (read_config(at).get("tokenizer_class") for at in (self.folder, folder))
        if before != after:
            raise ValueError(f"it would not load without its code, as its class is now {after}")
        if type(saved).__name__ != type(self.tokenizer).__name__:
            raise ValueError(f"it comes back as {type(saved).__name__}")
        if saved.chat_template != self.tokenizer.chat_template:
            raise ValueError("it comes back with another template")
        return self.compare(partial(self.build_with, saved))

    def check_pickled(self) -> Check:
        return self.compare(partial(self.build_with, pickle.loads(pickle.dumps(self.tokenizer))))


def read_config(folder: str) -> dict[str, Any]:
    return json.loads(Path(folder, "tokenizer_config.json").read_bytes())
