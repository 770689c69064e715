"""The two passes over a template's syntax tree before Jinja compiles it."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Literal

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from .chat_budget import CHARACTERS_PER_STEP
from .chat_inlining import as_term
from .chat_spelling import UNCLAIMED, Spelling

# What a template does with a string: writes it, looks for it in another, makes it part of what it
# looks for, or keeps it for later.
Use = Literal["written", "sought", "sought in part", "stored"]
# The methods, filters and tests that look for their first argument.
_SEARCHES = frozenset(
    (
        *("count", "endswith", "find", "index", "partition", "removeprefix", "removesuffix"),
        *("replace", "rfind", "rindex", "rpartition", "rsplit", "split", "startswith", "get"),
        *("strip", "lstrip", "rstrip", "trim", "eq", "equalto", "ne", "in"),
    )
)


class TokenClaimer:
    """Claims the tokens in the template's own strings."""

    def __init__(self, spelling: Spelling) -> None:
        self._spelling = spelling
        self.begins_tokens = False  # Whether some string ends with the start of a token.

    def visit(self, node: nodes.Node, use: Use = "stored") -> None:
        if isinstance(node, nodes.TemplateData):
            node.data = self._claim(node.data, "written")
        elif isinstance(node, nodes.Const) and isinstance(node.value, str):
            node.value = self._claim(node.value, use)
        for child in node.iter_child_nodes():
            self.visit(child, _find_use(child, node, use))

    def _claim(self, literal: str, use: Use) -> str:
        claimed = self._spelling.claim(literal)
        if use == "sought":  # Nothing will complete it.
            return claimed.replace(UNCLAIMED, "")
        # A lone "<" in a variable is more likely to be looked for than to be completed.
        shortest = 2 if use == "stored" else 1
        begun = self._spelling.claim_beginnings(claimed, shortest)
        if begun != claimed:
            self.begins_tokens = True
        return begun.replace(UNCLAIMED, "")


def list_searched_strings(tree: nodes.Template) -> Iterator[str]:
    """The constants that a template looks for inside other values, as in `'/no_think' in text`."""
    calls = tree.find_all(nodes.Call)
    needles = [_get_needle(call) for call in calls if getattr(call.node, "attr", "") != "get"]
    for comparison in tree.find_all(nodes.Compare):
        if comparison.ops[0].op in ("in", "notin"):
            needles.append(comparison.expr)
    for needle in needles:
        if isinstance(needle, nodes.Const) and isinstance(needle.value, str):
            yield needle.value


def list_compared_strings(tree: nodes.Template) -> Iterator[str]:
    """The constants that a template may compare with a whole text, as in `text == 'think'`."""
    for comparison in tree.find_all(nodes.Compare):
        keys = {node.attr for node in comparison.find_all(nodes.Getattr)}
        strings = {node.value for node in comparison.find_all(nodes.Const)}
        if (keys | strings).isdisjoint(("role", "type")):
            yield from (string for string in strings if isinstance(string, str))


def _find_use(child: nodes.Node, parent: nodes.Node, inherited: Use) -> Use:
    if isinstance(parent, (nodes.Compare, nodes.Operand)) or child is _get_needle(parent):
        return "sought"
    if isinstance(parent, nodes.Output):
        return "written"
    if inherited in ("sought", "sought in part"):
        if isinstance(parent, (nodes.Add, nodes.Concat, nodes.Mod, nodes.Call, nodes.Filter)):
            return "sought in part"
    elif isinstance(parent, (nodes.Add, nodes.Concat)):
        return "written"
    return inherited


def _get_needle(node: nodes.Node) -> nodes.Node | None:
    """What a call such as `text.split(needle)` looks for."""
    if isinstance(node, nodes.Call) and isinstance(node.node, nodes.Getattr):
        name = node.node.attr
    elif isinstance(node, (nodes.Filter, nodes.Test)):
        name = node.name
    else:
        return None
    if name in _SEARCHES and node.args:
        return node.args[0]
    return None


class OperatorRewriter(NodeTransformer):
    """Hands to our own functions what Jinja would compile to bare Python, where tags would be
    lost and no work counted."""

    def __init__(self, writes_html: bool) -> None:
        self._writes_html = writes_html

    def visit_For(self, node: nodes.For) -> nodes.Node:
        if node.recursive:
            if node.test:  # It also runs for the items that the body never sees.
                node.test = nodes.Or(_pay_for(node.test), node.test)
            return self._pay_in_body(node)
        steps = nodes.Const(_count_steps(node))
        self.generic_visit(node)
        node.iter = _call("pay_for_loop", node.iter, steps)
        return node

    def _pay_in_body(self, node: Any) -> nodes.Node:
        payment = _pay_for(node)
        self.generic_visit(node)
        node.body.insert(0, nodes.ExprStmt(payment, lineno=node.lineno))
        return node

    visit_Macro = visit_CallBlock = visit_Block = _pay_in_body

    def visit_Pair(self, node: nodes.Pair) -> nodes.Node:
        self.generic_visit(node)
        if not isinstance(node.key, nodes.Const):  # Hashing a tuple reads all of it.
            node.key = _call("pay_for_reading", node.key)
        return node

    def visit_Call(self, node: Any) -> nodes.Node:
        self.generic_visit(node)
        if node.dyn_args:
            node.dyn_args = _call("pay_for_loop", node.dyn_args, nodes.Const(1))
        if node.dyn_kwargs:
            node.dyn_kwargs = _call("pay_for_loop", node.dyn_kwargs, nodes.Const(1))
        return node

    visit_Filter = visit_Test = visit_Call

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        self.generic_visit(node)
        if not isinstance(node.arg, nodes.Slice):
            return node
        bounds = (node.arg.start, node.arg.stop, node.arg.step)
        return _call("take_slice", node.node, *(bound or nodes.Const(None) for bound in bounds))

    def visit_Output(self, node: nodes.Output) -> nodes.Node:
        """`{{ 'a' + b }}` becomes two outputs, so that no joined string is made."""
        outputs: list[nodes.Expr] = []
        for child in node.nodes:
            terms = _list_terms(child)
            if isinstance(child, nodes.Concat):
                outputs += child.nodes
            elif len(terms) > 1 and any(map(_is_string, terms)) and not self._writes_html:
                outputs += map(_mark_term, terms)
            else:
                outputs.append(child)
        node.nodes = outputs
        return self.generic_visit(node)

    def visit_Add(self, node: nodes.Add) -> nodes.Node:
        if _is_integer(node.right):  # Arithmetic, as on an index.
            return self.generic_visit(node)
        helper = "add_in_turn" if self._writes_html else "add"
        return _call(helper, *map(self.visit, _list_terms(node)))

    def visit_Sub(self, node: nodes.Sub) -> nodes.Node:
        if _is_integer(node.right):
            return self.generic_visit(node)
        return _call("subtract", self.visit(node.left), self.visit(node.right))

    def visit_Mul(self, node: nodes.Mul) -> nodes.Node:
        return _call("multiply", self.visit(node.left), self.visit(node.right))

    def visit_Pow(self, node: nodes.Pow) -> nodes.Node:
        return _call("raise_to_power", self.visit(node.left), self.visit(node.right))

    def visit_Mod(self, node: nodes.Mod) -> nodes.Node:
        return _call("modulo", self.visit(node.left), self.visit(node.right))

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        return _call("concat_values", *map(self.visit, node.nodes))

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        """`text | length > 0` holds for every text, so a kept layout need not ask its length."""
        self.generic_visit(node)
        measured = _get_measured(node.expr)
        if measured and len(node.ops) == 1 and node.ops[0].expr == nodes.Const(0):
            node.expr = _call("count_to_one", measured)
        return node


def _call(name: str, *arguments: nodes.Node) -> nodes.Call:
    """A call of a function that `chat_template.py` gives to the generated code."""
    line = arguments[0].lineno
    return nodes.Call(nodes.EnvironmentAttribute(name), [*arguments], [], None, None, lineno=line)


def _pay_for(node: nodes.Node) -> nodes.Call:
    return _call("pay_for_steps", nodes.Const(_count_steps(node), lineno=node.lineno))


def _count_steps(node: nodes.Node) -> int:
    characters = sum(len(str(constant.value)) for constant in node.find_all(nodes.Const))
    return 1 + sum(1 for _ in node.find_all(nodes.Node)) + characters // CHARACTERS_PER_STEP


def _get_measured(node: nodes.Node) -> nodes.Node | None:
    """The `value` of `value | length`."""
    if not isinstance(node, nodes.Filter) or node.name not in ("length", "count"):
        return None
    if node.args or node.kwargs or node.dyn_args or node.dyn_kwargs:
        return None
    return node.node


def _mark_term(term: nodes.Expr) -> nodes.Expr:
    return term if _is_string(term) else as_term(term)


def _is_integer(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and isinstance(node.value, int)


def _list_terms(node: nodes.Expr) -> list[nodes.Expr]:
    if isinstance(node, nodes.Add):
        return [*_list_terms(node.left), node.right]
    return [node]


def _is_string(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and isinstance(node.value, str)
