"""The one way in which a stranger's template is handed to transformers.

transformers sets no limit on a render. So each is tried first in our own sandbox, which does the
same work within a budget. This file imports only `runtime/`, since the checker takes a copy.
"""

from collections.abc import Callable, Mapping
from functools import lru_cache
from typing import Any

from jinja2 import TemplateSyntaxError, nodes
from jinja2.visitor import NodeTransformer
from transformers.utils.chat_template_utils import render_jinja_template

from ..runtime.chat_budget import BUDGET, TOO_COSTLY, Budget
from ..runtime.chat_operators import modulo, multiply, raise_to_power
from ..runtime.chat_sandbox import Sandbox, Surroundings
from ..runtime.chat_spelling import SPELLING, Spelling
from ..runtime.chat_template import ChatTemplate, compile_template
from ..runtime.plain_text import ChatError

# Those whose result can be far larger than what they are given.
_OPERATORS: dict[str, Callable[[Any, Any], Any]] = {
    "*": multiply,
    "**": raise_to_power,
    "%": modulo,
}


def apply_stock_template(tokenizer: Any, messages: list[Any], **options: Any) -> Any:
    """`apply_chat_template` of a stock tokenizer, unless that would cost too much."""
    template = tokenizer.get_chat_template(options.get("chat_template"), options.get("tools"))
    require_affordable(template, messages, tokenizer.special_tokens_map | options)
    return tokenizer.apply_chat_template(messages, **options)


def render_stock_template(template: str, messages: list[Any], **variables: Any) -> str:
    """The text that transformers renders, unless that would cost too much."""
    require_affordable(template, messages, variables)
    return render_jinja_template([messages], chat_template=template, **variables)[0][0]


def require_affordable(template: str, messages: list[Any], variables: Mapping[str, Any]) -> None:
    """Raise a `ChatError` if the render is too costly. A refusal is left for transformers to make.

    A template that does not compile raises here, as it would there.
    """
    defaults = {"tools": None, "documents": None, "add_generation_prompt": False}
    given = {**defaults, **variables, "messages": messages}
    budget = Budget(len(messages), len(repr(given)))
    try:
        _compile(template).render(given, budget, Surroundings())
    except ChatError as error:
        raise_if_too_costly(error)


def raise_if_too_costly(error: BaseException | None) -> None:
    """For code that takes a refusal as an answer and goes on. Each try would use a whole budget."""
    if isinstance(error, ChatError) and error.cause == TOO_COSTLY:
        raise error from None


@lru_cache(maxsize=16)
def _compile(template: str) -> ChatTemplate:
    try:
        compiled = compile_template(template)
    except ValueError as error:
        if isinstance(error.__context__, TemplateSyntaxError):  # Just what transformers raises.
            raise error.__context__ from None
        raise
    _fold_constants(template, compiled.spelling)
    return compiled


def _fold_constants(template: str, spelling: Spelling) -> None:
    """transformers works out each constant expression as it compiles, even one that never runs."""
    sandbox = Sandbox()
    sandbox.spelling = spelling
    tree = sandbox.parse(template)
    earlier_budget = BUDGET.set(Budget(0, len(template)))
    earlier_spelling = SPELLING.set(spelling)
    try:
        _ConstantFolder(sandbox).visit(tree)
    finally:
        BUDGET.reset(earlier_budget)
        SPELLING.reset(earlier_spelling)


class _ConstantFolder(NodeTransformer):
    """Like Jinja's optimiser, but it pays for each value."""

    def __init__(self, sandbox: Sandbox) -> None:
        self._sandbox = sandbox
        self._context = nodes.EvalContext(sandbox)

    def generic_visit(self, node: nodes.Node, *args: Any, **kwargs: Any) -> nodes.Node:
        node = super().generic_visit(node, *args, **kwargs)
        if not isinstance(node, nodes.Expr):
            return node
        try:
            value = self._evaluate(node)
        except Exception as error:  # It is not constant, or it fails, which is for a render to say.
            raise_if_too_costly(error)
            raise_if_too_costly(error.__cause__)  # Jinja wraps a filter's error.
            return node
        BUDGET.get().weigh(value)
        return nodes.Const(value, environment=self._sandbox)

    def _evaluate(self, node: nodes.Expr) -> Any:
        if isinstance(node, nodes.BinExpr) and node.operator in _OPERATORS:
            left = node.left.as_const(self._context)
            right = node.right.as_const(self._context)
            return _OPERATORS[node.operator](left, right)
        return node.as_const(self._context)
