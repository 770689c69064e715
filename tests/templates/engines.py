"""One template through our engine and through transformers' environment, with no tokenizer."""

from transformers.utils.chat_template_utils import _compile_jinja_template

from hf_tokenizers.runtime.chat_budget import Budget
from hf_tokenizers.runtime.chat_sandbox import Surroundings
from hf_tokenizers.runtime.chat_spelling import TokenFinder
from hf_tokenizers.runtime.chat_tagged_text import Origin
from hf_tokenizers.runtime.chat_tagging import Tagger
from hf_tokenizers.runtime.chat_template import compile_template
from tests.templates.random_templates import MARKERS, TOKENS

SPECIAL = {"bos_token": "<|bos|>", "eos_token": "<|eos|>"}
ADDED = frozenset((*TOKENS, *MARKERS))
_NO_TOKENS = TokenFinder(())
_MARKERS = TokenFinder(MARKERS)


def render_stock(source, messages, tools=None, **options):
    """The text, or the error."""
    try:
        template = _compile_jinja_template(source)
        return template.render(messages=messages, tools=tools, **SPECIAL, **options)
    except Exception as error:
        return error


def render_ours(source, messages, tools=None, **options):
    """The text, or the error. Only a ValueError counts as a refusal."""
    try:
        template = compile_template(source, ADDED)
        tagger = Tagger(template, _NO_TOKENS)
        variables = {name: tagger.tag_setting(value) for name, value in options.items()}
        variables |= {name: template.spelling.claim(token) for name, token in SPECIAL.items()}
        variables["messages"] = [_tag(message, at, tagger) for at, message in enumerate(messages)]
        variables["tools"] = tools and list(map(tagger.tag_tool, tools))
        budget = Budget(len(messages), len(str([messages, tools])))
        pieces = template.render(variables, budget, Surroundings())
    except ValueError as error:
        return error
    return template.spelling.restore("".join(pieces))


def _tag(message, at, tagger):
    tagged = dict(message)
    tokens = _MARKERS if message["role"] == "assistant" else _NO_TOKENS
    for key in message.keys() & {"content", "reasoning_content", "name", "tool_call_id"}:
        tagged[key] = tagger.tag_text(message[key], Origin(at, "content"), tokens)
    if "tool_calls" in message:
        tagged["tool_calls"] = [_tag_call(call, at, tagger) for call in message["tool_calls"]]
    return tagged


def _tag_call(call, at, tagger):
    name = tagger.tag_text(call["function"]["name"], Origin(at, "call_name"), _NO_TOKENS)
    arguments = tagger.tag_object(call["function"]["arguments"], Origin(at, "tool_calls"))
    return call | {"function": {"name": name, "arguments": arguments}}


def agree(ours, stock):
    """The same text, or both refuse."""
    if isinstance(stock, Exception):
        return isinstance(ours, Exception)
    return ours == stock
