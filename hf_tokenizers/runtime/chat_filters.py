"""How tags get through the filters and string methods that know nothing of them."""

from __future__ import annotations

from collections.abc import Callable, ItemsView, Iterable, KeysView, Sequence, ValuesView
from contextlib import suppress
from functools import lru_cache, partial
from types import MappingProxyType, MethodType
from typing import Any

from jinja2 import TemplateRuntimeError
from jinja2.runtime import LoopContext, Markup, Undefined
from jinja2.utils import Cycler, Joiner, Namespace

from .chat_budget import BUDGET, pay_for_result
from .chat_spelling import PRIVATE, SPELLING, STAND_IN, has_private, unescape_private
from .chat_tagged_text import (
    Blend,
    Excerpt,
    TaggedData,
    TaggedText,
    ask,
    join,
    mark_unkeepable,
    plain,
    tag,
)
from .json_writing import Dump, make_dump
from .sequences import find_shared_start

_OTHER_HOLDERS = (set, MappingProxyType, Cycler, Joiner, LoopContext)


class TaggedHtml(Markup):
    """What `safe` and `escape` make of a tagged text. Adding a string to it escapes that string."""

    text: str | None = None  # The same characters, tagged.


def as_html(text: str) -> Markup:
    if not isinstance(text, TaggedText):
        return Markup(text)
    mark_unkeepable()
    html = TaggedHtml(plain(text))
    html.text = text
    return html


def to_text(value: Any) -> str:
    """`str(value)`, keeping the tags."""
    if isinstance(value, Markup):
        return getattr(value, "text", None) or plain(value)
    if isinstance(value, str):
        return value
    if value is None or isinstance(value, (float, Undefined)):
        return str(value)
    if isinstance(value, int):
        return pay_for_result(str(value))
    BUDGET.get().weigh(value)
    return pay_for_result(follow(_print, value))


def to_output(value: object) -> str:
    """What a filter block or a call block gives. Jinja writes it with no conversion."""
    if not isinstance(value, str):
        raise TypeError(f"a block must give a string, not {type(value).__name__}")
    return to_text(value)


def _print(value: object) -> str:
    return unescape_private(str(value))


def _map_strings(value: Any, convert: Callable[[str], str]) -> Any:
    """A copy of a string or a container, in which each string is converted."""
    if isinstance(value, str):
        return convert(value)
    if isinstance(value, dict):
        return {_map_strings(k, convert): _map_strings(v, convert) for k, v in value.items()}
    if isinstance(value, Namespace):
        return type(value)(_map_strings(vars(value), convert))
    if not isinstance(value, (list, tuple, KeysView, ValuesView, ItemsView)):
        return _hide_texts(value)
    items = [_map_strings(item, convert) for item in value]
    if isinstance(value, list):
        return items
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(items)  # The results of `groupby` have named fields.
    if isinstance(value, KeysView):
        return dict.fromkeys(items).keys()
    if isinstance(value, ValuesView):
        return dict(enumerate(items)).values()
    return dict(items).items()


def _hide_texts(value: object) -> object:
    """A text that came out of another object would have no tag, and could complete a token."""
    if isinstance(value, _OTHER_HOLDERS):
        raise TypeError(f"a {type(value).__name__} cannot be printed or formatted")
    if not isinstance(value, MethodType):
        return value
    for plain_type in (str, dict):  # Their own methods do not print the value that they belong to.
        if isinstance(value.__self__, plain_type):
            return getattr(plain_type(), value.__name__)
    return value


def replace_texts(value: Any, convert: Callable[[TaggedText], str]) -> Any:
    """A copy of a string or a container, in which each text with an origin is converted."""

    def replace_in(string: str) -> str:
        if isinstance(string, TaggedHtml):
            return Markup(replace_in(to_text(string)))
        if not isinstance(string, TaggedText):
            return string
        if string.origin is not None:
            return convert(string)
        return "".join(map(replace_in, string.pieces))

    return _map_strings(value, replace_in)


def restore_claims(value: Any) -> Any:
    """A copy of a string or a container with its tags, and with no token claimed."""
    return _map_strings(value, _restore_string)


def _restore_string(string: str) -> str:
    if not has_private(string):
        return string
    if isinstance(string, Markup):
        return as_html(_restore_string(to_text(string)))
    if not isinstance(string, TaggedText):
        return SPELLING.get().restore(string)
    if string.origin is None:
        return join(list(map(_restore_string, string.pieces)))
    return tag(_restore_string(plain(string)), string.origin)


def follow_claims(function: Callable[..., Any], *values: Any) -> Any:
    """`follow` for a function that may read the first character of a token, as `striptags` does.

    The result is always what the ordinary spelling gives. Claims stay where they give the same.
    """
    claimed: list[str] = []

    def note_claims(string: str) -> str:
        if has_private(string):
            claimed.append(plain(string))
        return string

    _map_strings(values, note_claims)
    if not claimed:
        return refuse_private(follow(function, *values))
    expected = refuse_private(follow(function, *restore_claims(values)))
    if not isinstance(expected, str):
        return expected
    spelling = SPELLING.get()
    for variant in (function, lambda *given: unescape_private(function(*given))):
        with suppress(LookupError, TypeError, ValueError):
            result = follow(variant, *values)
            if spelling.restore(plain(result)) == plain(expected):
                return result
    for name in sorted(spelling.name_claimed("".join(claimed))):
        if name in plain(expected):
            raise TemplateRuntimeError(f"a filter or method cannot keep {name} apart from text")
    return expected


def refuse_private(result: Any) -> Any:
    """For what was made of strings with no private character. `%c` and `decode` can make one."""
    if isinstance(result, str) and has_private(result):
        raise TemplateRuntimeError("it makes a lone surrogate, which is not text")
    return result


class _StandIns:
    """Numbers that take the place of texts while a function runs, and show where it put them."""

    def __init__(self) -> None:
        self.texts: list[Any] = []

    def add(self, text: Any) -> str:
        self.texts.append(text)
        return f"{STAND_IN}{len(self.texts) - 1}{STAND_IN}"

    def split(self, result: str) -> list[Any]:
        """The pieces of `result`, with what was stood in for at the odd places."""
        pieces: list[Any] = plain(result).split(STAND_IN)
        pieces[1::2] = [self.texts[int(number)] for number in pieces[1::2]]
        return pieces


def follow(function: Callable[..., Any], *values: Any) -> Any:
    """`function(*values)`, tagged as exactly as can be proved."""
    stand_ins = _StandIns()
    numbered = replace_texts(values, stand_ins.add)
    if not stand_ins.texts:
        return function(*numbered)
    untagged = replace_texts(values, plain)
    result = function(*untagged)
    if not isinstance(result, str):
        return ask(function, *values)
    subject = values[0]
    sources = stand_ins.texts
    if len(sources) == 1 and sources[0] is subject:
        text = _follow_one(lambda each: function(each, *untagged[1:]), subject, plain(result))
    else:
        mark_unkeepable()
        guesses = (
            lambda: stand_ins.split(function(*numbered)),
            lambda: [to_text(follow(function, piece, *values[1:])) for piece in subject.pieces],
        )
        text = _find_right_guess(guesses, result) or _blend(plain(result), sources)
    return as_html(text) if isinstance(result, Markup) else text


def _follow_one(function: Callable[[str], str], source: TaggedText, result: str) -> str:
    """The result comes wholly from one text, as with `upper`."""

    def apply(text: str) -> str:  # For another text, "" says that the kept layout does not fit.
        edited = plain(function(plain(text)))
        if _is_shortened(text, edited) or PRIVATE.search(edited):
            return ""
        return edited

    if result and (edited := source.edited(apply)):
        return edited
    mark_unkeepable()
    if result and source.origin and _is_shortened(source, result):
        kept = len(find_shared_start([plain(source), result]))
        return tag(result, Excerpt(source.origin, source, 0, kept))
    return _blend(result, [source])


def _is_shortened(text: str, edited: str) -> bool:
    """Whether letters or digits went missing, as with `truncate`."""
    if len(edited) >= len(text):
        return False
    return sum(map(str.isalnum, edited)) < sum(map(str.isalnum, plain(text)))


def _find_right_guess(guesses: Iterable[Callable[[], list[str]]], result: str) -> str | None:
    for guess in guesses:
        try:
            pieces = guess()
        except (AttributeError, LookupError, TypeError, ValueError):
            continue
        if "".join(pieces) == result:
            return join(pieces)
    return None


def _blend(result: str, sources: Sequence[TaggedText]) -> str:
    origins = [source.origin for source in sources if source.origin]
    return tag(result, Blend(origins)) if result else ""


def join_with(separator: str, strings: Iterable[str]) -> str:
    """`separator.join(strings)`."""
    pieces: list[str] = []
    for string in strings:
        if not isinstance(string, str):
            raise TypeError(f"expected a string, not {type(string).__name__}")
        pieces += (separator, to_text(string))
    del pieces[:1]
    budget = BUDGET.get()
    budget.spend_steps(len(pieces))
    budget.spend_characters(sum(map(len, pieces)))
    return join(pieces)


def write_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: Sequence[str] | None = None,
    sort_keys: bool = False,
) -> str:
    """transformers' `tojson`. Quotes, and the keys that the template chose, stay its own text."""
    if separators is not None:
        separators = tuple(separators)
    dump = _make_dump(ensure_ascii, indent, separators, sort_keys)
    if whole := write_whole(value, dump):
        return whole
    escape = _make_escape(ensure_ascii)
    if isinstance(value, TaggedText) and value.origin:
        return join(('"', value.edited(escape), '"'))
    stand_ins = _StandIns()
    numbered = _number_json(value, stand_ins, sort_keys, opens_data=indent is not None)
    pieces = stand_ins.split(_make_dump(ensure_ascii, indent, separators, False)(numbered))
    for at in range(1, len(pieces), 2):
        if isinstance(pieces[at], TaggedText):
            pieces[at] = pieces[at].edited(escape)
            continue
        pieces[at] = pieces[at].write(dump)
        pieces[at - 1] = pieces[at - 1].removesuffix('"')  # Its stand-in was a string.
        pieces[at + 1] = pieces[at + 1].removeprefix('"')
    return join(pieces)


def write_whole(value: Any, dump: Dump) -> str | None:
    """The JSON of an object or of a tool's result, which is one text. None for anything else."""
    if isinstance(value, TaggedData):
        return value.write(dump)
    # No prompt ends at a result's opening quote, so that need not be the template's.
    if isinstance(value, TaggedText) and value.origin and value.origin.field == "tool_results":
        return value.edited(dump)
    return None


def _number_json(value: Any, stand_ins: _StandIns, sort_keys: bool, opens_data: bool) -> Any:
    if type(value) is str:
        return value
    number = partial(_number_json, stand_ins=stand_ins, sort_keys=sort_keys, opens_data=opens_data)
    if isinstance(value, TaggedData) and not opens_data:
        return stand_ins.add(value)
    if isinstance(value, dict):
        items = sorted(value.items()) if sort_keys else value.items()
        return {number(key): number(item) for key, item in items}
    if isinstance(value, (list, tuple)):
        return list(map(number, value))
    return replace_texts(value, stand_ins.add)


@lru_cache(maxsize=32, typed=True)
def _make_dump(ensure_ascii: bool, indent: Any, separators: Any, sort_keys: bool) -> Dump:
    dump = make_dump(ensure_ascii, indent, separators, sort_keys)
    if ensure_ascii:
        return lambda value: unescape_private(dump(value))
    return dump


@lru_cache(maxsize=2)
def _make_escape(ensure_ascii: bool) -> Dump:
    """What stands between the quotes of a JSON string."""
    dump = _make_dump(ensure_ascii, None, None, False)
    return lambda text: dump(text)[1:-1]
