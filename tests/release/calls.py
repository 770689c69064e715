"""The calls that are made of both versions, for a chat."""

import pickle
from collections.abc import Mapping
from typing import NamedTuple

_LOSSES = ["system", "reasoning", "tools", "tool_calls", "tool_results", "content"]


class Call(NamedTuple):
    method: str
    arguments: tuple
    options: dict

    def run(self, tokenizer):
        """Plain data, or the error. The inputs are copied, so a change to them would not spread."""
        arguments, options = pickle.loads(pickle.dumps((self.arguments, self.options)))
        try:
            found = getattr(tokenizer, self.method)(*arguments, **options)
        except Exception as error:
            return error
        return dict(found) if isinstance(found, Mapping) else found


def is_refusal(outcome):
    return isinstance(outcome, Exception)


def list_calls(chat, release, chooses):
    """`release` is the old tokenizer, which gives the lengths and ids that some calls need.

    `encode_chat` is always among them, and each other call if `chooses(its name)`.
    """

    def call(method, *arguments, **options):
        return Call(method, arguments, shared | options)

    def detailed(method, **options):
        return call(method, messages, return_details=True, **options)

    messages = chat.messages
    shared = {"tools": chat.tools} if chat.tools else {}
    yield detailed("encode_chat")
    row = detailed("encode_chat").run(release)
    if is_refusal(row):  # Many templates lose a field, and take the chat once that is accepted.
        shared["drop"] = _LOSSES
        yield detailed("encode_chat")
        row = detailed("encode_chat").run(release)

    masks = {"return_dict": True, "return_assistant_tokens_mask": True}
    others = {
        "last": detailed("encode_chat", train_on="last"),
        "all": detailed("encode_chat", train_on="all"),
        "turns": detailed("encode_turns"),
        "pair": call("encode_pair", messages[:-1], messages[-1:], "Another reply."),
        "prompt": call("build_chatml_ids", messages[:-1]),
        "continued": call("build_chatml_ids", messages, continue_final_message=True),
        "text": call("apply_chat_template", messages, tokenize=False),
        "masks": call("apply_chat_template", messages, **masks),
    }
    if not is_refusal(row):
        limit = len(row["input_ids"]) - 3
        others["cut reply"] = detailed("encode_chat", max_length=limit, cut_replies=True)
        others["short row"] = detailed("encode_chat", max_length=limit)
        others["short prompt"] = call("build_chatml_ids", messages, False, max_length=limit)
    yield from (each for name, each in others.items() if chooses(name))
    if chooses("extension"):
        yield from _list_extensions(messages, call, release)


def _list_extensions(messages, call, release):
    """From the first reply, as it was sampled, up to the second."""
    replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    if len(replies) < 2:
        return
    history = messages[: replies[0] + 1]
    new = messages[replies[0] + 1 : replies[1]]
    row = call("encode_chat", history).run(release)
    if is_refusal(row):
        return
    trained = [at for at, label in enumerate(row["labels"]) if label != -100]
    sampled = row["input_ids"][: trained[-1] + 1] if trained else row["input_ids"]
    with_history = call("extend_chat", sampled, new, history=history)
    without = call("extend_chat", sampled, new)
    yield with_history
    # Where the two differ, the release should have asked for the history.
    expected = with_history.run(release)
    if is_refusal(expected) or without.run(release) == expected:
        yield without
