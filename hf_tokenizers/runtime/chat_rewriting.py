"""The two passes over a template's syntax tree before Jinja compiles it."""

from __future__ import annotations

from typing import Any, Literal

from jinja2 import nodes
from jinja2.visitor import NodeTransformer

from .chat_inlining import as_term
from .chat_spelling import UNCLAIMED, Spelling

# What a template does with a string: writes it, looks for it in another, or keeps it for later.
Use = Literal["written", "sought", "stored"]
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
        self.sought: set[str] = set()

    def visit(self, node: nodes.Node, use: Use = "stored") -> None:
        if isinstance(node, nodes.TemplateData):
            node.data = self._claim(node.data, "written")
        elif isinstance(node, nodes.Const) and isinstance(node.value, str):
            node.value = self._claim(node.value, use)
        for child in node.iter_child_nodes():
            self.visit(child, _find_use(child, node, use))

    def _claim(self, literal: str, use: Use) -> str:
        claimed = self._spelling.claim(literal)
        if use == "sought":  # It must match a text that merely looks like the start of a token.
            self.sought.add(claimed)
            return claimed.replace(UNCLAIMED, "")
        # A lone "<" in a variable is more likely to be looked for than to be completed.
        begun = self._spelling.claim_beginnings(claimed, 1 if use == "written" else 2)
        if begun != claimed:
            self.begins_tokens = True
        return begun.replace(UNCLAIMED, "")


def _find_use(child: nodes.Node, parent: nodes.Node, inherited: Use) -> Use:
    if isinstance(parent, (nodes.Compare, nodes.Operand)) or child is _get_needle(parent):
        return "sought"
    if isinstance(parent, nodes.Output):
        return "written"
    if isinstance(parent, (nodes.Add, nodes.Concat)) and inherited != "sought":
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
    return node.args[0] if name in _SEARCHES and node.args else None


class OperatorRewriter(NodeTransformer):
    """Hands to the sandbox what Jinja would compile to bare Python, where tags would be lost and
    no work counted."""

    def __init__(self, writes_html: bool) -> None:
        self._writes_html = writes_html

    def visit_For(self, node: nodes.For) -> nodes.Node:
        if node.recursive:
            return self._pay_in_body(node)
        steps = nodes.Const(_count_nodes(node))
        self.generic_visit(node)
        node.iter = _call("pay_for_loop", node.iter, steps)
        return node

    def _pay_in_body(self, node: Any) -> nodes.Node:
        payment = _call("pay_for_steps", nodes.Const(_count_nodes(node), lineno=node.lineno))
        self.generic_visit(node)
        node.body.insert(0, nodes.ExprStmt(payment, lineno=node.lineno))
        return node

    visit_Macro = visit_CallBlock = visit_Block = _pay_in_body

    def _pay_for_container(self, node: nodes.Expr) -> nodes.Node:
        is_target = getattr(node, "ctx", "load") != "load"
        if is_target or node.find(nodes.Name) is None:
            return self.generic_visit(node)
        return _call("pay_for_container", self.generic_visit(node))

    visit_List = visit_Tuple = visit_Dict = _pay_for_container

    def visit_Output(self, node: nodes.Output) -> nodes.Node:
        """`{{ 'a' + b }}` becomes two outputs, so that no joined string is made."""
        outputs: list[nodes.Expr] = []
        for child in node.nodes:
            terms = _list_terms(child)
            if isinstance(child, nodes.Concat):
                outputs += child.nodes
            elif len(terms) > 1 and any(map(_is_string, terms)) and not self._writes_html:
                outputs += [term if _is_string(term) else as_term(term) for term in terms]
            else:
                outputs.append(child)
        node.nodes = outputs
        return self.generic_visit(node)

    def visit_Add(self, node: nodes.Add) -> nodes.Node:
        if isinstance(node.right, nodes.Const) and isinstance(node.right.value, int):
            return self.generic_visit(node)  # Arithmetic, as on an index.
        return _call("add", *map(self.visit, _list_terms(node)))

    def visit_Concat(self, node: nodes.Concat) -> nodes.Node:
        return _call("concat_values", *map(self.visit, node.nodes))

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        self.generic_visit(node)
        if len(node.ops) > 1:
            if any(operand.op in ("in", "notin") for operand in node.ops):
                node.expr = _call("use_unwatched", node.expr)
            return node
        left, operator, right = node.expr, node.ops[0].op, node.ops[0].expr
        if operator in ("in", "notin") and not isinstance(left, nodes.Const):
            test = _call("contains", left, right)
            return test if operator == "in" else nodes.Not(test, lineno=node.lineno)
        is_length = isinstance(left, nodes.Filter) and left.name in ("length", "count")
        if is_length and right == nodes.Const(0) and not (left.args or left.kwargs):  # type: ignore[attr-defined]
            node.expr = _call("count_to_one", left.node)  # type: ignore[attr-defined]
        return node


def _call(name: str, *arguments: nodes.Node) -> nodes.Call:
    """A call of the sandbox's method `name`."""
    line = arguments[0].lineno
    return nodes.Call(nodes.EnvironmentAttribute(name), [*arguments], [], None, None, lineno=line)


def _count_nodes(node: nodes.Node) -> int:
    return sum(1 for _ in node.find_all(nodes.Node))


def _list_terms(node: nodes.Expr) -> list[nodes.Expr]:
    if isinstance(node, nodes.Add):
        return [*_list_terms(node.left), node.right]
    return [node]


def _is_string(node: nodes.Node) -> bool:
    return isinstance(node, nodes.Const) and isinstance(node.value, str)
