"""Whether a repo's files agree: the template, the vocabulary, the configs and the model's size."""

import re
from collections.abc import Iterator

from .chats import Chat, defuse
from .findings import Evidence, excerpt, excerpt_from
from .history import count_shared
from .probes import AWKWARD_TEXTS
from .stock import StockRepo

# Spellings that are meant as one token. `<think>` and `[INST]` are plain text to many models.
_TOKEN_SPELLING = re.compile(r"<[|｜][^<>\s]{1,40}>|<[^<>\s]{1,40}[|｜]>|<(?:start|end)_of_\w+>")


def check_files(repo: StockRepo) -> Iterator[Evidence]:
    """What shows without any chat."""
    if repo.files.saved_truncation is not None:
        yield Evidence("saved-truncation", f"at most {repo.files.saved_truncation:,} tokens a text")
    if extra := repo.tokens_not_in_file:
        gives = (
            f"{repo.name_token(extra[first := next(iter(extra))])}, where the file has no {first}"
        )
        yield Evidence("token-not-in-file", gives, {"tokens": [*extra]})
    # Padding is masked, but its id is still looked up in the table.
    if (pad := repo.tokenizer.pad_token_id) is not None:
        yield from _find_ids_past_table(repo, [pad], "the pad token ")
    if repo.tokenizer.chat_template is None:
        gives = "an error from apply_chat_template"
        if places := repo.files.template_places:
            gives += f", since tokenizers do not read the template in {places[0]}"
        yield Evidence("no-chat-template", gives)
        for text in AWKWARD_TEXTS:
            yield from _compare_with_file(repo, text)


def check_bos(repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
    if (bos := repo.tokenizer.bos_token_id) is None:
        return
    ids = repo.encode(chat)
    adds_bos = repo.tokenizer.encode("a")[:1] == [bos]
    if ids[:2] == [bos, bos]:
        yield Evidence("repeated-bos", f"{ids[:4]}, which is «{repo.spell(ids[:4])}»")
    elif adds_bos and ids[:1] == [bos]:
        doubled = [bos, *ids[:3]]
        gives = f"tokenizer(text) starts {doubled}, which is «{repo.spell(doubled)}»"
        yield Evidence("double-bos", gives)
    elif adds_bos:
        yield Evidence("no-bos", f"«{repo.spell(ids[:4])}», without {repo.name_token(bos)}")


def check_added_eos(repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
    if repo.tokenizer.encode("a")[-1:] == [eos := repo.tokenizer.eos_token_id]:
        ending = repo.spell([*repo.encode(chat)[-4:], eos])
        yield Evidence("added-eos", f"tokenizer(text) ends «{ending}»")


def check_byte_order_mark(repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
    if (text := repo.render(chat).text).startswith("\ufeff"):
        yield Evidence("byte-order-mark", excerpt_from(text, 0))


def check_reference_ids(repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
    return _compare_with_file(repo, repo.render(chat).text)


def check_embedding_table(repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
    return _find_ids_past_table(repo, repo.encode(chat))


def _find_ids_past_table(repo: StockRepo, ids: list[int], role: str = "") -> Iterator[Evidence]:
    rows = repo.files.embedding_rows
    if rows and (past := [token_id for token_id in ids if token_id >= rows]):
        gives = f"{role}{repo.name_token(past[0])}, and vocab_size in config.json is {rows:,}"
        tokens = repo.tokenizer.convert_ids_to_tokens(past)
        yield Evidence("token-past-embeddings", gives, {"tokens": tokens})


def check_template_tokens(repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
    # Once the chat is defused, whatever still looks like a token is the template's.
    if _list_unknown_tokens(repo, chat) and (missing := _list_unknown_tokens(repo, defuse(chat))):
        pieces = repo.tokenizer.tokenize(missing[0])
        gives = f"{missing[0]} as {len(pieces)} ordinary tokens: {' '.join(pieces)}"
        yield Evidence("missing-token", gives, {"tokens": missing})
    for name in ("bos_token", "eos_token"):
        is_set = name in repo.tokenizer.special_tokens_map or name in chat.options
        if not is_set and repo.may_read(name):
            filled = repo.render(chat.with_options(**{name: "zqtoken"})).text
            if "zqtoken" in filled:
                gives = f"nothing for {name}, which is not set: {excerpt(repo.render(chat).text)}"
                yield Evidence("missing-token", gives, {"tokens": [name]})


def _list_unknown_tokens(repo: StockRepo, chat: Chat) -> list[str]:
    # Some templates spell a role as a token, and a role of the caller's is no fault of theirs.
    is_usual = all(each["role"] in ("system", "user", "assistant") for each in chat.messages)
    return [
        token
        for token in dict.fromkeys(_TOKEN_SPELLING.findall(repo.render(chat).text))
        if (is_usual or token in str(repo.tokenizer.chat_template))
        and not repo.find_added_tokens(token)
    ]


def check_template_copies(repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
    for (used_file, used), *copies in repo.files.template_copies:
        first = repo.render(chat, used)
        for file, template in copies:
            if (second := repo.render(chat, template)) != first:
                at = count_shared(first.text, second.text)
                one, other = (r.error or f"«{excerpt_from(r.text, at)}»" for r in (first, second))
                gives = f"{used_file} gives {one}, and {file} gives {other}"
                yield Evidence("templates-disagree", gives, {"files": [used_file, file]})


def _compare_with_file(repo: StockRepo, text: str) -> Iterator[Evidence]:
    if (file := repo.files.tokenizer) is None or any(t in text for t in repo.tokens_not_in_file):
        return
    stock = repo.encode_text(text)
    right = file.encode_batch_fast([text], add_special_tokens=False)[0].ids
    if stock != right:
        at = count_shared(stock, right)
        theirs = repo.tokenizer.convert_ids_to_tokens(stock[at : at + 3])
        files = [file.id_to_token(token_id) for token_id in right[at : at + 3]]
        yield Evidence(
            "autotokenizer-differs",
            f"{stock[at : at + 3]} ({' '.join(theirs)}) from {type(repo.tokenizer).__name__}, "
            f"where the file gives {right[at : at + 3]} ({' '.join(files)})",
        )
