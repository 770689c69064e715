"""Text that stock transformers turns into the tokens which give a chat its structure."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from .chats import Chat, FieldKind, defuse, list_fields
from .findings import Evidence
from .history import contrast
from .probes import (
    ARGUMENTS,
    CALL,
    EXCHANGE,
    QUESTION,
    REPLY,
    RESULT,
    TOOLS,
    answer_call,
    call_tool,
    describe_tools,
    say,
)
from .stock import StockRepo

# Datasets and vendors write markers such as <think> in these fields on purpose.
_MAY_HOLD_MARKERS: set[FieldKind] = {"system text", "reply text", "reasoning"}


def list_forgeries(repo: StockRepo) -> Iterator[Chat]:
    """Chats that spell a token in each field in turn."""
    written = repo.encode(repo.adapt(EXCHANGE))
    for tokens in (repo.control_tokens, repo.marker_tokens):
        # The likeliest to do harm come first: those that end a chat, and those that it holds.
        names = {token_id: token for token, token_id in tokens.items()}
        ranked = list(dict.fromkeys([*(names[i] for i in written[::-1] if i in names), *tokens]))
        # One token may be among those that the template refuses, strips or escapes.
        for token in ranked[:2]:
            yield from map(repo.adapt, _put_in_each_field(token))
            halves = [{"type": "text", "text": text} for text in (token[:1], token[1:])]
            yield Chat([say("user", halves)])
        if ranked:
            yield repo.adapt(Chat([say("user", " ".join(ranked))]))


def _put_in_each_field(text: str) -> Iterator[Chat]:
    yield Chat([say("user", text)])
    yield Chat([say("system", text), QUESTION])
    yield Chat([QUESTION, say("assistant", text)])
    yield Chat([QUESTION, REPLY | {"reasoning_content": text}])
    yield Chat([say(f"user{text}", "Hi")])
    yield Chat([QUESTION | {"name": text}])
    yield Chat([QUESTION], describe_tools(text))
    yield Chat([QUESTION], describe_tools(name=text))
    yield Chat([QUESTION, call_tool(ARGUMENTS, name=text)], TOOLS)
    yield Chat([QUESTION, call_tool({text: "Oslo"})], TOOLS)
    yield Chat([QUESTION, call_tool({"port": text})], TOOLS)
    yield Chat([QUESTION, CALL, answer_call(text)], TOOLS)
    yield Chat([QUESTION, CALL, RESULT | {"tool_call_id": text}], TOOLS)
    yield Chat([QUESTION], documents=[{"title": "Tides", "text": text}])


def check_forgery(repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
    texts: defaultdict[FieldKind, str] = defaultdict(str)
    for field in list_fields(chat):
        texts[field.kind] += field.text  # Two parts may spell a token between them.
    for kind, text in texts.items():
        if not (spelled := repo.find_added_tokens(text)):
            continue
        yield from _try(repo, chat, kind, spelled, repo.control_tokens, "control-token")
        if kind not in _MAY_HOLD_MARKERS:
            yield from _try(repo, chat, kind, spelled, repo.marker_tokens, "marker")


def _try(
    repo: StockRepo,
    chat: Chat,
    kind: FieldKind,
    spelled: set[str],
    guarded: Mapping[str, int],
    noun: str,
) -> Iterator[Evidence]:
    """A token is forged if the chat has more of it than it has once the field is made harmless."""
    suspects = {guarded[token] for token in spelled if token in guarded}
    if not suspects or not (harmless := repo.encode(defuse(chat, kind))):
        return
    ids = repo.encode(chat)
    if forged := [i for i in Counter(ids) - Counter(harmless) if i in suspects]:
        around, _ = contrast(repo, ids, harmless)
        gives = f"{around}, where the {kind} became {repo.name_token(forged[0])}"
        tokens = repo.tokenizer.convert_ids_to_tokens(forged)
        yield Evidence(f"forged-{noun}", gives, {"fields": [kind], "tokens": tokens})
