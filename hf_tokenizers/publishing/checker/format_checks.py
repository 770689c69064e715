"""The checks of a repo with a built-in format, or with blocks in place of chats."""

import sys
from collections.abc import Callable
from functools import partial
from typing import Any

from .cases import DECLINED, REFUSED, Case, Check, Outcome, describe_difference
from .checks import Checks, NotApplicable, apply_chat_template, load, read_config


def build(tokenizer: Any, case: Case) -> Outcome:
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


def apply_template(tokenizer: Any, case: Case) -> Outcome:
    options = {"add_generation_prompt": True, **case}
    messages, masked = options.pop("messages"), not case.get("continue_final_message")
    try:
        result = apply_chat_template(
            tokenizer, messages, return_dict=True, return_assistant_tokens_mask=masked, **options
        )
    except Exception as error:  # Jinja and each version of transformers refuse in their own ways.
        is_stock = type(tokenizer).__module__.startswith("transformers.")
        if is_stock and "does not appear in the chat" in str(error):
            return apply_template(tokenizer, {**case, "messages": end_with_empty_part(messages)})
        return DECLINED if "built without" in str(error) else REFUSED
    return result["input_ids"], result.get("assistant_masks")


def end_with_empty_part(messages: list[Any]) -> list[Any]:
    """transformers continues only a final part that it finds unchanged, so with no mark in it."""
    content = messages[-1]["content"]
    parts = [{"type": "text", "text": content}] if isinstance(content, str) else content
    return [*messages[:-1], {**messages[-1], "content": [*parts, {"type": "text", "text": ""}]}]


def has_codes(case: Case) -> bool:
    contents = (message.get("content") for message in case["messages"])
    parts = (part for content in contents if isinstance(content, list) for part in content)
    return any(isinstance(part, dict) and "codes" in part for part in parts)


def blank(case: Case, keep: Callable[[Any], bool]) -> Case:
    """The case with harmless text in each message but those to keep."""
    harmless = {"content": "x", "reasoning_content": None, "thinking": None, "reasoning": None}
    messages = [m if keep(m) else {**m, **harmless} for m in case["messages"]]
    return {**case, "messages": messages, **({"system": "x"} if "system" in case else {})}


class FormatChecks(Checks):
    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__(job)
        self.format = self.tokenizer.chat_format
        self._built: dict[str, Outcome] = {}

    def list_checks(self) -> dict[str, Callable[[], Check]]:
        return {
            "reference ids": self.check_references,
            "text stays text": self.check_safety,
            "batch": self.check_batch,
            "apply_chat_template": self.check_apply_chat_template,
            "template without code": self.check_template,
            "slow against fast": self.check_slow,
            **super().list_checks(),
        }

    def build(self, case: Case) -> Outcome:
        if (key := repr(case)) not in self._built:
            self._built[key] = super().build(case)
        return self._built[key]

    def build_with(self, tokenizer: Any, case: Case) -> Outcome:
        return build(tokenizer, case)

    def check_safety(self) -> Check:
        control, markers = set(self.control.values()) - self.unknown, set(self.markers.values())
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

    def check_batch(self) -> Check:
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

        def check_blocks(case: Case) -> str | None:
            for block in (message["content"] for message in case["messages"]):
                if self.build(case) != REFUSED and not any(t in block for t in self.control):
                    ids = plain.encode(block, add_special_tokens=False)
                    if ids != self.tokenizer.encode_block(block):
                        return f"the plain tokenizer gives {ids!s:.400}"
            return None

        return check_blocks

    def check_slow(self) -> Check:
        slow, fast = read_config(self.folder)["auto_map"]["AutoTokenizer"]
        if slow == fast:
            raise NotApplicable("the repo has one class")
        slow_class = vars(sys.modules[type(self.tokenizer).__module__])[slow.rpartition(".")[2]]
        return self.compare(partial(build, slow_class.from_pretrained(self.folder)))
