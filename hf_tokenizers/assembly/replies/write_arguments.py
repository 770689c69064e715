"""Writes the patterns for a call's arguments: for our parser, and for transformers' own."""

from ...runtime.reply_calls import QUOTED
from ...runtime.reply_format import CallSyntax, Json
from .grammar import (
    CallGrammar,
    CallText,
    JsonArguments,
    LiteralArguments,
    PairArguments,
    Tags,
    ValueForm,
)
from .patterns import any_of, escape, loose, up_to, value_tag
from .units import Units, split_spaces

_JSON_STRING = r'"(?:[^"\\]++|\\.)*+"'


def write_argument_syntax(calls: CallGrammar, units: Units) -> CallSyntax:
    """Its pattern is that of the arguments alone."""
    arguments = calls.arguments
    if isinstance(arguments, JsonArguments):
        pattern = rf"(?P<arguments>\{{{_match_balanced(_JSON_STRING)}\}})"
        return CallSyntax("json", pattern, keys=dict(arguments.call_keys) or None)
    if isinstance(arguments, LiteralArguments):
        return _write_literal_syntax(arguments, calls.text, units)
    return CallSyntax("pairs", _match_pairs(arguments, calls.text, units))


def write_stock_arguments(calls: CallGrammar, units: Units) -> Json | None:
    """The keys of a field with which transformers reads such arguments, if it can."""
    arguments = calls.arguments
    if isinstance(arguments, JsonArguments):
        return {"content": "json"}
    if isinstance(arguments, PairArguments):
        values = any_of(_put_in_tags("(?P<value>.*?)", form.tags) for form in arguments.values)
        pair = rf"{loose(arguments.before_key, units)} *(?P<key>[^\n]+?){values}"
        return {"content": "xml-inline", "content_args": {"tag_pattern": pair}}
    if arguments.has_escapes:
        value = rf"(?P<value>{_JSON_STRING}|[\[{{]{_match_balanced(_JSON_STRING)}[\]}}]|[^,]*)"
        pairs = {"tag_pattern": rf"(?P<key>[\w-]+)={value}", "value_parser": {"name": "json"}}
        return {"content": "xml-inline", "content_args": pairs}
    if len(arguments.quote) > 1:
        dialect = {"unquoted_keys": True, "string_delims": [[arguments.quote, arguments.quote]]}
        return {"content": "json", "content_args": dialect}
    return None


def _match_balanced(string_pattern: str) -> str:
    """The inside of a pair of brackets, to any depth."""
    nested = r"[\[{](?&inside)[\]}]"
    return rf"(?P<inside>(?:{string_pattern}|[\w\s,:=]++|{nested}|[^\[\]{{}}()\"'])*+)"


def _write_literal_syntax(arguments: LiteralArguments, text: CallText, units: Units) -> CallSyntax:
    if arguments.has_escapes:
        strings, raw_string = QUOTED, None
    else:
        # The pattern sees the arguments in their call, and the reader sees them between braces.
        strings = f"{_match_raw_string(arguments, text, units, in_braces=False)}|{QUOTED}"
        raw_string = _match_raw_string(arguments, text, units, in_braces=True)
    opening, closing = escape(arguments.brackets.opening), escape(arguments.brackets.closing)
    pattern = rf"{opening}(?P<arguments>{_match_balanced(strings)}){closing}"
    return CallSyntax("literal", pattern, raw_string=raw_string)


def _match_raw_string(
    arguments: LiteralArguments, text: CallText, units: Units, in_braces: bool
) -> str:
    """A string in which nothing is escaped."""
    quote = escape(arguments.quote)
    if len(arguments.quote) > 1:  # A token, which the string cannot hold.
        return rf"{quote}(?P<raw>.*?)(?:{quote}|\Z)"
    # Only what follows a quote shows whether it ends the string: another key, or the call's end.
    next_call = text.after + text.separator + text.before + arguments.brackets.opening
    after_call = any_of(loose(each, units) for each in (next_call, text.list_close) if each)
    ends = [r",\s*[\w.-]+=", rf"{escape(arguments.brackets.closing)}(?:\s*{after_call}|\Z)"]
    if in_braces:
        ends.append(r"\}\Z")
    return rf"(?<==){quote}(?P<raw>.*?)(?:{quote}(?={'|'.join(ends)})|\Z)"


def _match_pairs(pairs: PairArguments, text: CallText, units: Units) -> str:
    opening = r"\s*+"
    if pairs.separator.strip():
        opening += rf"(?:{loose(pairs.separator, units)}\s*+)?"
    opening += f"{loose(pairs.before_key, units)} *+"
    never_in_key = any_of(map(escape, (*pairs.tokens, pairs.string_tags.closing.strip())))
    key = rf"(?:(?!{never_in_key})(?:[^<>\n]|<[^<>\n]+>)){{1,256}}?"
    value = any_of(_match_value(form, pairs) for form in pairs.values)
    ending = loose(text.after, units) or r"\Z"
    pair = rf"{opening}(?P<key>{key}){value}(?={opening}|\s*+{ending})"
    # The reader asks for both groups, whichever the template uses.
    return rf"(?>{pair})*+(?:(?!)(?P<text>)(?P<typed>))?"


def _match_value(form: ValueForm, pairs: PairArguments) -> str:
    """A value in its tags. A second group around it says what it holds, if that is known."""
    excluded = [escape(token) for token in pairs.tokens]
    spaces, closing, _ = split_spaces(form.tags.closing)
    starts = {closing[0], *spaces, *(token[0] for token in pairs.tokens)}
    if not form.is_verbatim:
        # A value that opens another pair has lost its own end, far more often than not.
        excluded.append(rf"{escape(pairs.before_key)}[\w.-]+{escape(pairs.string_tags.opening)}")
        starts.update(pairs.before_key[:1])
    # Runs of characters that can end nothing are skipped at once, for speed.
    among = escape("".join(sorted(starts)))
    value = f"(?P<value>(?:[^{among}]++|(?!{any_of(excluded)})[{among}])*?)"
    if form.holds != "any":
        value = f"(?P<{form.holds}>{value})"
    return _put_in_tags(value, form.tags)


def _put_in_tags(value_pattern: str, tags: Tags) -> str:
    after_key, opening, before_value = split_spaces(tags.opening)
    after_value, closing, _ = split_spaces(tags.closing)
    value = up_to(before_value) + value_pattern + up_to(after_value)
    return up_to(after_key) + value_tag(opening) + value + value_tag(closing)
