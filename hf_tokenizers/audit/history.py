"""Whether the ids of a chat stay the same as it grows, and from one day to the next."""

import re
from collections.abc import Iterator, Sequence

from .chats import Chat, list_fields
from .findings import Evidence, excerpt, excerpt_from
from .probes import EXCHANGE, PROMPT, REPLY
from .stock import StockRepo

_DATE = re.compile(r"\b(?:\d{4}-\d\d-\d\d|\d\d? [A-Z][a-z]+ \d{4}|[A-Z][a-z]+ \d\d?, \d{4})\b")


def count_shared(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the prefix that two sequences have in common."""
    differing = (at for at, (a, b) in enumerate(zip(first, second, strict=False)) if a != b)
    return next(differing, min(len(first), len(second)))


def check_prefix(repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
    if chat.is_prompt or len(chat.messages) < 2 or not (prompt := chat.first(-1)).is_prompt:
        return
    before, after = repo.encode(prompt), repo.encode(chat)
    if before != after[: len(before)]:
        if repo.render(chat).text.startswith(repo.render(prompt).text):
            at = count_shared(before, after)
            last, merged = (repo.name_token(ids[at]) for ids in (before, after))
            yield Evidence("prompt-ids-merge", f"{last} in the prompt, and {merged} in the row")
        else:
            gives = "{} in the prompt, and {} in the row".format(*contrast(repo, before, after))
            yield Evidence("prompt-not-prefix", gives)


def check_generation_prompt(repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
    """Whether the template obeys `add_generation_prompt`, where a reply has a header at all."""
    prompt, exchange = repo.adapt(PROMPT), repo.adapt(EXCHANGE)
    asked = repo.render(prompt).text
    if asked != repo.render(prompt.with_options(add_generation_prompt=False)).text:
        return
    row = repo.render(exchange).text
    header, has_reply, _ = row[count_shared(asked, row) :].rpartition(REPLY["content"])
    closing, ending = _spell_closing(repo), excerpt(repo.render(chat).text, 0, 60)
    if chat.is_prompt and has_reply and header.strip():
        yield Evidence("no-generation-prompt", f"a prompt that ends «{ending}», without «{header}»")
    elif not chat.is_prompt and closing and asked.rstrip().endswith(closing):
        yield Evidence("prompt-after-reply", f"a row that ends «{ending}»")


def _spell_closing(repo: StockRepo) -> str:
    return repo.spell(repo.reference.closing_ids).strip() if repo.reference else ""


def check_history(repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
    # Trying each reply would take quadratic time, and a template treats old ones alike.
    earlier = [at for at in chat.reply_indices if at < len(chat.messages) - 1]
    closing = _spell_closing(repo)
    for at in dict.fromkeys(earlier[:1] + earlier[-1:]):
        before, after = repo.render(chat.first(at + 1)).text, repo.render(chat).text
        if not after.startswith(before.rstrip().removesuffix(closing).rstrip()):
            texts = (excerpt_from(text, count_shared(before, after)) for text in (before, after))
            yield Evidence("rewritten-history", "at first «{}», and later «{}»".format(*texts))
            return


def check_dates(repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
    text = repo.render(chat).text
    given = "\n".join(field.text for field in list_fields(chat))
    date = next((found for found in _DATE.finditer(text) if found[0] not in given), None)
    shown = excerpt_from(text, date.start()) if date else excerpt(text)
    # An option hides the function of the same name, so a template that calls it now differs.
    if repo.may_read_clock and repo.render(chat.with_options(strftime_now="hidden")).text != text:
        yield Evidence("reads-clock", shown)
    elif date and date[0] not in str(chat.options):
        yield Evidence("fixed-date", shown)


def contrast(repo: StockRepo, first: list[int], second: list[int]) -> list[str]:
    """The text of each, around the place where they part."""
    start = max(count_shared(first, second) - 3, 0)
    return [f"«{repo.spell(ids[start : start + 10])}»" for ids in (first, second)]
