"""Reasoning inside a reply's text, and delimiters that a reply only mentions."""

import pytest

from tests.templates.chats import reply, user
from tests.templates.corpus import SIMPLE
from tests.templates.reference import list_trained

MENTIONS = [
    "Use the tag </think> to close it.",
    "Open with <think> and close with </think>.",
    'It ends at "</think>", or `</think>`.',
    "Write <think>...</think> first, or `<think></think>`.",
    "The tag (</think>) is **</think>** in bold.",
    "Like so:\n```\n<think>\nHm.\n</think>\n```\nThat is all.",
    "用标签</think>来结束。",
    "以<think>开始、以</think>结束。",
    "最後に、</think>を書きます。",
    "ใช้แท็ก</think>เพื่อปิด",
]
# It cuts at delimiters that are no tokens of its vocabulary.
CUTTING = SIMPLE.replace("m.content", "m.content.split('</th' 'ink>')[-1]")
CHANNEL = SIMPLE.replace(
    "{{ m.content }}",
    "{{ '<|channel>thought\n' + m.reasoning_content + '<channel|>'"
    " if m.reasoning_content and loop.last }}{{ m.content.split('<channel|>')[-1] }}",
)


@pytest.mark.parametrize("text", MENTIONS)
@pytest.mark.parametrize("has_tokens", [True, False])
def test_a_mention_stays_text_and_loses_nothing(own, load_template, text, has_tokens):
    ours, stock = own("agent") if has_tokens else load_template(CUTTING)
    messages = [user("How?"), reply(text), user("Thanks.")]
    expected = stock.render([messages[0], reply("@"), messages[2]], True).replace("@", text)
    delimiters = {stock.backend.token_to_id(token) for token in ("<think>", "</think>")}
    for _ in range(3):  # The third time, the layout is a kept one.
        prompt = ours.build_chatml_ids(messages)
        assert stock.decode(prompt) == expected
        assert delimiters.isdisjoint(prompt)
        assert list_trained(stock, ours.encode_chat(messages[:2])) == [f"{text}<|im_end|>"]


@pytest.mark.parametrize(
    "text",
    [
        *("<think>Add.</think>4", "Add.\n</think>\n4", "Add.</think>4", "<think> Add. </think>4"),
        *("**Add.**</think>4", "Add. 2 *</think>4"),
        *("<think>Add.相加</think>四", "Add.相加。</think>四", "Add.相加</think>\n\n四"),
    ],
)
def test_real_reasoning_is_still_the_templates_to_cut(own, text):
    ours, stock = own("agent")
    messages = [user("2+2?"), reply(text), user("Sure?")]
    assert ours.encode_chat(messages[:2])["input_ids"] == stock.encode(messages[:2])
    assert ours.build_chatml_ids(messages) == stock.encode(messages, True)
    assert "Add." not in stock.decode(ours.build_chatml_ids(messages))


@pytest.mark.parametrize(
    "text",
    [
        "<think>\nSee </think> and <think>.</think>\n\nFour",
        "<think>See `</think>` and `<think>` tags.</think>Four",
        "See what <think> means.</think>\n\nFour",
        "See <think>.</think>Four",
        "<think>See用</think>结束。</think>四",
    ],
)
def test_a_mentioned_opening_does_not_hide_the_real_closing(own, text):
    ours, stock = own("agent")
    history = [user("2+2?"), reply(text), user("Sure?")]
    assert ours.build_chatml_ids(history) == stock.encode(history, True)
    assert "See" not in stock.decode(ours.build_chatml_ids(history))


def test_a_mention_inside_reasoning_or_after_it(own):
    ours, stock = own("agent")
    thought, answer = "Is it </think> or not?", "Write </think> last."
    expected = [f"<think>{thought}</think>{answer}<|im_end|>"]
    closing = stock.backend.token_to_id("</think>")
    inline = reply(f"<think>\n{thought}\n</think>\n{answer}")
    for message in (inline, reply(answer, reasoning_content=thought)):
        row = ours.encode_chat([user("How?"), message])
        assert list_trained(stock, row) == expected
        assert row["input_ids"].count(closing) == 1


def test_reasoning_between_a_formats_own_delimiters(load_template):
    ours, stock = load_template(CHANNEL)
    messages = [user("2+2?"), reply("<|channel>thought\nAdd.<channel|>4"), user("Sure?")]
    assert ours.build_chatml_ids(messages) == stock.encode(messages, True)
    expected = stock.encode([messages[0], reply("4", reasoning_content="Add.")])
    assert ours.encode_chat(messages[:2])["input_ids"] == expected


def test_reasoning_in_a_first_text_part_goes_to_its_field(load_template):
    ours, stock = load_template(CHANNEL)
    parts = [{"type": "text", "text": "<think>Add.</think>4"}]
    expected = stock.encode([user("2+2?"), reply("4", reasoning_content="Add.")])
    assert ours.encode_chat([user("2+2?"), reply(parts)])["input_ids"] == expected


@pytest.mark.parametrize("earlier", ["Yes.", "Use </think> here."])
def test_a_late_reply_with_its_own_delimiters_gets_a_row(load_template, earlier):
    ours, stock = load_template(CHANNEL)
    thinking = reply("<|channel>thought\nAdd.<channel|>4")
    messages = [user("Hi"), reply(earlier)] * 9 + [user("2+2?"), thinking, user("So?"), reply("So")]
    first, _ = ours.encode_turns(messages)["input_ids"]
    assert first == stock.encode([*messages[:-3], reply("4", reasoning_content="Add.")])


@pytest.mark.integration
@pytest.mark.parametrize("name", ["qwen3", "deepseekv3", "deepseek_r1_distill", "glm4moe"])
def test_a_mention_on_vendors_templates(vendor, name):
    ours, stock = vendor(name)
    messages = [user("How?"), reply(MENTIONS[0]), user("Thanks.")]
    expected = stock.render([messages[0], reply("@@"), messages[2]], True)
    assert stock.decode(ours.build_chatml_ids(messages)) == expected.replace("@@", MENTIONS[0])
    assert MENTIONS[0] in list_trained(stock, ours.encode_chat(messages[:2]))[0]


@pytest.mark.integration
@pytest.mark.parametrize("name", ["gemma4", *(f"gemma4_v{n}" for n in range(2, 11))])
def test_an_old_thought_channel_is_left_out_as_the_vendor_does(vendor, name):
    ours, stock = vendor(name)
    messages = [user("2+2?"), reply("<|channel>thought\nAdd.\n<channel|>4"), user("Sure?")]
    prompt = ours.build_chatml_ids(messages)
    assert prompt == stock.encode(messages, True)
    assert "Add." not in stock.decode(prompt)
