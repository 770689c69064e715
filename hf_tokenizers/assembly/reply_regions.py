"""The fields of a `response_template`, from a template's delimiters and its notation for calls."""

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import regex

from ..runtime.reply_format import CallSyntax
from ..runtime.reply_text import END
from .reply_arguments import Notation
from .reply_call_text import NAME_PATTERN, with_groups, without_groups
from .reply_delimiters import Delimiters
from .reply_patterns import Units, any_of, delimiter, escape, split_spaces, up_to
from .reply_probes import NAME

Field = dict[str, Any]
_START = r"\A\s{0,4}"
END_PATTERN = rf"\u{ord(END):04x}"  # As an escape, since JSON cannot hold the character.
_TEXT: Field = {"repeats": True, "join": "", "content_args": {"strip": False}}


class Channels(NamedTuple):
    """The tokens around the name of a channel, where each message of a reply has one."""

    opening: str
    closing: str

    def match_header(self, name: str) -> str:
        """Models add fields that templates never write, such as the type of the content."""
        field = rf"(?: |(?: ?(?!{escape(self.closing)})<\|\w{{1,40}}\|>))\w{{1,40}}"
        return f"{escape(self.opening)}{name}(?:{field})?{escape(self.closing)}"


@dataclass(frozen=True)
class CallRegion:
    opener: str  # A pattern, with no groups.
    before_opener: str  # A pattern for what is no part of the call: whitespace, or where it is.
    starts: str
    header: str  # A pattern for a call's text before its arguments.
    channels: Channels | None
    tokens: list[str]  # Those that it looks for, though the template does not write them.
    syntax: CallSyntax


def write_text_fields(
    delimiters: Delimiters, control: set[str], channels: Channels | None, end: str | None = None
) -> dict[str, Field]:
    """`end` matches the end of the reply, where that is not the runtime's own mark."""
    closers, fields = [delimiter(frame) for frame in delimiters.frames], {}
    if delimiters.before_content:
        closers.append(rf"\A{escape(delimiters.before_content)}")
    if delimiters.reasoning:
        opener, closer = delimiters.reasoning
        # A reply may quote a marker, but it never holds a control token as text.
        is_anywhere = any(token in opener for token in control)
        opening = delimiter(opener) if is_anywhere else _START + delimiter(opener.lstrip())
        closing = any_of(filter(None, [delimiter(closer), end]))
        if channels and delimiters.restart:
            name = opener.removeprefix(channels.opening).removesuffix(channels.closing)
            opening = any_of([opening, channels.match_header(escape(name))])
            starts = any_of(map(escape, (delimiters.restart, channels.opening)))
            closing = any_of([closing, f"(?={starts})"])  # The next message ends it too.
            closers.append(channels.match_header(r"\w{1,40}"))
            first = any_of([starts, escape(regex.sub(r"\w+$", "", delimiters.restart))])
            cut_header = rf"{first}\w{{0,20}}(?: \w{{0,2}})?{END_PATTERN}"
            closers = closers if end else [cut_header, *closers]
        fields["reasoning_content"] = {"open_pattern": opening, "close_pattern": closing, **_TEXT}
        closers.append(_START + delimiter(closer.lstrip()))  # The prompt switched reasoning off.
    after = delimiters.after_content
    closers.append((f"(?:{escape(after)})?" if after else "") + (end or END_PATTERN))
    return fields | {"content": {"close_pattern": any_of(closers), **_TEXT}}


def list_starts(delimiters: Delimiters, others: str) -> str:
    """Each character at which a match of those fields can begin, the reply's start aside."""
    texts = [*delimiters.frames, *(delimiters.reasoning or ()), delimiters.after_content]
    firsts = "".join(spaces + core[:1] for spaces, core, _ in map(split_spaces, texts))
    return "".join(sorted({*firsts, *others}))


def find_call_region(notation: Notation, delimiters: Delimiters, units: Units) -> CallRegion:
    text, gap = notation.text, delimiters.before_calls
    channels, tokens = None, []
    each = (units.split(text.before.strip()) or [""])[0]
    resume = escape(each) if units.find_tokens(each) else None
    head, tail = text.list_open + text.before, text.after + text.list_close
    last = (units.split(tail.rstrip()) or [""])[-1]
    # A list that is opened but never closed runs to the reply's end.
    is_closed = text.list_close.strip() or not text.list_open.strip()
    closer = last if is_closed and units.find_tokens(last) else ""
    before = units.loose(text.before)
    first = (units.split(head.strip()) or [""])[0]
    before_opener, starts = up_to(gap), gap + head.strip()[:1]
    if delimiters.restart and delimiters.reasoning and not units.find_tokens(first):
        closer = closer or delimiters.reasoning[1].strip()
        before_opener, starts = rf"(?<=\A|{escape(delimiters.restart)})", ""
        opener, before, channels = _read_header(head, delimiters, units)
    elif units.find_tokens(first):
        opener = any_of([escape(first), resume or escape(first)])  # It may skip the list's start.
        starts += each[:1] if resume else ""
    elif first:
        opener = escape(head.partition(NAME)[0].strip())
    else:
        # Bare JSON is a call only at the reply's start, and only with both of a call's keys.
        name, arguments = (_key_for(meaning, notation) for meaning in ("name", "arguments"))
        opener = (
            rf'\{{\s*(?:"type":\s*"function",\s*)?"{name}":\s*"{NAME_PATTERN}",\s*"{arguments}"'
        )
        # What follows a control token there is no answer either, whether or not it can be read.
        tokens = delimiters.unwritten
        marker = any_of(map(escape, tokens))
        opener, before = any_of([marker, opener]), rf"(?:{marker}\s*+)?"
        before_opener, starts = _START, ""

    def optional(*texts: str) -> str:
        patterns = [without_groups(units.loose(each)) for each in texts if each.strip()]
        return rf"(?:\s*+{any_of(patterns)})?" if patterns else ""

    bare_close = text.list_close.rstrip().removesuffix(closer)
    pattern = with_groups(
        rf"{optional(text.list_open, text.separator)}\s*+{before}\s*?{notation.syntax.pattern}"
        rf"\s*+{units.loose(text.after)}{optional(text.list_close, bare_close, closer)}"
    )
    if last and not closer:
        # Only the whole call shows where it ends, so the text after it is found here too.
        following = units.split((text.separator + text.before).strip())[:1]
        is_call = any_of([opener, *(without_groups(escape(unit)) for unit in following)])
        content = rf"(?!{is_call})(?P<content>.+?)(?={opener}|\Z)"
        pattern += rf"(?:(?<={escape(last)})\s*+{content})?"
    elif not first:  # Models put a semicolon between bare calls, and may go on in words.
        pattern += rf"(?:;|(?<=\s)(?P<content>\w.*?)(?={opener}|\Z))?"
    syntax = replace(notation.syntax, pattern=pattern, closer=closer, resume=resume)
    return CallRegion(opener, before_opener, starts, before, channels, tokens, syntax)


def _key_for(meaning: str, notation: Notation) -> str:
    keys = notation.syntax.keys or {}
    return escape(next((key for key in keys if keys[key] == meaning), meaning))


def _read_header(
    head: str, delimiters: Delimiters, units: Units
) -> tuple[str, str, Channels | None]:
    """For a call that is a message with the tool's name in its header: the pattern that opens it,
    that of all its text before the arguments, and any tokens around its channel."""
    address, _, rest = head.partition(NAME)
    tokens = units.find_tokens(rest)
    if len(tokens) < 2 or not rest.startswith(tokens[0]) or not address.strip():
        opener = escape(address) + NAME_PATTERN + any_of([*map(escape, tokens[:1]), END_PATTERN])
        others = [*delimiters.frames, *(delimiters.reasoning or ())]
        return f"{opener}(?<!{any_of(map(escape, others))})", units.loose(head), None
    # The header has further fields, such as a channel. Models write them in either order.
    channels = Channels(tokens[0], tokens[-1])
    fields = rf"(?:{escape(channels.opening)}(?:(?!{escape(channels.closing)}).){{1,80}}?)?"
    ending = units.loose(rest[rest.rindex(channels.closing) :])
    before = rf"{fields} ?{escape(address.lstrip())}{NAME}(?![\w.:/-])(?>.{{0,80}}?{ending})"
    # A message to someone outside the tools' namespace is no answer, so it is a broken call.
    return fields + escape(regex.sub(r"\w+\.$", "", address)), before, channels


def write_call_field(region: CallRegion) -> Field:
    closer = region.syntax.closer
    return {
        "open_pattern": f"{region.before_opener}(?P<opener>{region.opener})",
        **({"close_pattern": escape(closer) + r"\s{0,4}"} if closer else {}),
        "repeats": True,
        "transform": "{opener}",
    }


def write_stock_call_field(
    notation: Notation, region: CallRegion, delimiters: Delimiters, units: Units, end: str
) -> Field | None:
    """The field with which transformers reads each call by itself."""
    if notation.stock is None:
        return None
    text, keys = notation.text, notation.syntax.keys
    opening, closing = notation.brackets[:1], notation.brackets[1:]

    def loose(literal: str) -> str:
        return without_groups(units.loose(literal))

    before = units.loose(text.before + opening)
    function: Any = {"name": "{name}", "arguments": "{content}"}
    if keys:
        function = {meaning: f"{{content.{key}}}" for key, meaning in keys.items() if meaning}
        function.pop("id", None)
    if text.list_open.strip():
        # Each call but the first comes straight after the one before it.
        previous = escape(units.split((closing + text.after).rstrip() or "}")[-1])
        follows = rf"(?<={previous}\s{{0,4}})\s*{loose(text.separator)}"
        before = rf"(?:{region.before_opener}{loose(text.list_open)}|{follows})\s*{before}"
    elif region.channels or not before:
        before = rf"{region.before_opener}(?={region.opener})\s*{region.header}"
    elif delimiters.restart:
        before = rf"{region.before_opener}(?={region.opener})\s*{before}"
    else:
        before = rf"\s*{before}"
    following = loose(text.separator + text.before + opening) + (
        rf'\s*\{{\s*"{any_of(map(escape, keys))}"' if keys else ""
    )
    after = loose(closing + text.after)
    last = rf"{loose(text.list_close)}\s*" if text.list_close.strip() else ""
    if last and not regex.search(r"\w", text.after + text.list_close):
        last += rf"(?:{end}|\Z)"  # A bracket alone may also close a list in the arguments.
    if regex.search(r"\w", text.after):
        after = rf"{after}\s*(?:{last})?" if last else rf"{after}\s*"
    else:
        after += (
            rf"(?:\s*{last or end}|(?=\s*{following}))" if text.before + text.separator else end
        )
    call = {"type": "function", "function": function}
    field = {"open_pattern": with_groups(before), "close_pattern": after, "repeats": True}
    return field | notation.stock | {"transform": call}
