"""Quicker forms of Jinja's `namespace`, `loop` and macros, for the generated code."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import repeat
from typing import Any

from jinja2 import runtime
from jinja2.runtime import Context, LoopContext, Undefined, missing
from jinja2.sandbox import SecurityError
from jinja2.utils import Namespace

PLAIN_LOOP_ATTRIBUTES = frozenset(
    ("index", "index0", "revindex", "revindex0", "first", "last", "length", "previtem", "nextitem")
)
_GET_MISSING = repeat(missing).__next__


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
        return f"<Namespace {self.__dict__!r}>"


def make_variables(*layers: Mapping[str, Any]) -> dict[str, Any]:
    """A render's variables in one dict, which gives Jinja's `missing` for any other name."""
    variables: defaultdict[str, Any] = defaultdict(_GET_MISSING)
    for layer in layers:
        variables.update(layer)
    return variables


def open_variables(context: Context) -> Callable[[str], Any]:
    """From a name to its value. A scoped block has a context of Jinja's own making."""
    if isinstance(context.vars, defaultdict):
        return context.vars.__getitem__
    return context.resolve_or_missing


def release_macros(context: Context) -> None:
    """Macros refer to their context and to each other, which would keep a chat alive."""
    for value in context.vars.values():
        if type(value) is Macro:
            vars(value).clear()
    context.vars.clear()


def _check_name(name: object) -> None:
    if isinstance(name, str) and name.startswith("_"):
        raise SecurityError(f"a namespace cannot hold the name {name!r}")


class Macro(runtime.Macro):
    """Skips the matching of arguments where they are given in order. A template can print its
    name, so that is Jinja's."""

    def __call__(self, *args: Any, **kwargs: Any) -> str:
        lacking = self._argument_count - len(args)
        is_special = self.caller or self.catch_kwargs or self.catch_varargs
        if kwargs or lacking < 0 or is_special:
            return super().__call__(*args, **kwargs)
        return self._func(*args, *(missing,) * lacking)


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
    if hasattr(items, "__next__"):  # A loop's filter must run between its rounds.
        return LoopContext(items, undefined)
    return PlainLoop(list(items))
