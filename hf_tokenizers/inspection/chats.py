"""Chats and preference rows, divided by row and by message."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from ..data.job.chats import ChatRowEncoder
from ..data.job.preferences import PairEncoder
from ..data.reading import Row
from ..runtime.chat_conversation import NO_MESSAGE
from ..runtime.chat_messages import read_conversation
from ..runtime.chat_rows import Row as Encoded
from ..runtime.chat_training_rows import fit_replies, split_replies
from ..terminal import count
from .sources import list_tokens
from .spans import Section, SpanReader, Token
from .view import Inspection

_PROMPT = (
    "This chat has no reply, so it is shown as a prompt. `encode` refuses such a row, since it "
    "has nothing to train."
)
_SPLIT = (
    "The template writes a reply differently once it is history, so this chat becomes {} rows. "
    "Each reply is trained in one of them, after the history that the model would see."
)


def show_chat(job: ChatRowEncoder, row: Row, is_from_file: bool) -> Inspection:
    conversation, request = job.prepare(row)
    checked = read_conversation(conversation, request)
    reply_roles = job.encoder.get_profile(checked.tools is not None).reply_roles
    has_reply = any(message["role"] in reply_roles for message in checked.messages)
    is_prompt = not has_reply and request.train_on != "all"
    if is_prompt:
        prompt = job.encoder.plan_checked(checked, replace(request, ending="prompt", train_on=None))
        whole = job.encoder.encode([prompt])
    else:
        whole = job.encoder.encode(job.plan(row, conversation, request))
    # A dataset must hold all of Fish's codebooks, but `encode_chat` needs only the first.
    fitted = job.fit(row, whole) if is_from_file else job.shorten(whole)
    reader = SpanReader(job.tokenizer)

    sections, everything = [], []
    for number, encoded in enumerate(fitted, 1):
        everything += (tokens := list_tokens(encoded, reader, job.encoder))
        if fitted[1:]:
            sections.append(Section(f"Training row {number} of {len(fitted)}", _measure(tokens)))
        sections += _divide(encoded, tokens, reader, is_prompt)
    notes = [_PROMPT] * is_prompt
    notes += [_SPLIT.format(len(whole))] * (len(whole) > 1)
    notes += _describe_fitting(whole, fitted, job.options.max_length)
    summary = _measure(everything, always_trained=True)
    return Inspection("Prompt" if is_prompt else "Conversation", summary, sections, notes)


def show_replies(job: PairEncoder, row: Row) -> Inspection:
    """A preference pair, or a KTO row: the prompt once, and then each reply."""
    encoder, reader = job.encoder, SpanReader(job.tokenizer)
    whole = encoder.encode(job.plan(row, *job.prepare(row)))
    fitted = fit_replies(encoder, whole, job.options.max_length)
    prompt_ids, *reply_ids = split_replies(fitted)
    start = len(prompt_ids)
    prompt = list_tokens(fitted[0], reader, encoder)[:start]
    sections = [Section("Prompt", _measure(prompt)), *_divide(fitted[0], prompt, reader, True)]
    sizes = [f"prompt {count(start, 'token')}"]
    for side, encoded, ids in zip(job.sides, fitted, reply_ids, strict=True):
        # A trainer scores all of a reply's ids.
        tokens = list_tokens(encoded, reader, encoder)[start : start + len(ids)]
        tokens = [token._replace(trained=True) for token in tokens]
        verdict = {None: "", True: ", desirable", False: ", undesirable"}[row.label]
        sections.append(Section(side.capitalize() + verdict, _measure(tokens)))
        sections += _divide(encoded, tokens, reader, False)
        sizes.append(f"{side} {len(ids):,}")
    notes = _describe_fitting(whole[:1], fitted[:1], job.options.max_length)
    return Inspection("Preference row", ", ".join(sizes), sections, notes)


def _divide(
    encoded: Encoded, tokens: list[Token], reader: SpanReader, ends_with_prompt: bool
) -> Iterator[Section]:
    conversation, sizes = encoded.chat.conversation, Counter(token.message for token in tokens)
    runs = [(at, list(run)) for at, run in groupby(tokens, lambda token: token.message)]
    for number, (at, run) in enumerate(runs, 1):
        detail = _measure(run)
        opens_reply = at in (NO_MESSAGE, *encoded.chat.plan.layout.replies[-1:])
        if ends_with_prompt and opens_reply and number == len(runs):
            title = "generation prompt"
        elif at == NO_MESSAGE:
            has_tools = any(token.source == "tools" for token in run)
            title = "tools, in the template's text" if has_tools else "added by the template"
        else:
            index, role = conversation.indices[at], conversation.messages[at]["role"]
            title = "system column" if index == NO_MESSAGE else f"{index + 1}. {role}"
            if len(run) < sizes[at]:  # System text is written into the middle of it.
                detail = _measure(run, sizes[at])
        yield Section(title, detail, reader.read(run))


def _measure(tokens: Sequence[Token], of: int | None = None, always_trained: bool = False) -> str:
    size = f"{len(tokens):,} of its {count(of, 'token')}" if of else count(len(tokens), "token")
    trained = sum(token.trained for token in tokens)
    return f"{size}, {trained:,} trained" if trained or always_trained else size


def _describe_fitting(whole: list[Encoded], fitted: list[Encoded], limit: int | None) -> list[str]:
    if not limit or not (dropped := sum(map(len, whole)) - sum(map(len, fitted))):
        return []
    given, kept = (
        {index + 1 for row in rows for index in row.chat.conversation.indices}
        for rows in (whole, fitted)
    )
    gone = sorted(given - kept)
    where = f", in {'messages' if gone[1:] else 'message'} {_list_numbers(gone)}" if gone else ""
    return [f"To fit {count(limit, 'token')}, {count(dropped, 'token')} were dropped{where}."]


def _list_numbers(ascending: list[int]) -> str:
    runs = groupby(enumerate(ascending), lambda pair: pair[1] - pair[0])
    numbers = ([number for _, number in run] for _, run in runs)
    return ", ".join(f"{run[0]} to {run[-1]}" if run[1:] else str(run[0]) for run in numbers)
