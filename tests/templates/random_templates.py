"""Seeded random templates. The grammar knows each expression's type, so that most of them render.

In a rule, `$text` stands for any expansion of the rules named `text`.
"""

# A rule cannot be split over lines.
# ruff: noqa: E501

import random
import re

TOKENS = ("<|im_start|>", "<|im_end|>", "<|bos|>", "<|eos|>", "<|user|>", "<|assistant|>")
MARKERS = ("<think>", "</think>", "<tool_call>")


def split_rules(text):
    return [rule.strip() for rule in re.split(r" ¦ |\n", text) if rule.strip()]


# These end the recursion.
LEAVES = {
    "text": r"""
        m.content ¦ m['content'] ¦ m.content ¦ m.role ¦ messages[0].content ¦ messages[-1].content
        s ¦ ns.text ¦ $literal ¦ $literal ¦ bos_token ¦ eos_token ¦ mode ¦ c.function.name
        m.get('reasoning_content', '') ¦ ('<|' + m.role + '|>') ¦ ('<|%s|>' % m.role)
    """,
    "literal": r"""
        '' ¦ ' ' ¦ '\n' ¦ 'a' ¦ 'Hello' ¦ ', ' ¦ ' x\ty ' ¦ '"' ¦ '\\' ¦ 'é' ¦ '&' ¦ '12' ¦ 'user'
        '<|im_end|>' ¦ '<|im_start|>user\n' ¦ '<think>' ¦ '</think>' ¦ '<tool_call>'
        '<' ¦ '<|' ¦ '|>' ¦ '<think' ¦ '<b>' ¦ 'a <' ¦ '<|user|>' ¦ 'think>'
    """,
    "number": "0 ¦ 1 ¦ 2 ¦ 3 ¦ -1 ¦ 7 ¦ n ¦ ns.count ¦ (messages | length)",
    "small": "0 ¦ 1 ¦ 2 ¦ 3 ¦ 5 ¦ 12",
    "flag": "true ¦ false ¦ add_generation_prompt ¦ (m.role == 'user') ¦ ('tool_calls' in m)",
    "texts": "[] ¦ ['b', 'a', 'B'] ¦ ns.seen ¦ [m.content, s] ¦ (m.role, '<|im_end|>')",
    "object": "m ¦ c ¦ c.function ¦ c.function.arguments ¦ t ¦ t.function.parameters ¦ {}",
    "objects": "messages ¦ messages ¦ (tools or []) ¦ (m.tool_calls or []) ¦ messages[1:]",
    "any": "$text ¦ $number ¦ $object ¦ none ¦ 2.5 ¦ nothing ¦ m.nothing ¦ $texts ¦ $flag",
    "key": "'role' ¦ 'content' ¦ 'name' ¦ 'port' ¦ 'function' ¦ 'type' ¦ 'nothing'",
    "order": "== ¦ != ¦ < ¦ <= ¦ > ¦ >=",
    "kind": """
        defined ¦ undefined ¦ none ¦ string ¦ mapping ¦ iterable ¦ sequence ¦ number ¦ integer
        float ¦ boolean ¦ true ¦ false ¦ callable ¦ lower ¦ upper ¦ escaped
    """,
    "json": """
        false ¦ ensure_ascii=true ¦ indent=2 ¦ indent=0 ¦ indent='\\t' ¦ sort_keys=true ¦ true, 1
        separators=(',', ':') ¦ separators=[';', '='] ¦ indent=3, sort_keys=true ¦ indent=none
    """,
    "loop": """
        loop.index ¦ loop.index0 ¦ loop.revindex ¦ loop.revindex0 ¦ loop.first ¦ loop.last
        loop.length ¦ loop.previtem ¦ loop.nextitem ¦ loop.last ¦ loop.index ¦ loop.depth
        loop.depth0 ¦ loop.cycle('a', s) ¦ loop.changed(s) ¦ loop['index'] ¦ (loop | length)
    """,
    "block": "{{ $text }} ¦ {{ $any }} ¦ <|im_end|> ¦ word ¦ <|{{ m.role }}|> ¦ {{- $text -}}",
}
BRANCHES = {
    "text": r"""
        ($text + $text) ¦ ($text + $literal + $text) ¦ ($any ~ $any) ¦ ($text * $small)
        ($text if $flag else $text) ¦ ($text or $text) ¦ ($text and $text)
        $text[$number:] ¦ $text[:$number] ¦ $text[$number:$number] ¦ $text[::-1] ¦ $text[::2]
        ($text ~ 'ab')[$small % 2] ¦ $text.strip() ¦ $text.lstrip() ¦ $text.rstrip('\n')
        $text.strip($text) ¦ $text.lstrip($literal) ¦ $text.rstrip($literal)
        $text.upper() ¦ $text.lower() ¦ $text.title() ¦ $text.capitalize() ¦ $text.swapcase()
        $text.casefold() ¦ $text.center(9) ¦ $text.ljust($small, '.') ¦ $text.rjust($small)
        $text.zfill($small) ¦ $text.expandtabs(2) ¦ $text.replace($literal, $text)
        $text.replace($text, $literal, $number) ¦ $text.removeprefix($text)
        $text.removesuffix($literal) ¦ $text.join($texts) ¦ $text.split($needle)[0]
        $text.split($needle)[-1] ¦ $text.partition($needle)[$small % 3]
        $text.rpartition($needle)[$small % 3] ¦ '{}: {}'.format($any, $text)
        '{a!r}{b:>6}'.format(a=$any, b=$text) ¦ '{0[role]}'.format(m) ¦ '<|{}|>'.format(m.role)
        '{role}'.format_map(m) ¦ ('%s-%s' % ($any, $text)) ¦ ('%r' % ($any,))
        ('%5s|%-4d' % ($text, $number)) ¦ ('%(role)s' % m) ¦ ('%s %s' | format($any, $text))
        ($any | string) ¦ ($any | trim) ¦ ($text | trim($literal)) ¦ ($any | upper) ¦ ($text | lower)
        ($text | title) ¦ ($text | capitalize) ¦ ($text | center($small)) ¦ ($text | indent)
        ($text | indent($small, true, true)) ¦ ($text | indent($literal)) ¦ ($text | reverse)
        ($text | truncate(9)) ¦ ($text | truncate(5, true, '', 0)) ¦ ($text | wordwrap(7))
        ($any | replace($literal, $any)) ¦ ($text | replace($text, $text, 1)) ¦ ($text | striptags)
        ($text | urlencode) ¦ ($any | pprint) ¦ ($any | default($text, true) | string)
        (nothing | d($text)) ¦ ($texts | join) ¦ ($texts | join($text)) ¦ ($text | join('.'))
        ($objects | join(', ', attribute=$key)) ¦ ($texts | first | string)
        ($texts | last | string) ¦ ($texts | min | string) ¦ ($texts | max | string)
        ($text | first | string) ¦ ($text | last | string) ¦ ($number | filesizeformat)
        ($data | tojson) ¦ ($data | tojson) ¦ ($data | tojson($json)) ¦ ($data | tojson($json))
        ($text | safe) ¦ ($any | e) ¦ ($text | escape) ¦ ($text | forceescape)
        wrap($any) ¦ wrap($text, after=$text) ¦ ($object[$key] | string) ¦ strftime_now('%Y')
        ($object.get($key, $text) | string) ¦ $text.translate({97: 'b', 60: '('})
    """,
    "needle": "' ' ¦ '\\n' ¦ '</think>' ¦ '<' ¦ '|' ¦ 'e' ¦ '<|' ¦ ($text or ',') ¦ eos_token",
    "number": """
        ($number + $number) ¦ ($number - 1) ¦ ($number + 1) ¦ ($number * $number) ¦ ($number % 3)
        ($number // 2) ¦ ($small ** 2) ¦ (-$number) ¦ (+$number) ¦ ($text | length)
        ($texts | count) ¦ ($object | length) ¦ ($text | int) ¦ ($text | wordcount)
        ($number | abs) ¦ (($number / 3) | round | int) ¦ ($text | float | int)
        ([$number, $number] | sum) ¦ $text.count($text) ¦ $text.find($text) ¦ $text.rfind($literal)
        $text.find($needle, 1) ¦ $texts.count($text) ¦ ($texts | map('length') | sum)
    """,
    "flag": """
        ($text $order $text) ¦ ($text == $literal) ¦ ($any == $any) ¦ ($any != $any)
        ($number $order $number $order $number) ¦ ($text <= $text in $text) ¦ ($text in $text)
        ($literal in $text) ¦ ($text not in $texts) ¦ ($key in $object) ¦ ($text in $object)
        ($literal in $texts) ¦ ($text in ['a', '<', 'user']) ¦ (not $any) ¦ ($flag and $flag)
        ($flag or $flag) ¦ ($any is $kind) ¦ ($any is not $kind) ¦ ($number is odd)
        ($number is even) ¦ ($number is divisibleby 2) ¦ ($text is eq($text)) ¦ ($text is lt($text))
        ($text is in($text)) ¦ ($any is sameas none) ¦ ($text | length > 0) ¦ ($texts | length == 0)
        $text.startswith($text) ¦ $text.startswith($literal) ¦ $text.endswith($literal)
        $text.startswith(('<', 'H')) ¦ $text.isdigit() ¦ $text.isspace() ¦ $text.isalpha()
        $text.islower() ¦ $text.isascii() ¦ $text.isprintable() ¦ ($text is filter)
    """,
    "texts": """
        [$text, $text] ¦ [$text, $literal, $text] ¦ (($texts | list) + [$text]) ¦ ($texts * 2)
        $texts[1:] ¦ $texts[::-1] ¦ $text.split() ¦ $text.split($needle) ¦ $text.split($needle, 1)
        $text.rsplit($needle, 1) ¦ $text.rsplit(none, 1) ¦ $text.splitlines()
        $text.splitlines(true) ¦ $text.split(sep=$needle, maxsplit=2) ¦ ($text | list)
        ($texts | sort) ¦ ($texts | sort(reverse=true, case_sensitive=true))
        ($texts | unique | list) ¦ ($texts | reverse | list) ¦ ($texts | select | list)
        ($texts | reject('eq', $text) | list) ¦ ($texts | select('in', $text) | list)
        ($texts | map('trim') | list) ¦ ($texts | map('upper') | list) ¦ ($texts | map('e') | list)
        ($texts | map('replace', $literal, $text) | list) ¦ ($objects | map('tojson') | list)
        (messages | map(attribute='content') | list) ¦ ($object | list) ¦ ($object.keys() | list)
        ($object.values() | map('string') | list) ¦ ($texts | batch(2, $text) | map('join') | list)
        ($texts | slice(2) | map('join', '-') | list) ¦ ($object | items | map('first') | list)
        ($object | dictsort | map('first') | list) ¦ ([$texts | list, ['z']] | sum(start=[]))
        (messages | groupby('role') | map(attribute='grouper') | list)
    """,
    "object": """
        {'role': $text, 'content': $data} ¦ {$text: $data} ¦ dict(name=$text, port=$number)
        dict($object, type=$text) ¦ $object.copy() ¦ dict($object.items()) ¦ dict.fromkeys($texts)
        ($objects | first | d({})) ¦ ($objects | last | d({}))
    """,
    "objects": """
        [$object, $object] ¦ ($objects + $objects) ¦ $objects[::-1] ¦ $objects[:$number]
        ($objects | selectattr('role', 'equalto', 'user') | list)
        ($objects | rejectattr($key, 'defined') | list) ¦ ($objects | selectattr($key) | list)
        (messages | sort(attribute='content')) ¦ (messages | unique(attribute='role') | list)
    """,
    "data": "$text ¦ $object ¦ $object ¦ $objects ¦ $texts ¦ $number ¦ none",
    "any": """
        $text ¦ $text ¦ $number ¦ $flag ¦ $texts ¦ $object ¦ $objects ¦ $object[$key] ¦ $texts[$number]
        $object[$text] ¦ $object.port ¦ $object.get($text) ¦ ($text if $flag) ¦ $text[$number]
        $text.nothing ¦ $object.items() ¦ $object.values() ¦ ($object | attr('role')) ¦ ($any + $any)
        ($object | dictsort) ¦ (messages | groupby('role')) ¦ range($small) ¦ ($object | xmlattr)
    """,
    "block": r"""
        {{ $text }} ¦ {{ $any }} ¦ {{ $flag }} ¦ {{ $text + $text }} ¦ {{ $literal + $any + $text }}
        {{ $any ~ $literal ~ $any }} ¦ $block$block ¦ $block $block$block ¦ {# note #}$block
        {% if $flag %}$block{% endif %} ¦ {%- if $any -%} $block {%- else %}$block{% endif %}
        {% if $flag %}$block{% elif $flag %}$block{% else %}$block{% endif %}
        {% for m in messages %}$round{% endfor %} ¦ {% for m in messages %}$round$round{% endfor %}
        {% for m in messages if $flag %}$round{% else %}$block{% endfor %}
        {% for m in messages | selectattr('content') %}$round{% endfor %}
        {% for m in messages | reverse %}$round{% endfor %}
        {% for s in $texts %}$round{% else %}$block{% endfor %} ¦ {% for s in $text[:4] %}$round{% endfor %}
        {% for n in range($small % 4) %}$round{% endfor %} ¦ {% for s in nothing %}$round{% endfor %}
        {% for c in m.tool_calls %}$round{% endfor %} ¦ {% for t in tools or [] %}$round{% endfor %}
        {% for s, v in $object.items() %}{{ s }}={{ v }}$round{% endfor %}
        {% for s, v in $object | items if v is $kind %}{{ v }}$round{% endfor %}
        {% for v in [$texts, [$texts]] recursive %}{{ v if v is string else loop(v) }}$round{% endfor %}
        {% set s = $text %}$block{{ s }} ¦ {% set n, s = $number, $text %}$block
        {% set s %}$block{% endset %}$block{{ s }} ¦ {% set s | trim %}$block{% endset %}{{ s }}
        {% set ns.text = ns.text + $text %}$block ¦ {% set ns.count = $number %}$block
        {% set ns.seen = ns.seen + [$text] %}$block ¦ {% set ns.text %}$block{% endset %}
        {% set ns.count, ns.text = $number, $text %} ¦ {% with s = $text %}$block{% endwith %}
        {% filter upper %}$block{% endfilter %} ¦ {% filter trim | indent(2) %}$block{% endfilter %}
        {% filter replace($literal, $text) %}$block{% endfilter %} ¦ {% filter e %}$block{% endfilter %}
        {% call(s) each($texts) %}$block{% endcall %} ¦ {% generation %}$block{% endgeneration %}
        {% macro local(s, n=2) %}$block{{ varargs }}{{ kwargs }}{% endmacro %}{{ local($text, 1, $any, k=$any) }}
        {{ countdown($small % 4, $text) }} ¦ {% raw %}{{ <|im_end|> }}{% endraw %}
        {% if $flag and $flag and $flag %}{{ raise_exception($text) }}{% endif %}
        {% set j = joiner($text) %}{{ j() }}$block{{ j() }} ¦ {{ cycler($text, $text).next() }}
        {{ namespace(a=$any) }}
    """,
    "round": """
        $block ¦ $block ¦ {{ $loop }}$block ¦ {% if $loop %}$block{% endif %} ¦ $block{{ $loop ~ $loop }}
        {% if $flag %}{% break %}{% endif %}$block ¦ {% if $loop %}{% continue %}{% endif %}$block
    """,
}
LEAVES = {name: split_rules(rules) for name, rules in LEAVES.items()}
BRANCHES = {name: split_rules(rules) for name, rules in BRANCHES.items()}

# Each name that the rules use has a value from the start.
OPENING = (
    "{% set m = messages[-1] %}{% set s = messages[0].content %}{% set n = 1 %}"
    "{% set ns = namespace(text='', count=0, seen=[]) %}"
)
DEFINITIONS = {
    r"\bc\b": "{% set c = (messages | selectattr('tool_calls') | first).tool_calls[0] %}",
    r"\bt\b": "{% set t = tools[0] %}",
    r"\bwrap\(": "{% macro wrap(v, after='<|im_end|>') %}[{{ v }}]{{ after }}{% endmacro %}",
    r"\beach\(": "{% macro each(all) %}{% for v in all %}{{ caller(v) }};{% endfor %}{% endmacro %}",
    r"\bcountdown\(": "{% macro countdown(k, v) %}{{ v + countdown(k - 1, v) if k }}{% endmacro %}",
}


def expand(name, depth, rng):
    is_leaf = name not in BRANCHES or (name in LEAVES and rng.random() >= depth / 2)
    rule = rng.choice((LEAVES if is_leaf else BRANCHES)[name])
    return re.sub(r"\$([a-z]+)", lambda found: expand(found[1], depth - 1, rng), rule)


def make_body(seed):
    rng = random.Random(seed)
    return expand("block", rng.choice((2, 3, 4, 5)), rng)


def complete(body):
    """A template that defines what `body` uses. It needs a chat with tools and a call."""
    definitions = [text for use, text in DEFINITIONS.items() if re.search(use, body)]
    return "".join([OPENING, *definitions, body, "{{ ns.text }}"])
