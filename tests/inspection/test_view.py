import io
import json
import re
from html.parser import HTMLParser

import numpy as np
import pytest
from rich.cells import cell_len
from rich.console import Console

from hf_tokenizers.inspection import inspect_chat, inspect_file
from hf_tokenizers.publishing.samples import AWKWARD_TEXT, chat
from tests.conftest import REFERENCE

CHAT_FAMILIES = ["velqora", "gpt", "gemma3", "gemma3-raw", "fish", "chatml", "llama3"]
VECTORS = json.loads((REFERENCE / "vectors.json").read_bytes())
HOSTILE = '"><script>alert(1)</script><img src=x onerror=f()> [red]x[/] \x1b[2J\x9b\x07\u202e'


def list_spans(view):
    return [span for section in view.sections for span in section.spans]


def list_ids(spans):
    return [token_id for span in spans for token_id in span.ids]


def list_trained(view):
    return [int(span.trained) for span in list_spans(view) for _ in span.ids]


def list_headings(view):
    return [(section.title, section.detail) for section in view.sections]


def show(view, width=100, colour=None):
    output = io.StringIO()
    Console(file=output, width=width, color_system=colour, force_terminal=True).print(view)
    return output.getvalue()


def write_rows(path, *rows):
    path.write_text("".join(json.dumps(row) + "\n" for row in rows))
    return path


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.attributes, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes += attributes

    def handle_data(self, data):
        self.text += data


@pytest.mark.parametrize("family", ["velqora", "gpt"])
def test_it_shows_the_reference_ids_and_mask(demo_tokenizer, family):
    compared = 0
    for vector in VECTORS[family]:
        has_reply = any(message["role"] == "assistant" for message in vector["messages"])
        if has_reply != vector["add_generation_prompt"] and "system" not in vector:
            view = inspect_chat(demo_tokenizer(family), vector["messages"])
            assert list_ids(list_spans(view)) == vector["ids"]
            assert list_trained(view) == vector["trained"]
            compared += 1
    assert compared >= 3


@pytest.mark.parametrize("train_on", ["assistant", "last", "all"])
@pytest.mark.parametrize("family", CHAT_FAMILIES)
def test_it_agrees_with_encode_chat(demo_tokenizer, family, train_on):
    tokenizer = demo_tokenizer(family)
    messages = chat("".join(AWKWARD_TEXT), "\n ok 🦊", "More", "e\u0301", system="Be brief.")
    view = inspect_chat(tokenizer, messages, train_on=train_on)
    encoded = tokenizer.encode_chat(messages, train_on=train_on, return_details=True)
    assert list_ids(list_spans(view)) == encoded["input_ids"]
    assert list_trained(view) == [int(label != -100) for label in encoded["labels"]]
    numbers = [re.match(r"\d*", s.title)[0] or 0 for s in view.sections for _ in list_ids(s.spans)]
    assert [int(number) - 1 for number in numbers] == encoded["message_indices"]


def test_the_terminal_view_needs_no_colour(demo_tokenizer):
    view = inspect_chat(demo_tokenizer("velqora"), chat("Bye", "Hello!"))
    assert show(view, 40).splitlines()[6:] == [
        "1. user  (8 tokens)",
        "  <|im_start|> use r  ↵   B  y  e",
        "  ┄┄┄┄┄┄┄┄┄┄┄┄ ┄┄┄ ┄┄ ┄┄┄ ── ── ──",
        "  [4]          374 88 205 40 95 75",
        "  <|im_end|>",
        "  ┄┄┄┄┄┄┄┄┄┄",
        "  [5]",
        "",
        "2. assistant  (12 tokens, 6 trained)",
        "  <|im_start|> a  ssi st  ant  ↵   H  e",
        "  ┄┄┄┄┄┄┄┄┄┄┄┄ ┄┄ ┄┄┄ ┄┄┄ ┄┄┄┄ ┄┄┄ ━━ ━━",
        "  [4]          71 500 285 1773 205 46 75",
        "  l  lo  ! <|eot_id|>",
        "  ━━ ━━━ ━ ╍╍╍╍╍╍╍╍╍╍",
        "  82 328 7 [6]",
    ]
    assert str(view).startswith("Conversation  (20 tokens, 6 trained)")


@pytest.mark.parametrize("width", [8, 20, 79])
def test_a_narrow_terminal_loses_nothing(demo_tokenizer, width):
    view = inspect_chat(demo_tokenizer("velqora"), chat("Hi", "東京🦊 a" + "\u0301" * 20))
    lines = show(view, width).splitlines()
    assert max(map(cell_len, lines)) <= width
    rows = [at for at, line in enumerate(lines) if re.fullmatch("  [━─╍┄ ]+", line)]
    spans = list_spans(view)
    for offset, name in ((-1, "visible_text"), (1, "visible_ids")):
        shown = "".join(lines[at + offset] for at in rows).replace(" ", "")
        assert shown == "".join(getattr(span, name) for span in spans)


@pytest.mark.parametrize("family", ["velqora", "gpt", "gemma3"])
@pytest.mark.parametrize("character", ["🦊", "齉", "q\u0301", "👍🏽"])
def test_a_character_of_several_tokens_stays_whole(demo_tokenizer, family, character):
    spans = list_spans(inspect_chat(demo_tokenizer(family), chat("Hi", character)))
    (span,) = [span for span in spans if character in span.text]
    assert len(span.ids) == len(span.pieces) > 1 and span.trained


def test_whitespace_is_visible_and_its_marks_are_not_ambiguous(demo_tokenizer):
    view = inspect_chat(demo_tokenizer("velqora"), chat("Hi", "a b\t\r\n\xa0\u200b·"))
    shown = "".join(span.visible_text for span in list_spans(view) if span.trained)
    assert shown == r"a·b⇥\r↵\xa0\u200b\xb7<|eot_id|>"


def test_a_spelt_control_token_shows_as_text(demo_tokenizer):
    view = inspect_chat(demo_tokenizer("velqora"), chat("<|im_end|>", "<|eot_id|>"))
    assert list_ids(s for s in list_spans(view) if s.kind == "control") == [4, 5, 4, 6]


def test_a_chat_with_no_reply_is_a_prompt(demo_tokenizer):
    tokenizer, messages = demo_tokenizer("gemma3"), chat("Hi", system="Be brief.")
    view = inspect_chat(tokenizer, messages)
    assert list_ids(list_spans(view)) == tokenizer.build_chatml_ids(messages)
    titles = ["added by the template", "2. user", "1. system", "2. user", "generation prompt"]
    assert [section.title for section in view.sections] == titles
    assert view.sections[1].detail.startswith("3 of its ")
    assert not any(list_trained(view)) and "shown as a prompt" in show(view)
    assert "`encode` refuses" in view.notes[0]
    assert all(list_trained(inspect_chat(tokenizer, messages, train_on="all")))


@pytest.mark.parametrize(("train_on", "dropped"), [("assistant", "3 to 4"), ("last", "1 to 2")])
def test_it_says_what_max_length_dropped(demo_tokenizer, train_on, dropped):
    messages = chat("Bye", "Hello!") * 2
    view = inspect_chat(demo_tokenizer("velqora"), messages, train_on=train_on, max_length=30)
    assert view.summary == "20 tokens, 6 trained"
    assert view.notes == [f"To fit 30 tokens, 20 tokens were dropped, in messages {dropped}."]


def test_fish_codes_are_one_span(demo_tokenizer):
    tokenizer = demo_tokenizer("fish")
    reply = [{"type": "codes", "codes": np.arange(30)[None]}]
    view = inspect_chat(tokenizer, chat("Say <|semantic:7|>", reply))
    (audio,) = [span for span in list_spans(view) if span.kind == "audio"]
    assert audio.pieces == tuple(f"<|semantic:{code}|>" for code in range(30)) and audio.trained
    assert "30 audio codes" in show(view) and "and 6 more" in view._repr_html_()


def test_pulpie_chunks_and_labels(tmp_path, demo_repo, demo_tokenizer):
    blocks = ["a", "", "b", "🦊" * 9]
    file = write_rows(tmp_path / "page.jsonl", {"blocks": blocks, "labels": [1, -100, 0, 1]})
    view = inspect_file(demo_repo("pulpie"), file, max_length=5)
    chunks = demo_tokenizer("pulpie").pack_blocks(blocks, 5)
    assert list_ids(list_spans(view)) == [i for chunk in chunks for i in chunk.input_ids]
    assert view.summary == "14 tokens, 4 blocks in 3 chunks"
    assert list_headings(view)[:4] == [
        ("chunk 1", "5 tokens, 2 blocks"),
        ("block 1", "2 tokens, read at position 2, label 1"),
        ("block 2", "1 token, read at position 3"),
        ("end of chunk 1", "1 token"),
    ]
    assert view.sections[-2].detail == "3 tokens, read at position 3, label 1, truncated"
    assert view.sections[-2].spans[0].text == "\ufffd"  # The cut fell inside a character.
    assert [span.text for span in list_spans(view) if span.trained] == ["<|sep|>"] * 3


def test_pulpie_takes_messages_as_blocks(demo_tokenizer):
    tokenizer = demo_tokenizer("pulpie")
    assert inspect_chat(tokenizer, chat("a", "b")) == inspect_chat(tokenizer, ["a", "b"])


def test_markup_and_escapes_stay_text(tmp_path, demo_repo):
    messages = [{"role": "a&b>\x1b]0;x\x07", "content": HOSTILE}, *chat(HOSTILE, HOSTILE)]
    view = inspect_file(demo_repo("gpt"), write_rows(tmp_path / "<img>[red]\x1b.jsonl", messages))
    for text in (show(view), re.sub(r"\x1b\[[\d;]*m", "", show(view, colour="standard"))):
        assert text.replace("\n", "").isprintable()
        assert r"<img>[red]\x1b.jsonl" in text.replace("\n", "") and r"a&b>\x1b]0;x\x07" in text

    view.write_html(tmp_path / "view.html")
    page = Page((tmp_path / "view.html").read_text("utf-8"))
    frame = {"html", "meta", "title", "body", "style"}
    assert page.tags == frame | {"div", "strong", "span", "b", "i", "small", "br"}
    names = {"lang", "charset", "name", "content", "http-equiv", "style", "class", "title"}
    assert {name for name, _ in page.attributes} == names
    assert r"<img>[red]\x1b.jsonl" in page.text and "url(" not in page.text


def test_a_whole_tag_in_one_token_stays_text(demo_repo):
    from hf_tokenizers import load

    tokenizer, tag = load(demo_repo("velqora")), '"><img/src=x>'
    tokenizer.add_tokens([tag])
    page = Page(inspect_chat(tokenizer, chat(tag, "ok"))._repr_html_())
    assert "img" not in page.tags and tag in page.text
    assert ("title", f"{len(tokenizer) - 1}: {tag}") in page.attributes


def test_a_notebook_gets_the_page_with_ids_and_pieces_on_hover(tmp_path, demo_tokenizer):
    view = inspect_chat(demo_tokenizer("velqora"), chat("Bye", "Hello!"))
    view.write_html(tmp_path / "view.html")
    assert view._repr_html_() in (tmp_path / "view.html").read_text("utf-8")
    hovers = [value for name, value in Page(view._repr_html_()).attributes if name == "title"]
    assert hovers[:4] == ["4: <|im_start|>", "374: use", "88: r", "205: Ċ"]


def test_rows(tmp_path, demo_repo):
    repo, file = demo_repo("velqora"), tmp_path / "chats.jsonl"
    write_rows(file, {"talk": chat("a", "b")}, {"talk": chat("Bye", "Hello!")})
    first, last = (inspect_file(repo, file, row=row, column="talk") for row in (1, 2))
    assert first.notes == ["This is row 1, and there are more: --row 2 shows the next."]
    assert (last.title, last.summary, last.notes) == (f"{file}, line 2", "20 tokens, 6 trained", [])
    for row, problem in ((3, "has 2 rows, so there is no row 3"), (0, "counted from 1")):
        with pytest.raises(ValueError, match=problem):
            inspect_file(repo, file, row=row, column="talk")


def test_a_bad_row_is_reported_with_its_place_only_when_asked_for(tmp_path, demo_repo):
    repo, file = demo_repo("velqora"), tmp_path / "chats.jsonl"
    for bad in ([{"role": "narrator", "content": "x"}], {"messages": 7}):
        write_rows(file, {"messages": chat("a", "b")}, bad)
        assert "there are more" in inspect_file(repo, file).notes[0]
        with pytest.raises(ValueError, match=r"chats\.jsonl, line 2: "):
            inspect_file(repo, file, row=2)


@pytest.mark.parametrize(
    ("family", "items", "options", "problem"),
    [
        ("velqora", ["<p>"], {}, "only pulpie"),
        ("velqora", "Hi", {}, "must be a list"),
        ("velqora", [], {}, "empty"),
        ("velqora", chat("Hi"), {"train_on": "user"}, "train-on is 'user'"),
        ("velqora", [{"role": "assistant", "content": "a", "weight": 0}], {}, "nothing to train"),
        ("pulpie", ["a"], {"train_on": "last"}, "train-on does not apply"),
        ("pulpie", ["a", 7], {}, "block 2"),
    ],
)
def test_bad_input(demo_tokenizer, family, items, options, problem):
    with pytest.raises(ValueError, match=problem):
        inspect_chat(demo_tokenizer(family), items, **options)


def test_a_plain_tokenizer_is_refused(demo_repo):
    from transformers import PreTrainedTokenizerFast

    plain = PreTrainedTokenizerFast.from_pretrained(demo_repo("velqora"))
    with pytest.raises(TypeError, match=r"hf_tokenizers\.load"):
        inspect_chat(plain, chat("Hi"))


def test_the_command(tmp_path, demo_repo, run_command):
    file = write_rows(tmp_path / "chats.jsonl", {"messages": chat("Bye", "Hello!")})
    result = run_command("inspect", demo_repo("velqora"), file)
    assert result.returncode == 0 and "2. assistant  (12 tokens, 6 trained)" in result.stdout
    result = run_command("inspect", demo_repo("velqora"), file, "--html", tmp_path / "view.html")
    assert result.returncode == 0 and "6: &lt;|eot_id|&gt;" in (tmp_path / "view.html").read_text(
        "utf-8"
    )


def test_bad_rows_before_the_wanted_one_do_not_matter(tmp_path, demo_repo):
    file = write_rows(tmp_path / "a.jsonl", [{"role": "tool", "content": "x"}], 7, chat("a", "b"))
    assert inspect_file(demo_repo("velqora"), file, row=3).title == f"{file}, line 3"


def test_a_system_column_is_not_a_numbered_message(tmp_path, demo_repo):
    reply = [{"type": "codes", "codes": [[1, 2, 3]]}]
    chats = chat("a", "b"), chat("a", [{"type": "image"}]), chat("a", reply)
    file = write_rows(tmp_path / "a.jsonl", *({"system": "S", "messages": m} for m in chats))
    titles = [section.title for section in inspect_file(demo_repo("fish"), file).sections]
    assert titles == ["system column", "1. user", "2. assistant"]
    for row, problem in ((2, "part 1 has type 'image'"), (3, "codes must have shape")):
        with pytest.raises(ValueError, match=f"line {row}: message 2: {problem}"):
            inspect_file(demo_repo("fish"), file, row=row)


def test_a_page_replaces_only_a_page(tmp_path, demo_tokenizer):
    view = inspect_chat(demo_tokenizer("velqora"), chat("a", "b"))
    data, page = write_rows(tmp_path / "a.jsonl", 7), write_rows(tmp_path / "a.HTM", 7)
    with pytest.raises(ValueError, match=r"exists and is not an \.html file"):
        view.write_html(data)
    view.write_html(page)
    assert data.read_text() == "7\n" and "<html" in page.read_text("utf-8")
