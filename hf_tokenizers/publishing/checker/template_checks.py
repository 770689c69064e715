"""The checks of a repo whose format is a vendor's template, or a user's own."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import product
from typing import Any

from .cases import REFUSED, Case, Check, Outcome, describe_difference
from .checks import Checks, apply_chat_template, load, stop_if_too_costly

Message = dict[str, Any]
INLINE_REASONING = re.compile(r"\s*<think>(.*?)</think>\s*(.*)", re.DOTALL)


class TemplateChecks(Checks):
    def __init__(self, job: dict[str, Any]) -> None:
        super().__init__(job)
        added = self.tokenizer.added_tokens_decoder.items()
        self.control |= {token.content: token_id for token_id, token in added if token.special}
        self.reserved = self.control | self.markers
        starts = {token[:2] for token in self.reserved}  # Keys and schemas are shielded from these.
        kinds = (self.control, self.reserved, starts)
        self._defusers = [partial(defuse, match_any(tokens)) for tokens in kinds]

    def list_checks(self) -> dict[str, Callable[[], Check]]:
        return {
            "reference ids": self.check_references,
            "template without code": self.check_template,
            "text stays text": self.check_safety,
            "rendered text": self.check_rendered_text,
            "batch": self.check_batch,
            **super().list_checks(),
        }

    def build_with(self, tokenizer: Any, case: Case) -> Outcome:
        try:
            return tokenizer.build_chatml_ids(**case), None
        except (TypeError, ValueError) as error:
            stop_if_too_costly(error)
            return REFUSED

    def make_harmless(self, case: Case) -> Case:
        """The case with each string that must stay text spelled otherwise."""
        control, reserved, starts = self._defusers
        # Markers keep their ids in the text of a reply or a system message.
        messages = [
            (control if m.get("role") in ("assistant", "system", "developer") else reserved)(m)
            | {key: starts(m[key]) for key in ("tool_calls",) if key in m}
            for m in case["messages"]
        ]
        return {**starts({**case, "messages": []}), "messages": messages}

    def check_template(self) -> Check:
        """Our ids must be those of stock transformers, given the chat in the form that suits the
        template, unless its text forges a token there, or a part of it is lost there."""
        stock, reserved_ids = load(self.folder, trusted=False), set(self.reserved.values())
        initials = {token[0] for token in self.reserved}

        def check(case: Case) -> str | None:
            case = {**case, "messages": name_calls(case["messages"])}
            if (ours := self.build(case)) == REFUSED:
                return None
            could_forge = not initials.isdisjoint("".join(list_strings(case)))
            difference = None
            for form, theirs in encode_each_form(stock, case):
                if theirs == ours[0]:
                    self.remarks["equal on {:,} conversations"] += 1
                    return None
                counts = [sum(i in reserved_ids for i in ids) for ids in (theirs, ours[0])]
                if could_forge and counts[0] > counts[1]:
                    self.remarks["text forges a token in {:,} without the code"] += 1
                    return None
                if not (difference or loses_a_part(stock, form, theirs)):
                    difference = describe_difference((theirs, None), ours)
            self.remarks["{:,} fail or lose a part without the code"] += not difference
            return difference

        # Some templates defuse a control string in a way of their own, where we keep the text.
        return lambda case: check(case) and check(self.make_harmless(case))

    def check_safety(self) -> Check:
        """A chat must have the same control tokens as its harmless twin."""
        watched = set(self.reserved.values()) - self.unknown

        def check(case: Case) -> str | None:
            outcomes = self.build(case), self.build(self.make_harmless(case))
            if REFUSED in outcomes:
                return None
            found, expected = ([i for i in outcome[0] if i in watched] for outcome in outcomes)
            if found == expected:
                return None
            return f"its text became a control token: the control ids are {found!s:.400}"

        return check

    def check_rendered_text(self) -> Check:
        """Servers render a chat to text, and encode that in a second call."""

        def check(case: Case) -> str | None:
            if (expected := self.build(case)) == REFUSED:
                return None
            text = apply(self.tokenizer, case, tokenize=False)
            for ids in (
                self.tokenizer.encode(text, add_special_tokens=False),
                apply(self.tokenizer, case),
            ):
                if difference := describe_difference(expected, (ids, None)):
                    return difference
            return None

        return check

    def check_batch(self) -> Check:
        def check(case: Case) -> str | None:
            options = {
                k: v for k, v in case.items() if k not in ("messages", "add_generation_prompt")
            }
            try:
                single = self.tokenizer.encode_chat(case["messages"], **options)
            except (TypeError, ValueError) as error:
                stop_if_too_costly(error)
                return None
            batch = self.tokenizer.encode_chat([case["messages"]] * 2, **options)
            self.remarks["labelled {:,} conversations"] += 1
            return describe_difference(
                (single["input_ids"], single["labels"]), (batch["input_ids"][1], batch["labels"][1])
            )

        return check


def apply(tokenizer: Any, case: Case, **settings: Any) -> Any:
    options = {"add_generation_prompt": True, "return_dict": False, **case, **settings}
    return apply_chat_template(tokenizer, options.pop("messages"), **options)


def encode_each_form(stock: Any, case: Case) -> Iterator[tuple[Case, list[int]]]:
    """Each equivalent form of the case that stock transformers accepts, with its ids."""
    seen = []
    given = case["messages"], list(map(separate_reasoning, case["messages"]))
    for written, as_parts, as_json, silence, developer in product(
        given, (False, True), (False, True), ("", None, ...), ("developer", "system")
    ):
        messages = [reform(m, as_parts, as_json, silence, developer) for m in written]
        wrapped = [
            tool if "function" in tool else {"type": "function", "function": tool}
            for tool in case.get("tools") or ()
        ]
        for tools in (case.get("tools"), wrapped, [tool["function"] for tool in wrapped]):
            if (form := {**case, "messages": messages, "tools": tools or None}) not in seen:
                seen.append(form)
                try:
                    yield form, apply(stock, form)
                except Exception:  # A template can raise anything.
                    continue


def loses_a_part(stock: Any, form: Case, ids: list[int]) -> bool:
    """Whether the ids stay the same with other system text, or with a call to another tool. Our
    code keeps both where it can, so it rightly differs."""
    messages = form["messages"]
    for at, message in enumerate(messages):
        if message["role"] == "system":
            text = [{"type": "text", "text": "Other"}]
            change = {"content": "Other" if isinstance(message["content"], str) else text}
        elif calls := message.get("tool_calls"):
            renamed = [c | {"function": c["function"] | {"name": "other"}} for c in calls]
            change = {"tool_calls": renamed}
        else:
            continue
        changed = [*messages[:at], message | change, *messages[at + 1 :]]
        if changed != messages and apply(stock, form | {"messages": changed}) == ids:
            return True
    return False


def separate_reasoning(message: Message) -> Message:
    """Reasoning that opens a reply's text, moved to a field of its own."""
    content = message.get("content") if message["role"] == "assistant" else None
    if not (inline := isinstance(content, str) and INLINE_REASONING.fullmatch(content)):
        return message
    return message | {"reasoning_content": inline[1].strip("\n"), "content": inline[2]}


def reform(
    message: Message, as_parts: bool, as_json: bool, silence: Any, developer: str
) -> Message:
    """`silence` stands for "no text" beside a call, where `...` leaves the key out."""
    formed, content = dict(message), message.get("content")
    formed["role"] = developer if message["role"] == "developer" else message["role"]
    if isinstance(content, list) and not as_parts and all(p.get("type") == "text" for p in content):
        formed["content"] = "".join(part["text"] for part in content)
    elif isinstance(content, str) and as_parts:
        formed["content"] = [{"type": "text", "text": content}]
    if reasoning := next(
        filter(None, map(message.get, ("reasoning_content", "thinking", "reasoning"))), None
    ):
        formed |= {"reasoning_content": reasoning, "thinking": reasoning, "reasoning": reasoning}
    if calls := message.get("tool_calls"):
        formed["tool_calls"] = [reform_call(call, as_json) for call in calls]
        formed["content"] = formed["content"] if content else silence
    return {key: value for key, value in formed.items() if value is not ...}


def reform_call(call: dict[str, Any], as_json: bool) -> dict[str, Any]:
    function = call.get("function", call)
    arguments = function.get("arguments") or {}
    arguments = json.loads(arguments) if isinstance(arguments, str) else arguments
    arguments = json.dumps(arguments, ensure_ascii=False) if as_json else arguments
    return {
        "id": call["id"],
        "type": "function",
        "function": {"name": function["name"], "arguments": arguments},
    }


def name_calls(messages: list[Message]) -> list[Message]:
    """With an id for each call and a name for each result, which our code would supply."""
    named, waiting = [], {}
    for at, message in enumerate(messages):
        if message.get("tool_calls"):
            calls = [
                {**c, "id": c.get("id") or f"c{at:04}{n:04}"}
                for n, c in enumerate(message["tool_calls"])
            ]
            waiting = {call["id"]: call.get("function", call).get("name") for call in calls}
            message = {**message, "tool_calls": calls}
        elif message.get("role") == "tool" and waiting:
            call_id = message.get("tool_call_id") or next(iter(waiting))
            message = {"name": waiting.pop(call_id, None), **message, "tool_call_id": call_id}
        named.append(message)
    return named


def list_strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, (dict, list)):
        for item in [*value, *value.values()] if isinstance(value, dict) else value:
            yield from list_strings(item)


def match_any(tokens: Iterable[str]) -> re.Pattern[str]:
    """Matches, with no width, where one of the tokens starts."""
    return re.compile(f"(?={'|'.join(map(re.escape, tokens)) or '(?!)'})(.)", re.DOTALL)


def defuse(pattern: re.Pattern[str], value: Any) -> Any:
    """`value` with a letter put after the first character of each token, in keys too."""
    if isinstance(value, dict):
        return {defuse(pattern, key): defuse(pattern, item) for key, item in value.items()}
    if isinstance(value, list):
        return [defuse(pattern, item) for item in value]
    return pattern.sub(r"\1q", value) if isinstance(value, str) else value
