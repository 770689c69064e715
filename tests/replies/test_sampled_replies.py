"""What models really sample, which is more than their templates write."""

import os
from pathlib import Path

import pytest
from transformers.utils.chat_parsing import parse_response

from hf_tokenizers import load
from tests.replies.notations import ONE_END_TOKEN, TEMPLATES, chatml, listing
from tests.replies.sampling import QUESTION, call, reply, sample, stream
from tests.templates.corpus import write_stand_in
from tests.templates.reference import Stock, list_trained

NOTES = "<|channel|>notes<|message|>Hm."
NEXT = "<|end|><|start|>assistant"
RESULT = {"role": "tool", "content": "2 m"}
F = call("f", {"a": 1})
BARE = '{"name": "f", "parameters": {"a": 1}}'


def parse(tokenizer, text):
    """The message, which must be the same whole and streamed."""
    prompt, ids = tokenizer.build_chatml_ids([QUESTION]), tokenizer.encode(text)
    message = tokenizer.parse_response(ids, prefix=prompt)
    assert stream(tokenizer, ids, prompt)[0] == message
    answer = tokenizer.stream_response(prefix=prompt)
    assert "".join(map(answer.feed, ids)) + answer.finish() == message["content"]
    assert tokenizer.decode_response(ids) == message["content"]
    return message


@pytest.mark.parametrize(
    "header",
    [
        "<|channel|>work for=tools.f <|constrain|>json",
        "<|channel|>work<|constrain|>json for=tools.f",
        "<|channel|>notes for=tools.f<|channel|>work json",
    ],
)
def test_the_fields_of_a_call_s_header_in_any_order(notation, header):
    tokenizer = notation("channels")
    text = f'{NOTES}{NEXT}{header}<|message|>{{"a":1}}<|call|>'
    assert parse(tokenizer, text) == reply(F, reasoning="Hm.")
    stock = parse_response(text, tokenizer.response_template, prefix="")
    assert stock == reply(F, reasoning="Hm.")


@pytest.mark.parametrize("header", ["<|channel|>notes for=python code", " for=f<|channel|>notes"])
def test_a_message_to_something_that_is_no_tool_is_a_broken_call(notation, header):
    raw = f"{header}<|message|>print(1)"
    expected = reply(reasoning="Hm.") | {"invalid_tool_calls": [raw.strip()]}
    assert parse(notation("channels"), f"{NOTES}{NEXT}{raw}<|call|>") == expected


@pytest.mark.parametrize(
    "before",
    [
        f"{NOTES}{NEXT}<|channel|>answer <|constrain|>json",
        f"{NOTES}{NEXT}<|channel|>work",
        f"{NOTES}<|channel|>answer",
        f"{NOTES}<|start|>assistant<|channel|>answer",
        f"<|channel|>notes code<|message|>Hm.{NEXT}<|channel|>answer",
    ],
)
def test_headers_and_reasoning_stay_out_of_the_answer(notation, before):
    parsed = parse(notation("channels"), f"{before}<|message|>Go for=it.<|return|>")
    assert parsed == reply(content="Go for=it.", reasoning="Hm.")


def test_a_header_that_is_cut_off_is_no_answer(notation):
    tokenizer = notation("channels")
    for rest in ("<|start|>", "<|start|>assistant<|channel|>", "<|start|>assistant<|channel|>ans"):
        assert parse(tokenizer, f"{NOTES}<|end|>{rest}") == reply(reasoning="Hm.")
    assert "It is six" in parse(tokenizer, "<|channel|>answer It is six<|return|>")["content"]


def test_reasoning_and_an_answer_that_end_with_the_same_token(adopt):
    tokenizer = adopt(ONE_END_TOKEN)
    assert tokenizer.convert_ids_to_tokens(tokenizer.stop_token_ids) == ["<|wait|>", "<|eos|>"]
    reasoning, header = "<|muse|>Hm.<|shut|>", "<|open|>assistant"
    calling = '<|act|><|use|>f<|with|>{"a": 1}<|used|><|wait|>'
    for text, message in [
        ("<|say|>Six.<|shut|><|eos|>", reply(content="Six.")),
        (f"{reasoning}{header}<|say|>Six.<|shut|><|eos|>", reply(content="Six.", reasoning="Hm.")),
        (f"{reasoning}{header}<|say|>Six.<|eos|>", reply(content="Six.", reasoning="Hm.")),
        (f"{reasoning}{header}{calling}", reply(F, reasoning="Hm.")),
        (f"<|say|>Wait.<|shut|>{header}{calling}", reply(F, content="Wait.")),
    ]:
        assert parse(tokenizer, text) == message
        assert parse_response(text, tokenizer.response_template, prefix="") == message
    for cut_header in ("", "<|open|>", "<|open|>assi", header):
        assert parse(tokenizer, reasoning + cut_header) == reply(reasoning="Hm.")


@pytest.mark.integration
def test_solar_open_gives_both_reasoning_and_answer(tmp_path):
    templates = Path(os.environ["LLAMA_CPP_CONVERTER"]).parent / "models" / "templates"
    (file,) = templates.glob("*Solar-Open*.jinja")
    tokenizer = load(write_stand_in(file.read_text("utf-8"), tmp_path))
    stock = Stock(tmp_path)
    message = reply(content="Six.", reasoning="Hm.")
    text = "<|think|>Hm.<|end|><|begin|>assistant<|content|>Six.<|end|>"
    assert set(tokenizer.stop_token_ids).isdisjoint(tokenizer.encode(text))
    assert parse(tokenizer, f"{text}<|eos|>") == message
    assert list_trained(stock, tokenizer.encode_chat([QUESTION, message])) == [text]

    prompt = stock.encode([QUESTION], True)
    following = stock.render([QUESTION, reply(content="Six."), QUESTION], True).split(
        "Six.<|end|>"
    )[1]
    for sampled, lacking in [(f"{text}<|eos|>", ""), (text, ""), (text[:-7], "<|end|>")]:
        ids = prompt + tokenizer.encode(sampled)
        for history in (None, [QUESTION, message]):
            extended = tokenizer.extend_chat(ids, [QUESTION], history=history)
            assert extended == ids + stock.backend.encode(lacking + following).ids


def spell(tokenizer, text):
    """`text` in ordinary tokens, a letter at a time."""
    return [i for letter in text for i in tokenizer.encode(letter, add_special_tokens=False)]


def check_spelled_closing_tag(tokenizer):
    """In the answer and in the reasoning. Gives the number of replies that the template wrote."""
    text, count = "Use the tag </think> to close it.", 0
    for fields in (
        {"content": "@"},
        {"content": "@", "reasoning": "Hm."},
        {"content": "Six.", "reasoning": "@"},
    ):
        if each := sample(tokenizer, reply(**fields)):
            before, _, after = tokenizer.decode(each.ids).partition("@")
            ids = tokenizer.encode(before, add_special_tokens=False) + spell(tokenizer, text)
            ids += tokenizer.encode(after, add_special_tokens=False)
            message = reply(**{key: value.replace("@", text) for key, value in fields.items()})
            assert tokenizer.parse_response(ids, prefix=each.prompt) == message
            assert stream(tokenizer, ids, each.prompt)[0] == message
            answer = tokenizer.stream_response(prefix=each.prompt)
            whole = tokenizer.decode_response(each.prompt + ids, prompt_length=len(each.prompt))
            assert "".join(map(answer.feed, ids)) + answer.finish() == whole == message["content"]
            count += 1
    return count


@pytest.mark.parametrize("name", ["json", "pairs"])
def test_a_closing_tag_that_is_spelled_out_stays_text(notation, name):
    assert check_spelled_closing_tag(notation(name)) == 3


def test_a_closing_tag_that_is_spelled_out_stays_text_in_a_built_in_format(demo_tokenizer):
    tokenizer = demo_tokenizer("chatml")
    opening, closing = tokenizer.convert_tokens_to_ids(["<think>", "</think>"])
    ids = [opening, *spell(tokenizer, "a</think>b"), closing, *spell(tokenizer, "c</think>d")]
    expected = reply(content="c</think>d", reasoning="a</think>b")
    assert tokenizer.parse_response(ids, prefix="") == stream(tokenizer, ids, "")[0] == expected


@pytest.mark.integration
def test_a_closing_tag_that_is_spelled_out_stays_text_on_the_vendors_templates(vendors):
    reasoning = [each for each in vendors.values() if "</think>" in each.added_tokens_encoder]
    assert len(reasoning) >= 40
    assert all(map(check_spelled_closing_tag, reasoning))


def test_calls_with_no_tags(adopt):
    tokenizer = adopt(TEMPLATES["bare json"] + "{% if code %}<|run|>{% endif %}")
    assert parse(tokenizer, '<|run|> {"parameters": {"a": 1}, "name": "f"}') == reply(F)
    assert parse(tokenizer, f"{BARE}; {BARE}\n\nDone.") == reply(F, F, content="Done.")
    for raw in ("<|run|>print(1)", '<|run|>{"name": "f'):
        assert parse(tokenizer, raw) == reply() | {"invalid_tool_calls": [raw]}
    spelled = tokenizer.encode("<|ru") + tokenizer.encode(f"n|>{BARE}")
    assert tokenizer.parse_response(spelled, prefix="") == reply(content=f"<|run|>{BARE}")


def test_a_call_without_the_start_of_its_list(adopt):
    each = "<|one|>{{ f.name }}<|with|>{{ f.arguments | tojson }}<|over|>"
    tokenizer = adopt(chatml("{{ message.content }}" + listing("<|calls|>", each, "", "<|done|>")))
    assert parse(tokenizer, 'So.<|one|>f<|with|>{"a":1}<|over|>') == reply(F, content="So.")


def test_a_list_of_tensors(notation):
    class Scalar:  # Like torch's, it equals its number but hashes as an object.
        ndim, __hash__ = 0, object.__hash__

        def __init__(self, number):
            self.number = number

        def __index__(self):
            return self.number

        def __eq__(self, other):
            return self.number == other

    tokenizer = notation("json")
    ids = tokenizer.encode("<think>\nHm.\n</think>\n\nSix.<|im_end|>")
    parsed = tokenizer.parse_response(list(map(Scalar, ids)), prefix="")
    assert parsed == reply(content="Six.", reasoning="Hm.")


def test_a_stream_of_familiar_ids_still_counts_them_and_ends(notation):
    tokenizer = notation("json")
    answer, (word,) = tokenizer.stream_response(), tokenizer.encode("a")
    assert "".join(map(answer.feed, [word] * 9)) == "a" * 9
    with pytest.raises(ValueError, match="at position 9 "):
        answer.feed(10**6)
    assert answer.finish() + answer.feed(word) == ""


def test_a_new_message_that_repeats_the_last_one_after_an_empty_reply(adopt):
    tokenizer = adopt(
        "{% for m in messages %}{{ '<|user|>' if m.role == 'user' else '<|assistant|>' }}"
        "{{ m.content }}{% endfor %}{{ '<|assistant|>' if add_generation_prompt }}"
    )
    question = [{"role": "user", "content": "a"}]
    ids = tokenizer.extend_chat(tokenizer.build_chatml_ids(question), question)
    assert ids == tokenizer.encode("<|user|>a<|assistant|>" * 2)


@pytest.mark.integration
@pytest.mark.parametrize("stop", ["<|tool_response>", "<turn|>"])
def test_a_result_keeps_its_opening_token_whatever_stopped_the_call(vendors, stop):
    tokenizer = vendors["gemma4"]
    ids = tokenizer.build_chatml_ids([QUESTION])
    ids += tokenizer.encode(f"<|tool_call>call:f{{a:1}}<tool_call|>{stop}")
    text = tokenizer.decode(tokenizer.extend_chat(ids, [RESULT | {"name": "f"}]))
    assert "<|tool_response>response:f{" in text and text.count("<|tool_response>") == 1


@pytest.mark.integration
def test_a_rollout_on_a_template_that_moves_the_text_beside_a_call(vendors):
    tokenizer, result = vendors["gemma4"], RESULT | {"name": "f"}
    ids = tokenizer.build_chatml_ids([QUESTION])
    ids += tokenizer.encode("Wait.<|tool_call>call:f{a:1}<tool_call|><|tool_response>")
    history = [QUESTION, reply(F, content="Wait.")]
    longer = tokenizer.extend_chat(ids, [result], history=history)
    assert tokenizer.decode(longer[len(ids) :]) == 'response:f{value:<|"|>2 m<|"|>}<tool_response|>'
    assert not tokenizer.keeps_history(history, [result])
    # Once the text has moved behind the result, it stays there.
    assert tokenizer.keeps_history([*history, result, reply(content="Ok.")], [QUESTION])


def test_an_empty_reply_is_closed(demo_tokenizer):
    tokenizer = demo_tokenizer("llama3")
    prompt = tokenizer.build_chatml_ids([QUESTION])
    added = tokenizer.decode(tokenizer.extend_chat(prompt, [])[len(prompt) :])
    assert added == "<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"


def test_a_reply_that_only_spells_its_end_token_is_closed(demo_tokenizer):
    tokenizer = demo_tokenizer("llama3")
    ids = [
        *tokenizer.build_chatml_ids([QUESTION]),
        *map(tokenizer.convert_tokens_to_ids, "<|eot_id|>"),
    ]
    added = tokenizer.decode(tokenizer.extend_chat(ids, [])[len(ids) :])
    assert added == "<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n"


def test_a_new_document_after_the_stop_token_is_not_taken_for_a_turn(demo_tokenizer):
    tokenizer = demo_tokenizer("llama3")
    ends = tokenizer.convert_tokens_to_ids(["<|eot_id|>", "<|begin_of_text|>"])
    with pytest.raises(ValueError, match="1 more ids follow"):
        tokenizer.extend_chat(tokenizer.build_chatml_ids([QUESTION]) + ends, [QUESTION])


@pytest.mark.integration
def test_reasoning_and_a_preamble_before_a_call_go_back_into_a_chat(vendors):
    tokenizer = vendors["gptoss"]
    text = (
        f"<|channel|>analysis<|message|>Hm.{NEXT}<|channel|>commentary<|message|>Wait.{NEXT}"
        '<|channel|>commentary to=functions.f <|constrain|>json<|message|>{"a":1}<|call|>'
    )
    message = parse(tokenizer, text)
    assert message == reply(F, content="Wait.", reasoning="Hm.")
    assert parse_response(text, tokenizer.response_template, prefix="") == message
    assert tokenizer.keeps_history([QUESTION, message], [RESULT])
    chat = tokenizer.decode(tokenizer.build_chatml_ids([QUESTION, message, RESULT]))
    assert f"<|channel|>analysis<|message|>Hm.\nWait.{NEXT} to=functions.f" in chat
