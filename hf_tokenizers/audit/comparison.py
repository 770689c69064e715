"""Two repos on the same chat."""

from collections.abc import Iterator

from .chats import Chat
from .findings import Evidence
from .history import count_shared
from .stock import StockRepo


def compare(repo: StockRepo, chat: Chat, other: StockRepo) -> Iterator[Evidence]:
    repos = (repo, other)
    first, second = (each.encode(chat) for each in repos)
    if first == second:
        return
    if any(each.render(chat).error for each in repos):
        where = "only one takes this chat:"
        sides = [
            f"raises {error}" if (error := each.render(chat).error) else "encodes it"
            for each in repos
        ]
    else:
        at = count_shared(first, second)
        before = repo.spell(first[max(at - 6, 0) : at])
        where = f"at token {at:,}, after «{before}»," if at else "at the very first token,"
        sides = [
            f"has {each.name_token(ids[at])}" if ids[at:] else "has ended"
            for each, ids in zip(repos, (first, second), strict=True)
        ]
    gives = f"{where} {repo.name} {sides[0]}, and {other.name} {sides[1]}"
    yield Evidence("differs-from-other", gives)
