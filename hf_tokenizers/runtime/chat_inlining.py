"""Jinja's own code generator, with the common cases written inline.

Each inline case checks the exact type of its value, and gives what the sandbox would give: a dict's
key, a namespace's value, `loop.index`, a few harmless methods. None can name an attribute that
starts with `_`. For any other value, the generated code calls the sandbox.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import Any

from jinja2 import nodes
from jinja2.compiler import CodeGenerator, Frame
from jinja2.runtime import LoopContext, Undefined
from jinja2.sandbox import SecurityError
from jinja2.utils import Namespace

from .chat_filters import to_text

_DICT_ATTRIBUTES = frozenset(dir(dict))
_STRING_METHODS = frozenset(("strip", "lstrip", "rstrip", "split", "startswith", "endswith"))
_DICT_METHODS = frozenset(("get", "items", "keys", "values"))
# Each test as the code before and after its value.
_TESTS = {
    "defined": ("(not isinstance(", ", Undefined))"),
    "undefined": ("isinstance(", ", Undefined)"),
    "none": ("(", " is None)"),
    "true": ("(", " is True)"),
    "false": ("(", " is False)"),
    "mapping": ("isinstance(", ", dict)"),  # A template is given no other kind, and can make none.
    "string": ("isinstance(", ", str)"),
}
PLAIN_LOOP_ATTRIBUTES = frozenset(
    ("index", "index0", "revindex", "revindex0", "first", "last", "length", "previtem", "nextitem")
)


class PlainNamespace(Namespace):
    """`namespace()`, with its values in `__dict__`, where they are quick to reach."""

    __getattribute__ = object.__getattribute__

    def __init__(self, /, *args: Any, **kwargs: Any) -> None:
        self.__dict__.update(*args, **kwargs)
        for name in self.__dict__:
            _check_name(name)

    def __setitem__(self, name: str, value: Any) -> None:
        _check_name(name)
        self.__dict__[name] = value

    def __repr__(self) -> str:
        return "<Namespace>"


def _check_name(name: object) -> None:
    if isinstance(name, str) and name.startswith("_"):
        raise SecurityError(f"a namespace cannot hold the name {name!r}")


class PlainLoop:
    """`loop` over a list, for a template that reads only `PLAIN_LOOP_ATTRIBUTES`."""

    __slots__ = ("_items", "index0", "length")

    def __init__(self, items: list[Any]) -> None:
        self._items = items
        self.length = len(items)

    def __iter__(self) -> Iterator[tuple[Any, PlainLoop]]:
        for self.index0, item in enumerate(self._items):  # noqa: B020
            yield item, self

    @property
    def index(self) -> int:
        return self.index0 + 1

    @property
    def revindex(self) -> int:
        return self.length - self.index0

    @property
    def revindex0(self) -> int:
        return self.length - self.index0 - 1

    @property
    def first(self) -> bool:
        return self.index0 == 0

    @property
    def last(self) -> bool:
        return self.index0 == self.length - 1

    @property
    def previtem(self) -> Any:
        if self.first:
            return Undefined("there is no previous item")
        return self._items[self.index0 - 1]

    @property
    def nextitem(self) -> Any:
        if self.last:
            return Undefined("there is no next item")
        return self._items[self.index0 + 1]


def open_plain_loop(items: Iterable[Any], undefined: type[Undefined]) -> PlainLoop | LoopContext:
    if type(items) is list:
        return PlainLoop(items)
    if isinstance(items, Iterator):  # A loop's filter must run between its rounds.
        return LoopContext(items, undefined)
    return PlainLoop(list(items))


class _MissingKeys(dict[str, Undefined]):
    """What a dict gives for a key that it lacks. Making one each time costs more than the rest."""

    def __missing__(self, key: str) -> Undefined:
        self[key] = Undefined(obj={}, name=key)
        return self[key]


def list_helpers() -> dict[str, Any]:
    """The names that the generated code uses, besides Jinja's."""
    return {
        "PlainLoop": PlainLoop,
        "PlainNamespace": PlainNamespace,
        "missing_keys": _MissingKeys(),
        "make_undefined": cache(Undefined),
        "bind_method": _bind_method,
        "to_text": to_text,
    }


def _bind_method(sandbox: Any, context: Any, owner: Any, name: str) -> Callable[..., Any]:
    return partial(sandbox.call, context, sandbox.getattr(owner, name))


class InliningGenerator(CodeGenerator):
    """Each visitor's docstring shows the Python that it writes."""

    def _write_around(self, before: str, node: nodes.Node, frame: Frame, after: str) -> None:
        self.write(before)
        self.visit(node, frame)
        self.write(after)

    def write_commons(self) -> None:
        super().write_commons()
        self.writeline("undefined = make_undefined")

    def visit_Getattr(self, node: nodes.Getattr, frame: Frame) -> None:
        """`v.index if type(v := loop) is PlainLoop else environment.getattr(v, "index")`"""
        is_loop = isinstance(node.node, nodes.Name) and node.node.name == "loop"
        if is_loop and node.attr in PLAIN_LOOP_ATTRIBUTES:
            value = self.temporary_identifier()
            self._write_around(f"({value}.{node.attr} if type({value} := ", node.node, frame, ")")
            self.write(f" is PlainLoop else environment.getattr({value}, {node.attr!r}))")
        elif _is_plain_key(node.attr):
            self._write_look_up(node.node, frame, node.attr, "getattr")
        else:
            super().visit_Getattr(node, frame)

    def visit_Getitem(self, node: nodes.Getitem, frame: Frame) -> None:
        if isinstance(node.arg, nodes.Const) and _is_plain_key(node.arg.value):
            self._write_look_up(node.node, frame, node.arg.value, "getitem")
        else:
            super().visit_Getitem(node, frame)

    def _write_look_up(self, owner: nodes.Node, frame: Frame, key: str, fallback: str) -> None:
        """`(v[key] if key in v else missing_keys[key]) if type(v := owner) is dict else ...`"""
        value = self.temporary_identifier()
        self.write(f"(({value}[{key!r}] if {key!r} in {value} else missing_keys[{key!r}])")
        self._write_around(f" if type({value} := ", owner, frame, ") is dict")
        self.write(f" else {value}.__dict__[{key!r}]")
        self.write(f" if type({value}) is PlainNamespace and {key!r} in {value}.__dict__")
        self.write(f" else environment.{fallback}({value}, {key!r}))")

    def visit_Assign(self, node: nodes.Assign, frame: Frame) -> None:
        """`ns.__dict__[name] = value`, if `ns` is a namespace."""
        target = node.target
        if not isinstance(target, nodes.NSRef) or target.attr.startswith("_"):
            super().visit_Assign(node, frame)
            return
        namespace = frame.symbols.ref(target.name)
        self.writeline(f"if type({namespace}) is not PlainNamespace:", node)
        self.write(' raise TemplateRuntimeError("cannot assign attribute on non-namespace object")')
        self.writeline(f"{namespace}.__dict__[{target.attr!r}] = ")
        self.visit(node.node, frame)

    def visit_Test(self, node: nodes.Test, frame: Frame) -> None:
        """`isinstance(value, str)`"""
        if node.name in _TESTS and not _has_arguments(node):
            before, after = _TESTS[node.name]
            self._write_around(before, node.node, frame, after)
        else:
            super().visit_Test(node, frame)

    def visit_Call(self, node: nodes.Call, frame: Frame, forward_caller: bool = False) -> None:
        """`(v.strip if isinstance(v := owner, str) else bind_method(..., v, "strip"))(arguments)`"""
        callee = node.node
        if isinstance(callee, nodes.EnvironmentAttribute):  # No template's text compiles to this.
            self.visit(callee, frame)
        elif (owner_type := self._find_owner_type(node)) and not forward_caller:
            assert isinstance(callee, nodes.Getattr)
            value = self.temporary_identifier()
            self.write(f"({value}.{callee.attr} if isinstance({value} := ")
            self._write_around("", callee.node, frame, f", {owner_type})")
            self.write(f" else bind_method(environment, context, {value}, {callee.attr!r}))")
        else:
            super().visit_Call(node, frame, forward_caller=forward_caller)
            return
        self.write("(")
        for argument in node.args:
            self._write_around("", argument, frame, ", ")
        self.write("caller)" if forward_caller else ")")

    def _find_owner_type(self, call: nodes.Call) -> str | None:
        """The type on which this is a call of a harmless method, if there is one."""
        if not isinstance(call.node, nodes.Getattr) or _has_keywords(call):
            return None
        if call.node.attr in _DICT_METHODS:
            return "dict"
        has_constants = all(isinstance(argument, nodes.Const) for argument in call.args)
        if call.node.attr in _STRING_METHODS and has_constants and not self._writes_html:
            return "str"
        return None

    @property
    def _writes_html(self) -> bool:
        return getattr(self.environment, "writes_html", False)

    def _output_child_to_const(self, node: nodes.Expr, frame: Frame, finalize: Any) -> str:
        # Jinja would work out any constant expression here, with no budget.
        if not isinstance(node, (nodes.Const, nodes.TemplateData)):
            raise nodes.Impossible()
        return super()._output_child_to_const(node, frame, finalize)

    def _output_child_pre(self, node: nodes.Expr, frame: Frame, finalize: Any) -> None:
        """`output if isinstance(output := value, str) else to_text(output)`"""
        if self._writes_html:
            self.write("to_text(")
        else:
            self.write("(output if isinstance(output := ")

    def _output_child_post(self, node: nodes.Expr, frame: Frame, finalize: Any) -> None:
        if self._writes_html:
            self.write(")")
        elif is_term(
            node
        ):  # It was added to a string, so Python's error for that is the right one.
            self.write(', str) else "" + output)')
        else:
            self.write(", str) else to_text(output))")

    def visit_Pos(self, node: nodes.Pos, frame: Frame) -> None:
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


def _is_plain_key(key: object) -> bool:
    """Whether a dict or namespace that lacks this key has no such attribute either."""
    return isinstance(key, str) and key not in _DICT_ATTRIBUTES and not key.startswith("_")


def _has_keywords(call: nodes.Call | nodes.Test) -> bool:
    return bool(call.kwargs or call.dyn_args or call.dyn_kwargs)


def _has_arguments(test: nodes.Test) -> bool:
    return bool(test.args) or _has_keywords(test)
