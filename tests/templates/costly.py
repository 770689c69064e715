"""Templates that would hang or fill the memory. Run as a program, it prints what each one costs."""

import json
import resource
import signal
import sys
import time

from tests.templates.chats import TIDE, TOOLS
from tests.templates.engines import render_ours

BIG = "{% set big = 'a ' * 400000 %}"
MANY = "{% set many = range(100000) | list %}"
# A million references to one long list.
WIDE = (
    "{% set ns = namespace(a=[range(50000) | list], b=[range(50000) | list]) %}"
    "{% for i in range(18) %}{% set ns.a = ns.a + ns.a %}{% set ns.b = ns.b + ns.b %}{% endfor %}"
)


def repeat(body, times=20000):
    return f"{{% for i in range({times}) %}}{body}{{% endfor %}}"


def double(first, step, use="ns.a | string | length", times=60):
    """Build two equal values, `ns.a` and `ns.b`, each twice as large at every step."""
    steps = "".join(f"{{% set {x} = {step.replace('X', x)} %}}" for x in ("ns.a", "ns.b"))
    return f"{{% set ns = namespace(a={first}, b={first}) %}}{repeat(steps, times)}{{{{ {use} }}}}"


EXPRESSIONS = (
    *("9 ** (9 ** 10)", "'a' * 3000000000", "3000000000 * [1]", "(1, 2) * 3000000000"),
    *("messages[0].content * 3000000000", "'a'.encode() * 3000000000", "('a' | safe) * 3000000000"),
    *("'a' | center(3000000000)", "'a'.ljust(3000000000)", "'a'.zfill(3000000000)"),
    *("'a'.encode().center(3000000000)", "(1).to_bytes(3000000000, 'big')"),
    *("'%3000000000s' % 'a'", "'%.2000000000f' % 1", "'%*s' % (2000000000, 'a')"),
    *("'%(a)2000000000s' % {'a': 1}", "'%-+ #0-+ #2000000000d' % 1", "'%2000000000s' | format(1)"),
    *("'%1.2000000000f' % 1", "'%2000000000.1f' % 1", "'%2000000000d'.encode() % 1"),
    *(
        "'{:2000000000}'.format(1)",
        "'{:{}}'.format(1, 2000000000)",
        "'{:{}}'.format(1, '2000000000')",
    ),
    *("'{:{a}}'.format(1, a=2000000000)", "'{a:{b}}'.format_map({'a': 1, 'b': 2000000000})"),
    *("'{:{}{}}'.format(1, 20000, 99999)", "'{:%>2000000000}'.format(1)"),
    *("['%2000000000s'] | format(1)", "strftime_now('%2000000000Y' * 9999)"),
    *("'a\\nb' | indent(3000000000)", "('\\n' * 90000) | indent('a' * 90000, blank=true)"),
    *("'\\t'.expandtabs(2000000000)", "('a' * 90000).replace('a', 'b' * 90000)"),
    *("('a' * 90000) | replace('', 'b' * 90000)", "('a' * 90000).translate({97: 'b' * 90000})"),
    *("(('a' * 90000) | safe).replace('a', 'b' * 90000)", "('a' * 90000).join('b' * 90000)"),
    *("(('a' * 90000) | safe).join('b' * 90000)", "range(90000) | join('b' * 90000)"),
    *("('a ' * 90000) | wordwrap(1, wrapstring='b' * 90000)", "lipsum(3000000000)"),
    *("lipsum(1, min=-3000000000, max=0) * 3000000000", "[1] | batch(3000000000, 0) | list"),
    *("[1] | slice(3000000000) | list", "[[1]] | tojson(indent=3000000000)"),
    *("range(90000) | list | tojson(separators=('a' * 90000, ':'))", "1 | round(-3000000000)"),
    *("1.5 | round(3000000000, 'ceil')", "([[1] * 9] * 40000) | sum(start=[])"),
    *("dict.fromkeys(range(90000), 'a' * 90000)", "[9 ** 4000] * 300000"),
    *("range(90000) | map('center', 900000) | list", "('a' * 900000).strip('b' * 900000 ~ 'a')"),
    *("range(90000) | select('in', range(90000) | list) | list", "('a' * 900000) | wordwrap(1)"),
    *(
        "range(90000) | map(attribute='a', default='a' * 90000) | list",
        "('f' * 900000) | int(base=16)",
    ),
    "range(90000) | map(attribute='real.' * 90000 ~ 'real') | list",
    "('a' * 900000).encode('punycode') * 3000000000",
)
COSTLY = {
    **{expression: f"{{{{ {expression} }}}}" for expression in EXPRESSIONS},
    "a constant in a statement": "{% if 9 ** (9 ** 10) %}{% endif %}",
    "a constant in an option": "{% autoescape 'a' | center(3000000000) %}{% endautoescape %}",
    "nested loops": repeat(repeat(repeat("", 99999), 99999), 99999),
    "nested loops with a filter": repeat("{% for j in range(99999) if false %}{% endfor %}"),
    "a loop over a loop": repeat("{% for j in range(99999) | select %}{% endfor %}"),
    "a macro that calls itself twice": (
        "{% macro f(n) %}{% if n %}{{ f(n - 1) }}{{ f(n - 1) }}{% endif %}{% endmacro %}{{ f(60) }}"
    ),
    "a recursive loop": (
        "{% for i in [1, 2] recursive %}{{ loop([1, 2]) if loop.depth < 60 }}{% endfor %}"
    ),
    "a recursive loop with a filter": MANY
    + "{% for i in many if i < 2 recursive %}{{ loop(many) if loop.depth < 60 }}{% endfor %}",
    "a sum that doubles": double("'a'", "X + X"),
    "a concatenation that doubles": double("messages[0].content", "X ~ X"),
    "a list that doubles": double("[1]", "X + X"),
    "a number that is squared": double("9", "X * X"),
    "a dump that doubles": double("'\"'", "X | tojson"),
    "a print that doubles": double("'\\\\'", "[X] | string"),
    "a block that doubles": "{% set ns = namespace(a='a') %}"
    + repeat("{% set ns.a %}{{ ns.a }}{{ ns.a }}{% endset %}", 60),
    **{
        f"{step} then {use}": double("1", step, use)
        for step in ("[X, X]", "dict(a=X, b=X)", "cycler(X, X).items", "{1: X, 2: X}.values()")
        for use in ("ns.a", "ns.a | tojson", "[ns.a] == [ns.b]")
    },
    "nested namespaces": double("1", "namespace(a=X, b=X)"),
    "nested arguments": "{% macro f(n) %}{{ f(n - 1, varargs, varargs) if n else {varargs: 1} }}"
    "{% endmacro %}{{ f(60) }}",
    "a tuple as a key": double("((1,) * 90000,)", "X + X", "{}[ns.a]", 18),
    "a deep list with indents": double(
        "range(90000) | list", "[X]", "ns.a | tojson(indent=4)", 150
    ),
    **{
        f"a wide list in {use}": f"{WIDE}{{{{ {use} }}}}"
        for use in (
            *("ns.a", "ns.a ~ ''", "ns.a | trim", "ns.a | tojson", "ns.a | join", "ns.a | pprint"),
            *("ns.a == ns.b", "ns.a < ns.b", "ns.a is eq(ns.b)", "ns.a is lower", "ns.a | e"),
            *("ns.a.count(ns.b[0])", "(ns.a + ns.b) | max", "(ns.a + ns.b) | sort | length"),
            *(
                "ns.b[0][:-1] + [0] in ns.a",
                "raise_exception(ns.a)",
                "{}[ns.a].a",
                "[] < ns.a <= ns.b",
            ),
        )
    },
    **{
        f"{use} again and again": BIG + MANY + repeat(f"{{% set x = {use} %}}")
        for use in (
            *("big[1:]", "big.split()", "big.strip('a ')", "'ab' in big", "big | trim('a ')"),
            *("big | list", "big | upper", "big.count('ab')", "big is lower", "many[1:]"),
            *(
                "-1 in many",
                "many | max",
                "many | sort",
                "many | select | list",
                "many.index(99999)",
            ),
            *("many | reject('number') | first", "many | unique | list", "many | reverse | list"),
            *("cycler(*many)", "dict.fromkeys(many)", "many == many[:]", "'a' in range(99999)"),
        )
    },
    "a long text written again and again": BIG + repeat("{{ big }}"),
    "a long list written again and again": MANY + repeat("{{ many }}"),
    "a long text in many variables": BIG + "{% set x = big.rstrip() %}" * 1500,
    "a text cut into characters": "{% set text = messages[0].content * 150000 %}"
    + repeat("{{ text[::-1] | length }}"),
    "lazy filters upon each other": MANY
    + "{% set ns = namespace(a=many) %}"
    + repeat("{% set ns.a = ns.a | select %}", 300)
    + "{{ ns.a | list | length }}",
}


def main():
    resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
    render_ours("", TIDE)
    for name in list(COSTLY)[int(sys.argv[1]) :]:
        signal.setitimer(signal.ITIMER_VIRTUAL, 5)  # It ends the process, even inside C code.
        memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        start = time.process_time()
        outcome = render_ours(COSTLY[name], TIDE, TOOLS)
        cost = {
            "outcome": str(outcome)[:100],
            "seconds": time.process_time() - start,
            "megabytes": (resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - memory) // 1024,
        }
        print(json.dumps(cost), flush=True)


if __name__ == "__main__":
    main()
