"""Learns which tokens open and end a template's turns."""

from __future__ import annotations

from collections.abc import Collection

from .chat_conversation import KNOWN_ROLES
from .chat_probe_chats import ANSWER, FIRST, RESULT, SECOND, THOUGHT, VALUE, Prober, between
from .chat_profile import CallForm, ReplyEnd, TurnProfile
from .sequences import find_shared_start


def probe_turns(
    prober: Prober, call_form: CallForm | None, reasoned: str, configured_stops: Collection[str]
) -> TurnProfile:
    """`reasoned` is a rendered reply that has reasoning, or ""."""
    reply_ends = _probe_reply_ends(prober, call_form, configured_stops)
    plain_end, call_end, calls_end = reply_ends
    # What ends a single call may stand between several, so that is no stop token.
    stop_tokens = tuple(dict.fromkeys(e.last for e in (plain_end, calls_end) if e and e.last))

    texts = _find_header_texts(prober, plain_end, stop_tokens)
    texts["tool"] = _find_result_header(prober, call_form, call_end)
    headers = {role: _from_first_token(prober, text) for role, text in texts.items()}
    openers = frozenset(
        prober.find_tokens(header)[0]
        for role, header in headers.items()
        if header and role != "prompt"
    )
    delimiters = _list_delimiters(prober, openers, plain_end, reasoned)
    return TurnProfile(
        reply_ends=reply_ends,
        headers=headers,
        openers=openers,
        chat_opener=_find_chat_opener(prober, openers),
        stop_tokens=stop_tokens,
        delimiters=delimiters | _list_roles(prober, call_form),
    )


def _find_chat_opener(prober: Prober, openers: Collection[str]) -> str | None:
    """The token, such as BOS, that starts a chat and opens no turn."""
    first = prober.finder.find_at(prober.render_question(), 0)
    if first and first.name not in openers:
        return first.name
    return None


def _probe_reply_ends(
    prober: Prober, call_form: CallForm | None, stops: Collection[str]
) -> tuple[ReplyEnd | None, ...]:
    """How a reply ends with no call, with one, and with several."""
    plain_end = _probe_plain_end(prober, stops)
    if call_form is None:
        return (plain_end, plain_end, plain_end)
    opens_next = plain_end is not None and plain_end.opens_next
    call_end = _probe_call_end(prober, call_form, 1, stops, opens_next) or plain_end
    calls_end = _probe_call_end(prober, call_form, 2, stops, opens_next) or call_end
    return (plain_end, call_end, calls_end)


def _probe_plain_end(prober: Prober, stops: Collection[str]) -> ReplyEnd | None:
    finished = prober.render_reply()
    if ANSWER not in finished:
        return None
    tail = finished.rpartition(ANSWER)[2]
    gap = prober.render_history().rpartition(ANSWER)[2].partition(SECOND)[0]
    return _find_end(prober, tail, gap, stops, opens_next=False)


def _probe_call_end(
    prober: Prober, call_form: CallForm, count: int, stops: Collection[str], opens_next: bool
) -> ReplyEnd | None:
    """How a reply with `count` calls ends, or None if the template writes no such reply."""
    exchange = prober.list_exchange(call_form, count)
    finished = prober.render_with_tools(exchange[:2], prompt=False)
    if VALUE not in finished:
        return None
    answered = prober.render_with_tools(exchange, prompt=False)
    tail = finished.rpartition(VALUE)[2]
    gap = answered.rpartition(VALUE)[2].partition(RESULT)[0]
    return _find_end(prober, tail, gap, stops, opens_next)


def _find_end(
    prober: Prober, tail: str, gap: str, stops: Collection[str], opens_next: bool
) -> ReplyEnd:
    """`tail` follows a reply's text at the end of a chat, and `gap` does before another message."""
    shared = find_shared_start([tail, gap])
    for token in prober.finder.find_all(tail):  # Two tokens may begin alike.
        if token.start < len(shared) < token.end:
            shared = shared[: token.start]
    ends_every_chat = shared != tail and prober.render_question().endswith(tail[len(shared) :])
    if ends_every_chat and (prober.find_tokens(shared) or opens_next):
        # The rest is an EOS or a generation prompt, and not the reply's.
        tail = _cut_at_next_turn(prober, shared)

    tokens = prober.find_tokens(tail)
    following = prober.find_tokens(gap[len(shared) :])
    if following and (opens_next or not tokens):
        return ReplyEnd(last=following[0], earlier=following[0], opens_next=True, tail=tail)
    if not tokens:
        return ReplyEnd(last=None, earlier=None, opens_next=False, tail=tail)
    last = next((token for token in tokens if token in stops), tokens[-1])
    if following and last not in prober.find_tokens(shared):
        return ReplyEnd(last=last, earlier=following[0], opens_next=False, tail=tail)
    return ReplyEnd(last=last, earlier=last, opens_next=False, tail=tail)


def _cut_at_next_turn(prober: Prober, tail: str) -> str:
    """`tail` up to the token that opens a turn, if another token stands before that."""
    tokens = prober.find_tokens(prober.render_question().partition(SECOND)[0])
    openers = [token for token in tokens if token != prober.special_tokens.get("bos_token")]
    if openers and prober.find_tokens(before := tail.partition(openers[0])[0]):
        return before
    return tail


def _find_header_texts(
    prober: Prober, end: ReplyEnd | None, stop_tokens: Collection[str]
) -> dict[str, str]:
    """What stands before the text of each role, and what a generation prompt adds."""
    history = prober.render_history()
    user = between(history, ANSWER, SECOND)
    if end and end.earlier and not end.opens_next:
        user = user.partition(end.earlier)[2]

    reply = between(history, FIRST, ANSWER)
    prompt = prober.render([prober.say("user", SECOND)], True).partition(SECOND)[2]
    after_question = prober.render_question().partition(SECOND)[2]
    closing = prober.find_tokens(find_shared_start([reply, after_question]))
    # A token that closes the question is the reply's header, if it has no other use or rival.
    if closing and (closing[:1] != prober.find_tokens(reply) or closing[0] in stop_tokens):
        reply = reply.partition(closing[0])[2]
        prompt = prompt.partition(closing[0])[2]

    system = _find_system_header(prober)
    return {"assistant": reply, "prompt": prompt, "user": user, "system": system}


def _find_system_header(prober: Prober) -> str:
    header, found, _ = prober.render_instructed().partition(FIRST)
    if not found:
        return ""
    return header.removeprefix(prober.special_tokens.get("bos_token") or "")


def _find_result_header(prober: Prober, call_form: CallForm | None, end: ReplyEnd | None) -> str:
    """What stands between a call's end and its result, if that starts with a token."""
    if call_form is None or end is None or end.earlier is None:
        return ""
    gap = between(prober.render_with_tools(prober.list_exchange(call_form)), VALUE, RESULT)
    _, closer, header = gap.partition(end.earlier)
    if end.opens_next:
        header = closer + header
    if prober.finder.find_at(header.lstrip(), 0):
        return header
    return ""


def _from_first_token(prober: Prober, text: str) -> str:
    if first := next(prober.finder.find_all(text), None):
        return text[first.start :]
    return ""


def _list_delimiters(
    prober: Prober, openers: frozenset[str], end: ReplyEnd | None, reasoned: str
) -> frozenset[str]:
    """The tokens that open or close the turns of a plain chat."""
    after_reply = prober.find_tokens(between(prober.render_history(), ANSWER, SECOND))
    after_question = prober.find_tokens(prober.render_question().partition(SECOND)[2])
    after_system = prober.find_tokens(between(prober.render_instructed(), FIRST, SECOND))
    tokens = {*openers, *after_reply, *after_question, *after_system[:1]}
    if end and end.last:
        tokens.add(end.last)
    # Some templates write an empty reasoning block, or its start, along with the header.
    if after_reasoning := prober.find_tokens(between(reasoned, THOUGHT, ANSWER)):
        closing = after_reasoning[0]
        tokens -= {closing, closing.replace("/", "")}.difference(after_reply)
    return frozenset(tokens)


def _list_roles(prober: Prober, call_form: CallForm | None) -> set[str]:
    """The tokens that it makes from a role's name, as in `'<|' + role + '|>'`."""
    unnamed = prober.finder.tokens.difference(
        prober.find_tokens("\n".join(prober.template.strings))
    )
    tokens = set()
    for role in KNOWN_ROLES - {"user", "assistant"}:
        if candidates := {token for token in unnamed if role in token.lower()}:
            rendered = prober.render_message(role, FIRST, call_form)
            tokens |= candidates.intersection(prober.find_tokens(rendered))
    return tokens
