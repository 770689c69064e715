"""Where the last release is wrong. Each rule takes only the one difference that mends it."""

from typing import NamedTuple

from tests.release.calls import Call, is_refusal
from tests.release.chats import Chat


class Difference(NamedTuple):
    chat: Chat
    call: Call
    old: object
    new: object
    decode: object

    def list_changes(self, column):
        """Each old and new value that differ in this column. Empty if anything else differs."""
        if not (isinstance(self.old, dict) and isinstance(self.new, dict) and column in self.old):
            return []
        if self.old | {column: None} != self.new | {column: None}:
            return []
        pairs = zip(_flatten(self.old[column]), _flatten(self.new[column]), strict=True)
        return [(old, new) for old, new in pairs if old != new]


def _flatten(column):
    if column and isinstance(column[0], list):
        return [value for row in column for value in row]
    return column


def masks_the_end_of_a_last_call(difference):
    """No token ends the chat's last call, and the release's mask stopped at its last string."""
    if "tool_calls" not in difference.chat.messages[-1]:
        return False
    if not (changes := difference.list_changes("assistant_masks")):
        return False
    old = difference.old["assistant_masks"]
    kept = len(old) - len(changes)
    return old[kept - 1] == 1 and difference.new["assistant_masks"] == old[:kept] + [1] * len(
        changes
    )


def gives_a_text_its_first_characters(difference):
    """No token opens the message, and the release gave the start of its text to the one before."""
    changes = difference.list_changes("message_indices")
    return bool(changes) and all(new == old + 1 for old, new in changes)


def gives_moved_system_text_its_message(difference):
    """The release counted it as part of the question that the template moves it to."""
    messages = difference.chat.messages
    changes = difference.list_changes("message_indices")
    roles = {(messages[old]["role"], messages[new]["role"]) for old, new in changes}
    return roles == {("user", "system")}


def writes_a_separator_once(difference):
    """The ids end with the plain text that ends a turn, and the release wrote that again."""
    if difference.call.method != "extend_chat" or is_refusal(difference.new):
        return False
    size = len(difference.call.arguments[0])
    old, new = (difference.decode(ids[size:]) for ids in (difference.old, difference.new))
    return difference.old[:size] == difference.new[:size] and old == f"\n\n{new}"


def ends_a_reply_once(difference):
    """The template writes no calls, and the release closed a reply that had one a second time."""
    if difference.call.method != "extend_chat" or difference.chat.shape != "text beside a call":
        return False
    if is_refusal(difference.new):
        return False
    ids = difference.call.arguments[0]
    end = len(ids) + len(difference.old) - len(difference.new)
    return difference.old[end - 1] == ids[-1] and difference.new == ids + difference.old[end:]


def asks_for_history(difference):
    """The turns are numbered, so the release was right only by chance, after the first reply."""
    is_asked = getattr(difference.new, "cause", None) == "needs history"
    return is_asked and "history" not in difference.call.options


def asks_for_history_after_a_blank_line(difference):
    """A blank line in a question is just what moved system text leaves in the ids."""
    question = next(each for each in difference.chat.messages if each["role"] == "user")
    return asks_for_history(difference) and "\\n\\n" in repr(question["content"])


# By the start of a template's name.
_RULES = {
    ("glm",): [masks_the_end_of_a_last_call],
    ("minicpm5", "counted"): [gives_a_text_its_first_characters],
    ("mistral_7b_v0_3", "mistral_nemo"): [
        gives_moved_system_text_its_message,
        asks_for_history_after_a_blank_line,
    ],
    ("cohere2", "llama3"): [ends_a_reply_once],
    ("transcript",): [writes_a_separator_once, asks_for_history],
}


def is_mended(name, difference):
    rules = [rule for names, each in _RULES.items() if name.startswith(names) for rule in each]
    return any(rule(difference) for rule in rules)
