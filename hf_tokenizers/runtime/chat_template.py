"""A chat template, compiled: its tokens claimed, its work counted, its common cases inline."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Set
from functools import cache, lru_cache
from types import MappingProxyType
from typing import Any

from jinja2 import TemplateError, Undefined, nodes
from jinja2.runtime import Context
from jinja2.tests import test_iterable

from .chat_budget import BUDGET, Budget, pay_for_loop, pay_for_reading, pay_for_steps
from .chat_filters import to_output, to_text
from .chat_inlining import MissingKeys
from .chat_operators import (
    add,
    add_in_turn,
    compare,
    concat_values,
    contains,
    count_to_one,
    measure,
    modulo,
    multiply,
    raise_to_power,
    subtract,
    take_slice,
)
from .chat_plain_objects import (
    PLAIN_LOOP_ATTRIBUTES,
    Macro,
    PlainLoop,
    PlainNamespace,
    make_variables,
    open_plain_loop,
    open_variables,
    release_macros,
)
from .chat_rewriting import OperatorRewriter, TokenClaimer
from .chat_sandbox import SURROUNDINGS, Sandbox, Surroundings, write_generated
from .chat_spelling import PRIVATE, SPELLING, UNCLAIMED, Spelling
from .chat_switches import list_switches
from .plain_text import ChatError

MAX_TEMPLATE_CHARACTERS = 500_000
MAX_TEMPLATE_NODES = 10_000  # Python takes far more than linear time to compile a long function.
REFUSED = "refused by the template"
_JINJAS_OWN_NAMES = frozenset(("loop", "caller", "varargs", "kwargs", "self", "super"))
_HTML_FILTERS = frozenset(("safe", "e", "escape", "forceescape"))
# The generated code calls these by name. A template's own names all get a prefix from Jinja.
_HELPERS = (
    *(add, add_in_turn, subtract, multiply, modulo, raise_to_power, concat_values, take_slice),
    *(compare, contains, count_to_one, measure, test_iterable, to_text, to_output, write_generated),
    *(pay_for_loop, pay_for_reading, pay_for_steps, Macro, PlainLoop, PlainNamespace),
    open_variables,
)


class ChatTemplate:
    """A template on the added `tokens` of one vocabulary, and what its source says about it."""

    def __init__(self, source: str, tokens: frozenset[str] = frozenset()) -> None:
        if len(source) > MAX_TEMPLATE_CHARACTERS:
            raise ValueError(f"the chat template is over {MAX_TEMPLATE_CHARACTERS:,} characters")
        try:
            sandbox = Sandbox()
            tree = sandbox.parse(source)
            self._read(tree, sandbox.globals)
            self.spelling = Spelling(tokens, self.strings)
            self._compile(tree, sandbox)
        except (TemplateError, SyntaxError, RecursionError, MemoryError) as error:
            line = f" at line {error.lineno}" if hasattr(error, "lineno") else ""
            raise ValueError(f"the chat template does not compile{line}: {error}") from None

    def _read(self, tree: nodes.Template, global_names: Iterable[str]) -> None:
        if sum(1 for _ in tree.find_all(nodes.Node)) > MAX_TEMPLATE_NODES:
            raise TemplateError(f"it has over {MAX_TEMPLATE_NODES:,} expressions and statements")
        values = [node.value for node in tree.find_all(nodes.Const)]
        values += [node.data for node in tree.find_all(nodes.TemplateData)]
        self.strings = frozenset(value for value in values if isinstance(value, str))
        # Each name under which it might read a message's value.
        self.keys = self.strings | {node.attr for node in tree.find_all(nodes.Getattr)}
        macros = {node.name for node in tree.find_all(nodes.Macro)}
        known = {*macros, *global_names, *_JINJAS_OWN_NAMES}
        self.variables = frozenset(_list_reads(tree.body, set())) - known
        self.has_tags = tree.find(nodes.EnvironmentAttribute) is not None
        if PRIVATE.search("".join(self.strings).replace(UNCLAIMED, "")):
            raise TemplateError("it holds a lone surrogate")
        for modifier in tree.find_all(nodes.EvalContextModifier):
            if any(option.value != nodes.Const(False) for option in modifier.options):
                raise TemplateError("it turns on autoescape, which is for HTML")

    def _compile(self, tree: nodes.Template, sandbox: Sandbox) -> None:
        filters = {node.name for node in tree.find_all(nodes.Filter)}
        for node in tree.find_all(nodes.Filter):
            filters |= _list_mapped_filters(node)
        sandbox.writes_html = not _HTML_FILTERS.isdisjoint(filters)
        sandbox.spelling = self.spelling
        helpers = _list_helpers(tree)

        claimer = TokenClaimer(self.spelling)
        claimer.visit(tree)
        # If so, names and keys must be tagged too, so that they cannot complete a token.
        self.begins_tokens = claimer.begins_tokens
        self.switches = list_switches(tree)

        tree = OperatorRewriter(sandbox.writes_html).visit(tree)
        self._compiled = sandbox.from_string(tree.set_environment(sandbox))
        self._compiled.root_render_func.__globals__.update(helpers)
        self._globals = dict(sandbox.globals)

    def render(
        self, variables: Mapping[str, Any], budget: Budget, surroundings: Surroundings
    ) -> list[str]:
        """The pieces of the output: plain strings, in which tokens are claimed, and tagged ones."""
        context = Context(self._compiled.environment, {}, None, self._compiled.blocks)
        context.vars = make_variables(self._globals, variables)
        earlier_budget = BUDGET.set(budget)
        earlier_surroundings = SURROUNDINGS.set(surroundings)
        earlier_spelling = SPELLING.set(self.spelling)
        try:
            pieces = list(self._compiled.root_render_func(context))
            budget.spend_characters(sum(map(len, pieces)))
        except ChatError:
            raise
        except Exception as error:  # A template can raise anything.
            raise self._explain(error) from None
        finally:
            release_macros(context)
            BUDGET.reset(earlier_budget)
            SURROUNDINGS.reset(earlier_surroundings)
            SPELLING.reset(earlier_spelling)
        return pieces

    def _explain(self, error: Exception) -> ChatError:
        if type(error) is TemplateError:
            reason = f"refuses it: {error}"
        else:
            reason = f"fails on it: {error!r}"
        printable = PRIVATE.sub("", self.spelling.restore(reason[:500]))
        return ChatError(f"the chat template {printable}", REFUSED)


compile_template = lru_cache(maxsize=16)(ChatTemplate)


def _list_helpers(tree: nodes.Template) -> dict[str, Any]:
    """The names that the generated code uses, besides Jinja's."""
    helpers: dict[str, Any] = {helper.__name__: helper for helper in _HELPERS}
    helpers["missing_keys"] = MissingKeys()
    helpers["make_undefined"] = cache(Undefined)
    helpers["mapping_types"] = (dict, MappingProxyType)
    if _has_plain_loops(tree):
        helpers["LoopContext"] = open_plain_loop
    return helpers


def _list_mapped_filters(node: nodes.Filter) -> Set[str]:
    """The filters that `map` may apply. It takes their names as strings."""
    if node.name != "map":
        return set()
    names = [argument.value for argument in node.args if isinstance(argument, nodes.Const)]
    if node.dyn_args or len(names) < len(node.args):
        return _HTML_FILTERS
    return set(names)


def _has_plain_loops(tree: nodes.Template) -> bool:
    """Whether each use of `loop` reads one of the attributes that `PlainLoop` has."""
    uses = [node for node in tree.find_all(nodes.Name) if node.name == "loop"]
    plain_uses = [
        node
        for node in tree.find_all(nodes.Getattr)
        if node.node == nodes.Name("loop", "load") and node.attr in PLAIN_LOOP_ATTRIBUTES
    ]
    is_recursive = any(node.recursive for node in tree.find_all(nodes.For))
    return len(uses) == len(plain_uses) and not is_recursive


def _list_reads(body: Iterable[nodes.Node], assigned: set[str]) -> Iterator[str]:
    """The names that a template may read before it has set them. Only those can be options."""
    for node in body:
        if isinstance(node, nodes.Name):
            if node.ctx != "load":
                assigned.add(node.name)
            elif node.name not in assigned:
                yield node.name
        elif isinstance(node, (nodes.Assign, nodes.AssignBlock)):
            yield from _list_reads(node.iter_child_nodes(exclude=("target",)), assigned)
            yield from _list_reads([node.target], assigned)
        elif isinstance(node, nodes.Tuple):
            yield from _list_reads(node.items, assigned)
        elif isinstance(node, nodes.If):
            yield from _list_reads_in_branches(node, assigned)
        elif isinstance(node, nodes.For):
            yield from _list_reads([node.iter], assigned)
            yield from _list_reads(node.iter_child_nodes(exclude=("iter",)), set(assigned))
        else:
            yield from _list_reads(node.iter_child_nodes(), set(assigned))


def _list_reads_in_branches(node: nodes.If, assigned: set[str]) -> Iterator[str]:
    branches = [[each.test, *each.body] for each in (node, *node.elif_)]
    outcomes = []
    for branch in (*branches, node.else_):
        outcomes.append(set(assigned))
        yield from _list_reads(branch, outcomes[-1])
    assigned |= set.intersection(*outcomes)
