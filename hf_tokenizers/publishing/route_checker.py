"""The process in which a repo is verified: `python route_checker.py JOB_FILE RESULT_FILE`.

It sees what a user without this package sees, so it imports nothing of ours. It also runs on
Python 3.10 and transformers 4.
"""

import copy
import json
import os
import pickle
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

Case = dict[str, Any]
Check = Callable[[Case], str | None]  # Says how a case fails.
REFUSED = "refused"
DECLINED = "declined"  # By the template of a repo without marks, which cannot encode it exactly.


class NotApplicable(Exception):
    """This repo has no such route."""


def load(folder: str, trusted: bool = True) -> Any:
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, trust_remote_code=trusted)


def build(tokenizer: Any, case: Case) -> Any:
    """The builder's ids and mask. A chat that is left open has no mask."""
    try:
        ids = tokenizer.build_chatml_ids(**case)
    except (TypeError, ValueError):
        return REFUSED
    if tokenizer.chat_format is None or case.get("continue_final_message"):
        return ids, None
    system = [{"role": "system", "content": case["system"]}] if "system" in case else []
    try:
        labels = tokenizer.encode_chat(system + case["messages"])["labels"]
    except ValueError:  # It has no reply to train.
        labels = []
    return ids, [int(label != -100) for label in labels] + [0] * (len(ids) - len(labels))


def apply_template(tokenizer: Any, case: Case) -> Any:
    options = {"add_generation_prompt": True, **case}
    messages, masked = options.pop("messages"), not case.get("continue_final_message")
    try:
        result = tokenizer.apply_chat_template(
            messages, return_dict=True, return_assistant_tokens_mask=masked, **options
        )
    except Exception as error:  # Jinja and each version of transformers refuse in their own ways.
        if "does not appear in the chat" in str(error) and not hasattr(tokenizer, "chat_format"):
            return apply_template(tokenizer, {**case, "messages": end_with_empty_part(messages)})
        return DECLINED if "built without" in str(error) else REFUSED
    return result["input_ids"], result.get("assistant_masks")


def end_with_empty_part(messages: list[Any]) -> list[Any]:
    """transformers continues only a final part that it finds unchanged, so with no mark in it."""
    content = messages[-1]["content"]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*messages[:-1], {**messages[-1], "content": [*parts, {"type": "text", "text": ""}]}]


def describe_difference(expected: Any, actual: Any) -> str | None:
    if actual in (expected, DECLINED):
        return None
    if REFUSED in (expected, actual):
        return (
            "only the builder refuses it" if expected == REFUSED else "only this route refuses it"
        )
    name, at = ("ids", 0) if list(expected[0]) != list(actual[0]) else ("mask", 1)
    return f"expected the {name} {expected[at]!s:.400}, got {actual[at]!s:.400}"


def has_codes(case: Case) -> bool:
    contents = (message.get("content") for message in case["messages"])
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return any(isinstance(part, dict) and "codes" in part for part in parts)


def blank(case: Case, keep: Callable[[Any], bool]) -> Case:
    """The case with harmless text in each message but those to keep."""
    harmless = {"content": "x", "reasoning_content": None, "thinking": None, "reasoning": None}
    messages = [m if keep(m) else {**m, **harmless} for m in case["messages"]]
    return {**case, "messages": messages, **({"system": "x"} if "system" in case else {})}


def shrink(case: Case, check: Check) -> Case:
    """The smallest failing case that dropping messages and characters can reach."""
    for _ in range(200):
        smaller = next((c for c in list_smaller(case) if fails(check, c)), None)
        if smaller is None:
            break
        case = smaller
    return case


def list_smaller(case: Case) -> Iterator[Case]:
    messages = case["messages"]
    for at, message in enumerate(messages):
        for count in (2, 1):
            yield {**case, "messages": messages[:at] + messages[at + count :]}
        if isinstance(text := message.get("content"), str) and text:
            half = len(text) // 2
            cuts = (text[:half], text[half + 1 :], text[half // 2 + 1 :], text[: -half // 2 - 1])
            for shorter in (*cuts, text[1:], text[:-1]):
                changed = {**message, "content": shorter}
                yield {**case, "messages": [*messages[:at], changed, *messages[at + 1 :]]}


def fails(check: Check, case: Case) -> str | None:
    try:
        return check(case)
    except Exception as error:
        return f"{type(error).__name__}: {error}"


class Routes:
    """Each route's method sets it up, and returns the check to run on every case."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.job, self.folder = job, job["folder"]
        self.tokenizer = load(self.folder)
        if not hasattr(self.tokenizer, "build_chatml_ids"):
            raise ValueError(f"it loads as {type(self.tokenizer).__name__}; check auto_map")
        self.format = self.tokenizer.chat_format
        self._built: dict[str, Any] = {}
        self.declined = 0

    def build(self, case: Case) -> Any:
        if (key := repr(case)) not in self._built:
            self._built[key] = build(self.tokenizer, case)
        return self._built[key]

    def compare(self, route: Callable[[Case], Any]) -> Check:
        def check(case: Case) -> str | None:
            expected, actual = self.build(case), route(case)
            self.declined += actual == DECLINED and expected != REFUSED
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
            if difference := describe_difference(expected, self.build(case)):
                raise ValueError(f"{difference}, for {json.dumps(case)}")
        return lambda case: None

    def check_safety(self) -> Check:
        unknown = self.tokenizer.encode("\U0010fffd", add_special_tokens=False)
        control, markers = set(self.job["control_ids"]) - set(unknown), set(self.job["marker_ids"])
        replies = self.format.reply_roles if self.format else ()

        def check(case: Case) -> str | None:
            if self.build(case) == REFUSED or has_codes(case):
                return None
            harmless = self.build(blank(case, lambda _: False))[0]
            unspoken = blank(case, lambda message: message.get("role") not in replies)
            for watched, variant in ((control, case), (markers, unspoken)):
                found = [i for i in self.build(variant)[0] if i in watched]
                if found != [i for i in harmless if i in watched]:
                    return f"its text became a control token: the control ids are {found!s:.400}"
            return None

        return check

    def check_builder(self) -> Check:
        def check(case: Case) -> str | None:
            messages, tokenizer = case["messages"], self.tokenizer
            expected = self.build({"messages": messages, "add_generation_prompt": False})
            if expected == REFUSED or not any(expected[1] or ()):
                return None
            batch = tokenizer.encode_chat([messages, messages])
            mask = [int(label != -100) for label in batch["labels"][1]]
            return describe_difference(expected, (batch["input_ids"][1], mask))

        return check

    def check_apply_chat_template(self) -> Check:
        if self.format is None:
            raise NotApplicable("this family has no chat format")
        return self.compare(partial(apply_template, self.tokenizer))

    def check_template(self) -> Check:
        if not self.tokenizer.is_fast:
            raise NotApplicable("the repo has the slow class alone")
        return self._check_without_code(load(self.folder, trusted=False))

    def _check_without_code(self, plain: Any) -> Check:
        if self.format:  # Audio parts are the builder's alone.
            check = self.compare(partial(apply_template, plain))
            return lambda case: None if has_codes(case) else check(case)
        control = {plain.convert_ids_to_tokens(i) for i in self.job["control_ids"]}

        def check_blocks(case: Case) -> str | None:
            for block in (message["content"] for message in case["messages"]):
                if self.build(case) != REFUSED and not any(token in block for token in control):
                    ids = plain.encode(block, add_special_tokens=False)
                    if ids != self.tokenizer.encode_block(block):
                        return f"the plain tokenizer gives {ids!s:.400}"
            return None

        return check_blocks

    def check_slow(self) -> Check:
        module = sys.modules[type(self.tokenizer).__module__]
        if not (hasattr(module, "GPTTokenizer") and self.tokenizer.is_fast):
            raise NotApplicable("the repo has one class")
        return self.compare(partial(build, module.GPTTokenizer.from_pretrained(self.folder)))

    def check_accelerator(self) -> Check:
        os.environ["HF_TOKENIZERS_ENGINE"] = "auto"
        accelerated = copy.copy(self.tokenizer)  # Shares the vocabulary, but not the engine.
        encoder = accelerated.vocabulary.text_encoder
        os.environ["HF_TOKENIZERS_ENGINE"] = "reference"
        reason = encoder.accelerate()
        if encoder.engine_name == "reference":
            raise NotApplicable(reason or "the slow class has no accelerator")
        return self.compare(partial(build, accelerated))

    def check_saved(self) -> Check:
        with TemporaryDirectory() as folder:
            self.tokenizer.save_pretrained(folder)
            saved = load(folder)
            before, after = (
                json.loads(Path(at, "tokenizer_config.json").read_bytes()).get("tokenizer_class")
                for at in (self.folder, folder)
            )
        if before != after:
            raise ValueError(f"it would not load without its code, as its class is now {after}")
        if type(saved).__name__ != type(self.tokenizer).__name__:
            raise ValueError(f"it comes back as {type(saved).__name__}")
        if saved.chat_template != self.tokenizer.chat_template:
            raise ValueError("it comes back with another template")
        return self.compare(partial(build, saved))

    def check_pickled(self) -> Check:
        return self.compare(partial(build, pickle.loads(pickle.dumps(self.tokenizer))))


def run_route(name: str, set_up: Callable[[], Check], cases: list[Case]) -> dict[str, Any]:
    try:
        check = set_up()
    except NotApplicable as reason:
        return {"route": name, "status": "n/a", "detail": str(reason)}
    except Exception as error:
        return {"route": name, "status": "failed", "detail": f"{type(error).__name__}: {error}"}
    failing = [case for case in cases if fails(check, case)]
    if not failing:
        return {"route": name, "status": "ok", "detail": ""}
    smallest = shrink(min(failing, key=lambda case: len(repr(case))), check)
    detail = f"{len(failing)} of {len(cases)} conversations fail: {fails(check, smallest)}"
    return {"route": name, "status": "failed", "detail": detail, "case": smallest}


def run(job: dict[str, Any]) -> dict[str, Any]:
    try:
        routes = Routes(job)
    except Exception as error:
        detail = f"{type(error).__name__}: {error}"
        return {"routes": [{"route": "load", "status": "failed", "detail": detail}], "refused": 0}
    set_ups = {
        "reference ids": routes.check_references,
        "text stays text": routes.check_safety,
        "builder": routes.check_builder,
        "apply_chat_template": routes.check_apply_chat_template,
        "template without code": routes.check_template,
        "slow against fast": routes.check_slow,
        "accelerator": routes.check_accelerator,
        "saved copy": routes.check_saved,
        "pickled copy": routes.check_pickled,
    }
    cases = job["cases"] + job["user_cases"]
    results = []
    for name, set_up in set_ups.items():
        routes.declined = 0
        results.append(result := run_route(name, set_up, cases))
        if routes.declined and result["status"] == "ok":
            result["detail"] = f"refuses {routes.declined:,} conversations that would need marks"
    refused = [c for c in job["user_cases"] if fails(lambda c: routes.build(c), c) == REFUSED]
    return {"routes": results, "refused": len(refused)}


if __name__ == "__main__":
    sys.path[:] = [entry for entry in sys.path if entry != str(Path(__file__).parent)]
    # The repo must do without this package. PyTorch would only cost seconds.
    vars(sys)["modules"].update(hf_tokenizers=None, torch=None)
    Path(sys.argv[2]).write_text(json.dumps(run(json.loads(Path(sys.argv[1]).read_bytes()))))
