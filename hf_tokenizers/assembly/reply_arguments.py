"""The notation of a call's arguments: JSON, a dialect of it, a Python call, or tagged pairs."""

from dataclasses import dataclass
from typing import Any

import regex

from ..runtime.reply_calls import QUOTED
from ..runtime.reply_format import CallSyntax
from .reply_call_text import CallText, WriteCalls, find_json, split_calls, without_groups
from .reply_patterns import Units, any_of, escape, split_spaces, up_to
from .reply_probes import AWKWARD_TEXT, CALL_IDS, KEY, NAME, OTHER_KEY, OTHER_VALUE, VALUE

_JSON_STRING = r'"(?:[^"\\]++|\\.)*+"'
_OTHER_TYPES = (7351, 73.51, True, None, [7351], {"z": 7351})


@dataclass(frozen=True)
class Notation:
    text: CallText
    syntax: CallSyntax  # Its pattern is that of the arguments alone.
    stock: dict[str, Any] | None  # How transformers reads such arguments, if it can.
    brackets: str = ""  # Those around the arguments, where transformers must not be given them.


def find_notation(write_calls: WriteCalls, units: Units) -> Notation | None:
    one = write_calls({KEY: VALUE})
    if one is None or not 0 <= one.find(KEY) < one.find(VALUE):
        return None
    if notation := _as_json(one, write_calls, units):
        return notation
    if found := regex.search(rf"([{{(])\s*\S*?{KEY}\S*?[:=]\s*(\S+){VALUE}(\2)\s*[}})]", one):
        return _as_literals(found[0], found[2], write_calls, units)
    return _as_pairs(one, write_calls, units)


def _balanced(strings: str) -> str:
    """The inside of a pair of brackets, to any depth."""
    return rf"(?P<inside>(?:{strings}|[\w\s,:=]++|[\[{{](?&inside)[\]}}]|[^\[\]{{}}()\"'])*+)"


def _as_json(one: str, write_calls: WriteCalls, units: Units) -> Notation | None:
    arguments, keys = {KEY: VALUE}, None
    whole = find_json(one, lambda value: NAME in value.values() and arguments in value.values())
    # A call's own object is read as one, so that its keys may come in any order. That cannot be
    # done where it also counts the calls.
    if whole and (two := write_calls(arguments, arguments)):
        whole = whole if two.count(whole[0]) == 2 else None
    if whole:
        meanings = [(NAME, "name"), (arguments, "arguments"), (CALL_IDS[0], "id")]
        keys = {"type": "", "id": "id"} | {
            key: next((meaning for known, meaning in meanings if known == value), "")
            for key, value in whole[1].items()
        }
    if not (found := whole or find_json(one, arguments.__eq__)):
        return None
    pattern = rf"(?P<arguments>\{{{_balanced(_JSON_STRING)}\}})"
    syntax = CallSyntax("json", pattern, keys=keys)
    return Notation(split_calls(write_calls, found[0], units), syntax, {"content": "json"})


def _as_literals(written: str, quote: str, write_calls: WriteCalls, units: Units) -> Notation:
    """`(key='value')` or `{key:<quote>value<quote>}`."""
    text = split_calls(write_calls, written, units)
    opening, closing, mark = escape(written[0]), escape(written[-1]), escape(quote)
    raw_string, stock = None, None
    if AWKWARD_TEXT not in (write_calls({KEY: AWKWARD_TEXT}) or ""):
        value = rf"(?P<value>{_JSON_STRING}|[\[{{]{_balanced(_JSON_STRING)}[\]}}]|[^,]*)"
        pairs = {"tag_pattern": rf"(?P<key>[\w-]+)={value}", "value_parser": {"name": "json"}}
        stock = {"content": "xml-inline", "content_args": pairs}
    elif len(quote) > 1:
        raw_string = rf"{mark}(?P<raw>.*?)(?:{mark}|\Z)"
        dialect = {"unquoted_keys": True, "string_delims": [[quote, quote]]}
        stock = {"content": "json", "content_args": dialect}
    else:
        # Nothing is escaped, so only what follows a quote shows whether it ends the string.
        following = (text.after + text.separator + text.before + written[0], text.list_close)
        ends = any_of(without_groups(units.loose(each)) for each in following if each)
        last = rf"{closing}(?:\s*{ends}|\Z)"
        raw_string = rf"(?<==){mark}(?P<raw>.*?)(?:{mark}(?=,\s*[\w.-]+=|{last}|\}}\Z)|\Z)"
    # The reader sees the arguments between braces, and the pattern sees them in the call.
    in_call = raw_string and raw_string.replace(r"|\}\Z", "")
    strings = "|".join(filter(None, [in_call, QUOTED]))
    pattern = rf"{opening}(?P<arguments>{_balanced(strings)}){closing}"
    syntax = CallSyntax("literal", pattern, raw_string=raw_string)
    return Notation(text, syntax, stock, "()" if written[0] == "(" else "")


def _as_pairs(one: str, write_calls: WriteCalls, units: Units) -> Notation | None:
    """`key_open key value_open value value_close`, where the last two may depend on the type."""
    two = write_calls({KEY: VALUE, OTHER_KEY: OTHER_VALUE})
    if two is None or not 0 <= two.find(VALUE) < two.find(OTHER_KEY):
        return None
    head, _, rest = one.partition(KEY)
    value_open, _, tail = rest.partition(VALUE)
    between = two.partition(VALUE)[2].partition(OTHER_KEY)[0]
    value_close = units.common_prefix(between, tail).rstrip()
    key_open = units.common_suffix(head, between[len(value_close) :])
    separator = between[len(value_close) : len(between) - len(key_open)]
    if not value_close or not value_open:
        return None
    text = split_calls(write_calls, key_open + KEY + value_open + VALUE + value_close, units)

    def find_tags(value: Any) -> tuple[str, str] | None:
        written = write_calls({KEY: value}) or ""
        inside = written.removeprefix(head + KEY).removesuffix(tail[len(value_close) :])
        # From the end, since a tag may name the type "null".
        spelled = r"(?r)null|None|\[7351\]|\{.z.: ?7351\}|73\.?51|[Tt]rue"
        found = regex.search(escape(value) if isinstance(value, str) else spelled, inside)
        return found and (inside[: found.start()], inside[found.end() :])

    plain, awkward = (value_open, value_close), find_tags(AWKWARD_TEXT)
    typed = [tags for tags in dict.fromkeys(map(find_tags, _OTHER_TYPES)) if tags]
    if not all(closing.strip() for _, closing in [*typed, awkward or plain]):
        return None
    groups = {plain: "" if plain in typed else "text"}
    groups |= {tags: "typed" for tags in typed if tags != plain}
    if awkward and awkward != plain:  # Such as CDATA, which must be tried first.
        groups = {awkward: "text"} | groups

    opening = rf"\s*+{_optional(separator, units)}{units.loose(key_open)} *+"
    ending = without_groups(units.loose(text.after)) or r"\Z"
    tokens = [escape(token) for token in dict.fromkeys(units.find_tokens(two))]
    key = (
        rf"(?:(?!{any_of([*tokens, escape(value_close.strip())])})(?:[^<>\n]|<[^<>\n]+>)){{1,256}}?"
    )
    # A value that opens another pair has lost its own end, far more often than not.
    next_pair = escape(key_open) + r"[\w.-]+" + escape(value_open)
    values = [
        _match_value(tags, group, tokens if tags == awkward != plain else [*tokens, next_pair])
        for tags, group in groups.items()
    ]
    pair = rf"{opening}(?P<key>{key}){any_of(values)}(?={opening}|\s*+{ending})"
    # Both groups must exist, whichever the template uses.
    pattern = rf"(?>{pair})*+(?:(?!)(?P<text>)(?P<typed>))?"
    stock_values = any_of(_match_value(tags, "", None) for tags in groups)
    tag_pattern = rf"{units.loose(key_open)} *(?P<key>[^\n]+?){stock_values}"
    stock = {"content": "xml-inline", "content_args": {"tag_pattern": tag_pattern}}
    return Notation(text, CallSyntax("pairs", pattern), stock)


def _optional(text: str, units: Units) -> str:
    return rf"(?:{units.loose(text)}\s*+)?" if text.strip() else ""


def _match_value(tags: tuple[str, str], group: str, excluded: list[str] | None) -> str:
    (gap, opening, after_opening), (before_closing, closing, _) = map(split_spaces, tags)
    value = ".*?"
    if excluded is not None:
        # Runs of characters that can end nothing are skipped at once, for speed.
        firsts = {closing[0], *(pattern.lstrip("\\")[0] for pattern in excluded), *before_closing}
        among = escape("".join(sorted(firsts)))
        value = f"(?:[^{among}]++|(?!{any_of(excluded)})[{among}])*?"
    value = f"(?P<{group}>(?P<value>{value}))" if group else f"(?P<value>{value})"
    opening, closing = (
        r"\s*".join(map(escape, text.split())).replace(KEY, "(?P=key)")
        for text in (opening, closing)
    )
    return f"{up_to(gap)}{opening}{up_to(after_opening)}{value}{up_to(before_closing)}{closing}"
