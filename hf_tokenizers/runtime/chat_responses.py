"""Generated ids back to text, whole or as a stream."""

from __future__ import annotations

import operator
from codecs import utf_8_decode
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeVar

from .vocabulary import TokenBytes

Result = TypeVar("Result")
StopStrings = str | Sequence[str] | None


def for_each_row(
    read: Callable[[list[int], int], Result], token_ids: Any, prompt_length: int | None
) -> Result | list[Result]:
    """Call `read(ids, start)` on one sequence, or on each row of a batch."""
    rows, is_batch = split_batch(as_ids(token_ids))
    results = [read(row, _check_start(row, prompt_length)) for row in map(as_ids, rows)]
    return results if is_batch else results[0]


def split_batch(value: Any) -> tuple[list[Any], bool]:
    """The texts or lists of ids in `value`, and whether it is a batch of them."""
    if isinstance(value, str):
        return [value], False
    if isinstance(value, (list, tuple)) and value and isinstance(value[0], str):
        return list(value), True
    ids = as_ids(value)
    if ids and (isinstance(ids[0], (list, tuple)) or getattr(ids[0], "ndim", False)):
        return list(map(as_ids, ids)), True
    return [ids], False


def as_ids(token_ids: Any) -> list[Any]:
    ids = token_ids.tolist() if hasattr(token_ids, "tolist") else token_ids
    if not isinstance(ids, (list, tuple, range)):
        raise TypeError(f"token ids must be a list, array or tensor, not {type(ids).__name__}")
    if ids and isinstance(ids[0], (float, str)):
        raise TypeError(f"token ids must be integers, not {type(ids[0]).__name__}")
    if ids and getattr(ids[0], "ndim", 1) == 0:  # A sampling loop collects tensors of one id.
        return list(map(operator.index, ids))
    return ids if type(ids) is list else list(ids)


def _check_start(ids: list[int], prompt_length: int | None) -> int:
    if prompt_length is not None and not 0 <= operator.index(prompt_length) <= len(ids):
        raise ValueError(f"prompt_length is {prompt_length}, but there are {len(ids)} ids")
    return prompt_length or 0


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
    try:
        return b"".join(map(table.__getitem__, ids[start:end])).decode(errors="replace")
    except KeyError as error:
        raise unknown_id(error.args[0], ids.index(error.args[0], start)) from None


def unknown_id(token_id: int, position: int) -> ValueError:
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
        self._held = ""
        self._spaces: list[str] | None = None  # None until the first visible character.
        self.stop_at(stop)

    def stop_at(self, stop: StopStrings) -> None:
        self._stops = [stop] if isinstance(stop, str) else list(stop or ())
        if not all(isinstance(string, str) and string for string in self._stops):
            raise ValueError(f"`stop` must be a non-empty string or a list of them, not {stop!r}")
        self.is_needed = bool(self._stops) or self._strip

    def pass_on(self, text: str, is_last: bool = False) -> str:
        if self._stops:
            text = "" if self.found else self._cut(self._held + text, is_last)
        return self._hold_spaces(text) if self._strip else text

    def _cut(self, text: str, is_last: bool) -> str:
        # The string that ends first wins, since a stream sees that one first.
        hits = [(at + len(stop), at, stop) for stop in self._stops if (at := text.find(stop)) >= 0]
        if hits:
            _, end, self.found = min(hits)
            return text[:end]
        sizes = (n for stop in self._stops for n in range(len(stop)) if text.endswith(stop[:n]))
        end = len(text) - (0 if is_last else max(sizes))
        self._held = text[end:]
        return text[:end]

    def _hold_spaces(self, text: str) -> str:
        held, visible = self._spaces, text.rstrip()
        if not visible:
            if held is not None:
                held.append(text)
            return ""
        self._spaces = [text[len(visible) :]]
        return visible.lstrip() if held is None else "".join(held) + visible


class ResponseStream:
    """The text of `decode_response`, a token at a time, and never half a character."""

    def __init__(self, table: TokenBytes, stop_ids: Collection[int], shown: TextFilter) -> None:
        self.finish_reason: str | None = None
        self._table, self._stop_ids, self._shown = table, frozenset(stop_ids), shown
        self._position = 0
        self._bytes = b""

    def feed(self, token_id: int) -> str:
        if self.finish_reason:
            return ""
        token_id = operator.index(token_id)
        if token_id in self._stop_ids:
            return self._close("stop")
        try:
            data = self._bytes + self._table[token_id]
        except KeyError:
            raise unknown_id(token_id, self._position) from None
        self._position += 1
        text, used = utf_8_decode(data, "replace", False)
        self._bytes = data[used:]
        if self._shown.is_needed:
            text = self._shown.pass_on(text)
            self.finish_reason = "stop" if self._shown.found else None
        return text

    def finish(self) -> str:
        return "" if self.finish_reason else self._close("length")

    def _close(self, reason: str) -> str:
        text = self._shown.pass_on(self._bytes.decode(errors="replace"), is_last=True)
        self.finish_reason = "stop" if self._shown.found else reason
        return text
