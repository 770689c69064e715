"""The end of a reply, and the mask that `return_assistant_tokens_mask=True` gives."""

from collections.abc import Iterator
from itertools import compress, groupby

from .chats import Chat, edit_fields
from .findings import Evidence, excerpt
from .stock import StockRepo


def check_end(repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
    if repo.reference is None or chat.is_prompt:
        return
    if (row := repo.reference.label(chat, "last", ("tools", "tool_calls", "documents"))) is None:
        return
    sampled = list(compress(row.ids, row.trained))
    end, ids = sampled[-1], repo.encode(chat)
    if row.trained[-1] and row.ids[:-1] == ids:
        gives = f"a row that ends «{repo.spell(ids[-8:])}», without {repo.name_token(end)}"
        yield Evidence("no-end-token", gives)
    if repo.stop_ids.isdisjoint(sampled):
        stops = ", ".join(map(repo.name_token, sorted(repo.stop_ids))) or "no token"
        gives = f"the reply ends with {repo.name_token(end)}, and generation stops at {stops}"
        yield Evidence("end-token-not-stop", gives)
    if end == repo.tokenizer.pad_token_id:
        yield Evidence("pad-is-end-token", f"{repo.name_token(end)} for both")


def check_mask(repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
    if not chat.reply_indices:
        return
    if not repo.has_generation_tags(chat):
        yield Evidence("no-generation-tags", f"0 for each of {len(repo.encode(chat)):,} tokens")
        return
    if repo.reference is None or (row := repo.reference.label(_train_every_reply(chat))) is None:
        return
    chat = _train_every_reply(chat)
    ids = repo.encode(chat)
    if row.ids[: len(ids)] != ids:  # Another finding says why.
        return
    mask = list(map(bool, repo.mask(chat)))
    missed = [sampled and not masked for sampled, masked in zip(row.trained, mask, strict=False)]
    extra = [masked and not sampled for sampled, masked in zip(row.trained, mask, strict=False)]
    if any(missed):
        gives = f"a mask without {_quote_runs(repo, ids, missed)}, which the model must sample"
        yield Evidence("wrong-mask", gives)
    elif _masks_other_messages(repo, chat):
        gives = f"a mask that holds {_quote_runs(repo, ids, extra)}, with another message's text"
        yield Evidence("wrong-mask", gives)
    elif any(extra):
        yield Evidence("loose-mask", f"a mask that also holds {_quote_runs(repo, ids, extra)}")


def _train_every_reply(chat: Chat) -> Chat:
    """Generation tags know nothing of the flags that leave a reply out of training."""
    keys = ("role", "content", "reasoning_content", "tool_calls", "tool_call_id", "name")
    messages = [{key: each[key] for key in keys if key in each} for each in chat.messages]
    return Chat(messages, chat.tools, chat.documents, chat.options)


def _masks_other_messages(repo: StockRepo, chat: Chat) -> bool:
    word, others = "zqother", ("system text", "user text", "tool result")
    marked = edit_fields(chat, lambda field: field.text + word * (field.kind in others))
    return word in repo.spell(list(compress(repo.encode(marked), repo.mask(marked))))


def _quote_runs(repo: StockRepo, ids: list[int], chosen: list[bool]) -> str:
    runs = groupby(zip(ids, chosen, strict=False), key=lambda pair: pair[1])
    texts = (repo.spell([token_id for token_id, _ in run]) for wanted, run in runs if wanted)
    return excerpt(" and ".join(f"«{text}»" for text in dict.fromkeys(texts)), 100, 60)
