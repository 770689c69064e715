"""transformers' Jinja sandbox, fitted to tell a `Trace` whenever a template looks at text."""

from __future__ import annotations

import json
import operator
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache, partial, wraps
from types import BuiltinMethodType
from typing import Any

from jinja2 import TemplateError, meta, nodes
from jinja2.ext import Extension, loopcontrols
from jinja2.runtime import LoopContext, Macro
from jinja2.sandbox import ImmutableSandboxedEnvironment
from jinja2.visitor import NodeTransformer
from transformers.utils.chat_template_utils import _compile_jinja_template

from .chat_placeholders import (
    CURRENT_TRACE,
    MAX_PLACEHOLDERS,
    OPENING,
    PLACEHOLDER,
    TAG_END,
    TAG_START,
    Edit,
    Sealed,
    Trace,
    holds_placeholder,
)
from .plain_text import ChatError

_DICT_ATTRIBUTES = frozenset(dir(dict))
_HARMLESS: set[tuple[type, str]]
_HARMLESS = {(LoopContext, name) for name in ("first", "last", "index", "index0")}
_HARMLESS |= {(str, name) for name in ("split", "strip", "lstrip", "rstrip", "startswith")}
# These filters move the items of a list about without reading them. So do the tests below.
_ARRANGING = {"list", "first", "last", "reverse", "join", "items", "length", "count"}
_ARRANGING |= {"map", "select", "reject", "selectattr", "rejectattr"}
_BLIND = {"default", "d", "string", "safe", "defined", "undefined", "none", "boolean", "true"}
_BLIND |= {"false", "integer", "float", "number", "mapping", "iterable", "sequence", "callable"}
_EQUALITIES = {"eq", "==", "equalto", "ne", "!=", "sameas"}
_ESCAPED_MARKS = re.compile(r"\\ud800(?:\\ud[89ab]..){2}|(\\udbf[def])\1")


def restore_marks(text: str) -> str:
    """Undo what `repr` and ASCII-only JSON do to our marks."""
    return _ESCAPED_MARKS.sub(lambda mark: json.loads(f'"{mark[0]}"'), text)


class ChatTemplate:
    """A compiled template, and what its source says about it."""

    def __init__(self, source: str) -> None:
        try:
            tree = (sandbox := _open_sandbox(False)).parse(source)
            undeclared = meta.find_undeclared_variables(tree)
            self.variables = frozenset(undeclared.intersection(_list_reads(tree.body, set())))
            literals = (*tree.find_all(nodes.Const), *tree.find_all(nodes.TemplateData))
            values = (node.as_const(nodes.EvalContext(sandbox)) for node in literals)
            # Finding the variables has folded each list of constants into one constant.
            items = (i for v in values for i in (v if isinstance(v, (list, tuple, dict)) else [v]))
            self.strings = frozenset(item for item in items if isinstance(item, str))
            self.keys = self.strings | {node.attr for node in tree.find_all(nodes.Getattr)}
            self.has_tags = tree.find(nodes.ExtensionAttribute) is not None
            filters = {node.name for node in tree.find_all(nodes.Filter)}
            sandbox = _open_sandbox(not filters.isdisjoint(("safe", "escape", "e", "forceescape")))
            self._compiled = sandbox.from_string(_Watcher().visit(tree).set_environment(sandbox))
        except (TemplateError, SyntaxError, RecursionError) as error:
            line = f" at line {error.lineno}" if hasattr(error, "lineno") else ""
            raise ValueError(f"the chat template does not compile{line}: {error}") from None

    def render(self, variables: Mapping[str, Any], trace: Trace) -> str:
        previous = CURRENT_TRACE.set(trace)
        try:
            rendered = self._compiled.render(variables)
        except Exception as error:  # A template can raise anything.
            on_purpose = type(error) is TemplateError
            reason = f"refuses it: {error}" if on_purpose else f"fails on it: {error!r}"
            printable = re.sub("[\ud800-\udfff]", "", reason[:500])
            raise ChatError(f"the chat template {printable}", "refused by the template") from None
        finally:
            CURRENT_TRACE.reset(previous)
        if trace.watching and "\\ud800" in rendered:  # It printed a list or a dict.
            trace.is_exact = False
        return trace.replace_numbers(rendered)


def _list_reads(body: Iterable[nodes.Node], assigned: set[str]) -> Iterator[str]:
    """The names that a template may read before it has set them. Only those can be options."""
    for node in body:
        if isinstance(node, nodes.Name) and node.ctx == "load" and node.name not in assigned:
            yield node.name
        elif isinstance(node, nodes.Assign) and isinstance(node.target, nodes.Name):
            yield from _list_reads([node.node], assigned)
            assigned.add(node.target.name)
        elif isinstance(node, nodes.If):
            branches = [*([each.test, *each.body] for each in (node, *node.elif_)), node.else_]
            outcomes = [set(assigned) for _ in branches]
            for branch, outcome in zip(branches, outcomes, strict=True):
                yield from _list_reads(branch, outcome)
            assigned |= set.intersection(*outcomes)
        else:
            yield from _list_reads(node.iter_child_nodes(), set(assigned))


compile_template = lru_cache(maxsize=16)(ChatTemplate)


class _GenerationTags(Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: Any) -> nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        return nodes.CallBlock(self.call_method("_mark"), [], [], body).set_lineno(line)

    def _mark(self, caller: Callable[[], str]) -> str:
        return TAG_START + caller() + TAG_END if CURRENT_TRACE.get().marks_tags else caller()


class _Sandbox(ImmutableSandboxedEnvironment):
    def __init__(self, writes_html: bool) -> None:
        extensions: list[Any] = [_GenerationTags, loopcontrols]
        # The optimiser would run filters while compiling, when there is no trace.
        super().__init__(
            trim_blocks=True, lstrip_blocks=True, extensions=extensions, optimized=False
        )
        stock = _compile_jinja_template("").environment
        self.globals = {**stock.globals, "strftime_now": _read_clock}
        self.filters = {name: _watch_filter(name, f) for name, f in stock.filters.items()}
        self.filters |= {"<compare>": _compare, "<whole>": _use_whole, "<size>": len}
        self.tests = {name: _watch_test(name, test) for name, test in stock.tests.items()}
        # Adding text to the result of `safe` escapes the HTML in it.
        self.intercepted_binops = frozenset("%*-/" + "+" * writes_html)
        self._holders = {stock.globals[name] for name in ("namespace", "dict", "raise_exception")}
        self._safe_attributes: dict[tuple[type, str], bool] = {}

    def getattr(self, obj: Any, attribute: str) -> Any:
        # The first two cases give what the sandbox would, but sooner.
        if type(obj) is dict and attribute not in _DICT_ATTRIBUTES:
            return obj[attribute] if attribute in obj else self.undefined(obj=obj, name=attribute)
        if (type(obj), attribute) in _HARMLESS:
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def is_safe_attribute(self, obj: Any, attr: str, value: Any) -> bool:
        if (safe := self._safe_attributes.get((type(obj), attr))) is None:
            safe = self._safe_attributes[type(obj), attr] = super().is_safe_attribute(
                obj, attr, value
            )
        return safe

    def getitem(self, obj: Any, argument: Any) -> Any:
        if type(argument) is str and argument.isascii():
            if type(obj) is dict and argument in obj:
                return obj[argument]
        elif not (type(obj) is list and type(argument) is int and -len(obj) <= argument < len(obj)):
            CURRENT_TRACE.get().give_up_on(argument, obj if isinstance(obj, str) else None)
        return super().getitem(obj, argument)

    def call_binop(self, context: Any, operator: str, left: Any, right: Any) -> Any:
        if type(left) is type(right) is int and abs(left) + abs(right) < MAX_PLACEHOLDERS:
            pass  # Arithmetic on an index.
        elif operator != "+":
            CURRENT_TRACE.get().give_up_on(left, right)
        elif hasattr(type(left), "__html__") or hasattr(type(right), "__html__"):
            CURRENT_TRACE.get().give_up_on(right if hasattr(left, "__html__") else left)
        return self.binop_table[operator](left, right)

    def call(self, context: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        trace, call = CURRENT_TRACE.get(), partial(super().call, context, function, *args, **kwargs)
        if not trace.watching or isinstance(function, (Macro, LoopContext)):
            return call()
        named = [value for name, value in kwargs.items() if not name.startswith("_")]
        owner = getattr(function, "__self__", None) if isinstance(function, _METHODS) else None
        if isinstance(owner, str):
            return trace.call_method(owner, function.__name__, call, *args, *named)
        if isinstance(owner, dict):
            trace.give_up_on(*args[:1])
        elif not (isinstance(owner, Extension) or any(function is h for h in self._holders)):
            is_text = hasattr(function, "__wrapped__")  # The sandbox's own `str.format`.
            trace.give_up_on(*args, *named, function.__wrapped__.__self__ if is_text else None)
        return call()


_METHODS = (BuiltinMethodType, type(_Sandbox.getitem.__get__(0)))
_open_sandbox = lru_cache(_Sandbox)


class _Watcher(NodeTransformer):
    """Rewrites what Jinja would compile to bare Python, where the sandbox cannot see it."""

    def visit_Compare(self, node: nodes.Compare) -> nodes.Node:
        left, (first, *others) = node.expr, node.ops
        is_size = isinstance(left, nodes.Filter) and left.name in ("length", "count")
        if is_size and not others and first.expr == nodes.Const(0):
            left.name = "<size>"  # type: ignore[attr-defined]  # No placeholder is for empty text.
        self.generic_visit(node)
        if not others:
            return _apply("<compare>", node.expr, nodes.Const(first.op), first.expr)
        for holder in (node, *node.ops):
            holder.expr = _apply("<whole>", holder.expr, nodes.Const(True))  # type: ignore[attr-defined]
        return node

    def visit_For(self, node: nodes.For) -> nodes.Node:
        self.generic_visit(node)
        node.iter = _apply("<whole>", node.iter)
        return node

    def visit_Getitem(self, node: nodes.Getitem) -> nodes.Node:
        self.generic_visit(node)
        if isinstance(node.arg, nodes.Slice):
            node.node = _apply("<whole>", node.node)
        return node

    def visit_Dict(self, node: nodes.Dict) -> nodes.Node:
        self.generic_visit(node)
        for pair in node.items:
            pair.key = _apply("<whole>", pair.key)
        return node


def _apply(name: str, value: nodes.Node, *arguments: nodes.Node) -> nodes.Filter:
    return nodes.Filter(value, name, list(arguments), [], None, None, lineno=value.lineno)


_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    **{name: getattr(operator, name) for name in ("eq", "ne", "gt", "lt")},
    **{"gteq": operator.ge, "lteq": operator.le},
    "in": lambda item, container: item in container,
    "notin": lambda item, container: item not in container,
}


def _compare(left: Any, name: str, right: Any) -> Any:
    result = _OPERATORS[name](left, right)
    if type(left) is type(right) is str and left.isalpha() and right.isalpha():
        return result  # Most comparisons are of a role.
    if (trace := CURRENT_TRACE.get()).watching:
        if name in ("eq", "ne"):
            trace.compare(left, right)
        elif name in ("in", "notin"):
            trace.look_in(right, left)
        else:
            trace.give_up_on(left, right)
    return result


def _use_whole(value: Any, deeply: bool = False) -> Any:
    if deeply or isinstance(value, str):
        CURRENT_TRACE.get().give_up_on(value)
    return value


def _read_clock(date_format: str) -> str:
    trace = CURRENT_TRACE.get()
    trace.clock[date_format] = text = trace.now.strftime(date_format)
    return text


def _watch_filter(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    if name in _BLIND - {"float"}:
        return function
    skipped = int(hasattr(function, "jinja_pass_arg"))  # Jinja passes its context first.

    @wraps(function)
    def watched(*args: Any, **kwargs: Any) -> Any:
        trace, (value, *arguments) = CURRENT_TRACE.get(), (*args[skipped:], *kwargs.values())
        if name == "tojson" and type(value) is Sealed and len(args) == 1:
            function({}, **kwargs)  # It refuses options that it does not know.
            trace.give_up_on(*arguments)
            return trace.dump(value, json.dumps(kwargs) if kwargs else "{}")
        result = function(*args, **kwargs)
        if name == "tojson":
            is_ascii = args[1] if args[1:] else kwargs.get("ensure_ascii")
            result = restore_marks(result) if is_ascii else result
            if trace.watching and OPENING in result:
                edit = Edit("ascii json" if is_ascii else "json")
                return PLACEHOLDER.sub(lambda found: trace.edit(found[0], edit), result)
        elif not trace.watching:
            pass
        elif name in ("trim", "replace") and isinstance(value, str):
            method = "strip" if name == "trim" else name
            return trace.call_method(value, method, lambda: result, *arguments)
        elif name == "dictsort" and not arguments:
            pass
        elif name in _ARRANGING:
            _use_whole(value)
        elif holds_placeholder((value, arguments)) or hasattr(value, "__next__"):
            trace.is_exact = False
        return result

    return watched


def _watch_test(name: str, test: Callable[..., Any]) -> Callable[..., Any]:
    if name in _BLIND:
        return test

    @wraps(test)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if (trace := CURRENT_TRACE.get()).watching:
            if name in _EQUALITIES and len(args) == 2:
                trace.compare(*args)
            elif name == "in" and len(args) == 2:
                trace.look_in(args[1], args[0])
            else:
                trace.give_up_on(*args, *kwargs.values())
        return test(*args, **kwargs)

    return watched
