"""A template reaches nothing that transformers' sandbox forbids, and nothing of our types."""

import ast
from copy import deepcopy

import pytest

from hf_tokenizers.runtime.chat_filters import TaggedHtml
from hf_tokenizers.runtime.chat_guards import WatchedData, WatchedText
from hf_tokenizers.runtime.chat_plain_objects import PlainLoop, PlainNamespace
from hf_tokenizers.runtime.chat_sandbox import Sandbox
from hf_tokenizers.runtime.chat_template import ChatTemplate
from tests.templates.chats import TIDE, TOOLS
from tests.templates.engines import agree, render_ours, render_stock

ARGUMENTS = "messages[1].tool_calls[0].function.arguments"
VALUES = (
    *("messages", "messages[0]", "messages[0].content", "(messages[0].content ~ '!')", "eos_token"),
    *("(messages[0].content | safe)", ARGUMENTS, f"{ARGUMENTS}.keys()", "tools[0]", "nothing"),
    *("messages[0].nothing", "namespace(a=1)", "namespace", "dict", "strftime_now", "lipsum"),
    *("messages[0].content.strip", "messages[0].content.format", f"{ARGUMENTS}.get", "self"),
    *("(messages | select)", "(messages | map('string'))", "(messages | reverse)", "range"),
)
OUR_TYPES = (WatchedText, WatchedData, TaggedHtml, PlainLoop, PlainNamespace, Sandbox)
NAMES = sorted(
    {name for kind in (*OUR_TYPES, list) for name in dir(kind)}
    | {"__globals__", "__self__", "__func__", "__wrapped__", "__mro__", "mro", "gi_frame"}
    | {"gi_code", "func", "args", "keywords", "environment", "context", "cache_clear"}
)


def check(source, **options):
    ours = render_ours(source, TIDE, TOOLS, **options)
    stock = render_stock(source, deepcopy(TIDE), deepcopy(TOOLS), **options)
    assert agree(ours, stock), (ours, stock)
    return ours


@pytest.mark.parametrize("value", VALUES)
@pytest.mark.parametrize(
    "look_up", ["v[name]", "v | attr(name)", "[v] | map(attribute=name) | first"]
)
def test_each_value_has_the_attributes_that_it_has_in_transformers(value, look_up):
    loop = f"{{% for name in names if ({look_up}) is defined %}}{{{{ name }}}} {{% endfor %}}"
    check(f"{{% set v = {value} %}}{loop}", names=NAMES)


@pytest.mark.parametrize("form", ["v.NAME", "v['NAME']"])
def test_the_inline_look_ups_too(form):
    names = [name for name in NAMES if name not in dir(Sandbox) or name.startswith("__")]
    tests = "".join(f"{{{{ '{n} ' if {form.replace('NAME', n)} is defined }}}}" for n in names)
    values = f"[messages[0], messages[0].content, {ARGUMENTS}, namespace(a=1), {{'_a': 1}}]"
    assert "items" in check(f"{{% for v in {values} %}}{tests}{{% endfor %}}")


@pytest.mark.parametrize("name", sorted({*dir(PlainLoop), "cycle", "depth", "_iterator"}))
def test_the_attributes_of_loop(name):
    check(f"{{% for m in messages %}}{{{{ loop.{name} is defined }}}}{{% endfor %}}")


@pytest.mark.parametrize(
    "source",
    [
        # Changing what was given
        *("{{ messages.append(1) }}", "{{ messages[0].pop('role') }}", "{{ tools[0].clear() }}"),
        *(f"{{{{ {ARGUMENTS}.update(a=1) }}}}", f"{{{{ {ARGUMENTS}.setdefault('a') }}}}"),
        *("{% set m = messages[0] %}{% set m.role = 1 %}", "{% set messages.a %}x{% endset %}"),
        "{% set m = messages[0] %}{% set m.role, b = 1, 2 %}",
        "{% for m in messages %}{% set loop.index0 = 5 %}{% endfor %}",
        "{% set text = messages[0].content %}{% set text.origin = none %}",
        # Namespaces
        *("{{ namespace(a=1) }}", "{{ namespace({1: 2})[1] }}"),
        "{% set ns = namespace(self=1, items=2) %}{{ ns.self }}{{ ns.items }}{{ ns['items'] }}",
        "{{ namespace(get=range).get(3) }}{{ namespace(strip=range).strip(3) }}",
        "{{ namespace(get=messages.append).get(3) }}",
        "{{ namespace(_loop_vars=1).a }}",
        # Formats, which look attributes up by themselves
        *(
            "{{ '{0.__class__}'.format(messages) }}",
            "{{ '{0.origin}'.format(messages[0].content) }}",
        ),
        "{{ (messages[0].content ~ '{0.__class__.__name__}').format(1) }}",
        "{{ (messages[0].content ~ '{a.__class__.__name__}').format_map({'a': 1}) }}",
        "{{ ((messages[0].content ~ '{0.__class__.__name__}') | safe).format(1) }}",
        "{{ ('{0.__class__.__name__}' | attr('format'))(1) }}",
        "{{ namespace(strip='{0.__class__.__name__}'.format).strip(1) }}",
        "{{ ('{0.__class__.__name__}' | safe).format(1) }}",
        "{{ '{0.untagged}'.format(tools[0]) }}",
        # The names in the generated code
        *("{{ environment }}{{ context }}{{ missing_keys }}{{ to_text }}{{ output }}{{ t_1 }}",),
        *("{{ pay_for_loop([], -9) }}", "{{ add(1, 2) }}", "{{ self.environment.add(1, 2) }}"),
        "{% set type = 1 %}{% set isinstance = 2 %}{% set dict = 3 %}{{ messages[0].role }}",
        "{% macro f(type, output, str) %}{{ type.a }}{{ output }}{% endmacro %}{{ f({}, 2, 3) }}",
        "{% macro f() %}{{ kwargs }}{% endmacro %}{{ f(context=1, function=2, self=3) }}",
        # Other templates, and the limits of transformers itself
        *("{% include 'a' %}", "{% import 'os' as os %}", "{% extends 'a' %}"),
        *("{{ range(100001) | length }}", "{{ nothing() }}", "{{ nothing.strip() }}"),
        "{% block a %}x{{ messages[0].content }}{% endblock %}{{ self.a() }}",
        # Places where Python forbids `:=`, or reads it otherwise
        "{% macro f(a=messages[0].role.strip()) %}{{ a }}{% endmacro %}{{ f() }}",
        "{% for m in messages if m.role.strip() == 'user' %}{{ m.content }}{% endfor %}",
        "{{ messages[messages[0].a | d(1):messages[0].b | d(2)] | length }}",
        "{% call messages[0].get('a') %}x{% endcall %}",
    ],
)
def test_it_does_what_transformers_does(source):
    check(source)


@pytest.mark.parametrize(
    "source",
    [
        "{{ namespace(_a=1) }}",
        "{{ namespace({'__class__': 1}).a }}",
        "{% set ns = namespace() %}{% set ns._a = 1 %}",
        "{% set ns = namespace() %}{% set ns.__dict__ = {} %}",
        "{% set ns = namespace() %}{% set ns.__class__ %}x{% endset %}",
        "{% set ns = namespace() %}{% set ns.__class__, a = 1, 2 %}",
        "{% set ns = namespace() %}{% set ns._＿dict__ = 1 %}",
    ],
)
def test_a_namespace_holds_no_private_name_although_it_can_in_older_transformers(source):
    assert "cannot hold the name" in str(render_ours(source, TIDE, TOOLS))


@pytest.mark.parametrize(
    "text", ["'", '"', "\\", "\n", "\r", "\x00", "'] + injected + ['", "{injected}", "'''", "é"]
)
def test_a_string_stays_a_string_in_the_generated_code(text, monkeypatch):
    sources = []
    compile_python = Sandbox._compile

    def record(sandbox, source, filename):
        sources.append(source)
        return compile_python(sandbox, source, filename)

    monkeypatch.setattr(Sandbox, "_compile", record)
    uses = "{{ m[S] }}{{ S in m }}{{ m.get(S) }}{{ m.role.strip(S) + S }}{{ {S: 1}[S] ~ S == S }}"
    source = "{% set m = messages[0] %}" + uses.replace("S", repr(text))
    ChatTemplate(source)
    names = {node.id for node in ast.walk(ast.parse(sources[0])) if isinstance(node, ast.Name)}
    assert "injected" not in names
    assert isinstance(check(source), str)


@pytest.mark.parametrize(
    "name", ["class", "None", "é", "ª", "＿＿class＿＿", "_＿dict__", "ｐｏｐ"]
)
def test_a_name_that_python_would_read_as_another(name):
    check(f"{{{{ messages[0].{name} }}}}{{{{ namespace().{name} }}}}")
    if not name.startswith("_"):
        check(f"{{% set ns = namespace() %}}{{% set ns.{name} = 1 %}}{{{{ ns.{name} }}}}")
    check(f"{{% for m in messages %}}{{{{ loop.{name} }}}}{{% endfor %}}")
    check(f"{{{{ dict({name}=1) }}}}{{{{ messages[0].{name}() }}}}")


@pytest.mark.parametrize("target", ["tool.type", "tool.type, other"])
def test_a_block_cannot_change_a_dict_although_it_can_in_transformers(target):
    source = f"{{% set tool = tools[0] %}}{{% set {target} %}}xy{{% endset %}}"
    assert "non-namespace" in str(render_ours(source, TIDE, TOOLS))
