"""The text that a template writes for calls alone.

Two calls in one reply show which of that text belongs to each call, and which to the whole list.
"""

import regex

from ...runtime.reply_format import Json
from .grammar import CALL_ID, CallText, ReplyGrammar
from .probes import ONE_ARGUMENT, OTHER_CALL_ID, ProbeWriter, make_reply


class CallWriter:
    def __init__(self, writer: ProbeWriter, grammar: ReplyGrammar) -> None:
        self.units = grammar.units
        self._writer = writer
        self._header = grammar.text.header
        # What a template writes for empty reasoning and content. A space after it stays, since
        # that may be part of a call's header.
        empty = [text.strip() for text in (*grammar.text.reasoning_tags, *grammar.text.frames)]
        any_empty = "|".join(map(regex.escape, empty)) or "(?!)"
        self._before_calls = regex.compile(rf"(?:\s*(?:{any_empty}))*\n*")

    def write(self, *arguments: Json) -> str:
        """One call for each of `arguments`, all with one id. "" if the template cannot."""
        sampled = self._writer.sample(make_reply(*arguments), self._header)
        if sampled is None:
            return ""
        text = self._before_calls.sub("", sampled.text, count=1).rstrip()
        return text.replace(OTHER_CALL_ID, CALL_ID)

    def find_text_around(self, arguments: str) -> CallText:
        """`arguments` is how the template writes `ONE_ARGUMENT`."""
        parts = self.write(ONE_ARGUMENT, ONE_ARGUMENT).split(arguments)
        if len(parts) != 3:  # It writes one call at most.
            before, _, after = self.write(ONE_ARGUMENT).partition(arguments)
            return CallText(list_open="", before=before, after=after, separator="", list_close="")
        # Numbers count the calls, and must not make them differ.
        head, between, tail = (regex.sub(r"\b\d+\b", "0", part) for part in parts)
        before = self.units.common_suffix(head, between)
        between = between.removesuffix(before)
        after = self.units.common_prefix(tail, between)
        return CallText(
            list_open=head.removesuffix(before),
            before=before,
            after=after,
            separator=between.removeprefix(after),
            list_close=tail.removeprefix(after),
        )
