"""Jinja's own code generator, with the common cases written inline.

Each inline case checks the exact type of its value, and gives what the sandbox would give: a dict's
key, a namespace's value, `loop.index`, a few harmless methods. None can name an attribute that
starts with `_`. For any other value, the generated code calls the sandbox.
"""

from __future__ import annotations

from typing import Any

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame, operators
from jinja2.runtime import Undefined

from .chat_budget import SHORT_TEXT
from .chat_plain_objects import PLAIN_LOOP_ATTRIBUTES
from .chat_spelling import has_private

LookUp = nodes.Getattr | nodes.Getitem

_DICT_ATTRIBUTES = frozenset(dir(dict))
DICT_METHODS = frozenset(("get", "items", "keys", "values"))
_STRING_METHODS = frozenset(("strip", "lstrip", "rstrip", "startswith", "endswith"))
_CUTTING_METHODS = frozenset(("split", "replace"))
# Each test as the code before and after its value.
_TESTS = {
    "defined": ("(not isinstance(", ", Undefined))"),
    "undefined": ("isinstance(", ", Undefined)"),
    "none": ("(", " is None)"),
    "true": ("(", " is True)"),
    "false": ("(", " is False)"),
    "mapping": ("isinstance(", ", mapping_types)"),
    "string": ("isinstance(", ", str)"),
    "iterable": ("(isinstance(tested := ", ", (str, list)) or test_iterable(tested))"),
}


class MissingKeys(dict[str, Undefined]):
    """What a dict gives for a key that it lacks. Making one each time costs more than the rest."""

    def __missing__(self, key: str) -> Undefined:
        self[key] = Undefined(obj={}, name=key)
        return self[key]


class InliningGenerator(CodeGenerator):
    """Each visitor's docstring shows the Python that it writes."""

    environment: Any  # A `Sandbox`.

    def _write_around(self, before: str, node: nodes.Node, frame: Frame, after: str) -> None:
        self.write(before)
        self.visit(node, frame)
        self.write(after)

    def visit_Template(self, node: nodes.Template, frame: Frame | None = None) -> None:
        tests = [branch.test for branch in node.find_all(nodes.If)]
        self._conditions = {id(each) for test in tests for each in _list_conditions(test)}
        super().visit_Template(node, frame)

    def write_commons(self) -> None:
        super().write_commons()
        self.writeline("undefined = make_undefined")
        self.writeline("resolve = open_variables(context)")

    def start_write(self, frame: Frame, node: nodes.Node | None = None) -> None:
        """`yield to_output(value)`"""
        super().start_write(frame, node)
        self.write("to_output(")

    def end_write(self, frame: Frame) -> None:
        self.write(")")
        super().end_write(frame)

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        """`v.index if type(v := loop) is PlainLoop else environment.getattr(v, "index")`"""
        is_loop = isinstance(node.node, nodes.Name) and node.node.name == "loop"
        if is_loop and node.attr in PLAIN_LOOP_ATTRIBUTES:
            value = self.temporary_identifier()
            self._write_around(f"({value}.{node.attr} if type({value} := ", node.node, frame, ")")
            self.write(f" is PlainLoop else environment.getattr({value}, {node.attr!r}))")
        elif self._is_plain_key(node.attr):
            self._write_look_up(node, frame, node.attr, "getattr")
        else:
            super().visit_Getattr(node, frame)

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        if isinstance(node.arg, nodes.Const) and self._is_plain_key(node.arg.value):
            self._write_look_up(node, frame, node.arg.value, "getitem")
        elif isinstance(node.arg, nodes.Const) and type(node.arg.value) is int:
            self._write_index(node.node, frame, node.arg.value)
        else:
            super().visit_Getitem(node, frame)

    def _write_index(self, owner: nodes.Node, frame: Frame, index: int) -> None:
        """`v[0] if type(v := owner) is list and len(v) > 0 else environment.getitem(v, 0)`"""
        value = self.temporary_identifier()
        self._write_around(f"({value}[{index}] if type({value} := ", owner, frame, ") is list")
        self.write(f" and len({value}) > {abs(index)} else environment.getitem({value}, {index}))")

    def _is_plain_key(self, key: object) -> bool:
        """Whether a dict or namespace that lacks this key has nothing else of that name."""
        if not isinstance(key, str) or key.startswith("_") or key in _DICT_ATTRIBUTES:
            return False
        return self.environment.spelling.is_inert(key)

    def _write_look_up(self, node: LookUp, frame: Frame, key: str, fallback: str) -> None:
        """`(v[key] if key in v else missing_keys[key]) if type(v := owner) is dict else ...`"""
        value = self.temporary_identifier()
        if id(node) in self._conditions:  # None is as false as an undefined value, and quicker.
            self.write(f"({value}.get({key!r})")
        else:
            self.write(f"(({value}[{key!r}] if {key!r} in {value} else missing_keys[{key!r}])")
        self._write_around(f" if type({value} := ", node.node, frame, ") is dict")
        self.write(f" else {value}.__dict__[{key!r}]")
        self.write(f" if type({value}) is PlainNamespace and {key!r} in {value}.__dict__")
        self.write(f" else environment.{fallback}({value}, {key!r}))")

    def visit_Assign(self, node: nodes.Assign, frame: Frame) -> None:
        """`ns.__dict__[name] = value`, if `ns` is a namespace."""
        target = node.target
        if not isinstance(target, nodes.NSRef) or target.attr.startswith("_"):
            super().visit_Assign(node, frame)
            return
        self._require_namespace(target, frame)
        self.writeline(f"{frame.symbols.ref(target.name)}.__dict__[{target.attr!r}] = ", node)
        self.visit(node.node, frame)

    def visit_AssignBlock(self, node: nodes.AssignBlock, frame: Frame) -> None:
        """Jinja lets a block set the key of any dict. Ours may be shared with other chats."""
        for target in (node.target, *node.target.find_all(nodes.NSRef)):
            if isinstance(target, nodes.NSRef):
                self._require_namespace(target, frame)
        super().visit_AssignBlock(node, frame)

    def _require_namespace(self, target: nodes.NSRef, frame: Frame) -> None:
        self.writeline(f"if type({frame.symbols.ref(target.name)}) is not PlainNamespace:", target)
        self.write(' raise TemplateRuntimeError("cannot assign attribute on non-namespace object")')

    def visit_Test(self, node: nodes.Test, frame: Frame) -> None:
        """`isinstance(value, str)`"""
        is_constant = isinstance(node.node, (nodes.Literal, nodes.Neg, nodes.Pos))
        # Python warns of `1 is None`.
        if node.name in _TESTS and not (_has_arguments(node) or is_constant):
            before, after = _TESTS[node.name]
            self._write_around(before, node.node, frame, after)
        else:
            super().visit_Test(node, frame)

    def visit_Filter(self, node: nodes.Filter, frame: Frame) -> None:
        """`len(v) if type(v := value) is list else measure(v)`"""
        if node.name != "length" or node.node is None or _has_arguments(node):
            super().visit_Filter(node, frame)
            return
        value = self.temporary_identifier()
        self._write_around(f"(len({value}) if type({value} := ", node.node, frame, ") is list")
        self.write(f" else measure({value}))")

    def visit_Compare(self, node: nodes.Compare, frame: Frame) -> None:
        """`a < b if (type(a := x) is int) | (type(b := y) is int) else compare("lt", a, b)`"""
        if len(node.ops) > 1:
            self._write_chain(node, frame)
            return
        name = node.ops[0].op
        left = node.expr
        right = node.ops[0].expr
        if name in ("in", "notin"):
            self._write_membership(node, frame)
        elif self._is_inert(left, name) or self._is_inert(right, name):
            super().visit_Compare(node, frame)
        else:
            a = self.temporary_identifier()
            b = self.temporary_identifier()
            self._write_around(f"({a} {operators[name]} {b} if (type({a} := ", left, frame, ")")
            self._write_around(f" is int) | (type({b} := ", right, frame, ") is int)")
            self.write(f" else compare({name!r}, {a}, {b}))")

    def _write_chain(self, node: nodes.Compare, frame: Frame) -> None:
        """`compare("lt", a, b := middle) and compare("lt", b, c)`"""
        left = self.temporary_identifier()
        self._write_around(f"((({left} := ", node.expr, frame, "),)")  # A tuple is always true.
        for operand in node.ops:
            right = self.temporary_identifier()
            opening = f" and compare({operand.op!r}, {left}, {right} := "
            self._write_around(opening, operand.expr, frame, ")")
            left = right
        self.write(")")

    def _write_membership(self, node: nodes.Compare, frame: Frame) -> None:
        """`"key" in v if isinstance(v := right, dict) else contains("key", v)`"""
        left = node.expr
        right = node.ops[0].expr
        is_literal = isinstance(right, (nodes.List, nodes.Tuple))
        if is_literal and all(self._is_inert(item, "eq") for item in right.iter_child_nodes()):
            super().visit_Compare(node, frame)
            return
        self.write("(not " if node.ops[0].op == "notin" else "(")
        if isinstance(left, nodes.Const) and self._is_plain_key(left.value):
            value = self.temporary_identifier()
            self._write_around(
                f"({left.value!r} in {value} if isinstance({value} := ", right, frame, ""
            )
            self.write(f", dict) else contains({left.value!r}, {value})))")
        elif isinstance(left, nodes.Const) and has_private(str(left.value)):
            value = self.temporary_identifier()  # No ASCII text holds a claimed token.
            self._write_around(f"(False if isinstance({value} := ", right, frame, ", str)")
            self.write(f" and str.isascii({value}) else contains({left.value!r}, {value})))")
        else:
            self._write_around("contains(", left, frame, ", ")
            self._write_around("", right, frame, "))")

    def _is_inert(self, node: nodes.Node, operator: str) -> bool:
        """Whether this is a constant with which any value compares quickly, whatever is claimed."""
        if not isinstance(node, nodes.Const):
            return False
        if not isinstance(node.value, str):
            return True
        return operator in ("eq", "ne") and self.environment.spelling.is_inert(node.value)

    def visit_Call(self, node: nodes.Call, frame: Frame, forward_caller: bool = False) -> None:
        """`helper(arguments)`, `macro(arguments)`, or `method(arguments)` for a common method."""
        callee = node.node
        if isinstance(callee, nodes.EnvironmentAttribute):  # No template's text compiles to this.
            self.write(callee.name)
        elif isinstance(callee, nodes.Getattr) and _is_common_call(node) and not forward_caller:
            self._write_method(callee, node.args, frame)
        elif isinstance(callee, nodes.Name) and not (_has_keywords(node) or forward_caller):
            self._write_macro(callee, frame)
        elif _makes_namespace(node) and not forward_caller:
            self._write_namespace(node, frame)
            return
        else:
            super().visit_Call(node, frame, forward_caller=forward_caller)
            return
        self.write("(")
        for argument in node.args:
            self._write_around("", argument, frame, ", ")
        self.write("caller)" if forward_caller else ")")

    def _write_macro(self, name: nodes.Name, frame: Frame) -> None:
        """`v if type(v := name) is Macro else environment.bind(context, v)`"""
        value = self.temporary_identifier()
        self._write_around(f"({value} if type({value} := ", name, frame, ") is Macro")
        self.write(f" else environment.bind(context, {value}))")

    def _write_namespace(self, call: nodes.Call, frame: Frame) -> None:
        """`(v if (v := namespace) is PlainNamespace else environment.bind(context, v))(**{...})`"""
        value = self.temporary_identifier()
        self._write_around(f"({value} if ({value} := ", call.node, frame, ") is PlainNamespace")
        self.write(f" else environment.bind(context, {value}))(**{{")
        for keyword in call.kwargs:
            self._write_around(f"{keyword.key!r}: ", keyword.value, frame, ", ")
        self.write("})")

    def _write_method(self, method: nodes.Getattr, args: list[nodes.Expr], frame: Frame) -> None:
        """`v.get if isinstance(v := x, dict) else environment.bind_method(context, v, "get")`"""
        name = method.attr
        value = self.temporary_identifier()
        is_inert = all(self._is_inert(argument, "eq") for argument in args[:1])
        if is_inert and name in DICT_METHODS:
            condition = ", dict)"
        elif is_inert and name in _STRING_METHODS and not self.environment.writes_html:
            condition = f", str) and len({value}) < {SHORT_TEXT}"
        else:
            self._write_around(
                "environment.bind_method(context, ", method.node, frame, f", {name!r})"
            )
            return
        self._write_around(
            f"({value}.{name} if isinstance({value} := ", method.node, frame, condition
        )
        self.write(f" else environment.bind_method(context, {value}, {name!r}))")

    def _output_child_to_const(self, node: nodes.Expr, frame: Frame, finalize: Any) -> str:
        # Jinja would work out any constant expression here, with no budget.
        if not isinstance(node, (nodes.Const, nodes.TemplateData)):
            raise nodes.Impossible()
        return super()._output_child_to_const(node, frame, finalize)

    def _output_child_pre(self, node: nodes.Expr, frame: Frame, finalize: Any) -> None:
        """`output if isinstance(output := value, str) else to_text(output)`"""
        if self.environment.writes_html:
            self.write("to_text(")
        else:
            self.write("(output if isinstance(output := ")

    def _output_child_post(self, node: nodes.Expr, frame: Frame, finalize: Any) -> None:
        if self.environment.writes_html:
            self.write(")")
        elif is_term(node):
            # It was added to a string, so Python's error for that is the right one.
            self.write(', str) else "" + output)')
        else:
            self.write(", str) else to_text(output))")

    def visit_Pos(self, node: nodes.UnaryExpr, frame: Frame) -> None:
        if is_term(node):
            self.visit(node.node, frame)
        else:
            super().visit_Pos(node, frame)


def as_term(node: nodes.Expr) -> nodes.Expr:
    """Mark a term of a sum that is written out at once. Jinja allows no new types of node."""
    term = nodes.Pos(node, lineno=node.lineno)
    term.is_term = True  # type: ignore[attr-defined]
    return term


def is_term(node: nodes.Node) -> bool:
    return hasattr(node, "is_term")


def _list_conditions(test: nodes.Node) -> list[nodes.Node]:
    """The parts of an `if`'s test of which only the truth is used."""
    if isinstance(test, (nodes.And, nodes.Or, nodes.Not)):
        return [each for child in test.iter_child_nodes() for each in _list_conditions(child)]
    return [test]


def _is_common_call(call: nodes.Call) -> bool:
    if not isinstance(call.node, nodes.Getattr) or _has_keywords(call):
        return False
    return call.node.attr in DICT_METHODS | _STRING_METHODS | _CUTTING_METHODS


def _makes_namespace(call: nodes.Call) -> bool:
    """Whether it is like `namespace(found=false)`."""
    if call.node != nodes.Name("namespace", "load"):
        return False
    if call.args or call.dyn_args or call.dyn_kwargs:
        return False
    names = {keyword.key for keyword in call.kwargs if keyword.key.isascii()}
    return len(names) == len(call.kwargs) and not any(name.startswith("_") for name in names)


def _has_keywords(call: nodes.Call | nodes.Test | nodes.Filter) -> bool:
    return bool(call.kwargs or call.dyn_args or call.dyn_kwargs)


def _has_arguments(node: nodes.Test | nodes.Filter) -> bool:
    return bool(node.args) or _has_keywords(node)
