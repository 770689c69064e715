"""Which tokens of a chat define its tools, where the template takes each tool apart.

Only a tool's name has a slot then. The rest is what changes when the chat is given another tool.
"""

import json
from collections.abc import Iterator
from dataclasses import replace
from difflib import SequenceMatcher

from ..runtime.chat_encoder import ChatEncoder
from ..runtime.chat_rows import Chat
from ..runtime.plain_text import ChatError
from ..runtime.sequences import find_shared_start

_PARAMETERS = {"type": "object", "properties": {}}
_OTHER = {"name": "0zq", "description": "zq", "parameters": _PARAMETERS}
# Any two tools have short passages in common, such as `"type": "object"`. Instructions are longer.
_INSTRUCTION_BYTES = 120


def locate_tools(chat: Chat, encoder: ChatEncoder) -> Iterator[range]:
    """There are several places if the template names the tools again after its instructions."""
    if not chat.conversation.tools:
        return
    tools = json.dumps([{"type": "function", "function": _OTHER}])
    try:
        other = encoder.plan_checked(replace(chat.conversation, tools=tools), chat.request)
    except ChatError:  # The template needs the tools that are called.
        return
    ours, theirs = (row.list_ids() for row in encoder.encode([chat, other]))
    start = len(find_shared_start([ours, theirs]))
    rest = len(find_shared_start([ours[start:][::-1], theirs[start:][::-1]]))
    first, end = start, len(ours) - rest
    matcher = SequenceMatcher(None, ours[start:end], theirs[start : len(theirs) - rest], False)
    for at, _, size in matcher.get_matching_blocks():
        shared = ours[start + at : start + at + size]
        if sum(len(encoder.vocabulary.spell(each)) for each in shared) >= _INSTRUCTION_BYTES:
            yield range(first, start + at)
            first = start + at + size
    yield range(first, end)
