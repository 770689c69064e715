"""Cases, how their results are compared, and the search for the smallest one that fails."""

from collections.abc import Callable, Iterator
from typing import Any

Case = dict[str, Any]  # The keyword arguments of `build_chatml_ids`.
Outcome = Any  # The ids with a mask or None, or else one of the two words below.
Check = Callable[[Case], str | None]  # Says how a case fails.
REFUSED = "refused"
DECLINED = "declined"  # By the template of a repo without marks, which cannot encode it exactly.


def describe_difference(expected: Outcome, actual: Outcome) -> str | None:
    if actual in (expected, DECLINED):
        return None
    if REFUSED in (expected, actual):
        return (
            "only the builder refuses it" if expected == REFUSED else "only the builder accepts it"
        )
    name, at = ("ids", 0) if list(expected[0]) != list(actual[0]) else ("mask", 1)
    return f"expected the {name} {expected[at]!s:.400}, got {actual[at]!s:.400}"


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
