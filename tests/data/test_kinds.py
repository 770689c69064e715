"""A stock model's own template, on tool chats, reasoning, preferences and text.

Expected ids are transformers' rendering, or text written out here, encoded by `tokenizer.json`.
"""

import json
import random

import pytest
from tokenizers import Tokenizer
from transformers import PreTrainedTokenizerFast

from hf_tokenizers import load
from hf_tokenizers.data.job import encode_dataset
from hf_tokenizers.data.reading import text_files
from tests.data.foreign_rows import CALL, GOOD, PAIRS, TOOL_CHATS, TOOLS, sharegpt
from tests.data.samples import chat, read_files, read_output, write_jsonl
from tests.data.test_damaged_rows import make_damaged_rows
from tests.templates.corpus import write_stand_in

TEMPLATE = """
{%- if dated %}<|im_start|>system\n{{ strftime_now('%d %B %Y') }}<|im_end|>\n{% endif %}
{%- if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}
{%- for message in messages %}
    {{- '<|im_start|>' + message.role + '\n' }}
    {%- if message.reasoning_content and loop.last %}
        {{- '<think>' + message.reasoning_content + '</think>' }}
    {%- endif %}
    {{- message.content if message.content is string else message.content | tojson }}
    {%- for call in message.tool_calls or [] %}
        {{- '<tool_call>' + call.function | tojson + '</tool_call>' }}
    {%- endfor %}
    {{- '<|im_end|>\n' }}
{%- endfor %}
{%- if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}
"""
PROMPT = "<|im_start|>user\nQ<|im_end|>\n<|im_start|>assistant\n"


@pytest.fixture(scope="module")
def stock(tmp_path_factory):
    return write_stand_in(TEMPLATE, tmp_path_factory.mktemp("stock"))


@pytest.fixture(scope="module")
def backend(stock):
    return Tokenizer.from_file(str(stock / "tokenizer.json"))


@pytest.fixture
def encode(tmp_path, stock):
    def encode(rows, model=stock, **options):
        out = tmp_path / f"out-{len(list(tmp_path.iterdir()))}"
        report = encode_dataset(
            model, [write_jsonl(tmp_path / "a.jsonl", rows)], out=out, **options
        )
        return read_output(out), report

    return encode


@pytest.fixture
def show(backend):
    return lambda ids: backend.decode([i for i in ids if i != -100], skip_special_tokens=False)


def thinking(text, thought):
    return {"role": "assistant", "content": text, "reasoning_content": thought}


def test_every_form_of_a_tool_chat_gives_the_templates_ids(encode, stock, backend, show):
    call = {"role": "assistant", "content": "", "tool_calls": [{"function": CALL}]}
    messages = [*chat("Q"), call, {"role": "tool", "content": '{"c": 2}'}, *chat("Q", "A")[1:]]
    older = [
        messages[0],
        {
            "role": "assistant",
            "function_call": {**CALL, "arguments": json.dumps(CALL["arguments"])},
        },
        {"role": "function", "name": "weather", "content": '{"c": 2}'},
        messages[3],
    ]
    ours = [
        {"messages": messages, "tools": TOOLS},
        {"messages": older, "functions": [TOOLS[0]["function"]]},
    ]
    rows, report = encode(ours + TOOL_CHATS)
    stock_class = PreTrainedTokenizerFast.from_pretrained(stock)
    text = stock_class.apply_chat_template(messages, tools=TOOLS, tokenize=False)
    assert [row["input_ids"] for row in rows] == [backend.encode(text).ids] * 7
    written_call = f"<tool_call>{json.dumps(CALL, ensure_ascii=False)}</tool_call><|im_end|>"
    assert {show(row["labels"]) for row in rows} == {f"{written_call}A<|im_end|>"}
    result = '<|im_start|>tool\n{"c": 2}<|im_end|>\n'
    pieces = [f"system\n{json.dumps(TOOLS)}", written_call, result]
    assert report.tool_tokens == 7 * sum(len(backend.encode(piece)) for piece in pieces)
    assert (report.reply_tokens, report.reasoning_tokens) == (7 * 2, 0)


def test_a_chat_is_split_where_one_row_would_lose_reasoning(encode, backend, show):
    messages = [*chat("Q"), thinking("A", "one"), *chat("Q"), thinking("B", "two")]
    rows, report = encode([messages, chat("Q", "A", "Q", "B")])
    assert [show(row["labels"]) for row in rows] == [
        "<think>one</think>A<|im_end|>",
        "<think>two</think>B<|im_end|>",
        "A<|im_end|>B<|im_end|>",
    ]
    assert show(rows[1]["input_ids"]).startswith(f"{PROMPT}A<|im_end|>\n{PROMPT}<think>")
    assert (report.rows_written, report.rows_split, report.output_rows) == (2, 1, 3)
    assert report.reasoning_tokens == len(backend.encode("<think>one</think><think>two</think>"))

    limit = len(rows[0]["input_ids"])
    shortened, report = encode([messages], max_length=limit)
    assert (shortened, report.dropped_tokens) == (rows[:1], len(rows[1]["input_ids"]))
    (whole,), _ = encode([messages], drop=["reasoning"])
    assert show(whole["labels"]) == "A<|im_end|><think>two</think>B<|im_end|>"


def test_an_empty_reasoning_block_is_not_counted_as_reasoning(encode, tmp_path):
    template = TEMPLATE.replace("message.reasoning_content and", "message.role == 'assistant' and")
    template = template.replace(
        "+ message.reasoning_content +", "+ (message.reasoning_content or '') +"
    )
    _, report = encode([chat("Q", "A")], write_stand_in(template, tmp_path / "model"))
    assert (report.reasoning_tokens, report.reply_tokens) == (0, report.trained_tokens)
    assert report.trained_tokens > 2


def test_split_turns_follows_a_history_that_loses_no_text(encode, tmp_path, show):
    template = TEMPLATE.replace(
        "'<|im_end|>\n' }}",
        "'<|eos|>' if loop.last and message.role == 'assistant' else '<|im_end|>\n' }}",
    )
    model = write_stand_in(template, tmp_path / "model")
    assert len(encode([chat("Q", "A", "Q", "B")], model)[0]) == 1
    rows, _ = encode([chat("Q", "A", "Q", "B")], model, split_turns=True)
    assert [show(row["labels"]) for row in rows] == ["A<|eos|>", "B<|eos|>"]


@pytest.mark.parametrize("flag", [{"loss_weight": 0.0}, {"train": False}, {"loss_mask": 0}])
def test_what_the_data_leaves_out_is_not_trained(encode, stock, show, flag):
    parts = [{"type": "text", "text": "Five.", **flag}, {"type": "text", "text": " No, four."}]
    flagged = chat("Q", "Five.", "Q", "Four.")
    flagged[1] |= flag
    in_prompt = {"prompt": chat("Q", "Five.", "Q"), "completion": "Four."}
    rows, _ = encode([flagged, chat("Q", parts), in_prompt])
    trained = ["Four.<|im_end|>", " No, four.<|im_end|>", "Four.<|im_end|>"]
    assert [show(row["labels"]) for row in rows] == trained
    direct = load(stock).encode_chat([flagged, chat("Q", parts)])
    assert [row["labels"] for row in rows[:2]] == direct["labels"]


@pytest.mark.parametrize("key", ["train_detail", "image", "functions", "context", "isMasked"])
def test_a_key_that_matters_is_refused_and_any_other_is_named(encode, key):
    rows = [[*chat("Q"), {**chat("Q", "A")[1], key: [{"begin_offset": 0}], "lang": "en"}]]
    with pytest.raises(ValueError, match=f"line 1: message 2: .*--drop {key}"):
        encode(rows)
    assert encode(rows, drop=[key])[1].warnings == ["Message keys not read: 'lang'."]


def test_a_message_means_to_a_file_what_it_means_to_encode_chat(encode, stock):
    text, call = {"type": "text", "text": "x"}, {"function": CALL}
    contents = ["A", "A", "A", "", " ", None, 7, [], [text], [text, {**text, "train": False}]]
    contents += [[{"type": "thinking", "thinking": "R"}, text], [{"type": "image"}], {"c": 2}, [1]]
    contents += ["<think>R</think>A", '{"c": 2}', [{**text, "loss_spans": [0]}], [{"c": 2}]]
    extras = {
        **{name: [0, 1, False, 0.5, "0", None] for name in ("weight", "loss_mask", "masked")},
        **{name: ["R", "", None, 1] for name in ("reasoning", "name", "context", "id", "lang")},
        "tool_calls": [[call], [], None, json.dumps([call]), [CALL], [{**call, "weight": 0}], 0],
        "function_call": [CALL, None, {}],
        "label": [False, "x"],
    }
    random_, tokenizer = random.Random(0), load(stock)

    def write(role):
        keys = random_.sample(list(extras), random_.randint(0, 2))
        message = {"role": role, "content": random_.choice(contents)}
        return message | {key: random_.choice(extras[key]) for key in keys}

    roles = ["assistant"] * 3 + ["user", "tool", "function", "developer"]
    chats = [[*chat("Q"), write(random_.choice(roles)), GOOD[0]] for _ in range(600)]
    written, report = encode(chats, on_error="skip", drop=["reasoning"])
    with open(report.rejects_file) as rejects:
        rejected, rows = {json.loads(line)["line"] for line in rejects}, iter(written)
    assert 100 < len(rejected) < 500
    for line, messages in enumerate(chats, 1):
        try:
            encoded = tokenizer.encode_chat(messages, drop=["reasoning"])
            expected = {name: encoded[name] for name in ("input_ids", "labels")}
        except ValueError:
            expected = None
        assert (None if line in rejected else next(rows)) == expected, messages[1]


def test_options_and_one_date_reach_the_template(encode, tmp_path, stock, show):
    rows = [chat("Q", "A"), {"messages": chat("Q", "A"), "chat_template_kwargs": {"dated": False}}]
    options = {"template_options": {"dated": True}, "out": tmp_path / "dated"}
    path = write_jsonl(tmp_path / "b.jsonl", rows)
    encode_dataset(stock, [path], date="2020-02-29", **options)
    dated, plain = (show(row["input_ids"]) for row in read_output(tmp_path / "dated"))
    assert dated == f"<|im_start|>system\n29 February 2020<|im_end|>\n{plain}"

    expected = read_files(tmp_path / "dated")
    (tmp_path / "dated/part-000000.parquet").unlink()
    encode_dataset(stock, [path], **options)  # On another day.
    assert read_files(tmp_path / "dated") == expected
    with pytest.raises(ValueError, match=r"no option 'datd'.*dated"):
        encode(rows, template_options={"datd": True}, on_error="skip")


def test_a_rows_settings_count_where_the_template_has_them(encode, tmp_path, show):
    rows = [
        {"messages": chat("Q", "A"), "enable_thinking": "TRUE"},
        {"messages": chat("Q", "A"), "chat_template_kwargs": {"xml_tools": [], "style": "x"}},
    ]
    with pytest.raises(ValueError, match=r"line 2: .*no option 'style'.*--drop"):
        encode(rows)
    (first, second), report = encode(rows, drop=["style"])
    assert (first, report.warnings) == (second, ["Columns not read: 'enable_thinking'."])
    model = write_stand_in(TEMPLATE.replace("dated", "enable_thinking"), tmp_path / "model")
    (first, _), _ = encode(rows, model, drop=["style"], date="2020-02-29")
    assert "29 February 2020" in show(first["input_ids"])


def test_arguments_under_an_unknown_key_are_not_trained_as_none(encode):
    call = json.dumps({"name": "weather", "kwargs": {"City": "Oslo"}})
    with pytest.raises(ValueError, match="has 'kwargs', but no `arguments`"):
        encode([sharegpt(("human", "Q"), ("function_call", call))])


def test_empty_documents_are_counted_and_stop_nothing(encode, backend):
    (row,), report = encode([{"text": ""}, {"text": "a"}])
    assert (row["input_ids"], report.empty_rows) == (backend.encode("a<|eos|>").ids, 1)
    with pytest.raises(ValueError, match="There are no rows"):
        encode([{"text": ""}])


def test_the_command_passes_its_options_on(tmp_path, stock, run_command, backend):
    (tmp_path / "train.csv").write_text("Frage,Antwort,image\nQ,<|eos|>,a.png")
    (tmp_path / "test.csv").write_text("Frage,Antwort\nx,y")
    options = ["--map", "user=Frage,assistant=Antwort", "--split", "train", "--drop", "tools,media"]
    options += ["--allow-special", "<|eos|>", "--option", "dated=False", "--out", tmp_path / "out"]
    result = run_command("encode", stock, tmp_path, *options)
    assert result.returncode == 0, result.stderr
    (row,) = read_output(tmp_path / "out")
    assert row["input_ids"] == backend.encode(f"{PROMPT}<|eos|><|im_end|>\n").ids


def test_a_template_that_was_set_by_hand_is_followed(tmp_path, encode, demo_repo):
    tokenizer, path = (
        load(demo_repo("velqora")),
        write_jsonl(tmp_path / "b.jsonl", [chat("Q", "A")]),
    )
    tokenizer.save_pretrained(tmp_path / "model")
    encode_dataset(tmp_path / "model", [path], out=tmp_path / "before")
    tokenizer.chat_template = TEMPLATE.replace(
        "message.role + '\n'", "message.role + ': '"
    ).replace("assistant\n", "assistant: ")
    tokenizer.save_pretrained(tmp_path / "model")
    (row,), _ = encode([chat("Q", "A")], tmp_path / "model")
    text = "<|im_start|>user: Q<|im_end|>\n<|im_start|>assistant: A<|im_end|>\n"
    assert (
        row["input_ids"]
        == Tokenizer.from_file(str(tmp_path / "model/tokenizer.json")).encode(text).ids
    )
    with pytest.raises(ValueError, match="another tokenizer or template"):
        encode_dataset(tmp_path / "model", [path], out=tmp_path / "before")


def test_pairs(encode, backend):
    rows, report = encode(PAIRS)
    texts = {"prompt_ids": PROMPT, "chosen_ids": "A<|im_end|>", "rejected_ids": "B<|im_end|>"}
    expected = {name: backend.encode(text).ids for name, text in texts.items()}
    assert rows == [expected] * len(PAIRS)
    assert (report.kind, report.trained_tokens, report.reply_tokens) == ("pair", 36, 36)

    limit = len(expected["prompt_ids"]) + 5
    longer = {"prompt": chat("q", "a", "Q"), "chosen": "A", "rejected": "B"}
    rows, report = encode([longer], max_length=limit)
    assert (rows, report.rows_cut) == ([expected], 1)
    with pytest.raises(ValueError, match="--pack does not apply"):
        encode(PAIRS, pack=True, max_length=99)


def test_kto_rows(encode, backend):
    rows, _ = encode([{"prompt": "Q", "completion": "A", "label": v} for v in (0, "false", True)])
    ids = {
        "prompt_ids": backend.encode(PROMPT).ids,
        "completion_ids": backend.encode("A<|im_end|>").ids,
    }
    assert rows == [{**ids, "label": label} for label in (False, False, True)]


def test_a_mixture_is_an_error_even_when_bad_rows_are_skipped(encode):
    rows = [chat("Q", "A"), PAIRS[0], {"text": "T"}]
    with pytest.raises(
        ValueError, match="line 2: the row is a preference pair, but the first is a chat"
    ):
        encode(rows, on_error="skip")
    _, report = encode(rows, kind="pair", on_error="skip")
    assert (report.rows_written, report.rejected_by_cause) == (1, {"not a preference pair": 2})


def test_documents_end_with_eos_and_lose_no_token(encode, backend):
    texts = ["the sun sets over 東京", "a", "and a fox runs " * 9]
    documents = [backend.encode(f"{text}<|eos|>").ids for text in texts]
    stream, given = [i for ids in documents for i in ids], [{"text": text} for text in texts]
    assert encode(given)[0] == [{"input_ids": ids, "labels": ids} for ids in documents]
    cut, _ = encode(given, max_length=8)
    assert [row["input_ids"] for row in cut] == [
        ids[at : at + 8] for ids in documents for at in range(0, len(ids), 8)
    ]
    packed, _ = encode(given, max_length=8, pack=True)
    assert [row["input_ids"] for row in packed] == [
        stream[at : at + 8] for at in range(0, len(stream), 8)
    ]
    starts = {0, len(documents[0]), len(documents[0] + documents[1]), *range(0, len(stream), 8)}
    labels = [label for row in packed for label in row["labels"]]
    assert labels == [-100 if at in starts else i for at, i in enumerate(stream)]
    lengths = [length for row in packed for length in row["seq_lengths"]]
    assert {sum(lengths[:n]) for n in range(len(lengths))} == starts


def test_a_document_cannot_spell_a_control_token(encode, backend):
    eos = backend.token_to_id("<|eos|>")
    for allowed, count in [([], 1), (["<|eos|>"], 2)]:
        (row,), report = encode([{"text": "a<|eos|>b"}], allowed_special=allowed)
        assert (row["input_ids"].count(eos), report.rows_with_control_strings) == (count, 2 - count)


def test_a_long_text_file_is_one_document_with_one_bos(tmp_path, stock, backend, monkeypatch):
    from tokenizers.processors import TemplateProcessing

    model = write_stand_in(TEMPLATE, tmp_path / "model")
    with_bos = Tokenizer.from_file(str(model / "tokenizer.json"))
    bos = ("<|bos|>", backend.token_to_id("<|bos|>"))
    with_bos.post_processor = TemplateProcessing("<|bos|> $A", special_tokens=[bos])
    with_bos.save(str(model / "tokenizer.json"))
    monkeypatch.setattr(text_files, "PASSAGE_CHARACTERS", 40)
    (tmp_path / "a.txt").write_text(text := "the sun sets\n  over a fox\n" * 20)
    encode_dataset(model, [tmp_path / "a.txt"], out=tmp_path / "out")
    rows = read_output(tmp_path / "out")
    assert len(rows) > 5
    assert [i for row in rows for i in row["input_ids"]] == with_bos.encode(f"{text}<|eos|>").ids


@pytest.mark.parametrize("kind", ["chat", "pair", "kto"])
def test_damaged_rows_are_written_or_rejected(encode, kind):
    rows, report = encode(make_damaged_rows(1000), kind=kind, on_error="skip", max_length=400)
    assert (
        5 < report.rows_written <= len(rows) and report.rows_written + report.rows_rejected == 1000
    )
