"""Small chat templates, one for each way in which models write reasoning and tool calls."""

_TURNS = (
    "{% if tools %}<|im_start|>system\n{{ tools | tojson }}<|im_end|>\n{% endif %}"
    "{% for message in messages %}{% if message.role == 'assistant' %}"
    "<|im_start|>assistant\nREPLY<|im_end|>\n"
    "{% else %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\nOPENING{% endif %}"
)
_REASONING = (
    "{% if message.reasoning_content %}"
    "<think>\n{{ message.reasoning_content }}\n</think>\n\n{% endif %}"
)
_CONTENT = "{{ message.content or '' }}"
_EACH_CALL = "{% for call in message.tool_calls or [] %}{% set f = call.function %}"
_EACH_PAIR = "{% for key, value in f.arguments.items() %}"
_NEW_LINE = "{{ '\\n' if message.content or not loop.first }}"
_REPR = "{{ ([value] | string)[1:-1] }}"
_VALUE = "{{ value if value is string else value | tojson }}"


def chatml(reply, opening=""):
    return _TURNS.replace("REPLY", reply).replace("OPENING", opening)


def listing(opening, call, separator, closing):
    return (
        f"{_EACH_CALL}{{{{ {opening!r} if loop.first else {separator!r} }}}}{call}"
        f"{{{{ {closing!r} if loop.last }}}}{{% endfor %}}"
    )


def python_call(value):
    return (
        f"{{{{ f.name }}}}({_EACH_PAIR}{{{{ key }}}}={value}"
        "{{ ', ' if not loop.last }}{% endfor %})"
    )


TEMPLATES = {
    "json": chatml(
        f"{_REASONING}{_CONTENT}{_EACH_CALL}{_NEW_LINE}"
        '<tool_call>\n{"name": "{{ f.name }}", "arguments": {{ f.arguments | tojson }}}\n'
        "</tool_call>{% endfor %}"
    ),
    "json list": chatml(
        _CONTENT
        + listing(
            "[CALLS][",
            '{"tool": "{{ f.name }}", "input": {{ f.arguments | tojson }}, "id": "{{ call.id }}"}',
            ", ",
            "]",
        )
    ),
    "bare json": chatml(
        "{% if message.tool_calls %}{% set f = message.tool_calls[0].function %}"
        '{"name": "{{ f.name }}", "parameters": {{ f.arguments | tojson }}}'
        "{% else %}{{ message.content }}{% endif %}"
    ),
    "pairs": chatml(
        "<think>\n{{ message.reasoning_content or '' }}\n</think>\n\n"
        f"{_CONTENT}{_EACH_CALL}{_NEW_LINE}<tool_call>\n<use {{{{ f.name }}}}>\n{_EACH_PAIR}"
        f"<set {{{{ key }}}}>\n{_VALUE}\n</set>\n{{% endfor %}}</use>\n</tool_call>{{% endfor %}}",
        opening="<think>\n",
    ),
    "typed pairs with no tokens": chatml(
        f'{_CONTENT}{_EACH_CALL}<run tool="{{{{ f.name }}}}">{_EACH_PAIR}'
        f'<{{{{ key }}}} is="{{{{ "text" if value is string else "json" }}}}">{_VALUE}'
        "</{{ key }}>{% endfor %}</run>{% endfor %}"
    ),
    "python": chatml(_CONTENT + listing("<|calls|>[", python_call(_REPR), ", ", "]<|done|>")),
    "python with no escapes": chatml(
        _CONTENT
        + listing(
            "<|calls|>[",
            python_call("""{{ "'" ~ value ~ "'" if value is string else value | tojson }}"""),
            ", ",
            "]<|done|>",
        )
    ),
    "tags made of tokens": (
        "{% if tools %}<|in|>tools<|then|>{{ tools | tojson }}<|stop|>{% endif %}"
        "{% for message in messages %}<|in|>turn of {{ message.role }}<|then|>"
        "{% if message.reasoning_content %}"
        "<|in|>plan<|then|>{{ message.reasoning_content }}<|out|>plan<|then|>{% endif %}"
        f"{_CONTENT}{_EACH_CALL}<|in|>use<|then|>{{{{ f.name }}}}{_EACH_PAIR}"
        "<|in|>set {{ key }}<|then|>"
        f"{_VALUE}<|out|>set<|then|>{{% endfor %}}<|out|>use<|then|>{{% endfor %}}<|stop|>"
        "{% endfor %}{% if add_generation_prompt %}<|in|>turn of assistant<|then|>{% endif %}"
    ),
    "channels": (
        "{% if tools %}<|start|>system<|message|>{{ tools | tojson }}<|end|>{% endif %}"
        "{% for message in messages %}{% if message.role != 'assistant' %}"
        "<|start|>{{ message.role }}<|message|>{{ message.content }}<|end|>{% else %}"
        "{% if message.reasoning_content %}<|start|>assistant<|channel|>notes<|message|>"
        "{{ message.reasoning_content }}<|end|>{% endif %}"
        "{% if message.tool_calls %}{% set f = message.tool_calls[0].function %}"
        "<|start|>assistant for=tools.{{ f.name }}<|channel|>work json<|message|>"
        "{{ f.arguments | tojson }}<|call|>"
        "{% else %}<|start|>assistant<|channel|>answer<|message|>{{ message.content }}<|return|>"
        "{% endif %}{% endif %}{% endfor %}"
        "{% if add_generation_prompt %}<|start|>assistant{% endif %}"
    ),
}
WITHOUT_CALLS = chatml(_REASONING + _CONTENT)
# A reply is several messages. One token ends them all, so only the model's EOS ends the reply.
ONE_END_TOKEN = (
    "{% if tools %}<|open|>system<|say|>{{ tools | tojson }}<|shut|>{% endif %}"
    "{% for message in messages %}{% if message.reasoning_content %}"
    "<|open|>{{ message.role }}<|muse|>{{ message.reasoning_content }}<|shut|>{% endif %}"
    "{% if message.content %}<|open|>{{ message.role }}<|say|>{{ message.content }}<|shut|>"
    "{% endif %}{% if message.tool_calls %}<|open|>{{ message.role }}<|act|>"
    f"{_EACH_CALL}"
    "<|use|>{{ f.name }}<|with|>{{ f.arguments | tojson }}<|used|>{% endfor %}<|wait|>{% endif %}"
    "{% endfor %}{% if add_generation_prompt %}<|open|>assistant{% endif %}"
)
