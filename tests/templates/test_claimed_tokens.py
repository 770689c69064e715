"""A template may take apart its own tokens, and the markers in a reply, as it may any string."""

from contextlib import suppress

import pytest

from tests.templates.chats import reply, user
from tests.templates.corpus import SIMPLE
from tests.templates.engines import render_ours, render_stock

REPLY = [reply("<think>a < b</think>So.")]


@pytest.mark.parametrize(
    "expression",
    [
        *("eos_token[1:]", "eos_token[0] == '<'", "bos_token.startswith('<|')", "'<think' in text"),
        *("'<' in eos_token", "text.count('<')", "text.replace('<', '&lt;')", "text.split('<')"),
        *("eos_token.strip('<>')", "text.rpartition('</')", "text.removeprefix('<')"),
        *("'<|' + 'user|>' == '<|user|>'", "'<|user|>' in '<|%s|>' % 'user'"),
        *("text | striptags", "eos_token | urlencode", "eos_token.isascii()", "'%r' % text"),
        *("eos_token < 'a'", "['a', eos_token] | sort", "{'a': 1, eos_token: 2} | dictsort"),
        *("built == '<|assistant|>'", "built in ['<|assistant|>']", "'<|assistant|>' in built"),
        *("{'<|assistant|>': 1}[built]", "{built: 1}['<|assistant|>']", "{'<': 1}.get(text[0])"),
        *("'<|assistant|>' in {built: 1}", "(text | safe).split('</')", "{'a': text} | xmlattr"),
    ],
)
def test_it_gives_what_transformers_gives(expression):
    source = "{% set text = messages[0].content %}{% set built = '<|' + messages[0].role + '|>' %}"
    source += f"{{{{ {expression} }}}}"
    assert render_ours(source, REPLY) == render_stock(source, REPLY)


@pytest.mark.parametrize(
    "expression",
    ["eos_token in text", "text == eos_token", "text.endswith(eos_token)", "text in [eos_token]"],
)
def test_text_that_spells_a_token_is_not_taken_for_it(expression):
    source = f"{{% set text = messages[0].content %}}{{{{ {expression} }}}}"
    assert render_ours(source, [user("<|eos|>")]) == "False"


def test_an_option_cannot_complete_the_stub_of_a_token(load_template):
    ours, _ = load_template("{# <|secret|> #}{{ eos_token[:2] ~ mode }}" + SIMPLE)
    ids = ours.build_chatml_ids([user("Hi")], mode="secret|>")
    assert ours.convert_tokens_to_ids("<|secret|>") not in ids


@pytest.mark.parametrize(
    "expression",
    [
        "namespace(a=built)",
        "[namespace(a=built)]",
        "built.strip",
        "'{0.sep}'.format(joiner(built))",
    ],
)
def test_a_role_that_is_printed_inside_an_object_completes_no_token(load_template, expression):
    template = "{# <|secret|> #}{% set built = '<|' + messages[0].role + '|>' %}"
    ours, _ = load_template(f"{template}{{{{ {expression} if mode }}}}{SIMPLE}")
    with suppress(ValueError):
        ids = ours.build_chatml_ids([{"role": "secret", "content": "Hi"}], mode=True)
        assert ours.convert_tokens_to_ids("<|secret|>") not in ids
