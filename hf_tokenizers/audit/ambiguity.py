"""Values that a template's way of writing calls cannot tell from other values."""

import json
from collections.abc import Iterator

from ..assembly.replies import find_misread_replies
from .chats import Chat, Json
from .findings import Evidence, excerpt, excerpt_turns
from .forms import DICT_ARGUMENTS
from .stock import StockRepo

NAME = "ambiguous-call"


def list_ambiguous_calls(repo: StockRepo) -> Iterator[tuple[Evidence, Chat]]:
    for each in find_misread_replies(repo.reference.tokenizer) if repo.reference else ():
        chat = repo.adapt(Chat.from_dict(each.conversation))
        yield Evidence(NAME, _describe(repo, chat, each.parsed), {"values": [each.name]}), chat


def check_calls(repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
    """Whether each call of a chat is parsed back with the arguments that it was given."""
    for at, message in enumerate(DICT_ARGUMENTS.rewrite(chat).messages):
        if repo.reference and (given := _list_arguments(message)):
            parsed = repo.reference.parse_last_reply(shorter := chat.first(at + 1))
            if parsed is not None and _list_arguments(parsed) != given:
                yield Evidence(NAME, _describe(repo, shorter, parsed))
                return


def _list_arguments(message: Json) -> list[str]:
    """As JSON, since Python finds True equal to 1."""
    calls = (call.get("function", call) for call in message.get("tool_calls") or ())
    return [
        json.dumps(call.get("arguments") or {}, ensure_ascii=False, sort_keys=True, default=str)
        for call in calls
    ]


def _describe(repo: StockRepo, chat: Chat, parsed: Json) -> str:
    read = excerpt(" and ".join(_list_arguments(parsed)), 100, 40) or "no valid call"
    if chat.messages[-1].get("content") and not parsed.get("content"):
        read += " with no content"
    return f"«{excerpt_turns(repo.render(chat).text, chat)}», which is parsed as {read}"
