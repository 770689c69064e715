"""A costly template is refused quickly and at little memory, and a real one never is."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.templates.chats import TOOLS, call, calling, reply, result, user
from tests.templates.corpus import SIMPLE, read_own
from tests.templates.costly import COSTLY
from tests.templates.engines import render_ours, render_stock


def measure_all():
    """Each template's cost, from a process with limits. One that ends it is tried no further."""
    costs = []
    while len(costs) < len(COSTLY):
        command = [sys.executable, "-m", "tests.templates.costly", str(len(costs))]
        root = Path(__file__).parents[2]
        run = subprocess.run(command, cwd=root, capture_output=True, text=True, timeout=120)
        assert run.returncode <= 0, run.stderr
        costs += map(json.loads, run.stdout.splitlines())
        if run.returncode:
            costs.append({"outcome": "killed", "seconds": 5, "megabytes": 0})
    return dict(zip(COSTLY, costs, strict=True))


def is_cheap_refusal(cost):
    is_refused = cost["outcome"].endswith(("for a chat of this size", "which is for HTML"))
    return is_refused and cost["seconds"] < 3 and cost["megabytes"] < 300


@pytest.mark.skipif(sys.platform != "linux", reason="it limits memory as Linux does")
def test_costly_templates_are_refused_at_little_cost():
    faults = [f"{name}: {c}" for name, c in measure_all().items() if not is_cheap_refusal(c)]
    assert not faults, "\n".join(faults)


def test_a_long_range_that_is_left_early_costs_little():
    source = "{% for i in range(100000) %}{{ i ~ i ~ i ~ i }}{% if i > 2 %}{% break %}{% endif %}"
    source += "{% endfor %}"
    assert render_ours(source, []) == render_stock(source, [])


@pytest.mark.parametrize(
    "expression",
    [
        "text * 500",
        "text | indent(500)",
        "text.translate({98: 'c' * 500})",
        "([text] * 500) | join",
    ],
)
def test_a_kept_layout_is_no_way_around_the_budget(load_template, expression):
    ours, _ = load_template(f"{{% set text = messages[0].content %}}{{{{ {expression} }}}}{SIMPLE}")
    for _ in range(3):
        ours.build_chatml_ids([user("a")])
    with pytest.raises(ValueError, match="too much text"):
        ours.build_chatml_ids([user("b\n" * 10_000)])


def test_a_long_agent_chat_is_within_the_budget():
    messages = [user("Go.")]
    for number in range(1000):
        messages += [calling(call(number, port="Oban")), result("2m", number)]
    given = (read_own("agent"), [*messages, reply("Done.")], TOOLS * 50)
    assert render_ours(*given) == render_stock(*given)


def test_the_tools_may_be_written_for_every_question():
    source = "{% for m in messages if m == messages[-1] %}{{ tools | tojson }}{% endfor %}"
    given = (source, [user("Go on.")] * 500, TOOLS * 50)
    assert render_ours(*given) == render_stock(*given)


def test_a_template_that_would_take_long_to_compile_is_refused():
    assert "over 10,000 expressions" in str(render_ours("{{ a.b.c.d }}" * 6000, []))
