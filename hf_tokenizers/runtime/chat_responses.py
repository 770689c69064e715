"""Generated ids back to plain text, whole or as a stream. Nothing here knows a reply's parts."""

from __future__ import annotations

import operator
from codecs import utf_8_decode
from collections.abc import Callable, Collection, Sequence
from typing import Any, Literal, TypeVar

from .vocabulary import TokenBytes

Result = TypeVar("Result")
StopStrings = str | Sequence[str] | None
FinishReason = Literal["stop", "length"]
Row = str | list[int]  # One reply or prompt.


def for_each_row(
    read: Callable[[list[int], int], Result], token_ids: object, prompt_length: int | None
) -> Result | list[Result]:
    """Call `read(ids, start)` on one sequence, or on each row of a batch."""
    rows, is_batch = split_batch(as_ids(token_ids))
    results = [read(row, _check_start(row, prompt_length)) for row in map(as_ids, rows)]
    if is_batch:
        return results
    return results[0]


def split_batch(value: object) -> tuple[list[Row], bool]:
    """The texts or lists of ids in `value`, and whether it is a batch of them."""
    if isinstance(value, str):
        return [value], False
    if isinstance(value, (list, tuple)) and value and isinstance(value[0], str):
        return list(value), True
    items = as_ids(value)
    if items and _is_sequence(items[0]):
        return list(map(as_ids, items)), True
    return [items], False


def _is_sequence(item: object) -> bool:
    return isinstance(item, (list, tuple)) or getattr(item, "ndim", 0) > 0


def as_ids(token_ids: object) -> list[Any]:
    """A list, array or tensor as a list: of ids, or for a batch, of rows."""
    if hasattr(token_ids, "tolist"):
        token_ids = token_ids.tolist()
    if not isinstance(token_ids, (list, tuple, range)):
        kind = type(token_ids).__name__
        raise TypeError(f"token ids must be a list, array or tensor, not {kind}")
    if not token_ids:
        return []
    first = token_ids[0]
    if isinstance(first, (float, str)):
        raise TypeError(f"token ids must be integers, not {type(first).__name__}")
    if getattr(first, "ndim", 1) == 0:  # A sampling loop collects tensors of one id.
        return list(map(operator.index, token_ids))
    if type(token_ids) is list:
        return token_ids
    return list(token_ids)


def _check_start(ids: list[int], prompt_length: int | None) -> int:
    if prompt_length is None:
        return 0
    if not 0 <= operator.index(prompt_length) <= len(ids):
        raise ValueError(f"prompt_length is {prompt_length}, but there are {len(ids)} ids")
    return prompt_length


def find_stop(ids: list[int], stop_ids: Collection[int], start: int = 0) -> int:
    """The position of the first stop id, or the length if there is none."""
    end = len(ids)
    for stop_id in stop_ids:
        try:
            end = ids.index(stop_id, start, end)
        except ValueError:
            continue
    return end


def decode(table: TokenBytes, ids: Sequence[int], start: int, end: int) -> str:
    """The text of `ids[start:end]`, with U+FFFD for broken bytes."""
    try:
        return b"".join(map(table.__getitem__, ids[start:end])).decode(errors="replace")
    except KeyError as error:
        raise unknown_id(error.args[0], ids.index(error.args[0], start)) from None


def unknown_id(token_id: int, position: int) -> ValueError:
    """The error for an id that the model cannot have sampled."""
    return ValueError(
        f"id {token_id} at position {position} is not in the vocabulary; check that the model "
        "and the tokenizer belong together"
    )


class TextFilter:
    """Ends streamed text before a stop string, and can strip it. It holds back only what may
    turn out to be a stop string or trailing whitespace."""

    def __init__(self, stop: StopStrings, strip: bool = False) -> None:
        self.found: str | None = None  # The stop string that ended the text.
        self._strip = strip
        self._held = ""  # It may be the start of a stop string.
        self._spaces: list[str] | None = None  # None until the first visible character.
        self.stop_at(stop)

    def stop_at(self, stop: StopStrings) -> None:
        """Look for these strings from now on."""
        if isinstance(stop, str):
            self._stops = [stop]
        else:
            self._stops = list(stop or ())
        if not all(isinstance(string, str) and string for string in self._stops):
            raise ValueError(f"`stop` must be a non-empty string or a list of them, not {stop!r}")
        self.is_needed = bool(self._stops) or self._strip

    def pass_on(self, text: str, is_last: bool = False) -> str:
        """Take the next piece, and give what is now certain."""
        if self.found:
            return ""
        if self._stops:
            text = self._cut(self._held + text, is_last)
        if self._strip:
            text = self._hold_spaces(text)
        return text

    def _cut(self, text: str, is_last: bool) -> str:
        # The string that ends first wins, since a stream sees that one first.
        hits = [(at + len(stop), at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]
        if hits:
            _, end, self.found = min(hits)
            return text[:end]
        end = len(text)
        if not is_last:
            end -= max(_measure_overlap(text, stop) for stop in self._stops)
        self._held = text[end:]
        return text[:end]

    def _hold_spaces(self, text: str) -> str:
        held = self._spaces
        visible = text.rstrip()
        if not visible:
            if held is not None:
                held.append(text)
            return ""
        self._spaces = [text[len(visible) :]]
        if held is None:
            return visible.lstrip()
        return "".join(held) + visible


def _measure_overlap(text: str, stop: str) -> int:
    """How many characters at the end of `text` are the start of `stop`."""
    return max(size for size in range(len(stop)) if text.endswith(stop[:size]))


class ResponseStream:
    """The text of `decode_response`, a token at a time, and never half a character."""

    def __init__(self, table: TokenBytes, stop_ids: Collection[int], shown: TextFilter) -> None:
        self.finish_reason: FinishReason | None = None
        self._table = table
        self._stop_ids = frozenset(stop_ids)
        self._shown = shown
        self._position = 0  # Of the next id, for errors.
        self._unfinished = b""  # The first bytes of a character.

    def feed(self, token_id: int) -> str:
        """The text that this id completes. All that follows the reply's end is ignored."""
        if self.finish_reason:
            return ""
        token_id = operator.index(token_id)
        if token_id in self._stop_ids:
            return self._close("stop")
        try:
            data = self._unfinished + self._table[token_id]
        except KeyError:
            raise unknown_id(token_id, self._position) from None
        self._position += 1
        text, used = utf_8_decode(data, "replace", False)
        self._unfinished = data[used:]
        if self._shown.is_needed:
            text = self._shown.pass_on(text)
            if self._shown.found:
                self.finish_reason = "stop"
        return text

    def finish(self) -> str:
        """The text that was held back."""
        if self.finish_reason:
            return ""
        return self._close("length")

    def _close(self, reason: FinishReason) -> str:
        text = self._shown.pass_on(self._unfinished.decode(errors="replace"), is_last=True)
        if self._shown.found:
            reason = "stop"
        self.finish_reason = reason
        return text
