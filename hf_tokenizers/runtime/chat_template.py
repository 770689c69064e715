"""A chat template, compiled: its tokens claimed, its operators sandboxed, its common cases inline."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from typing import Any

from jinja2 import TemplateError, nodes

from .chat_budget import BUDGET, Budget
from .chat_inlining import PLAIN_LOOP_ATTRIBUTES, list_helpers, open_plain_loop
from .chat_rewriting import OperatorRewriter, TokenClaimer
from .chat_sandbox import HTML_FILTERS, SURROUNDINGS, Sandbox, Surroundings
from .chat_spelling import PRIVATE, UNCLAIMED, Spelling
from .plain_text import ChatError

MAX_TEMPLATE_CHARACTERS = 500_000
REFUSED = "refused by the template"
_JINJAS_OWN_NAMES = frozenset(("loop", "caller", "varargs", "kwargs", "self", "super"))
_KEY_OR_ROLE = re.compile(r"[a-z_]*|\W*")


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
        if "map" in filters:  # It takes a filter's name as a string.
            filters |= self.strings
        sandbox.writes_html = not HTML_FILTERS.isdisjoint(filters)
        sandbox.spelling = self.spelling
        helpers = list_helpers()
        if _has_plain_loops(tree):
            helpers["LoopContext"] = open_plain_loop

        claimer = TokenClaimer(self.spelling)
        claimer.visit(tree)
        # If so, names and keys must be tagged too, so that they cannot complete a token.
        self.begins_tokens = claimer.begins_tokens
        # What a user can type to change the generation prompt, such as /no_think.
        self.switches = tuple(sorted(filter(_could_be_switch, claimer.sought)))

        tree = OperatorRewriter(sandbox.writes_html).visit(tree)
        self._compiled = sandbox.from_string(tree.set_environment(sandbox))
        self._compiled.root_render_func.__globals__.update(helpers)
        self._globals = dict(sandbox.globals)

    def render(
        self, variables: Mapping[str, Any], budget: Budget, surroundings: Surroundings
    ) -> list[str]:
        """The pieces of the output: plain strings, in which tokens are claimed, and tagged ones."""
        context = self._compiled.new_context({**self._globals, **variables}, shared=True)
        earlier_budget = BUDGET.set(budget)
        earlier_surroundings = SURROUNDINGS.set(surroundings)
        try:
            pieces = list(self._compiled.root_render_func(context))
            budget.spend_characters(sum(map(len, pieces)))
        except ChatError:
            raise
        except Exception as error:  # A template can raise anything.
            raise self._explain(error) from None
        finally:
            BUDGET.reset(earlier_budget)
            SURROUNDINGS.reset(earlier_surroundings)
        return pieces

    def _explain(self, error: Exception) -> ChatError:
        if type(error) is TemplateError:
            reason = f"refuses it: {error}"
        else:
            reason = f"fails on it: {error!r}"
        printable = PRIVATE.sub("", self.spelling.restore(reason[:500]))
        return ChatError(f"the chat template {printable}", REFUSED)


compile_template = lru_cache(maxsize=16)(ChatTemplate)


def _could_be_switch(sought: str) -> bool:
    return not (_KEY_OR_ROLE.fullmatch(sought) or PRIVATE.search(sought))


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
