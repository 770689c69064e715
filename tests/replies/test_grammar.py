"""The grammar that is inferred is the one that a template spells out."""

from hf_tokenizers.assembly.replies.derivation import infer_grammar
from hf_tokenizers.assembly.replies.grammar import (
    KEY,
    NAME,
    BareOpening,
    CallText,
    ChannelOpening,
    LiteralArguments,
    Tags,
    TokenOpening,
    ValueForm,
)
from hf_tokenizers.assembly.replies.probes import ProbeWriter


def infer(tokenizer):
    return infer_grammar(ProbeWriter(tokenizer))


def test_reasoning_and_a_json_call_between_tokens(notation):
    grammar = infer(notation("json"))
    assert grammar.text.anchors == ("<|im_start|>assistant\n",)
    assert grammar.text.reasoning == Tags("<think>\n", "\n</think>\n\n")
    assert grammar.calls.opening == TokenOpening("<tool_call>")
    assert grammar.calls.text == CallText("", "<tool_call>\n", "\n</tool_call>", "\n", "")
    assert grammar.calls.closing_token == "</tool_call>"


def test_a_list_of_python_calls(notation):
    calls = infer(notation("python with no escapes")).calls
    assert calls.text == CallText("<|calls|>[", NAME, "", ", ", "]<|done|>")
    assert calls.arguments == LiteralArguments(Tags("(", ")"), quote="'", has_escapes=False)


def test_pairs_whose_tags_name_the_type(notation):
    arguments = infer(notation("typed pairs with no tokens")).calls.arguments
    assert [(form.tags.opening, form.holds) for form in arguments.values] == [
        (' is="text">', "text"),
        (' is="json">', "typed"),
    ]
    assert arguments.string_tags.closing == f"</{KEY}>"


def test_pairs_that_leave_the_type_to_the_schema(notation):
    arguments = infer(notation("pairs")).calls.arguments
    assert arguments.values == (ValueForm(Tags(">\n", "\n</set>"), "any"),)


def test_calls_that_no_token_opens(notation):
    assert infer(notation("bare json")).calls.opening == BareOpening("name", "parameters")
    assert infer(notation("channels")).calls.opening == ChannelOpening(
        address=" for=tools.",
        any_address=" for=",
        channel=Tags("<|channel|>", "<|message|>"),
        ending="<|message|>",
    )
