"""The laws for any template, checked against transformers. Each check counts its cases."""

import re
from collections import Counter
from itertools import groupby

from hf_tokenizers import ChatError
from hf_tokenizers.runtime.chat_methods import make_request
from tests.shared_start import find_shared_start
from tests.templates.chats import calling, reply, user
from tests.templates.reference import with_json_arguments, with_parts


def encode(ours, messages, tools, prompt, direct=False):
    """Ids and trained spans, or the error. The loss of the list of tools is accepted."""
    ending, train_on = ("prompt", None) if prompt else ("closed", "assistant")
    request = make_request(ending, train_on, tools=tools, drop="tools")
    request.direct = direct
    try:
        (row,) = ours.chat_encoder.encode([ours.chat_encoder.plan(messages, request)])
    except ChatError as error:
        return error
    return row.list_ids(), row.trained


def list_forms(messages):
    """The same chat in each form that some template needs."""
    textless = [m | {"content": None} if m.get("tool_calls") else m for m in messages]
    for each in (messages, textless):
        yield from (each, with_json_arguments(each), with_parts(each))


def is_mended(stock, messages, tools, ids, expected):
    """Whether `ids` differ from transformers' only by a mend that the manual lists."""
    if ids[:-1] == expected and ids[-1] in stock.added:  # The token that stops the last reply.
        return True
    text, theirs = stock.decode(ids), stock.decode(expected)
    instructions = messages[0]["content"] if messages[0]["role"] == "system" else ""
    prompt = stock.render(messages[:-1], True, tools=tools)
    if instructions.strip() and prompt and text.count(instructions) > theirs.count(instructions):
        return text.startswith(prompt) and theirs.endswith(text[len(prompt) :])
    # transformers cannot pass the null content without which this template drops a call.
    calls = [call["function"]["name"] for m in messages for call in m.get("tool_calls", ())]
    return bool(calls) and text.count(calls[0]) > theirs.count(calls[0])


def check_ids_and_labels(ours, stock, chats):
    counts = Counter()
    for finished, tools in chats:
        for messages, prompt in ((finished, False), (finished[:-1], True)):
            traced, direct = (encode(ours, messages, tools, prompt, d) for d in (False, True))
            if isinstance(traced, ChatError):
                assert isinstance(direct, ChatError), (messages, traced)
                counts["refused"] += 1
                continue
            assert traced == direct, messages
            ids, spans = traced
            forms = (
                (form, stock.encode(form, prompt, tools=tools)) for form in list_forms(messages)
            )
            accepted = {}
            for form, expected in forms:
                if expected is not None:
                    accepted[tuple(expected)] = form
                    if expected == ids or (expected == ids[:-1] and not prompt):
                        break
            if not accepted:
                continue
            is_equal = tuple(ids) in accepted
            mends = (is_mended(stock, messages, tools, ids, list(each)) for each in accepted)
            assert is_equal or any(mends), messages
            counts["equal" if is_equal else "mended"] += 1
            counts["with calls"] += any("tool_calls" in message for message in messages)
            form = accepted.get(tuple(ids)) or accepted.get(tuple(ids[:-1]))
            if form and not prompt:
                counts["labelled"] += check_labels(stock, form, tools, ids, spans)
    return counts


def check_labels(stock, messages, tools, ids, spans):
    """Compare with the definition each reply that the whole chat writes as it was sampled."""
    replies = [at for at, message in enumerate(messages) if message["role"] == "assistant"]
    assert len(spans) == 2 * len(replies), messages
    whole, checked = stock.decode(ids), 0
    for at, start, end in zip(replies, spans[::2], spans[1::2], strict=True):
        prompt = stock.render(messages[:at], True, tools=tools)
        finished = stock.render(messages[: at + 1], tools=tools)
        if prompt is None or finished is None:
            continue
        before, through = stock.decode(ids[:start]), stock.decode(ids[:end])
        is_closed_by_next = through.startswith(finished) and ids[end - 1] in stock.added
        if not (finished.startswith(through) or is_closed_by_next) or not whole.startswith(through):
            assert at != len(messages) - 1, messages
            continue
        # Training starts in the first token that the prompt does not hold whole.
        assert prompt.startswith(before) or rewrites_history(prompt, finished, messages[at - 1]), (
            messages
        )
        first = stock.decode(ids[: start + 1])
        is_in_token = prompt.startswith(tuple(stock.added.values()), len(before))
        is_in_token &= ids[start] not in stock.added
        assert not prompt.startswith(first) or first.endswith("\ufffd") or is_in_token, messages
        # What is left over is a separator, or what the template ends every chat with.
        rest = finished[len(through) :].strip()
        assert not rest or stock.render([user("Hi")]).strip().endswith(rest), messages
        checked += 1
    return checked


def rewrites_history(prompt, finished, previous):
    """Whether the two part before the end of the message that the reply answers."""
    shared = find_shared_start([prompt, finished])
    text = previous.get("content") or ""
    text = (text if isinstance(text, str) else text[0]["text"]).strip()
    return not text or shared.count(text) < prompt.count(text)


def check_text_stays_text(ours, stock, tools):
    """Spell every added token in every field, and count the tokens that come out."""
    spellings = " ".join(stock.added.values())
    control = {i for i, token in stock.backend.get_added_tokens_decoder().items() if token.special}

    def build(text, said):
        arguments = {"name": "get_tide", "arguments": {"port": text, f"key{text}": [text]}}
        call = {"type": "function", "id": "call_0001", "function": arguments}
        described = [tools[0] | {"function": tools[0]["function"] | {"description": text}}]
        answer = {"role": "tool", "tool_call_id": "call_0001", "content": text}
        yield [user(text), reply(said), user(text)], None
        yield [user(text), calling(call), answer], described

    checked = 0
    spoken = " ".join(stock.added[i] for i in sorted(control))
    for (harmless, plain), (messages, described) in zip(
        build("x", "x"), build(spellings, spoken), strict=True
    ):
        baseline = encode(ours, harmless, plain, True)
        if isinstance(baseline, ChatError):
            continue
        written = {
            i for i, token in stock.added.items() if token.strip() and token in ours.chat_template
        }
        ids, _ = encode(ours, messages, described, True)
        assert encode(ours, messages, described, True, direct=True)[0] == ids
        found, expected = (
            [i for i in each if i in control | written] for each in (ids, baseline[0])
        )
        assert found == expected
        options = {"tools": described, "drop": "tools", "add_generation_prompt": True}
        text = ours.apply_chat_template(messages, tokenize=False, **options)
        assert ours(text, add_special_tokens=False)["input_ids"] == ids
        checked += 1
    return checked


def check_extension(ours, stock, messages, tools):
    """Replay a chat as a rollout. Returns how many steps could be compared with the whole."""
    options, checked = {"tools": tools, "drop": "tools"}, 0
    for is_reply, run in groupby(
        range(len(messages)), lambda at: messages[at]["role"] == "assistant"
    ):
        places = list(run)
        history, new = messages[: places[0]], messages[places[0] : places[-1] + 1]
        if is_reply or not history:
            continue
        try:
            row = ours.encode_turns(history, train_on="last", **options)
            whole = ours.build_chatml_ids(history + new, **options)
        except ChatError:
            continue
        labels = row["labels"][0]
        end = max(at for at, label in enumerate(labels) if label != -100) + 1
        sampled = row["input_ids"][0][:end]
        extended = ours.extend_chat(sampled, new, **options)
        assert extended[:end] == sampled
        keeps = whole[:end] == sampled
        assert ours.keeps_history(history, new, **options) == keeps, history
        if keeps:
            assert stock.decode(extended) == stock.decode(whole)
            assert extended == whole == ours.extend_chat(sampled, new, history=history, **options)
            checked += 1
    return checked


def list_constants(template):
    """The short strings that a template's source spells out."""
    return sorted(
        {text for _, text in re.findall(r"""(['"])((?:(?!\1)[^\\\n]){1,24})\1""", template)}
    )
