"""Running every check: on the probes, to find and show each finding, then on the user's rows."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from difflib import get_close_matches
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import Any

from ..data.reading import Row, read_rows
from ..runtime.chat_conversation import Request
from ..runtime.chat_messages import read_conversation, read_tools
from . import ambiguity, files, forgery, history, losses, masks
from .chats import Chat
from .comparison import compare
from .findings import KINDS, Evidence, Finding, excerpt
from .forms import FORM_PAIRS
from .probes import AWKWARD_TEXTS, PROBES, PROMPT, QUESTION, say
from .report import Audit, RowCounts
from .stock import Rendering, StockRepo

Check = Callable[[StockRepo, Chat], Iterable[Evidence]]

# These look at a chat in the forms that the template reads, and only if it renders.
_CHECKS: tuple[Check, ...] = (
    losses.check_losses,
    files.check_byte_order_mark,
    files.check_bos,
    files.check_added_eos,
    files.check_reference_ids,
    files.check_embedding_table,
    files.check_template_tokens,
    masks.check_end,
    masks.check_mask,
    history.check_generation_prompt,
    history.check_prefix,
    history.check_history,
    history.check_dates,
)
_CLOCK_TRIES = 3


@dataclass
class _Problems:
    """The rows that could not be read as chats."""

    count: int = 0
    first: str | None = None

    def add(self, error: ValueError) -> None:
        self.count += 1
        self.first = self.first or str(error)


def audit_repo(
    source: str | Path,
    *,
    revision: str | None = None,
    chats: Sequence[str | Path] = (),
    max_rows: int | None = None,
    against: str | Path | None = None,
    ignore: Collection[str] = (),
    on_row: Callable[[int], object] | None = None,
    **read_options: Any,
) -> Audit:
    """What stock transformers gets wrong with a folder or Hub repo. None of its code is run.

    Each finding is counted in the first `max_rows` rows of the files in `chats`, which are read
    with `read_options`, as `encode` reads them. `on_row` is told how many are done. `against` is a
    second repo, which should give the same ids. Findings named in `ignore` are listed, but are not
    among the result's `faults`.
    """
    for name in set(ignore) - KINDS.keys():
        guesses = get_close_matches(name, KINDS, cutoff=0)
        raise ValueError(f"no finding is named {name!r}. The nearest are {', '.join(guesses)}.")
    problems = _Problems()
    rows = _open_rows(chats, max_rows, problems, read_options) if chats else None
    repo = StockRepo(source, revision)
    other = None if against is None else StockRepo(against)
    has_template = repo.tokenizer.chat_template is not None
    if not has_template and (other or rows is not None):
        raise ValueError(f"{source} has no chat template, so no chats can be tried on it")
    collector = _Collector(repo, other)
    for evidence in files.check_files(repo):
        collector.add(evidence, None)
    works = has_template and collector.check_template_works()
    if works:
        collector.probe()
    counts = collector.count(rows, problems, on_row) if works and rows is not None else None

    not_checked = None
    if works and repo.reference is None:
        not_checked = (
            "Not checked: forgery of tokens that are not marked special, end tokens and masks, "
            f"since hf_tokenizers.load refuses this repo: {repo.reference_problem}"
        )
    order = list(KINDS)
    findings = sorted(
        (replace(each, ignored=each.name in ignore) for each in collector.findings.values()),
        key=lambda each: (each.level != "fault", order.index(each.name)),
    )
    return Audit(
        source=repo.name,
        findings=findings,
        template_has=losses.list_written(repo) if works else [],
        is_adopted=repo.files.is_adopted,
        rows=counts,
        against=other.name if other and works else None,
        not_checked=not_checked,
    )


class _Collector:
    def __init__(self, repo: StockRepo, other: StockRepo | None) -> None:
        self._repo, self._other = repo, other
        self.findings: dict[str, Finding] = {}

    def add(self, evidence: Evidence, chat: Chat | None) -> None:
        """The first evidence is the one that is shown. Later ones add to its details."""
        name, gives = evidence.name, evidence.stock_gives
        finding = self.findings.setdefault(name, Finding(name, *KINDS[name], chat, gives, {}))
        for label, items in evidence.details.items():
            finding.details[label] = list(dict.fromkeys([*finding.details.get(label, ()), *items]))

    def check_template_works(self) -> bool:
        """If it cannot write one question, every other finding would only repeat that."""
        rendering = self._repo.render(self._repo.adapt(PROMPT))
        if not (works := QUESTION["content"].lower() in rendering.text.lower()):
            gives = rendering.error or f"«{excerpt(rendering.text)}», without the user's text"
            self.add(Evidence("broken-template", gives), PROMPT)
        return works

    def probe(self) -> None:
        repo = self._repo
        for label, probe in PROBES.items():
            chat = repo.adapt(probe)
            for evidence in self._examine(chat):
                if evidence.name == "refused-chat":
                    evidence = replace(evidence, details={"chats with": [label]})
                self.add(evidence, chat)
            for form in (form for pair in FORM_PAIRS for form in pair):
                self._try(losses.check_forms, form.rewrite(chat))
        for chat in forgery.list_forgeries(repo):
            self._try(forgery.check_forgery, chat)
            self._try(files.check_reference_ids, chat)
        for evidence, chat in ambiguity.list_ambiguous_calls(repo):
            self.add(evidence, chat)
        for text in AWKWARD_TEXTS:
            self._try(files.check_reference_ids, chat := repo.adapt(Chat([say("user", text)])))
            if self._other:
                self._try(partial(compare, other=self._other), chat)

    def count(
        self, rows: Iterable[Row], problems: _Problems, on_row: Callable[[int], object] | None
    ) -> RowCounts:
        touched: Counter[str] = Counter()
        first_rows: dict[str, str] = {}
        audited = 0
        for row in rows:
            try:
                chats = _list_chats(row)
            except ValueError as error:
                problems.add(ValueError(f"{row.location}: {error}"))
                continue
            names = {name for chat in chats for name in self._take_in(chat)}
            touched.update(names)
            first_rows = dict.fromkeys(names, row.location) | first_rows
            audited += 1
            if on_row:
                on_row(audited)
        if not audited:
            raise ValueError(f"there is no chat to audit. {problems.first or 'No row was found.'}")
        for name, finding in self.findings.items():
            if finding.example:
                self.findings[name] = replace(
                    finding, rows=touched[name], first_row=first_rows.get(name)
                )
        return RowCounts(audited, problems.count, problems.first)

    def _take_in(self, chat: Chat) -> Iterator[str]:
        for evidence in self._examine(chat):
            if evidence.name not in self.findings:  # No probe showed it.
                self._add_shortest(evidence.name, chat)
            self.add(evidence, chat)
            yield evidence.name

    def _add_shortest(self, name: str, chat: Chat) -> None:
        for length in range(1, len(chat.messages)):
            for evidence in self._examine(chat.first(length)):
                if evidence.name == name:
                    self.add(evidence, chat.first(length))
                    return

    def _try(self, check: Check, chat: Chat) -> None:
        for evidence in self._run_steadily(check, chat):
            self.add(evidence, chat)

    def _examine(self, chat: Chat) -> list[Evidence]:
        return self._run_steadily(self._check_everything, chat)

    def _run_steadily(self, check: Check, chat: Chat) -> list[Evidence]:
        """Some templates write the time. If it moved on during a check, the check is repeated."""
        repos = [repo for repo in (self._repo, self._other) if repo]

        def render_afresh() -> list[Rendering]:
            for repo in repos:
                repo.forget()
            return [repo.render(chat) for repo in repos if repo.may_read_clock]

        for _ in range(_CLOCK_TRIES):
            before = render_afresh()
            found = list(check(self._repo, chat))
            if not found or before == render_afresh():
                break
        return found

    def _check_everything(self, repo: StockRepo, chat: Chat) -> Iterator[Evidence]:
        if self._other:
            yield from compare(repo, chat, self._other)
        yield from files.check_template_copies(repo, chat)
        yield from losses.check_forms(repo, chat)
        adapted = repo.adapt(chat)
        if error := repo.render(adapted).error:
            # A repo may have a template of its own for tools, which nothing has compiled so far.
            is_broken = error.startswith(("TemplateSyntaxError", "TemplateAssertionError"))
            yield Evidence("broken-template" if is_broken else "refused-chat", error)
            return
        yield from forgery.check_forgery(repo, adapted if repo.render(chat).error else chat)
        for check in _CHECKS:
            yield from check(repo, adapted)
        if ambiguity.NAME in self.findings:  # Parsing every call of every row takes time.
            yield from ambiguity.check_calls(repo, adapted)


def _open_rows(
    sources: Sequence[str | Path], limit: int | None, problems: _Problems, options: dict[str, Any]
) -> Iterator[Row]:
    rows = read_rows(sources, on_error=problems.add, reply_role="assistant", **options)
    first = list(islice(rows, 1))  # A mistyped path is reported before the slow part.
    return islice(chain(first, rows), limit)


def _list_chats(row: Row) -> list[Chat]:
    if not row.conversations:
        raise ValueError(f"this row holds {row.kind}, not a chat.")
    for conversation in row.conversations:  # What is no conversation says nothing of a template.
        checked = read_conversation(conversation, Request())
        read_tools(checked.tools or "[]")
    return [Chat.from_dict(conversation) for conversation in row.conversations]
