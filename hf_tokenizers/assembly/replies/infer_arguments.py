"""Infers the notation of a call's arguments: JSON, literals as in Python, or tagged pairs."""

import json
from collections.abc import Iterator
from typing import NamedTuple

import regex

from ...runtime.reply_format import Json
from .call_probes import CallWriter
from .grammar import (
    CALL_ID,
    KEY,
    NAME,
    Arguments,
    JsonArguments,
    LiteralArguments,
    PairArguments,
    Tags,
    ValueForm,
)
from .probes import AWKWARD_TEXT, ONE_ARGUMENT, OTHER_KEY, OTHER_VALUE, VALUE

_LITERAL = regex.compile(rf"[{{(]\s*\S*?{KEY}\S*?[:=]\s*(?P<quote>\S+){VALUE}(?P=quote)\s*[}})]")
_TYPED_VALUES = (7351, 73.51, True, None, [7351], {"z": 7351})
# Any of them, as JSON or Python. The search is from the end, since a tag may name the type "null".
_TYPED_VALUE = regex.compile(r"(?r)null|None|\[7351\]|\{.z.: ?7351\}|73\.?51|[Tt]rue")
_AWKWARD_VALUE = regex.compile(regex.escape(AWKWARD_TEXT))


class Notation(NamedTuple):
    arguments: Arguments
    example: str  # `ONE_ARGUMENT` in this notation.


def infer_notation(calls: CallWriter) -> Notation | None:
    """None if the template writes no arguments, or writes them in none of these ways."""
    call = calls.write(ONE_ARGUMENT)
    if not 0 <= call.find(KEY) < call.find(VALUE):
        return None
    return (
        _as_json_call(call, calls)
        or _as_json(call)
        or _as_literals(call, calls)
        or _as_pairs(call, calls)
    )


def _list_json_objects(text: str) -> Iterator[tuple[str, Json]]:
    """Each object in `text`, outer ones first, as it is written and as a value."""
    for brace in regex.finditer("{", text):
        try:
            value, end = json.JSONDecoder().raw_decode(text, brace.start())
        except ValueError:
            continue
        yield text[brace.start() : end], value


def _as_json_call(call: str, calls: CallWriter) -> Notation | None:
    """An object with both name and arguments is read as one, so its keys may come in any order."""
    for written, value in _list_json_objects(call):
        if NAME not in value.values() or ONE_ARGUMENT not in value.values():
            continue
        two = calls.write(ONE_ARGUMENT, ONE_ARGUMENT)
        if two and two.count(written) != 2:  # The object also counts the calls.
            return None
        keys = {"type": "", "id": "id"}  # Models add these, whatever the template writes.
        keys.update((key, _name_meaning(item)) for key, item in value.items())
        return Notation(JsonArguments(tuple(keys.items())), written)
    return None


def _name_meaning(value: object) -> str:
    for known, meaning in ((NAME, "name"), (ONE_ARGUMENT, "arguments"), (CALL_ID, "id")):
        if value == known:
            return meaning
    return ""


def _as_json(call: str) -> Notation | None:
    for written, value in _list_json_objects(call):
        if value == ONE_ARGUMENT:
            return Notation(JsonArguments(), written)
    return None


def _as_literals(call: str, calls: CallWriter) -> Notation | None:
    found = _LITERAL.search(call)
    if found is None:
        return None
    written = found[0]
    has_escapes = AWKWARD_TEXT not in calls.write({KEY: AWKWARD_TEXT})
    brackets = Tags(written[0], written[-1])
    return Notation(LiteralArguments(brackets, found["quote"], has_escapes), written)


def _as_pairs(call: str, calls: CallWriter) -> Notation | None:
    """What lies between two pairs closes a value, as after the last pair, and then opens a key,
    as before the first."""
    units = calls.units
    two_pairs = calls.write({KEY: VALUE, OTHER_KEY: OTHER_VALUE})
    if not 0 <= two_pairs.find(VALUE) < two_pairs.find(OTHER_KEY):
        return None
    head, _, rest = call.partition(KEY)
    before_value, _, tail = rest.partition(VALUE)
    between = two_pairs.partition(VALUE)[2].partition(OTHER_KEY)[0]
    after_value = units.common_prefix(between, tail).rstrip()
    if not before_value or not after_value:
        return None
    between = between.removeprefix(after_value)
    before_key = units.common_suffix(head, between)

    def find_tags(value: object, spelling: regex.Pattern[str]) -> Tags | None:
        written = calls.write({KEY: value})
        inside = written.removeprefix(head + KEY).removesuffix(tail.removeprefix(after_value))
        found = spelling.search(inside)
        if found is None:
            return None
        return Tags(inside[: found.start()], inside[found.end() :])

    string_tags = Tags(before_value, after_value)
    typed_tags = [tags for value in _TYPED_VALUES if (tags := find_tags(value, _TYPED_VALUE))]
    awkward_tags = find_tags(AWKWARD_TEXT, _AWKWARD_VALUE) or string_tags
    if not all(tags.closing.strip() for tags in (*typed_tags, awkward_tags)):
        return None
    arguments = PairArguments(
        before_key=before_key,
        string_tags=string_tags,
        values=_list_value_forms(string_tags, awkward_tags, typed_tags),
        separator=between.removesuffix(before_key),
        tokens=tuple(dict.fromkeys(units.find_tokens(two_pairs))),
    )
    return Notation(arguments, before_key + KEY + before_value + VALUE + after_value)


def _list_value_forms(string: Tags, awkward: Tags, typed: list[Tags]) -> tuple[ValueForm, ...]:
    """From the tags around a plain string, an awkward one, and the values of other types."""
    forms = []
    if awkward != string:  # Such as CDATA inside the plain tags, so it must be tried first.
        forms.append(ValueForm(awkward, "typed" if awkward in typed else "text", is_verbatim=True))
    forms.append(ValueForm(string, "any" if string in typed else "text"))
    for tags in dict.fromkeys(typed):
        if tags not in (string, awkward):
            forms.append(ValueForm(tags, "typed"))
    return tuple(forms)
